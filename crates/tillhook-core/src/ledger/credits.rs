//! The arithmetic of credits, as pure functions. Times are in Unix seconds.

pub(super) mod backing;
pub(super) mod calendar;
pub(super) mod charges;
pub(super) mod division;
pub(super) mod rates;
#[cfg(test)]
mod tests;
