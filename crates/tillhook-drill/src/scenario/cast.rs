//! The model of billing, cast in a round's ids.

use serde_json::Value;

use super::plan::{RoundPlan, RoundStep};
use crate::model::{DAY, Interval, Life, Price, Purchase, Recurrence, Setup, Signup, Step};
use crate::sample::{Ids, Sample, Story, json};

/// A quarter of it can still be captured.
const MIN_AMOUNT: i64 = 200;
/// Stripe's limit.
const MAX_AMOUNT: i64 = 99_999_999;

/// The types that a handler of subscriptions and orders usually enables.
const USUAL_TYPES: &[&str] = &[
    "checkout.session.",
    "customer.subscription.",
    "invoice.paid",
    "invoice.payment_succeeded",
    "invoice.payment_failed",
    "invoice.voided",
];
/// Those that also tell what became of a payment.
const PAYMENT_TYPES: &[&str] = &[
    "charge.succeeded",
    "charge.captured",
    "charge.refunded",
    "charge.dispute.",
    "payment_intent.succeeded",
    "invoice_payment.",
    "refund.",
];

/// A life whose customer, and first object of each kind, have the ids of the round's story.
pub(super) struct Cast {
    life: Life,
    story: Story,
    /// How many of its events have been handed out.
    told: usize,
    types: Vec<&'static str>,
}

impl Cast {
    /// A life that began this many days ago, so that it ends in the past.
    pub(super) fn new(plan: &RoundPlan<'_>, days_ago: i64) -> Self {
        let story = plan.story.clone();
        let mut setup = Setup::new(Ids::from_text(&story.session).seed());
        setup.start = story.now - days_ago * DAY;
        setup.version = story.version.clone();
        Self { life: Life::new(setup), story, told: 0, types: USUAL_TYPES.into() }
    }

    pub(super) fn with_payment_events(mut self) -> Self {
        self.types.extend(PAYMENT_TYPES);
        self
    }

    pub(super) fn amount(&self) -> i64 {
        self.story.amount.clamp(MIN_AMOUNT, MAX_AMOUNT)
    }

    pub(super) fn price(&self, recurrence: Recurrence) -> Price {
        let Story { price, product, .. } = self.story.clone();
        Price { id: price, product, lookup_key: "pro_monthly".into(), amount: self.amount(), recurrence }
    }

    pub(super) fn signup(&self) -> Signup {
        Signup::new(self.price(Recurrence::Licensed(Interval::Month)), &self.story.user())
    }

    pub(super) fn purchase(&self) -> Purchase {
        Purchase::new(self.price(Recurrence::Once), "")
    }

    /// Takes the steps, a few seconds apart, and gives their events. The fake API then has what is true after them.
    pub(super) fn take(&mut self, plan: &mut RoundPlan<'_>, steps: impl IntoIterator<Item = Step>) -> Vec<Sample> {
        for step in steps.into_iter().flat_map(|step| [Step::Wait(2), step]) {
            self.life.take(step).expect("scenarios take only steps that Stripe can");
        }
        let objects = self.life.objects(&self.story.version);
        let made_email = objects[0]["email"].as_str().unwrap_or_default();
        let mut pairs = vec![(made_email, self.story.email.as_str()), ("usd", &self.story.currency)];
        for (kind, id) in [
            ("customer", &self.story.customer),
            ("checkout.session", &self.story.session),
            ("subscription", &self.story.subscription),
            ("invoice", &self.story.invoice),
            ("payment_intent", &self.story.payment_intent),
            ("charge", &self.story.charge),
            ("dispute", &self.story.dispute),
        ] {
            let first = objects.iter().find(|object| object["object"] == kind);
            pairs.extend(first.and_then(|object| Some((object["id"].as_str()?, id.as_str()))));
        }
        let cast = |mut event: Value| {
            json::replace(&mut event, &pairs);
            let event = Sample::from_json(event);
            let has_no_reference = event.object()["client_reference_id"] == "";
            if has_no_reference { event.with("client_reference_id", Value::Null) } else { event }
        };

        for object in &objects {
            let object = plan.own(cast(serde_json::json!({"data": {"object": object}}))).object().clone();
            plan.steps.push(RoundStep::Truth(object));
        }
        let is_sent = |event: &&Sample| self.types.iter().any(|start| event.event_type().starts_with(start));
        let events = self.life.events()[self.told..].iter().filter(is_sent);
        let events: Vec<_> = events.map(|event| plan.own(cast(event.json().clone()))).collect();
        plan.history.extend(events.iter().map(|event| event.id().to_owned()));
        self.told = self.life.events().len();
        events
    }
}

/// The round's story, but about the subscription and the invoice that these events show last.
pub(super) fn story_of(plan: &RoundPlan<'_>, events: &[Sample]) -> Story {
    let mut story = plan.story.clone();
    for object in events.iter().map(Sample::object) {
        match (object["object"].as_str(), object["id"].as_str()) {
            (Some("subscription"), Some(id)) => story.subscription = id.into(),
            (Some("invoice"), Some(id)) => story.invoice = id.into(),
            _ => {}
        }
    }
    story
}
