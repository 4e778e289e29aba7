//! The stored format, as forward-only steps.

use super::OpenError;

/// A released step never changes.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

/// The format that this release writes.
pub(super) const FORMAT: usize = MIGRATIONS.len();

/// The steps that a database of format `found` still needs.
pub(super) fn steps_after(found: i64) -> Result<&'static [&'static str], OpenError> {
    usize::try_from(found).ok().and_then(|done| MIGRATIONS.get(done..)).ok_or(OpenError::Newer(found))
}

/// Refuses an up-to-date database that lacks a table. It could store events, and then never deliver them.
pub(super) fn require_tables(present: &[String]) -> Result<(), OpenError> {
    let made = MIGRATIONS.iter().flat_map(|step| step.split("CREATE TABLE ").skip(1));
    let missing = made.filter_map(|rest| rest.split(' ').next()).find(|name| !present.iter().any(|it| it == name));
    missing.map_or(Ok(()), |name| Err(OpenError::Incomplete(name)))
}
