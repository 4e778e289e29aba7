//! Reads the billing side from the ledger, and compares that with Stripe.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::fact::{Access, Invoice, Subscription};

use super::{
    AuditError, AuditStage, Progress,
    billing::{Billed, Billing, Held},
    report::{AuditFinding, AuditKind, Findings, Money},
    sorter::Sorter,
    stripe::StripeReader,
};
use crate::{
    Engine,
    query::{LedgerFilter, Page, Paging, RequestError, Scope, page::MAX_LIMIT},
};

/// The mean month.
const MONTH_SECONDS: f64 = 365.25 / 12.0 * 86_400.0;

/// Each second look is a request. More differences than this don't come from changes made during the audit.
const MAX_SECOND_LOOKS: usize = 100;

/// Something that is known of one subscription.
#[derive(Serialize, Deserialize)]
enum Evidence {
    InLedger(Box<Billed>),
    Grants,
    Paid(PaidPeriod),
    AtStripe(Box<Billed>),
    /// As Stripe has it now, it doesn't match `only`.
    Foreign,
}

#[derive(Serialize, Deserialize)]
struct PaidPeriod {
    end: Timestamp,
    monthly: Option<Money>,
    returned: Option<String>,
}

/// All that is known of one subscription.
#[derive(Default)]
struct Sides {
    ours: Option<Billed>,
    theirs: Option<Billed>,
    grants: bool,
    is_foreign: bool,
    latest: Option<PaidPeriod>,
}

impl Sides {
    fn add(&mut self, evidence: Evidence) {
        match evidence {
            Evidence::InLedger(ours) => self.ours = Some(*ours),
            Evidence::Grants => self.grants = true,
            Evidence::Paid(period) if self.latest.as_ref().is_some_and(|latest| latest.end >= period.end) => {}
            Evidence::Paid(period) => self.latest = Some(period),
            Evidence::AtStripe(theirs) => self.theirs = Some(*theirs),
            Evidence::Foreign => self.is_foreign = true,
        }
    }
}

/// Reads the ledger, and compares it with Stripe if there is a `reader`.
pub(super) async fn billing(
    engine: &Engine,
    scope: &Scope,
    reader: Option<&StripeReader<'_>>,
    progress: &Progress,
    findings: &mut Findings,
) -> Result<Billing, AuditError> {
    let mut evidence = Sorter::default();
    // Stripe comes first, so that the webhooks of what it shows have time to arrive.
    if let Some(reader) = reader {
        let note = |id: &str, theirs: Option<Billed>| {
            evidence.push(id, &theirs.map(Box::new).map_or(Evidence::Foreign, Evidence::AtStripe))
        };
        reader.each_subscription(findings, note).await?;
    }
    let mut billing = Billing::default();
    read(engine, scope, progress, &mut evidence, &mut billing).await?;

    let mut differing = Vec::new();
    let mut is_few = true;
    let mut done = 0;
    let mut subscriptions = evidence.into_groups()?;
    while let Some(Sides { ours, theirs, grants, is_foreign, latest }) = subscriptions.gather(Sides::add)? {
        progress.count(AuditStage::Comparison, &mut done)?;
        let (monthly, returned) = latest.map(|period| (period.monthly, period.returned)).unwrap_or_default();
        let monthly = monthly.or_else(|| theirs.as_ref()?.monthly.clone());
        let ours = ours.map(|ours| Billed { grants, monthly, returned, ..ours });
        // One that has ever matched `only` is ours, which Stripe's present state can't show.
        if reader.is_some() && !is_foreign && differs(ours.as_ref(), theirs.as_ref()) {
            differing.push((ours.clone(), theirs));
            is_few &= differing.len() <= MAX_SECOND_LOOKS;
        }
        if !is_few {
            findings.extend(differing.drain(..).filter_map(|(ours, theirs)| difference(ours, theirs)));
        }
        ours.map_or(Ok(()), |ours| billing.add_subscription(ours))?;
    }
    for (ours, theirs) in differing {
        let Some((reader, Billed { id, .. })) = reader.zip(ours.or(theirs)) else { continue };
        let theirs = reader.subscription(&id).await?;
        findings.extend(difference(engine.subscription(scope, &id).await?.map(Billed::from), theirs));
    }
    Ok(billing)
}

async fn read(
    engine: &Engine,
    scope: &Scope,
    progress: &Progress,
    evidence: &mut Sorter<Evidence>,
    billing: &mut Billing,
) -> Result<(), AuditError> {
    let all = LedgerFilter::default();
    let paid = LedgerFilter { status: Some("paid".to_owned()), ..LedgerFilter::default() };
    let mut lists = Lists { progress, done: 0 };
    let note_subscription = |subscription: Subscription| {
        evidence.push(&subscription.id.clone(), &Evidence::InLedger(Box::new(subscription.into())))
    };
    lists.each(|paging| engine.subscriptions(scope, &all, paging), note_subscription).await?;
    let note_access = |access: Access| {
        access.subscriptions.iter().try_for_each(|id| evidence.push(id, &Evidence::Grants))?;
        billing.add_access(access.reference.as_deref(), &access.customer, Held::from(&access))
    };
    lists.each(|paging| engine.subscribers(scope, &all, paging), note_access).await?;
    let note_invoice = |invoice: Invoice| match invoice.subscription.as_ref().zip(paid_period(&invoice)) {
        Some((id, period)) => evidence.push(id, &Evidence::Paid(period)),
        None => Ok(()),
    };
    lists.each(|paging| engine.invoices(scope, &paid, paging), note_invoice).await
}

/// Goes through the ledger's lists.
struct Lists<'a> {
    progress: &'a Progress,
    done: u64,
}

impl Lists<'_> {
    async fn each<T, F: Future<Output = Result<Page<T>, RequestError>>>(
        &mut self,
        list: impl Fn(Paging) -> F,
        mut take: impl FnMut(T) -> Result<(), AuditError>,
    ) -> Result<(), AuditError> {
        let mut next = Some(Paging { limit: Some(MAX_LIMIT), cursor: None });
        while let Some(paging) = next {
            let page = list(paging).await?;
            next = paging.after(&page);
            self.done += page.data.len() as u64;
            self.progress.report(AuditStage::Ledger, self.done)?;
            page.data.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }
}

/// `None` for an invoice of prorations alone.
fn paid_period(invoice: &Invoice) -> Option<PaidPeriod> {
    let buys_a_period = invoice.lines.is_empty() || invoice.lines.iter().any(|line| !line.proration);
    let end = invoice.period_end.filter(|_| buys_a_period)?;
    let paid = invoice.amount_paid.or(invoice.amount).unwrap_or(0);
    let is_refunded = paid > 0 && invoice.amount_refunded >= paid;
    let outcome = if invoice.disputed { Some("disputed") } else { is_refunded.then_some("refunded") };
    let returned = outcome.map(|outcome| format!("its latest paid invoice {} is {outcome}", invoice.id));
    Some(PaidPeriod { end, monthly: monthly(invoice), returned })
}

fn monthly(invoice: &Invoice) -> Option<Money> {
    let months = invoice.period_end?.duration_since(invoice.period_start?).as_secs_f64() / MONTH_SECONDS;
    // February is a month too.
    let months = if months > 0.9 { months.round() } else { months };
    let amount = invoice.total.or(invoice.amount)? as f64 / months;
    Some(Money { amount: amount.is_finite().then(|| amount.round() as i64)?, currency: invoice.currency.clone()? })
}

fn difference(ours: Option<Billed>, theirs: Option<Billed>) -> Option<AuditFinding> {
    let either = ours.as_ref().or(theirs.as_ref()).filter(|_| differs(ours.as_ref(), theirs.as_ref()))?;
    let describe = |side: &Option<Billed>| side.as_ref().map_or("no such subscription".to_owned(), Billed::describe);
    Some(AuditFinding {
        stripe: Some(describe(&theirs)),
        monthly: theirs.as_ref().and_then(|theirs| theirs.monthly.clone()).or(either.monthly.clone()),
        ..either.finding(AuditKind::DiffersFromStripe, describe(&ours))
    })
}

/// One that has ended on one side may be missing on the other, and then the rest of it doesn't matter.
fn differs(ours: Option<&Billed>, theirs: Option<&Billed>) -> bool {
    let state = |side: Option<&Billed>| {
        let side = side.filter(|side| !side.has_ended())?;
        let mut items: Vec<_> = side.items.iter().map(|item| (item.price.clone(), item.quantity)).collect();
        items.sort_unstable();
        Some((side.status.clone(), items, side.period_end, side.ends_at, side.is_paused))
    };
    state(ours) != state(theirs)
}
