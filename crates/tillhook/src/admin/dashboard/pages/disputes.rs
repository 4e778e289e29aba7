//! Disputes, the most urgent first.

use jiff::SignedDuration;
use maud::{Markup, html};
use serde::Deserialize;
use tillhook_core::ledger::Scope;

use super::list::{rows, select, table, tabs};
use crate::{
    admin::dashboard::{
        context::PageContext,
        error::{PageError, PageResult},
        forms::Fields,
        layout::{NavItem, Refresh},
        show::{self, Tone, badge, money, term, words},
    },
    engine::dashboard::DisputeGroup,
    query::{Dispute, MessageFilter, Paging},
};

const TABS: [(&str, &str); 3] = [("", "Need a response"), ("under_review", "Under review"), ("all", "All")];
const HEADINGS: [&str; 6] = ["Amount", "Respond by", "Status", "Reason", "Dispute", "In Stripe"];
/// As for the fact `dispute.due_soon`.
const SOON: SignedDuration = SignedDuration::from_hours(72);
/// The overview has room for this many.
const MOST_URGENT: u32 = 3;

#[derive(Deserialize)]
pub struct DisputeForm {
    #[serde(default)]
    only: String,
    source: Option<String>,
    account: Option<String>,
}

pub async fn list(ctx: PageContext, Fields(form): Fields<DisputeForm>, Fields(paging): Fields<Paging>) -> PageResult {
    let DisputeForm { only, source, account } = form;
    let (group, nothing) = match only.as_str() {
        "" => (DisputeGroup::NeedResponse, "No dispute needs a response"),
        "under_review" => (DisputeGroup::UnderReview, "No dispute is under review"),
        _ => (DisputeGroup::All, "No disputes"),
    };
    let filter = MessageFilter { source, account, ..MessageFilter::default() };
    let page = ctx.engine.all_disputes(group, filter.clone(), paging).await?;
    let is_filtered = filter != MessageFilter::default();
    let nothing = html! {
        h2 { (nothing) @if is_filtered { " under this filter" } }
        p { "They appear here if Stripe's endpoint sends the " code { "charge.dispute.*" } " events." }
    };
    let has_connect = page.data.iter().any(|(scope, _)| scope.account.is_some());
    let content = html! {
        div.heading { h1 { "Disputes" } (tabs(&ctx, "only", &only, TABS)) }
        @if ctx.has_several_sources() || has_connect || is_filtered {
            div.heading.tools { form.filters action="disputes" {
                input type="hidden" name="only" value=(only);
                (select(&ctx, "Source", "source", ctx.settings.sources.iter().map(|source| source.name.as_str())))
                label { "Account" input name="account" value=[&filter.account] placeholder="acct_… or self"; }
                button { "Filter" }
            } }
        }
        (table(&ctx, &page, &HEADINGS, nothing, |one| row(one, &ctx)))
    };
    ctx.page(NavItem::Disputes, "Disputes", Refresh::Never, content)
}

/// The next deadlines, or nothing if there are none.
pub async fn most_urgent(ctx: &PageContext) -> Result<Markup, PageError> {
    let paging = Paging { limit: Some(MOST_URGENT), cursor: None };
    let due = ctx.engine.all_disputes(DisputeGroup::NeedResponse, MessageFilter::default(), paging).await?;
    Ok(html! {
        @if !due.data.is_empty() {
            div.heading { h2 { "Disputes due next" } a href="disputes" { "All disputes" } }
            (rows(&HEADINGS, &due.data, "", |one| row(one, ctx)))
        }
    })
}

fn row((scope, dispute): &(Scope, Dispute), ctx: &PageContext) -> Markup {
    let mut in_stripe = url::Url::parse("https://dashboard.stripe.com/").ok();
    if let Some(mut path) = in_stripe.as_mut().and_then(|url| url.path_segments_mut().ok()) {
        path.clear()
            .extend(&scope.account)
            .extend((!scope.livemode).then_some("test"))
            .extend(["disputes", &dispute.id]);
    }
    html! {
        td.lead {
            strong.amount { (money::amount(dispute.amount, dispute.currency.as_deref()).unwrap_or_default()) }
            span.detail { (show::scope(scope, ctx.has_several_sources())) }
        }
        td {
            @if let Some(due) = dispute.due_by.filter(|_| dispute.status.needs_response()) {
                @let tone = if due.duration_since(ctx.now) < SOON { Tone::Bad } else { Tone::Quiet };
                (badge(tone, &words::relative(due, ctx.now))) " " time datetime=(due) { (words::moment(due)) }
            }
        }
        td { (show::state(dispute.status.as_str())) }
        td { (dispute.reason.as_deref().unwrap_or_default().replace('_', " ")) }
        td { (term(&dispute.id)) @if let Some(reference) = &dispute.reference { span.detail { (term(reference)) } } }
        td.end {
            a href=[in_stripe] rel="noreferrer" {
                @if dispute.status.needs_response() { "Respond ↗" } @else { "Open ↗" }
            }
        }
    }
}
