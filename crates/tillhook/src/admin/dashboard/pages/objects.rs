//! The ledger's objects, as cards and in a few words.

use jiff::Timestamp;
use maud::{Markup, html};
use tillhook_core::fact::{Allowance, Metadata};

use crate::{
    admin::dashboard::{
        context::PageContext,
        diagnosis::IN_DOUBT,
        show::{self, Tone, badge, field, mask, money, term, words},
    },
    query::{Access, Dispute, FactRecord, Invoice, LedgerEntry, LedgerObject, Order, Refund, Subscription},
};

/// Stripe allows an order a hundred lines, and a card has room for few.
const LINES_SHOWN: usize = 5;

pub fn card(entry: &LedgerEntry, ctx: &PageContext) -> Markup {
    let priced = |minor: Option<i64>, currency: &Option<String>| money::amount(minor, currency.as_deref());
    let (title, id, status, amount, fields) = match &entry.object {
        LedgerObject::Order(it) => ("Order", &it.id, it.status.as_str(), priced(it.amount, &it.currency), order(it)),
        LedgerObject::Subscription(it) => ("Subscription", &it.id, it.status.as_str(), None, subscription(it)),
        LedgerObject::Access(it) => {
            let id = it.reference.as_ref().filter(|_| it.customer.is_empty()).unwrap_or(&it.customer);
            ("Access", id, it.status.as_str(), None, access(it))
        }
        LedgerObject::Invoice(it) => {
            ("Invoice", &it.id, it.status.as_str(), priced(it.amount, &it.currency), invoice(it))
        }
        LedgerObject::Allowance(it) => ("Allowance", &it.id, activity(it), Some(credits(it)), allowance(it)),
        LedgerObject::Refund(it) => {
            let fields = payment([&it.reference, &it.order, &it.invoice, &it.charge]);
            ("Refund", &it.id, it.status.as_str(), priced(it.amount, &it.currency), fields)
        }
        LedgerObject::Dispute(it) => {
            ("Dispute", &it.id, it.status.as_str(), priced(it.amount, &it.currency), dispute(it, ctx.now))
        }
    };
    let is_uncertain = match &entry.object {
        LedgerObject::Order(it) => it.uncertain,
        LedgerObject::Subscription(Subscription { uncertain, .. })
        | LedgerObject::Access(Access { uncertain, .. })
        | LedgerObject::Invoice(Invoice { uncertain, .. })
        | LedgerObject::Refund(Refund { uncertain, .. })
        | LedgerObject::Dispute(Dispute { uncertain, .. }) => *uncertain,
        LedgerObject::Allowance(_) => false,
    };
    html! {
        article.card.object {
            div.heading {
                h3 { (title) " " (show::state(status)) @if is_uncertain { " " (badge(Tone::Warn, "uncertain")) } }
                @if let Some(amount) = amount { strong.amount { (amount) } }
            }
            dl {
                (field("Id", Some(term(id))))
                (fields)
                (field("Source", ctx.has_several_sources().then_some(&entry.source)))
                (field("Account", entry.account.as_ref()))
            }
            @if is_uncertain { p.quiet { (IN_DOUBT) } }
        }
    }
}

fn linked(name: &str, id: &Option<String>) -> Markup {
    field(name, id.as_deref().map(term))
}

fn dated(name: &str, at: Option<Timestamp>) -> Markup {
    field(name, at.map(words::moment))
}

fn lines(name: &str, lines: impl ExactSizeIterator<Item = String>, most: usize) -> Markup {
    let all = lines.len();
    let list = html! {
        @for line in lines.take(most) { div { (line) } } @if all > most { div.quiet { "and " (all - most) " more" } }
    };
    field(name, (all > 0).then_some(list))
}

fn metadata(metadata: &Metadata) -> Markup {
    lines("Metadata", metadata.iter().map(|(key, value)| mask::secrets(&format!("{key}: {value}"))), usize::MAX)
}

/// A count, and the first of the names that is known.
pub fn quantity(count: Option<i64>, names: [&Option<String>; 2]) -> String {
    let name = names.into_iter().flatten().next().map_or("an item", String::as_str);
    count.map_or(name.to_owned(), |count| format!("{count} × {name}"))
}

fn order(it: &Order) -> Markup {
    let amount = |minor| money::amount(minor, it.currency.as_deref());
    let items = it.line_items.as_deref().unwrap_or_default().iter();
    html! {
        (linked("Reference", &it.reference))
        (linked("E-mail", &it.email))
        (linked("Customer", &it.customer))
        @if it.session.as_ref() != Some(&it.id) { (linked("Session", &it.session)) }
        (linked("Subscription", &it.subscription))
        (field("Refunded", amount(Some(it.amount_refunded).filter(|&refunded| refunded > 0))))
        (field("Disputed", it.disputed.then_some("yes")))
        (lines("Items", items.map(|item| quantity(item.quantity, [&item.description, &item.price])), LINES_SHOWN))
        (metadata(&it.metadata))
    }
}

fn subscription(it: &Subscription) -> Markup {
    let items = it.items.iter().map(|item| quantity(item.quantity, [&item.lookup_key, &item.price]));
    html! {
        (linked("Reference", &it.reference))
        (field("Customer", Some(term(&it.customer))))
        (lines("Items", items, LINES_SHOWN))
        (dated("Trial ends", it.trial_ends_at))
        (dated("Period ends", it.period_end))
        (field("Paused", it.paused.then_some("yes")))
        (dated("Ends", it.ends_at))
        (field("Canceled for", it.cancel_reason.as_ref().map(|reason| reason.replace('_', " "))))
        (metadata(&it.metadata))
    }
}

fn access(it: &Access) -> Markup {
    html! {
        (linked("Reference", &it.reference))
        (field("Granted", Some(if it.active { "yes" } else { "no" })))
        @if it.customers.len() > 1 { (lines("Customers", it.customers.iter().cloned(), LINES_SHOWN)) }
        (lines("Products", it.products.iter().cloned(), LINES_SHOWN))
        (entitlements(it, None))
    }
}

/// What someone may use, and for how long.
pub fn entitlements(it: &Access, since: Option<Timestamp>) -> Markup {
    let list = |name: &str, values: &[String]| field(name, Some(values.join(", ")).filter(|text| !text.is_empty()));
    let seats = it.items.iter().map(|item| quantity(item.quantity, [&item.lookup_key, &item.price]));
    html! {
        (list("Plans", &it.plans))
        (lines("Seats", seats, usize::MAX))
        (list("Features", &it.features))
        (lines("Limits", it.limits.iter().map(|(name, limit)| format!("{name}: {limit}")), usize::MAX))
        (field("Credits", it.plan.as_ref().map(|_| words::number(it.credits.unsigned_abs()))))
        (dated("Access since", since))
        (dated("Trial ends", it.trial_ends_at))
        (dated("Renews", it.renews_at))
        (field("Until", it.ends_at.map(words::moment).or_else(|| it.active.then(|| "no end is set".to_owned()))))
    }
}

pub fn period(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<String> {
    let start = words::day(start?);
    Some(end.map_or(format!("from {start}"), |end| format!("{start} to {}", words::day(end))))
}

pub fn credits(it: &Allowance) -> String {
    words::count(it.credits.unsigned_abs(), "credit", "credits")
}

pub fn activity(it: &Allowance) -> &'static str {
    if it.active { "active" } else { "inactive" }
}

fn invoice(it: &Invoice) -> Markup {
    let amount = |minor| money::amount(minor, it.currency.as_deref());
    let items = it.lines.iter().map(|line| {
        let what = quantity(line.quantity, [&line.price, &line.product]);
        let prorated = if line.proration { ", prorated" } else { "" };
        format!("{what}{prorated} {}", amount(line.amount).unwrap_or_default())
    });
    html! {
        (linked("Reference", &it.reference))
        (linked("E-mail", &it.email))
        (linked("Subscription", &it.subscription))
        (field("Reason", it.billing_reason.as_ref()))
        (field("Period", period(it.period_start, it.period_end)))
        (lines("Lines", items, LINES_SHOWN))
        (field("Refunded", amount(Some(it.amount_refunded).filter(|&refunded| refunded > 0))))
        (field("Disputed", it.disputed.then_some("yes")))
        (field("Tries", Some(it.attempt_count).filter(|&tries| tries > 1)))
        (dated("Next try", it.next_attempt_at))
        (metadata(&it.metadata))
    }
}

fn allowance(it: &Allowance) -> Markup {
    html! {
        (linked("Reference", &it.reference))
        (field("Plan", Some(&it.plan)))
        (dated("Begins", it.period_start))
        (dated("Ends", it.period_end))
        (linked("Subscription", &it.subscription))
        (linked("Order", &it.order))
    }
}

/// What a refund or a dispute is of.
fn payment(ids: [&Option<String>; 4]) -> Markup {
    html! { @for (name, id) in ["Reference", "Order", "Invoice", "Charge"].into_iter().zip(ids) { (linked(name, id)) } }
}

fn dispute(it: &Dispute, now: Timestamp) -> Markup {
    html! {
        (field("Reason", it.reason.as_ref().map(|reason| reason.replace('_', " "))))
        (field("Respond by", it.due_by.filter(|_| it.status.needs_response()).map(|at| show::when(at, now))))
        (payment([&it.reference, &it.order, &it.invoice, &it.charge]))
    }
}

/// What a fact says that its type doesn't.
pub fn summary(fact: &FactRecord) -> String {
    let data = &fact.data;
    let is_allowance = fact.kind == "allowance.changed";
    let [yes, no] = if is_allowance { ["active", "inactive"] } else { ["has access", "has no access"] };
    let access = data["active"].as_bool().map(|active| if active { yes } else { no });
    let credits = data["credits"].as_u64().filter(|_| is_allowance).map(|it| words::count(it, "credit", "credits"));
    let status = data["status"].as_str().filter(|status| !fact.kind.ends_with(status));
    let status = status.filter(|status| access.is_none() || !matches!(*status, "active" | "inactive"));
    let states = [access, status, data["error"]["code"].as_str(), data["fraud_type"].as_str()];
    let parts = money::amount(data["amount"].as_i64(), data["currency"].as_str())
        .into_iter()
        .chain(credits)
        .chain(states.into_iter().flatten().map(|state| state.replace('_', " ")))
        .chain(data["reference"].as_str().map(str::to_owned));
    parts.collect::<Vec<_>>().join(" · ")
}
