//! What an engine is told: its sources, its destinations and the ledger's rules.

mod destination;
mod filter;
mod fingerprint;
mod handler;
mod live;
mod source;
mod tables;

use std::{collections::HashSet, time::Duration};

pub use destination::{Destination, Endpoint, Signing, Target};
pub use filter::{Filter, Takes};
pub use handler::{Handler, Message, Outcome};
pub(crate) use live::LiveSettings;
pub use source::{Mode, Source};
pub use tables::Tables;
use tillhook_core::{
    envelope::Envelope,
    ledger::{self, Plans, Rules},
};
use url::Url;

/// Names appear in URLs, metric labels and every stored row.
const MAX_NAME_CHARS: usize = 64;
/// Stripe can send an event again for 30 days, and it has to be known by its id until then.
const MIN_HISTORY: Duration = Duration::from_secs(31 * 86_400);

/// Everything about an engine that can change while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The Stripe accounts that send events.
    pub sources: Vec<Source>,
    /// The consumers of events and facts.
    pub destinations: Vec<Destination>,
    /// The plans, and how the ledger finds references and treats overdue subscriptions.
    pub rules: Rules,
    /// The largest event, in bytes. 4 MiB by default.
    pub max_body: usize,
    /// How long bodies and other personal data are kept. 90 days by default.
    pub keep_bodies: Duration,
    /// How long events, facts and finished deliveries stay on record: at least 31 days, and by default for good.
    pub keep_history: Option<Duration>,
    /// Where alerts are posted.
    pub alert_url: Option<Url>,
    /// How long an outage or failing signatures last before an alert. One minute by default.
    pub alert_after: Duration,
    /// The code from [`EngineError::OtherApp`](crate::EngineError::OtherApp), to say that this is the same app after all.
    pub same_app: Option<String>,
    identity: Option<fingerprint::Fingerprint>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sources: Vec::new(),
            destinations: Vec::new(),
            rules: Rules::default(),
            max_body: 4 << 20,
            keep_bodies: Duration::from_secs(90 * 86_400),
            keep_history: None,
            alert_url: None,
            alert_after: Duration::from_secs(60),
            same_app: None,
            identity: None,
        }
    }
}

/// A setting that can't work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", key.join("."))]
pub struct SettingsError {
    /// The path to the setting, as a config file spells it: `["destinations", "app", "timeout"]`.
    pub key: Vec<String>,
    /// What is wrong and how to mend it. Never holds a secret.
    pub problem: String,
}

/// One table of settings under check.
struct Section<'a>(&'a [&'a str]);

impl Section<'_> {
    fn require(&self, holds: bool, key: &str, problem: &str) -> Result<(), SettingsError> {
        let key = self.0.iter().chain([&key]).map(|part| (*part).to_owned());
        if holds { Ok(()) } else { Err(SettingsError { key: key.collect(), problem: problem.to_owned() }) }
    }
}

impl Settings {
    /// Adds a source.
    #[must_use]
    pub fn source(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// Adds a [`Destination`], [`FactHandlers`](crate::FactHandlers) or [`EventHandlers`](crate::EventHandlers).
    #[must_use]
    pub fn destination(mut self, destination: impl Into<Destination>) -> Self {
        self.destinations.push(destination.into());
        self
    }

    /// Sets the plans.
    #[must_use]
    pub fn plans(mut self, plans: Plans) -> Self {
        self.rules.plans = plans;
        self
    }

    /// Finds the first setting that can't work. An engine does this by itself before it uses the settings.
    pub fn check(&self) -> Result<(), SettingsError> {
        let top = Section(&[]);
        top.require(!self.sources.is_empty(), "sources", "add a source: without one no event can arrive")?;
        top.require(self.max_body > 0, "max_body", "must be above zero; the default is 4MiB")?;
        top.require(self.alert_url.as_ref().is_none_or(is_http), "alert_url", "must begin with http:// or https://")?;
        top.require(
            self.keep_history.is_none_or(|kept| kept >= MIN_HISTORY.max(self.keep_bodies)),
            "keep_history",
            "must be at least 31d, since Stripe can resend an event for 30 days, and no less than keep_bodies",
        )?;
        check_names("sources", self.sources.iter().map(|source| &source.name))?;
        check_names("destinations", self.destinations.iter().map(|destination| &destination.name))?;
        self.sources.iter().try_for_each(Source::check)?;
        self.check_products_of_plans()?;
        self.destinations.iter().try_for_each(|destination| destination.check(self))
    }

    fn check_products_of_plans(&self) -> Result<(), SettingsError> {
        let lists = || self.sources.iter().map(|source| source.only.as_ref().map(|only| &only.products));
        let grants = |product| lists().any(|list| list.is_none_or(|list| list.is_empty() || list.contains(product)));
        for plan in self.rules.plans.iter() {
            if let Some(product) = plan.products.iter().find(|product| !grants(*product)) {
                let problem =
                    format!("{product} would grant nothing, since `only.products` leaves it out; add it there");
                return Section(&["plans", &plan.name]).require(false, "products", &problem);
            }
        }
        Ok(())
    }

    /// Copies each source's `only` into the rules, which are what instances agree on and the ledger goes by.
    pub(crate) fn complete_rules(&mut self) {
        let shared = self.sources.iter().filter_map(|source| Some((source.name.clone(), source.only.clone()?)));
        self.rules.only = shared.collect();
    }

    /// The default for a type that has no handler. It is a log line rather than a delivery, which would show as done and
    /// could supersede an event that does have a handler.
    pub(crate) fn log_if_unhandled(&self, id: &str, kind: &str, takes: impl Fn(&Filter) -> bool) {
        let has_handlers = self.destinations.iter().any(|one| matches!(one.target, Target::Handler(_)));
        if has_handlers && !self.destinations.iter().any(|one| takes(&one.filter)) {
            tracing::info!(id, kind, "no handler for this type");
        }
    }

    /// Whether the ledger or a destination wants an event's type. Apply has the last word on who gets it.
    pub(crate) fn wants(&self, source: &Source, event: &Envelope) -> bool {
        let takes = |filter: &Filter| filter.covers_source(&source.name) && filter.takes_event(&event.kind, event.thin);
        ledger::reads_type(&event.kind) || self.destinations.iter().any(|destination| takes(&destination.filter))
    }

    pub(crate) fn source_named(&self, name: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.name == name)
    }
}

fn check_names<'a>(table: &str, names: impl Iterator<Item = &'a String>) -> Result<(), SettingsError> {
    let section = Section(&[table]);
    let mut seen = HashSet::new();
    for name in names {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let fits = (1..=MAX_NAME_CHARS).contains(&name.len());
        section.require(plain && fits, name, "a name is 1 to 64 letters, digits, hyphens and underscores")?;
        section.require(seen.insert(name), name, "this name is used twice; rename one of them")?;
    }
    Ok(())
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
