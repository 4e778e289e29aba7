//! Joins all that concerns one payment: its session, PaymentIntent, charges, refunds and disputes. Those that are
//! orders give facts.
//!
//! The row is keyed by the PaymentIntent. A session or a charge has a row of its own until its PaymentIntent is known,
//! and from then on that row is only a link.

pub(super) mod facts;
mod refunds;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
};

use self::refunds::Refunds;
pub(super) use self::refunds::Share;
use super::{
    allowance,
    capture::{Capture, Money},
    dispute::Dispute,
    invoice::{Collected, Invoice},
    order::{IntentStatus, Naming, Purchase, SessionStatus},
    sale::{self, Sale},
};
use crate::{
    fact::{Order, OrderStatus},
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        fields::Fields,
        key::{Key, Kind, Missing, keys},
        merge::Merge,
        reads::{Mode, Target},
        row::{Listing, Record, Row},
        rules::Rules,
        stored::raise,
    },
};

/// How many invoices of one payment are remembered: a page of Stripe's list.
const MAX_PARTS: usize = 100;

/// The topic of the wait for the refunds behind a total.
const REFUNDS_TOPIC: &str = "refunds";

stored! {
    struct Payment {
        /// The PaymentIntent whose row has taken over from this one.
        link as "p": Option<String>,
        pub customer as "c": Option<String>,
        pub purchase as "o": Purchase,
        pub refunds as "r": Refunds,
        /// Whether each dispute still stands against the payment, unless that is in doubt.
        pub disputes as "d": BTreeMap<String, Option<bool>>,
        pub warnings as "wa": BTreeSet<String>,
        /// The invoice that it pays. Of several, the one that its refunds and disputes name.
        pub invoice as "in": Option<String>,
        /// How much of it went to each invoice, where Stripe says.
        pub parts as "pa": BTreeMap<String, i64>,
        pub capture as "ca": Capture,
    }
}

stored! {
    struct PaymentDerived {
        pub naming as "n": Naming,
        /// The invoices whose rows show something of it.
        shown_on as "i": Vec<String>,
        /// The refunded total whose refunds have been looked for.
        checked_total as "t": i64,
        /// The second of the last total that was history, and that no refund explained.
        history_until as "h": Option<i64>,
        /// What it gives under the plans.
        pub sale as "s": Option<Box<Sale>>,
        /// Whether it ever did.
        pub was_sale as "w": bool,
        /// How many allowances it gives.
        pub allowances as "a": i64,
    }
}

impl Payment {
    /// The rows that show whose it is.
    pub fn dependents(&self) -> impl Iterator<Item = Key> {
        let refunds = keys(Kind::Refund, self.refunds.ids().map(Some));
        let disputes = keys(Kind::Dispute, self.disputes.keys().map(Some));
        refunds.chain(disputes).chain(keys(Kind::Warning, self.warnings.iter().map(Some)))
    }

    /// What became of the payment as a whole.
    fn money(&self) -> Money {
        if self.purchase.is_paid() || self.capture.part.is_some() {
            Money::Taken
        } else if self.is_canceled() {
            Money::Uncaptured
        } else if self.capture.was_authorised && self.refunds.running.1 == 0 {
            Money::Authorised
        } else {
            Money::Taken
        }
    }

    pub fn may_be_captured_in_part(&self) -> bool {
        self.purchase.is_amount_unsure() && self.capture.part.is_none()
    }

    fn is_canceled(&self) -> bool {
        self.capture.is_voided || self.purchase.intent.status == IntentStatus::Canceled
    }

    /// The refund that released what a partial capture left.
    fn release(&self) -> Option<&String> {
        let part = self.capture.part.as_ref()?;
        let releases = self.refunds.shares.iter().filter(|(_, share)| part.is_release(share.amount, share.created));
        releases.min_by_key(|(_, share)| share.created).map(|(id, _)| id)
    }

    /// What one of its refunds gives back.
    pub fn money_of(&self, refund: &str) -> Money {
        if self.release().is_some_and(|id| id == refund) { Money::Uncaptured } else { self.money() }
    }

    /// How much of the money that was taken has gone back, and how much of that the known refunds explain.
    pub fn refunded(&self) -> (i64, i64) {
        if self.money() != Money::Taken {
            return (0, 0);
        }
        let release = self.release();
        let real = self.refunds.shares.iter().filter(|(id, share)| share.undone_at.is_none() && Some(*id) != release);
        let explained = real.fold(0, |sum, (_, share)| share.amount.saturating_add(sum));
        let counted_release = self.capture.part.as_ref().filter(|part| {
            release.is_some()
                || self.refunds.running.1 > part.taken
                || self.capture.first_total.is_some_and(|(second, total)| part.is_release(total, second))
        });
        let total = self.refunds.total().saturating_sub(counted_release.map_or(0, |part| part.released()));
        (total.max(explained), explained)
    }

    pub fn is_refunded_in_full(&self) -> bool {
        let of_session = self.purchase.session.as_ref().and_then(|session| session.details.amount);
        let taken =
            self.capture.part.as_ref().map(|part| part.taken).or(of_session).or(self.purchase.intent.details.amount);
        taken.is_some_and(|taken| taken > 0 && self.refunded().0 >= taken)
    }

    /// Whether a dispute has taken the money. An inquiry doesn't.
    pub fn is_charged_back(&self, rows: &Draft) -> Result<bool, Missing> {
        for (id, _) in self.disputes.iter().filter(|(_, stands)| **stands == Some(true)) {
            let state = rows.get::<Dispute>(id)?.and_then(|row| row.record.timeline.newest());
            if !state.is_some_and(|state| state.status.as_str().starts_with("warning_")) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn note_part(&mut self, invoice: &str, amount: i64) {
        raise(self.parts.entry(invoice.to_owned()).or_default(), &amount);
        if self.parts.len() > MAX_PARTS {
            self.parts.pop_first();
        }
    }

    fn is_disputed(&self) -> bool {
        self.disputes.values().any(|stands| *stands == Some(true))
    }
}

/// Each invoice that a payment pays, with its part of an amount that goes back. Stripe doesn't say which one a refund
/// or a dispute is for, so they share it as they shared the payment.
pub(super) fn share_out<'a>(
    mut amount: i64,
    invoice: Option<&'a String>,
    parts: &'a BTreeMap<String, i64>,
) -> Vec<(&'a String, i64)> {
    if parts.len() < 2 {
        return Vec::from_iter(invoice.map(|invoice| (invoice, amount)));
    }
    let mut paid: i128 = parts.values().copied().map(i128::from).sum();
    let shares = parts.iter().map(|(invoice, part)| {
        let share = (i128::from(amount) * i128::from(*part)).checked_div(paid).unwrap_or(0) as i64;
        amount -= share;
        paid -= i128::from(*part);
        (invoice, share)
    });
    shares.collect()
}

/// Whether a refund was made before a total that the app has dealt with by other means.
pub(super) fn is_history(row: &Row<Payment>, refund: &str) -> bool {
    let made_at = row.record.refunds.shares.get(refund).map(|share| share.created);
    made_at.zip(row.derived.history_until).is_some_and(|(made_at, until)| made_at <= until)
}

/// The id of the row that stands for a PaymentIntent, a session or a charge.
///
/// A link is made only to a row that has none, so this ends. Only ids that Stripe never sends take more than one step.
pub(in crate::ledger) fn resolve<'a>(rows: &'a Draft, mut id: &'a str) -> Result<&'a str, Missing> {
    while let Some(link) = rows.get::<Payment>(id)?.and_then(|row| row.record.link.as_deref()) {
        id = link;
    }
    Ok(id)
}

/// Gives the id of a PaymentIntent's row, and makes `alias`, a session or a charge, part of it.
pub(super) fn join(merge: &mut Merge, intent: &str, alias: Option<&str>) -> Result<String, Missing> {
    let id = resolve(&merge.rows, intent)?.to_owned();
    let Some(alias) = alias.filter(|alias| *alias != id) else { return Ok(id) };
    if resolve(&merge.rows, alias)? != alias {
        return Ok(id);
    }
    let link = merge.rows.edit::<Payment>(alias)?;
    let absorbed = take(&mut link.record);
    let told = take(&mut link.told);
    link.record.link = Some(id.clone());
    merge.rows.touch(absorbed.dependents());
    let row = merge.rows.edit::<Payment>(&id)?;
    raise(&mut row.record.customer, &absorbed.customer);
    row.record.purchase.absorb(&absorbed.purchase);
    row.record.refunds.absorb(&absorbed.refunds);
    row.record.disputes.extend(absorbed.disputes);
    row.record.warnings.extend(absorbed.warnings);
    row.record.capture.absorb(&absorbed.capture);
    raise(&mut row.record.invoice, &absorbed.invoice);
    absorbed.parts.iter().for_each(|(invoice, amount)| row.record.note_part(invoice, *amount));
    row.told.facts.extend(told.facts);
    row.told.waits.extend(told.waits);
    Ok(id)
}

stored! {
    /// The payment that a refund, dispute or warning names.
    struct PaymentIds {
        pub charge as "h": Option<String>,
        pub payment_intent as "p": Option<String>,
    }
}

impl PaymentIds {
    pub fn parse(object: &Fields) -> PaymentIds {
        PaymentIds { charge: object.id("charge"), payment_intent: object.id("payment_intent") }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        keys(Kind::Order, [self.charge.as_ref(), self.payment_intent.as_ref()])
    }

    /// Adds what another snapshot names, and gives the result.
    pub fn add(&mut self, other: &PaymentIds) -> PaymentIds {
        raise(&mut self.charge, &other.charge);
        raise(&mut self.payment_intent, &other.payment_intent);
        self.clone()
    }

    /// Joins the charge to the PaymentIntent, and gives the id of the payment's row.
    pub fn join(&self, merge: &mut Merge) -> Result<Option<String>, Missing> {
        match &self.payment_intent {
            Some(intent) => join(merge, intent, self.charge.as_deref()).map(Some),
            None => Ok(self.row_id(&merge.rows)?.map(str::to_owned)),
        }
    }

    /// Notes the invoice that the payment pays.
    pub fn note_invoice(&self, merge: &mut Merge, invoice: &str) -> Result<(), Missing> {
        let Some(id) = self.join(merge)? else { return Ok(()) };
        if merge.rows.get::<Payment>(&id)?.is_none_or(|row| row.record.invoice.as_deref() < Some(invoice)) {
            merge.record::<Payment>(&id)?.invoice = Some(invoice.to_owned());
        }
        Ok(())
    }

    pub fn row<'a>(&'a self, rows: &'a Draft) -> Result<Option<&'a Row<Payment>>, Missing> {
        self.row_id(rows)?.map_or(Ok(None), |id| rows.get(id))
    }

    pub fn row_id<'a>(&'a self, rows: &'a Draft) -> Result<Option<&'a str>, Missing> {
        self.payment_intent.as_ref().or(self.charge.as_ref()).map(|id| resolve(rows, id)).transpose()
    }
}

impl Record for Payment {
    const KIND: Kind = Kind::Order;

    type Derived = PaymentDerived;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.record.customer.as_deref()
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        Some(Listing::new(status(row)?.as_str(), None))
    }

    fn scrub(&mut self, rules: &Rules) {
        self.purchase.intent.details.scrub(rules);
        if let Some(session) = &mut self.purchase.session {
            session.details.scrub(rules);
        }
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        let Purchase { session, intent, .. } = &mut row.record.purchase;
        let mut all = Vec::from(intent.details.references());
        if let Some(session) = session {
            all.extend(session.details.references());
            all.push(&mut session.client_reference);
        }
        all.extend([&mut row.derived.naming.reference, &mut row.derived.naming.user]);
        all.extend(row.derived.sale.as_mut().map(|sale| &mut sale.user));
        all
    }
}

impl Object for Payment {
    type View = Order;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        row.derived.naming = row.record.purchase.naming(cx.rules, row.record.invoice.is_some());
        if row.record.dependents().next().is_some() {
            let before = cx.rows.original(id);
            if before.is_none_or(|before| !looks_the_same(before, row) || cx.has_new_answer(before)) {
                cx.rows.touch(row.record.dependents());
            }
        }
        let is_told_by_invoice = facts::is_told_by_invoice(row, cx)?;
        show_on_invoice(id, row, is_told_by_invoice, cx)?;
        explain_total(id, row, cx);
        facts::tell(id, row, is_told_by_invoice, cx)?;
        sale::derive(id, row, cx)?;
        allowance::of_order::derive(id, row, cx)
    }

    fn view(id: &str, row: &Row<Self>, _: &Draft) -> Result<Option<Order>, Missing> {
        Ok(view(id, row))
    }
}

pub(super) fn status(row: &Row<Payment>) -> Option<OrderStatus> {
    row.record.purchase.status(&row.derived.naming)
}

/// Whether its refunds, disputes and warnings take the same from two versions of a row.
fn looks_the_same(a: &Row<Payment>, b: &Row<Payment>) -> bool {
    a.derived.naming == b.derived.naming
        && a.record.customer == b.record.customer
        && a.record.invoice == b.record.invoice
        && a.record.parts == b.record.parts
        && a.record.purchase.has_intent() == b.record.purchase.has_intent()
        && a.record.money() == b.record.money()
        && a.record.may_be_captured_in_part() == b.record.may_be_captured_in_part()
        && a.record.release() == b.record.release()
        && status(a) == status(b)
}

/// Most payments have nothing to show on their invoice, and then its row isn't loaded.
fn show_on_invoice(id: &str, row: &mut Row<Payment>, is_told_by_invoice: bool, cx: &mut Derive) -> Result<(), Missing> {
    let payment = &row.record;
    let is_order =
        payment.purchase.session.is_some() || (status(row) == Some(OrderStatus::Paid) && !is_told_by_invoice);
    let collected = Collected {
        amount_refunded: payment.refunded().0,
        disputed: payment.is_disputed(),
        is_charged_back: cx.rules.has_credits() && payment.is_charged_back(cx.rows)?,
        is_order,
    };
    let has_news = collected != Collected::default()
        || payment.dependents().next().is_some()
        || cx.is_answered(Target::SessionsOf);
    let invoices =
        if has_news { share_out(payment.refunded().0, payment.invoice.as_ref(), &payment.parts) } else { Vec::new() };
    for former in take(&mut row.derived.shown_on) {
        if invoices.iter().all(|(invoice, _)| **invoice != former) {
            cx.rows.edit::<Invoice>(&former)?.derived.payments.remove(id);
        }
    }
    cx.rows.need(keys(Kind::Invoice, invoices.iter().map(|(invoice, _)| Some(*invoice))))?;
    for (invoice, amount_refunded) in invoices {
        let collected = Collected { amount_refunded, ..collected.clone() };
        cx.rows.edit::<Invoice>(invoice)?.derived.payments.insert(id.to_owned(), collected);
        row.derived.shown_on.push(invoice.clone());
    }
    Ok(())
}

/// Gives the events of the refunds behind a total time to come. Then it asks Stripe for them, or else reports it.
fn explain_total(id: &str, row: &mut Row<Payment>, cx: &mut Derive) {
    let (total, explained) = row.record.refunded();
    let is_answered = cx.take_answer(Target::RefundsOf);
    if total == explained {
        return;
    }
    let (second, running) = row.record.refunds.running;
    if running == row.derived.checked_total {
        if is_answered {
            cx.report_unexplained_refunds();
        }
        return;
    }
    match cx.mode() {
        Mode::History | Mode::Rebuild if !cx.was_waiting(REFUNDS_TOPIC) => row.derived.history_until = Some(second),
        Mode::Background if !cx.was_waiting(REFUNDS_TOPIC) => {}
        _ if cx.wait(REFUNDS_TOPIC, cx.rules.session_wait).is_none() => return,
        _ if cx.can_read() => cx.ask(Target::RefundsOf, id),
        _ => cx.report_unexplained_refunds(),
    }
    row.derived.checked_total = running;
}

fn view(id: &str, row: &Row<Payment>) -> Option<Order> {
    let payment = &row.record;
    let naming = &row.derived.naming;
    let purchase = &payment.purchase;
    let session = purchase.session.as_ref();
    let metadata = purchase.detail(naming, |it| (!it.metadata.is_empty()).then(|| it.metadata.clone()));
    Some(Order {
        status: status(row)?,
        id: id.to_owned(),
        session: session.map(|session| session.id.clone()),
        session_complete: session.is_some_and(|session| session.status >= SessionStatus::Unpaid),
        payment_intent: session.is_none_or(|session| session.id != id).then(|| id.to_owned()),
        subscription: session.and_then(|session| session.subscription.clone()),
        customer: payment.customer.clone(),
        reference: naming.reference.clone(),
        user_reference: naming.user.clone().or_else(|| row.derived.sale.as_ref()?.user.clone()),
        email: purchase.detail(naming, |it| it.email.clone()),
        amount: payment
            .capture
            .part
            .as_ref()
            .map(|part| part.taken)
            .or_else(|| purchase.detail(naming, |it| it.amount)),
        currency: purchase.detail(naming, |it| it.currency.clone()),
        amount_refunded: payment.refunded().0,
        disputed: payment.is_disputed(),
        shipping: purchase.detail(naming, |it| it.shipping.as_deref().cloned()),
        metadata: metadata.unwrap_or_default(),
        line_items: purchase.line_items.clone(),
        error: None,
        uncertain: payment.disputes.values().any(Option::is_none),
    })
}
