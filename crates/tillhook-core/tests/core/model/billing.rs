//! Subscriptions, their invoices, and the access that they give.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Naming, Stripe, text};

const MONTH: i64 = 30 * 86_400;
const UPDATED: &str = "customer.subscription.updated";

fn is_live(subscription: &Value) -> bool {
    subscription["status"] != "canceled" && subscription["status"] != "incomplete_expired"
}

fn item(subscription: &Value) -> &Value {
    &subscription["items"]["data"][0]
}

impl Stripe {
    pub(super) fn create_customer(&mut self) {
        let metadata = self.metadata(Naming::Customer);
        let id = self.create("cus", json!({"id": self.customer, "object": "customer", "metadata": metadata}));
        self.announce("customer.created", &id, None);
    }

    fn metadata(&self, place: Naming) -> Value {
        if self.naming == place { json!({"userId": self.user}) } else { json!({}) }
    }

    pub(super) fn bill(&mut self) {
        let Some(id) = self.any("subscription", is_live).filter(|_| !self.one_in(12)) else { return self.subscribe() };
        let subscription = self.get(&id).clone();
        let (plan, quantity) =
            (text(&item(&subscription)["price"]["lookup_key"]), item(&subscription)["quantity"].clone());
        let period_end = self.period_end(&subscription);
        match (text(&subscription["status"]).as_str(), self.rng.u8(..12)) {
            ("incomplete", 0..3) => self.change(&id, json!({"status": "incomplete_expired"}), &[UPDATED]),
            ("incomplete", _) | ("past_due" | "unpaid", 0..6) => self.collect(&id),
            ("past_due", 6) => self.change(&id, json!({"status": "unpaid"}), &[UPDATED]),
            ("paused", 0..6) => {
                self.change(&id, json!({"status": "active"}), &[UPDATED, "customer.subscription.resumed"])
            }
            ("active" | "trialing", 0) => {
                self.change(&id, json!({"status": "paused"}), &[UPDATED, "customer.subscription.paused"])
            }
            ("active" | "trialing", 1..4) => {
                let mut changes = self.terms(&plan, quantity, period_end + MONTH);
                changes["latest_invoice"] = json!(self.invoice(&id, "subscription_cycle", period_end + MONTH));
                self.change(&id, changes, &[UPDATED]);
                self.collect(&id);
            }
            (_, 0..8) => {
                let plan = if self.one_in(3) { self.pick(&["basic", "pro"]) } else { &plan };
                let quantity = json!(self.rng.u8(1..4));
                self.change(&id, self.terms(plan, quantity, period_end), &[UPDATED]);
            }
            (_, 8 | 9) => {
                let cancel_at = subscription["cancel_at"].is_null().then_some(period_end);
                self.change(&id, json!({"cancel_at": cancel_at}), &[UPDATED]);
            }
            (_, 10) => self.rename(),
            _ => self.change(
                &id,
                json!({"status": "canceled", "ended_at": self.now}),
                &["customer.subscription.deleted"],
            ),
        }
        self.entitle();
    }

    fn period_end(&self, subscription: &Value) -> i64 {
        let holder = if self.is_basil { item(subscription) } else { subscription };
        holder["current_period_end"].as_i64().unwrap_or_default()
    }

    fn terms(&self, plan: &str, quantity: Value, period_end: i64) -> Value {
        let price = json!({"id": format!("price_{plan}"), "product": format!("prod_{plan}"), "lookup_key": plan});
        let mut terms = json!({"quantity": quantity, "items": {"data": [{"price": price, "quantity": quantity}], "has_more": false}});
        let holder = if self.is_basil { &mut terms["items"]["data"][0] } else { &mut terms };
        holder["current_period_end"] = json!(period_end);
        terms
    }

    fn subscribe(&mut self) {
        let status = self.pick(&["incomplete", "incomplete", "active", "trialing"]);
        let mut subscription = self.terms("basic", json!(1), self.now + MONTH);
        subscription["object"] = json!("subscription");
        subscription["customer"] = json!(self.customer);
        subscription["status"] = json!(status);
        subscription["metadata"] = self.metadata(Naming::Subscription);
        let id = self.create("sub", subscription);
        let invoice = self.invoice(&id, "subscription_create", self.now + MONTH);
        self.change(&id, json!({"latest_invoice": invoice}), &["customer.subscription.created"]);
        if status != "incomplete" {
            self.pay(&invoice);
        }
        if self.naming == Naming::Session {
            let session = self.create(
                "cs",
                json!({"object": "checkout.session", "mode": "subscription",
                "status": "complete", "payment_status": "paid", "customer": self.customer, "subscription": id,
                "client_reference_id": self.user, "amount_total": 900, "currency": "usd"}),
            );
            self.announce("checkout.session.completed", &session, None);
        }
        self.entitle();
    }

    fn invoice(&mut self, subscription: &str, reason: &str, period_end: i64) -> String {
        let mut invoice = json!({"object": "invoice", "customer": self.customer, "status": "draft", "attempt_count": 0,
            "billing_reason": reason, "amount_due": 900, "currency": "usd",
            "lines": {"data": [{"period": {"start": period_end - MONTH, "end": period_end}}], "has_more": false}});
        let holder = if self.is_basil { &mut invoice["parent"]["subscription_details"] } else { &mut invoice };
        holder["subscription"] = json!(subscription);
        let id = self.create("in", invoice);
        self.announce("invoice.created", &id, None);
        self.change(&id, json!({"status": "open"}), &["invoice.finalized", "invoice.updated"]);
        id
    }

    fn attempt(&self, invoice: &str, status: &str) -> Value {
        json!({"status": status, "attempt_count": self.get(invoice)["attempt_count"].as_i64().unwrap_or_default() + 1})
    }

    fn pay(&mut self, invoice: &str) {
        self.change(invoice, self.attempt(invoice, "paid"), &["invoice.paid", "invoice.payment_succeeded"]);
        self.history.paid.push(invoice.to_owned());
        let intent = self.create(
            "pi",
            json!({"object": "payment_intent", "status": "succeeded", "amount": 900,
            "currency": "usd", "customer": self.customer}),
        );
        self.announce("payment_intent.succeeded", &intent, None);
        self.history.truth.insert(format!("order {intent}"), Value::Null);
    }

    /// Tries to collect a subscription's latest invoice, which is open.
    fn collect(&mut self, id: &str) {
        let (invoice, status) = (text(&self.get(id)["latest_invoice"]), text(&self.get(id)["status"]));
        match self.rng.u8(..8) {
            0..3 => {
                self.change(&invoice, self.attempt(&invoice, "open"), &["invoice.payment_failed", "invoice.updated"]);
                if status == "active" || status == "trialing" {
                    self.change(id, json!({"status": "past_due"}), &[UPDATED]);
                }
                return;
            }
            3 => self.change(&invoice, json!({"status": "void"}), &["invoice.voided"]),
            4 => self.change(&invoice, json!({"status": "uncollectible"}), &["invoice.marked_uncollectible"]),
            _ => self.pay(&invoice),
        }
        self.change(id, json!({"status": "active"}), &[UPDATED]);
    }

    /// The merchant gives the user another id, wherever it keeps that.
    fn rename(&mut self) {
        if self.naming == Naming::Session {
            return;
        }
        let suffix = self.pick(&["", "b", "c"]);
        self.user = format!("user_{}{suffix}", self.seed);
        let ids: Vec<_> = self.all("subscription").map(|it| text(&it["id"])).collect();
        for id in ids {
            self.change(&id, json!({"metadata": self.metadata(Naming::Subscription)}), &[UPDATED]);
        }
        self.change(
            &self.customer.clone(),
            json!({"metadata": self.metadata(Naming::Customer)}),
            &["customer.updated"],
        );
    }

    fn granted(&self, what: impl Fn(&Value) -> &Value) -> BTreeSet<String> {
        let grants = |it: &&Value| ["active", "trialing", "past_due"].iter().any(|status| it["status"] == *status);
        self.all("subscription").filter(grants).map(|it| text(what(it))).collect()
    }

    fn entitle(&mut self) {
        let id = format!("entitlements_{}", self.customer);
        let summary =
            |data: Vec<Value>| json!({"entitlements": {"data": data, "has_more": false}, "customer": self.customer});
        let features = self.granted(|it| &item(it)["price"]["lookup_key"]);
        let (none, now) = (summary(vec![]), summary(features.iter().map(|key| json!({"lookup_key": key})).collect()));
        self.history.objects.entry(id.clone()).or_insert(none);
        self.change(&id, now, &["entitlements.active_entitlement_summary.updated"]);
    }

    pub(super) fn tell_billing_truth(&mut self) {
        let mut truth = Vec::new();
        for it in self.all("subscription") {
            let items = json!([{"price": item(it)["price"]["id"], "quantity": item(it)["quantity"]}]);
            truth.push((
                "subscription",
                text(&it["id"]),
                json!({"status": it["status"], "items": items, "metadata": it["metadata"]}),
            ));
            if is_live(it) && it["cancel_at"].is_null() {
                truth.last_mut().into_iter().for_each(|last| last.2["ends_at"] = Value::Null);
            }
        }
        if !truth.is_empty() {
            let subscriptions = self.granted(|it| &it["id"]);
            let access = json!({"reference": self.user, "active": !subscriptions.is_empty(), "subscriptions": subscriptions,
                "products": self.granted(|it| &item(it)["price"]["product"]),
                "features": self.granted(|it| &item(it)["price"]["lookup_key"])});
            truth.push(("access", self.customer.clone(), access));
        }
        for it in self.all("invoice") {
            truth.push((
                "invoice",
                text(&it["id"]),
                json!({"status": it["status"], "attempt_count": it["attempt_count"]}),
            ));
        }
        self.history.truth.extend(truth.into_iter().map(|(kind, id, fields)| (format!("{kind} {id}"), fields)));
    }
}
