//! The schema of a `tables` destination, in the app's own database. Nothing outlives a transaction on a connection.

mod layout;
mod statements;

use std::{sync::Arc, time::Duration};

use deadpool_postgres::{Pool, PoolError};
use layout::{IS_WRITING, REMOVALS, STATE};
use sha2::{Digest, Sha256};
use statements::{Part, REFUSALS, ROW_ERROR_CLASSES, ROWS, TOO_LATE};
use tillhook_core::ledger::VERSION;
use tokio::time::timeout;
use tokio_postgres::{Error, error::SqlState, types::Type};

use super::{
    SETTINGS,
    address::Address,
    evict,
    schema::Schema,
    session::{Session, describe},
};
use crate::{
    SettingsError, Tables,
    store::{
        StoreError,
        driver::{Connection, Statement},
        tables::{
            columns::{KEY, TABLES, Table},
            rows::{Coverage, RowKey, Rows},
        },
        value::params,
    },
};

/// One writes a batch while the other reads the keys of a fill's next page.
const CONNECTIONS: usize = 2;
/// The app's queries queue behind a migration that waits for a table, so it soon gives up and tries again.
const MIGRATION_LOCK_TIMEOUT: &str = "500ms";

/// Why the app's database can't be written, in words fit for a log.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct AppError(String);

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self(describe(&error))
    }
}

impl From<PoolError> for AppError {
    fn from(error: PoolError) -> Self {
        StoreError::from(error).into()
    }
}

impl From<StoreError> for AppError {
    fn from(error: StoreError) -> Self {
        let (StoreError::Unavailable(cause) | StoreError::Data(cause)) = error;
        Self(cause)
    }
}

/// Whose the schema should be, and what it should hold.
pub(crate) struct Expected {
    owner: String,
    /// A digest of all that decides what the rows hold, other than the ledger.
    shape: String,
}

impl Expected {
    pub fn new(owner: &str, coverage: &Coverage) -> Self {
        let mut digest = Sha256::new_with_prefix(format!("{VERSION} {:?}", coverage.accounts));
        for table in TABLES.iter() {
            digest.update(table.name);
            table.columns().for_each(|(column, _)| digest.update(column));
        }
        let shape = digest.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { owner: owner.to_owned(), shape }
    }
}

/// How the schema stands.
#[derive(Clone, Copy)]
pub(crate) struct SchemaState {
    /// That of its last batch.
    pub revision: i64,
    /// Whether it may lack something that earlier batches wrote.
    pub needs_fill: bool,
}

pub(crate) enum Written {
    /// All but these rows, each with its cause.
    Except(Vec<(RowKey, String)>),
    /// Nothing, since the schema has changed since it was looked at.
    TooLate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grouping {
    Together,
    Singly,
}

pub(crate) struct AppTables {
    pool: Pool,
    schema: Arc<Schema>,
    timeout: Duration,
}

impl AppTables {
    /// Connects to nothing yet. `timeout` limits each operation.
    pub fn new(destination: &str, tables: &Tables, timeout: Duration) -> Result<Self, SettingsError> {
        let wrong =
            |key, problem| SettingsError { key: ["destinations", destination, key].map(str::to_owned).into(), problem };
        let schema = Schema::named(&tables.schema).map_err(|problem| wrong("schema", problem))?;
        let address = Address::from_url(tables.url()).map_err(|problem| wrong("tables", problem))?;
        let pool = address.pool(CONNECTIONS).map_err(|error| wrong("tables", error.to_string()))?;
        Ok(Self { pool, schema: Arc::new(schema), timeout })
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, AppError>>) -> Result<T, AppError> {
        timeout(self.timeout, work).await.unwrap_or_else(|_| {
            self.pool.retain(|_, _| false);
            tokio::spawn(evict(self.pool.clone(), self.schema.clone()));
            Err(AppError("PostgreSQL did not answer in time".to_owned()))
        })
    }

    async fn begin(&self) -> Result<Session, AppError> {
        let session = Session::new(self.pool.get().await?);
        // With `row_security` off, a policy that would hide rows from us is an error.
        session.script(format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {SETTINGS} SET LOCAL statement_timeout = {};
             SET LOCAL row_security = off; SET LOCAL {IS_WRITING} = 'on'",
            self.timeout.as_millis()
        ));
        Ok(session)
    }

    /// How the schema stands, or `None` if it has to be [prepared](Self::prepare). It doesn't look at the catalog.
    pub async fn glance(&self, expected: &Expected) -> Result<Option<SchemaState>, AppError> {
        self.in_time(async {
            match self.pool.get().await?.query_typed(&self.state_query(), &[]).await {
                Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
                rows => self.judge(&rows?, expected),
            }
        })
        .await
    }

    fn state_query(&self) -> String {
        let schema = &self.schema;
        format!(
            "SELECT owner, shape, EXISTS (SELECT FROM {schema}.{REMOVALS}), revision, needs_fill FROM {schema}.{STATE}"
        )
    }

    fn judge(&self, rows: &[tokio_postgres::Row], expected: &Expected) -> Result<Option<SchemaState>, AppError> {
        let Some(row) = rows.first() else { return Ok(None) };
        let owner: &str = row.try_get(0)?;
        if owner != expected.owner {
            let schema = &self.schema;
            let name = owner.split('@').next().unwrap_or_default();
            return Err(AppError(format!(
                "the schema {} is kept by another destination or another tillhook database (under the name {name}); \
                 choose another `schema`, or to replace all its rows run DELETE FROM {schema}.{STATE}",
                schema.name()
            )));
        }
        let is_sound = row.try_get::<_, &str>(1)? == expected.shape && !row.try_get::<_, bool>(2)?;
        let state = SchemaState { revision: row.try_get(3)?, needs_fill: row.try_get(4)? };
        Ok(Some(state).filter(|_| is_sound))
    }

    /// Makes whatever the schema lacks. If anything was amiss, the schema then needs a fill and takes no earlier batch.
    pub async fn prepare(&self, expected: &Expected) -> Result<SchemaState, AppError> {
        self.in_time(async {
            let session = self.begin().await?;
            let state = self.repair(&session, expected).await?;
            session.commit().await?;
            Ok(state)
        })
        .await
    }

    /// Fails where a writer would, and changes nothing. `owner` is `None` for a store that is yet to be made.
    pub async fn rehearse(&self, owner: Option<String>) -> Result<(), AppError> {
        self.in_time(async {
            let session = self.begin().await?;
            self.repair(&session, &Expected { owner: owner.unwrap_or_default(), shape: String::new() }).await.map(drop)
        })
        .await
    }

    async fn repair(&self, session: &Session, expected: &Expected) -> Result<SchemaState, AppError> {
        let schema = &self.schema;
        let mut repairs = layout::repairs(session, schema).await?;
        if repairs.is_empty()
            && let Some(state) = self.judge(&session.ask(self.state_query()).await?, expected)?
        {
            return Ok(state);
        }
        // Another instance may be doing the same.
        session.script(format!("SELECT pg_advisory_xact_lock({})", schema.lock_key()));
        repairs = layout::repairs(session, schema).await?;
        session.script(format!("SET LOCAL lock_timeout = '{MIGRATION_LOCK_TIMEOUT}'; {}", repairs.join("; ")));
        let found = self.judge(&session.ask(self.state_query()).await?, expected)?;
        if let Some(state) = found.filter(|_| repairs.is_empty()) {
            return Ok(state);
        }
        // A revision that follows the clock is never one that a late batch expects, even after the row was deleted.
        let sql = format!(
            "INSERT INTO {schema}.{STATE} AS state (owner, shape, revision, needs_fill)
             VALUES (?1, ?2, extract(epoch FROM clock_timestamp()) * 1000, true)
             ON CONFLICT (is_only) DO UPDATE SET shape = excluded.shape, revision = state.revision + 1, needs_fill = true"
        );
        session.execute(Statement {
            sql: &sql,
            params: params![&expected.owner, &expected.shape].into(),
            width: None,
        })?;
        session.script(format!("DELETE FROM {schema}.{REMOVALS}"));
        let state = self.judge(&session.ask(self.state_query()).await?, expected)?;
        state.ok_or_else(|| AppError("rows are being removed from its tables".to_owned()))
    }

    /// The keys of a table's next rows.
    pub async fn keys_after(
        &self,
        table: &Table,
        after: Option<[String; 3]>,
        limit: usize,
    ) -> Result<Vec<[String; 3]>, AppError> {
        let key = KEY.join(", ");
        let past = if after.is_some() { format!("WHERE ({key}) > ($1, $2, $3)") } else { String::new() };
        let sql = format!("SELECT {key} FROM {}.{} {past} ORDER BY {key} LIMIT {limit}", self.schema, table.name);
        self.in_time(async {
            let arguments: Vec<_> = after.iter().flatten().map(|part| (part as _, Type::TEXT)).collect();
            let rows = self.pool.get().await?.query_typed(&sql, &arguments).await?;
            rows.iter().map(|row| Ok([row.try_get(0)?, row.try_get(1)?, row.try_get(2)?])).collect()
        })
        .await
    }

    /// Writes a batch in one transaction, if the schema's revision is still `after`. A row that the database refuses, as
    /// under a constraint of the app's own, hurts only itself.
    pub async fn write(&self, rows: &Rows, after: i64, revision: i64) -> Result<Written, AppError> {
        let parts = statements::parts(rows);
        let is_about_a_row = |state: &SqlState| ROW_ERROR_CLASSES.iter().any(|class| state.code().starts_with(class));
        self.in_time(async {
            let mut grouping = Grouping::Together;
            loop {
                let session = self.begin().await?;
                session.script(format!(
                    "SET CONSTRAINTS ALL IMMEDIATE; {}; {}",
                    statements::guard(&self.schema, after, revision),
                    statements::lock(&self.schema, &parts)
                ));
                let error = match self.send(&session, &parts, revision, grouping).await? {
                    Ok(refused) => return Ok(session.commit().await.map(|()| Written::Except(refused))?),
                    Err(error) => error,
                };
                match error.code() {
                    Some(state) if state.code() == TOO_LATE => return Ok(Written::TooLate),
                    Some(state) if is_about_a_row(state) && grouping == Grouping::Together => {
                        grouping = Grouping::Singly
                    }
                    _ => return Err(error.into()),
                }
            }
        })
        .await
    }

    /// Gives the rows that were refused singly. The inner error is the server's.
    async fn send(
        &self,
        session: &Session,
        parts: &[Part<'_>],
        revision: i64,
        grouping: Grouping,
    ) -> Result<Result<Vec<(RowKey, String)>, Error>, AppError> {
        let mut refused = Vec::new();
        for part in parts {
            let queue = |sql: &str| session.execute(Statement { sql, params: params![&part.json].into(), width: None });
            if grouping == Grouping::Together {
                queue(&part.statement(&self.schema, "?1::jsonb", revision))?;
                continue;
            }
            queue(&format!("SELECT set_config('{ROWS}', ?1, true) IS NULL"))?;
            session.script(part.block_for_each_row(&self.schema, revision));
            let rows = match session.ask(format!("SELECT current_setting('{REFUSALS}')")).await {
                Ok(rows) => rows,
                Err(error) => return Ok(Err(error)),
            };
            for row in rows {
                let causes: Vec<(usize, String)> = serde_json::from_str(row.try_get(0)?).map_err(StoreError::data)?;
                refused
                    .extend(causes.into_iter().filter_map(|(at, cause)| Some(((*part.keys.get(at)?).clone(), cause))));
            }
        }
        Ok(session.send().await.map(|_| refused))
    }
}
