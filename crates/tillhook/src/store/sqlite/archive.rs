//! SQLite files outside a running store: looking at one, copying it and checking it.

use std::{fs::File, path::Path, sync::Arc, thread::sleep, time::Duration};

use rusqlite::{Connection, OpenFlags};

use super::{connection::Handle, file};
use crate::store::{OpenError, StoreError, driver, migrate};

/// The writer is held up while a checkpoint waits for readers, so each try is short.
const PURGE_WAIT: Duration = Duration::from_millis(100);
const PURGE_TRIES: usize = 20;
/// The writer is held up while the file is rewritten too, which at this size takes a second or two.
const MAX_REWRITTEN_BYTES: i64 = 128 << 20;

type Opened = Arc<dyn driver::Connection>;

fn in_transaction(connection: Connection) -> Result<Opened, StoreError> {
    connection.execute_batch("BEGIN")?;
    Ok(Handle::new(connection))
}

/// One view of a store that a server may be using, or `None` if it hasn't been made yet.
pub(in crate::store) fn look_at(path: &Path) -> Result<Option<Opened>, OpenError> {
    if !path.try_exists().map_err(|cause| OpenError::Location(format!("can't use {}: {cause}", path.display())))? {
        return Ok(None);
    }
    let connection = file::open_for_reading(path)?;
    let format = file::format(&connection)?.ok_or(OpenError::Foreign)?;
    migrate::steps_after(format)?;
    Ok((format > 0).then(|| in_transaction(connection)).transpose()?)
}

/// A store that no server may open for as long as the lock is kept.
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only a copy needs it"))]
pub(in crate::store) fn take(path: &Path) -> Result<(Opened, File), OpenError> {
    let (connection, lock) = file::open_for_writing(path)?;
    Ok((in_transaction(connection)?, lock))
}

/// Makes the tables in an empty file, and begins to fill them. There is no journal: a file that isn't finished is dropped.
pub(in crate::store) fn create(path: &Path) -> Result<Opened, StoreError> {
    let connection = file::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000")?;
    with_tables(connection)
}

/// The tables, in memory.
pub(in crate::store) fn blank() -> Result<Opened, StoreError> {
    with_tables(Connection::open_in_memory()?)
}

fn with_tables(mut connection: Connection) -> Result<Opened, StoreError> {
    file::upgrade(&mut connection, migrate::steps_after(0).map_err(StoreError::data)?)?;
    in_transaction(connection)
}

/// Copies one moment of a store into an empty file, leaving out free pages and whatever lingers in them.
pub(in crate::store) fn copy(from: &Path, to: &Path) -> Result<(), StoreError> {
    let to = std::path::absolute(to).map_err(StoreError::unavailable)?;
    let to = to.to_str().ok_or_else(|| StoreError::data("the backup's path is not UTF-8"))?;
    file::open_for_reading(from)?.execute("VACUUM INTO ?1", [to])?;
    Ok(())
}

/// The first thing that is wrong with a file's pages or indexes.
pub(in crate::store) fn damage(path: &Path) -> Result<Option<String>, StoreError> {
    let verdict: String = file::open_for_reading(path)?.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    Ok(Some(verdict).filter(|verdict| verdict != "ok"))
}

/// Whether a file is a store that a server has opened, or one of the files beside such a store.
pub(in crate::store) fn is_served(path: &Path) -> bool {
    let path = path.canonicalize().unwrap_or_default().display().to_string();
    let store = ["-wal", "-shm", "-lock"].iter().find_map(|ending| path.strip_suffix(ending)).unwrap_or(&path);
    Path::new(&format!("{store}-lock")).exists()
}

/// Folds the log into the file and empties it, so that neither holds an old page.
///
/// `secure_delete` misses the copy that a row may leave behind when it moves to another page, so only a rewrite is sure.
pub(super) fn purge(path: &Path, rewrite: bool) -> Result<bool, StoreError> {
    let connection = file::open_for_folding(path)?;
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let is_small = connection.query_row(size, [], |row| row.get::<_, i64>(0))? <= MAX_REWRITTEN_BYTES;
    let is_rewritten = rewrite && is_small && connection.execute_batch("VACUUM").is_ok();
    connection.busy_timeout(PURGE_WAIT)?;
    for _ in 0..PURGE_TRIES {
        if !connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))? {
            return Ok(is_rewritten);
        }
        sleep(PURGE_WAIT);
    }
    Ok(false)
}
