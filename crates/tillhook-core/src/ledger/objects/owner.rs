//! Whose a refund, a dispute or a warning is: that of its payment's order or invoice.

use std::collections::BTreeMap;

use super::{
    invoice::{self, Invoice},
    payment::{self, Payment, PaymentIds, facts::may_pay_invoice},
    subscription::SignupAge,
};
use crate::fact::{InvoiceShare, OrderPaid, TypedFact};
use crate::ledger::{
    derive::{Derive, Object},
    draft::Draft,
    hold::Hold,
    key::{Key, Kind, Missing},
    reads::Target,
    row::Row,
};

stored! {
    /// What a refund, dispute or warning shows of its payment.
    struct Owner {
        pub payment_intent as "p": Option<String>,
        pub order as "o": Option<String>,
        pub invoice as "i": Option<String>,
        /// How much went to each invoice, if the payment paid several.
        pub parts as "a": BTreeMap<String, i64>,
        pub subscription as "s": Option<String>,
        pub reference as "r": Option<String>,
        pub customer as "c": Option<String>,
    }
}

impl Owner {
    pub fn invoices(&self, amount: Option<i64>) -> Vec<InvoiceShare> {
        let shares = payment::share_out(amount.unwrap_or(0), self.invoice.as_ref(), &self.parts).into_iter();
        shares.map(|(invoice, amount)| InvoiceShare { invoice: invoice.clone(), amount }).collect()
    }
}

fn invoice_of<'a>(payment: Option<&Row<Payment>>, rows: &'a Draft) -> Result<Option<&'a Row<Invoice>>, Missing> {
    payment.and_then(|row| row.record.invoice.as_ref()).map_or(Ok(None), |id| rows.get(id))
}

impl PaymentIds {
    /// The rows that its owner is taken from.
    pub fn inputs(&self, rows: &Draft) -> Result<Vec<Key>, Missing> {
        let Some(id) = self.row_id(rows)? else { return Ok(Vec::new()) };
        let payment = rows.get::<Payment>(id)?;
        let mut inputs = vec![Key::new(Kind::Order, id)];
        inputs.extend(payment.and_then(|row| row.record.invoice.as_ref()).map(|id| Key::new(Kind::Invoice, id)));
        if let Some(invoice) = invoice_of(payment, rows)? {
            inputs.extend(Invoice::inputs(invoice, rows)?);
        }
        Ok(inputs)
    }

    pub fn owner(&self, rows: &Draft) -> Result<Owner, Missing> {
        let Some(id) = self.row_id(rows)? else { return Ok(Owner::default()) };
        let payment = rows.get::<Payment>(id)?;
        let invoice = invoice_of(payment, rows)?;
        let of_order = payment.and_then(|row| row.derived.naming.reference.as_ref());
        let has_session = payment.is_some_and(|row| row.record.purchase.session.is_some());
        let reference = match invoice {
            Some(it) if of_order.is_none() || !has_session && it.record.subscription.is_some() => {
                invoice::reference_of(it, rows)?.or(of_order)
            }
            _ => of_order,
        };
        Ok(Owner {
            payment_intent: self.is_intent(id).then(|| id.to_owned()),
            order: payment.and_then(payment::status).map(|_| id.to_owned()),
            invoice: payment.and_then(|row| row.record.invoice.clone()),
            parts: payment.map(|row| &row.record.parts).filter(|parts| parts.len() > 1).cloned().unwrap_or_default(),
            subscription: invoice.and_then(|row| row.record.subscription.clone()),
            reference: reference.cloned(),
            customer: payment.and_then(|row| row.record.customer.clone()).or_else(|| invoice?.record.customer.clone()),
        })
    }

    fn is_intent(&self, row_id: &str) -> bool {
        self.payment_intent.is_some() || self.charge.as_deref() != Some(row_id)
    }

    /// Asks for the PaymentIntent, or for a charge that is known to have none, unless that has been answered.
    pub fn await_payment(&self, cx: &Derive) -> Result<Hold, Missing> {
        let Some(id) = self.row_id(cx.rows)? else { return Ok(Hold::NONE) };
        let target = if self.is_intent(id) { Target::Intent } else { Target::Charge };
        Ok(if cx.awaits_of(cx.rows.get::<Payment>(id)?, target) { Hold::reading(target, id) } else { Hold::NONE })
    }

    /// What a fact waits for, to say whose it is.
    pub fn await_owner(&self, cx: &Derive) -> Result<Hold, Missing> {
        let Some(id) = self.row_id(cx.rows)? else { return Ok(Hold::NONE) };
        let payment = cx.rows.get::<Payment>(id)?;
        let is_sure = |row: &&Row<Payment>| !may_pay_invoice(&row.record) || row.told.was_dealt_with(OrderPaid::KIND);
        if payment.filter(is_sure).and_then(payment::status).is_some() {
            return Ok(Hold::NONE);
        }
        let invoice_id = payment.and_then(|row| row.record.invoice.as_ref());
        let invoice = invoice_of(payment, cx.rows)?;
        let known = invoice.filter(|row| !row.record.timeline.is_empty());
        if let Some(invoice) = known.filter(|row| row.record.subscription.is_some() || row.derived.reference.is_some())
        {
            return invoice::await_reference(invoice, SignupAge::MaybeRecent, cx);
        }
        if !cx.can_read() {
            return Ok(Hold::lasting(cx.rules.session_wait));
        }
        let of_payment = |target| self.is_intent(id) && cx.awaits_of(payment, target);
        let for_payment = self.await_payment(cx)?;
        Ok(match invoice_id {
            Some(id) if known.is_none() && cx.awaits_of(invoice, Target::Invoice) => Hold::reading(Target::Invoice, id),
            None if !for_payment.is_none() && !payment.is_some_and(|row| row.record.purchase.has_intent()) => {
                for_payment
            }
            _ if of_payment(Target::SessionsOf) => Hold::reading(Target::SessionsOf, id),
            None if of_payment(Target::InvoiceOf) => Hold::reading(Target::InvoiceOf, id),
            _ => Hold::NONE,
        })
    }
}
