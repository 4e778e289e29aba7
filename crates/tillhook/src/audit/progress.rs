//! How far an audit has come.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::AuditError;

const ITEMS_BETWEEN_REPORTS: u64 = 10_000;

/// How far an audit has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditProgress {
    /// What it is busy with.
    pub stage: AuditStage,
    /// How many objects or rows it has gone through in that.
    pub done: u64,
}

/// What an audit is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditStage {
    /// Listing objects from Stripe.
    Stripe,
    /// Reading the ledger.
    Ledger,
    /// Finding out what the export's columns hold.
    Columns,
    /// Reading the export's rows.
    Export,
    /// Comparing what has been read.
    Comparison,
}

impl fmt::Display for AuditStage {
    /// The words that follow its count.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stripe => "objects listed from Stripe",
            Self::Ledger => "objects read from the ledger",
            Self::Columns => "rows searched for keys",
            Self::Export => "rows read",
            Self::Comparison => "records compared",
        })
    }
}

/// Each report fails once `stop` has fired, which ends the long loops.
#[derive(Clone, Default)]
pub(super) struct Progress {
    report: Option<Arc<dyn Fn(AuditProgress) + Send + Sync>>,
    pub stop: CancellationToken,
}

impl Progress {
    pub fn reporting_to(report: impl Fn(AuditProgress) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), stop: CancellationToken::new() }
    }

    pub fn report(&self, stage: AuditStage, done: u64) -> Result<(), AuditError> {
        if let Some(report) = &self.report {
            report(AuditProgress { stage, done });
        }
        if self.stop.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    /// Counts one more, and reports now and then.
    pub fn count(&self, stage: AuditStage, done: &mut u64) -> Result<(), AuditError> {
        *done += 1;
        if done.is_multiple_of(ITEMS_BETWEEN_REPORTS) { self.report(stage, *done) } else { Ok(()) }
    }
}

/// Nobody is left to see it.
pub(super) fn stopped() -> AuditError {
    AuditError::Invalid("the audit was stopped".to_owned())
}
