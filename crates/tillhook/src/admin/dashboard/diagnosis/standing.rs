//! What Stripe says of a purchase, and which events and facts tell the app so.

use jiff::{SignedDuration, Timestamp};
use maud::{Render, html};
use tillhook_core::{
    fact::{AccessStatus, DisputeStatus, InvoiceStatus, OrderStatus, SubscriptionStatus},
    ledger::{PastDue, PaymentDetails, PaymentProgress, Rules, SubscriptionDetails, user_object},
};

use super::{
    buyers::Buyer,
    purchase::{Purchase, Subscribed, What},
};
use crate::{
    admin::dashboard::{
        context::PageContext,
        show::{Finding, Tone, money, term, with_code, words},
    },
    audit::missed_renewal,
    engine::dashboard::Tracked,
    query::{Access, Invoice, LedgerObject, Order, Subject, Subscription},
};

/// The events of one purchase normally arrive within this time of each other.
const ARRIVAL: SignedDuration = SignedDuration::from_mins(1);
pub const IN_DOUBT: &str =
    "The events leave its state in doubt, and the likeliest one is shown. With an API key, Stripe is asked.";

#[derive(Default)]
pub(super) struct Standing<'a> {
    /// `None` if it is paid and in good order.
    pub finding: Option<Finding>,
    /// The events and facts that tell the app what to do now, the best first.
    pub news: Vec<&'a Tracked>,
    /// The type that an app must get to give the buyer what they paid for. `None` if they are owed nothing.
    pub needs: Option<&'static str>,
}

impl Standing<'_> {
    fn owing_nothing(tone: Tone, title: &str, text: impl Render) -> Self {
        Self { finding: Some(Finding::new(tone, title, text)), ..Self::default() }
    }

    /// The buyer is still owed something only if a part of the money went back.
    fn unless(self, returned: Option<Returned>) -> Self {
        match returned {
            Some(Returned { finding, is_partial: true }) => Self { finding: self.finding.or(Some(finding)), ..self },
            Some(Returned { finding, .. }) => Self { finding: Some(finding), ..Self::default() },
            None => self,
        }
    }
}

pub(super) fn of<'a>(purchase: &'a Purchase, buyer: &Buyer, ctx: &PageContext) -> Standing<'a> {
    let mut standing = match &purchase.what {
        What::Order(it, payment) => order(purchase, it, payment, ctx.now),
        What::Subscription(subscribed) => subscription(purchase, subscribed, buyer, ctx),
        What::Invoice(it) => invoice(purchase, it),
        What::Payment(payment) => stray_payment(purchase, payment, ctx),
    };
    standing.news.retain(|message| !matches!(&message.entry.subject, Subject::Event(it) if it.withheld.is_some()));
    standing
}

fn order<'a>(purchase: &'a Purchase, order: &Order, payment: &PaymentDetails, now: Timestamp) -> Standing<'a> {
    let unpaid = |title, text: &str| Standing::owing_nothing(Tone::Quiet, title, text);
    match (&order.status, payment.progress) {
        (OrderStatus::Paid, _) => {}
        (OrderStatus::Expired, _) => {
            return unpaid("Not paid: Checkout was abandoned", "It expired, so there is nothing to fulfil.");
        }
        (OrderStatus::Failed, _) => return unpaid("Not paid: the payment failed", "There is nothing to fulfil."),
        (_, progress) if order.session_complete || progress == PaymentProgress::Awaited => {
            let text = "It awaits a capture or a delayed payment, such as a bank debit. Your app is told to fulfil it \
                        when Stripe reports the money.";
            return Standing::owing_nothing(Tone::Busy, "Not paid yet", text);
        }
        (_, PaymentProgress::Failed) => {
            return unpaid("Not paid: the payment was declined", "No money is on its way. The buyer can try again.");
        }
        _ => return unpaid("Not paid: the buyer hasn't finished", "No money is on its way."),
    }

    let session = order.session.as_deref().unwrap_or_default();
    let was_pending =
        purchase.completed_unpaid.unwrap_or_else(|| !purchase.told("order.pending", &order.id).is_empty());
    let mut events = purchase.told("checkout.session.async_payment_succeeded", session);
    if events.is_empty() && !was_pending {
        events = purchase.told("checkout.session.completed", session);
    }
    if events.is_empty() {
        events = purchase.told("payment_intent.succeeded", &order.id);
    }
    let paid = purchase.told("order.paid", &order.id);
    let news = [paid, Vec::from_iter(user_changed(purchase)), credits_given(purchase), events].concat();
    let finding = if payment.has_unusable_plan {
        let text = "Its plan isn't in the config, or has no `lasts`. Mend the plans, or grant one by hand.";
        Some(Finding::new(Tone::Warn, "Paid, but it gives no plan", with_code(text)))
    } else if payment.user.is_none() && !payment.terms.is_empty() {
        let text = "It bought a plan and names no user. Put the user's id in its metadata or its customer's, or grant \
                    the plan by hand.";
        Some(Finding::new(Tone::Warn, "Paid, but nobody gets its plan", text))
    } else {
        order.uncertain.then(in_doubt).or_else(|| run_out(payment, now))
    };
    let dispute = order.disputed.then(|| disputed(purchase, &order.id));
    let returned = dispute.or_else(|| refunded(order.amount_refunded, order.amount, order.currency.as_deref()));
    Standing { finding, news, needs: Some("order.paid") }.unless(returned)
}

fn run_out(payment: &PaymentDetails, now: Timestamp) -> Option<Finding> {
    let ends = payment.terms.iter().filter(|term| !term.is_pack).map(|term| term.ends_at.unwrap_or(Timestamp::MAX));
    let end = ends.max().filter(|end| *end <= now)?;
    Some(Finding::new(Tone::Quiet, "No access: the pass ran out", format!("It ended on {}.", words::day(end))))
}

fn invoice<'a>(purchase: &'a Purchase, invoice: &Invoice) -> Standing<'a> {
    let unpaid = |title, text: &str| Standing::owing_nothing(Tone::Quiet, title, text);
    match &invoice.status {
        InvoiceStatus::Paid => {}
        InvoiceStatus::Open => return unpaid("This invoice is open", &collection(invoice)),
        status => return unpaid("This invoice asks for no payment", &format!("Its status is {status}.")),
    }
    let news = invoice_news(purchase, invoice);
    let needs = match news.first().map(|message| message.entry.subject.kind()) {
        _ if invoice.subscription.is_none() => "invoice.paid",
        Some("subscription.adjusted") => "subscription.adjusted",
        _ => "subscription.paid",
    };
    Standing { finding: None, news, needs: Some(needs) }.unless(returned_of(purchase, invoice))
}

/// The fact, and then the events, that say that an invoice is paid.
fn invoice_news<'a>(purchase: &'a Purchase, invoice: &Invoice) -> Vec<&'a Tracked> {
    let kinds = ["subscription.paid", "subscription.adjusted", "invoice.paid", "invoice.payment_succeeded"];
    kinds.into_iter().flat_map(|kind| purchase.told(kind, &invoice.id)).collect()
}

fn collection(invoice: &Invoice) -> String {
    let tries = words::count(invoice.attempt_count.unsigned_abs(), "try", "tries");
    match (invoice.attempt_count, invoice.next_attempt_at) {
        (0, _) => "It hasn't been paid yet.".to_owned(),
        (_, None) => format!("It is still open after {tries} at collecting it."),
        (_, Some(next)) => format!("It is still open after {tries}, and Stripe tries again on {}.", words::day(next)),
    }
}

/// Money that went back, or is asked back.
struct Returned {
    finding: Finding,
    /// Whether the buyer has still paid for something.
    is_partial: bool,
}

fn returned_of(purchase: &Purchase, invoice: &Invoice) -> Option<Returned> {
    let dispute = invoice.disputed.then(|| disputed(purchase, &invoice.id));
    dispute.or_else(|| refunded(invoice.amount_refunded, invoice.amount_paid, invoice.currency.as_deref()))
}

/// `id` is that of the order or the invoice.
fn disputed(purchase: &Purchase, id: &str) -> Returned {
    let how = purchase.parts.iter().find_map(|part| {
        let LedgerObject::Dispute(it) = part else { return None };
        let how = match it.status {
            DisputeStatus::Won | DisputeStatus::Prevented | DisputeStatus::WarningClosed => return None,
            DisputeStatus::Lost => "the dispute was lost",
            DisputeStatus::WarningNeedsResponse | DisputeStatus::WarningUnderReview => {
                "the buyer's bank has an open inquiry, which takes no money"
            }
            _ => "the buyer's bank has an open dispute",
        };
        let due = it.due_by.filter(|_| it.status.needs_response());
        let due = due.map(|at| format!(". Respond by {}", words::moment(at))).unwrap_or_default();
        [&it.order, &it.invoice].into_iter().flatten().any(|of| of == id).then(|| format!("{how}{due}"))
    });
    let text = format!("It was paid, and {}.", how.as_deref().unwrap_or("the buyer's bank has disputed it"));
    Returned { finding: Finding::new(Tone::Warn, "Disputed", text), is_partial: false }
}

fn refunded(refunded: i64, paid: Option<i64>, currency: Option<&str>) -> Option<Returned> {
    let is_partial = paid.is_some_and(|paid| refunded < paid);
    let amount = money::amount(Some(refunded), currency).unwrap_or_else(|| "money".to_owned());
    let title = if is_partial { "Partly refunded" } else { "Refunded" };
    let finding = Finding::new(Tone::Quiet, title, format!("It was paid, and {amount} went back."));
    (refunded > 0).then_some(Returned { finding, is_partial })
}

fn in_doubt() -> Finding {
    Finding::new(Tone::Warn, "In doubt", IN_DOUBT)
}

fn subscription<'a>(purchase: &'a Purchase, it: &Subscribed, buyer: &Buyer, ctx: &PageContext) -> Standing<'a> {
    if it.state.is_none() && is_fresh(purchase, ctx) {
        return Standing::owing_nothing(Tone::Busy, "Waiting for Stripe", "The subscription's own events come next.");
    }
    let searched = buyer.user.as_ref().and_then(|user| user.reference.as_ref());
    let owner = purchase.owner.user.as_ref();
    if let Some(searched) = searched.filter(|searched| it.state.is_some() && owner != Some(*searched)) {
        // Its news is the other user's, and says nothing of what this one's app was told.
        let text = html! { "It belongs to " @match owner { Some(user) => (term(user)), None => "no user" } "." };
        return Standing::owing_nothing(Tone::Quiet, &format!("Gives {searched} nothing"), text);
    }
    let mut news = Vec::from_iter(user_changed(purchase));
    news.extend(it.customer_access.as_ref().and_then(|it| present(purchase, "access.changed", &it.customer, it)));
    news.extend(purchase.newest_state());
    let finding = of_subscription(purchase, it, ctx);
    if !it.grants() {
        return Standing { finding, news, ..Standing::default() };
    }
    news.extend(it.last_paid().into_iter().flat_map(|invoice| invoice_news(purchase, invoice)));
    news.extend(credits_given(purchase));
    news.sort_by_key(|message| !message.entry.subject.is_fact());
    Standing {
        finding,
        news,
        needs: Some(if purchase.user_access.is_some() { "user.changed" } else { "access.changed" }),
    }
}

/// Why a subscription gives no access, or what is amiss though it does. `None` if it is in good order.
pub fn of_subscription(purchase: &Purchase, it: &Subscribed, ctx: &PageContext) -> Option<Finding> {
    let rules = &ctx.settings.rules;
    let Some((subscription, details)) = &it.state else {
        let text = "Its Checkout or its invoices came, and none of its own events. Let Stripe's endpoint send \
                    `customer.subscription.*`, and then fetch the missed events.";
        return Some(Finding::new(Tone::Warn, "No access: the subscription never reached tillhook", with_code(text)));
    };
    let open = it.invoices.iter().find(|invoice| invoice.status == InvoiceStatus::Open && invoice.attempt_count > 0);
    let unpaid = open.map(|invoice| html! { " " (term(&invoice.id)) ": " (collection(invoice)) });
    let overdue = |title: &str, text: &str| {
        Finding::new(Tone::Warn, title, html! { (text) @if let Some(unpaid) = &unpaid { (unpaid) } })
    };
    let rule = match rules.past_due {
        PastDue::Keep => "access goes on for as long as Stripe keeps trying".to_owned(),
        PastDue::Suspend => "access is suspended until it is paid".to_owned(),
        PastDue::For(grace) => format!("access lasts {} from the first failure", words::span(grace.as_secs())),
    };
    let rule = format!("A payment failed. By the rule access.past_due, {rule}.");
    if let Some(finding) = renewal_missing(subscription, ctx.now).filter(|_| it.grants()) {
        return Some(finding);
    }
    Some(match (&details.status, it.grants()) {
        (AccessStatus::PastDue, true) => overdue("Overdue, and still has access", &rule),
        (AccessStatus::Paused, true) => {
            Finding::new(Tone::Quiet, "Paused, and still has access", "Collection is paused in Stripe.")
        }
        (_, true) if subscription.uncertain => in_doubt(),
        (_, true) if it.awaits_first_payment() => {
            let text = "Stripe counts it as active while its first invoice is open, as with a bank debit.";
            Finding::new(Tone::Quiet, "Not paid yet, and still has access", text)
        }
        (_, true) => {
            let invoice = it.last_paid()?;
            let mut finding = returned_of(purchase, invoice)?.finding;
            finding.title += ", and still has access";
            finding.followed_by(html! {
                p { "That is its latest payment, " (term(&invoice.id)) ". To end the access, cancel it in Stripe." }
            })
        }
        (_, false) if details.grants => without_plan(subscription, rules),
        (AccessStatus::PastDue, false) => overdue("No access: suspended for a failed payment", &rule),
        (AccessStatus::Paused, false) => {
            Finding::new(Tone::Quiet, "No access: paused", "It is paused in Stripe, and this period wasn't paid for.")
        }
        (_, false) if subscription.status == SubscriptionStatus::Unpaid => {
            overdue("No access: unpaid", "Stripe has stopped trying to collect it.")
        }
        (_, false) => inactive(subscription, details),
    })
}

fn renewal_missing(subscription: &Subscription, now: Timestamp) -> Option<Finding> {
    let end = missed_renewal(&subscription.status, subscription.period_end, now)?;
    let text = format!(
        "Its period ended on {}, and no renewal or end has reached tillhook. Fetch the missed events, or after 30 days \
         run `tillhook import`.",
        words::day(end)
    );
    Some(Finding::new(Tone::Warn, "Renewal missing, and still has access", with_code(&text)))
}

fn without_plan(subscription: &Subscription, rules: &Rules) -> Finding {
    let mut items = subscription.items.iter();
    if items.any(|it| rules.plans.of(it.price.as_deref(), it.lookup_key.as_deref(), it.product.as_deref()).is_some()) {
        return Finding::new(Tone::Quiet, "Only the default plan", "Its price gives what everyone has.");
    }
    let text = html! {
        "It is in good standing. Add one of its prices to a plan:"
        @for price in subscription.items.iter().filter_map(|item| item.price.as_ref()) { " " code { (price) } }
    };
    Finding::new(Tone::Warn, "No access: its price is in no plan", text)
}

fn inactive(subscription: &Subscription, details: &SubscriptionDetails) -> Finding {
    let day = |at: Option<_>| at.map(|at| format!(" on {}", words::day(at))).unwrap_or_default();
    let (title, text) = match &subscription.status {
        SubscriptionStatus::Canceled => {
            let why = match subscription.cancel_reason.as_deref() {
                Some("cancellation_requested") => ", because the customer or you canceled it".to_owned(),
                Some("payment_failed") => ", because a payment failed and Stripe gave up".to_owned(),
                Some("payment_disputed") => ", because a payment was disputed".to_owned(),
                Some(other) => format!(". Stripe's reason is {other}"),
                None => ". Stripe gave no reason".to_owned(),
            };
            ("No access: it has ended", format!("It ended{}{why}.", day(subscription.ends_at)))
        }
        SubscriptionStatus::Incomplete | SubscriptionStatus::IncompleteExpired => (
            "No access: it never began",
            format!("It was made{}, and its first payment hasn't gone through.", day(details.began_at)),
        ),
        SubscriptionStatus::Other(status) => {
            ("No access", format!("Its status, {status}, is unknown to this release."))
        }
        _ => {
            let text = "Stripe voided the invoice and left the subscription running, so the period wasn't paid for.";
            return Finding::new(Tone::Warn, "No access: a bank debit failed", text);
        }
    };
    Finding::new(Tone::Quiet, title, text)
}

fn stray_payment<'a>(purchase: &'a Purchase, payment: &PaymentDetails, ctx: &PageContext) -> Standing<'a> {
    if payment.progress == PaymentProgress::Failed {
        return Standing::owing_nothing(Tone::Quiet, "Not paid: the payment was declined", "No money is on its way.");
    }
    let news = purchase.told("payment_intent.succeeded", &payment.id);
    let Purchase { scope, .. } = purchase;
    let mut filters = ctx.settings.destinations.iter().map(|destination| &destination.filter);
    if !filters.any(|it| it.covers(&scope.source, scope.account.as_deref()) && it.takes_fact("order.paid")) {
        return Standing { finding: None, news, needs: Some("payment_intent.succeeded") };
    }
    if is_fresh(purchase, ctx) {
        let text = "The payment has come, and its Checkout Session or its invoice should follow.";
        return Standing::owing_nothing(Tone::Busy, "Waiting for Stripe", text);
    }
    let keys = &ctx.settings.rules.order_reference_keys;
    let text = html! {
        "Stripe reported the payment, and no Checkout Session or invoice for it, so there is no fact. Let Stripe's \
        endpoint send " code { "checkout.session.completed" } " and " code { "invoice_payment.paid" } "."
        @if !keys.is_empty() {
            " A PaymentIntent of your own needs "
            @for (at, key) in keys.iter().enumerate() { @if at > 0 { " or " } code { (key) } }
            " in its metadata."
        }
    };
    Standing { news, ..Standing::owing_nothing(Tone::Warn, "Paid, but not known as an order", text) }
}

fn is_fresh(purchase: &Purchase, ctx: &PageContext) -> bool {
    purchase.messages.iter().any(|message| ctx.now.duration_since(message.entry.at) < ARRIVAL)
}

fn user_changed(purchase: &Purchase) -> Option<&Tracked> {
    let user = purchase.user_access.as_ref()?;
    present(purchase, "user.changed", &user_object(user.reference.as_ref()?), user)
}

/// The latest fact of each of its allowances that is active.
fn credits_given(purchase: &Purchase) -> Vec<&Tracked> {
    let latest = |part: &LedgerObject| match part {
        LedgerObject::Allowance(it) if it.active => purchase.told("allowance.changed", &it.id).first().copied(),
        _ => None,
    };
    purchase.parts.iter().filter_map(latest).collect()
}

/// The fact that holds someone's present access. History changes access without one.
fn present<'a>(purchase: &'a Purchase, kind: &str, object: &str, access: &Access) -> Option<&'a Tracked> {
    purchase.told(kind, object).into_iter().next().filter(|message| match &message.entry.subject {
        Subject::Fact(fact) => fact.data.is_null() || fact.data["revision"] == access.revision,
        Subject::Event(_) => false,
    })
}
