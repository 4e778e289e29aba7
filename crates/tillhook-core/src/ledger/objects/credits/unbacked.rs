//! Notes in a subscription's periods what unbacked money paid for, and tells its customer's other subscriptions of that
//! money, since they share one balance.

use std::collections::{BTreeMap, BTreeSet};

use super::{Book, MAX_SPANS, Subscriber};
use crate::ledger::{
    credits::{
        backing::{self, Backing, Records, Unbacked},
        charges::Purchase,
    },
    derive::Derive,
    draft::Draft,
    key::{Kind, Missing, keys},
    objects::{
        customer::Customer,
        period::{self, Paid},
        standing::SAME_WORK_SECONDS,
    },
};

/// How many of a customer's subscriptions are known to have added to their balance or drawn on it.
const MAX_BALANCE_USERS: usize = 100;

/// Gives the ends of the periods that it has changed. Most subscriptions never have a credit, and cost nothing here.
pub(super) fn follow(
    id: &str,
    book: &mut Book,
    subscriber: &Subscriber,
    due: &BTreeSet<i64>,
    cx: &mut Derive,
) -> Result<Vec<i64>, Missing> {
    let elsewhere = of_others(id, book, cx.rows)?;
    let is_news = |it: &Purchase| it.is_paid_by_credit() || it.is_charged_back || it.refunded > 0;
    let has_news = load(id, due, cx.rows)?.values().any(|paid| paid.purchases.values().any(is_news));
    let is_shared = book.uses_balance && !elsewhere.is_empty();
    if !has_news && !is_shared && book.watched.is_empty() {
        return Ok(Vec::new());
    }

    let missed = subscriber.terms.missed_period;
    let spans = book.spans.iter().map(|(_, end)| end);
    let ends: BTreeSet<_> = spans.chain(due).chain(&book.watched).copied().collect();
    let periods = load(id, &ends, cx.rows)?;
    let purchases = || periods.values().flat_map(|paid| paid.purchases.values());
    let named: BTreeSet<_> = purchases().flat_map(|it| &it.charges).map(|it| it.end).chain(ends.clone()).collect();
    let all = load(id, &named, cx.rows)?;
    let first_end = book.spans.first().map(|(_, end)| *end);
    let records = named.iter().map(|end| (*end, records(all.get(end).copied(), *end, first_end, missed))).collect();
    let Backing { mut shortfalls, unmatched, unbacked } = backing::assess(&records, &elsewhere);

    book.uses_balance |= purchases().any(|purchase| purchase.funding.from_balance > 0);
    let is_watched = |end: &i64, paid: &Paid| {
        let is_in_no_span = paid.start(missed).is_none() && !paid.purchases.is_empty();
        is_in_no_span || unmatched.contains(end) || shortfalls.contains_key(end)
    };
    let watched = periods.iter().filter(|(end, paid)| is_watched(end, paid)).map(|(end, _)| *end);
    book.watched = watched.rev().take(MAX_SPANS).collect();
    let changes = periods.iter().filter_map(|(end, paid)| {
        Some((*end, shortfalls.remove(end).unwrap_or_default())).filter(|(_, new)| *new != paid.shortfalls)
    });
    let mut changed = Vec::new();
    for (end, new) in changes.collect::<Vec<_>>() {
        period::get_mut(cx.rows, id, end)?.shortfalls = new;
        changed.push(end);
    }
    tell_customer(id, book, unbacked, cx.rows)?;
    Ok(changed)
}

fn load<'a>(id: &str, ends: &BTreeSet<i64>, rows: &'a Draft) -> Result<BTreeMap<i64, &'a Paid>, Missing> {
    rows.need(ends.iter().map(|end| period::key(id, *end)))?;
    let mut periods = BTreeMap::new();
    for &end in ends {
        periods.extend(period::get(rows, id, end)?.map(|paid| (end, paid)));
    }
    Ok(periods)
}

/// `first_end` is that of the first period that is known to be paid. An earlier one may have been paid unseen.
fn records(paid: Option<&Paid>, end: i64, first_end: Option<i64>, missed: Option<i64>) -> Records<'_> {
    let purchases = paid.into_iter().flat_map(|paid| &paid.purchases);
    let purchases: Vec<_> = purchases.map(|(invoice, purchase)| (invoice.as_str(), purchase)).collect();
    let items = paid.and_then(|paid| paid.stand_in(missed));
    let is_cut = paid.is_some_and(|paid| paid.is_overfull) || purchases.iter().any(|(_, purchase)| purchase.is_cut);
    let is_seen = paid.is_some_and(|paid| paid.is_billed) || first_end.is_some_and(|first| first < end);
    let unknown_until = match items {
        Some(items) if !is_cut => Some(items.seen_at.saturating_add(SAME_WORK_SECONDS)),
        _ => (is_cut || !is_seen).then_some(end),
    };
    Records { purchases, items: items.map_or(&[], |items| &items.charges), unknown_until }
}

fn balance_users<'a>(book: &'a Book, rows: &'a Draft) -> Result<Option<&'a BTreeMap<String, Unbacked>>, Missing> {
    let Some(customer) = &book.holder.customer else { return Ok(None) };
    Ok(rows.get::<Customer>(customer)?.map(|row| &row.derived.balance_users))
}

fn of_others(id: &str, book: &Book, rows: &Draft) -> Result<Vec<Unbacked>, Missing> {
    let all = balance_users(book, rows)?.into_iter().flatten();
    Ok(all.filter(|(other, it)| *other != id && it.amount > 0).map(|(_, it)| *it).collect())
}

fn tell_customer(id: &str, book: &Book, unbacked: Unbacked, rows: &mut Draft) -> Result<(), Missing> {
    let Some(customer) = &book.holder.customer else { return Ok(()) };
    let before = balance_users(book, rows)?.and_then(|all| all.get(id)).copied();
    let now = (book.uses_balance || unbacked.amount > 0).then_some(unbacked);
    if before == now {
        return Ok(());
    }
    let users = &mut rows.get_mut::<Customer>(customer)?.derived.balance_users;
    users.remove(id);
    if users.len() >= MAX_BALANCE_USERS
        && let Some(least) = users.iter().min_by_key(|(_, it)| it.amount).map(|(id, _)| id.clone())
    {
        users.remove(&least);
    }
    let others: Vec<_> = keys(Kind::Credits, users.keys().map(Some)).collect();
    users.extend(now.map(|it| (id.to_owned(), it)));
    if before.unwrap_or_default() != unbacked {
        rows.touch(others);
    }
    Ok(())
}
