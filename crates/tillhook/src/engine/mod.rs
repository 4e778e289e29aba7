//! The engine: a thin front for its parts, and the supervisor that runs their workers.

#[cfg(feature = "admin")]
pub(crate) mod dashboard;
mod error;
mod grants;
mod internal;
mod maintenance;
mod monitoring;
mod operations;
mod queries;
mod startup;
mod supervisor;

use std::sync::{Arc, atomic::Ordering};

use axum::Router;
pub use error::EngineError;
pub use grants::{GrantFilter, GrantOptions};
use http::HeaderMap;
pub use internal::Internals;
pub use startup::{StartError, Startup};
use tokio::{
    sync::{Mutex, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

#[cfg(feature = "postgres")]
use crate::tables::TableWriter;
use crate::{
    Answer, Clock, Settings, Store, StoreError,
    alerter::Alerter,
    apply::Applier,
    deliver::Deliverer,
    erase::Eraser,
    metrics::Metrics,
    operations::Operations,
    poll::Poll,
    prune::Pruner,
    queries::Queries,
    rebuild::Rebuilder,
    receive::{self, Receiver},
    settings::LiveSettings,
    signals::Signals,
    sync::Syncer,
};

/// Receives Stripe's events, keeps the ledger and makes deliveries. Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    inner: Arc<Parts>,
}

struct Parts {
    store: Store,
    settings: LiveSettings,
    signals: Arc<Signals>,
    metrics: Arc<Metrics>,
    receiver: Arc<Receiver>,
    applier: Applier,
    deliverer: Arc<Deliverer>,
    #[cfg(feature = "postgres")]
    table_writer: TableWriter,
    syncer: Arc<Syncer>,
    rebuilder: Rebuilder,
    pruner: Pruner,
    eraser: Eraser,
    alerter: Arc<Alerter>,
    queries: Queries,
    operations: Operations,
    /// Tells this process from others on the same database.
    instance: i64,
    purpose: Purpose,
    /// Keeps a heartbeat from writing old settings over new ones.
    registering: Mutex<()>,
    /// Tells the supervisor of new settings.
    reconfigured: watch::Sender<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Serve,
    /// One command where no server runs. It doesn't count as a source's first start.
    Command,
}

impl Parts {
    fn new(store: Store, purpose: Purpose) -> Self {
        let settings = LiveSettings::default();
        // A clock that a test moves makes work due with no signal.
        let poll =
            if store.is_shared() && store.clock.is_system() { Poll::slowing_when_idle() } else { Poll::default() };
        let signals = Arc::new(Signals { poll, ..Signals::default() });
        let metrics = Arc::<Metrics>::default();
        let instance = fastrand::i64(..);
        Self {
            receiver: Arc::new(Receiver::new(store.clone(), settings.clone(), signals.clone(), metrics.clone())),
            applier: Applier { store: store.clone(), settings: settings.clone(), signals: signals.clone() },
            deliverer: Arc::new(Deliverer::new(store.clone(), settings.clone(), signals.clone(), metrics.clone())),
            #[cfg(feature = "postgres")]
            table_writer: TableWriter::new(store.clone(), signals.clone(), metrics.clone()),
            syncer: Arc::new(Syncer::new(store.clone(), settings.clone(), signals.clone())),
            rebuilder: Rebuilder { store: store.clone(), settings: settings.clone(), signals: signals.clone() },
            pruner: Pruner { store: store.clone(), settings: settings.clone(), signals: signals.clone() },
            eraser: Eraser { store: store.clone(), settings: settings.clone(), signals: signals.clone() },
            alerter: Arc::new(Alerter::new(
                store.clone(),
                settings.clone(),
                signals.clone(),
                metrics.clone(),
                instance,
            )),
            queries: Queries::new(store.clone(), settings.clone(), signals.clone()),
            operations: Operations {
                store: store.clone(),
                settings: settings.clone(),
                signals: signals.clone(),
                metrics: metrics.clone(),
                instance,
            },
            store,
            settings,
            signals,
            metrics,
            instance,
            purpose,
            registering: Mutex::default(),
            reconfigured: watch::Sender::default(),
        }
    }
}

impl Engine {
    /// An engine that can receive at once. Nothing is applied or delivered until it is [run](Self::run).
    ///
    /// # Errors
    ///
    /// If a setting can't work or doesn't fit the database, or if the database doesn't answer.
    pub async fn new(store: Store, settings: Settings) -> Result<Self, EngineError> {
        Self::open(store, settings, Purpose::Serve).await
    }

    async fn open(store: Store, settings: Settings, purpose: Purpose) -> Result<Self, EngineError> {
        let engine = Self { inner: Arc::new(Parts::new(store.clone(), purpose)) };
        engine.reconfigure(settings).await?;
        if !store.is_shared() {
            store.expire_leases().await?;
            store.expire_stripe_leases().await?;
        }
        Ok(engine)
    }

    /// Switches to new settings. Attempts in flight finish under the old ones.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). The old settings then still hold.
    pub async fn reconfigure(&self, mut settings: Settings) -> Result<(), EngineError> {
        settings.check()?;
        settings.complete_rules();
        let parts = &self.inner;
        let settings = Arc::new(settings);
        let serves = parts.purpose == Purpose::Serve;
        let _registering = parts.registering.lock().await;
        let destinations = parts.deliverer.prepare(&settings)?;
        #[cfg(feature = "postgres")]
        let tables = parts.table_writer.prepare(&settings)?;
        let sources = parts.syncer.prepare(&settings)?;
        parts.store.register(parts.instance, self.settings(), settings.clone(), serves).await??;
        parts.signals.may_be_behind.store(serves, Ordering::Relaxed);
        parts.metrics.configure(&settings);
        parts.settings.set(settings);
        parts.deliverer.install(destinations);
        #[cfg(feature = "postgres")]
        parts.table_writer.install(tables);
        parts.syncer.install(sources);
        parts.signals.poll.note_work();
        parts.reconfigured.send_replace(());
        Ok(())
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.inner.settings.get()
    }

    /// The clock that the engine goes by.
    pub fn clock(&self) -> &Clock {
        &self.inner.store.clock
    }

    /// `POST /webhooks/{source}`, to merge or nest in an app's router.
    pub fn receiver<S>(&self) -> Router<S> {
        receive::http::router(self.inner.receiver.clone())
    }

    /// Takes one request from Stripe, in any web framework. `body` must be the bytes as they came.
    ///
    /// It answers within five seconds, and with a 200 only once the event is on disk.
    pub async fn receive(&self, source: &str, headers: &HeaderMap, body: &[u8]) -> Answer {
        self.inner.receiver.receive(source, headers, body).await
    }

    /// Applies, asks Stripe and delivers until `stop` fires. It then finishes the attempts in flight and hands back its
    /// leases, within ten seconds. While the database is away it keeps trying.
    pub async fn run(&self, stop: CancellationToken) {
        supervisor::run(&self.inner, &stop).await;
    }

    /// [Runs](Self::run) the engine in a task of its own. Await the handle after `stop` has fired, so that it can drain.
    pub fn spawn(&self, stop: CancellationToken) -> JoinHandle<()> {
        let parts = self.inner.clone();
        tokio::spawn(async move { supervisor::run(&parts, &stop).await })
    }

    /// Applies, asks Stripe and delivers everything that is due, then returns. Tests use this in place of [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// If the database doesn't answer.
    pub async fn run_until_idle(&self) -> Result<(), StoreError> {
        loop {
            supervisor::update_ledger(&self.inner).await?;
            if !supervisor::deliver_due(&self.inner).await? {
                return Ok(());
            }
        }
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("store", &self.inner.store).finish_non_exhaustive()
    }
}
