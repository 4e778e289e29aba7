//! How much of a payment has been refunded.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{occurrence::is_same_work, stored::raise};

/// A total may hold a refund that is dated this much later: a read is dated early by up to a slow round trip.
const TOTAL_OVERLAP_SECONDS: i64 = 30;

stored! {
    /// One refund's part in a payment's total. Times are in Unix seconds.
    struct Share {
        pub amount as "a": i64,
        pub created as "c": i64,
        /// When it was first seen to have failed or been canceled.
        pub undone_at as "u": Option<i64>,
    }
}

stored! {
    /// What is known of a payment's refunds. Some API versions announce each one, and some only a running total.
    struct Refunds {
        pub shares as "s": BTreeMap<String, Share>,
        /// The second of the charge's newest running total, and that total.
        pub running as "t": (i64, i64),
        /// The seconds of the totals from before the first start that Stripe has sent here after all.
        pub late_totals as "l": BTreeSet<i64>,
    }
}

impl Refunds {
    pub fn ids(&self) -> impl Iterator<Item = &String> + Clone {
        self.shares.keys()
    }

    /// Whether one of the late totals is the news of a refund that was made at `created`.
    pub fn has_late_total_of(&self, created: i64) -> bool {
        self.late_totals.iter().any(|second| is_same_work(created, *second))
    }

    pub fn add(&mut self, id: &str, seen: &Share) {
        let share = self.shares.entry(id.to_owned()).or_insert_with(|| seen.clone());
        share.amount = share.amount.max(seen.amount);
        share.created = share.created.min(seen.created);
        share.undone_at = share.undone_at.into_iter().chain(seen.undone_at).min();
    }

    pub fn absorb(&mut self, other: &Refunds) {
        raise(&mut self.running, &other.running);
        self.late_totals.extend(&other.late_totals);
        other.shares.iter().for_each(|(id, share)| self.add(id, share));
    }

    /// The running total with what has been made and undone since, or the sum of the known refunds if that is more.
    ///
    /// Within its own second the total is taken to hold whatever it may, so that the result never overstates.
    pub fn total(&self) -> i64 {
        let (second, running) = self.running;
        let sum = |counts: &dyn Fn(&Share) -> bool| {
            self.shares.values().filter(|share| counts(share)).fold(0, |sum, share| share.amount.saturating_add(sum))
        };
        let undone_since = sum(&|share| share.created <= second && share.undone_at >= Some(second));
        let surely_after = second.saturating_add(TOTAL_OVERLAP_SECONDS);
        let made_since = sum(&|share| share.created > surely_after && share.undone_at.is_none());
        sum(&|share| share.undone_at.is_none()).max(running.saturating_sub(undone_since).saturating_add(made_since))
    }
}
