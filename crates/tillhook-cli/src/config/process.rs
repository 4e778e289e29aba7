//! The settings of the process around the engine: its database, listeners, tokens and log.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tillhook::Store;
use tillhook_core::secret;
use tracing::Level;

use super::entry::Entry;
use super::kept::KeptSecret;
use super::{Config, ConfigError, STATE_FOLDER, hosting, value};
use crate::log::Format;
use crate::server::Limits;

pub(super) const ADMIN_KEYS: &[&str] = &["listen", "token", "read_token", "metrics_token", "tls"];
pub(super) const TLS_KEYS: &[&str] = &["cert", "key"];
pub(super) const LOG_KEYS: &[&str] = &["format", "level"];

pub(super) const DEFAULT_PORT: u16 = 8455;
pub(super) const DEFAULT_ADMIN_PORT: u16 = 8456;
/// A shorter token could be guessed, which matters where other machines can reach live data.
const MIN_TOKEN_CHARS: usize = 16;

/// An address to listen on.
#[derive(Clone)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Listener {
    /// How a program on this machine reaches it, with no slash at the end.
    pub fn url(&self) -> String {
        url(self.address, self.tls.is_some())
    }
}

/// The token that opens the whole admin API.
pub enum AdminToken {
    Given(String),
    /// None is configured, so the server makes one at its first start.
    Kept(KeptSecret),
}

impl Config {
    /// The path or URL to open, or `None` for the default of test mode, in the state folder.
    pub fn database(&self) -> Result<Option<String>, ConfigError> {
        let Some(entry) = self.root().get("database") else {
            if self.has_live_source()? {
                return Err(self.root().error_at(
                    &["database"],
                    "required in live mode, so that it isn't lost unawares; give a path on a lasting disk or a \
                     postgres:// URL, in the file, in TILLHOOK_DATABASE or with --database",
                ));
            }
            return Ok(None);
        };
        let location = entry.parse(value::text)?;
        if Store::is_shared_location(&location) {
            Ok(Some(location))
        } else if entry.is_from(hosting::DATABASE_URL) {
            Err(entry.error("must be a postgres:// URL; for SQLite, set `database` to a path on a lasting disk"))
        } else if location.contains("://") || location.contains(['"', '\'', '=']) || location == ":memory:" {
            // Taken as a path, a mistyped URL would make a new, empty store with a password in its name.
            Err(entry.error("must be a file's path or a postgres:// URL, with no quotation marks in the value"))
        } else {
            Ok(Some(self.path(&entry, &location).to_string_lossy().into_owned()))
        }
    }

    /// The path or URL to open, which in test mode may be `default` in the state folder.
    pub fn location(&self, default: &str) -> Result<String, ConfigError> {
        let in_state_folder = || self.folder.join(STATE_FOLDER).join(default).display().to_string();
        self.in_schema(self.database()?.unwrap_or_else(in_state_folder))
    }

    /// `location` with the configured schema, if there is one.
    pub fn in_schema(&self, location: String) -> Result<String, ConfigError> {
        Ok(self.root().optional("schema", |name| Store::in_schema(&location, name))?.unwrap_or(location))
    }

    /// Stripe's side.
    pub fn listener(&self) -> Result<Listener, ConfigError> {
        self.read_listener(&self.root(), DEFAULT_PORT)
    }

    /// The admin side, or `None` where it shares Stripe's.
    pub fn admin_listener(&self) -> Result<Option<Listener>, ConfigError> {
        let admin = self.admin()?;
        let listener = self.read_listener(&admin, DEFAULT_ADMIN_PORT)?;
        // Port 0 asks for any free port, so two of them are not the same address.
        if listener.address.port() == 0 || listener.address != address(&self.root(), DEFAULT_PORT)? {
            return Ok(Some(listener));
        }
        admin.get("tls").map_or(Ok(None), |tls| Err(tls.error("has no effect on a shared port; use [tls] instead")))
    }

    /// Where a program on this machine posts to the given source, or else to the only one.
    pub fn webhook_url(&self, source: Option<&str>) -> Result<String, ConfigError> {
        let root = self.root();
        let (source, _) = self.source(source)?;
        Ok(format!("{}/webhooks/{source}", url(address(&root, DEFAULT_PORT)?, root.get("tls").is_some())))
    }

    /// A file in the folder that [`make_state_folder`](Self::make_state_folder) makes.
    pub fn state_file(&self, name: &str) -> PathBuf {
        self.folder.join(STATE_FOLDER).join(name)
    }

    pub fn limits(&self) -> Result<Limits, ConfigError> {
        let root = self.root();
        let mut limits = Limits::default();
        let positive = |text: &str| {
            value::duration(text).and_then(|time| if time.is_zero() { Err("must be above zero") } else { Ok(time) })
        };
        root.update("max_connections", &mut limits.connections, |text| {
            text.parse().map_err(|_| "must be a whole number from 1 to 65535")
        })?;
        root.update("header_timeout", &mut limits.header_timeout, positive)?;
        root.update("idle_timeout", &mut limits.idle_timeout, positive)?;
        Ok(limits)
    }

    pub fn admin_token(&self) -> Result<AdminToken, ConfigError> {
        if let Some(token) = self.admin()?.optional("token", |text| self.token(text))? {
            return Ok(AdminToken::Given(token));
        }
        let file = match self.database()? {
            Some(url) if Store::is_shared_location(&url) => {
                return Err(self.root().error_at(
                    &["admin", "token"],
                    "required with PostgreSQL, so that every instance has the same one; set it, or \
                     TILLHOOK_ADMIN_TOKEN, to what `openssl rand -hex 32` prints",
                ));
            }
            Some(path) => format!("{path}.admin-token").into(),
            None => self.folder.join(STATE_FOLDER).join("admin-token"),
        };
        Ok(AdminToken::Kept(KeptSecret(file)))
    }

    pub fn read_token(&self) -> Result<Option<String>, ConfigError> {
        let admin = self.admin()?;
        let full = admin.optional("token", |text| self.token(text))?;
        admin.optional("read_token", |text| match self.token(text)? {
            same if Some(&same) == full.as_ref() => {
                Err("is the admin token too; give the app one of its own".to_owned())
            }
            read_token => Ok(read_token),
        })
    }

    pub fn metrics_token(&self) -> Result<Option<String>, ConfigError> {
        let admin = self.admin()?;
        let others = [admin.optional("token", |text| self.token(text))?, self.read_token()?];
        admin.optional("metrics_token", |text| match self.token(text)? {
            same if others.iter().flatten().any(|other| *other == same) => {
                Err("is another token too; give Prometheus one of its own".to_owned())
            }
            metrics_token => Ok(metrics_token),
        })
    }

    /// The log's format and level, where they are given.
    pub fn log(&self) -> Result<(Option<Format>, Option<Level>), ConfigError> {
        let log = self.root().table("log").with_keys(LOG_KEYS)?;
        let formats = [("text", Format::Text), ("json", Format::Json)];
        let levels = [("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)];
        Ok((log.optional("format", value::choice(&formats))?, log.optional("level", value::choice(&levels))?))
    }

    fn token(&self, text: &str) -> Result<String, String> {
        let token = secret::tidy(text).map_err(|error| error.to_string())?;
        // A setting that can't be read is reported elsewhere. Here it is taken to have the riskier value.
        if token.len() < MIN_TOKEN_CHARS && self.exposes_live_data().unwrap_or(true) {
            return Err(format!(
                "must have at least {MIN_TOKEN_CHARS} characters, since a source is live and the admin address isn't \
                 loopback; `openssl rand -hex 32` prints a good one"
            ));
        }
        Ok(token.to_owned())
    }

    fn exposes_live_data(&self) -> Result<bool, ConfigError> {
        Ok(!address(&self.admin()?, DEFAULT_ADMIN_PORT)?.ip().is_loopback() && self.has_live_source()?)
    }

    fn admin(&self) -> Result<Entry<'_>, ConfigError> {
        self.root().table("admin").with_keys(ADMIN_KEYS)
    }

    fn read_listener(&self, table: &Entry<'_>, default_port: u16) -> Result<Listener, ConfigError> {
        let tls = table.get("tls").map(|tls| self.read_tls(&tls.with_keys(TLS_KEYS)?)).transpose()?;
        Ok(Listener { address: address(table, default_port)?, tls })
    }

    fn read_tls(&self, tls: &Entry<'_>) -> Result<Arc<ServerConfig>, ConfigError> {
        let read = |key, remedy| {
            let entry = tls.required(key, remedy)?;
            entry.parse(|path| {
                std::fs::read(self.path(&entry, path)).map_err(|error| format!("can't be read: {error}; {remedy}"))
            })
        };
        let chain = read("cert", "give the path of the certificate chain, in PEM")?;
        let key = read("key", "give the path of the private key, in PEM")?;
        let chain = CertificateDer::pem_slice_iter(&chain)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| tls.error_at(&["cert"], "its file must hold certificates in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| tls.error_at(&["key"], "its file must hold an unencrypted private key in PEM"))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(Arc::new).map_err(|error| {
            tls.error_at(&["key"], format_args!("{error}; give the key of the chain's first certificate"))
        })
    }

    fn path(&self, entry: &Entry<'_>, text: &str) -> PathBuf {
        match text.strip_prefix("~/").zip(self.variables.get("HOME")) {
            Some((rest, home)) => [home, rest].iter().collect(),
            None if entry.is_in_file() => self.folder.join(text),
            None => text.into(),
        }
    }
}

fn address(table: &Entry<'_>, default_port: u16) -> Result<SocketAddr, ConfigError> {
    Ok(table.optional("listen", value::address)?.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into()))
}

fn url(mut address: SocketAddr, tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{}://{address}", if tls { "https" } else { "http" })
}
