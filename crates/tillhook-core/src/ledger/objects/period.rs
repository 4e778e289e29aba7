//! What was paid for one period of a subscription. Times are in Unix seconds.
//!
//! It is keyed by the period's end, which each of its lines names, so an invoice finds it whatever has come before.

use std::collections::BTreeMap;

use super::credits::Credits;
use crate::ledger::{
    credits::{
        backing::Shortfall,
        charges::{Charge, Effect, Opening, Purchase},
        division::Overdraft,
    },
    derive::{Derive, Object},
    draft::Draft,
    key::{Key, Kind, Missing},
    row::{Record, Row},
};

/// Three changes a day for a year, each with an invoice of its own.
const MAX_INVOICES: usize = 1100;

pub(super) fn key(subscription: &str, end: i64) -> Key {
    Key::new(Kind::Period, &format!("{subscription}:{end}"))
}

stored! {
    /// A subscription's items as they were first seen in a period.
    struct Items {
        pub start as "s": i64,
        pub end as "e": i64,
        pub seen_at as "a": i64,
        pub is_trial as "t": bool,
        /// Whether it is the subscription's first period, which may be shorter than its interval.
        pub is_first as "f": bool,
        pub charges as "c": Vec<Charge>,
    }
}

stored! {
    /// Its invoices' rows are its record.
    struct Period {}
}

stored! {
    struct Paid {
        subscription as "u": String,
        pub end as "e": i64,
        /// By invoice.
        pub purchases as "p": BTreeMap<String, Purchase>,
        /// Whether the lines of the invoice that begins it are known, paid or not.
        pub is_billed as "b": bool,
        /// Whether an invoice found no room. It may have taken credits away, so the period then gives none.
        pub is_overfull as "x": bool,
        /// What stands in for lines that aren't known.
        pub items as "i": Option<Items>,
        /// By the end of the period whose renewal has them.
        pub overdrafts as "o": BTreeMap<i64, Overdraft>,
        /// By invoice, for those that unbacked money has a part in.
        pub shortfalls as "s": BTreeMap<String, Shortfall>,
        /// The ends of the periods of its run, unless it is alone.
        pub run as "r": Vec<i64>,
        /// A fingerprint of each allowance of the run, by its start. One period of a run has them all.
        pub given as "g": BTreeMap<i64, u64>,
    }
}

impl Paid {
    /// The lines that began it.
    pub fn openings(&self) -> impl Iterator<Item = &Charge> + Clone {
        self.purchases.values().flat_map(|purchase| {
            let is_signup = purchase.opens == Some(Opening::Signup);
            let charges = purchase.charges.iter().filter(|charge| charge.end == self.end);
            charges
                .filter(move |charge| charge.effect == Effect::Whole || (is_signup && charge.effect == Effect::Debit))
        })
    }

    /// The paid invoice that began it, if its lines aren't known.
    pub fn unread_invoice(&self) -> Option<&String> {
        self.purchases.iter().find(|(_, purchase)| purchase.opens == Some(Opening::Items)).map(|(id, _)| id)
    }

    /// The items, if it goes by them. `missed` is the end of the period that began before anything was known.
    pub fn stand_in(&self, missed: Option<i64>) -> Option<&Items> {
        let is_taken_as_paid = self.unread_invoice().is_some() || (missed == Some(self.end) && !self.is_billed);
        self.items.as_ref().filter(|_| is_taken_as_paid && self.openings().next().is_none())
    }

    /// `None` until it is known to be paid for.
    pub fn start(&self, missed: Option<i64>) -> Option<i64> {
        self.openings().map(|charge| charge.start).min().or(self.stand_in(missed).map(|items| items.start))
    }
}

pub(super) fn get<'a>(rows: &'a Draft, subscription: &str, end: i64) -> Result<Option<&'a Paid>, Missing> {
    Ok(rows.get_stored::<Period>(&key(subscription, end).id)?.map(|row| &row.derived))
}

/// The period to change. Unlike [`edit`], this doesn't have its allowances worked out again.
pub(super) fn get_mut<'a>(rows: &'a mut Draft, subscription: &str, end: i64) -> Result<&'a mut Paid, Missing> {
    // A new row needs the stamp of the rules.
    if get(rows, subscription, end)?.is_none() {
        rows.touch([key(subscription, end)]);
    }
    let paid = &mut rows.get_stored_mut::<Period>(&key(subscription, end).id)?.derived;
    subscription.clone_into(&mut paid.subscription);
    paid.end = end;
    Ok(paid)
}

fn edit<'a>(rows: &'a mut Draft, subscription: &str, end: i64) -> Result<&'a mut Paid, Missing> {
    rows.touch([key(subscription, end)]);
    get_mut(rows, subscription, end)
}

pub(super) fn note_billed(rows: &mut Draft, subscription: &str, end: i64) -> Result<(), Missing> {
    if !get(rows, subscription, end)?.is_some_and(|paid| paid.is_billed) {
        edit(rows, subscription, end)?.is_billed = true;
    }
    Ok(())
}

/// Sets what an invoice bought in a period, or takes it out.
pub(super) fn file(
    cx: &mut Derive,
    subscription: &str,
    end: i64,
    invoice: &str,
    purchase: Option<Purchase>,
) -> Result<(), Missing> {
    if get(cx.rows, subscription, end)?.and_then(|paid| paid.purchases.get(invoice)) == purchase.as_ref() {
        return Ok(());
    }
    let paid = edit(cx.rows, subscription, end)?;
    paid.purchases.remove(invoice);
    let Some(purchase) = purchase else { return Ok(()) };
    if paid.purchases.len() < MAX_INVOICES {
        paid.purchases.insert(invoice.to_owned(), purchase);
    } else {
        paid.is_overfull = true;
        cx.flag(format!(
            "{subscription} has more than {MAX_INVOICES} paid invoices in one period, which therefore gives no credits: \
             bill its changes with the renewal"
        ));
    }
    Ok(())
}

impl Record for Period {
    const KIND: Kind = Kind::Period;

    type Derived = Paid;
}

impl Object for Period {
    type View = ();

    fn derive(_: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let Paid { subscription, end, .. } = &row.derived;
        if !subscription.is_empty() {
            cx.rows.edit::<Credits>(subscription)?.derived.due.insert(*end);
        }
        Ok(())
    }

    fn view(_: &str, _: &Row<Self>, _: &Draft) -> Result<Option<()>, Missing> {
        Ok(None)
    }
}
