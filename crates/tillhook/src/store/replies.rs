//! Stripe's replies, which are kept like events so that a rebuild can read them again.

use tillhook_core::ledger::Observation;

use super::{
    StoreError, codec,
    driver::Tx,
    erasure::{index, item::Place},
    value::{from_columns, params},
    work::{MAX_BATCH_BYTES, NewReply},
};
use crate::clock::Millis;

pub(super) struct StoredReply {
    pub seq: i64,
    pub received_at: Millis,
    pub source: String,
    pub account: Option<String>,
    /// The id that was asked about.
    pub object: String,
    question: String,
    second: i64,
    packed: Vec<u8>,
}
from_columns!(StoredReply: seq, received_at, source, account, object, question, second, packed);

impl StoredReply {
    /// A damaged body reads as empty.
    pub fn body(&self) -> Vec<u8> {
        codec::unpack(&self.packed).unwrap_or_default()
    }

    /// `None` if only a later release knows the question.
    pub fn observation(&self) -> Option<Observation> {
        Some(Observation::reply(&self.question.parse().ok()?, self.second, &self.body()))
    }
}

pub(super) fn keep(tx: &Tx, replies: &[&NewReply], now: Millis) -> Result<(), StoreError> {
    let answers = replies.iter().filter_map(|reply| Some((reply, reply.answer.as_ref()?)));
    let rows: Vec<_> = answers.map(|(reply, answer)| (reply, answer, answer.read.to_string(), reply.owner())).collect();
    tx.execute_each(
        "INSERT INTO stripe_replies (received_at, second, source, account, question, object, owner, body)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
        rows.iter().map(|(reply, answer, question, owner)| {
            let account = reply.account.as_deref().unwrap_or_default();
            params![now, answer.second, &reply.source, account, question, answer.read.object(), owner, &answer.packed]
        }),
    )
}

const REPLIES: &str =
    "SELECT seq, received_at, source, nullif(account, ''), object, question, second, body FROM stripe_replies";

/// The replies with these seqs.
pub(super) async fn numbered(tx: &Tx, seqs: &[i64]) -> Result<Vec<StoredReply>, StoreError> {
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    tx.query_each(&format!("{REPLIES} WHERE seq = ?1"), runs).await
}

/// The next replies, oldest first: at most `limit`, and fewer if they are large.
pub(super) async fn after(tx: &Tx, seq: i64, limit: usize) -> Result<Vec<StoredReply>, StoreError> {
    let sql = format!("{REPLIES} WHERE seq > ?1 ORDER BY seq LIMIT ?2");
    let mut replies: Vec<StoredReply> = tx.query(&sql, &params![seq, limit]).await?;
    let mut bytes = 0;
    replies.retain(|reply| {
        let has_room = bytes < MAX_BATCH_BYTES;
        bytes = bytes.saturating_add(codec::unpacked_len(&reply.packed));
        has_room
    });
    Ok(replies)
}

pub(super) async fn delete(tx: &Tx, seqs: &[i64]) -> Result<(), StoreError> {
    tx.execute_each("DELETE FROM stripe_replies WHERE seq = ?1", seqs.iter().map(|seq| params![*seq]))?;
    index::refresh(tx, seqs.iter().map(|seq| Place::Replies.key(*seq)).collect()).await
}

/// Deletes a source's replies that are about any of the ids, or belong to one.
pub(super) async fn delete_about(tx: &Tx, source: &str, ids: &[String]) -> Result<(), StoreError> {
    let sql = "SELECT seq FROM stripe_replies WHERE object = ?1 AND source = ?2
               UNION ALL SELECT seq FROM stripe_replies WHERE owner = ?1 AND source = ?2";
    let mut seqs: Vec<i64> = tx.query_each(sql, ids.iter().map(|id| params![id, source]).collect::<Vec<_>>()).await?;
    seqs.sort_unstable();
    seqs.dedup();
    delete(tx, &seqs).await
}
