//! The engine: a store, settings and the workers that join them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures_util::future::try_join_all;
use tokio::{
    sync::{Mutex, Notify, watch},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Clock, Settings, SettingsError, Store, StoreError,
    alerts::Lookout,
    clock::duration,
    deliver::{Outlet, Until},
    metrics::Meters,
    pacer::Pacer,
    receive::{Rejections, inbox::Inbox},
    store::registry::HEARTBEAT_MS,
    sync::{self, Links},
};

/// How often an idle worker looks for work that no signal announces, such as another instance's.
pub(crate) const POLL: Duration = Duration::from_secs(1);

type Outlets = BTreeMap<String, Arc<Outlet>>;

/// Receives Stripe's events, keeps the ledger and makes deliveries. Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    pub(crate) inner: Arc<Inner>,
}

pub(crate) struct Inner {
    pub store: Store,
    pub inbox: Inbox,
    pub rejections: Rejections,
    pub pacer: Arc<Pacer>,
    pub meters: Meters,
    pub lookout: Lookout,
    /// Fires after each of this instance's apply transactions.
    pub ledger_changed: Notify,
    /// Tells this process from others on the same database.
    pub instance: i64,
    /// Whether it is here to take events, rather than for one command.
    serves: bool,
    pub links: watch::Sender<Links>,
    settings: ArcSwap<Settings>,
    outlets: watch::Sender<Outlets>,
    /// Keeps a heartbeat from writing old settings over new ones.
    registering: Mutex<()>,
}

/// Why an engine can't start, or can't take new settings.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// A setting can't work.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// Test and live data must not mix: a test subscription would grant real access.
    #[error("this database has the source {0} in the other mode; give the source a new name, or use another database")]
    ModeChanged(String),
    /// The database didn't answer.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Engine {
    /// An engine that can receive at once. Nothing is applied or delivered until it is [run](Self::run).
    pub async fn new(store: Store, settings: Settings) -> Result<Self, EngineError> {
        Self::open(store, settings, true).await
    }

    /// An engine for one command where no server runs. It doesn't count as a source's first start, which is when
    /// tillhook takes the account's events over.
    pub async fn for_command(store: Store, settings: Settings) -> Result<Self, EngineError> {
        Self::open(store, settings, false).await
    }

    async fn open(store: Store, settings: Settings, serves: bool) -> Result<Self, EngineError> {
        let pacer = Arc::<Pacer>::default();
        let inner = Inner {
            inbox: Inbox::start(store.clone(), pacer.clone()),
            store,
            rejections: Rejections::default(),
            pacer,
            meters: Meters::default(),
            lookout: Lookout::default(),
            ledger_changed: Notify::new(),
            instance: fastrand::i64(..),
            serves,
            links: watch::Sender::default(),
            settings: ArcSwap::default(),
            outlets: watch::Sender::default(),
            registering: Mutex::default(),
        };
        let engine = Self { inner: Arc::new(inner) };
        engine.reconfigure(settings).await?;
        if !engine.inner.store.is_shared() {
            engine.inner.store.expire_leases().await?;
            engine.inner.store.expire_stripe_leases().await?;
        }
        Ok(engine)
    }

    /// Switches to new settings. After an error the old ones still hold.
    pub async fn reconfigure(&self, settings: Settings) -> Result<(), EngineError> {
        settings.check()?;
        let (settings, _registering) = (Arc::new(settings), self.inner.registering.lock().await);
        let mut outlets = Outlets::new();
        for destination in &settings.destinations {
            let name = &destination.name;
            let outlet =
                Outlet::new(destination.clone(), self.outlet(name).as_deref()).map_err(|error| SettingsError {
                    key: ["destinations", name, "url"].map(str::to_owned).into(),
                    problem: error.without_url().to_string(),
                })?;
            outlets.insert(name.clone(), Arc::new(outlet));
        }
        let links = sync::links(&settings, self.clock())?;
        if let Some(source) =
            self.inner.store.register(self.inner.instance, settings.clone(), self.inner.serves).await?
        {
            return Err(EngineError::ModeChanged(source));
        }
        self.inner.meters.configure(&settings);
        self.inner.settings.store(settings);
        self.inner.outlets.send_replace(outlets);
        self.inner.links.send_replace(links);
        Ok(())
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.inner.settings.load_full()
    }

    /// The clock that the engine goes by.
    pub fn clock(&self) -> &Clock {
        &self.inner.store.clock
    }

    /// Applies, asks Stripe and delivers until `stop` fires. It then finishes the attempts in flight and hands back its leases,
    /// within ten seconds. While the database is away it keeps trying.
    pub async fn run(&self, stop: CancellationToken) {
        let mut workers = JoinSet::new();
        let (engine, stopped) = (self.clone(), stop.clone());
        workers.spawn(async move { engine.apply_until(&stopped).await });
        let (engine, stopped) = (self.clone(), stop.clone());
        workers.spawn(async move { engine.watch_until(&stopped).await });
        let (engine, stopped) = (self.clone(), stop.clone());
        workers.spawn(async move { engine.ask_until(&stopped).await });
        let (engine, stopped) = (self.clone(), stop.clone());
        workers.spawn(async move { engine.prune_until(&stopped).await });
        if self.inner.store.is_shared() {
            let (engine, stopped) = (self.clone(), stop.clone());
            workers.spawn(async move { engine.heartbeat_until(&stopped).await });
        }
        self.deliver_until(&stop).await;
        workers.join_all().await;
    }

    /// [Runs](Self::run) the engine in a task of its own. Await the handle after `stop` has fired, so that it can drain.
    pub fn spawn(&self, stop: CancellationToken) -> JoinHandle<()> {
        let engine = self.clone();
        tokio::spawn(async move { engine.run(stop).await })
    }

    /// Applies, asks Stripe and delivers everything that is due, then returns. Tests use this in place of [`run`](Self::run).
    pub async fn run_until_idle(&self) -> Result<(), StoreError> {
        loop {
            self.catch_up().await?;
            let deliver = |outlet: Arc<Outlet>| outlet.deliver(self.clone(), CancellationToken::new(), Until::Idle);
            if !try_join_all(self.outlets().into_iter().map(deliver)).await?.contains(&true) {
                return Ok(());
            }
        }
    }

    /// Runs a worker for each destination. New settings start new workers while the old ones drain.
    async fn deliver_until(&self, stop: &CancellationToken) {
        let (mut outlets, mut workers) = (self.inner.outlets.subscribe(), JoinSet::new());
        while !stop.is_cancelled() {
            let replaced = stop.child_token();
            for outlet in outlets.borrow_and_update().values() {
                workers.spawn(outlet.clone().deliver(self.clone(), replaced.clone(), Until::Stopped));
            }
            stop.run_until_cancelled(outlets.changed()).await;
            replaced.cancel();
            while workers.try_join_next().is_some() {}
        }
        workers.join_all().await;
    }

    async fn heartbeat_until(&self, stop: &CancellationToken) {
        let (store, instance, mut trouble) = (&self.inner.store, self.inner.instance, Trouble::new("heartbeat"));
        let beat = async {
            loop {
                sleep(duration(HEARTBEAT_MS)).await;
                let _registering = self.inner.registering.lock().await;
                _ = trouble.watch(store.heartbeat(instance, self.settings()).await);
            }
        };
        stop.run_until_cancelled(beat).await;
        // If this fails, the others notice the silence a little later.
        _ = timeout(POLL, store.sign_off(instance)).await;
    }

    pub(crate) fn outlet(&self, destination: &str) -> Option<Arc<Outlet>> {
        self.inner.outlets.borrow().get(destination).cloned()
    }

    pub(crate) fn outlets(&self) -> Vec<Arc<Outlet>> {
        self.inner.outlets.borrow().values().cloned().collect()
    }

    /// Tells a destination's worker that a delivery has become due.
    pub(crate) fn wake(&self, destination: &str) {
        if let Some(outlet) = self.outlet(destination) {
            outlet.wake();
        }
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("store", &self.inner.store).finish_non_exhaustive()
    }
}

/// A worker's spell of store failures, which is logged once and backs off.
pub(crate) struct Trouble {
    worker: &'static str,
    pause: Duration,
}

impl Trouble {
    const FIRST_PAUSE: Duration = Duration::from_millis(25);

    pub fn new(worker: &'static str) -> Self {
        Self { worker, pause: Duration::ZERO }
    }

    /// Passes a success on, and turns a failure into the time to wait before the next try.
    pub fn watch<T>(&mut self, result: Result<T, StoreError>) -> Result<T, Duration> {
        match (&result, self.pause.is_zero()) {
            (Err(error), true) => tracing::error!(worker = self.worker, %error, "work is held up"),
            (Ok(_), false) => tracing::info!(worker = self.worker, "work has resumed"),
            _ => {}
        }
        self.pause = if result.is_ok() { Duration::ZERO } else { (self.pause * 2).clamp(Self::FIRST_PAUSE, POLL) };
        result.map_err(|_| self.pause)
    }
}
