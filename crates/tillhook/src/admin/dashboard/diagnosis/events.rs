//! Problems with the events themselves.

use maud::html;

use crate::{
    admin::dashboard::show::{Finding, Tone, message_link, prose, with_code},
    query::{Event, FlagCode, Subject, Withheld},
};

/// The latest event with each kind of trouble stands for all that have it.
pub fn about_events<'a>(subjects: impl IntoIterator<Item = &'a Subject>) -> Vec<Finding> {
    let events = subjects.into_iter().filter_map(|subject| match subject {
        Subject::Event(event) => Some(event),
        Subject::Fact(_) => None,
    });
    let mut events: Vec<_> = events.collect();
    events.sort_by_key(|event| event.seq);
    let named = |event: &Event| html! { a href=(message_link(&event.source, &event.id)) { (event.kind) } };
    let mut findings = Vec::new();
    if let Some(event) = events.iter().rfind(|event| !event.applied) {
        let text = html! {
            (named(event)) " is stored, and nothing follows from it until the ledger takes it in. That normally \
            takes a moment. If it lasts, look at the backlog and the alerts on the "
            a href="overview" { "overview" } "."
        };
        findings.push(Finding::new(Tone::Busy, "Waiting for the ledger", text));
    }
    if let Some((event, why)) = events.iter().rev().find_map(|event| Some((event, event.withheld?))) {
        let text = html! { (named(event)) " was stored and not passed on, because " (with_code(&why.to_string())) "." };
        let tone = match why {
            // It has a finding of its own if that matters.
            _ if why.can_be_replayed() => Tone::Quiet,
            Withheld::OwnerAwaited => Tone::Busy,
            _ => Tone::Warn,
        };
        findings.push(Finding::new(tone, "Kept from your app", text));
    }
    for (code, tone, title) in [
        (FlagCode::Unusable, Tone::Warn, "The ledger couldn't use an event"),
        (FlagCode::AccountNotTaken, Tone::Warn, "No destination takes this connected account"),
        (FlagCode::OtherRelease, Tone::Quiet, "An event is in another API release"),
    ] {
        let mut flags = events.iter().flat_map(|event| event.flags.iter().map(move |flag| (event, flag)));
        if let Some((event, flag)) = flags.rfind(|(_, flag)| flag.code == code) {
            findings.push(Finding::new(tone, title, html! { (named(event)) ": " (prose(&flag.detail)) }));
        }
    }
    findings
}
