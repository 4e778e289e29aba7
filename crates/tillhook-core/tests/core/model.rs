//! A model of Stripe that plays one customer's whole history from a seed.
//!
//! It knows nothing of the ledger: it changes plain JSON objects, announces each change as Stripe would, and reports
//! what is true at the end. It needs only `serde_json` and `fastrand`, so its histories can be sent to any endpoint.

mod billing;
mod shop;

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// One customer's history.
pub struct History {
    /// Snapshot events in the order in which they happened.
    pub events: Vec<Value>,
    /// Each object as the API would give it at the end, by id. Entitlements are under `entitlements_` and the customer.
    pub objects: BTreeMap<String, Value>,
    /// What look-ups must show at the end, by kind and id, such as `order cs_1`. Each has only the fields that matter.
    pub truth: BTreeMap<String, Value>,
    /// The ids of the orders to fulfil and of the subscriptions' paid invoices, sorted.
    pub paid: Vec<String>,
    /// The second of the last event.
    pub end: i64,
}

/// Plays `actions` from the second `start`. Each falls in the same second as the last with the chance `haste`.
///
/// Ids include the seed, so histories can share a source. References are under `userId` and `orderId`.
pub fn play(seed: u64, start: i64, actions: usize, haste: f64) -> History {
    let mut rng = Rng::with_seed(seed);
    let mut stripe = Stripe {
        is_basil: rng.bool(),
        naming: [Naming::Session, Naming::Subscription, Naming::Customer][rng.usize(..3)],
        rng,
        seed,
        now: start,
        serial: 0,
        customer: format!("cus_{seed}"),
        user: format!("user_{seed}"),
        history: History { events: vec![], objects: BTreeMap::new(), truth: BTreeMap::new(), paid: vec![], end: 0 },
    };
    stripe.create_customer();
    for _ in 0..actions {
        if stripe.rng.f64() >= haste {
            stripe.now += stripe.rng.i64(1..600);
        }
        match stripe.rng.u8(..3) {
            0 => stripe.shop(),
            _ => stripe.bill(),
        }
    }
    stripe.tell_billing_truth();
    stripe.tell_shop_truth();
    stripe.history.paid.sort();
    History { end: stripe.now, ..stripe.history }
}

/// Where the merchant puts its own id for the customer.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Session,
    Subscription,
    Customer,
}

struct Stripe {
    rng: Rng,
    seed: u64,
    now: i64,
    serial: u32,
    /// Whether payloads have the shapes of 2025 and later, rather than those of 2020.
    is_basil: bool,
    naming: Naming,
    customer: String,
    user: String,
    history: History,
}

impl Stripe {
    fn id(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}_{}x{:04}", self.seed, self.serial)
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn get(&self, id: &str) -> &Value {
        &self.history.objects[id]
    }

    fn all(&self, object: &'static str) -> impl Iterator<Item = &Value> {
        self.history.objects.values().filter(move |it| it["object"] == object)
    }

    /// The id of some object of a kind that passes a test.
    fn any(&mut self, object: &'static str, test: impl Fn(&Value) -> bool) -> Option<String> {
        let ids: Vec<_> = self.all(object).filter(|it| test(it)).map(|it| text(&it["id"])).collect();
        self.rng.choice(ids)
    }

    fn create(&mut self, prefix: &str, mut object: Value) -> String {
        let id = object["id"].as_str().map_or_else(|| self.id(prefix), str::to_owned);
        (object["id"], object["created"]) = (json!(id), json!(self.now));
        self.history.objects.insert(id.clone(), object);
        id
    }

    /// Changes an object and announces it under each of `kinds`, unless nothing changed.
    fn change(&mut self, id: &str, changes: Value, kinds: &[&str]) {
        let before = self.get(id).clone();
        let mut after = before.clone();
        for (name, value) in changes.as_object().into_iter().flatten() {
            after[name] = value.clone();
        }
        if after != before {
            let previous = difference(&before, &after);
            self.history.objects.insert(id.to_owned(), after);
            for kind in kinds {
                self.announce(kind, id, kind.ends_with(".updated").then(|| previous.clone()));
            }
        }
    }

    fn announce(&mut self, kind: &str, id: &str, previous: Option<Value>) {
        let mut data = json!({"object": self.get(id)});
        if let Some(previous) = previous {
            data["previous_attributes"] = previous;
        }
        let version = if self.is_basil { "2026-09-30.endive" } else { "2020-08-27" };
        // Now and then one change gets two ids.
        for _ in 0..if self.one_in(30) { 2 } else { 1 } {
            let event = json!({"id": self.id("evt"), "object": "event", "type": kind, "created": self.now,
                "livemode": false, "api_version": version, "data": data});
            self.history.events.push(event);
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The old values of what changed: nested objects in part, lists whole.
fn difference(before: &Value, after: &Value) -> Value {
    let (Some(old), Some(new)) = (before.as_object(), after.as_object()) else { return before.clone() };
    let changed = old.keys().chain(new.keys()).filter(|name| before[name] != after[name]);
    changed.map(|name| (name.clone(), difference(&before[name], &after[name]))).collect::<Map<_, _>>().into()
}

/// Whether `actual` has all that `expected` names. Lists must be of one length.
pub fn fits(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, expected)| actual.get(name).is_some_and(|actual| fits(actual, expected)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| fits(a, b))
        }
        _ => actual == expected,
    }
}
