//! The PostgreSQL driver. It keeps no state on a connection between transactions, so PgBouncer can stand in between.

mod address;
mod connect;
mod dialect;
mod options;
mod passfile;
#[cfg(feature = "sqlite")]
mod replace;
mod schema;
mod security;
mod session;
mod survey;
pub(super) mod tables;
mod upgrade;
mod verifier;

use std::{sync::Arc, time::Duration};

use address::Address;
use deadpool_postgres::Pool;
use futures_util::future::BoxFuture;
#[cfg(feature = "sqlite")]
pub(super) use replace::Replacement;
use schema::Schema;
use session::Session;
use survey::Survey;
use tokio::time::{Instant, sleep, timeout};
use upgrade::Upgrade;

use super::{
    OpenError, StoreError,
    driver::{Access, Connection, Driver, Job, Output},
    migrate,
};

/// Receiving and look-ups have one each, so that no other work can keep Stripe or the app waiting for a connection.
const CALL_CONNECTIONS: usize = 2;
/// Small hosted plans allow about 25 connections in all.
const WORK_CONNECTIONS: usize = 6;
/// Stripe has had its 503 by then, so the batch makes way for the next.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than any batch takes, even behind a frozen instance's locks. A link that hangs is dropped after this.
const WORK_TIMEOUT: Duration = Duration::from_secs(15);
/// A migration may have to rewrite a large table.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3600);
/// A migration that waits for a table holds the other instances up, so it leaves them this long between its tries.
const MIGRATION_PAUSE: Duration = Duration::from_secs(3);

/// What holds for each transaction, whatever the server's defaults:
/// - a commit is on disk before it is reported;
/// - a frozen or cut-off instance soon loses its locks;
/// - every statement walks an index, since the queues' statistics are always out of date.
const SETTINGS: &str = "
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL statement_timeout = '15s';
    SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';";
const NO_TIME_LIMIT: &str = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '10min'";

pub(super) struct Postgres {
    calling: Pool,
    working: Pool,
    schema: Arc<Schema>,
}

/// See [`Store::in_schema`](super::Store::in_schema).
pub(super) fn in_schema(url: &str, name: &str) -> Result<String, OpenError> {
    let schema = Schema::named(name).map_err(OpenError::Location)?;
    Ok(options::append(url, Schema::OPTION, schema.name()))
}

impl Postgres {
    fn new(url: &str) -> Result<Self, OpenError> {
        let address = Address::from_url(url).map_err(OpenError::Location)?;
        let pool = |size| address.pool(size).map_err(StoreError::unavailable);
        Ok(Self {
            calling: pool(CALL_CONNECTIONS)?,
            working: pool(WORK_CONNECTIONS)?,
            schema: Arc::new(address.schema),
        })
    }

    pub async fn open(url: &str) -> Result<Self, OpenError> {
        let postgres = Self::new(url)?;
        // A server that is away or refuses us is reported here, after one try.
        drop(within(WORK_TIMEOUT, postgres.working.get()).await??);
        let deadline = Instant::now() + MIGRATION_TIMEOUT;
        while let Upgrade::Blocked(cause) = postgres.prepare().await? {
            if Instant::now() > deadline {
                return Err(StoreError::unavailable(format!("it can't be upgraded: {cause}")).into());
            }
            tracing::warn!(cause, "the upgrade of the database waits for another session, such as a backup");
            sleep(MIGRATION_PAUSE).await;
        }
        Ok(postgres)
    }

    /// Tries once to make, upgrade or check the schema.
    async fn prepare(&self) -> Result<Upgrade, OpenError> {
        // That needs the lock too, and there may be no other instance left to free it.
        evict(self.working.clone(), self.schema.clone()).await;
        let (session, mut survey) = self.survey(Access::Exclusive).await?;
        survey.require_usable(&self.schema)?;
        if !survey.is_current() {
            let outcome = within(MIGRATION_TIMEOUT, upgrade::run(&session, &self.schema, &survey)).await??;
            if let Upgrade::Blocked(_) = outcome {
                return Ok(outcome);
            }
            survey = within(WORK_TIMEOUT, Survey::take(&session, &self.schema)).await??;
        }
        migrate::require_tables(&survey.tables)?;
        within(WORK_TIMEOUT, session.commit()).await??;
        Ok(Upgrade::Done)
    }

    /// See [`Store::look_at`](super::Store::look_at).
    pub async fn look_at(url: &str) -> Result<Option<Arc<dyn Connection>>, OpenError> {
        let (session, survey) = Self::new(url)?.survey(Access::Read).await?;
        session.script(NO_TIME_LIMIT.to_owned());
        Ok(survey.format.map(|_| Arc::new(session) as Arc<dyn Connection>))
    }

    /// Fails where [`Self::open`] would, and changes nothing. Gives a view of the server, which may have no store yet.
    pub async fn inspect(url: &str) -> Result<Arc<dyn Connection>, OpenError> {
        let postgres = Self::new(url)?;
        let (session, survey) = postgres.survey(Access::Read).await?;
        survey.require_usable(&postgres.schema)?;
        if survey.is_current() {
            migrate::require_tables(&survey.tables)?;
        }
        Ok(Arc::new(session))
    }

    /// Begins a transaction on a schema of any format, or of none.
    async fn survey(&self, access: Access) -> Result<(Session, Survey), OpenError> {
        let surveying = async {
            let session = Session::new(self.working.get().await?);
            session.script(self.opening(access));
            let survey = Survey::take(&session, &self.schema).await?;
            Ok((session, survey))
        };
        within(WORK_TIMEOUT, surveying).await?
    }

    /// A transaction that may take as long as a whole store does.
    #[cfg(feature = "sqlite")]
    pub async fn begin_long(&self, access: Access) -> Result<Arc<Session>, StoreError> {
        let session = within(WORK_TIMEOUT, self.begin(access)).await??;
        session.script(NO_TIME_LIMIT.to_owned());
        Ok(session)
    }

    /// Begins a transaction that fails unless the schema has this release's format. See `guard.sql`.
    async fn begin(&self, access: Access) -> Result<Arc<Session>, StoreError> {
        if matches!(access, Access::Accept | Access::LookUp) {
            return Ok(Arc::new(Session::bare(self.calling.get().await?, self.schema.clone())));
        }
        let session = Session::new(self.working.get().await?);
        session.script(format!("{} SELECT require_format({})", self.opening(access), migrate::FORMAT));
        Ok(Arc::new(session))
    }

    /// Begins a transaction on a schema of any format.
    async fn begin_unguarded(&self, access: Access) -> Result<Arc<Session>, StoreError> {
        let session = Session::new(within(WORK_TIMEOUT, self.working.get()).await??);
        session.script(self.opening(access));
        Ok(Arc::new(session))
    }

    /// A transaction that may write, and is never committed.
    pub async fn rehearse(url: &str) -> Result<Arc<dyn Connection>, OpenError> {
        Ok(Self::new(url)?.begin_unguarded(Access::Write).await?)
    }

    /// The statements that a transaction begins with.
    fn opening(&self, access: Access) -> String {
        let isolation = if access == Access::Read { "REPEATABLE READ READ ONLY" } else { "READ COMMITTED" };
        let mut sql = format!("BEGIN ISOLATION LEVEL {isolation}; SET LOCAL search_path = {}; {SETTINGS}", self.schema);
        if access == Access::Exclusive {
            sql += &format!("SELECT pg_advisory_xact_lock({});", self.schema.lock_key());
        }
        sql
    }

    async fn run(&self, access: Access, job: Job) -> Output {
        let session = self.begin(access).await?;
        let output = job(session.clone()).await?;
        session.commit().await?;
        Ok(output)
    }
}

impl Driver for Postgres {
    fn transact(&self, access: Access, job: Job) -> BoxFuture<'_, Output> {
        let limit = if access == Access::Accept { ACCEPT_TIMEOUT } else { WORK_TIMEOUT };
        Box::pin(async move {
            timeout(limit, self.run(access, job)).await.unwrap_or_else(|_| {
                // Where one link hangs the idle ones probably do too, and each would cost another timeout.
                for pool in [&self.calling, &self.working] {
                    pool.retain(|_, _| false);
                }
                // Or else this has waited for the locks of a connection that hangs.
                tokio::spawn(evict(self.working.clone(), self.schema.clone()));
                Err(too_slow())
            })
        })
    }

    fn is_shared(&self) -> bool {
        true
    }
}

/// If this fails, the next timeout tries again.
async fn evict(pool: Pool, schema: Arc<Schema>) {
    let evicting = async {
        let session = Session::new(pool.get().await?);
        session.script(format!("BEGIN; {}", schema.eviction()));
        session.commit().await
    };
    _ = timeout(ACCEPT_TIMEOUT, evicting).await;
}

fn too_slow() -> StoreError {
    StoreError::unavailable("PostgreSQL did not answer in time")
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, StoreError> {
    timeout(limit, work).await.map_err(|_| too_slow())
}
