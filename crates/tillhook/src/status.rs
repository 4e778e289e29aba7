//! How the engine is doing, at a cost that doesn't grow with what is stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Alert, DeliveryState, Engine, StoreError,
    clock::timestamp,
    store::{
        alerts,
        driver::Access,
        query::status,
        tally::{self, Totals},
    },
};

/// The counts of the whole store, and the state of each destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// Stored events.
    pub events: u64,
    /// Stored events that the ledger hasn't taken in yet.
    pub unapplied: u64,
    /// Recorded facts.
    pub facts: u64,
    /// Deliveries to all destinations.
    pub deliveries: DeliveryCounts,
    /// When the latest event was stored.
    pub last_event_at: Option<Timestamp>,
    /// Every destination that the store knows, by name.
    pub destinations: Vec<DestinationStatus>,
    /// What needs a person now, oldest first.
    pub alerts: Vec<Alert>,
}

/// Deliveries by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
pub struct DeliveryCounts {
    /// Due, in flight, or waiting for a retry.
    pub waiting: u64,
    /// Accepted.
    pub done: u64,
    /// Out of attempts.
    pub dead: u64,
    /// Replaced by something newer.
    pub skipped: u64,
}

/// How one destination is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DestinationStatus {
    /// Its name.
    pub name: String,
    /// Whether deliveries flow.
    pub state: DestinationState,
    /// Its deliveries.
    pub deliveries: DeliveryCounts,
    /// When its outage began.
    pub outage_since: Option<Timestamp>,
    /// The last failure of its outage.
    pub outage_cause: Option<String>,
}

/// Whether a destination's deliveries flow, as this instance sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DestinationState {
    /// They do.
    Healthy,
    /// Only probes go out.
    Outage,
    /// A person has paused it.
    Paused,
    /// It isn't in this instance's settings. Its deliveries wait until it returns or is retired.
    Missing,
}

impl Engine {
    /// How the engine is doing.
    pub async fn status(&self) -> Result<Status, StoreError> {
        let read = self.inner.store.transact(Access::Read, async |tx| {
            let (totals, alerts) = (Totals::read(&tx).await?, alerts::open(&tx).await?);
            Ok((totals, status::last_event_at(&tx).await?, status::destinations(&tx).await?, alerts))
        });
        let (totals, last, known, alerts) = read.await?;
        Ok(Status {
            events: totals.of(tally::EVENTS, None),
            unapplied: totals.of(tally::UNAPPLIED, None),
            facts: totals.of(tally::FACTS, None),
            deliveries: counts(&totals, None),
            alerts: alerts.into_iter().chain(self.store_alert()).collect(),
            last_event_at: last.map(timestamp),
            destinations: known
                .into_iter()
                .map(|(name, paused)| self.destination_status(name, paused, &totals))
                .collect(),
        })
    }

    fn destination_status(&self, name: String, paused: bool, totals: &Totals) -> DestinationStatus {
        let outlet = self.outlet(&name);
        let outage = outlet.as_ref().and_then(|outlet| outlet.health().outage().cloned());
        let state = match (&outlet, &outage) {
            (None, _) => DestinationState::Missing,
            _ if paused => DestinationState::Paused,
            (_, Some(_)) => DestinationState::Outage,
            (_, None) => DestinationState::Healthy,
        };
        let (outage_since, outage_cause) = outage.map(|outage| (timestamp(outage.since), outage.cause)).unzip();
        DestinationStatus { deliveries: counts(totals, Some(&name)), name, state, outage_since, outage_cause }
    }
}

fn counts(totals: &Totals, destination: Option<&str>) -> DeliveryCounts {
    let of = |state: DeliveryState| totals.of(state.as_str(), destination);
    DeliveryCounts {
        waiting: of(DeliveryState::Waiting),
        done: of(DeliveryState::Done),
        dead: of(DeliveryState::Dead),
        skipped: of(DeliveryState::Skipped),
    }
}
