//! Starts the workers that the settings call for, starts them again after a panic, and stops them.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{FutureExt, future::try_join_all};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::Parts;
use crate::{
    Settings, StoreError, apply,
    clock::duration,
    rebuild,
    store::registry::HEARTBEAT_MS,
    worker::{POLL, Pulse, Role, Until},
};

/// A worker that has panicked starts again after this long.
const RESTART_AFTER: Duration = Duration::from_secs(1);
/// With no other instance to tell, a heartbeat only dates the last sign of life, and an idle disk can rest.
const LONE_HEARTBEAT: Duration = Duration::from_secs(60);

pub(super) async fn run(parts: &Arc<Parts>, shutdown: &CancellationToken) {
    let mut reconfigured = parts.reconfigured.subscribe();
    let mut stops = BTreeMap::<Role, CancellationToken>::new();
    let mut workers = JoinSet::new();
    while !shutdown.is_cancelled() {
        // Under the lock, so that each destination and source has its client.
        let Some(registering) = shutdown.run_until_cancelled(parts.registering.lock()).await else { break };
        let roles = roles(&parts.settings.get());
        drop(registering);
        stops.extract_if(.., |role, _| !roles.contains(role)).for_each(|(_, stop)| stop.cancel());
        for role in roles {
            stops.entry(role.clone()).or_insert_with(|| {
                let worker =
                    Supervised { parts: parts.clone(), role, stop: shutdown.child_token(), shutdown: shutdown.clone() };
                let stop = worker.stop.clone();
                workers.spawn(worker.keep_running());
                stop
            });
        }
        shutdown.run_until_cancelled(reconfigured.changed()).await;
        while workers.try_join_next().is_some() {}
    }
    workers.join_all().await;
}

fn roles(settings: &Settings) -> Vec<Role> {
    let mut roles = vec![Role::Apply, Role::Alerts, Role::Rebuild, Role::Prune, Role::ErasureIndex, Role::Heartbeat];
    roles.extend(settings.destinations.iter().map(|destination| match destination.target.tables() {
        Some(_) => Role::Tables(destination.name.clone()),
        None => Role::Deliver(destination.name.clone()),
    }));
    for source in settings.sources.iter().filter(|source| source.can_read()) {
        roles.extend([Role::Read(source.name.clone()), Role::Sync(source.name.clone())]);
    }
    roles
}

struct Supervised {
    parts: Arc<Parts>,
    role: Role,
    /// Fires at the shutdown, or when the settings no longer call for the worker.
    stop: CancellationToken,
    shutdown: CancellationToken,
}

impl Supervised {
    async fn keep_running(self) {
        let pulse = self.parts.metrics.pulses.add(self.role.clone());
        restart_after_panics(&pulse, &self.stop, || self.work(pulse.clone())).await;
    }

    async fn work(&self, pulse: Pulse) {
        let Self { parts, role, stop, shutdown } = self;
        match role {
            Role::Apply => parts.applier.run(stop, pulse).await,
            Role::Deliver(name) => _ = parts.deliverer.run(name, stop, shutdown, pulse, Until::Stopped).await,
            #[cfg(feature = "postgres")]
            Role::Tables(name) => parts.table_writer.run(name, stop, pulse).await,
            #[cfg(not(feature = "postgres"))]
            Role::Tables(_) => {}
            Role::Read(source) => _ = parts.syncer.run_reads(source, stop, pulse, Until::Stopped).await,
            Role::Sync(source) => parts.syncer.run_jobs(source, stop, pulse).await,
            Role::Rebuild => parts.rebuilder.run(stop, pulse).await,
            Role::Prune => parts.pruner.run(stop, pulse).await,
            Role::ErasureIndex => parts.eraser.keep_index(stop, pulse).await,
            Role::Alerts => parts.alerter.run(stop, pulse).await,
            Role::Heartbeat => heartbeat(parts, stop, pulse).await,
        }
    }
}

async fn restart_after_panics<F: Future>(pulse: &Pulse, stop: &CancellationToken, start: impl Fn() -> F) {
    while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
        pulse.panicked();
        if stop.run_until_cancelled(sleep(RESTART_AFTER)).await.is_none() {
            break;
        }
    }
}

async fn heartbeat(parts: &Parts, stop: &CancellationToken, pulse: Pulse) {
    let period = if parts.store.is_shared() { duration(HEARTBEAT_MS) } else { LONE_HEARTBEAT };
    let beating = async {
        loop {
            // A whole period would make one failure look like a stall.
            sleep(if pulse.pause().is_zero() { period } else { POLL }).await;
            let _registering = parts.registering.lock().await;
            if let Ok(true) = pulse.note(parts.store.heartbeat(parts.instance, parts.settings.get()).await) {
                parts.signals.may_be_behind.store(true, Ordering::Relaxed);
            }
        }
    };
    stop.run_until_cancelled(beating).await;
    // If this fails, the others notice the silence a little later.
    _ = timeout(POLL, parts.store.sign_off(parts.instance)).await;
}

/// Applies events, makes reads and takes the steps of sync, import and a rebuild, until none is due.
pub(super) async fn update_ledger(parts: &Parts) -> Result<(), StoreError> {
    loop {
        while let apply::ApplyStep::Applied = parts.applier.apply_once().await? {}
        let has_rebuilt = !matches!(parts.rebuilder.step().await?, rebuild::RebuildStep::Nothing);
        if !(parts.syncer.step_all().await? || has_rebuilt) {
            return Ok(());
        }
    }
}

/// Tells whether any delivery was due.
pub(super) async fn deliver_due(parts: &Parts) -> Result<bool, StoreError> {
    #[cfg(feature = "postgres")]
    parts.table_writer.write_due().await?;
    let never = CancellationToken::new();
    let settings = parts.settings.get();
    let runs = settings.destinations.iter().map(|destination| {
        let pulse = Pulse::new(Role::Deliver(destination.name.clone()));
        parts.deliverer.run(&destination.name, &never, &never, pulse, Until::Idle)
    });
    Ok(try_join_all(runs).await?.contains(&true))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use tokio::time::{Instant, sleep_until};

    use super::*;
    use crate::worker::Pulses;

    /// The causes of the stalls after each of these numbers of seconds.
    async fn causes_at<F: Future>(seconds: [u64; 2], start: impl Fn(Pulse) -> F) -> [Vec<String>; 2] {
        let pulses = Pulses::default();
        let pulse = pulses.add(Role::Apply);
        let began = Instant::now();
        let look = async |second| {
            sleep_until(began + Duration::from_secs(second)).await;
            pulses.stalls().into_iter().map(|stall| stall.cause).collect()
        };
        let never = CancellationToken::new();
        tokio::select! {
            () = restart_after_panics(&pulse, &never, || start(pulse.clone())) => unreachable!(),
            causes = async { [look(seconds[0]).await, look(seconds[1]).await] } => causes,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_panics_is_started_again_and_is_stalled_until_it_stops_doing_so() {
        let starts = AtomicU32::new(0);
        let causes = causes_at([25, 45], async |pulse: Pulse| {
            pulse.note(Ok::<_, StoreError>(())).unwrap();
            assert!(starts.fetch_add(1, Ordering::Relaxed) >= 30);
            std::future::pending::<()>().await;
        });
        assert_eq!(causes.await, [vec!["a bug in tillhook caused a panic"], vec![]]);
        assert_eq!(starts.into_inner(), 31);
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_that_hangs_is_a_stall() {
        let causes =
            causes_at([44, 45], async |pulse: Pulse| pulse.step::<(), StoreError>(std::future::pending()).await);
        assert_eq!(causes.await, [vec![], vec!["a step doesn't end"]]);
    }
}
