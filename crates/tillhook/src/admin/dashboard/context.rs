//! What a handler knows of its request.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use axum::extract::{FromRequestParts, Query};
use http::{Uri, request::Parts};
use jiff::Timestamp;
use maud::{Markup, html};
use tillhook_core::ledger::Scope;

use super::{
    address::{self, query_pairs, rewrite},
    error::{PageError, PageResult},
    flash::Flash,
    layout::{Header, NavItem, Refresh, document},
    show::link,
};
use crate::{DestinationStatus, Engine, Settings, Status, engine::dashboard::Tracked};

/// A signed-in person's request for a page.
pub(super) struct PageContext {
    pub engine: Engine,
    pub settings: Arc<Settings>,
    pub now: Timestamp,
    pub status: Status,
    /// What the action that led here did.
    flash: Option<Flash>,
    uri: Uri,
}

impl FromRequestParts<Engine> for PageContext {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Result<Self, PageError> {
        Ok(Self {
            engine: engine.clone(),
            settings: engine.settings(),
            now: engine.clock().now(),
            status: engine.status().await?,
            flash: Query::try_from_uri(&parts.uri).ok().map(|Query(flash)| flash),
            uri: parts.uri.clone(),
        })
    }
}

impl PageContext {
    /// Puts `content` into the layout.
    pub fn page(&self, section: NavItem, title: &str, refresh: Refresh, content: Markup) -> PageResult {
        let seconds = match refresh {
            Refresh::Never => None,
            Refresh::Slowly => Some(10),
            Refresh::Quickly => Some(2),
        };
        let search_text = self.parameter("q");
        let header = Header {
            dead_deliveries: self.status.deliveries.dead,
            is_test_mode: self.settings.sources.iter().all(|source| !source.is_live()),
            search_text: search_text.as_deref(),
        };
        let body = html! {
            (header.render(section))
            @if let Some(flash) = &self.flash { (flash.render()) }
            main #main data-refresh=[seconds] { (content) }
            footer { "tillhook " (env!("CARGO_PKG_VERSION")) " · Times are in UTC" }
        };
        Ok(document(title, body))
    }

    /// This page's address.
    pub fn here(&self) -> String {
        address::current(&self.uri)
    }

    /// This page's address with another value for one parameter. It starts again at the top of a list.
    pub fn with(&self, name: &str, value: &str) -> String {
        rewrite(&self.uri, &[name, "cursor"], &[(name, value)])
    }

    /// The page that an action came from.
    pub fn back(&self) -> String {
        address::back(&self.uri)
    }

    /// A button that posts `fields` to `action`, and names this page to come back to.
    pub fn button(&self, label: &str, action: &str, fields: &[(&str, &str)]) -> Markup {
        let here = self.here();
        let address = link(action, &[fields, &[("back", here.as_str())]].concat());
        html! { form method="post" action=(address) { button { (label) } } }
    }

    /// An event or a fact, with its deliveries.
    pub async fn message(&self, source: &str, id: &str) -> Result<Tracked, PageError> {
        self.messages(vec![(source, id)]).await?.pop().ok_or_else(|| PageError::unknown("event or fact"))
    }

    /// The events and facts with these sources and ids.
    pub async fn messages(&self, names: Vec<(&str, &str)>) -> Result<Vec<Tracked>, PageError> {
        let mut by_source = BTreeMap::<&str, Vec<String>>::new();
        for (source, id) in names {
            by_source.entry(source).or_default().push(id.to_owned());
        }
        let mut messages = Vec::new();
        for (source, ids) in by_source {
            messages.extend(self.engine.track_messages(source, ids).await?);
        }
        Ok(messages)
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        query_pairs(&self.uri).find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn destinations(&self) -> &[DestinationStatus] {
        &self.status.destinations
    }

    pub fn destination(&self, name: &str) -> Option<&DestinationStatus> {
        self.destinations().iter().find(|destination| destination.name == name)
    }

    pub fn scope(&self, source: &str, account: Option<&str>) -> Scope {
        let livemode = self.settings.source_named(source).is_some_and(|source| source.is_live());
        Scope { source: source.to_owned(), account: account.map(str::to_owned), livemode }
    }

    /// With only one source, pages leave its name out.
    pub fn has_several_sources(&self) -> bool {
        self.settings.sources.len() > 1
    }
}
