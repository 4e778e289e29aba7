//! The buttons that act on one thing. Each leads back to the page that it was on.

use axum::{
    extract::State,
    response::{IntoResponse, Redirect},
};
use http::{StatusCode, Uri};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    frame::{Failure, Reply},
    show::{link, words::count},
    visit::{self, Fields, Visit},
};
use crate::{
    Engine,
    operate::{Pass, ReplayFilter},
    query::RequestError,
};

/// Something that a button offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Retry(Vec<i64>),
    Dismiss(i64),
    Replay { destination: String, source: String, id: String },
    Pause(String),
    Resume(String),
    Sync(String),
}

impl Action {
    pub fn button(&self, visit: &Visit, label: &str, is_primary: bool) -> Markup {
        let here = visit.here();
        let back = ("back", here.as_str());
        let target = match self {
            Self::Retry(ids) => {
                link("retry", &[("ids", &ids.iter().map(i64::to_string).collect::<Vec<_>>().join("-")), back])
            }
            Self::Dismiss(id) => link("dismiss", &[("id", &id.to_string()), back]),
            Self::Replay { destination, source, id } => {
                link("replay", &[("destination", destination), ("source", source), ("id", id), back])
            }
            Self::Sync(source) => link("sync", &[("source", source), back]),
            Self::Pause(destination) => link("pause", &[("destination", destination), back]),
            Self::Resume(destination) => link("resume", &[("destination", destination), back]),
        };
        html! { form method="post" action=(target) { button.primary[is_primary] { (label) } } }
    }
}

/// What an action did. The next page's address carries it, so it is a fixed word and a number, never free text.
#[derive(Deserialize)]
pub(super) struct Done {
    done: Deed,
    count: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) enum Deed {
    Retried,
    Dismissed,
    Replayed,
    Paused,
    Resumed,
    Synced,
}

impl Done {
    pub fn words(&self) -> String {
        let deliveries = count(self.count, "delivery", "deliveries");
        match self.done {
            Deed::Retried => format!("Queued {deliveries} for another attempt."),
            Deed::Dismissed => format!("Dismissed {deliveries}. A retry undoes this."),
            Deed::Replayed => "Queued a new delivery.".to_owned(),
            Deed::Synced => "Asked Stripe for missed events.".to_owned(),
            Deed::Paused => "Paused. Deliveries wait, and use up no attempts.".to_owned(),
            Deed::Resumed => "Resumed. What was waiting is on its way.".to_owned(),
        }
    }
}

impl Deed {
    pub fn report(self, page: &str, count: u64) -> Reply {
        let joint = if page.contains('?') { '&' } else { '?' };
        Ok(Redirect::to(&format!("{page}{joint}done={self:?}&count={count}")).into_response())
    }
}

#[derive(Deserialize)]
pub(super) struct Several {
    ids: String,
}

#[derive(Deserialize)]
pub(super) struct One {
    pub id: i64,
}

#[derive(Deserialize)]
pub(super) struct Named {
    destination: String,
}

#[derive(Deserialize)]
pub(super) struct Message {
    pub id: String,
    pub source: Option<String>,
}

pub(super) async fn retry(State(engine): State<Engine>, uri: Uri, Fields(Several { ids }): Fields<Several>) -> Reply {
    let ids: Result<Vec<i64>, _> = ids.split('-').map(str::parse).collect();
    let (mut retried, mut refusal) = (0, None);
    for id in ids.map_err(|_| Failure::unknown("delivery"))? {
        match engine.retry_delivery(id).await {
            Ok(_) => retried += 1,
            // One that has gone through meanwhile mustn't stop the others.
            Err(error @ RequestError::Conflict(_)) => refusal = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    match refusal {
        Some(error) if retried == 0 => Err(error.into()),
        _ => Deed::Retried.report(&visit::back(&uri), retried),
    }
}

pub(super) async fn dismiss(State(engine): State<Engine>, uri: Uri, Fields(One { id }): Fields<One>) -> Reply {
    engine.dismiss_delivery(id).await?;
    Deed::Dismissed.report(&visit::back(&uri), 1)
}

pub(super) async fn replay(
    State(engine): State<Engine>,
    uri: Uri,
    Fields(Named { destination }): Fields<Named>,
    Fields(Message { id, source }): Fields<Message>,
) -> Reply {
    let filter = ReplayFilter { id: Some(id), source, ..ReplayFilter::default() };
    match engine.replay(&destination, &filter, Pass::default()).await?.count {
        0 => Err(Failure::new(
            StatusCode::CONFLICT,
            format!(
                "Nothing was sent. Either {destination} already has a waiting or dead delivery of this, or it doesn't \
                 take this type, or the body is no longer kept."
            ),
        )),
        count => Deed::Replayed.report(&visit::back(&uri), count),
    }
}

pub(super) async fn pause(State(engine): State<Engine>, uri: Uri, Fields(named): Fields<Named>) -> Reply {
    engine.pause(&named.destination).await?;
    Deed::Paused.report(&visit::back(&uri), 1)
}

pub(super) async fn resume(State(engine): State<Engine>, uri: Uri, Fields(named): Fields<Named>) -> Reply {
    engine.resume(&named.destination).await?;
    Deed::Resumed.report(&visit::back(&uri), 1)
}
