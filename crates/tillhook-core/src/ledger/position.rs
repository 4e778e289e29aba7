//! Where an event stands in the life of its object.

use serde::{Deserialize, Serialize};

use super::chain::{self, MAX_STEPS, Step};

/// Orders the snapshots of one object: by phase, then by second, then by stage within the second.
///
/// A phase is a status that nothing returns from. Stage 0 is a read, which settles only earlier seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rank(i64);

const STAGES: i64 = 1 << 12;
/// Enough for any time that an envelope can hold.
const SECONDS: i64 = 1 << 38;

impl Rank {
    pub fn second(self) -> i64 {
        self.0 / STAGES % SECONDS
    }

    pub fn phase(self) -> i64 {
        self.0 / STAGES / SECONDS
    }

    pub fn is_read(self) -> bool {
        self.0 % STAGES == 0
    }
}

/// When and how an object was seen.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub second: i64,
    /// The event's id, or none for a read.
    pub event: Option<&'a str>,
    /// The last word of the event's type, such as `created`.
    pub action: &'a str,
}

impl Moment<'_> {
    /// `progress` is how far along a status is that can't go back within one second.
    pub fn rank(&self, phase: u8, progress: u8) -> Rank {
        let stage = match self.event {
            Some(_) => 1 + 2 * i64::from(progress) + i64::from(self.action != "created"),
            None => 0,
        };
        Rank((i64::from(phase) * SECONDS + self.second.clamp(0, SECONDS - 1)) * STAGES + stage)
    }
}

/// An event's place among the events of its object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// A larger rank is newer: by terminal status, then `created`, then the lifecycle.
    pub rank: i64,
    /// What orders events of equal rank, if anything does. Opaque, and at most 24 bytes.
    pub link: Vec<u8>,
}

/// The link of a thin event, whose rank can't take the object's status into account.
const THIN: &[u8] = &[0];

impl Position {
    pub(super) fn new(rank: Rank, step: Option<Step>) -> Position {
        let words = step.into_iter().flat_map(|step| {
            [Some(step.after), step.change.map(|change| change.0), step.change.map(|change| change.1)]
        });
        Position { rank: rank.0, link: words.flatten().flat_map(u64::to_be_bytes).collect() }
    }

    pub(super) fn thin(rank: Rank) -> Position {
        Position { rank: rank.0, link: THIN.to_vec() }
    }

    fn step(&self) -> Option<Step> {
        let mut words = self.link.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
        Some(Step { after: words.next()?, change: words.next().zip(words.next()) })
    }

    /// Whether this event is certainly older than `other`. `peers` are the object's other known events, and may
    /// include these two.
    pub fn precedes(&self, other: &Position, peers: &[Position]) -> bool {
        if (self.link == THIN) != (other.link == THIN) {
            return Rank(self.rank).second() < Rank(other.rank).second();
        }
        if self.rank != other.rank {
            return self.rank < other.rank;
        }
        let (Some(this), Some(that)) = (self.step(), other.step()) else { return false };
        let steps_at = |rank| {
            let known = peers.iter().chain([self, other]).filter(|peer| peer.rank == rank);
            let mut steps: Vec<_> = known.filter_map(Position::step).collect();
            steps.sort_unstable();
            steps.dedup();
            steps
        };
        let steps = steps_at(self.rank);
        if this.after == that.after || steps.len() > MAX_STEPS {
            return false;
        }
        if !chain::leads(&steps, that.after, this.before()) {
            return chain::leads(&steps, this.after, that.before());
        }
        // In a loop, only the one step that ends it is known to be later than the rest.
        let earlier = peers.iter().map(|peer| peer.rank).filter(|rank| *rank < self.rank).max();
        let end = chain::end(&steps, || chain::end(&steps_at(earlier?), || None));
        steps.iter().filter(|step| Some(step.after) == end).eq([&that])
    }
}
