//! The engine's sense of time.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;

/// A time in Unix milliseconds, or a span in milliseconds.
pub(crate) type Millis = i64;

/// The system's clock, or one that a test moves by hand. Clones move together.
#[derive(Clone, Debug)]
pub struct Clock(Option<Arc<AtomicI64>>);

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self(None)
    }

    /// A clock that shows `start` until it is advanced.
    pub fn stopped_at(start: Timestamp) -> Self {
        Self(Some(Arc::new(AtomicI64::new(start.as_millisecond()))))
    }

    /// Moves a stopped clock forward. It has no effect on the system's.
    pub fn advance(&self, by: Duration) {
        if let Some(now) = &self.0 {
            now.fetch_add(millis(by), Ordering::SeqCst);
        }
    }

    /// The time now.
    pub fn now(&self) -> Timestamp {
        self.0.as_ref().map_or_else(Timestamp::now, |now| timestamp(now.load(Ordering::SeqCst)))
    }

    pub(crate) fn millis(&self) -> Millis {
        self.now().as_millisecond()
    }

    /// A time that never jumps, comparable only within this process.
    pub(crate) fn steady(&self) -> Millis {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        if self.is_system() { millis(START.elapsed()) } else { self.millis() }
    }

    pub(crate) fn is_system(&self) -> bool {
        self.0.is_none()
    }
}

/// Caps at a century, so that a sum of times can't overflow.
pub(crate) fn millis(span: Duration) -> Millis {
    span.as_millis().min(100 * 365 * 86_400_000) as Millis
}

/// A span that is over counts as none.
pub(crate) fn duration(span: Millis) -> Duration {
    Duration::from_millis(span.max(0).unsigned_abs())
}

pub(crate) fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at).unwrap_or(Timestamp::MAX)
}
