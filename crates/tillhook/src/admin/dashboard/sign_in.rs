//! Signing in and out.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    extract::{NestedPath, Request, State},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Uri,
    header::{SET_COOKIE, WWW_AUTHENTICATE},
    request::Parts,
};
use maud::html;
use tokio::time::timeout;

use super::{
    address::{self, query_pairs},
    error::PageError,
    layout,
    security::{DashboardAuth, is_secure},
    show::link,
};
use crate::admin::tokens::bearer;

/// The form holds only a token.
const MAX_FORM_BYTES: usize = 4 << 10;
const FORM_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const SIGN_OUT: &str = "/sign-out";

pub(super) async fn require_sign_in(State(auth): State<DashboardAuth>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    if head.uri.path() == "/" && head.method == Method::GET {
        let base = nested_base(&head);
        if let Some((_, token)) = query_pairs(&head.uri).find(|(name, _)| name == "token") {
            return by_link(&auth, &token, &head, &base).await;
        } else if !base.is_empty() {
            return Redirect::to(&format!("{base}overview")).into_response();
        }
    }
    let is_signed_in = match has_session(&auth, &head).await {
        Ok(is_signed_in) => is_signed_in,
        // Whoever signs out must lose their cookie, whatever else fails.
        Err(_) if head.uri.path() == SIGN_OUT => true,
        Err(error) => return error.into_response(),
    };
    if !is_signed_in {
        // A proxy that has its own sign-in can send the token in place of a cookie.
        let Some(token) = bearer(&head.headers) else {
            let back = if head.method.is_safe() { address::current(&head.uri) } else { address::back(&head.uri) };
            return Redirect::to(&link("sign-in", &[("back", &back)])).into_response();
        };
        if let Err(failure) = auth.admit(token, &head).await {
            return refuse(failure, "overview");
        }
    }
    next.run(Request::from_parts(head, body)).await
}

/// While the database is away nobody can tell who has signed out, so no session opens a page.
async fn has_session(auth: &DashboardAuth, request: &Parts) -> Result<bool, PageError> {
    let Some(session) = auth.sessions.find(&request.headers, auth.engine.clock().now()) else { return Ok(false) };
    Ok(!auth.engine.has_session_ended(&session.id).await?)
}

/// Nested at `/admin`, the root has no slash at its end, so links from it must begin with `admin/`.
fn nested_base(request: &Parts) -> String {
    let nested = request.extensions.get::<NestedPath>().map(NestedPath::as_str);
    let last = nested.and_then(|path| path.rsplit('/').next()).filter(|last| !last.is_empty());
    last.map(|last| format!("./{last}/")).unwrap_or_default()
}

pub(super) async fn page(uri: Uri) -> Response {
    form(None, &address::back(&uri))
}

pub(super) async fn submit(State(auth): State<DashboardAuth>, request: Parts, body: Body) -> Response {
    let back = address::back(&request.uri);
    let body =
        timeout(FORM_TIMEOUT, to_bytes(body, MAX_FORM_BYTES)).await.ok().and_then(Result::ok).unwrap_or_default();
    let token = url::form_urlencoded::parse(&body).find(|(name, _)| name == "token").unwrap_or_default().1;
    match auth.admit(&token, &request).await {
        Ok(()) => enter(&auth, &request, &back),
        Err(failure) => refuse(failure, &back),
    }
}

/// Follows the link that `tillhook dev` prints. It always redirects, so that no page has the token in its address.
///
/// Addresses end up in histories and proxies' logs, so this is refused where real money is involved.
async fn by_link(auth: &DashboardAuth, token: &str, request: &Parts, base: &str) -> Response {
    let is_live = auth.engine.settings().sources.iter().any(|source| source.is_live());
    let overview = format!("{base}overview");
    // A cookie that was set above a nested dashboard would go to the whole app.
    if !is_live && base.is_empty() && auth.admit(token, request).await.is_ok() {
        return enter(auth, request, &overview);
    }
    Redirect::to(&overview).into_response()
}

pub(super) async fn sign_out(State(auth): State<DashboardAuth>, headers: HeaderMap) -> Response {
    let no_cookie = [(SET_COOKIE, auth.sessions.end(is_secure(&headers)))];
    if let Some(session) = auth.sessions.find(&headers, auth.engine.clock().now())
        && auth.engine.end_session(&session.id, session.expires_at).await.is_err()
    {
        let text = "This browser is signed out. But a copy of its cookie would work until it expires, or until you \
                    change the admin token.";
        return (no_cookie, PageError::new(StatusCode::SERVICE_UNAVAILABLE, text)).into_response();
    }
    (no_cookie, Redirect::to("sign-in")).into_response()
}

fn enter(auth: &DashboardAuth, request: &Parts, page: &str) -> Response {
    let cookie = auth.sessions.start(auth.engine.clock().now(), is_secure(&request.headers));
    ([(SET_COOKIE, cookie)], Redirect::to(page)).into_response()
}

fn refuse(failure: PageError, back: &str) -> Response {
    let mut response = (failure.status, form(Some(&failure.text), back)).into_response();
    if failure.status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn form(problem: Option<&str>, back: &str) -> Response {
    let body = html! {
        main.entrance {
            (layout::brand())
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
    layout::document("Sign in", body)
}
