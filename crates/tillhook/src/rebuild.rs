//! The rebuilder: works the ledger out again after a change of rules, after an upgrade, or when it is asked to.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    settings::LiveSettings,
    signals::Signals,
    store::{
        Store, StoreError,
        rebuild::{Preview, RebuildPreview, RebuildProgress},
    },
    worker::Pulse,
};

/// How often a long rebuild says in the log how far it is.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Rebuilder {
    pub store: Store,
    pub settings: LiveSettings,
    pub signals: Arc<Signals>,
}

/// What one step found to do.
pub(crate) enum RebuildStep {
    Nothing,
    /// It took in events that an earlier release had left to this one, or tried an edit of the plans.
    Other,
    Rebuilt(RebuildProgress),
}

impl Rebuilder {
    pub async fn run(&self, stop: &CancellationToken, pulse: Pulse) {
        let mut logged_at: Option<Instant> = None;
        let rebuilding = async {
            loop {
                let began = Instant::now();
                match pulse.step(self.step()).await {
                    Err(_) => sleep(pulse.pause()).await,
                    Ok(RebuildStep::Nothing) => self.signals.poll.wait().await,
                    Ok(RebuildStep::Other) => self.signals.pacer.rest(began.elapsed()).await,
                    Ok(RebuildStep::Rebuilt(RebuildProgress { running, done, total, .. })) => {
                        if running && logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                            tracing::info!(done, total, "the ledger is being rebuilt");
                            logged_at = Some(Instant::now());
                        }
                        // Whatever waits for the ledger goes between two batches, so only a flood needs a rest.
                        self.signals.pacer.rest(began.elapsed()).await;
                    }
                }
            }
        };
        stop.run_until_cancelled(rebuilding).await;
    }

    pub async fn step(&self) -> Result<RebuildStep, StoreError> {
        if !self.store.has_rebuild_work().await? {
            return Ok(RebuildStep::Nothing);
        }
        let settings = self.settings.get();
        let (recorded, progress) = self.store.rebuild_next(settings.clone()).await?;
        recorded.announce(&self.signals, &settings);
        if let Some(RebuildProgress { running: false, done, facts, skipped, .. }) = progress {
            tracing::info!(done, facts, skipped, "the ledger is rebuilt");
        }
        Ok(progress.map_or(RebuildStep::Other, RebuildStep::Rebuilt))
    }

    pub async fn start(&self) -> Result<RebuildProgress, StoreError> {
        self.signals.poll.note_work();
        self.store.start_rebuild(self.settings.get()).await
    }

    pub async fn preview(&self) -> Result<RebuildPreview, StoreError> {
        let settings = self.settings.get();
        let mut preview = Preview::new();
        while !preview.is_done() {
            preview = self.signals.pacer.paced(self.store.preview_next(preview, settings.clone())).await?;
        }
        Ok(preview.found)
    }
}
