//! How values look. These know nothing of the engine or of requests.

pub mod chart;
mod finding;
pub mod json;
pub mod mask;
pub mod words;

pub(super) use crate::money;
pub use finding::Finding;
use jiff::Timestamp;
use maud::{Markup, html};
use tillhook_core::ledger::Scope;
use url::form_urlencoded;

/// Longer ids lose their middle, and a Checkout Session's is the only common one that is.
const WHOLE_ID_CHARS: usize = 34;
/// How much of a reply fits in a row.
const EXCERPT_CHARS: usize = 240;

/// How much something should worry a person, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Quiet,
    Good,
    Busy,
    Warn,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Quiet => "idle",
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }

    /// The tone of a state of anything: a delivery, a destination or one of the ledger's objects.
    pub fn of(state: &str) -> Self {
        match state {
            "done" | "healthy" | "paid" | "active" | "trialing" | "succeeded" | "won" | "prevented" => Self::Good,
            "waiting" | "pending" | "open" | "incomplete" => Self::Busy,
            "paused" | "pausing" | "failing" | "missing" | "past_due" | "requires_action" => Self::Warn,
            "dead" | "stuck" | "outage" | "failed" | "unpaid" | "uncollectible" | "lost" => Self::Bad,
            _ if state.ends_with("needs_response") => Self::Warn,
            _ if state.ends_with("under_review") => Self::Busy,
            _ => Self::Quiet,
        }
    }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (text) } }
}

pub fn state(name: &str) -> Markup {
    badge(Tone::of(name), &name.replace('_', " "))
}

/// The badges that say whose ledger something is in. Where there is only one source, it goes without saying.
pub fn scope(scope: &Scope, has_several_sources: bool) -> Markup {
    html! {
        @if has_several_sources {
            (badge(Tone::Quiet, &scope.source)) " "
            @if !scope.livemode { (badge(Tone::Warn, "test")) " " }
        }
        @if let Some(account) = &scope.account { (badge(Tone::Quiet, account)) }
    }
}

/// A page's relative address. Empty parameters are left out.
pub fn link(page: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
}

/// The address of an event's or a fact's page.
pub fn message_link(source: &str, id: &str) -> String {
    if id.starts_with("fact_") { link("fact", &[("id", id)]) } else { link("event", &[("id", id), ("source", source)]) }
}

pub fn delivery_link(id: i64) -> String {
    link("delivery", &[("id", &id.to_string())])
}

/// One of the engine's messages as a sentence.
pub fn prose(message: &str) -> Markup {
    with_code(&words::sentence(&mask::secrets(message)))
}

/// The engine's messages put commands between backticks.
pub fn with_code(text: &str) -> Markup {
    html! {
        @for (at, piece) in text.split('`').enumerate() { @if at % 2 == 1 { code { (piece) } } @else { (piece) } }
    }
}

/// An id, reference or e-mail address that leads to its timeline.
pub fn term(text: &str) -> Markup {
    let length = text.chars().count();
    let shown = if length > WHOLE_ID_CHARS && !text.contains('@') {
        let masked = mask::secrets(text);
        let end = masked.chars().skip(masked.chars().count().saturating_sub(6));
        masked.chars().take(18).chain(['…']).chain(end).collect()
    } else {
        text.to_owned()
    };
    html! { a.term href=(link("search", &[("q", text)])) title=(text) { (shown) } }
}

/// Such as "5 min ago", with the exact time on hover.
pub fn ago(at: Timestamp, now: Timestamp) -> Markup {
    html! { time datetime=(at) title=(words::moment(at)) { (words::relative(at, now)) } }
}

/// The time of day, with the date on hover.
pub fn clock(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(words::moment(at)) { (at.strftime("%H:%M:%S")) } }
}

/// The exact time, and how far off it is.
pub fn when(at: Timestamp, now: Timestamp) -> Markup {
    html! { time datetime=(at) { (words::moment(at)) } " " span.quiet { (words::relative(at, now)) } }
}

/// The start of an app's reply, on one line.
pub fn excerpt(reply: &str) -> String {
    let line = mask::secrets(reply).split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// A row of a description list, or nothing without a value.
pub fn field(name: &str, value: Option<impl maud::Render>) -> Markup {
    html! { @if let Some(value) = value { dt { (name) } dd { (value) } } }
}
