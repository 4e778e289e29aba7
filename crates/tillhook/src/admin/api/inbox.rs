//! The routes for events, facts, rejections and search.

use axum::{Json, extract::State, response::IntoResponse};
use http::header::CONTENT_TYPE;
use serde::Deserialize;

use super::{
    Problem, Reply, Route,
    problem::found,
    request::{Named, Params},
};
use crate::{
    Engine, Rejection,
    query::{Event, EventFilter, FactFilter, FactRecord, Page, Paging, Tail, TailRange, Timeline},
};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/events", events, "Events, newest first")
            .takes::<EventFilter>()
            .takes::<Paging>()
            .gives_page_of::<Event>(),
        Route::get("/v1/events/{id}", event, "An event, with its flags").takes::<InSource>().gives::<Event>(),
        Route::get("/v1/events/{id}/body", body, "An event byte for byte; 410 once it is pruned").takes::<InSource>(),
        Route::get("/v1/tail", tail, "Events, oldest first, for following the inbox")
            .takes::<TailRange>()
            .takes::<EventFilter>()
            .gives::<Tail>(),
        Route::get("/v1/facts", facts, "Facts, newest first")
            .takes::<FactFilter>()
            .takes::<Paging>()
            .gives_page_of::<FactRecord>(),
        Route::get("/v1/facts/{id}", fact, "A fact").gives::<FactRecord>(),
        Route::get("/v1/rejections", rejections, "The latest requests that this instance rejected, newest first")
            .takes::<InSource>()
            .takes::<OfCause>()
            .gives_page_of::<Rejection>(),
        Route::get("/v1/search", search, "All that happened around an id, a reference or an e-mail address")
            .takes::<Search>()
            .takes::<InSource>()
            .gives::<Timeline>(),
    ]
}

#[derive(Deserialize, utoipa::IntoParams)]
struct InSource {
    /// Only this source's.
    source: Option<String>,
}

#[derive(Deserialize, utoipa::IntoParams)]
struct OfCause {
    /// Only those with this cause.
    cause: Option<String>,
    /// The most to give. The list has only one page.
    limit: Option<u32>,
}

#[derive(Deserialize, utoipa::IntoParams)]
struct Search {
    /// Any Stripe id, a fact's id, a reference or an e-mail address.
    q: String,
}

async fn events(
    State(engine): State<Engine>,
    Params(filter): Params<EventFilter>,
    Params(paging): Params<Paging>,
) -> Reply<Page<Event>> {
    Ok(Json(engine.events(&filter, paging).await?))
}

async fn event(State(engine): State<Engine>, Named(id): Named, Params(only): Params<InSource>) -> Reply<Event> {
    found("event", engine.event(only.source.as_deref(), &id).await?).map(Json)
}

async fn body(
    State(engine): State<Engine>,
    Named(id): Named,
    Params(only): Params<InSource>,
) -> Result<impl IntoResponse, Problem> {
    Ok(([(CONTENT_TYPE, "application/json")], found("event", engine.event_body(only.source.as_deref(), &id).await?)?))
}

async fn tail(
    State(engine): State<Engine>,
    Params(filter): Params<EventFilter>,
    Params(range): Params<TailRange>,
) -> Reply<Tail> {
    Ok(Json(engine.tail(&filter, range).await?))
}

async fn facts(
    State(engine): State<Engine>,
    Params(filter): Params<FactFilter>,
    Params(paging): Params<Paging>,
) -> Reply<Page<FactRecord>> {
    Ok(Json(engine.facts(&filter, paging).await?))
}

async fn fact(State(engine): State<Engine>, Named(id): Named) -> Reply<FactRecord> {
    found("fact", engine.fact(&id).await?).map(Json)
}

async fn rejections(
    State(engine): State<Engine>,
    Params(only): Params<InSource>,
    Params(of): Params<OfCause>,
) -> Json<Page<Rejection>> {
    let mut data = engine.rejections();
    data.retain(|one| {
        (only.source.is_none() || one.source == only.source)
            && of.cause.as_ref().is_none_or(|cause| *cause == one.cause)
    });
    data.truncate(of.limit.unwrap_or(u32::MAX) as usize);
    Json(Page { data, next: None })
}

async fn search(
    State(engine): State<Engine>,
    Params(Search { q }): Params<Search>,
    Params(only): Params<InSource>,
) -> Reply<Timeline> {
    Ok(Json(engine.search(only.source.as_deref(), &q).await?))
}
