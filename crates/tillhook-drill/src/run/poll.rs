//! Polling the probe until the effects are right and have stayed right.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::error::DrillError;
use crate::overrides::Overrides;
use crate::probe::{Field, Prober};
use crate::sample::Story;
use crate::scenario::plan::Effect;

/// Quick at first, for endpoints that are; then slow, since each poll may start a process.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Why a round ends early.
pub(super) enum Stop {
    Failed(String),
    /// For this reason the drill can't tell how the round would have gone.
    Blind(String),
    Drill(DrillError),
}

impl From<DrillError> for Stop {
    fn from(error: DrillError) -> Self {
        Self::Drill(error)
    }
}

/// Pauses that double.
#[derive(Default)]
pub(super) struct PollInterval(Duration);

impl PollInterval {
    pub(super) async fn wait(&mut self, at_most_until: Instant) {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        tokio::time::sleep_until(at_most_until.min(Instant::now() + self.0).into()).await;
    }
}

pub(super) struct EffectPoll<'a> {
    pub(super) prober: &'a Prober,
    pub(super) story: &'a Story,
    pub(super) overrides: &'a Overrides,
    pub(super) effects: &'a [Effect],
    pub(super) must_last: bool,
    pub(super) settle: Duration,
    pub(super) wait: Duration,
}

/// The effects were right.
pub(super) struct SettledEffects {
    /// How long they took to become right.
    pub(super) lag: Duration,
    /// An essential field that the probe does not report.
    pub(super) missing: Option<Field>,
    /// Whether the probe reports any of the fields.
    pub(super) is_seen: bool,
}

enum ProbeReading {
    Right { missing: Option<Field>, is_seen: bool },
    Wrong { problem: String, can_change: bool },
}

impl EffectPoll<'_> {
    pub(super) async fn run(&self) -> Result<SettledEffects, Stop> {
        let started = Instant::now();
        let mut pauses = PollInterval::default();
        let mut right_since = None;
        loop {
            // Times are taken before asking, so that a slow probe can't cut a wait short.
            let asked = Instant::now();
            let mut until = started + self.wait;
            match self.read().await {
                Ok(ProbeReading::Right { missing, is_seen }) => {
                    let since = *right_since.get_or_insert(asked);
                    // A probe may leave a field out until it has a value for it.
                    until = since + if self.must_last || missing.is_some() { self.settle } else { Duration::ZERO };
                    if asked >= until {
                        return Ok(SettledEffects { lag: since - started, missing, is_seen });
                    }
                }
                Ok(ProbeReading::Wrong { problem, can_change }) if !can_change || asked >= until => {
                    return Err(Stop::Failed(problem));
                }
                Ok(ProbeReading::Wrong { .. }) => right_since = None,
                Err(error) if asked >= until => return Err(error.into()),
                Err(_) => {}
            }
            pauses.wait(until).await;
        }
    }

    async fn read(&self) -> Result<ProbeReading, DrillError> {
        let mut missing = None;
        let mut is_seen = false;
        for effects in self.effects.chunk_by(|one, next| one.about.is_none() && next.about.is_none()) {
            let story = effects[0].about.as_deref().unwrap_or(self.story);
            let fields: Vec<_> = effects.iter().map(|effect| effect.field).collect();
            for (effect, value) in effects.iter().zip(self.prober.read(story, self.overrides, &fields).await?) {
                is_seen |= value.is_some();
                match value {
                    None if effect.is_essential => missing = missing.or(Some(effect.field)),
                    Some(value) if !effect.allowed.contains(&value) => return Ok(wrong(effect, &value)),
                    _ => {}
                }
            }
        }
        Ok(ProbeReading::Right { missing, is_seen })
    }
}

fn wrong(effect: &Effect, value: &Value) -> ProbeReading {
    let right = &effect.allowed[0];
    let counts = value.as_i64().zip(right.as_i64()).filter(|_| effect.field.is_count());
    let problem = match counts {
        Some((times, periods)) if effect.field == Field::CreditGrants => {
            format!("credit_grants is {times}, but the number of paid periods is {periods}.")
        }
        Some((times, refunds)) if effect.field == Field::Refunds => {
            format!("refunds is {times}, but the number of refunds that were made is {refunds}.")
        }
        Some((0, _)) => "the order was never fulfilled.".into(),
        Some((_, 0)) => "the order was fulfilled, and should not have been.".into(),
        Some((2, _)) => "the order was fulfilled twice.".into(),
        Some((times, _)) => format!("the order was fulfilled {times} times."),
        None => format!("{} is {value}, and should be {right}.", effect.field.name()),
    };
    // A surplus fulfilment or grant can't be undone, whereas a status may still become right.
    ProbeReading::Wrong { problem, can_change: counts.is_none_or(|(times, right)| times < right) }
}
