//! The SQLite driver: one writer thread that shares commits, and a few readers.

pub(super) mod archive;
mod checkpoint;
mod connection;
mod file;
#[cfg(feature = "testing")]
pub(super) mod memory;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use connection::Handle;
use futures_util::future::BoxFuture;
use tokio::{sync::Semaphore, task::spawn_blocking};
use writer::Writer;

use super::{
    OpenError, StoreError,
    driver::{Access, Driver, Job, Output},
};

/// Enough for the workers and the admin API to read at once. Each has a page cache of its own.
const MAX_READERS: usize = 4;

pub(super) struct Sqlite {
    // Dropped before the writer, so that the writer closes last and folds the log into the file.
    readers: Arc<Readers>,
    turns: Arc<Semaphore>,
    writer: Writer,
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Arc<Handle>>>,
}

impl Sqlite {
    pub async fn open(path: PathBuf) -> Result<Self, OpenError> {
        let opening = spawn_blocking(move || {
            let (connection, lock) = file::open_for_writing(&path)?;
            Ok(Self {
                writer: Writer::start(&path, connection, lock)?,
                readers: Arc::new(Readers { path, idle: Mutex::default() }),
                turns: Arc::new(Semaphore::new(MAX_READERS)),
            })
        });
        opening.await.map_err(StoreError::unavailable)?
    }

    async fn read(&self, job: Job) -> Output {
        let turn = self.turns.clone().acquire_owned().await.map_err(StoreError::unavailable)?;
        let readers = self.readers.clone();
        let reading = spawn_blocking(move || {
            let _turn = turn;
            readers.read(job)
        });
        reading.await.map_err(StoreError::unavailable)?
    }
}

impl Readers {
    fn read(&self, job: Job) -> Output {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let handle = idle.map_or_else(|| file::open_for_reading(&self.path).map(Handle::new), Ok)?;
        handle.command("BEGIN")?;
        let output = handle.run(job);
        handle.command("ROLLBACK")?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(handle);
        output
    }
}

impl Driver for Sqlite {
    fn transact(&self, access: Access, job: Job) -> BoxFuture<'_, Output> {
        match access {
            Access::Read => Box::pin(self.read(job)),
            Access::Accept | Access::Write | Access::Exclusive => Box::pin(self.writer.write(access, job)),
        }
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn purge(&self, rewrite: bool) -> BoxFuture<'_, Result<bool, StoreError>> {
        let path = self.readers.path.clone();
        Box::pin(async move {
            spawn_blocking(move || archive::purge(&path, rewrite)).await.map_err(StoreError::unavailable)?
        })
    }
}
