//! Access under plans: of subscriptions, one-off orders and grants.

use std::time::Duration;

use serde_json::{Value, json};
use tillhook_core::ledger::{
    ClientReference, Key, Kind, Lasts, Observation, PastDue, Plan, PlanProblem, Plans, default_access, erase, scrub,
};

use crate::{
    events::*,
    world::{Cost, World},
};

fn days(count: u64) -> Duration {
    Duration::from_secs(count * 86_400)
}

fn catalog() -> Vec<Plan> {
    vec![
        Plan::new("free").for_everyone().prices(["price_free"]).features(["view"]).limit("projects", 1),
        Plan::new("basic").prices(["price_a"]).limit("projects", 5).limit("seats", 9),
        Plan::new("pro").prices(["pro_yearly"]).products(["prod_b"]).features(["export"]).limit("projects", 20),
        Plan::new("pass").prices(["price_pass"]).lasts(Lasts::For(days(30))),
        Plan::new("lifetime").products(["prod_life"]).features(["export"]).lasts(Lasts::Forever),
        Plan::new("pack").prices(["price_pack"]).credits(5000),
    ]
}

fn with_plans(plans: Vec<Plan>) -> World {
    let mut world = World::new();
    world.rules.plans = Plans::new(plans).expect("sound plans");
    world
}

fn shop() -> World {
    with_plans(catalog())
}

fn subscription(id: &str, price: &str, changes: Value) -> Event {
    let owned = json!({"id": format!("sub_{id}"), "customer": format!("cus_{id}"), "metadata": {"userId": "u1"}});
    sub("created", 0, with(with(owned, items(price, 1)), changes))
}

/// A guest's order, whose metadata names its user and its plan.
fn order(id: &str, at: i64, plan: &str, changes: Value) -> Event {
    let named = json!({"id": format!("cs_{id}"), "payment_intent": format!("pi_{id}"),
        "metadata": {"userId": "u1", "plan": plan}});
    session("completed", at, with(named, changes))
}

fn lines(bought: &[(&str, i64)]) -> Value {
    json!({"line_items": {"data": bought.iter().map(|(plan, quantity)| item(plan, *quantity)).collect::<Vec<_>>()}})
}

fn plans_of(world: &World, id: &str) -> Value {
    world.look_up("access", id)["plans"].take()
}

#[test]
fn a_price_is_found_by_its_id_then_its_lookup_key_then_its_product() {
    let plans = Plans::new(catalog()).unwrap();
    let name = |price, key, product| plans.of(price, key, product).map(|plan| plan.name.as_str());
    assert_eq!(name(Some("price_a"), Some("pro_yearly"), Some("prod_life")), Some("basic"));
    assert_eq!(name(Some("price_x"), Some("pro_yearly"), Some("prod_life")), Some("pro"));
    assert_eq!(name(Some("price_x"), None, Some("prod_life")), Some("lifetime"));
    assert_eq!(name(Some("prod_life"), None, Some("price_a")), None);
}

#[test]
fn a_mistake_in_the_plans_names_its_place() {
    let plan = || Plan::new("new");
    for (wrong, start) in [
        (plan().prices(["price_a"]), "plans.new.prices: price_a is in the plan `basic` too"),
        (plan().products(["prod_b"]), "plans.new.products: prod_b is in the plan `pro` too"),
        (plan().for_everyone(), "plans.new.default: `free` is the default plan already"),
        (plan().for_everyone().credits(1), "plans.new.credits: credits follow payments"),
        (plan().for_everyone().trial_credits(1), "plans.new.trial_credits: credits follow payments"),
        (plan().for_everyone().lasts(Lasts::Forever), "plans.new.lasts: everyone has"),
        (plan().lasts(Lasts::For(Duration::ZERO)), "plans.new.lasts: a purchase would give nothing"),
        (plan().limit("seats", -1), "plans.new.limits: `seats` must be from 0"),
        (plan().credits(-1), "plans.new.credits: write a whole number"),
        (plan().prices(["prod_Q1x"]), "plans.new.prices: prod_Q1x is a product"),
        (plan().products(["price_1"]), "plans.new.products: price_1 is a price"),
        (plan().prices([" price_1"]), "plans.new.prices: \" price_1\" is empty or has spaces"),
        (Plan::new("pro"), "plans.pro: the plan `pro` has this name already"),
        (Plan::new("Pro"), "plans.Pro: the plan `pro` has this name already"),
        (plan().limit("Seats", 1), "plans.new.limits: `Seats` differs only by case from `seats` in the plan `basic`"),
        (plan().features(["api", "API"]), "plans.new.features: `API` differs only by case from `api`"),
        (Plan::new("a/b"), "plans.a/b: name the plan"),
    ] {
        let error = Plans::new(catalog().into_iter().chain([wrong])).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
    Plans::new([plan().prices(["prod_monthly"])]).expect("a lookup key may look like a product");
}

#[test]
fn plans_add_up_over_a_users_subscriptions() {
    shop().in_any_order(
        &[subscription("2", "b", json!({})), subscription("1", "a", json!({})), entitlements(0, &["api"], false)],
        json!({
            "access u1": {"active": true, "plans": ["free", "basic", "pro"], "plan": "pro",
                "features": ["api", "export", "view"], "limits": {"projects": 20, "seats": 9}},
            "access cus_1": {"plans": ["free", "basic"], "plan": "basic", "limits": {"projects": 5, "seats": 9}},
        }),
    );
}

#[test]
fn the_default_plan_is_the_least_wherever_it_stands() {
    let mut plans = catalog();
    plans.rotate_left(1);
    let mut world = with_plans(plans);
    world.send(&subscription("1", "a", json!({})));
    world.expect(&json!({"access u1": {"plans": ["basic", "free"], "plan": "basic"}}));
}

#[test]
fn someone_unknown_has_the_default_plan() {
    let plans = Plans::new(catalog()).unwrap();
    let user = json!(default_access("u9", &plans));
    let expected = json!({"reference": "u9", "customer": null, "active": false, "status": "inactive", "plan": "free",
        "plans": ["free"], "features": ["view"], "limits": {"projects": 1}, "revision": 0});
    assert!(crate::world::fits(&user, &expected), "{user}");
    assert_eq!(default_access("cus_9", &plans).unwrap().customers, ["cus_9"]);
    assert_eq!(default_access("u9", &Plans::new(catalog().split_off(1)).unwrap()), None);
}

#[test]
fn a_subscription_that_gives_no_plan_leaves_its_user_inactive() {
    let free = json!({"active": false, "status": "inactive", "plans": ["free"], "prices": [], "subscriptions": []});
    for (price, status, is_reported) in
        [("other", "active", true), ("other", "paused", false), ("free", "active", false), ("a", "canceled", false)]
    {
        let mut world = shop();
        world.send(&subscription("1", price, json!({"status": status})));
        world.expect(&json!({"access u1": free, "access cus_1": free}));
        let problem = PlanProblem::UnknownPrice { subscription: "sub_1".into(), price: "price_other".into() };
        assert_eq!(world.plan_problems, Vec::from_iter(is_reported.then_some(problem)), "{price} {status}");
    }
}

#[test]
fn another_apps_user_of_the_same_name_adds_nothing() {
    shop().in_any_order(
        &[
            subscription("1", "a", json!({"status": "trialing", "cancel_at": T + DAY})),
            subscription("2", "other", json!({})),
        ],
        json!({"access u1": {"customer": "cus_1", "status": "trialing", "ends_at": time(DAY), "prices": ["price_a"],
            "subscriptions": ["sub_1"]}}),
    );
    let mut world = shop();
    world.send(&order("1", 0, "lifetime", lines(&[("other", 1)])));
    world.expect(&json!({"facts": ["order.paid"], "access u1": null}));
}

#[test]
fn a_suspended_subscription_shows_its_status_and_loses_its_plan() {
    let mut world = shop();
    world.rules.past_due = PastDue::For(days(7));
    world.send(&subscription("1", "a", json!({"status": "past_due"})));
    world.pass(7 * DAY - 1).expect(&json!({"access u1": {"status": "past_due", "plan": "basic", "active": true}}));
    world.pass(1).expect(&json!({"access u1": {"status": "past_due", "plan": "free", "active": false}}));
}

#[test]
fn a_guest_buys_a_plan_for_good() {
    let mut world = shop();
    world.send(&order("1", 0, "lifetime", json!({}))).pass(9000 * DAY);
    let held = json!({"customer": null, "reference": "u1", "active": true, "status": "active", "plan": "lifetime",
        "ends_at": null, "subscriptions": []});
    world.expect(&json!({"facts": ["order.paid", "user.changed"], "user.changed": [held], "access u1": held}));
    assert_eq!(world.facts[1].lane(), "u1");
}

#[test]
fn only_a_paid_one_off_order_gives_a_plan() {
    let mut world = shop();
    world.send(&order("1", 0, "lifetime", json!({"payment_status": "unpaid"})));
    world.send(&order("2", 0, "lifetime", json!({"mode": "subscription", "payment_intent": null})));
    world.expect(&json!({"access u1": null}));
    world.send(&intent("succeeded", 9, json!({}))).expect(&json!({"access u1": {"plan": "lifetime"}}));
}

#[test]
fn line_items_overrule_the_metadata_and_are_waited_for() {
    let mut world = World { can_read: true, ..shop() };
    let paid = order("1", 0, "lifetime", json!({"customer": "cus_1"}));
    world.send(&paid).expect(&json!({"access u1": null}));
    world.reply("session:cs_1", 1, &with(paid.object().clone(), lines(&[("pass", 2), ("pack", 1), ("other", 1)])));
    let held = json!({"plans": ["free", "pass"], "ends_at": time(60 * DAY), "customers": ["cus_1"],
        "items": [{"price": "price_pass", "quantity": 2}]});
    world.expect(&json!({"user.changed": [held], "access.changed": [held]}));

    let mut world = World { can_read: true, ..shop() };
    world.send(&paid).give_up("session:cs_1").expect(&json!({"access u1": {"plan": "lifetime"}}));
}

#[test]
fn an_order_that_was_only_read_counts_from_when_it_was_made() {
    let mut world = shop();
    let made = order("1", 0, "pass", json!({"created": T - 20 * DAY}));
    world.reply("session:cs_1", 0, made.object()).expect(&json!({"access u1": {"ends_at": time(10 * DAY)}}));
}

#[test]
fn passes_run_end_to_end_in_any_order_and_across_customers() {
    let passes = [
        order("1", -100 * DAY, "pass", json!({})),
        order("2", -65 * DAY, "pass", json!({"customer": "cus_1"})),
        order("3", -60 * DAY, "pass", json!({"customer": "cus_2"})),
        order("4", -50 * DAY, "pass", json!({})),
    ];
    let outcomes = json!({"access u1": {"plan": "pass", "ends_at": time(25 * DAY), "customers": ["cus_1", "cus_2"]}});
    shop().in_any_order(&passes, outcomes);
}

#[test]
fn a_pass_ends_on_time_with_one_fact_and_no_gap() {
    let mut world = shop();
    world.send(&order("1", 0, "pass", json!({"customer": "cus_1"})));
    world.pass(DAY).send(&order("2", DAY, "pass", json!({"customer": "cus_1"}))).facts.clear();
    world.pass(59 * DAY - 1).expect(&json!({"facts": [], "access u1": {"active": true}}));
    let over = json!([{"active": false, "plan": "free", "ends_at": null}]);
    world.pass(1).expect(&json!({"user.changed": over, "access.changed": over}));
    assert!(world.rows.values().all(|row| row.wake_at.is_none()));
}

#[test]
fn money_that_goes_back_takes_the_plan_and_its_return_restores_it() {
    let whole = |status: &str| json!({"amount": 2000, "status": status, "created": T + 1});
    let disputed = |action, at, status: &str| dispute(action, at, json!({"status": status}));
    for (returns, plan) in [
        (vec![refund("created", 1, json!({}))], "lifetime"),
        (vec![refund("created", 1, whole("succeeded"))], "free"),
        (vec![refund("created", 1, json!({})), refund("created", 2, json!({"id": "re_2", "amount": 1500}))], "free"),
        (vec![charge("refunded", 1, json!({"amount_refunded": 2000}))], "free"),
        (vec![refund("created", 1, whole("succeeded")), refund("failed", 2, whole("failed"))], "lifetime"),
        (vec![disputed("created", 1, "needs_response")], "free"),
        (vec![disputed("created", 1, "needs_response"), disputed("closed", 2, "lost")], "free"),
        (vec![disputed("created", 1, "needs_response"), disputed("closed", 2, "won")], "lifetime"),
        (vec![disputed("created", 1, "warning_needs_response")], "lifetime"),
        (vec![disputed("created", 1, "warning_under_review"), disputed("updated", 2, "needs_response")], "free"),
    ] {
        let events = [vec![order("1", 0, "lifetime", json!({"customer": "cus_1"}))], returns].concat();
        shop().in_any_order(&events, json!({"access u1": {"plan": plan}, "access cus_1": {"plan": plan}}));
    }
}

#[test]
fn a_refunded_pass_lets_the_next_move_up() {
    let events = [
        order("1", -2 * DAY, "pass", json!({})),
        order("2", -DAY, "pass", json!({})),
        refund("created", 0, json!({"amount": 2000})),
    ];
    shop().in_any_order(&events, json!({"access u1": {"ends_at": time(29 * DAY)}}));
}

#[test]
fn an_orders_user_is_its_own_else_its_client_reference_if_that_is_one_else_its_customers() {
    let bought = |metadata: Value| {
        let changes = json!({"customer": "cus_1", "client_reference_id": "u2", "metadata": metadata});
        [order("1", 0, "", changes), customer("created", 0, json!({"userId": "u3"}))]
    };
    for (metadata, client_reference, user) in [
        (json!({"plan": "lifetime", "user_id": "u1"}), ClientReference::User, "u1"),
        (json!({"plan": "lifetime"}), ClientReference::User, "u2"),
        (json!({"plan": "lifetime"}), ClientReference::Order, "u3"),
    ] {
        let mut world = shop();
        world.rules.client_reference = client_reference;
        let events = bought(metadata);
        let named = json!({"user_reference": user});
        let outcomes =
            json!({format!("access {user}"): {"plan": "lifetime"}, "order.paid": [named], "order pi_1": named});
        world.in_any_order(&events, outcomes);
        world.send(&events[0]).send(&events[1]).pass(60);
        let active: Vec<_> =
            ["u1", "u2", "u3"].into_iter().filter(|id| world.look_up("access", id)["active"] == true).collect();
        assert_eq!(active, [user]);
        assert_eq!(world.plan_problems, []);
    }
}

#[test]
fn only_the_order_of_a_plan_waits_for_its_customers_user() {
    let bought = |plan| order("1", 0, "", json!({"customer": "cus_1", "metadata": {"plan": plan}}));
    let nobodys = json!({"order.paid": [{"user_reference": null}]});
    shop().send(&bought("other")).expect(&nobodys);
    let mut world = shop();
    world.send(&bought("pass")).pass(9).expect(&json!({"order.paid": []}));
    world.clone().pass(1).expect(&nobodys);
    world
        .send(&customer("created", 0, json!({"userId": "u3"})))
        .expect(&json!({"order.paid": [{"user_reference": "u3"}]}));
}

#[test]
fn an_order_follows_its_customer_to_another_user() {
    let mut world = shop();
    world.send(&customer("created", 0, json!({"userId": "u1"})));
    world.send(&order("1", 1, "", json!({"customer": "cus_1", "metadata": {"plan": "lifetime"}})));
    world.send(&customer("updated", 2, json!({"userId": "u2"})));
    world.expect(&json!({"user.changed": [{"reference": "u1", "active": true}, {"reference": "u1", "active": false},
        {"reference": "u2", "active": true}]}));
}

#[test]
fn an_order_that_gives_nothing_is_reported() {
    let order_id = || "pi_1".to_owned();
    let nobodys = |changes| order("1", 0, "", with(json!({"metadata": {"plan": "pass"}}), changes));
    let no_user = PlanProblem::NoUser { order: order_id(), plan: "pass".into() };
    for (event, problem) in [
        (nobodys(json!({})), no_user.clone()),
        (nobodys(json!({"customer": "cus_1", "client_reference_id": "1001"})), no_user),
        (order("1", 0, "lifetme", json!({})), PlanProblem::UnknownPlan { order: order_id() }),
        (order("1", 0, "pro", json!({})), PlanProblem::NoLasts { order: order_id(), plan: "pro".into() }),
    ] {
        let mut world = shop();
        world.send(&event).pass(60);
        assert_eq!(world.plan_problems, [problem]);
    }
}

#[test]
fn an_order_keeps_its_plan_and_user_when_its_metadata_is_pruned() {
    let mut world = shop();
    world.send(&order("1", 0, "lifetime", json!({})));
    for row in world.rows.values_mut() {
        row.state = scrub(&row.key, &row.state, &world.rules).unwrap();
    }
    world.rebuild(&[]).expect(&json!({"facts": ["order.paid", "user.changed"], "access u1": {"plan": "lifetime"}}));
    assert_eq!(world.look_up("order", "pi_1")["metadata"], json!({}));
}

#[test]
fn erasing_somebody_else_leaves_a_user_who_has_no_customer() {
    let mut world = shop();
    world.fold(&[&Observation::grant("a@example.com", "pro", None, None)]);
    let row = &world.rows[&Key::new(Kind::Reference, "a@example.com")];
    assert!(erase(&row.key, &row.state, &world.rules, |_| true).unwrap().is_some());
}

#[test]
fn an_edit_reaches_everyone_and_locks_nobody_out_on_the_way() {
    let mut start = World::new();
    let events = [subscription("1", "a", json!({})), subscription("2", "a", json!({"status": "canceled"}))];
    start.send(&events[0]).send(&events[1]);
    start.send(&order(
        "1",
        0,
        "",
        with(lines(&[("life", 1)]), json!({"customer": "cus_2", "metadata": {"userId": "u2"}})),
    ));
    start.rules = shop().rules;
    start.rebuild(&[]).expect(&json!({"access u1": {"plan": "basic"}, "access u2": {"plan": "lifetime"}}));

    let mut renamed = catalog();
    renamed.iter_mut().for_each(|plan| plan.name.push_str("_2"));
    for first in start.rows.keys() {
        let mut world = start.clone();
        world.facts.clear();
        world.rules.plans = Plans::new(renamed.clone()).unwrap();
        world.wake(first);
        world.rebuild(&[]).expect(&json!({"access u1": {"plan": "basic_2"}, "access u2": {"plan": "lifetime_2"}}));
        let told = world.told("user.changed");
        assert!(told.len() == 2 && told.iter().all(|access| access["active"] == true), "{first:?} {told:?}");
    }

    start.rules.plans = Plans::default();
    let without = json!({"active": false, "plan": null, "plans": []});
    start.rebuild(&[]).expect(&json!({"access u1": {"active": true, "plan": null}, "access u2": without}));
}

#[test]
fn a_look_up_reads_the_same_after_any_number_of_orders() {
    let size_after = |count: i64| {
        let mut world = shop();
        for number in 0..count {
            let changes = with(lines(&[("pass", 1), ("pack", 1)]), json!({"customer": "cus_1"}));
            world.send(&order(&format!("{number:03}"), (number - count) * DAY, "", changes));
        }
        [Key::new(Kind::Reference, "u1"), Key::new(Kind::Customer, "cus_1")].map(|key| world.rows[&key].state.len())
    };
    for (few, many) in size_after(2).into_iter().zip(size_after(60)) {
        assert!(many < few + 10, "{few} {many}");
    }
}

#[test]
fn without_plans_an_order_touches_no_user() {
    let cost = |event: &Event| {
        let Cost { round_trips, rows_written, .. } = World::new().send(event).cost;
        (round_trips, rows_written)
    };
    assert_eq!(cost(&order("1", 0, "pass", json!({"customer": "cus_1"}))), cost(&session("completed", 0, json!({}))));
}

#[test]
fn a_grant_gives_a_plan_until_it_ends_or_is_revoked() {
    let mut world = shop();
    world.fold(&[&Observation::revoke("u1", "pro")]);
    assert!(world.rows.is_empty());

    world.fold(&[&Observation::grant("u1", "pro", Some(days(10)), Some("a friend".into()))]);
    world.fold(&[&Observation::grant("u1", "basic", None, None)]);
    world.pass(5 * DAY).fold(&[&Observation::grant("u1", "pro", Some(days(10)), None)]);
    let pro =
        json!({"plan": "pro", "active": true, "starts_at": time(0), "ends_at": time(15 * DAY), "note": "a friend"});
    world.rebuild(&[]).expect(&json!({"grants u1": [{"plan": "basic"}, pro]}));
    assert_eq!(plans_of(world.pass(10 * DAY - 1), "u1"), json!(["free", "basic", "pro"]));

    world.facts.clear();
    world.pass(1).fold(&[&Observation::revoke("u1", "basic"), &Observation::revoke("u1", "basic")]);
    world.expect(&json!({
        "user.changed": [{"plan": "basic", "active": true}, {"plan": "free", "active": false}],
        "grants u1": [{"active": false, "ends_at": time(15 * DAY)}, {"active": false}],
    }));
}

#[test]
fn a_grant_stands_beside_a_subscription() {
    let mut world = shop();
    world.fold(&[&Observation::grant("u1", "pro", Some(days(1)), None)]).send(&subscription("1", "a", json!({})));
    world.expect(&json!({"access u1": {"plan": "pro", "customer": "cus_1"}, "access cus_1": {"plan": "basic"}}));
    world.pass(DAY).expect(&json!({"access u1": {"plan": "basic"}}));
}

#[test]
fn a_subscriber_keeps_their_plan_when_its_lookup_key_moves_to_a_new_price() {
    let priced = |key: Value| json!({"items": {"data": [{"price": {"id": "price_old", "lookup_key": key}}]}});
    let events = [sub("created", 0, priced(json!("pro_yearly"))), sub("updated", 9, priced(Value::Null))];
    shop().in_any_order(&events, json!({"access cus_1": {"plan": "pro"}}));
}

#[test]
fn entitlements_count_only_beside_a_subscription_with_a_price_in_a_plan() {
    for (price, features) in [("other", json!(["view"])), ("free", json!(["api", "view"]))] {
        let held = json!({"features": features});
        let events = [subscription("1", price, json!({})), entitlements(0, &["api"], false)];
        shop().in_any_order(&events, json!({"access u1": held, "access cus_1": held}));
    }
}

#[test]
fn a_payment_intent_that_names_a_plan_and_a_user_is_one_order() {
    let paid = |metadata: Value| intent("succeeded", 0, json!({"metadata": metadata}));
    let pack = paid(json!({"userId": "u1", "plan": "pack"}));
    let bought = json!({"order.paid": [{"user_reference": "u1"}], "access u1": {"credits": 5000}});
    shop().in_any_order(std::slice::from_ref(&pack), bought.clone());
    shop().in_any_order(&[pack.clone(), order("1", 0, "pack", json!({}))], bought.clone());
    shop().send(&pack).pass(60).send(&order("1", 0, "pack", json!({}))).expect(&bought);

    for metadata in [json!({"plan": "pack"}), json!({"userId": "u1", "plan": "basic"})] {
        shop().in_any_order(&[paid(metadata)], json!({"facts": []}));
    }
    let mut world = shop();
    world.send(&pack).send(&invoice("paid", 0, json!({"payment_intent": "pi_1"}))).pass(60);
    world.expect(&json!({"order.paid": [], "allowances": []}));
}

#[test]
fn a_plans_one_time_price_on_an_invoice_is_reported_once() {
    let by_key = || with_plans(vec![Plan::new("pack").prices(["pack"]).credits(5000)]);
    for (mut world, price, plan) in
        [(shop(), "price_pack", Some(Some("pack"))), (shop(), "price_fee", None), (by_key(), "price_1", Some(None))]
    {
        let line = json!({"amount": 500, "type": "invoiceitem", "price": {"id": price}});
        let paid = invoice("paid", 0, json!({"lines": {"data": [line]}}));
        world.send(&paid).pass(60).send(&paid.again());
        let problem = plan.map(|plan| PlanProblem::OnInvoice {
            invoice: "in_1".into(),
            price: price.into(),
            plan: plan.map(str::to_owned),
        });
        assert_eq!(world.plan_problems, Vec::from_iter(problem));
    }
}
