//! Objects that lack a field which the rest of the event, or another event, makes up for.

use serde_json::{Value, json};

use crate::{
    events::*,
    world::{World, in_any_order},
};

#[test]
fn a_missing_list_of_items_raises_no_doubt_and_removes_nothing() {
    let sparse = sub("updated", 9, json!({"items": null}));
    let outcome = |prices: Value| {
        json!({"flags": ["`items.data` is missing"], "subscription sub_1": {"uncertain": false},
            "access cus_1": {"active": true, "prices": prices, "uncertain": false}})
    };
    in_any_order(std::slice::from_ref(&sparse), outcome(json!([])));
    let known = [sub("created", 0, json!({})), sub("updated", 1, items("b", 1)), sparse];
    in_any_order(&known, outcome(json!(["price_b"])));
    in_any_order(&[known.as_slice(), &[sub("updated", 10, items("c", 1))]].concat(), outcome(json!(["price_c"])));
}

#[test]
fn a_subscription_without_items_keeps_its_own_period() {
    let ending = json!({"items": {"data": []}, "current_period_end": T + DAY, "cancel_at_period_end": true});
    in_any_order(
        &[sub("updated", 0, ending)],
        json!({"subscription sub_1": {"period_end": time(DAY), "ends_at": time(DAY)}, "access cus_1": {"ends_at": time(DAY)}}),
    );
}

#[test]
fn a_subscription_ends_though_the_event_lacks_its_customer_or_status() {
    for (changes, flag) in [
        (json!({"customer": null}), "`customer` is missing"),
        (json!({"customer": 7}), "`customer` is not an id"),
        (json!({"status": null}), "`status` is missing"),
    ] {
        in_any_order(
            &[sub("created", 0, json!({})), sub("deleted", 9, changes)],
            json!({"flags": [flag], "subscription sub_1": {"status": "canceled"}, "access cus_1": {"active": false}}),
        );
    }
    in_any_order(
        &[sub("created", 0, json!({"customer": null}))],
        json!({"flags": ["`customer` is missing"], "facts": [], "subscription sub_1": null}),
    );
}

#[test]
fn a_session_without_a_payment_status_keeps_its_reference_and_pays_for_nothing() {
    let sparse = json!({"payment_status": null, "client_reference_id": "u"});
    let flagged = |outcomes| with(json!({"flags": ["`payment_status` is missing"]}), outcomes);
    in_any_order(
        &[sub("created", 0, json!({})), signup(1, sparse.clone())],
        flagged(json!({"access u": {"active": true}})),
    );
    let completed = session("completed", 0, sparse.clone());
    in_any_order(std::slice::from_ref(&completed), flagged(json!({"order.paid": []})));
    let paid = flagged(json!({"order.paid": [{"reference": "u"}]}));
    in_any_order(&[completed, intent("succeeded", 0, json!({}))], paid.clone());
    in_any_order(&[session("async_payment_succeeded", 0, sparse)], paid);
}

#[test]
fn a_missing_status_or_mode_is_inferred_only_beyond_doubt() {
    let no_status = || json!({"status": null});
    for (event, field, facts) in [
        (invoice("paid", 0, no_status()), "status", json!(["subscription.paid"])),
        (invoice("updated", 0, no_status()), "status", json!([])),
        (invoice("payment_succeeded", 0, no_status()), "status", json!([])),
        (bare("succeeded", 0, no_status()), "status", json!(["order.paid"])),
        (session("completed", 0, json!({"mode": null})), "mode", json!(["order.paid"])),
        (session("completed", 0, json!({"mode": null, "payment_intent": null})), "mode", json!([])),
        (signup(0, json!({"mode": null, "payment_intent": "pi_1"})), "mode", json!([])),
    ] {
        in_any_order(&[event], json!({"flags": [format!("`{field}` is missing")], "facts": facts}));
    }
}

#[test]
fn an_invoice_that_is_written_off_takes_its_status_from_the_type() {
    for (action, status) in [("voided", "void"), ("marked_uncollectible", "uncollectible")] {
        in_any_order(
            &[invoice(action, 0, json!({"status": null}))],
            json!({"flags": ["`status` is missing"], "invoice in_1": {"status": status}}),
        );
    }
}

#[test]
fn invoices_without_a_date_go_by_their_events() {
    let undated = |action, at, id| invoice(action, at, json!({"id": id, "created": null}));
    for (invoices, active) in [
        ([undated("paid", 1, "in_1"), undated("payment_failed", 300, "in_2")], false),
        ([undated("payment_failed", 1, "in_1"), undated("paid", 300, "in_2")], true),
        ([undated("paid", 1, "in_1"), undated("payment_failed", 300, "in_1")], true),
        ([undated("payment_failed", 1, "in_1"), undated("updated", 300, "in_1")], false),
    ] {
        World::suspending().in_any_order(
            &[invoices.as_slice(), &[sub("created", 0, json!({}))]].concat(),
            json!({"access cus_1": {"active": active, "uncertain": false}}),
        );
    }
}
