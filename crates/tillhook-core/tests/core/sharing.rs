//! On an account that two apps share, only this app's objects count.

use serde_json::{Value, json};
use tillhook_core::ledger::{Key, Kind, Lasts, Only, Plan, Plans, Verdict, scrub};

use crate::{
    events::*,
    world::{World, fits},
};

fn sharing(only: Only) -> World {
    let mut world = World::new();
    world.rules.only.insert("stripe".into(), only);
    world
}

fn by_metadata() -> Only {
    Only::default().metadata("app", "shop")
}

fn by_product() -> Only {
    Only::default().product("prod_a")
}

fn of_app(app: &str) -> Value {
    json!({"metadata": {"app": app, "userId": "42"}})
}

/// Lets the events settle in each order, from each start.
#[track_caller]
fn in_each_order(start: &World, events: &[Event], outcomes: &Value) {
    if events.is_empty() {
        start.clone().pass(60).expect(outcomes);
    }
    for next in 0..events.len() {
        let mut rest = events.to_vec();
        in_each_order(start.clone().send(&rest.remove(next)), &rest, outcomes);
    }
}

#[test]
fn another_apps_subscriber_and_buyer_give_nothing() {
    let events = [
        sub("created", 0, with(items("b", 1), of_app("blog"))),
        invoice("paid", 0, json!({})),
        session("completed", 0, of_app("blog")),
        refund("created", 5, json!({})),
        entitlements(1, &["export"], false),
    ];
    let nothing = json!({"facts": [], "access 42": null, "access cus_1": null, "order cs_1": null,
        "subscription sub_1": null, "invoice in_1": null, "refund re_1": null});
    for only in [by_metadata(), by_product()] {
        let mut world = sharing(only);
        world.send(&customer("created", 0, json!({"userId": "42"})));
        in_each_order(&world, &events, &nothing);
        events.iter().for_each(|event| _ = world.send(event));
        assert!(world.rows.values().all(|row| row.listing.is_none()));
    }
}

#[test]
fn what_was_withheld_goes_out_once_a_session_shows_it_to_be_ours() {
    let events = [
        sub("created", 0, json!({})),
        invoice("paid", 0, json!({"payment_intent": "pi_1"})),
        refund("created", 5, json!({})),
        dispute("created", 6, json!({})),
        signup(1, of_app("shop")),
    ];
    let all = json!({"subscription.paid": [{"id": "in_1", "reference": "42"}], "refund.succeeded": [{"id": "re_1"}],
        "dispute.opened": [{"id": "dp_1"}], "access 42": {"active": true}, "refund re_1": {"reference": "42"}});
    in_each_order(&sharing(by_metadata()), &events, &all);
}

#[test]
fn one_snapshot_makes_it_ours_for_good() {
    let events = [sub("created", 0, of_app("shop")), sub("updated", 9, of_app("blog")), invoice("paid", 9, json!({}))];
    let outcomes = json!({"access 42": {"active": true}, "subscription.paid": [{"id": "in_1"}]});
    in_each_order(&sharing(by_metadata()), &events, &outcomes);
}

#[test]
fn all_of_the_metadata_must_match() {
    let mut world = sharing(by_metadata().metadata("region", "eu"));
    world.send(&session("completed", 0, of_app("shop"))).expect(&json!({"facts": []}));
    let both = json!({"id": "cs_2", "payment_intent": "pi_2", "metadata": {"app": "shop", "region": "eu", "x": "y"}});
    world.send(&session("completed", 0, both)).expect(&json!({"order.paid": [{"id": "pi_2"}]}));
}

#[test]
fn only_matching_items_grant() {
    let both = json!({"items": {"data": [item("a", 1), item("b", 2)]}});
    let mut world = sharing(by_product());
    world.send(&sub("created", 0, both)).expect(&json!({"access cus_1": {"active": true, "products": ["prod_a"]}}));
    world.send(&sub("updated", 5, items("b", 2)));
    world.expect(&json!({"access cus_1": {"active": false, "items": []}, "subscription sub_1": {"status": "active"}}));
}

#[test]
fn a_refund_that_came_and_went_while_withheld_is_not_reversed() {
    let mut world = sharing(by_metadata());
    world.send(&refund("created", 5, json!({}))).send(&refund("failed", 9, json!({"status": "failed"}))).pass(60);
    world.send(&session("completed", 0, of_app("shop"))).pass(60);
    world.expect(&json!({"facts": ["order.paid", "refund.changed"]}));
}

#[test]
fn a_change_of_only_reaches_everyone_and_repeats_no_history() {
    let events = [
        customer("created", 0, json!({"userId": "42"})),
        sub("created", 0, of_app("blog")),
        invoice("paid", 0, json!({})),
        entitlements(1, &["export"], false),
    ];
    let mut world = sharing(by_metadata());
    events.iter().for_each(|event| _ = world.send(event));
    world.rules.only.clear();
    world.pass(60).rebuild(&events).pass(60);
    let last_told = |world: &World| world.told("user.changed").pop().expect("a fact");
    let granted = json!({"active": true, "features": ["export"]});
    world.expect(&json!({"subscription.paid": [], "invoice in_1": {"status": "paid"}}));
    assert!(fits(&last_told(&world), &granted));

    world.rules.only.insert("stripe".into(), by_metadata());
    world.rebuild(&events).expect(&json!({"invoice in_1": null}));
    assert!(fits(&last_told(&world), &json!({"active": false, "features": [], "customers": []})));

    world.rules.only.insert("stripe".into(), by_product());
    world.rebuild(&[]).pass(60).expect(&json!({"subscription.paid": []}));
    assert!(fits(&last_told(&world), &granted));
}

#[test]
fn credits_come_only_from_what_is_ours() {
    let line = json!({"price": {"id": "price_a", "product": "prod_a"}, "quantity": 1, "amount": 900,
        "period": {"start": T, "end": T + 30 * DAY}});
    let pack = json!({"id": "cs_2", "payment_intent": "pi_2", "metadata": {"userId": "42", "plan": "pack"}});
    let mut world = sharing(by_metadata());
    let plans = [Plan::new("a").products(["prod_a"]).credits(100), Plan::new("pack").products(["prod_p"]).credits(7)];
    world.rules.plans = Plans::new(plans).expect("plans");
    world.send(&sub("created", 0, json!({"metadata": {"userId": "42"}})));
    world.send(&invoice("paid", 0, json!({"total": 900, "lines": {"data": [line]}})));
    world.send(&session("completed", 0, pack)).pass(60).expect(&json!({"facts": []}));

    world.send(&signup(1, of_app("shop"))).pass(60);
    world.expect(&json!({"allowance.changed": [{"credits": 100}], "access 42": {"credits": 100}}));
    world.rules.only.insert("stripe".into(), Only::default().metadata("app", "other"));
    world.rebuild(&[]).expect(&json!({"allowance.changed": [{}, {"active": false}], "access 42": {"credits": 0}}));
}

#[test]
fn a_plan_bought_for_good_outlives_the_metadata_of_its_order() {
    let bought = |app: &str| session("completed", 0, json!({"metadata": {"app": app, "userId": "42", "plan": "life"}}));
    for (at_first, app, is_active) in
        [(None, "shop", true), (Some(by_metadata()), "shop", true), (Some(by_metadata()), "blog", false)]
    {
        let mut world = at_first.map_or_else(World::new, sharing);
        world.rules.plans =
            Plans::new([Plan::new("life").products(["prod_life"]).lasts(Lasts::Forever)]).expect("plans");
        world.send(&bought(app));
        let row = world.rows.get_mut(&Key::new(Kind::Order, "pi_1")).expect("the order");
        row.state = scrub(&row.key, &row.state, &world.rules).expect("a sound row");
        world.rules.only.insert("stripe".into(), by_metadata().product("prod_new"));
        assert_eq!(world.rebuild(&[]).look_up("access", "42")["active"] == true, is_active, "{app}");
    }
}

#[test]
fn a_thin_event_that_names_no_row_of_the_ledger_follows_its_owner() {
    let upcoming = invoice("upcoming", 0, json!({"id": null, "status": "draft"})).thin();
    let announcement = format!("upcoming:{}:notice={T}", upcoming.0["id"].as_str().expect("an id"));
    let fetched = with(upcoming.0.clone(), json!({"data": {"subscription": "sub_1"}, "snapshot_event": "evt_twin"}));
    for (app, verdict) in [("shop", Verdict::Released), ("blog", Verdict::Foreign)] {
        let setup = session("completed", 0, with(of_app(app), json!({"mode": "setup", "payment_intent": null})));
        for (thin, read, reply) in
            [(&upcoming, &*announcement, &fetched), (&setup.thin(), "session:cs_1", setup.object())]
        {
            let mut world = World { can_read: true, ..sharing(by_metadata()) };
            world.send(&sub("created", 0, of_app(app))).receive(thin).pass(60);
            assert_eq!(world.verdicts, [Verdict::Awaited], "{read}");
            world.reply(read, 60, reply).pass(600);
            assert_eq!(world.verdicts, [Verdict::Awaited, verdict], "{read}");
        }
    }
}
