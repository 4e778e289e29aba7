//! Puts answering Stripe first when there isn't enough machine for everything.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

/// It is a flood when at least this many events pile up for one commit, and they came no further apart than
/// [`FLOOD_GAP`]. A slow disk makes events pile up too, but leaves the processor free for the workers.
const FLOOD_EVENTS: usize = 12;
const FLOOD_GAP: Duration = Duration::from_micros(250);
/// A flood is over once there has been no such commit for this long.
const CALM_AFTER: Duration = Duration::from_millis(10);
/// In a flood a worker rests this many times as long as it worked. The backlog is on disk, and shrinks afterwards.
const REST_PER_WORK: u32 = 30;
/// A step that was slow for some other reason mustn't cause a long pause.
const MAX_REST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Pacer(Mutex<Commits>);

/// When the last commit of events began, and the last of a flood.
#[derive(Default)]
struct Commits {
    last: Option<Instant>,
    last_flooded: Option<Instant>,
}

impl Pacer {
    fn commits(&self) -> MutexGuard<'_, Commits> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the `events` which arrived since the last commit began are now being committed.
    pub fn committing(&self, events: usize) {
        let (now, mut commits) = (Instant::now(), self.commits());
        let gathering = commits.last.replace(now).map_or(Duration::MAX, |last| now - last);
        if events >= FLOOD_EVENTS && gathering <= FLOOD_GAP.mul_f64(events as f64) {
            commits.last_flooded = Some(now);
        }
    }

    pub fn is_flooded(&self) -> bool {
        self.commits().last_flooded.is_some_and(|at| at.elapsed() < CALM_AFTER)
    }

    /// How long a worker should rest after a step that took `work`.
    pub fn rest_after(&self, work: Duration) -> Duration {
        if self.is_flooded() { (work * REST_PER_WORK).min(MAX_REST) } else { Duration::ZERO }
    }

    /// Rests that long, or until the flood is over.
    pub async fn rest(&self, work: Duration) {
        let until = Instant::now() + self.rest_after(work);
        while self.is_flooded() && Instant::now() < until {
            sleep_until(until.min(Instant::now() + CALM_AFTER)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn workers_rest_only_while_many_events_come_quickly() {
        let (pacer, ms) = (Pacer::default(), Duration::from_millis);
        for (gathering, events, rest) in [(1, 3, 0), (20, 20, 0), (2, 30, 60), (20, 1, 0)] {
            advance(ms(gathering)).await;
            pacer.committing(events);
            assert_eq!(pacer.rest_after(ms(2)), ms(rest), "{events} events in {gathering} ms");
        }
    }
}
