//! Plans that are given by hand.

use std::time::Duration;

use super::{allowance, reference, sales::user_id, term::end_after};
use crate::{
    fact,
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        plans::Plans,
        row::{Listing, Record, Row},
        stored::time,
    },
};

pub(in crate::ledger) fn id(reference: &str, plan: &str) -> String {
    format!("{}/{plan}", user_id(reference))
}

/// What an operator does with a grant.
#[derive(Clone, Debug)]
pub(in crate::ledger) enum Action {
    Give {
        lasts: Option<Duration>,
        note: Option<String>,
    },
    /// Only the plan's credits, once.
    GivePack {
        note: Option<String>,
    },
    Revoke,
}

/// Unlike what Stripe says, these take effect in the order in which they are folded.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct Decision {
    pub reference: String,
    pub plan: String,
    pub action: Action,
}

impl Observed for Decision {
    fn keys(&self) -> Vec<Key> {
        vec![Key::new(Kind::Grant, &id(&self.reference, &self.plan)), Key::new(Kind::Reference, &self.reference)]
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        let id = id(&self.reference, &self.plan);
        let now = merge.now_ms.div_euclid(1000);
        let running = merge.rows.get::<Grant>(&id)?.map(|row| &row.record).filter(|grant| grant.is_running(now));
        // One that goes on keeps its start, so that giving it again gives no more credits.
        let given = |is_pack, note: &Option<String>| Grant {
            reference: self.reference.clone(),
            plan: self.plan.clone(),
            is_pack,
            starts_at: running.filter(|grant| grant.is_pack == is_pack).map_or(now, |grant| grant.starts_at),
            ends_at: None,
            note: note.clone().or_else(|| running?.note.clone()),
        };
        let grant = match (&self.action, running) {
            (Action::Give { lasts, note }, _) => {
                Grant { ends_at: lasts.and_then(|lasts| end_after(now, lasts.as_secs())), ..given(false, note) }
            }
            (Action::GivePack { note }, _) => given(true, note),
            (Action::Revoke, Some(grant)) => Grant { ends_at: Some(now), ..grant.clone() },
            (Action::Revoke, None) => return Ok(()),
        };
        *merge.record(&id)? = grant;
        Ok(())
    }
}

stored! {
    /// The latest grant of one plan to one user. Times are in Unix seconds.
    struct Grant {
        pub reference as "r": String,
        pub plan as "p": String,
        /// Whether it gives only credits, and those once.
        pub is_pack as "k": bool,
        pub starts_at as "s": i64,
        /// Revoking it sets this.
        pub ends_at as "e": Option<i64>,
        pub note as "n": Option<String>,
    }
}

impl Grant {
    pub fn is_running(&self, now: i64) -> bool {
        !self.plan.is_empty() && self.ends_at.is_none_or(|end| now < end)
    }

    /// Whether it gives a plan that `old` has and `new` doesn't.
    pub fn loses_plan(&self, old: &Plans, new: &Plans, now: i64) -> bool {
        let is_dropped = old.get(&self.plan).is_some_and(|plan| !plan.default) && new.get(&self.plan).is_none();
        is_dropped && !self.is_pack && self.is_running(now)
    }
}

stored! {
    struct GrantDerived {
        /// Whether it is running, and its plan is among the rules. A pack outlasts its name, as one that was bought does.
        pub is_active as "a": bool,
        /// When time alone will change what it gives.
        pub changes_at as "c": Option<i64>,
        /// The start of the latest month that it has had credits for.
        pub last_month as "m": Option<i64>,
    }
}

impl Record for Grant {
    const KIND: Kind = Kind::Grant;

    type Derived = GrantDerived;

    fn listing(row: &Row<Self>) -> Option<Listing> {
        Some(Listing::new(if row.derived.is_active { "active" } else { "inactive" }, None))
    }

    fn changes_at(row: &Row<Self>) -> Option<i64> {
        row.derived.changes_at
    }
}

impl Object for Grant {
    type View = fact::Grant;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let grant = &row.record;
        // An erasure may delete the row after its timer was read.
        if grant.plan.is_empty() {
            return Ok(());
        }
        let is_running = grant.is_running(cx.now());
        let plans = &cx.rules.plans;
        let is_offered =
            if grant.is_pack { !plans.is_empty() } else { plans.get(&grant.plan).is_some_and(|it| !it.default) };
        row.derived.is_active = is_running && is_offered;
        row.derived.changes_at = grant.ends_at.filter(|_| is_running);
        let held_until = if grant.is_pack { Some(0) } else { grant.ends_at };
        reference::edit(cx.rows, &grant.reference)?.grants.insert(grant.plan.clone(), held_until);
        allowance::of_grant::derive(id, row, cx)
    }

    fn view(_: &str, row: &Row<Self>, _: &Draft) -> Result<Option<fact::Grant>, Missing> {
        let Grant { reference, plan, is_pack, starts_at, ends_at, note } = row.record.clone();
        let starts_at = time(Some(starts_at)).unwrap_or_default();
        Ok(Some(fact::Grant {
            reference,
            plan,
            pack: is_pack,
            active: row.derived.is_active,
            starts_at,
            ends_at: time(ends_at),
            note,
        }))
    }
}
