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
