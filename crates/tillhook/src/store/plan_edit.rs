//! Tries an edit of the plans on everyone who holds one, before it comes into force. One that would leave any of them
//! without it is held back until a person confirms it, so that a typo locks nobody out.

use std::slice;

use tillhook_core::ledger::{Key, Ledger, Plans, Rules, Scope};

use super::{
    StoreError,
    alerts::{self, Episode},
    driver::Tx,
    query::ledger::{ask_each, rows_at},
    rules::to_text,
    value::{from_columns, params},
};
use crate::{AlertKind, clock::timestamp};

/// How many of the ledger's rows one transaction looks through. It takes a few milliseconds.
const SPAN: i64 = 2048;
const ALERT_SUBJECT: &str = "plans";

/// The one row of `plan_edit`.
pub(super) struct PlanEdit {
    /// The rules that wait.
    pub rules: String,
    /// The last row of the ledger that they have been tried on.
    last_seq: i64,
    /// A subscription, an order or a grant that would have no plan.
    loser: Option<String>,
}
from_columns!(PlanEdit: rules, last_seq, loser);

impl PlanEdit {
    pub async fn read(tx: &Tx) -> Result<Option<PlanEdit>, StoreError> {
        tx.first("SELECT rules, last_seq, loser FROM plan_edit", &[]).await
    }

    pub fn is_being_tried(&self) -> bool {
        self.loser.is_none()
    }

    fn write(&self, tx: &Tx) -> Result<(), StoreError> {
        tx.execute(
            "INSERT INTO plan_edit (id, rules, last_seq, loser) VALUES (1, ?1, ?2, ?3)
             ON CONFLICT (id) DO UPDATE SET rules = ?1, last_seq = ?2, loser = ?3",
            &params![&self.rules, self.last_seq, &self.loser],
        )
    }

    /// Forgets it, since it is in force or no longer wanted.
    pub fn end(self, tx: &Tx) -> Result<String, StoreError> {
        tx.execute("DELETE FROM plan_edit", &[])?;
        alerts::clear(tx, AlertKind::PlansHeld, ALERT_SUBJECT)?;
        Ok(self.rules)
    }

    /// Tries it on the next rows. Tells whether it has now passed them all.
    async fn try_next(&mut self, tx: &Tx, old: &Rules, new: &Plans) -> Result<bool, StoreError> {
        let sql =
            "SELECT seq FROM ledger WHERE seq > ?1 AND seq <= ?2 AND kind || '' IN ('subscription', 'sales', 'grant')
                       AND status || '' IN ('active', 'trialing', 'past_due')
                       AND (SELECT is_retired FROM sources WHERE name = ledger.source) = 0";
        let seqs: Vec<i64> = tx.query(sql, &params![self.last_seq, self.last_seq + SPAN]).await?;
        self.last_seq += SPAN;
        self.loser = first_loser(tx, &rows_at(tx, &seqs).await?, old, new).await?;
        let last: Option<i64> = tx.first("SELECT coalesce(max(seq), 0) FROM ledger", &[]).await?;
        Ok(self.loser.is_none() && last <= Some(self.last_seq))
    }
}

async fn first_loser(tx: &Tx, rows: &[(Scope, Key)], old: &Rules, new: &Plans) -> Result<Option<String>, StoreError> {
    let now = timestamp(tx.now().await?);
    let loses = |ledger: &Ledger, key: &Key| ledger.loses_plan(key, old, new, now);
    let mut losers = Vec::new();
    match ask_each(tx, rows, loses).await {
        // A damaged row grants nothing under either.
        Err(StoreError::Data(_)) => {
            for row in rows {
                match ask_each(tx, slice::from_ref(row), loses).await {
                    Err(StoreError::Data(_)) => {}
                    other => losers.extend(other?),
                }
            }
        }
        other => losers = other?,
    }
    Ok(losers.into_iter().flatten().next())
}

/// Whether `new` only adds to what `old` gives a plan for, so that there is nobody to look for.
fn only_adds(old: &Plans, new: &Plans) -> bool {
    let has_all = |all: &[String], some: &[String]| some.iter().all(|id| all.contains(id));
    let keeps_each = old.iter().all(|old| {
        new.get(&old.name).is_some_and(|new| {
            has_all(&new.prices, &old.prices) && has_all(&new.products, &old.products) && new.lasts_as_long_as(old)
        })
    });
    keeps_each && (!old.is_empty() || new.is_empty())
}

/// The rules to put in force now: those that are `wanted`, with the old plans for as long as theirs must wait. Each
/// call takes the trial of an edit a step further.
pub(super) async fn admit(tx: &Tx, in_force: &str, wanted: String) -> Result<String, StoreError> {
    let mut edit = PlanEdit::read(tx).await?;
    if let Some(given_up) = edit.take_if(|edit| edit.rules != wanted || in_force == wanted) {
        given_up.end(tx)?;
    }
    // Only a later release can have written rules that this one can't read, and it has tried them itself.
    let Ok(new) = serde_json::from_str::<Rules>(&wanted) else { return Ok(wanted) };
    let old = serde_json::from_str(in_force).unwrap_or_else(|_| Rules { plans: Plans::default(), ..new.clone() });
    if only_adds(&old.plans, &new.plans) {
        return Ok(wanted);
    }
    let mut edit = edit.unwrap_or(PlanEdit { rules: wanted, last_seq: 0, loser: None });
    if edit.is_being_tried() {
        if edit.try_next(tx, &old, &new.plans).await? {
            return edit.end(tx);
        }
        edit.write(tx)?;
    }
    if let Some(loser) = &edit.loser {
        let text = format!(
            "The edit of `[plans]` is not in force, because it would take away or shorten the plan that {loser} gives. \
             Correct it, if that is a mistake. Otherwise `tillhook rebuild` shows what it would change, and `tillhook \
             rebuild --yes` puts it in force."
        );
        alerts::raise(tx, &Episode::new(AlertKind::PlansHeld, ALERT_SUBJECT, &text, tx.clock.millis()))?;
    }
    to_text(&Rules { plans: old.plans, ..new })
}
