//! The lines of an invoice that bear on credits.

use super::{Bill, Line};
use crate::ledger::{
    credits::charges::{Charge, Effect, Funding},
    objects::standing::Purpose,
};

impl Line {
    /// `None` for usage, and for what was added to the invoice. A proration of nothing may turn out to be a credit.
    fn charge(&self, purpose: Purpose, created: i64, with_tax: f64) -> Option<Charge> {
        let effect = match self.is_proration {
            true if self.is_credit() || self.is_free_credit => Effect::Credit,
            true => Effect::Debit,
            false if self.is_regular() && purpose.begins_period() && !self.is_past(created) => Effect::Whole,
            false => return None,
        };
        let (start, end) = self.start.zip(self.end).filter(|(start, end)| start < end)?;
        Some(Charge {
            price: self.price.clone(),
            product: self.product.clone(),
            quantity: self.quantity.unwrap_or(1).max(0),
            effect,
            is_free: self.amount == Some(0),
            start,
            end,
            credited: (-(self.amount.unwrap_or(0).min(0) as f64) * with_tax).round() as i64,
            unbacked: 0,
        })
    }
}

impl Bill {
    /// Its lines for licensed items.
    pub fn charges(&self, purpose: Purpose, created: i64) -> Vec<Charge> {
        let with_tax = self.with_tax();
        let mut charges: Vec<_> = self.lines.iter().filter_map(|it| it.charge(purpose, created, with_tax)).collect();
        let is_unsigned =
            |it: &Line| it.is_proration && it.amount == Some(0) && !it.is_free_credit && !it.is_free_debit;
        if purpose != Purpose::Signup && self.lines.iter().any(is_unsigned) {
            find_free_credits(&mut charges);
        }
        charges
    }

    /// What tax multiplies its lines by. Only the total shows that, and no tax doubles a price.
    fn with_tax(&self) -> f64 {
        let sum: f64 = self.lines.iter().filter_map(|line| line.amount).map(|amount| amount as f64).sum();
        self.total.filter(|_| sum.abs() >= 1.0).map_or(1.0, |total| (total as f64 / sum).clamp(1.0, 2.0))
    }

    pub fn funding(&self, amount_due: Option<i64>, created: i64) -> Funding {
        let not_due = self.total.zip(amount_due).map_or(0, |(total, due)| total.saturating_sub(due));
        let from_balance = not_due.min(self.balance).max(0);
        if from_balance == 0 && !self.lines.iter().any(|line| line.is_credit() || line.is_free_credit) {
            return Funding::default();
        }
        Funding { finalized_at: self.finalized_at.unwrap_or(created), balance: self.balance, from_balance }
    }

    /// The price and the product of each one-time item that was added to it.
    pub fn one_time_items(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let lines = self.lines.iter().filter(|line| line.is_extra && !line.is_proration && !line.is_credit());
        lines.filter_map(|line| Some((line.price.as_deref()?, line.product.as_deref())))
    }
}

fn is_free_debit(charge: &Charge) -> bool {
    charge.is_free && charge.effect == Effect::Debit
}

/// A free price or a full discount leaves a proration with no sign, and Stripe marks a credit only if what it gives back
/// is on an earlier invoice. So one that follows a debit of the same item on this invoice is its credit.
fn find_free_credits(charges: &mut Vec<Charge>) {
    charges.sort_by_key(|charge| (charge.start, charge.is_free, charge.effect == Effect::Credit));
    let mut standing: Vec<Charge> = Vec::new();
    for charge in charges.iter_mut().filter(|charge| charge.effect != Effect::Whole) {
        let debit = standing.iter().position(|debit| debit.is_same_item(charge) && debit.end == charge.end);
        let is_marked = charge.is_free && charge.effect == Effect::Credit;
        match debit.filter(|_| !is_marked && (charge.is_free || charge.effect == Effect::Credit)) {
            Some(at) => {
                standing.remove(at);
                charge.effect = Effect::Credit;
            }
            None => standing.extend((charge.effect == Effect::Debit).then(|| charge.clone())),
        }
    }
    // A change has a credit for each debit. Where some are lacking, any of its free lines may be one.
    let count = |start, effect| charges.iter().filter(|it| it.start == start && it.effect == effect).count();
    let starts = charges.iter().map(|charge| charge.start);
    let doubtful: Vec<_> =
        starts.filter(|start| count(*start, Effect::Debit) > count(*start, Effect::Credit)).collect();
    charges.retain(|charge| !is_free_debit(charge) || !doubtful.contains(&charge.start));
}
