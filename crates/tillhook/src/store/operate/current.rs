//! Sending a destination everyone's present state, which is made from the ledger since its facts may be long gone.

use std::collections::BTreeSet;

use serde_json::Value;
use tillhook_core::{
    fact::{AccessChanged, AllowanceChanged, Fact, TypedFact, UserChanged},
    ledger::Kind,
    pattern,
};

use super::{
    batch::BATCH_SIZE,
    replay::{filters, is_unfinished, states},
};
use crate::{
    Filter,
    clock::{Millis, timestamp},
    operate::{Pass, Progress, ReplayFilter},
    query::Cursor,
    store::{
        MessageKey, Store, StoreError, apply, codec,
        counters::{self, CounterChanges},
        deliveries::{self, Origin, Owed},
        driver::{Access, Tx},
        personal,
        query::{
            ledger,
            scan::{self, Scan, Walk},
        },
        value::{from_columns, params},
    },
};

/// The row of a fact that was recorded before.
struct RecordedFact {
    key: MessageKey,
    recorded_at: Millis,
    packed: Option<Vec<u8>>,
}
from_columns!(RecordedFact: key, recorded_at, packed);

impl Store {
    /// Whether the destination takes any fact that holds someone's state.
    pub(crate) async fn takes_states(&self, destination: String) -> Result<bool, StoreError> {
        let filters = self.transact(Access::Read, async move |tx| filters(&tx, &destination).await).await?;
        let states = [UserChanged::KIND, AccessChanged::KIND, AllowanceChanged::KIND];
        Ok(filters.iter().any(|filter| states.iter().any(|kind| filter.takes_fact(kind))))
    }

    /// Owes the destination the state of the next batch of users, customers and allowances, unless it is still owed that.
    pub(crate) async fn replay_current(
        &self,
        destination: String,
        filter: ReplayFilter,
        pass: Pass,
    ) -> Result<Progress, StoreError> {
        let kind = filter.kind.as_deref().unwrap_or("*").to_lowercase();
        let (seqs, next) = self.transact(Access::Read, async move |tx| next_rows(&tx, &filter, pass).await).await?;
        // The states are read where they are recorded, so that no later revision can be recorded in between.
        let access = if pass.dry_run || seqs.is_empty() { Access::Read } else { Access::Exclusive };
        self.transact(access, async move |tx| {
            let now = tx.now().await?;
            let filters = filters(&tx, &destination).await?;
            let rows = ledger::rows_at(&tx, &seqs).await?;
            let facts = ledger::ask_each(&tx, &rows, |ledger, key| ledger.current_fact(key, timestamp(now))).await?;
            let mut facts: Vec<_> = facts.into_iter().flatten().collect();
            facts.retain(|fact| pattern::matches(&kind, fact.kind()) && filters.iter().any(|it| takes(it, fact)));
            let matched = facts.len();

            let (known, new) = split(&tx, facts).await?;
            let states = states(&tx, &destination, known.iter().map(|(stored, _)| stored.key)).await?;
            let known = known.into_iter().zip(states).filter(|(_, states)| !states.iter().any(is_unfinished));
            let known: Vec<_> = known.map(|(known, _)| known).collect();
            let count = known.len() + new.len();
            if !pass.dry_run {
                owe(&tx, &destination, known, new, now).await?;
            }
            Ok(Progress::new(matched, count, next))
        })
        .await
    }
}

/// The seqs of the next users', customers' and allowances' rows that match. Those added after the first call are left out.
async fn next_rows(tx: &Tx, filter: &ReplayFilter, pass: Pass) -> Result<(Vec<i64>, Option<Cursor>), StoreError> {
    let Cursor { past, bound } = match pass.cursor {
        Some(cursor) => cursor,
        None => Cursor { past: 0, bound: scan::last_key(tx, "ledger", "seq").await? },
    };
    let mut scan = Scan::new("ledger", "seq");
    scan.end_at(bound);
    if let Some(customer) = filter.customer.as_deref().map(|id| scan.text(id)) {
        scan.by_look_up(format!("customer = {customer}"));
    }
    let [customer, user, allowance] = [Kind::Customer, Kind::Reference, Kind::Allowance].map(Kind::as_str);
    scan.test(format!("kind IN ('{customer}', '{user}', '{allowance}')"));
    scan.test("(SELECT is_retired FROM sources WHERE name = ledger.source) = 0");
    scan.test_equal("source", filter.source.as_deref());
    scan.test_equal("account", filter.stored_account());
    let found = scan.walk(tx, Walk::oldest_first(past, BATCH_SIZE)).await?;
    Ok((found.keys, found.stopped_at.map(|past| Cursor { past, bound })))
}

fn takes(filter: &Filter, fact: &Fact) -> bool {
    filter.covers(&fact.source, fact.account.as_deref()) && filter.takes_fact(fact.kind())
}

/// The facts that have a row, and those that don't.
async fn split(tx: &Tx, facts: Vec<Fact>) -> Result<(Vec<(RecordedFact, Fact)>, Vec<Fact>), StoreError> {
    let runs: Vec<_> = facts.iter().map(|fact| params![&fact.id]).collect();
    let found: Vec<Vec<RecordedFact>> =
        tx.select_each("SELECT -seq, recorded_at, body FROM facts WHERE id = ?1", runs).await?;
    let mut known = Vec::new();
    let mut new = Vec::new();
    for (fact, mut found) in facts.into_iter().zip(found) {
        match found.pop() {
            Some(stored) => known.push((stored, fact)),
            None => new.push(fact),
        }
    }
    Ok((known, new))
}

async fn owe(
    tx: &Tx,
    destination: &str,
    known: Vec<(RecordedFact, Fact)>,
    new: Vec<Fact>,
    now: Millis,
) -> Result<(), StoreError> {
    renew_bodies(tx, &known).await?;
    let awaiting = awaiting_earlier(tx, &new).await?;
    let new = apply::record_facts(tx, new, now).await?;
    let mut owed: Vec<_> =
        known.iter().map(|(stored, fact)| Owed { destination, message: stored.key, lane: fact.lane() }).collect();
    let mut counter_changes = CounterChanges::default();
    for ((message, fact), others) in new.iter().zip(&awaiting) {
        let all: BTreeSet<&str> = others.iter().map(String::as_str).chain([destination]).collect();
        owed.extend(all.into_iter().map(|destination| Owed { destination, message: *message, lane: fact.lane() }));
        counter_changes.add(counters::FACTS, &fact.source, 1);
    }
    deliveries::owe(tx, &owed, Origin::Replay, now, &mut counter_changes)?;
    counter_changes.write(tx)
}

/// Writes a body anew where it has gone, or lacks fields because an earlier release wrote it.
async fn renew_bodies(tx: &Tx, known: &[(RecordedFact, Fact)]) -> Result<(), StoreError> {
    let mut bodies = Vec::new();
    for (stored, fact) in known {
        let before = stored.packed.as_ref().and_then(|packed| codec::unpack(packed).ok());
        let before: Value = before.and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or_default();
        let event = before["event"].as_str().map(str::to_owned);
        let fact = Fact { timestamp: timestamp(stored.recorded_at), event, ..fact.clone() };
        if serde_json::to_value(&fact).map_err(StoreError::data)?["data"] != before["data"] {
            bodies.push((stored.key, Some(codec::pack(&serde_json::to_vec(&fact).map_err(StoreError::data)?)?)));
        }
    }
    personal::write_bodies(tx, &bodies).await?;
    // Pruning has passed these, and must come back for them.
    let pruned = known.iter().filter(|(stored, _)| stored.packed.is_none());
    let sql = "INSERT INTO prune_queue (message) VALUES (?1) ON CONFLICT DO NOTHING";
    tx.execute_each(sql, pruned.map(|(stored, _)| params![stored.key.0]))
}

/// For each new fact, the destinations that are still owed an earlier revision. They will skip that, so they need it too.
async fn awaiting_earlier(tx: &Tx, new: &[Fact]) -> Result<Vec<Vec<String>>, StoreError> {
    let sql = "SELECT destination FROM facts f JOIN deliveries d ON d.message = -f.seq
               WHERE object = ?1 AND kind = ?2 AND source = ?3 AND account = ?4 AND state || '' IN ('waiting', 'dead')";
    let objects: Vec<_> = new.iter().map(Fact::object).collect();
    let runs = new
        .iter()
        .zip(&objects)
        .map(|(fact, object)| params![object, fact.kind(), &fact.source, fact.account.as_deref().unwrap_or_default()]);
    tx.select_each(sql, runs.collect::<Vec<_>>()).await
}
