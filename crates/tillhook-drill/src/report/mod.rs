//! What a drill found, for people and for programs.

mod junit;
mod terminal;

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::DrillError;
pub use terminal::list;

/// The shortest timeout that has been reported of Stripe, which publishes none.
const SLOW_MILLISECONDS: u64 = 3000;

/// The result of a drill.
#[derive(Debug, Clone)]
pub struct Report {
    /// The endpoint's address, without any password or query.
    pub target: String,
    /// The seed that plays the same drill again.
    pub seed: u64,
    /// The API version of the events.
    pub api_version: String,
    /// How long it took.
    pub duration: Duration,
    /// The scenarios that were played to their end.
    pub outcomes: Vec<Outcome>,
    /// What stopped the drill early.
    pub error: Option<DrillError>,
}

/// The result of one scenario.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    /// The scenario's name.
    pub name: &'static str,
    /// Its group's name.
    pub group: &'static str,
    /// What Stripe does.
    pub stripe: &'static str,
    /// The usual fix.
    pub fix: &'static str,
    /// How it went.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What is worth knowing but breaks no rule, such as a slow answer.
    pub notes: Vec<String>,
    /// How many variants of the scenario there were, such as orders of its events.
    pub rounds: usize,
    /// How many of them failed.
    pub failed_rounds: usize,
    /// The requests of the round that decided the verdict.
    pub exchanges: Vec<Exchange>,
    /// How long it took, waiting for its turn included.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub duration: Duration,
}

/// How a scenario went.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "status", content = "reason", rename_all = "snake_case")]
pub enum Verdict {
    /// Everything that the scenario is about was seen to be right.
    Passed,
    /// This went wrong.
    Failed(String),
    /// Nothing was seen to go wrong, but for this reason the drill could not see everything.
    NotChecked(String),
}

/// One request, and what came back.
#[derive(Debug, Clone, Serialize)]
pub struct Exchange {
    /// The event's id.
    pub event: String,
    /// The event's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The event's `created` second.
    pub created: i64,
    /// The object's state, and anything unusual about the request.
    pub detail: String,
    /// What came back.
    #[serde(flatten)]
    pub answer: Answer,
    /// How long that took.
    pub milliseconds: u64,
}

/// What came back. Text from the endpoint is cut to one short line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Answer {
    /// An HTTP answer.
    Answered {
        /// Its status code.
        status: u16,
        /// The start of its body, or where it redirects to.
        reply: String,
    },
    /// No answer came within the timeout.
    TimedOut,
    /// The connection ended without an answer.
    Dropped {
        /// How it ended.
        cause: String,
    },
    /// No connection could be made.
    Unreachable {
        /// Why not.
        cause: String,
    },
}

impl Report {
    /// Whether the drill ran to its end with no failure. Scenarios that were not checked don't count against it.
    pub fn is_success(&self) -> bool {
        self.error.is_none() && self.counts().failed == 0
    }

    /// The report for a terminal, with ANSI colours.
    pub fn terminal(&self) -> String {
        terminal::render(self)
    }

    /// The report as JSON.
    pub fn json(&self) -> Value {
        let Counts { passed, failed, not_checked } = self.counts();
        json!({
            "target": self.target,
            "seed": self.seed,
            "api_version": self.api_version,
            "seconds": seconds(self.duration),
            "passed": passed,
            "failed": failed,
            "not_checked": not_checked,
            "error": self.error.as_ref().map(ToString::to_string),
            "scenarios": self.outcomes,
        })
    }

    /// The report as JUnit XML. A scenario that was not checked is a skipped test.
    pub fn junit(&self) -> String {
        junit::render(self)
    }

    fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for outcome in &self.outcomes {
            match outcome.verdict {
                Verdict::Passed => counts.passed += 1,
                Verdict::Failed(_) => counts.failed += 1,
                Verdict::NotChecked(_) => counts.not_checked += 1,
            }
        }
        counts
    }
}

#[derive(Default)]
struct Counts {
    passed: usize,
    failed: usize,
    not_checked: usize,
}

impl Outcome {
    /// A line for each run of like requests. Events are lettered, and timed from the earliest, so that repeats and
    /// late arrivals stand out.
    fn transcript(&self) -> Vec<String> {
        let earliest = self.exchanges.iter().map(|exchange| exchange.created).min().unwrap_or_default();
        let mut events = Vec::new();
        let is_like = |one: &Exchange, next: &Exchange| (&one.event, &one.detail) == (&next.event, &next.detail);
        let line = |run: &[Exchange]| {
            let Exchange { event, event_type, detail, created, .. } = &run[0];
            if !events.contains(event) {
                events.push(event.clone());
            }
            let letter = events.iter().zip('A'..).find_map(|(known, letter)| (known == event).then_some(letter));
            let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
            format!("{} T+{:<2} {event_type}{detail} → {}", letter.unwrap_or('?'), created - earliest, answers(run))
        };
        self.exchanges.chunk_by(is_like).map(line).collect()
    }
}

/// Each different answer, with how often it came. The body of a success means nothing to Stripe, and is left out.
fn answers(run: &[Exchange]) -> String {
    let mut tally: Vec<(&Answer, usize)> = Vec::new();
    for Exchange { answer, .. } in run {
        match tally.iter_mut().find(|(known, _)| known.status() == answer.status()) {
            Some((_, count)) => *count += 1,
            None => tally.push((answer, 1)),
        }
    }
    let show = |(answer, count): (&Answer, usize)| {
        let answer =
            answer.status().filter(|_| answer.is_success()).map_or_else(|| answer.to_string(), |code| code.to_string());
        if count == 1 { answer } else { format!("{count} × {answer}") }
    };
    tally.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

impl Exchange {
    pub(crate) fn add_detail(&mut self, more: &str) {
        self.detail.extend([if self.detail.is_empty() { "" } else { ", " }, more]);
    }

    /// A slow error doesn't count: Stripe sends the event again either way.
    pub(crate) fn is_slow(&self) -> bool {
        self.answer.is_success() && self.milliseconds >= SLOW_MILLISECONDS
    }
}

impl Answer {
    /// The status code, if there was an answer.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Answered { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether Stripe would count the event as delivered.
    pub fn is_success(&self) -> bool {
        matches!(self.status(), Some(200..300))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered { status, reply } if reply.is_empty() => write!(formatter, "{status}"),
            Self::Answered { status, reply } => write!(formatter, "{status} ({reply})"),
            Self::TimedOut => formatter.write_str("no answer in time"),
            Self::Dropped { cause } | Self::Unreachable { cause } => formatter.write_str(cause),
        }
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1e3
}

fn as_seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(seconds(*duration))
}
