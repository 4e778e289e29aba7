//! The stored format, as forward-only steps.

use super::OpenError;

/// One step, in each dialect.
pub(super) struct Migration {
    #[cfg(feature = "sqlite")]
    pub sqlite: &'static str,
    #[cfg(feature = "postgres")]
    pub postgres: &'static str,
}

macro_rules! migrations {
    ($($number:literal),*) => {
        &[$(Migration {
            #[cfg(feature = "sqlite")]
            sqlite: include_str!(concat!("migrations/", $number, ".sql")),
            #[cfg(feature = "postgres")]
            postgres: include_str!(concat!("migrations/postgres/", $number, ".sql")),
        }),*]
    };
}

/// A released step never changes.
const MIGRATIONS: &[Migration] = migrations![1, 2];

/// The format that this release writes.
pub(super) const FORMAT: usize = MIGRATIONS.len();

/// The tables of the present format.
pub(super) const TABLES: &[&str] = &[
    "accepted_events",
    "alerts",
    "bodies",
    "counters",
    "deferred_events",
    "deliveries",
    "destination_filters",
    "destinations",
    "ended_sessions",
    "erasure_cursors",
    "erasure_index",
    "erasure_queue",
    "event_index",
    "events",
    "facts",
    "failed_attempts",
    "fingerprints",
    "flags",
    "instance_rules",
    "lanes",
    "ledger",
    "ledger_state",
    "missed_events",
    "parked",
    "plan_edit",
    "promotions",
    "prune_cursors",
    "prune_queue",
    "running_secrets",
    "search_terms",
    "sources",
    "stripe_reads",
    "stripe_replies",
    "sync_jobs",
    "table_changes",
    "table_writers",
    "tombstones",
    "unapplied",
    "withheld_events",
];

/// The steps that a database of format `found` still needs.
pub(super) fn steps_after(found: i64) -> Result<&'static [Migration], OpenError> {
    usize::try_from(found).ok().and_then(|done| MIGRATIONS.get(done..)).ok_or(OpenError::Newer(found))
}

/// Refuses an up-to-date database that lacks a table. It could store events, and then never deliver them.
pub(super) fn require_tables(present: &[String]) -> Result<(), OpenError> {
    let missing = TABLES.iter().find(|name| !present.iter().any(|table| table == *name));
    missing.map_or(Ok(()), |name| Err(OpenError::Incomplete(name)))
}
