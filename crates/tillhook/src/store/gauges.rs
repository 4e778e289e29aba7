//! The store's part of the metrics, at a cost that doesn't grow with what is stored.

use super::{
    Store, StoreError,
    alerts::{self, KnownDestination},
    counters::Totals,
    driver::Access,
    erasure::index,
    query::status::last_event_at,
    table_changes,
    value::params,
};
use crate::{Alert, clock::Millis};

/// A backlog's age is that of the oldest delivery in this many lanes at the front of the queue, since no index orders
/// deliveries by age.
const FRONT_LANES: usize = 100;

pub(crate) struct Gauges {
    pub totals: Totals,
    pub alerts: Vec<Alert>,
    pub last_event_at: Option<Millis>,
    /// How long the oldest unapplied event has waited.
    pub unapplied_age: Millis,
    /// About how many items the index for erasure has yet to file.
    pub unindexed: i64,
    /// Each with the age of its backlog.
    pub destinations: Vec<(KnownDestination, Millis)>,
}

impl Store {
    pub(crate) async fn gauges(&self) -> Result<Gauges, StoreError> {
        self.transact(Access::Read, async |tx| {
            let now = tx.now().await?;
            let destinations = alerts::watched(&tx).await?;
            let age = |since: Option<Millis>| since.map_or(0, |since| (now - since).max(0));
            let oldest = "SELECT min((SELECT owed_at FROM deliveries
                              WHERE destination = ?1 AND lane = front.lane AND state = 'waiting' ORDER BY due_at LIMIT 1))
                          FROM (SELECT lane FROM lanes WHERE destination = ?1 AND due_at IS NOT NULL ORDER BY due_at LIMIT ?2) AS front";
            let runs: Vec<_> = destinations.iter().map(|one| params![&one.name, FRONT_LANES]).collect();
            let oldest: Vec<Vec<Option<Millis>>> = tx.select_each(oldest, runs).await?;
            let writers = table_changes::states(&tx).await?;
            let oldest_change = |name: &str| writers.iter().find(|writer| writer.destination == name)?.owed_at;
            let ages = destinations.iter().zip(oldest).map(|(one, mut found)| age(found.pop().flatten().or(oldest_change(&one.name))));
            let ages: Vec<_> = ages.collect();
            let unapplied = "SELECT received_at FROM events WHERE seq = (SELECT min(event) FROM unapplied)";
            Ok(Gauges {
                totals: Totals::read(&tx).await?,
                alerts: alerts::open(&tx).await?,
                last_event_at: last_event_at(&tx).await?,
                unapplied_age: age(tx.first(unapplied, &[]).await?),
                unindexed: index::backlog(&tx).await?,
                destinations: destinations.into_iter().zip(ages).collect(),
            })
        })
        .await
    }
}
