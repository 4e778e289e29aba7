//! A server that has its ports, and waits for its database.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tillhook::{Engine, StartError, Startup};
use tokio::signal::unix::Signal;
use tokio_util::task::AbortOnDropHandle;

use super::listener::Site;
use super::{Plan, log_reload, replace, sites};
use crate::config::Listener;

/// How far a start has come.
pub(super) enum Stage {
    Ready(Engine),
    Waiting(Waiting),
}

pub(super) struct Waiting {
    startup: Startup,
    starting: AbortOnDropHandle<Result<Engine, StartError>>,
}

impl Stage {
    /// Requests queue at the ports during the first try, so an ordinary start refuses none.
    pub async fn begin(plan: &Plan) -> anyhow::Result<Self> {
        let startup = Startup::new(&plan.database, plan.settings.clone())?;
        let mut starting = AbortOnDropHandle::new(tokio::spawn({
            let startup = startup.clone();
            async move { startup.engine().await }
        }));
        tokio::select! {
            engine = &mut starting => Ok(Self::Ready(engine??)),
            () = startup.delayed() => Ok(Self::Waiting(Waiting { startup, starting })),
        }
    }
}

impl Waiting {
    /// What each of the plan's listeners serves meanwhile.
    pub fn sites(&self, plan: &Plan) -> Vec<Site> {
        let site = |listener: &Listener| Site {
            router: self.startup.router(),
            tls: listener.tls.clone(),
            limits: plan.limits,
            engine: None,
        };
        plan.listeners().map(site).collect()
    }

    /// Waits for the engine, reloading on each `hangup`, and then serves it.
    pub async fn finish(
        mut self,
        first: &Plan,
        served: &[Arc<ArcSwap<Site>>],
        hangup: &mut Signal,
        reload: impl Fn() -> anyhow::Result<Plan>,
    ) -> anyhow::Result<Engine> {
        let mut reloaded = None;
        let engine = loop {
            tokio::select! {
                engine = &mut self.starting => break engine??,
                Some(()) = hangup.recv() => log_reload(reload().and_then(|new| {
                    first.require_no_restart(&new)?;
                    self.startup.reconfigure(new.settings.clone())?;
                    replace(served, self.sites(&new));
                    reloaded = Some(new);
                    Ok(())
                })),
            }
        };
        if let Some(plan) = &reloaded {
            // The try that succeeded may have begun before the reload.
            engine.reconfigure(plan.settings.clone()).await?;
        }
        replace(served, sites(&engine, reloaded.as_ref().unwrap_or(first))?);
        tracing::info!("the database has answered, and work has begun");
        Ok(engine)
    }
}
