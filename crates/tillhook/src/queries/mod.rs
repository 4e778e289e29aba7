//! The queries that take more than one store operation.

mod access;
mod search;

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use access::AccessReader;
use bytes::Bytes;
use tillhook_core::{
    fact::OrderStatus,
    ledger::{self, Ledger},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    Store, StoreError,
    query::{Access, Event, MAX_WAIT, Order, RequestError, Scope, Timeline},
    settings::LiveSettings,
    signals::Signals,
    store::{catch_up::Behind, query::ledger::LookUp},
};

/// How often a waiter looks for what another instance has applied.
const WAIT_POLL: Duration = Duration::from_millis(200);
/// How long a look-up waits for a catch-up, which usually takes a request or two.
const CATCH_UP_WAIT: Duration = Duration::from_secs(5);
/// With more waiters than this in the process, a further one is answered at once.
const MAX_WAITERS: usize = 1000;
/// Every apply wakes every waiter. To bound the load, the time between its look-ups grows by this much per waiter.
const REST_PER_WAITER: Duration = Duration::from_millis(2);
static WAITERS: Semaphore = Semaphore::const_new(MAX_WAITERS);

pub(crate) struct Queries {
    store: Store,
    settings: LiveSettings,
    signals: Arc<Signals>,
    access: AccessReader,
}

impl Queries {
    pub fn new(store: Store, settings: LiveSettings, signals: Arc<Signals>) -> Self {
        Self { access: AccessReader::start(store.clone(), settings.clone()), store, settings, signals }
    }

    pub async fn look_up<T: Send + 'static>(
        &self,
        scope: &Scope,
        id: &str,
        view: LookUp<T>,
    ) -> Result<Option<T>, RequestError> {
        let id = id.to_owned();
        let scope = scope.resolve(&self.settings.get())?;
        self.wait_for_catch_up(&scope).await?;
        Ok(self.store.ask_ledger(scope, move |ledger| view(ledger, &id)).await?)
    }

    pub async fn access(&self, scope: &Scope, id: &str) -> Result<Option<Access>, RequestError> {
        let scope = scope.resolve(&self.settings.get())?;
        self.wait_for_catch_up(&scope).await?;
        Ok(self.access.read(scope, id).await?)
    }

    /// Calls `ask_stripe` once, if it has to wait at all.
    pub async fn wait_for_order(
        &self,
        scope: &Scope,
        id: &str,
        wait: Duration,
        ask_stripe: impl FnOnce(ledger::Scope),
    ) -> Result<Option<Order>, RequestError> {
        if wait > MAX_WAIT {
            return Err(RequestError::Invalid(format!("wait must be at most {}s", MAX_WAIT.as_secs())));
        }
        let deadline = Instant::now() + wait;
        let permit = WAITERS.try_acquire();
        let mut ask_stripe = Some(ask_stripe);
        loop {
            // Made before the look-up, so that a change during it isn't missed.
            let changed = pin!(self.signals.ledger_changed.notified());
            let looked_at = Instant::now();
            let order = self.look_up(scope, id, Ledger::order).await?;
            if order.as_ref().is_some_and(has_left_checkout) || looked_at >= deadline || permit.is_err() {
                return Ok(order);
            }
            if let Some(ask_stripe) = ask_stripe.take() {
                ask_stripe(scope.resolve(&self.settings.get())?);
            }
            let next_poll = if self.store.is_shared() { looked_at + WAIT_POLL } else { deadline };
            _ = timeout_at(next_poll.min(deadline), changed).await;
            let waiters = (MAX_WAITERS - WAITERS.available_permits()) as u32;
            sleep_until(deadline.min(looked_at + REST_PER_WAITER * waiters)).await;
        }
    }

    async fn wait_for_catch_up(&self, scope: &ledger::Scope) -> Result<(), StoreError> {
        let began = Instant::now();
        while self.signals.may_be_behind.load(Ordering::Relaxed) {
            let account = scope.account.clone().unwrap_or_default();
            match self.store.who_is_behind(scope.source.clone(), account).await? {
                Behind::Nobody => self.signals.may_be_behind.store(false, Ordering::Relaxed),
                Behind::Another => break,
                Behind::ThisAccount if began.elapsed() < CATCH_UP_WAIT => sleep(WAIT_POLL).await,
                Behind::ThisAccount => {
                    let cause = "the ledger is catching up with Stripe after a restore or a stop";
                    return Err(StoreError::unavailable(cause));
                }
            }
        }
        Ok(())
    }

    pub async fn search(&self, source: Option<&str>, text: &str) -> Result<Timeline, RequestError> {
        let text = text.trim();
        if text.is_empty() {
            return Err(RequestError::Invalid("give an id, a reference or an e-mail address to search for".to_owned()));
        }
        Ok(search::timeline(&self.store, self.settings.get(), source, text).await?)
    }

    pub async fn event(&self, source: Option<&str>, id: &str) -> Result<Option<Event>, RequestError> {
        let Some(seq) = self.event_seq(source, id).await? else { return Ok(None) };
        Ok(self.store.event(seq, self.settings.get()).await?)
    }

    pub async fn event_body(&self, source: Option<&str>, id: &str) -> Result<Option<Bytes>, RequestError> {
        let Some(seq) = self.event_seq(source, id).await? else { return Ok(None) };
        let gone = || RequestError::Gone("this event's body was erased, or pruned after keep_bodies".to_owned());
        Ok(Some(self.store.event_body(seq).await?.ok_or_else(gone)?.into()))
    }

    async fn event_seq(&self, source: Option<&str>, id: &str) -> Result<Option<i64>, RequestError> {
        let mut found = self.store.events_with_id(id.to_owned()).await?;
        found.retain(|(_, name)| source.is_none_or(|source| source == name));
        if found.len() > 1 {
            let names: Vec<_> = found.into_iter().map(|(_, name)| name).collect();
            let names = names.join(" or ");
            return Err(RequestError::Invalid(format!("several sources have this event; set source to {names}")));
        }
        Ok(found.pop().map(|(seq, _)| seq))
    }
}

fn has_left_checkout(order: &Order) -> bool {
    order.session_complete || order.session.is_none() || order.status == OrderStatus::Expired
}
