//! What a request must pass before any page or action, and what every response carries.

use axum::{
    extract::{NestedPath, Request, State},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};

use super::{
    frame::Failure,
    session::Sessions,
    show::link,
    sign_in,
    visit::{self, query_pairs},
};
use crate::{
    Engine,
    admin::{
        Tokens,
        tokens::{Refusal, Role, bearer},
    },
};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(Clone)]
pub(super) struct Gate {
    pub engine: Engine,
    pub sessions: Sessions,
    tokens: Tokens,
}

impl Gate {
    pub fn new(engine: &Engine, tokens: &Tokens) -> Self {
        Self { engine: engine.clone(), sessions: Sessions::new(tokens.shared_secret()), tokens: tokens.clone() }
    }

    /// Lets in the admin token and no other.
    pub async fn admit(&self, token: &str, request: &Parts) -> Result<(), Failure> {
        let (status, text) = match self.tokens.check(token, request).await {
            Ok(Role::Admin) => return Ok(()),
            Ok(Role::Read) => {
                (StatusCode::FORBIDDEN, "That is the read token, which opens no page. Use the admin token.")
            }
            Err(Refusal::Wrong) => (StatusCode::UNAUTHORIZED, "That is not the admin token."),
            Err(Refusal::Guessing) => {
                (StatusCode::TOO_MANY_REQUESTS, "That is not the admin token. After so many tries, each is slowed.")
            }
        };
        Err(Failure::new(status, text))
    }
}

pub(super) async fn require_sign_in(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    if head.uri.path() == "/" && head.method == Method::GET {
        let base = nested_base(&head);
        if let Some((_, token)) = query_pairs(&head.uri).find(|(name, _)| name == "token") {
            return sign_in::by_link(&gate, &token, &head, &base).await;
        } else if !base.is_empty() {
            return Redirect::to(&format!("{base}overview")).into_response();
        }
    }
    if !gate.sessions.is_open(&head.headers, gate.engine.clock().now()) {
        // A proxy that has its own sign-in can send the token in place of a cookie.
        let Some(token) = bearer(&head.headers) else {
            let back = if head.method.is_safe() { visit::address(&head.uri) } else { visit::back(&head.uri) };
            return Redirect::to(&link("sign-in", &[("back", &back)])).into_response();
        };
        if let Err(failure) = gate.admit(token, &head).await {
            return sign_in::refuse(failure, "overview");
        }
    }
    next.run(Request::from_parts(head, body)).await
}

/// Nested at `/admin`, the root has no slash at its end, so links from it must begin with `admin/`.
fn nested_base(request: &Parts) -> String {
    let nested = request.extensions.get::<NestedPath>().map(NestedPath::as_str);
    let last = nested.and_then(|path| path.rsplit('/').next()).filter(|last| !last.is_empty());
    last.map(|last| format!("./{last}/")).unwrap_or_default()
}

pub(super) async fn require_own_origin(request: Request, next: Next) -> Response {
    if request.method().is_safe() || is_own_origin(&request) {
        return next.run(request).await;
    }
    let text = "This form came from another site, so nothing was done. If it was the dashboard's own, let your proxy \
                pass on the Host header.";
    Failure::new(StatusCode::FORBIDDEN, text).into_response()
}

/// The browser's own word holds whatever a proxy does to `Host`, but it gives it only over HTTPS and on loopback.
fn is_own_origin(request: &Request) -> bool {
    let headers = request.headers();
    if let Some(site) = text(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    let Some((_, origin)) = text(headers, "origin").and_then(|origin| origin.split_once("://")) else { return false };
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let hosts = [text(headers, "host"), text(headers, "x-forwarded-host"), authority];
    hosts.into_iter().flatten().any(|host| host.eq_ignore_ascii_case(origin))
}

/// Whether the browser reached us over TLS, be it ours or a proxy's.
pub(super) fn is_secure(headers: &HeaderMap) -> bool {
    ["origin", "x-forwarded-proto"].iter().filter_map(|name| text(headers, name)).any(|it| it.starts_with("https"))
}

/// A header's first value, which is the one nearest to the browser.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim)
}

pub(super) async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under `no-referrer` a browser would blank the `Origin` of our own forms.
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
