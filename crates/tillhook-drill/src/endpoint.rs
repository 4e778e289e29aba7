//! One request to the endpoint, made as Stripe makes it, or deliberately not.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_LENGTH, LOCATION};
use tillhook_core::secret::{FactsSecret, SigningSecret};
use tillhook_core::signature::{sign, sign_fact};
use url::Url;

use crate::error::DrillError;
use crate::exchange::{Exchange, PostResult};
use crate::http;
use crate::sample::Sample;
use crate::throttle::Throttle;

/// Long enough for a server to read one piece of a body before the next is written.
const PAUSE_BETWEEN_PIECES: Duration = Duration::from_millis(30);

/// An event, and how to send it.
#[derive(Debug, Clone)]
pub(crate) struct Post {
    pub(crate) event: Sample,
    signing: SignatureStyle,
    is_in_pieces: bool,
    /// For a change that happens after the endpoint may have read the object, and so can't be dated in advance.
    pub(crate) is_created_when_sent: bool,
    /// Whether it waits until the endpoint has had time to act on the events before it.
    pub(crate) is_late: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignatureStyle {
    Plain,
    SecondsAgo(i64),
    OldThenNew,
    NewThenOld,
    WithExtras,
    /// Signed and sent without white space, which Stripe never does.
    Compact,
    ThenReindented,
    OtherSecret,
    OnlyV0,
    Missing,
}

impl From<Sample> for Post {
    fn from(event: Sample) -> Self {
        Self { event, signing: SignatureStyle::Plain, is_in_pieces: false, is_created_when_sent: false, is_late: false }
    }
}

impl Post {
    pub(crate) fn signed(self, signing: SignatureStyle) -> Self {
        Self { signing, ..self }
    }

    pub(crate) fn in_pieces(self) -> Self {
        Self { is_in_pieces: true, ..self }
    }

    pub(crate) fn created_when_sent(self) -> Self {
        Self { is_created_when_sent: true, ..self }
    }

    pub(crate) fn late(self) -> Self {
        Self { is_late: true, ..self }
    }

    /// What sets this request apart, for the report.
    fn detail(&self) -> String {
        let object = self.event.object();
        let quantity = &object["items"]["data"][0]["quantity"];
        let quantity_before = self.event.get("data.previous_attributes.items.data.0.quantity");
        let is_about_quantity = *quantity != 1 || (!quantity_before.is_null() && quantity_before != quantity);
        let state = match object["object"].as_str() {
            Some("checkout.session") => object["payment_status"].as_str().map(Into::into),
            Some("charge") if object["amount_refunded"] != 0 => Some(format!("{} refunded", object["amount_refunded"])),
            Some("subscription") if is_about_quantity => Some(format!("quantity {quantity}")),
            _ => object["status"].as_str().map(Into::into),
        };
        let signing = match self.signing {
            SignatureStyle::Plain | SignatureStyle::Compact => None,
            SignatureStyle::SecondsAgo(seconds) if seconds < 0 => Some(format!("signed {} s ahead", -seconds)),
            SignatureStyle::SecondsAgo(seconds) => Some(format!("signed {seconds} s ago")),
            SignatureStyle::OldThenNew => Some("two v1, the old secret's first".into()),
            SignatureStyle::NewThenOld => Some("two v1, the old secret's last".into()),
            SignatureStyle::WithExtras => Some("with v0 and other items in the header".into()),
            SignatureStyle::ThenReindented => Some("white space changed after signing".into()),
            SignatureStyle::OtherSecret => Some("signed with another secret".into()),
            SignatureStyle::OnlyV0 => Some("with a v0 and no v1".into()),
            SignatureStyle::Missing => Some("with no Stripe-Signature".into()),
        };
        let pieces = self.is_in_pieces.then(|| "sent in pieces".into());
        let late = self.is_late.then(|| "after a pause".into());
        http::excerpt(
            [state, signing, pieces, late].into_iter().flatten().collect::<Vec<String>>().join(", ").as_bytes(),
        )
    }
}

#[derive(Debug)]
pub(crate) struct EndpointClient {
    client: reqwest::Client,
    url: Url,
    secret: SigningSecret,
    /// A secret that the endpoint doesn't have. It stands in for the old secret where none is given.
    unknown_secret: SigningSecret,
    old_secret: Option<SigningSecret>,
    pub(crate) throttle: Throttle,
}

impl EndpointClient {
    pub(crate) fn new(
        url: &Url,
        secret: &SigningSecret,
        old_secret: Option<&SigningSecret>,
        timeout: Duration,
        throttle: Throttle,
    ) -> Result<Self, DrillError> {
        let unknown_secret = SigningSecret::parse(&format!("whsec_{:032x}", fastrand::u128(..)));
        Ok(Self {
            client: http::client(url, timeout)?,
            url: url.clone(),
            secret: secret.clone(),
            unknown_secret: unknown_secret.expect("whsec_ and hex digits is a signing secret"),
            old_secret: old_secret.cloned(),
            throttle,
        })
    }

    /// Posts until the answer is no 429, or the rate limit has lasted too long.
    pub(crate) async fn post(&self, post: &Post) -> Exchange {
        loop {
            self.throttle.wait().await;
            if let Some(exchange) = self.try_post(post).await {
                return exchange;
            }
        }
    }

    /// Whether the endpoint takes a request that is signed as tillhook signs facts. The type is one that no handler knows.
    pub(crate) async fn takes_facts(&self, secret: &FactsSecret) -> bool {
        let id = format!("fact_drill{:016x}", fastrand::u64(..));
        let now = jiff::Timestamp::now();
        let body = serde_json::json!({"id": id, "type": "drill.greeting", "timestamp": now.to_string(), "data": {}});
        let body = body.to_string();
        let request = (self.client.post(self.url.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", now.as_second())
            .header("webhook-signature", sign_fact(&id, body.as_bytes(), secret, now.as_second()));
        request.body(body).send().await.is_ok_and(|response| response.status().is_success())
    }

    /// `None` if it is to be tried again.
    async fn try_post(&self, post: &Post) -> Option<Exchange> {
        let (body, signature) = self.sign(post);
        let mut request = self
            .client
            .post(self.url.clone())
            .header("content-type", "application/json; charset=utf-8")
            .header("user-agent", "Stripe/1.0 (+https://stripe.com/docs/webhooks)")
            .header("accept", "*/*; q=0.5, application/xml")
            .header("cache-control", "no-cache")
            .header(CONTENT_LENGTH, body.len());
        if let Some(signature) = signature {
            request = request.header("stripe-signature", signature);
        }
        let request = request.body(if post.is_in_pieces { in_pieces(&body) } else { body.into() });

        let started = Instant::now();
        let answer = match request.send().await {
            Ok(response) => {
                let status = response.status();
                if status != StatusCode::TOO_MANY_REQUESTS {
                    self.throttle.pass();
                } else if self.throttle.pause(response.headers()) {
                    return None;
                }
                let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
                let reply = match location {
                    Some(location) => format!("a redirect to {}", http::excerpt(location.as_bytes())),
                    None => http::excerpt(&http::read(response).await),
                };
                PostResult::Answered { status: status.as_u16(), reply }
            }
            Err(error) if error.is_connect() => PostResult::Unreachable { cause: http::cause(&error) },
            Err(error) if error.is_timeout() => PostResult::TimedOut,
            Err(error) => PostResult::Dropped { cause: http::cause(&error) },
        };
        Some(Exchange {
            event: post.event.id().into(),
            event_type: post.event.event_type().into(),
            created: post.event.created(),
            detail: post.detail(),
            answer,
            milliseconds: started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
        })
    }

    fn sign(&self, post: &Post) -> (Vec<u8>, Option<String>) {
        let body = match post.signing {
            SignatureStyle::Compact => without_white_space(&post.event.body()),
            _ => post.event.body(),
        };
        let now = jiff::Timestamp::now().as_second();
        let new = &self.secret;
        let old = self.old_secret.as_ref().unwrap_or(&self.unknown_secret);
        let by =
            |secrets: &[&SigningSecret], at| sign(&body, &secrets.iter().copied().cloned().collect::<Vec<_>>(), at);
        let header = match post.signing {
            SignatureStyle::Plain | SignatureStyle::Compact | SignatureStyle::ThenReindented => by(&[new], now),
            SignatureStyle::SecondsAgo(seconds) => by(&[new], now - seconds),
            SignatureStyle::OldThenNew => by(&[old, new], now),
            SignatureStyle::NewThenOld => by(&[new, old], now),
            SignatureStyle::WithExtras => format!("{},v0={},destination=we_1Sample", by(&[new], now), "0f".repeat(32)),
            SignatureStyle::OtherSecret => by(&[&self.unknown_secret], now),
            SignatureStyle::OnlyV0 => by(&[new], now).replace("v1=", "v0="),
            SignatureStyle::Missing => return (body, None),
        };
        match post.signing {
            SignatureStyle::ThenReindented => (without_white_space(&body), Some(header)),
            _ => (body, Some(header)),
        }
    }
}

/// Indented JSON as `JSON.stringify` would write it again: the same keys in the same order, on one line.
fn without_white_space(indented: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(indented);
    text.lines().map(|line| line.trim_start().replacen("\": ", "\":", 1)).collect::<String>().into_bytes()
}

/// The body, cut in the middle of each character of four bytes.
fn in_pieces(body: &[u8]) -> reqwest::Body {
    let pieces: Vec<_> = body.split_inclusive(|byte| *byte >= 0xF0).map(Bytes::copy_from_slice).collect();
    reqwest::Body::wrap(StreamBody::new(stream::iter(pieces).then(|piece| async {
        tokio::time::sleep(PAUSE_BETWEEN_PIECES).await;
        Ok::<_, Infallible>(Frame::data(piece))
    })))
}
