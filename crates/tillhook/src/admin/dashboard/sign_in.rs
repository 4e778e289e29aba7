//! Signing in and out.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use http::{
    HeaderMap, HeaderValue, StatusCode, Uri,
    header::{SET_COOKIE, WWW_AUTHENTICATE},
    request::Parts,
};
use maud::html;
use tokio::time::timeout;

use super::{
    frame::{self, Failure},
    gate::{Gate, is_secure},
    show::link,
    visit,
};

/// The form holds only a token.
const MAX_FORM_BYTES: usize = 4 << 10;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn page(uri: Uri) -> Response {
    form(None, &visit::back(&uri))
}

pub(super) async fn submit(State(gate): State<Gate>, request: Parts, body: Body) -> Response {
    let back = visit::back(&request.uri);
    let body =
        timeout(FORM_TIMEOUT, to_bytes(body, MAX_FORM_BYTES)).await.ok().and_then(Result::ok).unwrap_or_default();
    let token = url::form_urlencoded::parse(&body).find(|(name, _)| name == "token").unwrap_or_default().1;
    match gate.admit(&token, &request).await {
        Ok(()) => enter(&gate, &request, &back),
        Err(failure) => refuse(failure, &back),
    }
}

/// Follows the link that `tillhook dev` prints. It always redirects, so that no page has the token in its address.
///
/// Addresses end up in histories and proxies' logs, so this is refused where real money is involved.
pub(super) async fn by_link(gate: &Gate, token: &str, request: &Parts, base: &str) -> Response {
    let is_live = gate.engine.settings().sources.iter().any(|source| source.is_live());
    let overview = format!("{base}overview");
    // A cookie that was set above a nested dashboard would go to the whole app.
    if !is_live && base.is_empty() && gate.admit(token, request).await.is_ok() {
        return enter(gate, request, &overview);
    }
    Redirect::to(&overview).into_response()
}

pub(super) async fn sign_out(State(gate): State<Gate>, headers: HeaderMap) -> impl IntoResponse {
    ([(SET_COOKIE, gate.sessions.end(is_secure(&headers)))], Redirect::to("sign-in"))
}

fn enter(gate: &Gate, request: &Parts, page: &str) -> Response {
    let cookie = gate.sessions.start(gate.engine.clock().now(), is_secure(&request.headers));
    ([(SET_COOKIE, cookie)], Redirect::to(page)).into_response()
}

pub(super) fn refuse(failure: Failure, back: &str) -> Response {
    let mut response = (failure.status, form(Some(&failure.text), back)).into_response();
    if failure.status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn form(problem: Option<&str>, back: &str) -> Response {
    let body = html! {
        main.entrance {
            (frame::brand())
            form.card method="post" action=(link("sign-in", &[("back", back)])) {
                h1 { "Sign in" }
                @if let Some(problem) = problem { p.note.bad role="alert" { (problem) } }
                label {
                    "Admin token" input type="password" name="token" autocomplete="current-password" required autofocus;
                }
                button.primary { "Sign in" }
            }
            p.quiet {
                "It is " code { "token" } " under " code { "[admin]" }
                " in the config, or " code { "TILLHOOK_ADMIN_TOKEN" }
                ". If neither is set, it is in the file whose name ends in " code { "admin-token" }
                ", beside the database."
            }
        }
    };
    frame::document("Sign in", body)
}
