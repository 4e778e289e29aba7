//! When something happened, and how it came to be seen. Times are in Unix seconds.
//!
//! A snapshot shows all that has ever happened to its object. The app has dealt with what happened before the source's
//! first start, and is owed a fact about that only if Stripe sends the event of the time here.

use super::{fields::Payload, objects::standing::SAME_WORK_SECONDS};

/// What shows that something has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Witness {
    /// An event that Stripe raised because it happened.
    OwnEvent,
    /// An event about something else, such as an edit.
    OtherEvent,
    /// A read, which may stand for either.
    Read,
}

/// A payment, a refund or the like, as one observation shows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Occurrence {
    /// When it happened. Where Stripe doesn't say, it is when its object was made.
    at: Option<i64>,
    pub witness: Witness,
}

impl Occurrence {
    /// `is_announced` says that the event's type or its `previous_attributes` make it the occurrence's own. So does
    /// its time, and what has no date is taken to be new.
    pub fn new(payload: &Payload, at: Option<i64>, is_announced: bool) -> Occurrence {
        let is_of_the_time = at.is_none_or(|at| payload.sent_at.is_some_and(|sent_at| is_same_work(at, sent_at)));
        let witness = match payload.moment.event {
            _ if is_announced || is_of_the_time => Witness::OwnEvent,
            Some(_) => Witness::OtherEvent,
            None => Witness::Read,
        };
        Occurrence { at, witness }
    }

    /// The same, once its own event is known to have come.
    pub fn announced(self) -> Occurrence {
        Occurrence { witness: Witness::OwnEvent, ..self }
    }

    /// The same, as an event shows it that tells of its undoing.
    pub fn in_passing(self) -> Occurrence {
        Occurrence { witness: Witness::OtherEvent, ..self }
    }

    /// An occurrence whose own event has come.
    pub fn announced_at(second: i64) -> Occurrence {
        Occurrence { at: Some(second), witness: Witness::OwnEvent }
    }

    /// Whether its own event was surely raised before the first start too.
    pub fn is_before(self, first_start: i64) -> bool {
        self.at.is_some_and(|at| at.saturating_add(SAME_WORK_SECONDS) < first_start)
    }
}

pub(super) fn is_same_work(a: i64, b: i64) -> bool {
    a.abs_diff(b) <= SAME_WORK_SECONDS.unsigned_abs()
}
