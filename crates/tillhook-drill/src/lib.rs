//! Sample Stripe events, a fake Stripe API and a drill that tests any webhook endpoint.

pub mod fake;
pub mod sample;
