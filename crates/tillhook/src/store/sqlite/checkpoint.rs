//! Folds the log into the database file without holding the writer up.
//!
//! In a large store the changed pages lie far apart, and writing them back takes tens of milliseconds. Another thread
//! does the bulk of that. Only the writer can catch up with its own commits, so it does the last few pages itself, and
//! the log then starts over.

use std::{
    fs::File,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use rusqlite::{Connection, config::DbConfig, ffi::SQLITE_IOERR_FSYNC};

use super::connection::Handle;
use crate::store::StoreError;

/// The log's length, in pages, at which folding begins. A page that changes often is written back once for each fold.
const BEGIN_AT: i64 = 8000;
/// From this length on the helper gets no further pass, so that a slow disk slows the writer rather than growing the log.
const TAKE_OVER_AT: i64 = 3 * BEGIN_AT;

/// Why pages that were folded may not be on disk.
type SyncFailure = String;

pub(super) struct Checkpointer {
    pass: Option<JoinHandle<Result<(), SyncFailure>>>,
    helper: Arc<Helper>,
    writer: Arc<Handle>,
    failure: Option<SyncFailure>,
}

struct Helper {
    connection: Mutex<Connection>,
    /// SQLite syncs the file only after a pass that has caught up, which would leave the slowest part to the writer.
    file: Arc<File>,
}

#[derive(Debug, PartialEq, Eq)]
enum Folder {
    Nobody,
    Helper,
    Writer,
}

impl Checkpointer {
    pub fn new(writer: Arc<Handle>, helper: Connection, file: Arc<File>) -> Self {
        Self { pass: None, helper: Arc::new(Helper { connection: Mutex::new(helper), file }), writer, failure: None }
    }

    /// Call this between the writer's transactions.
    pub fn tend(&mut self) {
        if self.pass.as_ref().is_some_and(|pass| !pass.is_finished()) {
            return;
        }
        self.end_pass();
        let Some((length, folded)) = self.log_pages().ok().filter(|_| self.failure.is_none()) else { return };
        match whose_turn(length, folded) {
            Folder::Nobody => {}
            Folder::Writer => {
                let result = fold(&self.writer.lock());
                self.note(result);
            }
            Folder::Helper => {
                let (helper, thread) = (self.helper.clone(), thread::Builder::new().name("tillhook-fold".to_owned()));
                self.pass = thread.spawn(move || helper.fold()).ok();
            }
        }
    }

    /// After a failed sync the system may have dropped pages that SQLite counts as folded, and only the log still has
    /// them. So nothing more is written, and the next start folds the whole log again.
    pub fn may_write(&self) -> Result<(), StoreError> {
        let Some(cause) = &self.failure else { return Ok(()) };
        let remedy = "check the disk, then restart tillhook, and keep the -wal file";
        Err(StoreError::unavailable(format!("the database file could not be synced ({cause}); {remedy}")))
    }

    /// How many pages the log has, and how many of those are in the database file too.
    fn log_pages(&self) -> rusqlite::Result<(i64, i64)> {
        let writer = self.writer.lock();
        writer.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?.query_row([], |row| Ok((row.get(1)?, row.get(2)?)))
    }

    fn end_pass(&mut self) {
        if let Some(Ok(result)) = self.pass.take().map(JoinHandle::join) {
            self.note(result);
        }
    }

    fn note(&mut self, result: Result<(), SyncFailure>) {
        if let Err(cause) = result {
            _ = self.writer.lock().set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
            self.failure = Some(cause);
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.end_pass();
    }
}

impl Helper {
    fn fold(&self) -> Result<(), SyncFailure> {
        fold(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))?;
        self.file.sync_data().map_err(|cause| cause.to_string())
    }
}

/// Any failure but a sync's, such as a full disk, leaves the pages to the next try.
fn fold(connection: &Connection) -> Result<(), SyncFailure> {
    match connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)") {
        Err(error) if error.sqlite_extended_error_code() == Some(SQLITE_IOERR_FSYNC) => Err(error.to_string()),
        _ => Ok(()),
    }
}

/// The longer the helper has chased the writer, the more the writer takes on.
fn whose_turn(length: i64, folded: i64) -> Folder {
    match length {
        ..BEGIN_AT => Folder::Nobody,
        ..TAKE_OVER_AT if length - folded > (length - BEGIN_AT) / 4 => Folder::Helper,
        _ => Folder::Writer,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::{
        Store,
        store::{driver::Access, sqlite::file},
    };

    #[tokio::test]
    async fn the_log_starts_over_while_writes_go_on_and_nothing_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db").display().to_string();
        let (store, mut header, mut written) = (Store::open(&path).await.unwrap(), [0; 16], 0);
        // The header ends with the number of restarts.
        while header[12..] == [0; 4] {
            assert!(written < 400, "the log holds {written} MB");
            let sql = "INSERT INTO bodies (body) VALUES (zeroblob(1000000))";
            store.transact(Access::Write, async |tx| tx.execute(sql, &[])).await.unwrap();
            written += 1;
            File::open(format!("{path}-wal")).unwrap().read_exact(&mut header).unwrap();
        }
        drop(store);
        let sql = "SELECT count(*) FROM bodies WHERE body = zeroblob(1000000)";
        assert_eq!(Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)), Ok(written));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn after_a_failed_sync_nothing_is_written_and_the_log_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let writer = Handle::new(file::open_for_writing(&path).unwrap().0);
        let unsyncable = File::open("/dev/null").unwrap().into();
        let mut checkpointer = Checkpointer::new(writer.clone(), file::open_for_folding(&path).unwrap(), unsyncable);
        writer.command("INSERT INTO bodies (body) VALUES (zeroblob(40000000))").unwrap();
        checkpointer.tend();
        checkpointer.end_pass();
        assert!(checkpointer.may_write().unwrap_err().to_string().contains("keep the -wal file"));
        drop((checkpointer, writer));
        assert!(path.with_extension("db-wal").metadata().unwrap().len() > 40_000_000);
    }

    #[test]
    fn the_writer_folds_only_a_remainder_or_a_log_that_runs_away() {
        for (length, folded, expected) in [
            (7999, 0, Folder::Nobody),
            (8000, 0, Folder::Helper),
            (8800, 8000, Folder::Helper),
            (8900, 8800, Folder::Writer),
            (24_000, 0, Folder::Writer),
        ] {
            assert_eq!(whose_turn(length, folded), expected, "{folded} of {length}");
        }
    }
}
