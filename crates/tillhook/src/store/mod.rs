//! The database, as whole, atomic, batched operations. No billing rule lives here.

pub(crate) mod accept;
pub(crate) mod access;
pub(crate) mod admission;
pub(crate) mod alerts;
pub(crate) mod apply;
pub(crate) mod catch_up;
pub(crate) mod codec;
pub(crate) mod counters;
pub(crate) mod deliveries;
pub(crate) mod driver;
pub(crate) mod erasure;
mod error;
pub(crate) mod event_index;
pub(crate) mod exchange;
mod fold;
pub(crate) mod gauges;
pub(crate) mod grants;
pub(crate) mod health;
pub(crate) mod jobs;
pub(crate) mod ledger;
mod migrate;
pub(crate) mod missed;
pub(crate) mod notices;
pub(crate) mod operate;
pub(crate) mod overview;
pub(crate) mod parked;
pub(crate) mod personal;
mod plan_alerts;
mod plan_edit;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod probe;
pub(crate) mod promotions;
pub(crate) mod prune;
pub(crate) mod query;
pub(crate) mod reads;
pub(crate) mod rebuild;
pub(crate) mod record;
pub(crate) mod registry;
mod replies;
pub(crate) mod retention;
mod rules;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod table_changes;
#[cfg(feature = "postgres")]
pub(crate) mod tables;
#[cfg(feature = "sqlite")]
pub(crate) mod transfer;
pub(crate) mod value;
mod withheld;
pub(crate) mod work;

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc};

use driver::{Access, Driver, Job, Tx};
pub use error::{OpenError, StoreError};
use futures_util::FutureExt;
#[cfg(feature = "testing")]
pub(crate) use sqlite::memory::Memory;

use crate::clock::Clock;

/// Where events, the ledger and deliveries are kept: a SQLite file or a PostgreSQL schema. Cheap to clone.
#[derive(Clone)]
pub struct Store {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) clock: Clock,
}

impl Store {
    /// Opens the SQLite file at a path or the database at a `postgres://` URL, and makes or upgrades its tables.
    ///
    /// A SQLite file can be open in one store at a time.
    pub async fn open(location: &str) -> Result<Self, OpenError> {
        let driver: Arc<dyn Driver> = match Self::is_shared_location(location) {
            #[cfg(feature = "postgres")]
            true => Arc::new(postgres::Postgres::open(location).await?),
            #[cfg(feature = "sqlite")]
            false if !location.contains("://") => Arc::new(sqlite::Sqlite::open(location.into()).await?),
            _ => return Err(OpenError::Location(UNKNOWN_LOCATION.to_owned())),
        };
        Ok(Self { driver, clock: Clock::system() })
    }

    /// One view of the store at `location`, or `None` if it hasn't been made yet. It changes nothing, takes no lock and
    /// has no time limit.
    async fn look_at(location: &str) -> Result<Option<Tx>, OpenError> {
        let connection: Option<Arc<dyn driver::Connection>> = match Self::is_shared_location(location) {
            #[cfg(feature = "postgres")]
            true => postgres::Postgres::look_at(location).await?,
            #[cfg(feature = "sqlite")]
            false if !location.contains("://") => sqlite::archive::look_at(location.as_ref())?,
            _ => return Err(OpenError::Location(UNKNOWN_LOCATION.to_owned())),
        };
        Ok(connection.map(Tx::on))
    }

    /// The location of the store in the schema `name` of the database at a `postgres://` URL, for [`open`](Self::open)
    /// and whatever else takes a location. A plain URL means the schema `tillhook`. A file has no schemas, so its path
    /// comes back as it is.
    ///
    /// # Errors
    ///
    /// If the name isn't 1 to 63 ASCII letters, digits, `_` or `-`, or is one of PostgreSQL's own.
    #[cfg(feature = "postgres")]
    pub fn in_schema(location: &str, name: &str) -> Result<String, OpenError> {
        let url = postgres::in_schema(location, name)?;
        Ok(if Self::is_shared_location(location) { url } else { location.to_owned() })
    }

    /// Whether `location` names a PostgreSQL database rather than a file.
    pub fn is_shared_location(location: &str) -> bool {
        let scheme = location.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        matches!(scheme.as_deref(), Some("postgres" | "postgresql"))
    }

    /// Whether other instances may be using this database too.
    pub fn is_shared(&self) -> bool {
        self.driver.is_shared()
    }

    /// Goes by `clock` in place of the system's and the database's. For tests.
    #[must_use]
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Runs `body` in one transaction. A panic in it is a [`StoreError::Data`].
    pub(crate) async fn transact<T, F>(
        &self,
        access: Access,
        body: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let clock = self.clock.clone();
        let job: Job = Box::new(move |connection| {
            Box::pin(async move {
                let run = AssertUnwindSafe(async move { body(Tx { connection, clock }).await }).catch_unwind();
                let output = run.await.map_err(|_| StoreError::data("a bug in tillhook caused a panic"))??;
                Ok(Box::new(output) as Box<dyn Any + Send>)
            })
        });
        let output = self.driver.transact(access, job).await?.downcast();
        output.map(|output| *output).map_err(|_| StoreError::data("the driver mixed up two results"))
    }
}

const UNKNOWN_LOCATION: &str =
    "the database must be a file's path (with the `sqlite` feature) or a postgres:// URL (with the `postgres` feature)";

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("shared", &self.is_shared()).finish_non_exhaustive()
    }
}

/// An event or a fact, in the one column that can name either: an event's seq, or a fact's negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MessageKey(pub i64);

impl MessageKey {
    pub fn event(seq: i64) -> Self {
        Self(seq)
    }

    pub fn fact(seq: i64) -> Self {
        Self(-seq)
    }

    pub fn is_fact(self) -> bool {
        self.0 < 0
    }
}

impl value::FromRow for MessageKey {
    fn from_row(row: &mut value::Row) -> Result<Self, StoreError> {
        row.take().map(Self)
    }
}
