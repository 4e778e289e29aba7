//! What the shop keeps of subscribers' invoices.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::Value;

use super::books::text;
use super::{Flaw, Shop};

#[derive(Default)]
pub(super) struct Lives {
    granted_invoices: HashSet<String>,
    /// By subscription.
    pub(super) grants: HashMap<String, u32>,
    /// Subscriptions that give no access, whatever their status.
    pub(super) suspended: HashSet<String>,
    /// By user.
    pub(super) subscriptions: HashMap<String, String>,
    /// The PaymentIntent of each invoice.
    pub(super) payments: HashMap<String, String>,
    /// By PaymentIntent.
    pub(super) refunded: HashMap<String, i64>,
    /// By charge, the keys under which something was taken back.
    pub(super) taken_back: HashMap<String, HashSet<String>>,
    /// The customer of each dispute.
    pub(super) disputers: HashMap<String, String>,
}

impl Shop {
    pub(super) async fn follow_life(&self, event: &Value) {
        let object = &event["data"]["object"];
        let subscription =
            object.get("subscription").unwrap_or(&object["parent"]["subscription_details"]["subscription"]);
        let subscription = text(subscription);
        let event_type = text(&event["type"]);
        if event_type == "invoice.paid"
            || (event_type == "invoice.payment_succeeded" && self.has(Flaw::GrantsOnBothEvents))
        {
            self.grant(object, &subscription).await;
        }
        let is_first = object["billing_reason"] == "subscription_create";
        let mut lives = self.lives.lock().unwrap();
        match event_type.as_str() {
            "checkout.session.completed" => {
                lives.subscriptions.insert(text(&object["client_reference_id"]), subscription);
            }
            "invoice.voided" if !self.has(if is_first { Flaw::IgnoresFailedDebits } else { Flaw::IgnoresPauses }) => {
                lives.suspended.insert(subscription);
            }
            "invoice.payment_failed" if self.has(Flaw::SuspendsOnAnyFailure) => {
                lives.suspended.insert(subscription);
            }
            "invoice.paid" if object["payment_intent"].is_string() => {
                lives.payments.insert(text(&object["id"]), text(&object["payment_intent"]));
            }
            "invoice_payment.paid" if !self.has(Flaw::IgnoresInvoicePayments) => {
                lives.payments.insert(text(&object["invoice"]), text(&object["payment"]["payment_intent"]));
            }
            "charge.refunded" => {
                lives.refunded.insert(text(&object["payment_intent"]), object["amount_refunded"].as_i64().unwrap());
            }
            _ => {}
        }
    }

    pub(super) async fn follow_money_back(&self, event: &Value) -> Result<(), StatusCode> {
        let object = &event["data"]["object"];
        let take_back = |charge: &Value, key: &Value| {
            self.lives.lock().unwrap().taken_back.entry(text(charge)).or_default().insert(text(key));
        };
        match text(&event["type"]).as_str() {
            "refund.created" => take_back(&object["charge"], &object["id"]),
            "charge.refunded" if self.has(Flaw::TakesBackOnBothEvents) => take_back(&object["id"], &event["id"]),
            "charge.refunded" if !self.has(Flaw::NeverListsRefunds) => {
                let refunds = self.ask(&format!("/v1/refunds?charge={}", text(&object["id"]))).await?;
                refunds["data"].as_array().unwrap().iter().for_each(|refund| take_back(&object["id"], &refund["id"]));
            }
            "charge.dispute.created" if !self.has(Flaw::NeverReadsCharges) => {
                let charge = self.ask(&format!("/v1/charges/{}", text(&object["charge"]))).await?;
                self.lives.lock().unwrap().disputers.insert(text(&object["id"]), text(&charge["customer"]));
            }
            _ => {}
        }
        Ok(())
    }

    async fn grant(&self, invoice: &Value, subscription: &str) {
        let has_user = self.lives.lock().unwrap().subscriptions.values().any(|known| known == subscription);
        if !has_user && self.has(Flaw::DropsInvoicesOfStrangers) {
            return;
        }
        let begins_period = ["subscription_create", "subscription_cycle"].contains(&&*text(&invoice["billing_reason"]));
        if !begins_period && !self.has(Flaw::GrantsForEveryInvoice) {
            return;
        }
        let id = text(&invoice["id"]);
        let is_first = match self.flaw {
            Flaw::NoMemory | Flaw::GrantsOnBothEvents => true,
            Flaw::CheckThenInsert => {
                let is_new = !self.lives.lock().unwrap().granted_invoices.contains(&id);
                // The time that a database takes, in which the other copies pass the check too.
                tokio::time::sleep(Duration::from_millis(200)).await;
                self.lives.lock().unwrap().granted_invoices.insert(id);
                is_new
            }
            _ => self.lives.lock().unwrap().granted_invoices.insert(id),
        };
        *self.lives.lock().unwrap().grants.entry(subscription.to_owned()).or_default() += u32::from(is_first);
    }
}
