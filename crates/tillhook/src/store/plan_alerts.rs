//! The alerts about someone who has paid, and gets no plan for it.

use std::collections::BTreeMap;

use tillhook_core::ledger::{PlanProblem, Rules};

use super::{
    StoreError,
    alerts::{self, Episode},
    driver::Tx,
};
use crate::AlertKind;

/// Raises an alert with the latest problem of each kind and source.
pub(super) fn raise(tx: &Tx, problems: &[(&str, PlanProblem)], rules: &Rules) -> Result<(), StoreError> {
    let latest: BTreeMap<_, _> = problems.iter().map(|(source, problem)| ((kind(problem), source), problem)).collect();
    latest.into_iter().try_for_each(|((kind, source), problem)| {
        alerts::raise(tx, &Episode::new(kind, source, &text(source, problem, rules), tx.clock.millis()))
    })
}

/// Ends them, as new rules come into force. The rebuild raises again any that those don't mend.
pub(super) async fn clear(tx: &Tx) -> Result<(), StoreError> {
    let episodes = alerts::all(tx).await?;
    let ours = episodes.iter().filter(|one| matches!(one.kind, AlertKind::UnknownPrice | AlertKind::OrderWithoutUser));
    ours.into_iter().try_for_each(|one| alerts::clear(tx, one.kind, &one.subject))
}

fn kind(problem: &PlanProblem) -> AlertKind {
    match problem {
        PlanProblem::NoUser { .. } => AlertKind::OrderWithoutUser,
        PlanProblem::UnknownPrice { .. }
        | PlanProblem::UnknownPlan { .. }
        | PlanProblem::NoLasts { .. }
        | PlanProblem::OnInvoice { .. } => AlertKind::UnknownPrice,
    }
}

fn text(source: &str, problem: &PlanProblem, rules: &Rules) -> String {
    const OTHER_APP: &str = "If it is another app's, set `only` on the source.";
    const SELL_AS_ORDER: &str = "Give this buyer the plan with `tillhook grant`, and sell it through a Checkout Session \
                                 in payment mode or a PaymentIntent.";
    match problem {
        PlanProblem::UnknownPrice { subscription, price } => format!(
            "The subscription {subscription} at the source {source} grants nothing, because its price {price} is in no \
             plan. Add the price or its product to one of `[plans]`. {OTHER_APP}"
        ),
        PlanProblem::UnknownPlan { order } => format!(
            "The order {order} at the source {source} gives nothing, because `plan` in its metadata is not one of \
             `[plans]`. Correct what your checkout sends, and give this buyer the plan with `tillhook grant`. {OTHER_APP}"
        ),
        PlanProblem::NoLasts { order, plan } => format!(
            "The order {order} at the source {source} gives nothing, because it is a one-off purchase of the plan {plan}, \
             which has no `lasts`. Add lasts = \"forever\" or a time to `[plans.{plan}]`."
        ),
        PlanProblem::OnInvoice { invoice, price, plan: Some(plan) } => format!(
            "The invoice {invoice} at the source {source} has the one-time price {price} of the plan {plan}, which gives \
             nothing on an invoice. {SELL_AS_ORDER}"
        ),
        PlanProblem::OnInvoice { invoice, price, plan: None } => format!(
            "The invoice {invoice} at the source {source} has the one-time price {price}, which gives nothing on an \
             invoice, and whose lookup key may be in a plan. {SELL_AS_ORDER} If it is in none, as a setup fee isn't, \
             name the prices of your one-off plans by their ids or products, and this alert won't come again."
        ),
        PlanProblem::NoUser { order, plan } => format!(
            "The order {order} at the source {source} is of the plan {plan}, and nothing says which user it is for. Have \
             your checkout put the user's id in its metadata, under one of `access.reference_keys` ({}); or in its \
             `client_reference_id`, with `orders.client_reference = \"user\"`; or in its customer's metadata. \
             `tillhook grant` gives this buyer the plan.",
            rules.access_reference_keys.join(", ")
        ),
    }
}
