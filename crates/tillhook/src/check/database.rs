//! Whether the store can be opened, is safe, and holds anything that needs a person.

use std::path::Path;

use super::{Finding, Level};
use crate::{
    AlertKind, DeliveryCounts, DestinationState, EngineError, OpenError, Settings, Source, Store,
    store::health::{self, Inspection},
};

pub(super) async fn check(settings: &Settings, location: &str) -> Vec<Finding> {
    let failed = |error| vec![found(Level::Failure, error)];
    #[cfg(feature = "postgres")]
    if Store::is_shared_location(location) {
        return postgres(settings, location).await.unwrap_or_else(failed);
    }
    let mut findings = contents(settings, location).await.unwrap_or_else(failed);
    if !Store::is_shared_location(location) {
        findings.extend(file(Path::new(location), settings.sources.iter().any(Source::is_live)));
    }
    findings
}

fn found(level: Level, text: impl ToString) -> Finding {
    Finding::new(level, "database", text.to_string())
}

async fn contents(settings: &Settings, location: &str) -> Result<Vec<Finding>, OpenError> {
    let (status, mismatch) = match health::inspect(location, settings).await? {
        Inspection::Empty => return Ok(vec![found(Level::Ok, "has no tables yet; the first start makes them")]),
        Inspection::EarlierFormat(format) => {
            let text =
                format!("has format {format}; the first start upgrades it for good, so run `tillhook backup` first");
            return Ok(vec![found(Level::Warning, text)]);
        }
        Inspection::Current { status, mismatch } => (status, mismatch),
    };
    let DeliveryCounts { waiting, dead, .. } = status.deliveries;
    let counts = format!("answers; events: {}, waiting deliveries: {waiting}, dead: {dead}", status.events);
    let mut findings = vec![found(Level::Ok, counts)];
    findings.extend(mismatch.map(|mismatch| found(Level::Failure, EngineError::from(mismatch))));
    for destination in status.destinations {
        let name = &destination.name;
        let problem = match settings.destinations.iter().any(|one| one.name == *name) {
            false => format!(
                "is owed deliveries but isn't in this config; give `check` the server's flags, put it back, or `tillhook retire {name}`"
            ),
            true if destination.state == DestinationState::Paused => {
                format!("is paused until `tillhook resume {name}`")
            }
            true => continue,
        };
        findings.push(Finding::new(Level::Warning, format!("destinations.{name}"), problem));
    }
    for alert in status.alerts {
        let level = if alert.kind == AlertKind::Stalled { Level::Failure } else { Level::Warning };
        findings.push(found(level, format!("has an open alert: {}", alert.text)));
    }
    Ok(findings)
}

#[cfg(feature = "postgres")]
async fn postgres(settings: &Settings, url: &str) -> Result<Vec<Finding>, OpenError> {
    let server = health::ServerSettings::at(url).await?;
    let ahead = jiff::Timestamp::now().as_millisecond() - server.now;
    let mut findings = contents(settings, url).await?;
    let faults = [
        (!server.syncs, "has fsync off, so a power cut can lose events that Stripe won't resend; turn it on"),
        (server.is_read_only, "is read-only, as a replica is; give the primary's URL"),
    ];
    findings.extend(faults.into_iter().filter(|fault| fault.0).map(|fault| found(Level::Failure, fault.1)));
    if !server.is_read_only
        && let Err(error) = health::ServerSettings::rehearse_event(url).await
    {
        findings.push(found(Level::Failure, format!("takes no event: {error}")));
    }
    findings.push(super::clock("PostgreSQL's", ahead, crate::clock::Millis::MAX));
    Ok(findings)
}

fn file(path: &Path, is_live: bool) -> Vec<Finding> {
    let path = std::path::absolute(path).unwrap_or_default();
    let mut findings = Vec::new();
    #[cfg(feature = "sqlite")]
    findings.extend(health::file_fault(&path).map(|fault| found(Level::Failure, fault)));
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o007 != 0) {
        findings
            .push(found(Level::Warning, "holds personal data that any user of this machine can read; chmod it to 600"));
    }
    if is_live && path.starts_with(std::env::temp_dir()) {
        findings.push(found(Level::Warning, "is in the folder for temporary files; move it to a disk that lasts"));
    }
    findings
}
