//! Problems between tillhook and the app.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::{
    DeliveryState, Destination, DestinationState,
    admin::dashboard::{
        actions::{dismiss_button, retry_button},
        context::PageContext,
        show::{Finding, Tone, ago, delivery_link, excerpt, with_code, words::count},
    },
    engine::dashboard::{Outdated, Tracked},
    query::{Delivery, Subject, Withheld},
};

const MONEY_BACK: &str = "The payment has since been refunded or disputed.";

/// One finding for each destination and unfinished state, with one action for all of its deliveries. It names the
/// first of their messages that has been tried.
pub fn about_deliveries<'a>(messages: impl IntoIterator<Item = &'a Tracked>, ctx: &PageContext) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<&Delivery>> = BTreeMap::new();
    for message in messages {
        let all = || message.entry.deliveries.iter().map(|one| &one.delivery);
        // Only the latest delivery to a destination counts, since it takes over from the earlier ones.
        for latest in all().map(|one| (&one.destination, one)).collect::<BTreeMap<_, _>>().into_values() {
            let is_repeat = all().any(|one| one.destination == latest.destination && one.state == DeliveryState::Done);
            let case = Case { is_repeat, is_money_back: message.outdated == Some(Outdated::MoneyBack) };
            groups.entry((&latest.destination, latest.state.as_str(), case)).or_default().push(latest);
        }
    }
    groups.iter().filter_map(|((.., case), group)| about_group(group, *case, ctx)).collect()
}

/// What changes the advice on a delivery.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Case {
    /// The destination has accepted the same message before.
    is_repeat: bool,
    is_money_back: bool,
}

fn about_group(group: &[&Delivery], Case { is_repeat, is_money_back }: Case, ctx: &PageContext) -> Option<Finding> {
    let chosen = group.iter().min_by_key(|one| one.last_attempt.is_none())?;
    let name = chosen.destination.as_str();
    let destination = ctx.destination(name)?;
    let (what, label) = match group.len() {
        1 => (chosen.kind.clone(), "Retry now".to_owned()),
        all => (format!("{} and {} more", chosen.kind, all - 1), format!("Retry all {all}")),
    };
    let retryable = |finding: Finding| {
        let retry = retry_button(ctx, &label, group);
        let finding = finding.followed_by(last_reply(chosen, ctx));
        if !is_money_back || chosen.state == DeliveryState::Dismissed {
            return finding.with_button(retry);
        }
        let advice = html! { p { b { (MONEY_BACK) } " Dismiss this, unless your app should still act on it." } };
        finding.followed_by(advice).with_button(html! { div.actions { (dismiss_button(ctx, chosen)) (retry) } })
    };
    let finding = match (chosen.state, destination.state) {
        (DeliveryState::Done | DeliveryState::Skipped, _) => return None,
        (DeliveryState::Dismissed, _) if is_repeat => return None,
        (DeliveryState::Dismissed, _) => {
            let text = html! { "Someone gave it up " (ago(chosen.finished_at?, ctx.now)) "." };
            retryable(Finding::new(Tone::Warn, format!("Dismissed: {name} never accepted {what}"), text))
        }
        (_, DestinationState::Missing) => {
            let text =
                format!("{what} waits. Put {name} back in the config, or give it up with `tillhook retire {name}`.");
            Finding::new(Tone::Bad, format!("Stuck: {name} is no longer in the config"), with_code(&text))
        }
        (DeliveryState::Dead, state) => {
            let title = match is_repeat {
                true => format!("Failed: {name} didn't accept {what} again"),
                false => format!("Stuck: {name} never accepted {what}"),
            };
            let text = html! {
                "tillhook stopped after " (count(chosen.tries.into(), "attempt", "attempts")) "."
                @if !is_money_back { " Mend the cause in your app, then retry." }
                @if state == DestinationState::Paused { " " (name) " is also paused, so resume it afterwards." }
            };
            retryable(Finding::new(Tone::Bad, title, text))
        }
        (_, DestinationState::Paused) => {
            let waiting = count(destination.deliveries.waiting, "delivery is", "deliveries are");
            let text = format!("{what} will go out once it is resumed. In all, {waiting} waiting for that.");
            let resume = ctx.button(&format!("Resume {name}"), "resume", &[("destination", name)]);
            Finding::new(Tone::Warn, format!("Held: {name} is paused"), text).with_button(resume)
        }
        (_, DestinationState::Outage) => {
            let text = html! {
                "The outage began " (ago(destination.outage_since?, ctx.now)) " (" (destination.outage_cause.as_ref()?)
                "). Bring your app back. Nothing is lost: " (what) " will then go out unaided."
            };
            Finding::new(Tone::Bad, format!("Stuck: {name} is down"), text).followed_by(last_reply(chosen, ctx))
        }
        _ if has_failed(chosen) => {
            let text = html! { "The next attempt is due " (ago(chosen.due_at?.max(ctx.now), ctx.now)) "." };
            retryable(Finding::new(Tone::Warn, format!("Failing: {name} hasn't accepted {what} yet"), text))
        }
        _ => Finding::new(Tone::Busy, format!("On its way: {what} to {name}"), "It is queued or in flight."),
    };
    Some(finding.followed_by(html! { @if is_repeat { p { "This is a repeat: " (name) " has accepted it before." } } }))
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
    let takes_type = match subject {
        Subject::Event(it) => filter.takes_event(&it.kind, it.thin),
        Subject::Fact(it) => filter.takes_fact(&it.kind),
    };
    takes_type && filter.covers(subject.source(), subject.account())
}

/// The button that sends an event or a fact to a destination, if it can be sent and isn't owed already.
pub fn send_button(ctx: &PageContext, label: &str, message: &Tracked, destination: &Destination) -> Option<Markup> {
    let subject = &message.entry.subject;
    let is_whole = match subject {
        Subject::Event(it) => it.has_body && it.applied && it.withheld.is_none_or(Withheld::can_be_replayed),
        Subject::Fact(it) => !it.data.is_null(),
    };
    let mut deliveries = message.entry.deliveries.iter().map(|one| &one.delivery);
    let latest = deliveries.rfind(|one| one.destination == destination.name);
    let is_owed = latest.is_some_and(|one| matches!(one.state, DeliveryState::Waiting | DeliveryState::Dead));
    let after = latest.map_or(0, |one| one.id).to_string();
    let fields = [
        ("destination", destination.name.as_str()),
        ("source", subject.source()),
        ("id", subject.id()),
        ("after", &after),
    ];
    (is_whole && !is_owed && takes(destination, subject)).then(|| ctx.button(label, "send", &fields))
}

/// Says that an event or a fact no longer holds, if so.
pub fn about_outdated(message: &Tracked) -> Option<Finding> {
    let why = match message.outdated? {
        Outdated::LaterEvent => "Stripe has since sent a later state of its object.",
        Outdated::NewerFact => "A newer fact has replaced it.",
        Outdated::FalseNotice(why) => &format!("It is no longer true: {why}."),
        Outdated::MoneyBack => MONEY_BACK,
    };
    Some(Finding::new(Tone::Quiet, "Out of date", format!("{why} An app that acts on it now may get it wrong.")))
}
