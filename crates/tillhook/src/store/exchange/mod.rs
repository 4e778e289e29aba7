//! A worker's one dealing with the store: settle the leases that it has finished, then claim more.

mod claim;
mod settle;

use std::sync::Arc;

pub(crate) use claim::{About, Claimed, EarlyRetries, Lease, LeaseRequest, LeasedDelivery, PER_LEASE};
pub(crate) use settle::{AttemptRecord, Settled, Settlement};
use tillhook_core::ledger::Position;

use super::{
    MessageKey, Store, StoreError,
    apply::packed_body,
    counters::CounterChanges,
    driver::Access,
    value::{FromRow, Row, from_columns, params},
};

/// A set of one object's events of which a destination's history is kept.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub kind: TopicKind,
    pub name: String,
}

/// What a topic's history holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TopicKind {
    /// The one event of a type that happens once.
    Once,
    /// The newest event of a subscription.
    Newest,
    /// Which envelope an object's events of one type and second came in. Twins have different ids and the push doesn't
    /// link them, so the first envelope to be accepted is the one that the destination gets. Their lanes may differ, so
    /// an attempt needs a lock on the topic.
    Twin,
}

/// The event that a destination has accepted on some topic.
#[derive(Clone, Debug)]
pub(crate) struct Accepted {
    pub event: MessageKey,
    pub position: Position,
}
from_columns!(Accepted: event, position);

impl FromRow for Position {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self { rank: row.take()?, link: row.take::<Option<_>>()?.unwrap_or_default() })
    }
}

impl Store {
    /// Settling twice does no harm, so after an error the same settlements can be sent again.
    pub(crate) async fn exchange(
        &self,
        destination: String,
        settlements: Arc<Vec<Settlement>>,
        claim: LeaseRequest,
    ) -> Result<Claimed, StoreError> {
        self.transact(Access::Write, async move |tx| {
            let now = tx.now().await?;
            let mut counter_changes = CounterChanges::default();
            settle::settle(&tx, &destination, &settlements, now, &mut counter_changes).await?;
            let claimed = claim::claim(&tx, &destination, claim, now).await?;
            counter_changes.write(&tx)?;
            Ok(claimed)
        })
        .await
    }

    /// Counts an attempt before it is made, in case it kills the process. Tells whether the lease still holds.
    pub(crate) async fn charge(&self, destination: String, lease: &Lease, delivery: i64) -> Result<bool, StoreError> {
        let lane = lease.lane.clone();
        let token = lease.token;
        self.transact(Access::Write, async move |tx| {
            let held =
                tx.first::<Option<i64>>(settle::LOCK_LANE, &params![&destination, &lane]).await? == Some(Some(token));
            if held {
                let sql = "UPDATE deliveries SET attempts = attempts + 1, tries = tries + 1,
                               failing_since = coalesce(failing_since, ?2) WHERE id = ?1";
                tx.execute(sql, &params![delivery, tx.clock.millis()])?;
            }
            Ok(held)
        })
        .await
    }

    /// Ends the leases that an earlier process left, on a store that only one process can have open.
    pub(crate) async fn expire_leases(&self) -> Result<(), StoreError> {
        self.transact(Access::Write, async |tx| {
            tx.execute(
                "UPDATE lanes SET due_at = ?1
                 WHERE destination IN (SELECT name FROM destinations) AND due_at > ?1 AND lease_token IS NOT NULL",
                &params![tx.now().await?],
            )
        })
        .await
    }

    pub(crate) async fn packed_body(&self, message: MessageKey) -> Result<Option<Vec<u8>>, StoreError> {
        self.transact(Access::Read, async move |tx| packed_body(&tx, message).await).await
    }
}
