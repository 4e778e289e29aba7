//! What all the rounds of a drill share: the clients, the limits and the user's commands.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Semaphore;

use crate::command;
use crate::endpoint::EndpointClient;
use crate::error::DrillError;
use crate::fake::FakeStripe;
use crate::http;
use crate::options::Options;
use crate::overrides::Overrides;
use crate::probe::Prober;
use crate::sample::{Ids, Story};
use crate::scenario::plan::RoundPlan;
use crate::throttle::Throttle;

/// Requests in flight, bursts aside. Few, so that a development server's slow answers are not the drill's doing.
pub(super) const MAX_IN_FLIGHT: u32 = 4;
/// `--setup` commands at once. Each may boot a whole framework.
const MAX_SETUPS: usize = 4;
/// Stories begin this long ago, so that none of their events is from the future.
const STORY_AGE_SECONDS: i64 = 120;

#[derive(Debug)]
pub(super) struct DrillContext {
    pub(super) options: Options,
    pub(super) overrides: Overrides,
    pub(super) endpoint: EndpointClient,
    pub(super) prober: Option<Prober>,
    pub(super) admin_client: Option<reqwest::Client>,
    pub(super) stripe: Option<FakeStripe>,
    pub(super) in_flight: Semaphore,
    setups: Semaphore,
    /// Whether `--break` has run and `--mend` has not.
    pub(super) is_broken: AtomicBool,
    /// The first scenario in which a connection was dropped, which is the likely cause if the endpoint goes away.
    pub(super) first_dropped: OnceLock<&'static str>,
}

impl DrillContext {
    pub(super) async fn new(options: Options) -> Result<Self, DrillError> {
        let overrides = Overrides::from_set(&options.set, &options.api_version);
        let overrides = overrides.map_err(|problem| DrillError::Usage(format!("--set: {problem}")))?;
        let mut stripe = None;
        if let Some(port) = options.stripe_api {
            let unusable = |error| DrillError::Usage(format!("--stripe-api can't listen on port {port}: {error}"));
            let stripe = stripe.insert(FakeStripe::start_on(port).await.map_err(unusable)?);
            stripe.accept_any_test_key();
            stripe.hide_subscribers();
        }
        Ok(Self {
            overrides,
            endpoint: EndpointClient::new(
                &options.target,
                &options.secret,
                options.old_secret.as_ref(),
                options.timeout,
                Throttle::new(options.patience()),
            )?,
            admin_client: options.admin.as_ref().map(|admin| http::client(&admin.url, options.timeout)).transpose()?,
            prober: options
                .probe
                .clone()
                .map(|probe| Prober::new(probe, &options.target, options.timeout))
                .transpose()?,
            stripe,
            in_flight: Semaphore::new(MAX_IN_FLIGHT as usize),
            setups: Semaphore::new(MAX_SETUPS),
            is_broken: AtomicBool::new(false),
            first_dropped: OnceLock::new(),
            options,
        })
    }

    pub(super) async fn mend(&self) -> Result<(), DrillError> {
        let Some(outage) = self.options.outage.as_ref().filter(|_| self.is_broken.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        let mended = command::run("--mend", &outage.mend_command, &[]).await;
        self.is_broken.store(false, Ordering::Relaxed);
        mended.map(drop)
    }

    /// A round's ids depend on nothing but its own name, so that it can be played again alone.
    pub(super) fn blank_plan<'a>(
        &self,
        name: &str,
        round: usize,
        salt: u64,
        overrides: &'a Overrides,
    ) -> RoundPlan<'a> {
        let seed = Ids::from_text(&format!("{} {name} {round}", self.options.seed)).seed();
        let story = Story::seeded(seed ^ salt).api_version(self.options.api_version.clone());
        let began = story.now - STORY_AGE_SECONDS;
        RoundPlan::new(story.at(began), overrides, round, seed)
    }

    /// Runs `--setup` for a round, and adds what it prints to the `--set` values.
    pub(super) async fn set_up(&self, scenario: &str, story: &Story) -> Result<Overrides, DrillError> {
        let Some(setup) = &self.options.setup else { return Ok(self.overrides.clone()) };
        let _permit = self.setups.acquire().await;
        let mode = if story.is_signup { "subscription" } else { "payment" };
        let mut told = self.overrides.describe(story);
        told.extend([("scenario".into(), scenario.into()), ("mode".into(), mode.into())]);
        let printed = command::run("--setup", setup, &told).await?;
        self.overrides.and_printed(&printed, &self.options.api_version).map_err(|problem| DrillError::Command {
            option: "--setup",
            problem: format!("must print only lines of path=value, or one JSON object: {problem}"),
        })
    }
}
