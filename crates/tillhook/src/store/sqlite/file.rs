//! Opening a SQLite file: durability and migrations.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use super::{lock::Lock, moved, network};
use crate::store::{OpenError, StoreError, migrate};

/// "till" in ASCII, which marks the file as ours.
const APPLICATION_ID: i32 = 0x7469_6c6c;
/// Only another program, such as a backup tool, can make us wait. Stripe's answer is due soon after this.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(4);
/// More than the store has statements, so that none is prepared twice.
const CACHED_STATEMENTS: usize = 128;

/// `fullfsync` makes macOS flush the drive too.
const DURABLE: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;";
/// `secure_delete` keeps erased data from lingering in free pages, and the writer arranges its own checkpoints.
const WRITER_PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16000;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = 67108864;";

/// The writer's connection, and the lock that keeps other servers away for as long as it is open.
pub(super) fn open_for_writing(path: &Path) -> Result<(Connection, Lock), OpenError> {
    network::refuse(path)?;
    let lock = Lock::take(path)?;
    let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let format = format(&connection)?.ok_or(OpenError::Foreign)?;
    migrate::steps_after(format)?;
    // A mark beside an empty file is that of an earlier database.
    if format == 0 {
        moved::unmark(&lock)
    } else {
        moved::refuse(&lock.real)?
    }
    connection.execute_batch(&format!("{DURABLE}{WRITER_PRAGMAS}")).map_err(StoreError::from)?;
    upgrade(&mut connection, format, migrate::FORMAT as i64)?;
    migrate::require_tables(&tables(&connection)?)?;
    Ok((connection, lock))
}

fn tables(connection: &Connection) -> Result<Vec<String>, StoreError> {
    let mut statement = connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?;
    Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn open_for_reading(path: &Path) -> Result<Connection, StoreError> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// A further connection that may write pages back to the file.
pub(super) fn open_for_folding(path: &Path) -> Result<Connection, StoreError> {
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(DURABLE)?;
    Ok(connection)
}

pub(super) fn connect(path: &Path, flags: OpenFlags) -> Result<Connection, StoreError> {
    // An absolute path is never one of SQLite's special names, which would keep nothing on disk.
    let path = std::path::absolute(path).map_err(StoreError::unavailable)?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Otherwise SQLite plans a statement again for each run, if an argument is a limit or could match a partial index.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

/// The file's format, 0 if it is empty, or `None` if it is another program's.
pub(super) fn format(connection: &Connection) -> Result<Option<i64>, StoreError> {
    let sql = "SELECT CASE WHEN application_id = ?1 THEN user_version WHEN NOT EXISTS (SELECT 1 FROM sqlite_schema) THEN 0 END
               FROM pragma_application_id, pragma_user_version";
    Ok(connection.query_row(sql, [APPLICATION_ID], |row| row.get(0))?)
}

/// Takes a file from one format to a later one.
pub(super) fn upgrade(connection: &mut Connection, from: i64, to: i64) -> Result<(), OpenError> {
    let steps = migrate::steps_after(from)?;
    let steps = &steps[..steps.len() - migrate::steps_after(to)?.len()];
    if steps.is_empty() {
        return Ok(());
    }
    let mut upgrading = || {
        let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        steps.iter().try_for_each(|step| tx.execute_batch(step.sqlite))?;
        tx.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {to}"))?;
        tx.commit()
    };
    Ok(upgrading().map_err(StoreError::from)?)
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    #[test]
    fn a_statement_is_planned_once_whatever_its_arguments() {
        let folder = tempfile::tempdir().unwrap();
        let (connection, _lock) = open_for_writing(&folder.path().join("store.db")).unwrap();
        let mut statement = connection.prepare("SELECT 1 FROM ledger WHERE id = 'a' AND kind = ?1 LIMIT ?2").unwrap();
        for kind in ["order", "allowance"] {
            assert_eq!(statement.exists((kind, 1)), Ok(false));
        }
        assert_eq!(statement.get_status(StatementStatus::RePrepare), 0);
    }
}
