//! Whether a destination can be reached. `OPTIONS` carries no event and no signature, so no handler acts on it.

use std::time::Duration;

use http::Method;
use url::Url;

use super::{Finding, Level};
use crate::{Destination, Endpoint, Target, net, net::root_cause};

/// A person is waiting, and this request asks for no work.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn check(destination: &Destination) -> Option<Finding> {
    let Target::Http(endpoint) = &destination.target else { return None };
    let limit = destination.timeout.min(TIMEOUT);
    let (level, text) = match ask(endpoint, &endpoint.url, limit).await {
        Err(error) => (Level::Failure, format!("gives no answer: {}; check the app and `url`", root_cause(&error))),
        Ok(status) => judge(endpoint, status, limit).await,
    };
    let origin = endpoint.url.origin().ascii_serialization();
    Some(Finding::new(level, format!("destinations.{}", destination.name), format!("{origin} {text}")))
}

async fn judge(endpoint: &Endpoint, status: u16, limit: Duration) -> (Level, String) {
    let cause = net::likely_cause(status).unwrap_or_default();
    match status {
        502..=504 => (Level::Failure, format!("answers HTTP {status}: the app behind the proxy is down")),
        300..=399 => (Level::Warning, format!("redirects (HTTP {status}). {cause}")),
        _ if !cause.is_empty() && is_for_any_path(endpoint, status, limit).await => {
            (Level::Warning, format!("answers HTTP {status}, whatever the path. {cause}"))
        }
        401 | 403 => (
            Level::Warning,
            format!("answers HTTP {status}; if a sign-in or CSRF check guards it, exempt the route or set `headers`"),
        ),
        404 => (
            Level::Warning,
            "answers OPTIONS with HTTP 404. Some apps do so for a good route; check the path in `url`".into(),
        ),
        // Frameworks differ too much for any other answer to say whether a POST would find its route.
        _ => (Level::Ok, format!("can be reached (OPTIONS got HTTP {status})")),
    }
}

/// A handler may refuse a request with no signature, but only its framework refuses one for a path that has no handler.
async fn is_for_any_path(endpoint: &Endpoint, status: u16, limit: Duration) -> bool {
    let mut nowhere = endpoint.url.clone();
    nowhere.set_path("/tillhook-check-no-such-page");
    nowhere.set_query(None);
    ask(endpoint, &nowhere, limit).await.is_ok_and(|other| other == status)
}

async fn ask(endpoint: &Endpoint, url: &Url, limit: Duration) -> reqwest::Result<u16> {
    let request = net::http_client(url)?.request(Method::OPTIONS, url.clone());
    Ok(request.headers(endpoint.headers.clone()).timeout(limit).send().await?.status().as_u16())
}
