//! Divides what was paid for a run of periods into allowances.
//!
//! A *run* is the periods of one subscription that overlap. Nearly always it is one, and a change of interval adds another.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    calendar::Calendar,
    charges::{Charge, Effect, Opening, Purchase},
    rates::Rates,
};
use crate::ledger::{
    plans::{CreditsEvery, Plan},
    stored::lower,
};

/// The largest whole number that every JSON reader keeps exact.
const MAX_CREDITS: f64 = ((1_i64 << 53) - 1) as f64;

/// A period that begins no more than this before the last one ends is not early.
pub(in crate::ledger) const ON_TIME_SECONDS: i64 = 60;

/// A share that should be whole may come out this far under, in floating point.
const ROUNDING_ERROR: f64 = 1e-6;

/// Rounds down, so that no sum of shares is more than was paid for.
pub(in crate::ledger) fn whole_credits(credits: f64) -> i64 {
    (credits + ROUNDING_ERROR).clamp(0.0, MAX_CREDITS) as i64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ledger) enum Trial {
    First,
    /// An extension, or a second one. It gives nothing.
    Later,
}

stored! {
    /// What a renewal's credit lines took beyond its allowances. The period that they give back loses it instead.
    #[derive(Copy)]
    struct Overdraft {
        pub credits as "c": i64,
        /// How much of that the rest of the invoice didn't use up, and so went to the customer's balance.
        pub unspent as "u": i64,
        /// When the time that was given back begins.
        pub since as "s": i64,
    }
}

/// A period that is paid for.
pub(in crate::ledger) struct Period<'a> {
    pub start: i64,
    pub end: i64,
    pub calendar: Calendar,
    pub opening: Opening,
    pub trial: Option<Trial>,
    /// Whether the subscription has items of different intervals.
    pub is_mixed: bool,
    /// By invoice.
    pub purchases: BTreeMap<&'a str, Purchase>,
    /// The calendars of the earlier periods whose prorations it bills, by their ends.
    pub earlier: BTreeMap<i64, Calendar>,
    pub overdraft: Overdraft,
}

/// One allowance's part of a run.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::ledger) struct Portion {
    pub start: i64,
    pub end: i64,
    pub plan: String,
    pub credits: i64,
    /// Whether it is a later month of a long period, which appears only as it begins.
    pub is_later_month: bool,
    /// Whether it has begun, and nothing in the run has followed it.
    pub is_current: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::ledger) struct Division {
    pub portions: Vec<Portion>,
    /// By the end of the period whose invoice has the credit lines.
    pub overdrafts: BTreeMap<i64, Overdraft>,
    /// When the next month of a long period begins.
    pub next_month: Option<i64>,
}

/// The plan that a charge goes by in an allowance with a start and an end.
pub(in crate::ledger) type PlanOf<'a> = &'a dyn Fn(&Charge, i64, i64) -> Option<&'a Plan>;

/// The time of one allowance.
#[derive(Default)]
struct Slot {
    start: i64,
    end: i64,
    /// The stretches that it is made of, each with the index of its period.
    stretches: Vec<(usize, i64, i64)>,
    is_later_month: bool,
    is_current: bool,
    /// Whether it is a month that never begins, since its period was cut short.
    is_lost: bool,
}

impl Period<'_> {
    fn charges(&self) -> impl Iterator<Item = &Charge> + Clone {
        self.purchases.values().flat_map(|purchase| &purchase.charges).filter(|charge| charge.end == self.end)
    }

    fn openers(&self) -> impl Iterator<Item = (&&str, &Purchase)> {
        self.purchases.iter().filter(|(_, purchase)| purchase.opens.is_some())
    }

    /// It goes by the plans that it began with, so that no change moves its allowances' bounds.
    fn stretches(&self, plan_of: PlanOf) -> Vec<(i64, i64)> {
        let every = |charge: &Charge| Some(plan_of(charge, self.start, self.end)?.credits_every);
        let mut kinds: Vec<_> = self.charges().filter(|it| it.effect == Effect::Whole).filter_map(every).collect();
        if kinds.is_empty() {
            kinds.extend(self.charges().filter_map(every));
        }
        if self.trial.is_none() && kinds.contains(&CreditsEvery::Month) {
            self.calendar.months_from(self.start)
        } else {
            vec![(self.start, self.end)]
        }
    }

    fn overlaps(&self, later: &Period) -> bool {
        later.start < self.end.saturating_sub(ON_TIME_SECONDS)
    }

    /// Items of different intervals renew side by side.
    fn runs_beside(&self, later: &Period) -> bool {
        let is_on_its_invoice = |(invoice, _): (&&str, &Purchase)| match self.purchases.get(invoice) {
            Some(purchase) => purchase.opens.is_some(),
            None => later.opening == Opening::Renewal,
        };
        let shares_price = self.charges().any(|own| later.charges().any(|other| own.price == other.price));
        let may_be = self.is_mixed && self.overlaps(later) && self.trial.is_none() && !shares_price;
        may_be && later.openers().all(is_on_its_invoice)
    }

    /// Whether the allowance that a later period cuts short goes on under its id. A new id would let the customer
    /// spend the credited share twice.
    fn goes_on_in(&self, later: &Period) -> bool {
        let is_credited = later.openers().any(|(invoice, _)| self.purchases.contains_key(invoice));
        match self.trial {
            Some(_) => later.trial.is_some(),
            None => is_credited || matches!(later.opening, Opening::Restart | Opening::Items),
        }
    }
}

/// `run` is in the order in which its periods began.
pub(in crate::ledger) fn divide(run: &[Period], plan_of: PlanOf, rates: &Rates, now: i64) -> Division {
    let slots = lay_out(run, plan_of, now);
    let mut gifts = gifts(run, &slots, plan_of);
    let carried = carry_over(run, &slots, plan_of, &mut gifts);
    let (credits, debt) = settle(run, &slots, &gifts);
    let overdrafts = overdrafts(carried, debt);
    let portions = slots.iter().zip(credits).filter(|(slot, _)| !slot.is_lost).filter_map(|(slot, credits)| {
        let Slot { start, end, is_later_month, is_current, .. } = *slot;
        let plan = plan_name(run, slot, plan_of, rates)?.to_owned();
        Some(Portion { start, end, plan, credits: whole_credits(credits), is_later_month, is_current })
    });
    let to_come = slots.iter().filter(|slot| slot.is_later_month && !slot.is_lost && slot.start > now);
    Division { portions: portions.collect(), overdrafts, next_month: to_come.map(|slot| slot.start).min() }
}

fn lay_out(run: &[Period], plan_of: PlanOf, now: i64) -> Vec<Slot> {
    let mut slots: Vec<Slot> = Vec::new();
    // For a period that began early, the slot that goes on in it.
    let mut inherited = BTreeMap::new();
    for (index, period) in run.iter().enumerate() {
        let next = run.iter().enumerate().skip(index + 1).find(|(_, later)| !period.runs_beside(later));
        let cut = next.filter(|(_, later)| period.overlaps(later));
        let mut current = None;
        for (month, (start, end)) in period.stretches(plan_of).into_iter().enumerate() {
            let is_later_month = month > 0;
            let is_lost = is_later_month && cut.is_some_and(|(_, later)| later.start <= start);
            let known = inherited
                .remove(&index)
                .or_else(|| slots.iter().position(|slot| slot.start == start && !slot.is_lost && !is_lost));
            let at = known.unwrap_or(slots.len());
            if known.is_none() {
                slots.push(Slot { start, end, is_later_month, is_lost, ..Slot::default() });
            }
            let slot = &mut slots[at];
            slot.end = slot.end.max(end);
            slot.is_later_month &= is_later_month;
            // With no lines to say what was credited, it is taken to be all that was left.
            let paid_until = cut.filter(|(_, later)| later.opening == Opening::Items).map(|(_, later)| later.start);
            slot.stretches.push((index, start, paid_until.map_or(end, |time| time.min(end))));
            if let Some((next, later)) = cut.filter(|(_, later)| !is_lost && later.start < end) {
                slot.end = later.start.max(slot.start);
                if period.goes_on_in(later) {
                    inherited.insert(next, at);
                }
            }
            if !is_later_month || start <= now {
                current = Some(at);
            }
        }
        if let Some(at) = current.filter(|_| next.is_none()) {
            slots[at].is_current = true;
        }
    }
    slots
}

/// For each invoice, the credits that its lines add to each slot or take from it.
type Gifts<'a> = BTreeMap<&'a str, Vec<f64>>;

fn gifts<'a>(run: &[Period<'a>], slots: &[Slot], plan_of: PlanOf) -> Gifts<'a> {
    let mut gifts = Gifts::new();
    for (at, slot) in slots.iter().enumerate() {
        for &(index, start, end) in &slot.stretches {
            let period = &run[index];
            let mut tried = BTreeSet::new();
            for (invoice, purchase) in &period.purchases {
                let gift = &mut gifts.entry(invoice).or_insert_with(|| vec![0.0; slots.len()])[at];
                for charge in purchase.charges.iter().filter(|charge| charge.end == period.end) {
                    let Some(plan) = plan_of(charge, slot.start, slot.end) else { continue };
                    *gift += match period.trial {
                        None => worth(charge, plan, &period.calendar, start, end),
                        Some(Trial::First) if is_tried(period, charge) && tried.insert(&plan.name) => {
                            trial_credits(plan) as f64
                        }
                        Some(_) => 0.0,
                    };
                }
            }
        }
    }
    gifts
}

/// A change of plan during a trial gives no second helping.
fn is_tried(trial: &Period, charge: &Charge) -> bool {
    charge.effect == Effect::Whole && charge.start == trial.start
}

fn trial_credits(plan: &Plan) -> i64 {
    plan.trial_credits.unwrap_or(plan.credits)
}

fn worth(charge: &Charge, plan: &Plan, calendar: &Calendar, start: i64, end: i64) -> f64 {
    let times = calendar.count(plan.credits_every, start.max(charge.start), end);
    plan.credits as f64 * charge.signed_quantity() * charge.backed_share() * times
}

/// What a renewal was credited for the period before it.
#[derive(Default)]
struct Carried {
    /// What its allowances bore.
    borne: f64,
    beyond: f64,
    /// The part of `beyond` that the rest of the invoice didn't use up.
    unspent: f64,
    since: Option<i64>,
}

/// The stretches of the period with an index, each with the index of its slot.
fn stretches_of(slots: &[Slot], index: usize) -> impl Iterator<Item = (usize, i64, i64)> + Clone {
    let all = slots.iter().enumerate().flat_map(|(at, slot)| slot.stretches.iter().map(move |stretch| (at, stretch)));
    all.filter(move |(_, stretch)| stretch.0 == index).map(|(at, &(_, start, end))| (at, start, end))
}

/// Spreads the prorations that were paid with a renewal evenly over its allowances, as far as those can bear them.
fn carry_over(run: &[Period], slots: &[Slot], plan_of: PlanOf, gifts: &mut Gifts) -> BTreeMap<i64, Carried> {
    let mut by_period = BTreeMap::<i64, Carried>::new();
    for (index, period) in run.iter().enumerate().filter(|(_, period)| !period.earlier.is_empty()) {
        let months = stretches_of(slots, index)
            .map(|(at, start, end)| (at, period.calendar.count(CreditsEvery::Month, start, end)))
            .filter(|(_, length)| *length > 0.0);
        let months: Vec<_> = months.collect();
        let Some(&(first, _)) = months.first() else { continue };
        let last = months.iter().map(|(at, _)| *at).rfind(|at| !slots[*at].is_lost).unwrap_or(first);
        let length: f64 = months.iter().map(|(_, length)| length).sum();
        let carried = by_period.entry(period.end).or_default();
        for (invoice, purchase) in &period.purchases {
            let mut difference = 0.0;
            for charge in &purchase.charges {
                let plan = plan_of(charge, slots[first].start, slots[first].end);
                let Some((calendar, plan)) = period.earlier.get(&charge.end).zip(plan) else { continue };
                difference += worth(charge, plan, calendar, charge.start, charge.end);
                lower(&mut carried.since, (charge.effect == Effect::Credit).then_some(charge.start));
            }
            let Some(gift) = gifts.get_mut(*invoice) else { continue };
            let unspent = -(gift.iter().sum::<f64>() + difference);
            let mut taken = 0.0;
            for &(at, month) in &months {
                // What was paid for the past isn't lost with a month that never begins.
                let at = if slots[at].is_lost && difference > 0.0 { last } else { at };
                let part = (difference * month / length).max(-gift[at].max(0.0));
                gift[at] += part;
                taken += part;
            }
            let beyond = (taken - difference).max(0.0);
            carried.borne += (-taken).max(0.0);
            carried.beyond += beyond;
            carried.unspent += unspent.max(0.0).min(beyond);
        }
    }
    by_period
}

/// What a renewal bore goes back too, if later credits have left the run with a `debt` that it would have covered.
fn overdrafts(by_period: BTreeMap<i64, Carried>, mut debt: f64) -> BTreeMap<i64, Overdraft> {
    let overdrafts = by_period.into_iter().map(|(end, carried)| {
        let returned = debt.min(carried.borne);
        debt -= returned;
        let credits = whole_credits((carried.beyond + returned - ROUNDING_ERROR).ceil());
        (
            end,
            Overdraft {
                credits,
                unspent: whole_credits(carried.unspent + returned),
                since: carried.since.unwrap_or(0),
            },
        )
    });
    overdrafts.filter(|(_, overdraft)| overdraft.credits > 0).collect()
}

/// Each slot's credits once money has gone back, and what was credited beyond them all.
fn settle(run: &[Period], slots: &[Slot], gifts: &Gifts) -> (Vec<f64>, f64) {
    let purchases: BTreeMap<_, _> = run.iter().flat_map(|period| &period.purchases).collect();
    let invoices = || {
        let with_gift = purchases.iter().filter_map(|(invoice, purchase)| Some((*purchase, gifts.get(*invoice)?)));
        with_gift.map(|(purchase, gift)| (purchase, gift, gift.iter().sum::<f64>()))
    };
    // A refund may pay out what an invoice credited to the balance, and must not take that a second time. A credit line
    // that its own invoice used up paid for something else, and is no such money.
    let overdrawn: f64 = run.iter().map(|period| period.overdraft.unspent as f64).sum();
    let credited = overdrawn + invoices().map(|(_, _, net)| (-net).max(0.0)).sum::<f64>();
    let undisputed = invoices().filter(|(purchase, ..)| !purchase.is_charged_back);
    let refunded: f64 = undisputed.map(|(purchase, _, net)| net.max(0.0) * purchase.refunded_share()).sum();
    let beyond_credited = if refunded > credited { 1.0 - credited / refunded } else { 0.0 };
    let unexplained = unexplained_share(&purchases);

    let mut credits = vec![0.0; slots.len()];
    for (purchase, gift, net) in invoices() {
        let kept = match () {
            () if net <= 0.0 => 1.0,
            () if purchase.is_charged_back => 0.0,
            () => (1.0 - purchase.refunded_share() * beyond_credited - unexplained).max(0.0),
        };
        credits.iter_mut().zip(gift).for_each(|(credits, gift)| *credits += gift * kept);
    }

    let mut debt: f64 = (0..run.len()).map(|index| take_overdraft(run, index, slots, &mut credits)).sum();
    // What one allowance is short of comes off the others, from the last back.
    debt += credits.iter().map(|credits| (-credits).max(0.0)).sum::<f64>();
    let mut order: Vec<_> = (0..slots.len()).collect();
    order.sort_by_key(|at| (slots[*at].is_lost, slots[*at].start));
    for at in order.into_iter().rev() {
        let taken = debt.min(credits[at].max(0.0));
        credits[at] -= taken;
        debt -= taken;
    }
    (credits, debt)
}

/// Takes a period's overdraft evenly from the time that was given back, so that those who spent no more than their
/// new plan gives owe nothing. Gives what is left of it.
fn take_overdraft(run: &[Period], index: usize, slots: &[Slot], credits: &mut [f64]) -> f64 {
    let Overdraft { credits: owed, since, .. } = run[index].overdraft;
    let given_back = |(at, start, end): (usize, i64, i64)| {
        let share = end.saturating_sub(start.max(since)).max(0) as f64 / end.saturating_sub(start).max(1) as f64;
        (at, credits[at].max(0.0) * share)
    };
    let parts: Vec<_> = stretches_of(slots, index).filter(|_| owed > 0).map(given_back).collect();
    let total: f64 = parts.iter().map(|(_, part)| part).sum();
    let taken = total.min(owed as f64);
    for (at, part) in parts.into_iter().filter(|(_, part)| *part > 0.0) {
        credits[at] -= taken * part / total;
    }
    owed as f64 - taken
}

/// The share of the run's money that invoices with unknown lines gave back.
fn unexplained_share(purchases: &BTreeMap<&&str, &Purchase>) -> f64 {
    let paid: f64 = purchases.values().map(|purchase| purchase.total.max(0) as f64).sum();
    let cut = purchases.values().filter(|purchase| purchase.is_cut);
    cut.map(|purchase| -(purchase.total.min(0) as f64)).sum::<f64>() / paid.max(1.0)
}

/// The best plan that is still paid for at a slot's end, else the best that ever was. `None` if none has credits.
fn plan_name<'a>(run: &[Period], slot: &Slot, plan_of: PlanOf<'a>, rates: &Rates) -> Option<&'a str> {
    let mut quantities = BTreeMap::<_, f64>::new();
    for &(index, _, end) in &slot.stretches {
        let period = &run[index];
        for charge in period.charges().filter(|charge| charge.start < end) {
            let Some(plan) = plan_of(charge, slot.start, slot.end) else { continue };
            let credits = match period.trial {
                None => plan.credits,
                Some(Trial::First) if is_tried(period, charge) => trial_credits(plan),
                Some(_) => 0,
            };
            if credits > 0 && charge.quantity > 0 {
                *quantities.entry((period.start, index, plan.name.as_str())).or_default() += charge.signed_quantity();
            }
        }
    }
    let best = quantities.into_iter().max_by_key(|((start, _, name), left)| (*left > 0.0, *start, rates.rank(name)));
    best.map(|((_, _, name), _)| name)
}
