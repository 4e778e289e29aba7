//! What one paid invoice bought in one period. None of it depends on the plans.

use serde::{Deserialize, Serialize};

/// Shares are stored as whole numbers out of this, so that a row reads back as it was written.
pub(in crate::ledger) const WHOLE_SHARE: i64 = 1_000_000_000_000;

/// What a line does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::ledger) enum Effect {
    /// It buys a whole period.
    #[default]
    #[serde(rename = "w")]
    Whole,
    /// It buys the rest of one.
    #[serde(rename = "d")]
    Debit,
    /// It gives the rest of one back.
    #[serde(rename = "c")]
    Credit,
}

stored! {
    /// A line for a licensed item.
    struct Charge {
        pub price as "p": Option<String>,
        pub product as "d": Option<String>,
        pub quantity as "q": i64,
        pub effect as "f": Effect,
        pub is_free as "z": bool,
        pub start as "s": i64,
        pub end as "e": i64,
        /// The money that a credit line gives back, with its tax.
        pub credited as "m": i64,
        /// The share of it that nobody paid for, out of [`WHOLE_SHARE`]. It is set only while allowances are worked out.
        pub unbacked as "u": i64,
    }
}

impl Charge {
    pub fn signed_quantity(&self) -> f64 {
        if self.effect == Effect::Credit { -(self.quantity as f64) } else { self.quantity as f64 }
    }

    pub fn backed_share(&self) -> f64 {
        1.0 - self.unbacked as f64 / WHOLE_SHARE as f64
    }

    pub fn is_same_item(&self, other: &Charge) -> bool {
        self.price == other.price && self.quantity == other.quantity
    }
}

/// How a period began. Of two that begin in one second, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::ledger) enum Opening {
    Signup,
    Renewal,
    /// With an invoice whose lines aren't known, so that the subscription's items stand in for them.
    Items,
    /// With a change, such as one of interval.
    Restart,
}

stored! {
    /// How an invoice met the customer's balance. It is empty unless that or a credit line paid some of it.
    #[derive(Copy)]
    struct Funding {
        pub finalized_at as "t": i64,
        /// What the customer had to their credit.
        pub balance as "b": i64,
        pub from_balance as "u": i64,
    }
}

stored! {
    /// One invoice's part in one period.
    struct Purchase {
        pub opens as "o": Option<Opening>,
        /// A renewal's include the prorations of the period before, which have that period's end.
        pub charges as "c": Vec<Charge>,
        /// Whether the invoice has more lines than Stripe's events show, so that its prorations are unknown.
        pub is_cut as "x": bool,
        pub total as "t": i64,
        pub refunded as "r": i64,
        pub is_charged_back as "b": bool,
        pub funding as "f": Funding,
    }
}

impl Purchase {
    pub fn is_paid_by_credit(&self) -> bool {
        self.funding != Funding::default()
    }

    pub fn refunded_share(&self) -> f64 {
        refunded_share(self.refunded, self.total)
    }
}

pub(in crate::ledger) fn refunded_share(refunded: i64, total: i64) -> f64 {
    (refunded as f64 / total.max(1) as f64).clamp(0.0, 1.0)
}

/// The items that a period began with, given those that it was seen with and the prorations from before then.
pub(in crate::ledger) fn undo_changes(mut items: Vec<Charge>, mut prorations: Vec<&Charge>) -> Vec<Charge> {
    let Some(Charge { start, end, .. }) = items.first().cloned() else { return items };
    prorations.sort_by_key(|charge| charge.start);
    for change in prorations.chunk_by(|a, b| a.start == b.start).rev() {
        let mut before = items.clone();
        let (credits, debits): (Vec<&Charge>, _) = change.iter().partition(|charge| charge.effect == Effect::Credit);
        before.extend(credits.into_iter().map(|it| Charge { effect: Effect::Whole, start, end, ..it.clone() }));
        // A change that the items don't show was pending, or came just after them.
        let is_shown = debits
            .into_iter()
            .all(|debit| before.iter().position(|item| item.is_same_item(debit)).map(|at| before.remove(at)).is_some());
        let has_price_twice = (1..before.len()).any(|at| before[..at].iter().any(|it| it.price == before[at].price));
        if is_shown && !has_price_twice {
            items = before;
        }
    }
    items
}
