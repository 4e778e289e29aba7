//! What credits need of a subscription that its invoices don't say. Times are in Unix seconds.

use std::{cmp::Ordering, collections::BTreeMap};

use super::{Item, Subscription, SubscriptionState};
use crate::{
    fact::SubscriptionStatus as Status,
    ledger::{
        credits::{
            calendar::{Interval, add_months, months_between},
            charges::{Charge, Effect},
            rates::Price,
        },
        fields::{Fields, Payload},
        objects::{period::Items, standing::SAME_WORK_SECONDS},
        stored::{lower, raise},
    },
};

/// How many prices a subscription is remembered to have had. Stripe allows 20 at a time.
const MAX_PRICES: usize = 100;

stored! {
    #[derive(Eq, PartialOrd, Ord)]
    struct PriceTerms {
        /// Since basil an invoice's lines don't have it.
        lookup_key as "k": Option<String>,
        interval as "i": Interval,
    }
}

stored! {
    /// It is empty for a monthly price with no lookup key and no trial, that was seen from its start.
    struct Terms {
        prices as "p": BTreeMap<String, PriceTerms>,
        /// Whether its items ever had different periods.
        pub is_mixed as "x": bool,
        /// When its first trial began. Zero is with the subscription.
        pub first_trial as "t": Option<i64>,
        /// The end of the period that it was first seen in, if that was in good standing and had begun unseen.
        pub missed_period as "m": Option<i64>,
    }
}

impl Terms {
    pub(super) fn parse(payload: &Payload, state: &SubscriptionState, before: Option<&SubscriptionState>) -> Terms {
        let Payload { object, moment, .. } = payload;
        let mut terms = Terms::default();
        terms.note_lookup_keys(state);
        before.into_iter().for_each(|before| terms.note_lookup_keys(before));
        for item in object.list("items.data").into_iter().flatten() {
            let interval = parse_interval(item);
            if interval != Interval::default()
                && let Some(price) = item.id("price").or_else(|| item.id("plan"))
            {
                terms.prices.entry(price).or_default().interval = interval;
            }
        }
        terms.is_mixed = state.items.iter().any(|item| item.period_end != state.items[0].period_end);
        terms.first_trial = state.trial_end.map(|_| object.integer("trial_start").unwrap_or(0));
        let is_under_way =
            state.period_start.is_some_and(|start| moment.second > start.saturating_add(SAME_WORK_SECONDS));
        if moment.event.is_none() || (is_under_way && moment.action != "created") {
            terms.miss_period(state);
        }
        terms
    }

    pub fn note_lookup_keys(&mut self, state: &SubscriptionState) {
        for (price, key) in state.items.iter().filter_map(|item| item.price.as_ref().zip(item.lookup_key.as_ref())) {
            self.prices.entry(price.clone()).or_default().lookup_key = Some(key.clone());
        }
    }

    pub fn miss_period(&mut self, state: &SubscriptionState) {
        self.missed_period = state.period_end().filter(|_| matches!(state.status, Status::Active | Status::Trialing));
    }

    /// Takes in those of a sighting. `age` compares that with the first in which the subscription was live.
    pub(super) fn merge(&mut self, seen: &Terms, age: Option<Ordering>) {
        for (price, terms) in &seen.prices {
            if self.prices.get(price) != Some(terms) {
                let known = self.prices.entry(price.clone()).or_default();
                raise(&mut known.lookup_key, &terms.lookup_key);
                raise(&mut known.interval, &terms.interval);
            }
        }
        // Stripe's ids grow with time.
        while self.prices.len() > MAX_PRICES {
            self.prices.pop_first();
        }
        self.is_mixed |= seen.is_mixed;
        lower(&mut self.first_trial, seen.first_trial);
        match age {
            Some(Ordering::Less) => self.missed_period = seen.missed_period,
            Some(Ordering::Equal) => self.missed_period = self.missed_period.min(seen.missed_period),
            _ => {}
        }
    }

    /// Moving a lookup key to a new price takes it off the old one, whose subscribers must keep their plan.
    pub fn with_former_lookup_key(&self, item: &Item) -> Item {
        let former = || self.prices.get(item.price.as_ref()?)?.lookup_key.clone();
        Item { lookup_key: item.lookup_key.clone().or_else(former), ..item.clone() }
    }

    pub fn price<'a>(&'a self, charge: &'a Charge) -> Price<'a> {
        let lookup_key = self.of(charge).and_then(|terms| terms.lookup_key.as_deref());
        Price { id: charge.price.as_deref(), lookup_key, product: charge.product.as_deref() }
    }

    pub fn interval(&self, charge: &Charge) -> Interval {
        self.of(charge).map(|terms| terms.interval).unwrap_or_default()
    }

    fn of(&self, charge: &Charge) -> Option<&PriceTerms> {
        self.prices.get(charge.price.as_ref()?)
    }
}

fn parse_interval(item: Fields) -> Interval {
    let paths =
        [("price.recurring.interval", "price.recurring.interval_count"), ("plan.interval", "plan.interval_count")];
    let parse = |(unit, count)| Some(Interval::new(item.word(unit)?, item.integer(count).unwrap_or(1)));
    paths.into_iter().find_map(parse).unwrap_or_default()
}

impl Subscription {
    /// Its licensed items, as if an invoice had billed them for the present period.
    pub fn items_as_billed(&self) -> Option<Items> {
        let state = self.timeline.newest()?;
        let seen_at = self.timeline.second();
        let end = state.period_end()?;
        // The first version didn't keep the start.
        let guess = || add_months(end, -months_between(seen_at, end) - 1);
        let start = state.period_start.unwrap_or_else(guess).min(end.saturating_sub(1));
        let items = self.carried.complete(state).filter(|item| item.period_end.is_none_or(|own| own <= end));
        let charges = items.filter_map(|item| {
            let Item { price, product, quantity, .. } = item.clone();
            Some(Charge {
                price,
                product,
                quantity: quantity?.max(0),
                effect: Effect::Whole,
                start,
                end,
                ..Charge::default()
            })
        });
        Some(Items {
            start,
            end,
            seen_at,
            is_trial: state.status == Status::Trialing,
            is_first: start.abs_diff(self.began_at) <= SAME_WORK_SECONDS.unsigned_abs(),
            charges: charges.collect(),
        })
    }
}
