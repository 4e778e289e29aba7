//! What a person tells the engine to do: retry, dismiss, replay, pause, resume, refill and retire.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    DeliveryState, DestinationStatus, Settings, Store, StoreError,
    metrics::Metrics,
    operate::{Pass, Progress, ReplayFilter},
    query::{Cursor, Delivery, DeliveryFilter, RequestError, filter::FilterUse},
    settings::LiveSettings,
    signals::Signals,
    store::operate::{deliveries::DeliveryChange, destinations::RetireStep, sources::Obstacle},
};

/// No further batch is begun after this long, so that no request runs into a proxy's timeout.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// How long to leave an attempt in flight before looking at its delivery again.
const LEASE_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Operations {
    pub store: Store,
    pub settings: LiveSettings,
    pub signals: Arc<Signals>,
    pub metrics: Arc<Metrics>,
    pub instance: i64,
}

impl Operations {
    pub async fn change_one(&self, change: DeliveryChange, id: i64) -> Result<Delivery, RequestError> {
        let load = async || {
            let found = self.store.delivery(id).await?;
            found.map(|it| it.delivery).ok_or_else(|| RequestError::NotFound(format!("there is no delivery {id}")))
        };
        let before = load().await?;
        if change == DeliveryChange::Dismiss && before.state == DeliveryState::Dismissed {
            return Ok(before);
        }
        if let Some(problem) = refusal(change, before.state) {
            return Err(RequestError::Conflict(problem));
        }
        let changed = self.change(change, vec![id], before.state).await? > 0;
        let after = load().await?;
        let problem = match change {
            _ if changed => return Ok(after),
            _ if after.state != before.state => {
                format!("it became {} meanwhile; look at it again", after.state.as_str())
            }
            DeliveryChange::Retry => {
                let Delivery { destination, source, .. } = after;
                format!(
                    "its destination {destination} or its source {source} is retired, or it has been sent again \
                     since; look at its event's or fact's other deliveries"
                )
            }
            DeliveryChange::Dismiss => {
                "it may be in flight; pause its destination, or try again in a moment".to_owned()
            }
        };
        Err(RequestError::Conflict(format!("delivery {id} is unchanged: {problem}")))
    }

    pub async fn change_all(
        &self,
        change: DeliveryChange,
        filter: &DeliveryFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        let filter = &filter.checked(FilterUse::Deliveries)?;
        if let Some(problem) = filter.state.and_then(|state| refusal(change, state)) {
            return Err(RequestError::Invalid(problem));
        }
        if let Some(name) = &filter.destination {
            self.destination(name).await?;
        }
        self.in_batches(pass, |pass| self.change_batch(change, filter, pass)).await
    }

    async fn change_batch(
        &self,
        change: DeliveryChange,
        filter: &DeliveryFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        let state = filter.state.unwrap_or(DeliveryState::Dead);
        let filter = DeliveryFilter { state: Some(state), ..filter.clone() };
        let batch = self.store.deliveries_to_change(change, filter, pass).await?;
        let mut count = batch.items.len();
        if count > 0 && !pass.dry_run {
            count = self.change(change, batch.items, state).await?;
        }
        Ok(Progress::new(batch.matched, count, batch.next))
    }

    /// Changes those of the deliveries that are still in state `from`, and counts them.
    async fn change(&self, change: DeliveryChange, ids: Vec<i64>, from: DeliveryState) -> Result<usize, StoreError> {
        let destinations = self.store.change_deliveries(change, ids, from).await?;
        let count = destinations.len();
        match change {
            DeliveryChange::Retry => {
                tracing::info!(count, from = from.as_str(), "deliveries retried");
                BTreeSet::from_iter(destinations).iter().for_each(|name| self.signals.delivery_due.notify(name));
            }
            DeliveryChange::Dismiss => tracing::info!(count, from = from.as_str(), "deliveries dismissed"),
        }
        Ok(count)
    }

    pub async fn replay(&self, destination: &str, filter: &ReplayFilter, pass: Pass) -> Result<Progress, RequestError> {
        let filter = filter.checked(if filter.current { FilterUse::CurrentReplay } else { FilterUse::Replay })?;
        match (self.destination(destination).await?.tables, filter.current) {
            (None, false) => {}
            (None, true) => return self.replay_current(destination, &filter, pass).await,
            (Some(_), true) => {
                if !pass.dry_run {
                    self.refill(destination).await?;
                }
                return Ok(Progress::new(1, 1, None));
            }
            (Some(_), false) => {
                return Err(RequestError::Conflict(format!(
                    "{destination} keeps tables, and takes no events or facts; `tillhook refill {destination}` writes its \
                     rows again"
                )));
            }
        }
        self.in_batches(pass, |pass| self.replay_batch(destination, &filter, pass)).await
    }

    async fn replay_batch(
        &self,
        destination: &str,
        filter: &ReplayFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        let batch = self.store.messages_to_replay(destination.to_owned(), filter.clone(), pass).await?;
        let mut count = batch.items.len();
        if count > 0 && !pass.dry_run {
            count = self.store.replay(destination.to_owned(), filter.clone(), batch.items).await?;
            tracing::info!(destination, count, "deliveries replayed");
            self.signals.delivery_due.notify(destination);
        }
        Ok(Progress::new(batch.matched, count, batch.next))
    }

    async fn replay_current(
        &self,
        destination: &str,
        filter: &ReplayFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        if !self.store.takes_states(destination.to_owned()).await? {
            return Err(RequestError::Conflict(format!(
                "{destination} takes neither user.changed nor access.changed nor allowance.changed; add one to its \
                 `facts`, or choose another destination"
            )));
        }
        self.in_batches(pass, |pass| self.replay_current_batch(destination, filter, pass)).await
    }

    async fn replay_current_batch(
        &self,
        destination: &str,
        filter: &ReplayFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        let progress = self.store.replay_current(destination.to_owned(), filter.clone(), pass).await?;
        if progress.count > 0 && !pass.dry_run {
            tracing::info!(destination, count = progress.count, "present states replayed");
            self.signals.delivery_due.notify(destination);
        }
        Ok(progress)
    }

    pub async fn pause(&self, destination: &str) -> Result<DestinationStatus, RequestError> {
        self.store.set_paused(destination.to_owned(), true).await?;
        self.signals.pauses.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.signals.delivery_due.notify(destination);
        let status = self.destination(destination).await?;
        tracing::info!(destination, "destination paused");
        Ok(status)
    }

    pub async fn resume(&self, destination: &str) -> Result<DestinationStatus, RequestError> {
        self.store.set_paused(destination.to_owned(), false).await?;
        let status = self.destination(destination).await?;
        tracing::info!(destination, "destination resumed");
        self.signals.delivery_due.notify(destination);
        Ok(status)
    }

    pub async fn refill(&self, destination: &str) -> Result<DestinationStatus, RequestError> {
        let keeps_tables = self.store.refill(destination.to_owned()).await?;
        let status = self.destination(destination).await?;
        if !keeps_tables {
            return Err(RequestError::Conflict(format!(
                "{destination} keeps no tables; `tillhook replay --current` sends an app everyone's present state"
            )));
        }
        tracing::info!(destination, "filling the tables");
        self.signals.delivery_due.notify(destination);
        Ok(status)
    }

    pub async fn retire(&self, destination: &str, pass: Pass) -> Result<Progress, RequestError> {
        let counts = self.destination(destination).await?.deliveries;
        if pass.dry_run {
            self.retire_step(destination, RetireStep::Check).await?;
            return Ok(Progress { count: counts.waiting + counts.dead, ..Progress::default() });
        }
        self.retire_step(destination, RetireStep::StopOwing).await?;
        let progress = self.in_batches(pass, |pass| self.retire_batch(destination, pass)).await?;
        if progress.next.is_none() {
            self.retire_step(destination, RetireStep::Forget).await?;
            tracing::info!(destination, "destination retired");
        }
        Ok(progress)
    }

    async fn retire_step(&self, destination: &str, step: RetireStep) -> Result<(), RequestError> {
        if self.settings.get().destinations.iter().any(|one| one.name == destination) {
            return Err(RequestError::Conflict(format!(
                "{destination} is still in the config; remove it there, reload or restart, and then retire it"
            )));
        }
        let is_done = self.store.retire_destination(destination.to_owned(), self.instance, step).await?;
        if is_done { Ok(()) } else { Err(in_use(destination)) }
    }

    /// Dismisses waiting deliveries while there are any, and then the dead ones.
    async fn retire_batch(&self, destination: &str, pass: Pass) -> Result<Progress, RequestError> {
        let waiting = self.store.waiting_deliveries(destination.to_owned()).await?;
        if waiting.is_empty() {
            let filter = DeliveryFilter { destination: Some(destination.to_owned()), ..DeliveryFilter::default() };
            return self.change_batch(DeliveryChange::Dismiss, &filter, pass).await;
        }
        match self.change(DeliveryChange::Dismiss, waiting, DeliveryState::Waiting).await? {
            0 => Err(in_use(destination)),
            count => Ok(Progress::new(count, count, Some(Cursor { past: 0, bound: i64::MAX }))),
        }
    }

    pub async fn retire_source(&self, source: &str, pass: Pass) -> Result<Progress, RequestError> {
        let settings = self.settings.get();
        self.in_batches(pass, |pass| retire_source_batch(&self.store, &settings, Some(self.instance), source, pass))
            .await
    }

    /// A destination's status, or an error that lists the names there are.
    async fn destination(&self, name: &str) -> Result<DestinationStatus, RequestError> {
        let mut known = self.store.status().await?.destinations;
        if let Some(at) = known.iter().position(|destination| destination.name == name) {
            let mut status = known.swap_remove(at);
            status.localize(&self.settings.get(), &self.metrics);
            return Ok(status);
        }
        let names: Vec<_> = known.into_iter().map(|destination| destination.name).collect();
        let remedy = if names.is_empty() {
            "add one to the config".to_owned()
        } else {
            format!("choose {}", names.join(" or "))
        };
        Err(RequestError::NotFound(format!("there is no destination {name:?}; {remedy}")))
    }

    async fn in_batches<F>(&self, mut pass: Pass, batch: impl Fn(Pass) -> F) -> Result<Progress, RequestError>
    where
        F: Future<Output = Result<Progress, RequestError>>,
    {
        let began = Instant::now();
        let mut total = Progress::default();
        loop {
            let batch_began = Instant::now();
            total = total.then(batch(pass).await?);
            let Some(next) = pass.after(&total).filter(|_| began.elapsed() < TIME_LIMIT) else { return Ok(total) };
            pass = next;
            let rest = self.signals.pacer.rest_after(batch_began.elapsed());
            if !rest.is_zero() {
                tokio::time::sleep(rest).await;
            }
        }
    }
}

/// Why `change` doesn't apply to deliveries in `state`, if it doesn't.
fn refusal(change: DeliveryChange, state: DeliveryState) -> Option<String> {
    let name = state.as_str();
    match (change, state) {
        (_, DeliveryState::Dead | DeliveryState::Waiting) | (DeliveryChange::Retry, DeliveryState::Dismissed) => None,
        (DeliveryChange::Retry, _) => {
            Some(format!("a delivery that is {name} can't be retried; replay its event or fact instead"))
        }
        (DeliveryChange::Dismiss, _) => {
            Some(format!("a delivery that is {name} can't be dismissed; only dead and waiting ones can"))
        }
    }
}

fn in_use(destination: &str) -> RequestError {
    RequestError::Conflict(format!(
        "an instance still has {destination}, or an attempt is in flight; remove it from every config, and try again in \
         a minute"
    ))
}

/// It also serves where no engine can start, and `instance` is then `None`.
pub(crate) async fn retire_source_batch(
    store: &Store,
    settings: &Settings,
    instance: Option<i64>,
    source: &str,
    pass: Pass,
) -> Result<Progress, RequestError> {
    if settings.source_named(source).is_some() {
        return Err(RequestError::Conflict(format!(
            "the source {source} is still in the config; remove it there, reload or restart, and then retire it. If \
             another name is to take its place, first reload with both"
        )));
    }
    let obstacle = if pass.dry_run {
        store.obstacle_to_retiring(source.to_owned(), instance).await?
    } else {
        store.retire_source(source.to_owned(), instance).await?
    };
    if let Some(obstacle) = obstacle {
        return Err(source_refusal(source, obstacle));
    }

    let past = pass.cursor.map_or(0, |cursor| cursor.past);
    let found = store.unfinished_deliveries(source.to_owned(), past).await?;
    let (count, in_flight) = if pass.dry_run || found.keys.is_empty() {
        (found.keys.len(), 0)
    } else {
        store.dismiss_unfinished(found.keys).await?
    };
    let mut next = found.stopped_at;
    if in_flight > 0 {
        tokio::time::sleep(LEASE_PAUSE).await;
        next = Some(past);
    }
    if next.is_none() && !pass.dry_run {
        tracing::info!(source, "source retired");
    }
    Ok(Progress::new(count, count, next.map(|past| Cursor { past, bound: i64::MAX })))
}

fn source_refusal(source: &str, obstacle: Obstacle) -> RequestError {
    match obstacle {
        Obstacle::Unknown(names) if names.is_empty() => {
            RequestError::NotFound("this database has never had a source; check `database` and `schema`".to_owned())
        }
        Obstacle::Unknown(names) => {
            RequestError::NotFound(format!("there is no source {source:?}; this database has {}", names.join(", ")))
        }
        Obstacle::OtherInstance => RequestError::Conflict(format!(
            "an instance still has the source {source}; remove it from every config, and try again in a minute"
        )),
    }
}
