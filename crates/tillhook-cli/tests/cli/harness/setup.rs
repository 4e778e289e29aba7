use tokio::process::Command;

use super::database::Database;
use super::{App, Backend, FACTS_SECRET, Folder, SECRET, Server, TOKEN};

/// A folder, a database and a config, which outlive any one server. Change a field, and the next start or
/// [`save`](Self::save) writes it.
pub struct Setup {
    pub folder: Folder,
    pub database: Database,
    /// More keys for the top of the file.
    pub top: String,
    /// The keys of `[admin]`, besides its address.
    pub admin: String,
    /// The keys of `[sources.stripe]`.
    pub source: String,
    /// More tables.
    pub tables: String,
}

impl Setup {
    pub async fn on(backend: Backend) -> Self {
        Self {
            folder: Folder::new(),
            database: Database::create(backend).await,
            top: String::new(),
            admin: format!("token = '{TOKEN}'"),
            source: format!("mode = 'test'\nsecrets = ['{SECRET}']"),
            tables: String::new(),
        }
    }

    pub async fn sqlite() -> Self {
        Self::on(Backend::Sqlite).await
    }

    pub fn with(mut self, top: &str) -> Self {
        self.top = top.to_owned();
        self
    }

    /// Adds the destination `app`, which takes every snapshot and thin event, with more `keys`.
    pub fn forward_to(mut self, app: &App, keys: &str) -> Self {
        self.tables += &format!("[destinations.app]\nurl = '{}'\nevents = ['*', 'v1.*', 'v2.*']\n{keys}\n", app.url);
        self
    }

    /// Adds the destination `shop`, which takes every fact.
    pub fn facts_to(mut self, app: &App) -> Self {
        self.tables += &format!("[destinations.shop]\nurl = '{}'\nfacts = ['*']\nsecret = '{FACTS_SECRET}'\n", app.url);
        self
    }

    pub fn save(&self) {
        let Self { top, admin, source, tables, database: Database { location, .. }, .. } = self;
        let config = format!(
            "listen = '127.0.0.1:0'\ndatabase = '{location}'\nlog.format = 'json'\n{top}\n\
             [admin]\nlisten = '127.0.0.1:0'\n{admin}\n[sources.stripe]\n{source}\n{tables}"
        );
        self.folder.write("tillhook.toml", config);
    }

    /// `tillhook serve` with this config, not yet started.
    pub fn command(&self) -> Command {
        self.save();
        self.folder.command(["serve"])
    }

    pub async fn serve(&self) -> Server {
        Server::start(&mut self.command()).await
    }
}
