//! What a request must pass before its handler, and how the handler reads it.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{FromRequestParts, Path, Query, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode, Uri,
    header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS},
    request::Parts,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

use super::problem::Problem;
use crate::admin::tokens::{TokenError, TokenRole, Tokens, bearer};

/// Longer than any id, reference or e-mail address.
const MAX_VALUE_BYTES: usize = 2048;
/// A body holds only parameters.
const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The token and the parameters that one route accepts.
pub(super) struct RouteGuard {
    pub tokens: Tokens,
    pub role: TokenRole,
    pub parameters: Vec<String>,
    pub takes_upload: bool,
}

/// A request's checked parameters, as the query of a URI.
#[derive(Clone)]
struct CheckedQuery(Uri);

pub(super) async fn guard(State(route): State<Arc<RouteGuard>>, request: Request, next: Next) -> Response {
    let mut response = match route.admit(request).await {
        Ok(request) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl RouteGuard {
    async fn admit(&self, request: Request) -> Result<Request, Problem> {
        let (mut head, body) = request.into_parts();
        self.authorise(&head).await?;
        if head.method.is_safe() && head.uri.query().is_none() {
            return Ok(Request::from_parts(head, Body::empty()));
        }
        let mut pairs: Vec<_> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        if self.takes_upload {
            head.extensions.insert(self.check(&pairs)?);
            return Ok(Request::from_parts(head, body));
        }
        if !head.method.is_safe() {
            pairs.extend(pairs_in(body).await?);
        } else {
            // A form sends its empty fields too.
            pairs.retain(|(_, value)| !value.trim().is_empty());
        }
        head.extensions.insert(self.check(&pairs)?);
        Ok(Request::from_parts(head, Body::empty()))
    }

    async fn authorise(&self, request: &Parts) -> Result<(), Problem> {
        let Some(token) = bearer(&request.headers) else {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"));
        };
        let wrong = |status| Problem::new(status, "the token is wrong; use the one under [admin]");
        match self.tokens.check(token, request).await {
            Err(TokenError::Wrong) => Err(wrong(StatusCode::UNAUTHORIZED)),
            Err(TokenError::Guessing) => Err(wrong(StatusCode::TOO_MANY_REQUESTS)),
            Ok(TokenRole::Admin) => Ok(()),
            Ok(role) if role == self.role => Ok(()),
            Ok(TokenRole::Metrics) => {
                Err(Problem::new(StatusCode::FORBIDDEN, "the metrics token opens only /metrics; use the admin token"))
            }
            Ok(TokenRole::Read) => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the read token opens only the ledger's look-ups by id; use the admin token",
            )),
        }
    }

    /// A filter that is misspelt or empty is refused, since without it an operation would take in everything.
    fn check(&self, pairs: &[(String, String)]) -> Result<CheckedQuery, Problem> {
        let mut query = form_urlencoded::Serializer::for_suffix("/?".to_owned(), 2);
        for (name, value) in pairs {
            let problem = match value.trim() {
                _ if self.parameters.is_empty() => "is not a parameter of this route, which takes none".to_owned(),
                _ if !self.parameters.contains(name) => {
                    format!("is not a parameter of this route; it takes {}", self.parameters.join(", "))
                }
                "" => "is empty; give it a value or leave it out".to_owned(),
                value if value.len() > MAX_VALUE_BYTES => format!("is longer than {MAX_VALUE_BYTES} bytes"),
                value => {
                    query.append_pair(name, value);
                    continue;
                }
            };
            return Err(Problem::bad_request(format!("{name:?} {problem}")));
        }
        query.finish().parse().map(CheckedQuery).map_err(|_| Problem::bad_request("the parameters are too long"))
    }
}

/// The parameters that a request has in its body.
async fn pairs_in(body: Body) -> Result<Vec<(String, String)>, Problem> {
    let wrong = || Problem::bad_request("the body must be empty, or a small JSON object of the route's parameters");
    let body = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES))
        .await
        .map_err(|_| wrong())?
        .map_err(|_| wrong())?;
    if body.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let fields: serde_json::Map<String, Value> = serde_json::from_slice(json).map_err(|_| wrong())?;
    let pairs = fields.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some(Ok((name, text))),
        Value::Bool(_) | Value::Number(_) => Some(Ok((name, value.to_string()))),
        Value::Array(_) | Value::Object(_) => {
            Some(Err(Problem::bad_request(format!("{name:?} takes one plain value"))))
        }
    });
    pairs.collect()
}

/// Some of the parameters, from the query or from the body's JSON. The route must say that it takes them.
pub(super) struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let uri = parts.extensions.get().map_or(&parts.uri, |CheckedQuery(uri)| uri);
        Query::try_from_uri(uri).map(|Query(values)| Self(values)).map_err(|rejection| {
            let text = rejection.body_text();
            Problem::bad_request(text.strip_prefix("Failed to deserialize query string: ").unwrap_or(&text))
        })
    }
}

/// The id or name in the path.
pub(super) struct PathParam<T = String>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParam<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name))
            .map_err(|_| Problem::new(StatusCode::NOT_FOUND, "nothing has an id of this form"))
    }
}
