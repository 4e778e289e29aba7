//! What goes into a fold besides its observation, and what comes out.

use jiff::Timestamp;

use super::{key::Key, reads::Read, rules::Rules, sharing::Verdict};
use crate::fact::Fact;

/// Whose ledger this is. Nothing crosses between scopes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope {
    /// The name of the source.
    pub source: String,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// Whether the source is in live mode.
    pub livemode: bool,
}

/// All that a fold knows of the world outside.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The merchant's choices.
    pub rules: &'a Rules,
    /// The present time.
    pub now: Timestamp,
    /// When the source was first served. What happened earlier gives a one-time fact only through its own event.
    pub first_start: Timestamp,
    /// Whether the source has an API key, so that a [`Read`] can be answered.
    pub can_read: bool,
    /// Whether a subscription's events are mere signals to read it.
    pub reread_always: bool,
    /// Whether this is history, which updates the state and gives no facts.
    pub quiet: bool,
    /// Whether the app may have been told more than the ledger remembers, as after a restore from backup. Each view with
    /// a revision that live work touches then gives its fact, changed or not.
    pub retell: bool,
}

/// What follows from a fold, besides changed rows.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Effects {
    /// The facts to record.
    pub facts: Vec<Fact>,
    /// What to ask Stripe.
    pub reads: Vec<Read>,
    /// What the ledger couldn't use, for the operator.
    pub flags: Vec<String>,
    /// The payments whose refunded total no known refund explains, now that waiting and asking are over.
    pub unexplained_refunds: Vec<String>,
    /// Who has paid, and gets nothing for it under the plans.
    pub plan_problems: Vec<PlanProblem>,
    /// If the event isn't to be forwarded: the row that it is about, and why. Later `verdicts` name that row.
    pub withheld: Option<(Key, Verdict)>,
    /// What now becomes of the events that were withheld before, by the row that they are about.
    pub verdicts: Vec<(Key, Verdict)>,
    /// Whether nothing was done, because a later release has written one of the rows. That release should do it.
    pub is_deferred: bool,
}

/// Something that was paid for, and gives no plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanProblem {
    /// None of a subscription's prices is in a plan.
    UnknownPrice {
        /// The subscription's id.
        subscription: String,
        /// One of its prices.
        price: String,
    },
    /// `plan` in an order's metadata names no plan.
    UnknownPlan {
        /// The order's id.
        order: String,
    },
    /// An order is of a plan that has neither `lasts` nor credits.
    NoLasts {
        /// The order's id.
        order: String,
        /// The plan's name.
        plan: String,
    },
    /// An invoice that is no order has a one-time price of a plan.
    OnInvoice {
        /// The invoice's id.
        invoice: String,
        /// The price's id.
        price: String,
        /// The plan's name. `None` if only the price's lookup key could tell, which an invoice doesn't show.
        plan: Option<String>,
    },
    /// Nothing says who an order of a plan is for.
    NoUser {
        /// The order's id.
        order: String,
        /// The plan's name.
        plan: String,
    },
}
