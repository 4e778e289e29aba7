//! The crate's integration tests.
#![cfg(test)]

mod fake;
mod sample;
