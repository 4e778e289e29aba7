//! Where an account sends its events.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{ApiError, Client, Request};

/// A webhook endpoint or an event destination, as Stripe has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WebhookEndpoint {
    /// Stripe's id for it.
    pub id: String,
    /// Where its events go, without the password or query that may guard it.
    pub url: String,
    /// Whether Stripe sends to it.
    pub enabled: bool,
    /// Whether it gets thin events rather than snapshots.
    pub thin: bool,
    /// Whether it gets the events of the account itself.
    pub own_events: bool,
    /// Whether it gets those of connected accounts.
    pub connected_events: bool,
    /// The types that it gets; `*` stands for all.
    pub enabled_events: Vec<String>,
    /// The version of its snapshots, or none for the account's default.
    pub api_version: Option<String>,
    /// The second of its latest edit, which only v2 gives.
    pub updated: Option<i64>,
}

impl WebhookEndpoint {
    /// Whether its URL is that of the source with this name.
    pub fn leads_to(&self, source: &str) -> bool {
        self.url.trim_end_matches('/').ends_with(&format!("/webhooks/{source}"))
    }

    /// Whether it gets events of this type.
    pub fn takes(&self, kind: &str) -> bool {
        self.enabled_events.iter().any(|enabled| enabled == kind || enabled == "*")
    }

    /// Reads either API's shape. `None` for a destination that isn't a webhook.
    fn parse(json: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let texts = |list: &Value| list.as_array().into_iter().flatten().filter_map(text).collect::<Vec<_>>();
        let mut url = Url::parse(json["url"].as_str().or(json["webhook_endpoint"]["url"].as_str())?).ok()?;
        url.set_query(None);
        url.set_password(None).ok()?;
        let senders = texts(&json["events_from"]);
        let (own_events, connected_events) = if senders.is_empty() {
            (json["application"].is_null(), !json["application"].is_null())
        } else {
            (senders.iter().any(|it| it.ends_with("self")), senders.iter().any(|it| !it.ends_with("self")))
        };
        Some(Self {
            id: text(&json["id"])?,
            url: url.into(),
            enabled: json["status"] != "disabled",
            thin: json["event_payload"] == "thin",
            own_events,
            connected_events,
            enabled_events: texts(&json["enabled_events"]),
            api_version: text(&json["api_version"]).or_else(|| text(&json["snapshot_api_version"])),
            updated: json["updated"].as_str().and_then(|time| time.parse().ok()).map(Timestamp::as_second),
        })
    }
}

impl Client {
    /// The endpoints from both APIs, or from the one that the key may read.
    pub(crate) async fn endpoints(&self) -> Result<Vec<WebhookEndpoint>, ApiError> {
        let v2 = Request::new("/v2/core/event_destinations").with("include[0]", "webhook_endpoint.url");
        let mut found = Vec::<WebhookEndpoint>::new();
        let mut denials = Vec::new();
        // An endpoint may be in both lists, and v2 says more about it.
        for list in [v2, Request::new("/v1/webhook_endpoints").with("limit", 100)] {
            match self.all(&list).await {
                Ok(entries) => {
                    let new = entries.iter().filter_map(WebhookEndpoint::parse);
                    found.extend(new.filter(|new| found.iter().all(|old| old.id != new.id)).collect::<Vec<_>>());
                }
                Err(error) if error.is_unavailable_to_key() => denials.push(error),
                Err(error) => return Err(error),
            }
        }
        match <[ApiError; 2]>::try_from(denials) {
            Ok([_, v1]) => Err(v1),
            Err(_) => Ok(found),
        }
    }
}
