//! What the buyer sees, and what the drill asks.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tillhook::fact::OrderStatus;
use tillhook::{Engine, query::Scope};

use crate::books::Books;

/// The buyer often comes back before Stripe's event does, and will look at a blank page for about this long.
const WAIT: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ids {
    session: String,
    subscription: String,
    customer: String,
}

pub fn router(engine: &Engine) -> Router {
    Router::new().route("/success", get(success)).with_state(engine.clone())
}

/// For development only: `tillhook drill localhost:3000/webhooks/stripe --probe localhost:3000/probe`.
pub fn probe_router(engine: &Engine, books: &Books) -> Router {
    Router::new().route("/probe", get(probe)).with_state((engine.clone(), books.clone()))
}

/// It only reports. The buyer may never load this page, or load it twice, so the handler does the shipping.
async fn success(State(engine): State<Engine>, Query(ids): Query<Ids>) -> Html<String> {
    let order = engine.wait_for_order(&Scope::default(), &ids.session, WAIT).await;
    let words = match order.ok().flatten().map(|order| order.status) {
        Some(OrderStatus::Paid) => "Thank you. Your order is paid.",
        Some(OrderStatus::Pending) => "Thank you. We will ship as soon as your payment arrives.",
        Some(_) => "The payment didn't go through.",
        None => "We haven't heard from Stripe yet. Please reload this page in a moment.",
    };
    Html(format!("<!doctype html><html lang=en><title>Your order</title><p>{words}</p></html>"))
}

async fn probe(
    State((engine, books)): State<(Engine, Books)>,
    Query(ids): Query<Ids>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let effects = async {
        let subscription = engine.subscription(&Scope::default(), &ids.subscription).await?;
        anyhow::Ok(json!({
            "fulfilments": books.shipments(ids.session).await?,
            "access": books.has_access(ids.customer).await?,
            "subscription_status": subscription.map(|subscription| subscription.status),
        }))
    };
    effects.await.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
