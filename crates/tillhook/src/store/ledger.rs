//! Moving the ledger's rows in and out of the core's working sets.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tillhook_core::ledger::{Key, Ledger, Missing, Scope, StoredRow};

use super::{
    Store, StoreError, codec,
    driver::{Access, Tx},
    erasure::{index, item::Place},
    value::{Param, from_columns, params},
};
use crate::clock::Millis;

/// The working sets that one transaction has open, each known by its index.
#[derive(Default)]
pub(crate) struct WorkingSets {
    open: Vec<(Scope, Ledger)>,
    /// For each working set, the keys that were looked up, with the row that was found.
    loaded: Vec<HashMap<Key, Option<Stored>>>,
}

/// A row's seq, and its columns that have an index.
struct Stored {
    seq: i64,
    indexed: (Option<Millis>, Option<String>, Option<String>),
}
from_columns!(Stored: seq, indexed);

/// What a look-up gives before and after a change. It is null where it finds nothing.
pub(super) struct ChangedView {
    pub scope: Scope,
    pub key: Key,
    pub before: Value,
    pub after: Value,
}

impl WorkingSets {
    pub fn open(&mut self, scope: Scope) -> usize {
        let found = self.open.iter().position(|(open, _)| open.source == scope.source && open.account == scope.account);
        found.unwrap_or_else(|| {
            self.open.push((scope.clone(), Ledger::new(scope)));
            self.loaded.push(HashMap::new());
            self.open.len() - 1
        })
    }

    pub fn get(&mut self, set: usize) -> &mut Ledger {
        &mut self.open[set].1
    }

    pub fn ledgers(&self) -> &[(Scope, Ledger)] {
        &self.open
    }

    /// Loads the rows that aren't loaded yet, in one statement. Tells whether there were any.
    pub async fn load(&mut self, tx: &Tx, mut wanted: BTreeSet<(usize, Key)>) -> Result<bool, StoreError> {
        wanted.retain(|(set, key)| !self.loaded[*set].contains_key(key));
        let runs = wanted.iter().map(|(set, key)| {
            let Scope { source, account, .. } = &self.open[*set].0;
            params![&key.id, key.kind.as_str(), source, account.as_deref().unwrap_or_default()]
        });
        let sql = "SELECT seq, wake_at, customer, status, state FROM ledger
                   WHERE id = ?1 AND kind = ?2 AND source = ?3 AND account = ?4";
        let found: Vec<Vec<(Stored, Vec<u8>)>> = tx.select_each(sql, runs.collect::<Vec<_>>()).await?;
        let any = !found.is_empty();
        for ((set, key), mut rows) in wanted.into_iter().zip(found) {
            let (stored, state) = rows.pop().map(|(stored, state)| (stored, codec::unpack_state(&state))).unzip();
            self.get(set).load(key.clone(), state.as_deref()).map_err(StoreError::data)?;
            self.loaded[set].insert(key, stored);
        }
        Ok(any)
    }

    /// Loads rows that the core has said are missing.
    pub async fn load_missing(&mut self, tx: &Tx, missing: BTreeSet<(usize, Key)>) -> Result<(), StoreError> {
        if self.load(tx, missing).await? { Ok(()) } else { Err(StoreError::data("the ledger misses rows that it has")) }
    }

    /// Asks the ledger a question, loading the rows that the answer needs.
    pub async fn ask<T>(
        &mut self,
        tx: &Tx,
        set: usize,
        question: impl Fn(&mut Ledger) -> Result<T, Missing>,
    ) -> Result<T, StoreError> {
        loop {
            match question(self.get(set)) {
                Ok(_) if self.get(set).has_unreadable_row() => {
                    return Err(StoreError::unavailable(
                        "a later release of tillhook wrote this; ask one that is as new",
                    ));
                }
                Ok(answer) => return Ok(answer),
                Err(Missing(keys)) => self.load_missing(tx, keys.into_iter().map(|key| (set, key)).collect()).await?,
            }
        }
    }

    /// The views of the rows that changed, beside those of the rows as they are stored.
    pub(super) async fn changed_views(mut self, tx: &Tx) -> Result<Vec<ChangedView>, StoreError> {
        let mut stored = WorkingSets::default();
        let mut changed = BTreeSet::new();
        for (scope, ledger) in &self.open {
            let set = stored.open(scope.clone());
            changed.extend(ledger.changed().map(|key| (set, key.clone())));
        }
        stored.load(tx, changed.clone()).await?;
        let mut views = Vec::new();
        for (set, key) in changed {
            let before = stored.ask(tx, set, |ledger| ledger.view(&key)).await?.unwrap_or_default();
            let after = self.ask(tx, set, |ledger| ledger.view(&key)).await?.unwrap_or_default();
            views.push(ChangedView { scope: self.open[set].0.clone(), key, before, after });
        }
        Ok(views)
    }

    /// Writes the rows that changed. Needs [`Access::Exclusive`], so that a row that was absent still is.
    pub fn save(self, tx: &Tx) -> Result<(), StoreError> {
        for (set, (scope, ledger)) in self.open.into_iter().enumerate() {
            let source = &scope.source;
            let account = scope.account.as_deref().unwrap_or_default();
            let mut rows = ledger.into_changes();
            let mut inserts = Vec::new();
            let mut updates = Vec::new();
            let mut in_place = Vec::new();
            for row in &mut rows {
                row.state = codec::pack_state(&row.state)?;
            }
            for row in &rows {
                let [wake_at, customer, status, parent, due_by, state] = columns(row);
                match self.loaded[set].get(&row.key).and_then(Option::as_ref) {
                    Some(Stored { seq, indexed: was })
                        if params![was.0, &was.1, &was.2] == [wake_at, customer, status] =>
                    {
                        in_place.push([parent, due_by, state, (*seq).into()]);
                    }
                    Some(it) => updates.push([wake_at, customer, status, parent, due_by, state, it.seq.into()]),
                    None => {
                        let [id, kind, source, account] = params![&row.key.id, row.key.kind.as_str(), source, account];
                        inserts.push([wake_at, customer, status, parent, due_by, state, id, kind, source, account]);
                    }
                }
            }
            tx.execute_each(
                "INSERT INTO ledger (wake_at, customer, status, parent, due_by, state, id, kind, source, account)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                inserts,
            )?;
            tx.execute_each(
                "UPDATE ledger SET wake_at = ?1, customer = ?2, status = ?3, parent = ?4, due_by = ?5, state = ?6
                 WHERE seq = ?7",
                updates,
            )?;
            // SQLite rewrites the index entries of each column that is set, and in a large store they lie far apart.
            tx.execute_each("UPDATE ledger SET parent = ?1, due_by = ?2, state = ?3 WHERE seq = ?4", in_place)?;
            let rewritten = rows.iter().filter_map(|row| Some(self.loaded[set].get(&row.key)?.as_ref()?.seq));
            index::queue(tx, Place::Ledger, rewritten)?;
        }
        Ok(())
    }
}

fn columns(row: &StoredRow) -> [Param<'_>; 6] {
    let listing = row.listing.as_ref();
    params![
        // Rounded up, so that the timer never fires before its time.
        row.wake_at.map(|at| at.as_millisecond() + i64::from(at.subsec_nanosecond() % 1_000_000 != 0)),
        &row.customer,
        listing.map(|listing| listing.status.as_str()),
        listing.and_then(|listing| listing.parent.as_deref()),
        listing.and_then(|listing| listing.due_by).map(|at| at.as_millisecond()),
        &row.state,
    ]
}

impl Store {
    /// Asks one scope's ledger a question.
    pub(crate) async fn ask_ledger<T: Send + 'static>(
        &self,
        scope: Scope,
        question: impl Fn(&mut Ledger) -> Result<T, Missing> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let mut sets = WorkingSets::default();
            let set = sets.open(scope);
            sets.ask(&tx, set, question).await
        })
        .await
    }
}
