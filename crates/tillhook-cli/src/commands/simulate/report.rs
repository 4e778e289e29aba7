//! What is printed: each step as it ends, or one JSON object at the end.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tillhook::query::FactRecord;
use tillhook_drill::simulation::Simulation;

use super::deliver::SentEvent;
use super::watch::Seen;
use crate::output::{Escaped, Output, print_line};

const DECLINED: &str = "payment_intent.payment_failed";

#[derive(Serialize)]
pub struct Report {
    reference: String,
    customer: String,
    seed: u64,
    api_version: String,
    steps: Vec<StepReport>,
    #[serde(skip)]
    output: Output,
}

#[derive(Serialize)]
pub struct StepReport {
    step: String,
    /// The life's own time.
    at: Timestamp,
    events: Vec<SentEvent>,
    /// Whether the step tried a payment, and the last try was declined.
    declined: bool,
    subscription: Option<SubscriptionState>,
    /// `None` where the endpoint is no tillhook.
    facts: Option<Vec<FactRecord>>,
    access: Value,
}

/// What Stripe would say of the newest subscription.
#[derive(Serialize)]
struct SubscriptionState {
    id: String,
    status: String,
    price: String,
    quantity: i64,
}

impl Report {
    /// Prints the heading.
    pub fn new(life: &Simulation, is_resumed: bool, output: Output) -> anyhow::Result<Self> {
        let customer = life.customer();
        let report = Self {
            reference: customer.reference.clone(),
            customer: life.customer_id().to_owned(),
            seed: customer.seed,
            api_version: customer.api_version.to_string(),
            steps: Vec::new(),
            output,
        };
        if !output.json {
            let Self { reference, customer, seed, api_version, .. } = &report;
            let which = if is_resumed { "goes on as" } else { "is the new customer" };
            let heading = format!("User {reference} {which} {customer} (API {api_version}, seed {seed})");
            print_line(&Escaped(&heading).to_string())?;
        }
        Ok(report)
    }

    pub fn add(&mut self, step: StepReport) -> anyhow::Result<()> {
        if !self.output.json {
            print_line(&step.text())?;
        }
        self.steps.push(step);
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        if self.output.json { self.output.print(&self, String::new) } else { Ok(()) }
    }
}

impl StepReport {
    pub fn new(step: &str, life: &Simulation, events: Vec<SentEvent>, seen: Option<Seen>) -> Self {
        let subscription = life.subscription().map(|subscription| {
            let item = &subscription["items"]["data"][0];
            SubscriptionState {
                id: text(&subscription["id"]),
                status: text(&subscription["status"]),
                price: text(&item["price"]["id"]),
                quantity: item["quantity"].as_i64().unwrap_or_default(),
            }
        });
        let (facts, access) = seen.map_or((None, Value::Null), |seen| (Some(seen.facts), seen.access));
        let at = Timestamp::from_second(life.now()).unwrap_or_default();
        let is_try = |name: &str| [DECLINED, "payment_intent.succeeded"].contains(&name);
        let last_try = life.events().into_iter().rfind(|event| is_try(event.event_type()));
        let declined = last_try
            .is_some_and(|last| last.event_type() == DECLINED && events.iter().any(|sent| sent.id == last.id()));
        Self { step: step.to_owned(), at, events, declined, subscription, facts, access }
    }

    fn text(&self) -> String {
        let mut rows = Vec::new();
        if self.declined {
            rows.push(("card", "declined, as it will be until `recover`".to_owned()));
        }
        if let Some(facts) = &self.facts {
            rows.push(("facts", counted(facts.iter().map(|fact| fact.kind.as_str()))));
            rows.push(("access", access(&self.access)));
        } else {
            rows.push(("events", counted(self.events.iter().map(|event| event.r#type.as_str()))));
            if let Some(SubscriptionState { id, status, price, quantity }) = &self.subscription {
                rows.push(("Stripe", format!("{id} is {status}, with {quantity} × {price}")));
            }
        }
        let count = self.events.len();
        let noun = if count == 1 { "event" } else { "events" };
        let heading = format!("\n{}  ({}, {count} {noun})", Escaped(&self.step), self.at.strftime("%F"));
        rows.iter().fold(heading, |text, (label, value)| format!("{text}\n  {label:<8}{}", Escaped(value)))
    }
}

/// Each name once, in the order of first appearance.
fn counted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for name in names {
        match counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    let shown =
        counts.into_iter().map(|(name, count)| if count == 1 { name.into() } else { format!("{name} ×{count}") });
    let shown: Vec<_> = shown.collect();
    if shown.is_empty() { "none".to_owned() } else { shown.join(", ") }
}

fn access(access: &Value) -> String {
    let mut parts = vec![if access["active"] == true { "yes" } else { "no" }.to_owned()];
    parts.extend(access["status"].as_str().map(str::to_owned));
    parts.extend(access["plan"].as_str().map(|plan| format!("plan {plan}")));
    for item in access["items"].as_array().into_iter().flatten() {
        let quantity = item["quantity"].as_i64().unwrap_or(1);
        if item["price"].is_string() && (access["plan"].is_null() || quantity != 1) {
            parts.push(format!("{quantity} × {}", text(&item["price"])));
        }
    }
    parts.extend(access["credits"].as_i64().filter(|credits| *credits > 0).map(|credits| format!("{credits} credits")));
    parts.extend(access["ends_at"].as_str().and_then(|at| at.split('T').next()).map(|day| format!("until {day}")));
    parts.join(", ")
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
