//! Stripe credits time that nobody paid for. `lite` costs 1,000 a month here, and `pro` 2,000.

use super::{changes::refunded, *};
use crate::events::dispute;

const REST: (i64, i64) = (HALF, 31 * DAY);

fn costing(amount: i64, line: Value) -> Value {
    with(line, json!({"amount": amount}))
}

/// A paid invoice of a customer who had `balance` to their credit.
fn settled(number: i64, at: i64, reason: &str, balance: i64, lines: &[Value]) -> Event {
    let total: i64 = lines.iter().filter_map(|line| line["amount"].as_i64()).sum();
    let money = json!({"total": total, "starting_balance": -balance, "amount_due": (total - balance).max(0)});
    changed(paid(number, at, reason, lines), money)
}

fn seats(number: i64, from: i64, to: i64) -> Event {
    let lines = [costing(-500 * from, credit(("lite", from), REST)), costing(500 * to, debit(("lite", to), REST))];
    settled(number, HALF, "update", 0, &lines)
}

fn signup() -> Event {
    settled(1, 0, "create", 0, &[line(("lite", 1), (0, month(1)))])
}

fn unpaid_signup() -> Event {
    invoice("payment_failed", 0, with(signup().object().clone(), json!({"status": "open"})))
}

fn renewal_on_pro(balance: i64) -> Event {
    settled(4, month(1), "cycle", balance, &[costing(2000, line(("pro", 1), (month(1), month(2))))])
}

#[test]
fn a_balance_is_payment_only_as_far_as_somebody_paid_it() {
    let table = [
        (vec![unpaid_signup(), seats(3, 5, 1), renewal_on_pro(2000)], vec![0]),
        // A card pays half, or the merchant's own gift pays it all.
        (vec![unpaid_signup(), seats(3, 3, 1), renewal_on_pro(1000)], vec![500]),
        (vec![unpaid_signup(), seats(3, 3, 1), renewal_on_pro(3000)], vec![1000]),
        // Of the four seats that are given back, only the first was paid for, until the move up is.
        (vec![signup(), seats(3, 5, 1), renewal_on_pro(2000)], vec![50, 250]),
        (vec![signup(), seats(2, 1, 5), seats(3, 5, 1), renewal_on_pro(2000)], vec![100, 1000]),
        // The period may have been paid before anything was known.
        (vec![seats(3, 5, 1), renewal_on_pro(2000)], vec![1000]),
    ];
    for (events, expected) in table {
        world(month(1)).in_any_order(&events, credits(&expected));
    }
}

#[test]
fn the_credit_for_a_disputed_period_buys_nothing() {
    let ended = settled(2, HALF, "update", 0, &[costing(-500, credit(("lite", 1), REST))]);
    let events = [signup(), dispute("created", 1, json!({})), ended, renewal_on_pro(500)];
    world(month(1)).in_any_order(&events, credits(&[750]));
}

#[test]
fn a_credit_that_is_refunded_too_buys_nothing() {
    let ended = || settled(2, HALF, "update", 0, &[costing(-500, credit(("lite", 1), REST))]);
    for (refund, expected) in [(200, vec![50, 900]), (500, vec![50, 750]), (1000, vec![750])] {
        let events = [signup(), refunded(1, refund), ended(), renewal_on_pro(500)];
        world(month(1)).in_any_order(&events, credits(&expected));
    }
}

#[test]
fn a_refunded_credit_that_was_taken_off_the_balance_spoils_no_later_one() {
    let five = settled(1, 0, "create", 0, &[costing(5000, line(("lite", 5), (0, month(1))))]);
    let rest = (HALF + 9, REST.1);
    let ended = settled(3, rest.0, "update", 0, &[costing(-2000, credit(("lite", 4), rest))]);
    let events = [five, seats(2, 5, 4), refunded(1, 500), ended, renewal_on_pro(2000)];
    world(month(1)).in_any_order(&events, credits(&[250, 1000]));
}

#[test]
fn an_unbacked_credit_does_not_pay_for_its_own_invoice() {
    let new = costing(2000, line(("pro", 1), (HALF, HALF + month(1))));
    let restart = settled(2, HALF, "update", 0, &[costing(-500, credit(("lite", 1), REST)), new]);
    world(HALF).in_any_order(&[unpaid_signup(), restart], credits(&[750]));
}

#[test]
fn an_unbacked_balance_stays_so_when_it_is_spent_and_credited_again() {
    let second = (month(1), month(2));
    let undone = settled(5, month(1) + 9, "update", 0, &[costing(-2000, credit(("pro", 1), second))]);
    let again = settled(6, month(2), "cycle", 2000, &[costing(2000, line(("pro", 1), (month(2), month(3))))]);
    let events = [unpaid_signup(), seats(3, 5, 1), renewal_on_pro(2000), undone, again];
    world(month(2)).in_any_order(&events, credits(&[0]));
}

#[test]
fn another_subscription_cannot_spend_an_unbacked_balance() {
    let other = changed(renewal_on_pro(2000), json!({"parent": {"subscription_details": {"subscription": "sub_2"}}}));
    world(month(1)).in_any_order(&[unpaid_signup(), seats(3, 5, 1), other], credits(&[0]));
}
