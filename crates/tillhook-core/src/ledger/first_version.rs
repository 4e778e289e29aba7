//! Reads the rows of the first version, which mixed what Stripe said with what the rules made of it.
//!
//! A record has kept its stored names, so it is decoded as it stands. Where that version kept only a reference and
//! not the metadata, the reference counts as one whose metadata was removed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    key::{Key, Kind},
    objects::{
        customer::Customer,
        dispute::Dispute,
        holding::Holding,
        invoice::Invoice,
        order::Naming,
        payment::Payment,
        reference::{Reference, User},
        refund::Refund,
        standing::{Fate, Level, Note},
        subscription::{ANY_KEY, Claim, Item, Subscription, key_hashes},
        warning::Warning,
    },
    reads::Target,
    row::{AnyRow, Outcome, Record, Row, Told, Wait, fact_name},
};
use crate::fact::{DisputeStatus, InvoiceStatus, RefundStatus, SubscriptionStatus};

pub(super) fn decode(key: &Key, text: &str) -> Option<Box<dyn AnyRow>> {
    let old = serde_json::from_str(text).ok()?;
    match key.kind {
        Kind::Order => upgrade(key, &old, payment),
        Kind::Subscription => upgrade(key, &old, subscription),
        Kind::Customer => upgrade(key, &old, customer),
        Kind::Reference => upgrade(key, &old, reference),
        Kind::Invoice => upgrade(key, &old, invoice),
        Kind::Refund => upgrade(key, &old, refund),
        Kind::Dispute => upgrade(key, &old, dispute),
        Kind::Warning => upgrade(key, &old, warning),
        Kind::Period | Kind::Credits | Kind::Allowance | Kind::Notice | Kind::Sales | Kind::Grant => None,
    }
}

fn upgrade<R: Record>(key: &Key, old: &Value, fill: fn(&mut Row<R>, &Value) -> Option<()>) -> Option<Box<dyn AnyRow>> {
    let mut row = Row { version: 1, record: R::deserialize(old).ok()?, ..Row::default() };
    fill(&mut row, old)?;
    row.revision.number = field(&old["v"])?;
    row.accept_view(&key.id);
    Some(Box::new(row))
}

/// A field, which is left out where it has its default.
fn field<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> Option<T> {
    Option::deserialize(value).ok().map(Option::unwrap_or_default)
}

/// That version didn't tell a recorded fact from history. The store drops a promoted fact that it has already.
fn note_fact(told: &mut Told, kind: &str, occasion: &str) {
    told.facts.insert(fact_name(kind, occasion), Outcome::History);
}

fn note_wait(told: &mut Told, topic: &str, wait: Option<Wait>) {
    told.waits.extend(wait.map(|wait| (topic.to_owned(), wait)));
}

fn note_answer(told: &mut Told, target: Target, is_answered: &Value) {
    told.answered.extend((*is_answered == true).then(|| target.name().to_owned()));
}

fn payment(row: &mut Row<Payment>, old: &Value) -> Option<()> {
    let purchase = &mut row.record.purchase;
    // The reference may have been either. As the `client_reference_id`, it holds until the event is read again.
    let of_session = purchase.session.as_mut().and_then(|session| {
        session.client_reference = session.details.kept_reference.take();
        session.client_reference.clone()
    });
    let of_intent = purchase.intent.details.kept_reference.clone();
    row.derived.naming = Naming { names_order: of_intent.is_some(), reference: of_session.or(of_intent), user: None };
    let order = &old["o"];
    for status in field::<Vec<String>>(&order["t"])? {
        note_fact(&mut row.told, &format!("order.{status}"), "");
    }
    note_wait(&mut row.told, "order", field(&order["w"])?);
    note_answer(&mut row.told, Target::SessionsOf, &order["c"]);
    note_answer(&mut row.told, Target::Session, &order["k"]);
    Some(())
}

fn subscription(row: &mut Row<Subscription>, old: &Value) -> Option<()> {
    let Subscription { timeline, signup, .. } = &row.record;
    let state = timeline.newest();
    let own = state.and_then(|state| state.kept_reference.clone());
    let reference = signup.client_reference.clone().or(own).or(signup.kept_reference.clone());
    let is_live = state.is_some_and(|it| !it.has_ended() && it.status != SubscriptionStatus::Incomplete);
    let live_since = is_live.then(|| timeline.second());
    let has_lost_reference = reference.is_none() && !old["n"].is_null();
    let keys: Vec<_> = state.iter().flat_map(|state| key_hashes(&state.metadata)).collect();
    row.record.note_keys(keys.into_iter().chain(has_lost_reference.then_some(ANY_KEY)));
    row.derived.reference = reference;
    row.record.live_since = live_since;
    if let Some(state) = row.record.timeline.newest() {
        row.record.billing.observe(row.record.timeline.second(), state);
        row.record.terms.note_lookup_keys(state);
        row.record.terms.miss_period(state);
    }
    let created = field(&old["a"])?;
    for (invoice, is_overdue) in field::<BTreeMap<String, bool>>(&old["i"])? {
        let (fate, failed_at) = if is_overdue { (Fate::Failed, Some(created)) } else { (Fate::Open, None) };
        row.record.billing.add_note(&invoice, Note { created, fate, failed_at, ..Note::default() });
    }
    Some(())
}

fn customer(row: &mut Row<Customer>, old: &Value) -> Option<()> {
    row.derived = field(old)?;
    for (subscription, grant) in field::<BTreeMap<String, Value>>(&old["g"])? {
        row.derived.holdings.insert(subscription, holding(&grant)?);
    }
    if let Some(mut claim) = field::<Option<Claim>>(&old["c"])? {
        claim.keys.insert(ANY_KEY);
        row.derived.claims.push(claim);
    }
    let claimed: Option<String> = field(&old["c"]["r"])?;
    let candidates = match &claimed {
        Some(claimed) => vec![Some(claimed)],
        None => row.record.profile.candidates().into_iter().map(|profile| profile.kept_reference.as_ref()).collect(),
    };
    row.derived.choose_reference(&candidates);
    row.revision.untold_at = field(&old["q"])?;
    Some(())
}

/// That version kept prices and products apart, so they are paired by their order until the row is rebuilt.
fn holding(grant: &Value) -> Option<Holding> {
    let prices: Vec<String> = field(&grant["p"])?;
    let products: Vec<String> = field(&grant["d"])?;
    let item = |at| Item { price: prices.get(at).cloned(), product: products.get(at).cloned(), ..Item::default() };
    let grants = field(&grant["a"])?;
    Some(Holding {
        level: if grants { Level::Active } else { Level::Inactive },
        grants,
        items: (0..prices.len().max(products.len())).map(item).collect(),
        ends_at: field(&grant["e"])?,
        uncertain: field(&grant["u"])?,
        ..Holding::default()
    })
}

fn reference(row: &mut Row<Reference>, old: &Value) -> Option<()> {
    row.derived = User::of_first_version(field(&old["c"])?);
    Some(())
}

fn invoice(row: &mut Row<Invoice>, old: &Value) -> Option<()> {
    let state = row.record.timeline.newest();
    row.derived.reference = state.and_then(|state| state.kept_reference.clone());
    if row.record.subscription.is_none() && state.is_some_and(|state| state.status == InvoiceStatus::Paid) {
        note_fact(&mut row.told, "invoice.paid", "");
    }
    if old["p"] == true {
        note_fact(&mut row.told, "subscription.paid", "");
    }
    if let Some(attempt) = row.record.failed_attempt {
        note_fact(&mut row.told, "subscription.payment_failed", &attempt.to_string());
    }
    note_wait(&mut row.told, "subscription.paid", field(&old["w"])?);
    note_answer(&mut row.told, Target::Invoice, &old["k"]);
    Some(())
}

/// History may have made the revision of a refund or a dispute, so a promoted event tells it again.
const MAYBE_UNTOLD: Option<i64> = Some(0);

/// The app has acted on the status in `refund.changed`, so the fact of that status is not owed.
fn refund(row: &mut Row<Refund>, old: &Value) -> Option<()> {
    if row.record.timeline.newest().is_some_and(|state| state.status == RefundStatus::Succeeded) {
        note_fact(&mut row.told, "refund.succeeded", "");
    }
    row.derived.owner = field(&old["o"])?;
    row.revision.untold_at = MAYBE_UNTOLD;
    Some(())
}

fn dispute(row: &mut Row<Dispute>, old: &Value) -> Option<()> {
    note_fact(&mut row.told, "dispute.opened", "");
    for deadline in field::<Vec<i64>>(&old["d"])? {
        note_fact(&mut row.told, "dispute.due_soon", &deadline.to_string());
    }
    let remind_at: Option<i64> = field(&old["w"])?;
    note_wait(&mut row.told, "dispute.due_soon", remind_at.map(|until| Wait { until, ..Wait::default() }));
    if row.record.timeline.newest().is_some_and(|state| state.status == DisputeStatus::Lost) {
        note_fact(&mut row.told, "dispute.lost", "");
    }
    row.derived = field(&old["o"])?;
    row.revision.untold_at = MAYBE_UNTOLD;
    Some(())
}

fn warning(row: &mut Row<Warning>, _: &Value) -> Option<()> {
    note_fact(&mut row.told, "fraud.warned", "");
    Some(())
}
