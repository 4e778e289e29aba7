//! Sample Stripe events, a fake Stripe API and a drill that tests any webhook endpoint.

pub mod sample;
