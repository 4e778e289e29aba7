//! Where a subscription stands, given its status, its invoices, its pauses and the time. Times are in Unix seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::subscription::SubscriptionState;
use crate::{
    fact::{AccessStatus, SubscriptionStatus as Status},
    ledger::{
        rules::{PastDue, Paused, Rules},
        stored::raise,
    },
};

/// How many invoices are remembered since the last paid one. A subscription with more has been overdue for months.
const MAX_NOTES: usize = 8;

/// How many sightings of one spell are remembered. Only the first counts, and the others serve if that one's spell ended.
const MAX_SIGHTINGS: usize = 8;

/// Stripe dates the steps of one piece of its work within this many seconds.
pub(in crate::ledger) const SAME_WORK_SECONDS: i64 = 60;

/// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::ledger) enum Level {
    #[default]
    Inactive,
    Paused,
    PastDue,
    Trialing,
    Active,
}

impl Level {
    pub fn status(self) -> AccessStatus {
        match self {
            Level::Inactive => AccessStatus::Inactive,
            Level::Paused => AccessStatus::Paused,
            Level::PastDue => AccessStatus::PastDue,
            Level::Trialing => AccessStatus::Trialing,
            Level::Active => AccessStatus::Active,
        }
    }
}

/// What an invoice of a subscription is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::ledger) enum Purpose {
    #[default]
    Renewal,
    Signup,
    /// A change that begins a period, such as one of interval.
    Restart,
    /// A change within the period.
    Change,
    /// Usage that passed a threshold, or what was left when the subscription ended.
    Other,
}

impl Purpose {
    pub fn begins_period(self) -> bool {
        matches!(self, Purpose::Renewal | Purpose::Signup | Purpose::Restart)
    }

    pub fn is_update(self) -> bool {
        matches!(self, Purpose::Restart | Purpose::Change)
    }
}

/// What became of a finalised invoice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::ledger) enum Fate {
    #[default]
    Open,
    /// It is open, and Stripe has failed to charge it.
    Failed,
    Paid,
    /// Stripe voided it as its payment failed, which it does for a bank debit.
    Bounced,
    /// It was voided without an attempt, as under a pause.
    Skipped,
    /// It was voided or written off, or it belongs to a change that takes effect only once it is paid.
    Excused,
}

stored! {
    /// What access needs of one invoice.
    struct Note {
        pub created as "c": i64,
        pub purpose as "p": Purpose,
        pub fate as "f": Fate,
        /// When a payment first failed or needed the buyer.
        pub failed_at as "x": Option<i64>,
        /// When it becomes overdue, if it was sent to the buyer and is open.
        pub due_at as "e": Option<i64>,
        /// The start and the end of the period that it begins.
        pub period as "d": Option<(i64, i64)>,
        /// If it bills nothing but past usage: when that began.
        pub usage_start as "u": Option<i64>,
    }
}

/// The start and the end of the period that an invoice began, where its lines show only usage or were cut off. Of a
/// period that is over, the times are only bounds.
fn period_at(created: i64, state: &SubscriptionState) -> Option<(i64, i64)> {
    let (start, end) = state.period_start.zip(state.period_end())?;
    if created < start { Some((created, start)) } else { (created < end).then_some((start, end)) }
}

impl Note {
    fn period_in(&self, state: &SubscriptionState) -> Option<(i64, i64)> {
        self.period.or_else(|| period_at(self.created, state))
    }

    /// Whether the subscription has reached its period. That of a pending update never comes.
    pub fn has_taken_effect(&self, state: &SubscriptionState) -> bool {
        let starts = self.period.zip(state.period_start);
        !self.purpose.is_update()
            || starts.is_none_or(|((start, _), current)| current.saturating_add(SAME_WORK_SECONDS) >= start)
    }
}

stored! {
    /// When a subscription was seen in a condition, since it was last seen out of it.
    struct Spell {
        clear_at as "c": i64,
        /// The end of the period at each of those times.
        seen as "s": BTreeMap<i64, Option<i64>>,
    }
}

impl Spell {
    fn observe(&mut self, second: i64, is_in_it: bool, period_end: Option<i64>) {
        if is_in_it {
            raise(self.seen.entry(second).or_default(), &period_end);
        } else {
            raise(&mut self.clear_at, &second);
        }
        self.seen.retain(|second, _| *second >= self.clear_at);
        if let Some(&second) = self.seen.keys().nth(1).filter(|_| self.seen.len() > MAX_SIGHTINGS) {
            self.seen.remove(&second);
        }
    }
}

stored! {
    struct PaidPeriod {
        created as "c": i64,
        end as "e": Option<i64>,
        is_first as "f": bool,
    }
}

stored! {
    /// As much of a subscription's past as bears on its access.
    struct Billing {
        pub began_at as "b": i64,
        /// By invoice, from the newest paid one on.
        notes as "n": BTreeMap<String, Note>,
        /// The newest paid invoice that began a period.
        paid_period as "p": Option<PaidPeriod>,
        overdue as "o": Spell,
        pause as "z": Spell,
        /// The end of the latest period in which a pause was seen.
        last_paused_period as "e": Option<i64>,
        /// Whether it ever had the status `paused`, which follows a trial that ends with no payment method.
        was_paused as "w": bool,
    }
}

/// The result for one state.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub level: Level,
    pub grants: bool,
    pub uncertain: bool,
    /// When time alone will change it.
    pub changes_at: Option<i64>,
}

/// Remembers the first time that it was asked about and that is still to come.
struct Clock {
    now: i64,
    next: Option<i64>,
}

impl Clock {
    fn is_before(&mut self, time: i64) -> bool {
        if self.now < time {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        self.now < time
    }
}

impl Billing {
    pub fn observe(&mut self, second: i64, state: &SubscriptionState) {
        self.overdue.observe(second, matches!(state.status, Status::PastDue | Status::Unpaid), None);
        self.pause.observe(second, state.voids_invoices(), state.period_end());
        self.note_pause(state);
    }

    pub fn note_pause(&mut self, state: &SubscriptionState) {
        self.was_paused |= state.status == Status::Paused;
        raise(&mut self.last_paused_period, &state.period_end().filter(|_| state.voids_invoices()));
    }

    pub fn has_note(&self, invoice: &str, note: &Note) -> bool {
        self.notes.get(invoice) == Some(note)
    }

    pub fn add_note(&mut self, invoice: &str, note: Note) {
        if note.fate == Fate::Paid && note.purpose.begins_period() {
            let end = note.period.map(|(_, end)| end);
            let paid = PaidPeriod { created: note.created, end, is_first: note.purpose == Purpose::Signup };
            // Any other invoice comes after the signup's, even within its second.
            let order = |paid: &PaidPeriod| (paid.created, !paid.is_first, paid.end);
            self.paid_period = self.paid_period.take().into_iter().chain([paid]).max_by_key(order);
        }
        self.notes.insert(invoice.to_owned(), note);
        let paid_at = self.last_paid_at();
        let period_paid_at = self.paid_period.as_ref().map(|paid| paid.created);
        // Paying for a change doesn't buy a period that was voided.
        self.notes.retain(|_, note| {
            Some(note.created) >= paid_at || (note.fate == Fate::Skipped && Some(note.created) > period_paid_at)
        });
        if self.notes.len() <= MAX_NOTES {
            return;
        }
        // The first bounce decides when access ends, however many follow.
        let first_bounce = self.notes.values().filter(|note| note.fate == Fate::Bounced).map(|note| note.created).min();
        let oldest = self.notes.iter().min_by_key(|(_, note)| (Some(note.created) == first_bounce, note.created));
        if let Some(id) = oldest.map(|(id, _)| id.clone()) {
            self.notes.remove(&id);
        }
    }

    fn last_paid_at(&self) -> Option<i64> {
        self.notes.values().filter(|note| note.fate == Fate::Paid).map(|note| note.created).max()
    }

    /// `seen_at` is the second of `state`.
    pub(super) fn standing(&self, state: &SubscriptionState, seen_at: i64, rules: &Rules, now: i64) -> Standing {
        let mut level = match state.status {
            Status::Active => Level::Active,
            Status::Trialing => Level::Trialing,
            Status::PastDue => Level::PastDue,
            Status::Paused => return Standing { level: Level::Paused, ..Standing::default() },
            _ => return Standing::default(),
        };
        // A test clock runs ahead of ours.
        let mut clock = Clock { now: now.max(state.period_start.unwrap_or(now)), next: None };
        let bounced = self.notes.values().filter(|note| note.fate == Fate::Bounced && note.has_taken_effect(state));
        let bounced = bounced.filter(|note| !self.is_overtaken(note, state));
        let bounced = bounced.min_by_key(|note| (note.created, note.purpose != Purpose::Signup));
        if let Some(note) = bounced
            && (self.is_first_payment(note, state)
                || note.period_in(state).is_some_and(|(_, end)| !clock.is_before(end)))
        {
            return Standing::default();
        }

        let (failed_at, is_in_doubt) = match level {
            Level::PastDue => (Some(self.past_due_since(seen_at)), false),
            _ => self.newest_failure(state),
        };
        let overdue_since = failed_at.into_iter().chain(bounced.and_then(|note| note.failed_at)).min();
        let mut grants = overdue_since.is_none_or(|since| match rules.past_due {
            PastDue::Keep => true,
            PastDue::Suspend => false,
            PastDue::For(grace) => clock.is_before(since.saturating_add_unsigned(grace.as_secs())),
        });
        if overdue_since.is_some() {
            level = Level::PastDue;
        }

        let is_voided = self.voided_until(state).is_some_and(|end| clock.is_before(end));
        if is_voided || state.voids_invoices() {
            level = Level::Paused;
            grants &= rules.paused == Paused::Keep
                || (!is_voided && self.paid_until(state).is_none_or(|end| clock.is_before(end)));
        }
        Standing { level, grants, uncertain: is_in_doubt && rules.past_due != PastDue::Keep, changes_at: clock.next }
    }

    /// Whether an invoice that was paid came after this one. Only one of the same second can have left its note here.
    fn is_overtaken(&self, note: &Note, state: &SubscriptionState) -> bool {
        // The signup's comes before any other, even within its second.
        let paid = self.notes.values().filter(|other| other.fate == Fate::Paid && other.purpose != Purpose::Signup);
        let Some(paid_at) = paid.map(|other| other.created).max() else { return false };
        let latest = state.latest_invoice.as_ref().and_then(|id| self.notes.get(id));
        let has_left_period = note.period.is_some_and(|(_, end)| {
            state.period_end().is_some_and(|current| current != end) && state.period_start < Some(end)
        });
        let is_followed = has_left_period || latest.is_some_and(|latest| latest.fate == Fate::Paid);
        note.purpose == Purpose::Signup || (paid_at == note.created && is_followed)
    }

    /// Whether nothing but a trial came before the invoice.
    fn is_first_payment(&self, note: &Note, state: &SubscriptionState) -> bool {
        let follows_trial = |trial_end: i64| {
            note.period_in(state)
                .is_some_and(|(start, _)| start.abs_diff(trial_end) <= SAME_WORK_SECONDS.unsigned_abs())
                || self.paid_period.as_ref().is_some_and(|paid| paid.is_first && paid.end >= Some(trial_end))
        };
        // A subscription that is wholly metered may have no invoice until its first renewal.
        let bills_first_usage = self.paid_period.is_none()
            && note.usage_start.is_some_and(|start| start == self.began_at || self.was_paused);
        note.purpose == Purpose::Signup || bills_first_usage || state.trial_end.is_some_and(follows_trial)
    }

    /// The first failure or due date since the subscription was last in good standing, or else when it was first seen overdue.
    fn past_due_since(&self, seen_at: i64) -> i64 {
        let failures = self.notes.values().filter(|note| note.fate == Fate::Failed).filter_map(|note| note.failed_at);
        let failures = failures.chain(self.notes.values().filter_map(|note| note.due_at));
        let failures = failures.filter(|at| at.saturating_add(SAME_WORK_SECONDS) >= self.overdue.clear_at);
        failures.chain(self.overdue.seen.keys().copied()).fold(seen_at, i64::min)
    }

    /// When the newest invoice failed, which Stripe's status may be yet to show, and whether that is in doubt.
    fn newest_failure(&self, state: &SubscriptionState) -> (Option<i64>, bool) {
        let created = self.notes.values().map(|note| note.created).max();
        let newest = || self.notes.iter().filter(|(_, note)| Some(note.created) == created);
        let failure = |(id, note): (&String, &Note)| {
            // Until the subscription names a change's invoice, the change may be a pending one.
            let may_be_pending = note.purpose.is_update() && state.latest_invoice.as_ref().is_some_and(|it| it != id);
            (note.fate == Fate::Failed && !may_be_pending).then(|| note.failed_at.unwrap_or(note.created))
        };
        if let Some(named) = newest().find(|(id, _)| state.latest_invoice.as_ref() == Some(id)) {
            return (failure(named), false);
        }
        let failed_at = newest().filter_map(failure).min();
        let is_in_doubt = failed_at.is_some() && newest().any(|note| failure(note).is_none());
        (failed_at.filter(|_| !is_in_doubt), is_in_doubt)
    }

    /// The end of the newest period, if a pause voided its invoice.
    fn voided_until(&self, state: &SubscriptionState) -> Option<i64> {
        let paused_until = self.last_paused_period?;
        self.skipped_period(state).filter(|(start, _)| *start < paused_until).map(|(_, end)| end)
    }

    /// The start and the end of the newest period, if its invoice was voided without an attempt.
    fn skipped_period(&self, state: &SubscriptionState) -> Option<(i64, i64)> {
        let periods = self.notes.values().filter(|note| note.purpose.begins_period() && note.fate != Fate::Excused);
        let skipped = periods.max_by_key(|note| note.created).filter(|note| note.fate == Fate::Skipped)?;
        // A change may have begun a later period, whose invoice is still a draft.
        skipped
            .period_in(state)
            .filter(|(start, _)| state.period_start <= Some(start.saturating_add(SAME_WORK_SECONDS)))
    }

    /// The end of the newest period, if no pause is known to have voided its invoice, and yet something has.
    pub(super) fn unexplained_void(&self, state: &SubscriptionState) -> Option<i64> {
        self.skipped_period(state).filter(|_| self.voided_until(state).is_none()).map(|(_, end)| end)
    }

    /// The end of the last paid period, or else of the one in which the pause was first seen.
    fn paid_until(&self, state: &SubscriptionState) -> Option<i64> {
        let paid =
            self.paid_period.as_ref().and_then(|paid| paid.end.or_else(|| Some(period_at(paid.created, state)?.1)));
        paid.or_else(|| *self.pause.seen.values().next()?).or_else(|| state.period_end())
    }
}
