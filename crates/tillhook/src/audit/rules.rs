//! The findings that need no export.

use jiff::{SignedDuration, Timestamp};
use tillhook_core::{
    fact::{SubscriptionItem, SubscriptionStatus},
    ledger::Plans,
};

use super::{
    billing::{Billed, Person, day, monthly_sum},
    report::{AuditFinding, AuditKind, Findings},
};

/// Stripe moves a subscription on when its period ends. An event that is this late has failed several tries.
const RENEWAL_SLACK: SignedDuration = SignedDuration::from_hours(6);

pub(super) fn check(person: &Person, plans: &Plans, now: Timestamp, findings: &mut Findings) {
    findings.extend(subscribed_twice(person, plans));
    for subscription in person.subscriptions.iter().filter(|subscription| subscription.grants) {
        if let Some(returned) = subscription.returned.as_ref().filter(|_| subscription.ends_at.is_none()) {
            let billing = format!("{}; {returned}", subscription.describe());
            findings.add(subscription.finding(AuditKind::RefundedButActive, billing));
        }
        if let Some(end) = missed_renewal(&subscription.status, subscription.period_end, now) {
            let billing =
                format!("{}, and nothing since its period ended on {}", subscription.status.as_str(), day(end));
            findings.add(subscription.finding(AuditKind::RenewalMissing, billing));
        }
    }
}

/// The end of a subscription's period, if news of what came next should have arrived by now.
pub(crate) fn missed_renewal(
    status: &SubscriptionStatus,
    period_end: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    let should_move_on = matches!(status, SubscriptionStatus::Active | SubscriptionStatus::Trialing);
    period_end.filter(|end| should_move_on && now.duration_since(*end) > RENEWAL_SLACK)
}

fn subscribed_twice(person: &Person, plans: &Plans) -> Option<AuditFinding> {
    // One that is set to end bills no more.
    let renewing = || person.subscriptions.iter().filter(|it| it.grants && it.ends_at.is_none());
    let has_twin = |one: &&Billed| renewing().any(|other| one.id != other.id && overlap(one, other, plans));
    let mut twins: Vec<_> = renewing().filter(has_twin).collect();
    twins.sort_by_key(|twin| (twin.monthly.as_ref().map(|money| money.amount), &twin.id));
    let (dearest, spare) = twins.split_last()?;
    let each: Vec<_> = twins.iter().map(|twin| format!("{} ({})", twin.id, twin.describe())).collect();
    Some(AuditFinding {
        subscriptions: twins.iter().map(|twin| twin.id.clone()).collect(),
        monthly: monthly_sum(spare.iter().copied()),
        ..dearest.finding(AuditKind::SubscribedTwice, each.join(" and "))
    })
}

/// Whether both bill for one product or plan. Others may be meant to go together, as a plan and its add-on are.
fn overlap(a: &Billed, b: &Billed, plans: &Plans) -> bool {
    let plan = |item: &SubscriptionItem| {
        plans.of(item.price.as_deref(), item.lookup_key.as_deref(), item.product.as_deref()).map(|plan| &plan.name)
    };
    let is_same = |a: &SubscriptionItem, b: &SubscriptionItem| {
        (a.product.is_some() && a.product == b.product) || (plan(a).is_some() && plan(a) == plan(b))
    };
    a.items.iter().any(|one| b.items.iter().any(|other| is_same(one, other)))
}
