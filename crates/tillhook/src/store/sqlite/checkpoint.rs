//! Folds the log into the database file without holding the writer up.
//!
//! In a large store the changed pages lie far apart, and writing them back takes tens of milliseconds. Another thread
//! does the bulk of that. Only the writer can catch up with its own commits, so it does the last few pages itself, and
//! the log then starts over.

use std::{
    fs::File,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use rusqlite::{Connection, OpenFlags};

use super::{connection::Handle, file};
use crate::store::StoreError;

/// The log's length, in pages, at which folding begins. A page that changes often is written back once for each fold.
const BEGIN_AT: i64 = 8000;
/// From this length on the writer folds all of it, so that a slow disk slows the writer rather than growing the log.
const TAKE_OVER_AT: i64 = 3 * BEGIN_AT;
const FOLD: &str = "PRAGMA wal_checkpoint(PASSIVE)";

pub(super) struct Checkpointer {
    helper: Arc<Helper>,
    pass: Option<JoinHandle<()>>,
}

struct Helper {
    connection: Mutex<Connection>,
    /// SQLite syncs the file only after a pass that has caught up, which would leave the slowest part to the writer.
    /// Closing this drops the process's locks on the file, so it has to outlive the store's connections.
    file: Arc<File>,
}

#[derive(Debug, PartialEq, Eq)]
enum Folder {
    Nobody,
    Helper,
    Writer,
}

impl Checkpointer {
    pub fn new(path: &Path, file: Arc<File>) -> Result<Self, StoreError> {
        let connection = file::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch(file::DURABLE)?;
        Ok(Self { helper: Arc::new(Helper { connection: Mutex::new(connection), file }), pass: None })
    }

    /// Call this between the writer's transactions. After a failure the log is whole, and the next call tries again.
    pub fn tend(&mut self, writer: &Handle) -> Result<(), StoreError> {
        if self.pass.as_ref().is_some_and(|pass| !pass.is_finished()) {
            return Ok(());
        }
        let (length, folded) = writer.log_pages()?;
        match whose_turn(length, folded) {
            Folder::Nobody => Ok(()),
            Folder::Writer => writer.command(FOLD),
            Folder::Helper => {
                self.join();
                let helper = self.helper.clone();
                let thread = thread::Builder::new().name("tillhook-fold".to_owned()).spawn(move || helper.fold());
                self.pass = Some(thread.map_err(StoreError::unavailable)?);
                Ok(())
            }
        }
    }

    fn join(&mut self) {
        _ = self.pass.take().map(JoinHandle::join);
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.join();
    }
}

impl Helper {
    /// Whatever fails here is left for the writer, whose own checkpoint writes and syncs before the log is reused.
    fn fold(&self) {
        _ = self.connection.lock().unwrap_or_else(PoisonError::into_inner).execute_batch(FOLD);
        _ = self.file.sync_data();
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
    use crate::{Store, store::driver::Access};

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
