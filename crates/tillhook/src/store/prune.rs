//! Pruning's transactions. Personal data goes once it is older than `keep_bodies`, and ids and states stay.
//!
//! One cursor walks the events and one the facts. A message that still has work is held, and only those are revisited.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tillhook_core::{
    envelope::Envelope,
    fact::Fact,
    ledger::{self, Kind, Ledger, Observation, Rules},
};

use super::{
    MessageKey, Store, StoreError,
    driver::{Access, Tx},
    personal::{self, LedgerRow, MessageTable, address_terms, is_email},
    replies, rules, table_changes,
    value::params,
    work,
};
use crate::{
    clock::{Millis, millis},
    settings::Settings,
};

/// Small enough that Stripe's events wait only a few milliseconds for SQLite's writer.
pub(crate) const BATCH: usize = 128;
/// In PostgreSQL a gap in the events' seqs may be one that is yet to commit, but not for this long.
const GAP_CLOSES: Millis = 30_000;
/// A timer that is further off than this is a deadline or the end of a period, and no wait for a related event.
const LONGEST_WAIT: Millis = 600_000;
/// The slowest payment method has settled by then, so a `pending` order is no longer unfinished work.
const LONGEST_PENDING: Duration = Duration::from_secs(30 * 86_400);

/// What one transaction did.
pub(crate) struct Pruned {
    pub bodies: u64,
    pub has_more: bool,
}

impl Store {
    /// Prunes those of a batch of held messages whose work is done. Gives the number of bodies removed, and the key to go
    /// on from.
    pub(crate) async fn prune_held(
        &self,
        after: MessageKey,
        settings: Arc<Settings>,
    ) -> Result<(u64, Option<MessageKey>), StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            let keys = personal::held_after(&tx, after, BATCH).await?;
            Ok((prune(&tx, &keys, &settings).await?, keys.get(BATCH - 1).copied()))
        })
        .await
    }

    /// Prunes a batch of the events or facts that have come of age.
    pub(crate) async fn prune_aged(&self, table: MessageTable, settings: Arc<Settings>) -> Result<Pruned, StoreError> {
        let is_shared = self.is_shared();
        self.transact(Access::Exclusive, async move |tx| prune_next(&tx, table, &settings, is_shared).await).await
    }

    /// Deletes a batch of Stripe's replies that have come of age.
    pub(crate) async fn prune_replies(&self, settings: Arc<Settings>) -> Result<Pruned, StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            let aged_until = tx.now().await? - millis(settings.keep_bodies);
            let mut aged = replies::after(&tx, 0, BATCH).await?;
            aged.retain(|reply| reply.received_at <= aged_until);
            replies::delete(&tx, &aged.iter().map(|reply| reply.seq).collect::<Vec<_>>()).await?;
            let keys = aged.iter().filter_map(|reply| reply.observation()).flat_map(|observation| observation.keys());
            let ids: BTreeSet<_> = keys.map(|key| key.id).collect();
            prune_ledger(&tx, ids.into_iter().collect(), &settings).await?;
            Ok(Pruned { bodies: aged.len() as u64, has_more: !aged.is_empty() })
        })
        .await
    }
}

/// Moves a cursor on by one batch.
async fn prune_next(tx: &Tx, table: MessageTable, settings: &Settings, shared: bool) -> Result<Pruned, StoreError> {
    let now = tx.now().await?;
    let mut last = personal::pruned_to(tx, table).await?;
    let mut keys = Vec::new();
    for (seq, stored_at) in personal::ages(tx, table, last, BATCH).await? {
        let may_skip_one = shared && table == MessageTable::Events && seq != last + 1 && now - stored_at < GAP_CLOSES;
        if now - stored_at < millis(settings.keep_bodies) || may_skip_one {
            break;
        }
        last = seq;
        keys.push(table.key(seq));
    }
    if !keys.is_empty() {
        personal::set_pruned_to(tx, table, last)?;
    }
    Ok(Pruned { bodies: prune(tx, &keys, settings).await?, has_more: keys.len() == BATCH })
}

/// Prunes the messages that have no work left, and holds the others.
async fn prune(tx: &Tx, keys: &[MessageKey], settings: &Settings) -> Result<u64, StoreError> {
    let mut work = personal::work(tx, keys).await?;
    personal::hold(tx, &work)?;
    work.retain(|_, work| !work.needs_body());
    personal::drop_replies(tx, work.values())?;
    let mut aged = Vec::new();
    for body in personal::bodies(tx, &work.into_keys().collect::<Vec<_>>()).await? {
        let json = body.unpack(tx).await?;
        let mut ids = words(body.key, &json, &settings.rules);
        ids.retain(|word| !is_email(word));
        aged.push(Aged { key: body.key, ids, emails: address_terms(&json) });
    }
    hold_for_timers(tx, &mut aged).await?;
    let emails: Vec<_> = aged.iter().flat_map(|one| one.emails.iter().map(|email| (email.clone(), one.key))).collect();
    personal::drop_terms(tx, &emails)?;
    personal::write_bodies(tx, &aged.iter().map(|one| (one.key, None)).collect::<Vec<_>>()).await?;
    prune_ledger(tx, ids_of(&aged), settings).await?;
    Ok(aged.len() as u64)
}

/// A message that has come of age, with the words that it is filed under.
struct Aged {
    key: MessageKey,
    ids: Vec<String>,
    emails: BTreeSet<String>,
}

fn ids_of(aged: &[Aged]) -> Vec<String> {
    aged.iter().flat_map(|one| &one.ids).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Holds the messages of rows that are still waiting. Such a row can't be pruned yet, and only a body leads back to it.
async fn hold_for_timers(tx: &Tx, aged: &mut Vec<Aged>) -> Result<(), StoreError> {
    let soon = tx.now().await? + LONGEST_WAIT;
    let ids = ids_of(aged);
    let runs: Vec<_> = ids.iter().map(|id| params![id, soon]).collect();
    let waiting: Vec<String> = tx.query_each("SELECT id FROM ledger WHERE id = ?1 AND wake_at + 0 <= ?2", runs).await?;
    let held = aged.extract_if(.., |one| one.ids.iter().any(|id| waiting.contains(id)));
    let sql = "INSERT INTO prune_queue (message) VALUES (?1) ON CONFLICT DO NOTHING";
    tx.execute_each(sql, held.map(|one| params![one.key.0]).collect::<Vec<_>>())
}

/// Scrubs each finished row along with the last event or reply that names it.
async fn prune_ledger(tx: &Tx, ids: Vec<String>, settings: &Settings) -> Result<(), StoreError> {
    let is_finished = |row: &LedgerRow| match (row.key.kind, row.status.as_deref()) {
        (Kind::Subscription, status) => matches!(status, None | Some("canceled" | "incomplete_expired")),
        // Other rules may yet look for a subscriber's reference in their metadata.
        (Kind::Customer, _) => row.view(Ledger::access).is_none_or(|access| !access.active),
        // The fact that it is yet to give needs the address.
        (_, status) => row.wake_at.is_none() && (status != Some("pending") || settings.keep_bodies >= LONGEST_PENDING),
    };
    if ids.is_empty() {
        return Ok(());
    }
    let rules = rules::in_force(tx, &settings.rules).await?;
    let rows = personal::ledger_rows(tx, &ids).await?;
    let mut rows: Vec<_> = rows.into_iter().filter(is_finished).filter_map(|row| scrubbed(row, &rules)).collect();
    if !rows.is_empty() {
        let pruned_to = personal::pruned_to(tx, MessageTable::Events).await?;
        let ids = rows.iter().map(|row| row.key.id.as_str()).collect();
        let mut named_later = personal::named_after(tx, ids, pruned_to).await?.into_iter();
        rows.retain(|_| named_later.next() == Some(false));
    }
    table_changes::note_rewritten(tx, &rows).await?;
    personal::write_states(tx, &rows).await
}

/// The row without its personal data, if it had any.
fn scrubbed(row: LedgerRow, rules: &Rules) -> Option<LedgerRow> {
    let state = ledger::scrub(&row.key, &row.state, rules).ok().filter(|state| *state != row.state)?;
    Some(LedgerRow { state, ..row })
}

/// The ids, references and e-mail addresses that a message is filed under.
fn words(key: MessageKey, body: &[u8], rules: &Rules) -> Vec<String> {
    if key.is_fact() {
        return serde_json::from_slice::<Fact>(body).map(|fact| vec![fact.object()]).unwrap_or_default();
    }
    let reading = Envelope::parse(body).ok().and_then(|envelope| work::read(&envelope, body, rules).ok());
    let Some(reading) = reading else { return Vec::new() };
    let rows = reading.observation.iter().flat_map(Observation::keys).map(|key| key.id);
    rows.chain(reading.terms).chain(reading.object).chain([reading.lane]).collect()
}
