//! Which events and facts to leave out, hold back or send again, so that a plain handler ends at the newest state.

use std::collections::HashMap;

use serde_json::Value;
use tillhook_core::json;

use crate::{
    Destination,
    store::{
        MessageKey,
        deliveries::Origin,
        exchange::{Accepted, LeasedDelivery, Topic, TopicKind},
        notices::Notice,
    },
};

pub(super) const CREATED: &str = "customer.subscription.created";
const UPDATED: &str = "customer.subscription.updated";
/// A notice, from which a handler takes no state.
const TRIAL_WILL_END: &str = "customer.subscription.trial_will_end";

/// The event types that happen once for each object. For any other, a second event is news.
const ONCE: [&str; 9] = [
    "checkout.session.completed",
    "checkout.session.expired",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "payment_intent.succeeded",
    "charge.succeeded",
    "charge.dispute.created",
    CREATED,
    "customer.subscription.deleted",
];

/// An update within this many seconds of its subscription's start races with the `created` event.
const NEW_FOR_SECONDS: u64 = 10;

/// What the destination has accepted, by topic.
pub(super) type History = HashMap<String, Accepted>;

/// The topics whose history bears on a delivery.
pub(super) fn topics(destination: &Destination, delivery: &LeasedDelivery) -> Vec<Topic> {
    let about = &delivery.about;
    let mut topics = Vec::new();
    let Some(object) = delivery.object.as_ref().filter(|_| !delivery.message.is_fact()) else { return topics };
    let mut add = |kind, what: &str| {
        topics.push(Topic { kind, name: format!("{object} {what} {} {}", about.source, about.account) })
    };
    if destination.skip_superseded && !about.thin {
        if let Some(place) = ONCE.iter().position(|kind| *kind == about.kind) {
            // Topics are stored, so a type keeps its place in the list.
            add(TopicKind::Once, &place.to_string());
        }
        if about.kind.starts_with("customer.subscription.") && about.kind != TRIAL_WILL_END {
            add(TopicKind::Newest, "newest");
        }
    }
    let snapshot = if about.thin { about.kind.strip_prefix("v1.") } else { Some(&*about.kind) };
    if let Some(snapshot) = snapshot
        && destination.filter.takes_event(snapshot, false)
        && destination.filter.takes_event(&format!("v1.{snapshot}"), true)
    {
        add(TopicKind::Twin, &format!("{snapshot} {}", about.created));
    }
    topics
}

/// Whether a later state of the delivery's object is known.
pub(super) fn is_superseded(delivery: &LeasedDelivery) -> bool {
    delivery.peers.iter().any(|peer| delivery.position.precedes(peer, &delivery.peers))
}

/// Why the delivery should be left out, if it should.
pub(super) fn reason_to_skip(delivery: &LeasedDelivery, history: &History) -> Option<&'static str> {
    if delivery.origin == Origin::Named {
        return None;
    }
    if delivery.message.is_fact() {
        let is_replaced = delivery.peers.iter().any(|peer| peer.rank > delivery.position.rank);
        return match delivery.notice {
            Some(Notice::False(why)) => Some(why),
            Some(Notice::Stands | Notice::InDoubt) | None => is_replaced.then_some("a newer fact replaces it"),
        };
    }
    if delivery.is_overtaken && newest_topic(delivery).is_some() {
        return Some("a later event of the subscription was found while catching up");
    }
    delivery.topics.iter().find_map(|topic| {
        let accepted = history.get(&topic.name).filter(|accepted| accepted.event != delivery.message)?;
        match topic.kind {
            TopicKind::Once => Some("another event of this type was accepted for the object"),
            TopicKind::Newest => ((delivery.about.kind == UPDATED || delivery.origin == Origin::FollowUp)
                && delivery.position.precedes(&accepted.position, &delivery.peers))
            .then_some("a later event of the subscription was accepted"),
            TopicKind::Twin => {
                (accepted.position.rank != i64::from(delivery.about.thin)).then_some("its twin was accepted")
            }
        }
    })
}

/// Whether this is an update of a new subscription, whose `created` the destination is yet to get.
pub(super) fn overtakes_creation(
    destination: &Destination,
    delivery: &LeasedDelivery,
    history: &History,
    body: &[u8],
) -> bool {
    let is_new = |event: Value| {
        let began = event["data"]["object"]["created"].as_i64();
        began.is_some_and(|began| began.abs_diff(delivery.about.created) <= NEW_FOR_SECONDS)
            || event["data"]["previous_attributes"]["status"] == "incomplete"
    };
    let is_wanted = |name: &str| matches!(name, "data" | "object" | "previous_attributes" | "created" | "status");
    delivery.about.kind == UPDATED
        && delivery.origin == Origin::Apply
        && delivery.tries == 0
        && newest_topic(delivery).is_some_and(|topic| !history.contains_key(topic))
        && destination.filter.takes_event(CREATED, false)
        && json::select(body, is_wanted).is_some_and(is_new)
}

/// The event to send again, if accepting this one has taken the handler back to an older state.
pub(super) fn follow_up(delivery: &LeasedDelivery, history: &History) -> Option<MessageKey> {
    let newest = history.get(newest_topic(delivery)?)?;
    let is_stale = delivery.origin != Origin::Named && delivery.position.precedes(&newest.position, &delivery.peers);
    is_stale.then_some(newest.event)
}

fn newest_topic(delivery: &LeasedDelivery) -> Option<&str> {
    delivery.topics.iter().find(|topic| topic.kind == TopicKind::Newest).map(|topic| &*topic.name)
}

/// What an accepted delivery adds to a topic's history, unless what is there says more.
pub(super) fn accepted(kind: TopicKind, delivery: &LeasedDelivery, before: Option<&Accepted>) -> Option<Accepted> {
    let mut position = delivery.position.clone();
    if kind == TopicKind::Twin {
        position.rank = delivery.about.thin.into();
    }
    let is_news =
        before.is_none_or(|before| kind == TopicKind::Newest && !position.precedes(&before.position, &delivery.peers));
    is_news.then_some(Accepted { event: delivery.message, position })
}
