//! The seam between the engine and whatever answers for Stripe.

use std::{fmt, pin::Pin};

use bytes::Bytes;
use jiff::Timestamp;

/// The `Stripe-Version` of every request, so that an account's upgrade changes no reply.
pub const API_VERSION: &str = "2026-12-16.endive";

/// What [`Api::get`] returns: `Box::pin(async move { … })`.
pub type ApiFuture<'a> = Pin<Box<dyn Future<Output = Result<Reply, ApiError>> + Send + 'a>>;

/// Where a source gets Stripe's objects from. [`HttpApi`](super::HttpApi) is the default.
///
/// An implementation makes one request. Paging, the rate limit, timeouts and retries are the engine's work.
///
/// ```
/// use tillhook::stripe::{Api, ApiError, ApiFuture, Reply, Request};
///
/// struct OneCustomer;
///
/// impl Api for OneCustomer {
///     fn get<'a>(&'a self, request: &'a Request) -> ApiFuture<'a> {
///         Box::pin(async move {
///             match request.path.as_str() {
///                 "/v1/customers/cus_1" => Ok(Reply::new(r#"{"id": "cus_1", "object": "customer"}"#)),
///                 path => Err(ApiError::NotFound(format!("nothing is at {path}"))),
///             }
///         })
///     }
/// }
/// ```
pub trait Api: Send + Sync + 'static {
    /// Answers a GET as Stripe would.
    fn get<'a>(&'a self, request: &'a Request) -> ApiFuture<'a>;
}

impl fmt::Debug for dyn Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Api")
    }
}

/// A GET to make of Stripe's API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Such as `/v1/subscriptions/sub_123`.
    pub path: String,
    /// The query's names and values, not yet encoded.
    pub query: Vec<(String, String)>,
    /// The connected account to read, or none for the key's own.
    pub account: Option<String>,
    /// The `context` of the thin event that led to the request. It names `account` in the way that the key needs.
    pub context: Option<String>,
}

impl Request {
    /// A request for `path` in the key's own account.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Adds a parameter to the query.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.to_owned(), value.to_string()));
        self
    }

    /// Reads a connected account, or with `None` the key's own.
    #[must_use]
    pub fn in_account(self, account: Option<&str>) -> Self {
        Self { account: account.map(str::to_owned), ..self }
    }

    /// One of the ledger's requests, in the same account as this one.
    pub(crate) fn beside(&self, asked: tillhook_core::ledger::Request) -> Self {
        let query = asked.query.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { path: asked.path, query, ..self.clone() }
    }

    /// Whether this goes to the v2 API, which pages and names accounts in its own way.
    pub(super) fn is_v2(&self) -> bool {
        self.path.starts_with("/v2/")
    }
}

/// A successful reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// Its JSON.
    pub body: Bytes,
    /// When it was true, by Stripe's clock. Without this the engine goes by its own.
    pub date: Option<Timestamp>,
}

impl Reply {
    /// A reply that is true now.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), date: None }
    }

    /// Says when it was true: Stripe's `Date` header, or the time at which a cache fetched it.
    #[must_use]
    pub fn dated(self, date: Timestamp) -> Self {
        Self { date: Some(date), ..self }
    }
}

/// Why there is no reply. The text is Stripe's own where it gave any, and never holds the key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ApiError {
    /// Stripe is out of reach, overloaded or failing. The same request may succeed later.
    #[error("Stripe can't answer now: {0}")]
    Busy(String),
    /// 401: the key is wrong, expired or revoked.
    #[error("Stripe refused the API key: {0}")]
    KeyRefused(String),
    /// 403: the key may not read this.
    #[error("the API key lacks a permission: {0}")]
    Forbidden(String),
    /// 404: there is no such object.
    #[error("Stripe didn't find it: {0}")]
    NotFound(String),
    /// The reply is too long to hold. A list is asked for again in smaller pages.
    #[error("Stripe's reply is too long")]
    TooLong,
    /// Anything else that another try won't mend.
    #[error("the request to Stripe failed: {0}")]
    Failed(String),
}

impl ApiError {
    /// Whether only a person can mend it, by changing the key or what it may read.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::KeyRefused(_) | Self::Forbidden(_))
    }

    /// Whether the answer is that this key gets nothing here, which a caller that can do without may accept.
    pub(crate) fn is_unavailable_to_key(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::NotFound(_) | Self::Failed(_))
    }
}
