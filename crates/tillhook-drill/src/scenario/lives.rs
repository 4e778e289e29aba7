//! Subscribers' lives, played on the model of billing.

use serde_json::Value;

use super::cast::{Cast, story_of};
use super::definition::{Also, Need, Scenario};
use super::plan::{Effect, RoundPlan, canceled, status};
use crate::endpoint::Post;
use crate::model::{DAY, PauseBehavior, PaymentMethod, Proration, PurchaseFlow, Recurrence, Signup, Step};
use crate::probe::Field;
use crate::sample::Sample;

/// A life with one renewal begins this long ago.
const MONTH_AND_A_DAY: i64 = 32;

pub(super) const ALL: &[Scenario] = &[
    Scenario {
        name: "renewal",
        stripe: "A period is paid for, and both invoice.paid and invoice.payment_succeeded say so.",
        fix: "Grant a period's credits on one of the two, under a unique key on the invoice's id, and not again on \
              the session.",
        needs: &[],
        script: |plan| {
            let (paid, granted) = renewal(plan);
            plan.send(paid);
            plan.expect([granted]);
        },
    },
    Scenario {
        name: "late-session",
        stripe: "A signup's first invoice is paid, and the session that says whose it is comes a while later.",
        fix: "Keep an invoice whose user is unknown and grant its credits when the session comes, or read the \
              session from Stripe, or answer 5xx until then.",
        needs: &[],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, 1);
            let signup = Step::SignUp(cast.signup());
            let events = cast.take(plan, [signup]);
            plan.send(with_session_late(events));
            plan.expect([Field::CreditGrants.is(1), Field::UserAccess.is(true).if_visible()]);
        },
    },
    Scenario {
        name: "prorated-twice",
        stripe: "A subscription changes twice in one period, and each proration is invoiced and paid at once.",
        fix: "Grant a period's credits only where billing_reason is subscription_create or subscription_cycle.",
        needs: &[],
        script: |plan| {
            let mut cast = subscribe(plan, 1);
            let events = cast.take(plan, [2, 3].map(|seats| Step::Seats(seats, Proration::AtOnce)));
            plan.send(events);
            plan.expect([Field::CreditGrants.is(1)]);
        },
    },
    Scenario {
        name: "seats-bought",
        stripe: "The quantity goes from 30 to 40, and neither the status nor the price changes.",
        fix: "Store the items of every update, not only of one that changes the status or the price.",
        needs: &[],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, 1);
            let signup = Step::SignUp(Signup { quantity: 30, ..cast.signup() });
            let events = cast.take(plan, [signup]);
            plan.send(events);
            plan.reach(status("active"));
            let events = cast.take(plan, [Step::Seats(40, Proration::NextInvoice)]);
            plan.send(events);
            plan.expect([Field::Quantity.is(40)]);
        },
    },
    Scenario {
        name: "upgrade-declined",
        stripe: "The payment for an upgrade is declined. The upgrade stays pending, and the subscription active.",
        fix: "Don't take access away on invoice.payment_failed. Follow the subscription's own status.",
        needs: &[],
        script: |plan| {
            let mut cast = subscribe(plan, 0);
            let declining = Step::UsePaymentMethod(PaymentMethod::DecliningCard);
            let events = cast.take(plan, [declining, Step::Seats(5, Proration::PendingUntilPaid)]);
            plan.send(events);
            plan.expect([status("active"), Field::Access.is(true).if_visible(), Field::Quantity.is(1).if_visible()]);
        },
    },
    Scenario {
        name: "collection-paused",
        stripe: "Collection is paused, so each new invoice is voided. The status stays active.",
        fix: "Read pause_collection, and end access with the last period that was paid for.",
        needs: &[],
        script: |plan| {
            let mut cast = subscribe(plan, MONTH_AND_A_DAY);
            let events = cast.take(plan, [Step::Pause(PauseBehavior::Void), Step::Renew]);
            plan.send(events);
            plan.expect([no_access(), Field::CreditGrants.is(1).if_visible()]);
        },
    },
    Scenario {
        name: "first-debit-fails",
        stripe: "A signup's bank debit fails days later. Stripe voids the invoice, and leaves the subscription active.",
        fix: "End access when a subscription's first invoice is voided, whatever its status.",
        needs: &[],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, 6);
            let steps = [Step::UsePaymentMethod(PaymentMethod::FailingDebit), Step::SignUp(cast.signup())];
            let events = cast.take(plan, steps.into_iter().chain([Step::Wait(5 * DAY)]));
            plan.send(events);
            plan.expect([no_access(), Field::CreditGrants.is(0).if_visible()]);
        },
    },
    Scenario {
        name: "one-customer-two-users",
        stripe: "One customer pays for the subscriptions of two users, and the newer one ends.",
        fix: "Keep the user and the status with each subscription, not with the customer.",
        needs: &[],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, 1);
            let mut sign_up = |plan: &mut RoundPlan<'_>| {
                let signup = Step::SignUp(cast.signup());
                let events = cast.take(plan, [signup]);
                let story = story_of(plan, &events);
                let usual = plan.story.user();
                plan.send(events.into_iter().map(|event| for_user(event, &usual, &story.user())));
                plan.reach(status("active").of(&story));
                story
            };
            let staying = sign_up(plan);
            let leaving = sign_up(plan);
            let events = cast.take(plan, [Step::End]);
            plan.send(events);
            plan.expect([
                status("active").of(&staying),
                canceled().of(&leaving),
                Field::UserAccess.is(true).of(&staying).if_visible(),
                Field::UserAccess.is(false).or(Value::Null).of(&leaving).if_visible(),
            ]);
        },
    },
    Scenario {
        name: "invoice-sent-by-hand",
        stripe: "A subscriber pays an invoice that was made by hand, and belongs to no subscription.",
        fix: "Record a paid invoice that has no subscription, and grant no period for it.",
        needs: &[],
        script: |plan| {
            let mut cast = subscribe(plan, 1);
            let sending = Step::SendInvoice { price: cast.price(Recurrence::Once), reference: None };
            let events = cast.take(plan, [sending, Step::PayInvoice]);
            let sent = story_of(plan, &events);
            plan.send(events);
            plan.expect([Field::InvoiceStatus.is("paid").of(&sent), Field::CreditGrants.is(1).if_visible()]);
        },
    },
    Scenario {
        name: "renewal-refunded",
        stripe: "A renewal is refunded. Since basil, neither the refund nor its charge names the invoice.",
        fix: "Link the PaymentIntent to its invoice from invoice_payment.paid, or list its invoice payments.",
        needs: &[],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, MONTH_AND_A_DAY).with_payment_events();
            let steps = [Step::SignUp(cast.signup()), Step::Renew];
            let events = cast.take(plan, steps);
            let renewal = story_of(plan, &events);
            plan.send(events);
            let events = cast.take(plan, [Step::Refund { payment: None, amount: None }]);
            plan.send(events);
            plan.expect([Field::InvoiceRefunded.is(cast.amount()).of(&renewal)]);
        },
    },
    Scenario {
        name: "refund-first",
        stripe: "A refund's events arrive before those of the purchase that it belongs to.",
        fix: "Keep a refund whose order is unknown, or answer 5xx until the order is there.",
        needs: &[],
        script: |plan| {
            let RefundedPurchase { purchase, refund, amount } = RefundedPurchase::new(plan);
            plan.send(refund.into_iter().chain(purchase));
            plan.expect([Field::AmountRefunded.is(amount)]);
        },
    },
    Scenario {
        name: "refund-overtakes",
        stripe: "One refund raises refund.created and charge.refunded, and both overtake the order's session.",
        fix: "Record what is taken back under a unique key on the refund's id, also while its order is unknown.",
        needs: &[],
        script: |plan| {
            let RefundedPurchase { purchase, refund, .. } = RefundedPurchase::new(plan);
            plan.send(with_session_late([purchase, refund].concat()));
            plan.expect([Field::Refunds.is(1)]);
        },
    },
    Scenario {
        name: "charge-refunded-alone",
        stripe: "The endpoint takes charge.refunded and no refund events. Since 2022-11-15 a charge lists no refunds.",
        fix: "List the charge's refunds from Stripe, or enable refund.created and refund.updated.",
        needs: &[Need::StripeApi, Need::Also(Also::ChargeRefunds)],
        script: |plan| {
            let RefundedPurchase { purchase, mut refund, .. } = RefundedPurchase::new(plan);
            refund.retain(|event| event.event_type() == "charge.refunded");
            plan.send(purchase.into_iter().chain(refund));
            plan.expect([Field::Refunds.is(1)]);
        },
    },
    Scenario {
        name: "old-payment-disputed",
        stripe: "A payment from before the endpoint existed is disputed. A dispute names no customer.",
        fix: "Read the dispute's charge from Stripe if it is unknown. Skip this if the app has imported every payment.",
        needs: &[Need::StripeApi],
        script: |plan| {
            plan.story.is_signup = true;
            let mut cast = Cast::new(plan, 20).with_payment_events();
            let steps = [Step::SignUp(cast.signup()), Step::Wait(19 * DAY)];
            cast.take(plan, steps);
            let events = cast.take(plan, [Step::Dispute(None)]);
            plan.send(events);
            plan.expect([Field::DisputeCustomer.is(plan.story.customer.as_str())]);
        },
    },
    Scenario {
        name: "partly-captured",
        stripe: "A session authorises its total, and only a quarter of that is captured.",
        fix: "Take what was paid from the charge's amount_captured, or the PaymentIntent's amount_received.",
        needs: &[],
        script: |plan| {
            let mut cast = Cast::new(plan, 1).with_payment_events();
            let mut purchase = cast.purchase();
            purchase.flow = PurchaseFlow::CheckoutWithManualCapture;
            let quarter = cast.amount() / 4;
            let events = cast.take(plan, [Step::Buy(purchase), Step::Capture(Some(quarter))]);
            plan.send(events);
            plan.expect([Field::Amount.is(quarter)]);
        },
    },
];

/// The events of a one-off purchase, and of its refund in full. None has been sent.
struct RefundedPurchase {
    purchase: Vec<Sample>,
    refund: Vec<Sample>,
    amount: i64,
}

impl RefundedPurchase {
    fn new(plan: &mut RoundPlan<'_>) -> Self {
        let mut cast = Cast::new(plan, 1).with_payment_events();
        let buying = Step::Buy(cast.purchase());
        let purchase = cast.take(plan, [buying]);
        let refund = cast.take(plan, [Step::Refund { payment: None, amount: None }]);
        Self { purchase, refund, amount: cast.amount() }
    }
}

fn with_session_late(events: Vec<Sample>) -> impl Iterator<Item = Post> {
    let (sessions, others): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| event.object()["object"] == "checkout.session");
    others.into_iter().map(Post::from).chain(sessions.into_iter().map(|session| Post::from(session).late()))
}

/// Plays a signup and a renewal, all but the events that say that the renewal is paid. Gives those, and their effect.
pub(super) fn renewal(plan: &mut RoundPlan<'_>) -> (Vec<Sample>, Effect) {
    let mut cast = subscribe(plan, MONTH_AND_A_DAY);
    let events = cast.take(plan, [Step::Renew]);
    let (paid, others): (Vec<_>, _) = events.into_iter().partition(|event| event.object()["object"] == "invoice");
    plan.send(others);
    (paid, Field::CreditGrants.is(2))
}

/// Plays a signup of this many days ago.
fn subscribe(plan: &mut RoundPlan<'_>, days_ago: i64) -> Cast {
    plan.story.is_signup = true;
    let mut cast = Cast::new(plan, days_ago);
    let signup = Step::SignUp(cast.signup());
    let events = cast.take(plan, [signup]);
    plan.send(events);
    plan.reach(status("active").if_visible());
    cast
}

fn no_access() -> Effect {
    Field::Access.is(false).or(Value::Null)
}

/// Names the user on a session, unless the app has put one of its own in place of the `usual` one.
fn for_user(event: Sample, usual: &str, user: &str) -> Sample {
    let is_unnamed = event.object()["client_reference_id"] == usual;
    if is_unnamed { event.with("client_reference_id", user) } else { event }
}
