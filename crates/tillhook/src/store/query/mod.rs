//! The reads behind the engine's queries. They share the few indexes that the write path can afford.

pub(crate) mod deliveries;
pub(crate) mod ledger;
pub(crate) mod messages;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod status;
