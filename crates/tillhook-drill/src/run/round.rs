//! Carrying out one plan, and judging the endpoint's answers as Stripe would.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::context::{DrillContext, MAX_IN_FLIGHT};
use super::forwarding::Front;
use super::poll::{EffectPoll, PollInterval, Stop};
use crate::command;
use crate::endpoint::Post;
use crate::error::DrillError;
use crate::fake::{Gap, Script};
use crate::overrides::Overrides;
use crate::probe::Field;
use crate::report::{Exchange, PostResult, Verdict};
use crate::scenario::basis;
use crate::scenario::plan::{Effect, RoundPlan, RoundStep};

/// An endpoint may rely on Stripe's retries, as for an event whose parent has not arrived, so the drill retries too.
const RETRY_PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(300), Duration::from_secs(1)];
/// How long a slow read is held while the event that overtakes it is unanswered. An endpoint that locks the
/// subscription can't answer before the read ends.
const MAX_OVERTAKING: Duration = Duration::from_secs(3);
/// How long the probe may take during the outage, which may well have stopped it too.
const PROBE_DURING_OUTAGE: Duration = Duration::from_secs(1);
/// Why a scenario about reads from Stripe says nothing of an endpoint.
const NO_READ: &str = "the endpoint did not read the subscription";

/// What the preflight and the basic scenarios showed, which the other scenarios build on.
#[derive(Debug, Clone, Default)]
pub(super) struct Baseline {
    /// Mixed into every id, if the seed's own ids can't be used.
    pub(super) salt: u64,
    pub(super) front: Front,
    /// Which of the fields that show a payment's effect the probe has.
    pub(super) reported: Vec<Field>,
    /// How long the basic scenarios' effects took to appear.
    pub(super) lag: Duration,
    /// The basic scenarios whose events were not accepted.
    pub(super) refused: Vec<&'static str>,
    /// The basic scenarios whose effects did not appear.
    pub(super) unseen: Vec<&'static str>,
}

/// How a round went.
#[derive(Debug)]
pub(super) struct RoundResult {
    pub(super) verdict: Verdict,
    pub(super) exchanges: Vec<Exchange>,
    pub(super) note: Option<String>,
    /// Whether it failed for an event that was not accepted, rather than for an effect.
    pub(super) was_refused: bool,
    /// Whether it is not checked because the drill itself got in the way.
    pub(super) was_blind: bool,
    /// The longest that an effect took to appear.
    pub(super) lag: Duration,
}

impl RoundResult {
    pub(super) fn not_checked(reason: String) -> Self {
        Self::new(Verdict::NotChecked(reason))
    }

    fn new(verdict: Verdict) -> Self {
        Self { verdict, exchanges: Vec::new(), note: None, was_refused: false, was_blind: false, lag: Duration::ZERO }
    }
}

pub(super) struct Round<'a> {
    context: &'a DrillContext,
    scenario: &'static str,
    plan: &'a RoundPlan<'a>,
    overrides: &'a Overrides,
    baseline: &'a Baseline,
    wait: Duration,
    /// The `created` of the last event that was dated as it was sent.
    last_dated: i64,
    /// Whether the probe has shown any effect.
    has_seen: bool,
    /// How many of the exchanges are known to have reached the app.
    forwarded: usize,
    result: RoundResult,
}

impl<'a> Round<'a> {
    pub(super) fn new(
        context: &'a DrillContext,
        scenario: &'static str,
        plan: &'a RoundPlan<'a>,
        overrides: &'a Overrides,
        baseline: &'a Baseline,
    ) -> Self {
        let wait = context.options.wait;
        let result = RoundResult::new(Verdict::Passed);
        Self {
            context,
            scenario,
            plan,
            overrides,
            baseline,
            wait,
            last_dated: 0,
            has_seen: false,
            forwarded: 0,
            result,
        }
    }

    pub(super) async fn play(mut self) -> Result<RoundResult, DrillError> {
        let started = Instant::now();
        let ending = match self.steps().await {
            Err(Stop::Failed(_)) if self.never_met_busy_api() => Err(Stop::Blind(NO_READ.into())),
            ending => ending,
        };
        let gap = self.gap_since(started);
        match (ending, gap) {
            (Err(Stop::Drill(error)), _) => return Err(error),
            (Ok(()), None) => {}
            (Ok(()), Some(gap)) => self.result.note = Some(gap),
            (Err(Stop::Failed(problem)), None) => self.result.verdict = Verdict::Failed(problem),
            (Err(Stop::Blind(reason)), None) | (Err(_), Some(reason)) => {
                self.result.verdict = Verdict::NotChecked(reason);
                self.result.was_blind = true;
            }
        }
        Ok(self.result)
    }

    /// Whether the fake API was to refuse the endpoint's reads, and it made none.
    fn never_met_busy_api(&self) -> bool {
        let Some(stripe) = &self.context.stripe else { return false };
        let path = self.subscription_path();
        self.plan.steps.iter().any(|step| matches!(step, RoundStep::Busy(_)))
            && !stripe.requests().iter().any(|request| request.path.starts_with(&path))
    }

    /// A read that the fake API could not answer, and that may have been for this round.
    fn gap_since(&self, started: Instant) -> Option<String> {
        let stripe = self.context.stripe.as_ref()?;
        stripe.find_gap(|gap| gap.at >= started)?;
        let mut mentioned = format!("{:?}", self.plan.story);
        for step in &self.plan.steps {
            mentioned.extend(posts(step).iter().map(|post| post.event.json().to_string()));
            if let RoundStep::Truth(object) = step {
                mentioned += &object.to_string();
            }
        }
        stripe.find_gap(|gap| gap.at >= started && gap.may_concern(&mentioned)).as_ref().map(Gap::to_string)
    }

    async fn steps(&mut self) -> Result<(), Stop> {
        for stage in self.plan.steps.split_inclusive(|step| matches!(step, RoundStep::Watch { .. })) {
            self.record_stage(stage);
            for step in stage {
                match step {
                    RoundStep::Deliver { posts, at_once } => self.deliver(posts, *at_once).await?,
                    RoundStep::Forge(post) => self.forge(post).await?,
                    RoundStep::Outage { posts, effect } => self.outage(posts, effect).await?,
                    RoundStep::SlowRead { first, overtaking } => self.slow_read(first, overtaking).await?,
                    RoundStep::Watch { effects, must_last } => self.watch(effects, *must_last).await?,
                    RoundStep::Busy(_) | RoundStep::Truth(_) => {}
                }
            }
        }
        self.await_forwarding().await?;
        let was_stored = self.result.exchanges.iter().any(|exchange| exchange.answer.is_success());
        if self.baseline.front == Front::HiddenTillhook && was_stored && !self.has_seen {
            self.leave_unchecked("needs --admin-url, since tillhook answers for the app".into());
        }
        Ok(())
    }

    async fn await_forwarding(&mut self) -> Result<(), Stop> {
        if self.baseline.front != Front::Tillhook {
            return Ok(());
        }
        let from = std::mem::replace(&mut self.forwarded, self.result.exchanges.len());
        let forwarding = self.context.await_forwarding(&self.result.exchanges[from..], self.wait).await;
        self.result.was_refused |= matches!(forwarding, Err(Stop::Failed(_)));
        forwarding
    }

    /// The first reason stands.
    fn leave_unchecked(&mut self, reason: String) {
        if self.result.verdict == Verdict::Passed {
            self.result.verdict = Verdict::NotChecked(reason);
        }
    }

    /// Everything in a stage has happened at Stripe before the first of its events is delivered.
    fn record_stage(&self, stage: &[RoundStep]) {
        let Some(stripe) = &self.context.stripe else { return };
        let posts = stage.iter().flat_map(posts);
        let mut events: Vec<_> = posts.filter(|post| !post.is_created_when_sent).map(|post| &post.event).collect();
        // Thin twins are in no history. They sort first, so that their snapshots then add `snapshot_event`.
        events.sort_by_key(|event| self.plan.history.iter().position(|id| id == event.id()));
        events.dedup();
        events.into_iter().for_each(|event| self.context.record_event(event, &self.plan.story, self.overrides));
        for step in stage {
            match step {
                RoundStep::Truth(object) => stripe.put(object),
                RoundStep::Busy(times) => stripe.script(Script::on(&self.subscription_path()).error(429).times(*times)),
                _ => {}
            }
        }
    }

    /// Dates an event now and records it in the fake API, if it is one that is created when it is sent.
    fn date_now(&mut self, post: &Post) -> Post {
        let mut post = post.clone();
        if post.is_created_when_sent {
            self.last_dated = jiff::Timestamp::now().as_second().max(self.last_dated + 1);
            post.event = post.event.at(self.last_dated);
            self.context.record_event(&post.event, &self.plan.story, self.overrides);
        }
        post
    }

    async fn deliver(&mut self, posts: &[Post], at_once: bool) -> Result<(), Stop> {
        let posts: Vec<_> = posts.iter().map(|post| self.date_now(post)).collect();
        let exchanges = self.send(&posts, at_once).await;
        self.retry(posts, exchanges).await
    }

    /// Sends again whatever was not accepted, and fails the round if that doesn't help.
    async fn retry(&mut self, mut posts: Vec<Post>, mut exchanges: Vec<Exchange>) -> Result<(), Stop> {
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut first_failure = None;
        loop {
            self.result.exchanges.extend(exchanges.iter().cloned());
            let mut failed: Vec<_> =
                posts.into_iter().zip(exchanges).filter(|(_, sent)| !sent.answer.is_success()).collect();
            failed.dedup_by(|(_, one), (_, other)| one.event == other.event);
            let Some((_, failure)) = failed.first() else { break };
            first_failure.get_or_insert_with(|| failure.answer.to_string());
            match pauses.next().filter(|_| failure.answer != PostResult::TimedOut && !failure.answer.is_rate_limit()) {
                Some(pause) => sleep(pause).await,
                None => return Err(self.not_accepted(failure)),
            }
            posts = failed.into_iter().map(|(post, _)| post).collect();
            exchanges = self.send(&posts, false).await;
        }
        if let Some(answer) = first_failure {
            self.result.note = Some(format!("an event was accepted only on a retry, after {answer}"));
        }
        Ok(())
    }

    fn not_accepted(&mut self, failure: &Exchange) -> Stop {
        if failure.answer.is_rate_limit() {
            return Stop::Blind("the endpoint's rate limit did not lift".into());
        }
        self.result.was_refused = true;
        if let PostResult::Unreachable { cause } = &failure.answer {
            let scenario = self.context.first_dropped.get().copied().unwrap_or(self.scenario);
            return DrillError::Gone { scenario, cause: cause.clone() }.into();
        }
        Stop::Failed(format!(
            "{} was never accepted: {}. Stripe takes only 2xx for success, and would retry it for three days.",
            failure.event_type, failure.answer
        ))
    }

    async fn send(&self, posts: &[Post], at_once: bool) -> Vec<Exchange> {
        let context = self.context;
        let mut exchanges = Vec::new();
        if at_once {
            let _all = context.in_flight.acquire_many(MAX_IN_FLIGHT).await;
            exchanges = join_all(posts.iter().map(|post| context.endpoint.post(post))).await;
            exchanges.iter_mut().for_each(|exchange| exchange.add_detail("at once"));
        } else {
            for post in posts {
                if post.is_late {
                    sleep(self.settle()).await;
                }
                let _one = context.in_flight.acquire().await;
                exchanges.push(context.endpoint.post(post).await);
            }
        }
        if exchanges.iter().any(|exchange| matches!(exchange.answer, PostResult::Dropped { .. })) {
            context.first_dropped.get_or_init(|| self.scenario);
        }
        exchanges
    }

    async fn send_one(&mut self, post: &Post) -> Exchange {
        let exchange = self.send(std::slice::from_ref(post), false).await.remove(0);
        self.result.exchanges.push(exchange.clone());
        exchange
    }

    async fn forge(&mut self, post: &Post) -> Result<(), Stop> {
        let exchange = self.send_one(post).await;
        match (&exchange.answer, exchange.answer.status()) {
            (_, Some(429)) => return Err(self.not_accepted(&exchange)),
            (_, Some(400..500)) => {}
            (_, Some(200..300)) => {
                return Err(Stop::Failed("a request that Stripe did not send was answered with 2xx.".into()));
            }
            (PostResult::Unreachable { .. }, _) => return Err(self.not_accepted(&exchange)),
            (answer, _) => self.result.note = Some(format!("a bad signature got {answer}; 400 would be clearer")),
        }
        Ok(())
    }

    async fn outage(&mut self, posts: &[Post], effect: &Effect) -> Result<(), Stop> {
        let context = self.context;
        let Some(outage) = &context.options.outage else { return Ok(()) };
        self.await_forwarding().await?;
        context.is_broken.store(true, Ordering::Relaxed);
        command::run("--break", &outage.break_command, &[]).await?;
        let mut exchanges = self.send(posts, false).await;
        exchanges.iter_mut().for_each(|exchange| exchange.add_detail("during the outage"));
        self.result.exchanges.extend(exchanges.iter().cloned());
        if exchanges.iter().all(|exchange| exchange.answer.is_success()) {
            // The endpoint now retries by itself, which may take longer than its ordinary work.
            self.wait *= 2;
            if timeout(PROBE_DURING_OUTAGE, self.has_happened(effect)).await == Ok(true) {
                self.leave_unchecked("--break did not stop the event from taking effect".into());
            }
        }
        context.mend().await?;

        let deadline = Instant::now() + self.wait;
        let mut pauses = PollInterval::default();
        for (post, mut exchange) in posts.iter().zip(exchanges) {
            while !exchange.answer.is_success() {
                let is_last_try = Instant::now() >= deadline;
                exchange = self.send_one(post).await;
                match exchange.answer.is_success() {
                    true => {}
                    false if is_last_try => return Err(self.not_accepted(&exchange)),
                    false => pauses.wait(deadline).await,
                }
            }
        }
        Ok(())
    }

    async fn has_happened(&self, effect: &Effect) -> bool {
        let Some(prober) = &self.context.prober else { return false };
        let seen = prober.read(&self.plan.story, self.overrides, &[effect.field]).await;
        seen.is_ok_and(|seen| seen[0].as_ref() == effect.allowed.first())
    }

    async fn slow_read(&mut self, first: &Post, overtaking: &Post) -> Result<(), Stop> {
        let context = self.context;
        let Some(stripe) = &context.stripe else { return Ok(()) };
        let hold = stripe.hold(&self.subscription_path());
        // These requests bypass the limit on those in flight: queueing would undo the overlap.
        let causing = context.endpoint.post(first);
        let overtake = async {
            if timeout(self.wait.max(MAX_OVERTAKING), hold.arrived()).await.is_err() {
                self.result.verdict = Verdict::NotChecked(NO_READ.into());
            }
            let post = self.date_now(overtaking);
            let exchange = {
                let mut sending = std::pin::pin!(context.endpoint.post(&post));
                let early = timeout(MAX_OVERTAKING, &mut sending).await;
                // An endpoint that works later needs time to apply the event that it has accepted.
                sleep(self.baseline.lag).await;
                hold.release();
                match early {
                    Ok(exchange) => exchange,
                    Err(_) => sending.await,
                }
            };
            (post, exchange)
        };
        let (caused, (post, exchange)) = tokio::join!(causing, overtake);
        self.retry(vec![first.clone(), post], vec![caused, exchange]).await
    }

    async fn watch(&mut self, effects: &[Effect], must_last: bool) -> Result<(), Stop> {
        self.await_forwarding().await?;
        let basis = basis(&self.plan.story);
        let is_essential = effects.iter().any(|effect| effect.is_essential);
        let unchecked = match &self.context.prober {
            None => is_essential.then(|| "needs a probe".into()),
            Some(_) if self.baseline.unseen.contains(&basis) => is_essential.then(|| format!("needs {basis} to pass")),
            Some(prober) => {
                let settle = self.settle();
                let story = &self.plan.story;
                let poll = EffectPoll {
                    prober,
                    story,
                    overrides: self.overrides,
                    effects,
                    must_last,
                    settle,
                    wait: self.wait,
                };
                let seen = poll.run().await?;
                self.result.lag = self.result.lag.max(seen.lag);
                self.has_seen |= seen.is_seen;
                seen.missing.map(|field| format!("needs {} from the probe", field.name()))
            }
        };
        if let Some(reason) = unchecked {
            self.leave_unchecked(reason);
        }
        Ok(())
    }

    /// How long the endpoint may go on acting on an event. Any effect would take about as long as the basic ones did.
    fn settle(&self) -> Duration {
        self.context.options.settle.max(self.baseline.lag * 2)
    }

    fn subscription_path(&self) -> String {
        format!("/v1/subscriptions/{}", self.plan.story.subscription)
    }
}

/// The requests that a step makes, but for one that overtakes a read.
fn posts(step: &RoundStep) -> &[Post] {
    match step {
        RoundStep::Deliver { posts, .. } | RoundStep::Outage { posts, .. } => posts,
        RoundStep::Forge(post) | RoundStep::SlowRead { first: post, .. } => std::slice::from_ref(post),
        _ => &[],
    }
}
