//! Carrying out one plan, and judging the endpoint's answers as Stripe would.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::watch::{Pauses, Watch};
use super::{Drill, Footing, MAX_IN_FLIGHT};
use crate::endpoint::Post;
use crate::fake::Script;
use crate::probe::Field;
use crate::report::{Answer, Exchange, Verdict};
use crate::scenario::plan::{Effect, Plan, Step};
use crate::values::Values;
use crate::{DrillError, command};

/// An endpoint may rely on Stripe's retries, as for an event whose parent has not arrived, so the drill retries too.
const RETRY_PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(300), Duration::from_secs(1)];
/// How long a slow read is held while the event that overtakes it is unanswered. An endpoint that locks the
/// subscription can't answer before the read ends.
const MAX_OVERTAKING: Duration = Duration::from_secs(3);
/// How long the probe may take during the outage, which may well have stopped it too.
const PROBE_DURING_OUTAGE: Duration = Duration::from_secs(1);

/// How a round went.
#[derive(Debug)]
pub(super) struct Played {
    pub(super) verdict: Verdict,
    pub(super) exchanges: Vec<Exchange>,
    pub(super) note: Option<String>,
    /// Whether it failed for an event that was not accepted, rather than for an effect.
    pub(super) was_refused: bool,
    /// The longest that an effect took to appear.
    pub(super) lag: Duration,
}

impl Played {
    pub(super) fn not_checked(reason: String) -> Self {
        Self::new(Verdict::NotChecked(reason))
    }

    fn new(verdict: Verdict) -> Self {
        Self { verdict, exchanges: Vec::new(), note: None, was_refused: false, lag: Duration::ZERO }
    }
}

/// Why a round ends early.
pub(super) enum Stop {
    Failed(String),
    Drill(DrillError),
}

impl From<DrillError> for Stop {
    fn from(error: DrillError) -> Self {
        Self::Drill(error)
    }
}

pub(super) struct Round<'a> {
    drill: &'a Drill,
    scenario: &'static str,
    plan: &'a Plan<'a>,
    values: &'a Values,
    footing: &'a Footing,
    wait: Duration,
    /// The `created` of the last event that was dated as it was sent.
    last_dated: i64,
    played: Played,
}

impl<'a> Round<'a> {
    pub(super) fn new(
        drill: &'a Drill,
        scenario: &'static str,
        plan: &'a Plan<'a>,
        values: &'a Values,
        footing: &'a Footing,
    ) -> Self {
        let (wait, played) = (drill.options.wait, Played::new(Verdict::Passed));
        Self { drill, scenario, plan, values, footing, wait, last_dated: 0, played }
    }

    pub(super) async fn play(mut self) -> Result<Played, DrillError> {
        match self.steps().await {
            Ok(()) => {}
            Err(Stop::Failed(problem)) => self.played.verdict = Verdict::Failed(problem),
            Err(Stop::Drill(error)) => return Err(error),
        }
        Ok(self.played)
    }

    async fn steps(&mut self) -> Result<(), Stop> {
        for stage in self.plan.steps.split_inclusive(|step| matches!(step, Step::Watch { .. })) {
            self.tell_stripe(stage);
            for step in stage {
                match step {
                    Step::Deliver { posts, at_once } => self.deliver(posts, *at_once).await?,
                    Step::Forge(post) => self.forge(post).await?,
                    Step::Outage(post) => self.outage(post).await?,
                    Step::SlowRead { first, overtaking } => self.slow_read(first, overtaking).await?,
                    Step::Watch { effects, must_last } => self.watch(effects, *must_last).await?,
                    Step::Busy(_) | Step::Truth(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Everything in a stage has happened at Stripe before the first of its events is delivered.
    fn tell_stripe(&self, stage: &[Step]) {
        let Some(stripe) = &self.drill.stripe else { return };
        let posts = stage.iter().flat_map(|step| match step {
            Step::Deliver { posts, .. } | Step::SlowRead { first: posts, .. } => posts.as_slice(),
            Step::Forge(post) | Step::Outage(post) => std::slice::from_ref(post),
            _ => &[],
        });
        let mut events: Vec<_> = posts.filter(|post| !post.is_created_when_sent).map(|post| &post.event).collect();
        // Thin twins are in no history. They sort first, so that their snapshots then add `snapshot_event`.
        events.sort_by_key(|event| self.plan.history.iter().position(|id| id == event.id()));
        events.dedup();
        events.into_iter().for_each(|event| self.drill.happen(event, &self.plan.story, self.values));
        for step in stage {
            match step {
                Step::Truth(object) => stripe.put(object),
                Step::Busy(times) => stripe.script(Script::on(&self.subscription_path()).error(429).times(*times)),
                _ => {}
            }
        }
    }

    /// Lets an event happen now, if it is one that waits until it is sent.
    fn date(&mut self, post: &Post) -> Post {
        let mut post = post.clone();
        if post.is_created_when_sent {
            self.last_dated = jiff::Timestamp::now().as_second().max(self.last_dated + 1);
            post.event = post.event.at(self.last_dated);
            self.drill.happen(&post.event, &self.plan.story, self.values);
        }
        post
    }

    async fn deliver(&mut self, posts: &[Post], at_once: bool) -> Result<(), Stop> {
        let posts: Vec<_> = posts.iter().map(|post| self.date(post)).collect();
        let exchanges = self.send(&posts, at_once).await;
        self.retry(posts, exchanges).await
    }

    /// Sends again whatever was not accepted, and fails the round if that doesn't help.
    async fn retry(&mut self, mut posts: Vec<Post>, mut exchanges: Vec<Exchange>) -> Result<(), Stop> {
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut first_failure = None;
        loop {
            self.played.exchanges.extend(exchanges.iter().cloned());
            let mut failed: Vec<_> =
                posts.into_iter().zip(exchanges).filter(|(_, sent)| !sent.answer.is_success()).collect();
            failed.dedup_by(|(_, one), (_, other)| one.event == other.event);
            let Some((_, failure)) = failed.first() else { break };
            first_failure.get_or_insert_with(|| failure.answer.to_string());
            match pauses.next().filter(|_| failure.answer != Answer::TimedOut) {
                Some(pause) => sleep(pause).await,
                None => return Err(self.not_accepted(failure)),
            }
            posts = failed.into_iter().map(|(post, _)| post).collect();
            exchanges = self.send(&posts, false).await;
        }
        if let Some(answer) = first_failure {
            self.played.note = Some(format!("an event was accepted only on a retry, after {answer}"));
        }
        Ok(())
    }

    fn not_accepted(&mut self, failure: &Exchange) -> Stop {
        self.played.was_refused = true;
        if let Answer::Unreachable { cause } = &failure.answer {
            let scenario = self.drill.first_dropped.get().copied().unwrap_or(self.scenario);
            return DrillError::Gone { scenario, cause: cause.clone() }.into();
        }
        Stop::Failed(format!(
            "{} was never accepted: {}. Stripe takes only 2xx for success, and would retry it for three days.",
            failure.event_type, failure.answer
        ))
    }

    async fn send(&self, posts: &[Post], at_once: bool) -> Vec<Exchange> {
        let drill = self.drill;
        let mut exchanges = Vec::new();
        if at_once {
            let _all = drill.in_flight.acquire_many(MAX_IN_FLIGHT).await;
            exchanges = join_all(posts.iter().map(|post| drill.endpoint.post(post))).await;
            exchanges.iter_mut().for_each(|exchange| exchange.add_detail("at once"));
        } else {
            for post in posts {
                let _one = drill.in_flight.acquire().await;
                exchanges.push(drill.endpoint.post(post).await);
            }
        }
        if exchanges.iter().any(|exchange| matches!(exchange.answer, Answer::Dropped { .. })) {
            drill.first_dropped.get_or_init(|| self.scenario);
        }
        exchanges
    }

    async fn send_one(&mut self, post: &Post) -> Exchange {
        let exchange = self.send(std::slice::from_ref(post), false).await.remove(0);
        self.played.exchanges.push(exchange.clone());
        exchange
    }

    async fn forge(&mut self, post: &Post) -> Result<(), Stop> {
        let exchange = self.send_one(post).await;
        match (&exchange.answer, exchange.answer.status()) {
            (_, Some(400..500)) => {}
            (_, Some(200..300)) => {
                return Err(Stop::Failed("a request that Stripe did not send was answered with 2xx.".into()));
            }
            (Answer::Unreachable { .. }, _) => return Err(self.not_accepted(&exchange)),
            (answer, _) => self.played.note = Some(format!("a bad signature got {answer}; 400 would be clearer")),
        }
        Ok(())
    }

    async fn outage(&mut self, post: &Post) -> Result<(), Stop> {
        let drill = self.drill;
        let Some(outage) = &drill.options.outage else { return Ok(()) };
        drill.is_broken.store(true, Ordering::Relaxed);
        command::run("--break", &outage.break_command, &[]).await?;
        let mut exchange = self.send_one(post).await;
        self.played.exchanges.iter_mut().for_each(|exchange| exchange.add_detail("during the outage"));
        if exchange.answer.is_success() {
            // The endpoint has taken the retrying upon itself, and may well pause longer than for ordinary work.
            self.wait *= 2;
            if timeout(PROBE_DURING_OUTAGE, self.is_fulfilled()).await == Ok(true) {
                self.played.verdict = Verdict::NotChecked("--break did not stop the order from being fulfilled".into());
            }
        }
        drill.mend().await?;

        let (deadline, mut pauses) = (Instant::now() + self.wait, Pauses::default());
        while !exchange.answer.is_success() {
            let is_last_try = Instant::now() >= deadline;
            exchange = self.send_one(post).await;
            match exchange.answer.is_success() {
                true => {}
                false if is_last_try => return Err(self.not_accepted(&exchange)),
                false => pauses.wait(deadline).await,
            }
        }
        Ok(())
    }

    async fn is_fulfilled(&self) -> bool {
        let Some(prober) = &self.drill.prober else { return false };
        let seen = prober.read(&self.plan.story, self.values, &[Field::Fulfilments]).await;
        seen.is_ok_and(|seen| seen == [Some(1.into())])
    }

    async fn slow_read(&mut self, first: &[Post], overtaking: &Post) -> Result<(), Stop> {
        let drill = self.drill;
        let Some(stripe) = &drill.stripe else { return Ok(()) };
        let hold = stripe.hold(&self.subscription_path());
        // These requests bypass the limit on those in flight: queueing would undo the overlap.
        let causing = async {
            let mut exchanges = Vec::new();
            for post in first {
                exchanges.push(drill.endpoint.post(post).await);
            }
            exchanges
        };
        let overtake = async {
            if timeout(self.wait.max(MAX_OVERTAKING), hold.arrived()).await.is_err() {
                self.played.verdict = Verdict::NotChecked("the endpoint did not read the subscription".into());
            }
            let post = self.date(overtaking);
            let exchange = {
                let mut sending = std::pin::pin!(drill.endpoint.post(&post));
                let early = timeout(MAX_OVERTAKING, &mut sending).await;
                // An endpoint that works later needs time to apply the event that it has accepted.
                sleep(self.footing.lag).await;
                hold.release();
                match early {
                    Ok(exchange) => exchange,
                    Err(_) => sending.await,
                }
            };
            (post, exchange)
        };
        let (mut exchanges, (post, exchange)) = tokio::join!(causing, overtake);
        exchanges.push(exchange);
        self.retry(first.iter().cloned().chain([post]).collect(), exchanges).await
    }

    async fn watch(&mut self, effects: &[Effect], must_last: bool) -> Result<(), Stop> {
        let basis = super::basis(&self.plan.story);
        let is_essential = effects.iter().any(|effect| effect.is_essential);
        let unchecked = match &self.drill.prober {
            None => is_essential.then(|| "needs a probe".into()),
            Some(_) if self.footing.unseen.contains(&basis) => is_essential.then(|| format!("needs {basis} to pass")),
            Some(prober) => {
                // A second effect would take about as long as the first did.
                let settle = self.drill.options.settle.max(self.footing.lag * 2);
                let (story, values, wait) = (&self.plan.story, self.values, self.wait);
                let seen = Watch { prober, story, values, effects, must_last, settle, wait }.run().await?;
                self.played.lag = self.played.lag.max(seen.lag);
                seen.missing.map(|field| format!("needs {} from the probe", field.name()))
            }
        };
        if let (Verdict::Passed, Some(reason)) = (&self.played.verdict, unchecked) {
            self.played.verdict = Verdict::NotChecked(reason);
        }
        Ok(())
    }

    fn subscription_path(&self) -> String {
        format!("/v1/subscriptions/{}", self.plan.story.subscription)
    }
}
