//! The admin API and the dashboard.

mod api;
mod tokens;

use axum::Router;
pub use tokens::Tokens;

use crate::Engine;

/// The admin API under `/v1`, and its description at `/openapi.json`.
///
/// It answers any other path with a 404, so an app with a fallback of its own should nest it rather than merge it.
pub fn router<S>(engine: &Engine, tokens: Tokens) -> Router<S> {
    api::router(&tokens).with_state(engine.clone())
}
