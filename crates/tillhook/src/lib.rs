//! A Stripe webhook inbox, billing ledger and delivery engine.

#[cfg(feature = "admin")]
pub mod admin;
mod alerts;
mod apply;
mod clock;
mod deliver;
mod engine;
mod handler;
mod metrics;
pub mod operate;
mod pacer;
pub mod query;
mod receive;
mod settings;
#[cfg(test)]
#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod simulator;
mod status;
mod store;
pub mod stripe;
pub mod sync;
mod tls;

pub use alerts::{Alert, AlertKind};
pub use clock::Clock;
pub use engine::{Engine, EngineError};
pub use handler::{Handler, Message, Outcome};
pub use metrics::Point;
pub use receive::{Answer, Rejection};
pub use settings::{Destination, Endpoint, Filter, Mode, Settings, SettingsError, Signing, Source, Takes, Target};
pub use status::{DeliveryCounts, DestinationState, DestinationStatus, Status};
pub use store::{OpenError, Store, StoreError, deliveries::DeliveryState};
pub use tillhook_core::{
    ledger::Rules,
    retry::Retry,
    secret::{ApiKey, FactsSecret, SigningSecret},
};
pub use tokio_util::sync::CancellationToken;
