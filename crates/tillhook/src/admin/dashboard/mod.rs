//! The dashboard: pages rendered on the server from the engine's typed answers, and plain forms that act.
//!
//! Every page lies directly under the root and every link is relative, so it also works nested in an app, or behind a
//! proxy that serves it under a path.

mod actions;
mod address;
mod bulk;
mod context;
mod diagnosis;
mod error;
mod flash;
mod forms;
mod layout;
mod pages;
mod security;
mod session;
mod show;
mod sign_in;
mod sync_panel;

use axum::{
    Extension, Router,
    middleware::{from_fn_with_state, map_response},
    routing::{get, post},
};
pub(super) use error::no_such_page;
use http::header::CONTENT_TYPE;
use pages::{audit, deliveries, disputes, events, facts, overview, rejections, timeline, user};
use security::DashboardAuth;

use super::tokens::Tokens;
use crate::Engine;

pub(super) fn router(engine: &Engine, tokens: &Tokens) -> Router<Engine> {
    let auth = DashboardAuth::new(engine, tokens);
    let signed_in = Router::new()
        .route("/", get(overview::page))
        .route("/overview", get(overview::page))
        .route("/search", get(timeline::page))
        .route("/user", get(user::page))
        .route("/deliveries", get(deliveries::list))
        .route("/delivery", get(deliveries::page))
        .route("/events", get(events::list))
        .route("/event", get(events::page))
        .route("/event-body", get(events::body))
        .route("/facts", get(facts::list))
        .route("/fact", get(facts::page))
        .route("/rejections", get(rejections::list))
        .route("/disputes", get(disputes::list))
        .route("/audit", get(audit::page).layer(Extension(audit::Runs::default())))
        .route("/retry", get(actions::confirm_retry).post(actions::retry))
        .route("/dismiss", post(actions::dismiss))
        .route("/send", get(actions::confirm_send).post(actions::send))
        .route("/pause", post(actions::pause))
        .route("/resume", post(actions::resume))
        .route("/refill", post(actions::refill))
        .route("/grant", post(user::grant))
        .route("/revoke", post(user::revoke))
        .route("/sync", post(sync_panel::start))
        .route("/bulk", get(bulk::count).post(bulk::act))
        .route(sign_in::SIGN_OUT, post(sign_in::sign_out).with_state(auth.clone()))
        .method_not_allowed_fallback(error::only_a_button)
        .route_layer(from_fn_with_state(auth.clone(), sign_in::require_sign_in));
    let asset = |media_type: &'static str, text: &'static str| get(([(CONTENT_TYPE, media_type)], text));
    signed_in
        .route("/sign-in", get(sign_in::page).post(sign_in::submit).with_state(auth))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/script.js", asset("text/javascript; charset=utf-8", include_str!("assets/script.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(axum::middleware::from_fn(security::require_own_origin))
        .route_layer(map_response(security::add_headers))
}
