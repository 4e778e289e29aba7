//! What snapshots have shown of whose an object is. It only grows, so the order of arrival can't matter.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Only,
    only::{LOST_METADATA, Proof},
    signs::{OwnedKind, Signs},
};
use crate::ledger::{
    draft::{Draft, Loaded},
    key::{Key, Kind, Missing, UnknownKind},
    merge::{Merge, Observed, Shown},
    objects::payment,
    observation::{Answer, Observation},
    reads::{Mode, Read, Target},
    row::{Record, Row},
};

/// A payment belongs to its PaymentIntent, its invoice and its subscription. Only one that pays many invoices has more.
const MAX_PARENTS: usize = 4;

/// A key in its stored form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "(String, String)", into = "(String, String)")]
pub(super) struct Link(pub Key);

impl TryFrom<(String, String)> for Link {
    type Error = UnknownKind;

    fn try_from((kind, id): (String, String)) -> Result<Link, UnknownKind> {
        Ok(Link(Key { kind: kind.parse()?, id }))
    }
}

impl From<Link> for (String, String) {
    fn from(Link(key): Link) -> Self {
        (key.kind.as_str().to_owned(), key.id)
    }
}

stored! {
    /// [`Signs`] says what most of these mean.
    struct Evidence {
        pub(super) proofs as "p": BTreeSet<Proof>,
        pub(super) shows_products as "d": bool,
        pub(super) shows_metadata as "m": bool,
        pub(super) is_seen as "s": bool,
        pub(super) has_session as "c": bool,
        pub(super) is_paid as "a": bool,
        pub(super) parents as "o": BTreeSet<Link>,
        /// The reads that Stripe has replied to, by the names of their targets.
        pub(super) replied as "r": BTreeSet<String>,
        /// Those that were given up.
        pub(super) failed as "f": BTreeSet<String>,
    }
}

impl Evidence {
    pub(super) fn of(signs: &Signs, only: &Only) -> Evidence {
        let of_products = signs.products.iter().filter_map(|product| only.proof_in_product(product));
        let of_metadata = signs.all_metadata().filter_map(|metadata| only.proof_in_metadata(metadata));
        Evidence {
            proofs: of_products.chain(of_metadata).collect(),
            shows_products: signs.shows_products,
            shows_metadata: signs.shows_metadata || signs.all_metadata().next().is_some(),
            is_seen: signs.is_seen,
            has_session: signs.has_session,
            is_paid: signs.is_paid,
            parents: signs.parents.iter().cloned().map(Link).collect(),
            ..Evidence::default()
        }
    }

    pub(super) fn proving(proofs: BTreeSet<Proof>) -> Evidence {
        Evidence { proofs, ..Evidence::default() }
    }

    pub(super) fn absorb(&mut self, other: &Evidence) {
        self.proofs.extend(&other.proofs);
        self.shows_products |= other.shows_products;
        self.shows_metadata |= other.shows_metadata;
        self.is_seen |= other.is_seen;
        self.has_session |= other.has_session;
        self.is_paid |= other.is_paid;
        self.parents.extend(other.parents.iter().cloned());
        while self.parents.len() > MAX_PARENTS {
            self.parents.pop_first();
        }
        self.replied.extend(other.replied.iter().cloned());
        self.failed.extend(other.failed.iter().cloned());
    }
}

/// Adds evidence to a row, which is derived again if any of it is new.
pub(super) fn add(rows: &mut Draft, key: &Key, evidence: &Evidence) -> Result<(), Missing> {
    let Some(kind) = OwnedKind::of(key.kind) else { return Ok(()) };
    let known = (kind.get)(rows, &key.id)?.map(|(ownership, _)| ownership.evidence.clone()).unwrap_or_default();
    let mut all = known.clone();
    all.absorb(evidence);
    if all == known {
        return Ok(());
    }
    (kind.get_mut)(rows, &key.id)?.0.evidence = all.clone();
    rows.touch([key.clone()]);
    // A Checkout Session also speaks for the subscription or the invoice that it has made.
    if key.kind == Kind::Order && !all.proofs.is_empty() {
        rows.need(all.parents.iter().map(|parent| parent.0.clone()))?;
        let shared = Evidence::proving(all.proofs);
        all.parents.iter().try_for_each(|parent| add(rows, &parent.0, &shared))?;
    }
    Ok(())
}

/// The evidence in one snapshot or reply. A record keeps only the newest snapshot, and any of them may have a proof.
#[derive(Default)]
pub(in crate::ledger) struct Lessons {
    shown: Vec<(Key, Evidence)>,
    answer: Option<Answer>,
}

impl Lessons {
    /// Merges the snapshot into an empty ledger, and takes the signs of the records that this gives.
    pub fn of_snapshot(snapshot: &dyn Observed, only: &Only) -> Lessons {
        let mut absent = Loaded::default();
        let mut missing = snapshot.keys();
        loop {
            missing.into_iter().for_each(|key| absent.insert(key, None));
            match shown_by(snapshot, &absent, only) {
                Ok(shown) => return Lessons { shown, answer: None },
                Err(Missing(keys)) => missing = keys,
            }
        }
    }

    pub fn of_observation(observation: &Observation, only: &Only) -> Lessons {
        let snapshot = observation.snapshot();
        let mut lessons = snapshot.map(|snapshot| Lessons::of_snapshot(snapshot, only)).unwrap_or_default();
        lessons.answer = observation.answer();
        if let Some((id, metadata)) = &observation.setup {
            let signs = Signs { metadata: vec![metadata], shows_metadata: true, has_session: true, ..Signs::default() };
            lessons.shown.push((Key::new(Kind::Order, id), Evidence::of(&signs, only)));
        }
        // A thin event names an InvoicePayment by an id that nothing else does, and an upcoming invoice only by its own.
        if let Some(Answer::Replied(Read { target: Target::InvoicePayment | Target::Upcoming, id, .. })) =
            &lessons.answer
        {
            let parents = snapshot.and_then(|snapshot| snapshot.keys().pop()).into_iter().map(Link).collect();
            lessons.shown.push((Key::new(Kind::Order, id), Evidence { parents, ..Evidence::default() }));
        }
        lessons
    }

    pub fn teach(&self, rows: &mut Draft) -> Result<(), Missing> {
        rows.need(self.shown.iter().map(|(key, _)| key.clone()))?;
        self.shown.iter().try_for_each(|(key, evidence)| add(rows, key, evidence))?;
        let mut evidence = Evidence::default();
        let (read, names) = match &self.answer {
            None => return Ok(()),
            Some(Answer::Replied(read)) => (read, &mut evidence.replied),
            Some(Answer::Failed(read)) => (read, &mut evidence.failed),
        };
        names.insert(read.target.name().to_owned());
        let key = match read.target.owned_kind() {
            None => return Ok(()),
            Some(Kind::Order) => Key::new(Kind::Order, payment::resolve(rows, &read.id)?),
            Some(kind) => Key::new(kind, &read.id),
        };
        add(rows, &key, &evidence)
    }
}

fn shown_by(snapshot: &dyn Observed, absent: &Loaded, only: &Only) -> Result<Vec<(Key, Evidence)>, Missing> {
    let mut merge = Merge {
        rows: Draft::new(absent, None),
        mode: Mode::Rebuild,
        now_ms: 0,
        first_start: 0,
        can_read: false,
        reread_always: false,
        shown: Shown::default(),
        reads: Vec::new(),
        flags: Vec::new(),
    };
    snapshot.merge(&mut merge)?;
    let mut shown = Vec::new();
    for (key, _) in &merge.rows.written {
        let Some(kind) = OwnedKind::of(key.kind) else { continue };
        let Some((_, signs)) = (kind.get)(&merge.rows, &key.id)? else { continue };
        shown.push((key.clone(), Evidence::of(&signs, only)));
        // The copy is a snapshot of the subscription's metadata.
        let copied: BTreeSet<_> = signs.copies.iter().filter_map(|copy| only.proof_in_metadata(copy)).collect();
        shown.extend(signs.parents.into_iter().map(|parent| (parent, Evidence::proving(copied.clone()))));
    }
    shown.retain(|(_, evidence)| *evidence != Evidence::default());
    Ok(shown)
}

impl Target {
    /// The kind of row that has the id which is asked about, if an app owns it.
    pub(in crate::ledger) fn owned_kind(self) -> Option<Kind> {
        use Target::*;
        Some(match self {
            Session | SessionsOf | Intent | Charge | InvoiceOf | InvoicePayment | Upcoming => Kind::Order,
            Subscription | SignupOf => Kind::Subscription,
            Invoice => Kind::Invoice,
            Refund => Kind::Refund,
            Dispute => Kind::Dispute,
            Warning => Kind::Warning,
            _ => return None,
        })
    }
}

/// Notes that a row is about to lose metadata that no `only` has judged. A later one must not take its plan away.
pub(in crate::ledger) fn note_scrubbing<R: Record>(row: &mut Row<R>) {
    let is_unjudged = row.is_ours() && row.ownership.evidence.proofs.is_empty();
    if is_unjudged && OwnedKind::of(R::KIND).is_some_and(|kind| (kind.has_metadata)(row)) {
        row.ownership.evidence.proofs.insert(LOST_METADATA);
    }
}
