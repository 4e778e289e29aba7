//! Folding Stripe's replies, in the same way as events.

use std::{ops::Range, sync::Arc};

use tillhook_core::ledger::{Effects, Observation};

use super::{
    fold::{Input, Step},
    record::{self, Work},
};
use crate::{
    Engine,
    store::{
        StoreError,
        apply::{Flag, FlagCode},
        driver::{Access, Tx},
        jobs::{self, JobLease, JobRow},
        reads::{self, Asker, ReadEnd, ReadLease},
        registry::KnownSource,
    },
};

/// What Stripe said, or that it had nothing to say.
#[derive(Clone)]
pub(crate) struct Reply {
    pub source: String,
    pub account: Option<String>,
    pub observation: Observation,
    /// Change the state, and record no facts.
    pub quiet: bool,
    pub asker: Option<Asker>,
    /// Why there is no answer, to flag the asker with.
    pub problem: Option<String>,
}

impl Reply {
    pub fn new(source: &str, account: Option<&str>, observation: Observation) -> Self {
        let (source, account) = (source.to_owned(), account.map(str::to_owned));
        Self { source, account, observation, quiet: false, asker: None, problem: None }
    }

    pub(super) fn step<'a>(&'a self, source: &'a KnownSource) -> Step<'a> {
        let (account, lane) = (self.account.as_deref(), self.observation.customer().unwrap_or_default());
        Step { source, account, lane, input: Input::Observation(&self.observation), quiet: self.quiet }
    }

    /// Credits the facts to the event that asked, and flags that event with what went wrong.
    pub(super) fn credit(&self, effects: &mut Effects) -> Option<Flag> {
        let problems: Vec<_> = self.problem.iter().cloned().chain(effects.flags.drain(..)).collect();
        let detail = Some(problems.join("; ")).filter(|detail| !detail.is_empty());
        let Some(asker) = &self.asker else {
            detail.inspect(|reason| tracing::warn!(source = self.source, reason, "a reply from Stripe is flagged"));
            return None;
        };
        for fact in &mut effects.facts {
            fact.event.get_or_insert_with(|| asker.id.clone());
        }
        let detail = detail?.chars().take(record::MAX_FLAG_CHARS).collect();
        Some(Flag {
            event: asker.seq,
            event_id: asker.id.clone(),
            source: self.source.clone(),
            code: FlagCode::Unusable,
            detail,
        })
    }
}

/// The lease that replies were fetched under, with what becomes of it.
#[derive(Clone)]
pub(crate) enum Fence {
    None,
    Read(ReadLease, ReadEnd),
    Job(JobLease, JobRow),
}

impl Fence {
    /// Settles the lease, and tells whether it still held.
    async fn pass(&self, tx: &Tx) -> Result<bool, StoreError> {
        match self {
            Self::None => Ok(true),
            Self::Read(lease, end) => reads::settle(tx, lease, *end).await,
            Self::Job(lease, row) if jobs::holds(tx, lease).await? => jobs::write(tx, &lease.key, row).map(|()| true),
            Self::Job(..) => Ok(false),
        }
    }
}

impl Engine {
    /// Folds replies and settles their lease in one transaction. Tells whether the lease still held.
    pub(crate) async fn fold_replies(&self, replies: Vec<Reply>, fence: Fence) -> Result<bool, StoreError> {
        let batch = Arc::new(replies.into_iter().map(|reply| Work::Reply(Box::new(reply))).collect::<Vec<_>>());
        let folded = self.commit_replies(&batch, 0..batch.len(), fence.clone()).await;
        let Err(StoreError::Data(_)) = folded else { return folded };
        // A reply that the ledger can't take hurts only itself.
        for at in 0..batch.len() {
            match self.commit_replies(&batch, at..at + 1, Fence::None).await {
                Err(StoreError::Data(cause)) => tracing::error!(cause, "a reply from Stripe can't be taken in"),
                other => drop(other?),
            }
        }
        self.commit_replies(&batch, 0..0, fence).await
    }

    async fn commit_replies(
        &self,
        batch: &Arc<Vec<Work>>,
        part: Range<usize>,
        fence: Fence,
    ) -> Result<bool, StoreError> {
        let (batch, settings) = (batch.clone(), self.settings());
        let committing = self.inner.store.transact(Access::Exclusive, async move |tx| {
            let held = fence.pass(&tx).await?;
            if !held || part.is_empty() {
                return Ok((held, None));
            }
            Ok((held, Some(record::record(&tx, &batch[part], &settings.rules, None).await?)))
        });
        let (held, recorded) = committing.await?;
        recorded.inspect(|recorded| self.announce(recorded));
        Ok(held)
    }
}
