//! The missed events that a sync has found. Stripe lists them newest first, so they wait here to enter the inbox oldest
//! first.

use std::sync::LazyLock;

use super::{
    Store, StoreError,
    accept::{self, Arrival, Order, Reach},
    driver::{Access, Tx},
    jobs::{self, JobKey, JobLease, JobRow},
    promotions,
    value::{from_columns, params},
};
use crate::clock::Millis;

const JOB: &str = "source = ?1 AND account = ?2 AND task = ?3";
/// How many of the latest events show what arrives by webhook. It bounds the cost of asking.
const RECENT_EVENTS: i64 = 100_000;
static RECENT: LazyLock<String> = LazyLock::new(|| {
    let reach = Reach::Everything as i64;
    format!(
        "FROM events WHERE seq > (SELECT max(seq) FROM events) - ?2 AND source = ?1 AND recovered = 0 AND reach = {reach}"
    )
});

/// A listed event.
pub(crate) struct ListedEvent {
    pub id: String,
    pub created: i64,
    /// How many events were listed before it.
    pub number: i64,
    pub packed: Vec<u8>,
}

/// Keeps those of `events` that aren't in the inbox, or with `history_too` are there only as history. Gives their number.
async fn keep_missing(tx: &Tx, job: &JobKey, events: &[ListedEvent], history_too: bool) -> Result<u64, StoreError> {
    let ids: Vec<_> =
        events.iter().map(|event| params![&event.id, &job.source, history_too, Reach::Ledger as i64]).collect();
    let sql = "SELECT seq FROM events WHERE id = ?1 AND source = ?2 AND (reach <> ?4 OR ?3 = 0)";
    let stored: Vec<Vec<i64>> = tx.select_each(sql, ids).await?;
    let missing: Vec<_> = events.iter().zip(stored).filter(|(_, seqs)| seqs.is_empty()).map(|(it, _)| it).collect();
    let source = &job.source;
    let account = job.account.as_deref().unwrap_or_default();
    let task = job.task as i64;
    tx.execute_each(
        "INSERT INTO missed_events (source, account, task, created, place, body) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        missing.iter().map(|one| params![source, account, task, one.created, -one.number, &one.packed]),
    )?;
    Ok(missing.len() as u64)
}

/// Stores events in the order given, and gives the seq of each that was new or is to be promoted.
async fn recover(tx: &Tx, arrivals: &[Arrival]) -> Result<Vec<Option<i64>>, StoreError> {
    let seqs = accept::insert(tx, arrivals, Order::Given).await?;
    tx.execute_each("UPDATE events SET recovered = 1 WHERE seq = ?1", seqs.iter().flatten().map(|seq| params![*seq]))?;
    let sql = "SELECT seq FROM events JOIN promotions ON event = seq WHERE id = ?1 AND source = ?2";
    let ids: Vec<_> = arrivals.iter().map(|one| params![&one.envelope.id, &one.source]).collect();
    let promoted: Vec<Vec<i64>> = tx.select_each(sql, ids).await?;
    Ok(seqs.into_iter().zip(promoted).map(|(seq, mut promoted)| seq.or(promoted.pop())).collect())
}

/// What has lately come to a source by webhook.
pub(crate) struct Received {
    /// The types, each with whether it is thin, of the own account or else of all connected ones.
    pub types: Vec<(String, bool)>,
    /// The connected accounts.
    pub accounts: Vec<String>,
}

/// The webhooks that have come since some event.
pub(crate) struct Arrivals {
    pub first: Option<Millis>,
    pub last: Option<Millis>,
    /// The latest event of any kind, to go on from.
    pub seen_to: i64,
}
from_columns!(Arrivals: first, last, seen_to);

/// A job's oldest missed events.
pub(crate) struct Oldest {
    pub packed: Vec<Vec<u8>>,
    /// The `created` and `place` of the last.
    pub end: Option<(i64, i64)>,
}

impl Store {
    /// Ends a step that has listed `events`. `row` makes the job's row from the number of those that were missing,
    /// and the store's last seq.
    pub(crate) async fn keep_missed(
        &self,
        lease: JobLease,
        events: Vec<ListedEvent>,
        history_too: bool,
        row: impl FnOnce(u64, i64) -> Result<JobRow, StoreError> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.transact(Access::Write, async move |tx| {
            if !jobs::holds(&tx, &lease).await? {
                return Ok(());
            }
            let missing = keep_missing(&tx, &lease.key, &events, history_too).await?;
            jobs::write(&tx, &lease.key, &row(missing, last_seq(&tx).await?)?)
        })
        .await
    }

    pub(crate) async fn oldest_missed(&self, job: JobKey, count: usize) -> Result<Oldest, StoreError> {
        let sql =
            format!("SELECT created, place, body FROM missed_events WHERE {JOB} ORDER BY created, place LIMIT ?4");
        self.transact(Access::Read, async move |tx| {
            let oldest: Vec<(i64, i64, Vec<u8>)> = tx.query(&sql, &job.and(&params![count])).await?;
            let end = oldest.last().map(|&(created, place, _)| (created, place));
            Ok(Oldest { packed: oldest.into_iter().map(|(_, _, body)| body).collect(), end })
        })
        .await
    }

    /// Ends a step by moving the missed events up to `end` into the inbox. Gives those that were new or are to be promoted,
    /// and `row` makes the job's row from the same and the store's last seq.
    pub(crate) async fn recover_missed(
        &self,
        lease: JobLease,
        arrivals: Vec<Arrival>,
        end: Option<(i64, i64)>,
        row: impl FnOnce(&[Arrival], i64) -> Result<JobRow, StoreError> + Send + 'static,
    ) -> Result<Vec<Arrival>, StoreError> {
        self.transact(Access::Write, async move |tx| {
            if !jobs::holds(&tx, &lease).await? {
                return Ok(Vec::new());
            }
            if let Some((created, place)) = end {
                let sql = format!("DELETE FROM missed_events WHERE {JOB} AND (created, place) <= (?4, ?5)");
                tx.execute(&sql, &lease.key.and(&params![created, place]))?;
            }
            let seqs = recover(&tx, &arrivals).await?;
            let stored: Vec<_> = seqs.into_iter().zip(arrivals).filter_map(|(seq, one)| seq.and(Some(one))).collect();
            jobs::write(&tx, &lease.key, &row(&stored, last_seq(&tx).await?)?).map(|()| stored)
        })
        .await
    }

    pub(crate) async fn arrivals(&self, job: &JobKey, after: i64) -> Result<Arrivals, StoreError> {
        let source = job.source.clone();
        let whose = if job.account.is_some() { "<>" } else { "=" };
        let recent = &*RECENT;
        let sql = format!(
            "SELECT min(received_at), max(received_at), (SELECT coalesce(max(seq), 0) FROM events)
             {recent} AND seq > ?3 AND account {whose} ''"
        );
        self.transact(Access::Read, async move |tx| {
            let arrivals = tx.first(&sql, &params![&source, RECENT_EVENTS, after]).await?;
            Ok(arrivals.unwrap_or(Arrivals { first: None, last: None, seen_to: after }))
        })
        .await
    }

    pub(crate) async fn received(&self, job: &JobKey) -> Result<Received, StoreError> {
        let source = job.source.clone();
        let whose = if job.account.is_some() { "<>" } else { "=" };
        self.transact(Access::Read, async move |tx| {
            let recent = &*RECENT;
            let params = params![&source, RECENT_EVENTS];
            Ok(Received {
                types: tx
                    .query(&format!("SELECT DISTINCT kind, thin {recent} AND account {whose} ''"), &params)
                    .await?,
                accounts: tx.query(&format!("SELECT DISTINCT account {recent} AND account <> ''"), &params).await?,
            })
        })
        .await
    }

    /// Whether apply has got past the event with this seq.
    pub(crate) async fn is_applied_to(&self, seq: i64) -> Result<bool, StoreError> {
        let sql = format!(
            "SELECT 1 FROM (SELECT min(event) AS event FROM unapplied UNION ALL {}) AS queued WHERE event <= ?1 LIMIT 1",
            promotions::READY
        );
        self.transact(Access::Read, async move |tx| Ok(tx.first::<i64>(&sql, &params![seq]).await?.is_none())).await
    }
}

pub(super) async fn last_seq(tx: &Tx) -> Result<i64, StoreError> {
    Ok(tx.first("SELECT coalesce(max(seq), 0) FROM events", &[]).await?.unwrap_or(0))
}
