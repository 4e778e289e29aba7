//! A server under test, as a process with a database of its own.

use std::{
    io::Write,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::sleep,
};
use url::Url;

use crate::{StoreKind, load::SECRET};

pub const TOKEN: &str = "benchmark-admin-token";
/// Ends a run in which something is stuck.
pub const PATIENCE: Duration = Duration::from_secs(1200);

pub struct Bench {
    pub tillhook: PathBuf,
    pub store: StoreKind,
    pub postgres: Option<Url>,
    pub scale: f64,
}

pub struct Server {
    pub port: u16,
    pub admin: String,
    /// From the start of the process until it took a connection.
    pub ready_in: Duration,
    pub client: reqwest::Client,
    tillhook: PathBuf,
    database: String,
    process: Child,
    pub folder: TempDir,
}

/// What to run.
pub enum Program<'a> {
    /// `tillhook serve`, with these lines in its config after those of its source.
    Tillhook(&'a str),
    /// The textbook inbox, forwarding to this URL.
    Baseline(&'a str),
    Library,
}

impl Bench {
    pub fn size(&self, usual: usize) -> usize {
        ((usual as f64 * self.scale) as usize).max(10)
    }

    /// A size and ten times it.
    pub fn sizes(&self, small: usize) -> [usize; 2] {
        [self.size(small), self.size(small) * 10]
    }

    /// The URL of an empty PostgreSQL database, in place of the last one with this name.
    pub async fn empty_postgres(&self, name: &str) -> Result<String> {
        let mut url = self.postgres.clone().context("give --postgres, or use scripts/bench")?;
        ensure!(matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")), "--postgres must be on loopback");
        let client = connect(url.as_str()).await?;
        let name = format!("tillhook_bench_{name}");
        for sql in [format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"), format!("CREATE DATABASE {name}")] {
            client.batch_execute(&sql).await?;
        }
        // The baseline goes by the server's default, and has to be durable too.
        client.batch_execute(&format!("ALTER DATABASE {name} SET synchronous_commit = on; CHECKPOINT")).await?;
        url.set_path(&name);
        Ok(url.into())
    }

    pub async fn start(&self, program: Program<'_>) -> Result<Server> {
        self.start_on("store", program).await
    }

    /// Servers whose databases have different names can run side by side.
    pub async fn start_on(&self, name: &str, program: Program<'_>) -> Result<Server> {
        let folder = TempDir::new()?;
        let port = free_port()?;
        let admin_port = free_port()?;
        let database = match self.store {
            StoreKind::Sqlite => folder.path().join("store.db").display().to_string(),
            StoreKind::Postgres => self.empty_postgres(name).await?,
        };
        let mut command = Command::new(std::env::current_exe()?);
        match program {
            Program::Baseline(sink) => command.args(["baseline", &port.to_string(), &database, sink]),
            Program::Library => command.args(["library", &port.to_string(), &database]),
            Program::Tillhook(rest) => {
                let config = format!(
                    "listen = '127.0.0.1:{port}'\ndatabase = '{database}'\n\
                     admin = {{ listen = '127.0.0.1:{admin_port}', token = '{TOKEN}' }}\n\
                     [sources.stripe]\nmode = 'test'\nsecrets = ['{SECRET}']\n{rest}"
                );
                std::fs::write(folder.path().join("tillhook.toml"), config)?;
                command = Command::new(&self.tillhook);
                command.arg("serve")
            }
        };
        let began = Instant::now();
        let mut process = in_folder(&mut command, &folder).stderr(Stdio::null()).spawn()?;
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            ensure!(process.try_wait()?.is_none() && began.elapsed() < PATIENCE, "the server did not start");
            sleep(Duration::from_millis(2)).await;
        }
        let ready_in = began.elapsed();
        let admin = format!("http://127.0.0.1:{admin_port}");
        Ok(Server {
            port,
            admin,
            ready_in,
            client: crate::client()?,
            tillhook: self.tillhook.clone(),
            database,
            process,
            folder,
        })
    }
}

impl Server {
    pub async fn get(&self, path: &str) -> Result<Value> {
        let request = self.client.get(format!("{}{path}", self.admin)).bearer_auth(TOKEN);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    /// Waits until `/v1/status` satisfies `done`, and gives it.
    pub async fn until(&self, done: impl Fn(&Value) -> bool) -> Result<Value> {
        let began = Instant::now();
        loop {
            let status = self.get("/v1/status").await?;
            if status["unapplied"] == 0 && done(&status) {
                return Ok(status);
            }
            ensure!(began.elapsed() < PATIENCE, "the work did not finish: {status}");
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn until_idle(&self) -> Result<Value> {
        self.until(|status| status["deliveries"]["waiting"] == 0).await
    }

    /// Waits until all that is stored is indexed for erasure, and tells how long that took.
    pub async fn until_indexed(&self) -> Result<Duration> {
        let began = Instant::now();
        loop {
            let request = self.client.get(format!("{}/metrics", self.admin)).bearer_auth(TOKEN);
            let page = request.send().await?.error_for_status()?.text().await?;
            // A release without that index has no such line.
            let left = page.lines().find_map(|line| line.strip_prefix("tillhook_erasure_unindexed "));
            if left.is_none_or(|left| left.parse() == Ok(0.0)) {
                return Ok(began.elapsed());
            }
            ensure!(began.elapsed() < PATIENCE, "the indexing did not finish");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Runs one of the binary's commands with this server's config, and times it.
    pub async fn command(&self, args: &[&str]) -> Result<Duration> {
        let began = Instant::now();
        let output = in_folder(Command::new(&self.tillhook).args(args), &self.folder).output().await?;
        ensure!(output.status.success(), "tillhook {}: {}", args[0], String::from_utf8_lossy(&output.stderr));
        Ok(began.elapsed())
    }

    /// Adds lines to the end of the config, and has the server read it again.
    pub async fn reload_with(&self, lines: &str) -> Result<()> {
        let path = self.folder.path().join("tillhook.toml");
        write!(std::fs::OpenOptions::new().append(true).open(path)?, "{lines}")?;
        let id = self.process.id().context("the server has ended")?;
        let signalled = Command::new("sh").args(["-c", &format!("kill -HUP {id}")]).status().await?;
        ensure!(signalled.success(), "the server can't be signalled");
        Ok(())
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    /// `VmRSS` or `VmHWM`, in MB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = self.proc("status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(kib.context("no such field")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// The processor time used so far, to the hundredth of a second.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = self.proc("stat")?;
        let ticks =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
    }

    fn proc(&self, file: &str) -> Result<String> {
        let id = self.process.id().context("the server has ended")?;
        std::fs::read_to_string(format!("/proc/{id}/{file}"))
            .context("memory and processor time are read from Linux's /proc")
    }

    /// Does the vacuuming that PostgreSQL would do in the next minutes.
    pub async fn tidy(&self) -> Result<()> {
        if tillhook::Store::is_shared_location(&self.database) {
            connect(&self.database).await?.batch_execute("VACUUM ANALYZE").await?;
        }
        Ok(())
    }

    /// The size of all tables and indexes, without the log.
    pub async fn disk_bytes(&self) -> Result<f64> {
        let bytes: i64 = if tillhook::Store::is_shared_location(&self.database) {
            let sql = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables";
            connect(&self.database).await?.query_one(sql, &[]).await?.try_get(0)?
        } else {
            let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
            rusqlite::Connection::open(&self.database)?.query_row(sql, [], |row| row.get(0))?
        };
        Ok(bytes as f64)
    }
}

fn in_folder<'a>(command: &'a mut Command, folder: &TempDir) -> &'a mut Command {
    // The user's own variables could name a real API key or database.
    command.env_clear().current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true)
}

fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// How long appending a page and syncing it takes, on the disk that the databases are on.
pub fn sync_time() -> Result<Duration> {
    const TIMES: u32 = 200;
    let mut file = tempfile::tempfile()?;
    let began = Instant::now();
    for _ in 0..TIMES {
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
    }
    Ok(began.elapsed() / TIMES)
}
