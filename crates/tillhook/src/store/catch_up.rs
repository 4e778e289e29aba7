//! After a restore or a long stop the ledger lacks events, and must tell no state until a sync has fetched them.

use super::{
    Store, StoreError,
    alerts::{self, Episode},
    deliveries::Origin,
    driver::{Access, Tx},
    jobs::{JobLease, Task},
    value::params,
};
use crate::{AlertKind, Source, alert, clock::Millis};

/// After a shorter stop, Stripe's own retries are soon enough.
const LONG_STOP: Millis = 600_000;
/// Each connected account has to be listed on its own, which is worth it only after a restore or a stop this long.
const LONG_STOP_WHEN_CONNECTED: Millis = 86_400_000;
/// How many of the latest deliveries are looked through for updates to hold back. It bounds the time of a start.
const MAX_HELD_BACK: i64 = 500_000;

/// Notes that a server has the source now. If none has had it for long, it begins a catch-up, or without a key an alert.
pub(super) async fn resume(tx: &Tx, source: &Source, now: Millis) -> Result<(), StoreError> {
    let name = &source.name;
    let seen_at = tx.first::<Option<Millis>>("SELECT seen_at FROM sources WHERE name = ?1", &params![name]).await?;
    let stopped_for = seen_at.flatten().map_or(0, |seen_at| now - seen_at);
    if stopped_for > LONG_STOP && source.can_read() {
        tx.execute(
            "UPDATE sync_jobs SET catch_up_to = ?2, due_at = ?2, token = NULL, failures = 0
             WHERE source = ?1 AND task = ?3 AND (account = '' OR ?4 = 1)",
            &params![name, now, Task::Watch as i64, stopped_for > LONG_STOP_WHEN_CONNECTED],
        )?;
        // The app may have had a later state since these were owed.
        tx.execute(
            "UPDATE deliveries SET origin = ?2 WHERE state = 'waiting' AND origin = ?3
                 AND id > (SELECT max(id) FROM deliveries) - ?4
                 AND (SELECT kind FROM events WHERE seq = message AND source = ?1) = 'customer.subscription.updated'",
            &params![name, Origin::CatchUp as i64, Origin::Apply as i64, MAX_HELD_BACK],
        )?;
    } else if stopped_for > LONG_STOP {
        alerts::raise(tx, &Episode::new(AlertKind::LedgerBehind, name, &alert::ledger_behind(name), now))?;
    }
    mark_seen(tx, name, now)
}

pub(super) fn mark_seen(tx: &Tx, source: &str, now: Millis) -> Result<(), StoreError> {
    tx.execute("UPDATE sources SET seen_at = ?2 WHERE name = ?1", &params![source, now])
}

/// Whether any account is catching up.
pub(super) async fn any(tx: &Tx) -> Result<bool, StoreError> {
    Ok(tx.first::<i64>("SELECT task FROM sync_jobs WHERE catch_up_to IS NOT NULL LIMIT 1", &[]).await?.is_some())
}

/// How far catching up has come, from one account's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behind {
    ThisAccount,
    Another,
    Nobody,
}

impl Store {
    pub(crate) async fn who_is_behind(&self, source: String, account: String) -> Result<Behind, StoreError> {
        let sql = "SELECT task FROM sync_jobs WHERE source = ?1 AND account = ?2 AND catch_up_to IS NOT NULL";
        self.transact(Access::Read, async move |tx| {
            if tx.first::<i64>(sql, &params![&source, &account]).await?.is_some() {
                return Ok(Behind::ThisAccount);
            }
            Ok(if any(&tx).await? { Behind::Another } else { Behind::Nobody })
        })
        .await
    }

    /// Whether the events up to `seq` are applied, and the questions that they raised have had a try.
    pub(crate) async fn is_taken_in(&self, source: String, seq: i64) -> Result<bool, StoreError> {
        let sql = "SELECT failures FROM stripe_reads WHERE source = ?1 AND is_history = 0 AND due_at IS NOT NULL
                   AND failures = 0 AND event <= ?2 LIMIT 1";
        if !self.is_applied_to(seq).await? {
            return Ok(false);
        }
        self.transact(Access::Read, async move |tx| Ok(tx.first::<i64>(sql, &params![&source, seq]).await?.is_none()))
            .await
    }

    /// Ends the catch-up that the lease was taken under, and no later one.
    pub(crate) async fn end_catch_up(&self, lease: &JobLease) -> Result<(), StoreError> {
        let key = lease.key.clone();
        let reached = lease.catch_up_to;
        let sql = "UPDATE sync_jobs SET catch_up_to = NULL WHERE source = ?1 AND account = ?2 AND task = ?3 AND catch_up_to = ?4";
        self.transact(Access::Write, async move |tx| tx.execute(sql, &key.and(&params![reached]))).await
    }
}
