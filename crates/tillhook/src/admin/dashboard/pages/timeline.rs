//! The result of a search: a verdict on each purchase, what the ledger says, and all that happened.

use maud::{Markup, html};
use serde::Deserialize;

use super::{deliveries, objects, user};
use crate::{
    DeliveryState, Rejection,
    admin::dashboard::{
        context::PageContext,
        diagnosis::{self, Buyer, Verdict},
        error::{PageError, PageResult},
        forms::Fields,
        layout::{NavItem, Refresh},
        show::{self, Finding, Tone, badge, link, message_link, term, words},
        sync_panel,
    },
    query::{LedgerEntry, LedgerObject, Subject, Timeline, TimelineEntry},
};

/// Past this many verdicts, those that need no attention are folded away.
const UNFOLDED_VERDICTS: usize = 4;
/// The entries before these are folded away.
const UNFOLDED: usize = 25;
/// Enough for a purchase or a signup, and what followed from it.
const UNFOLDED_OBJECTS: usize = 5;

#[derive(Deserialize)]
pub struct SearchForm {
    q: String,
    source: Option<String>,
}

pub async fn page(ctx: PageContext, query: Result<Fields<SearchForm>, PageError>) -> PageResult {
    let Ok(Fields(SearchForm { q, source })) = query else {
        let content = html! {
            div.card.empty { h1 { "Search" } p { "Type an id, a reference or an e-mail address into the box above." } }
        };
        return ctx.page(NavItem::Search, "Search", Refresh::Never, content);
    };
    // An event can be found by more than its id only once it is applied.
    let is_applying = ctx.status.unapplied > 0;
    // A client secret, as in a return URL, begins with the id of its object.
    let query = if show::mask::by_shape(&q) == q { &q } else { q.split("_secret_").next().unwrap_or_default() };
    // Read first, so that a sync that ends during the search still has the page updated.
    let sync_panel = sync_panel::read(&ctx).await?;
    let timeline = ctx.engine.search(source.as_deref(), query).await?;
    if timeline.entries.is_empty() && timeline.objects.is_empty() {
        let content = html! { (nothing_found(query, &ctx)) (sync_panel.markup) };
        let refresh = Refresh::while_waiting(sync_panel.is_running || is_applying);
        return ctx.page(NavItem::Search, query, refresh, content);
    }
    let buyers = diagnosis::buyers(&timeline, &ctx).await?;
    let leftovers = diagnosis::leftovers(&timeline, &buyers, &ctx).await?;
    let mut verdicts: Vec<_> = buyers.iter().map(|buyer| diagnosis::verdicts(buyer, &ctx)).collect();
    let mut deliveries = timeline.entries.iter().flat_map(|entry| &entry.deliveries);
    let is_moving = sync_panel.is_running
        || deliveries.any(|one| one.delivery.state == DeliveryState::Waiting)
        || verdicts.iter().flatten().chain(&leftovers).flat_map(|it| &it.findings).any(|it| it.tone == Tone::Busy);
    let content = html! {
        div.heading { h1 { (timeline.matched) } }
        @if buyers.len() > 1 {
            p.note.warn { "This leads to " (buyers.len()) " different buyers. Choose one to see their timeline." }
            @for (buyer, verdicts) in buyers.iter().zip(verdicts) {
                (buyer_heading(buyer, &ctx)) (about_buyer(Some(buyer), verdicts))
            }
            @if let Some(leftovers) = leftovers { h2 { "Of any of them" } (leftovers.render()) }
        } @else {
            (about_buyer(buyers.first(), with_leftovers(verdicts.pop().unwrap_or_default(), leftovers)))
            (details(&timeline, buyers.first(), &sync_panel.markup, &ctx))
        }
    };
    ctx.page(NavItem::Search, query, Refresh::while_waiting(is_moving), content)
}

fn with_leftovers(mut verdicts: Vec<Verdict>, leftovers: Option<Verdict>) -> Vec<Verdict> {
    if let Some(leftovers) = leftovers {
        let at = verdicts.iter().position(|it| !it.is_named && (leftovers.is_named || !it.needs_attention()));
        verdicts.insert(at.unwrap_or(verdicts.len()), leftovers);
    }
    verdicts
}

fn buyer_heading(buyer: &Buyer, ctx: &PageContext) -> Markup {
    let first = buyer.purchases.first();
    let id = first.map(|purchase| purchase.owner.customer.as_ref().unwrap_or(&purchase.id));
    let name = buyer.purchases.iter().find_map(|purchase| purchase.owner.email.as_ref()).or(id);
    html! {
        div.heading {
            h2 { (name.map_or("A user", String::as_str)) " " (show::scope(&buyer.scope, ctx.has_several_sources())) }
            @if let Some(id) = id {
                a href=(link("search", &[("q", id), ("source", &buyer.scope.source)])) { "Their timeline" }
            }
        }
    }
}

fn about_buyer(buyer: Option<&Buyer>, verdicts: Vec<Verdict>) -> Markup {
    let has_named = verdicts.iter().any(|verdict| verdict.is_named);
    let is_shown = |(at, verdict): &(usize, Verdict)| {
        verdict.needs_attention() || (verdict.is_named || !has_named) && *at < UNFOLDED_VERDICTS
    };
    let (shown, folded): (Vec<_>, Vec<_>) = verdicts.into_iter().enumerate().partition(is_shown);
    let user = buyer.and_then(|buyer| Some(user::summary(&buyer.scope, buyer.user.as_ref()?)));
    html! {
        @if let Some(user) = &user { (user) }
        @for (_, verdict) in &shown { (verdict.render()) }
        @if !folded.is_empty() {
            details.stack {
                summary {
                    (words::count(folded.len() as u64, "more purchase needs", "more purchases need")) " no attention"
                }
                @for (_, verdict) in &folded { (verdict.render()) }
            }
        }
        @if shown.is_empty() && user.is_none() {
            (Finding::new(Tone::Quiet, "Nothing is stuck", "No order, subscription or invoice is known for this."))
        }
    }
}

fn details(timeline: &Timeline, buyer: Option<&Buyer>, sync_panel: &Markup, ctx: &PageContext) -> Markup {
    let (earlier, latest) = timeline.entries.split_at(timeline.entries.len().saturating_sub(UNFOLDED));
    // A customer's access includes that of their other users.
    let user = buyer.and_then(|buyer| buyer.user.as_ref());
    let is_theirs = |entry: &&LedgerEntry| match &entry.object {
        LedgerObject::Access(access) => user.is_none_or(|user| user == access),
        _ => true,
    };
    let objects: Vec<_> = timeline.objects.iter().filter(is_theirs).collect();
    let (nearest, further) = objects.split_at(objects.len().min(UNFOLDED_OBJECTS));
    html! {
        div.columns {
            section.stack {
                h2 { "Timeline" }
                div.card {
                    @if timeline.truncated {
                        p.note.idle {
                            "Only the nearest and latest are shown. Search for one order's or invoice's id to see \
                            all of it."
                        }
                    }
                    @if !earlier.is_empty() {
                        details { summary { (earlier.len()) " earlier" } (entries(earlier, ctx)) }
                    }
                    @if latest.is_empty() {
                        p.quiet { "No event is stored for this. It was imported from Stripe, or erased." }
                    }
                    (entries(latest, ctx))
                }
                (sync_panel)
            }
            section.stack {
                h2 { "In the ledger now" }
                @for entry in nearest { (objects::card(entry, ctx)) }
                @if !further.is_empty() {
                    details.stack {
                        summary { (further.len()) " more" } @for entry in further { (objects::card(entry, ctx)) }
                    }
                }
                @if nearest.is_empty() { p.card.quiet { "No order, subscription, invoice, refund or dispute." } }
            }
        }
    }
}

fn entries(entries: &[TimelineEntry], ctx: &PageContext) -> Markup {
    html! {
        @for day in entries.chunk_by(|one, next| words::day(one.at) == words::day(next.at)) {
            h3.day { @if let Some(first) = day.first() { (words::day(first.at)) } }
            ol.timeline { @for one in day { (entry(one, ctx)) } }
        }
    }
}

fn entry(entry: &TimelineEntry, ctx: &PageContext) -> Markup {
    let worst = entry.deliveries.iter().map(|one| Tone::of(one.delivery.state.as_str())).max().unwrap_or(Tone::Quiet);
    html! {
        li class=(worst.class()) {
            (show::clock(entry.at))
            div {
                @match &entry.subject {
                    Subject::Event(event) => p {
                        a.kind href=(message_link(&event.source, &event.id)) { (event.kind) } " "
                        span.tag { "event" } " " (super::events::badges(event, ctx))
                        @if let Some(object) = &event.object { span.detail { (term(object)) } }
                    },
                    Subject::Fact(fact) => p {
                        a.kind href=(message_link(&fact.source, &fact.id)) { (fact.kind) } " "
                        span.tag.fact { "fact" }
                        span.detail { (objects::summary(fact)) }
                    },
                }
                (deliveries::lines(&entry.deliveries, ctx))
            }
        }
    }
}

fn nothing_found(query: &str, ctx: &PageContext) -> Markup {
    let rejections = ctx.engine.rejections();
    // Requests with no signature come from scanners, not from Stripe.
    let could_be_stripes = |rejection: &&Rejection| rejection.cause != "missing_signature";
    html! {
        div.heading { h1 { (query) } }
        @let text = "No stored event, fact or ledger object has this id, reference or e-mail address.";
        (Finding::new(Tone::Warn, "Nothing about this has reached tillhook", text))
        @if let Some(latest) = rejections.iter().find(could_be_stripes) {
            @let text = html! { "The latest was " (show::ago(latest.at, ctx.now)) ". " (show::prose(&latest.detail)) };
            @let finding = Finding::new(Tone::Bad, "Its event may have been rejected", text);
            (finding.with_link("See the rejections", "rejections"))
        }
        section.card.steps {
            h2 { "What to try" }
            ol {
                li {
                    "Give the whole value, or another one: the payment's " code { "pi_…" }
                    " id, or the address used at Checkout."
                }
                li {
                    "Check the account and the mode. This server has "
                    @for source in &ctx.settings.sources {
                        @let mode = if source.is_live() { "live" } else { "test" };
                        (badge(Tone::Quiet, &format!("{} in {mode} mode", source.name))) " "
                    }
                }
                @if user::grantable(ctx).next().is_some() {
                    li {
                        "If it is a user who has bought nothing, you can grant them a plan: "
                        @for source in &ctx.settings.sources {
                            @let page = link("user", &[("id", query), ("source", &source.name)]);
                            a href=(page) { "their page at " (source.name) } " "
                        }
                    }
                }
                @let unapplied = ctx.status.unapplied;
                @if unapplied > 0 {
                    li {
                        "Wait a moment. " (words::count(unapplied, "event is", "events are"))
                        " stored and not yet in the ledger, and until then only an " code { "evt_…" } " id finds one."
                    }
                }
            }
        }
    }
}
