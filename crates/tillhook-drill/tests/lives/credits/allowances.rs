//! The app's table of allowances, against what was promised and what was paid for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tillhook_core::ledger::Plans;
use tillhook_drill::model::{LineKind, Paid, PaidKind, Period, Step, TrueAllowance};

use super::plans::{PACK_CREDITS, is_taken_back, known_orders, offers, plans};
use crate::app::{Table, text, time};
use crate::conditions::{Order, Source};
use crate::play::{Play, Verdict};
use crate::tally::Exemption;

/// Stripe's events hold this many of an invoice's lines.
const LINES_IN_AN_EVENT: usize = 10;

static PLANS: LazyLock<Plans> = LazyLock::new(plans);

fn all<'a>(play: &'a Play) -> impl Iterator<Item = &'a Value> {
    play.engine.app.keys(Table::Allowances).map(|id| play.engine.app.state(Table::Allowances, id))
}

fn credits(allowance: &Value) -> i64 {
    allowance["credits"].as_i64().expect("a number")
}

fn subscriptions<'a>(play: &'a Play) -> BTreeSet<&'a str> {
    let paid = play.script.truth.payments.iter().filter_map(|paid| paid.subscription.as_deref());
    paid.chain(all(play).filter_map(|allowance| allowance["subscription"].as_str())).collect()
}

fn invoices<'a>(play: &'a Play, subscription: &'a str) -> impl Iterator<Item = &'a Paid> {
    play.script.truth.payments.iter().filter(move |paid| paid.subscription.as_deref() == Some(subscription))
}

/// The periods that are paid for, in the order of their payments.
fn periods<'a>(play: &'a Play, subscription: &'a str) -> Vec<(Period, &'a Paid)> {
    let begun = |paid: &'a Paid| if let PaidKind::Period(period) = paid.kind { Some((period, paid)) } else { None };
    invoices(play, subscription).filter_map(begun).collect()
}

fn has_unordered_periods(play: &Play, subscription: &str) -> bool {
    periods(play, subscription).windows(2).any(|pair| {
        let [(earlier, _), (later, paid)] = pair else { return false };
        let is_credited = paid.lines.iter().any(|it| it.kind == LineKind::UnusedTime && it.period.end == earlier.end);
        earlier.start == later.start && earlier.end != later.end && !is_credited
    })
}

fn excuse(play: &Play, subscription: &str) -> Option<Exemption> {
    let is_cut =
        !play.conditions.has_key() && invoices(play, subscription).any(|it| it.lines.len() > LINES_IN_AN_EVENT);
    let has_unseen_key = play.conditions.source == Source::Thin
        && invoices(play, subscription).flat_map(|paid| &paid.lines).any(|line| {
            let is_keyed = PLANS.iter().any(|plan| plan.prices.contains(&line.price.lookup_key));
            is_keyed && !play.engine.prices_read.contains(&(subscription.to_owned(), line.price.id.clone()))
        });
    is_cut.then_some(Exemption::LinesPastTheTenth).or(has_unseen_key.then_some(Exemption::PriceReplacedBeforeRead))
}

pub fn compare(play: &Play, at: i64, verdict: &mut Verdict) {
    for (table, field) in [(Table::Customers, "customer"), (Table::Users, "reference")] {
        for key in play.engine.app.keys(table) {
            let sum: i64 = all(play).filter(|it| it[field] == key && it["active"] == true).map(credits).sum();
            verdict.compare("access", play.engine.app.state(table, key), &json!({"credits": sum}), |_| None);
        }
    }
    let is_end = play.schedule.checkpoints.last() == Some(&at);
    for subscription in subscriptions(play) {
        let truth = &play.script.truth;
        // The truth doesn't say when money went back.
        if is_end || !invoices(play, subscription).any(|paid| truth.returns.iter().any(|it| it.payment == paid.id)) {
            compare_subscription(play, subscription, at, verdict);
        }
    }
}

fn compare_subscription(play: &Play, subscription: &str, at: i64, verdict: &mut Verdict) {
    let truth = &play.script.truth;
    let promised = truth.allowances(subscription, at, &offers());
    let grants = truth.customers.iter().any(|customer| {
        truth.access_of_customer(customer, at, play.conditions.policy).subscriptions.iter().any(|id| id == subscription)
    });
    let customer =
        invoices(play, subscription).next().map(|paid| play.engine.app.state(Table::Customers, &paid.customer));
    let for_activity = customer.and_then(|kept| crate::access::excuse(play, kept, at));
    let unordered = has_unordered_periods(play, subscription).then_some(Exemption::PeriodsInOneSecond);
    let exemption = excuse(play, subscription).or(unordered);
    let mut told: Vec<_> = all(play).filter(|it| it["subscription"] == subscription).collect();
    for TrueAllowance { period, credits: expected, is_newest, .. } in promised {
        let Some(found) = told.iter().position(|it| it["period_start"] == time(period.start)).map(|it| told.remove(it))
        else {
            verdict.fault_unless(
                exemption,
                "an allowance is missing",
                format!("{subscription} from {}", time(period.start)),
            );
            continue;
        };
        let user = truth.users_of(subscription, at..=at).next();
        let fields = json!({"period_end": time(period.end), "active": is_newest && grants, "reference": user});
        verdict.compare("an allowance", found, &fields, |_| exemption.or(for_activity));
        verdict.tally.count(if expected.is_some() { "exact allowances" } else { "allowances with only a limit" }, 1);
        if expected.is_some_and(|expected| !(expected - 1.001..expected + 0.001).contains(&(credits(found) as f64))) {
            verdict.fault_unless(exemption, "the credits of an allowance", format!("{found}, not {expected:?}"));
        }
    }
    // One that appeared while events were missing, or an earlier period was unpaid, is withdrawn. Otherwise none does.
    let is_paid_in_order = periods(play, subscription).is_sorted_by_key(|(period, _)| period.start);
    let may_be_withdrawn = play.conditions.order != Order::Prompt || play.conditions.has_key() || !is_paid_in_order;
    for extra in told.into_iter().filter(|it| credits(it) != 0 || it["active"] == true || !may_be_withdrawn) {
        verdict.fault_unless(exemption, "an allowance too many", extra.to_string());
    }
}

pub fn compare_at_the_end(play: &Play, verdict: &mut Verdict) {
    for kept in all(play) {
        let found = play.engine.look_up(|ledger| ledger.allowance(text(&kept["id"])));
        if found != *kept {
            verdict.fault("a look-up differs from the app's allowance", format!("{found}, not {kept}"));
        }
    }
    for subscription in subscriptions(play) {
        verdict.tally.count("subscriptions held to what they paid", 1);
        let given: i64 = all(play).filter(|it| it["subscription"] == subscription).map(credits).sum();
        let paid_for = play.script.truth.credits_paid_for(subscription, &offers());
        if given as f64 > paid_for + 0.001 {
            let particulars = format!("{subscription} has {given}, and paid for {paid_for}");
            verdict.fault_unless(excuse(play, subscription), "credits were minted", particulars);
        }
    }
    let gift = |step: &Step| if let Step::Credit(cents) = step { *cents } else { 0 };
    let most = play.script.truth.credits_money_can_buy(play.script.life.steps().iter().map(gift).sum(), &offers());
    let given: i64 = all(play).filter(|it| it["subscription"].is_string()).map(credits).sum();
    if given as f64 > most + 0.001 {
        let exemption = subscriptions(play).into_iter().find_map(|subscription| excuse(play, subscription));
        let particulars = format!("{given} were given, and the money that came in buys {most}");
        verdict.fault_unless(exemption, "credits were bought with money that nobody paid", particulars);
    }

    let mut of_orders: Vec<_> = all(play).filter(|it| it["order"].is_string()).collect();
    for order in known_orders(play).filter(|order| order.lines[0].price.product == "prod_pack") {
        let found = of_orders.iter().position(|it| it["order"] == order.id).map(|at| of_orders.remove(at));
        let is_kept = !is_taken_back(play, order);
        let whole = PACK_CREDITS * order.lines[0].quantity;
        let credits = if is_kept { whole * (order.amount - order.amount_refunded) / order.amount } else { 0 };
        let expected = json!({"credits": credits, "active": is_kept, "customer": order.customer, "period_end": null});
        verdict.tally.count("packs", 1);
        verdict.compare("a pack", found.unwrap_or(&Value::Null), &expected, |_| None);
    }
    of_orders.into_iter().for_each(|extra| verdict.fault("an order's allowance too many", extra.to_string()));
}
