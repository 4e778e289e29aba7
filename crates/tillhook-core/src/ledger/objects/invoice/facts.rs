//! The facts that an invoice was or wasn't paid, and what each waits for.

use super::{Invoice, await_reference};
use crate::{
    fact::{
        self, FactType, InvoicePaid, InvoiceStatus as Status, SubscriptionActionRequired, SubscriptionAdjusted,
        SubscriptionPaid, SubscriptionPaymentFailed, SubscriptionStatus,
    },
    ledger::{
        derive::{Derive, Object},
        hold::{Hold, READ_WAIT},
        key::Missing,
        objects::{
            payment::{self, Payment},
            standing::{Fate, Note, Purpose, SAME_WORK_SECONDS},
            subscription::{self, SignupAge, Subscription},
        },
        reads::Target,
        row::Row,
    },
};

/// Stripe voids the invoice of a pending update within 23 hours, so one that is open after this is no such thing.
const MAX_PENDING_SECONDS: i64 = 24 * 60 * 60;

/// Records the facts that the invoice owes.
pub(super) fn tell(id: &str, row: &Row<Invoice>, cx: &mut Derive) -> Result<(), Missing> {
    let Some(note) = row.record.note() else { return Ok(()) };
    match &row.record.subscription {
        Some(subscription) if note.fate == Fate::Paid => tell_paid(id, row, subscription, &note, cx),
        Some(subscription) => tell_failure(id, row, subscription, &note, cx),
        None if note.fate == Fate::Paid => tell_paid_alone(id, row, cx),
        None => Ok(()),
    }
}

/// Records a fact about a subscription's invoice if it is owed, once `hold` is over and it can say whose it is.
fn announce<F: FactType<Object = fact::Invoice>>(
    id: &str,
    row: &Row<Invoice>,
    occasion: &str,
    hold: Hold,
    cx: &mut Derive,
) -> Result<(), Missing> {
    let Some(owed) = cx.owed::<F>(occasion) else { return Ok(()) };
    let is_renewal = row.record.note().is_some_and(|note| note.purpose == Purpose::Renewal);
    // In a backlog, the signup's events may be right behind the renewal's.
    let is_on_time = cx.now() <= row.record.timeline.second().saturating_add(SAME_WORK_SECONDS);
    let signup = if is_renewal && is_on_time { SignupAge::Old } else { SignupAge::MaybeRecent };
    let for_reference = await_reference(row, signup, cx)?;
    let awaited = row.record.subscription.as_ref().filter(|_| !for_reference.is_none());
    let invoice = Invoice::view(id, row, cx.rows)?.unwrap_or_default();
    match (cx.record_held(owed, hold.and(for_reference), invoice), awaited) {
        (true, Some(subscription)) => subscription::stop_awaiting(cx.rows, subscription),
        _ => Ok(()),
    }
}

/// Waits a while for a subscription's own events, and asks for it if nothing is known of it since an invoice's second.
fn await_subscription(id: &str, row: Option<&Row<Subscription>>, note: &Note, cx: &Derive) -> Hold {
    // No reply can catch up with a test clock.
    let is_stale = |second: i64| second <= note.created && note.created <= cx.now();
    let is_worth_asking = row
        .is_none_or(|row| row.record.timeline.is_empty() || is_stale(row.record.timeline.second()))
        && cx.awaits_of(row, Target::Subscription);
    let read = if is_worth_asking { Hold::reading(Target::Subscription, id) } else { Hold::NONE };
    read.and(Hold::lasting(cx.rules.session_wait))
}

/// The lines that an event left out have been asked for.
fn await_lines(row: &Row<Invoice>, cx: &Derive) -> Hold {
    let is_awaited = cx.awaits(Target::Invoice) && row.record.timeline.is_uncertain();
    if is_awaited { Hold::lasting(READ_WAIT) } else { Hold::NONE }
}

fn tell_paid(id: &str, row: &Row<Invoice>, subscription: &str, note: &Note, cx: &mut Derive) -> Result<(), Missing> {
    let mut hold = await_lines(row, cx);
    let mut begins_period = note.purpose.begins_period();
    if let Some((usage_start, usage_end)) =
        row.record.bill.usage(note.created).filter(|_| note.purpose == Purpose::Renewal)
    {
        // A metered subscription's renewal looks like its last invoice, so only the subscription can tell.
        let billed = cx.rows.get::<Subscription>(subscription)?;
        let state = billed.and_then(|row| row.record.timeline.newest());
        let ends_at = state.and_then(|state| state.ends_at);
        let started_at = state.and_then(|state| state.period_start);
        let has_renewed = started_at >= Some(usage_end) && started_at > usage_start && started_at != ends_at;
        begins_period = has_renewed || ends_at.is_none_or(|end| end > usage_end.saturating_add(SAME_WORK_SECONDS));
        if !has_renewed && !state.is_some_and(|state| state.has_ended()) {
            hold = hold.and(await_subscription(subscription, billed, note, cx));
        }
    }
    // One invoice gives one of the two, even if more is learned of it later.
    if begins_period && !cx.was_dealt_with::<SubscriptionAdjusted>() {
        cx.take_over_wait::<SubscriptionAdjusted, SubscriptionPaid>();
        announce::<SubscriptionPaid>(id, row, "", hold, cx)
    } else if !begins_period && !cx.was_dealt_with::<SubscriptionPaid>() {
        cx.take_over_wait::<SubscriptionPaid, SubscriptionAdjusted>();
        announce::<SubscriptionAdjusted>(id, row, "", hold, cx)
    } else {
        Ok(())
    }
}

/// An invoice that an order made or paid is told as that order.
fn tell_paid_alone(id: &str, row: &Row<Invoice>, cx: &mut Derive) -> Result<(), Missing> {
    if row.record.is_ordered || row.derived.payments.values().any(|payment| payment.is_order) {
        return Ok(());
    }
    let Some(owed) = cx.owed::<InvoicePaid>("") else { return Ok(()) };
    let read = match &row.record.payment_intent {
        None if cx.awaits(Target::PaymentsOf) => Hold::reading(Target::PaymentsOf, id),
        Some(intent) if cx.can_read() => {
            let payment = cx.rows.get::<Payment>(payment::resolve(cx.rows, intent)?)?;
            if cx.awaits_of(payment, Target::SessionsOf) {
                Hold::reading(Target::SessionsOf, intent)
            } else {
                Hold::NONE
            }
        }
        _ => Hold::NONE,
    };
    let hold = read.and(await_lines(row, cx)).and(Hold::lasting(cx.rules.session_wait));
    let invoice = Invoice::view(id, row, cx.rows)?.unwrap_or_default();
    cx.record_held(owed, hold, invoice);
    Ok(())
}

fn tell_failure(id: &str, row: &Row<Invoice>, subscription: &str, note: &Note, cx: &mut Derive) -> Result<(), Missing> {
    let invoice = &row.record;
    let Some(state) = invoice.timeline.newest() else { return Ok(()) };
    let is_owed = state.status != Status::Void || note.fate == Fate::Bounced;
    if let Some(attempt) = invoice.failed_attempt.filter(|attempt| is_owed && *attempt >= state.attempt_count)
        && let Some(hold) = await_absence(id, invoice, subscription, note, invoice.last_failed_at, cx)?
    {
        announce::<SubscriptionPaymentFailed>(id, row, &attempt.to_string(), hold, cx)?;
    }
    if state.status == Status::Open
        && invoice.noticed_at.is_some()
        && let Some(hold) = await_absence(id, invoice, subscription, note, invoice.noticed_at, cx)?
    {
        announce::<SubscriptionActionRequired>(id, row, "", hold, cx)?;
    }
    Ok(())
}

/// What a failure waits for, to be sure that the buyer wasn't there to see it. `None` if they were, and lose nothing:
/// that is a signup that hasn't begun, or a pending update.
fn await_absence(
    id: &str,
    invoice: &Invoice,
    subscription: &str,
    note: &Note,
    failed_at: Option<i64>,
    cx: &Derive,
) -> Result<Option<Hold>, Missing> {
    let is_update = note.purpose.is_update();
    if is_update && invoice.is_pending_update {
        return Ok(None);
    }
    // An invoice that is sent to the buyer holds back neither a signup nor a change.
    if (!is_update && note.purpose != Purpose::Signup) || invoice.bill.due_at.is_some() {
        return Ok(Some(Hold::NONE));
    }
    let is_bounced = note.fate == Fate::Bounced;
    if is_update && !is_bounced && invoice.timeline.second() > note.created.saturating_add(MAX_PENDING_SECONDS) {
        return Ok(Some(Hold::NONE));
    }
    let row = cx.rows.get::<Subscription>(subscription)?;
    let for_subscription = await_subscription(subscription, row, note, cx);
    let Some((billed, state)) = row.and_then(|row| Some((&row.record, row.record.timeline.newest()?))) else {
        return Ok(Some(for_subscription));
    };
    let is_latest = state.latest_invoice.as_ref().map(|latest| latest == id);
    // The status follows the latest invoice, and says nothing of an earlier one.
    let is_overdue =
        matches!(state.status, SubscriptionStatus::PastDue | SubscriptionStatus::Unpaid) && is_latest != Some(false);
    if !is_update {
        let had_begun =
            billed.live_since.is_some_and(|since| is_bounced || is_overdue || failed_at.is_none_or(|at| since < at));
        let was_incomplete = failed_at.is_some() && billed.incomplete_at >= failed_at && !is_bounced && !is_overdue;
        return Ok(match state.status {
            SubscriptionStatus::IncompleteExpired => None,
            SubscriptionStatus::Canceled if is_bounced => Some(Hold::NONE),
            _ if had_begun && !was_incomplete => Some(Hold::NONE),
            _ => Some(Hold::UNTIL_DECIDED),
        });
    }

    // A pending update leaves no trace on the subscription once it is paid or dropped. So a state that shows none
    // counts only if the invoice was still unpaid after it, or if the failure has just made it overdue.
    let known_at = billed.timeline.second();
    let is_long_after = failed_at.is_some_and(|at| known_at > at.saturating_add(SAME_WORK_SECONDS));
    let counts = is_bounced || invoice.timeline.second() > known_at || (is_overdue && !is_long_after);
    Ok(Some(match is_latest {
        _ if !counts && known_at <= cx.now() && cx.awaits(Target::Invoice) => Hold::reading(Target::Invoice, id),
        _ if is_bounced && !note.has_taken_effect(state) => Hold::UNTIL_DECIDED,
        Some(true) if counts => Hold::NONE,
        // The failure would have made it overdue, so the invoice has been settled.
        Some(true) if is_long_after && state.status == SubscriptionStatus::Active => Hold::UNTIL_DECIDED,
        Some(false) if known_at < note.created => for_subscription.and(Hold::UNTIL_DECIDED),
        None if is_overdue => Hold::NONE,
        _ => for_subscription,
    }))
}
