use serde_json::json;

use super::*;
use crate::events::{dispute, refund, time};

const REST: (i64, i64) = (HALF, 31 * DAY);

fn switch(from: &str, to: &str, rest: (i64, i64)) -> [Value; 2] {
    [credit((from, 1), rest), debit((to, 1), rest)]
}

fn after_signup(plan: &str, end: i64, events: &[Event]) -> Vec<Event> {
    [signed_up(plan, end).as_slice(), events].concat()
}

/// A refund of the invoice `in_N`.
pub fn refunded(number: i64, amount: i64) -> Event {
    let ids = json!({"id": format!("re_{number}"), "charge": null, "payment_intent": format!("pi_{number}")});
    refund("created", HALF, with(ids, json!({"amount": amount})))
}

#[test]
fn a_proration_that_is_paid_at_once_changes_the_allowance_by_its_share() {
    let table = [
        ("lite", switch("lite", "pro", REST), 550, "pro"),
        ("pro", switch("pro", "lite", REST), 550, "lite"),
        ("pro", switch("pro", "bare", REST), 500, "pro"),
        ("bare", switch("bare", "pro", REST), 500, "pro"),
        ("lite", [credit(("lite", 1), REST), debit(("lite", 5), REST)], 300, "lite"),
    ];
    for (from, lines, credits, plan) in table {
        let events = after_signup(from, month(1), &[paid(2, HALF, "update", &lines)]);
        let allowance = json!({"credits": credits, "plan": plan, "period_start": time(0), "active": true});
        world(HALF).in_any_order(&events, json!({"allowances": [allowance]}));
    }
}

#[test]
fn a_change_in_a_year_reaches_its_later_months() {
    let events = after_signup("lite", month(12), &[paid(2, HALF, "update", &switch("lite", "pro", (HALF, month(12))))]);
    world(month(2)).in_any_order(&events, credits(&[550, 1000, 1000]));
}

#[test]
fn going_up_and_down_again_gives_nothing() {
    let mut world = world(HALF);
    sent(&mut world, &signed_up("lite", month(1)));
    for number in 1..20 {
        let rest = (HALF + number, month(1));
        world.send(&paid(2 * number, rest.0, "update", &switch("lite", "pro", rest)));
        world.send(&paid(2 * number + 1, rest.0, "update", &switch("pro", "lite", rest)));
    }
    world.expect(&credits(&[100]));
}

#[test]
fn prorations_of_nothing_are_told_apart() {
    let free = |line| with(line, json!({"amount": 0}));
    let marked = |line| with(free(line), json!({"proration_details": {"credited_items": {"invoice": "in_1"}}}));
    let worded =
        |line, word| with(free(line), json!({"description": format!("{word} time on Plan after 17 Jan 2027")}));
    let [unused, remaining] = switch("lite", "pro", REST);
    let table = [
        ([marked(unused.clone()), free(remaining.clone())], 550),
        ([unused.clone(), free(remaining.clone())], 550),
        ([worded(unused.clone(), "Unused"), worded(remaining.clone(), "Remaining")], 550),
        ([free(unused), free(remaining)], 100),
    ];
    for (lines, expected) in table {
        world(HALF)
            .in_any_order(&after_signup("lite", month(1), &[paid(2, HALF, "update", &lines)]), credits(&[expected]));
    }
}

#[test]
fn a_free_proration_that_follows_a_debit_of_its_item_is_a_credit() {
    let free = |line| with(line, json!({"amount": 0}));
    let quarter = (month(1) * 3 / 4, month(1));
    let [unused, remaining] = switch("lite", "pro", REST);
    let [back, again] = switch("pro", "lite", quarter).map(free);
    let lines = [again, back, free(remaining), unused];
    world(month(1))
        .in_any_order(&after_signup("lite", month(1), &[paid(2, quarter.0, "update", &lines)]), credits(&[325]));
}

fn renewal(from: &str, to: &str) -> Event {
    let [unused, remaining] = switch(from, to, REST);
    paid(2, month(1), "cycle", &[unused, remaining, line((to, 1), (month(1), month(2)))])
}

#[test]
fn a_proration_that_is_paid_with_the_renewal_goes_to_its_allowance() {
    world(month(1)).in_any_order(&after_signup("lite", month(1), &[renewal("lite", "pro")]), credits(&[100, 1450]));
    world(month(1)).in_any_order(
        &after_signup("keyed", month(1), &[renewal("keyed", "bare")]),
        json!({"allowances": [{"credits": 150}]}),
    );
}

#[test]
fn what_the_renewal_cannot_bear_comes_off_the_period_that_was_credited() {
    world(month(1)).in_any_order(&after_signup("pro", month(1), &[renewal("pro", "lite")]), credits(&[650, 0]));

    // The renewal's own time is then credited as well.
    let last = paid(3, month(1), "cycle", &[credit(("lite", 1), (month(1), month(2)))]);
    world(month(1)).in_any_order(&after_signup("pro", month(1), &[renewal("pro", "lite"), last]), credits(&[550, 0]));
}

/// A year, and its renewal with a change that was made after nine months.
fn second_year(from: (&str, i64), to: (&str, i64)) -> Vec<Event> {
    let rest = (month(9), month(12));
    let renewal = [credit(from, rest), debit(to, rest), line(to, (month(12), month(24)))];
    vec![paid(1, 0, "create", &[line(from, (0, month(12)))]), paid(2, month(12), "cycle", &renewal)]
}

#[test]
fn a_yearly_renewal_spreads_the_difference_over_its_months() {
    let table = [
        (("lite", 1), ("pro", 1), [100; 2], 1225),
        (("pro", 5), ("pro", 4), [5000; 2], 3750),
        // The 1,500 that a year of `lite` can't bear come evenly off the three months that were credited.
        (("pro", 1), ("lite", 1), [1000, 500], 0),
    ];
    for (from, to, [kept, credited], renewed) in table {
        let mut expected = [vec![kept; 9], vec![credited; 3], vec![renewed; 12]].concat();
        // One that is empty and over isn't shown.
        expected.truncate(if renewed == 0 { 13 } else { 24 });
        world(month(23)).in_any_order(&second_year(from, to), credits(&expected));
    }
}

#[test]
fn a_year_that_is_cut_short_keeps_the_difference_that_it_was_billed() {
    let year = (month(13), month(24));
    let monthly = paid(3, month(13), "update", &[credit(("pro", 1), year), line(("pro", 1), (month(13), month(14)))]);
    let events = [second_year(("lite", 1), ("pro", 1)), vec![monthly]].concat();
    world(month(13)).in_any_order(&events, credits(&[vec![100; 12], vec![3700, 1000]].concat()));
}

#[test]
fn a_change_of_interval_goes_on_under_the_same_id() {
    let year = (HALF, HALF + month(12));
    let restart = [
        state("updated", HALF, ("pro", 1), year, json!({})),
        paid(2, HALF, "update", &[credit(("lite", 1), REST), line(("pro", 1), year)]),
    ];
    let allowance =
        json!({"credits": 1050, "plan": "pro", "period_start": time(0), "period_end": time(HALF + month(1))});
    world(month(1)).in_any_order(&after_signup("lite", month(1), &restart), json!({"allowances": [allowance]}));

    let mut world = world(HALF);
    let id = sent(&mut world, &signed_up("lite", month(1))).allowances()[0]["id"].clone();
    sent(&mut world, &restart).expect(&json!({"allowance.changed": [{"id": id}, {"id": id}]}));
    world.pass(month(1)).expect(&credits(&[1050, 1000]));
}

#[test]
fn a_year_that_is_cut_short_has_no_more_months() {
    let short = (HALF, HALF + month(1));
    let new = line(("lite", 1), short);
    for (lines, expected) in [(vec![credit(("pro", 1), (HALF, month(12))), new.clone()], 600), (vec![new], 1100)] {
        let events = after_signup("pro", month(12), &[paid(2, HALF, "update", &lines)]);
        world(month(4)).in_any_order(&events, credits(&[expected]));
    }
}

#[test]
fn changing_the_interval_back_and_forth_gives_nothing() {
    for pause in [0, 100] {
        let mut world = world(HALF);
        sent(&mut world, &signed_up("pro", month(1)));
        let mut end = month(1);
        for number in 1..=20 {
            let at = number * pause;
            let next = (at, at + month(if number % 2 == 1 { 12 } else { 1 }));
            world.send(&paid(number + 1, at, "update", &[credit(("pro", 1), (at, end)), line(("pro", 1), next)]));
            world.send(&state("updated", number, ("pro", 1), next, json!({})));
            end = next.1;
        }
        world.expect(&credits(&[1000]));
    }
}

#[test]
fn a_run_of_changes_without_end_stops_giving() {
    let mut world = world(DAY);
    sent(&mut world, &signed_up("pro", month(1)));
    let mut end = month(1);
    for number in 1..=90 {
        let next = (number, number + month(if number % 2 == 1 { 12 } else { 1 }));
        world.send(&paid(number + 1, number, "update", &[credit(("pro", 1), (number, end)), line(("pro", 1), next)]));
        end = next.1;
    }
    assert!(world.allowances().iter().filter_map(|it| it["credits"].as_i64()).sum::<i64>() <= 1000);
    assert!(world.flags[0].contains("let one renew"));
}

#[test]
fn a_refund_takes_its_share_of_what_the_payment_gave() {
    world(HALF).in_any_order(&after_signup("pro", month(1), &[refunded(1, 500)]), credits(&[750]));
    world(month(1)).in_any_order(&after_signup("pro", month(12), &[refunded(1, 1000)]), credits(&[500, 500]));

    let upgrade = paid(2, HALF, "update", &switch("lite", "pro", REST));
    let table = [
        (vec![refunded(2, 2000)], 100),
        (vec![refunded(1, 2000)], 450),
        (vec![refunded(1, 2000), refunded(2, 2000)], 0),
    ];
    for (refunds, expected) in table {
        let events = [after_signup("lite", month(1), std::slice::from_ref(&upgrade)), refunds].concat();
        world(HALF).in_any_order(&events, credits(&[expected]));
    }

    let events = after_signup("lite", month(1), &[renewal("lite", "pro"), refunded(2, 1000)]);
    world(month(1)).in_any_order(&events, credits(&[100, 725]));
}

#[test]
fn a_refund_does_not_take_again_what_credit_lines_took() {
    let downgrade = paid(2, HALF, "update", &switch("pro", "lite", REST));
    for (amount, expected) in [(900, 550), (1400, 300), (2000, 0)] {
        let events = after_signup("pro", month(1), &[downgrade.clone(), refunded(1, amount)]);
        world(HALF).in_any_order(&events, credits(&[expected]));
    }
    let last = paid(2, month(2), "cycle", &[credit(("pro", 1), (month(2), month(4)))]);
    let events = after_signup("pro", month(4), &[last, refunded(1, 1000)]);
    world(month(2) - 99).in_any_order(&events, credits(&[1000, 1000]));
}

#[test]
fn a_dispute_takes_all_and_a_reversal_restores_it() {
    let disputed = |action, at, status| dispute(action, at, json!({"status": status}));
    let failed = refund("failed", HALF + 1, json!({"charge": null, "status": "failed", "amount": 2000}));
    let table = [
        (vec![disputed("created", 1, "needs_response")], 0),
        (vec![disputed("created", 1, "warning_needs_response")], 1000),
        (vec![disputed("created", 1, "warning_needs_response"), disputed("updated", 2, "needs_response")], 0),
        (vec![disputed("created", 1, "needs_response"), disputed("closed", 2, "lost")], 0),
        (vec![disputed("created", 1, "needs_response"), disputed("closed", 2, "won")], 1000),
        (vec![refunded(1, 2000), failed], 1000),
    ];
    for (events, expected) in table {
        world(HALF).in_any_order(&after_signup("pro", month(1), &events), credits(&[expected]));
    }
}

#[test]
fn a_credit_whose_lines_are_cut_off_takes_its_share_of_the_money() {
    let lines = vec![debit(("pro", 9), REST); 10];
    let cut = changed(paid(2, HALF, "update", &[]), json!({"total": -500, "lines": {"data": lines, "has_more": true}}));
    world(HALF).in_any_order(&after_signup("pro", month(1), &[cut]), credits(&[750]));
}
