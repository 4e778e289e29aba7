//! Which deliveries something newer has replaced.

use std::collections::HashMap;

use crate::{
    Destination,
    store::exchange::{Delivery, Mark},
};

/// The event types that happen once for each object. For any other, a second event is news.
const ONCE: [&str; 9] = [
    "checkout.session.completed",
    "checkout.session.expired",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "payment_intent.succeeded",
    "charge.succeeded",
    "charge.dispute.created",
    "customer.subscription.created",
    "customer.subscription.deleted",
];

/// What a mark remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// The one event of a type in [`ONCE`].
    Once,
    /// The newest event of a subscription.
    Newest,
    /// Which envelope an object's events of one type and second came in. Twins have different ids and the push doesn't
    /// link them, so the first envelope to be accepted is the one that the destination gets.
    Twin,
}

/// The marks that bear on a delivery.
pub(super) fn topics(destination: &Destination, delivery: &Delivery) -> Vec<(Rule, String)> {
    let (about, mut topics) = (&delivery.about, Vec::new());
    let Some(object) = delivery.object.as_ref().filter(|_| !delivery.message.is_fact()) else { return topics };
    let mut add = |rule, what: &str| topics.push((rule, format!("{object} {what} {} {}", about.source, about.account)));
    if destination.skip_superseded && !about.thin {
        if let Some(kind) = ONCE.iter().position(|kind| *kind == about.kind) {
            // Topics are stored, so a type keeps its place in the list.
            add(Rule::Once, &kind.to_string());
        }
        if about.kind.starts_with("customer.subscription.") {
            add(Rule::Newest, "newest");
        }
    }
    let snapshot = if about.thin { about.kind.strip_prefix("v1.") } else { Some(&*about.kind) };
    if let Some(snapshot) = snapshot
        && destination.filter.takes_event(snapshot, false)
        && destination.filter.takes_event(&format!("v1.{snapshot}"), true)
    {
        add(Rule::Twin, &format!("{snapshot} {}", about.created));
    }
    topics
}

/// Whether a later state of the delivery's object is known.
pub(super) fn is_superseded(delivery: &Delivery) -> bool {
    delivery.peers.iter().any(|peer| delivery.position.precedes(peer, &delivery.peers))
}

/// Why the delivery should be left out, if it should.
pub(super) fn reason_to_skip(
    delivery: &Delivery,
    topics: &[(Rule, String)],
    marks: &HashMap<String, Mark>,
) -> Option<&'static str> {
    if delivery.named {
        return None;
    }
    if delivery.message.is_fact() {
        return delivery
            .peers
            .iter()
            .any(|peer| peer.rank > delivery.position.rank)
            .then_some("a newer fact replaces it");
    }
    topics.iter().find_map(|(rule, topic)| {
        let mark = marks.get(topic).filter(|mark| mark.event != delivery.message)?;
        match rule {
            Rule::Once => Some("another event of this type was accepted for the object"),
            Rule::Newest => (delivery.about.kind == "customer.subscription.updated"
                && delivery.position.precedes(&mark.position, &delivery.peers))
            .then_some("a later event of the subscription was accepted"),
            Rule::Twin => (mark.position.rank != i64::from(delivery.about.thin)).then_some("its twin was accepted"),
        }
    })
}

/// The mark that an accepted delivery leaves on a topic, unless the one there says more.
pub(super) fn mark(rule: Rule, delivery: &Delivery, before: Option<&Mark>) -> Option<Mark> {
    let mut position = delivery.position.clone();
    if rule == Rule::Twin {
        position.rank = delivery.about.thin.into();
    }
    let news =
        before.is_none_or(|before| rule == Rule::Newest && !position.precedes(&before.position, &delivery.peers));
    news.then_some(Mark { event: delivery.message, position })
}
