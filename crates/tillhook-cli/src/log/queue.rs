//! A bounded buffer between those who log and the thread that writes, so that a slow reader never holds up an event.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{mem, thread};

/// A couple of seconds of lines at full speed. Past it, lines are counted and dropped.
const MAX_PENDING_BYTES: usize = 8 << 20;
/// The pause after each write. It turns a wake-up and a system call per line into one per batch.
const BATCH_TIME: Duration = Duration::from_millis(10);
/// A reader that has stopped reading must not keep the process from exiting.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Queue(Arc<(Mutex<Pending>, Condvar)>);

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    dropped: u64,
    closed: bool,
}

/// Writes out what is left when dropped.
pub struct Flusher {
    queue: Queue,
    finished: mpsc::Receiver<()>,
}

impl Queue {
    pub fn start(output: impl Write + Send + 'static) -> io::Result<(Self, Flusher)> {
        let queue = Self::default();
        let (running, finished) = mpsc::channel();
        let writer = queue.clone();
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            writer.write_until_closed(output);
            drop(running);
        })?;
        Ok((queue.clone(), Flusher { queue, finished }))
    }

    pub fn push(&self, line: &str) {
        let mut pending = self.lock();
        if pending.bytes.len() + line.len() > MAX_PENDING_BYTES {
            pending.dropped += 1;
            return;
        }
        if pending.bytes.is_empty() {
            self.0.1.notify_one();
        }
        pending.bytes.extend_from_slice(line.as_bytes());
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_until_closed(&self, mut output: impl Write) {
        let mut batch = Vec::new();
        loop {
            let waited = self.0.1.wait_while(self.lock(), |pending| pending.bytes.is_empty() && !pending.closed);
            let mut pending = waited.unwrap_or_else(PoisonError::into_inner);
            if pending.bytes.is_empty() {
                return;
            }
            mem::swap(&mut pending.bytes, &mut batch);
            let dropped = mem::take(&mut pending.dropped);
            drop(pending);

            // There is nowhere to report a log that can't be written, and receiving must go on.
            let _ = output.write_all(&batch).and_then(|()| output.flush());
            batch.clear();
            if dropped > 0 {
                tracing::warn!(lines = dropped, "log lines dropped, since the log's reader was too slow");
            }
            thread::sleep(BATCH_TIME);
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        self.queue.lock().closed = true;
        self.queue.0.1.notify_one();
        let _ = self.finished.recv_timeout(FLUSH_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_stalled_reader_costs_whole_lines_and_bounded_memory() {
        let (mut reader, writer) = io::pipe().unwrap();
        let (queue, flusher) = Queue::start(writer).unwrap();
        let line = format!("{:1023}\n", "x");
        let pushed = 3 * MAX_PENDING_BYTES / line.len();
        for _ in 0..pushed {
            queue.push(&line);
        }
        assert!(queue.lock().bytes.len() <= MAX_PENDING_BYTES);
        assert!(queue.lock().dropped > 0);

        let reading = thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text)
        });
        drop(flusher);
        let text = reading.join().unwrap().unwrap();
        assert!((MAX_PENDING_BYTES..pushed * line.len()).contains(&text.len()));
        assert!(text.split_inclusive('\n').all(|written| written == line));
    }
}
