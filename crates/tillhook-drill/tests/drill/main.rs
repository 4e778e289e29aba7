//! The crate's integration tests.

mod sample;
