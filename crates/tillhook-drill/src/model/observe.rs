//! Reading the truth from the account's objects, and never from their events.

use super::access::{AccessStatus, Holding};
use super::account::StripeAccount;
use super::objects::{Invoice, InvoiceReason, InvoiceStatus, Order, SubscriptionStatus, VoidCause};
use super::step::PauseBehavior;
use super::truth::{Paid, PaidKind, ReturnKind, Returned};

impl StripeAccount {
    pub(super) fn payments(&self) -> Vec<Paid> {
        let invoices =
            self.invoices.iter().enumerate().filter_map(|(number, invoice)| self.paid_invoice(number, invoice));
        let mut payments: Vec<_> =
            invoices.chain(self.orders.iter().filter_map(|order| self.paid_order(order))).collect();
        payments.sort_by_key(|payment| payment.at);
        payments
    }

    pub(super) fn returns(&self) -> Vec<Returned> {
        let returned = |kind, id: &String, charge, amount, status| Returned {
            kind,
            id: id.clone(),
            payment: self.paid_id(charge).into(),
            amount,
            status,
        };
        let refunds = self.refunds.iter().filter(|refund| !refund.is_release);
        let refunds =
            refunds.map(|refund| returned(ReturnKind::Refund, &refund.id, refund.charge, refund.amount, refund.status));
        let disputes = self
            .disputes
            .iter()
            .map(|dispute| returned(ReturnKind::Dispute, &dispute.id, dispute.charge, dispute.amount, dispute.status));
        refunds.chain(disputes).collect()
    }

    pub(super) fn holding(&self, index: usize) -> Holding {
        let subscription = &self.subscriptions[index];
        let invoices: Vec<_> = self.invoices_of(index).map(|(_, invoice)| invoice).collect();
        let is_paid = |invoice: &Invoice| invoice.status == InvoiceStatus::Paid;
        let paid_periods = || invoices.iter().filter(|invoice| is_paid(invoice) && invoice.begins.is_some());
        let is_trial = |invoice: &Invoice| invoice.reason == InvoiceReason::Create && subscription.trial_end.is_some();

        let since_last_paid = invoices.rsplit(|invoice| is_paid(invoice)).next().unwrap_or_default();
        let failed_debit = since_last_paid.iter().find(|invoice| invoice.void_cause == Some(VoidCause::FailedDebit));
        let debit_failed_at = failed_debit.and_then(|invoice| invoice.first_failed_at);
        // A subscription that is wholly metered may have no invoice at its signup.
        let is_first_invoice = failed_debit.zip(invoices.first()).is_some_and(|(failed, first)| failed.id == first.id);
        let lapses_at = match paid_periods().next_back().map_or(is_first_invoice, |invoice| is_trial(invoice)) {
            true => debit_failed_at,
            false => failed_debit.and_then(|invoice| invoice.begins).map(|period| period.end),
        };

        let paid_period =
            paid_periods().next_back().and_then(|invoice| invoice.begins).unwrap_or(subscription.terms.period);
        let current_invoice = invoices.iter().rfind(|invoice| invoice.begins == Some(subscription.terms.period));
        let is_voided = current_invoice.is_some_and(|invoice| invoice.void_cause == Some(VoidCause::Pause));
        let items = subscription.terms.items.iter();
        Holding {
            subscription: subscription.id.clone(),
            customer: self.customers[subscription.customer].id.clone(),
            user: self.user(index),
            items: items
                .map(|item| (item.price.clone(), (!item.price.is_metered()).then_some(item.quantity)))
                .collect(),
            status: match subscription.status {
                SubscriptionStatus::Active => AccessStatus::Active,
                SubscriptionStatus::Trialing => AccessStatus::Trialing,
                SubscriptionStatus::PastDue => AccessStatus::PastDue,
                SubscriptionStatus::Paused => AccessStatus::Paused,
                _ => AccessStatus::Inactive,
            },
            has_ended: subscription.has_ended(),
            overdue_since: subscription.overdue_since.into_iter().chain(debit_failed_at).min(),
            lapses_at,
            paid_until: (subscription.pause == Some(PauseBehavior::Void)).then_some(paid_period.end),
            voided_until: is_voided.then_some(subscription.terms.period.end),
        }
    }

    fn paid_invoice(&self, number: usize, invoice: &Invoice) -> Option<Paid> {
        let kind = match (invoice.reason, invoice.begins) {
            (InvoiceReason::Order, _) => return None,
            (InvoiceReason::SentByHand, _) => PaidKind::Invoice,
            (_, Some(period)) => PaidKind::Period(period),
            (_, None) => PaidKind::Adjustment,
        };
        Some(Paid {
            at: invoice.closed_at.filter(|_| invoice.status == InvoiceStatus::Paid)?,
            kind,
            id: invoice.id.clone(),
            customer: self.customers[invoice.customer].id.clone(),
            subscription: invoice.subscription.map(|subscription| self.subscriptions[subscription].id.clone()),
            reference: invoice.reference.clone(),
            total: invoice.total(),
            amount: invoice.amount_paid,
            amount_refunded: self.charge_of(invoice.intent).map_or(0, |charge| self.amount_refunded(charge)),
            lines: invoice.lines.clone(),
            amount_due: invoice.amount_due,
            number,
            is_change: matches!(invoice.reason, InvoiceReason::Update | InvoiceReason::PendingUpdate),
        })
    }

    fn paid_order(&self, order: &Order) -> Option<Paid> {
        let charge = self.charge_of(order.intent);
        Some(Paid {
            at: order.paid_at?,
            kind: PaidKind::Order,
            id: order.id.clone(),
            customer: self.customers[order.customer].id.clone(),
            subscription: None,
            reference: Some(order.reference.clone()),
            total: order.line.amount,
            amount: charge.map_or(0, |charge| self.charges[charge].amount_captured),
            amount_refunded: charge.map_or(0, |charge| self.amount_refunded(charge)),
            lines: vec![order.line.clone()],
            amount_due: order.line.amount,
            number: 0,
            is_change: false,
        })
    }

    fn charge_of(&self, intent: Option<usize>) -> Option<usize> {
        self.intents[intent?].latest_charge
    }
}
