//! The facts of an order, and what each waits for.

use std::time::Duration;

use super::{Payment, status, view};
use crate::{
    fact::{FactType, Order, OrderExpired, OrderFailed, OrderPaid, OrderPending, OrderStatus, PaymentFailed},
    ledger::{
        derive::Derive,
        hold::{Hold, READ_WAIT},
        objects::order::Purchase,
        reads::Target,
        row::Row,
    },
};

/// Records the facts that the order owes.
pub(super) fn tell(id: &str, row: &Row<Payment>, cx: &mut Derive) {
    let Some(status) = status(row) else { return };
    let purchase = &row.record.purchase;
    for failure in purchase.failures.iter().rev().filter(|failure| failure.error.is_some()) {
        if let Some(failed) = cx.owed::<PaymentFailed>(&failure.key) {
            cx.record(failed, Order { error: failure.error.clone(), ..view(id, row).unwrap_or_default() });
        }
    }
    let is_signup = purchase.session.as_ref().is_some_and(|session| session.is_signup);
    // Without a session, a declined or abandoned try at a card is not an order that anyone awaited.
    let was_placed = purchase.session.is_some() || purchase.was_awaited;
    let has_ended = cx.was_true::<OrderPaid>() || cx.was_true::<OrderFailed>() || cx.was_true::<OrderExpired>();
    match status {
        OrderStatus::Paid if !is_signup => {
            let for_capture = await_capture(id, row, cx);
            announce::<OrderPaid>(id, row, question(id, purchase), for_capture, cx);
        }
        OrderStatus::Pending if !is_signup && was_placed && !has_ended => {
            announce::<OrderPending>(id, row, None, Hold::NONE, cx)
        }
        OrderStatus::Failed if was_placed => announce::<OrderFailed>(id, row, None, Hold::NONE, cx),
        OrderStatus::Expired => announce::<OrderExpired>(id, row, None, Hold::NONE, cx),
        _ => {}
    }
}

/// What Stripe could add to the fact that the order is paid.
fn question<'a>(id: &'a str, purchase: &'a Purchase) -> Option<(Target, &'a str)> {
    match &purchase.session {
        None => Some((Target::SessionsOf, id)),
        Some(session) => purchase.line_items.is_none().then_some((Target::Session, &session.id)),
    }
}

/// Asks for the PaymentIntent, if only that can say how much was taken.
fn await_capture(id: &str, row: &Row<Payment>, cx: &Derive) -> Hold {
    let is_free = row.record.purchase.session.as_ref().is_some_and(|session| session.id == id);
    let is_awaited = row.record.may_be_captured_in_part() && !is_free && cx.awaits(Target::Intent);
    if is_awaited { Hold::reading(Target::Intent, id) } else { Hold::NONE }
}

/// Records the fact of the order's status if it is owed, once its session and the answer to `question` have had time.
fn announce<F: FactType<Object = Order>>(
    id: &str,
    row: &Row<Payment>,
    question: Option<(Target, &str)>,
    for_capture: Hold,
    cx: &mut Derive,
) {
    let Some(owed) = cx.owed::<F>("") else { return };
    let question = question.filter(|(target, _)| cx.awaits(*target));
    let for_session = if row.record.purchase.session.is_none() { cx.rules.session_wait } else { Duration::ZERO };
    let hold = if question.is_some() { for_session.max(READ_WAIT) } else { for_session };
    let is_recorded = cx.record_held(owed, for_capture.and(Hold::lasting(hold)), view(id, row).unwrap_or_default());
    if let Some((target, id)) = question.filter(|_| !is_recorded) {
        cx.ask(target, id);
    }
}
