//! Whether a database may be used with given settings.

use super::{
    Store, StoreError,
    alerts::{self, Episode},
    driver::{Access, Tx},
    registry::{self, IN_USE, SILENCE_MS},
    value::{from_columns, params},
};
use crate::{AlertKind, alert, clock::Millis, settings::Settings};

/// How long old and new instances may overlap in a deploy.
const LONGEST_DEPLOY: Millis = 600_000;

/// Why settings don't fit a database.
#[derive(Debug)]
pub(crate) enum Mismatch {
    /// Holds the code that overrules it.
    OtherApp(String),
    ModeChanged(String),
    SourceRenamed {
        old: String,
        new: String,
    },
}

/// Why settings are offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Start,
    /// The process has been admitted already, so these are its app's settings however much has changed.
    Reload,
}

struct Usage {
    name: String,
    livemode: bool,
    seen_at: Millis,
    is_in_use: bool,
}
from_columns!(Usage: name, livemode, seen_at, is_in_use);

pub(crate) async fn mismatch(
    tx: &Tx,
    settings: &Settings,
    occasion: Occasion,
    is_shared: bool,
) -> Result<Option<Mismatch>, StoreError> {
    // A file has one server at a time, and is named by no variable that another app would use too.
    if is_shared && occasion == Occasion::Start && is_other_app(tx, settings).await? {
        return Ok(Some(Mismatch::OtherApp(settings.same_app_code())));
    }
    for one in registry::sources(tx).await? {
        if settings.source_named(&one.name).is_some_and(|source| source.is_live() != one.livemode) {
            return Ok(Some(Mismatch::ModeChanged(one.name)));
        }
    }
    renamed_source(tx, settings).await
}

/// Finds a source with no events that takes the place of one in use. If the two have run side by side, it is a removal.
async fn renamed_source(tx: &Tx, settings: &Settings) -> Result<Option<Mismatch>, StoreError> {
    let sql = format!(
        "SELECT name, livemode, coalesce(seen_at, 0), CASE WHEN {IN_USE} THEN 1 ELSE 0 END
         FROM sources WHERE is_retired = 0 ORDER BY name"
    );
    let known: Vec<Usage> = tx.query(&sql, &[]).await?;
    for old in known.iter().filter(|one| one.is_in_use && settings.source_named(&one.name).is_none()) {
        let is_established =
            |name: &str| known.iter().any(|one| one.name == name && (one.is_in_use || one.seen_at >= old.seen_at));
        if let Some(new) =
            settings.sources.iter().find(|one| one.is_live() == old.livemode && !is_established(&one.name))
        {
            return Ok(Some(Mismatch::SourceRenamed { old: old.name.clone(), new: new.name.clone() }));
        }
    }
    Ok(None)
}

async fn is_other_app(tx: &Tx, settings: &Settings) -> Result<bool, StoreError> {
    let recorded: Vec<(String, Vec<u8>)> = tx.query("SELECT kind, digest FROM fingerprints", &[]).await?;
    let ours = settings.fingerprints();
    let shares_one =
        recorded.iter().any(|(kind, digest)| ours.iter().any(|one| one.kind == kind && one.digest == **digest));
    let is_overruled = settings.same_app.as_ref() == Some(&settings.same_app_code());
    let is_ours = if recorded.is_empty() { fits_destinations(tx, settings).await? } else { shares_one };
    Ok(!(is_ours || is_overruled))
}

/// The names of its destinations are all that shows whose a database is if it has events and no fingerprints, as one of
/// format 1 or a copy of a SQLite file has.
async fn fits_destinations(tx: &Tx, settings: &Settings) -> Result<bool, StoreError> {
    let sql = format!("SELECT name FROM destinations WHERE EXISTS (SELECT 1 FROM sources WHERE {IN_USE})");
    let names: Vec<String> = tx.query(&sql, &[]).await?;
    let ours = &settings.destinations;
    Ok(names.is_empty() || ours.is_empty() || ours.iter().any(|one| names.contains(&one.name)))
}

/// A second app whose config is a copy of the first's looks like a deploy that replaces the signing secrets, and is
/// admitted. Only a deploy ends, so this alerts once the overlap has lasted.
pub(super) async fn watch_for_second_app(tx: &Tx, settings: &Settings, now: Millis) -> Result<(), StoreError> {
    tx.execute("DELETE FROM running_secrets WHERE seen_at < ?1", &params![now - SILENCE_MS])?;
    for source in &settings.sources {
        tx.execute(
            "INSERT INTO running_secrets (source, digests, since, seen_at) VALUES (?1, ?2, ?3, ?3)
             ON CONFLICT (source, digests) DO UPDATE SET seen_at = excluded.seen_at",
            &params![&source.name, source.secret_digests().as_flattened(), now],
        )?;
    }
    let sql = "SELECT source, digests FROM running_secrets WHERE since <= ?1";
    let lasting: Vec<(String, Vec<u8>)> = tx.query(sql, &params![now - LONGEST_DEPLOY]).await?;
    for source in &settings.sources {
        let ours = source.secret_digests();
        let mut sets = lasting.iter().filter(|(name, _)| *name == source.name).map(|(_, set)| set.as_chunks().0);
        if sets.clone().any(|set| *set == *ours) && sets.any(|set| !set.iter().any(|one| ours.contains(one))) {
            alerts::raise(tx, &Episode::new(AlertKind::TwoApps, &source.name, &alert::two_apps(&source.name), now))?;
        }
    }
    Ok(())
}

/// Earlier fingerprints stay, so that a deploy can be rolled back.
pub(super) fn record_app(tx: &Tx, settings: &Settings) -> Result<(), StoreError> {
    let fingerprints = settings.fingerprints();
    tx.execute_each(
        "INSERT INTO fingerprints (kind, digest) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
        fingerprints.iter().map(|one| params![one.kind, &one.digest[..]]),
    )
}

impl Store {
    /// Why a start with these settings would be refused. It changes nothing.
    pub(crate) async fn mismatch(&self, settings: &Settings) -> Result<Option<Mismatch>, StoreError> {
        let settings = settings.clone();
        let is_shared = self.is_shared();
        self.transact(Access::Read, async move |tx| mismatch(&tx, &settings, Occasion::Start, is_shared).await).await
    }

    /// Whether the database belongs to another app than the one with these settings.
    pub(crate) async fn belongs_to_other_app(&self, settings: &Settings) -> Result<bool, StoreError> {
        let settings = settings.clone();
        Ok(self.is_shared() && self.transact(Access::Read, async move |tx| is_other_app(&tx, &settings).await).await?)
    }
}
