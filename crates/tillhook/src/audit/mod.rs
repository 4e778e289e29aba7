//! Finding who pays without access, and who has access without paying.
//!
//! An audit compares what Stripe bills with itself and with a CSV export of the app's users. [`Engine::audit`] goes by
//! the ledger, and checks that against Stripe if the source has a key. [`from_stripe`] needs no engine or database.
//! Neither changes anything. What doesn't fit in a few buffers is sorted in temporary files that have no name.
//!
//! ```no_run
//! # async fn example(engine: tillhook::Engine) -> Result<(), Box<dyn std::error::Error>> {
//! use tillhook::{audit::AuditRequest, query::Scope};
//!
//! let request = AuditRequest::default().export(std::fs::File::open("users.csv")?);
//! for finding in engine.audit(&Scope::default(), request).await?.findings {
//!     println!("{}: {} {}", finding.kind, finding.billing, finding.remedy);
//! }
//! # Ok(()) }
//! ```

mod billing;
mod columns;
mod compare;
mod dialect;
mod export;
mod keys;
mod ledger;
mod monthly;
mod progress;
mod purchases;
mod report;
mod rules;
mod sorter;
mod stripe;
mod verdicts;
mod words;

use std::io::{Read, Seek};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::ledger::Plans;
use tokio::runtime::Handle;

#[cfg(feature = "admin")]
pub(crate) use self::rules::missed_renewal;
use self::{
    billing::Billing, columns::Layout, compare::Comparison, export::Export, progress::Progress, report::Findings,
    stripe::StripeReader, words::Words,
};
pub use self::{
    progress::{AuditProgress, AuditStage},
    report::{Audit, AuditFinding, AuditKind, AuditTotal, Basis, ExportSummary, Money},
};
use crate::{
    Clock, Engine, Settings, StoreError,
    query::{RequestError, Scope},
    stripe::ApiError,
    worker::off_thread,
};

const LAGS: &str = "isn't yet worked out by the config's rules; run `tillhook rebuild --yes`";

/// Which of the export's columns to read. Each is found by its header or its content if it isn't given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
pub struct AuditColumns {
    /// The column of references or customer ids, by its header or its number from 1.
    pub key: Option<String>,
    /// The column that says who has access: yes or no, Stripe's statuses, or the names of plans.
    pub value: Option<String>,
}

trait ExportFile: Read + Seek + Send {}

impl<T: Read + Seek + Send> ExportFile for T {}

/// What to audit. The default has no export, and finds what needs none.
#[derive(Default)]
pub struct AuditRequest {
    export: Option<Box<dyn ExportFile>>,
    columns: AuditColumns,
    skips_stripe: bool,
    progress: Progress,
}

impl AuditRequest {
    /// Compares the app's CSV export too. It is read twice, and never held in memory.
    #[must_use]
    pub fn export(self, export: impl Read + Seek + Send + 'static) -> Self {
        Self { export: Some(Box::new(export)), ..self }
    }

    /// Names the export's columns.
    #[must_use]
    pub fn columns(self, columns: AuditColumns) -> Self {
        Self { columns, ..self }
    }

    /// Leaves the ledger unchecked against Stripe, which takes a second for each thousand subscriptions.
    #[must_use]
    pub fn without_stripe(self) -> Self {
        Self { skips_stripe: true, ..self }
    }

    /// Calls `report` now and then with how far the audit has come.
    #[must_use]
    pub fn progress(self, report: impl Fn(AuditProgress) + Send + Sync + 'static) -> Self {
        Self { progress: Progress::reporting_to(report), ..self }
    }

    fn open_export(&mut self, plans: &Plans) -> Result<Option<Export>, AuditError> {
        let Some(file) = self.export.take() else { return Ok(None) };
        let mut export = Export::open(file)?;
        Layout::check_header(&mut export, &self.columns, &Words::new(plans))?;
        Ok(Some(export))
    }
}

/// Why there is no audit. Each text names the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// The export can't be read as it is, or the request makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// Stripe didn't give what the audit needs.
    #[error("the audit can't read {what}: {error}")]
    Stripe {
        /// The path that was asked for.
        what: String,
        /// Stripe's answer.
        error: ApiError,
    },
    /// There is no room for what doesn't fit in memory.
    #[error("the audit can't use a temporary file ({0}); set TMPDIR to a folder that has room")]
    TemporaryFile(String),
    /// The database didn't answer.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<RequestError> for AuditError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Store(error) => Self::Store(error),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl Engine {
    /// Compares the ledger with itself, with the export if there is one, and with Stripe if the source has a key.
    ///
    /// # Errors
    ///
    /// If `scope` names no source, the export can't be read or the ledger awaits a rebuild, or the database or Stripe
    /// doesn't answer.
    pub async fn audit(&self, scope: &Scope, request: AuditRequest) -> Result<Audit, AuditError> {
        let engine = self.clone();
        let scope = scope.clone();
        on_own_thread(request, async move |mut request| {
            let settings = engine.settings();
            let export = request.open_export(&settings.rules.plans)?;
            let reader = match request.skips_stripe {
                true => None,
                false => StripeReader::new(&settings, &scope, engine.clock(), &request.progress)?,
            };
            let mut findings = Findings::default();
            if export.is_some() {
                ledger::await_rebuild(&engine).await?;
            }
            if engine.ledger_lags().await? {
                if export.is_some() {
                    return Err(AuditError::Invalid(format!("the ledger {LAGS}")));
                }
                findings.notes.push(format!("The ledger {LAGS}."));
            }
            let reading = ledger::Reading {
                engine: &engine,
                scope: &scope,
                reader: reader.as_ref(),
                has_export: export.is_some(),
                progress: &request.progress,
            };
            let billing = reading.billing(&mut findings).await?;
            let basis = if reader.is_some() { Basis::LedgerAndStripe } else { Basis::Ledger };
            finish(basis, billing, export, &settings.rules.plans, engine.clock().now(), findings, &request)
        })
        .await
    }
}

/// Reads the account from Stripe, by the rules in `settings`, and compares it with itself and with the export.
///
/// # Errors
///
/// If `scope` names no source with an API key, the export can't be read, or Stripe doesn't answer.
pub async fn from_stripe(settings: &Settings, scope: &Scope, request: AuditRequest) -> Result<Audit, AuditError> {
    settings.check().map_err(|error| AuditError::Invalid(error.to_string()))?;
    let settings = settings.clone();
    let scope = scope.clone();
    on_own_thread(request, async move |mut request| {
        let export = request.open_export(&settings.rules.plans)?;
        let clock = Clock::system();
        let no_key = || AuditError::Invalid("give the source an `api_key` to read with".to_owned());
        let reader = StripeReader::new(&settings, &scope, &clock, &request.progress)?.ok_or_else(no_key)?;
        let mut findings = Findings::default();
        let billing = reader.billing(&mut findings).await?;
        finish(Basis::Stripe, billing, export, &settings.rules.plans, clock.now(), findings, &request)
    })
    .await
}

/// Sorting would hold up the runtime's other tasks. The work ends soon after its caller has stopped waiting.
async fn on_own_thread(
    request: AuditRequest,
    work: impl AsyncFnOnce(AuditRequest) -> Result<Audit, AuditError> + Send + 'static,
) -> Result<Audit, AuditError> {
    let runtime = Handle::current();
    let stop = request.progress.stop.clone();
    let _stop_when_dropped = stop.clone().drop_guard();
    let outcome = off_thread(move || runtime.block_on(stop.run_until_cancelled(work(request)))).await?;
    outcome.unwrap_or_else(|| Err(progress::stopped()))
}

fn finish(
    basis: Basis,
    mut billing: Billing,
    export: Option<Export>,
    plans: &Plans,
    now: Timestamp,
    mut findings: Findings,
    AuditRequest { columns, progress, .. }: &AuditRequest,
) -> Result<Audit, AuditError> {
    let subscriptions = billing.subscriptions;
    let buyers = std::mem::take(&mut billing.purchases).into_buyers()?;
    let mut comparison = export.map(|export| Comparison::new(export, Words::new(plans)));
    let mut done = 0;
    billing.each_person(|person| {
        progress.count(AuditStage::Comparison, &mut done)?;
        rules::check(&person, plans, now, &mut findings);
        comparison.as_mut().map_or(Ok(()), |comparison| comparison.add_person(person))
    })?;
    let export =
        comparison.map(|comparison| comparison.finish(columns, buyers, progress, &mut findings)).transpose()?;
    Ok(findings.into_audit(basis, subscriptions, export))
}
