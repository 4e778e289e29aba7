//! Trouble between tillhook and the app.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    Finding,
    case::{Case, Names, grants, names},
};
use crate::{
    DeliveryState, DestinationState,
    admin::dashboard::{
        actions::Action,
        show::{Tone, ago, delivery_link, excerpt, words::count},
        visit::Visit,
    },
    query::{Delivery, DeliveryHistory, Event, Subject, events::TEST_AT_LIVE},
};

/// One finding for each destination and unfinished state, with one action for all of its deliveries.
pub fn about_deliveries<'a>(deliveries: impl IntoIterator<Item = &'a Delivery>, visit: &Visit) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<&Delivery>> = BTreeMap::new();
    // A later delivery of the same message, such as a replay, has the last word.
    let latest: BTreeMap<_, _> =
        deliveries.into_iter().map(|one| ((&one.destination, &one.source, &one.message), one)).collect();
    let mut latest: Vec<_> = latest.into_values().collect();
    latest.sort_by_key(|one| one.id);
    latest.into_iter().for_each(|one| groups.entry((&one.destination, one.state.as_str())).or_default().push(one));
    groups.values().filter_map(|group| about_group(group, visit)).collect()
}

fn about_group(group: &[&Delivery], visit: &Visit) -> Option<Finding> {
    let lead = group.iter().max_by_key(|one| (one.last_attempt.is_some(), grants(&one.kind), one.id))?;
    let (name, destination) = (&lead.destination, visit.destination(&lead.destination));
    let (what, retry_label) = match group.len() {
        1 => (lead.kind.clone(), "Retry now".to_owned()),
        all => (format!("{} and {} more", lead.kind, all - 1), format!("Retry all {all}")),
    };
    let retry = Action::Retry(group.iter().map(|one| one.id).collect());
    let reply = last_reply(lead, visit);
    Some(match (lead.state, destination.map(|it| it.state)) {
        (DeliveryState::Done | DeliveryState::Skipped, _) | (_, None) => return None,
        (DeliveryState::Dismissed, _) => {
            let text = html! {
                p { "Someone gave it up " (ago(lead.finished_at?, visit.now)) ", so your app never got it." } (reply)
            };
            Finding::new(Tone::Warn, format!("Dismissed: {what} never reached {name}"), text)
                .mended_by(retry, retry_label)
        }
        (_, Some(DestinationState::Missing)) => {
            let text = html! { p {
                (what) " can't go anywhere. Put " (name) " back in the config under that name, or give it up with "
                code { "tillhook retire " (name) } "."
            } };
            Finding::new(Tone::Bad, format!("Stuck: {name} is no longer in the config"), text)
        }
        (DeliveryState::Dead, state) => {
            let text = html! {
                p {
                    "tillhook stopped after " (count(lead.tries.into(), "attempt", "attempts"))
                    ". Mend the cause in your app, then retry."
                    @if state == Some(DestinationState::Paused) {
                        " " (name) " is also paused, so resume it afterwards."
                    }
                }
                (reply)
            };
            Finding::new(Tone::Bad, format!("Stuck: {name} never accepted {what}"), text).mended_by(retry, retry_label)
        }
        (_, Some(DestinationState::Paused)) => {
            let waiting = destination.map_or(0, |it| it.deliveries.waiting);
            let text = html! { p {
                (what) " will go out once it is resumed. In all, " (count(waiting, "delivery is", "deliveries are"))
                " waiting for that."
            } };
            Finding::new(Tone::Warn, format!("Held: {name} is paused"), text)
                .mended_by(Action::Resume(name.clone()), format!("Resume {name}"))
        }
        (_, Some(DestinationState::Outage)) => {
            let text = html! {
                p {
                    "The outage began " (ago(destination?.outage_since?, visit.now))
                    " (" (destination?.outage_cause.as_ref()?) "). Bring your app back. Nothing is lost: "
                    (what) " will then go out unaided."
                }
                (reply)
            };
            Finding::new(Tone::Bad, format!("Stuck: {name} is down"), text)
        }
        _ if has_failed(lead) => {
            let text =
                html! { p { "The next attempt is due " (ago(lead.due_at?.max(visit.now), visit.now)) "." } (reply) };
            Finding::new(Tone::Warn, format!("Failing: {name} hasn't accepted {what} yet"), text)
                .mended_by(retry, retry_label)
        }
        _ => Finding::new(
            Tone::Busy,
            format!("On its way: {what} to {name}"),
            html! { p { "It is queued or in flight." } },
        ),
    })
}

/// Whether a waiting delivery has failed since it was owed, or since a person retried it.
fn has_failed(delivery: &Delivery) -> bool {
    delivery.last_attempt.as_ref().is_some_and(|last| delivery.attempts > 0 || last.started_at > delivery.owed_at)
}

fn last_reply(delivery: &Delivery, visit: &Visit) -> Markup {
    html! {
        @if let Some(attempt) = &delivery.last_attempt {
            p.reply {
                a href=(delivery_link(delivery.id)) { "Last attempt, " (ago(attempt.started_at, visit.now)) }
                " "
                samp {
                    @if let Some(status) = attempt.status { b { "HTTP " (status) } " " }
                    (excerpt(&attempt.reply))
                }
            }
        }
    }
}

/// The destinations that would take an event or a fact now, each with the action that sends it there.
pub fn takers<'a>(subject: &Subject, visit: &'a Visit) -> Vec<(&'a str, Action)> {
    let takes = |filter: &crate::Filter| match subject {
        Subject::Event(it) => {
            it.has_body
                && it.applied
                && it.withheld.as_deref() != Some(TEST_AT_LIVE)
                && filter.covers(&it.source, it.account.as_deref())
                && filter.takes_event(&it.kind, it.thin)
        }
        Subject::Fact(it) => {
            !it.data.is_null() && filter.covers(&it.source, it.account.as_deref()) && filter.takes_fact(&it.kind)
        }
    };
    let Names { source, id, .. } = names(subject);
    let takers = visit.settings.destinations.iter().filter(|destination| takes(&destination.filter));
    let action =
        |name: &str| Action::Replay { destination: name.to_owned(), source: source.to_owned(), id: id.to_owned() };
    takers.map(|destination| (destination.name.as_str(), action(&destination.name))).collect()
}

/// Where something was granted, and no word of it was owed to anyone.
pub(super) fn never_owed(Case { granting, .. }: &Case, visit: &Visit) -> Option<Finding> {
    let lead = granting.first()?;
    let is_explained = |event: &Event| !event.applied || event.withheld.as_deref() == Some(TEST_AT_LIVE);
    if matches!(&lead.subject, Subject::Event(event) if is_explained(event))
        || granting.iter().any(|entry| !entry.deliveries.is_empty())
    {
        return None;
    }
    let sendable =
        granting.iter().find_map(|entry| Some((names(&entry.subject).kind, takers(&entry.subject, visit).pop()?)));
    Some(match sendable {
        Some((kind, (name, action))) => {
            let text = html! {
                p {
                    "A destination gets only what is recorded once it takes that type, and this came before. Send it \
                    if your app didn't hear of it in another way."
                }
            };
            Finding::new(Tone::Warn, format!("Never sent: {kind} is older than {name}"), text)
                .mended_by(action, format!("Send to {name}"))
        }
        None => {
            let text = html! { p {
                "Add the type to a destination's " code { "events" } " or " code { "facts" } ", and check its "
                code { "sources" } " and " code { "accounts" } ". You can then send it from this page."
            } };
            Finding::new(Tone::Warn, format!("Never sent: no destination takes {}", names(&lead.subject).kind), text)
        }
    })
}

pub(super) fn all_is_well(case: &Case, visit: &Visit) -> Finding {
    let mut nearest_first = case.granting.iter().copied().chain(case.timeline.entries.iter().rev());
    let lead =
        nearest_first.find_map(|entry| entry.deliveries.iter().rfind(|one| one.delivery.state == DeliveryState::Done));
    let Some(DeliveryHistory { delivery: lead, .. }) = lead else {
        return Finding::new(Tone::Quiet, "Nothing is stuck", html! { p { "Nothing here had to be delivered." } });
    };
    let text = html! {
        p {
            b { (lead.destination) } " accepted " (lead.kind) ". If nothing came of it, the fault is in your app. "
            a href=(delivery_link(lead.id)) { "Open the delivery" } " to send it again."
        }
        (last_reply(lead, visit))
    };
    Finding::new(Tone::Good, "Delivered: nothing is stuck here", text)
}
