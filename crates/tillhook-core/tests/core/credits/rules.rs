use serde_json::json;
use tillhook_core::ledger::{CreditRates, Observation};

use super::{orders::order, *};
use crate::events::{session, time};

fn edit(world: &mut World, plans: Plans) -> &mut World {
    if world.rules.credit_rates == CreditRates::default() {
        world.rules.credit_rates = CreditRates::first(&world.rules.plans);
    }
    world.rules.credit_rates = world.rules.credit_rates.edited(&plans, world.now);
    world.rules.plans = plans;
    world.facts.clear();
    world.rebuild(&[])
}

#[test]
fn an_edit_of_credits_reaches_the_allowances_that_begin_after_it() {
    let mut world = world(0);
    sent(&mut world, &signed_up("pro", month(12))).pass(HALF);
    edit(&mut world, plans_with(2000)).expect(&json!({"facts": []}));
    world.pass(month(1)).expect(&credits(&[1000, 2000]));
    edit(&mut world, plans_with(0)).pass(month(1));
    world.expect(&json!({"allowances": [{"credits": 1000}, {"credits": 2000, "active": false}]}));
}

#[test]
fn a_new_plan_gives_allowances_for_current_periods_and_none_for_the_past() {
    let mut world = World::new();
    sent(&mut world, &signed_up("lite", month(1))).pass(month(3) + DAY);
    let year = (month(1), month(13));
    world.send(&state("updated", month(1), ("pro", 1), year, json!({})));
    world.send(&paid(2, month(1), "cycle", &[line(("pro", 1), year)]));
    let present = json!([{"credits": 1000, "active": true, "period_start": time(month(3))}]);
    edit(&mut world, plans_with(1000)).expect(&json!({"allowances": present, "allowance.changed": present}));
    world.pass(month(1)).expect(&credits(&[1000, 1000]));
}

#[test]
fn what_is_no_longer_sold_keeps_the_credits_that_it_gave() {
    let mut world = world(0);
    sent(&mut world, &signed_up("pro", month(1))).send(&order(9, 1, &[("pack", 1)])).pass(DAY);
    let before = world.allowances();
    edit(&mut world, Plans::new([Plan::new("renamed").products(["prod_pro"]).credits(1000)]).unwrap());
    assert_eq!(world.allowances(), before);
    edit(&mut world, Plans::default()).expect(&json!({"access u1": {"credits": 0}}));
}

#[test]
fn a_pack_that_is_renamed_keeps_what_it_gave_and_raises_no_alert() {
    let mut world = world(0);
    world.send(&session("completed", 0, json!({"metadata": {"userId": "u1", "plan": "pack"}})));
    world.fold(&[&Observation::grant_pack("u1", "pack", None)]).pass(DAY);
    let renamed = Plans::new([Plan::new("top_up").products(["prod_pack"]).credits(5000)]).unwrap();
    edit(&mut world, renamed).rebuild(&[]).expect(&json!({"access u1": {"credits": 10_000}}));
    assert_eq!(world.plan_problems, []);
}

#[test]
fn a_rebuild_changes_nothing() {
    let events = [signed_up("pro", month(12)).as_slice(), &[order(9, 1, &[("pass", 1)])]].concat();
    let mut world = world(month(2));
    let before = sent(&mut world, &events).rows.clone();
    world.facts.clear();
    world.rebuild(&events).expect(&json!({"facts": []}));
    assert_eq!(world.rows, before);
}
