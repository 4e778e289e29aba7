//! Retrying and dismissing deliveries.

use std::collections::BTreeSet;

use super::batch::{self, OperationBatch};
use crate::{
    DeliveryState,
    clock::Millis,
    operate::Pass,
    query::DeliveryFilter,
    store::{
        Store, StoreError,
        counters::CounterChanges,
        deliveries::{Priority, queue_lanes},
        driver::{Access, Tx},
        query::filter::ListTable,
        value::{from_columns, params},
    },
};

/// Holds for a dismissed delivery `d` whose message has been sent again since. A retry would deliver it twice.
pub(super) const IS_TAKEN_OVER: &str = "(d.state || '' = 'dismissed' AND (SELECT 1 FROM deliveries later
    WHERE later.message = d.message AND later.destination || '' = d.destination AND later.id + 0 > d.id
        AND later.state || '' IN ('waiting', 'done', 'dead') LIMIT 1) IS NOT NULL)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeliveryChange {
    Retry,
    Dismiss,
}

impl Store {
    /// The ids of the next deliveries that match.
    pub(crate) async fn deliveries_to_change(
        &self,
        change: DeliveryChange,
        filter: DeliveryFilter,
        pass: Pass,
    ) -> Result<OperationBatch<i64>, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let mut batch = batch::next_keys(&tx, ListTable::Deliveries, &filter, pass).await?;
            // A dry run mustn't count those that a retry leaves out, and all of those are dismissed.
            if pass.dry_run && filter.state == Some(DeliveryState::Dismissed) {
                let chosen = choose(&tx, &batch.items, DeliveryState::Dismissed, change).await?;
                batch.items = chosen.into_iter().map(|one| one.id).collect();
            }
            Ok(batch)
        })
        .await
    }

    /// Changes those of the deliveries that are still in state `from`, and gives the destination of each.
    pub(crate) async fn change_deliveries(
        &self,
        change: DeliveryChange,
        ids: Vec<i64>,
        from: DeliveryState,
    ) -> Result<Vec<String>, StoreError> {
        self.transact(Access::Exclusive, async move |tx| match change {
            DeliveryChange::Retry => retry(&tx, &ids, from).await,
            DeliveryChange::Dismiss => dismiss(&tx, &ids, from).await,
        })
        .await
    }
}

/// A delivery that a change may apply to.
pub(super) struct Chosen {
    id: i64,
    destination: String,
    lane: String,
}
from_columns!(Chosen: id, destination, lane);

impl Chosen {
    fn lane(&self) -> (&str, &str) {
        (&self.destination, &self.lane)
    }
}

/// Those of the deliveries that are in `state`. A retry leaves out those whose destination or source is retired, and those
/// that a later delivery has taken over from.
pub(super) async fn choose(
    tx: &Tx,
    ids: &[i64],
    state: DeliveryState,
    change: DeliveryChange,
) -> Result<Vec<Chosen>, StoreError> {
    let sql = &format!(
        "SELECT id, destination, lane FROM deliveries d WHERE id = ?1 AND state || '' = ?2 AND (?3 = 0
             OR (SELECT 1 FROM destination_filters WHERE destination_filters.destination = d.destination LIMIT 1) = 1
                 AND (SELECT is_retired FROM sources WHERE name = {}) = 0 AND NOT {IS_TAKEN_OVER})",
        ListTable::Deliveries.message_column("source")
    );
    let runs: Vec<_> = ids.iter().map(|id| params![*id, state.as_str(), change == DeliveryChange::Retry]).collect();
    Ok(tx.select_each(sql, runs).await?.into_iter().flatten().collect())
}

/// Makes the deliveries that are in state `from` due now, and gives the destination of each. Those that weren't waiting
/// get fresh attempts.
async fn retry(tx: &Tx, ids: &[i64], from: DeliveryState) -> Result<Vec<String>, StoreError> {
    let now = tx.now().await?;
    let chosen = choose(tx, ids, from, DeliveryChange::Retry).await?;
    // If a worker finishes one meanwhile, its lane is queued for nothing, and the next lease of it deletes it.
    queue_lanes(tx, chosen.iter().map(Chosen::lane).collect(), Priority::Usual, now)?;
    let change = match from {
        // An earlier time is kept, since it sets the order within the lane. If it is in flight, its settlement overwrites this.
        DeliveryState::Waiting => "due_at = CASE WHEN due_at < ?3 THEN due_at ELSE ?3 END",
        _ => "state = 'waiting', attempts = 0, owed_at = ?3, due_at = ?3, tried_at = NULL, status = NULL",
    };
    let changed = update(tx, change, &chosen, from, now).await?;
    counters(tx, &changed, from, DeliveryState::Waiting)?;
    Ok(changed)
}

/// Gives up the deliveries that are in state `from` and not leased, and gives the destination of each.
async fn dismiss(tx: &Tx, ids: &[i64], from: DeliveryState) -> Result<Vec<String>, StoreError> {
    let now = tx.now().await?;
    let mut chosen = choose(tx, ids, from, DeliveryChange::Dismiss).await?;
    if from == DeliveryState::Waiting {
        chosen = without_leases(tx, chosen, now).await?;
    }
    let changed = update(tx, "state = 'dismissed', due_at = ?3, failing_since = NULL", &chosen, from, now).await?;
    if from == DeliveryState::Waiting {
        tx.execute_each(
            "DELETE FROM lanes WHERE destination = ?1 AND lane = ?2 AND (SELECT 1 FROM deliveries d
                 WHERE d.destination = ?1 AND d.lane = ?2 AND d.state = 'waiting' LIMIT 1) IS NULL",
            lanes(&chosen).into_iter().map(|(destination, lane)| params![destination, lane]),
        )?;
    }
    counters(tx, &changed, from, DeliveryState::Dismissed)?;
    Ok(changed)
}

fn lanes(chosen: &[Chosen]) -> BTreeSet<(&str, &str)> {
    chosen.iter().map(Chosen::lane).collect()
}

/// Locks the deliveries' lanes, and keeps the deliveries that no worker can settle.
async fn without_leases(tx: &Tx, mut chosen: Vec<Chosen>, now: Millis) -> Result<Vec<Chosen>, StoreError> {
    let lanes = lanes(&chosen);
    let sql =
        "SELECT lease_token IS NOT NULL AND due_at > ?3 FROM lanes WHERE destination = ?1 AND lane = ?2 FOR UPDATE";
    let runs: Vec<_> = lanes.iter().map(|&(destination, lane)| params![destination, lane, now]).collect();
    let leased: Vec<Vec<bool>> = tx.select_each(sql, runs).await?;
    let free: BTreeSet<_> =
        lanes.into_iter().zip(leased).filter(|(_, leased)| leased != &[true]).map(|(lane, _)| lane).collect();
    // The holder of a lease that has run out could still settle with its token.
    tx.execute_each(
        "UPDATE lanes SET lease_token = NULL WHERE destination = ?1 AND lane = ?2 AND lease_token IS NOT NULL",
        free.iter().map(|&(destination, lane)| params![destination, lane]),
    )?;
    let kept: BTreeSet<i64> = chosen.iter().filter(|one| free.contains(&one.lane())).map(|one| one.id).collect();
    chosen.retain(|one| kept.contains(&one.id));
    Ok(chosen)
}

/// Checks the state again, since a worker may have settled a delivery before its lane was locked.
async fn update(
    tx: &Tx,
    change: &str,
    chosen: &[Chosen],
    from: DeliveryState,
    now: Millis,
) -> Result<Vec<String>, StoreError> {
    let sql = format!("UPDATE deliveries SET {change} WHERE id = ?1 AND state || '' = ?2 RETURNING destination");
    tx.query_each(&sql, chosen.iter().map(|one| params![one.id, from.as_str(), now]).collect::<Vec<_>>()).await
}

fn counters(tx: &Tx, destinations: &[String], from: DeliveryState, to: DeliveryState) -> Result<(), StoreError> {
    let mut counter_changes = CounterChanges::default();
    for destination in destinations {
        counter_changes.add(from.as_str(), destination, -1);
        counter_changes.add(to.as_str(), destination, 1);
    }
    counter_changes.write(tx)
}
