//! Which facts can't be had without which of Stripe's event types.

/// Facts that depend on one event type, or on any one of a few.
struct Need {
    facts: &'static [&'static str],
    /// What narrows it, if other types bring these facts at other times.
    when: &'static str,
    /// The first is the one to enable.
    any_of: &'static [&'static str],
}

const fn need(facts: &'static [&'static str], any_of: &'static [&'static str]) -> Need {
    Need { facts, when: "", any_of }
}

const ACCESS: &[&str] = &["user.changed", "access.changed"];
const NEEDS: &[Need] = &[
    Need { when: " for Checkout", ..need(&["order.paid", "order.pending"], &["checkout.session.completed"]) },
    Need {
        when: " for delayed payments",
        ..need(&["order.paid"], &["checkout.session.async_payment_succeeded", "payment_intent.succeeded"])
    },
    need(
        &["order.failed"],
        &["checkout.session.async_payment_failed", "payment_intent.payment_failed", "payment_intent.canceled"],
    ),
    need(&["order.expired"], &["checkout.session.expired"]),
    need(&["payment.failed"], &["payment_intent.payment_failed"]),
    need(
        &["subscription.paid", "subscription.adjusted", "invoice.paid", "allowance.changed"],
        &["invoice.paid", "invoice.payment_succeeded", "invoice.updated"],
    ),
    need(&["subscription.payment_failed"], &["invoice.payment_failed"]),
    need(&["subscription.action_required"], &["invoice.payment_action_required"]),
    need(&["subscription.trial_ending"], &["customer.subscription.trial_will_end"]),
    need(&["subscription.renewing"], &["invoice.upcoming"]),
    Need { when: " when a subscription begins", ..need(ACCESS, &["customer.subscription.created"]) },
    Need { when: " when a subscription changes", ..need(ACCESS, &["customer.subscription.updated"]) },
    Need { when: " when a subscription ends", ..need(ACCESS, &["customer.subscription.deleted"]) },
    // Endpoints are checked only where there is a key, with which `charge.refunded` has the refunds read.
    need(&["refund.succeeded", "refund.changed"], &["refund.created", "charge.refunded"]),
    need(&["refund.reversed"], &["refund.updated", "refund.failed", "charge.refund.updated"]),
    need(&["dispute.opened", "dispute.due_soon"], &["charge.dispute.created"]),
    need(
        &["dispute.lost", "dispute.reversed", "dispute.changed"],
        &["charge.dispute.closed", "charge.dispute.updated"],
    ),
    need(&["fraud.warned"], &["radar.early_fraud_warning.created"]),
];

/// Each missing event type that costs the app facts which it takes, with a sentence that says so.
pub(super) fn ruled_out(
    arrives: impl Fn(&str) -> bool,
    is_taken: impl Fn(&str) -> bool,
) -> Vec<(&'static str, String)> {
    let unmet = NEEDS.iter().filter(|need| !need.any_of.iter().any(|kind| arrives(kind)));
    let sentences = unmet.filter_map(|Need { facts, when, any_of }| {
        let missed: Vec<_> = facts.iter().copied().filter(|fact| is_taken(fact)).collect();
        let kind = any_of.first().filter(|_| !missed.is_empty())?;
        Some((*kind, format!("Stripe doesn't send {kind}, which rules out {}{when}; enable it", missed.join(", "))))
    });
    sentences.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tillhook_core::{fact::FACT_TYPES, ledger::EVENT_TYPES};

    use super::*;

    #[test]
    fn every_fact_needs_types_that_the_ledger_reads() {
        let facts: BTreeSet<_> = NEEDS.iter().flat_map(|need| need.facts).collect();
        assert_eq!(facts, FACT_TYPES.iter().collect());
        for kind in NEEDS.iter().flat_map(|need| need.any_of) {
            assert!(EVENT_TYPES.contains(kind), "{kind}");
        }
    }
}
