//! Moving the ledger's rows in and out of the core's working sets.

use std::collections::{BTreeSet, HashSet};

use tillhook_core::ledger::{Key, Ledger, Missing, Scope};

use super::{
    Store, StoreError,
    driver::{Access, Tx},
    value::params,
};

/// The working sets that one transaction has open, each known by its index.
#[derive(Default)]
pub(crate) struct Books {
    open: Vec<(Scope, Ledger)>,
    loaded: HashSet<(usize, Key)>,
}

impl Books {
    pub fn open(&mut self, scope: Scope) -> usize {
        let found = self.open.iter().position(|(open, _)| open.source == scope.source && open.account == scope.account);
        found.unwrap_or_else(|| {
            self.open.push((scope.clone(), Ledger::new(scope)));
            self.open.len() - 1
        })
    }

    pub fn get(&mut self, book: usize) -> &mut Ledger {
        &mut self.open[book].1
    }

    /// Loads the rows that aren't loaded yet, in one statement. Tells whether there were any.
    pub async fn load(&mut self, tx: &Tx, mut wanted: BTreeSet<(usize, Key)>) -> Result<bool, StoreError> {
        wanted.retain(|row| !self.loaded.contains(row));
        let runs = wanted.iter().map(|(book, key)| {
            let Scope { source, account, .. } = &self.open[*book].0;
            params![&key.id, key.kind.as_str(), source, account.as_deref().unwrap_or_default()]
        });
        let sql = "SELECT state FROM ledger WHERE id = ?1 AND kind = ?2 AND source = ?3 AND account = ?4";
        let found: Vec<Vec<Vec<u8>>> = tx.select_each(sql, runs.collect::<Vec<_>>()).await?;
        for ((book, key), states) in wanted.into_iter().zip(&found) {
            self.get(book).load(key.clone(), states.first().map(Vec::as_slice)).map_err(StoreError::data)?;
            self.loaded.insert((book, key));
        }
        Ok(!found.is_empty())
    }

    /// Loads rows that the core has said are missing.
    pub async fn load_missing(&mut self, tx: &Tx, missing: BTreeSet<(usize, Key)>) -> Result<(), StoreError> {
        if self.load(tx, missing).await? { Ok(()) } else { Err(StoreError::data("the ledger misses rows that it has")) }
    }

    /// Asks the ledger a question, loading the rows that the answer needs.
    pub async fn ask<T>(
        &mut self,
        tx: &Tx,
        book: usize,
        question: impl Fn(&mut Ledger) -> Result<T, Missing>,
    ) -> Result<T, StoreError> {
        loop {
            match question(self.get(book)) {
                Ok(answer) => return Ok(answer),
                Err(Missing(keys)) => self.load_missing(tx, keys.into_iter().map(|key| (book, key)).collect()).await?,
            }
        }
    }

    /// Writes the rows that changed.
    pub fn save(self, tx: &Tx) -> Result<(), StoreError> {
        for (scope, ledger) in self.open {
            let (source, account) = (&scope.source, scope.account.as_deref().unwrap_or_default());
            tx.execute_each(
                "INSERT INTO ledger (id, kind, source, account, wake_at, customer, status, parent, due_by, state)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (id, kind, source, account) DO UPDATE SET
                     wake_at = excluded.wake_at, customer = excluded.customer, status = excluded.status,
                     parent = excluded.parent, due_by = excluded.due_by, state = excluded.state",
                ledger.into_changes().iter().map(|row| {
                    let listing = row.listing.as_ref();
                    params![
                        &row.key.id,
                        row.key.kind.as_str(),
                        source,
                        account,
                        // Rounded up, so that the timer never fires before its time.
                        row.wake_at.map(|at| at.as_millisecond() + i64::from(at.subsec_nanosecond() % 1_000_000 != 0)),
                        &row.customer,
                        listing.map(|listing| listing.status.as_str()),
                        listing.and_then(|listing| listing.parent.as_deref()),
                        listing.and_then(|listing| listing.due_by).map(|at| at.as_millisecond()),
                        &row.state,
                    ]
                }),
            )?;
        }
        Ok(())
    }
}

impl Store {
    /// Asks one scope's ledger a question.
    pub(crate) async fn ask_ledger<T: Send + 'static>(
        &self,
        scope: Scope,
        question: impl Fn(&mut Ledger) -> Result<T, Missing> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let mut books = Books::default();
            let book = books.open(scope);
            books.ask(&tx, book, question).await
        })
        .await
    }
}
