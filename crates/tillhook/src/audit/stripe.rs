//! Reads the billing side from Stripe. Each subscription goes through a ledger of its own, so the rules are the
//! server's, and only a summary is kept.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tillhook_core::ledger::{self, Context, Kind, Ledger, Missing, Observation, Read, Rules};
use tokio::time::sleep;

use super::{
    AuditError, AuditStage, Progress,
    billing::{Billed, Billing, Held},
    monthly,
    purchases::Purchases,
    report::{Findings, Money},
    sorter::{Index, Sorter},
};
use crate::{
    Clock, Settings,
    clock::duration,
    query::Scope,
    stripe::{ApiError, Client, Request},
};

const PAGE: usize = 100;
/// With the client's backoff this is half a minute of Stripe being away, which is as long as a person should wait.
const MAX_TRIES: u32 = 7;
/// A Checkout Session is at most this many seconds older than the subscription that it starts.
const SESSION_LIFE: i64 = 86_400;

pub(super) struct StripeReader<'a> {
    client: Client,
    clock: &'a Clock,
    rules: Rules,
    scope: ledger::Scope,
    progress: Progress,
    /// How many objects have been listed.
    done: AtomicU64,
}

/// A subscription as Stripe lists it.
#[derive(Serialize, Deserialize)]
struct Listed {
    billed: Billed,
    held: Held,
    /// When its period began, if it grants. An earlier refund can't be of its latest payment.
    period_start: Option<i64>,
}

/// What the completed Checkout Sessions add.
#[derive(Default)]
struct Sessions {
    /// What the ledger reads of each signup, by its subscription. Only those that name someone are kept.
    signups: Sorter<Value>,
    /// The one-off purchases of plans, by their buyer.
    orders: Sorter<Value>,
    earliest_order: Option<i64>,
    /// Every one-off purchase, of a plan or not.
    purchases: Purchases,
}

/// What went back of a PaymentIntent.
#[derive(Default, Serialize, Deserialize)]
struct Returned {
    intent: String,
    refunded: i64,
    is_disputed: bool,
}

impl Returned {
    fn add(&mut self, more: Returned) {
        self.intent = more.intent;
        self.refunded = self.refunded.saturating_add(more.refunded);
        self.is_disputed |= more.is_disputed;
    }

    fn outcome(&self, paid: i64) -> Option<&'static str> {
        if self.is_disputed { Some("disputed") } else { (self.refunded >= paid).then_some("refunded") }
    }
}

#[derive(Default)]
struct Returns {
    by_intent: Sorter<Returned>,
    by_invoice: Sorter<String>,
}

/// What became of each invoice whose payment went back in full.
#[derive(Default)]
pub(super) struct Outcomes(Index<String>);

impl Outcomes {
    pub fn of(&mut self, subscription: &Billed) -> Result<Option<String>, AuditError> {
        let Some(invoice) = subscription.latest_invoice.as_ref().filter(|_| subscription.grants) else {
            return Ok(None);
        };
        Ok(self.0.get(invoice)?.map(|outcome| format!("its latest paid invoice {invoice} is {outcome}")))
    }
}

impl<'a> StripeReader<'a> {
    /// `None` if the source has no key.
    pub fn new(
        settings: &Settings,
        scope: &Scope,
        clock: &'a Clock,
        progress: &Progress,
    ) -> Result<Option<Self>, AuditError> {
        let scope = scope.resolve(settings)?;
        let client = settings.source_named(&scope.source).map_or(Ok(None), |source| source.client(clock));
        let client = client.map_err(|error| AuditError::Stripe { what: "Stripe".to_owned(), error })?;
        let mut settings = settings.clone();
        settings.complete_rules();
        let progress = progress.clone();
        Ok(client.map(|client| Self { client, clock, rules: settings.rules, scope, progress, done: AtomicU64::new(0) }))
    }

    /// Hands over every subscription's id, with the subscription unless it fails to match `only`.
    pub async fn each_subscription(
        &self,
        needs_sessions: bool,
        findings: &mut Findings,
        mut take: impl FnMut(&str, Option<Billed>) -> Result<(), AuditError>,
    ) -> Result<(Outcomes, Purchases), AuditError> {
        let goes_by_metadata = self.rules.only.get(&self.scope.source).is_some_and(|only| !only.metadata.is_empty());
        let Sessions { signups, purchases, .. } =
            if needs_sessions || goes_by_metadata { self.sessions(findings).await? } else { Sessions::default() };
        let mut earliest = None;
        let keep = |id: &str, listed: Option<Listed>| {
            earliest = listed.as_ref().and_then(|listed| listed.period_start).into_iter().chain(earliest).min();
            take(id, listed.map(|listed| listed.billed))
        };
        self.list_subscriptions(signups, findings, keep).await?;
        let returns = self.read_returns(earliest, findings).await?;
        Ok((Outcomes(returns.by_invoice.into_index()?), purchases))
    }

    /// One subscription as it is now, whoever's it is.
    pub async fn subscription(&self, id: &str) -> Result<Option<Billed>, AuditError> {
        let Some(read) = Read::subscription(id) else { return Ok(None) };
        let account = self.request("");
        let body = match self.patiently(id, || self.client.read(&read, &account)).await {
            Err(AuditError::Stripe { error: ApiError::NotFound(_), .. }) => return Ok(None),
            other => other?.value,
        };
        let rules = Rules { only: Default::default(), ..self.rules.clone() };
        let json = serde_json::from_slice(&body).unwrap_or_default();
        Ok(self.summarise(json, None, &rules).map(|listed| listed.billed))
    }

    /// The whole billing side.
    pub async fn billing(&self, findings: &mut Findings) -> Result<Billing, AuditError> {
        let Sessions { signups, orders, earliest_order, purchases } = self.sessions(findings).await?;
        let mut subscriptions = Sorter::default();
        // A subscription with no reference takes its customer's, which is that of the newest to have one.
        let mut references = Sorter::default();
        let mut earliest = earliest_order;
        let keep = |id: &str, listed: Option<Listed>| {
            let Some(listed) = listed else { return Ok(()) };
            let Billed { customer, reference, .. } = &listed.billed;
            earliest = earliest.into_iter().chain(listed.period_start).min();
            reference.iter().try_for_each(|reference| references.push(customer, reference))?;
            subscriptions.push(id, &listed)
        };
        self.list_subscriptions(signups, findings, keep).await?;
        let mut references = references.into_index()?;

        let returns = self.read_returns(earliest, findings).await?;
        let mut outcomes = Outcomes(returns.by_invoice.into_index()?);
        let mut returned = returns.by_intent.into_index()?;

        let mut billing = Billing::default();
        billing.purchases = purchases;
        let mut done = 0;
        let mut subscriptions = subscriptions.into_groups()?;
        while let Some(Some(listed)) = subscriptions.gather(|last, listed| *last = Some(listed))? {
            self.progress.count(AuditStage::Comparison, &mut done)?;
            let Listed { mut billed, held, .. } = listed;
            if billed.reference.is_none() {
                billed.reference = references.get(&billed.customer)?;
            }
            billed.returned = outcomes.of(&billed)?;
            billing.add_access(billed.reference.as_deref(), &billed.customer, held)?;
            billing.add_subscription(billed)?;
        }
        let mut buyers = orders.into_groups()?;
        while let Some(orders) = buyers.gather(Vec::push)? {
            self.progress.count(AuditStage::Comparison, &mut done)?;
            self.add_orders(&orders, &mut returned, &mut references, &mut billing)?;
        }
        Ok(billing)
    }

    fn request(&self, path: &str) -> Request {
        Request::new(path).in_account(self.scope.account.as_deref())
    }

    /// Tries again while Stripe is busy.
    async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        what: &str,
        call: impl Fn() -> F,
    ) -> Result<T, AuditError> {
        let mut tries = 1;
        loop {
            match call().await {
                Err(ApiError::Busy(_)) if tries < MAX_TRIES => tries += 1,
                outcome => return outcome.map_err(|error| AuditError::Stripe { what: what.to_owned(), error }),
            }
            sleep(if self.clock.is_system() { duration(self.client.held_for()) } else { Duration::ZERO }).await;
        }
    }

    /// The next page of a list, or `None` after the last.
    async fn next_page(&self, list: &mut List) -> Result<Option<Vec<Value>>, AuditError> {
        if list.has_ended {
            return Ok(None);
        }
        let List { request, cursor, .. } = &*list;
        let page = self.patiently(&request.path, || self.client.page(request, cursor.as_deref())).await?.value;
        list.has_ended = page.next.is_none();
        list.cursor = page.next;
        let count = page.entries.len() as u64;
        self.progress.report(AuditStage::Stripe, self.done.fetch_add(count, Ordering::Relaxed) + count)?;
        Ok(Some(page.entries.iter().filter_map(|entry| tillhook_core::json::parse(entry.get().as_bytes())).collect()))
    }

    async fn sessions(&self, findings: &mut Findings) -> Result<Sessions, AuditError> {
        let mut sessions = Sessions::default();
        optional(self.list_sessions(&mut sessions).await, "References given to Checkout", findings)?;
        Ok(sessions)
    }

    async fn list_sessions(&self, sessions: &mut Sessions) -> Result<(), AuditError> {
        let plans = &self.rules.plans;
        let sells_once = plans.iter().any(|plan| plan.lasts.is_some());
        let mut request = self.request("/v1/checkout/sessions").with("status", "complete");
        if sells_once {
            request = request.with("expand[]", "data.line_items").with("expand[]", "data.customer");
        }
        let mut list = List::new(request);
        while let Some(page) = self.next_page(&mut list).await? {
            for session in page {
                let has_metadata = session["metadata"].as_object().is_some_and(|metadata| !metadata.is_empty());
                let lasts = |line: &Value| {
                    let text = |name: &str| line["price"][name].as_str();
                    plans.of(text("id"), text("lookup_key"), text("product")).is_some_and(|plan| plan.lasts.is_some())
                };
                if let Some(subscription) = session["subscription"].as_str() {
                    if has_metadata || session["client_reference_id"].is_string() {
                        sessions.signups.push(subscription, &signup(&session))?;
                    }
                    continue;
                }
                self.note_purchase(&session, &mut sessions.purchases)?;
                if entries(&session["line_items"]).any(lasts) {
                    sessions.earliest_order =
                        sessions.earliest_order.into_iter().chain(session["created"].as_i64()).min();
                    let mut scratch = Scratch::new(self, &self.rules);
                    scratch.see_order(&session);
                    let buyer = [Kind::Reference, Kind::Customer].into_iter().find_map(|kind| scratch.ids(kind).pop());
                    buyer.map_or(Ok(()), |buyer| sessions.orders.push(&buyer, &session))?;
                }
            }
        }
        Ok(())
    }

    fn note_purchase(&self, session: &Value, purchases: &mut Purchases) -> Result<(), AuditError> {
        let amount = session["amount_total"].as_i64().filter(|_| session["payment_status"] == "paid");
        let paid = amount.zip(session["currency"].as_str());
        let paid = paid.map(|(amount, currency)| Money { amount, currency: currency.to_owned() });
        let mut buyers = vec![session["client_reference_id"].as_str(), id_of(&session["customer"])];
        buyers.extend(self.rules.access_reference_keys.iter().map(|key| session["metadata"][key].as_str()));
        purchases.add(session["id"].as_str().unwrap_or_default(), paid, &buyers)
    }

    /// The list of subscriptions and its first page, with as much expanded as the key may read.
    async fn first_subscriptions(&self, findings: &mut Findings) -> Result<(List, Option<Vec<Value>>), AuditError> {
        let customers = ("data.customer", "References in customers' metadata");
        let invoices = ("data.latest_invoice", "Coupons, tax and tiered prices");
        let bare = self.request("/v1/subscriptions").with("status", "all");
        let mut refusal = String::new();
        let mut choices = [vec![customers, invoices], vec![customers], vec![invoices]].into_iter();
        loop {
            let parts = choices.next().unwrap_or_default();
            let mut list = List::new(parts.iter().fold(bare.clone(), |it, (path, _)| it.with("expand[]", *path)));
            match self.next_page(&mut list).await {
                Err(AuditError::Stripe { error: error @ ApiError::Forbidden(_), .. }) if !parts.is_empty() => {
                    refusal = error.to_string();
                }
                page => {
                    let left_out = [customers, invoices].into_iter().filter(|part| !parts.contains(part));
                    findings.notes.extend(left_out.map(|(_, what)| format!("{what} are left out, as {refusal}")));
                    return Ok((list, page?));
                }
            }
        }
    }

    async fn list_subscriptions(
        &self,
        signups: Sorter<Value>,
        findings: &mut Findings,
        mut take: impl FnMut(&str, Option<Listed>) -> Result<(), AuditError>,
    ) -> Result<(), AuditError> {
        let mut signups = signups.into_index()?;
        let (mut list, mut page) = self.first_subscriptions(findings).await?;
        while let Some(subscriptions) = page {
            for subscription in subscriptions {
                let subscription = self.with_all_items(subscription).await?;
                let id = subscription["id"].as_str().unwrap_or_default().to_owned();
                take(&id, self.summarise(subscription, signups.get(&id)?, &self.rules))?;
            }
            page = self.next_page(&mut list).await?;
        }
        Ok(())
    }

    async fn with_all_items(&self, subscription: Value) -> Result<Value, AuditError> {
        let read = subscription["id"].as_str().and_then(Read::subscription);
        let Some(read) = read.filter(|_| subscription["items"]["has_more"] == true) else { return Ok(subscription) };
        let body = Bytes::from(subscription.to_string());
        let account = self.request("");
        let whole = self.patiently(read.object(), || self.client.complete(&read, &account, body.clone())).await?;
        Ok(serde_json::from_slice(&whole).unwrap_or(subscription))
    }

    /// `None` if it isn't ours.
    fn summarise(&self, mut subscription: Value, signup: Option<Value>, rules: &Rules) -> Option<Listed> {
        // The ledger gets the subscription as an event would have it.
        let invoice = subscription.as_object_mut()?.remove("latest_invoice").unwrap_or_default();
        subscription["latest_invoice"] = json!(id_of(&invoice));
        let subscription = &subscription;
        let id = subscription["id"].as_str()?;
        let mut scratch = Scratch::new(self, rules);
        scratch.see(Read::customer, &subscription["customer"]);
        if let Some(signup) = signup {
            scratch.see(Read::session, &signup);
        }
        scratch.see(Read::subscription, subscription);
        let view = scratch.ask(|ledger| ledger.subscription(id))?;
        let access = scratch.ask(|ledger| ledger.access(&view.customer))?;
        let starts = entries(&subscription["items"]).chain([subscription]);
        Some(Listed {
            billed: Billed {
                grants: access.active,
                monthly: monthly::paid(subscription, &invoice).or_else(|| monthly::listed(subscription)),
                is_free: monthly::is_free(subscription),
                latest_invoice: id_of(&invoice).map(str::to_owned),
                ..view.into()
            },
            held: Held::from(&access),
            period_start: starts.filter_map(|it| it["current_period_start"].as_i64()).min().filter(|_| access.active),
        })
    }

    async fn read_returns(&self, since: Option<i64>, findings: &mut Findings) -> Result<Returns, AuditError> {
        let mut returns = Returns::default();
        let Some(since) = since else { return Ok(returns) };
        let mut each = Sorter::default();
        optional(self.list_returns(since, &mut each).await, "Refunds and disputes", findings)?;
        let mut payments = each.into_groups()?;
        let mut may_ask = true;
        while let Some(returned) = payments.gather(Returned::add)? {
            returns.by_intent.push(&returned.intent, &returned)?;
            if may_ask {
                let asked = self.note_invoices(&returned, &mut returns.by_invoice).await;
                may_ask = asked.is_ok();
                optional(asked, "Refunds and disputes of subscriptions", findings)?;
            }
        }
        Ok(returns)
    }

    async fn list_returns(&self, since: i64, each: &mut Sorter<Returned>) -> Result<(), AuditError> {
        for path in ["/v1/refunds", "/v1/disputes"] {
            let mut list =
                List::new(self.request(path).with("created[gte]", since.saturating_sub(SESSION_LIFE).max(0)));
            while let Some(page) = self.next_page(&mut list).await? {
                for object in page {
                    let Some(intent) = object["payment_intent"].as_str() else { continue };
                    let mut returned = Returned { intent: intent.to_owned(), ..Returned::default() };
                    match object["status"].as_str() {
                        Some("succeeded") => returned.refunded = object["amount"].as_i64().unwrap_or(0),
                        Some("needs_response" | "under_review" | "lost") => returned.is_disputed = true,
                        _ => continue,
                    }
                    each.push(intent, &returned)?;
                }
            }
        }
        Ok(())
    }

    /// Finds the invoices that a payment had paid.
    async fn note_invoices(&self, returned: &Returned, outcomes: &mut Sorter<String>) -> Result<(), AuditError> {
        let request = self.request("/v1/invoice_payments").with("payment[type]", "payment_intent");
        let mut list = List::new(request.with("payment[payment_intent]", &returned.intent));
        for payment in self.next_page(&mut list).await?.unwrap_or_default() {
            let outcome = payment["amount_paid"].as_i64().and_then(|paid| returned.outcome(paid));
            if let Some((invoice, outcome)) = payment["invoice"].as_str().zip(outcome) {
                outcomes.push(invoice, &outcome.to_owned())?;
            }
        }
        Ok(())
    }

    /// One buyer's orders share a ledger, since their passes run end to end.
    fn add_orders(
        &self,
        orders: &[Value],
        returned: &mut Index<Returned>,
        references: &mut Index<String>,
        billing: &mut Billing,
    ) -> Result<(), AuditError> {
        let mut scratch = Scratch::new(self, &self.rules);
        for order in orders.iter().rev() {
            let paid = order["amount_total"].as_i64().unwrap_or(0);
            let went_back = returned.get(order["payment_intent"].as_str().unwrap_or_default())?;
            if went_back.is_none_or(|returned| returned.outcome(paid).is_none()) {
                scratch.see_order(order);
            }
        }
        let mut of_users = HashSet::new();
        for id in [scratch.ids(Kind::Reference), scratch.ids(Kind::Customer)].concat() {
            let access = scratch.ask(|ledger| ledger.access(&id)).filter(|_| !of_users.contains(&id));
            let Some(access) = access else { continue };
            let reference = access.reference.clone().or(references.get(&access.customer)?);
            billing.add_access(reference.as_deref(), &access.customer, Held::from(&access))?;
            of_users.extend(access.customers);
        }
        Ok(())
    }
}

/// Goes on without a part that the key may not read, and says so.
fn optional(outcome: Result<(), AuditError>, part: &str, findings: &mut Findings) -> Result<(), AuditError> {
    match outcome {
        Err(AuditError::Stripe { error: error @ (ApiError::Forbidden(_) | ApiError::NotFound(_)), .. }) => {
            findings.notes.push(format!("{part} are left out, as {error}"));
            Ok(())
        }
        other => other,
    }
}

/// A place in one of Stripe's lists.
struct List {
    request: Request,
    cursor: Option<String>,
    has_ended: bool,
}

impl List {
    fn new(request: Request) -> Self {
        List { request: request.with("limit", PAGE), cursor: None, has_ended: false }
    }
}

/// The id in a field that may be expanded.
fn id_of(field: &Value) -> Option<&str> {
    field.get("id").unwrap_or(field).as_str()
}

pub(super) fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list["data"].as_array().into_iter().flatten()
}

fn signup(session: &Value) -> Value {
    let kept = ["id", "mode", "status", "payment_status", "subscription", "client_reference_id", "metadata", "created"];
    let mut signup = json!({"customer": id_of(&session["customer"])});
    kept.into_iter().for_each(|name| signup[name] = session[name].clone());
    signup
}

/// A ledger with nothing stored behind it.
struct Scratch<'a> {
    ledger: Ledger,
    context: Context<'a>,
}

impl<'a> Scratch<'a> {
    fn new(reader: &StripeReader, rules: &'a Rules) -> Self {
        let now = reader.clock.now();
        let context =
            Context { rules, now, first_start: now, can_read: false, reread_always: false, quiet: true, retell: false };
        Scratch { ledger: Ledger::new(reader.scope.clone()), context }
    }

    fn see(&mut self, read: fn(&str) -> Option<Read>, object: &Value) {
        self.see_at(self.context.now.as_second(), read, object);
    }

    fn see_order(&mut self, session: &Value) {
        self.see(Read::customer, &session["customer"]);
        self.see_at(session["created"].as_i64().unwrap_or(0), Read::session, session);
    }

    fn ids(&self, kind: Kind) -> Vec<String> {
        self.ledger.changed().filter(|key| key.kind == kind).map(|key| key.id.clone()).collect()
    }

    fn see_at(&mut self, second: i64, read: fn(&str) -> Option<Read>, object: &Value) {
        let Some(read) = object["id"].as_str().and_then(read) else { return };
        let observation = Observation::reply(&read, second, object.to_string().as_bytes());
        let context = self.context;
        self.ask(|ledger| ledger.fold(&observation, &context).map(Some));
    }

    fn ask<T>(&mut self, question: impl Fn(&mut Ledger) -> Result<Option<T>, Missing>) -> Option<T> {
        loop {
            match question(&mut self.ledger) {
                Ok(answer) => return answer,
                Err(Missing(keys)) if keys.iter().all(|key| self.ledger.is_loaded(key)) => return None,
                Err(Missing(keys)) => keys.into_iter().try_for_each(|key| self.ledger.load(key, None)).ok()?,
            }
        }
    }
}
