//! Working the ledger out again: under the same rules, under new ones, and from the rows of other versions.

use serde_json::{Value, json};
use tillhook_core::ledger::{Key, Kind, PastDue, Rules, StoredRow, VERSION, erase, scrub};

use crate::{
    events::*,
    model,
    rows::{events_of_each_kind, one_of_each},
    world::World,
};

fn played(rules: &Rules, events: &[Event]) -> World {
    let mut world = World { rules: rules.clone(), ..World::new() };
    events.iter().for_each(|event| _ = world.send(event));
    world.pass(60);
    world
}

fn keyed(order: &str, access: &str) -> Rules {
    Rules { order_reference_keys: vec![order.into()], access_reference_keys: vec![access.into()], ..Rules::default() }
}

fn histories() -> impl Iterator<Item = (u64, Vec<Event>)> {
    (0..12).map(|seed| (seed, model::play(seed, T, 30, 0.5).events.into_iter().map(Event).collect()))
}

#[test]
fn a_rebuild_with_nothing_changed_records_writes_and_asks_nothing() {
    for (seed, events) in histories() {
        let mut world = played(&Rules::default(), &events);
        let before = world.clone();
        world.rebuild(&events);
        assert_eq!(world.facts, before.facts, "seed {seed}");
        assert_eq!(world.cost.rows_written, before.cost.rows_written, "seed {seed}");

        let mut world = World::with_key();
        events.iter().for_each(|event| _ = world.send(event).send(&event.thin()));
        world.pass(600).reads.clear();
        world.rebuild(&events.iter().flat_map(|event| [event.clone(), event.thin()]).collect::<Vec<_>>()).asked(&[]);
    }
}

#[test]
fn a_rebuild_under_new_rules_equals_a_fresh_ledger_and_repeats_no_history() {
    let blind = keyed("none", "none");
    let suspending = Rules { past_due: PastDue::Suspend, ..Rules::default() };
    let mut changes = 0;
    for (seed, events) in histories() {
        for (old, new) in [(&blind, &suspending), (&suspending, &blind), (&suspending, &Rules::default())] {
            let mut world = played(old, &events);
            let told = world.facts.len();
            world.rules = new.clone();
            // No event is read again: the records alone are enough.
            world.rebuild(&[]).pass(600);
            assert_eq!(world.ledger(), played(new, &events).ledger(), "seed {seed}");
            let news = &world.facts[told..];
            assert!(news.iter().all(|fact| fact.kind().ends_with(".changed")), "seed {seed}: {news:?}");
            changes += news.len();
        }
    }
    assert!(changes > 20, "{changes}");
}

#[test]
fn an_event_that_overtakes_the_rebuild_repeats_no_history_either() {
    let mut world = played(&keyed("none", "none"), &[bare("succeeded", 0, json!({}))]);
    world.rules = Rules::default();
    world.send(&refund("created", 9, json!({}))).pass(600);
    world.expect(&json!({"facts": ["refund.changed", "refund.succeeded"], "refund re_1": {"reference": "42"}}));
    // Its session is news, whatever the rebuild found.
    world.send(&session("completed", 0, json!({}))).expect(&json!({"order.paid": [{"reference": "42"}]}));
}

#[test]
fn a_rebuild_leaves_a_waiting_fact_waiting() {
    let due = json!({"evidence_details": {"due_by": T + 9 * DAY}});
    let events = [bare("succeeded", 0, json!({})), dispute("created", 0, due)];
    let mut world = World::new();
    world.send(&events[0]).send(&events[1]).rules.past_due = PastDue::Suspend;
    world.rebuild(&events).expect(&json!({"facts": ["dispute.opened"]}));
    world.pass(7 * DAY).expect(&json!({"facts": ["dispute.opened", "order.paid", "dispute.due_soon"]}));
}

#[test]
fn a_customers_subscriptions_move_to_new_rules_together() {
    let overdue = |id, created, metadata| {
        sub("updated", 0, json!({"id": id, "status": "past_due", "created": created, "metadata": metadata}))
    };
    let events = [overdue("sub_1", 1, json!({"uid": "new"})), overdue("sub_2", 2, json!({"userId": "old"}))];
    let mut world = played(&Rules { past_due: PastDue::Suspend, ..Rules::default() }, &events);
    world.facts.clear();
    world.rules = keyed("none", "uid");
    let access = json!({"reference": "new", "subscriptions": ["sub_1", "sub_2"]});
    world
        .rebuild(&[])
        .expect(&json!({"access.changed": [access], "access new": access, "access old": {"active": false}}));
}

#[test]
fn any_field_of_a_view_gives_a_revision() {
    let mut world = World::new();
    world.send(&refund("created", 0, json!({}))).send(&charge("succeeded", 0, json!({"customer": "cus_1"})));
    world.send(&refund("updated", 1, json!({"amount": 400})));
    world.expect(&json!({"refund.changed": [{"customer": null}, {"customer": "cus_1"}, {"amount": 400}]}));
}

#[test]
fn pruned_and_erased_rows_keep_their_references_through_a_rebuild() {
    let rules = Rules::default();
    let mut pruned = one_of_each();
    let mut erased = one_of_each();
    for row in pruned.rows.values_mut() {
        row.state = scrub(&row.key, &row.state, &rules).unwrap();
    }
    for row in erased.rows.values_mut() {
        row.state = erase(&row.key, &row.state, &rules, |_| false).unwrap().unwrap();
    }
    for mut world in [pruned, erased] {
        let before = world.clone();
        world.rules = keyed("note", "note");
        assert_eq!(world.rebuild(&[]).ledger(), before.ledger());
        assert_eq!(world.facts, before.facts);
    }
}

/// The rows that the first version made of `events_of_each_kind`, with the facts that it told.
fn first_version() -> World {
    let mut world = one_of_each();
    for (id, state) in include_str!("rows-1.txt").lines().filter_map(|line| line.split_once(' ')) {
        world.rows.values_mut().find(|row| row.key.id == id).expect("a row").state = state.into();
    }
    world
}

#[test]
fn rows_of_the_first_version_lose_nothing_with_or_without_their_events() {
    let mut fresh = one_of_each();
    // Until the rebuild, access and orders lack the fields that the first version didn't keep.
    let access = json!({"active": true, "reference": "u1", "prices": ["price_a"], "products": ["prod_a"]});
    first_version().expect(&json!({"access cus_1": access, "access u1": access}));
    let order = with(fresh.look_up("order", "pi_1"), json!({"user_reference": null}));
    assert_eq!(first_version().look_up("order", "pi_1"), order);
    for (what, id) in [("subscription", "sub_1"), ("invoice", "in_1"), ("refund", "re_1"), ("dispute", "dp_1")] {
        assert_eq!(first_version().look_up(what, id), fresh.look_up(what, id));
    }
    fresh.pass(7 * DAY);
    for events in [vec![], events_of_each_kind()] {
        let mut world = first_version();
        world.pass(1).rebuild(&events);
        assert!(world.rows.values().all(|row| row.state.starts_with(b"{\"V\":2,")));
        events_of_each_kind().iter().for_each(|event| _ = world.send(event));
        assert_eq!(world.pass(7 * DAY).ledger(), fresh.ledger());
        let ids = |world: &World| {
            let once = world.facts.iter().filter(|fact| !matches!(fact.kind(), "access.changed" | "user.changed"));
            once.map(|fact| fact.id.clone()).collect::<Vec<_>>()
        };
        assert_eq!(world.told("user.changed").len(), 2, "the upgrade tells each user once");
        assert_eq!(ids(&world), ids(&fresh));
    }
}

#[test]
fn reading_events_again_gives_the_first_versions_rows_what_it_dropped() {
    let events = [customer("created", 0, json!({"userId": "u1", "uid": "u2"})), entitlements(0, &[], false)];
    let mut world = played(&Rules::default(), &events);
    let row = world.rows.get_mut(&Key::new(Kind::Customer, "cus_1")).unwrap();
    let mut record = serde_json::from_slice::<Value>(&row.state).unwrap()["R"].take();
    record["p"]["t"] = json!([[{"a": 7}, {"r": "u1"}]]);
    row.state = with(record, json!({"k": true, "v": 1})).to_string().into();
    world.rules = keyed("none", "uid");
    world.rebuild(&[]).expect(&json!({"access cus_1": {"reference": "u1"}}));
    world.rebuild(&events).rebuild(&events).expect(&json!({"access cus_1": {"reference": "u2", "uncertain": false}}));
}

#[test]
fn a_row_of_a_later_version_is_shown_and_left_alone() {
    let key = Key::new(Kind::Subscription, "sub_1");
    for (rest, status) in [(r#","Z":1,"#, json!({"status": "active"})), (r#","N":"new","#, Value::Null)] {
        let mut world = one_of_each();
        let StoredRow { state, .. } = world.rows.get_mut(&key).unwrap();
        let text = String::from_utf8_lossy(state);
        *state = text.replacen(&format!("{VERSION},"), &format!("{}{rest}", VERSION + 1), 1).into();
        assert_eq!(scrub(&key, state, &Rules::default()).as_ref(), Ok(&*state));
        let before = world.clone();
        world.send(&sub("deleted", 9, json!({}))).expect(&json!({"subscription sub_1": status}));
        assert_eq!((world.deferred, &world.rows, &world.facts), (1, &before.rows, &before.facts));
        world.rules.past_due = PastDue::Suspend;
        world.rebuild(&[]).send(&refund("updated", 9, json!({"status": "failed"})));
        assert_eq!(world.rows[&key], before.rows[&key]);
        world.expect(&json!({"refund re_1": {"status": "failed"}, "access u1": {"active": true}}));
    }
}

#[test]
fn after_a_restore_a_view_is_told_again_even_if_it_has_not_changed() {
    let mut world = World::new();
    world.send(&sub("created", 0, json!({"status": "incomplete"}))).retell = true;
    world.rebuild(&[]).send_as_history(&sub("deleted", 8, json!({}))).send(&sub("deleted", 9, json!({})));
    world.expect(&json!({"access.changed": [{"revision": T * 1000}, {"active": false, "revision": T * 1000 + 1}]}));
}
