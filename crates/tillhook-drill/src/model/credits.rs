//! How many credits a subscription should have given, and how many it can have at the most.

use std::collections::BTreeMap;

use super::account::MIN_CHARGE;
use super::price::{Interval, Period, Price};
use super::truth::{LineKind, Paid, PaidKind, PaidLine, ReturnKind, ReturnStatus, Truth};

/// How far a share of a year, taken by the second, can be from the same share taken month by month.
const MONTHS_DRIFT: f64 = 0.011;

/// What one price gives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The price's id.
    pub price: String,
    /// The credits for a quantity of one.
    pub credits: i64,
    /// Whether a yearly price gives them each month.
    pub is_monthly: bool,
    /// The credits of a trial.
    pub trial_credits: i64,
}

/// One allowance of a subscription.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TrueAllowance {
    /// Its time.
    pub period: Period,
    /// Its credits, unrounded. `None` where money has gone back or was credited in a way that several allowances share,
    /// or where its customer was credited for time that nobody paid for.
    pub credits: Option<f64>,
    /// Whether it is the newest, and so active while the subscription grants.
    pub is_newest: bool,
}

/// A paid period, with the whole interval that it is the end of.
struct Bought<'a> {
    paid: &'a Paid,
    period: Period,
    whole: Period,
    is_trial: bool,
}

/// An allowance in the making.
struct Bucket {
    period: Period,
    /// The stretches that fill it, each with the end of its paid period.
    stretches: Vec<(i64, Period)>,
    is_later_month: bool,
    /// What each invoice adds. It is empty if no line has an offer.
    by_invoice: BTreeMap<String, f64>,
    is_shared: bool,
}

fn offer<'a>(offers: &'a [Offer], price: &Price) -> Option<&'a Offer> {
    offers.iter().find(|offer| offer.price == price.id && !price.is_metered())
}

fn interval(line: &PaidLine) -> Interval {
    line.price.recurrence.interval().unwrap_or(Interval::Month)
}

fn sign(line: &PaidLine) -> f64 {
    if line.kind == LineKind::UnusedTime { -1.0 } else { 1.0 }
}

/// The share of `whole` that `part` covers.
fn share(part: Period, whole: Period) -> f64 {
    (part.end.min(whole.end) - part.start.max(whole.start)).max(0) as f64 / (whole.end - whole.start) as f64
}

fn months(year: Period) -> impl Iterator<Item = Period> {
    let mark = move |month| if month == 12 { year.end } else { Interval::Month.after(year.start, month) };
    (0..12).map(move |month| Period { start: mark(month), end: mark(month + 1) })
}

/// The credits of one unit of a line's price, for a whole interval.
fn each_interval(line: &PaidLine, offer: &Offer) -> f64 {
    offer.credits as f64 * if offer.is_monthly && interval(line) == Interval::Year { 12.0 } else { 1.0 }
}

fn drift(line: &PaidLine, offer: &Offer) -> f64 {
    let is_by_month = offer.is_monthly && interval(line) == Interval::Year;
    if is_by_month && line.kind != LineKind::Period { MONTHS_DRIFT } else { 0.0 }
}

/// What a line gives within a stretch of its interval.
fn worth(line: &PaidLine, offer: &Offer, whole: Period, stretch: Period) -> f64 {
    let covered = Period { start: stretch.start.max(line.period.start), end: stretch.end };
    let times = match offer.is_monthly && interval(line) == Interval::Year {
        true => months(whole).map(|month| share(covered, month)).sum(),
        false => share(covered, whole),
    };
    sign(line) * (offer.credits * line.quantity) as f64 * times
}

impl Truth {
    /// A subscription's allowances at the end of a second of the life, oldest first. Money that has gone back counts
    /// whenever it did.
    pub fn allowances(&self, subscription: &str, at: i64, offers: &[Offer]) -> Vec<TrueAllowance> {
        let invoices: Vec<_> = self.invoices(subscription).filter(|paid| paid.at <= at).collect();
        let bought = bought(&invoices);
        let mut buckets = buckets(&bought, &invoices, offers);
        let mut is_credited_late = false;
        for paid in &invoices {
            is_credited_late |= fill(&mut buckets, &bought, paid, offers);
        }

        let has_credit = buckets.iter().flat_map(|bucket| bucket.by_invoice.values()).any(|credits| *credits < -1e-6);
        let is_shared = |bucket: &Bucket| bucket.is_shared || bucket.is_later_month;
        let is_returned = invoices.iter().any(|paid| self.kept(paid) < 1.0);
        let is_unsettled = invoices.first().is_some_and(|paid| self.has_unbacked_credit(&paid.customer, at))
            || (is_credited_late && has_credit)
            || (is_returned && has_credit && buckets.iter().any(is_shared))
            || (buckets.iter().any(|bucket| bucket.by_invoice.values().sum::<f64>() < -1e-6)
                && buckets.iter().any(is_shared));

        let ended_at = self.ended_at(subscription).filter(|ended_at| *ended_at <= at);
        buckets.retain(|bucket| {
            let is_reached = bucket.period.start <= at && ended_at.is_none_or(|end| bucket.period.start < end);
            bucket.period.start < bucket.period.end && (is_reached || !bucket.is_later_month)
        });
        let count = buckets.len();
        let allowances = buckets.into_iter().enumerate().filter(|(_, bucket)| !bucket.by_invoice.is_empty());
        let allowance = |(number, bucket): (usize, Bucket)| TrueAllowance {
            period: bucket.period,
            credits: (!is_unsettled).then(|| self.settle(&bucket, &invoices)),
            is_newest: number + 1 == count,
        };
        allowances.map(allowance).collect()
    }

    /// The most credits that all of a subscription's allowances may add up to, with those still to come. It goes by
    /// what each line bought at its list price, and knows nothing of allowances.
    pub fn credits_paid_for(&self, subscription: &str, offers: &[Offer]) -> f64 {
        let invoices: Vec<_> = self.invoices(subscription).collect();
        let bought = bought(&invoices);
        let value = |line: &PaidLine| {
            let Some(offer) = offer(offers, &line.price) else { return 0.0 };
            let times = share(line.period, whole_of(&bought, line)) + sign(line) * drift(line, offer);
            match line.kind {
                LineKind::Trial => offer.trial_credits as f64,
                _ => each_interval(line, offer) * line.quantity as f64 * times.max(0.0),
            }
        };
        // Stripe also credits time that was never paid for, or whose money has gone back. That takes nothing here, and
        // `credits_money_can_buy` sees to it that it buys nothing.
        let is_gift = |credit: &PaidLine| {
            let is_credited = |line: &&PaidLine| Some(&line.id) == credit.credited.as_ref();
            let billed = invoices.iter().find_map(|paid| Some((*paid, paid.lines.iter().find(is_credited)?)));
            let is_same = |line: &PaidLine| line.price == credit.price && line.quantity == credit.quantity;
            let is_opened = bought.iter().any(|it| it.period.end == credit.period.end);
            !is_opened || !billed.is_some_and(|(paid, line)| is_same(line) && !self.is_disputed(paid))
        };
        let mut kept = 0.0;
        let mut refunded = 0.0;
        let mut credited = 0.0;
        for paid in &invoices {
            let counted = paid.lines.iter().filter(|line| line.kind != LineKind::UnusedTime || !is_gift(line));
            let net: f64 = counted.map(|line| sign(line) * value(line)).sum();
            if net < 0.0 {
                credited -= net;
            } else if !self.is_disputed(paid) {
                kept += net;
                refunded += net * (1.0 - self.kept(paid));
            }
        }
        // A refund may be how a credit was paid out.
        (kept - f64::max(refunded, credited)).max(0.0)
    }

    /// The most credits that all the subscriptions may add up to, if the merchant has put `gifts` cents in balances. It
    /// goes by the money that came in, at the best rate of any price that was billed. So a balance counts only as far as
    /// somebody paid it, whatever Stripe has credited.
    pub fn credits_money_can_buy(&self, gifts: i64, offers: &[Offer]) -> f64 {
        let mut money = gifts as f64;
        let mut free_credits = 0.0;
        let mut best_rate: f64 = 0.0;
        for paid in &self.payments {
            let Some(subscription) = &paid.subscription else { continue };
            let bought = bought(&self.invoices(subscription).collect::<Vec<_>>());
            // Stripe leaves less than its least charge for a later invoice.
            money += (paid.amount_due + MIN_CHARGE) as f64;
            for line in &paid.lines {
                let offer = offer(offers, &line.price);
                let credits = offer.map_or(0.0, |offer| each_interval(line, offer));
                let units = line.quantity as f64 * share(line.period, whole_of(&bought, line));
                free_credits += credits * line.quantity as f64 * offer.map_or(0.0, |offer| drift(line, offer));
                match line.kind {
                    LineKind::Trial => free_credits += offer.map_or(0, |offer| offer.trial_credits) as f64,
                    LineKind::Period | LineKind::RemainingTime if line.price.amount == 0 => {
                        free_credits += credits * units;
                    }
                    LineKind::Period | LineKind::RemainingTime => {
                        // A coupon is the merchant's gift too.
                        money += (line.price.amount as f64 * units - (line.amount - line.discount) as f64).max(0.0);
                        best_rate = best_rate.max(credits / line.price.amount as f64);
                    }
                    _ => {}
                }
            }
        }
        free_credits + money * best_rate
    }

    /// Whether a customer has been credited for something else than a line that was paid, and never disputed, or has
    /// spent a balance that may have been refunded too.
    fn has_unbacked_credit(&self, customer: &str, at: i64) -> bool {
        let invoices = || self.payments.iter().filter(|paid| paid.customer == customer && paid.at <= at);
        let was_disputed =
            |paid: &Paid| self.returns.iter().any(|it| it.kind == ReturnKind::Dispute && it.payment == paid.id);
        let mut credits = invoices().flat_map(|paid| &paid.lines).filter(|line| line.kind == LineKind::UnusedTime);
        let mut refunds = self.returns.iter().filter(|it| it.kind == ReturnKind::Refund);
        if refunds.any(|refund| invoices().any(|paid| paid.id == refund.payment))
            && invoices().any(|paid| paid.total < 0)
            && invoices().any(|paid| paid.amount_due < paid.total)
        {
            return true;
        }
        credits.any(|credit| {
            let mut lines = invoices().filter(|paid| !was_disputed(paid)).flat_map(|paid| &paid.lines);
            !lines.any(|line| {
                Some(&line.id) == credit.credited.as_ref()
                    && (&line.price, line.quantity) == (&credit.price, credit.quantity)
            })
        })
    }

    /// Whether a dispute has a payment's money. An inquiry doesn't.
    pub fn is_disputed(&self, paid: &Paid) -> bool {
        let mut disputes = self.returns.iter().filter(|it| it.kind == ReturnKind::Dispute && it.payment == paid.id);
        disputes.any(|dispute| matches!(dispute.status, ReturnStatus::Pending | ReturnStatus::Done))
    }

    /// The share of a payment that hasn't gone back.
    fn kept(&self, paid: &Paid) -> f64 {
        // A payment may also have settled what an earlier invoice left owing.
        let refunded = paid.amount_refunded.min(paid.total.max(1)) as f64 / paid.total.max(1) as f64;
        if self.is_disputed(paid) { 0.0 } else { 1.0 - refunded }
    }

    /// In the order in which they were made.
    fn invoices(&self, subscription: &str) -> impl Iterator<Item = &Paid> {
        let mut own: Vec<_> =
            self.payments.iter().filter(|it| it.subscription.as_deref() == Some(subscription)).collect();
        own.sort_by_key(|paid| paid.number);
        own.into_iter()
    }

    fn ended_at(&self, subscription: &str) -> Option<i64> {
        let states = self.history.iter().find(|states| states[0].1.subscription == subscription)?;
        states.iter().find(|(_, holding)| holding.has_ended).map(|(since, _)| *since)
    }

    fn settle(&self, bucket: &Bucket, invoices: &[&Paid]) -> f64 {
        let gifts = invoices.iter().filter_map(|paid| Some((*paid, *bucket.by_invoice.get(&paid.id)?)));
        let (given, taken): (Vec<_>, Vec<_>) = gifts.partition(|(_, credits)| *credits > 0.0);
        let standing = given.iter().filter(|(paid, _)| !self.is_disputed(paid));
        let refunded: f64 = standing.clone().map(|(paid, credits)| credits * (1.0 - self.kept(paid))).sum();
        let taken: f64 = taken.iter().map(|(_, credits)| -credits).sum();
        (standing.map(|(_, credits)| credits).sum::<f64>() - refunded.max(taken)).max(0.0)
    }
}

fn bought<'a>(invoices: &[&'a Paid]) -> Vec<Bought<'a>> {
    let of = |paid: &&'a Paid| {
        let PaidKind::Period(period) = paid.kind else { return None };
        let line = paid.lines.iter().rfind(|line| line.period == period && !line.price.is_metered())?;
        let start =
            if line.kind == LineKind::RemainingTime { interval(line).after(period.end, -1) } else { period.start };
        Some(Bought { paid, period, whole: Period { start, end: period.end }, is_trial: line.kind == LineKind::Trial })
    };
    invoices.iter().filter_map(of).collect()
}

/// The interval that a line is part of.
fn whole_of(bought: &[Bought], line: &PaidLine) -> Period {
    let end = line.period.end;
    let known = bought.iter().find(|it| it.period.end == end).map(|it| it.whole);
    known.unwrap_or(Period { start: interval(line).after(end, -1).min(line.period.start), end })
}

/// Lays out the allowances' times. One that never begins is left with none.
fn buckets(bought: &[Bought], invoices: &[&Paid], offers: &[Offer]) -> Vec<Bucket> {
    let mut buckets: Vec<Bucket> = Vec::new();
    for (number, this) in bought.iter().enumerate() {
        let Period { start, end } = this.period;
        let is_monthly =
            |line: &PaidLine| Some(offer(offers, &line.price)?.is_monthly && interval(line) == Interval::Year);
        let opening = this.paid.lines.iter().filter(|line| line.period == this.period && line.kind == LineKind::Period);
        let mut kinds: Vec<_> = opening.filter_map(is_monthly).collect();
        if kinds.is_empty() {
            let all = invoices.iter().flat_map(|paid| &paid.lines).filter(|line| line.period.end == end);
            kinds.extend(all.filter_map(is_monthly));
        }
        let stretches: Vec<_> = match kinds.contains(&true) && !this.is_trial {
            true => months(this.whole)
                .filter(|it| it.end > start)
                .map(|it| Period { start: it.start.max(start), ..it })
                .collect(),
            false => vec![this.period],
        };

        let mut going_on = None;
        for (at, bucket) in buckets.iter_mut().enumerate().filter(|(_, it)| it.period.end > start.max(it.period.start))
        {
            bucket.is_shared = true;
            if bucket.is_later_month && bucket.period.start >= start {
                bucket.period.end = bucket.period.start;
                continue;
            }
            bucket.period.end = start;
            if bucket.period.start == start || (this.paid.is_change && !bought[number - 1].is_trial) {
                going_on = Some(at);
            }
        }
        for (month, stretch) in stretches.into_iter().enumerate() {
            match going_on.take() {
                Some(at) => {
                    let mut bucket = buckets.remove(at);
                    bucket.period.end = stretch.end;
                    bucket.is_later_month = false;
                    bucket.stretches.push((end, stretch));
                    buckets.push(bucket);
                }
                None => buckets.push(Bucket {
                    period: stretch,
                    stretches: vec![(end, stretch)],
                    is_later_month: month > 0,
                    by_invoice: BTreeMap::new(),
                    is_shared: false,
                }),
            }
        }
    }
    // A period that was left and taken up again in one second has each of its stretches once.
    let mut seen = Vec::new();
    for bucket in buckets.iter_mut().rev() {
        bucket.stretches.retain(|(end, stretch)| {
            let is_new = !seen.contains(&(*end, stretch.end));
            seen.push((*end, stretch.end));
            is_new
        });
    }
    buckets
}

/// Adds an invoice's lines. Tells whether it is a renewal that is credited for the period before.
fn fill(buckets: &mut [Bucket], bought: &[Bought], paid: &Paid, offers: &[Offer]) -> bool {
    let begun = bought.iter().find(|it| it.paid.id == paid.id).map(|it| it.period);
    let mut carried = None;
    for line in &paid.lines {
        let Some(offer) = offer(offers, &line.price) else { continue };
        let whole = whole_of(bought, line);
        if begun.is_some_and(|period| line.period.end <= period.start) {
            *carried.get_or_insert(0.0) += worth(line, offer, whole, line.period);
            continue;
        }
        for bucket in buckets.iter_mut() {
            let own = bucket.stretches.iter().filter(|(end, it)| *end == line.period.end && it.end > line.period.start);
            for (_, stretch) in own {
                *bucket.by_invoice.entry(paid.id.clone()).or_default() += match line.kind {
                    LineKind::Trial => offer.trial_credits as f64,
                    _ => worth(line, offer, whole, *stretch),
                };
            }
        }
    }
    let Some((period, difference)) = begun.zip(carried) else { return false };
    let is_own = |bucket: &&mut Bucket| bucket.stretches.iter().any(|it| it.0 == period.end);
    let mut months: Vec<_> = buckets.iter_mut().filter(is_own).collect();
    months.sort_by_key(|month| (month.is_later_month, month.period.start));
    let each = difference / months.len() as f64;
    let begun = months.iter().filter(|month| !month.is_later_month || month.period.start < month.period.end).count();
    for month in 0..months.len() {
        // A month that never begins leaves a gain to the last one that does.
        let month = if each > 0.0 { month.min(begun.max(1) - 1) } else { month };
        *months[month].by_invoice.entry(paid.id.clone()).or_default() += each;
    }
    difference < 0.0
}
