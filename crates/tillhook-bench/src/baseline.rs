//! The inbox that a careful developer would write: a durable insert for each request, and workers that lease one row at
//! a time. It has no ledger, no order, no log and no record of attempts.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use deadpool_postgres::{Manager, Pool};
use rusqlite::OptionalExtension;
use tillhook_core::{envelope::Envelope, secret::SigningSecret, signature};
use tokio::sync::Notify;
use url::Url;

/// As many as tillhook has by default.
const WORKERS: usize = 16;
const LEASE_SECONDS: i64 = 40;
const TABLE: &str = "CREATE TABLE jobs (id TEXT PRIMARY KEY, body BYTEA NOT NULL, run_at BIGINT);
                     CREATE INDEX jobs_due ON jobs (run_at) WHERE run_at IS NOT NULL";

/// An argument of a statement.
trait Argument: rusqlite::ToSql + tokio_postgres::types::ToSql + Send + Sync + 'static {}
impl<T: rusqlite::ToSql + tokio_postgres::types::ToSql + Send + Sync + 'static> Argument for T {}

enum Database {
    Sqlite(Arc<Mutex<rusqlite::Connection>>),
    Postgres(Pool),
}

struct Inbox {
    database: Database,
    secrets: [SigningSecret; 1],
    stored: Notify,
}

impl Database {
    async fn open(location: &str) -> Result<Self> {
        if tillhook::Store::is_shared_location(location) {
            let pool =
                Pool::builder(Manager::new(location.parse()?, tokio_postgres::NoTls)).max_size(WORKERS).build()?;
            pool.get().await?.batch_execute(TABLE).await?;
            return Ok(Self::Postgres(pool));
        }
        let connection = rusqlite::Connection::open(location)?;
        connection.execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {TABLE}"))?;
        Ok(Self::Sqlite(Arc::new(Mutex::new(connection))))
    }

    /// Runs a prepared statement in a transaction of its own, and gives the job that it returns.
    async fn run(&self, sql: &'static str, arguments: Vec<Box<dyn Argument>>) -> Result<Option<(String, Vec<u8>)>> {
        match self {
            Self::Sqlite(connection) => {
                let connection = connection.clone();
                let running = tokio::task::spawn_blocking(move || {
                    let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
                    let arguments = arguments.iter().map(|argument| &**argument as &dyn rusqlite::ToSql);
                    let mut statement = connection.prepare_cached(&sql.replace("FOR UPDATE SKIP LOCKED", ""))?;
                    statement.query_row(rusqlite::params_from_iter(arguments), |row| row.try_into()).optional()
                });
                Ok(running.await??)
            }
            Self::Postgres(pool) => {
                let client = pool.get().await?;
                let arguments: Vec<_> = arguments
                    .iter()
                    .map(|argument| &**argument as &(dyn tokio_postgres::types::ToSql + Sync))
                    .collect();
                let row = client.query_opt(&client.prepare_cached(sql).await?, &arguments).await?;
                Ok(row.map(|row| (row.get(0), row.get(1))))
            }
        }
    }
}

pub async fn serve(port: u16, database: &str, sink: Url) -> Result<()> {
    let secrets = [SigningSecret::parse(crate::load::SECRET)?];
    let inbox = Arc::new(Inbox { database: Database::open(database).await?, secrets, stored: Notify::new() });
    let client = crate::client()?;
    for _ in 0..WORKERS {
        tokio::spawn(work(inbox.clone(), client.clone(), sink.clone()));
    }
    let router = Router::new().route("/webhooks/stripe", post(receive)).with_state(inbox);
    Ok(axum::serve(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?, router).await?)
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

async fn receive(State(inbox): State<Arc<Inbox>>, headers: HeaderMap, body: Bytes) -> (StatusCode, &'static str) {
    let header = headers.get("stripe-signature").map(|header| header.as_bytes());
    let verified = signature::verify(header, &body, &inbox.secrets, Duration::from_secs(300), now());
    let Some(envelope) = verified.ok().and_then(|()| Envelope::parse(&body).ok()) else {
        return (StatusCode::BAD_REQUEST, "{}");
    };
    let sql = "INSERT INTO jobs (id, body, run_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    let stored = inbox.database.run(sql, vec![Box::new(envelope.id), Box::new(body.to_vec()), Box::new(now())]).await;
    inbox.stored.notify_one();
    (if stored.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, "{}")
}

async fn work(inbox: Arc<Inbox>, client: reqwest::Client, sink: Url) -> Result<()> {
    let lease = "UPDATE jobs SET run_at = $1
                 WHERE id = (SELECT id FROM jobs WHERE run_at <= $2 ORDER BY run_at LIMIT 1 FOR UPDATE SKIP LOCKED)
                 RETURNING id, body";
    loop {
        let Some((id, body)) =
            inbox.database.run(lease, vec![Box::new(now() + LEASE_SECONDS), Box::new(now())]).await?
        else {
            _ = tokio::time::timeout(Duration::from_secs(1), inbox.stored.notified()).await;
            continue;
        };
        let request =
            client.post(sink.clone()).header("stripe-signature", signature::sign(&body, &inbox.secrets, now()));
        if request.body(body).send().await.and_then(reqwest::Response::error_for_status).is_ok() {
            inbox.database.run("UPDATE jobs SET run_at = NULL WHERE id = $1", vec![Box::new(id)]).await?;
        }
    }
}
