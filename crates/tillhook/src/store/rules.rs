//! The rules in force, which every instance applies by, and the state of the rebuild that brings the ledger up to them.
//!
//! Each serving instance says which rules and ledger version it has. The newest rules of the latest version win for as
//! long as an instance has them, so old and new instances in a rolling deploy don't undo each other's work.

use tillhook_core::ledger::{CreditRates, Rules, VERSION};

use super::{
    StoreError,
    driver::Tx,
    plan_alerts,
    plan_edit::{self, PlanEdit},
    value::{from_columns, from_number, params},
};
use crate::clock::{Millis, timestamp};

/// What a rebuild is going through. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Done = 0,
    Events = 1,
    Replies = 2,
    Rows = 3,
}
from_number!(Stage: Done, Events, Replies, Rows);

/// The one row of `ledger_state`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    /// The oldest ledger version that may be applying events.
    pub version: u32,
    pub rules: String,
    /// What their plans and all before them gave, with the dates.
    pub credit_rates: String,
    pub stage: Stage,
    /// The last seq that the stage has dealt with.
    pub cursor: i64,
    /// Whether the latest rebuild reads stored events and replies again.
    pub rereads: bool,
    pub done: i64,
    pub total: i64,
    pub facts: i64,
    pub skipped: i64,
}
from_columns!(State: version, rules, credit_rates, stage, cursor, rereads, done, total, facts, skipped);

impl State {
    /// Without a row, the ledger is empty or the first version's.
    pub async fn read(tx: &Tx) -> Result<State, StoreError> {
        let sql = "SELECT version, rules, credit_rates, stage, last_seq, rereads, done, total, facts, skipped FROM ledger_state";
        Ok(tx.first(sql, &[]).await?.unwrap_or_default())
    }

    pub fn write(&self, tx: &Tx) -> Result<(), StoreError> {
        let State { version, ref rules, ref credit_rates, stage, cursor, rereads, done, total, facts, skipped } = *self;
        tx.execute("DELETE FROM ledger_state WHERE version <> ?1", &params![version])?;
        tx.execute(
            "INSERT INTO ledger_state (version, rules, stage, last_seq, rereads, done, total, facts, skipped, credit_rates)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (version) DO UPDATE SET rules = ?2, stage = ?3,
                 last_seq = ?4, rereads = ?5, done = ?6, total = ?7, facts = ?8, skipped = ?9, credit_rates = ?10",
            &params![version, rules, stage as i64, cursor, rereads, done, total, facts, skipped, credit_rates],
        )
    }

    /// Begins a rebuild at a stage.
    pub async fn restart(&mut self, tx: &Tx, stage: Stage) -> Result<(), StoreError> {
        // Counting would read whole tables, and the gaps in a range of seqs are few.
        let span = |table: &str, seq: &str| {
            format!("coalesce((SELECT max({seq}) FROM {table}) - (SELECT min({seq}) FROM {table}) + 1, 0)")
        };
        let sql = format!(
            "SELECT {} + {}, {}",
            span("bodies", "event"),
            span("stripe_replies", "seq"),
            span("ledger", "seq")
        );
        let (bodies, rows): (i64, i64) = tx.first(&sql, &[]).await?.unwrap_or_default();
        let rereads = stage == Stage::Events;
        let total = if rereads { bodies + rows } else { rows };
        let stage = if total == 0 { Stage::Done } else { stage };
        *self = State { stage, cursor: 0, rereads, done: 0, total, facts: 0, skipped: 0, ..self.clone() };
        Ok(())
    }

    /// The rates of credits, if these rules came into force now. An empty ledger has no past to keep apart.
    pub async fn credit_rates_under(&self, tx: &Tx, rules: &Rules) -> Result<CreditRates, StoreError> {
        if tx.first::<bool>("SELECT 1 FROM ledger LIMIT 1", &[]).await?.is_none() {
            return Ok(CreditRates::first(&rules.plans));
        }
        Ok(parse_rates(&self.credit_rates)?.edited(&rules.plans, timestamp(tx.now().await?)))
    }

    /// Puts rules and a version in force, and begins the rebuild that this calls for.
    pub async fn adopt(&mut self, tx: &Tx, version: u32, rules: String) -> Result<(), StoreError> {
        let is_upgrade = version > self.version;
        // A rebuild that is still reading has all its rows ahead of it.
        let needs_rows = rules != self.rules && !matches!(self.stage, Stage::Events | Stage::Replies);
        if rules != self.rules {
            plan_alerts::clear(tx).await?;
        }
        // Any snapshot may show whose an object is, and a record has only the newest.
        let needs_events =
            rules != self.rules && only_in(&rules).is_some_and(|only| Some(only) != only_in(&self.rules));
        // A later release dates the rules that only it can read.
        if (rules != self.rules || self.credit_rates.is_empty())
            && let Ok(new) = serde_json::from_str::<Rules>(&rules)
        {
            let credit_rates = self.credit_rates_under(tx, &new).await?;
            self.credit_rates = serde_json::to_string(&credit_rates).map_err(StoreError::data)?;
        }
        self.version = version;
        self.rules = rules;
        if is_upgrade || needs_events {
            self.restart(tx, Stage::Events).await?;
        } else if needs_rows {
            self.restart(tx, Stage::Rows).await?;
        }
        Ok(())
    }
}

/// The part of the rules' text that says what is ours, if a source's account is shared.
fn only_in(rules: &str) -> Option<serde_json::Value> {
    serde_json::from_str::<serde_json::Value>(rules).ok()?.as_object_mut()?.remove("only")
}

pub(super) fn to_text(rules: &Rules) -> Result<String, StoreError> {
    serde_json::to_string(rules).map_err(StoreError::data)
}

fn parse_rates(text: &str) -> Result<CreditRates, StoreError> {
    if text.is_empty() {
        Ok(CreditRates::default())
    } else {
        serde_json::from_str(text).map_err(StoreError::unavailable)
    }
}

/// The rules that the ledger goes by. What doesn't shape it comes from `own`, as does everything before a first start.
pub(super) async fn in_force(tx: &Tx, own: &Rules) -> Result<Rules, StoreError> {
    let sql = "SELECT rules, credit_rates FROM ledger_state";
    let Some((text, rates)) = tx.first::<(String, String)>(sql, &[]).await? else { return Ok(own.clone()) };
    // Only a later release can have written rules that this one can't read, and apply then has to leave the work to it.
    let rules = serde_json::from_str(&text).map_err(StoreError::unavailable)?;
    Ok(Rules { session_wait: own.session_wait, credit_rates: parse_rates(&rates)?, ..rules })
}

/// The rules that a rebuild would go by: those of an edit that waits, or else those in force.
pub(super) async fn wanted(tx: &Tx, own: &Rules) -> Result<Rules, StoreError> {
    match PlanEdit::read(tx).await? {
        Some(edit) => serde_json::from_str(&edit.rules).map_err(StoreError::unavailable),
        None => in_force(tx, own).await,
    }
}

#[cfg(feature = "audit")]
impl super::Store {
    /// Whether some of the ledger has yet to be worked out by these rules.
    pub(crate) async fn ledger_lags(&self, rules: Rules) -> Result<bool, StoreError> {
        use super::query::ledger::{ask_each, rows_at};

        self.transact(super::driver::Access::Read, async move |tx| {
            let state = State::read(&tx).await?;
            if !state.rules.is_empty() {
                return Ok(state.stage != Stage::Done || state.rules != to_text(&rules)?);
            }
            // Before a first start no rules are in force, and only its rows show what an import went by.
            let sql = "SELECT seq FROM ledger WHERE kind = 'subscription' AND status IS NOT NULL LIMIT 1";
            let seqs: Vec<i64> = tx.query(sql, &[]).await?;
            let rows = rows_at(&tx, &seqs).await?;
            let stale = ask_each(&tx, &rows, |ledger, key| ledger.is_derived_otherwise(&key.id, &rules)).await?;
            Ok(stale.contains(&true))
        })
        .await
    }
}

/// What an instance has said.
struct Claim {
    instance: i64,
    version: u32,
    rules: String,
    /// Greater for rules that came later.
    generation: i64,
    seen_at: Millis,
    /// Its claim outlasts it for a while, in case it is only restarting.
    has_stopped: bool,
}
from_columns!(Claim: instance, version, rules, generation, seen_at, has_stopped);

async fn claims(tx: &Tx) -> Result<Vec<Claim>, StoreError> {
    tx.query("SELECT instance, version, rules, generation, seen_at, has_stopped FROM instance_rules", &[]).await
}

/// Whether an instance that hasn't stopped has said anything since `alive_since`.
pub(super) async fn is_claimed(tx: &Tx, alive_since: Millis) -> Result<bool, StoreError> {
    Ok(claims(tx).await?.iter().any(|claim| claim.seen_at >= alive_since && !claim.has_stopped))
}

/// An instance's word of its rules.
pub(super) struct CheckIn<'a> {
    pub instance: i64,
    pub rules: &'a Rules,
    /// Whether it has just been given them, rather than saying so again.
    pub is_new: bool,
    pub now: Millis,
    /// The others that were last seen before this are gone. `None` where there can be no others.
    pub alive_since: Option<Millis>,
}

/// Notes an instance's rules, and puts those that win in force.
pub(super) async fn check_in(tx: &Tx, check_in: CheckIn<'_>) -> Result<(), StoreError> {
    let CheckIn { instance, rules, is_new, now, alive_since } = check_in;
    let rules = to_text(rules)?;
    let mut claims = claims(tx).await?;
    let is_silent = |claim: &Claim| alive_since.is_none_or(|since| claim.seen_at < since);
    // An instance that was silent itself can't tell the others' silence from the database's absence.
    if alive_since.is_some() && claims.iter().any(|claim| claim.instance == instance && is_silent(claim)) {
        claims.iter_mut().for_each(|claim| claim.seen_at = now);
    }
    claims.retain(|claim| !is_silent(claim));
    // An old instance that restarts, or comes back after it was taken for gone, brings nothing new.
    let shared = claims.iter().find(|claim| claim.rules == rules).map(|claim| claim.generation);
    let next = claims.iter().map(|claim| claim.generation + 1).max().filter(|_| is_new);
    claims.retain(|claim| claim.instance != instance);
    let generation = shared.or(next).unwrap_or(0);
    claims.push(Claim { instance, version: VERSION, rules, generation, seen_at: now, has_stopped: false });
    tx.execute("DELETE FROM instance_rules", &[])?;
    tx.execute_each(
        "INSERT INTO instance_rules (instance, version, rules, generation, seen_at, has_stopped)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        claims.iter().map(|it| params![it.instance, it.version, &it.rules, it.generation, it.seen_at, it.has_stopped]),
    )?;

    // An upgrade's rebuild begins once no older instance can add what it would have to read again.
    let oldest = claims.iter().map(|claim| claim.version).min().unwrap_or(VERSION);
    let before = State::read(tx).await?;
    let mut state = before.clone();
    let winner = claims.into_iter().max_by_key(|it| (it.version, it.generation, it.rules == before.rules));
    let rules = match winner.map(|claim| (claim.version, claim.rules)).unwrap_or_default() {
        (..=VERSION, wanted) => plan_edit::admit(tx, &before.rules, wanted).await?,
        // A later release tries its own plans.
        _ if PlanEdit::read(tx).await?.is_some() => before.rules.clone(),
        (_, wanted) => wanted,
    };
    state.adopt(tx, oldest, rules).await?;
    if state == before { Ok(()) } else { state.write(tx) }
}
