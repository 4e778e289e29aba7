//! Polling the probe until the effects are right and have stayed right.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::round::Stop;
use crate::DrillError;
use crate::probe::{Field, Prober};
use crate::sample::Story;
use crate::scenario::plan::Effect;
use crate::values::Values;

/// Quick at first, for endpoints that are; then slow, since each poll may start a process.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Pauses that double.
#[derive(Default)]
pub(super) struct Pauses(Duration);

impl Pauses {
    pub(super) async fn wait(&mut self, at_most_until: Instant) {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        tokio::time::sleep_until(at_most_until.min(Instant::now() + self.0).into()).await;
    }
}

pub(super) struct Watch<'a> {
    pub(super) prober: &'a Prober,
    pub(super) story: &'a Story,
    pub(super) values: &'a Values,
    pub(super) effects: &'a [Effect],
    pub(super) must_last: bool,
    pub(super) settle: Duration,
    pub(super) wait: Duration,
}

/// Nothing was wrong.
pub(super) struct Seen {
    /// How long it took until that was so.
    pub(super) lag: Duration,
    /// An essential field that the probe does not report.
    pub(super) missing: Option<Field>,
}

enum Look {
    Right { missing: Option<Field> },
    Wrong { problem: String, can_mend: bool },
}

impl Watch<'_> {
    pub(super) async fn run(&self) -> Result<Seen, Stop> {
        let (started, mut pauses) = (Instant::now(), Pauses::default());
        let mut right_since = None;
        loop {
            // Times are taken before asking, so that a slow probe can't cut a wait short.
            let asked = Instant::now();
            let mut until = started + self.wait;
            match self.look().await {
                Ok(Look::Right { missing }) => {
                    let since = *right_since.get_or_insert(asked);
                    // A probe may leave a field out until it has a value for it.
                    until = since + if self.must_last || missing.is_some() { self.settle } else { Duration::ZERO };
                    if asked >= until {
                        return Ok(Seen { lag: since - started, missing });
                    }
                }
                Ok(Look::Wrong { problem, can_mend }) if !can_mend || asked >= until => {
                    return Err(Stop::Failed(problem));
                }
                Ok(Look::Wrong { .. }) => right_since = None,
                Err(error) if asked >= until => return Err(error.into()),
                Err(_) => {}
            }
            pauses.wait(until).await;
        }
    }

    async fn look(&self) -> Result<Look, DrillError> {
        let mut missing = None;
        for effects in self.effects.chunk_by(|one, next| one.about.is_none() && next.about.is_none()) {
            let story = effects[0].about.as_ref().unwrap_or(self.story);
            let fields: Vec<_> = effects.iter().map(|effect| effect.field).collect();
            for (effect, value) in effects.iter().zip(self.prober.read(story, self.values, &fields).await?) {
                match value {
                    None if effect.is_essential => missing = missing.or(Some(effect.field)),
                    Some(value) if !effect.allowed.contains(&value) => return Ok(wrong(effect, &value)),
                    _ => {}
                }
            }
        }
        Ok(Look::Right { missing })
    }
}

fn wrong(effect: &Effect, value: &Value) -> Look {
    let right = &effect.allowed[0];
    let counts = value.as_i64().zip(right.as_i64()).filter(|_| effect.field == Field::Fulfilments);
    let problem = match counts {
        Some((0, _)) => "the order was never fulfilled.".into(),
        Some((_, 0)) => "the order was fulfilled, and should not have been.".into(),
        Some((2, _)) => "the order was fulfilled twice.".into(),
        Some((times, _)) => format!("the order was fulfilled {times} times."),
        None => format!("{} is {value}, and should be {right}.", effect.field.name()),
    };
    // A parcel that has gone out stays gone, whereas a status may yet be put right.
    Look::Wrong { problem, can_mend: counts.is_none_or(|(times, right)| times < right) }
}
