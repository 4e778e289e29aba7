//! Allowances: what appears, for whom, and what changes it.

mod changes;
mod orders;
mod periods;
mod rules;
mod unbacked;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::{Value, json};
use tillhook_core::ledger::{CreditsEvery, Kind, Lasts, Plan, Plans, Rules};

use crate::{
    events::{DAY, Event, T, invoice, sub, with},
    world::World,
};

/// The seconds from the tables' first moment to a number of months later.
fn month(months: i64) -> i64 {
    let start = Timestamp::from_second(T).expect("a time").to_zoned_datetime(TimeZone::UTC);
    start.saturating_add(months.months()).timestamp().as_second() - T
}

/// Halfway through the first month, which has 31 days.
const HALF: i64 = 31 * DAY / 2;

fn plans_with(pro: i64) -> Plans {
    let plan = |name: &str| Plan::new(name).products([format!("prod_{name}")]);
    Plans::new([
        plan("bare"),
        plan("lite").credits(100),
        plan("pro").credits(pro).trial_credits(50),
        plan("bulk").credits(12_000).credits_every(CreditsEvery::Period),
        Plan::new("keyed").prices(["keyed_monthly"]).credits(300),
        plan("pack").credits(5000),
        plan("pass").credits(70).lasts(Lasts::For(std::time::Duration::from_secs(30 * 86_400))),
        plan("life").credits(900).lasts(Lasts::Forever),
    ])
    .expect("sound plans")
}

/// A ledger with the plans, at a time.
fn world(at: i64) -> World {
    let mut world = World { rules: Rules { plans: plans_with(1000), ..Rules::default() }, ..World::new() };
    world.pass(at);
    world
}

/// An event of the user `u1`'s subscription, with one item in a period.
fn state(action: &str, at: i64, (plan, quantity): (&str, i64), period: (i64, i64), changes: Value) -> Event {
    let key = (plan == "keyed").then_some("keyed_monthly");
    let item = json!({"price": {"id": format!("price_{plan}"), "product": format!("prod_{plan}"), "lookup_key": key},
        "quantity": quantity, "current_period_start": T + period.0, "current_period_end": T + period.1});
    sub(action, at, with(json!({"created": T, "items": {"data": [item]}, "metadata": {"userId": "u1"}}), changes))
}

fn created(plan: &str, end: i64) -> Event {
    state("created", 0, (plan, 1), (0, end), json!({}))
}

/// A line for a whole period.
fn line((plan, quantity): (&str, i64), period: (i64, i64)) -> Value {
    json!({"amount": 1000, "quantity": quantity, "period": {"start": T + period.0, "end": T + period.1},
        "pricing": {"price_details": {"price": format!("price_{plan}"), "product": format!("prod_{plan}")}}})
}

fn debit(item: (&str, i64), period: (i64, i64)) -> Value {
    with(line(item, period), json!({"proration": true}))
}

fn credit(item: (&str, i64), period: (i64, i64)) -> Value {
    with(debit(item, period), json!({"amount": -1000}))
}

/// The invoice `in_N` for 2,000 cents, which `pi_N` paid.
fn paid(number: i64, at: i64, reason: &str, lines: &[Value]) -> Event {
    let changes = json!({"id": format!("in_{number}"), "payment_intent": format!("pi_{number}"), "created": T + at,
        "billing_reason": format!("subscription_{reason}"), "total": 2000, "lines": {"data": lines}});
    invoice("paid", at, changes)
}

fn signed_up(plan: &str, end: i64) -> [Event; 2] {
    [created(plan, end), paid(1, 0, "create", &[line((plan, 1), (0, end))])]
}

fn changed(mut event: Event, changes: Value) -> Event {
    event.0["data"]["object"] = with(event.object().clone(), changes);
    event
}

fn sent<'a>(world: &'a mut World, events: &[Event]) -> &'a mut World {
    events.iter().fold(world, |world, event| world.send(event))
}

impl World {
    /// The allowances that have credits or are active, oldest first, having checked that access has their sum.
    pub fn allowances(&self) -> Vec<Value> {
        let ids = self.rows.keys().filter(|key| key.kind == Kind::Allowance);
        let mut all: Vec<_> = ids.map(|key| self.look_up("allowance", &key.id)).collect();
        all.retain(|it| it["credits"] != 0 || it["active"] == true);
        all.sort_by_key(|it| (it["period_start"].to_string(), it["order"].to_string(), it["plan"].to_string()));
        for key in self.rows.keys().filter(|key| matches!(key.kind, Kind::Customer | Kind::Reference)) {
            let field = if key.kind == Kind::Customer { "customer" } else { "reference" };
            let own = all.iter().filter(|it| it[field] == key.id && it["active"] == true);
            let sum: i64 = own.filter_map(|it| it["credits"].as_i64()).sum();
            let access = self.look_up("access", &key.id);
            assert!(access.is_null() || access["credits"] == sum, "{access} should have {sum} credits");
        }
        all
    }
}

/// The outcome of allowances with these credits, of which only the last is active.
fn credits(credits: &[i64]) -> Value {
    let each = credits.iter().enumerate().map(|(at, it)| json!({"credits": it, "active": at + 1 == credits.len()}));
    json!({"allowances": each.collect::<Vec<_>>()})
}
