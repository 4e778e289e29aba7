//! Problems between tillhook and the app.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::finding::Finding;
use crate::{
    DeliveryState, Destination, DestinationState,
    admin::dashboard::{
        actions::Action,
        context::PageContext,
        show::{Tone, ago, delivery_link, excerpt, words::count},
    },
    engine::dashboard::{Outdated, Resend, Tracked},
    query::{Delivery, Subject, Withheld},
};

/// One finding for each destination and unfinished state, with one action for all of its deliveries. It names the
/// first of their messages that has been tried.
pub fn about_deliveries<'a>(messages: impl IntoIterator<Item = &'a Tracked>, ctx: &PageContext) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<&Delivery>> = BTreeMap::new();
    for message in messages {
        let all = || message.entry.deliveries.iter().map(|one| &one.delivery);
        // Only the latest delivery to a destination counts, since it takes over from the earlier ones.
        for latest in all().map(|one| (&one.destination, one)).collect::<BTreeMap<_, _>>().into_values() {
            let is_repeat = all().any(|one| one.destination == latest.destination && one.state == DeliveryState::Done);
            groups.entry((&latest.destination, latest.state.as_str(), is_repeat)).or_default().push(latest);
        }
    }
    let findings = groups.iter().filter_map(|((.., is_repeat), group)| match is_repeat {
        true => about_repeats(group, ctx),
        false => about_group(group, ctx),
    });
    findings.collect()
}

/// For deliveries of what the destination has accepted before.
fn about_repeats(group: &[&Delivery], ctx: &PageContext) -> Option<Finding> {
    let first = group.first().filter(|first| first.state != DeliveryState::Dismissed)?;
    let mut finding = about_group(group, ctx)?;
    if first.state == DeliveryState::Dead {
        finding.title = format!("Failed: {} didn't accept {} again", first.destination, first.kind);
    }
    finding.text = html! { p { "This is a repeat: " (first.destination) " has accepted it before." } (finding.text) };
    Some(finding)
}

fn about_group(group: &[&Delivery], ctx: &PageContext) -> Option<Finding> {
    let chosen = group.iter().min_by_key(|one| one.last_attempt.is_none())?;
    let name = &chosen.destination;
    let destination = ctx.destination(&chosen.destination);
    let (what, retry_label) = match group.len() {
        1 => (chosen.kind.clone(), "Retry now".to_owned()),
        all => (format!("{} and {} more", chosen.kind, all - 1), format!("Retry all {all}")),
    };
    let retry = Action::retry(group.iter().copied());
    let reply = last_reply(chosen, ctx);
    Some(match (chosen.state, destination.map(|it| it.state)) {
        (DeliveryState::Done | DeliveryState::Skipped, _) | (_, None) => return None,
        (DeliveryState::Dismissed, _) => {
            let text = html! {
                p { "Someone gave it up " (ago(chosen.finished_at?, ctx.now)) "." } (reply)
            };
            Finding::new(Tone::Warn, format!("Dismissed: {name} never accepted {what}"), text)
                .with_remedy(retry, retry_label)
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
                    "tillhook stopped after " (count(chosen.tries.into(), "attempt", "attempts"))
                    ". Mend the cause in your app, then retry."
                    @if state == Some(DestinationState::Paused) {
                        " " (name) " is also paused, so resume it afterwards."
                    }
                }
                (reply)
            };
            Finding::new(Tone::Bad, format!("Stuck: {name} never accepted {what}"), text)
                .with_remedy(retry, retry_label)
        }
        (_, Some(DestinationState::Paused)) => {
            let waiting = destination.map_or(0, |it| it.deliveries.waiting);
            let text = html! { p {
                (what) " will go out once it is resumed. In all, " (count(waiting, "delivery is", "deliveries are"))
                " waiting for that."
            } };
            Finding::new(Tone::Warn, format!("Held: {name} is paused"), text)
                .with_remedy(Action::Resume(name.clone()), format!("Resume {name}"))
        }
        (_, Some(DestinationState::Outage)) => {
            let text = html! {
                p {
                    "The outage began " (ago(destination?.outage_since?, ctx.now))
                    " (" (destination?.outage_cause.as_ref()?) "). Bring your app back. Nothing is lost: "
                    (what) " will then go out unaided."
                }
                (reply)
            };
            Finding::new(Tone::Bad, format!("Stuck: {name} is down"), text)
        }
        _ if has_failed(chosen) => {
            let text =
                html! { p { "The next attempt is due " (ago(chosen.due_at?.max(ctx.now), ctx.now)) "." } (reply) };
            Finding::new(Tone::Warn, format!("Failing: {name} hasn't accepted {what} yet"), text)
                .with_remedy(retry, retry_label)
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

pub(super) fn last_reply(delivery: &Delivery, ctx: &PageContext) -> Markup {
    html! {
        @if let Some(attempt) = &delivery.last_attempt {
            p.reply {
                a href=(delivery_link(delivery.id)) { "Last attempt, " (ago(attempt.started_at, ctx.now)) }
                " "
                samp {
                    @if let Some(status) = attempt.status { b { "HTTP " (status) } " " }
                    (excerpt(&attempt.reply))
                }
            }
        }
    }
}

/// Whether a destination takes this type from this source and account.
pub(super) fn takes(Destination { filter, .. }: &Destination, subject: &Subject) -> bool {
    match subject {
        Subject::Event(it) => filter.covers(&it.source, it.account.as_deref()) && filter.takes_event(&it.kind, it.thin),
        Subject::Fact(it) => filter.covers(&it.source, it.account.as_deref()) && filter.takes_fact(&it.kind),
    }
}

/// The action that sends an event or a fact to a destination, if it can be sent and isn't owed already.
pub fn send_action(message: &Tracked, destination: &Destination) -> Option<Action> {
    let subject = &message.entry.subject;
    let is_whole = match subject {
        Subject::Event(it) => it.has_body && it.applied && it.withheld.is_none_or(Withheld::can_be_replayed),
        Subject::Fact(it) => !it.data.is_null(),
    };
    let mut deliveries = message.entry.deliveries.iter().map(|one| &one.delivery);
    let latest = deliveries.rfind(|one| one.destination == destination.name);
    let is_owed = latest.is_some_and(|one| matches!(one.state, DeliveryState::Waiting | DeliveryState::Dead));
    (is_whole && !is_owed && takes(destination, subject)).then(|| {
        Action::Send(Resend {
            destination: destination.name.clone(),
            source: subject.source().to_owned(),
            id: subject.id().to_owned(),
            after: latest.map_or(0, |one| one.id),
        })
    })
}

/// Says that an event or a fact no longer holds, if so.
pub fn about_outdated(message: &Tracked) -> Option<Finding> {
    let why = match message.outdated? {
        Outdated::LaterEvent => "Stripe has since sent a later state of its object.",
        Outdated::NewerFact => "A newer fact has replaced it.",
        Outdated::FalseNotice(why) => &format!("It is no longer true: {why}."),
    };
    Some(Finding::plain(Tone::Quiet, "Out of date", &format!("{why} An app that acts on it now may undo that.")))
}
