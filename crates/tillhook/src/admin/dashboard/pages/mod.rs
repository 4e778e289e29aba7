//! The pages, and what their lists share.

pub mod deliveries;
pub mod disputes;
pub mod events;
pub mod facts;
mod objects;
pub mod overview;
pub mod rejections;
pub mod timeline;

use http::StatusCode;
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use maud::{Markup, html};

use super::{frame::Failure, visit::Visit};
use crate::query::Page;

/// A list's rows under their headings, with the way to further ones. `nothing` is shown when there are none at all.
fn table<T>(visit: &Visit, page: &Page<T>, headings: &[&str], nothing: Markup, row: impl Fn(&T) -> Markup) -> Markup {
    let is_first = visit.parameter("cursor").is_none();
    html! {
        @if !page.data.is_empty() {
            div.card.flush { table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for item in &page.data { tr { (row(item)) } } }
            } }
        } @else if page.next.is_some() {
            div.card.empty {
                h2 { "No match so far" } p { "A search stops after a moment. There are older ones to look through." }
            }
        } @else if is_first {
            div.card.empty { (nothing) }
        } @else {
            div.card.empty { h2 { "There are no more" } }
        }
        @if page.next.is_some() || !is_first {
            div.actions {
                @if !is_first { a.button href=(visit.with("cursor", "")) { "Back to the top" } }
                @if let Some(next) = page.next {
                    a.button rel="next" href=(visit.with("cursor", &next.to_string())) {
                        @if page.data.is_empty() { "Look further" } @else { "Next page" }
                    }
                }
            }
        }
    }
}

/// Links that set one parameter, given as its values with their labels.
fn tabs<'a>(visit: &Visit, name: &str, current: &str, choices: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! {
        div.tabs {
            @for (value, label) in choices {
                a href=(visit.with(name, value)) aria-current=[(value == current).then_some("true")] { (label) }
            }
        }
    }
}

/// A form that narrows the list on `page`. It keeps the tab that the parameter `tab` chose.
fn filters(visit: &Visit, page: &str, tab: &str, example: &str, more: Markup) -> Markup {
    let is_set = ["type", "destination", "source", "since", "until"].iter().any(|name| visit.parameter(name).is_some());
    let sources = visit.settings.sources.iter().map(|source| source.name.as_str());
    html! {
        details.narrowing open[is_set] {
            summary { "Filters" }
            form.filters action=(page) {
                @if let Some(value) = visit.parameter(tab) { input type="hidden" name=(tab) value=(value); }
                label {
                    "Type" input name="type" value=[visit.parameter("type")] placeholder=(example) autocapitalize="off";
                }
                (more)
                @if visit.has_several_sources() { (select(visit, "Source", "source", sources)) }
                label { "From (UTC)" input type="datetime-local" name="since" value=[visit.parameter("since")]; }
                label { "Before (UTC)" input type="datetime-local" name="until" value=[visit.parameter("until")]; }
                button { "Filter" }
            }
        }
    }
}

fn select<'a>(visit: &Visit, label: &str, name: &str, values: impl Iterator<Item = &'a str>) -> Markup {
    let current = visit.parameter(name);
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "Any" }
                @for value in values { option selected[current.as_deref() == Some(value)] { (value) } }
            }
        }
    }
}

/// A time as a form sends it, which is taken for UTC.
fn time(text: Option<&str>) -> Result<Option<Timestamp>, Failure> {
    let read = |text: &str| text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
    let wrong = |_| Failure::new(StatusCode::BAD_REQUEST, "Write a time like 2027-01-02T10:00.");
    text.map(read).transpose().map_err(wrong)
}
