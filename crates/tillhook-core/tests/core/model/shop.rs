//! One-off purchases, with their refunds and disputes.

use serde_json::{Value, json};

use super::{Stripe, text};

const PRICE: i64 = 2000;

impl Stripe {
    pub(super) fn shop(&mut self) {
        let awaited = self.any("payment_intent", |it| it["status"] == "processing");
        let charge = self.any("charge", |it| it["amount_refunded"] != PRICE);
        let refund = self.any("refund", |it| it["status"] != "failed");
        let dispute = self.any("dispute", |it| it["status"] != "won");
        match (self.rng.u8(..10), awaited, charge, refund, dispute) {
            (0..3, Some(intent), ..) => self.finish_debit(&intent),
            (3 | 4, _, Some(charge), ..) => self.refund(&charge),
            (5, _, Some(charge), ..) => {
                let mut dispute = self.against(&charge, "dispute", "needs_response");
                dispute["evidence_details"] = json!({"due_by": self.now + 10 * 86_400});
                let id = self.create("dp", dispute);
                self.announce("charge.dispute.created", &id, None);
                self.announce("charge.dispute.funds_withdrawn", &id, None);
            }
            (6 | 7, _, _, Some(refund), _) => self.move_refund(&refund),
            (8 | 9, .., Some(id)) => {
                let (status, kind) = match text(&self.get(&id)["status"]).as_str() {
                    "needs_response" => ("under_review", "charge.dispute.updated"),
                    "under_review" => (self.pick(&["won", "lost"]), "charge.dispute.closed"),
                    _ => ("won", "charge.dispute.closed"),
                };
                self.change(&id, json!({"status": status}), &[kind]);
            }
            _ => self.buy(),
        }
    }

    fn buy(&mut self) {
        let reference = self.id("order");
        let session = json!({"object": "checkout.session", "mode": "payment", "status": "open", "currency": "usd",
            "payment_status": "unpaid", "amount_total": PRICE, "client_reference_id": reference});
        if self.one_in(10) {
            let id = self.create("cs", session);
            let free = json!({"status": "complete", "payment_status": "no_payment_required", "amount_total": 0});
            self.change(&id, free, &["checkout.session.completed"]);
            return self.conclude(&id, "paid");
        }
        let is_bare = self.one_in(4);
        let metadata = if is_bare || self.rng.bool() { json!({"orderId": reference}) } else { json!({}) };
        let customer = self.rng.bool().then(|| self.customer.clone());
        let intent = self.create(
            "pi",
            json!({"object": "payment_intent", "status": "requires_payment_method",
            "amount": PRICE, "currency": "usd", "metadata": metadata, "customer": customer}),
        );
        self.history.truth.insert(format!("order {intent}"), json!({"reference": reference}));
        if !is_bare {
            let id = self.create("cs", session);
            self.change(&id, json!({"payment_intent": intent, "customer": customer}), &[]);
        }
        while self.one_in(4) {
            self.decline(&intent);
        }
        match self.rng.u8(..6) {
            0 => {
                self.change(&intent, json!({"status": "canceled"}), &["payment_intent.canceled"]);
                self.change_session(&intent, json!({"status": "expired"}), "expired");
                self.conclude(&intent, if is_bare { "failed" } else { "expired" });
            }
            1 | 2 if !is_bare => {
                self.change(&intent, json!({"status": "processing"}), &["payment_intent.processing"]);
                self.change_session(&intent, json!({"status": "complete"}), "completed");
                self.conclude(&intent, "pending");
            }
            _ => self.succeed(&intent, "completed"),
        }
    }

    fn conclude(&mut self, order: &str, status: &str) {
        self.history.truth.entry(format!("order {order}")).or_default()["status"] = json!(status);
        self.history.paid.extend((status == "paid").then(|| order.to_owned()));
    }

    fn change_session(&mut self, intent: &str, changes: Value, action: &str) {
        if let Some(id) = self.any("checkout.session", |it| it["payment_intent"] == intent) {
            self.change(&id, changes, &[]);
            self.announce(&format!("checkout.session.{action}"), &id, None);
        }
    }

    fn decline(&mut self, intent: &str) {
        let error = json!({"code": "card_declined", "charge": self.id("ch")});
        let changes = json!({"status": "requires_payment_method", "last_payment_error": error});
        self.change(intent, changes, &["payment_intent.payment_failed"]);
    }

    fn succeed(&mut self, intent: &str, action: &str) {
        let charge = self.create(
            "ch",
            json!({"object": "charge", "status": "succeeded", "payment_intent": intent,
            "amount": PRICE, "amount_refunded": 0, "customer": self.get(intent)["customer"]}),
        );
        self.announce("charge.succeeded", &charge, None);
        let mut changes = if self.is_basil {
            json!({"latest_charge": charge})
        } else {
            json!({"charges": {"data": [{"id": charge}]}})
        };
        (changes["status"], changes["last_payment_error"]) = (json!("succeeded"), Value::Null);
        self.change(intent, changes, &["payment_intent.succeeded"]);
        self.change_session(intent, json!({"status": "complete", "payment_status": "paid"}), action);
        self.conclude(intent, "paid");
    }

    fn finish_debit(&mut self, intent: &str) {
        if self.one_in(3) {
            self.decline(intent);
            self.change_session(intent, json!({}), "async_payment_failed");
            self.conclude(intent, "failed");
        } else {
            self.succeed(intent, "async_payment_succeeded");
        }
    }

    /// A refund or dispute, which may know only its charge.
    fn against(&mut self, charge: &str, object: &str, status: &str) -> Value {
        let intent = self.rng.bool().then(|| self.get(charge)["payment_intent"].clone());
        json!({"object": object, "status": status, "amount": PRICE / 4, "currency": "usd", "charge": charge,
            "payment_intent": intent})
    }

    fn refund(&mut self, charge: &str) {
        let status = self.pick(&["pending", "succeeded"]);
        let refund = self.against(charge, "refund", status);
        let id = self.create("re", refund);
        if self.is_basil {
            self.announce("refund.created", &id, None);
        }
        self.total_refunds(charge, &["charge.refunded"]);
    }

    fn move_refund(&mut self, id: &str) {
        let status = match text(&self.get(id)["status"]).as_str() {
            "pending" => self.pick(&["succeeded", "succeeded", "failed"]),
            "succeeded" => self.pick(&["requires_action", "failed"]),
            _ => "pending",
        };
        let kinds =
            if self.is_basil { &["charge.refund.updated", "refund.updated"][..] } else { &["charge.refund.updated"] };
        self.change(id, json!({"status": status}), kinds);
        self.total_refunds(&text(&self.get(id)["charge"]), &[]);
    }

    fn total_refunds(&mut self, charge: &str, kinds: &[&str]) {
        let refunds: Vec<_> = self.all("refund").filter(|it| it["charge"] == charge).collect();
        let standing = refunds.iter().filter(|it| it["status"] != "failed").count() as i64;
        let mut changes = json!({"amount_refunded": standing * PRICE / 4});
        if !self.is_basil {
            changes["refunds"] = json!({"data": refunds});
        }
        self.change(charge, changes, kinds);
    }

    pub(super) fn tell_shop_truth(&mut self) {
        let mut truth = std::mem::take(&mut self.history.truth);
        for charge in self.all("charge") {
            let intent = &charge["payment_intent"];
            let against = |object| self.all(object).filter(|it| it["charge"] == charge["id"]);
            let order = truth.entry(format!("order {}", text(intent))).or_default();
            order["amount_refunded"] = charge["amount_refunded"].clone();
            order["disputed"] = json!(against("dispute").any(|it| it["status"] != "won"));
            let reference = order["reference"].clone();
            for it in against("refund").chain(against("dispute")) {
                let fields = json!({"status": it["status"], "order": intent, "reference": reference});
                truth.insert(format!("{} {}", text(&it["object"]), text(&it["id"])), fields);
            }
        }
        self.history.truth = truth;
    }
}
