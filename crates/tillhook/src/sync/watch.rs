//! The sync that runs by itself.

use serde::{Deserialize, Serialize};

use super::{
    SourceClient, Syncer,
    cutover::{Elsewhere, Look, Routing},
    jobs::{StepError, row_of, state_of},
    listing::Listing,
    recovery::{RETENTION, Recovery},
    scope::Senders,
};
use crate::{
    AlertKind, StoreError, alert,
    clock::{Millis, timestamp},
    store::jobs::{JobKey, JobLease, Task},
    stripe::WebhookEndpoint,
};

/// Younger events are left to the webhook. In seconds, like the next two.
const GRACE: i64 = 600;
/// Each sync goes back over the end of the last, since Stripe doesn't say how soon an event is listed.
const OVERLAP: i64 = 300;
/// With both lists of events read every 15 minutes, this makes 7,200 of a quiet account's 10,000 reads a month.
const ENDPOINTS_EVERY: i64 = 3600;
/// Each connected account has to be listed on its own.
const CONNECTED_EVERY: Millis = 86_400_000;
/// How often a catch-up looks whether what it found has been through the ledger.
const APPLIED_POLL: Millis = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Watch {
    /// The second up to which nothing is missing, for snapshots and for thin events.
    checked_to: Option<[i64; 2]>,
    endpoints: Vec<WebhookEndpoint>,
    endpoints_read_at: i64,
    routing: Routing,
    /// The sync under way, and its last second.
    run: Option<Recovery>,
    until: i64,
}

impl SourceClient {
    /// The time between two of an account's syncs.
    pub(super) fn period(&self, key: &JobKey) -> Millis {
        if key.account.is_some() { self.sync_every.max(CONNECTED_EVERY) } else { self.sync_every }
    }
}

impl Syncer {
    pub(super) async fn step_watch(&self, client: &SourceClient, lease: &JobLease) -> Result<(), StepError> {
        let mut watch: Watch = state_of(&lease.row)?;
        match watch.run.take() {
            None => self.begin_watch(client, lease, watch).await,
            Some(run) if run.is_finished() => Ok(self.end_watch(client, lease, watch, run).await?),
            Some(mut run) => {
                if run.awaits_endpoints() {
                    self.read_endpoints(client, lease, &mut watch).await?;
                    run.elsewhere = Some(watch.routing.elsewhere(lease.catch_up_to.is_some(), watch.endpoints_read_at));
                }
                let row = move |run, due_at| row_of(&Watch { run: Some(run), ..watch }, Some(due_at));
                self.step_recovery(client, lease, run, row).await
            }
        }
    }

    async fn read_endpoints(
        &self,
        client: &SourceClient,
        lease: &JobLease,
        watch: &mut Watch,
    ) -> Result<(), StepError> {
        let key = &lease.key;
        let endpoints = match client.stripe.endpoints().await {
            Err(error) if error.is_unavailable_to_key() => None,
            endpoints => Some(endpoints?),
        };
        let is_allowed = endpoints.is_some();
        watch.endpoints = endpoints.unwrap_or_default();
        watch.endpoints_read_at = lease.claimed_at / 1000;
        let received = self.store.received(key).await?;
        watch.routing.observe(Look {
            senders: &Senders::new(&watch.endpoints, &key.source, key.account.is_some(), &received.types),
            is_allowed,
            arrivals: self.store.arrivals(key, watch.routing.seen_to).await?,
            first_start: lease.first_started_at / 1000,
            now: watch.endpoints_read_at,
        });
        Ok(())
    }

    /// For another job of the same account: its endpoints now, and when they led elsewhere.
    pub(super) async fn routing(
        &self,
        client: &SourceClient,
        lease: &JobLease,
    ) -> Result<(Vec<WebhookEndpoint>, Elsewhere), StepError> {
        let row = self.store.job(JobKey { task: Task::Watch, ..lease.key.clone() }).await?;
        let mut watch: Watch = row.as_ref().map(state_of).transpose()?.unwrap_or_default();
        self.read_endpoints(client, lease, &mut watch).await?;
        Ok((watch.endpoints, watch.routing.elsewhere(false, watch.endpoints_read_at)))
    }

    async fn begin_watch(&self, client: &SourceClient, lease: &JobLease, mut watch: Watch) -> Result<(), StepError> {
        let key = &lease.key;
        let now = lease.claimed_at / 1000;
        let first_start = lease.first_started_at / 1000;
        if now - watch.endpoints_read_at >= ENDPOINTS_EVERY || !watch.routing.is_here() {
            self.read_endpoints(client, lease, &mut watch).await?;
        }
        let received = self.store.received(key).await?;
        let senders = Senders::new(&watch.endpoints, &key.source, key.account.is_some(), &received.types);
        if key.account.is_none() {
            let connected = Senders::new(&watch.endpoints, &key.source, true, &[]);
            self.report_endpoints(&key.source, senders.disabled().chain(connected.disabled()).next()).await?;
            self.watch_accounts(lease, received.accounts).await?;
        }
        self.expire_failed_sync(JobKey { task: Task::Sync, ..key.clone() }).await?;
        let oldest_kept = now - RETENTION;
        let checked_to = watch.checked_to.get_or_insert([first_start.max(oldest_kept); 2]);
        if let Some(&last) = checked_to.iter().max().filter(|last| **last < oldest_kept) {
            self.report_gap(key, last, oldest_kept).await?;
        }
        let is_behind = lease.catch_up_to.is_some();
        watch.until = if is_behind { now } else { now - GRACE };
        let listings = [true, false].map(|thin| Listing {
            thin,
            types: if is_behind { senders.for_catch_up(thin) } else { senders.subscribed(thin) },
            since: (checked_to[usize::from(thin)] - OVERLAP).max(first_start).max(oldest_kept),
            until: Some(watch.until),
            cursor: None,
        });
        let listings = listings.into_iter().filter(|listing| !listing.is_empty()).collect();
        watch.run = Some(Recovery { listings, history_before: first_start, ..Recovery::default() });
        self.store.save_job(lease, row_of(&watch, Some(lease.claimed_at))?).await?;
        Ok(())
    }

    /// Alerts come before the job's row, so that a crash between the two repeats them rather than losing them.
    async fn end_watch(
        &self,
        client: &SourceClient,
        lease: &JobLease,
        mut watch: Watch,
        run: Recovery,
    ) -> Result<(), StoreError> {
        let store = &self.store;
        let key = &lease.key;
        let subject = subject(key);
        let failure = run.failures.first().map(|(_, cause)| cause.clone());
        let catch_up_to = lease.catch_up_to.filter(|to| to / 1000 <= watch.until);
        if catch_up_to.is_some() && !store.is_taken_in(key.source.clone(), run.last_seq).await? {
            let row = row_of(&Watch { run: Some(run), ..watch }, Some(lease.claimed_at + APPLIED_POLL))?;
            return store.save_job(lease, row).await.map(drop);
        }
        match (catch_up_to, &failure) {
            (Some(_), Some(_)) => self.give_up_catching_up(lease).await?,
            (Some(_), None) => store.end_catch_up(lease).await?,
            (None, _) => {}
        }
        if failure.is_none() {
            self.store.clear_alert(AlertKind::LedgerBehind, &subject).await?;
        }
        let missed = run.recovered - run.history;
        if lease.catch_up_to.is_some() {
            tracing::info!(source = key.source, account = key.account, count = missed, "caught up with Stripe");
        } else if missed > 0 {
            tracing::warn!(source = key.source, account = key.account, count = missed, "missed events recovered");
            let text = format!(
                "Source {subject}: {missed} of Stripe's events never arrived by webhook. They have been recovered and are \
                 being delivered. The endpoint's failed deliveries in Stripe's Dashboard show why."
            );
            self.store.raise_alert(AlertKind::MissedEvents, &subject, &text).await?;
        } else if failure.is_none() {
            self.store.clear_alert(AlertKind::MissedEvents, &subject).await?;
        }
        self.report_unexplained(key, &run).await?;
        if let Some(cause) = &failure {
            tracing::warn!(source = key.source, account = key.account, error = cause, "sync failed");
        }
        match (&key.account, &failure) {
            (None, Some(cause)) => {
                let text = format!("Source {subject}: sync failed, as {cause}. Let the key read Events.");
                self.store.raise_alert(AlertKind::StripeUnreachable, &subject, &text).await?;
            }
            (None, None) if !self.store.has_failed_work(key.source.clone()).await? => {
                self.store.clear_alert(AlertKind::StripeUnreachable, &subject).await?;
            }
            _ => {}
        }
        for (checked_to, thin) in watch.checked_to.iter_mut().flatten().zip([false, true]) {
            if run.failures.iter().all(|(failed, _)| *failed != thin) {
                *checked_to = watch.until.max(*checked_to);
            }
        }
        let is_still_behind = lease.catch_up_to != catch_up_to;
        let mut row = row_of(&watch, Some(lease.claimed_at + if is_still_behind { 0 } else { client.period(key) }))?;
        row.error = failure;
        self.store.save_job(lease, row).await.map(drop)
    }

    /// Lets the app be told what the ledger knows, since hearing nothing would lock new customers out.
    pub(super) async fn give_up_catching_up(&self, lease: &JobLease) -> Result<(), StoreError> {
        let subject = subject(&lease.key);
        self.store.raise_alert(AlertKind::LedgerBehind, &subject, &alert::ledger_behind(&subject)).await?;
        self.store.end_catch_up(lease).await
    }

    /// Starts watching the connected accounts that have sent events or that a destination names.
    async fn watch_accounts(&self, lease: &JobLease, mut accounts: Vec<String>) -> Result<(), StoreError> {
        let settings = self.settings.get();
        let source = lease.key.source.clone();
        let filters = settings.destinations.iter().map(|it| &it.filter).filter(|it| it.covers_source(&source));
        accounts.extend(filters.flat_map(|it| &it.accounts).filter(|name| name.starts_with("acct_")).cloned());
        accounts.sort_unstable();
        accounts.dedup();
        if accounts.is_empty() {
            return Ok(());
        }
        self.store.watch_accounts(source, accounts, lease.claimed_at).await
    }

    async fn report_endpoints(&self, source: &str, disabled: Option<&WebhookEndpoint>) -> Result<(), StoreError> {
        let Some(WebhookEndpoint { id, url, .. }) = disabled else {
            return self.store.clear_alert(AlertKind::EndpointDisabled, source).await;
        };
        let text = format!(
            "Source {source}: the endpoint {id} ({url}) is disabled at Stripe, so events come late and only by sync. \
             Enable it in Stripe's Dashboard."
        );
        self.store.raise_alert(AlertKind::EndpointDisabled, source, &text).await
    }

    pub(super) async fn report_unexplained(&self, key: &JobKey, run: &Recovery) -> Result<(), StoreError> {
        let Some((count, first)) = run.unexplained else { return Ok(()) };
        let subject = subject(key);
        // The command turns a time into a span, which the server counts back a moment later.
        let since = timestamp((first - 60) * 1000);
        let account = key.account.as_ref().map(|account| format!(" --account {account}")).unwrap_or_default();
        let text = format!(
            "Source {subject}: {count} of Stripe's events didn't come here at a time when the endpoint was edited, and went \
             only into the ledger. If its URL led to your old handler, that has had them, and there is nothing to do. If \
             it was disabled, nobody has: run `tillhook sync --source {}{account} --since {since} --deliver`.",
            key.source
        );
        // A new episode, so that it is posted even if an earlier one is open.
        self.store.clear_alert(AlertKind::EventsHeld, &subject).await?;
        self.store.raise_alert(AlertKind::EventsHeld, &subject, &text).await
    }

    async fn report_gap(&self, key: &JobKey, from: i64, to: i64) -> Result<(), StoreError> {
        let subject = subject(key);
        let [from, to] = [from, to].map(|second| timestamp(second * 1000));
        let text = format!(
            "Source {subject}: any events missed between {from} and {to} are lost, as Stripe keeps them for only 30 days. \
             Run `tillhook import` to bring subscriptions up to date, and look in Stripe's Dashboard for that time's orders."
        );
        self.store.raise_alert(AlertKind::SyncGap, &subject, &text).await
    }
}

/// What a job's alerts are about.
pub(super) fn subject(key: &JobKey) -> String {
    key.account.as_ref().map_or_else(|| key.source.clone(), |account| format!("{}/{account}", key.source))
}
