//! The order of a drill: the preflight, the basic scenarios, the rest side by side, and last the outage.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use super::context::DrillContext;
use super::round::{Baseline, Round, RoundResult};
use crate::error::DrillError;
use crate::fake::FakeStripe;
use crate::http;
use crate::options::Options;
use crate::overrides::Overrides;
use crate::report::{Report, ScenarioResult, Verdict};
use crate::scenario::plan::RoundPlan;
use crate::scenario::{self, CatalogEntry, Need, PURCHASE, SIGNUP, Scenario, basis};

/// A drill of one endpoint, ready to run.
#[derive(Debug)]
pub struct Drill {
    context: DrillContext,
    selected: Vec<CatalogEntry>,
    jobs: Semaphore,
}

impl Drill {
    /// Checks the options, and starts the fake Stripe API if they ask for it. Nothing is sent yet.
    ///
    /// # Errors
    ///
    /// [`DrillError::Usage`] if an option is wrong, or the fake API's port is taken.
    pub async fn new(options: Options) -> Result<Self, DrillError> {
        options.check()?;
        let selected = scenario::select(&options.only, &options.skip)?;
        let jobs = Semaphore::new(options.jobs.min(Semaphore::MAX_PERMITS));
        Ok(Self { context: DrillContext::new(options).await?, selected, jobs })
    }

    /// The scenarios that will be played.
    pub fn scenarios(&self) -> &[CatalogEntry] {
        &self.selected
    }

    /// The address of the fake Stripe API, if there is one.
    pub fn stripe_api(&self) -> Option<String> {
        self.context.stripe.as_ref().map(FakeStripe::url)
    }

    /// Plays the scenarios, calling `on_outcome` as each one ends.
    ///
    /// If you drop this future before it is done, call [`mend`](Self::mend).
    pub async fn run(&self, on_outcome: impl Fn(&ScenarioResult) + Sync) -> Report {
        let started = Instant::now();
        let outcomes = Mutex::new(Vec::new());
        let record = |outcome: ScenarioResult| {
            on_outcome(&outcome);
            outcomes.lock().unwrap_or_else(PoisonError::into_inner).push(outcome);
        };
        let result = self.play_all(&record).await;
        // A database that stays down matters more than whatever stopped the drill.
        let error = self.mend().await.and(result).err();

        let mut outcomes = outcomes.into_inner().unwrap_or_else(PoisonError::into_inner);
        outcomes.sort_by_key(|outcome| scenario::entries().position(|entry| entry.scenario.name == outcome.name));
        Report {
            target: http::shown(&self.context.options.target),
            seed: self.context.options.seed,
            api_version: self.context.options.api_version.to_string(),
            duration: started.elapsed(),
            was_rate_limited: self.context.endpoint.throttle.was_limited(),
            outcomes,
            error,
        }
    }

    /// Runs `--mend`, if `--break` has run and nothing has mended it.
    ///
    /// # Errors
    ///
    /// [`DrillError::Command`] if the command fails.
    pub async fn mend(&self) -> Result<(), DrillError> {
        self.context.mend().await
    }

    async fn play_all(&self, record: &(impl Fn(ScenarioResult) + Sync)) -> Result<(), DrillError> {
        let mut baseline = self.context.preflight().await?;

        let is_selected = |name| self.selected.iter().any(|entry| entry.scenario.name == name);
        let bases: Vec<_> = self.selected.iter().flat_map(|entry| self.bases(entry.scenario, &baseline)).collect();
        let basics: Vec<_> = scenario::entries()
            .filter(|entry| bases.contains(&entry.scenario.name) && !entry.is_among(&self.context.options.skip))
            .collect();
        for (outcome, rounds) in try_join_all(basics.iter().map(|entry| self.play(*entry, &baseline))).await? {
            for round in rounds {
                match round.verdict {
                    Verdict::Failed(_) if round.was_refused => baseline.refused.push(outcome.name),
                    Verdict::Failed(_) => baseline.unseen.push(outcome.name),
                    Verdict::NotChecked(_) if round.was_blind => baseline.unseen.push(outcome.name),
                    _ => baseline.lag = baseline.lag.max(round.lag),
                }
            }
            if is_selected(outcome.name)
                || baseline.refused.contains(&outcome.name)
                || baseline.unseen.contains(&outcome.name)
            {
                record(outcome);
            }
        }

        let rest = self.selected.iter().filter(|entry| ![PURCHASE, SIGNUP].contains(&entry.scenario.name));
        let (outages, others): (Vec<&CatalogEntry>, _) =
            rest.partition(|entry| entry.scenario.needs.contains(&Need::Outage));
        for entries in [others, outages] {
            let play =
                async |entry: CatalogEntry| self.play(entry, &baseline).await.map(|(outcome, _)| record(outcome));
            try_join_all(entries.into_iter().copied().map(play).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn play(
        &self,
        entry: CatalogEntry,
        baseline: &Baseline,
    ) -> Result<(ScenarioResult, Vec<RoundResult>), DrillError> {
        let scenario = entry.scenario;
        let started = Instant::now();
        let unmet: Vec<&str> = scenario
            .needs
            .iter()
            .filter(|need| !self.context.options.meets(**need))
            .map(|need| (*need).into())
            .collect();
        let rounds = if unmet.is_empty() {
            let count = self.plan(scenario, 0, baseline, &self.context.overrides).rounds;
            let play = |number| self.play_round(scenario, number, baseline);
            if scenario.needs.contains(&Need::Outage) {
                // One round's outage would be the others' too.
                let mut rounds = Vec::new();
                for number in 0..count {
                    rounds.push(play(number).await?);
                }
                rounds
            } else {
                try_join_all((0..count).map(play)).await?
            }
        } else {
            vec![RoundResult::not_checked(format!("needs {}", unmet.join(" and ")))]
        };
        Ok((summarise(entry, &rounds, started.elapsed()), rounds))
    }

    async fn play_round(
        &self,
        scenario: &'static Scenario,
        number: usize,
        baseline: &Baseline,
    ) -> Result<RoundResult, DrillError> {
        let _job = self.jobs.acquire().await;
        // With `--setup` the script runs twice: first to tell it the amount, and then with the values that it printed.
        let plan = self.plan(scenario, number, baseline, &self.context.overrides);
        let story = plan.story.clone();
        if baseline.refused.contains(&basis(&story)) {
            return Ok(RoundResult::not_checked(format!("needs {} to pass", basis(&story))));
        }
        let overrides = self.context.set_up(scenario.name, &story).await?;
        let plan =
            if self.context.options.setup.is_some() { self.plan(scenario, number, baseline, &overrides) } else { plan };
        Round::new(&self.context, scenario.name, &plan, &overrides, baseline).play().await
    }

    fn plan<'a>(
        &self,
        scenario: &Scenario,
        round: usize,
        baseline: &Baseline,
        overrides: &'a Overrides,
    ) -> RoundPlan<'a> {
        let mut plan = self.context.blank_plan(scenario.name, round, baseline.salt, overrides);
        plan.reported.clone_from(&baseline.reported);
        (scenario.script)(&mut plan);
        plan
    }

    /// The basic scenarios that a scenario's first and last rounds build on.
    fn bases(&self, scenario: &Scenario, baseline: &Baseline) -> [&'static str; 2] {
        let overrides = Overrides::default();
        let first = self.plan(scenario, 0, baseline, &overrides);
        let last = (first.rounds > 1).then(|| self.plan(scenario, first.rounds - 1, baseline, &overrides));
        [basis(&first.story), basis(&last.as_ref().unwrap_or(&first).story)]
    }
}

/// A scenario is as bad as its worst round, and the report shows the first such round.
fn summarise(entry: CatalogEntry, rounds: &[RoundResult], duration: Duration) -> ScenarioResult {
    let failed = || rounds.iter().filter(|round| matches!(round.verdict, Verdict::Failed(_)));
    let not_checked = rounds.iter().filter(|round| matches!(round.verdict, Verdict::NotChecked(_)));
    let shown = failed().chain(not_checked).chain(rounds).next();
    let exchanges = || rounds.iter().flat_map(|round| &round.exchanges);
    let slowest = exchanges().filter(|exchange| exchange.is_slow()).map(|exchange| exchange.milliseconds).max();
    let slow = slowest
        .map(|ms| format!("an answer took {:.1} s; store the event, answer, and do the work later", ms as f64 / 1e3));
    let note = rounds.iter().find_map(|round| round.note.clone());
    ScenarioResult {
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
