//! The SQLite driver: one writer thread that shares commits, and a few readers.

pub(super) mod archive;
mod checkpoint;
mod connection;
mod disk;
mod file;
pub(super) mod lock;
#[cfg(feature = "testing")]
pub(super) mod memory;
pub(super) mod moved;
pub(super) mod network;
pub(super) mod replace;
mod rescue;
mod scrub;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Instant,
};

use connection::Handle;
use disk::Disk;
use futures_util::future::BoxFuture;
use scrub::SweepProgress;
use tokio::{sync::Semaphore, task::spawn_blocking, time::sleep};
use writer::{READER_WAIT, Scrub, Writer};

use super::{
    OpenError, StoreError,
    driver::{Access, Driver, Job, Output},
};

/// With less room than this, only a write can tell whether events still fit.
pub(super) const LEAST_ROOM_BYTES: u64 = 1 << 20;
/// A reader that outlasts this many tries in a row is a backup. The sweep then goes on by itself afterwards.
const MAX_BLOCKED_STEPS: usize = 20;
/// Enough for the workers and the admin API to read at once. Each has a page cache of its own.
const MAX_READERS: usize = 4;

pub(super) struct Sqlite {
    // Dropped before the writer, so that the writer closes last and folds the log into the file.
    readers: Arc<Readers>,
    turns: Arc<Semaphore>,
    writer: Writer,
}

struct Readers {
    idle: Mutex<Vec<Arc<Handle>>>,
    /// Weak, so that a read which outlasts the store doesn't keep the file locked.
    disk: Weak<Disk>,
}

impl Sqlite {
    pub async fn open(path: PathBuf) -> Result<Self, OpenError> {
        let opening = spawn_blocking(move || {
            let (connection, lock) = file::open_for_writing(&path)?;
            let disk = Arc::new(Disk::new(&path, lock).map_err(|cause| lock::unusable(&path, &cause))?);
            Ok(Self {
                writer: Writer::start(connection, disk.clone())?,
                readers: Arc::new(Readers { idle: Mutex::default(), disk: Arc::downgrade(&disk) }),
                turns: Arc::new(Semaphore::new(MAX_READERS)),
            })
        });
        opening.await.map_err(StoreError::unavailable)?
    }

    /// Sweeps the whole file, and leaves the writer half of its time. Tells whether it is clean.
    async fn scrub(&self) -> Result<bool, StoreError> {
        let mut scrub = Scrub::Anew;
        let mut blocked = 0;
        while blocked < MAX_BLOCKED_STEPS {
            let began = Instant::now();
            match self.writer.scrub(scrub).await? {
                SweepProgress::Clean => return Ok(true),
                SweepProgress::Unsure => break,
                SweepProgress::Partway => blocked = 0,
                SweepProgress::Blocked => blocked += 1,
            }
            scrub = Scrub::Onward;
            sleep(began.elapsed().min(READER_WAIT)).await;
        }
        Ok(false)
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
        let handle = idle.map_or_else(|| self.open(), Ok)?;
        handle.command("BEGIN")?;
        let output = handle.run(job);
        handle.command("ROLLBACK")?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(handle);
        output
    }

    fn open(&self) -> Result<Arc<Handle>, StoreError> {
        let disk = self.disk.upgrade().ok_or_else(|| StoreError::unavailable("the store is closed"))?;
        // Another file may be at the path by now.
        disk.verify()?;
        file::open_for_reading(disk.path()).map(Handle::new)
    }
}

impl Driver for Sqlite {
    fn transact(&self, access: Access, job: Job) -> BoxFuture<'_, Output> {
        match access {
            Access::Read | Access::LookUp => Box::pin(self.read(job)),
            Access::Accept | Access::Write | Access::Exclusive => Box::pin(self.writer.write(access, job)),
        }
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn is_short_of_room(&self) -> bool {
        self.readers.disk.upgrade().is_some_and(|disk| disk.room() < LEAST_ROOM_BYTES)
    }

    fn purge(&self, thoroughly: bool) -> BoxFuture<'_, Result<bool, StoreError>> {
        Box::pin(async move {
            if thoroughly { self.scrub().await } else { self.writer.scrub(Scrub::Later).await.map(|_| false) }
        })
    }
}
