//! What is measured.

mod history;
mod latency;
mod operations;
mod refusals;
mod tables;
mod throughput;
mod timers;
mod users;

use anyhow::Result;

use crate::{
    load::{Load, Sent},
    server::{Bench, Program, Server},
    sink::Sink,
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scenario {
    /// Closed-loop load, in turns with the baseline
    Flood,
    /// A fixed rate, and single events
    Latency,
    /// Start-up, and memory and processor time at rest
    Idle,
    /// Facts, duplicates, bad signatures, large bodies and the library
    Kinds,
    /// What a dead or slow destination, or one busy customer, costs the rest
    Neighbours,
    /// An app that refuses 95% of its deliveries, and is then mended
    Refusals,
    /// Memory with a million deliveries waiting
    Backlog,
    /// Throughput, the API and the dashboard with two million events stored
    History,
    /// The API and the dashboard, bulk retry, sync, erase, backup and copy
    Operations,
    /// How soon a row in the app's tables follows its event, at a fixed rate
    Tables,
    /// Filling the app's tables with a million users
    Fill,
    /// Events while a million subscribers' months begin at once
    Midnight,
    /// Look-ups of access and rebuilds, with a million users
    Users,
}

impl Scenario {
    pub async fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Flood => throughput::flood(bench).await,
            Self::Latency => latency::latency(bench).await,
            Self::Idle => latency::idle(bench).await,
            Self::Kinds => throughput::kinds(bench).await,
            Self::Neighbours => throughput::neighbours(bench).await,
            Self::Refusals => refusals::refusals(bench).await,
            Self::Backlog => history::backlog(bench).await,
            Self::History => history::history(bench).await,
            Self::Operations => operations::operations(bench).await,
            Self::Tables => tables::following(bench).await,
            Self::Midnight => timers::midnight(bench).await,
            Self::Users => users::users(bench).await,
            Self::Fill => tables::filling(bench).await,
        }
    }
}

/// The config of a destination for all events, at a path of the sink.
fn destination(name: &str, sink: &Sink, path: &str) -> String {
    format!("[destinations.{name}]\nurl = '{}{path}'\nevents = ['*']\n", sink.url)
}

/// tillhook with default settings, forwarding every event to a new sink.
async fn forwarding(bench: &Bench) -> Result<(Server, Sink)> {
    let sink = Sink::start().await?;
    Ok((bench.start(Program::Tillhook(&destination("app", &sink, ""))).await?, sink))
}

/// Events a second.
#[derive(Clone, Copy)]
struct Rates {
    answered: f64,
    /// From the first request to the last delivery.
    delivered: f64,
}

impl Rates {
    /// Sends `load`, and waits until the sink has it as well as the `before` events that it had.
    async fn measure(server: &Server, sink: &Sink, load: Load, before: usize) -> Result<Self> {
        Self::of(&load.send(server.port).await?, sink, before).await
    }

    async fn of(sent: &Sent, sink: &Sink, before: usize) -> Result<Self> {
        sink.wait_for(before + sent.answers.len()).await?;
        Ok(Self { answered: sent.per_second(), delivered: sent.per_second_so_far() })
    }

    fn median(rounds: &[Self]) -> Self {
        let of = |rate: fn(&Self) -> f64| {
            let mut rates: Vec<_> = rounds.iter().map(rate).collect();
            rates.sort_by(f64::total_cmp);
            rates[rates.len() / 2]
        };
        Self { answered: of(|it| it.answered), delivered: of(|it| it.delivered) }
    }

    fn against(self, other: Self) -> String {
        format!("{self} ({:.2}× and {:.2}×)", self.answered / other.answered, self.delivered / other.delivered)
    }
}

impl std::fmt::Display for Rates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}/s answered, {:.0}/s delivered", self.answered, self.delivered)
    }
}

/// Each figure that is compared with another is the median of this many runs.
const ROUNDS: usize = 3;
/// The events in one such run.
const FLOOD: usize = 50_000;
