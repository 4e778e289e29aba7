//! Retrying or dismissing every delivery that matches a filter: one page counts them, and its button acts.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Redirect};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    actions::of_returned_money,
    context::PageContext,
    error::{PageError, PageResult},
    flash::{Done, Flash, left_out},
    forms::{Fields, FilterForm},
    layout::{NavItem, Refresh},
    show::{link, message_link, words},
};
use crate::{
    DeliveryState, DestinationStatus, Engine,
    operate::{Pass, Progress},
    query::{DeliveryFilter, Paging, RequestError},
};

/// Well within a proxy's timeout. What is left after it is offered again.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How many deliveries are looked at for money that has gone back. Each may take a query.
const MAX_CHECKED: u32 = 500;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum BulkAction {
    Retry,
    Dismiss,
}

#[derive(Deserialize)]
pub(super) struct BulkForm {
    verb: BulkAction,
    /// The count that the person agreed to, if the counting finished.
    agreed: Option<u64>,
    /// When that count was made. What died later is left alone.
    counted: Option<Timestamp>,
}

/// Narrows a filter to the deliveries that were in their state when they were counted.
fn as_counted(filter: DeliveryFilter, counted: Option<Timestamp>) -> DeliveryFilter {
    let after = counted.and_then(|at| at.checked_add(SignedDuration::from_millis(1)).ok());
    DeliveryFilter { until: filter.until.into_iter().chain(after).min(), ..filter }
}

pub(super) async fn count(
    ctx: PageContext,
    Fields(bulk): Fields<BulkForm>,
    Fields(form): Fields<FilterForm>,
) -> PageResult {
    let counted = ctx.engine.store_time().await?;
    let filter = as_counted(form.deliveries()?, Some(counted));
    let found = run(&ctx.engine, bulk.verb, &filter, Pass::DRY_RUN).await?;
    let state = filter.state.unwrap_or(DeliveryState::Dead).as_str();
    let these = words::count(found.count, &format!("{state} delivery"), &format!("{state} deliveries"));
    let (these, agreed) = match found.next {
        Some(_) => (format!("at least {these}"), String::new()),
        None => (these, found.count.to_string()),
    };
    let (verb, effect) = match bulk.verb {
        BulkAction::Retry => ("Retry", "They become due now, oldest first, and dead ones get fresh attempts."),
        BulkAction::Dismiss => {
            ("Dismiss", "Your app will not get them. They stay in the list, and a retry undoes this.")
        }
    };
    let warning = if bulk.verb == BulkAction::Retry {
        warn_of_returns(&ctx, &filter).await?
    } else {
        html! {}
    };
    let counted = counted.to_string();
    let action = verb.to_lowercase();
    let answer = [("verb", action.as_str()), ("agreed", &agreed), ("counted", &counted)];
    let answer = link("bulk", &[&answer, &form.pairs()[..]].concat());
    let content = html! {
        div.card.confirm {
            h1 { @if found.count == 0 { "No " (state) " deliveries match" } @else { (verb) " " (these) "?" } }
            @if bulk.agreed.is_some_and(|agreed| agreed < found.count) {
                p.note.warn role="alert" { "More have died since the last count, so nothing was dismissed." }
            }
            (warning)
            dl { @for (name, value) in form.pairs() { dt { (words::capital(name)) } dd { code { (value) } } } }
            @if found.count > 0 { p { (effect) } }
            @if found.left_out > 0 { p.quiet { (left_out(found.left_out)) } }
            div.actions {
                @if found.count > 0 {
                    form method="post" action=(answer) { button.primary { (verb) " " (these) } }
                }
                a.button href=(link("deliveries", &form.pairs())) { "Back to the list" }
            }
        }
    };
    ctx.page(NavItem::Deliveries, verb, Refresh::Never, content)
}

async fn warn_of_returns(ctx: &PageContext, filter: &DeliveryFilter) -> Result<Markup, PageError> {
    let filter = DeliveryFilter { state: filter.state.or(Some(DeliveryState::Dead)), ..filter.clone() };
    let page = ctx.engine.deliveries(&filter, Paging { limit: Some(MAX_CHECKED), cursor: None }).await?;
    let returned = of_returned_money(ctx, &page.data).await?;
    Ok(html! {
        @if !returned.is_empty() {
            p.note.warn role="alert" {
                "Out of date, since the payment has been refunded or disputed:"
                @for subject in returned.iter().map(|message| &message.entry.subject) {
                    " " a href=(message_link(subject.source(), subject.id())) { (subject.kind()) }
                }
                ". Dismiss those first, unless your app should still act on them."
            }
        }
        @if page.next.is_some() { p.quiet { "Only the latest " (MAX_CHECKED) " were checked for refunds and disputes." } }
    })
}

pub(super) async fn act(
    ctx: PageContext,
    Fields(bulk): Fields<BulkForm>,
    Fields(form): Fields<FilterForm>,
) -> PageResult {
    let filter = as_counted(form.deliveries()?, bulk.counted);
    // A delivery can be dated just before the count and still commit after it.
    if let (BulkAction::Dismiss, Some(agreed)) = (bulk.verb, bulk.agreed)
        && run(&ctx.engine, bulk.verb, &filter, Pass::DRY_RUN).await?.count > agreed
    {
        return Ok(Redirect::to(&ctx.here()).into_response());
    }
    let progress = run(&ctx.engine, bulk.verb, &filter, Pass::default()).await?;
    let page = if progress.next.is_some() { ctx.with("agreed", "") } else { link("deliveries", &form.pairs()) };
    let after = ctx.engine.status().await?.destinations;
    let has_more = |one: &&DestinationStatus| {
        ctx.destination(&one.name).is_some_and(|before| before.deliveries.waiting < one.deliveries.waiting)
            || filter.state == Some(DeliveryState::Waiting)
                && one.deliveries.waiting > 0
                && filter.destination.as_ref().is_none_or(|name| *name == one.name)
    };
    let done = if bulk.verb == BulkAction::Retry { Done::Retried } else { Done::Dismissed };
    let retried_at = after.iter().filter(has_more).filter(|_| bulk.verb == BulkAction::Retry);
    Flash::counting(done, progress.count, progress.left_out).at(retried_at).show_on(&page)
}

async fn run(
    engine: &Engine,
    verb: BulkAction,
    filter: &DeliveryFilter,
    mut pass: Pass,
) -> Result<Progress, RequestError> {
    let began = Instant::now();
    let mut total = Progress::default();
    loop {
        total = total.then(match verb {
            BulkAction::Retry => engine.retry_deliveries(filter, pass).await?,
            BulkAction::Dismiss => engine.dismiss_deliveries(filter, pass).await?,
        });
        let Some(next) = pass.after(&total).filter(|_| began.elapsed() < TIME_LIMIT) else { return Ok(total) };
        pass = next;
    }
}
