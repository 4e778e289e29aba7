//! The reads behind the engine's queries. They share the few indexes that the write path can afford.

#[cfg(feature = "admin")]
pub(crate) mod activity;

mod deliveries;
#[cfg(feature = "admin")]
pub(crate) mod disputes;
mod events;
mod facts;
pub(crate) mod filter;
pub(crate) mod ledger;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod status;
#[cfg(feature = "admin")]
pub(crate) mod tracking;
