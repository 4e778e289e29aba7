//! The JSON API.
//!
//! Each module lists its [`Route`]s. That one list makes the router, the checks on tokens and parameters, and the OpenAPI
//! document, so a new route needs only a line in it.

mod care;
mod deliveries;
mod inbox;
mod ledger;
mod openapi;
mod problem;
mod request;
mod route;
mod sync;

use axum::{Json, Router, body::Bytes, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use problem::Problem;
pub(super) use problem::status_of;
use route::Route;

use super::Tokens;
use crate::{Engine, Status};

/// What a handler gives.
type Reply<T> = Result<Json<T>, Problem>;

fn routes() -> Vec<Route> {
    let status = Route::get("/v1/status", status, "Counts, and the state of each destination").gives::<Status>();
    [vec![status], ledger::routes(), inbox::routes(), deliveries::routes(), care::routes(), sync::routes()]
        .into_iter()
        .flatten()
        .collect()
}

pub(super) fn router(tokens: &Tokens) -> Router<Engine> {
    let routes = routes();
    let document = Bytes::from(openapi::document(&routes).to_string());
    let described = Router::new().route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], document)));
    let problem = |status, detail: &'static str| async move || Problem::new(status, detail);
    routes
        .into_iter()
        .fold(described, |router, route| route.add_to(router, tokens))
        .method_not_allowed_fallback(problem(
            StatusCode::METHOD_NOT_ALLOWED,
            "use a method that the Allow header names",
        ))
        .fallback(problem(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
}

async fn status(State(engine): State<Engine>) -> Reply<Status> {
    Ok(Json(engine.status().await?))
}
