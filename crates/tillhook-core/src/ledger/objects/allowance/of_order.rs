//! The allowances of an order: one for each of its lines that has credits.

use super::{Activity, Gift, Holder};
use crate::{
    fact::{LineItem, Order, OrderStatus},
    ledger::{
        credits::{
            charges::refunded_share,
            division::whole_credits,
            rates::{Price, Rates},
        },
        derive::{Derive, Object},
        key::Missing,
        objects::{customer::Customer, payment::Payment, subscription::Item, term::Term},
        plans::{Plan, Plans},
        row::Row,
    },
};

/// It comes after the order's sale is derived.
pub(in crate::ledger) fn derive(id: &str, row: &mut Row<Payment>, cx: &mut Derive) -> Result<(), Missing> {
    if !cx.rules.has_credits() {
        return Ok(());
    }
    let order = Payment::view(id, row, cx.rows)?.filter(|order| row.is_ours() && order.status == OrderStatus::Paid);
    let gifts = order.map(|order| gifts(&order, row, cx)).transpose()?.unwrap_or_default();
    let count = gifts.len() as i64;
    let ids: Vec<_> = (0..count.max(row.derived.allowances)).map(|number| super::id(id, number)).collect();
    super::prepare(&ids, cx)?;
    let mut gifts = gifts.into_iter();
    for id in &ids {
        match gifts.next() {
            Some(gift) => super::give(cx.rows, id, gift)?,
            None => super::withdraw(cx.rows, id)?,
        }
    }
    row.derived.allowances = count;
    Ok(())
}

fn gifts(order: &Order, row: &Row<Payment>, cx: &Derive) -> Result<Vec<Gift>, Missing> {
    let rates = cx.rules.rates();
    let terms = terms(row, &cx.rules.plans, &rates);
    if terms.is_empty() {
        return Ok(Vec::new());
    }
    let reference = match (row.record.purchase.user(cx.rules), &order.customer) {
        (None, Some(customer)) => cx.rows.get::<Customer>(customer)?.and_then(|row| row.derived.reference.as_ref()),
        (own, _) => own,
    };
    let is_taken_back = row.record.is_refunded_in_full() || row.record.is_charged_back(cx.rows)?;
    let kept = if is_taken_back { 0.0 } else { 1.0 - refunded_share(order.amount_refunded, order.amount.unwrap_or(0)) };
    let gift = |(term, plan): (Term, &Plan)| Gift {
        holder: Holder { customer: order.customer.clone(), reference: reference.cloned() },
        plan: plan.name.clone(),
        credits: whole_credits(plan.credits as f64 * term.quantity as f64 * kept),
        activity: match term.ends_at {
            _ if is_taken_back || cx.rules.plans.is_empty() => Activity::Inactive,
            Some(_) if term.starts_at > row.record.purchase.paid_at() => Activity::Queued,
            Some(_) => Activity::Expiring,
            None => Activity::Active,
        },
        start: term.starts_at,
        end: term.ends_at,
        subscription: None,
        order: Some(order.id.clone()),
    };
    Ok(terms.into_iter().map(gift).collect())
}

fn price(item: &Item) -> Price<'_> {
    Price { id: item.price.as_deref(), lookup_key: item.lookup_key.as_deref(), product: item.product.as_deref() }
}

/// What was bought that has credits, in the order of the lines. A pack keeps them when it is no longer sold.
fn terms<'a>(row: &Row<Payment>, plans: &Plans, rates: &'a Rates) -> Vec<(Term, &'a Plan)> {
    let purchase = &row.record.purchase;
    if purchase.session.as_ref().is_some_and(|session| session.is_signup) {
        return Vec::new();
    }
    let rate = |term: &Term, end| match &term.item {
        Some(item) => rates.of_price(price(item), term.starts_at, end),
        None => rates.of_plan(&term.plan, term.starts_at, end),
    };
    let mut sold = row.derived.sale.iter().flat_map(|sale| &sale.terms).peekable();
    let line = |line: &LineItem| {
        let LineItem { price, product, lookup_key, quantity, .. } = line.clone();
        let item = Item { price, product, lookup_key, quantity, period_end: None };
        Term { quantity: quantity.unwrap_or(1), item: Some(item), ..Term::default() }
    };
    let named = |plan: &String| Term { plan: plan.clone(), quantity: 1, ..Term::default() };
    let lines: Vec<_> = match &purchase.line_items {
        Some(lines) => lines.iter().map(line).collect(),
        None => purchase.named_plan().map(named).into_iter().collect(),
    };
    let terms = lines.into_iter().filter_map(|line| {
        if let Some(term) = sold.next_if(|term| term.item == line.item) {
            return Some((term.clone(), rate(term, term.ends_at.unwrap_or(i64::MAX))?));
        }
        let is_still_sold = line.item.as_ref().map_or(plans.get(&line.plan), |item| item.plan(plans)).is_some();
        let term = Term { starts_at: purchase.paid_at(), ..line };
        let plan = rate(&term, term.starts_at).filter(|plan| !is_still_sold && plan.lasts.is_none())?;
        Some((term, plan))
    });
    terms.filter(|(term, plan)| term.quantity > 0 && plan.credits > 0).collect()
}
