//! Puts answering Stripe first when there isn't enough machine for everything.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::receive::inbox::Inbox;

/// In a flood a worker rests this many times as long as it worked. The backlog is on disk, and shrinks afterwards.
const REST_PER_WORK: u32 = 12;
/// A step that was slow for some other reason mustn't cause a long pause.
const MAX_REST: Duration = Duration::from_millis(100);
/// A flood is over once events haven't piled up for this long.
const CALM_AFTER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Pacer {
    flooded_at: Mutex<Option<Instant>>,
}

impl Pacer {
    pub fn is_flooded(&self, inbox: &Inbox) -> bool {
        let mut flooded_at = self.flooded_at.lock().unwrap_or_else(PoisonError::into_inner);
        if inbox.take_flooded() {
            *flooded_at = Some(Instant::now());
        }
        flooded_at.is_some_and(|at| at.elapsed() < CALM_AFTER)
    }

    /// How long a worker should rest after a step that took `work`.
    pub fn rest_after(&self, inbox: &Inbox, work: Duration) -> Duration {
        if self.is_flooded(inbox) { (work * REST_PER_WORK).min(MAX_REST) } else { Duration::ZERO }
    }
}
