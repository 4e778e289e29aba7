//! Noting which rows a `tables` destination is owed, in the transaction that changes them.
//!
//! An entry only names a ledger row. The writer reads that row as it then stands, so no entry is ever out of date.

use std::collections::BTreeSet;

use tillhook_core::ledger::{Borrowers, Key, Kind, Scope};

use super::{
    Store, StoreError,
    counters::{CounterChanges, Totals},
    driver::{Access, Tx},
    ledger::WorkingSets,
    personal::LedgerRow,
    query::ledger::rows_at,
    registry::{self, Route},
    value::{from_columns, params},
};
use crate::{DeliveryState, Filter, TablesStatus, Takes, clock::Millis};

/// A fill that is yet to begin, as `table_writers` holds it.
pub(super) const NEW_FILL: &str = "";

impl Route {
    pub(super) fn table_filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.iter().filter(|filter| filter.takes == Takes::Tables)
    }

    fn keeps_tables(&self) -> bool {
        self.table_filters().next().is_some()
    }
}

/// Notes the views that a fold has changed. Gives the destinations that are owed.
pub(super) async fn note_folded(
    tx: &Tx,
    sets: &WorkingSets,
    routes: &[Route],
    now: Millis,
) -> Result<Vec<String>, StoreError> {
    if !routes.iter().any(Route::keeps_tables) {
        return Ok(Vec::new());
    }
    let mut rows = Vec::new();
    let mut borrowers = Vec::new();
    for (scope, ledger) in sets.ledgers() {
        rows.extend(ledger.changed().map(|key| (scope, key.clone())));
        borrowers.extend(ledger.borrowers().map(|some| (scope, some)));
    }
    rows.extend(find_borrowers(tx, &borrowers).await?);
    note(tx, &rows, routes, now)
}

/// Notes rows that pruning or an erasure is about to rewrite or delete.
pub(super) async fn note_rewritten(tx: &Tx, rows: &[LedgerRow]) -> Result<(), StoreError> {
    if rows.is_empty() {
        return Ok(());
    }
    let routes = registry::routes(tx).await?;
    if !routes.iter().any(Route::keeps_tables) {
        return Ok(());
    }
    let scoped = rows_at(tx, &rows.iter().map(|row| row.seq).collect::<Vec<_>>()).await?;
    let borrowers = rows.iter().zip(&scoped).filter_map(|(row, (scope, key))| {
        let subscription = match key.kind {
            Kind::Customer => None,
            Kind::Subscription => Some(key.id.clone()),
            _ => return None,
        };
        Some((scope, Borrowers { customer: row.customer.clone()?, subscription }))
    });
    let mut changed = find_borrowers(tx, &borrowers.collect::<Vec<_>>()).await?;
    changed.extend(scoped.iter().map(|(scope, key)| (scope, key.clone())));
    note(tx, &changed, &routes, tx.now().await?).map(drop)
}

async fn find_borrowers<'a>(
    tx: &Tx,
    borrowers: &[(&'a Scope, Borrowers)],
) -> Result<Vec<(&'a Scope, Key)>, StoreError> {
    let sql = "SELECT kind, id FROM ledger WHERE customer = ?1 AND kind IN ('invoice', 'subscription')
               AND source || '' = ?2 AND account || '' = ?3 AND (?4 IS NULL OR parent = ?4)";
    let runs = borrowers
        .iter()
        .map(|(scope, some)| params![&some.customer, &scope.source, stored_account(scope), &some.subscription]);
    let found: Vec<Vec<Key>> = tx.select_each(sql, runs.collect::<Vec<_>>()).await?;
    Ok(borrowers
        .iter()
        .zip(found)
        .flat_map(|(&(scope, _), keys)| keys.into_iter().map(move |key| (scope, key)))
        .collect())
}

fn stored_account(scope: &Scope) -> &str {
    scope.account.as_deref().unwrap_or_default()
}

fn note(tx: &Tx, rows: &[(&Scope, Key)], routes: &[Route], now: Millis) -> Result<Vec<String>, StoreError> {
    let mut owed = Vec::new();
    let mut counter_changes = CounterChanges::default();
    for route in routes {
        let is_covered =
            |scope: &Scope| route.table_filters().any(|filter| filter.covers(&scope.source, scope.account.as_deref()));
        let rows = rows.iter().filter(|(scope, _)| is_covered(scope));
        let rows: BTreeSet<_> = rows.map(|(scope, key)| (&scope.source, stored_account(scope), key)).collect();
        if rows.is_empty() {
            continue;
        }
        tx.execute_each(
            "INSERT INTO table_changes (owed_at, destination, source, account, kind, id) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            rows.iter().map(|&(source, account, key)| {
                params![now, &route.destination, source, account, key.kind.as_str(), &key.id]
            }),
        )?;
        counter_changes.add(DeliveryState::Waiting.as_str(), &route.destination, rows.len() as i64);
        owed.push(route.destination.clone());
    }
    counter_changes.write(tx).map(|()| owed)
}

/// Gives each destination that some instance keeps tables for a writer, which begins with a fill, and drops the others.
pub(super) async fn follow_routes(tx: &Tx) -> Result<(), StoreError> {
    let routes = registry::routes(tx).await?.into_iter().filter(Route::keeps_tables);
    let wanted: BTreeSet<String> = routes.map(|route| route.destination).collect();
    let known = BTreeSet::from_iter(tx.query::<String>("SELECT destination FROM table_writers", &[]).await?);
    let waiting = DeliveryState::Waiting.as_str();
    let mut counter_changes = CounterChanges::default();
    for name in wanted.difference(&known) {
        tx.execute("INSERT INTO table_writers (destination, fill) VALUES (?1, ?2)", &params![name, NEW_FILL])?;
        counter_changes.add(waiting, name, 1);
    }
    for name in known.difference(&wanted) {
        tx.execute("DELETE FROM table_writers WHERE destination = ?1", &params![name])?;
        tx.execute("DELETE FROM table_changes WHERE destination = ?1 AND due_at IS NOT NULL", &params![name])?;
        // The name may have been given to another kind of destination, whose deliveries stay.
        let sql = "SELECT count(*) FROM deliveries WHERE destination = ?1 AND state = 'waiting'";
        let others: i64 = tx.first(sql, &params![name]).await?.unwrap_or(0);
        counter_changes.add(waiting, name, others - Totals::read(tx).await?.of(waiting, Some(name)) as i64);
    }
    counter_changes.write(tx)
}

/// How a `tables` destination stands.
pub(crate) struct WriterState {
    pub destination: String,
    is_filling: bool,
    /// When the change at the front of its queue was owed.
    pub owed_at: Option<Millis>,
    /// Since when the row that has been refused for longest has been, and why.
    pub failing_since: Option<Millis>,
    pub refusal: Option<String>,
}
from_columns!(WriterState: destination, is_filling, owed_at, failing_since, refusal);

impl WriterState {
    pub fn status(&self) -> TablesStatus {
        TablesStatus { filling: self.is_filling, refusal: self.refusal.clone() }
    }
}

pub(super) async fn states(tx: &Tx) -> Result<Vec<WriterState>, StoreError> {
    let first = |what: &str, by: &str| {
        format!(
            "(SELECT {what} FROM table_changes WHERE destination = w.destination AND {by} IS NOT NULL ORDER BY {by} LIMIT 1)"
        )
    };
    let columns =
        [first("owed_at", "due_at"), first("failing_since", "failing_since"), first("error", "failing_since")];
    tx.query(&format!("SELECT destination, fill IS NOT NULL, {} FROM table_writers w", columns.join(", ")), &[]).await
}

/// Begins a fill, in place of any that is under way. Tells whether the destination keeps tables.
pub(super) async fn begin_fill(tx: &Tx, destination: &str) -> Result<bool, StoreError> {
    let sql = "SELECT fill IS NULL FROM table_writers WHERE destination = ?1 FOR UPDATE";
    let Some(was_whole) = tx.first::<bool>(sql, &params![destination]).await? else { return Ok(false) };
    tx.execute("UPDATE table_writers SET fill = ?2 WHERE destination = ?1", &params![destination, NEW_FILL])?;
    let mut counter_changes = CounterChanges::default();
    counter_changes.add(DeliveryState::Waiting.as_str(), destination, was_whole.into());
    counter_changes.write(tx).map(|()| true)
}

impl Store {
    /// The destinations that keep tables of a source.
    pub(crate) async fn tables_of(&self, source: String) -> Result<Vec<String>, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let mut routes = registry::routes(&tx).await?;
            routes.retain(|route| route.table_filters().any(|filter| filter.covers_source(&source)));
            Ok(routes.into_iter().map(|route| route.destination).collect())
        })
        .await
    }

    /// Has every row of a destination's tables checked and written again. Tells whether it keeps tables.
    pub(crate) async fn refill(&self, destination: String) -> Result<bool, StoreError> {
        self.transact(Access::Write, async move |tx| {
            // This voids the batch under way, whose settlement would move the fill on.
            let sql = "UPDATE table_writers SET claimed = claimed + 1, leased_until = 0 WHERE destination = ?1";
            tx.execute(sql, &params![&destination])?;
            begin_fill(&tx, &destination).await
        })
        .await
    }
}
