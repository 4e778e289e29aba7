//! A fresh database for each test.

use tempfile::TempDir;
use tillhook::Store;
use tokio_postgres::{Client, NoTls};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
    PgBouncer,
}

/// A server's URL from `scripts/services`. A missing server fails the test.
pub fn server(variable: &str) -> Url {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
        .parse()
        .unwrap()
}

/// Removed when it is dropped.
pub struct Database {
    pub location: String,
    pub(super) name: String,
    folder: Option<TempDir>,
}

impl Database {
    pub async fn new(backend: Backend) -> Self {
        match backend {
            Backend::Sqlite => {
                let folder = TempDir::new().unwrap();
                let location = folder.path().join("store.db").display().to_string();
                Self { location, name: String::new(), folder: Some(folder) }
            }
            Backend::Postgres => Self::on(server("TILLHOOK_TEST_POSTGRES")).await,
            Backend::PgBouncer => Self::on(server("TILLHOOK_TEST_PGBOUNCER")).await,
        }
    }

    pub async fn on(mut server: Url) -> Self {
        let name = format!("engine_{:x}", fastrand::u64(..));
        on_postgres("postgres", &format!("CREATE DATABASE {name}")).await;
        server.set_path(&name);
        Self { location: server.into(), name, folder: None }
    }

    pub async fn open(&self) -> Store {
        Store::open(&self.location).await.unwrap()
    }

    /// A connection of the test's own to a PostgreSQL database.
    pub async fn client(&self) -> Client {
        connect(&self.name).await
    }

    /// Runs SQL behind the engine's back.
    pub async fn execute(&self, sql: &str) {
        if self.folder.is_some() {
            rusqlite::Connection::open(&self.location).unwrap().execute_batch(sql).unwrap();
        } else {
            on_postgres(&self.name, &format!("SET search_path = tillhook; {sql}")).await;
        }
    }

    /// Makes every write of an event fail, until [`Self::mend`].
    pub async fn sabotage(&self) {
        self.execute("ALTER TABLE events RENAME TO events_away").await;
    }

    pub async fn mend(&self) {
        self.execute("ALTER TABLE events_away RENAME TO events").await;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.folder.is_none() {
            let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            _ = std::thread::spawn(move || runtime().block_on(on_postgres("postgres", &sql))).join();
        }
    }
}

async fn on_postgres(database: &str, sql: &str) {
    connect(database).await.batch_execute(sql).await.unwrap();
}

async fn connect(database: &str) -> Client {
    let mut url = server("TILLHOOK_TEST_POSTGRES");
    url.set_path(database);
    let (client, connection) = tokio_postgres::connect(url.as_str(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
