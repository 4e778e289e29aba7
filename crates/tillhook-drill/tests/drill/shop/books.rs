//! What the shop does with an event, and what its probe says.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Flaw, Shop, http_client};

#[derive(Default)]
pub(super) struct Books {
    seen: HashSet<String>,
    shipped: HashSet<String>,
    /// By session, or by PaymentIntent where that is all the shop knew.
    fulfilments: HashMap<String, u32>,
    /// Each object's state, and the second of the event that gave it.
    objects: HashMap<String, (i64, Value)>,
    /// Subscriptions whose session has arrived.
    linked: HashSet<String>,
    locks: HashMap<String, Arc<tokio::sync::Mutex<()>>>,
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Shop {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub(super) async fn work(&self, body: &str, event: &Value) -> StatusCode {
        let key = match self.flaw {
            Flaw::RemembersBodies => body.into(),
            Flaw::OneEventPerObjectAndType => format!("{} {}", event["type"], event["data"]["object"]["id"]),
            _ => text(&event["id"]),
        };
        if self.books().seen.contains(&key) && !self.has(Flaw::NoMemory) {
            return if self.has(Flaw::ConflictForDuplicates) { StatusCode::CONFLICT } else { StatusCode::NO_CONTENT };
        }
        if self.has(Flaw::MarksSeenBeforeWork) {
            self.books().seen.insert(key.clone());
        }
        if self.outage_marker().exists() {
            let is_subscription = event["data"]["object"]["object"] == "subscription";
            let swallows =
                self.has(Flaw::OkOnFailedWrite) || (is_subscription && self.has(Flaw::OkOnFailedSubscriptionWrite));
            return if swallows { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        }
        match self.apply(event).await {
            Ok(()) => self.books().seen.insert(key),
            Err(_) if self.has(Flaw::SwallowsApiErrors) => true,
            Err(status) => return status,
        };
        StatusCode::OK
    }

    async fn apply(&self, event: &Value) -> Result<(), StatusCode> {
        let object = &event["data"]["object"];
        let created = event["created"].as_i64().unwrap_or_default();
        if event["account"].is_string() && !self.has(Flaw::IgnoresAccount) {
            return Ok(());
        }
        self.follow_life(event).await;
        self.follow_money_back(event).await?;
        match (text(&event["type"]).as_str(), text(&object["object"]).as_str()) {
            ("v1.checkout.session.completed", _) if !self.has(Flaw::IgnoresThinEvents) => {
                self.fulfil(&self.ask(&text(&event["related_object"]["url"])).await?).await;
            }
            (_, "checkout.session") if object["mode"] == "subscription" => {
                self.books().linked.insert(text(&object["subscription"]));
            }
            (_, "checkout.session") if self.has(Flaw::ReadsWhatTheFakeLacks) => {
                self.ask(&format!("/v1/issuing/cards/{}", text(&object["id"]))).await?;
            }
            ("charge.refunded", _)
                if self.has(Flaw::DropsOrphanRefunds) && self.object(&text(&object["id"])).is_null() => {}
            (_, "invoice") if self.has(Flaw::IgnoresOneOffInvoices) && object["billing_reason"] == "manual" => {}
            (_, "checkout.session") if self.has(Flaw::AsksStripeAboutPayments) => {
                let path = format!("/v1/payment_intents/{}?expand[]=latest_charge", text(&object["payment_intent"]));
                let mut session = object.clone();
                let is_paid = self.ask(&path).await?["latest_charge"]["paid"] == true;
                session["payment_status"] = if is_paid { "paid" } else { "unpaid" }.into();
                self.fulfil(&session).await;
            }
            (name, "checkout.session") => {
                self.fulfil(object).await;
                let status = match name {
                    "checkout.session.async_payment_failed" => "failed",
                    _ if object["payment_status"] == "unpaid" => "pending",
                    _ => "paid",
                };
                let amount = object["amount_total"]
                    .as_i64()
                    .map(|amount| if self.has(Flaw::DividesAmounts) { amount / 100 } else { amount });
                self.keep(&object["id"], created, json!({"amount": amount}));
                let order = if object["payment_intent"].is_null() { &object["id"] } else { &object["payment_intent"] };
                self.keep(order, created, json!({"status": status}));
            }
            ("payment_intent.succeeded", _) if self.has(Flaw::ShipsOnPaymentIntentToo) => {
                *self.books().fulfilments.entry(text(&object["id"])).or_default() += 1;
            }
            ("payment_intent.payment_failed", _) => self.keep(&object["id"], created, json!({"status": "failed"})),
            ("charge.refunded", _) if self.has(Flaw::AddsUpRefunds) => {
                let before = self.object(&text(&object["id"]))["amount_refunded"].as_i64().unwrap_or_default();
                let total = before + object["amount_refunded"].as_i64().unwrap();
                self.keep(&object["id"], i64::MAX, json!({"amount_refunded": total}));
            }
            (_, "dispute") if self.has(Flaw::DisputePerCharge) => self.keep(&object["charge"], created, object.clone()),
            (_, "charge" | "dispute" | "invoice") => self.keep(&object["id"], created, object.clone()),
            (_, "subscription") if !self.has(Flaw::IgnoresSubscriptions) => self.subscription(object, created).await?,
            _ => {}
        }
        Ok(())
    }

    async fn fulfil(&self, session: &Value) {
        let is_paid = match self.flaw {
            Flaw::ShipsUnpaid => true,
            Flaw::ShipsOnlyPaid => session["payment_status"] == "paid",
            Flaw::IgnoresPurchases => false,
            _ => session["payment_status"] != "unpaid",
        };
        let is_complete = session["status"] == "complete" || self.has(Flaw::IgnoresSessionStatus);
        if !(is_paid && is_complete && (session["mode"] == "payment" || self.has(Flaw::IgnoresMode))) {
            return;
        }
        let id = text(&session["id"]);
        let is_first = match self.flaw {
            Flaw::NoMemory | Flaw::RemembersEventsOnly | Flaw::RemembersBodies => true,
            Flaw::CheckThenInsert => {
                let is_new = !self.books().shipped.contains(&id);
                // The time that a database takes, in which the other copies pass the check too.
                tokio::time::sleep(Duration::from_millis(200)).await;
                self.books().shipped.insert(id.clone());
                is_new
            }
            _ => self.books().shipped.insert(id.clone()),
        };
        *self.books().fulfilments.entry(id).or_default() += u32::from(is_first);
    }

    async fn subscription(&self, object: &Value, created: i64) -> Result<(), StatusCode> {
        let id = text(&object["id"]);
        match self.flaw {
            _ if self.books().linked.contains(&id) || object["status"] != "active" => {}
            Flaw::DropsOrphans => return Ok(()),
            Flaw::RefusesOrphansForNow => return Err(StatusCode::NOT_FOUND),
            _ => {}
        }
        let lock = self.books().locks.entry(id.clone()).or_default().clone();
        let always_reads = self.has(Flaw::AlwaysReadsWithoutLock);
        let _guard = if self.has(Flaw::ReadsWithoutLock) || always_reads { None } else { Some(lock.lock().await) };

        let is_tie = self.books().objects.get(&id).is_some_and(|(second, _)| *second == created);
        let breaks_ties = !matches!(self.flaw, Flaw::LastArrivalWins | Flaw::TiesGoToLastArrival);
        let is_cut = object["items"]["has_more"] == true && !self.has(Flaw::TrustsCutLists);
        if (is_tie && breaks_ties) || is_cut || always_reads {
            let mut current = self.ask(&format!("/v1/subscriptions/{id}")).await?;
            current["items"] = self.ask(&format!("/v1/subscription_items?subscription={id}&limit=100")).await?;
            self.books().objects.insert(id, (created, current));
        } else {
            let key = if self.has(Flaw::StatusPerCustomer) { "customer" } else { "id" };
            let known = self.object(&id);
            if self.has(Flaw::IgnoresQuantity) && known["status"] == object["status"] {
                return Ok(());
            }
            self.keep(&object[key], created, object.clone());
        }
        Ok(())
    }

    fn keep(&self, id: &Value, created: i64, object: Value) {
        let mut books = self.books();
        let is_newest = books.objects.get(&text(id)).is_none_or(|(second, _)| *second <= created);
        if is_newest || self.has(Flaw::LastArrivalWins) {
            books.objects.insert(text(id), (created, object));
        }
    }

    fn object(&self, id: &str) -> Value {
        self.books().objects.get(id).map(|(_, object)| object.clone()).unwrap_or_default()
    }

    pub(super) async fn ask(&self, path: &str) -> Result<Value, StatusCode> {
        let request =
            http_client().get(format!("{}{path}", self.stripe_api.get().unwrap())).bearer_auth("rk_test_shop");
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        Ok(response.map_err(|_| StatusCode::BAD_GATEWAY)?.json().await.unwrap())
    }

    pub(super) fn probe(&self, ids: &HashMap<String, String>) -> Value {
        let object = |name: &str| self.object(&ids[name]);
        let fulfilments = |name: &str| self.books().fulfilments.get(&ids[name]).copied().unwrap_or_default();
        let subscription = object(if self.has(Flaw::StatusPerCustomer) { "customer" } else { "subscription" });
        let status = &subscription["status"];
        let items = &subscription["items"]["data"];
        let captured = object("charge")["amount_captured"].as_i64().filter(|_| !self.has(Flaw::TrustsTheSessionsTotal));
        let lives = self.lives.lock().unwrap();
        let has_access = |id: &str, status: &Value| status == "active" && !lives.suspended.contains(id);
        let mut answer = json!({
            "credit_grants": lives.grants.get(&ids["subscription"]),
            "user_access": lives.subscriptions.get(&ids["user"]).map(|id| has_access(id, &self.object(id)["status"])),
            "invoice_refunded": lives.payments.get(&ids["invoice"]).and_then(|intent| lives.refunded.get(intent)),
            "refunds": lives.taken_back.get(&ids["charge"]).map(HashSet::len),
            "dispute_customer": lives.disputers.get(&ids["dispute"]),
            "fulfilments": fulfilments("session") + fulfilments("payment_intent"),
            "order_status": object("payment_intent")["status"],
            "amount": captured.or(object("session")["amount"].as_i64()),
            "amount_refunded": object("charge")["amount_refunded"],
            "dispute_status": object(if self.has(Flaw::DisputePerCharge) { "charge" } else { "dispute" })["status"],
            "subscription_status": status,
            "quantity": items[0]["quantity"],
            "items": items.as_array().map(Vec::len),
            "ends_at": if self.has(Flaw::IgnoresCancelAt) { &Value::Null } else { &subscription["cancel_at"] },
            "access": if self.has(Flaw::AccessUnlessCanceled) { status != "canceled" } else { has_access(&ids["subscription"], status) },
            "invoice_status": object("invoice")["status"],
        });
        for field in ids.get("without").into_iter().flat_map(|fields| fields.split(',')) {
            answer.as_object_mut().unwrap().remove(field);
        }
        answer
    }
}
