//! The routes for watching over the server and its data.

use axum::{extract::State, response::IntoResponse};
use http::header::CONTENT_TYPE;
use serde_json::json;

use super::Route;
use crate::Engine;

pub(super) fn routes() -> Vec<Route> {
    let mut metrics = Route::get("/metrics", metrics, "Metrics for Prometheus");
    metrics.reply = (Engine::METRICS_TYPE, json!({"type": "string"}));
    vec![metrics]
}

async fn metrics(State(engine): State<Engine>) -> impl IntoResponse {
    ([(CONTENT_TYPE, Engine::METRICS_TYPE)], engine.metrics().await)
}
