//! What every worker's loop needs: a pulse that shows whether it is making progress, and a pause after a failure.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use tokio::time::Instant;

use crate::StoreError;

/// How often an idle worker looks for work that no signal announces, such as another instance's.
pub(crate) const POLL: Duration = Duration::from_secs(1);
/// The pause after a failed step doubles from this up to [`POLL`].
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// No step takes this long, even one that waits for a transaction's timeout.
const HUNG_AFTER: Duration = Duration::from_secs(45);
/// A worker may take a few good steps between two panics, so it counts as stalled for this long after one.
const PANIC_REMEMBERED: Duration = Duration::from_secs(10);

/// A panic under one of the engine's locks leaves nothing half done, and the worker is started again.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Which loop a worker runs. A name is a destination's or a source's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Apply,
    Deliver(String),
    Tables(String),
    Read(String),
    Sync(String),
    Rebuild,
    Prune,
    ErasureIndex,
    Alerts,
    Heartbeat,
}

impl Role {
    /// Whether every event passes through it on its way to the app.
    pub fn is_essential(&self) -> bool {
        matches!(self, Self::Apply | Self::Deliver(_) | Self::Tables(_))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apply => f.write_str("apply"),
            Self::Deliver(destination) => write!(f, "deliver/{destination}"),
            Self::Tables(destination) => write!(f, "tables/{destination}"),
            Self::Read(source) => write!(f, "reads/{source}"),
            Self::Sync(source) => write!(f, "sync/{source}"),
            Self::Rebuild => f.write_str("rebuild"),
            Self::Prune => f.write_str("prune"),
            Self::ErasureIndex => f.write_str("erasure index"),
            Self::Alerts => f.write_str("alerts"),
            Self::Heartbeat => f.write_str("heartbeat"),
        }
    }
}

/// When a worker returns, other than on a stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    /// Once nothing is due, or as soon as the store fails.
    Idle,
}

/// How a worker tells of its steps. A spell of failures is logged once.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Mutex<Vitals>>);

struct Vitals {
    role: Role,
    /// When the step that is under way began.
    busy_since: Option<Instant>,
    /// Since when every step has failed, and why the last did.
    failing: Option<(Instant, String)>,
    panicked_at: Option<Instant>,
    pause: Duration,
}

impl Pulse {
    /// One that nobody watches.
    pub fn new(role: Role) -> Self {
        let vitals = Vitals { role, busy_since: None, failing: None, panicked_at: None, pause: Duration::ZERO };
        Self(Arc::new(Mutex::new(vitals)))
    }

    /// Runs a step that should be short, and [notes](Self::note) how it went.
    pub async fn step<T, E: fmt::Display>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        lock(&self.0).busy_since = Some(Instant::now());
        self.note(step.await)
    }

    /// Notes how a step went, and passes its result on.
    pub fn note<T, E: fmt::Display>(&self, result: Result<T, E>) -> Result<T, E> {
        let mut vitals = lock(&self.0);
        vitals.busy_since = None;
        match &result {
            Err(error) => vitals.fail(error.to_string()),
            Ok(_) => vitals.succeed(),
        }
        result
    }

    /// How long to wait before the next step, if the last one failed.
    pub fn pause(&self) -> Duration {
        lock(&self.0).pause
    }

    pub fn panicked(&self) {
        let mut vitals = lock(&self.0);
        vitals.busy_since = None;
        vitals.panicked_at = Some(Instant::now());
        vitals.fail("a bug in tillhook caused a panic".to_owned());
    }
}

impl Vitals {
    fn fail(&mut self, error: String) {
        let since = self.failing.take().map(|(since, _)| since).unwrap_or_else(|| {
            tracing::error!(worker = %self.role, error, "work is held up");
            Instant::now()
        });
        self.failing = Some((since, error));
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, POLL);
    }

    fn succeed(&mut self) {
        self.pause = Duration::ZERO;
        if self.panicked_at.is_none() && self.failing.take().is_some() {
            tracing::info!(worker = %self.role, "work has resumed");
        }
    }

    fn stall(&mut self) -> Option<Stall> {
        if self.panicked_at.take_if(|at| at.elapsed() >= PANIC_REMEMBERED).is_some() {
            self.succeed();
        }
        let hung = self.busy_since.filter(|since| since.elapsed() >= HUNG_AFTER);
        let (since, cause) = self.failing.clone().or(hung.map(|since| (since, "a step doesn't end".to_owned())))?;
        Some(Stall { role: self.role.clone(), cause, age: since.elapsed() })
    }
}

/// A worker that is making no progress.
#[derive(Debug)]
pub(crate) struct Stall {
    pub role: Role,
    pub cause: String,
    pub age: Duration,
}

/// The pulses of the workers that are running.
#[derive(Default)]
pub(crate) struct Pulses(Mutex<Vec<Weak<Mutex<Vitals>>>>);

impl Pulses {
    /// A pulse that is watched until it is dropped.
    pub fn add(&self, role: Role) -> Pulse {
        let pulse = Pulse::new(role);
        let mut all = lock(&self.0);
        all.retain(|vitals| vitals.strong_count() > 0);
        all.push(Arc::downgrade(&pulse.0));
        pulse
    }

    pub fn stalls(&self) -> Vec<Stall> {
        lock(&self.0).iter().filter_map(Weak::upgrade).filter_map(|vitals| lock(&vitals).stall()).collect()
    }
}

/// Runs work that takes too long for an async thread, such as unpacking a page of bodies.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)
}
