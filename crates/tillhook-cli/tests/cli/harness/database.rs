use tokio_postgres::NoTls;
use url::Url;

use super::tool;

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Sqlite,
    Postgres,
}

/// An empty database, dropped with this value.
pub struct Database {
    /// The config's `database`.
    pub location: String,
    postgres_name: Option<String>,
}

impl Database {
    pub async fn create(backend: Backend) -> Self {
        let Backend::Postgres = backend else {
            return Self { location: "store.db".to_owned(), postgres_name: None };
        };
        let name = format!("cli_{:016x}", fastrand::u64(..));
        execute(&format!("create database {name}")).await.unwrap();
        let mut url = Url::parse(&tool("TILLHOOK_TEST_POSTGRES")).unwrap();
        url.set_path(&name);
        Self { location: url.into(), postgres_name: Some(name) }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Some(name) = self.postgres_name.take() else { return };
        // A thread, since a destructor can't await.
        let dropping = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(execute(&format!("drop database {name} with (force)")))
        });
        let _ = dropping.join();
    }
}

async fn execute(sql: &str) -> Result<(), tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(&tool("TILLHOOK_TEST_POSTGRES"), NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute(sql).await
}
