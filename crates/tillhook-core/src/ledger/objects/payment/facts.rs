//! The facts of an order, and what each waits for.

use super::{Payment, status, view};
use crate::{
    fact::{
        FactType, InvoicePaid, Order, OrderExpired, OrderFailed, OrderPaid, OrderPending, OrderStatus, PaymentFailed,
        TypedFact,
    },
    ledger::{
        derive::Derive,
        hold::{Hold, READ_WAIT},
        key::Missing,
        objects::{invoice::Invoice, order::Purchase, sale},
        reads::Target,
        row::Row,
    },
};

/// The invoice of a payment that only its metadata makes an order.
fn invoice_of(row: &Row<Payment>) -> Option<&String> {
    row.record.invoice.as_ref().filter(|_| row.record.purchase.session.is_none() && row.derived.naming.names_order)
}

/// Whether it may yet prove to pay an invoice, and so be no order. Every invoice has a customer.
pub(in crate::ledger) fn may_pay_invoice(payment: &Payment) -> bool {
    payment.purchase.session.is_none() && payment.customer.is_some()
}

/// Whether an invoice's fact says that the money has come, so that the order's must not say it too. That is so for a
/// subscription's invoice, for several invoices, and for one that was told before the order was known.
pub(super) fn is_told_by_invoice(row: &Row<Payment>, cx: &Derive) -> Result<bool, Missing> {
    let Some(invoice) = invoice_of(row).filter(|_| !cx.was_dealt_with::<OrderPaid>()) else { return Ok(false) };
    let tells = |it: &Row<Invoice>| it.record.subscription.is_some() || it.told.was_dealt_with(InvoicePaid::KIND);
    Ok(row.record.parts.len() > 1 || cx.rows.get::<Invoice>(invoice)?.is_some_and(tells))
}

/// Records the facts that the order owes.
pub(super) fn tell(id: &str, row: &Row<Payment>, is_told_by_invoice: bool, cx: &mut Derive) -> Result<(), Missing> {
    let Some(status) = status(row) else { return Ok(()) };
    let purchase = &row.record.purchase;
    for failure in purchase.failures.iter().rev().filter(|failure| failure.error.is_some() && !is_told_by_invoice) {
        if let Some(failed) = cx.owed::<PaymentFailed>(&failure.key) {
            cx.record(failed, Order { error: failure.error.clone(), ..view(id, row).unwrap_or_default() });
        }
    }
    let is_invoiced = is_told_by_invoice || purchase.session.as_ref().is_some_and(|session| session.is_signup);
    // Without a session, a declined or abandoned try at a card is not an order that anyone awaited.
    let was_placed = purchase.session.is_some() || purchase.was_awaited;
    let has_ended = cx.was_true::<OrderPaid>() || cx.was_true::<OrderFailed>() || cx.was_true::<OrderExpired>();
    match status {
        OrderStatus::Paid if !is_invoiced => tell_paid(id, row, cx),
        OrderStatus::Pending if !is_invoiced && was_placed && !has_ended => announce::<OrderPending>(id, row, cx),
        OrderStatus::Failed if was_placed && !is_told_by_invoice => announce::<OrderFailed>(id, row, cx),
        OrderStatus::Expired => announce::<OrderExpired>(id, row, cx),
        _ => Ok(()),
    }
}

/// It also waits for what was bought, for how much was taken, for its invoice, and for the user of its plan.
fn tell_paid(id: &str, row: &Row<Payment>, cx: &mut Derive) -> Result<(), Missing> {
    let Some(owed) = cx.owed::<OrderPaid>("") else { return Ok(()) };
    let question = question(id, &row.record.purchase).filter(|(target, _)| cx.awaits(*target));
    // A session would spare the question of its invoice.
    let for_answer = if question.is_some() { Hold::lasting(READ_WAIT) } else { await_invoice(id, row, cx)? };
    let (user_reference, for_user) = sale::await_user(row, cx)?;
    let hold = await_capture(id, row, cx).and(for_answer).and(for_user).and(await_session(row, cx));
    let is_recorded = cx.record_held(owed, hold, Order { user_reference, ..view(id, row).unwrap_or_default() });
    if let Some((target, id)) = question.filter(|_| !is_recorded) {
        cx.ask(target, id);
    }
    Ok(())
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

/// Asks for the invoice that it pays, which may be a subscription's.
fn await_invoice(id: &str, row: &Row<Payment>, cx: &Derive) -> Result<Hold, Missing> {
    let Some(id) = invoice_of(row) else {
        let is_awaited = may_pay_invoice(&row.record) && cx.awaits(Target::InvoiceOf);
        return Ok(if is_awaited { Hold::reading(Target::InvoiceOf, id) } else { Hold::NONE });
    };
    let invoice = cx.rows.get::<Invoice>(id)?;
    let is_awaited = invoice.is_none_or(|it| it.record.timeline.is_empty()) && cx.awaits_of(invoice, Target::Invoice);
    Ok(if is_awaited { Hold::reading(Target::Invoice, id) } else { Hold::NONE })
}

fn await_session(row: &Row<Payment>, cx: &Derive) -> Hold {
    if row.record.purchase.session.is_none() { Hold::lasting(cx.rules.session_wait) } else { Hold::NONE }
}

/// Records the fact of the order's status if it is owed, once its session and its invoice have had time.
fn announce<F: FactType<Object = Order>>(id: &str, row: &Row<Payment>, cx: &mut Derive) -> Result<(), Missing> {
    if let Some(owed) = cx.owed::<F>("") {
        let hold = await_session(row, cx).and(await_invoice(id, row, cx)?);
        cx.record_held(owed, hold, view(id, row).unwrap_or_default());
    }
    Ok(())
}
