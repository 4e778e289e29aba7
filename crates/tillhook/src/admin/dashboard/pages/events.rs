//! The inbox: the list, and one event with its body.

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};

use super::{
    deliveries,
    list::{filters, table, tabs},
};
use crate::{
    DeliveryState, Engine,
    admin::dashboard::{
        context::PageContext,
        diagnosis::{about_deliveries, about_events, about_outdated, send_button},
        error::{PageError, PageResult},
        forms::{Fields, FilterForm, MessageId},
        layout::{NavItem, Refresh},
        show::{Tone, ago, badge, field, json, link, mask, message_link, term, when},
    },
    query::{Event, EventFilter, Paging, RequestError, Subject},
    worker::off_thread,
};

const TABS: [(&str, &str); 3] = [("", "All"), ("flagged", "Flagged"), ("unapplied", "Waiting for the ledger")];

pub async fn list(ctx: PageContext, Fields(form): Fields<FilterForm>, Fields(paging): Fields<Paging>) -> PageResult {
    let filter = form.events()?;
    let page = ctx.engine.events(&filter, paging).await?;
    let nothing = html! {
        @if filter == EventFilter::default() {
            h2 { "No event has arrived yet" } p {
                "The " a href="overview" { "overview" } " says how to get the first one."
            }
        } @else {
            h2 { "No events match" } p { "In a type, " code { "*" } " stands for any run of characters." }
        }
    };
    let row = |event: &Event| {
        let customer = event.customer.as_ref().filter(|_| event.customer != event.object);
        html! {
            td.lead { a.kind href=(message_link(&event.source, &event.id)) { (event.kind) } " " (badges(event, &ctx)) }
            td { @if let Some(id) = &event.object { (term(id)) } }
            td { @if let Some(id) = customer { (term(id)) } }
            td.quiet { (ago(event.received_at, ctx.now)) }
        }
    };
    let content = html! {
        div.heading { h1 { "Events" } (tabs(&ctx, "only", &form.only, TABS)) }
        div.heading.tools { (filters(&ctx, "events", "only", "invoice.*", html! {})) }
        (table(&ctx, &page, &["Type", "Object", "Customer", "Received"], nothing, row))
    };
    ctx.page(NavItem::Events, "Events", Refresh::Never, content)
}

/// What is unusual about an event.
pub fn badges(event: &Event, ctx: &PageContext) -> Markup {
    html! {
        @if ctx.has_several_sources() { (badge(Tone::Quiet, &event.source)) " " }
        @if let Some(account) = &event.account { (badge(Tone::Quiet, account)) " " }
        @if !event.applied { (badge(Tone::Busy, "unapplied")) " " }
        @if event.withheld.is_some() { (badge(Tone::Warn, "withheld")) " " }
        @for flag in &event.flags { (badge(Tone::Warn, &flag.code.as_str().replace('_', " "))) " " }
    }
}

pub async fn page(ctx: PageContext, Fields(MessageId { id, source }): Fields<MessageId>) -> PageResult {
    let event = ctx.engine.event(source.as_deref(), &id).await?.ok_or_else(|| PageError::unknown("event"))?;
    let whole = link("event-body", &[("id", &id), ("source", &event.source)]);
    let body = match ctx.engine.event_body(Some(&event.source), &id).await {
        Ok(Some(body)) => {
            let (json, is_whole) = off_thread(move || json::render(&String::from_utf8_lossy(&body))).await?;
            Some(html! {
                @if !is_whole {
                    p.note.idle { "This is the start of a long body. " a href=(whole) { "See all of it" } "." }
                } (json)
            })
        }
        Ok(None) | Err(RequestError::Gone(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let fields = html! {
        (field("Id", Some(term(&event.id))))
        (field("Object", event.object.as_deref().map(term)))
        (field("Customer", event.customer.as_deref().map(term)))
        (field("Created", Some(when(event.created, ctx.now))))
        (field("Received", Some(when(event.received_at, ctx.now))))
        (field("API version", event.api_version.as_ref()))
        (field("Source", Some(&event.source)))
        (field("Account", event.account.as_ref()))
    };
    message_page(&ctx, Subject::Event(event), fields, body).await
}

/// The whole body as plain text, masked like a page.
pub async fn body(State(engine): State<Engine>, Fields(MessageId { id, source }): Fields<MessageId>) -> PageResult {
    let body = engine.event_body(source.as_deref(), &id).await?.ok_or_else(|| PageError::unknown("event"))?;
    Ok(off_thread(move || mask::secrets(&String::from_utf8_lossy(&body))).await?.into_response())
}

/// The page of an event or a fact.
pub async fn message_page(
    ctx: &PageContext,
    subject: Subject,
    fields: Markup,
    body: Option<Markup>,
) -> Result<Response, PageError> {
    let (section, noun) = if subject.is_fact() { (NavItem::Facts, "Fact") } else { (NavItem::Events, "Event") };
    let kind = subject.kind();
    let id = subject.id();
    let message = ctx.message(subject.source(), id).await?;
    let owed = &message.entry.deliveries;
    let mut findings = Vec::from_iter(about_outdated(&message));
    findings.extend(about_deliveries([&message], ctx));
    findings.extend(about_events([&subject]));
    let unowed =
        ctx.settings.destinations.iter().filter(|it| owed.iter().all(|one| one.delivery.destination != it.name));
    let buttons = unowed.filter_map(|to| send_button(ctx, &format!("Send to {}", to.name), &message, to));
    let content = html! {
        div.heading { h1 { (kind) } a.button href=(link("search", &[("q", id)])) { "Timeline" } }
        @for finding in &findings { (finding) }
        div.columns.facts-first {
            section {
                h2 { "Body" }
                div.card {
                    @if let Some(body) = body { (body) } @else {
                        p.quiet { "It was erased, or pruned after keep_bodies." }
                    }
                }
            }
            section {
                h2 { (noun) }
                dl.card { (fields) }
                h2 { "Deliveries" }
                div.card {
                    (deliveries::lines(owed, ctx))
                    @if owed.is_empty() { p.quiet { "It was owed to no destination." } }
                    div.actions { @for button in buttons { (button) } }
                }
            }
        }
    };
    let is_waiting = owed.iter().any(|one| one.delivery.state == DeliveryState::Waiting);
    ctx.page(section, kind, Refresh::while_waiting(is_waiting), content)
}
