//! Import: load an account's subscriptions and purchases of plans into the ledger, a page at a time, with the facts of
//! their access and no one-time fact.

mod invoices;
mod orders;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use tillhook_core::ledger::{Read, Scope};

use super::{
    ImportProgress, SourceClient, Standing, Syncer,
    jobs::{StepError, row_of, state_of},
    watch::subject,
};
use crate::{
    AlertKind, StoreError,
    query::RequestError,
    store::{
        jobs::{JobLease, JobRow, JobStart, Task},
        record::Fence,
        work::NewReply,
    },
    stripe::{ApiError, Client, Dated, ListPage, Request},
};

const PAGE: usize = 100;
/// Where each customer needs a read of its own, a step stays short and a failure repeats little.
const PAGE_WITH_ENTITLEMENTS: usize = 20;
/// A Checkout Session is at most this many seconds older than the subscription that it starts.
const SESSION_LIFE: i64 = 86_400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ImportStage {
    /// Finding out whether the account uses entitlements.
    #[default]
    Features,
    Subscriptions,
    /// Only the session that started a subscription has its `client_reference_id`.
    Sessions,
    /// Only where a plan can be bought once.
    Orders,
    Done,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Import {
    stage: ImportStage,
    cursor: Option<String>,
    has_features: bool,
    lacks_customers: bool,
    lacks_invoices: bool,
    /// When the oldest subscription that hasn't ended began.
    oldest: Option<i64>,
    subscriptions: u64,
    sessions: u64,
    orders: u64,
    warnings: Vec<String>,
}

/// What a step needs.
struct ImportStep<'a> {
    client: &'a Client,
    /// Names the account.
    scope: Request,
    source: &'a str,
    seen: Vec<NewReply>,
}

impl Syncer {
    pub async fn start_import(&self, scope: Scope) -> Result<ImportProgress, RequestError> {
        let key = self.job_key(scope, Task::Import)?;
        let starting = self.store.start_job(key.clone(), |row, now| {
            let unfinished = Some(state_of::<Import>(row)?).filter(|import| import.stage != ImportStage::Done);
            Ok(JobStart::Resume(row_of(&unfinished.unwrap_or_default(), Some(now))?))
        });
        let row = starting.await?;
        self.signals.job_due.notify(&key.source);
        Ok(progress(&row)?)
    }

    pub async fn import_progress(&self, scope: Scope) -> Result<Option<ImportProgress>, RequestError> {
        Ok(self.store.job(self.job_key(scope, Task::Import)?).await?.as_ref().map(progress).transpose()?)
    }

    pub(super) async fn step_import(&self, client: &SourceClient, lease: &JobLease) -> Result<(), StepError> {
        let mut import = state_of::<Import>(&lease.row)?;
        let source = &lease.key.source;
        let account = lease.key.account.as_deref();
        let scope = Request::default().in_account(account);
        let mut step = ImportStep { client: &client.stripe, scope, source, seen: Vec::new() };
        let plans = self.settings.get().rules.plans.clone();
        let first_start = lease.first_started_at / 1000;
        match import.stage {
            ImportStage::Features => step.features(&mut import).await?,
            ImportStage::Subscriptions => step.subscriptions(&mut import, first_start).await?,
            ImportStage::Sessions => step.sessions(&mut import, first_start).await?,
            ImportStage::Orders => step.orders(&mut import, &plans).await?,
            ImportStage::Done => {}
        }
        if import.stage == ImportStage::Orders && plans.iter().all(|plan| plan.lasts.is_none()) {
            import.turn_to(None, ImportStage::Done);
        }
        let is_done = import.stage == ImportStage::Done;
        let row = row_of(&import, (!is_done).then_some(lease.claimed_at))?;
        if self.fold_replies(step.seen, Fence::Job(lease.clone(), row)).await? && is_done {
            for warning in &import.warnings {
                tracing::warn!(source, account, warning, "import is incomplete");
            }
            tracing::info!(source, account, subscriptions = import.subscriptions, "import finished");
            self.store.clear_alert(AlertKind::SyncGap, &subject(&lease.key)).await?;
        }
        Ok(())
    }
}

impl ImportStep<'_> {
    fn list(&self, path: &str, limit: usize) -> Request {
        Request { path: path.to_owned(), ..self.scope.clone() }.with("limit", limit)
    }

    fn see(&mut self, read: &Read, second: i64, body: &[u8]) {
        let read = &read.clone().in_background();
        self.seen.push(NewReply::answering(self.source, self.scope.account.as_deref(), read, second, body));
    }

    async fn features(&mut self, import: &mut Import) -> Result<(), ApiError> {
        import.has_features = match self.client.page(&self.list("/v1/entitlements/features", 1), None).await {
            Ok(page) => !page.value.entries.is_empty(),
            Err(error) if error.is_unavailable_to_key() => false,
            Err(error) => return Err(error),
        };
        import.stage = ImportStage::Subscriptions;
        Ok(())
    }

    /// A page of subscriptions, with their customers and latest invoices as far as the key may read those.
    async fn subscription_page(&self, import: &mut Import) -> Result<Dated<ListPage>, ApiError> {
        let limit = if import.has_features { PAGE_WITH_ENTITLEMENTS } else { PAGE };
        // Without `status`, Stripe leaves out the canceled, whose customers are known to have no access.
        let bare = self.list("/v1/subscriptions", limit).with("status", "all");
        let Import { mut lacks_customers, mut lacks_invoices, .. } = *import;
        let mut refusal = String::new();
        let page = loop {
            let expansions = [("data.customer", lacks_customers), ("data.latest_invoice", lacks_invoices)];
            let allowed = expansions.into_iter().filter(|(_, is_lacked)| !is_lacked);
            let list = allowed.fold(bare.clone(), |list, (path, _)| list.with("expand[]", path));
            match self.client.page(&list, import.cursor.as_deref()).await {
                Err(error @ ApiError::Forbidden(_)) if !(lacks_customers && lacks_invoices) => {
                    refusal = error.to_string();
                    // It is tried without invoices, then without customers, and then without both.
                    lacks_customers |= lacks_invoices;
                    lacks_invoices = !lacks_invoices || import.lacks_invoices;
                }
                other => break other?,
            }
        };
        if lacks_customers && !import.lacks_customers {
            import.warnings.push(format!("references in customers' metadata are left out, as {refusal}"));
        }
        if lacks_invoices && !import.lacks_invoices {
            import.warnings.push(format!("failed payments are left out, as {refusal}"));
        }
        import.lacks_customers = lacks_customers;
        import.lacks_invoices = lacks_invoices;
        Ok(page)
    }

    async fn subscriptions(&mut self, import: &mut Import, first_start: i64) -> Result<(), ApiError> {
        let Dated { second, value: page } = self.subscription_page(import).await?;
        for entry in page.entries {
            let mut json = parse(&entry);
            let Some(read) = json["id"].as_str().and_then(Read::subscription) else { continue };
            if let Some(id) = json["latest_invoice"].get("id").cloned() {
                // The invoice comes first, so that the app never hears of access that it takes away.
                let invoice = std::mem::replace(&mut json["latest_invoice"], id);
                self.latest_invoice(&invoice, json["status"].as_str(), first_start, second).await?;
            }
            let customer = &json["customer"];
            if let Some(read) = customer["id"].as_str().and_then(Read::customer) {
                self.see(&read, second, customer.to_string().as_bytes());
            }
            let whole = self.client.complete(&read, &self.scope, Bytes::from(json.to_string())).await?;
            self.see(&read, second, &whole);
            import.subscriptions += 1;
            if !matches!(json["status"].as_str(), Some("canceled" | "incomplete_expired")) {
                import.oldest = import.oldest.into_iter().chain(json["created"].as_i64()).min();
                self.entitlements(import, customer["id"].as_str().or(customer.as_str())).await?;
            }
        }
        import.turn_to(page.next, if import.oldest.is_some() { ImportStage::Sessions } else { ImportStage::Orders });
        Ok(())
    }

    async fn entitlements(&mut self, import: &mut Import, customer: Option<&str>) -> Result<(), ApiError> {
        let Some(read) = customer.filter(|_| import.has_features).and_then(Read::entitlements) else { return Ok(()) };
        match self.client.read(&read, &self.scope).await {
            Ok(reply) => self.see(&read, reply.second, &reply.value),
            Err(error @ ApiError::Forbidden(_)) => {
                import.has_features = false;
                import.warnings.push(format!("entitlements are left out, as {error}"));
            }
            Err(error) if error.is_unavailable_to_key() => tracing::warn!(%read, %error, "read given up"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Later sessions are left to their webhooks, which tell the app.
    async fn sessions(&mut self, import: &mut Import, first_start: i64) -> Result<(), ApiError> {
        let list = (self.list("/v1/checkout/sessions", PAGE).with("status", "complete"))
            .with("created[gte]", import.oldest.unwrap_or_default().saturating_sub(SESSION_LIFE).max(0))
            .with("created[lt]", first_start);
        let Dated { second, value: page } = match self.client.page(&list, import.cursor.as_deref()).await {
            Err(error) if error.is_unavailable_to_key() => {
                import.warnings.push(format!("references given to Checkout are left out, as {error}"));
                import.turn_to(None, ImportStage::Orders);
                return Ok(());
            }
            other => other?,
        };
        for entry in page.entries {
            let json = parse(&entry);
            import.sessions += 1;
            if let Some(read) = json["id"].as_str().filter(|_| json["mode"] == "subscription").and_then(Read::session) {
                self.see(&read, second, entry.get().as_bytes());
            }
        }
        import.turn_to(page.next, ImportStage::Orders);
        Ok(())
    }
}

impl Import {
    /// Goes to the next page, or after the last to the next stage.
    fn turn_to(&mut self, page: Option<String>, stage: ImportStage) {
        self.stage = if page.is_some() { self.stage } else { stage };
        self.cursor = page;
    }
}

fn parse(entry: &RawValue) -> Value {
    tillhook_core::json::parse(entry.get().as_bytes()).unwrap_or_default()
}

fn progress(row: &JobRow) -> Result<ImportProgress, StoreError> {
    let Import { subscriptions, sessions, orders, warnings, .. } = state_of(row)?;
    Ok(ImportProgress { standing: Standing::of(row), subscriptions, sessions, orders, warnings })
}
