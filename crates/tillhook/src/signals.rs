//! How the parts tell each other that there is work. The work itself is in the store, so a lost signal only delays it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64},
    },
};

use tokio::sync::Notify;

use crate::{pacer::Pacer, poll::Poll, worker::lock};

#[derive(Default)]
pub(crate) struct Signals {
    /// For the applier.
    pub events_stored: Notify,
    /// For all who wait for an order. It fires after each of this instance's apply transactions.
    pub ledger_changed: Notify,
    /// For a destination's worker.
    pub delivery_due: ByName,
    /// For a source's reader.
    pub read_due: ByName,
    /// For a source's job runner.
    pub job_due: ByName,
    /// Whether a look-up has to ask if its account is catching up.
    pub may_be_behind: AtomicBool,
    /// Counts this instance's pauses. No attempt starts under a lease that was asked for before the latest.
    pub pauses: AtomicU64,
    pub pacer: Pacer,
    pub poll: Poll,
}

/// A signal for each source or destination.
#[derive(Default)]
pub(crate) struct ByName(Mutex<HashMap<String, Arc<Notify>>>);

impl ByName {
    pub fn of(&self, name: &str) -> Arc<Notify> {
        lock(&self.0).entry(name.to_owned()).or_default().clone()
    }

    pub fn notify(&self, name: &str) {
        self.of(name).notify_one();
    }
}
