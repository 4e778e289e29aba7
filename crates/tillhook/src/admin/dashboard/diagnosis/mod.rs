//! Says where something is stuck, and what would mend it.

mod case;
mod deliveries;
mod ledger;

pub use deliveries::{about_deliveries, takers};
use maud::{Markup, html};

use super::{
    actions::Action,
    show::{Tone, message_link, prose},
    visit::Visit,
};
use crate::query::{Event, Subject, Timeline, events::TEST_AT_LIVE};

/// One thing that a person should know.
pub struct Finding {
    pub tone: Tone,
    title: String,
    text: Markup,
    remedy: Option<(Action, String)>,
}

impl Finding {
    fn new(tone: Tone, title: impl Into<String>, text: Markup) -> Self {
        Self { tone, title: title.into(), text, remedy: None }
    }

    fn mended_by(self, action: Action, label: impl Into<String>) -> Self {
        Self { remedy: Some((action, label.into())), ..self }
    }

    pub fn render(&self, visit: &Visit) -> Markup {
        html! {
            section class={ "finding " (self.tone.class()) } {
                div { h2 { (self.title) } (self.text) }
                @if let Some((action, label)) = &self.remedy { (action.button(visit, label, true)) }
            }
        }
    }
}

/// What there is to say about the result of a search for `query`, worst first. There is always something.
pub fn diagnose(timeline: &Timeline, query: &str, visit: &Visit) -> Vec<Finding> {
    let deliveries = timeline.entries.iter().flat_map(|entry| &entry.deliveries).map(|one| &one.delivery);
    let mut findings = about_deliveries(deliveries, visit);
    findings.extend(about_events(&events(timeline).collect::<Vec<_>>()));
    let case = case::Case::new(timeline, query);
    findings.extend(ledger::about_objects(&case, visit));
    findings.extend(deliveries::never_owed(&case, visit));
    if findings.iter().all(|finding| finding.tone == Tone::Quiet) {
        findings.push(deliveries::all_is_well(&case, visit));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.tone));
    findings
}

pub fn events(timeline: &Timeline) -> impl DoubleEndedIterator<Item = &Event> {
    timeline.entries.iter().filter_map(|entry| match &entry.subject {
        Subject::Event(event) => Some(event),
        Subject::Fact(_) => None,
    })
}

/// The latest event with each kind of trouble stands for all that have it.
pub fn about_events(events: &[&Event]) -> Vec<Finding> {
    let named = |event: &Event| html! { a href=(message_link(&event.source, &event.id)) { (event.kind) } };
    let mut findings = Vec::new();
    if let Some(event) = events.iter().rfind(|event| !event.applied) {
        let text = html! { p {
            (named(event)) " is stored, and nothing follows from it until the ledger takes it in. That normally \
            takes a moment. If it lasts, look at the backlog and the alerts on the " a href="overview" { "overview" } "."
        } };
        findings.push(Finding::new(Tone::Busy, "Waiting for the ledger", text));
    }
    if let Some((event, why)) = events.iter().rev().find_map(|event| Some((event, event.withheld.as_ref()?))) {
        let text = html! { p { (named(event)) " was stored and not passed on, because " (why) "." } };
        // Any other can still be sent, and has a finding of its own if that matters.
        let tone = if why == TEST_AT_LIVE { Tone::Warn } else { Tone::Quiet };
        findings.push(Finding::new(tone, "Kept from your app", text));
    }
    for (code, tone, title) in [
        ("unusable", Tone::Warn, "The ledger couldn't use an event"),
        ("account_not_taken", Tone::Warn, "No destination takes this connected account"),
        ("other_release", Tone::Quiet, "An event is in another API release"),
    ] {
        let mut flags = events.iter().flat_map(|event| event.flags.iter().map(move |flag| (event, flag)));
        if let Some((event, flag)) = flags.rfind(|(_, flag)| flag.code == code) {
            findings.push(Finding::new(tone, title, html! { p { (named(event)) ": " (prose(&flag.detail)) } }));
        }
    }
    findings
}
