//! A one-time fact waits to say whose it is, and with a key Stripe is asked.

use serde_json::{Value, json};

use crate::{
    events::*,
    world::{World, in_any_order},
};

fn list(objects: &[&Value]) -> Value {
    json!({"data": objects})
}

fn link() -> Value {
    json!({"id": "inpay_1", "invoice": "in_1", "status": "paid", "payment": {"payment_intent": "pi_1"}})
}

#[test]
fn a_late_session_is_asked_for() {
    let read = "signup_of:sub_1:background";
    let session = signup(0, json!({"client_reference_id": "u1"}));
    let mut world = World::with_key();
    world.send(&invoice("paid", 0, json!({"billing_reason": "subscription_create"}))).asked(&[read]);
    world.pass(11).expect(&json!({"subscription.paid": []}));
    world.clone().pass(169).expect(&json!({"subscription.paid": [{"reference": null}]}));
    world.reply(read, 11, &list(&[session.object()])).expect(&json!({"subscription.paid": [{"reference": "u1"}]}));
}

#[test]
fn a_subscription_with_no_reference_is_asked_about_once() {
    let mut world = World::with_key();
    world.send(&sub("created", 0, json!({}))).send(&invoice("paid", 0, json!({})));
    world.asked(&["signup_of:sub_1:background"]).reply("signup_of:sub_1:background", 1, &list(&[]));
    world.asked(&["customer:cus_1:background"]).reply("customer:cus_1:background", 1, &json!({"id": "cus_1"}));
    world.send(&invoice("paid", 9, json!({"id": "in_2", "created": T + 9}))).asked(&[]);
    world.expect(&json!({"subscription.paid": [{"id": "in_1"}, {"id": "in_2"}]}));
}

#[test]
fn an_old_payment_and_its_invoice_are_read_and_not_told() {
    let paid = invoice("paid", -99 * DAY, json!({"subscription_details": {"metadata": {"userId": "u1"}}}));
    let mut world = World::with_key();
    world.send(&dispute("closed", 0, json!({"status": "lost"})));
    for (read, reply) in [
        ("payment_intent:pi_1", intent("succeeded", 0, json!({})).object()),
        ("sessions_of:pi_1", &list(&[])),
        ("invoice_of:pi_1", &list(&[&link()])),
        ("invoice:in_1", paid.object()),
    ] {
        let read = format!("{read}:background");
        world.expect(&json!({"facts": []})).asked(&[&read]).reply(&read, 1, reply);
    }
    let dispute = json!({"invoice": "in_1", "subscription": "sub_1", "reference": "u1", "customer": "cus_1"});
    world.asked(&[]).pass(600).expect(&json!({"facts": ["dispute.opened", "dispute.lost"], "dispute.lost": [dispute],
        "invoice in_1": {"disputed": true}}));
    // Had its own event only been late, that would still be told.
    world.send(&paid).expect(&json!({"subscription.paid": [{}]}));
}

#[test]
fn a_dispute_that_opened_with_no_owner_has_it_read_before_it_is_lost() {
    let mut world = World::with_key();
    world.send_as_history(&dispute("created", 0, json!({})));
    world.send(&dispute("closed", 9, json!({"status": "lost"}))).asked(&["payment_intent:pi_1:background"]);
    world.expect(&json!({"dispute.lost": []})).pass(180).expect(&json!({"dispute.lost": [{}]}));
}

#[test]
fn a_refund_that_overtakes_its_order_is_told_once_and_whose_it_is() {
    in_any_order(
        &[refund("created", 9, json!({})), session("completed", 0, json!({"client_reference_id": "42"}))],
        json!({"refund.succeeded": [{"order": "pi_1", "reference": "42"}]}),
    );
}

#[test]
fn a_reversal_is_told_only_of_what_was_told() {
    let order = session("completed", 0, json!({}));
    for (kind, first, then) in [
        ("refund", refund("created", 1, json!({})), refund("failed", 2, json!({"status": "failed"}))),
        ("dispute", dispute("closed", 1, json!({"status": "lost"})), dispute("closed", 2, json!({"status": "won"}))),
    ] {
        let reversed = format!("{kind}.reversed");
        World::new().send(&order).send(&first).send(&then).send(&then.again()).expect(&json!({&reversed: [{}]}));
        let silent = json!({&reversed: [], "refund.succeeded": [], "dispute.lost": []});
        World::new().send(&order).send(&then).send(&first).pass(99).expect(&silent);
        World::new().send(&first).send(&then).pass(99).expect(&silent);
    }
}

#[test]
fn a_total_that_no_refund_explains_is_read_or_reported() {
    let total = charge("refunded", 9, json!({"amount_refunded": 500}));
    let refunded = refund("created", 9, json!({"created": T + 9}));
    let after = |mut world: World| {
        world.send_as_history(&session("completed", 0, json!({}))).send(&total).pass(9).asked(&[]);
        world
    };
    let read = "refunds_of:pi_1";
    let mut asking = after(World::with_key());
    asking.pass(1).asked(&[read]);
    assert_eq!(asking.clone().give_up(read).unexplained_refunds, ["pi_1"]);
    asking.reply(read, 20, &list(&[refunded.object()])).expect(&json!({"refund.succeeded": [{"id": "re_1"}]}));
    assert_eq!(asking.pass(99).unexplained_refunds, [""; 0]);
    assert_eq!(after(World::new()).pass(1).send(&total.again()).pass(99).unexplained_refunds, ["pi_1"]);
    assert_eq!(after(World::new()).send(&refunded).pass(99).unexplained_refunds, [""; 0]);
    assert_eq!(World::new().send_as_history(&total).pass(99).unexplained_refunds, [""; 0]);
}

#[test]
fn a_captured_order_is_told_when_its_unpaid_session_comes_after_a_dispute() {
    let placed = session("completed", 0, json!({"payment_status": "unpaid", "line_items": {"data": []}}));
    let mut world = World::with_key();
    world.send(&intent("succeeded", 50, json!({}))).send(&dispute("created", 99, json!({})));
    world.reply("sessions_of:pi_1:background", 100, &list(&[placed.object()])).pass(600);
    world.expect(&json!({"order.paid": []})).send(&placed).pass(600).expect(&json!({"order.paid": [{}]}));
}

#[test]
fn the_invoice_of_a_session_is_told_only_as_its_order() {
    let paid = invoice("paid", 0, json!({"parent": null, "billing_reason": "manual"}));
    let order = session("completed", 0, json!({"line_items": {"data": []}}));
    in_any_order(
        &[paid.clone(), Event::new("invoice_payment.paid", 0, link()), order.clone()],
        json!({"facts": ["order.paid"]}),
    );

    let mut world = World::with_key();
    world.send(&paid).asked(&["payments_of:in_1:background"]).reply(
        "payments_of:in_1:background",
        1,
        &list(&[&link()]),
    );
    let read = "sessions_of:pi_1:background";
    world.asked(&[read]).pass(11).expect(&json!({"facts": []}));
    world.clone().reply(read, 11, &list(&[])).expect(&json!({"facts": ["invoice.paid"]}));
    world.reply(read, 11, &list(&[order.object()])).pass(600).send(&order).expect(&json!({"facts": ["order.paid"]}));
}

#[test]
fn the_invoices_of_one_payment_share_what_goes_back() {
    let part = |invoice, amount| {
        Event::new("invoice_payment.paid", 0, with(link(), json!({"invoice": invoice, "amount_paid": amount})))
    };
    let mut world = World::new();
    world.send(&invoice("paid", 0, json!({}))).send(&invoice("paid", 0, json!({"id": "in_2"})));
    for (refunded, first, second) in [(3000, 1000, 2000), (500, 166, 334)] {
        let refund = refund("created", 9, json!({"amount": refunded}));
        let shares = |first, second| json!({"invoices": [{"invoice": "in_1", "amount": first}, {"invoice": "in_2", "amount": second}]});
        let events = [part("in_1", 1000), part("in_2", 2000), refund.clone()];
        events
            .iter()
            .fold(&mut world.clone(), World::send)
            .pass(60)
            .expect(&json!({"refund.succeeded": [shares(first, second)]}));
        world.in_any_order(
            &[part("in_1", 1000), part("in_2", 2000), refund, dispute("created", 9, json!({}))],
            json!({"invoice in_1": {"amount_refunded": first, "disputed": true},
                "invoice in_2": {"amount_refunded": second, "disputed": true}, "refund.succeeded": [{}],
                "refund re_1": shares(first, second), "dispute dp_1": shares(666, 1334)}),
        );
    }
}

#[test]
fn a_late_reference_reaches_every_refund_of_its_customer() {
    const INVOICES: usize = 100;
    let mut world = World::new();
    for number in 0..INVOICES {
        let intent = format!("pi_{number}");
        world.send(&invoice("paid", 0, json!({"id": format!("in_{number}"), "payment_intent": intent})));
        world.send(&refund(
            "created",
            9,
            json!({"id": format!("re_{number}"), "payment_intent": intent, "charge": null}),
        ));
    }
    for (second, user) in [(60, "u1"), (120, "u2")] {
        world.pass(60).facts.clear();
        world.send(&customer("updated", second, json!({"userId": user}))).pass(10);
        world.expect(&json!({"refund.changed": vec![json!({"reference": user}); INVOICES]}));
    }
    assert!(world.rows.values().all(|row| row.state.len() < 1000 && row.wake_at.is_none()));
}
