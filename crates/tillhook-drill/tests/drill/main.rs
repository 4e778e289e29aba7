//! The crate's integration tests.

mod fake;
mod sample;
