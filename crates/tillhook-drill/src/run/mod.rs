//! Playing the scenarios against an endpoint.

mod context;
mod drill;
mod forwarding;
mod poll;
mod preflight;
mod record;
mod round;

pub use drill::Drill;
pub use preflight::is_reply_of_facts_handler;
