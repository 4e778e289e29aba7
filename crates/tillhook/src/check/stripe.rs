//! Whether Stripe takes the key, and sends what this source needs.

use futures_util::future::join_all;
use tillhook_core::{envelope::same_release, ledger};

use super::{EventTypes, Finding, Level, catalog, clock, facts};
use crate::{
    Clock, Settings, Source, Takes,
    clock::millis,
    stripe::{ApiError, Client, Request, WebhookEndpoint},
};

/// The lists that stand for the permissions which reads and imports need.
const LISTS: [&str; 12] = [
    "checkout/sessions",
    "subscriptions",
    "customers",
    "invoices",
    "payment_intents",
    "charges",
    "refunds",
    "disputes",
    "radar/early_fraud_warnings",
    "entitlements/features",
    "prices",
    "products",
];
const ENTITLEMENTS: &str = "entitlements.active_entitlement_summary.updated";

struct Checker<'a> {
    source: &'a Source,
    findings: Vec<Finding>,
}

pub(super) async fn check(settings: &Settings, source: &Source, wanted: &EventTypes) -> Vec<Finding> {
    let mut checker = Checker { source, findings: Vec::new() };
    match source.client(&Clock::system()) {
        Ok(None) => checker.say(
            Level::Warning,
            "has no `api_key`, so the Stripe side is unchecked and missed events aren't recovered; in a config file, write \
             api_key = \"${STRIPE_API_KEY}\"".to_owned(),
        ),
        Ok(Some(client)) if checker.key(&client).await => {
            match client.endpoints().await {
                Ok(endpoints) => checker.endpoints(settings, &endpoints, wanted),
                Err(error) => checker.say(Level::Warning, format!("its endpoints can't be checked: {error}")),
            }
            checker.findings.extend(catalog::check_names(settings, source, &client).await);
        }
        Ok(Some(_)) => {}
        Err(error) => checker.say(Level::Failure, error.to_string()),
    }
    if !source.can_read() && source.only.as_ref().is_some_and(|only| only.metadata.is_empty()) {
        let text = "goes by `only.products`, which no event shows of a one-off purchase, so those give no fact; give it \
                    an `api_key`, or add `only.metadata`";
        checker.say(Level::Warning, text.to_owned());
    }
    checker.findings
}

impl Checker<'_> {
    fn say(&mut self, level: Level, text: String) {
        self.findings.push(Finding::new(level, format!("sources.{}", self.source.name), text));
    }

    /// Tells whether it is any use to ask more.
    async fn key(&mut self, client: &Client) -> bool {
        let read = async |list: &str| client.get(&Request::new(format!("/v1/{list}")).with("limit", 1)).await;
        let began = jiff::Timestamp::now().as_millisecond();
        match read("events").await {
            Ok(reply) => {
                self.say(Level::Ok, "Stripe takes its API key".to_owned());
                self.findings.push(clock("Stripe's", began - reply.second * 1000, millis(self.source.tolerance)));
            }
            Err(error @ ApiError::Forbidden(_)) => self.say(Level::Failure, format!("sync can't work: {error}")),
            Err(error) => {
                self.say(Level::Failure, format!("{error}; check `api_key` and the way to `api_base`"));
                return false;
            }
        }
        for (list, reply) in LISTS.into_iter().zip(join_all(LISTS.map(read)).await) {
            if let Err(error @ ApiError::Forbidden(_)) = reply {
                self.say(Level::Failure, format!("{list} can't be read: {error}"));
            }
        }
        true
    }

    fn endpoints(&mut self, settings: &Settings, all: &[WebhookEndpoint], wanted: &EventTypes) {
        if let Some(text) = catalog::shared_account(settings, self.source, all) {
            self.say(Level::Warning, text);
        }
        let name = &self.source.name;
        let ours: Vec<_> = all.iter().filter(|endpoint| endpoint.leads_to(name)).collect();
        if ours.is_empty() {
            let text = format!(
                "none of Stripe's {} endpoints has a URL that ends in /webhooks/{name}; unless a proxy rewrites the \
                 path, point one here",
                all.len()
            );
            return self.say(Level::Warning, text);
        }
        let filters = || settings.destinations.iter().map(|one| &one.filter).filter(|it| it.covers_source(name));
        let takes_connected = filters().any(|filter| filter.accounts.iter().any(|account| account != "self"));
        ours.iter().for_each(|endpoint| self.endpoint(endpoint, takes_connected));

        let working: Vec<_> = ours.into_iter().filter(|endpoint| endpoint.enabled).collect();
        let secrets = self.source.secrets.len();
        if working.len() > secrets {
            let text =
                format!("has {} endpoints and {secrets} in `secrets`; each has a secret of its own", working.len());
            self.say(Level::Failure, text);
        }
        let arrives = |kind: &str| {
            let thin = format!("v1.{kind}");
            let thin_will_do = ledger::reads_type(kind) && kind != ENTITLEMENTS;
            working.iter().any(|it| it.takes(kind) || it.thin && thin_will_do && it.takes(&thin))
        };
        if !arrives(ENTITLEMENTS) && working.iter().any(|it| it.takes(&format!("v1.{ENTITLEMENTS}"))) {
            let text = format!(
                "Stripe sends only the thin form of {ENTITLEMENTS}, which names no customer, so changes to \
                 entitlements are missed; enable it on an endpoint for snapshots"
            );
            self.say(Level::Failure, text);
        }
        let ruled_out = facts::ruled_out(arrives, |fact| filters().any(|filter| filter.takes_fact(fact)));
        let has_own_warning = |kind: &str| ruled_out.iter().any(|(named, _)| *named == kind);
        let missing = wanted.types.iter().map(String::as_str).filter(|kind| !arrives(kind) && !has_own_warning(kind));
        let has_facts = filters().any(|filter| matches!(filter.takes, Takes::Facts(_) | Takes::Tables));
        let is_named = |kind: &&str| {
            filters().any(|filter| matches!(&filter.takes, Takes::Events(all) if all.iter().any(|one| one == kind)))
        };
        let (needed, spare): (Vec<_>, Vec<_>) = missing.partition(|kind| has_facts || is_named(kind));
        if !needed.is_empty() {
            let them = if needed.len() == 1 { "it" } else { "them" };
            self.say(Level::Warning, format!("Stripe doesn't send {}; enable {them}", needed.join(", ")));
        } else if !spare.is_empty() {
            self.say(
                Level::Ok,
                format!("Stripe doesn't send {} of the ledger's types, which no destination needs", spare.len()),
            );
        }
        for (_, text) in ruled_out {
            self.say(Level::Warning, text);
        }
    }

    fn endpoint(&mut self, endpoint: &WebhookEndpoint, takes_connected: bool) {
        let this = format!("the endpoint {} at {}", endpoint.id, endpoint.url);
        if endpoint.enabled {
            self.say(Level::Ok, format!("{this} is enabled"));
        } else {
            self.say(Level::Failure, format!("{this} is disabled; enable it in Stripe, then run `tillhook sync`"));
        }
        if let (Some(sent), Some(expected)) = (&endpoint.api_version, &self.source.api_version)
            && !same_release(sent, expected)
        {
            self.say(Level::Warning, format!("{this} sends API version {sent}, and `api_version` is {expected}"));
        }
        if endpoint.connected_events && !takes_connected {
            let text =
                format!("{this} sends connected accounts' events; add them or \"*\" to a destination's `accounts`");
            self.say(Level::Warning, text);
        }
    }
}
