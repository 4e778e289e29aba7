//! The rows that hold personal data, as pruning and erasing see them. Every write needs `Access::Exclusive`.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use tillhook_core::ledger::{Key, Kind, Ledger, Scope};

use super::{
    MessageKey, StoreError,
    apply::{KNOWN_KIND, SMALL_BODY_BYTES, packed_body},
    codec,
    driver::Tx,
    erasure::{index, item::Place},
    event_index::named_by,
    query::ledger::LookUp,
    value::{FromRow, Row, from_columns, params},
    withheld,
};
use crate::{DeliveryState, clock::Millis};

/// An event or a fact that still has its body.
pub(crate) struct Body {
    pub key: MessageKey,
    pub id: String,
    pub source: String,
    /// Only a small one is loaded with its row, which bounds a batch's memory.
    packed: Option<Vec<u8>>,
}
from_columns!(Body: key, id, source, packed);

impl Body {
    /// A damaged body reads as empty.
    pub async fn unpack(&self, tx: &Tx) -> Result<Vec<u8>, StoreError> {
        let large = if self.packed.is_none() { packed_body(tx, self.key).await? } else { None };
        Ok(self.packed.as_ref().or(large.as_ref()).and_then(|packed| codec::unpack(packed).ok()).unwrap_or_default())
    }
}

/// The two tables of messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MessageTable {
    Events,
    Facts,
}

impl MessageTable {
    pub const ALL: [Self; 2] = [Self::Events, Self::Facts];

    pub fn key(self, seq: i64) -> MessageKey {
        if self == Self::Facts { MessageKey::fact(seq) } else { MessageKey::event(seq) }
    }

    fn name(self) -> &'static str {
        if self == Self::Facts { "facts" } else { "events" }
    }

    /// The start of a query for [`Body`]s, up to the name of the column with their seq.
    fn bodies(self) -> (String, &'static str) {
        let small = format!("id, source, CASE WHEN length(body) <= {SMALL_BODY_BYTES} THEN body END");
        match self {
            Self::Events => (format!("SELECT seq, {small} FROM bodies JOIN events ON seq = event WHERE"), "event"),
            Self::Facts => (format!("SELECT -seq, {small} FROM facts WHERE body IS NOT NULL AND"), "seq"),
        }
    }
}

pub(crate) async fn bodies(tx: &Tx, keys: &[MessageKey]) -> Result<Vec<Body>, StoreError> {
    let mut found = Vec::new();
    for table in MessageTable::ALL {
        let (select, seq) = table.bodies();
        let keys = keys.iter().filter(|key| key.is_fact() == (table == MessageTable::Facts));
        let runs: Vec<_> = keys.map(|key| params![key.0.abs()]).collect();
        found.extend(tx.query_each::<Body, 1>(&format!("{select} {seq} = ?1"), runs).await?);
    }
    Ok(found)
}

/// Replaces a packed body, or deletes it.
pub(crate) async fn write_bodies(tx: &Tx, bodies: &[(MessageKey, Option<Vec<u8>>)]) -> Result<(), StoreError> {
    let of = |facts: bool| bodies.iter().filter(move |(key, _)| key.is_fact() == facts);
    tx.execute_each(
        "UPDATE facts SET body = ?2 WHERE seq = ?1",
        of(true).map(|(key, body)| params![-key.0, body.as_deref()]),
    )?;
    tx.execute_each(
        "UPDATE bodies SET body = ?2 WHERE event = ?1",
        of(false).filter_map(|(key, body)| Some(params![key.0, body.as_ref()?])),
    )?;
    let deleted = of(false).filter(|(_, body)| body.is_none());
    tx.execute_each("DELETE FROM bodies WHERE event = ?1", deleted.map(|(key, _)| params![key.0]))?;
    index::refresh(tx, bodies.iter().map(|(key, _)| (*key).into()).collect()).await
}

pub(crate) fn drop_terms(tx: &Tx, terms: &[(String, MessageKey)]) -> Result<(), StoreError> {
    let runs = terms.iter().map(|(term, key)| params![term, key.0]);
    tx.execute_each("DELETE FROM search_terms WHERE term = ?1 AND event = ?2", runs)
}

pub(crate) async fn has_term(tx: &Tx, term: &str, key: MessageKey) -> Result<bool, StoreError> {
    let sql = "SELECT event FROM search_terms WHERE term = ?1 AND event = ?2";
    Ok(tx.first::<i64>(sql, &params![term, key.0]).await?.is_some())
}

/// What has been done with a message, and what is left.
pub(crate) struct Outstanding {
    pub deliveries: Vec<(i64, DeliveryState)>,
    /// Whether it is yet to be applied, or may soon turn out to be ours.
    is_unapplied: bool,
}

impl Outstanding {
    /// How many of its deliveries are waiting or dead.
    pub fn unfinished(&self) -> usize {
        self.deliveries
            .iter()
            .filter(|(_, state)| matches!(state, DeliveryState::Waiting | DeliveryState::Dead))
            .count()
    }

    pub fn needs_body(&self) -> bool {
        self.is_unapplied || self.unfinished() > 0
    }
}

/// Finds the event `?1` if the ledger has yet to take it in.
const UNAPPLIED: &str =
    "SELECT event FROM unapplied WHERE event = ?1 UNION ALL SELECT event FROM parked WHERE event = ?1
                         UNION ALL SELECT event FROM deferred_events WHERE event = ?1";

/// Those of the events that are [held](hold), or that the ledger has yet to take in.
pub(super) async fn held_or_unapplied(tx: &Tx, keys: &[MessageKey]) -> Result<Vec<MessageKey>, StoreError> {
    let sql = format!("{UNAPPLIED} UNION ALL SELECT message FROM prune_queue WHERE message = ?1");
    tx.query_each(&sql, keys.iter().map(|key| params![key.0]).collect::<Vec<_>>()).await
}

pub(crate) async fn work(tx: &Tx, keys: &[MessageKey]) -> Result<BTreeMap<MessageKey, Outstanding>, StoreError> {
    let runs: Vec<_> = keys.iter().map(|key| params![key.0]).collect();
    let deliveries = tx.select_each("SELECT id, state FROM deliveries WHERE message = ?1", runs).await?;
    let sql = format!("{UNAPPLIED} UNION ALL SELECT event FROM withheld_events WHERE event = ?1 AND withheld_at > ?2");
    let recent = tx.clock.millis() - withheld::BODY_KEPT_FOR;
    let runs: Vec<_> = keys.iter().map(|key| params![key.0, recent]).collect();
    let unapplied: Vec<Vec<bool>> = tx.select_each(&sql, runs).await?;
    let work = deliveries
        .into_iter()
        .zip(unapplied)
        .map(|(deliveries, it)| Outstanding { deliveries, is_unapplied: !it.is_empty() });
    Ok(keys.iter().copied().zip(work).collect())
}

/// Blanks what apps answered to these messages.
pub(crate) fn drop_replies<'a>(tx: &Tx, work: impl Iterator<Item = &'a Outstanding>) -> Result<(), StoreError> {
    let runs: Vec<_> = work.flat_map(|work| &work.deliveries).map(|(id, _)| params![*id]).collect();
    tx.execute_each("UPDATE deliveries SET note = '' WHERE id = ?1 AND state = 'done' AND note <> ''", runs.clone())?;
    tx.execute_each("UPDATE failed_attempts SET reply = '' WHERE delivery = ?1 AND reply <> ''", runs)
}

/// Holds the messages that still need their bodies, and releases the others.
pub(crate) fn hold(tx: &Tx, work: &BTreeMap<MessageKey, Outstanding>) -> Result<(), StoreError> {
    let those = |held| work.iter().filter(move |(_, work)| work.needs_body() == held).map(|(key, _)| params![key.0]);
    tx.execute_each("INSERT INTO prune_queue (message) VALUES (?1) ON CONFLICT DO NOTHING", those(true))?;
    tx.execute_each("DELETE FROM prune_queue WHERE message = ?1", those(false))
}

pub(crate) async fn held_after(tx: &Tx, after: MessageKey, limit: usize) -> Result<Vec<MessageKey>, StoreError> {
    tx.query("SELECT message FROM prune_queue WHERE message > ?1 ORDER BY message LIMIT ?2", &params![after.0, limit])
        .await
}

/// The last seq that pruning has dealt with.
pub(crate) async fn pruned_to(tx: &Tx, table: MessageTable) -> Result<i64, StoreError> {
    Ok(tx.first("SELECT seq FROM prune_cursors WHERE name = ?1", &params![table.name()]).await?.unwrap_or(0))
}

pub(crate) fn set_pruned_to(tx: &Tx, table: MessageTable, seq: i64) -> Result<(), StoreError> {
    let sql =
        "INSERT INTO prune_cursors (name, seq) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET seq = excluded.seq";
    tx.execute(sql, &params![table.name(), seq])
}

/// The next seqs, each with the time when its message was stored.
pub(crate) async fn ages(
    tx: &Tx,
    table: MessageTable,
    after: i64,
    limit: usize,
) -> Result<Vec<(i64, Millis)>, StoreError> {
    let sql = match table {
        MessageTable::Events => "SELECT seq, received_at FROM events WHERE seq > ?1 ORDER BY seq LIMIT ?2",
        MessageTable::Facts => "SELECT seq, recorded_at FROM facts WHERE seq > ?1 ORDER BY seq LIMIT ?2",
    };
    tx.query(sql, &params![after, limit]).await
}

/// Whether each id is named by an event after `seq`, or by a reply from Stripe that is still kept.
pub(crate) async fn named_after(tx: &Tx, ids: Vec<&str>, seq: i64) -> Result<Vec<bool>, StoreError> {
    let sql = format!(
        "SELECT 1 FROM ({}) named WHERE message + 0 > ?2 UNION ALL SELECT 1 FROM stripe_replies WHERE object = ?1
         UNION ALL SELECT 1 FROM stripe_replies WHERE owner = ?1 LIMIT 1",
        named_by("?1")
    );
    let runs: Vec<_> = ids.into_iter().map(|id| params![id, seq]).collect();
    Ok(tx.select_each::<bool, 2>(&sql, runs).await?.iter().map(|found| !found.is_empty()).collect())
}

/// For each id, up to `limit` of the applied events and the facts that name it, in any source.
pub(crate) async fn naming(tx: &Tx, ids: &[String], limit: usize) -> Result<Vec<Vec<MessageKey>>, StoreError> {
    let runs: Vec<_> = ids.iter().map(|id| params![id, limit]).collect();
    tx.select_each(&format!("{} LIMIT ?2", named_by("?1")), runs).await
}

pub(crate) struct LedgerRow {
    pub seq: i64,
    pub key: Key,
    pub source: String,
    pub account: String,
    pub customer: Option<String>,
    pub parent: Option<String>,
    pub status: Option<String>,
    pub wake_at: Option<Millis>,
    pub state: Vec<u8>,
}

impl FromRow for LedgerRow {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let (seq, key, source, account) = row.take()?;
        let (customer, parent, status, wake_at) = row.take()?;
        let state = codec::unpack_state(&row.take::<Vec<u8>>()?);
        Ok(Self { seq, key, source, account, customer, parent, status, wake_at, state })
    }
}

impl LedgerRow {
    /// What the row shows by itself.
    pub fn view<T>(&self, view: LookUp<T>) -> Option<T> {
        let mut ledger = Ledger::new(Scope { source: self.source.clone(), account: None, livemode: false });
        ledger.load(self.key.clone(), Some(&self.state)).ok()?;
        // Access is asked for by a customer's id or a reference, so it needs both rows.
        ledger.load(Key::new(Kind::Reference, &self.key.id), None).ok()?;
        view(&ledger, &self.key.id).ok()?
    }
}

const LEDGER_ROWS: &str = "SELECT seq, kind, id, source, account, customer, parent, status, wake_at, state FROM ledger";

/// The rows with these ids, in any source.
pub(crate) async fn ledger_rows(tx: &Tx, ids: &[String]) -> Result<Vec<LedgerRow>, StoreError> {
    let runs: Vec<_> = ids.iter().map(|id| params![id]).collect();
    tx.query_each(&format!("{LEDGER_ROWS} WHERE id = ?1 AND {}", *KNOWN_KIND), runs).await
}

/// The ids of the orders, subscriptions and other rows of the customers among `ids`. A user may be
/// other customers too, and so isn't theirs.
pub(crate) async fn owned_by(tx: &Tx, source: &str, ids: &[String]) -> Result<Vec<String>, StoreError> {
    let runs: Vec<_> = ids.iter().map(|id| params![id, source]).collect();
    tx.query_each("SELECT id FROM ledger WHERE customer = ?1 AND source || '' = ?2 AND kind <> 'reference'", runs).await
}

/// The rows with these seqs.
pub(crate) async fn ledger_numbered(tx: &Tx, seqs: &[i64]) -> Result<Vec<LedgerRow>, StoreError> {
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    tx.query_each(&format!("{LEDGER_ROWS} WHERE seq = ?1 AND {}", *KNOWN_KIND), runs).await
}

pub(crate) async fn write_states(tx: &Tx, rows: &[LedgerRow]) -> Result<(), StoreError> {
    let states = rows.iter().map(|row| codec::pack_state(&row.state)).collect::<Result<Vec<_>, _>>()?;
    let runs = rows.iter().zip(&states).map(|(row, state)| params![row.seq, state]);
    tx.execute_each("UPDATE ledger SET state = ?2 WHERE seq = ?1", runs)?;
    index::refresh(tx, rows.iter().map(|row| Place::Ledger.key(row.seq)).collect()).await
}

pub(crate) async fn drop_rows(tx: &Tx, rows: &[LedgerRow]) -> Result<(), StoreError> {
    tx.execute_each("DELETE FROM ledger WHERE seq = ?1", rows.iter().map(|row| params![row.seq]))?;
    index::refresh(tx, rows.iter().map(|row| Place::Ledger.key(row.seq)).collect()).await
}

/// What is remembered of an erased id or address.
#[derive(Clone, Copy)]
pub(crate) struct Tombstone {
    pub named: bool,
    pub erased_at: Millis,
}
from_columns!(Tombstone: named, erased_at);

pub(super) fn digest(source: &str, word: &str) -> Vec<u8> {
    Sha256::new().chain_update(source).chain_update([0]).chain_update(word).finalize()[..16].to_vec()
}

/// The tombstone of each pair of a source and a word.
pub(crate) async fn tombstones(tx: &Tx, words: Vec<(&str, &str)>) -> Result<Vec<Option<Tombstone>>, StoreError> {
    let digests: Vec<_> = words.into_iter().map(|(source, word)| digest(source, word)).collect();
    let runs: Vec<_> = digests.iter().map(|digest| params![digest]).collect();
    let found: Vec<Vec<Tombstone>> =
        tx.select_each("SELECT named, erased_at FROM tombstones WHERE digest = ?1", runs).await?;
    Ok(found.into_iter().map(|mut found| found.pop()).collect())
}

/// Writes tombstones for distinct words, of which `named` may be one.
pub(crate) fn bury(tx: &Tx, source: &str, words: &[String], named: Option<&str>) -> Result<(), StoreError> {
    let digests: Vec<_> = words.iter().map(|word| (digest(source, word), named == Some(word))).collect();
    tx.execute_each(
        "INSERT INTO tombstones (digest, named, erased_at) VALUES (?1, ?2, ?3) ON CONFLICT (digest) DO UPDATE SET
             named = CASE WHEN tombstones.named = 1 THEN 1 ELSE excluded.named END, erased_at = excluded.erased_at",
        digests.iter().map(|(digest, named)| params![digest, *named, tx.clock.millis()]),
    )?;
    tx.execute("UPDATE sources SET has_erased = 1 WHERE name = ?1 AND has_erased = 0", &params![source])
}

/// Every search term with an e-mail address that `json` can have given, under any reference keys.
pub(crate) fn address_terms(json: &[u8]) -> BTreeSet<String> {
    let mut terms = BTreeSet::new();
    let mut rest = json;
    while let Some(start) = rest.iter().position(|&byte| byte == b'"') {
        let mut strings = serde_json::Deserializer::from_slice(&rest[start..]).into_iter::<String>();
        let text = strings.next().and_then(Result::ok);
        rest = &rest[start + strings.byte_offset().max(1)..];
        if let Some(text) = text.filter(|text| is_email(text)) {
            terms.extend([text.trim().to_lowercase(), text.trim().to_owned(), text]);
        }
    }
    terms
}

pub(crate) fn is_email(word: &str) -> bool {
    word.contains('@')
}
