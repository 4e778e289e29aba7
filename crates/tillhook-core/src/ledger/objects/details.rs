//! What a person who looks into a purchase needs to know, and no view shows.

use jiff::Timestamp;

use super::{
    invoice::Invoice,
    order::IntentStatus,
    payment::{self, Payment},
    reference::Reference,
    sale, sales,
    subscription::Subscription,
};
use crate::{
    fact::AccessStatus,
    ledger::{
        Ledger,
        key::{Key, Kind, Missing},
        kinds,
        plans::Plans,
        rules::Rules,
        stored::time,
    },
};

/// A payment, whether or not it is an order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PaymentDetails {
    /// The id of its PaymentIntent, if that is known.
    pub id: String,
    /// The invoice that it pays.
    pub invoice: Option<String>,
    /// How far its PaymentIntent has come.
    pub progress: PaymentProgress,
    /// The user that it is for: one that it names, or the one who gets its plan.
    pub user: Option<String>,
    /// Whether a fact about it is being held back.
    pub holds_fact: bool,
    /// The plans that it bought.
    pub terms: Vec<PlanTerm>,
    /// Whether it paid for a plan that doesn't exist, or that can't be bought once.
    pub has_unusable_plan: bool,
}

/// How far a PaymentIntent has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaymentProgress {
    /// The buyer has yet to act, or nothing is known.
    Open,
    /// It waits for a bank or a capture.
    Awaited,
    /// Its last try failed, or it was canceled.
    Failed,
    /// The money was taken.
    Succeeded,
}

/// A plan that an order bought.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanTerm {
    /// The plan's name.
    pub plan: String,
    /// How many were bought.
    pub quantity: i64,
    /// When it begins.
    pub starts_at: Option<Timestamp>,
    /// When it runs out, if it does.
    pub ends_at: Option<Timestamp>,
    /// Whether it gives only credits.
    pub is_pack: bool,
    /// Whether a refund or a dispute has ended it.
    pub is_taken_back: bool,
}

/// An invoice's ties to the rest of the ledger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InvoiceDetails {
    /// The order whose Checkout Session made it.
    pub order: Option<String>,
    /// Whether a fact about it is being held back.
    pub holds_fact: bool,
}

/// What the rules make of one subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionDetails {
    /// When Stripe made it.
    pub began_at: Option<Timestamp>,
    /// Its standing, which takes failed payments and pauses into account.
    pub status: AccessStatus,
    /// Whether that standing grants. Under plans, only its prices that are in one do.
    pub grants: bool,
}

impl Ledger {
    /// The payment with this Checkout Session, PaymentIntent or charge.
    ///
    /// # Errors
    ///
    /// If rows have yet to be loaded.
    pub fn payment_details(&self, id: &str, rules: &Rules) -> Result<Option<PaymentDetails>, Missing> {
        let rows = self.draft();
        let id = payment::resolve(&rows, id)?;
        let Some(row) = rows.get::<Payment>(id)? else { return Ok(None) };
        let purchase = &row.record.purchase;
        let goods = sale::goods(row, rules, rules.only.get(&self.scope.source)).filter(|_| !row.derived.was_sale);
        let has_unusable_plan = goods.is_some_and(|goods| !sale::problems(id, &goods, &rules.plans).is_empty());
        let sale = row.derived.sale.as_deref();
        let signup = purchase.session.as_ref().filter(|session| session.is_signup);
        let user = sale.and_then(|sale| sale.user.as_ref()).or_else(|| signup?.client_reference.as_ref());
        let terms = sale.into_iter().flat_map(|sale| {
            sale.terms.iter().map(|term| PlanTerm {
                plan: term.plan.clone(),
                quantity: term.quantity,
                starts_at: time(Some(term.starts_at)),
                ends_at: time(term.ends_at),
                is_pack: term.is_pack,
                is_taken_back: sale.is_taken_back,
            })
        });
        Ok(Some(PaymentDetails {
            id: id.to_owned(),
            invoice: row.record.invoice.clone(),
            progress: match purchase.intent.status {
                IntentStatus::Open => PaymentProgress::Open,
                IntentStatus::Awaited => PaymentProgress::Awaited,
                IntentStatus::Declined | IntentStatus::Canceled => PaymentProgress::Failed,
                IntentStatus::Succeeded => PaymentProgress::Succeeded,
            },
            user: user.or_else(|| purchase.user(rules)).cloned(),
            holds_fact: !row.told.waits.is_empty(),
            terms: terms.collect(),
            has_unusable_plan,
        }))
    }

    /// The ties of the invoice with this id.
    ///
    /// # Errors
    ///
    /// If rows have yet to be loaded.
    pub fn invoice_details(&self, id: &str) -> Result<InvoiceDetails, Missing> {
        let rows = self.draft();
        let Some(row) = rows.get::<Invoice>(id)? else { return Ok(InvoiceDetails::default()) };
        let order = row.derived.payments.iter().find(|(_, payment)| payment.is_order);
        Ok(InvoiceDetails { order: order.map(|(id, _)| id.clone()), holds_fact: !row.told.waits.is_empty() })
    }

    /// The standing of the subscription with this id. `None` until its state is known.
    ///
    /// # Errors
    ///
    /// If rows have yet to be loaded.
    pub fn subscription_details(
        &self,
        id: &str,
        rules: &Rules,
        now: Timestamp,
    ) -> Result<Option<SubscriptionDetails>, Missing> {
        let rows = self.draft();
        let Some(row) = rows.get::<Subscription>(id)? else { return Ok(None) };
        Ok(row.record.holding(rules, now.as_second()).map(|holding| SubscriptionDetails {
            began_at: time(Some(row.record.billing.began_at).filter(|second| *second > 0)),
            status: holding.level.status(),
            grants: holding.grants,
        }))
    }

    /// The ids that a row leads to and its view doesn't name: a payment's invoice, an invoice's order, and a user's
    /// orders of plans, the latest first.
    ///
    /// # Errors
    ///
    /// If rows have yet to be loaded.
    pub fn links(&self, key: &Key) -> Result<Vec<String>, Missing> {
        let rows = self.draft();
        Ok(match key.kind {
            Kind::Order => {
                let row = rows.get::<Payment>(payment::resolve(&rows, &key.id)?)?;
                Vec::from_iter(row.and_then(|row| row.record.invoice.clone()))
            }
            Kind::Invoice => Vec::from_iter(self.invoice_details(&key.id)?.order),
            Kind::Reference => {
                let user = kinds::stored_view::<Reference>(&rows, &key.id)?.and_then(|access| access.reference);
                let Some(user) = user else { return Ok(Vec::new()) };
                let plans = Plans::default();
                let orders = sales::lay_out(&sales::user_id(&user), &rows, &plans)?;
                orders.iter().rev().map(|order| order.order.clone()).collect()
            }
            _ => Vec::new(),
        })
    }
}
