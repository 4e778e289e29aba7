//! The routes that Stripe and load balancers call.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Path, Request, State, rejection::PathRejection},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{Answer, Cause};
use crate::Engine;

/// Stripe sends a body at once. Only a broken link or a stranger takes this long.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Load balancers give a check about this long.
const READY_TIMEOUT: Duration = Duration::from_secs(2);
/// A body up to this size is always let in, so a flood of large ones can't keep ordinary events out.
const ORDINARY_BODY_BYTES: usize = 64 << 10;
/// The memory, in KiB, that all larger bodies together may hold before anything has verified them.
const LARGE_BODIES_KIB: u32 = 256 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(LARGE_BODIES_KIB as usize);

impl Engine {
    /// `POST /webhooks/{source}`, to merge or nest in an app's router.
    pub fn receiver<S>(&self) -> Router<S> {
        Router::new()
            .route("/webhooks/{source}", post(webhook))
            .route("/webhooks/{source}/", post(webhook))
            .with_state(self.clone())
    }

    /// `GET /healthz`, which says that the process runs, and `GET /readyz`, which says that its database answers.
    pub fn health<S>(&self) -> Router<S> {
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(self.clone())
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (self.code(), [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], self.body()).into_response()
    }
}

async fn ready(State(engine): State<Engine>) -> (StatusCode, &'static str) {
    match timeout(READY_TIMEOUT, engine.inner.store.ping()).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n"),
    }
}

async fn webhook(
    State(engine): State<Engine>,
    source: Result<Path<String>, PathRejection>,
    request: Request,
) -> Answer {
    let (settings, (head, body)) = (engine.settings(), request.into_parts());
    let Some(source) = source.ok().and_then(|Path(name)| settings.source_named(&name)) else {
        return engine.reject(None, &Cause::NoSuchSource);
    };
    match timeout(BODY_TIMEOUT, read(body, settings.max_body)).await.unwrap_or(Err(Cause::Unfinished)) {
        Ok(Some((body, _room))) => engine.receive(&source.name, &head.headers, &body).await,
        Ok(None) => Answer::Unavailable,
        Err(cause) => engine.reject(Some(&source.name), &cause),
    }
}

/// The whole body with the room that it takes, or `None` if there is no room for it now.
async fn read(mut body: Body, limit: usize) -> Result<Option<(Vec<u8>, Option<SemaphorePermit<'static>>)>, Cause> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Err(Cause::TooLarge(limit));
    }
    let (mut bytes, mut room) = (Vec::with_capacity(announced.min(ORDINARY_BODY_BYTES)), None);
    while let Some(frame) = body.frame().await {
        let chunk = frame.map_err(|_| Cause::Unfinished)?.into_data().unwrap_or_default();
        let size = bytes.len() + chunk.len();
        if size > limit {
            return Err(Cause::TooLarge(limit));
        }
        if size > ORDINARY_BODY_BYTES && room.is_none() {
            let most = if announced == 0 { limit } else { announced };
            let kib = u32::try_from(most >> 10).unwrap_or(u32::MAX).min(LARGE_BODIES_KIB);
            let Ok(taken) = LARGE_BODIES.try_acquire_many(kib) else { return Ok(None) };
            room = Some(taken);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some((bytes, room)))
}
