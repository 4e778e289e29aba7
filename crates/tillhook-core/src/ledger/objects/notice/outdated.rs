//! Whether a notice that waits to be delivered is still true.

use crate::{
    fact::{self, FactData, InvoiceStatus, SubscriptionStatus},
    ledger::{
        Ledger,
        draft::Draft,
        key::Missing,
        objects::{
            invoice::Invoice,
            standing::Fate,
            subscription::{Subscription, SubscriptionState},
        },
        stored::time,
    },
};

const ENDED: &str = "the subscription has ended since";

type Why = Option<&'static str>;

impl Ledger {
    /// Why a fact that tells the buyer of something ahead, or asks them to act, has become false. `None` if it hasn't,
    /// and for any other fact.
    ///
    /// # Errors
    ///
    /// If rows have yet to be loaded.
    pub fn why_false(&self, notice: &FactData) -> Result<Option<&'static str>, Missing> {
        let rows = self.draft();
        Ok(match notice {
            FactData::SubscriptionPaymentFailed(invoice) => of_demand(&rows, invoice, Demand::Failure)?,
            FactData::SubscriptionActionRequired(invoice) => of_demand(&rows, invoice, Demand::Authentication)?,
            FactData::SubscriptionTrialEnding(told) => {
                state(&rows, Some(&told.id))?.and_then(|now| of_trial(told, now))
            }
            FactData::SubscriptionRenewing(preview) => {
                state(&rows, preview.subscription.as_ref())?.and_then(|now| of_renewal(preview, now))
            }
            _ => None,
        })
    }
}

fn state<'a>(rows: &'a Draft, subscription: Option<&String>) -> Result<Option<&'a SubscriptionState>, Missing> {
    let Some(id) = subscription else { return Ok(None) };
    Ok(rows.get::<Subscription>(id)?.and_then(|row| row.record.timeline.newest()))
}

fn of_trial(told: &fact::Subscription, now: &SubscriptionState) -> Why {
    if now.has_ended() {
        Some(ENDED)
    } else if now.status != SubscriptionStatus::Trialing {
        Some("the trial has ended since")
    } else {
        (time(now.trial_end) != told.trial_ends_at).then_some("the trial's end has moved since")
    }
}

fn of_renewal(preview: &fact::Invoice, now: &SubscriptionState) -> Why {
    if now.has_ended() {
        Some(ENDED)
    } else {
        let ends_first = time(now.ends_at).is_some_and(|end| Some(end) <= preview.period_start);
        ends_first.then_some("the subscription has since been set to end instead")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    Failure,
    Authentication,
}

fn of_demand(rows: &Draft, told: &fact::Invoice, demand: Demand) -> Result<Why, Missing> {
    let Some(invoice) = rows.get::<Invoice>(&told.id)?.map(|row| &row.record) else { return Ok(None) };
    let is_bounced = demand == Demand::Failure && invoice.note().is_some_and(|note| note.fate == Fate::Bounced);
    match invoice.timeline.newest().map(|state| &state.status) {
        Some(InvoiceStatus::Paid) => return Ok(Some("the invoice has been paid since")),
        Some(InvoiceStatus::Void) if !is_bounced => return Ok(Some("the invoice has been voided since")),
        _ => {}
    }
    let Some(ended) = state(rows, invoice.subscription.as_ref())?.filter(|state| state.has_ended()) else {
        return Ok(None);
    };
    // The failure that ends a subscription is the buyer's only word of that, and a last invoice comes after the end.
    let is_after_end = |at: Option<i64>| at.zip(ended.ends_at).is_some_and(|(at, end)| end <= at);
    let stands = match demand {
        Demand::Authentication => is_after_end(invoice.noticed_at),
        Demand::Failure => {
            let has_ended_it =
                told.next_attempt_at.is_none() && ended.cancel_reason.as_deref() == Some("payment_failed");
            invoice.failed_attempt <= Some(told.attempt_count) && (has_ended_it || is_after_end(invoice.last_failed_at))
        }
    };
    Ok((!stands).then_some(ENDED))
}
