//! What must be refused, and what must not.

use super::definition::{Need, Scenario};
use super::plan::{RoundPlan, fulfilled};
use super::seven::one_payment;
use crate::endpoint::{Post, SignatureStyle};

/// A minute past the five that Stripe's SDKs allow.
const STALE_SECONDS: i64 = 6 * 60;
/// Within any sensible tolerance, since Stripe leaves the figure to the endpoint.
const DRIFT_SECONDS: i64 = 30;
const LAST_RETRY_SECONDS: i64 = 3 * 24 * 60 * 60;

pub(super) const ALL: &[Scenario] = &[
    Scenario {
        name: "forged",
        stripe: "Stripe signs every event with the endpoint's secret, in v1. Anyone at all can post one that isn't.",
        fix: "Verify every request with Stripe's SDK, also when the header is missing, and answer 400 if that fails.",
        needs: &[],
        script: |plan| {
            let signing = plan.each(&[SignatureStyle::OtherSecret, SignatureStyle::Missing, SignatureStyle::OnlyV0]);
            refused(plan, signing);
        },
    },
    Scenario {
        name: "replayed",
        stripe: "Stripe signs the time too, so that a captured request is worthless a few minutes later.",
        fix: "Refuse a signature whose t is more than five minutes old. In several SDKs a tolerance of 0 turns the \
              check off.",
        needs: &[],
        script: |plan| refused(plan, SignatureStyle::SecondsAgo(STALE_SECONDS)),
    },
    Scenario {
        name: "clock-drift",
        stripe: "Stripe's clock and yours differ a little, in either direction.",
        fix: "Allow t to be a few minutes off, ahead as well as behind.",
        needs: &[],
        script: |plan| {
            let seconds = plan.each(&[DRIFT_SECONDS, -DRIFT_SECONDS]);
            accepted(plan, SignatureStyle::SecondsAgo(seconds));
        },
    },
    Scenario {
        name: "late-retry",
        stripe: "The last retry of an event comes three days after it was created, with a fresh signature.",
        fix: "Judge age by the signature's t, never by the event's created.",
        needs: &[],
        script: |plan| {
            plan.story.now -= LAST_RETRY_SECONDS;
            accepted(plan, SignatureStyle::Plain);
        },
    },
    Scenario {
        name: "header-extras",
        stripe: "Stripe-Signature can hold more than t and v1: a v0 in test mode, and items that help diagnosis.",
        fix: "Split the header at commas, pick out t and every v1 by name, and ignore the rest.",
        needs: &[],
        script: |plan| accepted(plan, SignatureStyle::WithExtras),
    },
    Scenario {
        name: "secret-roll",
        stripe: "An event is signed with both secrets during a roll, and its retry with only the new one.",
        fix: "Accept the event if any v1 matches any secret, and keep one record of event ids for all secrets.",
        needs: &[Need::OldSecret],
        script: |plan| {
            let (paid, effect) = one_payment(plan);
            let both = plan.each(&[SignatureStyle::OldThenNew, SignatureStyle::NewThenOld]);
            plan.send(paid.into_iter().map(Post::from).flat_map(|post| [post.clone().signed(both), post]));
            plan.expect([effect]);
        },
    },
];

fn refused(plan: &mut RoundPlan<'_>, signing: SignatureStyle) {
    let paid = Post::from(plan.paid());
    plan.forge(paid.signed(signing));
    plan.expect([fulfilled(0).if_visible()]);
}

fn accepted(plan: &mut RoundPlan<'_>, signing: SignatureStyle) {
    let paid = Post::from(plan.paid());
    plan.send([paid.signed(signing)]);
    plan.reach(fulfilled(1).if_visible());
}
