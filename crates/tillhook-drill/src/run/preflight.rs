//! The first contact, which turns a wrong address, secret or probe into one message.

use std::time::Instant;

use serde_json::Value;

use super::context::DrillContext;
use super::poll::PollInterval;
use super::round::Baseline;
use crate::endpoint::{Post, SignatureStyle};
use crate::error::DrillError;
use crate::fake::FakeStripe;
use crate::http;
use crate::overrides::Overrides;
use crate::probe::{self, Field};
use crate::report::PostResult;
use crate::sample::Story;

/// What `--setup` is told as `DRILL_SCENARIO`.
const NAME: &str = "greeting";

/// The fields that show a payment's effect, the most telling first.
const MAIN_FIELDS: [Field; 3] = [Field::Fulfilments, Field::CreditGrants, Field::SubscriptionStatus];
/// How the Standard Webhooks libraries, and tillhook's own, complain of a request that isn't a fact.
const FACTS_HANDLERS_WORDS: [&str; 3] = ["webhook-id", "webhook-signature", "missing required headers"];

/// Whether a refusal of Stripe's event reads like that of a handler of tillhook's facts.
pub fn is_reply_of_facts_handler(reply: &str) -> bool {
    let reply = reply.to_lowercase();
    FACTS_HANDLERS_WORDS.iter().any(|words| reply.contains(words))
}

impl DrillContext {
    /// Makes sure that the endpoint takes a plain event and that the probe answers.
    pub(super) async fn preflight(&self) -> Result<Baseline, DrillError> {
        let salt = self.choose_salt().await;
        let overrides = self.set_up(NAME, &self.blank_plan(NAME, 0, salt, &self.overrides).story).await?;
        let mut plan = self.blank_plan(NAME, 0, salt, &overrides);
        let events = [plan.paid(), plan.event("customer.subscription.created", 0)].map(Post::from);
        // Asked now, while the ids are unknown to the app, but judged after the endpoint, whose faults come first.
        let is_known = self.is_known(&plan.story, &overrides).await;

        let mut exchanges = Vec::new();
        for post in &events {
            self.record_event(&post.event, &plan.story, &overrides);
            let exchange = self.endpoint.post(post).await;
            if exchange.answer.status().is_none() {
                let cause = exchange.answer.to_string();
                return Err(DrillError::Unreachable { target: http::shown(&self.options.target), cause });
            }
            exchanges.push(exchange);
        }
        if !exchanges.iter().any(|exchange| exchange.answer.is_success()) {
            return Err(self.diagnose(&exchanges[0].answer, &events[0]).await);
        }
        if is_known? {
            return Err(DrillError::Probe(
                "reported a fulfilment or an active subscription for ids that were never sent. It must answer for \
                 the session and subscription that it is asked about."
                    .into(),
            ));
        }
        let reported = self.await_any_field(&plan.story, &overrides).await?;
        Ok(Baseline { salt, reported, front: self.front(&exchanges).await, ..Baseline::default() })
    }

    /// A seed gives the same ids every time, and an endpoint that has had them before would rightly ignore them.
    async fn choose_salt(&self) -> u64 {
        let story = self.blank_plan(NAME, 0, 0, &self.overrides).story;
        // What `--setup` makes is new each time, so the probe could not tell.
        let is_used = self.options.setup.is_some() || self.is_known(&story, &self.overrides).await == Ok(true);
        if is_used { fastrand::u64(..) } else { 0 }
    }

    async fn is_known(&self, story: &Story, overrides: &Overrides) -> Result<bool, DrillError> {
        let seen = self.main_fields(story, overrides).await?;
        Ok(seen.iter().any(|(_, value)| value == "active" || value.as_i64().is_some_and(|count| count > 0)))
    }

    /// The main fields that the probe reports, once there is any.
    async fn await_any_field(&self, story: &Story, overrides: &Overrides) -> Result<Vec<Field>, DrillError> {
        let deadline = Instant::now() + self.options.wait;
        let mut pauses = PollInterval::default();
        loop {
            let seen = self.main_fields(story, overrides).await?;
            if self.prober.is_none() || !seen.is_empty() {
                return Ok(seen.into_iter().map(|(field, _)| field).collect());
            }
            if Instant::now() >= deadline {
                let example = probe::EXAMPLE;
                return Err(DrillError::Probe(format!("must give at least one of the fields in {example}.")));
            }
            pauses.wait(deadline).await;
        }
    }

    async fn main_fields(&self, story: &Story, overrides: &Overrides) -> Result<Vec<(Field, Value)>, DrillError> {
        let Some(prober) = &self.prober else { return Ok(Vec::new()) };
        let seen = prober.read(story, overrides, &MAIN_FIELDS).await?;
        Ok(MAIN_FIELDS.into_iter().zip(seen).filter_map(|(field, value)| Some((field, value?))).collect())
    }

    async fn is_facts_handler(&self, answer: &PostResult) -> bool {
        for secret in &self.options.facts_secrets {
            if self.endpoint.takes_facts(secret).await {
                return true;
            }
        }
        is_reply_of_facts_handler(&answer.to_string())
    }

    async fn diagnose(&self, answer: &PostResult, post: &Post) -> DrillError {
        if let Some(gap) = self.stripe.as_ref().and_then(FakeStripe::first_gap) {
            return DrillError::FakeApi(gap);
        }
        let remedy = match answer.status().unwrap_or_default() {
            300..400 => "Stripe follows no redirects, so give it, and the drill, the final address.",
            404 | 405 => "Check the path of the address.",
            429 => "Its rate limit did not lift. Exempt the route from it: Stripe sends events in bursts.",
            _ if self.is_facts_handler(answer).await => {
                "It takes tillhook's facts, not Stripe's events. Put it behind `tillhook dev --facts URL`, and drill \
                 tillhook's address with the same probe."
            }
            _ if self.endpoint.post(&post.clone().signed(SignatureStyle::Compact)).await.answer.is_success() => {
                "It took the same event without white space, so it verifies JSON that it has parsed and written \
                 again. Stripe indents its events: verify the raw body."
            }
            400..500 => {
                "Check that --secret is the secret which the endpoint uses, that it verifies the raw body, and that \
                 no login or CSRF check guards the route. A handler of tillhook's facts is drilled through tillhook."
            }
            _ => {
                "Its log says why. Check --secret; if the handler needs data of its own, use --set or --setup; if it \
                 reads from Stripe, use --stripe-api."
            }
        };
        DrillError::Refused { answer: answer.to_string(), remedy }
    }
}
