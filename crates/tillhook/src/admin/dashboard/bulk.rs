//! Retrying or dismissing every delivery that matches a filter: first the count, then the deed.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Redirect};
use maud::html;
use serde::Deserialize;

use super::{
    actions::Deed,
    frame::{Refresh, Reply, Section},
    pages::deliveries::Choice,
    show::{link, words},
    visit::{Fields, Visit},
};
use crate::{
    DeliveryState, Engine,
    operate::{Pass, Progress},
    query::{DeliveryFilter, RequestError},
};

/// Well within a proxy's timeout. What is left after it is offered again.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Retry,
    Dismiss,
}

#[derive(Deserialize)]
pub(super) struct Order {
    verb: Verb,
    /// The count that the person agreed to, if it was whole.
    agreed: Option<u64>,
}

/// The address of the page that counts what `verb` would do to the deliveries of a filter.
pub(super) fn offer(verb: &str, filter: &[(&str, &str)]) -> String {
    link("bulk", &[&[("verb", verb)], filter].concat())
}

pub(super) async fn count(visit: Visit, Fields(order): Fields<Order>, Fields(choice): Fields<Choice>) -> Reply {
    let filter = choice.filter()?;
    let found = run(&visit.engine, order.verb, &filter, Pass::DRY_RUN).await?;
    let state = filter.state.unwrap_or(DeliveryState::Dead).as_str();
    let these = words::count(found.count, &format!("{state} delivery"), &format!("{state} deliveries"));
    let (these, agreed) = match found.next {
        Some(_) => (format!("at least {these}"), String::new()),
        None => (these, found.count.to_string()),
    };
    let (verb, effect) = match order.verb {
        Verb::Retry => ("Retry", "They become due now, oldest first, and dead ones get fresh attempts."),
        Verb::Dismiss => ("Dismiss", "Your app will not get them. They stay in the list, and a retry undoes this."),
    };
    let content = html! {
        div.card.confirm {
            h1 { @if found.count == 0 { "No " (state) " deliveries match" } @else { (verb) " " (these) "?" } }
            @if order.agreed.is_some_and(|agreed| agreed < found.count) {
                p.note.warn role="alert" { "More have died since the last count, so nothing was dismissed." }
            }
            dl { @for (name, value) in choice.pairs() { dt { (words::capital(name)) } dd { code { (value) } } } }
            @if found.count > 0 { p { (effect) } }
            div.actions {
                @if found.count > 0 {
                    form method="post" action=(visit.with("agreed", &agreed)) { button.primary { (verb) " " (these) } }
                }
                a.button href=(link("deliveries", &choice.pairs())) { "Back to the list" }
            }
        }
    };
    visit.page(Section::Deliveries, verb, Refresh::Never, content)
}

pub(super) async fn act(visit: Visit, Fields(order): Fields<Order>, Fields(choice): Fields<Choice>) -> Reply {
    let filter = choice.filter()?;
    // One retry too many does no harm, but nobody should give up a delivery that they never saw counted.
    if let (Verb::Dismiss, Some(agreed)) = (order.verb, order.agreed)
        && run(&visit.engine, order.verb, &filter, Pass::DRY_RUN).await?.count > agreed
    {
        return Ok(Redirect::to(&visit.here()).into_response());
    }
    let progress = run(&visit.engine, order.verb, &filter, Pass::default()).await?;
    let page = if progress.next.is_some() { visit.with("agreed", "") } else { link("deliveries", &choice.pairs()) };
    let deed = if order.verb == Verb::Retry { Deed::Retried } else { Deed::Dismissed };
    deed.report(&page, progress.count)
}

async fn run(engine: &Engine, verb: Verb, filter: &DeliveryFilter, mut pass: Pass) -> Result<Progress, RequestError> {
    let (began, mut total) = (Instant::now(), Progress::default());
    loop {
        total = total.then(match verb {
            Verb::Retry => engine.retry_deliveries(filter, pass).await?,
            Verb::Dismiss => engine.dismiss_deliveries(filter, pass).await?,
        });
        let Some(next) = pass.after(&total).filter(|_| began.elapsed() < TIME_LIMIT) else { return Ok(total) };
        pass = next;
    }
}
