//! The rows that apply reads and writes, other than the ledger's own.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::LazyLock,
};

use tillhook_core::{
    envelope::Envelope,
    fact::Fact,
    ledger::{Key, Kind, VERSION},
};

use super::{
    MessageKey, Store, StoreError,
    accept::Reach,
    alerts::{self, Episode},
    codec,
    driver::{Access, Tx},
    erasure::{index, item::Place},
    promotions,
    value::{FromRow, Row, from_columns, params},
};
use crate::{AlertKind, clock::Millis, query::FlagCode};

/// Large enough to spread a transaction's fixed cost, and small enough that Stripe's events wait only a few
/// milliseconds for SQLite's writer.
const BATCH: usize = 256;
/// A batch that follows a full one is larger, since each index page is then written for more events.
const BACKLOG_BATCH: usize = 512;
/// A batch has as many timers as events, within these bounds. A new month costs as much as several events, so a crowd of
/// them must come in small batches, while a flood's own timers must keep up with it.
const LEAST_TIMERS: usize = 32;
const MOST_TIMERS: usize = 256;
/// A packed body above this size is large. Nearly all are under 2 KB.
pub(super) const SMALL_BODY_BYTES: usize = 8 << 10;
/// Bounds a batch's memory.
const LARGE_PER_BATCH: usize = 8;
/// A row of another kind is a later release's to deal with. Adding to `kind` keeps the planner on the timers' index.
pub(super) static KNOWN_KIND: LazyLock<String> = LazyLock::new(|| {
    let names: Vec<_> = Kind::ALL.iter().map(|kind| format!("'{}'", kind.as_str())).collect();
    format!("kind || '' IN ({})", names.join(", "))
});

/// An event that awaits apply.
#[derive(Clone)]
pub(crate) struct Unapplied {
    pub seq: i64,
    pub source: String,
    pub received_at: Millis,
    pub reach: Reach,
    pub envelope: Envelope,
    pub packed: Option<Vec<u8>>,
}

impl FromRow for Unapplied {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let (seq, source, received_at, reach, packed) = row.take()?;
        let (id, kind, thin, created) = row.take()?;
        let (account, context, api_version) = row.take()?;
        let envelope = Envelope { id, kind, thin, created, livemode: None, account, context, api_version };
        Ok(Self { seq, source, received_at, reach, envelope, packed })
    }
}

/// Names a ledger row.
pub(crate) struct RowName {
    pub source: String,
    pub account: Option<String>,
    pub key: Key,
    pub seq: i64,
}
from_columns!(RowName: source, account, key, seq);

impl FromRow for Key {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let (kind, id): (String, String) = row.take()?;
        Ok(Self { kind: kind.parse().map_err(|_| StoreError::data("a ledger row's kind is unknown"))?, id })
    }
}

/// The next batch for apply.
#[derive(Default)]
pub(crate) struct Backlog {
    pub has_promotions: bool,
    pub events: Vec<Unapplied>,
    /// The last of the events, if more may lie behind it.
    pub more_after: Option<i64>,
    pub timers: Vec<RowName>,
    /// How long until the earliest timer.
    pub next_timer_in: Option<Millis>,
}

impl Store {
    /// The oldest unapplied events whose seq is above `after`, and the timers that are due.
    pub(crate) async fn backlog(&self, after: i64) -> Result<Backlog, StoreError> {
        let batch = if after == 0 { BATCH } else { BACKLOG_BATCH };
        self.transact(Access::Read, async move |tx| {
            let (events, more) = events_in(&tx, "unapplied", after, batch).await?;
            let last = events.last().filter(|_| more);
            let (more_after, arrived_at) = last.map(|last| (last.seq, last.received_at)).unzip();
            let mut backlog = Backlog { events, more_after, ..Backlog::default() };
            let known_kind = &*KNOWN_KIND;
            let heads = format!(
                "SELECT (SELECT wake_at FROM ledger WHERE wake_at IS NOT NULL AND {known_kind} ORDER BY wake_at LIMIT 1),
                     ({} LIMIT 1) IS NOT NULL",
                promotions::READY
            );
            let earliest: Option<Millis>;
            (earliest, backlog.has_promotions) = tx.first(&heads, &[]).await?.unwrap_or_default();
            let Some(earliest) = earliest else { return Ok(backlog) };
            let now = tx.now().await?;
            // A timer gives some event time to arrive, so it doesn't overtake one that arrived in time.
            let horizon = arrived_at.unwrap_or(now);
            if earliest <= horizon {
                backlog.timers = due_timers(&tx, horizon, backlog.events.len().clamp(LEAST_TIMERS, MOST_TIMERS)).await?;
            }
            Ok(Backlog { next_timer_in: Some(earliest - now), ..backlog })
        })
        .await
    }
}

/// A batch of the timers that are due by a time. If there are more, half are the latest: a fact that waits a few
/// seconds must not also wait for a million months that began at midnight.
async fn due_timers(tx: &Tx, by: Millis, batch: usize) -> Result<Vec<RowName>, StoreError> {
    let due = |order: &str| {
        format!(
            "SELECT source, nullif(account, ''), kind, id, seq FROM ledger
             WHERE wake_at <= ?1 AND {} ORDER BY wake_at {order} LIMIT ?2",
            *KNOWN_KIND
        )
    };
    let mut timers: Vec<RowName> = tx.query(&due("ASC"), &params![by, batch]).await?;
    if timers.len() == batch {
        timers.truncate(batch / 2);
        let taken: HashSet<_> = timers.iter().map(|timer| timer.seq).collect();
        let latest: Vec<RowName> = tx.query(&due("DESC"), &params![by, batch / 2]).await?;
        timers.extend(latest.into_iter().rev().filter(|timer| !taken.contains(&timer.seq)));
    }
    Ok(timers)
}

/// A batch of the events that `table` names in its column `event`, and whether more may lie behind it.
pub(super) async fn events_in(
    tx: &Tx,
    table: &str,
    after: i64,
    batch: usize,
) -> Result<(Vec<Unapplied>, bool), StoreError> {
    let sql = format!(
        "SELECT seq, source, received_at, reach, (SELECT body FROM bodies WHERE event = next AND length(body) <= ?1),
                   id, kind, thin, created, nullif(account, ''), nullif(context, ''), api_version
               FROM (SELECT event AS next FROM {table} WHERE event > ?3 ORDER BY event LIMIT ?2) AS batch
               JOIN events ON seq = next ORDER BY next"
    );
    let mut events: Vec<Unapplied> = tx.query(&sql, &params![SMALL_BODY_BYTES, batch, after]).await?;
    let too_many = events.iter().enumerate().filter(|(_, event)| event.packed.is_none()).nth(LARGE_PER_BATCH);
    let end = too_many.map_or(batch, |(at, _)| at);
    events.truncate(end);
    for event in events.iter_mut().filter(|event| event.packed.is_none()) {
        event.packed = packed_body(tx, MessageKey::event(event.seq)).await?;
    }
    let more = events.len() == end;
    Ok((events, more))
}

/// An event's or a fact's packed body, unless it was pruned or erased.
pub(crate) async fn packed_body(tx: &Tx, message: MessageKey) -> Result<Option<Vec<u8>>, StoreError> {
    let sql = if message.is_fact() {
        "SELECT body FROM facts WHERE seq = ?1"
    } else {
        "SELECT body FROM bodies WHERE event = ?1"
    };
    Ok(tx.first::<Option<Vec<u8>>>(sql, &params![message.0.abs()]).await?.flatten())
}

/// Marks events as applied, and gives those that no other instance had applied meanwhile.
pub(crate) async fn take_unapplied(tx: &Tx, seqs: Vec<i64>) -> Result<HashSet<i64>, StoreError> {
    let sql = "DELETE FROM unapplied WHERE event = ?1 RETURNING event";
    let taken: Vec<i64> = tx.query_each(sql, seqs.into_iter().map(|seq| params![seq])).await?;
    index::queue(tx, Place::Events, taken.iter().copied())?;
    Ok(taken.into_iter().collect())
}

/// Moves a timer that can't be fired now, or stops it.
pub(super) fn set_timer(tx: &Tx, row: &RowName, wake_at: Option<Millis>) -> Result<(), StoreError> {
    tx.execute("UPDATE ledger SET wake_at = ?2 WHERE seq = ?1", &params![row.seq, wake_at])
}

/// Leaves the ledger's part of these events to a later release.
pub(super) fn defer(tx: &Tx, events: &BTreeSet<i64>) -> Result<(), StoreError> {
    let sql = "INSERT INTO deferred_events (event, version) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    tx.execute_each(sql, events.iter().map(|seq| params![*seq, VERSION + 1]))
}

/// Records the facts whose ids are new, and gives them with their keys.
pub(crate) async fn record_facts(
    tx: &Tx,
    facts: Vec<Fact>,
    now: Millis,
) -> Result<Vec<(MessageKey, Fact)>, StoreError> {
    let pack = |fact| codec::pack(&serde_json::to_vec(fact).map_err(StoreError::data)?);
    let bodies = facts.iter().map(pack).collect::<Result<Vec<_>, _>>()?;
    let objects: Vec<_> = facts.iter().map(Fact::object).collect();
    let rows = facts.iter().zip(&objects).zip(&bodies).map(|((fact, object), body)| {
        params![
            &fact.id,
            &fact.source,
            fact.account.as_deref().unwrap_or_default(),
            fact.kind(),
            object,
            Some(fact.lane()).filter(|lane| lane != object),
            fact.revision().map(|(_, number)| number),
            now,
            body
        ]
    });
    let sql = "INSERT INTO facts (id, source, account, kind, object, lane, revision, recorded_at, body)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING RETURNING id, seq";
    let recorded = tx.query_each::<(String, i64), 9>(sql, rows.collect::<Vec<_>>()).await?;
    let mut seqs: HashMap<_, _> = recorded.into_iter().collect();
    Ok(facts.into_iter().filter_map(|fact| Some((MessageKey::fact(seqs.remove(&fact.id)?), fact))).collect())
}

pub(crate) struct NewFlag {
    pub event: i64,
    pub event_id: String,
    pub source: String,
    pub code: FlagCode,
    pub detail: String,
}

/// Writes the flags, and raises an alert with the latest of each code and source.
pub(crate) fn flag(tx: &Tx, flags: &[NewFlag], now: Millis) -> Result<(), StoreError> {
    let mut raised = HashSet::new();
    for flag in flags.iter().rev().filter(|flag| raised.insert((flag.code.as_str(), &flag.source))) {
        let (kind, text) = alert_for(flag);
        alerts::raise(tx, &Episode::new(kind, &flag.source, &text, tx.clock.millis()))?;
    }
    tx.execute_each(
        "INSERT INTO flags (event, code, detail, flagged_at) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
        flags.iter().map(|flag| params![flag.event, flag.code.as_str(), &flag.detail, now]),
    )
}

fn alert_for(NewFlag { source, event_id, code, detail, .. }: &NewFlag) -> (AlertKind, String) {
    let (kind, remedy) = match code {
        FlagCode::Unusable => (
            AlertKind::UnusableEvent,
            "It is stored, but the ledger and its facts may lack what it says. Check the object in Stripe.",
        ),
        FlagCode::OtherRelease => (
            AlertKind::OtherRelease,
            "It is stored and forwarded. Check that your app can read that version, then set the source's \
             `api_version` to match the endpoint.",
        ),
        FlagCode::AccountNotTaken => {
            (AlertKind::AccountNotTaken, "It is stored, so `tillhook replay` can send it afterwards.")
        }
    };
    (kind, format!("The event {event_id} at the source {source} needs attention: {detail}. {remedy}"))
}
