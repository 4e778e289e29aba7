//! A Stripe webhook inbox, billing ledger and delivery engine.
