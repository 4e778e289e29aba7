//! The steps, as they are typed.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::SimulationError;

const STEPS: &str = "trial, signup, renew, fail, recover, change=PLAN, seats=N, pause, resume, cancel, end, buy=PLAN, \
                     refund, dispute and wait=DAYS";

/// One step of a life. It parses from its word, such as `renew` or `change=pro`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// A subscription to this plan, or to the usual one, begins with a trial of 14 days.
    Trial(Option<String>),
    /// A subscription to this plan, or to the usual one, begins with a payment.
    Signup(Option<String>),
    /// Time passes until the next period's invoice has been tried.
    Renew,
    /// The card stops working, and time passes until the next renewal or retry has failed.
    Fail,
    /// The customer gives a working card, and pays what is open.
    Recover,
    /// The subscription moves to this plan.
    Change(String),
    /// The subscription gets this quantity.
    Seats(u32),
    /// Collection is paused, and new invoices are voided.
    Pause,
    /// Undoes a pause, or else a cancellation.
    Resume,
    /// The subscription is set to end with its period.
    Cancel,
    /// The subscription ends: when it is set to, or else now.
    End,
    /// This plan is bought once.
    Buy(String),
    /// The newest payment is refunded in full.
    Refund,
    /// The newest payment is disputed.
    Dispute,
    /// This many days pass.
    Wait(u16),
}

impl FromStr for Action {
    type Err = SimulationError;

    fn from_str(text: &str) -> Result<Self, SimulationError> {
        let invalid = |problem: &str| SimulationError::Invalid(format!("{text:?} {problem}"));
        let (word, value) = text.split_once('=').unwrap_or((text, ""));
        let value = value.trim();
        let plan = (!value.is_empty()).then(|| value.to_owned());
        let word = word.trim().to_lowercase();
        let needs_plan = || invalid(&format!("needs a plan or a price, such as {word}=pro"));
        let bare = match word.as_str() {
            "trial" => return Ok(Self::Trial(plan)),
            "signup" => return Ok(Self::Signup(plan)),
            "change" => return plan.map(Self::Change).ok_or_else(needs_plan),
            "buy" => return plan.map(Self::Buy).ok_or_else(needs_plan),
            "seats" => return value.parse().map(Self::Seats).map_err(|_| invalid("needs a number, such as seats=5")),
            "wait" => {
                let days = value.strip_suffix('d').unwrap_or(value).parse();
                let problem = format!("needs a number of days up to {}, such as wait=10d", u16::MAX);
                return days.map(Self::Wait).map_err(|_| invalid(&problem));
            }
            "renew" => Self::Renew,
            "fail" => Self::Fail,
            "recover" => Self::Recover,
            "pause" => Self::Pause,
            "resume" => Self::Resume,
            "cancel" => Self::Cancel,
            "end" => Self::End,
            "refund" => Self::Refund,
            "dispute" => Self::Dispute,
            _ => return Err(invalid(&format!("is no step; the steps are {STEPS}"))),
        };
        if value.is_empty() { Ok(bare) } else { Err(invalid(&format!("takes no value; write {word}"))) }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self {
            Self::Trial(Some(plan)) => return write!(formatter, "trial={plan}"),
            Self::Signup(Some(plan)) => return write!(formatter, "signup={plan}"),
            Self::Change(plan) => return write!(formatter, "change={plan}"),
            Self::Buy(plan) => return write!(formatter, "buy={plan}"),
            Self::Seats(quantity) => return write!(formatter, "seats={quantity}"),
            Self::Wait(days) => return write!(formatter, "wait={days}d"),
            Self::Trial(None) => "trial",
            Self::Signup(None) => "signup",
            Self::Renew => "renew",
            Self::Fail => "fail",
            Self::Recover => "recover",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Cancel => "cancel",
            Self::End => "end",
            Self::Refund => "refund",
            Self::Dispute => "dispute",
        };
        formatter.write_str(word)
    }
}
