//! Runs the binary in a scratch folder, on any store, beside an app that records what it gets.
//!
//! ```text
//! let app = App::start().await;
//! let setup = Setup::on(Backend::Postgres).await.forward_to(&app, "concurrency = 1");
//! let server = setup.serve().await;
//! assert_eq!(server.post(&event().body()).await, queued());
//! app.wait_for(1).await;
//! ```

mod app;
mod database;
mod folder;
mod proxy;
mod server;
mod setup;

use std::time::Duration;

pub use app::App;
pub use database::Backend;
pub use folder::{Finished, Folder, finish};
pub use proxy::{Link, Proxy};
pub use server::{Server, client};
pub use setup::Setup;
use tillhook_core::secret::SigningSecret;
use tillhook_core::signature;
use tillhook_drill::sample::Sample;

pub const SECRET: &str = "whsec_of_the_test_endpoint";
pub const FACTS_SECRET: &str = "whsec_c2lnbnMgdGhlIGZhY3RzIG9mIHRoZXNlIHRlc3Rz";
pub const TOKEN: &str = "admin-token-of-the-tests";

/// Only a failing test waits this long, so it can allow for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Fails the test if `future` takes longer than anything should.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits for a condition that gives no signal of its own.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// A variable that `scripts/test` sets.
pub fn tool(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A `Stripe-Signature` made now.
pub fn sign(body: &[u8], secret: &str) -> String {
    signature::sign(body, &[SigningSecret::parse(secret).unwrap()], now())
}

/// A paid order of a new customer.
pub fn event() -> Sample {
    Sample::new("checkout.session.completed").unwrap()
}

/// An answer to Stripe, as [`Server::post`] gives it.
pub fn answer(code: u16, status: &str) -> (u16, String) {
    (code, status.to_owned())
}

pub fn queued() -> (u16, String) {
    answer(200, "queued")
}
