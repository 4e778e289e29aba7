//! Joins all that concerns one payment: its session, PaymentIntent, charges, refunds and disputes.
//!
//! The row is keyed by the PaymentIntent. A session or a charge has a row of its own until its PaymentIntent is known,
//! and from then on that row is only a link.

use std::collections::BTreeMap;

use super::{
    Kind, Listing, Missing, Read, dispute,
    fields::Fields,
    observation::keys,
    order::{self, OrderState},
    reads::Target,
    refund::{self, Refunds},
    rows::Content,
    stored::raise,
    turn::{Rows, Turn},
};
use crate::{fact::Order, ledger::Key};

stored! {
    struct PaymentRow {
        /// The PaymentIntent whose row has taken over from this one.
        link as "p": Option<String>,
        pub customer as "c": Option<String>,
        pub order as "o": OrderState,
        pub refunds as "r": Refunds,
        /// Whether each dispute still stands against the payment, unless that is in doubt.
        pub disputes as "d": BTreeMap<String, Option<bool>>,
    }
}

impl Content for PaymentRow {
    fn references(&mut self) -> Vec<&mut Option<String>> {
        let session = self.order.session.iter_mut().map(|session| &mut session.details.reference);
        session.chain([&mut self.order.intent.details.reference]).collect()
    }

    fn customer(&self, _: &str) -> Option<String> {
        self.customer.clone()
    }

    fn listing(&self) -> Option<Listing> {
        Some(Listing::new(self.order.status()?.as_str(), None))
    }

    fn wake_at(&self) -> Option<i64> {
        Some(self.order.wait.as_ref()?.until)
    }

    fn scrub(&mut self) {
        self.order.intent.details.scrub();
        self.order.session.iter_mut().for_each(|session| session.details.scrub());
    }
}

stored! {
    /// The payment that a refund, dispute or warning names.
    struct Paid {
        pub charge as "h": Option<String>,
        pub payment_intent as "p": Option<String>,
    }
}

impl Paid {
    pub fn parse(object: &Fields) -> Paid {
        Paid { charge: object.id("charge"), payment_intent: object.id("payment_intent") }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        keys(Kind::Order, [self.charge.as_ref(), self.payment_intent.as_ref()])
    }

    pub fn merge(&mut self, other: &Paid) {
        raise(&mut self.charge, &other.charge);
        raise(&mut self.payment_intent, &other.payment_intent);
    }

    pub fn open(&self, turn: &mut Turn) -> Result<Option<Payment>, Missing> {
        match (&self.payment_intent, &self.charge) {
            (Some(intent), charge) => Payment::of_intent(turn, intent, charge.as_deref()).map(Some),
            (None, Some(charge)) => Payment::of_alias(turn, charge).map(Some),
            (None, None) => Ok(None),
        }
    }
}

stored! {
    /// What a refund, dispute or warning shows of its payment.
    struct Owner {
        pub payment_intent as "p": Option<String>,
        pub order as "o": Option<String>,
        pub reference as "r": Option<String>,
        pub customer as "c": Option<String>,
    }
}

/// A payment's row while it is being changed.
pub(super) struct Payment {
    id: String,
    is_intent: bool,
    pub row: PaymentRow,
    /// What its refunds and disputes show, unless some have only just joined.
    shown: Option<Owner>,
}

impl Payment {
    fn open(rows: &Rows, id: &str, is_intent: bool) -> Result<Payment, Missing> {
        let mut payment = Payment { id: id.to_owned(), is_intent, row: rows.get(id)?, shown: None };
        payment.shown = Some(payment.owner());
        Ok(payment)
    }

    /// The payment of a PaymentIntent, to which `alias`, a session or a charge, belongs.
    pub fn of_intent(turn: &mut Turn, intent: &str, alias: Option<&str>) -> Result<Payment, Missing> {
        let intent = &resolve(&turn.rows, intent)?.to_owned();
        let mut payment = Payment::open(&turn.rows, intent, true)?;
        let Some(alias) = alias.filter(|alias| *alias != intent) else { return Ok(payment) };
        let PaymentRow { link, customer, order, refunds, disputes } = turn.rows.get(alias)?;
        if link.is_none() {
            raise(&mut payment.row.customer, &customer);
            payment.row.order.absorb(order);
            payment.row.refunds.absorb(&refunds);
            payment.row.disputes.extend(disputes);
            payment.shown = None;
            turn.rows.put(alias, PaymentRow { link: Some(intent.to_owned()), ..PaymentRow::default() })?;
        }
        Ok(payment)
    }

    /// The payment of a session or a charge that doesn't name its PaymentIntent.
    pub fn of_alias(turn: &Turn, id: &str) -> Result<Payment, Missing> {
        let key = resolve(&turn.rows, id)?;
        Payment::open(&turn.rows, key, key != id)
    }

    pub fn owner(&self) -> Owner {
        let order = &self.row.order;
        Owner {
            payment_intent: self.is_intent.then(|| self.id.clone()),
            order: order.status().map(|_| self.id.clone()),
            reference: order.detail(|it| it.reference.clone()),
            customer: self.row.customer.clone(),
        }
    }

    /// Tells the facts that are owed, passes news on to refunds and disputes, and writes the row.
    pub fn settle(mut self, turn: &mut Turn) -> Result<(), Missing> {
        order::tell(turn, &self.id, &mut self.row);
        let owner = self.owner();
        if self.shown.as_ref() != Some(&owner) {
            let (refunds, disputes) = (self.row.refunds.ids(), self.row.disputes.keys());
            let refund_keys = keys(Kind::Refund, refunds.clone().map(Some));
            turn.rows.need(refund_keys.chain(keys(Kind::Dispute, disputes.clone().map(Some))))?;
            for id in refunds {
                refund::adopt(turn, id, &owner)?;
            }
            for id in disputes {
                dispute::adopt(turn, id, &owner)?;
            }
        }
        turn.rows.put(&self.id, self.row)
    }
}

/// A link is made only to a row that has none, so this ends. Only ids that Stripe never sends take more than one step.
fn resolve<'a>(rows: &'a Rows, mut id: &'a str) -> Result<&'a str, Missing> {
    while let Some(link) = rows.peek::<PaymentRow>(id)?.and_then(|row| row.link.as_deref()) {
        id = link;
    }
    Ok(id)
}

pub(super) fn order(rows: &Rows, id: &str) -> Result<Option<Order>, Missing> {
    let id = resolve(rows, id)?;
    Ok(rows.peek(id)?.and_then(|row| order::view(id, row)))
}

fn retell(turn: &mut Turn, id: &str, change: impl FnOnce(&mut OrderState)) -> Result<(), Missing> {
    let mut row: PaymentRow = turn.rows.get(id)?;
    if row.order.wait.is_some() {
        change(&mut row.order);
        order::tell(turn, id, &mut row);
    }
    turn.rows.put(id, row)
}

pub(super) fn wake(turn: &mut Turn, id: &str) -> Result<(), Missing> {
    retell(turn, id, |_| {})
}

/// Releases a fact that is still waiting for `read`, which has nothing more to give.
pub(super) fn stop_waiting(turn: &mut Turn, read: &Read) -> Result<(), Missing> {
    let id = resolve(&turn.rows, &read.id)?.to_owned();
    // Folding the reply may have asked again for what it lacked.
    turn.effects.reads.retain(|asked| (asked.target, &asked.id) != (read.target, &read.id));
    retell(turn, &id, |order| match read.target {
        Target::SessionsOf => order.session_checked = true,
        _ => order.items_checked = true,
    })
}
