//! The store's copy of the sources and destinations, which is what apply goes by on every instance.

use std::sync::Arc;

use super::{
    Store, StoreError,
    admission::{self, Mismatch, Occasion},
    catch_up,
    driver::{Access, Tx},
    jobs,
    rules::{self, CheckIn},
    table_changes,
    value::{from_columns, params},
};
use crate::{
    clock::Millis,
    settings::{Filter, Settings},
};

/// How often an instance says again which filters it has.
pub(crate) const HEARTBEAT_MS: Millis = 10_000;
/// An instance that is silent for this long is taken to be gone.
pub(crate) const SILENCE_MS: Millis = 3 * HEARTBEAT_MS;

/// Holds for the rows of `sources` that have had events and are not retired.
pub(crate) const IN_USE: &str = "is_retired = 0 AND (forgotten_until > 0
    OR (SELECT 1 FROM counters WHERE name = 'events' AND subject = sources.name AND total > 0 LIMIT 1) = 1)";

/// A source, as apply needs it.
#[derive(Clone, Debug)]
pub(crate) struct KnownSource {
    pub name: String,
    pub livemode: bool,
    pub first_started_at: Millis,
    pub api_version: Option<String>,
    pub can_read: bool,
    pub reread_always: bool,
    pub has_erased: bool,
    pub is_retired: bool,
    /// The newest `created` among its events whose rows have been deleted.
    pub forgotten_until: i64,
    /// Whether the app may have been told states that this database has lost.
    pub is_catching_up: bool,
}
from_columns!(KnownSource: name, livemode, first_started_at, api_version, can_read, reread_always, has_erased, is_retired, forgotten_until, is_catching_up);

/// A destination, as apply needs it.
#[derive(Debug)]
pub(crate) struct Route {
    pub destination: String,
    pub after_event: i64,
    /// One for each instance, so there are several only during a rolling deploy.
    pub filters: Vec<Filter>,
}

pub(crate) async fn sources(tx: &Tx) -> Result<Vec<KnownSource>, StoreError> {
    tx.query(
        "SELECT name, livemode, first_started_at, api_version, can_read, reread_always, has_erased, is_retired,
             forgotten_until,
             (SELECT 1 FROM sync_jobs WHERE source = name AND catch_up_to IS NOT NULL LIMIT 1) IS NOT NULL
         FROM sources",
        &[],
    )
    .await
}

pub(crate) async fn routes(tx: &Tx) -> Result<Vec<Route>, StoreError> {
    let sql =
        "SELECT name, after_event, rule FROM destinations JOIN destination_filters ON destination = name ORDER BY name";
    let mut routes: Vec<Route> = Vec::new();
    for (destination, after_event, rule) in tx.query::<(String, i64, String)>(sql, &[]).await? {
        // Applying without it would lose deliveries, so apply has to wait.
        let filter = serde_json::from_str(&rule).map_err(StoreError::unavailable)?;
        match routes.last_mut().filter(|route| route.destination == destination) {
            Some(route) if route.filters.contains(&filter) => {}
            Some(route) => route.filters.push(filter),
            None => routes.push(Route { destination, after_event, filters: vec![filter] }),
        }
    }
    Ok(routes)
}

impl Store {
    /// Records an instance's sources and destinations. If they don't fit the database, it changes nothing. At a start,
    /// `earlier` has no sources.
    pub(crate) async fn register(
        &self,
        instance: i64,
        earlier: Arc<Settings>,
        settings: Arc<Settings>,
        serves: bool,
    ) -> Result<Result<(), Mismatch>, StoreError> {
        let shared = self.is_shared();
        self.transact(Access::Exclusive, async move |tx| {
            let occasion = if earlier.sources.is_empty() { Occasion::Start } else { Occasion::Reload };
            if let Some(mismatch) = admission::mismatch(&tx, &settings, occasion, shared).await? {
                return Ok(Err(mismatch));
            }
            if serves && shared {
                admission::record_app(&tx, &settings)?;
            }
            let now = tx.now().await?;
            write_sources(&tx, &settings, now)?;
            if serves {
                let alive_since = shared.then_some(now - SILENCE_MS);
                rules::check_in(&tx, CheckIn { instance, rules: &settings.rules, is_new: true, now, alive_since })
                    .await?;
                jobs::plan(&tx, &settings, now).await?;
                for source in &settings.sources {
                    match earlier.source_named(&source.name) {
                        Some(_) => catch_up::mark_seen(&tx, &source.name, now)?,
                        None => catch_up::resume(&tx, source, now).await?,
                    }
                }
            }
            let last_event = super::missed::last_seq(&tx).await?;
            tx.execute_each(
                "INSERT INTO destinations (name, after_event) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                settings.destinations.iter().map(|destination| params![&destination.name, last_event]),
            )?;
            write_filters(&tx, instance, &settings, now, shared)?;
            table_changes::follow_routes(&tx).await.map(Ok)
        })
        .await
    }

    pub(crate) async fn first_started_at(&self, source: String) -> Result<Millis, StoreError> {
        let sql = "SELECT first_started_at FROM sources WHERE name = ?1";
        self.transact(Access::Read, async move |tx| Ok(tx.first(sql, &params![&source]).await?.unwrap_or(0))).await
    }

    /// Says that this instance still has these sources and filters, and forgets the filters of instances that are gone.
    /// Tells whether any account is catching up.
    pub(crate) async fn heartbeat(&self, instance: i64, settings: Arc<Settings>) -> Result<bool, StoreError> {
        let shared = self.is_shared();
        self.transact(Access::Exclusive, async move |tx| {
            let now = tx.now().await?;
            let alive_since = shared.then_some(now - SILENCE_MS);
            rules::check_in(&tx, CheckIn { instance, rules: &settings.rules, is_new: false, now, alive_since }).await?;
            // This instance may have been taken for gone.
            if sources(&tx).await?.iter().any(|one| one.is_retired && settings.source_named(&one.name).is_some()) {
                write_sources(&tx, &settings, now)?;
                jobs::plan(&tx, &settings, now).await?;
            }
            for source in &settings.sources {
                catch_up::resume(&tx, source, now).await?;
            }
            if shared {
                admission::watch_for_second_app(&tx, &settings, now).await?;
            }
            write_filters(&tx, instance, &settings, now, shared)?;
            table_changes::follow_routes(&tx).await?;
            catch_up::any(&tx).await
        })
        .await
    }

    /// Lets the next heartbeat of another instance replace this one's filters at once, and a command go by its own rules.
    pub(crate) async fn sign_off(&self, instance: i64) -> Result<(), StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            tx.execute("UPDATE instance_rules SET has_stopped = 1 WHERE instance = ?1", &params![instance])?;
            tx.execute(SIGN_OFF, &params![instance])
        })
        .await
    }
}

fn write_sources(tx: &Tx, settings: &Settings, now: Millis) -> Result<(), StoreError> {
    tx.execute_each(
        "INSERT INTO sources (name, livemode, first_started_at, api_version, can_read, reread_always)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (name) DO UPDATE SET api_version = excluded.api_version,
             can_read = excluded.can_read, reread_always = excluded.reread_always, is_retired = 0",
        settings
            .sources
            .iter()
            .map(|one| params![&one.name, one.is_live(), now, &one.api_version, one.can_read(), one.reread_always]),
    )
}

const SIGN_OFF: &str = "UPDATE destination_filters SET seen_at = 0 WHERE instance = ?1";

/// A destination that no instance has any more keeps its last filters, and so goes on being owed, until it is retired.
fn write_filters(tx: &Tx, instance: i64, settings: &Settings, now: Millis, shared: bool) -> Result<(), StoreError> {
    if shared {
        // An instance that has missed a heartbeat itself can't tell the others' silence from the database's absence.
        tx.execute(
            "UPDATE destination_filters SET seen_at = ?2 WHERE seen_at > 0
                 AND destination IN (SELECT destination FROM destination_filters WHERE instance = ?1 AND seen_at BETWEEN 1 AND ?3)",
            &params![instance, now, now - HEARTBEAT_MS * 3 / 2],
        )?;
        tx.execute(SIGN_OFF, &params![instance])?;
    } else {
        tx.execute("UPDATE destination_filters SET seen_at = 0", &[])?;
    }
    for destination in &settings.destinations {
        let rule = serde_json::to_string(&destination.filter).map_err(StoreError::data)?;
        tx.execute(
            "DELETE FROM destination_filters WHERE destination = ?1 AND seen_at < ?2",
            &params![&destination.name, now - SILENCE_MS],
        )?;
        tx.execute(
            "INSERT INTO destination_filters (destination, instance, rule, seen_at) VALUES (?1, ?2, ?3, ?4)",
            &params![&destination.name, instance, &rule, now],
        )?;
    }
    Ok(())
}
