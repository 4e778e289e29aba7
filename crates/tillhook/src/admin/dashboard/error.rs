//! The page for a request that fails.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use maud::html;

use super::{
    layout::{Header, NavItem, document, document_below},
    show::words,
};
use crate::{StoreError, admin::status_code::status_of, query::RequestError};

pub(super) type PageResult = Result<Response, PageError>;

pub(super) struct PageError {
    pub status: StatusCode,
    pub text: String,
}

impl PageError {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    pub fn unknown(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("No such {what} is stored. Try the search box."))
    }
}

impl From<RequestError> for PageError {
    fn from(error: RequestError) -> Self {
        Self::new(status_of(&error), words::sentence(&error.to_string()))
    }
}

impl From<StoreError> for PageError {
    fn from(error: StoreError) -> Self {
        RequestError::from(error).into()
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let title = match self.status {
            StatusCode::NOT_FOUND | StatusCode::GONE => "Not here",
            StatusCode::SERVICE_UNAVAILABLE => "The database is not answering",
            _ => "That didn't work",
        };
        let body = html! {
            (Header::default().render(NavItem::Search))
            main #main { div.card.empty role="alert" {
                h1 { (title) }
                p { (self.text) }
                @if self.status == StatusCode::SERVICE_UNAVAILABLE {
                    p { "Stripe is told to try again, and work resumes by itself." }
                }
            } }
        };
        (self.status, document(title, body)).into_response()
    }
}

/// For an action's address that is opened as a page.
pub(super) async fn only_a_button() -> PageError {
    PageError::new(StatusCode::METHOD_NOT_ALLOWED, "Nothing was done. Only a button on a page can act.")
}

/// The page for a mistyped address.
pub fn no_such_page(path: &str) -> Response {
    let root = "../".repeat(path.matches('/').count().saturating_sub(1));
    let body = html! {
        main #main { div.card.empty role="alert" {
            h1 { "Not here" }
            p { "There is no page at this address. Go to the " a href={ (root) "overview" } { "overview" } "." }
        } }
    };
    (StatusCode::NOT_FOUND, document_below(&root, "Not here", body)).into_response()
}
