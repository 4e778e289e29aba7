//! Reads the billing side from the ledger, and compares that with Stripe.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::fact::{Access, Invoice, Order, Subscription, SubscriptionStatus};
use tokio::time::{Instant, sleep};

use super::{
    AuditError, AuditStage, Progress,
    billing::{Billed, Billing, Held},
    report::{AuditFinding, AuditKind, Findings, Money},
    sorter::Sorter,
    stripe::{Outcomes, StripeReader},
};
use crate::{
    Engine,
    query::{LedgerFilter, Page, Paging, RequestError, Scope, page::MAX_LIMIT},
};

/// The mean month.
const MONTH_SECONDS: f64 = 365.25 / 12.0 * 86_400.0;

/// Each second look is a request. More differences than this don't come from changes made during the audit.
const MAX_SECOND_LOOKS: usize = 100;

/// A rebuild that stands still for this long has no server working on it.
const REBUILD_STALL: Duration = Duration::from_secs(10);
const REBUILD_POLL: Duration = Duration::from_millis(200);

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

    /// The ledger's side, with what Stripe knows of payments that the ledger hasn't seen.
    fn completed(&self, outcomes: &mut Outcomes) -> Result<Option<Billed>, AuditError> {
        let Some(mut ours) = self.ours.clone() else { return Ok(None) };
        ours.grants = self.grants;
        if let Some(latest) = &self.latest {
            ours.monthly.clone_from(&latest.monthly);
            ours.returned.clone_from(&latest.returned);
        }
        if let Some(theirs) = &self.theirs {
            ours.monthly = ours.monthly.or_else(|| theirs.monthly.clone());
            ours.returned = ours.returned.or(outcomes.of(theirs)?);
            ours.is_free = theirs.is_free;
        }
        Ok(Some(ours))
    }
}

/// Waits while a rebuild is making headway, as one is after a first start or an upgrade.
pub(super) async fn await_rebuild(engine: &Engine) -> Result<(), AuditError> {
    let mut progress = engine.rebuild_progress().await?;
    let mut moved_at = Instant::now();
    while progress.running && moved_at.elapsed() < REBUILD_STALL {
        sleep(REBUILD_POLL).await;
        let latest = engine.rebuild_progress().await?;
        if latest != progress {
            moved_at = Instant::now();
        }
        progress = latest;
    }
    Ok(())
}

/// A reading of the ledger, which is compared with Stripe if there is a `reader`.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub engine: &'a Engine,
    pub scope: &'a Scope,
    pub reader: Option<&'a StripeReader<'a>>,
    /// Only an export calls for purchases, and for the references of subscriptions that the ledger lacks.
    pub has_export: bool,
    pub progress: &'a Progress,
}

impl Reading<'_> {
    pub async fn billing(self, findings: &mut Findings) -> Result<Billing, AuditError> {
        let Self { engine, scope, reader, has_export, progress } = self;
        let mut evidence = Sorter::default();
        let mut billing = Billing::default();
        let mut outcomes = Outcomes::default();
        // Stripe comes first, so that the webhooks of what it shows have time to arrive.
        if let Some(reader) = reader {
            let note = |id: &str, theirs: Option<Billed>| {
                evidence.push(id, &theirs.map(Box::new).map_or(Evidence::Foreign, Evidence::AtStripe))
            };
            (outcomes, billing.purchases) = reader.each_subscription(has_export, findings, note).await?;
        }
        self.read(&mut evidence, &mut billing).await?;

        let mut differing = Vec::new();
        let mut is_few = true;
        let mut without_invoice = 0_u64;
        let mut done = 0;
        let mut subscriptions = evidence.into_groups()?;
        while let Some(sides) = subscriptions.gather(Sides::add)? {
            progress.count(AuditStage::Comparison, &mut done)?;
            let is_active = sides.ours.as_ref().is_some_and(|ours| ours.status == SubscriptionStatus::Active);
            without_invoice += u64::from(is_active && sides.latest.is_none());
            let ours = sides.completed(&mut outcomes)?;
            let Sides { theirs, is_foreign, .. } = sides;
            // One that has ever matched `only` is ours, which Stripe's present state can't show.
            if reader.is_some() && !is_foreign && differs(ours.as_ref(), theirs.as_ref()) {
                if granted(ours.as_ref()) != granted(theirs.as_ref()) {
                    let named = theirs.iter().filter(|theirs| ours.is_none() || theirs.reference.is_some());
                    ours.iter().chain(named).try_for_each(|side| billing.add_unsettled(side))?;
                }
                differing.push((ours.clone(), theirs));
                is_few &= differing.len() <= MAX_SECOND_LOOKS;
            }
            if !is_few {
                findings.extend(differing.drain(..).filter_map(|(ours, theirs)| difference(ours, theirs)));
            }
            ours.map_or(Ok(()), |ours| billing.add_subscription(ours))?;
        }
        for (ours, theirs) in differing {
            let Some((reader, Billed { id, .. })) = reader.zip(ours.as_ref().or(theirs.as_ref())) else { continue };
            let mut fresh = reader.subscription(id).await?;
            // A look at the subscription alone lacks its session, its customer and its invoice.
            if let Some((fresh, listed)) = fresh.as_mut().zip(theirs.as_ref()) {
                fresh.reference.clone_from(&listed.reference);
                fresh.monthly.clone_from(&listed.monthly);
            }
            findings.extend(difference(engine.subscription(scope, id).await?.map(Billed::from), fresh));
        }
        if reader.is_none() && without_invoice > 0 {
            findings.notes.push(format!(
                "Active subscriptions with no paid invoice in the ledger: {without_invoice}. Their money, refunds and \
                 disputes are left out, unless the audit also checks against Stripe."
            ));
        }
        Ok(billing)
    }

    async fn read(self, evidence: &mut Sorter<Evidence>, billing: &mut Billing) -> Result<(), AuditError> {
        let Self { engine, scope, has_export, progress, .. } = self;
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
        if has_export {
            let note_order = |order: Order| {
                let is_kept = |amount: &i64| order.subscription.is_none() && order.amount_refunded < *amount;
                let paid = order.amount.filter(is_kept).zip(order.currency.clone());
                let buyers = [&order.user_reference, &order.reference, &order.customer].map(Option::as_deref);
                billing.purchases.add(&order.id, paid.map(|(amount, currency)| Money { amount, currency }), &buyers)
            };
            lists.each(|paging| engine.orders(scope, &paid, paging), note_order).await?;
        }
        let note_invoice = |invoice: Invoice| match invoice.subscription.as_ref().zip(paid_period(&invoice)) {
            Some((id, period)) => evidence.push(id, &Evidence::Paid(period)),
            None => Ok(()),
        };
        lists.each(|paging| engine.invoices(scope, &paid, paging), note_invoice).await
    }
}

/// The prices that it gives access to, if it gives any.
fn granted(side: Option<&Billed>) -> Option<BTreeSet<&Option<String>>> {
    side.filter(|side| side.grants).map(|side| side.items.iter().map(|item| &item.price).collect())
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
