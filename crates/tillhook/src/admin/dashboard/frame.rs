//! What surrounds every page, and the page for a request that fails.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::{
    show::{Tone, badge, mask, words},
    visit::Visit,
};
use crate::{StoreError, query::RequestError};

/// What a handler gives.
pub(super) type Reply = Result<Response, Failure>;

/// The parts of the navigation, each with its page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Overview,
    Deliveries,
    Events,
    Facts,
    Disputes,
    Rejections,
    /// Not in the navigation.
    Search,
}

const NAVIGATION: [(Section, &str, &str); 6] = [
    (Section::Overview, "overview", "Overview"),
    (Section::Deliveries, "deliveries", "Deliveries"),
    (Section::Events, "events", "Events"),
    (Section::Facts, "facts", "Facts"),
    (Section::Disputes, "disputes", "Disputes"),
    (Section::Rejections, "rejections", "Rejections"),
];

/// How often the script fetches a page again.
#[derive(Clone, Copy)]
pub(super) enum Refresh {
    Never,
    /// As often as the graphs gain a point.
    Slowly,
    /// For someone who is waiting for an attempt's result.
    Quickly,
}

impl Refresh {
    pub fn while_waiting(is_waiting: bool) -> Self {
        if is_waiting { Self::Quickly } else { Self::Never }
    }
}

impl Visit {
    pub fn page(&self, section: Section, title: &str, refresh: Refresh, content: Markup) -> Reply {
        let seconds = match refresh {
            Refresh::Never => None,
            Refresh::Slowly => Some(10),
            Refresh::Quickly => Some(2),
        };
        let body = html! {
            (header(Some(self), section))
            main #main data-refresh=[seconds] {
                @if let Some(done) = &self.done { p.note.good role="status" { (done.words()) } }
                (content)
            }
            footer { "tillhook " (env!("CARGO_PKG_VERSION")) " · Times are in UTC" }
        };
        Ok(document(title, body))
    }
}

/// The only way out for HTML, so that a client secret is masked wherever it turns up.
pub(super) fn document(title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                meta name="robots" content="noindex";
                title { (title) " · tillhook" }
                link rel="icon" href="assets/icon.svg";
                link rel="stylesheet" href="assets/style.css";
                script type="module" src="assets/script.js" {}
            }
            body { (body) }
        }
    };
    Html(mask::by_shape(&page.0)).into_response()
}

pub(super) fn brand() -> Markup {
    html! { a.brand href="overview" { img src="assets/icon.svg" alt="" width="24" height="24"; "tillhook" } }
}

fn header(visit: Option<&Visit>, current: Section) -> Markup {
    let dead = visit.and_then(|visit| visit.status.as_ref().ok()).map_or(0, |status| status.deliveries.dead);
    let is_test = visit.is_some_and(|visit| visit.settings.sources.iter().all(|source| !source.is_live()));
    html! {
        a.skip href="#main" { "Skip to the content" }
        header {
            div.bar {
                (brand())
                @if is_test { (badge(Tone::Warn, "test mode")) }
                form.search action="search" role="search" {
                    input #search type="search" name="q" value=[visit.and_then(|visit| visit.parameter("q"))] required
                        aria-label="Search" placeholder="Stripe id, reference or e-mail"
                        autocapitalize="off" spellcheck="false";
                    kbd aria-hidden="true" { "/" }
                }
                form.leave method="post" action="sign-out" { button.plain { "Sign out" } }
            }
            nav aria-label="Pages" {
                @for (section, page, name) in NAVIGATION {
                    a href=(page) aria-current=[(section == current).then_some("page")] {
                        (name)
                        @if section == Section::Deliveries {
                            span #dead .count hidden[dead == 0] { (words::number(dead)) span { " dead" } }
                        }
                    }
                }
            }
        }
    }
}

/// Why a request came to nothing.
pub(super) struct Failure {
    pub status: StatusCode,
    pub text: String,
}

impl Failure {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    pub fn unknown(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("No such {what} is stored. Try the search box."))
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self::new(crate::admin::api::status_of(&error), words::sentence(&error.to_string()))
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        RequestError::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let title = match self.status {
            StatusCode::NOT_FOUND | StatusCode::GONE => "Not here",
            StatusCode::SERVICE_UNAVAILABLE => "The database is not answering",
            _ => "That didn't work",
        };
        let body = html! {
            (header(None, Section::Search))
            main #main { div.card.empty role="alert" { h1 { (title) } p { (self.text) } } }
        };
        (self.status, document(title, body)).into_response()
    }
}
