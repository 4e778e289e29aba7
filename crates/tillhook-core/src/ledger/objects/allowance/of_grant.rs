//! The allowances of a grant: one for each month from its start, or just one for a pack.

use super::{Activity, Gift, Holder};
use crate::ledger::{
    credits::calendar::{DAY, add_months, months_between},
    derive::Derive,
    key::Missing,
    objects::grant::Grant,
    row::Row,
    stored::lower,
};

/// A month this short is no new one, or a grant for 30 days would give credits twice in February.
const SHORTEST_MONTH: i64 = 3 * DAY;

/// How many months that passed while nothing ran are given afterwards.
const MAX_MISSED_MONTHS: i64 = 24;

/// It comes last in the grant's derivation.
pub(in crate::ledger) fn derive(id: &str, row: &mut Row<Grant>, cx: &mut Derive) -> Result<(), Missing> {
    if !cx.rules.has_credits() {
        return Ok(());
    }
    if let Some(start) = row.derived.last_month.filter(|start| *start < row.record.starts_at) {
        let id = super::id(id, start);
        if let Some(gift) = super::gift(cx.rows, &id)?.cloned() {
            super::give(cx.rows, &id, Gift { activity: Activity::Inactive, ..gift })?;
        }
    }
    if !row.record.is_pack {
        return give_months(id, row, cx);
    }
    row.derived.last_month = Some(row.record.starts_at);
    give(id, &row.record, row.record.starts_at, row.record.ends_at, row.derived.is_active, cx)
}

fn give(
    id: &str,
    grant: &Grant,
    start: i64,
    end: Option<i64>,
    is_active: bool,
    cx: &mut Derive,
) -> Result<(), Missing> {
    let rates = cx.rules.rates();
    let rate = rates.of_plan(&grant.plan, start, end.unwrap_or(i64::MAX));
    let Some(rate) = rate.filter(|plan| plan.credits > 0) else { return Ok(()) };
    let gift = Gift {
        holder: Holder { customer: None, reference: Some(grant.reference.clone()) },
        plan: grant.plan.clone(),
        credits: rate.credits,
        activity: if is_active { Activity::Active } else { Activity::Inactive },
        start,
        end,
        subscription: None,
        order: None,
    };
    super::give(cx.rows, &super::id(id, start), gift)
}

fn give_months(id: &str, row: &mut Row<Grant>, cx: &mut Derive) -> Result<(), Missing> {
    let Grant { starts_at, ends_at, .. } = &row.record;
    let ends_at = ends_at.unwrap_or(i64::MAX);
    let last_given = row.derived.last_month;
    let start_of = |month| add_months(*starts_at, month);
    let begins =
        |month| start_of(month) < ends_at.saturating_sub(SHORTEST_MONTH) || last_given == Some(start_of(month));
    let mut present = months_between(*starts_at, cx.now().min(ends_at));
    if present > 0 && !begins(present) {
        present -= 1;
    }

    let first = last_given.map_or(0, |start| months_between(*starts_at, start).min(present));
    for month in (first..=present).filter(|month| *month == first || present - month <= MAX_MISSED_MONTHS) {
        let end = if begins(month + 1) { start_of(month + 1) } else { ends_at };
        give(id, &row.record, start_of(month), Some(end), month == present && row.derived.is_active, cx)?;
    }
    let next = Some(start_of(present + 1)).filter(|_| row.derived.is_active && begins(present + 1));
    row.derived.last_month = Some(start_of(present));
    lower(&mut row.derived.changes_at, next);
    Ok(())
}
