//! PaymentIntents that name an order and pay an invoice. The app must hear of the money once.

use serde_json::{Value, json};

use crate::{
    events::*,
    world::{World, in_any_order},
};

fn link(invoice: &str) -> Event {
    let payment = json!({"invoice": invoice, "amount_paid": 900, "payment": {"payment_intent": "pi_1"}});
    Event::new("invoice_payment.paid", 0, payment)
}

/// The events of a paid invoice, before basil and since.
fn eras(fields: &Value) -> [Vec<Event>; 2] {
    let named = with(fields.clone(), json!({"payment_intent": "pi_1"}));
    [
        vec![bare("succeeded", 0, json!({"invoice": "in_1"})), invoice("paid", 0, named)],
        vec![bare("succeeded", 0, json!({})), link("in_1"), invoice("paid", 0, fields.clone())],
    ]
}

#[test]
fn an_invoice_that_an_order_pays_is_told_as_the_order() {
    for events in eras(&json!({"parent": null})) {
        in_any_order(&events, json!({"facts": ["order.paid"], "order.paid": [{"reference": "42"}]}));
    }
}

#[test]
fn an_invoice_that_was_told_already_gives_no_order() {
    for events in eras(&json!({"parent": null})) {
        let mut world = World::new();
        events.iter().rev().for_each(|event| _ = world.send(event).pass(600));
        world.expect(&json!({"facts": ["invoice.paid"]}));
    }
}

#[test]
fn a_subscriptions_payment_gives_no_order() {
    for events in eras(&json!({"billing_reason": "subscription_create"})) {
        in_any_order(&events, json!({"facts": ["subscription.paid"]}));
    }
}

#[test]
fn a_payment_of_several_invoices_is_told_by_each() {
    let paid = |id: &str| invoice("paid", 0, json!({"id": id, "parent": null}));
    let events = [bare("succeeded", 0, json!({})), link("in_1"), link("in_2"), paid("in_1"), paid("in_2")];
    in_any_order(&events, json!({"facts": ["invoice.paid", "invoice.paid"]}));
}

#[test]
fn with_a_key_an_invoice_that_is_late_is_read() {
    for (fields, told) in [(json!({}), json!([])), (json!({"parent": null}), json!([{}]))] {
        let mut world = World::with_key();
        world.send(&bare("succeeded", 0, json!({"invoice": "in_1"})));
        world.reply("sessions_of:pi_1", 1, &json!({"data": []})).pass(30).expect(&json!({"facts": []}));
        world.reply("invoice:in_1:background", 30, invoice("paid", 0, fields).object());
        world.expect(&json!({"order.paid": told})).pass(600).expect(&json!({"order.paid": told}));
    }
}

#[test]
fn with_a_key_a_customers_payment_is_asked_for_its_invoice() {
    let paid = invoice("paid", 0, json!({"subscription_details": {"metadata": {"userId": "u1"}}}));
    let mut world = World::with_key();
    world.send(&bare("succeeded", 0, json!({"customer": "cus_1"}))).send(&refund("created", 1, json!({})));
    world
        .reply("sessions_of:pi_1", 1, &json!({"data": []}))
        .pass(30)
        .expect(&json!({"order.paid": [], "refund.succeeded": []}));
    let read = "invoice_of:pi_1:background";
    world.clone().reply(read, 30, &json!({"data": []})).expect(&json!({"order.paid": [{}]}));

    let link = with(link("in_1").object().clone(), json!({"id": "inpay_1", "status": "paid"}));
    world.reply(read, 30, &json!({"data": [link]})).reply("invoice:in_1:background", 30, paid.object()).pass(600);
    world.expect(&json!({"order.paid": [], "refund.succeeded": [{"invoice": "in_1", "reference": "u1"}]}));
}

#[test]
fn a_subscriptions_payment_does_not_fail_as_an_order() {
    let declined = json!({"invoice": "in_1", "last_payment_error": {"code": "card_declined"}});
    let mut world = World::new();
    world.send(&invoice("payment_failed", 0, json!({}))).send(&bare("payment_failed", 0, declined)).pass(600);
    world.expect(&json!({"payment.failed": []}));
}
