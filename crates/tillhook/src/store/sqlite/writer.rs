//! The one thread that writes. Whatever arrived during the last commit shares the next; there is no timer.

use std::{
    fs::File,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

use super::{checkpoint::Checkpointer, connection::Handle, file};
use crate::store::{
    StoreError,
    driver::{Access, Job, Output},
};

/// Each worker has one write under way at most, so only a flood of admin requests could fill this.
const MAX_QUEUED: usize = 256;
/// Bounds how long Stripe's events wait for the writes that share their commit.
const MAX_PER_COMMIT: usize = 8;
/// Once the workers' polls have changed nothing for this long, the page cache is given back. The system's cache
/// still has the pages.
const QUIET: Duration = Duration::from_secs(5);

struct Write {
    access: Access,
    job: Job,
    reply: oneshot::Sender<Output>,
}

pub(super) struct Writer {
    queue: mpsc::Sender<Write>,
    // Dropped after the queue, whose closing ends the thread.
    _thread: Joined,
}

/// Waits for the thread, so that the file is closed and unlocked once the store is gone.
struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A job may hold the last clone of its own store.
        if let Some(writer) = self.0.take().filter(|writer| writer.thread().id() != thread::current().id()) {
            _ = writer.join();
        }
    }
}

impl Writer {
    pub fn start(path: &Path, connection: rusqlite::Connection, lock: File) -> Result<Self, StoreError> {
        let (handle, file) = (Handle::new(connection), file::open_for_syncing(path).map_err(StoreError::unavailable)?);
        let checkpointer = Checkpointer::new(handle.clone(), file::open_for_folding(path)?, file);
        let (queue, writes) = mpsc::channel(MAX_QUEUED);
        let thread = thread::Builder::new().name("tillhook-sqlite".to_owned()).spawn(move || {
            serve(handle, checkpointer, writes);
            // A child process forked meanwhile shares the descriptor, so closing it might not be enough.
            _ = lock.unlock();
        });
        Ok(Self { queue, _thread: Joined(Some(thread.map_err(StoreError::unavailable)?)) })
    }

    pub async fn write(&self, access: Access, job: Job) -> Output {
        let stopped = || StoreError::unavailable("the writer has stopped");
        let (reply, replied) = oneshot::channel();
        self.queue.send(Write { access, job, reply }).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

fn serve(handle: Arc<Handle>, mut checkpointer: Checkpointer, mut writes: mpsc::Receiver<Write>) {
    let (mut round, mut changes, mut changed_at) = (Vec::new(), 0, Instant::now());
    while writes.blocking_recv_many(&mut round, MAX_PER_COMMIT) > 0 {
        // The first job needs no savepoint, so let that be the one that Stripe waits for.
        round.sort_by_key(|write| write.access != Access::Accept);
        let (jobs, replies): (Vec<_>, Vec<_>) = round.drain(..).map(|write| (write.job, write.reply)).unzip();
        match checkpointer.may_write().and_then(|()| commit(&handle, jobs)) {
            Ok(outputs) => replies.into_iter().zip(outputs).for_each(|(reply, output)| _ = reply.send(output)),
            Err(error) => {
                _ = handle.command("ROLLBACK");
                replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone())));
            }
        }
        checkpointer.tend();
        let so_far = handle.lock().total_changes();
        if so_far != changes {
            (changes, changed_at) = (so_far, Instant::now());
        } else if changed_at.elapsed() >= QUIET {
            _ = handle.command("PRAGMA shrink_memory");
        }
    }
}

/// Runs the jobs in one transaction. One that fails on its data is undone alone; any other failure fails them all.
fn commit(handle: &Arc<Handle>, jobs: Vec<Job>) -> Result<Vec<Output>, StoreError> {
    let mut outputs = Vec::with_capacity(jobs.len());
    for job in jobs {
        let (begin, undo) = if handle.in_transaction() {
            ("SAVEPOINT job", "ROLLBACK TO job")
        } else {
            ("BEGIN IMMEDIATE", "ROLLBACK")
        };
        handle.command(begin)?;
        let output = handle.run(job);
        match &output {
            Ok(_) => {}
            Err(StoreError::Data(_)) => handle.command(undo)?,
            Err(error) => return Err(error.clone()),
        }
        outputs.push(output);
    }
    if handle.in_transaction() {
        handle.command("COMMIT")?;
    }
    Ok(outputs)
}
