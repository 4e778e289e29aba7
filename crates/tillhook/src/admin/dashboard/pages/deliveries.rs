//! Deliveries: the list, and one with the app's reply to each attempt.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use super::list::{filters, select, table, tabs};
use crate::{
    DeliveryState,
    admin::dashboard::{
        actions::{dismiss_button, retry_button},
        context::PageContext,
        diagnosis::{about_deliveries, about_outdated, send_button},
        error::{PageError, PageResult},
        forms::{DeliveryId, Fields, FilterForm},
        layout::{NavItem, Refresh},
        show::{
            self, Finding, Tone, ago, badge, delivery_link, excerpt, field, link, mask, message_link, term, when, words,
        },
    },
    engine::dashboard::Tracked,
    query::{Attempt, Delivery, DeliveryHistory, Paging, Subject},
};

const TABS: [(&str, &str); 6] = [
    ("all", "All"),
    ("dead", "Dead"),
    ("waiting", "Waiting"),
    ("done", "Done"),
    ("skipped", "Skipped"),
    ("dismissed", "Dismissed"),
];

pub async fn list(
    ctx: PageContext,
    Fields(mut form): Fields<FilterForm>,
    Fields(paging): Fields<Paging>,
) -> PageResult {
    // Without a filter, the list opens on the dead deliveries if there are any.
    let is_plain = form.pairs().is_empty() && paging.cursor.is_none();
    if is_plain && ctx.status.deliveries.dead > 0 {
        return Ok(Redirect::to("deliveries?state=dead").into_response());
    }
    let tab = form.state.get_or_insert_with(|| "all".to_owned()).clone();
    let filter = form.deliveries()?;
    let page = ctx.engine.deliveries(&filter, paging).await?;
    let dismissed = page.data.iter().filter(|one| one.state == DeliveryState::Dismissed);
    let taken_over = ctx.engine.taken_over(dismissed.map(|one| one.id).collect()).await?;
    let retryable = page.data.iter().filter(|one| can_be_retried(one));
    let mut outdated = ctx.messages(retryable.map(|one| (one.source.as_str(), one.message.as_str())).collect()).await?;
    outdated.retain(|message| message.outdated.is_some());
    let row = |delivery: &Delivery| row(delivery, &taken_over, &outdated, &ctx);
    let offers: &[_] = match filter.state.filter(|_| !page.data.is_empty() || page.next.is_some()) {
        Some(DeliveryState::Dead) => &[("retry", "Retry all…"), ("dismiss", "Dismiss all…")],
        Some(DeliveryState::Waiting | DeliveryState::Dismissed) => &[("retry", "Retry all…")],
        _ => &[],
    };
    let nothing = html! {
        h2 { "No " @if tab != "all" { (tab) " " } "deliveries" @if form.pairs().len() > 1 { " match" } }
        @if tab == "dead" { p { "A delivery ends up here when tillhook has given up trying it." } }
    };
    let names = ctx.destinations().iter().map(|destination| destination.name.as_str());
    let content = html! {
        div.heading { h1 { "Deliveries" } (tabs(&ctx, "state", &tab, TABS)) }
        div.heading.tools {
            (filters(&ctx, "deliveries", "state", "order.*", select(&ctx, "Destination", "destination", names)))
            div.actions {
                @for &(verb, label) in offers {
                    // It submits the filter as it is typed, even if that was never applied to the list.
                    button.primary[verb == "retry"] form="filters" formaction="bulk" name="verb" value=(verb) {
                        (label)
                    }
                }
            }
        }
        (table(&ctx, &page, &["Delivery", "To", "State", "Last attempt", ""], nothing, row))
    };
    ctx.page(NavItem::Deliveries, "Deliveries", Refresh::Never, content)
}

fn row(delivery: &Delivery, taken_over: &[i64], outdated: &[Tracked], ctx: &PageContext) -> Markup {
    let is_its = |subject: &Subject| subject.id() == delivery.message && subject.source() == delivery.source;
    html! {
        td.lead { a.kind href=(delivery_link(delivery.id)) { (delivery.kind) } span.detail { (term(&delivery.lane)) } }
        td { (delivery.destination) }
        td {
            (show::state(delivery.state.as_str()))
            @if outdated.iter().any(|it| is_its(&it.entry.subject)) { " " (badge(Tone::Warn, "out of date")) }
            span.detail { (ago(delivery.finished_at.unwrap_or(delivery.owed_at), ctx.now)) }
        }
        td.wide {
            @if let Some(attempt) = &delivery.last_attempt { (outcome(attempt)) span.quiet { " · " } }
            span.quiet { (progress(delivery, ctx)) }
            @if let Some(attempt) = &delivery.last_attempt { samp.detail.clipped { (excerpt(&attempt.reply)) } }
        }
        td.end {
            @if taken_over.contains(&delivery.id) { span.quiet { "sent again since" } }
            @else { div.actions { (buttons(delivery, ctx)) } }
        }
    }
}

fn can_be_retried(delivery: &Delivery) -> bool {
    matches!(delivery.state, DeliveryState::Dead | DeliveryState::Dismissed)
}

fn buttons(delivery: &Delivery, ctx: &PageContext) -> Markup {
    let is_retired = ctx.destination(&delivery.destination).is_none();
    html! {
        @if can_be_retried(delivery) && !is_retired { (retry_button(ctx, "Retry", &[delivery])) }
        @if delivery.state == DeliveryState::Dead { (dismiss_button(ctx, delivery)) }
    }
}

fn outcome(attempt: &Attempt) -> Markup {
    let plain = if attempt.succeeded { "accepted" } else { "failed" };
    let text = attempt.status.map_or(plain.to_owned(), |status| format!("HTTP {status}"));
    html! { b class={ "outcome " (if attempt.succeeded { "good" } else { "bad" }) } { (text) } }
}

/// What became of a delivery, in words that follow its state.
fn progress(delivery: &Delivery, ctx: &PageContext) -> Markup {
    html! {
        @if let Some(note) = &delivery.note {
            (note)
        } @else if delivery.tries == 0 {
            "not tried yet"
        } @else {
            (words::count(delivery.tries.into(), "attempt", "attempts"))
            @if let Some(due) = delivery.due_at.filter(|&due| due > ctx.now) { ", next " (ago(due, ctx.now)) }
        }
    }
}

/// The deliveries of one event or fact, each of which unfolds into its attempts.
pub fn lines(deliveries: &[DeliveryHistory], ctx: &PageContext) -> Markup {
    html! { @for one in deliveries { (line(one, later(&one.delivery, deliveries).is_none(), ctx)) } }
}

/// The latest delivery that has taken over from this one.
fn later<'a>(delivery: &Delivery, all: &'a [DeliveryHistory]) -> Option<&'a Delivery> {
    all.iter().map(|one| &one.delivery).rfind(|one| one.destination == delivery.destination && one.id > delivery.id)
}

fn line(DeliveryHistory { delivery, history }: &DeliveryHistory, is_latest: bool, ctx: &PageContext) -> Markup {
    let status = delivery.last_attempt.as_ref().and_then(|attempt| attempt.status);
    html! {
        div.delivery {
            details {
                summary {
                    (show::state(delivery.state.as_str())) " to " b { (delivery.destination) }
                    span.quiet {
                        " · "
                        (progress(delivery, ctx))
                        @if let Some(status) = status { " · HTTP\u{a0}" (status) }
                    }
                }
                ol.tries {
                    @for attempt in history {
                        li {
                            (show::clock(attempt.started_at)) " " (outcome(attempt)) " " samp { (excerpt(&attempt.reply)) }
                        }
                    }
                    li { a href=(delivery_link(delivery.id)) { "Open delivery " (delivery.id) } }
                }
            }
            @if is_latest || delivery.state == DeliveryState::Dead { div.actions { (buttons(delivery, ctx)) } }
        }
    }
}

pub async fn page(ctx: PageContext, Fields(DeliveryId { id }): Fields<DeliveryId>) -> PageResult {
    let DeliveryHistory { delivery, history } =
        ctx.engine.delivery(id).await?.ok_or_else(|| PageError::unknown("delivery"))?;
    let Delivery { destination, source, message, .. } = &delivery;
    let mut tracked = ctx.message(source, message).await?;
    tracked.entry.deliveries.retain(|one| one.delivery.destination == *destination);
    // It may have moved on between the two reads, and a page must show it in one state.
    if let Some(same) = tracked.entry.deliveries.iter_mut().find(|one| one.delivery.id == id) {
        same.delivery = delivery.clone();
    }
    let later = later(&delivery, &tracked.entry.deliveries);
    let sent_since = later.map(|later| {
        let text = html! {
            a href=(delivery_link(later.id)) { "Delivery " (later.id) } " took over from this one, and is "
            (show::state(later.state.as_str())) "."
        };
        Finding::new(Tone::Quiet, "Sent again since", text)
    });
    let findings = about_outdated(&tracked).into_iter().chain(sent_since).chain(about_deliveries([&tracked], &ctx));
    let settings = ctx.settings.destinations.iter().find(|one| one.name == *destination);
    let button = match delivery.state {
        DeliveryState::Dead | DeliveryState::Waiting => Some(dismiss_button(&ctx, &delivery)),
        state if state == DeliveryState::Dismissed || later.is_some() => None,
        _ => settings.and_then(|settings| send_button(&ctx, "Send again", &tracked, settings)),
    };
    let content = html! {
        div.heading {
            h1 { (delivery.kind) span.quiet { " to " } (destination) " " (show::state(delivery.state.as_str())) }
            div.actions {
                a.button href=(link("search", &[("q", message)])) { "Timeline" }
                @if let Some(button) = button { (button) }
            }
        }
        @for finding in findings { (finding) }
        div.columns {
            section.stack {
                h2 { "Attempts" }
                @for one in history.iter().rev() { (attempt(one, &ctx)) }
                @if history.is_empty() { p.card.quiet { "None has been made." } }
            }
            section {
                h2 { "Delivery " (id) }
                dl.card {
                    (field("Of", Some(html! { a.term href=(message_link(source, message)) { (message) } })))
                    (field("Lane", Some(term(&delivery.lane))))
                    (field("Source", ctx.has_several_sources().then_some(source)))
                    (field("Owed", Some(when(delivery.owed_at, ctx.now))))
                    (field("Due", delivery.due_at.map(|at| when(at, ctx.now))))
                    (field("Finished", delivery.finished_at.map(|at| when(at, ctx.now))))
                    (field("Skipped", delivery.note.as_deref().map(words::sentence)))
                }
            }
        }
    };
    let title = format!("{} to {destination}", delivery.kind);
    ctx.page(NavItem::Deliveries, &title, Refresh::while_waiting(delivery.state == DeliveryState::Waiting), content)
}

fn attempt(attempt: &Attempt, ctx: &PageContext) -> Markup {
    html! {
        article.card.attempt {
            div.heading {
                h3 {
                    (badge(Tone::Quiet, &attempt.number.to_string())) " " (outcome(attempt)) " "
                    span.quiet { "in " (words::number(attempt.took_ms.into())) " ms" }
                }
                p { (when(attempt.started_at, ctx.now)) }
            }
            @if !attempt.reply.trim().is_empty() { pre { (mask::secrets(&attempt.reply)) } }
        }
    }
}
