//! Which types a sync takes. An event that the endpoint isn't subscribed to was never missed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::stripe::WebhookEndpoint;

/// Types of event, all thin or all snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Types {
    /// These; `*` stands for all.
    Named(BTreeSet<String>),
    /// Whatever the ledger or a destination takes.
    Wanted,
}

/// What is known of the endpoints that send a source the events of one kind of account.
pub(super) struct Senders<'a> {
    /// Those whose URL is the source's.
    named: Vec<&'a WebhookEndpoint>,
    others: Vec<&'a WebhookEndpoint>,
    /// The types that have come by webhook, each with whether it is thin.
    received: &'a [(String, bool)],
}

impl<'a> Senders<'a> {
    pub fn new(
        endpoints: &'a [WebhookEndpoint],
        source: &str,
        connected: bool,
        received: &'a [(String, bool)],
    ) -> Self {
        let relevant = endpoints.iter().filter(|it| if connected { it.connected_events } else { it.own_events });
        let (named, others) = relevant.partition(|endpoint| endpoint.leads_to(source));
        Self { named, others, received }
    }

    fn received(&self, thin: bool) -> impl Iterator<Item = &'a String> + Clone {
        self.received.iter().filter(move |(_, is_thin)| *is_thin == thin).map(|(kind, _)| kind)
    }

    /// The source's endpoints of one payload, and whether that is certain. Behind a proxy or in a library the URL may be
    /// anything, and then ours is one of those that could have sent all that came.
    fn ours(&self, thin: bool) -> (Vec<&'a WebhookEndpoint>, bool) {
        let received = self.received(thin);
        let mut ours: Vec<_> = self.named.iter().copied().filter(|it| it.thin == thin).collect();
        let is_certain = !ours.is_empty();
        if !is_certain && received.clone().next().is_some() {
            let could_be = |it: &&WebhookEndpoint| it.thin == thin && received.clone().all(|kind| it.takes(kind));
            ours = self.others.iter().copied().filter(could_be).collect();
        }
        // One that was turned off beside one that works has been replaced.
        if ours.iter().any(|endpoint| endpoint.enabled) {
            ours.retain(|endpoint| endpoint.enabled);
        }
        (ours, is_certain)
    }

    /// Whether an endpoint's URL is the source's.
    pub fn is_named(&self) -> bool {
        !self.named.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &'a WebhookEndpoint> {
        self.named.iter().chain(&self.others).copied()
    }

    /// The endpoints that may be the source's. Until an event has come, any may.
    pub fn candidates(&self) -> impl Iterator<Item = &'a WebhookEndpoint> {
        let is_open = !self.is_named() && self.received.is_empty();
        let ours = [false, true].into_iter().flat_map(|thin| self.ours(thin).0);
        ours.chain(self.others.iter().copied().filter(move |_| is_open))
    }

    /// The second since which none of the candidates has been edited, if Stripe says.
    pub fn edited_at(&self) -> Option<i64> {
        self.candidates().map(|endpoint| endpoint.updated).reduce(|a, b| Some(a?.max(b?)))?
    }

    /// The types that the source is sure to receive.
    pub fn subscribed(&self, thin: bool) -> Types {
        let (ours, is_certain) = self.ours(thin);
        let enabled = ours.iter().flat_map(|endpoint| &endpoint.enabled_events);
        let sure = enabled.filter(|kind| is_certain || ours.iter().all(|endpoint| endpoint.takes(kind)));
        Types::Named(sure.chain(self.received(thin).filter(|_| !is_certain)).cloned().collect())
    }

    /// The types for a ledger that is behind, which must hear of a subscription's end even if none has come before.
    pub fn for_catch_up(&self, thin: bool) -> Types {
        let prefix = if thin { "v1.customer.subscription." } else { "customer.subscription." };
        let has_subscriptions = self.received(thin).any(|kind| kind.starts_with(prefix));
        match self.subscribed(thin) {
            Types::Named(mut types) if has_subscriptions && self.all().next().is_none() => {
                types.extend(["updated", "deleted"].map(|action| format!("{prefix}{action}")));
                Types::Named(types)
            }
            types => types,
        }
    }

    /// The types for a sync that a person asked for, who would rather have one too many.
    pub fn likely(&self, thin: bool) -> Types {
        let has_come = |thin| self.received(thin).next().is_some();
        let is_in_use = has_come(thin) || (!thin && !has_come(true) && self.named.is_empty());
        if is_in_use && !self.ours(thin).1 { Types::Wanted } else { self.subscribed(thin) }
    }

    /// The source's endpoints that Stripe sends nothing to.
    pub fn disabled(&self) -> impl Iterator<Item = &'a WebhookEndpoint> {
        [false, true].into_iter().flat_map(|thin| self.ours(thin).0).filter(|endpoint| !endpoint.enabled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "https://shop.test/hooks/webhooks/stripe/";
    const OTHER: &str = "https://shop.test/billing";

    fn endpoint(url: &str, enabled: bool, types: &str) -> WebhookEndpoint {
        WebhookEndpoint {
            id: "we_1".into(),
            url: url.into(),
            enabled,
            thin: false,
            own_events: true,
            connected_events: false,
            enabled_events: types.split_whitespace().map(Into::into).collect(),
            api_version: None,
            updated: None,
        }
    }

    #[test]
    fn only_types_that_are_sure_to_be_sent_count_as_missed() {
        let connect = WebhookEndpoint { own_events: false, connected_events: true, ..endpoint(OURS, true, "x") };
        for (endpoints, received, expected, disabled) in [
            (vec![endpoint(OURS, true, "a b"), endpoint(OTHER, true, "*")], "c", "a b", 0),
            (vec![endpoint(OURS, true, "a"), endpoint(OURS, true, "b"), connect], "", "a b", 0),
            (vec![endpoint(OURS, true, "a"), endpoint(OURS, false, "b")], "", "a", 0),
            (vec![endpoint(OURS, false, "a"), endpoint(OTHER, true, "a b")], "a", "a", 1),
            (vec![endpoint(OTHER, true, "*")], "", "", 0),
            (vec![endpoint(OTHER, true, "*"), endpoint(OTHER, true, "a b"), endpoint(OTHER, true, "c")], "a", "a b", 0),
            (vec![endpoint(OTHER, false, "a b")], "a", "a b", 1),
            (vec![], "a", "a", 0),
        ] {
            let received: Vec<_> = received.split_whitespace().map(|kind| (kind.to_owned(), false)).collect();
            let senders = Senders::new(&endpoints, "stripe", false, &received);
            let expected = Types::Named(expected.split_whitespace().map(Into::into).collect());
            assert_eq!((senders.subscribed(false), senders.disabled().count()), (expected, disabled), "{endpoints:?}");
            assert_eq!(senders.subscribed(true), Types::Named(BTreeSet::new()));
        }
    }
}
