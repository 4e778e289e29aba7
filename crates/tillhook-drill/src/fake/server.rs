//! What happens to every request: scripts, the checks of key, version and rate, and the log.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::fmt::rfc2822::DateTimePrinter;

use super::call::ReadRequest;
use super::error::ErrorReply;
use super::gap::Gap;
use super::query::Query;
use super::routes;
use super::script::Script;
use super::state::{ACCOUNT_ID, FakeState, LoggedRequest, SharedState};
use crate::sample::ApiVersion;

/// Enough to page through 100,000 objects several times over.
const MAX_LOGGED_REQUESTS: usize = 10_000;

pub(super) fn router(shared: Arc<SharedState>) -> Router {
    Router::new().fallback(move |request: Parts| handle(shared.clone(), request))
}

async fn handle(shared: Arc<SharedState>, request: Parts) -> Response {
    let (response, script) = shared.lock().respond(&request);
    shared.request_count.send_modify(|count| *count += 1);
    if let Some(script) = script {
        script.wait().await;
    }
    response
}

impl FakeState {
    fn respond(&mut self, request: &Parts) -> (Response, Option<Script>) {
        let path = request.uri.path();
        let script = self.take_script(path).or_else(|| self.is_over_rate().then(|| Script::on(path).error(429)));
        let (status, body) = script.as_ref().and_then(|script| script.reply.clone()).unwrap_or_else(|| {
            let answer = self.answer(request);
            self.log_gap(request, answer.as_ref().err());
            answer.map_or_else(|error| (error.status, error.body()), |body| (200, body))
        });
        self.log(request, status);

        let now = jiff::Timestamp::from_second(self.now()).unwrap_or_default();
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap_or_default();
        let own = [("content-type", "application/json"), ("date", &date), ("request-id", "req_fake")];
        let scripted = script.iter().flat_map(|script| &script.headers).map(|(name, value)| (&**name, &**value));
        let mut response = (StatusCode::from_u16(status).unwrap_or(StatusCode::IM_A_TEAPOT), body).into_response();
        for (name, value) in own.into_iter().chain(scripted) {
            if let Ok(name) = HeaderName::try_from(name)
                && let Ok(value) = HeaderValue::try_from(value)
            {
                response.headers_mut().insert(name, value);
            }
        }
        (response, script)
    }

    fn answer(&self, request: &Parts) -> Result<String, ErrorReply> {
        let path = request.uri.path();
        self.check_key(request)?;
        match header(request, "stripe-version") {
            None if path.starts_with("/v2/") => {
                return Err(ErrorReply::invalid("The Stripe-Version header is required."));
            }
            Some(text) if !text.parse::<ApiVersion>().is_ok_and(|version| version.as_str() == text) => {
                return Err(ErrorReply::invalid(format!("Invalid Stripe API version: {text}")));
            }
            _ => {}
        }
        let account_id = match (header(request, "stripe-account"), header(request, "stripe-context")) {
            (Some(_), Some(_)) => return Err(ErrorReply::invalid("Send Stripe-Account or Stripe-Context, not both.")),
            (account, context) => account.or(context.and_then(|path| path.rsplit('/').next())).unwrap_or(ACCOUNT_ID),
        };
        let account = self.accounts.get(account_id).ok_or_else(|| {
            ErrorReply::new(403, format!("The provided key does not have access to account '{account_id}'."))
        })?;
        if request.method != Method::GET {
            return Err(ErrorReply::new(403, "This stand-in for Stripe's API only answers reads.").gap());
        }
        let query = Query::parse(request.uri.query().unwrap_or_default());
        routes::get(ReadRequest {
            account,
            account_id,
            path,
            query,
            now: self.now(),
            hides_subscribers: self.hides_subscribers,
        })
    }

    fn check_key(&self, request: &Parts) -> Result<(), ErrorReply> {
        let key = match header(request, "authorization").and_then(|value| value.split_once(' ')) {
            Some(("Bearer", key)) => key.to_owned(),
            Some(("Basic", encoded)) => {
                String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).replace(':', "")
            }
            _ => return Err(ErrorReply::new(401, "You did not provide an API key.")),
        };
        let is_accepted = match &self.key {
            Some(accepted) => key == *accepted,
            None => key.starts_with("sk_test_") || key.starts_with("rk_test_"),
        };
        if is_accepted { Ok(()) } else { Err(ErrorReply::new(401, "Invalid API Key provided.")) }
    }

    fn take_script(&mut self, path: &str) -> Option<Script> {
        self.scripts.retain(|script| script.remaining > 0);
        let script = self.scripts.iter_mut().find(|script| path.starts_with(&script.prefix))?;
        script.remaining -= 1;
        Some(script.clone())
    }

    fn is_over_rate(&mut self) -> bool {
        let now = self.now();
        let (second, count) = self.rate_window;
        self.rate_window = (now, if second == now { count.saturating_add(1) } else { 1 });
        self.rate_limit.is_some_and(|limit| self.rate_window.1 > limit)
    }

    fn log_gap(&mut self, request: &Parts, error: Option<&ErrorReply>) {
        let bare_expansions = self.accounts.values().filter(|account| account.has_expanded_unknown.take()).count();
        let reason = match error {
            Some(error) if error.is_gap => error.message.clone(),
            None if bare_expansions > 0 => "It lacks an object that was to be expanded.".to_owned(),
            _ => return,
        };
        if self.gaps.len() == MAX_LOGGED_REQUESTS {
            self.gaps.pop_front();
        }
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let values: Vec<_> = query.map(|(_, value)| value).collect();
        let target = format!("{}?{}", request.uri.path(), values.join("&"));
        self.gaps.push_back(Gap { at: Instant::now(), method: request.method.to_string(), target, reason });
    }

    fn log(&mut self, request: &Parts, status: u16) {
        if self.requests.len() == MAX_LOGGED_REQUESTS {
            self.requests.pop_front();
        }
        self.requests.push_back(LoggedRequest {
            method: request.method.to_string(),
            path: request.uri.path().into(),
            query: url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            account: header(request, "stripe-account").or(header(request, "stripe-context")).map(Into::into),
            version: header(request, "stripe-version").map(Into::into),
            has_key: request.headers.contains_key("authorization"),
            status,
        });
    }
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}
