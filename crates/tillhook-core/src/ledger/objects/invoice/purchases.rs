//! Files what an invoice bought with the periods that it concerns.

use std::collections::BTreeMap;

use super::Invoice;
use crate::{
    fact::InvoiceStatus as Status,
    ledger::{
        credits::charges::{Charge, Effect, Opening, Purchase},
        derive::Derive,
        key::{Key, Kind, Missing},
        objects::{
            credits::{self, Credits, Unread},
            period,
            standing::{Purpose, SAME_WORK_SECONDS},
        },
        row::Row,
        rules::Rules,
    },
};

/// Stripe's events hold this many of an invoice's lines.
const LINES_IN_AN_EVENT: usize = 10;

/// All that credits need of one invoice.
struct Filing {
    invoice: String,
    subscription: String,
    /// The ends of the periods that it bills in advance, paid or not.
    billed: Vec<i64>,
    /// By the period's end. `None` takes it out of a period.
    purchases: BTreeMap<i64, Option<Purchase>>,
    unread: Option<Unread>,
    reference: Option<String>,
}

/// Files an invoice that is being derived. It comes after the invoice's facts, which wait for lines that were left out.
pub(super) fn derive(id: &str, row: &mut Row<Invoice>, cx: &mut Derive) -> Result<(), Missing> {
    if !cx.rules.has_credits() {
        return Ok(());
    }
    let bill = &row.record.bill;
    row.derived.was_whole |= bill.is_whole && bill.lines.len() > LINES_IN_AN_EVENT && is_paid(row);
    let awaits_lines = is_cut(row) && cx.can_read() && (cx.is_waiting() || row.derived.was_whole);
    Filing::of(id, row, cx.rules).filter(|_| !awaits_lines).map_or(Ok(()), |filing| filing.file(cx))
}

/// Files the subscription's invoices that this fold has written, ahead of their turn. Its customer is derived before
/// them, and would otherwise be told first without their credits.
pub(in crate::ledger) fn file_written(subscription: &str, cx: &mut Derive) -> Result<(), Missing> {
    let written = cx.rows.written::<Invoice>();
    let own = written.filter(|(_, row)| row.record.subscription.as_deref() == Some(subscription) && !is_cut(row));
    let filings: Vec<_> = own.filter_map(|(id, row)| Filing::of(id, row, cx.rules)).collect();
    filings.into_iter().try_for_each(|filing| filing.file(cx))
}

/// The same for one invoice that this fold may not have touched.
pub(in crate::ledger) fn file_stored(id: &str, cx: &mut Derive) -> Result<(), Missing> {
    let row = cx.rows.get::<Invoice>(id)?.filter(|row| !is_cut(row));
    row.and_then(|row| Filing::of(id, row, cx.rules)).map_or(Ok(()), |filing| filing.file(cx))
}

fn is_paid(row: &Row<Invoice>) -> bool {
    row.record.timeline.newest().is_some_and(|state| state.status == Status::Paid)
}

fn is_cut(row: &Row<Invoice>) -> bool {
    !row.record.bill.is_whole && !row.record.bill.lines.is_empty()
}

impl Filing {
    fn of(id: &str, row: &Row<Invoice>, rules: &Rules) -> Option<Filing> {
        let Invoice { subscription, timeline, bill, created, .. } = &row.record;
        let state = timeline.newest()?;
        let purpose = bill.purpose(state.billing_reason.as_deref());
        let is_opening = |charge: &Charge| match charge.effect {
            Effect::Whole => true,
            Effect::Debit => purpose == Purpose::Signup,
            Effect::Credit => false,
        };
        let (openings, prorations): (Vec<_>, Vec<_>) =
            bill.charges(purpose, *created).into_iter().partition(is_opening);
        let mut filing = Filing {
            invoice: id.to_owned(),
            subscription: subscription.clone()?,
            billed: openings.iter().map(|charge| charge.end).collect(),
            purchases: BTreeMap::new(),
            unread: None,
            reference: state.reference(rules).cloned(),
        };
        if !is_paid(row) {
            // The first version kept no lines, and only their period.
            let period = state.period.filter(|_| bill.lines.is_empty() && purpose.begins_period());
            filing.billed.extend(period.map(|(end, _)| end));
            return Some(filing);
        }
        let payments = || row.derived.payments.values();
        let bare = Purchase {
            is_cut: is_cut(row),
            total: bill.total.or(state.amount).unwrap_or(0),
            refunded: payments().fold(0, |sum, payment| payment.amount_refunded.saturating_add(sum)),
            is_charged_back: payments().any(|payment| payment.is_charged_back),
            funding: bill.funding(state.amount, *created),
            ..Purchase::default()
        };
        let may_open = (bare.is_cut && purpose != Purpose::Other) || (bill.lines.is_empty() && purpose.begins_period());
        filing.unread = (may_open && openings.is_empty()).then(|| Unread {
            invoice: id.to_owned(),
            created: *created,
            is_change: purpose.is_update(),
            period: state.period.filter(|_| bill.lines.is_empty()).and_then(|(end, start)| Some((start?, end))),
            purchase: Purchase { opens: Some(Opening::Items), ..bare.clone() },
        });
        filing.sort(purpose, openings, prorations, &bare);
        Some(filing)
    }

    /// A line belongs to the period with its end, unless that is over and the invoice renews it.
    fn sort(&mut self, purpose: Purpose, openings: Vec<Charge>, prorations: Vec<Charge>, bare: &Purchase) {
        let opening = match purpose {
            Purpose::Signup => Opening::Signup,
            Purpose::Restart => Opening::Restart,
            _ => Opening::Renewal,
        };
        let renewed = openings.iter().map(|charge| (charge.start, charge.end)).min();
        for charge in openings {
            let purchase = self.purchase(charge.end, bare);
            purchase.opens = Some(opening);
            purchase.charges.push(charge);
        }
        for charge in prorations {
            match renewed.filter(|(start, _)| charge.end <= start.saturating_add(SAME_WORK_SECONDS)) {
                // Some of a change's lines say nothing of what it came to.
                _ if bare.is_cut => _ = self.purchase(charge.end, bare),
                Some((_, end)) => {
                    self.purchases.entry(charge.end).or_default();
                    self.purchase(end, bare).charges.push(charge);
                }
                None => self.purchase(charge.end, bare).charges.push(charge),
            }
        }
    }

    fn purchase(&mut self, end: i64, bare: &Purchase) -> &mut Purchase {
        self.purchases.entry(end).or_default().get_or_insert_with(|| bare.clone())
    }

    fn file(self, cx: &mut Derive) -> Result<(), Missing> {
        let Filing { invoice, subscription, billed, purchases, unread, reference } = self;
        if billed.is_empty() && purchases.is_empty() && unread.is_none() {
            return Ok(());
        }
        let periods = billed.iter().chain(purchases.keys()).map(|end| period::key(&subscription, *end));
        if cx.retells() {
            cx.rows.touch(periods.clone());
        }
        cx.rows.need(periods.chain([Key::new(Kind::Credits, &subscription)]))?;
        for end in billed {
            period::note_billed(cx.rows, &subscription, end)?;
        }
        if purchases.is_empty() && unread.is_none() {
            return Ok(());
        }
        for (end, purchase) in purchases {
            period::file(cx, &subscription, end, &invoice, purchase)?;
        }
        let known = cx.rows.get::<Credits>(&subscription)?.map(|row| row.derived.invoices.clone()).unwrap_or_default();
        let invoices = known.with(&invoice, unread, reference);
        credits::set_invoices(cx.rows, &subscription, invoices)
    }
}
