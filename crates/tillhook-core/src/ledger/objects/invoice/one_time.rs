//! Tells the operator of a plan's one-time price on an invoice. That is no order, so it gives nothing.

use super::Invoice;
use crate::{
    fact::InvoiceStatus as Status,
    ledger::{context::PlanProblem, derive::Derive, plans::Plans, reads::Mode, row::Row},
};

/// It comes after the invoice's facts, which wait for a Checkout Session that would own it.
pub(super) fn report(id: &str, row: &mut Row<Invoice>, cx: &mut Derive) {
    let is_paid = row.record.timeline.newest().is_some_and(|state| state.status == Status::Paid);
    let is_order = row.record.is_ordered || row.derived.payments.values().any(|payment| payment.is_order);
    let is_news = matches!(cx.mode(), Mode::Live | Mode::Promoted) && !row.derived.is_reported;
    if !is_paid || is_order || !is_news || cx.is_waiting() {
        return;
    }
    let plans = &cx.rules.plans;
    let problem = row.record.bill.one_time_items().find_map(|(price, product)| {
        let plan = plans.of(Some(price), None, product);
        let is_of_plan = plan.map_or_else(|| sells_by_lookup_key(plans), |plan| plan.can_be_bought());
        let plan = plan.map(|plan| plan.name.clone());
        is_of_plan.then(|| PlanProblem::OnInvoice { invoice: id.to_owned(), price: price.to_owned(), plan })
    });
    if let Some(problem) = problem {
        row.derived.is_reported = true;
        cx.report(problem);
    }
}

/// A line doesn't show its lookup key, so it may be of any one-off plan that goes by one.
fn sells_by_lookup_key(plans: &Plans) -> bool {
    plans.iter().any(|plan| {
        let may_be_pack = plan.credits > 0 && plan.features.is_empty() && plan.limits.is_empty();
        (plan.lasts.is_some() || may_be_pack) && plan.prices.iter().any(|price| !price.starts_with("price_"))
    })
}
