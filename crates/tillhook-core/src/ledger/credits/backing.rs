//! Finds what invoices were paid with money that nobody paid.
//!
//! Stripe credits unused time even if its invoice is unpaid or disputed, or it was never billed. Such a credit is
//! *unbacked*: it takes no credits away, and what it pays for gives none, on its own invoice or through the customer's
//! balance. It is counted in money, since it may be spent on a plan with other credits. What goes to the balance and is
//! refunded too buys nothing either.

use std::collections::{BTreeMap, BTreeSet};

use super::charges::{Charge, Effect, Purchase, WHOLE_SHARE};
use crate::ledger::stored::lower;

stored! {
    /// The unbacked money of one subscription.
    #[derive(Copy)]
    struct Unbacked {
        pub amount as "a": i64,
        /// When the first of it was credited.
        pub since as "s": Option<i64>,
    }
}

stored! {
    /// How much of a purchase is unbacked. Shares are out of [`WHOLE_SHARE`].
    struct Shortfall {
        /// The share of each line that is no credit.
        debits as "d": i64,
        /// The shares of the credit lines that have one, by their places among the charges.
        credits as "c": Vec<(usize, i64)>,
        /// The unbacked money that the balance paid.
        from_balance as "b": i64,
    }
}

impl Shortfall {
    pub fn apply(&self, purchase: &mut Purchase) {
        purchase.total = purchase.total.saturating_sub(self.from_balance);
        for (place, charge) in purchase.charges.iter_mut().enumerate() {
            charge.unbacked = match charge.effect {
                Effect::Credit => self.credits.iter().find(|it| it.0 == place).map_or(0, |it| it.1),
                _ => self.debits,
            };
        }
    }
}

/// What is known of one period.
pub(in crate::ledger) struct Records<'a> {
    /// By invoice.
    pub purchases: Vec<(&'a str, &'a Purchase)>,
    /// The items that stand in for its lines.
    pub items: &'a [Charge],
    /// A credit from this time or before may be for a line that isn't known, and is taken to be backed.
    pub unknown_until: Option<i64>,
}

#[derive(Default)]
pub(in crate::ledger) struct Backing {
    /// By the period's end, and then by invoice.
    pub shortfalls: BTreeMap<i64, BTreeMap<String, Shortfall>>,
    /// The ends of the periods with a credit line that gives back more than paid invoices show, or refunded money.
    pub unmatched: BTreeSet<i64>,
    pub unbacked: Unbacked,
}

/// A credit line, with the shares of it that give back each kind of line.
struct Credit<'a> {
    /// The end of the period that it is filed with.
    period: i64,
    place: usize,
    invoice: &'a str,
    charge: &'a Charge,
    /// Lines of its own invoice, which it only cancels.
    own: f64,
    /// Lines of other paid invoices. It is backed as far as those were.
    others: Vec<(&'a str, f64)>,
    unpaid: f64,
}

/// What is left of a line that a credit may give back.
struct Debit<'a> {
    /// `None` for an item that stands in for a line.
    bought: Option<(&'a str, &'a Purchase)>,
    charge: &'a Charge,
    quantity: i64,
}

/// What unbacked money paid of one invoice.
#[derive(Clone, Copy, Default, PartialEq)]
struct Spent {
    share: f64,
    from_lines: f64,
    from_balance: f64,
}

type SpentByInvoice<'a> = BTreeMap<&'a str, Spent>;

impl Credit<'_> {
    fn unbacked_share(&self, spent: &SpentByInvoice) -> f64 {
        let inherited = self.others.iter().filter_map(|(invoice, share)| Some(spent.get(invoice)?.share * share));
        self.unpaid + inherited.sum::<f64>()
    }
}

/// `periods` are one subscription's, by their ends. `elsewhere` is the money of its customer's others.
pub(in crate::ledger) fn assess(periods: &BTreeMap<i64, Records>, elsewhere: &[Unbacked]) -> Backing {
    let mut backing = Backing::default();
    let invoices: BTreeMap<_, _> = periods.values().flat_map(|period| period.purchases.iter().copied()).collect();
    let mut credits = BTreeMap::<_, Vec<_>>::new();
    for credit in match_credits(periods, &mut backing.unmatched) {
        let amount = (credit.charge.credited as f64 * credit.unpaid).round() as i64;
        backing.unbacked.amount = backing.unbacked.amount.saturating_add(amount);
        lower(&mut backing.unbacked.since, (amount > 0).then(|| invoices[credit.invoice].funding.finalized_at));
        credits.entry(credit.invoice).or_default().push(credit);
    }
    let refunded = refunded_deposits(periods, &invoices, &credits);
    for (invoice, amount) in &refunded {
        backing.unbacked.amount = backing.unbacked.amount.saturating_add(amount.round() as i64);
        lower(&mut backing.unbacked.since, Some(invoices[invoice].funding.finalized_at));
        backing.unmatched.extend(credits[invoice].iter().map(|credit| credit.period));
    }
    let spent = follow_money(&invoices, &credits, &refunded, elsewhere);

    let stored = |share: f64| (share.clamp(0.0, 1.0) * WHOLE_SHARE as f64).round() as i64;
    for (end, period) in periods {
        for (invoice, _) in &period.purchases {
            let Spent { share, from_balance, .. } = spent.get(invoice).copied().unwrap_or_default();
            let lines = credits.get(invoice).into_iter().flatten().filter(|credit| credit.period == *end);
            let shares = lines.map(|it| (it.place, stored(it.unbacked_share(&spent) + it.own * share)));
            let shortfall = Shortfall {
                debits: stored(share),
                credits: shares.filter(|(_, share)| *share > 0).collect(),
                from_balance: from_balance.round() as i64,
            };
            if shortfall != Shortfall::default() {
                backing.shortfalls.entry(*end).or_default().insert((*invoice).to_owned(), shortfall);
            }
        }
    }
    backing
}

/// Has each credit line give back lines of its price and period: those of its own invoice first, and then the latest.
fn match_credits<'a>(periods: &BTreeMap<i64, Records<'a>>, unmatched: &mut BTreeSet<i64>) -> Vec<Credit<'a>> {
    let mut debits = Vec::new();
    let mut credits = Vec::new();
    for (&period, records) in periods {
        debits.extend(records.items.iter().map(|charge| Debit { bought: None, charge, quantity: charge.quantity }));
        for &(invoice, purchase) in &records.purchases {
            for (place, charge) in purchase.charges.iter().enumerate() {
                if charge.effect == Effect::Credit {
                    credits.push(Credit { period, place, invoice, charge, own: 0.0, others: Vec::new(), unpaid: 0.0 });
                } else {
                    debits.push(Debit { bought: Some((invoice, purchase)), charge, quantity: charge.quantity });
                }
            }
        }
    }
    credits.sort_by_key(|credit| credit.charge.start);
    for credit in &mut credits {
        let Credit { invoice: own, charge, .. } = *credit;
        let fits = |it: &Charge| it.end == charge.end && it.start <= charge.start && it.price == charge.price;
        let mut found: Vec<_> = debits.iter_mut().filter(|debit| debit.quantity > 0 && fits(debit.charge)).collect();
        found.sort_by_key(|debit| (debit.bought.is_some_and(|(invoice, _)| invoice == own), debit.charge.start));
        let share = |quantity: i64| quantity as f64 / charge.quantity.max(1) as f64;
        let mut left = charge.quantity;
        for debit in found.into_iter().rev() {
            let taken = left.min(debit.quantity);
            if taken == 0 {
                break;
            }
            left -= taken;
            debit.quantity -= taken;
            match debit.bought {
                Some((invoice, _)) if invoice == own => credit.own += share(taken),
                Some((_, purchase)) if purchase.is_charged_back => credit.unpaid += share(taken),
                Some((invoice, _)) => credit.others.push((invoice, share(taken))),
                None => _ = unmatched.insert(credit.period),
            }
        }
        if left > 0 {
            unmatched.insert(credit.period);
            let is_known = periods.get(&charge.end).is_some_and(|period| period.unknown_until < Some(charge.start));
            credit.unpaid += if is_known && charge.credited > 0 { share(left) } else { 0.0 };
        }
    }
    credits
}

/// What each invoice put into the balance that a refund for the credited period has paid out as well.
fn refunded_deposits<'a>(
    periods: &BTreeMap<i64, Records>,
    invoices: &BTreeMap<&str, &Purchase>,
    credits: &BTreeMap<&'a str, Vec<Credit>>,
) -> BTreeMap<&'a str, f64> {
    let undisputed = invoices.iter().filter(|(_, purchase)| !purchase.is_charged_back);
    let mut refunds: BTreeMap<_, _> = undisputed.map(|(invoice, it)| (*invoice, it.refunded as f64)).collect();
    let mut deposits = BTreeMap::new();
    for (&invoice, lines) in credits {
        let unpaid: f64 = lines.iter().map(|credit| credit.charge.credited as f64 * credit.unpaid).sum();
        let mut deposit = -(invoices[invoice].total as f64) - unpaid;
        for (paid, _) in lines.iter().filter_map(|it| periods.get(&it.charge.end)).flat_map(|it| &it.purchases) {
            if let Some(refund) = refunds.get_mut(paid).filter(|refund| **refund > 0.0 && deposit > 0.0) {
                let taken = deposit.min(*refund);
                *refund -= taken;
                deposit -= taken;
                *deposits.entry(invoice).or_default() += taken;
            }
        }
    }
    deposits
}

/// Goes through the invoices in the order in which they met the balance.
fn follow_money<'a>(
    invoices: &BTreeMap<&'a str, &Purchase>,
    credits: &BTreeMap<&str, Vec<Credit>>,
    refunded: &BTreeMap<&str, f64>,
    elsewhere: &[Unbacked],
) -> SpentByInvoice<'a> {
    let lines = |invoice: &str| credits.get(invoice).into_iter().flatten();
    let unbacked = |invoice: &str, spent: &SpentByInvoice| -> f64 {
        lines(invoice).map(|credit| credit.charge.credited as f64 * credit.unbacked_share(spent)).sum()
    };
    let mut by_second = BTreeMap::<_, Vec<_>>::new();
    for (&invoice, &purchase) in invoices.iter().filter(|(_, purchase)| purchase.is_paid_by_credit()) {
        by_second.entry(purchase.funding.finalized_at).or_default().push((invoice, purchase));
    }
    let mut spent = SpentByInvoice::new();
    let mut unspent: f64 = 0.0;
    for (second, group) in by_second {
        // The merchant may have taken it off the balance.
        unspent = unspent.min(group.iter().map(|(_, purchase)| purchase.funding.balance).max().unwrap_or(0) as f64);
        unspent += group.iter().filter_map(|(invoice, _)| refunded.get(invoice)).sum::<f64>();
        let of_others: f64 = elsewhere.iter().filter(|it| it.since <= Some(second)).map(|it| it.amount as f64).sum();
        // Nothing gives the order within a second, so each may have been paid from any of the others.
        for _ in 0..group.len() {
            let deposited: f64 = group.iter().map(|(invoice, _)| unbacked(invoice, &spent)).sum();
            let paid = group.iter().map(|&(invoice, purchase)| {
                let credited = lines(invoice).map(|it| it.charge.credited as f64 * (1.0 - it.own)).sum();
                let own = unbacked(invoice, &spent);
                (invoice, pay(purchase, credited, own, unspent + of_others + deposited - own))
            });
            let news: Vec<_> = paid.filter(|(invoice, paid)| spent.get(invoice) != Some(paid)).collect();
            if news.is_empty() {
                break;
            }
            spent.extend(news);
        }
        for (invoice, _) in group {
            unspent += unbacked(invoice, &spent) - spent[invoice].from_lines - spent[invoice].from_balance;
        }
    }
    spent
}

/// Backed money is spent first, both of what the invoice's lines `credited` and of the balance.
fn pay(purchase: &Purchase, credited: f64, unbacked_in_lines: f64, unbacked_in_balance: f64) -> Spent {
    let beyond_backed = |used: f64, all: f64, unbacked: f64| (used - (all - unbacked).max(0.0)).max(0.0);
    let cost = (purchase.total as f64 + credited).max(0.0);
    let from_lines = beyond_backed(cost.min(credited), credited, unbacked_in_lines);
    let funding = purchase.funding;
    let from_balance = beyond_backed(funding.from_balance as f64, funding.balance as f64, unbacked_in_balance);
    Spent { share: ((from_lines + from_balance) / cost.max(1.0)).min(1.0), from_lines, from_balance }
}
