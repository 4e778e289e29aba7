//! What really happened in a life, in plain types.

use std::ops::RangeInclusive;

use super::access::{AccessPolicy, Holding, TrueAccess};
use super::price::{Period, Price};

/// What an app should know once it has had all of a life's events.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Truth {
    /// The ids of the Stripe customers.
    pub customers: Vec<String>,
    /// Every user that a subscription has belonged to.
    pub users: Vec<String>,
    /// Each paid invoice and order, oldest first.
    pub payments: Vec<Paid>,
    /// Each refund, and then each dispute.
    pub returns: Vec<Returned>,
    /// Each mail that fell due, oldest first.
    pub mails: Vec<Mail>,
    /// For each subscription, its states and the times from which they held.
    pub(super) history: Vec<Vec<(i64, Holding)>>,
}

impl Truth {
    /// A user's access at the end of a second of the life.
    pub fn access_of_user(&self, reference: &str, at: i64, policy: AccessPolicy) -> TrueAccess {
        TrueAccess::of(self.holdings(at).filter(|holding| holding.user.as_deref() == Some(reference)), at, policy)
    }

    /// A Stripe customer's access at the end of a second of the life.
    pub fn access_of_customer(&self, customer: &str, at: i64, policy: AccessPolicy) -> TrueAccess {
        TrueAccess::of(self.holdings(at).filter(|holding| holding.customer == customer), at, policy)
    }

    /// Each user that a subscription had at the end of any of these seconds, oldest first.
    pub fn users_of(&self, subscription: &str, seconds: RangeInclusive<i64>) -> impl Iterator<Item = &str> {
        let states = self.history.iter().find(|states| states[0].1.subscription == subscription);
        let states = states.map_or(&[][..], Vec::as_slice);
        let first = states.partition_point(|(since, _)| since <= seconds.start()).saturating_sub(1);
        let held = states[first..].iter().take_while(move |(since, _)| since <= seconds.end());
        held.filter_map(|(_, holding)| holding.user.as_deref())
    }

    fn holdings(&self, at: i64) -> impl Iterator<Item = &Holding> {
        self.history.iter().filter_map(move |states| Some(&states.iter().rfind(|(since, _)| *since <= at)?.1))
    }
}

/// A paid invoice or order.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paid {
    /// What was paid for.
    pub kind: PaidKind,
    /// The invoice's id. An order's is its PaymentIntent's, or if it was free its session's.
    pub id: String,
    /// The customer's id.
    pub customer: String,
    /// The subscription's id.
    pub subscription: Option<String>,
    /// The subscription's user when the invoice was finalised, or the order's or sent invoice's own reference.
    pub reference: Option<String>,
    /// When it was paid.
    pub at: i64,
    /// The lines' amounts less their discounts. It is negative for a net credit.
    pub total: i64,
    /// What Stripe took. The customer's balance, a partial capture or a payment outside Stripe make it differ from
    /// `total`.
    pub amount: i64,
    /// How much of that is refunded, or being refunded.
    pub amount_refunded: i64,
    /// All of the lines, also those that an event leaves out.
    pub lines: Vec<PaidLine>,
    /// What was left for the buyer to pay, in Stripe or outside it, after the customer's balance.
    pub(super) amount_due: i64,
    /// An invoice's place among all, in the order in which they were made.
    pub(super) number: usize,
    /// Whether a change to a subscription made it.
    pub(super) is_change: bool,
}

/// What a payment was for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PaidKind {
    /// An invoice that began this period of a subscription, a trial included.
    Period(Period),
    /// Any other invoice of a subscription.
    Adjustment,
    /// An invoice sent by hand.
    Invoice,
    /// A one-off purchase.
    Order,
}

/// A line of an invoice or order.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PaidLine {
    /// What it bills.
    pub kind: LineKind,
    /// The price.
    pub price: Price,
    /// The quantity, or the units used.
    pub quantity: i64,
    /// The amount before `discount`. A credit's is negative.
    pub amount: i64,
    /// What a coupon took off. A proration has it in `amount` instead.
    pub discount: i64,
    /// The time that it bills or credits.
    pub period: Period,
    pub(super) id: String,
    /// The id of the subscription's item.
    pub(super) item: Option<String>,
    /// The id of the line that this one credits.
    pub(super) credited: Option<String>,
}

/// What a line bills.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    /// A whole period, in advance.
    Period,
    /// A trial.
    Trial,
    /// The rest of a period: a proration.
    RemainingTime,
    /// A credit for the rest of a period: a proration.
    UnusedTime,
    /// Metered usage, in arrears.
    Usage,
    /// A one-off purchase.
    OneOff,
}

/// A refund or a dispute.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Returned {
    /// Which of them it is.
    pub kind: ReturnKind,
    /// Its id.
    pub id: String,
    /// The [`Paid::id`] of the payment.
    pub payment: String,
    /// The cents.
    pub amount: i64,
    /// Where the money is.
    pub status: ReturnStatus,
}

/// How money goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReturnKind {
    /// A refund. The release of money that was never captured is none, though versions before basil call it one.
    Refund,
    /// A dispute or an inquiry.
    Dispute,
}

/// How far a refund or dispute has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReturnStatus {
    /// An inquiry is open.
    Inquiry,
    /// The refund is pending, or the dispute is open.
    Pending,
    /// The refund succeeded, or the dispute was lost.
    Done,
    /// It was done, and then the refund failed or the dispute was won.
    Reversed,
    /// It ended without ever being done.
    Dropped,
}

/// A mail that the app owes a subscriber.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mail {
    /// What it says.
    pub kind: MailKind,
    /// The subscription's id.
    pub subscription: String,
    /// The subscription's user at the time.
    pub reference: Option<String>,
    /// When it fell due.
    pub at: i64,
    /// When it stopped being true, or a later attempt began. An app that hears of that first sends none.
    pub outdated_at: Option<i64>,
}

/// What a mail says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MailKind {
    /// An attempt at an invoice failed, and the buyer wasn't there to see it.
    PaymentFailed {
        /// The invoice's id.
        invoice: String,
        /// The attempt, counted from 1.
        attempt: u32,
    },
    /// The buyer must come and authenticate the payment of the invoice with this id.
    ActionRequired(String),
    /// The trial ends at this time.
    TrialEnding(i64),
    /// The subscription renews at this time.
    Renewing(i64),
}
