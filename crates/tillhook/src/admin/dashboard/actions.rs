//! The buttons that act on one thing.
//!
//! A button carries what the person saw. If that has changed, by a second click or in another browser, the action does
//! nothing and says so.

use axum::response::{IntoResponse, Redirect};
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    context::PageContext,
    diagnosis::about_outdated,
    error::{PageError, PageResult},
    flash::{Done, Flash},
    forms::{DeliveryId, Fields},
    layout::{NavItem, Refresh},
    show::delivery_link,
};
use crate::{
    DeliveryState, DestinationState,
    engine::dashboard::{Outdated, Resend, Resent, Tracked},
    query::{Delivery, RequestError},
};

/// Deliveries, each with the number of tries that it had.
#[derive(Deserialize)]
pub(super) struct SeenDeliveries {
    seen: String,
}

pub(super) fn retry_button(ctx: &PageContext, label: &str, deliveries: &[&Delivery]) -> Markup {
    let seen: Vec<_> = deliveries.iter().map(|one| format!("{}.{}", one.id, one.tries)).collect();
    ctx.button(label, "retry", &[("seen", &seen.join("-"))])
}

impl SeenDeliveries {
    /// Those that a retry is still needed for.
    async fn unchanged(&self, ctx: &PageContext) -> Result<Vec<Delivery>, PageError> {
        let read = |one: &str| one.split_once('.').and_then(|(id, tries)| id.parse().ok().zip(tries.parse().ok()));
        let seen: Option<Vec<(i64, u32)>> = self.seen.split('-').map(read).collect();
        let now = ctx.engine.store_time().await?;
        let mut unchanged = Vec::new();
        for (id, tries) in seen.ok_or_else(|| PageError::unknown("delivery"))? {
            let one = delivery(ctx, id).await?;
            if one.tries == tries && one.state != DeliveryState::Skipped && one.due_at.is_none_or(|due| due > now) {
                unchanged.push(one);
            }
        }
        Ok(unchanged)
    }
}

/// The deliveries' messages that tell of money which has gone back. Unlike others that are out of date, these are sent.
pub(super) async fn of_returned_money(ctx: &PageContext, deliveries: &[Delivery]) -> Result<Vec<Tracked>, PageError> {
    let mut messages = ctx.messages(deliveries.iter().map(|one| (&*one.source, &*one.message)).collect()).await?;
    messages.retain(|message| message.outdated == Some(Outdated::MoneyBack));
    Ok(messages)
}

pub(super) async fn confirm_retry(ctx: PageContext, Fields(seen): Fields<SeenDeliveries>) -> PageResult {
    match of_returned_money(&ctx, &seen.unchanged(&ctx).await?).await?.first() {
        Some(message) => ask_first(&ctx, &format!("Retry {}?", message.entry.subject.kind()), message),
        None => Ok(Redirect::to(&ctx.back()).into_response()),
    }
}

pub(super) async fn retry(ctx: PageContext, Fields(seen): Fields<SeenDeliveries>) -> PageResult {
    let deliveries = seen.unchanged(&ctx).await?;
    if ctx.parameter("anyway").is_none() && !of_returned_money(&ctx, &deliveries).await?.is_empty() {
        return Ok(Redirect::to(&ctx.here()).into_response());
    }
    let mut retried = Vec::new();
    let mut left_out = 0;
    for before in deliveries {
        let id = before.id;
        match ctx.engine.retry_delivery(id).await {
            Ok(_) => retried.push(before.destination),
            Err(RequestError::Conflict(_)) => left_out += u64::from(delivery(&ctx, id).await?.state == before.state),
            Err(error) => return Err(error.into()),
        }
    }
    let flash = Flash::counting(Done::Retried, retried.len() as u64, left_out);
    flash.at(retried.iter().filter_map(|name| ctx.destination(name))).show_on(&ctx.back())
}

#[derive(Deserialize)]
pub(super) struct SeenState {
    state: DeliveryState,
}

pub(super) fn dismiss_button(ctx: &PageContext, delivery: &Delivery) -> Markup {
    ctx.button("Dismiss", "dismiss", &[("id", &delivery.id.to_string()), ("state", delivery.state.as_str())])
}

pub(super) async fn dismiss(
    ctx: PageContext,
    Fields(DeliveryId { id }): Fields<DeliveryId>,
    Fields(SeenState { state }): Fields<SeenState>,
) -> PageResult {
    let is_repeat = delivery(&ctx, id).await?.state != state;
    if !is_repeat {
        ctx.engine.dismiss_delivery(id).await?;
    }
    Flash::of(Done::Dismissed).unless(is_repeat).show_on(&ctx.back())
}

async fn delivery(ctx: &PageContext, id: i64) -> Result<Delivery, PageError> {
    Ok(ctx.engine.delivery(id).await?.ok_or_else(|| PageError::unknown("delivery"))?.delivery)
}

/// Leads to the new delivery's page, or first to the question whether to send what is out of date.
pub(super) async fn send(ctx: PageContext, Fields(resend): Fields<Resend>) -> PageResult {
    if ctx.parameter("anyway").is_none() && ctx.message(&resend.source, &resend.id).await?.outdated.is_some() {
        return Ok(Redirect::to(&ctx.here()).into_response());
    }
    let destination = resend.destination.clone();
    match ctx.engine.resend(resend).await? {
        Resent::Queued(id) => Flash::of(Done::Sent).at(ctx.destination(&destination)).show_on(&delivery_link(id)),
        Resent::Already(id) => Flash::counting(Done::Sent, 0, 0).show_on(&delivery_link(id)),
        Resent::Impossible => Err(PageError::new(
            StatusCode::CONFLICT,
            format!("Nothing was sent. Either {destination} no longer takes this, or the body is no longer kept."),
        )),
    }
}

pub(super) async fn confirm_send(ctx: PageContext, Fields(resend): Fields<Resend>) -> PageResult {
    let message = ctx.message(&resend.source, &resend.id).await?;
    ask_first(&ctx, &format!("Send {} to {}?", message.entry.subject.kind(), resend.destination), &message)
}

fn ask_first(ctx: &PageContext, question: &str, message: &Tracked) -> PageResult {
    let content = html! {
        div.card.confirm {
            h1 { (question) }
            @if let Some(finding) = about_outdated(message) { (finding) }
            div.actions {
                form method="post" action=(ctx.with("anyway", "true")) { button { "Send it anyway" } }
                a.button.primary href=(ctx.back()) { "Don't send it" }
            }
        }
    };
    ctx.page(NavItem::Deliveries, "Send", Refresh::Never, content)
}

#[derive(Deserialize)]
pub(super) struct Named {
    destination: String,
}

pub(super) async fn pause(ctx: PageContext, Fields(Named { destination }): Fields<Named>) -> PageResult {
    let is_repeat = ctx.destination(&destination).is_some_and(|it| it.state == DestinationState::Paused);
    ctx.engine.pause(&destination).await?;
    let is_pausing = ctx.engine.activity(&destination).await?.is_pausing;
    let flash = if is_pausing { Flash::of(Done::Pausing) } else { Flash::of(Done::Paused).unless(is_repeat) };
    flash.show_on(&ctx.back())
}

pub(super) async fn resume(ctx: PageContext, Fields(Named { destination }): Fields<Named>) -> PageResult {
    let status = ctx.engine.resume(&destination).await?;
    let is_repeat = ctx.destination(&destination).is_some_and(|before| before.state == status.state);
    Flash::of(Done::Resumed).unless(is_repeat).at([&status]).show_on(&ctx.back())
}

pub(super) async fn refill(ctx: PageContext, Fields(Named { destination }): Fields<Named>) -> PageResult {
    let status = ctx.engine.refill(&destination).await?;
    Flash::of(Done::Refilling).at([&status]).show_on(&ctx.back())
}
