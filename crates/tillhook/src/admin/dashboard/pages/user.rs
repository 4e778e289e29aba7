//! One user: what they have, why, since and until when, and what they paid.

use std::time::Duration;

use axum::extract::RawForm;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;
use tillhook_core::{
    fact::Allowance,
    ledger::{self, Plan, PlanTerm},
};

use super::{
    list::rows,
    objects::{self, period, quantity},
};
use crate::{
    GrantFilter, GrantOptions,
    admin::dashboard::{
        context::PageContext,
        diagnosis::{self, Purchase, Subscribed, What},
        error::{PageError, PageResult},
        flash::{Done, Flash},
        forms::Fields,
        layout::{NavItem, Refresh},
        show::{self, Tone, badge, field, link, money, term, words},
    },
    query::{Access, Grant, Invoice, LedgerFilter, LedgerObject, Order, Paging, Scope},
};

/// A grant whose end is within this of the one that is asked for comes from the same form, sent twice.
const SAME_GRANT: SignedDuration = SignedDuration::from_mins(1);
const DAY_SECONDS: u64 = 86_400;
/// Two years of monthly allowances.
const ALLOWANCES_SHOWN: u32 = 24;

#[derive(Deserialize)]
pub struct UserId {
    id: String,
}

/// The parameters that name a user.
fn naming<'a>(id: &'a str, scope: &'a ledger::Scope) -> [(&'a str, &'a str); 3] {
    [("id", id), ("source", &scope.source), ("account", scope.account.as_deref().unwrap_or_default())]
}

/// The line above the verdicts of a search for a user.
pub fn summary(scope: &ledger::Scope, access: &Access) -> Markup {
    let id = access.reference.as_deref().unwrap_or_default();
    html! {
        div.card.heading.user {
            p { "The user " b { (id) } " " (standing(access)) }
            a href=(link("user", &naming(id, scope))) { "Plan, credits and invoices" }
        }
    }
}

fn standing(access: &Access) -> Markup {
    html! {
        @if access.active { (badge(Tone::of(access.status.as_str()), "has access")) }
        @else { (badge(Tone::Quiet, "has no access")) }
        @if let Some(plan) = &access.plan { " " (badge(Tone::Quiet, plan)) }
    }
}

/// One reason for having access, or for having had it.
struct Holding {
    what: Markup,
    gives: String,
    is_held: bool,
    /// The word before its start. A subscription's start is not that of its present plan.
    began: &'static str,
    since: Option<Timestamp>,
    until: Option<String>,
    remark: Markup,
}

pub async fn page(
    ctx: PageContext,
    Fields(UserId { id }): Fields<UserId>,
    Fields(mut scope): Fields<Scope>,
) -> PageResult {
    let live_first = ctx.settings.sources.iter().min_by_key(|source| !source.is_live());
    scope.source = scope.source.or(live_first.map(|source| source.name.clone()));
    let resolved = scope.resolve(&ctx.settings)?;
    let access = ctx.engine.access(&scope, &id).await?.unwrap_or_default();
    let filter = GrantFilter { reference: Some(id.clone()), ..GrantFilter::default() };
    let grants = ctx.engine.grants(&scope, &filter, Paging::default()).await?.data;
    let mut allowances = Vec::new();
    for status in ["active", "inactive"] {
        let filter = LedgerFilter { reference: Some(id.clone()), status: Some(status.into()), ..Default::default() };
        let paging = Paging { limit: Some(ALLOWANCES_SHOWN), cursor: None };
        allowances.extend(ctx.engine.allowances(&scope, &filter, paging).await?.data);
    }
    let timeline = ctx.engine.search(Some(&resolved.source), &id).await?;
    let buyers = diagnosis::buyers(&timeline, &ctx).await?;
    let purchases = buyers.iter().flat_map(|buyer| &buyer.purchases);
    let purchases: Vec<_> =
        purchases.filter(|it| it.scope == resolved && it.owner.user.as_ref() == Some(&id)).collect();

    let mut holdings: Vec<_> = purchases.iter().flat_map(|purchase| holdings(purchase, &ctx)).collect();
    holdings.extend(grants.iter().map(|grant| granted(grant, &resolved, &ctx)));
    holdings.sort_by_key(|holding| std::cmp::Reverse((holding.is_held, holding.since)));
    let since = holdings.iter().filter(|holding| holding.is_held).filter_map(|holding| holding.since).min();
    let invoices = purchases.iter().flat_map(|purchase| match &purchase.what {
        What::Subscription(it) => it.invoices.as_slice(),
        _ => &[],
    });
    let returns = purchases.iter().flat_map(|purchase| &purchase.parts).filter_map(return_row);
    let status = Some(access.status.as_str()).filter(|status| !status.is_empty()).unwrap_or("unknown");
    let nothing = "No subscription, order or grant is theirs. The timeline shows any that moved to another user.";
    let content = html! {
        div.heading {
            h1 { (id) " " (standing(&access)) " " (show::scope(&resolved, ctx.has_several_sources())) }
            a.button href=(link("search", &[("q", &id), ("source", &resolved.source)])) { "Timeline" }
        }
        div.grid {
            section.card.object {
                h3 { "Now" }
                dl { (field("Status", Some(show::state(status)))) (objects::entitlements(&access, since)) }
            }
            (grant_form(&id, &resolved, &ctx))
        }
        h2 { "Why" }
        (rows(&["From", "Gives", "When", ""], &holdings, nothing, holding_row))
        @if !allowances.is_empty() {
            h2 { "Allowances " span.quiet { "the latest" } }
            (rows(&["Credits", "Plan", "Period", "Status", "From"], &allowances, "", allowance_row))
        }
        h2 { "Invoices " span.quiet { "the latest" } }
        (rows(&["Invoice", "Period", "Amount", "Status", ""], invoices, "None.", invoice_row))
        h2 { "Money that went back " span.quiet { "the latest" } }
        (rows(&["What", "Amount", "Status", "Of"], returns, "None.", |row| row))
    };
    ctx.page(NavItem::Search, &id, Refresh::Never, content)
}

fn holdings(purchase: &Purchase, ctx: &PageContext) -> Vec<Holding> {
    match &purchase.what {
        What::Subscription(it) => vec![subscribed(purchase, it, ctx)],
        What::Order(it, payment) => payment.terms.iter().map(|term| ordered(it, term, ctx)).collect(),
        What::Invoice(_) | What::Payment(_) => Vec::new(),
    }
}

fn subscribed(purchase: &Purchase, it: &Subscribed, ctx: &PageContext) -> Holding {
    let rules = &ctx.settings.rules;
    let subscription = it.state.as_ref().map(|(subscription, _)| subscription);
    let items = subscription.into_iter().flat_map(|it| &it.items).map(|item| {
        let plan = rules.plans.of(item.price.as_deref(), item.lookup_key.as_deref(), item.product.as_deref());
        let name = plan.map(|plan| plan.name.clone()).or_else(|| item.lookup_key.clone());
        quantity(item.quantity, [&name, &item.price])
    });
    let renews = subscription.and_then(|it| it.period_end).filter(|_| it.grants());
    let renews =
        renews.map(|at| format!("{} {}", if at > ctx.now { "renews" } else { "was to renew" }, words::day(at)));
    Holding {
        what: html! { b { "Subscription" } span.detail { (term(&purchase.id)) } },
        gives: items.collect::<Vec<_>>().join(", "),
        is_held: it.grants(),
        began: "subscribed",
        since: it.state.as_ref().and_then(|(_, details)| details.began_at),
        until: subscription.and_then(|it| it.ends_at).map(|end| until(Some(end))).or(renews),
        remark: match diagnosis::of_subscription(purchase, it, ctx) {
            Some(finding) => html! { b class={ "outcome " (finding.tone.class()) } { (finding.title) } (finding.text) },
            None => show::state(subscription.map_or("", |it| it.status.as_str())),
        },
    }
}

fn ordered(order: &Order, bought: &PlanTerm, ctx: &PageContext) -> Holding {
    let has_run_out = bought.ends_at.is_some_and(|end| end <= ctx.now);
    Holding {
        what: html! { b { "Order" } span.detail { (term(&order.id)) } },
        gives: format!("{} × {}", bought.quantity, bought.plan),
        is_held: !bought.is_pack && !bought.is_taken_back && !has_run_out,
        began: "from",
        since: bought.starts_at,
        until: (!bought.is_taken_back).then(|| until(bought.ends_at)),
        remark: html! {
            @if bought.is_taken_back { "Ended by a " (if order.disputed { "dispute." } else { "refund." }) }
            @else if has_run_out { "It has run out." }
            @else if bought.is_pack { "It gives only credits." }
            @else { (show::state("paid")) }
        },
    }
}

fn granted(grant: &Grant, scope: &ledger::Scope, ctx: &PageContext) -> Holding {
    let fields = [&naming(&grant.reference, scope)[..], &[("plan", grant.plan.as_str())]].concat();
    Holding {
        what: html! { b { "Grant" } span.detail { "by hand" } },
        gives: grant.plan.clone(),
        is_held: grant.active && !grant.pack,
        began: "from",
        since: Some(grant.starts_at),
        until: Some(until(grant.ends_at)),
        remark: html! { div.heading {
            p { @if !grant.active { "It has run out, or was revoked. " } (grant.note.as_deref().unwrap_or_default()) }
            @if grant.active { (ctx.button("Revoke", "revoke", &fields)) }
        } },
    }
}

fn until(end: Option<Timestamp>) -> String {
    end.map_or("for good".to_owned(), |end| format!("until {}", words::day(end)))
}

fn holding_row(holding: &Holding) -> Markup {
    let since = holding.since.map(|at| format!("{} {}", holding.began, words::day(at)));
    let when: Vec<_> = since.into_iter().chain(holding.until.clone()).collect();
    html! {
        td.lead { (holding.what) }
        td { (holding.gives) }
        td { (when.join(", ")) }
        td.wide { (holding.remark) }
    }
}

fn allowance_row(it: &Allowance) -> Markup {
    html! {
        td.lead { strong { (objects::credits(it)) } }
        td { (it.plan) }
        td { (period(it.period_start, it.period_end).unwrap_or_default()) }
        td { (show::state(objects::activity(it))) }
        td.wide { @match it.subscription.as_ref().or(it.order.as_ref()) { Some(id) => (term(id)), None => "a grant" } }
    }
}

fn invoice_row(it: &Invoice) -> Markup {
    let amount = |minor| money::amount(minor, it.currency.as_deref()).unwrap_or_default();
    html! {
        td.lead { (term(&it.id)) }
        td { (period(it.period_start, it.period_end).unwrap_or_default()) }
        td.amount { (amount(it.amount)) }
        td { (show::state(it.status.as_str())) }
        td.wide {
            @if it.amount_refunded > 0 { (amount(Some(it.amount_refunded))) " was refunded. " }
            @if it.disputed { "It is disputed. " }
            @if let Some(next) = it.next_attempt_at { "Stripe tries to collect it on " (words::day(next)) "." }
        }
    }
}

fn return_row(object: &LedgerObject) -> Option<Markup> {
    let (noun, id, amount, currency, status, of) = match object {
        LedgerObject::Refund(it) => {
            ("Refund", &it.id, it.amount, &it.currency, it.status.as_str(), [&it.order, &it.invoice])
        }
        LedgerObject::Dispute(it) => {
            ("Dispute", &it.id, it.amount, &it.currency, it.status.as_str(), [&it.order, &it.invoice])
        }
        _ => return None,
    };
    Some(html! {
        td.lead { b { (noun) } span.detail { (term(id)) } }
        td.amount { (money::amount(amount, currency.as_deref()).unwrap_or_default()) }
        td { (show::state(status)) }
        td.wide { @if let Some(id) = of.into_iter().flatten().next() { (term(id)) } }
    })
}

/// The plans that can be given by hand.
pub fn grantable(ctx: &PageContext) -> impl Iterator<Item = &Plan> {
    ctx.settings.rules.plans.iter().filter(|plan| !plan.default)
}

fn grant_form(id: &str, scope: &ledger::Scope, ctx: &PageContext) -> Markup {
    let here = ctx.here();
    let action = link("grant", &[&naming(id, scope)[..], &[("back", here.as_str())]].concat());
    html! {
        @if grantable(ctx).next().is_some() {
            form.card.grant method="post" action=(action) {
                h3 { "Grant a plan" }
                label { "Plan" select name="plan" { @for plan in grantable(ctx) { option { (plan.name) } } } }
                label { "For how many days" input type="number" name="days" min="1" placeholder="for good"; }
                label { "Why" input name="note" maxlength="500"; }
                button.primary { "Grant" }
            }
        }
    }
}

pub async fn grant(
    ctx: PageContext,
    Fields(UserId { id }): Fields<UserId>,
    Fields(scope): Fields<Scope>,
    RawForm(form): RawForm,
) -> PageResult {
    let value = |name: &str| {
        let found = url::form_urlencoded::parse(&form).find(|(key, _)| key == name);
        found.map(|(_, value)| value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    let plan = value("plan").unwrap_or_default();
    let wrong = |_| PageError::new(StatusCode::BAD_REQUEST, "Give up to 65,535 whole days, or none for good.");
    let days = value("days").map(|days| days.parse::<u16>()).transpose().map_err(wrong)?;
    let lasts = days.map(|days| Duration::from_secs(u64::from(days) * DAY_SECONDS));
    let options = GrantOptions { lasts, note: value("note") };

    let end = lasts.and_then(|lasts| ctx.now.checked_add(lasts).ok());
    let before = running(&ctx, &scope, &id, &plan).await?;
    let is_repeat = before.as_ref().is_some_and(|grant| {
        let has_same_end = match grant.ends_at.zip(end) {
            Some((known, asked)) => known.duration_since(asked).abs() < SAME_GRANT,
            None => grant.ends_at == end,
        };
        has_same_end && (options.note.is_none() || options.note == grant.note)
    });
    if is_repeat {
        return Flash::counting(Done::Granted, 0, 0).show_on(&ctx.back());
    }
    let grant = ctx.engine.grant(&scope, &id, &plan, options).await?;
    let end = |grant: &Grant| grant.ends_at.unwrap_or(Timestamp::MAX);
    let done = match before {
        _ if grant.pack => Done::Credited,
        Some(before) if !before.pack && end(&grant) < end(&before) => Done::Shortened,
        _ => Done::Granted,
    };
    Flash::of(done).show_on(&ctx.back())
}

async fn running(ctx: &PageContext, scope: &Scope, id: &str, plan: &str) -> Result<Option<Grant>, PageError> {
    let filter = GrantFilter { reference: Some(id.to_owned()), active: Some(true) };
    Ok(ctx.engine.grants(scope, &filter, Paging::default()).await?.data.into_iter().find(|grant| grant.plan == plan))
}

#[derive(Deserialize)]
pub struct PlanName {
    plan: String,
}

pub async fn revoke(
    ctx: PageContext,
    Fields(UserId { id }): Fields<UserId>,
    Fields(scope): Fields<Scope>,
    Fields(PlanName { plan }): Fields<PlanName>,
) -> PageResult {
    let is_repeat = running(&ctx, &scope, &id, &plan).await?.is_none();
    ctx.engine.revoke(&scope, &id, &plan).await?;
    Flash::of(Done::Revoked).unless(is_repeat).show_on(&ctx.back())
}
