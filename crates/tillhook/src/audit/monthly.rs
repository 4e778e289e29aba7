//! What a subscription comes to in a month, from Stripe's JSON.

use serde::Deserialize;
use serde_json::Value;

use super::{report::Money, stripe::entries};
use crate::stripe::catalog::Price;

/// Its latest invoice, if that is paid and bought one whole period.
pub(super) fn paid(subscription: &Value, invoice: &Value) -> Option<Money> {
    let is_proration =
        |line: &Value| line["proration"] == true || line["parent"]["subscription_item_details"]["proration"] == true;
    let reason = invoice["billing_reason"].as_str();
    let buys_a_period = matches!(reason, Some("subscription_create" | "subscription_cycle"))
        && subscription["status"] != "trialing"
        && !entries(&invoice["lines"]).any(is_proration);
    let mut shares = entries(&subscription["items"]).map(|item| price(item)?.recurring?.times_a_month());
    let share = shares.next()??;
    // Items with different intervals aren't all on each invoice.
    let is_whole = buys_a_period && invoice["status"] == "paid" && shares.all(|other| other == Some(share));
    let total = invoice["total"].as_f64().filter(|_| is_whole)?;
    Some(Money { amount: (total * share).round() as i64, currency: invoice["currency"].as_str()?.to_owned() })
}

/// Its fixed prices, before discounts and tax.
pub(super) fn listed(subscription: &Value) -> Option<Money> {
    let mut sum = None;
    let mut currency = None;
    for item in entries(&subscription["items"]) {
        let Some(price) = price(item) else { continue };
        let Some(amount) = price.monthly_amount() else { continue };
        *sum.get_or_insert(0.0) += amount * item["quantity"].as_f64().unwrap_or(1.0);
        currency = price.currency;
    }
    Some(Money { amount: f64::round(sum?) as i64, currency: currency? })
}

/// Whether all its prices are a fixed zero, as a free tier's are.
pub(super) fn is_free(subscription: &Value) -> bool {
    let mut amounts = entries(&subscription["items"]).map(|item| price(item)?.monthly_amount()).peekable();
    amounts.peek().is_some() && amounts.all(|amount| amount == Some(0.0))
}

fn price(item: &Value) -> Option<Price> {
    Price::deserialize(&item["price"]).ok()
}
