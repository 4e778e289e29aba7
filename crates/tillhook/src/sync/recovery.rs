//! One sync: list Stripe's events, keep those that are missing, and store them oldest first.

use serde::{Deserialize, Serialize};
use tillhook_core::envelope::Envelope;

use super::{
    SourceClient, Syncer,
    cutover::{self, Absence, Elsewhere},
    jobs::StepError,
    listing::{self, Listing},
};
use crate::{
    StoreError,
    clock::Millis,
    store::{
        accept::{Arrival, Reach},
        codec,
        jobs::{JobLease, JobRow},
        missed::{ListedEvent, Oldest},
    },
    stripe::{ApiError, Dated, ListPage},
};

/// How long Stripe keeps an event, in seconds.
pub(super) const RETENTION: i64 = 30 * 86_400;
const EVENTS_PER_STEP: usize = 100;
/// Recovered orders each need a read. Storing them faster than that would send them out without their line items.
const MAX_UNTRIED_READS: u32 = 200;
const PAUSE_FOR_READS: Millis = 2000;

/// A sync under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Recovery {
    /// What is still to list. The last is under way.
    pub listings: Vec<Listing>,
    /// Events from before this second change only the ledger.
    pub history_before: i64,
    /// And so do those that went to another URL. Known once the endpoints have been read again, after the listing.
    pub elsewhere: Option<Elsewhere>,
    /// Whether some listed event has reached every endpoint.
    #[serde(default)]
    pub has_listed_delivered: bool,
    pub listed: u64,
    /// The second that the listing under way has gone back to.
    pub reached: Option<i64>,
    pub missing: u64,
    /// How many of the missing have been dealt with. A webhook may have brought some meanwhile.
    pub handled: u64,
    pub recovered: u64,
    /// Those of the recovered that are history.
    pub history: u64,
    /// Those of the history that nobody may have had: their number, and the second of the first.
    pub unexplained: Option<(u64, i64)>,
    /// Every listed event is stored by this seq. One that a webhook brought may be as unapplied as one that was missing.
    pub last_seq: i64,
    /// The listings that Stripe wouldn't give, by whether they are thin.
    pub failures: Vec<(bool, String)>,
}

impl Recovery {
    pub fn is_finished(&self) -> bool {
        self.listings.is_empty() && self.handled >= self.missing
    }

    pub fn awaits_endpoints(&self) -> bool {
        self.listings.is_empty() && !self.is_finished() && self.elsewhere.is_none()
    }

    fn explain(&self, created: i64, body: &[u8]) -> Absence {
        match &self.elsewhere {
            _ if created < self.history_before => Absence::SentElsewhere,
            Some(periods) => periods.explain(created, body, self.has_listed_delivered),
            None => Absence::Missed,
        }
    }
}

impl Syncer {
    /// Takes the next step of an unfinished sync. `row` makes its job's row from the sync and the time of the next step.
    pub(super) async fn step_recovery(
        &self,
        client: &SourceClient,
        lease: &JobLease,
        recovery: Recovery,
        row: impl FnOnce(Recovery, Millis) -> Result<JobRow, StoreError> + Send + 'static,
    ) -> Result<(), StepError> {
        let store = &self.store;
        let now = lease.claimed_at;
        if !recovery.listings.is_empty() {
            return self.list_page(client, lease, recovery, move |recovery| row(recovery, now)).await;
        }
        if store.untried_reads(client.name.clone(), MAX_UNTRIED_READS as usize).await? == MAX_UNTRIED_READS {
            store.save_job(lease, row(recovery, now + PAUSE_FOR_READS)?).await?;
            return Ok(());
        }
        Ok(self.store_oldest(lease, recovery, move |recovery| row(recovery, now)).await?)
    }

    async fn list_page(
        &self,
        client: &SourceClient,
        lease: &JobLease,
        mut recovery: Recovery,
        row: impl FnOnce(Recovery) -> Result<JobRow, StoreError> + Send + 'static,
    ) -> Result<(), StepError> {
        let account = lease.key.account.as_deref();
        let settings = self.settings.get();
        let mut events = Vec::new();
        let (Some(mut listing), Some(source)) = (recovery.listings.pop(), settings.source_named(&client.name)) else {
            return Err(ApiError::Failed("the source has left the settings".to_owned()).into());
        };
        let ListPage { entries, next } =
            match client.stripe.page(&listing.request(account), listing.cursor.as_deref()).await {
                Ok(Dated { value, .. }) => value,
                Err(error @ (ApiError::Busy(_) | ApiError::KeyRefused(_))) => return Err(error.into()),
                // What has been found, and what the other list has, is still worth storing.
                Err(error) => {
                    recovery.failures.push((listing.thin, error.to_string()));
                    ListPage { entries: Vec::new(), next: None }
                }
            };
        for entry in entries {
            recovery.listed += 1;
            let envelope = match Envelope::parse(entry.get().as_bytes()) {
                Ok(envelope) => envelope,
                Err(cause) => {
                    tracing::warn!(source = source.name, %cause, "a listed event can't be read");
                    continue;
                }
            };
            recovery.reached = Some(envelope.created);
            recovery.has_listed_delivered =
                recovery.has_listed_delivered || cutover::pending(entry.get().as_bytes()) == Some(0);
            if listing.takes(&settings, source, &envelope) {
                let packed = codec::pack(&listing::body(&entry, &envelope, account).map_err(StoreError::data)?)?;
                events.push(ListedEvent {
                    id: envelope.id,
                    created: envelope.created,
                    number: recovery.listed as i64,
                    packed,
                });
            }
        }
        listing.cursor = next;
        match listing.cursor {
            Some(_) => recovery.listings.push(listing),
            None => recovery.reached = None,
        }
        let history_too = recovery.history_before == 0;
        let keeping = self.store.keep_missed(lease.clone(), events, history_too, move |missing, last_seq| {
            recovery.last_seq = last_seq;
            recovery.missing += missing;
            row(recovery)
        });
        Ok(keeping.await?)
    }

    async fn store_oldest(
        &self,
        lease: &JobLease,
        mut recovery: Recovery,
        row: impl FnOnce(Recovery) -> Result<JobRow, StoreError> + Send + 'static,
    ) -> Result<(), StoreError> {
        let Oldest { packed, end } = self.store.oldest_missed(lease.key.clone(), EVENTS_PER_STEP).await?;
        let mut arrivals = Vec::new();
        for packed in packed {
            let body = codec::unpack(&packed)?;
            let envelope = Envelope::parse(&body).map_err(StoreError::data)?;
            let absence = recovery.explain(envelope.created, &body);
            if absence == Absence::Unknown {
                recovery.unexplained.get_or_insert((0, envelope.created)).0 += 1;
            }
            let reach = if absence == Absence::Missed { Reach::Everything } else { Reach::Ledger };
            arrivals.push(Arrival { source: lease.key.source.clone(), envelope, reach, packed });
        }
        let is_last = arrivals.len() < EVENTS_PER_STEP;
        recovery.handled = if is_last { recovery.missing } else { recovery.handled + arrivals.len() as u64 };
        let storing = self.store.recover_missed(lease.clone(), arrivals, end, move |stored, last_seq| {
            recovery.last_seq = last_seq;
            for arrival in stored {
                recovery.recovered += 1;
                recovery.history += u64::from(arrival.reach == Reach::Ledger);
            }
            row(recovery)
        });
        for Arrival { source, envelope: Envelope { id, kind, api_version, .. }, reach, .. } in storing.await? {
            let status = if reach == Reach::Ledger { "history" } else { "recovered" };
            tracing::info!(source, id, kind, api_version, status, "event stored");
        }
        self.signals.events_stored.notify_one();
        Ok(())
    }
}
