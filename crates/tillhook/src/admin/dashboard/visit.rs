//! What a handler knows of its request.

use std::{borrow::Cow, convert::Infallible, sync::Arc};

use axum::extract::{FromRequestParts, Query};
use http::{StatusCode, Uri, request::Parts};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::{actions::Done, frame::Failure, show::link};
use crate::{DestinationStatus, Engine, Settings, Status, StoreError};

/// Longer than any id, reference or e-mail address, or an address with several of them.
const MAX_QUERY_BYTES: usize = 8 << 10;

/// A signed-in person's request for a page.
pub(super) struct Visit {
    pub engine: Engine,
    pub settings: Arc<Settings>,
    pub now: Timestamp,
    /// Some pages are of use even while the database is away.
    pub status: Result<Status, StoreError>,
    /// What the action that led here did.
    pub done: Option<Done>,
    uri: Uri,
}

impl FromRequestParts<Engine> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Result<Self, Infallible> {
        Ok(Self {
            engine: engine.clone(),
            settings: engine.settings(),
            now: engine.clock().now(),
            status: engine.status().await,
            done: Query::try_from_uri(&parts.uri).ok().map(|Query(done)| done),
            uri: parts.uri.clone(),
        })
    }
}

impl Visit {
    /// This page's address.
    pub fn here(&self) -> String {
        address(&self.uri)
    }

    /// This page's address with another value for one parameter. It starts again at the top of a list.
    pub fn with(&self, name: &str, value: &str) -> String {
        rewrite(&self.uri, &[name, "cursor"], &[(name, value)])
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        query_pairs(&self.uri).find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn destinations(&self) -> &[DestinationStatus] {
        self.status.as_ref().map_or(&[], |status| &status.destinations)
    }

    pub fn destination(&self, name: &str) -> Option<&DestinationStatus> {
        self.destinations().iter().find(|destination| destination.name == name)
    }

    /// With only one source, its name tells nothing.
    pub fn has_several_sources(&self) -> bool {
        self.settings.sources.len() > 1
    }
}

/// A query's parameters. A form sends its empty fields too, and a pasted id may have spaces around it.
pub(super) fn query_pairs(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.map(|(name, value)| (name, Cow::from(value.trim().to_owned()))).filter(|(_, value)| !value.is_empty())
}

/// A page's relative address, without the report of the action that led to it.
pub(super) fn address(uri: &Uri) -> String {
    rewrite(uri, &[], &[])
}

fn rewrite(uri: &Uri, without: &[&str], with: &[(&str, &str)]) -> String {
    let is_kept = |name: &str| !without.contains(&name) && !["done", "count", "token"].contains(&name);
    let kept: Vec<_> = query_pairs(uri).filter(|(name, _)| is_kept(name)).collect();
    let pairs: Vec<_> = kept.iter().map(|(name, value)| (&**name, &**value)).chain(with.iter().copied()).collect();
    let page = uri.path().trim_start_matches('/');
    link(if page.is_empty() { "overview" } else { page }, &pairs)
}

/// Where to go after a form: one of the dashboard's own pages, whatever the request says.
pub(super) fn back(uri: &Uri) -> String {
    let is_own = |address: &str| {
        let (page, query) = address.split_once('?').unwrap_or((address, ""));
        !page.is_empty()
            && page.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            && query.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let given = query_pairs(uri).find(|(name, address)| name == "back" && is_own(address));
    given.map_or("overview".to_owned(), |(_, address)| address.into_owned())
}

/// Some of the query's parameters. Actions take theirs there too.
pub(super) struct Fields<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Fields<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query_pairs(&parts.uri)).finish();
        let uri = format!("/?{query}").parse().ok().filter(|_| query.len() <= MAX_QUERY_BYTES);
        let uri = uri.ok_or_else(|| Failure::new(StatusCode::URI_TOO_LONG, "This address is too long."))?;
        Query::try_from_uri(&uri).map(|Query(fields)| Self(fields)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once(": ").map_or(text.as_str(), |(_, cause)| cause);
            Failure::new(StatusCode::BAD_REQUEST, format!("This address is not one of the dashboard's: {cause}."))
        })
    }
}
