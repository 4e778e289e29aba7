//! Gathers a subscription's periods into runs, and gives out the allowances that each run is divided into.

use std::collections::{BTreeMap, BTreeSet};

use super::{Book, Subscriber};
use crate::{
    digest::fingerprint,
    ledger::{
        credits::{
            calendar::{Calendar, DAY},
            charges::{Charge, Effect, Opening, undo_changes},
            division::{self, Division, Overdraft, Portion, Trial},
        },
        derive::Derive,
        draft::Draft,
        key::{Kind, Missing},
        objects::{
            allowance::{self, Activity, Gift},
            period::{self, Paid},
            standing::SAME_WORK_SECONDS,
        },
    },
};

/// A subscriber who changes interval this often, with no renewal in between, gets nothing more until there is one.
const MAX_RUN: usize = 32;

/// A whole interval that ends in a short month is up to this much shorter than counting back from its end makes it.
const SHORT_MONTH: i64 = 3 * DAY;

/// Works out the runs of the periods with these ends.
pub(super) fn work_out(
    id: &str,
    book: &mut Book,
    subscriber: &Subscriber,
    mut due: BTreeSet<i64>,
    cx: &mut Derive,
) -> Result<(), Missing> {
    // A test clock runs ahead of ours.
    let starts = subscriber.period_start.into_iter().chain(book.spans.last().map(|(start, _)| *start));
    let now = starts.fold(cx.now(), i64::max);
    book.changes_at = None;
    // The latest first, since a renewal can take from the period before it.
    while let Some(end) = due.pop_last() {
        let run = Run::gather(id, end, book, subscriber, cx.rows)?;
        due.retain(|end| !run.ends.contains(end));
        if run.open.len() > MAX_RUN {
            cx.flag(format!(
                "{id} has begun more than {MAX_RUN} periods early in a row, so the latest give no credits: let one renew"
            ));
        }
        let periods = run.periods(cx.rows)?;
        let rates = cx.rules.rates();
        let is_ours = cx.proofs_of(Kind::Subscription, id)?.is_some();
        let plan_of = |charge: &Charge, start, end| {
            let gives = cx.only().is_none_or(|only| only.gives_credits(charge.product.as_deref(), is_ours));
            rates.of_price(subscriber.terms.price(charge), start, end).filter(|_| gives)
        };
        let Division { portions, overdrafts, next_month } = division::divide(&periods, &plan_of, &rates, now);
        let overdrawn = periods.iter().filter_map(|period| {
            let (earlier, _) = period.earlier.last_key_value()?;
            Some((*earlier, period.end, overdrafts.get(&period.end).copied()))
        });
        for (earlier, end, overdraft) in overdrawn.collect::<Vec<_>>() {
            due.extend(set_overdraft(cx.rows, id, earlier, end, overdraft)?.then_some(earlier));
        }
        run.give(portions, next_month, book, now, cx)?;
    }
    Ok(())
}

/// Tells whether that changed anything.
fn set_overdraft(rows: &mut Draft, id: &str, end: i64, by: i64, overdraft: Option<Overdraft>) -> Result<bool, Missing> {
    if period::get(rows, id, end)?.and_then(|paid| paid.overdrafts.get(&by)) == overdraft.as_ref() {
        return Ok(false);
    }
    let overdrafts = &mut period::get_mut(rows, id, end)?.overdrafts;
    overdrafts.remove(&by);
    overdrafts.extend(overdraft.map(|overdraft| (by, overdraft)));
    Ok(true)
}

struct Run<'a> {
    subscription: &'a str,
    subscriber: &'a Subscriber,
    ends: BTreeSet<i64>,
    /// The start and the end of those that are paid for, in the order in which they began.
    open: Vec<(i64, i64)>,
}

fn overlap(a: (i64, i64), b: (i64, i64)) -> bool {
    a.0.max(b.0) < a.1.min(b.1).saturating_sub(division::ON_TIME_SECONDS)
}

fn opening(paid: &Paid) -> Opening {
    let by_lines = paid.purchases.values().filter_map(|purchase| purchase.opens).filter(|it| *it != Opening::Items);
    by_lines.max().unwrap_or(Opening::Items)
}

impl<'a> Run<'a> {
    fn gather(
        id: &'a str,
        end: i64,
        book: &Book,
        subscriber: &'a Subscriber,
        rows: &Draft,
    ) -> Result<Run<'a>, Missing> {
        let mut ends = BTreeSet::new();
        let mut found = BTreeSet::from([end]);
        let mut open = Vec::new();
        while !found.is_empty() {
            rows.need(found.iter().map(|end| period::key(id, *end)))?;
            ends.extend(&found);
            for end in std::mem::take(&mut found) {
                let Some(paid) = period::get(rows, id, end)? else { continue };
                found.extend(&paid.run);
                let Some(start) = paid.start(subscriber.terms.missed_period) else { continue };
                found.extend(book.spans.iter().filter(|span| overlap(**span, (start, end))).map(|(_, end)| *end));
                // Of periods that began in one second, the last is the one that wasn't credited, and ran its course.
                let charges = paid.purchases.values().flat_map(|purchase| &purchase.charges);
                let left: f64 =
                    charges.filter(|it| (it.start, it.end) == (start, end)).map(Charge::signed_quantity).sum();
                let is_present = subscriber.items.as_ref().is_some_and(|items| items.end == end);
                let goes_on = is_present
                    || subscriber.period_start == Some(end)
                    || book.spans.iter().any(|(next, _)| *next == end);
                open.push((start, (goes_on, left > 0.0, opening(paid)), end));
            }
            found.retain(|end| !ends.contains(end));
        }
        open.sort_unstable();
        Ok(Run { subscription: id, subscriber, ends, open: open.into_iter().map(|it| (it.0, it.2)).collect() })
    }

    fn periods<'r>(&self, rows: &'r Draft) -> Result<Vec<division::Period<'r>>, Missing> {
        let mut periods = Vec::new();
        for &(start, end) in self.open.iter().take(MAX_RUN) {
            let Some(paid) = period::get(rows, self.subscription, end)? else { continue };
            let mut purchases: BTreeMap<_, _> =
                paid.purchases.iter().map(|(id, it)| (id.as_str(), it.clone())).collect();
            if let Some(items) = paid.stand_in(self.subscriber.terms.missed_period) {
                let prorations = paid.purchases.values().flat_map(|purchase| &purchase.charges);
                let shown = prorations.filter(|it| it.start <= items.seen_at.saturating_add(SAME_WORK_SECONDS));
                let purchase = purchases.entry(paid.unread_invoice().map_or("", String::as_str)).or_default();
                purchase.opens = Some(Opening::Items);
                purchase.charges = undo_changes(items.charges.clone(), shown.collect());
            }
            for (invoice, purchase) in &mut purchases {
                purchase.is_charged_back |= paid.is_overfull;
                if let Some(shortfall) = paid.shortfalls.get(*invoice) {
                    shortfall.apply(purchase);
                }
            }
            let add = |sum: Overdraft, it: Overdraft| Overdraft {
                credits: sum.credits.saturating_add(it.credits),
                unspent: sum.unspent.saturating_add(it.unspent),
                since: sum.since.min(it.since),
            };
            periods.push(division::Period {
                start,
                end,
                calendar: self.calendar(paid, start),
                opening: opening(paid),
                trial: self.trial(paid, start),
                is_mixed: self.subscriber.terms.is_mixed,
                purchases,
                earlier: self.earlier(paid, rows)?,
                overdraft: paid.overdrafts.values().copied().reduce(add).unwrap_or_default(),
            });
        }
        Ok(periods)
    }

    /// A prorated signup is the end of a longer interval.
    fn calendar(&self, paid: &Paid, start: i64) -> Calendar {
        let terms = &self.subscriber.terms;
        let interval_start = |charge: &Charge| terms.interval(charge).before(paid.end);
        let whole_start = match paid.stand_in(terms.missed_period) {
            Some(items) => (items.charges.first().filter(|_| items.is_first).map(interval_start))
                .filter(|whole_start| whole_start.saturating_add(SHORT_MONTH) < start),
            None => paid.openings().find(|charge| charge.effect == Effect::Debit).map(interval_start),
        };
        Calendar::new(whole_start.map_or(start, |whole_start| whole_start.min(start)), paid.end)
    }

    fn trial(&self, paid: &Paid, start: i64) -> Option<Trial> {
        let Subscriber { terms, trial_end, grants, .. } = self.subscriber;
        if let Some(items) = paid.stand_in(terms.missed_period) {
            return items.is_trial.then_some(Trial::First);
        }
        let is_signup = paid.purchases.values().any(|purchase| purchase.opens == Some(Opening::Signup));
        let is_free = paid.openings().all(|charge| charge.is_free);
        if grants.is_none() {
            return (is_signup && is_free).then_some(Trial::First);
        }
        let first_start = terms.first_trial.unwrap_or(0);
        let trial_end = trial_end.filter(|_| first_start <= start.saturating_add(SAME_WORK_SECONDS))?;
        // A trial that is ended early gets that time for its end, even in its first second.
        let is_trial = match is_signup {
            true => paid.end == trial_end || (is_free && start <= trial_end),
            false => is_free && start < trial_end,
        };
        let is_first = is_signup || start <= first_start.saturating_add(SAME_WORK_SECONDS);
        is_trial.then_some(if is_first { Trial::First } else { Trial::Later })
    }

    /// The calendars of the periods whose prorations were paid with this one.
    fn earlier(&self, paid: &Paid, rows: &Draft) -> Result<BTreeMap<i64, Calendar>, Missing> {
        let terms = &self.subscriber.terms;
        let mut calendars = BTreeMap::new();
        for charge in paid.purchases.values().flat_map(|it| &it.charges).filter(|charge| charge.end != paid.end) {
            if calendars.contains_key(&charge.end) {
                continue;
            }
            let earlier = period::get(rows, self.subscription, charge.end)?;
            let calendar = match earlier.and_then(|earlier| Some((earlier, earlier.start(terms.missed_period)?))) {
                Some((earlier, start)) if self.trial(earlier, start).is_some() => continue,
                Some((earlier, start)) => self.calendar(earlier, start),
                None => Calendar::new(terms.interval(charge).before(charge.end).min(charge.start), charge.end),
            };
            calendars.insert(charge.end, calendar);
        }
        Ok(calendars)
    }

    /// Gives out the portions that have begun, and withdraws what was given before and is no longer among them.
    fn give(
        &self,
        mut portions: Vec<Portion>,
        next_month: Option<i64>,
        book: &mut Book,
        now: i64,
        cx: &mut Derive,
    ) -> Result<(), Missing> {
        let Subscriber { grants, ended_at, .. } = *self.subscriber;
        let is_newest = book.spans.last().is_some_and(|span| self.open.contains(span)) && self.open.len() <= MAX_RUN;
        let end = self.open.last().map_or(now, |(_, end)| *end);
        let is_granted = is_newest && grants.unwrap_or(now < end) && !cx.rules.plans.is_empty();
        let first_seen = self.first_seen(cx.rows)?;
        portions.retain(|portion| portion.is_current || first_seen.is_none_or(|seen_at| portion.end > seen_at));
        portions.retain(|portion| !portion.is_later_month || ended_at.is_none_or(|end| portion.start < end));
        if is_newest {
            let to_come = next_month.into_iter().filter(|start| ended_at.is_none_or(|end| *start < end));
            book.changes_at = to_come.chain((grants.is_none() && now < end).then_some(end)).min();
        }
        portions.retain(|portion| !portion.is_later_month || portion.start <= now);

        let gift = |portion: Portion| Gift {
            holder: book.holder.clone(),
            plan: portion.plan,
            credits: portion.credits,
            activity: if is_granted && portion.is_current { Activity::Active } else { Activity::Inactive },
            start: portion.start,
            end: Some(portion.end),
            subscription: Some(self.subscription.to_owned()),
            order: None,
        };
        let gifts: BTreeMap<_, _> = portions.into_iter().map(|portion| (portion.start, gift(portion))).collect();
        let marks: BTreeMap<_, _> = gifts.iter().map(|(start, gift)| (*start, fingerprint(gift))).collect();
        let given = self.replace_given(&marks, cx.rows)?;
        let changed: BTreeSet<_> =
            given.keys().chain(marks.keys()).filter(|it| cx.retells() || given.get(it) != marks.get(it)).collect();
        let ids: Vec<_> = changed.iter().map(|start| allowance::id(self.subscription, **start)).collect();
        allowance::prepare(&ids, cx)?;
        for (start, id) in changed.into_iter().zip(ids) {
            match gifts.get(start) {
                Some(gift) => allowance::give_after(cx.rows, &id, gift.clone(), &mut book.last_allowance)?,
                None => allowance::withdraw(cx.rows, &id)?,
            }
        }
        Ok(())
    }

    /// If the run was under way before anything was known of it: when it was first seen.
    fn first_seen(&self, rows: &Draft) -> Result<Option<i64>, Missing> {
        let Some((_, end)) = self.open.first() else { return Ok(None) };
        let paid = period::get(rows, self.subscription, *end)?.filter(|paid| paid.unread_invoice().is_none());
        Ok(paid.and_then(|paid| paid.stand_in(self.subscriber.terms.missed_period)).map(|items| items.seen_at))
    }

    /// Notes in each period which run it is in, and in the first what the run has given. Gives what that replaces.
    fn replace_given(&self, marks: &BTreeMap<i64, u64>, rows: &mut Draft) -> Result<BTreeMap<i64, u64>, Missing> {
        let left_out: Vec<_> = self.open.iter().skip(MAX_RUN).map(|(_, end)| *end).collect();
        let run: Vec<_> =
            self.ends.iter().copied().filter(|end| self.ends.len() > 1 && !left_out.contains(end)).collect();
        let keeper = self.open.first().map(|(_, end)| *end);
        let mut given = BTreeMap::new();
        for &end in &self.ends {
            let Some(paid) = period::get(rows, self.subscription, end)? else { continue };
            given.extend(&paid.given);
            let own = if keeper == Some(end) { marks.clone() } else { BTreeMap::new() };
            if paid.run != run || paid.given != own {
                let paid = period::get_mut(rows, self.subscription, end)?;
                paid.run.clone_from(&run);
                paid.given = own;
            }
        }
        Ok(given)
    }
}
