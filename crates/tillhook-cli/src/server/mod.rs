//! The running process: an engine, its listeners, and the signals that reload and stop them.

mod activity;
mod admission;
mod connection;
mod listener;
mod plan;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use arc_swap::ArcSwap;
pub use listener::Limits;
use listener::Site;
pub use plan::Plan;
use tillhook::{Engine, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use waiting::Stage;

use crate::config::{AdminToken, Listener, kept};

/// The usual soft limit of 1,024 descriptors would let senders' connections starve the store and the deliveries.
const WANTED_DESCRIPTORS: u64 = 1 << 18;
/// Wrappers such as `timeout` and `npm run` pass on a signal that their whole group got too, so one request to stop
/// can arrive twice. Only a later signal cuts the drain short.
const ECHO_TIME: Duration = Duration::from_secs(1);

/// A server that has its ports, and its store unless PostgreSQL is away, and is about to run.
pub struct Server {
    stage: Stage,
    plan: Plan,
    /// Stripe's side, and then the admin side if it has a port of its own.
    ports: Vec<(TcpListener, Arc<ArcSwap<Site>>)>,
    signals: Signals,
    /// Where Stripe's side is reached, now that its port is known.
    pub url: String,
    pub admin_url: String,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Server {
    pub async fn start(plan: Plan) -> anyhow::Result<Self> {
        rlimit::increase_nofile_limit(WANTED_DESCRIPTORS).context("can't raise the limit on open files")?;
        // At a limit on file size, a write should fail as it does on a full disk, and not kill the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);

        // Before the engine writes its settings to the store, so that a failed start changes nothing.
        let mut sockets = Vec::new();
        let mut urls = Vec::new();
        for (listener, setting) in plan.listeners().zip(["--listen", "--admin-listen"]) {
            let socket = listener::bind(listener.address, setting);
            if socket.is_err() && !Store::is_shared_location(&plan.database) {
                // A second server on one file should hear about that, rather than about the port.
                Store::open(&plan.database).await?;
            }
            let socket = socket?;
            urls.push(Listener { address: socket.local_addr()?, ..listener.clone() }.url());
            sockets.push(socket);
        }
        let signals = Signals::catch()?;
        let stage = Stage::begin(&plan).await?;
        let sites = match &stage {
            Stage::Ready(engine) => sites(engine, &plan)?,
            Stage::Waiting(waiting) => waiting.sites(&plan),
        };
        let ports =
            sockets.into_iter().zip(sites.into_iter().map(|site| Arc::new(ArcSwap::from_pointee(site)))).collect();
        let url = urls[0].clone();
        let admin_url = urls[urls.len() - 1].clone();
        Ok(Self { stage, plan, ports, signals, url, admin_url })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Serves until SIGTERM or SIGINT, and then drains. On SIGHUP it asks `reload` for a new plan.
    pub async fn run(self, reload: impl Fn() -> anyhow::Result<Plan>) -> anyhow::Result<()> {
        let Self { stage, plan, ports, mut signals, .. } = self;
        let stop = CancellationToken::new();
        let mut parts = JoinSet::new();
        let mut served = Vec::new();
        for (socket, site) in ports {
            served.push(site.clone());
            parts.spawn(listener::serve(socket, site, stop.clone()));
        }
        let Signals { terminate, interrupt, hangup } = &mut signals;
        let mut asked_to_stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let started = match stage {
            Stage::Ready(engine) => Ok(Some(engine)),
            Stage::Waiting(waiting) => tokio::select! {
                engine = waiting.finish(&plan, &served, hangup, &reload) => engine.map(Some),
                () = asked_to_stop() => Ok(None),
            },
        };
        let Ok(Some(engine)) = started else {
            stop.cancel();
            parts.join_all().await;
            return started.map(|_| tracing::info!("stopped"));
        };
        parts.spawn({
            let engine = engine.clone();
            let stop = stop.clone();
            async move { engine.run(stop).await }
        });

        let reloads = async {
            while hangup.recv().await.is_some() {
                log_reload(async { switch(&engine, &plan, &reload()?, &served).await }.await);
            }
        };
        let broke = tokio::select! {
            () = asked_to_stop() => false,
            () = reloads => true,
            _ = parts.join_next() => true,
        };

        tracing::info!("stopping");
        stop.cancel();
        let asked_again = async {
            let echoes_end = Instant::now() + ECHO_TIME;
            while Instant::now() < echoes_end {
                asked_to_stop().await;
            }
        };
        tokio::select! {
            () = async { while parts.join_next().await.is_some() {} } => tracing::info!("stopped"),
            () = asked_again => bail!("stopped without draining; nothing is lost, and unfinished deliveries are tried again"),
        }
        if broke {
            bail!("a part of the server ended by itself, which is a bug; nothing is lost, so start it again");
        }
        Ok(())
    }
}

impl Signals {
    fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }
}

/// Puts all of a new plan into effect, or none of it.
async fn switch(engine: &Engine, first: &Plan, new: &Plan, served: &[Arc<ArcSwap<Site>>]) -> anyhow::Result<()> {
    first.require_no_restart(new)?;
    let sites = sites(engine, new)?;
    engine.reconfigure(new.settings.clone()).await?;
    replace(served, sites);
    Ok(())
}

fn replace(served: &[Arc<ArcSwap<Site>>], sites: Vec<Site>) {
    for (served, site) in served.iter().zip(sites) {
        served.store(Arc::new(site));
    }
}

fn log_reload(outcome: anyhow::Result<()>) {
    match outcome {
        Ok(()) => tracing::info!("config reloaded"),
        Err(error) => tracing::error!(error = format!("{error:#}"), "config not reloaded; the old one stays"),
    }
}

/// What each of the plan's listeners serves.
fn sites(engine: &Engine, plan: &Plan) -> anyhow::Result<Vec<Site>> {
    let token = match &plan.admin_token {
        AdminToken::Given(token) => token.clone(),
        AdminToken::Kept(file) => file.read_or_make(kept::new_token)?,
    };
    let mut tokens = tillhook::admin::Tokens::new(&token, plan.read_token.as_deref());
    if let Some(metrics_token) = &plan.metrics_token {
        tokens = tokens.with_metrics(metrics_token);
    }
    let admin = tillhook::admin::router(engine, tokens);
    let routers = match plan.admin_listener {
        Some(_) => vec![engine.receiver(), admin],
        None => vec![engine.receiver().merge(admin)],
    };
    let site = |(listener, router): (&Listener, axum::Router)| Site {
        // `with_state` builds each route's service now, and not again for every request.
        router: router.merge(engine.health()).with_state(()),
        tls: listener.tls.clone(),
        limits: plan.limits,
        engine: Some(engine.clone()),
    };
    Ok(plan.listeners().zip(routers).map(site).collect())
}
