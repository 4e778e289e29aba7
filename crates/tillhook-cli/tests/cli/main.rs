//! Tests of the built binary, over real sockets, files and signals. `scripts/test` sets up what they need.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod auditing;
mod commands;
mod config;
mod connections;
mod dev;
mod drafting;
mod drill;
mod durability;
mod examples;
mod fault_run;
mod harness;
mod incidents;
mod instances;
mod maintenance;
mod manual;
mod operating;
mod payloads;
mod postgres;
mod readme;
mod saas;
mod sdk;
mod shop;
mod signals;
mod simulate;
mod sources;
mod stripe_cli;
mod syncing;
mod tables_in_postgres;
