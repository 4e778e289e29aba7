//! Playing the scenarios: the greeting, then the plain cases, then the rest side by side, and last the outage.

mod greeting;
mod round;
mod watch;
mod world;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use crate::endpoint::Endpoint;
use crate::fake::FakeStripe;
use crate::probe::Prober;
use crate::report::{Outcome, Report, Verdict};
use crate::sample::{Ids, Story};
use crate::scenario::plan::Plan;
use crate::scenario::{self, Entry, Need, PURCHASE, SIGNUP, Scenario};
use crate::values::Values;
use crate::{DrillError, Options, command, http};
use round::{Played, Round};

/// Requests in flight, bursts aside. Few, so that a development server's slow answers are not the drill's doing.
const MAX_IN_FLIGHT: u32 = 4;
/// `--setup` commands at once. Each may boot a whole framework.
const MAX_SETUPS: usize = 4;
/// Stories begin this long ago, so that none of their events is from the future.
const STORY_AGE_SECONDS: i64 = 120;

/// A drill of one endpoint, ready to run.
#[derive(Debug)]
pub struct Drill {
    options: Options,
    selected: Vec<Entry>,
    values: Values,
    endpoint: Endpoint,
    prober: Option<Prober>,
    stripe: Option<FakeStripe>,
    jobs: Semaphore,
    in_flight: Semaphore,
    setups: Semaphore,
    /// Whether `--break` has run and `--mend` has not.
    is_broken: AtomicBool,
    /// The first scenario in which a connection was dropped, which is the likely cause if the endpoint goes away.
    first_dropped: OnceLock<&'static str>,
}

/// What the greeting and the plain cases showed, which the other scenarios build on.
#[derive(Debug, Clone, Default)]
struct Footing {
    /// Mixed into every id, if the seed's own ids can't be used.
    salt: u64,
    /// How long the plain cases' effects took to appear.
    lag: Duration,
    /// The plain cases whose events were not accepted.
    refused: Vec<&'static str>,
    /// The plain cases whose effects did not appear.
    unseen: Vec<&'static str>,
}

impl Drill {
    /// Checks the options, and starts the fake Stripe API if they ask for it. Nothing is sent yet.
    pub async fn new(options: Options) -> Result<Self, DrillError> {
        options.check()?;
        let selected = scenario::select(&options.only, &options.skip)?;
        let values = Values::from_set(&options.set, &options.api_version);
        let values = values.map_err(|problem| DrillError::Usage(format!("--set: {problem}")))?;
        let mut stripe = None;
        if let Some(port) = options.stripe_api {
            let unusable = |error| DrillError::Usage(format!("--stripe-api can't listen on port {port}: {error}"));
            stripe.insert(FakeStripe::start_on(port).await.map_err(unusable)?).accept_any_test_key();
        }
        Ok(Self {
            selected,
            values,
            endpoint: Endpoint::new(&options)?,
            prober: options
                .probe
                .clone()
                .map(|probe| Prober::new(probe, &options.target, options.timeout))
                .transpose()?,
            stripe,
            jobs: Semaphore::new(options.jobs.min(Semaphore::MAX_PERMITS)),
            in_flight: Semaphore::new(MAX_IN_FLIGHT as usize),
            setups: Semaphore::new(MAX_SETUPS),
            is_broken: AtomicBool::new(false),
            first_dropped: OnceLock::new(),
            options,
        })
    }

    /// The scenarios that will be played.
    pub fn scenarios(&self) -> &[Entry] {
        &self.selected
    }

    /// The address of the fake Stripe API, if there is one.
    pub fn stripe_api(&self) -> Option<String> {
        self.stripe.as_ref().map(FakeStripe::url)
    }

    /// Plays the scenarios, calling `on_outcome` as each one ends.
    ///
    /// If you drop this future before it is done, call [`mend`](Self::mend).
    pub async fn run(&self, on_outcome: impl Fn(&Outcome) + Sync) -> Report {
        let started = Instant::now();
        let outcomes = Mutex::new(Vec::new());
        let record = |outcome: Outcome| {
            on_outcome(&outcome);
            outcomes.lock().unwrap_or_else(PoisonError::into_inner).push(outcome);
        };
        let played = self.play_all(&record).await;
        // A database that stays down matters more than whatever stopped the drill.
        let error = self.mend().await.and(played).err();

        let mut outcomes = outcomes.into_inner().unwrap_or_else(PoisonError::into_inner);
        outcomes.sort_by_key(|outcome| scenario::entries().position(|entry| entry.scenario.name == outcome.name));
        Report {
            target: http::shown(&self.options.target),
            seed: self.options.seed,
            api_version: self.options.api_version.to_string(),
            duration: started.elapsed(),
            outcomes,
            error,
        }
    }

    /// Runs `--mend`, if `--break` has run and nothing has mended it.
    pub async fn mend(&self) -> Result<(), DrillError> {
        let Some(outage) = self.options.outage.as_ref().filter(|_| self.is_broken.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        let mended = command::run("--mend", &outage.mend_command, &[]).await;
        self.is_broken.store(false, Ordering::Relaxed);
        mended.map(drop)
    }

    async fn play_all(&self, record: &(impl Fn(Outcome) + Sync)) -> Result<(), DrillError> {
        let mut footing = Footing { salt: self.greet().await?, ..Footing::default() };

        let is_selected = |name| self.selected.iter().any(|entry| entry.scenario.name == name);
        let is_built_on = |name| self.selected.iter().any(|entry| self.basis(entry.scenario) == name);
        let basics: Vec<_> = scenario::entries()
            .filter(|entry| is_built_on(entry.scenario.name) && !entry.is_among(&self.options.skip))
            .collect();
        for (outcome, rounds) in try_join_all(basics.iter().map(|entry| self.play(*entry, &footing))).await? {
            for round in rounds {
                match round.verdict {
                    Verdict::Failed(_) if round.was_refused => footing.refused.push(outcome.name),
                    Verdict::Failed(_) => footing.unseen.push(outcome.name),
                    _ => footing.lag = footing.lag.max(round.lag),
                }
            }
            if is_selected(outcome.name) || matches!(outcome.verdict, Verdict::Failed(_)) {
                record(outcome);
            }
        }

        let rest = self.selected.iter().filter(|entry| ![PURCHASE, SIGNUP].contains(&entry.scenario.name));
        let (outages, others): (Vec<&Entry>, _) = rest.partition(|entry| entry.scenario.needs.contains(&Need::Outage));
        for entries in [others, outages] {
            let play = async |entry: Entry| self.play(entry, &footing).await.map(|(outcome, _)| record(outcome));
            try_join_all(entries.into_iter().copied().map(play).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn play(&self, entry: Entry, footing: &Footing) -> Result<(Outcome, Vec<Played>), DrillError> {
        let (scenario, started) = (entry.scenario, Instant::now());
        let unmet: Vec<&str> =
            scenario.needs.iter().filter(|need| !self.options.meets(**need)).map(|need| (*need).into()).collect();
        let basis = self.basis(scenario);
        let rounds = if !unmet.is_empty() {
            vec![Played::not_checked(format!("needs {}", unmet.join(" and ")))]
        } else if footing.refused.contains(&basis) {
            vec![Played::not_checked(format!("needs {basis} to pass"))]
        } else {
            let count = self.plan(scenario, 0, footing.salt, &self.values).rounds;
            try_join_all((0..count).map(|number| self.play_round(scenario, number, footing))).await?
        };
        Ok((summarise(entry, &rounds, started.elapsed()), rounds))
    }

    async fn play_round(
        &self,
        scenario: &'static Scenario,
        number: usize,
        footing: &Footing,
    ) -> Result<Played, DrillError> {
        let _job = self.jobs.acquire().await;
        // The script is run twice, since `--setup` is told the amount that it chooses, and it is given what `--setup` prints.
        let values = self.set_up(scenario.name, &self.plan(scenario, number, footing.salt, &self.values).story).await?;
        let plan = self.plan(scenario, number, footing.salt, &values);
        Round::new(self, scenario.name, &plan, &values, footing).play().await
    }

    fn plan<'a>(&self, scenario: &Scenario, round: usize, salt: u64, values: &'a Values) -> Plan<'a> {
        let mut plan = self.blank_plan(scenario.name, round, salt, values);
        (scenario.script)(&mut plan);
        plan
    }

    /// A round's ids depend on nothing but its own name, so that it can be played again alone.
    fn blank_plan<'a>(&self, name: &str, round: usize, salt: u64, values: &'a Values) -> Plan<'a> {
        let seed = Ids::from_text(&format!("{} {name} {round}", self.options.seed)).seed();
        let story = Story::seeded(seed ^ salt).api_version(self.options.api_version.clone());
        let began = story.now - STORY_AGE_SECONDS;
        Plan::new(story.at(began), values, round, seed)
    }

    /// The plain case that a scenario builds on.
    fn basis(&self, scenario: &Scenario) -> &'static str {
        basis(&self.plan(scenario, 0, 0, &Values::default()).story)
    }

    async fn set_up(&self, scenario: &str, story: &Story) -> Result<Values, DrillError> {
        let Some(setup) = &self.options.setup else { return Ok(self.values.clone()) };
        let _permit = self.setups.acquire().await;
        let mode = if story.is_signup { "subscription" } else { "payment" };
        let mut told = self.values.describe(story);
        told.extend([("scenario".into(), scenario.into()), ("mode".into(), mode.into())]);
        let printed = command::run("--setup", setup, &told).await?;
        self.values.and_printed(&printed, &self.options.api_version).map_err(|problem| DrillError::Command {
            option: "--setup",
            problem: format!("must print only lines of path=value, or one JSON object: {problem}"),
        })
    }
}

fn basis(story: &Story) -> &'static str {
    if story.is_signup { SIGNUP } else { PURCHASE }
}

/// A scenario is as bad as its worst round, and the report shows the first such round.
fn summarise(entry: Entry, rounds: &[Played], duration: Duration) -> Outcome {
    let failed = || rounds.iter().filter(|round| matches!(round.verdict, Verdict::Failed(_)));
    let not_checked = rounds.iter().filter(|round| matches!(round.verdict, Verdict::NotChecked(_)));
    let shown = failed().chain(not_checked).chain(rounds).next();
    let exchanges = || rounds.iter().flat_map(|round| &round.exchanges);
    let slowest = exchanges().filter(|exchange| exchange.is_slow()).map(|exchange| exchange.milliseconds).max();
    let slow = slowest
        .map(|ms| format!("an answer took {:.1} s; store the event, answer, and do the work later", ms as f64 / 1e3));
    let note = rounds.iter().find_map(|round| round.note.clone());
    Outcome {
        name: entry.scenario.name,
        group: entry.group.name,
        stripe: entry.scenario.stripe,
        fix: entry.scenario.fix,
        verdict: shown.map_or(Verdict::Passed, |round| round.verdict.clone()),
        notes: note.into_iter().chain(slow).collect(),
        rounds: rounds.len(),
        failed_rounds: failed().count(),
        exchanges: shown.map(|round| round.exchanges.clone()).unwrap_or_default(),
        duration,
    }
}
