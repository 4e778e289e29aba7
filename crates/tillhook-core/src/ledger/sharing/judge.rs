//! Decides whose a row is, and what becomes of the events and facts that were withheld.

use std::collections::BTreeSet;

use super::{
    Only, Ownership, Side, Verdict,
    evidence::{self, Evidence, Link},
    only::Proof,
    signs::OwnedKind,
};
use crate::{
    digest::short_hash,
    ledger::{
        context::{Context, Effects},
        derive::{Cause, Derive},
        draft::Draft,
        hold::READ_WAIT,
        key::{Key, Kind, Missing},
        merge::Merge,
        reads::{Mode, Read, Target},
        row::{Outcome, Told},
    },
};

/// The longest way is from a refund by its charge, payment and invoice to a subscription. The limit ends a loop of ids.
const MAX_DEPTH: usize = 6;

/// Ten years of a subscription's monthly invoices. Older ones follow it at their next event, or the next rebuild.
const MAX_FOLLOWERS: usize = 128;

struct Judgement {
    side: Side,
    /// What makes it ours.
    proofs: BTreeSet<Proof>,
    /// What Stripe could say that might make it ours.
    question: Option<Read>,
    is_of_subscription: bool,
}

/// All that a row and its record say by themselves.
fn evidence_of(rows: &Draft, key: &Key, only: &Only) -> Result<Evidence, Missing> {
    let Some(kind) = OwnedKind::of(key.kind) else { return Ok(Evidence::default()) };
    let Some((ownership, signs)) = (kind.get)(rows, &key.id)? else { return Ok(Evidence::default()) };
    let mut evidence = Evidence::of(&signs, only);
    evidence.absorb(&ownership.evidence);
    Ok(evidence)
}

/// It goes by evidence alone, so it doesn't matter which rows have been derived yet.
fn judge(rows: &Draft, key: &Key, only: &Only, depth: usize) -> Result<Judgement, Missing> {
    let evidence = evidence_of(rows, key, only)?;
    let mut is_of_subscription = key.kind == Kind::Subscription;
    if only.accepts(&evidence.proofs) {
        return Ok(Judgement { side: Side::Ours, proofs: evidence.proofs, question: None, is_of_subscription });
    }
    let mut is_theirs = is_conclusive(&evidence, only);
    let mut question = None;
    let parents = || evidence.parents.iter().map(|parent| &parent.0).filter(|_| depth < MAX_DEPTH);
    rows.need(parents().cloned())?;
    for parent in parents() {
        let parent = judge(rows, parent, only, depth + 1)?;
        if parent.side == Side::Ours {
            return Ok(parent);
        }
        is_theirs |= parent.side == Side::Theirs;
        is_of_subscription |= parent.is_of_subscription;
        question = question.or(parent.question);
    }
    let is_open = |target: &Target| ![&evidence.replied, &evidence.failed].iter().any(|it| it.contains(target.name()));
    let own = questions(key, &evidence, only, is_of_subscription).into_iter().find(is_open);
    Ok(Judgement {
        side: if is_theirs { Side::Theirs } else { Side::Unknown },
        proofs: BTreeSet::new(),
        question: question.or_else(|| Read::new(own?, &key.id).map(Read::in_background)),
        is_of_subscription,
    })
}

/// Whether enough was seen to call something another app's for having no proof.
fn is_conclusive(evidence: &Evidence, only: &Only) -> bool {
    let has_replied = |target: Target| evidence.replied.contains(target.name());
    // Stripe's answers leave out an invoice's payment that was given up.
    let belongs_to_nothing = (evidence.is_paid || evidence.shows_metadata)
        && evidence.parents.is_empty()
        && !evidence.has_session
        && has_replied(Target::SessionsOf)
        && has_replied(Target::InvoiceOf);
    (evidence.shows_products && !only.products.is_empty())
        || (evidence.shows_metadata && !only.metadata.is_empty())
        || belongs_to_nothing
}

/// The reads of a row's own id that might show it to be ours, best first.
fn questions(key: &Key, evidence: &Evidence, only: &Only, is_of_subscription: bool) -> Vec<Target> {
    let is_unseen = !evidence.is_seen;
    let lacks_session = !evidence.has_session;
    let lacks_items = !only.products.is_empty() && !evidence.shows_products;
    let is_link = evidence.parents.iter().any(|parent| parent.0.kind == Kind::Order);
    let all = match (key.kind, key.id.split('_').next()) {
        (Kind::Subscription, _) => {
            vec![(Target::Subscription, is_unseen), (Target::SignupOf, lacks_session && !only.metadata.is_empty())]
        }
        (Kind::Invoice, _) => vec![(Target::Invoice, is_unseen)],
        (Kind::Refund, _) => vec![(Target::Refund, is_unseen)],
        (Kind::Dispute, _) => vec![(Target::Dispute, is_unseen)],
        (Kind::Warning, _) => vec![(Target::Warning, is_unseen)],
        (Kind::Order, _) if is_link || is_of_subscription => Vec::new(),
        (Kind::Order, Some("pi")) => vec![
            (Target::Intent, is_unseen && lacks_session),
            (Target::SessionsOf, lacks_session || lacks_items),
            (Target::InvoiceOf, lacks_session && evidence.parents.is_empty()),
        ],
        (Kind::Order, Some("cs")) => vec![(Target::Session, lacks_session || lacks_items)],
        (Kind::Order, Some("inpay")) => vec![(Target::InvoicePayment, true)],
        (Kind::Order, Some("evt")) => vec![(Target::Upcoming, true)],
        (Kind::Order, _) => vec![(Target::Charge, true)],
        _ => Vec::new(),
    };
    all.into_iter().filter_map(|(target, is_useful)| is_useful.then_some(target)).collect()
}

/// Withholds an event about a row, unless that is ours.
pub(in crate::ledger) fn admit(merge: &mut Merge, key: &Key, only: &Only) -> Result<(), Missing> {
    let Some(kind) = OwnedKind::of(key.kind) else { return Ok(()) };
    let side = judge(&merge.rows, key, only, 0)?.side;
    if side == Side::Ours {
        return Ok(());
    }
    let (ownership, _) = (kind.get_mut)(&mut merge.rows, &key.id)?;
    ownership.withheld.get_or_insert(if side == Side::Theirs { Verdict::Foreign } else { Verdict::Awaited });
    ownership.waits_since = (side == Side::Unknown).then_some(merge.now_ms);
    merge.rows.touch([key.clone()]);
    Ok(())
}

/// How the withheld events about a row stand, if there are any.
pub(in crate::ledger) fn withholding(rows: &Draft, key: &Key) -> Result<Option<Verdict>, Missing> {
    let Some(kind) = OwnedKind::of(key.kind) else { return Ok(None) };
    Ok((kind.get)(rows, &key.id)?.and_then(|(ownership, _)| ownership.withheld))
}

/// Whether a row of any kind has this id, and isn't ours.
pub(in crate::ledger) fn is_withheld(rows: &Draft, id: &str) -> Result<bool, Missing> {
    let owned = || Kind::ALL.iter().filter_map(|kind| Some((Key::new(*kind, id), OwnedKind::of(*kind)?)));
    rows.need(owned().map(|(key, _)| key))?;
    owned().try_fold(false, |is_withheld, (key, kind)| {
        Ok(is_withheld || (kind.get)(rows, &key.id)?.is_some_and(|(ownership, _)| !ownership.is_ours()))
    })
}

/// Judges a row that is about to be derived, and has the rows that belong to it follow.
pub(in crate::ledger) fn settle(
    key: &Key,
    only: &Only,
    cause: Cause,
    rows: &mut Draft,
    effects: &mut Effects,
) -> Result<(), Missing> {
    let Some(kind) = OwnedKind::of(key.kind) else { return Ok(()) };
    let own = evidence_of(rows, key, only)?;
    evidence::add(rows, key, &own)?;
    let Judgement { side, proofs, question, .. } = judge(rows, key, only, 0)?;
    let question = question.filter(|_| cause.context.can_read);
    if side != Side::Ours {
        own.parents.iter().try_for_each(|parent| follow(rows, &parent.0, key))?;
    }

    let (ownership, told) = (kind.get_mut)(rows, &key.id)?;
    ownership.evidence.proofs.extend(proofs);
    let hash = question.as_ref().map_or(0, |read| short_hash(read.to_string().as_bytes()));
    let has_changed = side != ownership.side || hash != ownership.question;
    let followers = ownership.followers.iter().filter(|_| has_changed).map(|follower| follower.0.clone());
    let followers: Vec<_> = followers.collect();
    ownership.question = hash;
    ownership.waits_until = wait_end(ownership, question.as_ref(), cause.context);
    take_side(key, side, ownership, told, cause, effects);
    // A thin `invoice.upcoming` has asked that itself.
    let question = question.filter(|read| read.target != Target::Upcoming);
    effects.reads.extend(question.filter(|_| ownership.withheld.is_some() && cause.mode != Mode::Rebuild));
    rows.touch(followers);
    rows.pending.remove(key);
    rows.need_pending()
}

/// Makes a row ours, since the source no longer has `only`.
pub(in crate::ledger) fn disown(
    key: &Key,
    ownership: &mut Ownership,
    told: &mut Told,
    cause: Cause,
    effects: &mut Effects,
) {
    ownership.question = 0;
    take_side(key, Side::Ours, ownership, told, cause, effects);
}

/// Events wait for their owner as long as a fact would.
fn wait_end(ownership: &Ownership, question: Option<&Read>, context: &Context) -> Option<i64> {
    let for_events = context.rules.session_wait;
    let wait = if question.is_some() { for_events.max(READ_WAIT) } else { for_events };
    Some(ownership.waits_since?.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX)))
}

fn take_side(key: &Key, side: Side, ownership: &mut Ownership, told: &mut Told, cause: Cause, effects: &mut Effects) {
    // What other rules kept from the app is history by now, unless it was still waiting.
    let is_history = cause.mode == Mode::Rebuild && ownership.withheld != Some(Verdict::Awaited);
    let is_overdue = ownership.waits_until.is_some_and(|until| until <= cause.context.now.as_millisecond());
    let verdict = ownership.withheld.map(|verdict| match side {
        Side::Theirs => Verdict::Foreign,
        _ if is_history => Verdict::Outdated,
        Side::Unknown if !is_overdue => verdict,
        Side::Ours | Side::Unknown => Verdict::Released,
    });
    effects.verdicts.extend(verdict.filter(|_| verdict != ownership.withheld).map(|verdict| (key.clone(), verdict)));
    ownership.withheld = verdict.filter(|verdict| matches!(verdict, Verdict::Awaited | Verdict::Foreign));
    if side != Side::Unknown || ownership.withheld.is_none() {
        ownership.waits_since = None;
        ownership.waits_until = None;
    }
    if side == Side::Ours {
        ownership.followers.clear();
        told.facts.retain(|_, outcome| !is_history || *outcome != Outcome::Withheld);
    }
    ownership.side = side;
}

fn follow(rows: &mut Draft, parent: &Key, follower: &Key) -> Result<(), Missing> {
    let Some(kind) = OwnedKind::of(parent.kind) else { return Ok(()) };
    let link = Link(follower.clone());
    if (kind.get)(rows, &parent.id)?.is_some_and(|(ownership, _)| ownership.followers.contains(&link)) {
        return Ok(());
    }
    let followers = &mut (kind.get_mut)(rows, &parent.id)?.0.followers;
    followers.push(link);
    if followers.len() > MAX_FOLLOWERS {
        followers.remove(0);
    }
    rows.touch([parent.clone()]);
    Ok(())
}

impl Derive<'_, '_> {
    /// What makes another row ours, even if it is yet to be derived. `None` if it isn't, and empty without `only`.
    pub fn proofs_of(&self, kind: Kind, id: &str) -> Result<Option<BTreeSet<Proof>>, Missing> {
        let Some(only) = self.only() else { return Ok(Some(BTreeSet::new())) };
        let judgement = judge(self.rows, &Key::new(kind, id), only, 0)?;
        Ok((judgement.side == Side::Ours).then_some(judgement.proofs))
    }
}
