//! Stripe webhook signatures, envelopes and an order-independent billing ledger, with no I/O.

pub mod secret;
pub mod signature;

mod digest;
pub mod envelope;
pub mod fact;
mod json;
pub mod ledger;
pub mod pattern;
pub mod retry;
