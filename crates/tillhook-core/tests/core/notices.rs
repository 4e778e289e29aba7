//! Which fact an invoice gives, and what the buyer is warned of.

use serde_json::{Value, json};

use crate::{
    events::*,
    world::{World, in_any_order},
};

fn line(amount: i64, start: i64, end: i64, proration: bool) -> Value {
    json!({"amount": amount, "proration": proration, "period": {"start": T + start * DAY, "end": T + end * DAY}})
}

fn billed(reason: &str, lines: &[Value]) -> Value {
    json!({"billing_reason": format!("subscription_{reason}"), "lines": {"data": lines}})
}

#[test]
fn an_invoice_that_begins_a_period_is_paid_and_any_other_adjusts() {
    let new_month = line(900, 0, 30, false);
    let credit = line(-5000, 0, 300, true);
    for (reason, lines, end) in [
        ("create", vec![line(300, 0, 10, true)], Some(10)),
        ("cycle", vec![credit.clone(), new_month.clone()], Some(30)),
        ("update", vec![credit.clone(), new_month], Some(30)),
        ("update", vec![credit.clone(), line(150, 0, 5, true)], None),
        ("cycle", vec![credit], None),
        ("cycle", vec![line(70, -9, 0, false)], None),
        ("threshold", vec![line(70, -9, 0, false)], None),
    ] {
        let outcome = match end {
            Some(end) => json!({"subscription.paid": [{"period_end": time(end * DAY)}], "subscription.adjusted": []}),
            None => json!({"subscription.paid": [], "subscription.adjusted": [{}]}),
        };
        in_any_order(&[invoice("paid", 0, billed(reason, &lines)), sub("deleted", 0, json!({"ended_at": T}))], outcome);
    }
}

#[test]
fn a_metered_subscription_renews_though_it_bills_only_the_past() {
    let renewed = sub("updated", 0, json!({"current_period_start": T, "current_period_end": T + 30 * DAY}));
    in_any_order(
        &[invoice("paid", 0, billed("cycle", &[line(70, -30, 0, false)])), renewed],
        json!({"subscription.paid": [{}], "subscription.adjusted": []}),
    );
}

#[test]
fn a_buyer_who_sees_the_decline_is_not_chased() {
    let silent = json!({"subscription.payment_failed": [], "subscription.action_required": []});
    let first = json!({"billing_reason": "subscription_create", "status": "open"});
    let change = json!({"billing_reason": "subscription_update", "status": "open"});
    let latest = |changes| with(json!({"latest_invoice": "in_1"}), changes);
    for action in ["payment_failed", "payment_action_required"] {
        let incomplete = sub("created", 0, json!({"status": "incomplete"}));
        in_any_order(
            &[incomplete, invoice(action, 1, first.clone()), moved(9, "incomplete", "active")],
            silent.clone(),
        );

        let before = sub("updated", -9, json!({"latest_invoice": "in_0"}));
        let failed = invoice(action, 0, change.clone());
        let pending = sub("updated", 0, latest(json!({"pending_update": {"expires_at": T + DAY}})));
        // However late the subscription's event is.
        World::new().send(&before).send(&failed).pass(DAY).send(&pending).pass(DAY).expect(&silent);
        let fact =
            if action == "payment_failed" { "subscription.payment_failed" } else { "subscription.action_required" };
        in_any_order(&[before, failed, sub("updated", 0, latest(json!({"status": "past_due"})))], json!({fact: [{}]}));
    }
}

#[test]
fn a_renewal_that_needs_the_buyer_says_where() {
    let open = json!({"status": "open", "hosted_invoice_url": "https://pay.example/1", "customer_email": "a@example.com",
        "next_payment_attempt": T + DAY});
    let needed = invoice("payment_action_required", 0, open.clone());
    let told = json!({"payment_url": "https://pay.example/1", "email": "a@example.com", "next_attempt_at": time(DAY)});
    in_any_order(&[needed.again(), needed.clone()], json!({"subscription.action_required": [told]}));
    World::new()
        .send(&invoice("paid", 9, json!({})))
        .send(&needed)
        .expect(&json!({"subscription.action_required": []}));
    // Stripe makes a new link for each event.
    let twin =
        invoice("updated", 0, with(open, json!({"attempt_count": 1, "hosted_invoice_url": "https://pay.example/2"})));
    in_any_order(&[needed, twin], json!({"invoice in_1": {"uncertain": false}}));
}

#[test]
fn the_end_of_a_trial_is_told_once_while_it_is_to_come() {
    let trial = |end: i64| json!({"status": "trialing", "trial_end": T + end * DAY, "metadata": {"userId": "u1"}});
    let notice = sub("trial_will_end", 0, trial(3));
    let told =
        json!({"subscription.trial_ending": [{"id": "sub_1", "reference": "u1", "trial_ends_at": time(3 * DAY)}]});
    in_any_order(&[notice.clone(), notice.again(), sub("updated", -9, trial(3))], told.clone());
    let mut world = World::with_key();
    let read = format!("subscription:sub_1:notice={T}");
    world.send(&notice.thin()).asked(&[&read]).reply(&read, 1, notice.object()).send(&notice).expect(&told);
    world.send(&sub("trial_will_end", 7 * DAY, trial(10))).expect(&json!({"subscription.trial_ending": [{}, {}]}));
    for later in [sub("updated", 1, json!({})), sub("updated", 1, trial(10)), sub("deleted", 1, json!({}))] {
        World::new().send(&later).send(&notice).pass(99).expect(&json!({"subscription.trial_ending": []}));
    }
}

#[test]
fn a_renewal_is_announced_once_for_each_period() {
    let upcoming = |at: i64, start: i64| {
        let preview = json!({"id": null, "status": "draft", "created": T + start * DAY, "billing_reason": "upcoming",
            "lines": {"data": [line(900, start, start + 30, false)]}});
        invoice("upcoming", at, preview)
    };
    let named = sub("created", -9, json!({"metadata": {"userId": "u1"}}));
    let told =
        json!({"id": null, "subscription": "sub_1", "reference": "u1", "amount": 900, "period_start": time(3 * DAY)});
    in_any_order(
        &[upcoming(0, 3), upcoming(5, 3), named.clone()],
        json!({"subscription.renewing": [told], "invoice sub_1": null}),
    );
    let mut world = World::new();
    world.send(&named).send(&upcoming(0, 3)).send(&upcoming(30 * DAY, 33));
    world.expect(&json!({"subscription.renewing": [{}, {}]}));
    World::new()
        .send(&sub("deleted", 1, json!({})))
        .send(&upcoming(0, 3))
        .pass(99)
        .expect(&json!({"subscription.renewing": []}));
}

#[test]
fn a_notice_is_false_once_what_it_announces_is_off() {
    let trial = |at, end: i64| sub("updated", at, json!({"status": "trialing", "trial_end": T + end * DAY}));
    let ending = |end: i64| sub("updated", 70, json!({"cancel_at": T + end * DAY}));
    let ended = |at: i64, reason: &str| {
        sub("deleted", at, json!({"ended_at": T + at, "cancellation_details": {"reason": reason}}))
    };
    let failed = |at, count, next: Option<i64>| {
        invoice("payment_failed", at, json!({"attempt_count": count, "next_payment_attempt": next}))
    };
    let will_end = sub("trial_will_end", 0, trial(0, 3).object().clone());
    let upcoming = invoice("upcoming", 0, json!({"id": null, "status": "draft", "created": T + 3 * DAY}));
    let needed = invoice("payment_action_required", 0, json!({"status": "open"}));
    let first = failed(0, 1, Some(T + DAY));
    let last = failed(0, 4, None);
    let table = [
        (&will_end, "trial_ending", vec![trial(70, 3)], None),
        (&will_end, "trial_ending", vec![trial(70, 9)], Some("moved")),
        (&will_end, "trial_ending", vec![sub("updated", 70, json!({}))], Some("trial has ended")),
        (&upcoming, "renewing", vec![ending(33)], None),
        (&upcoming, "renewing", vec![ending(3)], Some("set to end")),
        (&upcoming, "renewing", vec![ending(3), sub("updated", 80, json!({}))], None),
        (&needed, "action_required", vec![invoice("voided", 9, json!({}))], Some("voided")),
        (&needed, "action_required", vec![ended(DAY, "payment_failed")], Some("subscription has ended")),
        (&first, "payment_failed", vec![invoice("paid", 70, json!({}))], Some("paid")),
        (&first, "payment_failed", vec![invoice("voided", DAY, json!({}))], Some("voided")),
        (&first, "payment_failed", vec![ended(70, "cancellation_requested")], Some("subscription has ended")),
        (&first, "payment_failed", vec![failed(DAY, 2, None), ended(DAY, "payment_failed")], Some("has ended")),
        // A bank debit, the failure that ended it, and the invoice that came after its end.
        (&last, "payment_failed", vec![invoice("voided", 1, json!({"attempt_count": 4}))], None),
        (&last, "payment_failed", vec![ended(2, "payment_failed")], None),
        (&first, "payment_failed", vec![ended(-5, "cancellation_requested")], None),
    ];
    for (row, (notice, kind, later, expected)) in table.into_iter().enumerate() {
        let kind = format!("subscription.{kind}");
        let mut world = World::new();
        assert_eq!(world.send(&sub("created", -9, json!({}))).send(notice).pass(60).why_false(&kind), None);
        let why = later.iter().fold(&mut world, World::send).why_false(&kind);
        assert_eq!(why.is_some(), expected.is_some(), "row {row}: {why:?}");
        assert!(why.unwrap_or_default().contains(expected.unwrap_or_default()), "row {row}: {why:?}");
    }
}
