//! The handle through which a test fills and steers the fake.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use super::account::Account;
use super::gap::Gap;
use super::script::{Hold, Script};
use super::server;
use super::state::{ACCOUNT_ID, FakeState, LoggedRequest, SharedState};
use crate::sample::{ApiVersion, Ids, Sample, rfc3339};

/// The key that a new fake accepts.
pub const API_KEY: &str = "sk_test_fake";
/// A handle to a running fake, and to one account in it. The server stops when the last handle is dropped.
#[derive(Debug, Clone)]
pub struct FakeStripe {
    shared: Arc<SharedState>,
    address: SocketAddr,
    account: String,
    _running: Arc<oneshot::Sender<()>>,
}

impl FakeStripe {
    /// Starts a fake with one empty account on a free loopback port.
    ///
    /// # Errors
    ///
    /// If no port can be bound.
    pub async fn start() -> std::io::Result<Self> {
        Self::start_on(0).await
    }

    /// Starts a fake on this loopback port.
    ///
    /// # Errors
    ///
    /// If the port is taken.
    pub async fn start_on(port: u16) -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let address = listener.local_addr()?;
        let accounts = HashMap::from([(ACCOUNT_ID.to_owned(), Account::default())]);
        let state = Mutex::new(FakeState { accounts, key: Some(API_KEY.into()), ..FakeState::default() });
        let shared = Arc::new(SharedState { state, request_count: watch::Sender::new(0) });
        let (running, stopped) = oneshot::channel();
        let server = axum::serve(listener, server::router(shared.clone()));
        tokio::spawn(server.with_graceful_shutdown(async { stopped.await.unwrap_or_default() }).into_future());
        Ok(Self { shared, address, account: ACCOUNT_ID.into(), _running: Arc::new(running) })
    }

    /// The API's base, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A handle to a connected account, which is created if it is new.
    pub fn connected(&self, account: &str) -> Self {
        self.shared.lock().accounts.entry(account.into()).or_default();
        Self { account: account.into(), ..self.clone() }
    }

    /// Records an event: it is listed, with its thin twin, and its object takes the state that it shows.
    ///
    /// The object keeps the state of a later second; within one second the last call wins. An event with an `account`
    /// is recorded in that account.
    pub fn record(&self, event: &Sample) {
        self.edit_for(event, |account| {
            account.list_event(event);
            account.apply(event);
        });
    }

    /// Lists an event and its thin twin, and leaves its object as it is.
    pub fn list_event(&self, event: &Sample) {
        self.edit_for(event, |account| account.list_event(event));
    }

    /// Stores or replaces an object, with no event. Give embedded lists whole: replies cut them to ten entries.
    pub fn put(&self, object: &Value) {
        self.edit(|account| account.put(object.clone()));
    }

    /// Makes an object or event unknown, so that reading it gives 404.
    pub fn remove(&self, id: &str) {
        self.edit(|account| account.remove(id));
    }

    /// Says what a session sold. Otherwise it has one line for its whole amount.
    pub fn set_line_items(&self, session: &str, items: Vec<Value>) {
        self.edit(|account| account.line_items.insert(session.into(), items));
    }

    /// Adds `count` customers with an active subscription each, begun 90 days ago, at little cost in memory.
    ///
    /// They are numbered from 0 with ten digits: `sub_bulk0000000007` belongs to `cus_bulk0000000007`, and both have
    /// the metadata `userId: user_0000000007`.
    pub fn add_subscribers(&self, count: usize) {
        let began = self.now() - 90 * 24 * 60 * 60;
        self.edit(|account| account.add_subscribers(count, began));
    }

    /// Adds an enabled snapshot endpoint and returns it. To disable it, change its `status` and [`put`](Self::put) it.
    pub fn add_webhook_endpoint(&self, url: &str, enabled_events: &[&str]) -> Value {
        let endpoint = json!({
            "id": Ids::new(fastrand::u64(..)).next("we_1", 23),
            "object": "webhook_endpoint",
            "api_version": ApiVersion::latest().as_str(),
            "application": null,
            "created": self.now(),
            "description": null,
            "enabled_events": enabled_events,
            "livemode": false,
            "metadata": {},
            "status": "enabled",
            "url": url,
        });
        self.put(&endpoint);
        endpoint
    }

    /// Adds an enabled destination for thin events and returns it.
    pub fn add_event_destination(&self, url: &str, enabled_events: &[&str]) -> Value {
        let destination = json!({
            "id": Ids::new(fastrand::u64(..)).next("ed_test_61", 42),
            "object": "v2.core.event_destination",
            "created": rfc3339(self.now()),
            "description": "",
            "enabled_events": enabled_events,
            "event_payload": "thin",
            "events_from": ["@self"],
            "livemode": false,
            "metadata": {},
            "name": "Thin events",
            "status": "enabled",
            "type": "webhook_endpoint",
            "updated": rfc3339(self.now()),
            "webhook_endpoint": {"signing_secret": null, "url": url},
        });
        self.put(&destination);
        destination
    }

    /// The fake's Unix time, which gives the `Date` header, the events' 30 days and the rate limit's seconds.
    pub fn now(&self) -> i64 {
        self.shared.lock().now()
    }

    /// Stops the fake's clock at this Unix second. Until then it is the system's.
    pub fn set_now(&self, now: i64) {
        self.shared.lock().frozen_at = Some(now);
    }

    /// Accepts only this key from now on.
    pub fn set_key(&self, key: &str) {
        self.shared.lock().key = Some(key.into());
    }

    /// Accepts every test-mode secret or restricted key.
    pub fn accept_any_test_key(&self) {
        self.shared.lock().key = None;
    }

    /// Lists subscriptions only by customer. A drill's events are dated in the past, so an import in the middle of a
    /// round would outrank those that are yet to come.
    pub(crate) fn hide_subscribers(&self) {
        self.shared.lock().hides_subscribers = true;
    }

    /// Answers 429 to requests past this many in one second of the fake's clock.
    pub fn limit_rate(&self, per_second: u32) {
        self.shared.lock().rate_limit = Some(per_second);
    }

    /// Changes the replies to some requests. Of several scripts that match, the first added applies.
    pub fn script(&self, script: Script) {
        self.shared.lock().scripts.push(script);
    }

    /// Holds back the reply to the next request whose path begins with `prefix`. The reply and its `Date` are those of
    /// the moment at which the request arrived.
    pub fn hold(&self, prefix: &str) -> Hold {
        let (hold, script) = Hold::new(prefix);
        self.script(script);
        hold
    }

    /// The latest requests, oldest first. At most 10,000 are kept.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.shared.lock().requests.iter().cloned().collect()
    }

    /// How many requests have arrived in all.
    pub fn request_count(&self) -> usize {
        *self.shared.request_count.borrow()
    }

    /// Waits until this many requests have arrived in all.
    pub async fn wait_for_requests(&self, count: usize) {
        // `self` keeps the sender alive, so the wait can't fail.
        let _ = self.shared.request_count.subscribe().wait_for(|arrived| *arrived >= count).await;
    }

    /// A sentence on the first request that Stripe might have answered and the fake could not.
    pub fn first_gap(&self) -> Option<String> {
        self.find_gap(|_| true).as_ref().map(Gap::to_string)
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.shared.lock().accounts.get(&self.account).is_some_and(|account| account.find(id).is_some())
    }

    /// The first request that the fake could not answer, of those that are wanted.
    pub(crate) fn find_gap(&self, is_wanted: impl Fn(&Gap) -> bool) -> Option<Gap> {
        self.shared.lock().gaps.iter().find(|gap| is_wanted(gap)).cloned()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Account) -> T) {
        edit(self.shared.lock().accounts.entry(self.account.clone()).or_default());
    }

    fn edit_for(&self, event: &Sample, edit: impl FnOnce(&mut Account)) {
        match event.get(if event.is_thin() { "context" } else { "account" }).as_str() {
            Some(account) => self.connected(account).edit(edit),
            None => self.edit(edit),
        }
    }
}
