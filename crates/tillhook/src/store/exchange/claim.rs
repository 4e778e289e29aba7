//! Leasing due lanes, with all that their attempts need.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use futures_util::future::try_join;
use tillhook_core::ledger::Position;

use super::{Accepted, Topic, TopicKind};
use crate::{
    clock::Millis,
    store::{
        MessageKey, StoreError,
        apply::SMALL_BODY_BYTES,
        deliveries::Origin,
        driver::Tx,
        notices::{self, Notice},
        value::{FromRow, Row, from_columns, params},
    },
};

/// One busy customer gets this many deliveries for each trip to the store.
pub(crate) const PER_LEASE: usize = 16;
/// Enough to order the events that one object has in one second.
const PEERS: usize = 16;
/// How far back from the newest delivery a probe looks for one that hasn't been tried.
const FRESH_WITHIN: i64 = 1000;
/// How many of a lane's deliveries are searched for its oldest, since no index has that order.
const OLDEST_WITHIN: usize = 1000;

/// What a worker asks for.
pub(crate) struct LeaseRequest {
    pub lanes: usize,
    pub lease: Millis,
    /// Prefer a lane with a delivery that was never tried.
    pub probe: bool,
    /// Begin each lane with its failed deliveries, due or not.
    pub restores_order: bool,
    pub early: Option<EarlyRetries>,
    /// The topics whose history decides whether a delivery is skipped.
    pub topics: Box<Topics>,
}

type Topics = dyn Fn(&LeasedDelivery) -> Vec<Topic> + Send + Sync;

/// Lanes to lease although all their deliveries are backing off. The one that was tried least lately goes first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EarlyRetries {
    pub lanes: usize,
    /// Only those whose last failure is more than this long ago.
    pub failed_before: Millis,
    /// None at all, unless this many lanes are backing off.
    pub least_backlog: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Claimed {
    pub leases: Vec<Lease>,
    /// How long until another lane is due, if any is.
    pub next_in: Option<Millis>,
}

/// The right to make attempts in one lane.
#[derive(Debug, Default)]
pub(crate) struct Lease {
    pub lane: String,
    pub token: i64,
    /// How many leases in a row ended without a settlement.
    pub lapses: u32,
    has_failures: bool,
    /// Oldest first.
    pub deliveries: Vec<LeasedDelivery>,
    /// What the destination has accepted on their topics.
    pub history: HashMap<String, Accepted>,
    /// The topics that no other lease has.
    pub locks: Vec<String>,
}

impl FromRow for Lease {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self { lane: row.take()?, lapses: row.take()?, has_failures: row.take()?, ..Self::default() })
    }
}

/// A leased delivery.
#[derive(Debug)]
pub(crate) struct LeasedDelivery {
    pub id: i64,
    pub message: MessageKey,
    /// The object whose state it tells, if a later state could replace that.
    pub object: Option<String>,
    pub position: Position,
    pub attempts: u32,
    pub tries: u32,
    pub owed_at: Millis,
    pub failing_since: Option<Millis>,
    pub failed_at: Option<Millis>,
    pub failed_with: Option<u16>,
    pub origin: Origin,
    /// Whether its backoff is not over yet.
    pub is_early: bool,
    /// Whether it tells a state that a newer one may replace, of an account whose ledger is catching up.
    pub is_catching_up: bool,
    /// Whether it is from a catch-up, and the destination is owed a later state of its subscription.
    pub is_overtaken: bool,
    /// Set if it is a notice, which may have become false.
    pub notice: Option<Notice>,
    pub about: About,
    /// Its packed body, if that is small.
    pub packed: Option<Vec<u8>>,
    /// The latest known states of its object.
    pub peers: Vec<Position>,
    pub topics: Vec<Topic>,
}

/// What a delivery's event or fact is.
#[derive(Debug)]
pub(crate) struct About {
    pub id: String,
    pub kind: String,
    pub source: String,
    pub account: String,
    pub created: i64,
    pub thin: bool,
}
from_columns!(About: id, kind, source, account, created, thin);

impl FromRow for LeasedDelivery {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            id: row.take()?,
            message: row.take()?,
            object: row.take()?,
            position: row.take()?,
            attempts: row.take()?,
            tries: row.take()?,
            owed_at: row.take()?,
            failing_since: row.take()?,
            failed_at: row.take()?,
            failed_with: row.take()?,
            origin: row.take()?,
            is_early: row.take()?,
            is_catching_up: row.take()?,
            is_overtaken: false,
            notice: None,
            about: row.take()?,
            packed: row.take()?,
            peers: Vec::new(),
            topics: Vec::new(),
        })
    }
}

/// Selects [`LeasedDelivery`]s, with the time in `?3` and the size of a small body in `?4`.
static DELIVERIES: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT d.id, d.message, CASE WHEN f.revision IS NULL THEN x.object ELSE f.object END,
        coalesce(x.rank, f.revision, 0), x.link, d.attempts, d.tries, d.owed_at, d.failing_since, d.tried_at, d.status,
        d.origin, d.due_at > ?3,
        CASE WHEN f.revision IS NULL AND d.origin <> {catch_up} THEN 0
            ELSE coalesce((SELECT 1 FROM sync_jobs j WHERE j.source = coalesce(f.source, e.source)
                AND j.account = coalesce(f.account, e.account) AND catch_up_to IS NOT NULL), 0) END,
        coalesce(e.id, f.id), coalesce(e.kind, f.kind), coalesce(e.source, f.source),
        coalesce(e.account, f.account), coalesce(e.created, 0), coalesce(e.thin, 0),
        CASE WHEN d.message > 0 THEN (SELECT body FROM bodies WHERE event = d.message AND length(body) <= ?4)
            WHEN length(f.body) <= ?4 THEN f.body END
    FROM deliveries d LEFT JOIN events e ON e.seq = d.message LEFT JOIN event_index x ON x.event = d.message
        LEFT JOIN facts f ON d.message < 0 AND f.seq = -d.message",
        catch_up = Origin::CatchUp as i64
    )
});

/// Selects [`Lease`]s. A token on a due lane is a lease that was never settled.
const LANES: &str = "SELECT lane, lapses + CASE WHEN lease_token IS NULL THEN 0 ELSE 1 END, failed_at IS NOT NULL
                     FROM lanes WHERE destination = ?1";

pub(super) async fn claim(tx: &Tx, destination: &str, claim: LeaseRequest, now: Millis) -> Result<Claimed, StoreError> {
    let paused = "SELECT is_paused FROM destinations WHERE name = ?1";
    if claim.lanes == 0 {
        return Ok(Claimed { leases: Vec::new(), next_in: Some(0) });
    }
    if tx.first::<bool>(paused, &params![destination]).await? != Some(false) {
        return Ok(Claimed::default());
    }
    let mut leases = due_lanes(tx, destination, &claim, now).await?;
    leases.iter_mut().for_each(|lease| lease.has_failures &= claim.restores_order);
    if let Some(early) = claim.early.filter(|_| leases.len() < claim.lanes) {
        let room = early.lanes.min(claim.lanes - leases.len());
        leases.extend(early_lanes(tx, destination, EarlyRetries { lanes: room, ..early }, now).await?);
    }
    let token = fastrand::i64(..);
    leases.iter_mut().for_each(|lease| lease.token = token);
    tx.execute_each(
        "UPDATE lanes SET lease_token = ?3, due_at = ?4, lapses = ?5 WHERE destination = ?1 AND lane = ?2",
        leases.iter().map(|lease| params![destination, &lease.lane, token, now + claim.lease, lease.lapses]),
    )?;
    let is_full = leases.len() == claim.lanes;
    let next = async {
        let sql = "SELECT due_at FROM lanes WHERE destination = ?1 AND due_at IS NOT NULL ORDER BY due_at LIMIT 1";
        if is_full { Ok(Some(now)) } else { tx.first(sql, &params![destination]).await }
    };
    let ((), next) = try_join(load_deliveries(tx, destination, &mut leases, now), next).await?;
    if claim.restores_order {
        leases.iter_mut().for_each(|lease| lease.deliveries.sort_by_key(|delivery| delivery.id));
    }
    for delivery in leases.iter_mut().flat_map(|lease| &mut lease.deliveries) {
        delivery.topics = (claim.topics)(delivery);
    }
    judge_notices(tx, &mut leases).await?;
    mark_overtaken(tx, destination, &mut leases).await?;
    // Before the history is read, so that it has what the lock's last holder achieved.
    lock_twins(tx, destination, &mut leases, now + claim.lease).await?;
    let (peers, history) = try_join(peers(tx, &leases), history(tx, destination, &leases)).await?;
    for (delivery, peers) in leases.iter_mut().flat_map(|lease| &mut lease.deliveries).zip(peers) {
        delivery.peers = peers;
    }
    for (at, topic, accepted) in history {
        leases[at].history.insert(topic, accepted);
    }
    Ok(Claimed { leases, next_in: next.map(|due_at| due_at.abs() - now) })
}

async fn due_lanes(tx: &Tx, destination: &str, claim: &LeaseRequest, now: Millis) -> Result<Vec<Lease>, StoreError> {
    // Adding to `destination` keeps the planner on the primary key, away from this destination's whole backlog.
    const NEWEST: &str = "SELECT lane, owed_at FROM deliveries WHERE id > (SELECT max(id) FROM deliveries) - ?2
                          AND destination || '' = ?1 AND state = 'waiting' AND tries = 0 ORDER BY id DESC LIMIT 1";
    if claim.probe
        && let Some((lane, owed_at)) = tx.first::<(String, Millis)>(NEWEST, &params![destination, FRESH_WITHIN]).await?
    {
        // A lane that became due after that delivery was owed has had its probe.
        let sql = format!("{LANES} AND due_at <= ?2 AND lane = ?3 FOR UPDATE SKIP LOCKED");
        let fresh = tx.query(&sql, &params![destination, owed_at.min(now), &lane]).await?;
        if !fresh.is_empty() {
            return Ok(fresh);
        }
    }
    let usual = format!("{LANES} AND due_at BETWEEN 0 AND ?2 ORDER BY due_at LIMIT ?3 FOR UPDATE SKIP LOCKED");
    let mut leases: Vec<Lease> = tx.query(&usual, &params![destination, now, claim.lanes]).await?;
    if leases.len() < claim.lanes {
        // See `Priority::Low`.
        let low = format!("{LANES} AND due_at < 0 ORDER BY due_at DESC LIMIT ?2 FOR UPDATE SKIP LOCKED");
        leases.extend(tx.query(&low, &params![destination, claim.lanes - leases.len()]).await?);
    }
    Ok(leases)
}

async fn early_lanes(tx: &Tx, destination: &str, early: EarlyRetries, now: Millis) -> Result<Vec<Lease>, StoreError> {
    let sql = format!(
        "{LANES} AND failed_at < ?3 AND due_at + 0 > ?2 AND lease_token IS NULL
             AND (SELECT 1 FROM lanes WHERE destination = ?1 AND failed_at >= 0 ORDER BY failed_at LIMIT 1 OFFSET ?4) = 1
         ORDER BY failed_at LIMIT ?5 FOR UPDATE SKIP LOCKED"
    );
    tx.query(&sql, &params![destination, now, now - early.failed_before, early.least_backlog - 1, early.lanes]).await
}

/// Gives each lease the deliveries that are due, and where it asks for them the oldest that have failed.
async fn load_deliveries(tx: &Tx, destination: &str, leases: &mut [Lease], now: Millis) -> Result<(), StoreError> {
    const IN_LANE: &str = "d.destination = ?1 AND d.lane = ?2 AND d.state = 'waiting'";
    let select = &*DELIVERIES;
    let due = format!("{select} WHERE {IN_LANE} AND d.due_at <= ?3 ORDER BY d.due_at, d.id LIMIT ?5");
    let oldest = format!(
        "SELECT id FROM (SELECT id, failing_since FROM deliveries d WHERE {IN_LANE} ORDER BY due_at LIMIT ?3) AS front
         WHERE failing_since IS NOT NULL ORDER BY id LIMIT ?4"
    );
    let all = leases.iter().map(|lease| params![destination, &lease.lane, now, SMALL_BODY_BYTES, PER_LEASE]);
    let failing = leases.iter().filter(|lease| lease.has_failures);
    let failing = failing.map(|lease| params![destination, &lease.lane, OLDEST_WITHIN, PER_LEASE]);
    let due = tx.select_each(&due, all.collect::<Vec<_>>());
    let (due, oldest) = try_join(due, tx.select_each::<i64, 4>(&oldest, failing.collect::<Vec<_>>())).await?;
    leases.iter_mut().zip(due).for_each(|(lease, due)| lease.deliveries = due);

    let sql = format!("{select} WHERE d.id = ?1 AND d.destination || '' = ?2");
    let runs: Vec<_> = oldest.iter().flatten().map(|id| params![*id, destination, now, SMALL_BODY_BYTES]).collect();
    let mut failed = tx.select_each::<LeasedDelivery, 4>(&sql, runs).await?.into_iter();
    for (lease, ids) in leases.iter_mut().filter(|lease| lease.has_failures).zip(&oldest) {
        lease.deliveries.extend(failed.by_ref().take(ids.len()).flatten());
        lease.deliveries.sort_by_key(|delivery| delivery.id);
        lease.deliveries.dedup_by_key(|delivery| delivery.id);
    }
    Ok(())
}

async fn mark_overtaken(tx: &Tx, destination: &str, leases: &mut [Lease]) -> Result<(), StoreError> {
    let sql = "SELECT x.event FROM event_index x WHERE object = ?1 AND source = ?2 AND account = ?3 AND rank > ?4
                   AND (SELECT kind FROM events WHERE seq = x.event) IN ('customer.subscription.updated', 'customer.subscription.deleted')
                   AND (SELECT 1 FROM deliveries WHERE message = x.event AND destination || '' = ?5 LIMIT 1) = 1 LIMIT 1";
    let all = leases.iter_mut().flat_map(|lease| &mut lease.deliveries);
    let updates: Vec<_> = all.filter(|one| one.origin == Origin::CatchUp && !one.is_catching_up).collect();
    let runs = updates
        .iter()
        .map(|one| params![&one.object, &one.about.source, &one.about.account, one.position.rank, destination]);
    let later: Vec<Vec<i64>> = tx.select_each(sql, runs.collect::<Vec<_>>()).await?;
    updates.into_iter().zip(later).for_each(|(update, later)| update.is_overtaken = !later.is_empty());
    Ok(())
}

/// A topic's lock is a leased lane with no deliveries, so after a crash it is claimed and deleted like any other.
async fn lock_twins(tx: &Tx, destination: &str, leases: &mut [Lease], until: Millis) -> Result<(), StoreError> {
    let mut wanted = BTreeMap::new();
    for (at, lease) in leases.iter().enumerate() {
        let topics = lease.deliveries.iter().flat_map(|delivery| &delivery.topics);
        for topic in topics.filter(|topic| topic.kind == TopicKind::Twin) {
            wanted.entry(topic.name.clone()).or_insert(at);
        }
    }
    let sql = "INSERT INTO lanes (destination, lane, due_at, lease_token) VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT DO NOTHING RETURNING lane";
    let runs: Vec<_> = wanted.iter().map(|(topic, &at)| params![destination, topic, until, leases[at].token]).collect();
    for topic in tx.query_each::<String, 4>(sql, runs).await? {
        if let Some(&at) = wanted.get(&topic) {
            leases[at].locks.push(topic);
        }
    }
    Ok(())
}

/// For each delivery, in the order of the leases.
async fn peers(tx: &Tx, leases: &[Lease]) -> Result<Vec<Vec<Position>>, StoreError> {
    const OF_EVENT: &str = "SELECT rank, link FROM event_index
        WHERE object = ?1 AND source = ?2 AND account = ?3 AND rank >= ?4 ORDER BY rank DESC LIMIT ?5";
    // Revisions grow with `seq`, and a type begins with the kind of its object. With `=` PostgreSQL may walk the
    // primary key instead.
    const OF_FACT: &str = "SELECT revision, NULL FROM facts WHERE object BETWEEN ?1 AND ?1 AND source = ?2
        AND account = ?3 AND revision IS NOT NULL AND kind LIKE ?4
        ORDER BY object DESC, seq DESC LIMIT ?5";
    let deliveries = || leases.iter().flat_map(|lease| &lease.deliveries);
    let (facts, events): (Vec<_>, Vec<_>) = deliveries().partition(|one| one.message.is_fact());
    let patterns: Vec<_> =
        facts.iter().map(|one| format!("{}.%", one.about.kind.split('.').next().unwrap_or_default())).collect();
    let facts = facts
        .iter()
        .zip(&patterns)
        .map(|(one, kinds)| params![&one.object, &one.about.source, &one.about.account, kinds, PEERS]);
    let events =
        events.iter().map(|one| params![&one.object, &one.about.source, &one.about.account, one.position.rank, PEERS]);
    let (events, facts) = try_join(
        tx.select_each(OF_EVENT, events.collect::<Vec<_>>()),
        tx.select_each(OF_FACT, facts.collect::<Vec<_>>()),
    )
    .await?;
    let mut found = [events.into_iter(), facts.into_iter()];
    Ok(deliveries().filter_map(|one| found[usize::from(one.message.is_fact())].next()).collect())
}

/// What was accepted on each topic that bears on a lease, with the lease's index and the topic.
async fn history(tx: &Tx, destination: &str, leases: &[Lease]) -> Result<Vec<(usize, String, Accepted)>, StoreError> {
    let mut wanted: Vec<(usize, &str)> = Vec::new();
    for (at, lease) in leases.iter().enumerate() {
        wanted.extend(lease.deliveries.iter().flat_map(|delivery| &delivery.topics).map(|topic| (at, &*topic.name)));
    }
    let sql = "SELECT event, rank, link FROM accepted_events WHERE topic = ?1 AND destination = ?2";
    let runs: Vec<_> = wanted.iter().map(|&(_, topic)| params![topic, destination]).collect();
    let found: Vec<Vec<Accepted>> = tx.select_each(sql, runs).await?;
    let found = wanted.into_iter().zip(found);
    Ok(found.filter_map(|((at, topic), mut found)| Some((at, topic.to_owned(), found.pop()?))).collect())
}

/// Sets `notice` on the deliveries that are notices.
async fn judge_notices(tx: &Tx, leases: &mut [Lease]) -> Result<(), StoreError> {
    let deliveries = leases.iter_mut().flat_map(|lease| &mut lease.deliveries);
    let found: Vec<_> = deliveries.filter(|it| it.message.is_fact() && notices::is_notice(&it.about.kind)).collect();
    let facts: Vec<_> = found.iter().map(|delivery| delivery.message).collect();
    for (delivery, notice) in found.into_iter().zip(notices::judge(tx, &facts).await?) {
        delivery.notice = Some(notice);
    }
    Ok(())
}
