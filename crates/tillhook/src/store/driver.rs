//! The seam between the store's operations and a database.
//!
//! Each operation is written once, in the SQL that SQLite and PostgreSQL share, with `?1` for arguments. A driver runs
//! statements and transactions, and knows no table.

use std::{any::Any, sync::Arc};

use futures_util::future::BoxFuture;

use super::{
    StoreError,
    value::{FromRow, Param, Row},
};
use crate::clock::{Clock, Millis};

/// What a transaction needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// One consistent view, and no writes.
    Read,
    /// The same for an app that is waiting, which never queues behind other work on PostgreSQL.
    LookUp,
    /// Writes that Stripe is waiting for, which never queue behind others.
    Accept,
    /// Any other writes.
    Write,
    /// Writes while no other such transaction runs on any instance. Whatever changes the ledger, or adds a fact or a
    /// delivery, needs this.
    Exclusive,
}

pub(crate) type Output = Result<Box<dyn Any + Send>, StoreError>;
/// A transaction's body. It may await only its connection, so no transaction is open across another network call.
pub(crate) type Job = Box<dyn FnOnce(Arc<dyn Connection>) -> BoxFuture<'static, Output> + Send>;

pub(crate) trait Driver: Send + Sync {
    /// Runs `job` in a transaction. `Ok` means that it is durable; after `Err` it may or may not have committed.
    fn transact(&self, access: Access, job: Job) -> BoxFuture<'_, Output>;

    /// Whether other instances may be at work on this database.
    fn is_shared(&self) -> bool;

    /// Whether the disk is known to be nearly full.
    fn is_short_of_room(&self) -> bool {
        false
    }

    /// Removes the old copies of changed rows, as far as it can: `thoroughly` before it returns, or else in the quiet
    /// moments to come. Tells whether it is sure that no copy is left.
    fn purge(&self, _thoroughly: bool) -> BoxFuture<'_, Result<bool, StoreError>> {
        Box::pin(async { Ok(false) })
    }
}

/// A statement with the arguments for each of its runs.
pub(crate) struct Statement<'a> {
    pub sql: &'a str,
    pub params: Vec<Param<'a>>,
    /// The number of arguments in each run, or `None` for one plain run.
    pub width: Option<usize>,
}

pub(crate) trait Connection: Send + Sync {
    /// Runs a statement whose result isn't needed. It may travel, and fail, with the next query or the commit.
    fn execute(&self, statement: Statement<'_>) -> Result<(), StoreError>;

    /// Gives each row with the index of the run that found it. Only a `SELECT` is sure to tell the index.
    fn query<'a>(&'a self, statement: Statement<'a>) -> BoxFuture<'a, Result<Vec<(usize, Row)>, StoreError>>;

    /// The database's own time, if it has one that instances can agree on.
    fn now(&self) -> BoxFuture<'_, Result<Option<Millis>, StoreError>>;

    /// Whether this transaction must be a single query, which commits by itself. Each of its arguments is an array
    /// over all runs. This is how PostgreSQL serves [`Access::Accept`] and [`Access::LookUp`].
    fn commits_in_one(&self) -> bool {
        false
    }

    /// Which copy of a much-updated row to change, so that concurrent transactions seldom wait for each other.
    fn shard(&self) -> i64;
}

/// An open transaction. Queries that are awaited together share a round trip.
///
/// The `_each` methods take a statement about one row and run it for many, which PostgreSQL does in one statement.
/// Such an `INSERT` has one `VALUES` list with no parentheses inside it; in such an `UPDATE` or `DELETE` the first
/// `WHERE` is the statement's own, and begins with its key's first column, as in `id = ?1`; and no two runs may
/// change the same row. `FOR UPDATE` may end a `SELECT`.
pub(crate) struct Tx {
    pub(super) connection: Arc<dyn Connection>,
    pub(super) clock: Clock,
}

impl Tx {
    /// A transaction that its caller has begun, and will end.
    pub(super) fn on(connection: Arc<dyn Connection>) -> Self {
        Self { connection, clock: Clock::system() }
    }

    /// The time that leases and timers go by.
    pub async fn now(&self) -> Result<Millis, StoreError> {
        let shared = if self.clock.is_system() { self.connection.now().await? } else { None };
        Ok(shared.unwrap_or_else(|| self.clock.millis()))
    }

    pub fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<(), StoreError> {
        self.connection.execute(Statement { sql, params: params.to_vec(), width: None })
    }

    pub async fn query<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>, StoreError> {
        let rows = self.connection.query(Statement { sql, params: params.to_vec(), width: None }).await?;
        rows.into_iter().map(|(_, mut row)| row.take()).collect()
    }

    pub async fn first<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>, StoreError> {
        Ok(self.query(sql, params).await?.into_iter().next())
    }

    pub fn execute_each<'a, const N: usize>(
        &self,
        sql: &'a str,
        runs: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Result<(), StoreError> {
        let statement = repeated(sql, runs);
        if statement.params.is_empty() { Ok(()) } else { self.connection.execute(statement) }
    }

    /// The rows of all runs together, in no promised order.
    pub fn query_each<'a, T: FromRow, const N: usize>(
        &'a self,
        sql: &'a str,
        runs: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> BoxFuture<'a, Result<Vec<T>, StoreError>> {
        let statement = repeated(sql, runs);
        Box::pin(async move { self.rows(statement).await?.into_iter().map(|(_, mut row)| row.take()).collect() })
    }

    /// The rows that a `SELECT` finds in each run, run by run.
    pub fn select_each<'a, T: FromRow, const N: usize>(
        &'a self,
        sql: &'a str,
        runs: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> BoxFuture<'a, Result<Vec<Vec<T>>, StoreError>> {
        let statement = repeated(sql, runs);
        Box::pin(async move {
            let count = statement.params.len() / N;
            let rows = self.rows(statement).await?;
            let mut found: Vec<_> = std::iter::repeat_with(Vec::new).take(count).collect();
            for (run, mut row) in rows {
                found[run].push(row.take()?);
            }
            Ok(found)
        })
    }

    async fn rows(&self, statement: Statement<'_>) -> Result<Vec<(usize, Row)>, StoreError> {
        if statement.params.is_empty() { Ok(Vec::new()) } else { self.connection.query(statement).await }
    }
}

fn repeated<'a, const N: usize>(sql: &'a str, runs: impl IntoIterator<Item = [Param<'a>; N]>) -> Statement<'a> {
    Statement { sql, params: runs.into_iter().collect::<Vec<_>>().into_flattened(), width: Some(N) }
}
