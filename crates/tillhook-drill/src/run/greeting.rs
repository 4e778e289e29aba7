//! The first contact, which turns a wrong address, secret or probe into one message.

use std::time::Instant;

use serde_json::Value;

use super::Drill;
use super::watch::Pauses;
use crate::endpoint::{Post, Signing};
use crate::probe::{self, Field};
use crate::report::Answer;
use crate::sample::Story;
use crate::values::Values;
use crate::{DrillError, http};

const NAME: &str = "greeting";

impl Drill {
    /// Makes sure that the endpoint takes a plain event and that the probe answers. Gives the salt for ids.
    pub(super) async fn greet(&self) -> Result<u64, DrillError> {
        let salt = self.choose_salt().await;
        let values = self.set_up(NAME, &self.blank_plan(NAME, 0, salt, &self.values).story).await?;
        let mut plan = self.blank_plan(NAME, 0, salt, &values);
        let events = [plan.paid(), plan.event("customer.subscription.created", 0)].map(Post::from);
        // Asked now, while the ids are unknown to the app, but judged after the endpoint, whose faults come first.
        let is_known = self.is_known(&plan.story, &values).await;

        let mut answers = Vec::new();
        for post in &events {
            self.happen(&post.event, &plan.story, &values);
            match self.endpoint.post(post).await.answer {
                answer @ Answer::Answered { .. } => answers.push(answer),
                answer => {
                    let cause = answer.to_string();
                    return Err(DrillError::Unreachable { target: http::shown(&self.options.target), cause });
                }
            }
        }
        if !answers.iter().any(Answer::is_success) {
            return Err(self.diagnose(&answers[0], &events[0]).await);
        }
        if is_known? {
            return Err(DrillError::Probe(
                "reported a fulfilment or an active subscription for ids that were never sent. It must answer for \
                 the session and subscription that it is asked about."
                    .into(),
            ));
        }
        self.await_any_field(&plan.story, &values).await?;
        Ok(salt)
    }

    /// A seed gives the same ids every time, and an endpoint that has had them before would rightly ignore them.
    async fn choose_salt(&self) -> u64 {
        let story = self.blank_plan(NAME, 0, 0, &self.values).story;
        // What `--setup` makes is new each time, so the probe could not tell.
        let is_used = self.options.setup.is_some() || self.is_known(&story, &self.values).await == Ok(true);
        if is_used { fastrand::u64(..) } else { 0 }
    }

    async fn is_known(&self, story: &Story, values: &Values) -> Result<bool, DrillError> {
        let seen = self.main_fields(story, values).await?;
        Ok(seen.iter().any(|value| value == "active" || value.as_i64().is_some_and(|count| count > 0)))
    }

    async fn await_any_field(&self, story: &Story, values: &Values) -> Result<(), DrillError> {
        let (deadline, mut pauses) = (Instant::now() + self.options.wait, Pauses::default());
        while self.prober.is_some() && self.main_fields(story, values).await?.is_empty() {
            if Instant::now() >= deadline {
                let example = probe::EXAMPLE;
                return Err(DrillError::Probe(format!("must give at least one of the fields in {example}.")));
            }
            pauses.wait(deadline).await;
        }
        Ok(())
    }

    async fn main_fields(&self, story: &Story, values: &Values) -> Result<Vec<Value>, DrillError> {
        let Some(prober) = &self.prober else { return Ok(Vec::new()) };
        let seen = prober.read(story, values, &[Field::Fulfilments, Field::SubscriptionStatus]).await?;
        Ok(seen.into_iter().flatten().collect())
    }

    async fn diagnose(&self, answer: &Answer, post: &Post) -> DrillError {
        let remedy = match answer.status().unwrap_or_default() {
            300..400 => "Stripe follows no redirects, so give it, and the drill, the final address.",
            404 | 405 => "Check the path of the address.",
            _ if self.endpoint.post(&post.clone().signed(Signing::Compact)).await.answer.is_success() => {
                "It took the same event without white space, so it verifies JSON that it has parsed and written \
                 again. Stripe indents its events: verify the raw body."
            }
            400..500 => {
                "Check that --secret is the secret which the endpoint uses, that it verifies the raw body, and that \
                 no login or CSRF check guards the route."
            }
            _ => {
                "Its log says why. Check --secret; if the handler needs data of its own, use --set or --setup; if it \
                 reads from Stripe, use --stripe-api."
            }
        };
        DrillError::Refused { answer: answer.to_string(), remedy }
    }
}
