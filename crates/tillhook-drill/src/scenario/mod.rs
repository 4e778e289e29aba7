//! The scenarios: what Stripe does in each, and what must come of it.

mod api;
mod basics;
mod checkout;
mod money_back;
mod payloads;
pub(crate) mod plan;
mod seven;
mod signatures;
mod subscriptions;

use serde::Serialize;

pub(crate) use basics::{PURCHASE, SIGNUP};
use plan::Plan;

use crate::{Also, DrillError};

/// One of Stripe's hard deliveries.
#[derive(Debug, Serialize)]
pub struct Scenario {
    /// The name by which it is selected and reported.
    pub name: &'static str,
    /// What Stripe does, in a sentence.
    pub stripe: &'static str,
    /// The usual fix for an endpoint that fails it.
    pub fix: &'static str,
    /// What the drill must be given before it can play this scenario.
    pub needs: &'static [Need],
    #[serde(skip)]
    pub(crate) script: fn(&mut Plan<'_>),
}

/// Something that only some endpoints, or some runs, have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Need {
    /// Commands that stop and restart the endpoint's database.
    Outage,
    /// The secret that is being rolled away.
    OldSecret,
    /// The fake Stripe API, with the endpoint pointed at it.
    StripeApi,
    /// An endpoint that is set up for more than ordinary events.
    Also(Also),
}

impl From<Need> for &'static str {
    /// The options that meet the need.
    fn from(need: Need) -> Self {
        match need {
            Need::Outage => "--break and --mend",
            Need::OldSecret => "--old-secret",
            Need::StripeApi => "--stripe-api",
            Need::Also(Also::Thin) => "--also thin",
            Need::Also(Also::Versions) => "--also versions",
            Need::Also(Also::Connect) => "--also connect",
        }
    }
}

/// Scenarios on one topic.
#[derive(Debug, Serialize)]
pub struct Group {
    /// The name by which all of them are selected.
    pub name: &'static str,
    /// The heading in reports.
    pub title: &'static str,
    /// The scenarios, in the order in which they are reported.
    pub scenarios: &'static [Scenario],
}

/// Every scenario there is.
pub static GROUPS: &[Group] = &[
    Group { name: "basics", title: "The happy path", scenarios: basics::ALL },
    Group { name: "seven", title: "The seven deliveries", scenarios: seven::ALL },
    Group { name: "signatures", title: "Signatures and clocks", scenarios: signatures::ALL },
    Group { name: "checkout", title: "Checkout", scenarios: checkout::ALL },
    Group { name: "subscriptions", title: "Subscriptions", scenarios: subscriptions::ALL },
    Group { name: "money-back", title: "Refunds and disputes", scenarios: money_back::ALL },
    Group { name: "payloads", title: "Unusual payloads", scenarios: payloads::ALL },
    Group { name: "api", title: "Asking Stripe", scenarios: api::ALL },
];

/// A scenario, and the group that it is in.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    /// The group.
    pub group: &'static Group,
    /// The scenario.
    pub scenario: &'static Scenario,
}

impl Entry {
    pub(crate) fn is_among(&self, names: &[String]) -> bool {
        names.iter().any(|name| [self.group.name, self.scenario.name].contains(&tidy(name).as_str()))
    }
}

pub(crate) fn entries() -> impl Iterator<Item = Entry> {
    GROUPS.iter().flat_map(|group| group.scenarios.iter().map(move |scenario| Entry { group, scenario }))
}

/// The scenarios that `only` names, or all if it is empty, less those that `skip` names. A name may be a group's.
pub fn select(only: &[String], skip: &[String]) -> Result<Vec<Entry>, DrillError> {
    let known: Vec<_> = entries().flat_map(|entry| [entry.group.name, entry.scenario.name]).collect();
    if let Some(name) = only.iter().chain(skip).map(|name| tidy(name)).find(|name| !known.contains(&name.as_str())) {
        let nearest = known.iter().min_by_key(|known| strsim::levenshtein(known, &name)).unwrap_or(&"seven");
        return Err(DrillError::Usage(format!(
            "no scenario or group is called {name:?}; the nearest is {nearest}, and --list shows them all"
        )));
    }
    let selected: Vec<_> =
        entries().filter(|entry| (only.is_empty() || entry.is_among(only)) && !entry.is_among(skip)).collect();
    if selected.is_empty() {
        return Err(DrillError::Usage("--skip leaves no scenario to play".into()));
    }
    Ok(selected)
}

fn tidy(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}
