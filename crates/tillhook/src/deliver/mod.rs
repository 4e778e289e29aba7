//! The deliverer: leases due deliveries, calls the destination outside any transaction, and settles the results.

mod attempt;
mod health;
mod outcome;
mod reply;
mod supersede;
mod turn;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering},
};

use arc_swap::ArcSwap;
use health::Health;

use crate::{
    Destination, Settings, SettingsError, Store, Target,
    clock::{Millis, millis},
    metrics::{DestinationMetrics, Metrics},
    net,
    settings::LiveSettings,
    signals::Signals,
    store::exchange::LeaseRequest,
    worker::lock,
};

/// An attempt may start this long after its claim.
const START_WITHIN: Millis = 5_000;
/// What is left of a lease after the last attempt has timed out, to settle in.
const SETTLE_WITHIN: Millis = 5_000;

pub(crate) struct Deliverer {
    store: Store,
    settings: LiveSettings,
    signals: Arc<Signals>,
    metrics: Arc<Metrics>,
    clients: ArcSwap<DestinationClients>,
}

pub(crate) type DestinationClients = BTreeMap<String, Arc<DestinationClient>>;

/// A destination's settings, with what this instance needs to call it.
pub(crate) struct DestinationClient {
    destination: Destination,
    http: Option<reqwest::Client>,
    /// Outlives a change of settings.
    health: Arc<Mutex<Health>>,
    metrics: Arc<DestinationMetrics>,
}

impl Deliverer {
    pub fn new(store: Store, settings: LiveSettings, signals: Arc<Signals>, metrics: Arc<Metrics>) -> Self {
        Self { store, settings, signals, metrics, clients: ArcSwap::default() }
    }

    /// The clients for new settings, to [`install`](Self::install) once those are in force.
    pub fn prepare(&self, settings: &Settings) -> Result<DestinationClients, SettingsError> {
        let mut clients = DestinationClients::new();
        for destination in &settings.destinations {
            let name = &destination.name;
            let http = match &destination.target {
                Target::Http(endpoint) => Some(net::http_client(&endpoint.url).map_err(|error| SettingsError {
                    key: ["destinations", name, "url"].map(str::to_owned).into(),
                    problem: error.without_url().to_string(),
                })?),
                Target::Handler(_) | Target::Tables(_) => None,
            };
            let health = self.client(name).map(|earlier| earlier.health.clone()).unwrap_or_default();
            let metrics = self.metrics.destination(name);
            clients.insert(
                name.clone(),
                Arc::new(DestinationClient { destination: destination.clone(), http, health, metrics }),
            );
        }
        Ok(clients)
    }

    /// Attempts in flight finish under the settings that they began with.
    pub fn install(&self, clients: DestinationClients) {
        let earlier = self.clients.swap(Arc::new(clients));
        for (name, client) in earlier.iter() {
            match self.client(name) {
                Some(_) => self.signals.delivery_due.notify(name),
                None => client.metrics.outage.store(None),
            }
        }
    }

    fn pauses(&self) -> u64 {
        self.signals.pauses.load(Ordering::Relaxed)
    }

    fn client(&self, destination: &str) -> Option<Arc<DestinationClient>> {
        self.clients.load().get(destination).cloned()
    }
}

impl DestinationClient {
    fn health(&self) -> MutexGuard<'_, Health> {
        lock(&self.health)
    }

    /// What to ask the store for, when there is room for this many lanes.
    fn claim(self: &Arc<Self>, lanes: usize, now: Millis) -> LeaseRequest {
        let client = self.clone();
        let mut health = self.health();
        LeaseRequest {
            lanes,
            lease: START_WITHIN + millis(self.destination.timeout) + SETTLE_WITHIN,
            probe: health.is_down(),
            restores_order: health.restores_order(now),
            early: health.early_retries(lanes, now),
            topics: Box::new(move |delivery| supersede::topics(&client.destination, delivery)),
        }
    }
}
