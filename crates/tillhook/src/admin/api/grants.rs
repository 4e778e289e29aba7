//! The routes for plans that are given by hand.

use std::time::Duration;

use axum::{Json, extract::State};
use serde::Deserialize;

use super::{
    problem::{ApiResult, Problem},
    request::{Params, PathParam},
    route::ApiRoute,
};
use crate::{
    Engine, GrantFilter, GrantOptions,
    clock::parse_term,
    query::{Grant, Page, Paging, Scope},
};

pub(super) fn routes() -> Vec<ApiRoute> {
    const ONE: &str = "/v1/grants/{reference}/{plan}";
    vec![
        ApiRoute::put(ONE, grant, "Gives a user a plan by hand")
            .takes::<GrantParams>()
            .takes::<Scope>()
            .returns::<Grant>(),
        ApiRoute::delete(ONE, revoke, "Ends a grant").takes::<Scope>().returns::<Grant>(),
        ApiRoute::get("/v1/grants", list, "The latest grant of each plan to each user")
            .takes::<GrantFilter>()
            .takes::<Scope>()
            .takes::<Paging>()
            .returns_page_of::<Grant>(),
    ]
}

#[derive(Deserialize, utoipa::IntoParams)]
struct GrantParams {
    /// How long it lasts from now, such as `30d`, or `forever`. Without it, it lasts until it is revoked, and a pack
    /// gives only its credits, once.
    #[serde(rename = "for")]
    lasts: Option<String>,
    /// Why it is given.
    note: Option<String>,
}

async fn grant(
    State(engine): State<Engine>,
    PathParam((reference, plan)): PathParam<(String, String)>,
    Params(scope): Params<Scope>,
    Params(GrantParams { lasts, note }): Params<GrantParams>,
) -> ApiResult<Grant> {
    let lasts = lasts.map(|text| if text == "forever" { Ok(Duration::MAX) } else { parse_term(&text) }).transpose();
    let lasts = lasts.map_err(|problem| Problem::bad_request(format!("`for` {problem}")))?;
    Ok(Json(engine.grant(&scope, &reference, &plan, GrantOptions { lasts, note }).await?))
}

async fn revoke(
    State(engine): State<Engine>,
    PathParam((reference, plan)): PathParam<(String, String)>,
    Params(scope): Params<Scope>,
) -> ApiResult<Grant> {
    Ok(Json(engine.revoke(&scope, &reference, &plan).await?))
}

async fn list(
    State(engine): State<Engine>,
    Params(scope): Params<Scope>,
    Params(filter): Params<GrantFilter>,
    Params(paging): Params<Paging>,
) -> ApiResult<Page<Grant>> {
    Ok(Json(engine.grants(&scope, &filter, paging).await?))
}
