//! `tillhook status`

use std::path::Path;
use std::process::ExitCode;

use tillhook::query::Page;
use tillhook::{DestinationState, DestinationStatus, Rejection, Status, TablesStatus};

use super::describe::{counted, time};
use crate::client::Remote;
use crate::output::{Escaped, Output, table};

/// Enough recent rejections to show a pattern.
const SHOWN_REJECTIONS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let client = args.remote.client(file)?;
    let status: Status = client.get(&["status"]).json().await?;
    let rejections: Page<Rejection> = client.get(&["rejections"]).with(&[("limit", SHOWN_REJECTIONS)]).json().await?;
    args.output.print(&status, || report(&status, &rejections.data))?;
    Ok(ExitCode::SUCCESS)
}

fn report(status: &Status, rejections: &[Rejection]) -> String {
    let mut parts = vec![match status.last_event_at {
        None => "No event has arrived yet. In test mode, `tillhook send checkout.session.completed` posts a sample."
            .to_owned(),
        Some(at) => {
            let events = counted(status.events, "event", "events");
            let facts = counted(status.facts, "fact", "facts");
            format!("{events} ({} unapplied) and {facts}. The last event came at {}.", status.unapplied, time(at))
        }
    }];
    if !status.destinations.is_empty() {
        parts.push(destinations(&status.destinations));
    }
    parts.extend(
        status.alerts.iter().map(|alert| format!("Alert since {}: {}", time(alert.since), Escaped(&alert.text))),
    );
    let unalerted =
        status.destinations.iter().filter(|one| status.alerts.iter().all(|alert| alert.subject != one.name));
    parts.extend(unalerted.filter_map(advice).map(|line| Escaped(&line).to_string()));
    if status.deliveries.dead > 0 && status.alerts.is_empty() {
        parts.push(
            "`tillhook deliveries --state dead` shows why deliveries died, and `tillhook retry` sends them again."
                .to_owned(),
        );
    }
    if !rejections.is_empty() {
        let row = |one: &Rejection| [time(one.at), one.source.clone().unwrap_or_default(), one.detail.clone()];
        parts.push(table(["REJECTED", "SOURCE", "CAUSE"], rejections.iter().map(row)));
    }
    parts.join("\n\n")
}

pub(super) fn destinations(destinations: &[DestinationStatus]) -> String {
    let row = |DestinationStatus { name, state, deliveries: it, .. }: &DestinationStatus| {
        let [waiting, done, dead, skipped] = [it.waiting, it.done, it.dead, it.skipped].map(|count| count.to_string());
        [name.clone(), format!("{state:?}").to_lowercase(), waiting, done, dead, skipped]
    };
    table(["DESTINATION", "STATE", "WAITING", "DONE", "DEAD", "SKIPPED"], destinations.iter().map(row))
}

fn advice(
    DestinationStatus { name, state, outage_since, outage_cause, tables, .. }: &DestinationStatus,
) -> Option<String> {
    Some(match state {
        DestinationState::Outage => {
            format!("{name} has been failing since {}: {}", time((*outage_since)?), outage_cause.as_ref()?)
        }
        DestinationState::Paused => format!("{name} gets nothing until `tillhook resume {name}`."),
        DestinationState::Missing => {
            format!("{name} has left the config. Put it back, or run `tillhook retire {name}`.")
        }
        _ => match tables.as_ref()? {
            TablesStatus { refusal: Some(refusal), .. } => format!("{name} can't write {refusal}"),
            TablesStatus { filling: true, .. } => format!("{name} is filling its tables."),
            _ => return None,
        },
    })
}
