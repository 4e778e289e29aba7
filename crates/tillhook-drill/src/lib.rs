//! Sample Stripe events, a model of billing, a fake Stripe API and a drill that tests any webhook endpoint.
//!
//! The drill knows nothing of the endpoint but its address and secret. It sends Stripe's hard deliveries, and learns
//! what came of them from a [`Probe`].
//!
//! ```no_run
//! use tillhook_core::secret::SigningSecret;
//! use tillhook_drill::{Drill, Options, Probe};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut options = Options::new("http://127.0.0.1:3000/webhook".parse()?, SigningSecret::parse("whsec_test")?);
//! options.probe = Some(Probe::Url("http://127.0.0.1:3000/probe".parse()?));
//! let report = Drill::new(options).await?.run(|_| {}).await;
//! assert!(report.is_success(), "{}", report.terminal());
//! # Ok(()) }
//! ```

// Each module uses only those on lower floors, and a `mod.rs` only declares and exports:
//
//   6  run
//   5  options, report
//   4  scenario, simulation
//   3  endpoint, model, probe
//   2  command, fake, overrides
//   1  http, throttle
//   0  error, exchange, sample
mod command;
mod endpoint;
mod error;
mod exchange;
pub mod fake;
mod http;
pub mod model;
mod options;
mod overrides;
mod probe;
pub mod report;
mod run;
pub mod sample;
pub mod scenario;
pub mod simulation;
mod throttle;

pub use error::DrillError;
pub use options::{AdminApi, Options, Outage};
pub use probe::Probe;
pub use run::{Drill, is_reply_of_facts_handler};
pub use scenario::Also;
