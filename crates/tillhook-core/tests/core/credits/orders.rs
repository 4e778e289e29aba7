use std::time::Duration;

use serde_json::json;
use tillhook_core::ledger::Observation;

use super::*;
use crate::events::{customer, dispute, item, refund, session, time};

/// The user `u1`'s order `pi_N`.
pub(super) fn order(number: i64, at: i64, lines: &[(&str, i64)]) -> Event {
    let lines: Vec<_> = lines.iter().map(|(plan, quantity)| item(plan, *quantity)).collect();
    let changes = json!({"id": format!("cs_{number}"), "payment_intent": format!("pi_{number}"), "customer": "cus_1",
        "created": T + at, "metadata": {"userId": "u1"}, "line_items": {"data": lines}});
    session("completed", at, changes)
}

#[test]
fn an_order_gives_its_credits_times_the_quantity() {
    let pack = json!({"reference": "u1", "customer": "cus_1", "plan": "pack", "credits": 10_000, "active": true,
        "period_start": time(0), "period_end": null, "subscription": null, "order": "pi_1"});
    world(0).in_any_order(
        &[order(1, 0, &[("pack", 2), ("other", 1), ("life", 1)])],
        json!({"allowances": [{"plan": "life", "credits": 900}, pack], "access u1": {"credits": 10_900}}),
    );
    let guest = session("completed", 0, json!({"metadata": {"userId": "u1", "plan": "pack"}}));
    world(0).in_any_order(std::slice::from_ref(&guest), json!({"access u1": {"credits": 5000, "active": false}}));
    world(0).in_any_order(&[changed(guest, json!({"payment_status": "unpaid"}))], credits(&[]));
}

#[test]
fn an_order_follows_its_customers_reference() {
    let events = [
        changed(order(1, 0, &[("pack", 1)]), json!({"metadata": {}})),
        customer("updated", 1, json!({"userId": "u1"})),
    ];
    world(0).in_any_order(&events, json!({"allowances": [{"reference": "u1"}], "access u1": {"credits": 5000}}));
}

#[test]
fn money_that_goes_back_takes_an_orders_credits() {
    let disputed = |action, at, status| dispute(action, at, json!({"status": status}));
    let table = [
        (vec![refund("created", 1, json!({}))], vec![3750]),
        (vec![refund("created", 1, json!({"amount": 2000}))], vec![]),
        (vec![disputed("created", 1, "needs_response")], vec![]),
        (vec![disputed("created", 1, "warning_needs_response")], vec![5000]),
        (vec![disputed("created", 1, "needs_response"), disputed("closed", 2, "won")], vec![5000]),
    ];
    for (mut events, expected) in table {
        events.push(order(1, 0, &[("pack", 1)]));
        world(5).in_any_order(&events, credits(&expected));
    }
}

#[test]
fn the_credits_of_a_pass_are_active_in_its_turn() {
    let events = [order(1, 0, &[("pass", 1)]), order(2, DAY, &[("pass", 2)])];
    let active =
        |first, second| json!({"allowances": [{"credits": 70, "active": first}, {"credits": 140, "active": second}]});
    let mut world = world(DAY);
    world.in_any_order(&events, active(true, false));
    sent(&mut world, &events).pass(29 * DAY - 1).expect(&active(true, false));
    world.pass(1).expect(&active(false, true)).pass(60 * DAY).expect(&active(false, false));
}

#[test]
fn a_look_up_reads_no_more_after_many_packs() {
    let mut world = world(0);
    let mut sizes = Vec::new();
    for number in 100..300 {
        world.send(&order(number, 0, &[("pack", 1)]));
        let holders = world.rows.values().filter(|row| matches!(row.key.kind, Kind::Customer | Kind::Reference));
        sizes.push(holders.map(|row| row.state.len()).sum::<usize>());
    }
    world.expect(&json!({"access u1": {"credits": 1_000_000}}));
    assert!(sizes[199] < sizes[0] + 20, "{} and then {} bytes", sizes[0], sizes[199]);
}

fn grant(world: &mut World, days: Option<u64>) -> &mut World {
    world.fold(&[&Observation::grant("u1", "pro", days.map(|days| Duration::from_secs(days * 86_400)), None)])
}

#[test]
fn a_grant_gives_credits_each_month_until_it_ends() {
    let mut world = world(0);
    let first =
        json!({"reference": "u1", "customer": null, "credits": 1000, "period_end": time(month(1)), "order": null});
    grant(&mut world, None).expect(&json!({"allowances": [first], "user.changed": [{"credits": 1000}]}));
    grant(world.pass(DAY), None).expect(&credits(&[1000]));
    world.pass(month(2) - DAY).expect(&credits(&[1000; 3])).expect(&json!({"user.changed": [{}]}));

    world.pass(DAY).fold(&[&Observation::revoke("u1", "pro")]).pass(month(3));
    let ended = json!({"credits": 1000, "active": false, "period_end": time(month(2) + DAY)});
    world.expect(&json!({"allowances": [{}, {}, ended], "access u1": {"credits": 0}}));
    grant(&mut world, Some(45)).pass(44 * DAY).expect(&credits(&[1000; 5]));
    world.pass(DAY).expect(&json!({"access u1": {"credits": 0}})).ledger();
}

#[test]
fn a_grant_for_thirty_days_is_one_month_in_february_too() {
    grant(&mut world(month(1)), Some(30)).pass(30 * DAY - 1).expect(&credits(&[1000]));
}

#[test]
fn a_pack_that_is_granted_gives_its_credits_once_and_no_plan() {
    let pack = Observation::grant_pack("u1", "pack", None);
    let mut world = world(0);
    let given = json!({"allowances": [{"plan": "pack", "credits": 5000, "active": true, "period_end": null}],
        "access u1": {"credits": 5000, "active": false, "plans": []}, "grants u1": [{"pack": true, "active": true}]});
    world.fold(&[&pack]).expect(&given).pass(month(3)).fold(&[&pack]).expect(&given);
    world.fold(&[&Observation::revoke("u1", "pack")]).expect(&json!({"access u1": {"credits": 0}}));
    world.pass(1).fold(&[&pack]).expect(&credits(&[5000, 5000])).ledger();
}
