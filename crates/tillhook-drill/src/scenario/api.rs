//! What the events alone can't tell, so that the endpoint has to ask Stripe.

use super::definition::{Also, Need, Scenario};
use super::payloads::numbered_copies;
use super::plan::{RoundPlan, RoundStep, fulfilled, status};
use crate::endpoint::Post;
use crate::probe::Field;
use crate::sample::Sample;

pub(super) const ALL: &[Scenario] = &[
    Scenario {
        name: "undecidable",
        stripe: "A status changes and changes back within one second. Nothing in the two events says which was last.",
        fix: "On a tie in created, read the subscription from Stripe.",
        needs: &[Need::StripeApi],
        script: |plan| {
            // Both rounds deliver the same two changes in the same order; only Stripe's answer differs.
            let is_active = plan.each(&[true, false]);
            let (last, other) = if is_active { ("active", "past_due") } else { ("past_due", "active") };
            let [first, second] = there_and_back(plan, last, other);
            plan.send(if is_active { [second, first] } else { [first, second] });
            plan.expect([status(last)]);
        },
    },
    Scenario {
        name: "stripe-busy",
        stripe: "Stripe's API answers 429 just when the endpoint needs to read a subscription.",
        fix: "Retry the read, or answer 5xx so that Stripe sends the event again. Don't swallow the error.",
        needs: &[Need::StripeApi],
        script: |plan| {
            let events = there_and_back(plan, "past_due", "active");
            plan.steps.push(RoundStep::Busy(2));
            plan.send_in_any_order(events);
            plan.expect([status("past_due")]);
        },
    },
    Scenario {
        name: "slow-read",
        stripe: "Stripe's reply to a read is slow, and a newer event overtakes it.",
        fix: "Read and write under one lock for the subscription, or discard a reply that is older than what you have.",
        needs: &[Need::StripeApi],
        script: |plan| {
            let [earlier, first] = there_and_back(plan, "active", "past_due").map(Post::from);
            // Nothing may follow the slow read, since an endpoint that reads for every event would then put itself right.
            plan.send([earlier]);
            let overtaking = Post::from(plan.update(20, "status", "active", "unpaid")).created_when_sent();
            plan.steps.push(RoundStep::SlowRead { first, overtaking });
            plan.expect([status("unpaid")]);
        },
    },
    Scenario {
        name: "cut-list",
        stripe: "An event holds only the first ten of a subscription's twelve items, and says has_more.",
        fix: "When has_more is true, list the rest from Stripe, and remove nothing for being absent.",
        needs: &[Need::StripeApi],
        script: |plan| {
            plan.story.is_signup = true;
            let session = plan.paid();
            let created = plan.event("customer.subscription.created", 0);
            let items = numbered_copies(created.get("data.object.items.data.0"), 12);
            let whole = created.with("items.data", items.as_slice()).with("items.total_count", 12);
            plan.steps.push(RoundStep::Truth(whole.object().clone()));
            plan.send([session, whole.with("items.data", &items[..10]).with("items.has_more", true)]);
            plan.expect([Field::Items.is(12)]);
        },
    },
    Scenario {
        name: "thin-only",
        stripe: "A destination for thin events hears of a paid session only by its id.",
        fix: "Fetch the related object, and fulfil from what Stripe returns.",
        needs: &[Need::StripeApi, Need::Also(Also::Thin)],
        script: |plan| {
            let paid = plan.paid();
            plan.steps.push(RoundStep::Truth(paid.object().clone()));
            plan.send([paid.thin()]);
            plan.expect([fulfilled(1)]);
        },
    },
];

/// Sends the session, and gives two updates of one second, in their true order: to `other`, then back to `last`.
fn there_and_back(plan: &mut RoundPlan<'_>, last: &str, other: &str) -> [Sample; 2] {
    plan.story.is_signup = true;
    let session = plan.paid();
    plan.send([session]);
    [plan.update(10, "status", last, other), plan.update(10, "status", other, last)]
}
