//! An engine behind a socket, with a stopped clock and an app on each kind of destination.

pub mod app;
mod buyer;
pub mod database;
mod dump;
pub mod life;

use std::{sync::Arc, time::Duration};

pub use app::App;
pub use buyer::{Buyer, PURCHASE};
pub use database::{Backend, Database};
use jiff::Timestamp;
use serde_json::Value;
use tillhook::{
    Clock, DeliveryCounts, Destination, Endpoint, Engine, FactsSecret, Mode, Settings, Signing, SigningSecret, Source,
    Store, Takes, Target, internal::Internals,
};
use tillhook_core::signature;
use tillhook_drill::sample::{Sample, Story};
use tokio::{net::TcpListener, task::JoinHandle};

/// Makes each `async fn name(backend)` a test on every database, or with `shared:` on those that instances can share.
macro_rules! on_every_store {
    (shared: $(async fn $name:ident($backend:ident) $body:block)*) => {
        $(on_every_store!(@ $name $backend $body postgres Postgres, pgbouncer PgBouncer);)*
    };
    ($(async fn $name:ident($backend:ident) $body:block)*) => {
        $(on_every_store!(@ $name $backend $body sqlite Sqlite, postgres Postgres, pgbouncer PgBouncer);)*
    };
    (@ $name:ident $backend:ident $body:block $($test:ident $variant:ident),*) => {
        async fn $name($backend: $crate::harness::Backend) $body

        mod $name {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$name($crate::harness::Backend::$variant).await;
            })*
        }
    };
}

pub const SECRET: &str = "whsec_engine_tests";
pub const FACTS_SECRET: &str = "whsec_ZW5naW5lLXRlc3RzLWZhY3RzLXNlY3JldC0wMTIz";
/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn secret(text: &str) -> SigningSecret {
    SigningSecret::parse(text).unwrap()
}

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// An event of a type that no rule skips, in a lane of its own.
pub fn any_event() -> Sample {
    Story::fresh().sample("customer.updated").unwrap()
}

pub fn events_to(name: &str, app: &App) -> Destination {
    Destination::new(name, Takes::events(["*"]), Target::Http(Endpoint::new(app.url.clone(), Signing::Source)))
}

pub fn facts_to(name: &str, app: &App) -> Destination {
    let signing = Signing::Facts(FactsSecret::parse(FACTS_SECRET).unwrap());
    Destination::new(name, Takes::facts(["*"]), Target::Http(Endpoint::new(app.url.clone(), signing)))
}

/// Has the test source `stripe`, the destination `app` for all events, and `shop` for all facts, in that order.
pub struct Rig {
    pub engine: Engine,
    pub clock: Clock,
    pub app: Arc<App>,
    pub shop: Arc<App>,
    pub url: String,
    pub client: reqwest::Client,
    server: JoinHandle<()>,
    pub database: Arc<Database>,
}

impl Rig {
    pub async fn new(backend: Backend) -> Self {
        Self::with(backend, |_| {}).await
    }

    pub async fn with(backend: Backend, change: impl FnOnce(&mut Settings)) -> Self {
        Self::on(Database::new(backend).await, change).await
    }

    pub async fn on(database: Database, change: impl FnOnce(&mut Settings)) -> Self {
        Self::at(Arc::new(database), Clock::stopped_at(Timestamp::now()), change).await
    }

    pub async fn at(database: Arc<Database>, clock: Clock, change: impl FnOnce(&mut Settings)) -> Self {
        let app = App::start().await;
        let shop = App::start().await;
        let mut settings = Settings::default()
            .source(Source::new("stripe", Mode::Test, [secret(SECRET)]))
            .destination(events_to("app", &app))
            .destination(facts_to("shop", &shop));
        change(&mut settings);
        Self::start(database, settings, clock, Arc::new(app), Arc::new(shop)).await
    }

    /// Another instance on the same shared database.
    pub async fn beside(&self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.engine.settings());
        change(&mut settings);
        Self::start(self.database.clone(), settings, self.clock.clone(), self.app.clone(), self.shop.clone()).await
    }

    /// Stops this instance, and starts another in its place.
    pub async fn restart(mut self, between: impl AsyncFnOnce(&Database)) -> Self {
        let settings = Settings::clone(&self.engine.settings());
        let database = self.database.clone();
        let clock = self.clock.clone();
        let app = self.app.clone();
        let shop = self.shop.clone();
        self.server.abort();
        _ = (&mut self.server).await;
        drop(self);
        between(&database).await;
        // The last connection of the old instance keeps a SQLite file until it has closed.
        while Store::open(&database.location).await.is_err() {
            tokio::task::yield_now().await;
        }
        Self::start(database, settings, clock, app, shop).await
    }

    async fn start(database: Arc<Database>, settings: Settings, clock: Clock, app: Arc<App>, shop: Arc<App>) -> Self {
        let engine = Engine::new(database.open().await.with_clock(clock.clone()), settings).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router: axum::Router = engine.receiver().merge(engine.health());
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { engine, clock, app, shop, url, client: client(), server, database }
    }

    pub async fn reconfigure(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::clone(&self.engine.settings());
        change(&mut settings);
        self.engine.reconfigure(settings).await.unwrap();
    }

    pub fn sign(&self, body: &[u8]) -> String {
        signature::sign(body, &[secret(SECRET)], self.clock.now().as_second())
    }

    /// The answer's code and status, such as `200 queued`.
    pub async fn post(&self, path: &str, header: &str, body: Vec<u8>) -> String {
        let request = self.client.post(format!("{}{path}", self.url)).header("stripe-signature", header).body(body);
        let response = request.send().await.unwrap();
        let code = response.status().as_u16();
        let answer = response.json::<Value>().await.unwrap();
        assert_eq!(answer.as_object().unwrap().len(), 1, "the sender learns nothing but the status");
        format!("{code} {}", answer["status"].as_str().unwrap())
    }

    pub async fn send_bytes(&self, body: Vec<u8>) -> String {
        self.post("/webhooks/stripe", &self.sign(&body), body).await
    }

    pub async fn send(&self, event: &Sample) -> String {
        self.send_bytes(event.body()).await
    }

    /// Sends a new event, and does all the work that follows.
    pub async fn deliver(&self, event: &Sample) {
        assert_eq!(self.send(event).await, "200 queued");
        self.settle().await;
    }

    pub async fn settle(&self) {
        self.engine.run_until_idle().await.unwrap();
    }

    /// Brings the index for erasure up to date.
    pub async fn index(&self) {
        while self.engine.index_once().await.unwrap() {}
    }

    /// Moves the clock, and does all the work that has fallen due.
    pub async fn pass(&self, time: Duration) {
        self.clock.advance(time);
        self.settle().await;
    }

    /// A destination's deliveries: waiting, done, dead and skipped.
    pub async fn counts(&self, destination: &str) -> [u64; 4] {
        let status = self.engine.status().await.unwrap();
        let found = status.destinations.into_iter().find(|one| one.name == destination).unwrap();
        let DeliveryCounts { waiting, done, dead, skipped } = found.deliveries;
        [waiting, done, dead, skipped]
    }

    /// Runs the workers until `moment`, then drops them as a crash would.
    pub async fn crash_at(&self, moment: impl Future) {
        tokio::select! {
            _ = self.engine.run_until_idle() => panic!("the work ended before the crash"),
            _ = moment => {}
        }
        // A write that was already under way still commits, as it may in a real crash. This one follows it.
        self.reconfigure(|_| {}).await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.server.abort();
    }
}
