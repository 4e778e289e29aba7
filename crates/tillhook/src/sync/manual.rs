//! The sync that a person asks for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tillhook_core::ledger::Scope;

use super::{
    SourceClient, Standing, SyncOptions, SyncProgress, Syncer,
    jobs::{StepError, row_of, state_of},
    listing::Listing,
    recovery::{RETENTION, Recovery},
    scope::Senders,
    watch::subject,
};
use crate::{
    AlertKind, StoreError,
    clock::{Millis, timestamp},
    query::RequestError,
    store::jobs::{JobKey, JobLease, JobRow, JobStart, Task},
};

/// How often a finished sync looks whether its events have been through the ledger.
const APPLIED_POLL: Millis = 200;
/// Allows for Stripe's clock being behind ours, in seconds.
const CLOCK_SLACK: i64 = 60;
/// How long a failed sync keeps its place, in seconds.
const RESUMABLE_FOR: i64 = 86_400;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ManualSync {
    /// What was asked for: how many seconds back, and whether to deliver history.
    asked: (Option<u64>, bool),
    asked_at: i64,
    /// The first second, once it is settled.
    since: Option<i64>,
    /// When the latest listing began.
    listed_at: i64,
    /// Whether it was asked for since then, so that there are newer events to list.
    is_behind: bool,
    run: Recovery,
    is_done: bool,
}

impl Syncer {
    pub async fn start_sync(&self, scope: Scope, options: SyncOptions) -> Result<SyncProgress, RequestError> {
        let key = self.job_key(scope, Task::Sync)?;
        let asked = (options.since.as_ref().map(Duration::as_secs), options.deliver);
        let starting = self.store.start_job(key.clone(), move |row, now| {
            let earlier: ManualSync = state_of(row)?;
            if earlier.since.is_some() && !earlier.is_done && earlier.asked == asked {
                return row_of(&ManualSync { is_behind: true, ..earlier }, Some(now)).map(JobStart::Resume);
            }
            row_of(&ManualSync { asked, asked_at: now / 1000, is_behind: true, ..ManualSync::default() }, Some(now))
                .map(JobStart::Anew)
        });
        let row = starting.await?;
        self.signals.job_due.notify(&key.source);
        Ok(progress(&row)?)
    }

    pub async fn sync_progress(&self, scope: Scope) -> Result<Option<SyncProgress>, RequestError> {
        Ok(self.store.job(self.job_key(scope, Task::Sync)?).await?.as_ref().map(progress).transpose()?)
    }

    /// Drops what a failed sync has found once nobody is likely to resume it, since events hold personal data.
    pub(super) async fn expire_failed_sync(&self, key: JobKey) -> Result<(), StoreError> {
        let expiring = self.store.expire_job(key, |row, now| {
            let manual: ManualSync = state_of(&row)?;
            if manual.is_done || now / 1000 < manual.listed_at + RESUMABLE_FOR {
                return Ok(None);
            }
            Ok(Some(JobRow { error: row.error, ..row_of(&ManualSync { is_done: true, ..manual }, None)? }))
        });
        expiring.await
    }

    pub(super) async fn step_sync(&self, client: &SourceClient, lease: &JobLease) -> Result<(), StepError> {
        let mut manual: ManualSync = state_of(&lease.row)?;
        let store = &self.store;
        let now = lease.claimed_at;
        if !manual.run.is_finished() {
            let mut run = std::mem::take(&mut manual.run);
            if run.awaits_endpoints() {
                run.elsewhere = Some(self.routing(client, lease).await?.1);
            }
            return self
                .step_recovery(client, lease, run, move |run, due_at| {
                    row_of(&ManualSync { run, ..manual }, Some(due_at))
                })
                .await;
        }
        let row = if manual.is_behind {
            self.plan_sync(client, lease, &mut manual).await?;
            row_of(&manual, Some(now))?
        } else if store.is_applied_to(manual.run.last_seq).await? {
            let error = manual.run.failures.first().map(|(_, cause)| cause.clone());
            let (_, deliver) = manual.asked;
            if deliver && error.is_none() {
                store.clear_alert(AlertKind::EventsHeld, &subject(&lease.key)).await?;
            }
            self.report_unexplained(&lease.key, &manual.run).await?;
            JobRow { error, ..row_of(&ManualSync { is_done: true, ..manual }, None)? }
        } else {
            row_of(&manual, Some(now + APPLIED_POLL))?
        };
        store.save_job(lease, row).await?;
        Ok(())
    }

    async fn plan_sync(
        &self,
        client: &SourceClient,
        lease: &JobLease,
        manual: &mut ManualSync,
    ) -> Result<(), StepError> {
        let key = &lease.key;
        let first_start = lease.first_started_at / 1000;
        let (span, deliver) = manual.asked;
        let (endpoints, _) = self.routing(client, lease).await?;
        let received = self.store.received(key).await?;
        let senders = Senders::new(&endpoints, &key.source, key.account.is_some(), &received.types);
        let asked_since = span.map_or(first_start, |span| manual.asked_at.saturating_sub_unsigned(span));
        let first = *manual.since.get_or_insert(asked_since.max(manual.asked_at - RETENTION));
        let since = first.max(manual.listed_at - CLOCK_SLACK);
        let listings =
            [true, false].map(|thin| Listing { thin, types: senders.likely(thin), since, until: None, cursor: None });
        manual.run.listings = listings.into_iter().filter(|listing| !listing.is_empty()).collect();
        manual.run.history_before = if deliver { 0 } else { first_start };
        manual.run.elsewhere = deliver.then(Default::default);
        manual.listed_at = lease.claimed_at / 1000;
        manual.is_behind = false;
        Ok(())
    }
}

fn progress(row: &JobRow) -> Result<SyncProgress, StoreError> {
    let ManualSync { since, asked_at, run, .. } = state_of(row)?;
    let time = |second: i64| timestamp(second.saturating_mul(1000));
    Ok(SyncProgress {
        standing: Standing::of(row),
        started_at: time(asked_at),
        since: since.map(time),
        listing: since.is_none() || !run.listings.is_empty(),
        reached: run.reached.map(time),
        listed: run.listed,
        missing: run.missing,
        recovered: run.recovered,
        history: run.history,
    })
}
