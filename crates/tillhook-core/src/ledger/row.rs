//! A row of the ledger: a record of what Stripe said, what the rules made of it, and what the app has been told.

use std::{any::Any, collections::BTreeMap, fmt::Debug};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    key::{Key, Kind},
    reads::Target,
    rules::Rules,
    sharing::{self, Ownership},
    stored::{VERSION, is_default},
};
use crate::{digest::to_json, pseudonym::disguise_all};

/// A part of a row.
pub(super) trait Part:
    Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<T: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Part for T {}

/// What Stripe has said of one object. It doesn't depend on the rules, or on the order of arrival.
pub(super) trait Record: Part {
    const KIND: Kind;

    /// What the rules and other rows add. A view needs only this and the record, so look-ups need no rules.
    type Derived: Part;

    fn customer<'a>(_id: &'a str, _row: &'a Row<Self>) -> Option<&'a str> {
        None
    }

    fn listing(_row: &Row<Self>) -> Option<Listing> {
        None
    }

    /// A fingerprint of the whole view, if that has a revision.
    fn fingerprint(_id: &str, _row: &Row<Self>) -> Option<u64> {
        None
    }

    /// When time alone changes what is derived, in Unix seconds.
    fn changes_at(_row: &Row<Self>) -> Option<i64> {
        None
    }

    /// When to read the object from Stripe again, in Unix milliseconds.
    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        Vec::new()
    }

    /// Removes the personal data, and keeps the references that it held.
    fn scrub(&mut self, _rules: &Rules) {}

    /// Every copy of a reference, once the row is scrubbed.
    fn references(_row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        Vec::new()
    }
}

/// The stored names are capitals, which tells a row from one of the first version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound = "")]
pub(super) struct Row<R: Record> {
    /// The version that wrote it. It is stored first, so that it can be read whatever follows.
    #[serde(rename = "V")]
    pub version: u32,
    /// The [stamp](Rules::stamp) of the rules that it was derived by.
    #[serde(rename = "S")]
    pub stamp: u32,
    #[serde(rename = "R", skip_serializing_if = "is_default")]
    pub record: R,
    #[serde(rename = "D", skip_serializing_if = "is_default")]
    pub derived: R::Derived,
    #[serde(rename = "N", skip_serializing_if = "is_default")]
    pub revision: Revision,
    #[serde(rename = "T", skip_serializing_if = "is_default")]
    pub told: Told,
    #[serde(rename = "O", skip_serializing_if = "is_default")]
    pub ownership: Ownership,
}

impl<R: Record> Row<R> {
    /// False for another app's object on a shared account, and for one whose owner is unknown.
    pub fn is_ours(&self) -> bool {
        self.ownership.is_ours()
    }

    /// Takes the view as it now is for the one that the revision stands for.
    pub fn accept_view(&mut self, id: &str) {
        self.revision.fingerprint = R::fingerprint(id, self).unwrap_or_default();
    }
}

stored! {
    /// The last view that got a number.
    struct Revision {
        pub number as "n": i64,
        pub fingerprint as "f": u64,
        /// If history made it, so that no fact has told it: the second of that history.
        pub untold_at as "q": Option<i64>,
    }
}

stored! {
    /// The one-time facts that are dealt with, and those that are held back.
    struct Told {
        /// By [`fact_name`].
        pub facts as "f": BTreeMap<String, Outcome>,
        /// By topic.
        pub waits as "w": BTreeMap<String, Wait>,
        /// The reads that have given all they will, so that no fact need wait for them.
        pub answered as "a": Vec<String>,
        /// The types of fact about what happened before the first start, each with whether its own event has come.
        pub earlier as "e": BTreeMap<String, bool>,
    }
}

impl Told {
    /// Whether whatever served the account before the first start has dealt with facts of this type.
    pub fn was_before_our_time(&self, kind: &str) -> bool {
        self.earlier.get(kind) == Some(&false)
    }

    /// Whether the app has had a fact without occasions, or has dealt with it by other means.
    pub fn was_dealt_with(&self, kind: &str) -> bool {
        matches!(self.facts.get(kind), Some(Outcome::Recorded | Outcome::History))
    }

    pub fn is_answered(&self, target: Target) -> bool {
        self.answered.iter().any(|name| name == target.name())
    }
}

/// Names a one-time fact within its row.
pub(super) fn fact_name(kind: &str, occasion: &str) -> String {
    if occasion.is_empty() { kind.to_owned() } else { format!("{kind}:{occasion}") }
}

/// What became of a one-time fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    #[serde(rename = "r")]
    Recorded,
    /// History made it true. A promoted event that shows it still records it.
    #[serde(rename = "h")]
    History,
    /// A rebuild or a read in the background found it true, or it is from before the first start. A live event that
    /// shows it still records it.
    #[serde(rename = "b")]
    Rebuilt,
    /// It is owed as soon as its object turns out to be ours.
    #[serde(rename = "w")]
    Withheld,
}

stored! {
    /// A fact that is owed but held back. Times are in Unix milliseconds.
    struct Wait {
        pub since as "s": i64,
        pub until as "u": i64,
        pub event as "e": Option<String>,
    }
}

/// A row to store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRow {
    /// Its name.
    pub key: Key,
    /// The bytes to hand back to [`Ledger::load`](crate::ledger::Ledger::load).
    pub state: Vec<u8>,
    /// When to call [`Ledger::wake`](crate::ledger::Ledger::wake) for it.
    pub wake_at: Option<Timestamp>,
    /// The customer that it belongs to.
    pub customer: Option<String>,
    /// Set on the one row that stands for an order, subscription, customer, user, invoice, refund or dispute.
    pub listing: Option<Listing>,
}

/// What lists filter and sort by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The object's status.
    pub status: String,
    /// An invoice's subscription, the order of a refund or dispute, or a customer's [user](super::user_object).
    pub parent: Option<String>,
    /// A dispute's deadline for evidence.
    pub due_by: Option<Timestamp>,
}

impl Listing {
    pub(super) fn new(status: &str, parent: Option<&String>) -> Listing {
        Listing { status: status.to_owned(), parent: parent.cloned(), due_by: None }
    }
}

/// A row of any kind.
pub(super) trait AnyRow: Any + Debug + Send + Sync {
    /// Whether it differs from `old`, or holds anything if there is none.
    fn differs_from(&self, old: Option<&dyn AnyRow>) -> bool;

    fn to_stored(&mut self, key: Key) -> StoredRow;

    /// Gives the reads that are due, and forgets them.
    fn take_rereads(&mut self, now_ms: i64) -> Vec<Target>;

    fn scrub(&mut self, rules: &Rules);

    fn boxed_clone(&self) -> Box<dyn AnyRow>;

    /// Disguises the references that are e-mail addresses. That changes the view, but is no news for the app.
    fn disguise(&mut self, id: &str);
}

impl dyn AnyRow {
    pub fn downcast<R: Record>(&self) -> Option<&Row<R>> {
        (self as &dyn Any).downcast_ref()
    }

    pub fn downcast_mut<R: Record>(&mut self) -> Option<&mut Row<R>> {
        (self as &mut dyn Any).downcast_mut()
    }
}

impl<R: Record> AnyRow for Row<R> {
    fn differs_from(&self, old: Option<&dyn AnyRow>) -> bool {
        match old.and_then(|old| old.downcast()) {
            Some(old) => self != old,
            None => *self != Row { stamp: self.stamp, ..Row::default() },
        }
    }

    fn to_stored(&mut self, key: Key) -> StoredRow {
        self.version = VERSION;
        let changes_at = R::changes_at(self).map(|second| second.saturating_mul(1000));
        let rereads = self.record.rereads().into_iter().filter_map(|(_, at)| *at);
        let waits = self.told.waits.values().map(|wait| wait.until).chain(self.ownership.waits_until);
        let wake_at = rereads.chain(waits).chain(changes_at).min();
        StoredRow {
            state: to_json(self),
            wake_at: wake_at.and_then(|ms| Timestamp::from_millisecond(ms).ok()),
            customer: R::customer(&key.id, self).map(str::to_owned),
            listing: R::listing(self).filter(|_| self.is_ours()),
            key,
        }
    }

    fn take_rereads(&mut self, now_ms: i64) -> Vec<Target> {
        let rereads = self.record.rereads().into_iter();
        rereads.filter_map(|(target, at)| at.take_if(|at| *at <= now_ms).map(|_| target)).collect()
    }

    fn scrub(&mut self, rules: &Rules) {
        sharing::note_scrubbing(self);
        self.record.scrub(rules);
    }

    fn boxed_clone(&self) -> Box<dyn AnyRow> {
        Box::new(self.clone())
    }

    fn disguise(&mut self, id: &str) {
        disguise_all(R::references(self));
        self.accept_view(id);
    }
}
