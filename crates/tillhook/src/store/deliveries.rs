//! Making deliveries, and putting their lanes in the queue.

use std::collections::BTreeSet;

use super::{
    MessageKey, StoreError,
    counters::CounterChanges,
    driver::Tx,
    value::{FromRow, Row, from_number, params},
};
use crate::{DeliveryState, clock::Millis};

impl FromRow for DeliveryState {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let name: String = row.take()?;
        Self::ALL.into_iter().find(|state| state.as_str() == name).ok_or_else(|| StoreError::data("unknown state"))
    }
}

/// What made a delivery. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Apply = 0,
    Replay = 1,
    /// A replay of one message by its id, which is never skipped.
    Named = 2,
    /// A subscription's newest event once more, after an older one has reached the destination.
    FollowUp = 3,
    /// A subscription's update that was applied or waiting during a catch-up, when the app may know a later state than the store.
    CatchUp = 4,
    /// A change of state that no event caused, such as a new month's or a rebuild's.
    Background = 5,
}
from_number!(Origin: Apply, Replay, Named, FollowUp, CatchUp, Background);

/// A message that a destination is to get.
pub(crate) struct Owed<'a, 'b> {
    pub destination: &'a str,
    pub message: MessageKey,
    pub lane: &'b str,
}

/// Makes deliveries, due now. Needs [`super::driver::Access::Exclusive`], or their lanes' locks.
pub(crate) fn owe<'a>(
    tx: &Tx,
    owed: &[Owed<'a, '_>],
    origin: Origin,
    now: Millis,
    counter_changes: &mut CounterChanges<'a>,
) -> Result<(), StoreError> {
    tx.execute_each(
        "INSERT INTO deliveries (destination, lane, message, origin, owed_at, due_at) VALUES (?1, ?2, ?3, ?4, ?5, ?5)",
        owed.iter().map(|one| params![one.destination, one.lane, one.message.0, origin as i64, now]),
    )?;
    owed.iter().for_each(|one| counter_changes.add(DeliveryState::Waiting.as_str(), one.destination, 1));
    let priority = if matches!(origin, Origin::Background | Origin::Replay) { Priority::Low } else { Priority::Usual };
    queue_lanes(tx, owed.iter().map(|one| (one.destination, one.lane)).collect(), priority, now)
}

/// Where a lane goes in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Usual,
    /// For work that comes by the million. Such a lane has its time negated, and is claimed once no other is due.
    Low,
}

/// Makes lanes due now, and locks them in key order. A leased lane finds its new work when it is settled.
pub(crate) fn queue_lanes(
    tx: &Tx,
    lanes: BTreeSet<(&str, &str)>,
    priority: Priority,
    now: Millis,
) -> Result<(), StoreError> {
    let due_at = if priority == Priority::Low { -now } else { now };
    tx.execute_each(
        "INSERT INTO lanes (destination, lane, due_at) VALUES (?1, ?2, ?3) ON CONFLICT (destination, lane)
         DO UPDATE SET due_at = abs(excluded.due_at) WHERE lanes.lease_token IS NULL
             AND (lanes.due_at > abs(excluded.due_at) OR lanes.due_at < 0 AND excluded.due_at > 0)",
        lanes.into_iter().map(|(destination, lane)| params![destination, lane, due_at]),
    )
}
