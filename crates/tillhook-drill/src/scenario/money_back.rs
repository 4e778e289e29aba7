//! Refunds and disputes.

use super::definition::Scenario;
use super::plan::RoundPlan;
use crate::probe::Field;
use crate::sample::Sample;

pub(super) const ALL: &[Scenario] = &[
    Scenario {
        name: "partial-refunds",
        stripe: "Two partial refunds each raise charge.refunded with the running total, in any order.",
        fix: "amount_refunded is a total: don't add it up, and don't let an older event lower it.",
        needs: &[],
        script: |plan| {
            purchase(plan);
            let half = plan.story.amount / 2;
            let three_quarters = plan.story.amount / 4 * 3;
            let mut second = plan.story.clone();
            second.refund = plan.story.again().refund;
            // For an app that goes by the refunds' own events.
            let refunds = [
                plan.event("refund.created", 10).with("amount", half),
                plan.event_of(&second, "refund.created", 20).with("amount", three_quarters - half),
            ];
            let events = [refunded(plan, 10, 0, half), refunded(plan, 20, half, three_quarters)];
            plan.send(refunds);
            plan.send_in_any_order(events);
            plan.expect([Field::AmountRefunded.is(three_quarters)]);
        },
    },
    Scenario {
        name: "dispute-order",
        stripe: "A dispute is opened and lost, and the two events come in any order.",
        fix: "Create the dispute from whichever event comes first, and ignore one older than the last applied.",
        needs: &[],
        script: |plan| {
            purchase(plan);
            let events = [plan.event("charge.dispute.created", 10), plan.event("charge.dispute.closed", 20)];
            plan.send_in_any_order(events);
            plan.expect([Field::DisputeStatus.is("lost")]);
        },
    },
    Scenario {
        name: "two-disputes",
        stripe: "One charge is disputed twice, and each dispute has its own status and deadline.",
        fix: "Store disputes under their own ids, not on the charge or the order.",
        needs: &[],
        script: |plan| {
            purchase(plan);
            let mut second = plan.story.clone().at(plan.story.now + 15);
            second.dispute = plan.story.again().dispute;
            let opened = plan.event("charge.dispute.created", 10);
            let opened_again = plan.event_of(&second, "charge.dispute.created", 0);
            let lost = plan.event("charge.dispute.closed", 20);
            plan.send([opened, opened_again, lost]);
            plan.expect([Field::DisputeStatus.is("lost"), Field::DisputeStatus.is("needs_response").of(&second)]);
        },
    },
];

fn purchase(plan: &mut RoundPlan<'_>) {
    let events = [plan.paid(), plan.event("payment_intent.succeeded", 0), plan.event("charge.succeeded", 0)];
    plan.send(events);
}

fn refunded(plan: &mut RoundPlan<'_>, second: i64, before: i64, total: i64) -> Sample {
    plan.event("charge.refunded", second)
        .with("amount_refunded", total)
        .with("refunded", false)
        .unset("data.object.refunds")
        .set("data.previous_attributes", serde_json::json!({"amount_refunded": before}))
}
