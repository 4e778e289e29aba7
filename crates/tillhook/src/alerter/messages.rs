//! What each alert says: the cause, what is at stake, and the remedy.

use crate::{
    StoreError,
    metrics::{Outage, SignatureFailure, Stream},
    worker::Stall,
};

pub(super) fn outage(destination: &str, Outage { cause, status, .. }: &Outage) -> String {
    let hint = hint(*status);
    format!(
        "Outage at the destination {destination}: {cause}. Its deliveries are kept, and resume by themselves once it \
         answers with a 2xx. Check the app and its logs; `tillhook deliveries --destination {destination}` shows what \
         waits.{hint}"
    )
}

pub(super) fn failing(destination: &str, status: Option<u16>) -> String {
    let hint = hint(status);
    let cause = status.map_or("with no answer from the app".to_owned(), |status| format!("with HTTP {status}"));
    format!(
        "Deliveries to the destination {destination} keep failing; the oldest last failed {cause}. They are tried again \
         until `retry.for` is over, and are then dead. `tillhook deliveries --destination {destination} --state waiting` \
         shows them. Mend the app, or `tillhook dismiss` those that don't matter.{hint}"
    )
}

fn hint(status: Option<u16>) -> String {
    let cause = status.and_then(crate::net::likely_cause);
    cause.map(|cause| format!(" Has the app accepted nothing so far? {cause}")).unwrap_or_default()
}

pub(super) fn tables_outage(destination: &str, Outage { cause, .. }: &Outage) -> String {
    format!(
        "Outage at the destination {destination}: {cause}. Its rows are falling behind, and catch up by themselves once \
         the app's database takes them. `tillhook check` tests the connection and the rights."
    )
}

pub(super) fn rows_refused(destination: &str, refusal: &str) -> String {
    format!(
        "The destination {destination} can't write {refusal}. Other rows are written, and this one is out of date until it \
         is taken. Look for a constraint or a trigger that the app has added; the row is tried again each minute."
    )
}

pub(super) fn stalled(Stall { role, cause, .. }: &Stall) -> String {
    format!(
        "The worker {role} is making no progress: {cause}. Nothing is lost, and it keeps trying, but the app may hear \
         nothing new meanwhile. Look at the log, and run `tillhook check`."
    )
}

pub(super) fn source_missing(source: &str) -> String {
    format!(
        "The source {source} is no longer in the config, so its events are refused and its ledger can't be looked up. Put \
         it back under the same name, or let go of it with `tillhook retire --source {source} --yes`."
    )
}

pub(super) fn dead(destination: &str, count: i64, status: Option<u16>) -> String {
    let dead = if count == 1 { "1 delivery is".to_owned() } else { format!("{count} deliveries are") };
    let cause = status.map_or("with no answer from the app".to_owned(), |status| format!("with HTTP {status}"));
    format!(
        "{dead} dead at the destination {destination}; the latest failed {cause}. They won't be tried \
         again by themselves. See them with `tillhook deliveries --state dead`, mend the app, then \
         run `tillhook retry --destination {destination} --yes`, or `tillhook dismiss` those that don't matter."
    )
}

pub(super) fn missing(destination: &str) -> String {
    format!(
        "The destination {destination} is no longer in the config, so its deliveries are piling up. Put it back under \
         the same name, or give them up with `tillhook retire {destination} --yes`."
    )
}

pub(super) fn signatures(SignatureFailure { source, stream, cause, .. }: &SignatureFailure) -> String {
    let events = match stream {
        Stream::Own => "Events",
        Stream::Connect => "Connected accounts' events",
        Stream::Thin => "Thin events",
    };
    format!(
        "{events} at the source {source} are being rejected, and none has passed its signature check since. Cause: \
         {cause}. If the secret was rolled in Stripe, add the new one to `secrets`. Stripe retries live events for \
         three days; once this is mended, `tillhook sync` fetches them at once, given an `api_key`."
    )
}

pub(super) const REQUESTS_REFUSED: &str = "Requests have been turned away for lack of room, and some may have been Stripe's. It retries those, so events may \
     be late. If this is real traffic, raise `max_connections` or add an instance; otherwise block its sender at your \
     proxy or firewall.";

pub(super) fn store(cause: &StoreError) -> String {
    format!(
        "Events can't be stored: {cause}. Stripe is told to retry, which it does for three days in live mode, and \
         deliveries are held up. Free disk space or bring the database back; work then resumes by itself."
    )
}
