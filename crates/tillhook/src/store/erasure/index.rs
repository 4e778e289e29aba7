//! What leads from a word to the items that have it as a [clue](Item::clues), so that an erasure needn't read them all.
//!
//! The store's other indexes lead to most. The rest are filed here as digests, some time after they were stored: a cursor
//! walks each place, and what apply changes behind a cursor is queued. So an item is always ahead of a cursor, unapplied,
//! queued or filed, and it moves only in that order. Every write needs `Access::Exclusive`.
//!
//! A release that changes the clues or adds a kind of row deletes the cursors, and everything is filed again.

use std::{collections::BTreeSet, sync::Arc};

use super::item::{self, Item, ItemKey, Place};
use crate::{
    settings::Settings,
    store::{
        Store, StoreError,
        driver::{Access, Tx},
        event_index, personal,
        value::params,
    },
};

/// A step files this many items, so that Stripe's events wait only a few milliseconds for SQLite's writer.
const BATCH: usize = 64;
/// It files fewer once their text comes to this much.
const BATCH_BYTES: usize = 512 << 10;
/// How many entries of the queue are read at once. Each has the items of one transaction.
pub(super) const QUEUE_PAGE: usize = 16;

impl Store {
    /// Files the next few items, and tells whether there may be more.
    pub(crate) async fn index_next(&self) -> Result<bool, StoreError> {
        self.transact(Access::Exclusive, async |tx| {
            let cursors = cursors(&tx).await?;
            let mut keys = Vec::new();
            let mut taken = Vec::new();
            for (entry, queued) in queued_after(&tx, 0).await? {
                if keys.len() < BATCH {
                    keys.extend(queued.into_iter().filter(|key| key.seq() <= cursors[key.place() as usize]));
                    taken.push(entry);
                }
            }
            for place in Place::ALL {
                let room = BATCH.saturating_sub(keys.len());
                keys.extend(advance(&tx, place, cursors[place as usize], room).await?);
            }
            let mut rest = keys.split_off(BATCH.min(keys.len()));
            rest.extend(file(&tx, &keys, BATCH_BYTES).await?);
            // This comes first so that it gets a higher seq, and a search that is reading the queue still meets it.
            if !rest.is_empty() {
                tx.execute("INSERT INTO erasure_queue (items) VALUES (?1)", &params![&pack(&rest)])?;
            }
            tx.execute_each("DELETE FROM erasure_queue WHERE seq = ?1", taken.iter().map(|entry| params![*entry]))?;
            Ok(keys.len() == BATCH || !taken.is_empty() || !rest.is_empty())
        })
        .await
    }

    /// Whether anything waits that matters more than the index: an event, a timer, a rebuild or a delivery.
    pub(crate) async fn is_busy(&self, settings: Arc<Settings>) -> Result<bool, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let now = tx.now().await?;
            let ledger = "SELECT (SELECT min(event) FROM unapplied) IS NOT NULL
                              OR coalesce((SELECT min(wake_at) FROM ledger WHERE wake_at IS NOT NULL) <= ?1, FALSE)
                              OR (SELECT 1 FROM ledger_state WHERE stage <> 0 LIMIT 1) IS NOT NULL";
            let lanes = "SELECT 1 FROM destinations WHERE name = ?1 AND is_paused = 0
                         AND (SELECT due_at FROM lanes WHERE destination = ?1 AND due_at IS NOT NULL ORDER BY due_at LIMIT 1) <= ?2";
            let runs: Vec<_> = settings.destinations.iter().map(|one| params![&one.name, now]).collect();
            let behind: Vec<bool> = tx.query_each(lanes, runs).await?;
            Ok(!behind.is_empty() || tx.first::<bool>(ledger, &params![now]).await? == Some(true))
        })
        .await
    }
}

/// For each place, the seq up to which its items are filed or queued.
pub(super) async fn cursors(tx: &Tx) -> Result<[i64; Place::ALL.len()], StoreError> {
    let found: Vec<(i64, i64)> = tx.query("SELECT place, seq FROM erasure_cursors", &[]).await?;
    Ok(Place::ALL.map(|place| found.iter().find(|(at, _)| *at == place as i64).map_or(0, |(_, seq)| *seq)))
}

/// Moves a cursor past at most `limit` items, and gives them.
async fn advance(tx: &Tx, place: Place, from: i64, limit: usize) -> Result<Vec<ItemKey>, StoreError> {
    let keys = if limit == 0 { Vec::new() } else { place.keys_after(tx, from, limit).await? };
    if let Some(last) = keys.last() {
        tx.execute(
            "INSERT INTO erasure_cursors (place, seq) VALUES (?1, ?2) ON CONFLICT (place) DO UPDATE SET seq = excluded.seq",
            &params![place as i64, last.seq()],
        )?;
    }
    Ok(keys)
}

/// Queues the events that apply takes in or the rows that it changes, as one entry, and only if the cursor has passed any.
/// An event may be behind it because it committed late, or because it has a new body.
pub(in crate::store) fn queue(tx: &Tx, place: Place, seqs: impl Iterator<Item = i64>) -> Result<(), StoreError> {
    let keys: Vec<_> = seqs.map(|seq| place.key(seq)).collect();
    let Some(first) = keys.iter().min() else { return Ok(()) };
    tx.execute(
        "INSERT INTO erasure_queue (items) SELECT ?1 FROM erasure_cursors WHERE place = ?2 AND seq >= ?3",
        &params![&pack(&keys), place as i64, first.seq()],
    )
}

fn pack(keys: &[ItemKey]) -> Vec<u8> {
    keys.iter().flat_map(|key| key.0.to_le_bytes()).collect()
}

/// The next entries of the queue, each with its seq.
pub(super) async fn queued_after(tx: &Tx, after: i64) -> Result<Vec<(i64, Vec<ItemKey>)>, StoreError> {
    let sql = "SELECT seq, items FROM erasure_queue WHERE seq > ?1 ORDER BY seq LIMIT ?2";
    let entries: Vec<(i64, Vec<u8>)> = tx.query(sql, &params![after, QUEUE_PAGE]).await?;
    let unpack =
        |packed: &[u8]| packed.as_chunks::<8>().0.iter().map(|key| ItemKey(i64::from_le_bytes(*key))).collect();
    Ok(entries.iter().map(|(seq, packed)| (*seq, unpack(packed))).collect())
}

/// The next of the events up to `until` that apply has yet to take in.
pub(super) async fn unapplied(tx: &Tx, after: i64, until: i64, limit: usize) -> Result<Vec<ItemKey>, StoreError> {
    let [unapplied, parked] = ["unapplied", "parked"].map(|table| {
        format!("SELECT event FROM (SELECT event FROM {table} WHERE event > ?1 AND event <= ?2 ORDER BY event LIMIT ?3) AS next")
    });
    let sql = format!("{unapplied} UNION ALL {parked} ORDER BY 1 LIMIT ?3");
    let seqs: Vec<i64> = tx.query(&sql, &params![after, until, limit]).await?;
    Ok(seqs.into_iter().map(|seq| Place::Events.key(seq)).collect())
}

/// Files items again that have just been rewritten or deleted, so that no digest outlasts its word.
pub(in crate::store) async fn refresh(tx: &Tx, keys: Vec<ItemKey>) -> Result<(), StoreError> {
    file(tx, &keys, usize::MAX).await?;
    // SQLite gives the seq of a deleted last row to the next, and so does a copy.
    for place in keys.iter().map(|key| key.place()).collect::<BTreeSet<_>>() {
        let last = place.last_seq();
        let sql = format!("UPDATE erasure_cursors SET seq = {last} WHERE place = ?1 AND seq > {last}");
        tx.execute(&sql, &params![place as i64])?;
    }
    Ok(())
}

/// Replaces the entries of items until their text comes to `max_bytes`, and gives the items that are left.
async fn file(tx: &Tx, keys: &[ItemKey], max_bytes: usize) -> Result<Vec<ItemKey>, StoreError> {
    let mut keys = keys.to_vec();
    keys.sort_unstable();
    keys.dedup();
    let items = item::load(tx, &keys).await?;
    let mut clues = Vec::new();
    let mut rest = Vec::new();
    let mut bytes = 0;
    for item in &items {
        if bytes >= max_bytes {
            rest.push(item.key());
            continue;
        }
        let text = item.text(tx).await?;
        bytes += text.len();
        clues.extend(item.clues(&text).into_iter().map(|word| (item, word)));
    }
    let clues = not_indexed_elsewhere(tx, clues).await?;

    keys.retain(|key| !rest.contains(key));
    tx.execute_each("DELETE FROM erasure_index WHERE item = ?1", keys.iter().map(|key| params![key.0]))?;
    let by_item = clues.chunk_by(|(one, _), (next, _)| one.key() == next.key());
    let numbered = by_item.flat_map(|clues| clues.iter().enumerate());
    tx.execute_each(
        "INSERT INTO erasure_index (item, number, digest) VALUES (?1, ?2, ?3)",
        numbered.map(|(number, (item, word))| params![item.key().0, number, digest(item.source(), word)]),
    )?;
    Ok(rest)
}

/// The clues by which [`look_up`] wouldn't find their items without an entry.
async fn not_indexed_elsewhere<'a>(
    tx: &Tx,
    mut clues: Vec<(&'a Item, String)>,
) -> Result<Vec<(&'a Item, String)>, StoreError> {
    let mut runs = Vec::new();
    for (item, word) in &clues {
        if let Item::Message(body) = item {
            runs.push(params![word, body.key.0]);
        }
    }
    let sql = format!("SELECT 1 WHERE {}", event_index::names("?1", "?2"));
    let mut named = tx.select_each::<bool, 2>(&sql, runs).await?.into_iter();
    clues.retain(|(item, word)| match item {
        Item::Message(_) => named.next().is_none_or(|found| found.is_empty()),
        Item::Reply(reply) => *word != reply.object,
        Item::Row(row) => *word != row.key.id && Some(word) != row.customer.as_ref(),
    });
    Ok(clues)
}

/// The filed items that have one of the words as a clue, and a few others. An index gives at most `limit` for a word.
pub(super) async fn look_up(tx: &Tx, source: &str, words: &[String], limit: usize) -> Result<Vec<ItemKey>, StoreError> {
    let runs: Vec<_> = words.iter().map(|word| params![digest(source, word), limit]).collect();
    let mut keys: Vec<ItemKey> =
        tx.query_each("SELECT item FROM erasure_index WHERE digest = ?1 LIMIT ?2", runs).await?;
    keys.extend(personal::naming(tx, words, limit).await?.into_iter().flatten().map(ItemKey::from));
    for (place, sql) in [
        (Place::Replies, "SELECT seq FROM stripe_replies WHERE object = ?1 LIMIT ?2"),
        (
            Place::Ledger,
            "SELECT seq FROM ledger WHERE id = ?1 UNION ALL SELECT seq FROM ledger WHERE customer = ?1 LIMIT ?2",
        ),
    ] {
        let runs: Vec<_> = words.iter().map(|word| params![word, limit]).collect();
        let seqs: Vec<i64> = tx.query_each(sql, runs).await?;
        keys.extend(seqs.into_iter().map(|seq| place.key(seq)));
    }
    Ok(keys)
}

/// So short that many words share it. A chance match only has a search read one more item.
fn digest(source: &str, word: &str) -> i64 {
    personal::digest(source, word).first_chunk().map_or(0, |start| i32::from_be_bytes(*start).into())
}

/// About how many items are yet to be filed. Only the front of the queue is counted.
pub(in crate::store) async fn backlog(tx: &Tx) -> Result<i64, StoreError> {
    let sql = format!(
        "SELECT {} - (SELECT CAST(coalesce(sum(seq), 0) AS BIGINT) FROM erasure_cursors)
             + (SELECT coalesce(sum(bytes), 0) / 8 FROM
                 (SELECT length(items) AS bytes FROM erasure_queue ORDER BY seq LIMIT 1000) AS front)",
        Place::ALL.map(Place::last_seq).join(" + ")
    );
    Ok(tx.first(&sql, &[]).await?.unwrap_or(0))
}
