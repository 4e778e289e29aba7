//! What happened before the first start, which the app dealt with then.

use serde_json::{Value, json};

use crate::{events::*, world::World};

const OLD: i64 = -5 * DAY;

fn started(mut world: World) -> World {
    world.first_start = world.now;
    world
}

fn paid_at(at: i64) -> Value {
    json!({"status": "paid", "attempt_count": 1, "status_transitions": {"paid_at": T + at}})
}

fn made_at(at: i64) -> Value {
    json!({"created": T + at})
}

fn warning(action: &str, at: i64, made: i64) -> Event {
    Event::new(&format!("radar.early_fraud_warning.{action}"), at, with(json!({"id": "issfr_1"}), made_at(made)))
}

/// For something that happened at a time: its fact, its own event, and an edit of its object an hour after the start.
fn occurrences(at: i64) -> Vec<(&'static str, Event, Event)> {
    let alone = with(paid_at(at), json!({"parent": null}));
    let change = with(paid_at(at), json!({"billing_reason": "subscription_update"}));
    let lost = with(made_at(at - 600), json!({"status": "lost"}));
    vec![
        ("subscription.paid", invoice("paid", at, paid_at(at)), invoice("updated", 3600, paid_at(at))),
        ("subscription.paid", invoice("updated", at, paid_at(at)), invoice("updated", 3600, paid_at(at))),
        ("subscription.adjusted", invoice("paid", at, change.clone()), invoice("updated", 3600, change)),
        ("invoice.paid", invoice("paid", at, alone.clone()), invoice("updated", 3600, alone)),
        ("refund.succeeded", refund("created", at, made_at(at)), refund("updated", 3600, made_at(at))),
        ("dispute.opened", dispute("created", at, made_at(at)), dispute("updated", 3600, made_at(at))),
        ("dispute.lost", dispute("closed", at, lost.clone()), dispute("updated", 3600, lost)),
        ("fraud.warned", warning("created", at, at), warning("updated", 3600, at)),
    ]
}

/// Sends an event's thin form, and answers the read that it asks for with the object as `latest` has it.
fn send_thin(world: &mut World, event: &Event, latest: &Event) {
    world.reads.clear();
    let read = world.send(&event.thin()).reads[0].to_string();
    world.reply(&read, 7200, latest.object()).pass(600);
}

#[test]
fn an_edit_of_something_old_tells_nothing_until_its_own_event_comes() {
    for (fact, own, edit) in occurrences(OLD) {
        let mut world = started(World::new());
        world.send(&edit).pass(600).send(&edit.again()).pass(600).expect(&json!({fact: []}));
        assert!(world.facts.iter().all(|fact| fact.kind().ends_with(".changed")), "{fact}");
        world.send(&own).pass(600).expect(&json!({fact: [{}]}));
        started(World::new()).send(&own).send(&edit).pass(600).expect(&json!({fact: [{}]}));

        let mut thin = started(World::with_key());
        send_thin(&mut thin, &edit, &edit);
        thin.expect(&json!({fact: []}));
        send_thin(&mut thin, &own, &edit);
        thin.expect(&json!({fact: [{}]}));
    }
}

#[test]
fn an_edit_stands_in_for_an_event_that_was_missed_since_the_first_start() {
    for (fact, _, edit) in occurrences(900) {
        started(World::new()).send(&edit).pass(600).expect(&json!({fact: [{}]}));
    }
}

#[test]
fn an_edit_does_not_tell_what_an_upgrade_passed_over() {
    for (fact, own, edit) in occurrences(900) {
        started(World::new()).rebuild(&[own]).send(&edit).pass(600).expect(&json!({fact: []}));
    }
}

#[test]
fn what_happens_to_an_old_object_afterwards_is_told() {
    let world = started(World::new());
    let cleared = refund("updated", 60, made_at(OLD)).was(json!({"status": "pending"}));
    world.in_any_order(&[cleared, refund("updated", 600, made_at(OLD))], json!({"refund.succeeded": [{}]}));

    let failed = refund("failed", 600, with(made_at(OLD), json!({"status": "failed"})));
    let reversed = json!({"refund.succeeded": [], "refund.reversed": [{}]});
    world.clone().send(&refund("updated", 60, made_at(OLD))).send(&failed).expect(&reversed);

    world.in_any_order(&[failed.was(json!({"status": "succeeded"}))], reversed);
    let won = dispute("closed", 60, with(made_at(OLD), json!({"status": "won"}))).was(json!({"status": "lost"}));
    world.in_any_order(&[won], json!({"dispute.lost": [], "dispute.reversed": [{}]}));

    let order = session("completed", 0, json!({"client_reference_id": "42"}));
    let lost = dispute("closed", 60, with(made_at(OLD), json!({"status": "lost"})));
    let told = json!({"dispute.opened": [], "dispute.lost": [{"reference": "42"}]});
    world.in_any_order(&[lost, order.clone()], told);

    let due = dispute("updated", 60, with(made_at(OLD), json!({"evidence_details": {"due_by": T + DAY}})));
    world.in_any_order(&[due, order], json!({"dispute.opened": [], "dispute.due_soon": [{"reference": "42"}]}));
}

#[test]
fn of_a_payments_refunds_only_those_are_told_whose_total_came_here() {
    let one = |id: &str, amount: i64, at| {
        refund("created", at, with(made_at(at), json!({"id": id, "amount": amount}))).object().clone()
    };
    let list = json!({"data": [one("re_2", 300, 0), one("re_1", 500, OLD)]});
    let old_total = charge("refunded", OLD, json!({"amount_refunded": 500}));
    let new_total = charge("refunded", 0, json!({"amount_refunded": 800}));
    let read = |world: &mut World| _ = world.send(&new_total).pass(20).reply("refunds_of:pi_1", 20, &list).pass(600);
    let both = json!({"refund.succeeded": [{}, {}]});

    let mut world = started(World::with_key());
    read(&mut world);
    world.expect(&json!({"refund.succeeded": [{"amount": 300}]}));
    world.send(&old_total).pass(600).expect(&both);

    let mut world = started(World::with_key());
    read(world.send(&old_total));
    world.expect(&both);

    // Before API version 2022-11-15 the charge lists them.
    let listed = charge("refunded", 0, json!({"amount_refunded": 800, "refunds": list}));
    started(World::new()).in_any_order(&[listed], json!({"refund.succeeded": [{"amount": 300}]}));
}

#[test]
fn an_old_order_is_not_told_when_its_refund_has_it_read() {
    let mut world = started(World::with_key());
    world.send(&refund("created", 0, made_at(0)));
    world.reply("payment_intent:pi_1:background", 1, bare("succeeded", OLD, made_at(OLD)).object());
    world.send(&charge("updated", 60, json!({"amount_refunded": 500}))).pass(600);
    world.expect(&json!({"order.paid": [], "refund.succeeded": [{"reference": "42"}]}));
}
