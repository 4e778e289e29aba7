//! Whether the news of a purchase has reached the app.

use maud::html;
use tillhook_core::{fact::FACT_TYPES, ledger::Scope};

use super::{
    deliveries::{about_deliveries, last_reply, send_button, takes},
    purchase::{Purchase, What},
    standing::Standing,
};
use crate::{
    DeliveryState, Destination, DestinationState, DestinationStatus, Takes,
    admin::dashboard::{
        context::PageContext,
        show::{Finding, Tone, delivery_link, with_code},
    },
    engine::dashboard::{Outdated, Tracked},
    query::Delivery,
};

/// Whether a retry would still deliver it. Of events, only a subscription's update is made needless by a later one.
pub(super) fn still_matters(message: &Tracked) -> bool {
    match message.outdated {
        Some(Outdated::LaterEvent) => message.entry.subject.kind() != "customer.subscription.updated",
        Some(Outdated::NewerFact | Outdated::FalseNotice(_)) => false,
        Some(Outdated::MoneyBack) | None => true,
    }
}

/// What keeps the purchase's news, or anything else of it, from a destination.
pub(super) fn problems(purchase: &Purchase, standing: &Standing, ctx: &PageContext) -> Vec<Finding> {
    let is_news = |message: &Tracked| standing.news.iter().any(|news| std::ptr::eq(*news, message));
    let others =
        purchase.messages.iter().filter(|it| !is_news(it) && still_matters(it) && super::is_unfinished(&it.entry));
    let mut findings = about_deliveries(standing.news.iter().copied().chain(others), ctx);
    let mut subjects = standing.news.iter().map(|message| &message.entry.subject);
    if purchase.holds_fact
        && standing.needs.is_some()
        && !subjects.any(|it| it.is_fact() && !it.kind().ends_with(".changed"))
    {
        let text = "Its fact waits a moment for the rest of Stripe's events, so that it can say whose it is.";
        findings.push(Finding::new(Tone::Busy, "Waiting for the ledger", text));
    }
    // An app that has had the fact doesn't miss the event behind it.
    let has_fact = accepted(standing).any(|(message, _)| message.entry.subject.is_fact());
    let missed = standing.news.iter().filter(|message| message.entry.subject.is_fact() || !has_fact);
    for destination in &ctx.settings.destinations {
        findings.extend(missed.clone().find_map(|message| never_sent(message, destination, ctx)));
        findings.extend(set_back(purchase, destination, ctx));
    }
    if standing.needs.is_some() && !matches!(purchase.what, What::Payment(..)) {
        findings.extend(tables(&purchase.scope, ctx).filter_map(about_tables));
    }
    findings
}

fn never_sent(message: &Tracked, destination: &Destination, ctx: &PageContext) -> Option<Finding> {
    let name = &destination.name;
    let was_owed = message.entry.deliveries.iter().any(|one| one.delivery.destination == *name);
    if was_owed || !takes(destination, &message.entry.subject) {
        return None;
    }
    let title = format!("Never sent: {} is older than {name}", message.entry.subject.kind());
    let text = "A destination gets only what is recorded once it takes that type, and this came before.";
    let button = send_button(ctx, &format!("Send to {name}"), message, destination);
    let advice = if button.is_some() {
        "Send it if your app didn't hear of it in another way."
    } else {
        "Its body is no longer kept."
    };
    Some(Finding::new(Tone::Warn, title, format!("{text} {advice}")).with_button(button.unwrap_or_default()))
}

/// Whether a destination that had the subscription's newest event has accepted an older one since.
fn set_back(purchase: &Purchase, destination: &Destination, ctx: &PageContext) -> Option<Finding> {
    let name = &destination.name;
    let accepted_at = |message: &Tracked| {
        let all = message.entry.deliveries.iter().map(|one| &one.delivery);
        let done = all.filter(|one| one.destination == *name && one.state == DeliveryState::Done);
        done.filter_map(|one| Some((one.last_attempt.as_ref()?.started_at, one.id))).max()
    };
    let newest = purchase.newest_state().filter(|newest| accepted_at(newest).is_some())?;
    let last = purchase.states().max_by_key(|message| accepted_at(message)).filter(|last| last.outdated.is_some())?;
    let title = format!("Set back: {name} last accepted an older {}", last.entry.subject.kind());
    let text = format!("It may hold that state until it gets the newest, {}, again.", newest.entry.subject.kind());
    let button = send_button(ctx, "Send the newest again", newest, destination);
    Some(Finding::new(Tone::Warn, title, text).with_button(button.unwrap_or_default()))
}

fn about_tables(status: &DestinationStatus) -> Option<Finding> {
    let name = &status.name;
    let tables = status.tables.as_ref()?;
    if status.deliveries.waiting == 0 && !tables.filling {
        return None;
    }
    let is_stuck = status.state != DestinationState::Healthy || tables.refusal.is_some();
    let text =
        html! { "Changes are waiting, and this may be one. The " a href="overview" { "overview" } " says more." };
    Some(Finding::new(if is_stuck { Tone::Warn } else { Tone::Busy }, format!("The tables of {name} are behind"), text))
}

/// What became of the news of a purchase that has no problems.
pub(super) fn outcome(purchase: &Purchase, standing: &Standing, ctx: &PageContext) -> Option<Finding> {
    let Some(needed) = standing.needs else {
        let (_, delivery) = accepted(standing).next()?;
        return Some(acceptance(Tone::Quiet, "Your app was told", delivery, ctx));
    };
    let tone = if standing.finding.is_none() { Tone::Good } else { Tone::Quiet };
    let is_fact = FACT_TYPES.contains(&needed);
    let best = accepted(standing).min_by_key(|(message, _)| !message.entry.subject.is_fact());
    if let Some((_, delivery)) = best.filter(|(message, _)| message.entry.subject.is_fact() || !is_fact) {
        return Some(acceptance(tone, "Delivered", delivery, ctx));
    }
    if let Some(status) = tables(&purchase.scope, ctx).next().filter(|_| is_fact) {
        let text = "No change is waiting. If nothing came of it, look at how your app reads them.";
        return Some(Finding::new(tone, format!("Written: the tables of {} have it", status.name), text));
    }
    if let Some(delivery) = retired(standing, ctx) {
        let title = format!("Dismissed: {} never accepted {}", delivery.destination, delivery.kind);
        return Some(Finding::new(Tone::Quiet, title, "That destination is retired, and no other has had it since."));
    }
    let Scope { source, account, .. } = &purchase.scope;
    let mut filters = ctx.settings.destinations.iter().map(|destination| &destination.filter);
    let uses_facts = filters.any(|it| matches!(it.takes, Takes::Facts(_)) && it.covers(source, account.as_deref()));
    Some(match best {
        // Where there are both kinds of destination, the one with the event may be no more than a log.
        Some((_, delivery)) if uses_facts => {
            acceptance(Tone::Quiet, &format!("Sent only as an event, and not as {needed}"), delivery, ctx)
        }
        Some((_, delivery)) => {
            left_at_unpaid(purchase, standing).unwrap_or_else(|| acceptance(tone, "Delivered", delivery, ctx))
        }
        None => untold(standing, needed, ctx),
    })
}

/// A destination that heard of a session while it was unpaid, and not of the payment.
fn left_at_unpaid(purchase: &Purchase, standing: &Standing) -> Option<Finding> {
    let completed = purchase.messages.iter().filter(|it| it.entry.subject.kind() == "checkout.session.completed");
    let unpaid = completed.filter(|_| purchase.completed_unpaid == Some(true));
    let mut names = unpaid.flat_map(|it| &it.entry.deliveries).map(|one| &one.delivery.destination);
    let name = names.find(|name| accepted(standing).all(|(_, delivery)| delivery.destination != **name))?;
    let text =
        with_code("Add `checkout.session.async_payment_succeeded` to its events. You can then send it from this page.");
    Some(Finding::new(Tone::Warn, format!("Never sent: {name} has heard only of the unpaid session"), text))
}

/// Why no destination has accepted any of the news.
fn untold(standing: &Standing, needed: &str, ctx: &PageContext) -> Finding {
    let subjects = || standing.news.iter().map(|message| &message.entry.subject);
    let is_taken = subjects().any(|subject| ctx.settings.destinations.iter().any(|one| takes(one, subject)));
    if is_taken || subjects().all(|subject| subject.kind() != needed) {
        let text = format!(
            "No {needed} is stored as accepted. It may be from before tillhook took over, or its records may have been \
             deleted for their age."
        );
        return Finding::new(Tone::Quiet, "No record of a delivery", text);
    }
    let event = subjects().find(|subject| !subject.is_fact() && subject.kind() != needed);
    let text = html! {
        "Add that type" @if let Some(event) = event { ", or the event " code { (event.kind()) } "," }
        " to a destination, and check its " code { "sources" } " and " code { "accounts" } ". You can then send it \
        from this page. An app that looks it up instead needs neither."
    };
    Finding::new(Tone::Warn, format!("Never sent: no destination takes {needed}"), text)
}

fn acceptance(tone: Tone, verdict: &str, delivery: &Delivery, ctx: &PageContext) -> Finding {
    let text = html! {
        @if tone == Tone::Good {
            "If nothing came of it, look in " (delivery.destination) ". "
            a href=(delivery_link(delivery.id)) { "Open the delivery" } " to send it again."
        }
    };
    let title = format!("{verdict}: {} accepted {}", delivery.destination, delivery.kind);
    Finding::new(tone, title, text).followed_by(last_reply(delivery, ctx))
}

/// A delivery that was given up with its destination. Whoever had the news before then may be no more than a log.
fn retired<'a>(standing: &'a Standing, ctx: &PageContext) -> Option<&'a Delivery> {
    let last_accepted = accepted(standing).filter_map(|(_, delivery)| delivery.finished_at).max();
    let mut dismissed = deliveries(standing, DeliveryState::Dismissed).map(|(_, delivery)| delivery);
    dismissed.find(|one| ctx.destination(&one.destination).is_none() && one.finished_at > last_accepted)
}

fn accepted<'a>(standing: &'a Standing) -> impl Iterator<Item = (&'a Tracked, &'a Delivery)> {
    deliveries(standing, DeliveryState::Done)
}

/// The deliveries of the news that are in a state, those of the best news first.
fn deliveries<'a>(standing: &'a Standing, state: DeliveryState) -> impl Iterator<Item = (&'a Tracked, &'a Delivery)> {
    let all = standing.news.iter().flat_map(|it| it.entry.deliveries.iter().map(move |one| (*it, &one.delivery)));
    all.filter(move |(_, delivery)| delivery.state == state)
}

/// The destinations that keep a scope's tables.
fn tables<'a>(scope: &'a Scope, ctx: &'a PageContext) -> impl Iterator<Item = &'a DestinationStatus> {
    let covers = |one: &&Destination| one.filter.covers(&scope.source, scope.account.as_deref());
    let destinations = ctx.settings.destinations.iter().filter(|one| one.filter.takes == Takes::Tables).filter(covers);
    destinations.filter_map(|one| ctx.destination(&one.name))
}
