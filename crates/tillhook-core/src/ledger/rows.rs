//! The rows of the ledger, as a store sees them.

use std::str::FromStr;

use jiff::Timestamp;

use super::{
    customer::{CustomerRow, ReferenceRow},
    dispute::DisputeRow,
    invoice::InvoiceRow,
    payment::PaymentRow,
    refund::RefundRow,
    subscription::SubscriptionRow,
    warning::WarningRow,
};
use crate::{
    digest::{digest, to_json},
    envelope::is_name,
    pseudonym::disguise_all,
};

/// Names a row within a scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// What the row holds.
    pub kind: Kind,
    /// At most 255 bytes, with no control characters.
    pub id: String,
}

impl Key {
    /// The key for an id or a reference. One that a database might not take as it is becomes `#` and its hash.
    pub fn new(kind: Kind, id: &str) -> Key {
        let is_plain = is_name(id) && (kind != Kind::Reference || !id.starts_with('#'));
        Key { kind, id: if is_plain { id.to_owned() } else { format!("#{}", hex::encode(digest(&id))) } }
    }
}

/// A row to store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Its name.
    pub key: Key,
    /// The bytes to hand back to [`Ledger::load`](super::Ledger::load).
    pub state: Vec<u8>,
    /// When to call [`Ledger::wake`](super::Ledger::wake) for it.
    pub wake_at: Option<Timestamp>,
    /// The customer that it belongs to.
    pub customer: Option<String>,
    /// Set on the one row that stands for an order, subscription, invoice, refund or dispute.
    pub listing: Option<Listing>,
}

/// What lists filter and sort by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The object's status.
    pub status: String,
    /// An invoice's subscription, or the order of a refund or dispute.
    pub parent: Option<String>,
    /// A dispute's deadline for evidence.
    pub due_by: Option<Timestamp>,
}

impl Listing {
    pub(super) fn new(status: &str, parent: Option<&String>) -> Listing {
        Listing { status: status.to_owned(), parent: parent.cloned(), due_by: None }
    }
}

/// A stored row that can't be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger's {} row {} is damaged: restore the database from a backup", .0.kind.as_str(), .0.id)]
pub struct CorruptRow(pub Key);

/// Text that names no [`Kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a kind of ledger row")]
pub struct UnknownKind;

/// What a store needs to know about the content of a row.
pub(super) trait Content {
    fn customer(&self, _id: &str) -> Option<String> {
        None
    }

    fn listing(&self) -> Option<Listing> {
        None
    }

    /// In Unix milliseconds.
    fn wake_at(&self) -> Option<i64> {
        None
    }

    fn scrub(&mut self) {}

    /// Every copy of a reference that it holds.
    fn references(&mut self) -> Vec<&mut Option<String>> {
        Vec::new()
    }
}

/// Ties the type of a row to its [`Kind`].
pub(super) trait Typed: Clone + Default + PartialEq {
    const KIND: Kind;

    fn from_state(state: &State) -> Option<&Self>;

    fn into_state(self) -> State;
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident($row:ident) = $name:literal,)*) => {
        /// What a row holds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Kind] = &[$(Kind::$kind),*];

            /// The kind's lasting name.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Kind::$kind => $name,)*
                }
            }
        }

        #[derive(Debug)]
        pub(super) enum State {
            $($kind(Box<$row>),)*
        }

        impl State {
            pub fn decode(key: &Key, bytes: &[u8]) -> Result<State, CorruptRow> {
                // The parser's message could quote personal data.
                let state = str::from_utf8(bytes).ok().and_then(|text| match key.kind {
                    $(Kind::$kind => serde_json::from_str(text).ok().map(State::$kind),)*
                });
                state.ok_or_else(|| CorruptRow(key.clone()))
            }

            fn encode(&self) -> Vec<u8> {
                match self {
                    $(State::$kind(row) => to_json(row),)*
                }
            }

            fn content(&mut self) -> &mut dyn Content {
                match self {
                    $(State::$kind(row) => row.as_mut(),)*
                }
            }
        }

        $(impl Typed for $row {
            const KIND: Kind = Kind::$kind;

            fn from_state(state: &State) -> Option<&Self> {
                if let State::$kind(row) = state { Some(row) } else { None }
            }

            fn into_state(self) -> State {
                State::$kind(Box::new(self))
            }
        })*
    };
}

kinds! {
    /// A payment, or the link to one from its session or charge. Those that are orders have a [`Listing`].
    Order(PaymentRow) = "order",
    /// A subscription.
    Subscription(SubscriptionRow) = "subscription",
    /// An invoice.
    Invoice(InvoiceRow) = "invoice",
    /// What grants a customer access now.
    Customer(CustomerRow) = "customer",
    /// The customers that have a reference.
    Reference(ReferenceRow) = "reference",
    /// A refund.
    Refund(RefundRow) = "refund",
    /// A dispute.
    Dispute(DisputeRow) = "dispute",
    /// An early fraud warning.
    Warning(WarningRow) = "warning",
}

impl FromStr for Kind {
    type Err = UnknownKind;

    fn from_str(name: &str) -> Result<Kind, UnknownKind> {
        Kind::ALL.iter().copied().find(|kind| kind.as_str() == name).ok_or(UnknownKind)
    }
}

impl State {
    pub fn into_row(mut self, key: Key) -> Row {
        let state = self.encode();
        let content = self.content();
        let wake_at = content.wake_at().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        Row { state, wake_at, customer: content.customer(&key.id), listing: content.listing(), key }
    }
}

/// A stored row without its e-mail addresses, names, postal addresses and metadata. Ids and references stay.
pub fn scrub(key: &Key, state: &[u8]) -> Result<Vec<u8>, CorruptRow> {
    let mut state = State::decode(key, state)?;
    state.content().scrub();
    Ok(state.encode())
}

/// A stored row as it is kept once the customers for whom `is_erased` holds are erased: [scrubbed](scrub), with a
/// reference that is an e-mail address [disguised](crate::pseudonym::disguise).
///
/// The row of a reference loses those customers instead, and is `None`, to be deleted, if it has no others.
pub fn erase(key: &Key, state: &[u8], is_erased: impl Fn(&str) -> bool) -> Result<Option<Vec<u8>>, CorruptRow> {
    let mut state = State::decode(key, state)?;
    if let State::Reference(row) = &mut state {
        row.customers.retain(|customer| !is_erased(customer));
        if row.customers.is_empty() {
            return Ok(None);
        }
    }
    state.content().scrub();
    disguise_all(state.content().references());
    Ok(Some(state.encode()))
}
