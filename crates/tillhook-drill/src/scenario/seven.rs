//! The seven deliveries that every endpoint meets sooner or later.

use super::definition::{Need, Scenario};
use super::lives::renewal;
use super::plan::{Effect, RoundPlan, RoundStep, canceled, fulfilled, status};
use crate::endpoint::{Post, SignatureStyle};
use crate::probe::Field;
use crate::sample::Sample;

/// Enough to fill any usual pool of workers.
const COPIES_AT_ONCE: usize = 50;

pub(super) const ALL: &[Scenario] = &[
    Scenario {
        name: "duplicate",
        stripe: "The same event arrives twice, signed afresh, because the first answer was lost.",
        fix: "Store each event's id under a unique key, and answer a repeat with 2xx without acting on it.",
        needs: &[],
        script: |plan| {
            let (paid, effect) = each_payment(plan);
            plan.send(paid.into_iter().flat_map(|event| [event.clone(), event]));
            plan.expect([effect]);
        },
    },
    Scenario {
        name: "race",
        stripe: "Copies of one event arrive at the same moment; the drill sends 50.",
        fix: "Don't look for the id and then insert it. Insert it first, under a unique key, and let the database \
              say which copy won.",
        needs: &[],
        script: |plan| {
            let (paid, effect) = each_payment(plan);
            for event in paid {
                plan.send_at_once(vec![event; COPIES_AT_ONCE]);
            }
            plan.expect([effect]);
        },
    },
    Scenario {
        name: "two-events",
        stripe: "One paid Checkout Session is reported by two events with different ids.",
        fix: "Event ids are not enough. Record the fulfilment under a unique key on the session's id.",
        needs: &[],
        script: |plan| {
            let events = [plan.paid(), plan.event("checkout.session.completed", 1)];
            if plan.each(&[false, true]) {
                plan.send_at_once(events)
            } else {
                plan.send(events)
            }
            plan.expect([fulfilled(1)]);
        },
    },
    Scenario {
        name: "late-update",
        stripe: "A subscription is deleted, and then an older update arrives that says it is active.",
        fix: "Never move a subscription out of canceled, and ignore an event older than the last one applied to it; \
              or read the subscription from Stripe instead of trusting the event.",
        needs: &[],
        script: |plan| {
            plan.sign_up();
            plan.reach(status("active"));
            let late = plan.update(10, "cancel_at_period_end", true, false);
            let deleted = plan.event("customer.subscription.deleted", 20);
            plan.send([deleted]);
            plan.reach(canceled());
            plan.send([late]);
            plan.expect([canceled()]);
        },
    },
    Scenario {
        name: "delayed-payment",
        stripe: "With a bank debit, the session completes unpaid, and async_payment_succeeded follows days later.",
        fix: "Fulfil only when payment_status is not unpaid, and handle checkout.session.async_payment_succeeded in \
              the same way as checkout.session.completed.",
        needs: &[],
        script: |plan| {
            let unpaid = plan.unpaid();
            let paid = plan.event("checkout.session.async_payment_succeeded", 30);
            plan.send([unpaid]);
            plan.expect([fulfilled(0)]);
            plan.send([paid]);
            plan.expect([fulfilled(1)]);
        },
    },
    Scenario {
        name: "signed-bytes",
        stripe: "The signature covers the body's exact bytes, and while a secret is rolled there is one v1 for each.",
        fix: "Verify the raw body, before any JSON parser sees it, and accept the event if any v1 matches. Stripe's \
              SDKs do both.",
        needs: &[],
        script: |plan| {
            let paid = Post::from(plan.paid());
            match plan.each(&[None, Some(SignatureStyle::OldThenNew), Some(SignatureStyle::NewThenOld)]) {
                None => {
                    plan.forge(paid.signed(SignatureStyle::ThenReindented));
                    plan.expect([fulfilled(0).if_visible()]);
                }
                Some(signing) => {
                    plan.send([paid.signed(signing)]);
                    plan.reach(fulfilled(1).if_visible());
                }
            }
        },
    },
    Scenario {
        name: "outage",
        stripe: "An event arrives while the database is down. Stripe sends it again only if the answer is not 2xx.",
        fix: "Answer 5xx unless the event is safely stored, and mark it as seen only together with its effect. If \
              the endpoint retries by itself, give it longer with --wait.",
        needs: &[Need::Outage],
        script: |plan| {
            let reported = plan.reported.clone();
            let field = if reported.is_empty() { Field::Fulfilments } else { plan.each(&reported) };
            let (events, effect) = match field {
                Field::SubscriptionStatus => {
                    plan.sign_up();
                    plan.reach(status("active"));
                    (vec![plan.event("customer.subscription.deleted", 20)], canceled())
                }
                counted => payment(plan, counted),
            };
            let posts = events.into_iter().map(Post::from).collect();
            plan.steps.push(RoundStep::Outage { posts, effect: effect.clone() });
            plan.expect([effect]);
        },
    },
];

/// Plays a round for each kind of payment whose effect the probe counts. Gives the events that tell of it, and that effect.
pub(super) fn each_payment(plan: &mut RoundPlan<'_>) -> (Vec<Sample>, Effect) {
    let counted: Vec<_> = plan.reported.iter().copied().filter(|field| field.is_count()).collect();
    let field = if counted.is_empty() { Field::Fulfilments } else { plan.each(&counted) };
    payment(plan, field)
}

/// Like [`each_payment`], for only the first kind.
pub(super) fn one_payment(plan: &mut RoundPlan<'_>) -> (Vec<Sample>, Effect) {
    let counted = plan.reported.iter().copied().find(|field| field.is_count());
    payment(plan, counted.unwrap_or(Field::Fulfilments))
}

fn payment(plan: &mut RoundPlan<'_>, counted: Field) -> (Vec<Sample>, Effect) {
    if counted == Field::CreditGrants { renewal(plan) } else { (vec![plan.paid()], fulfilled(1)) }
}
