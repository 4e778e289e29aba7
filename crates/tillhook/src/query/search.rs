//! The result of a search.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::fact::{Access, Allowance, Dispute, Invoice, Order, Refund, Subscription};

use super::{deliveries::DeliveryHistory, events::Event, facts::FactRecord};

/// What a search found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Timeline {
    /// What the ledger says now, with the objects nearest to the search first.
    pub objects: Vec<LedgerEntry>,
    /// The events and facts, oldest first.
    pub entries: Vec<TimelineEntry>,
    /// Whether there may be more events and facts, which are older or less closely linked.
    pub truncated: bool,
    /// The spelling of the text that found it.
    #[serde(skip)]
    pub(crate) matched: String,
    /// The ids that the text led to without going through a customer.
    #[serde(skip)]
    pub(crate) linked: HashSet<String>,
}

/// An object, and whose ledger has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LedgerEntry {
    /// The name of the source.
    pub source: String,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// The object.
    pub object: LedgerObject,
}

/// Any of the ledger's objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LedgerObject {
    /// An order.
    Order(Box<Order>),
    /// A subscription.
    Subscription(Subscription),
    /// A customer's or a reference's access.
    Access(Access),
    /// An invoice.
    Invoice(Invoice),
    /// An allowance of credits.
    Allowance(Allowance),
    /// A refund.
    Refund(Refund),
    /// A dispute.
    Dispute(Dispute),
}

/// An event or a fact, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TimelineEntry {
    /// When it was stored or recorded.
    pub at: Timestamp,
    /// The event or the fact.
    pub subject: Subject,
    /// Its deliveries, each with its latest ten attempts.
    pub deliveries: Vec<DeliveryHistory>,
}

/// An event or a fact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// An event.
    Event(Event),
    /// A fact. These are the ledger's changes.
    Fact(FactRecord),
}

impl Subject {
    /// When it was stored or recorded.
    pub(crate) fn at(&self) -> Timestamp {
        match self {
            Self::Event(event) => event.received_at,
            Self::Fact(fact) => fact.timestamp,
        }
    }
}

#[cfg(feature = "admin")]
impl Subject {
    pub(crate) fn id(&self) -> &str {
        match self {
            Self::Event(event) => &event.id,
            Self::Fact(fact) => &fact.id,
        }
    }

    pub(crate) fn kind(&self) -> &str {
        match self {
            Self::Event(event) => &event.kind,
            Self::Fact(fact) => &fact.kind,
        }
    }

    pub(crate) fn source(&self) -> &str {
        match self {
            Self::Event(event) => &event.source,
            Self::Fact(fact) => &fact.source,
        }
    }

    pub(crate) fn object(&self) -> Option<&str> {
        match self {
            Self::Event(event) => event.object.as_deref(),
            Self::Fact(fact) => Some(&fact.object),
        }
    }

    pub(crate) fn account(&self) -> Option<&str> {
        match self {
            Self::Event(event) => event.account.as_deref(),
            Self::Fact(fact) => fact.account.as_deref(),
        }
    }

    pub(crate) fn is_fact(&self) -> bool {
        matches!(self, Self::Fact(_))
    }
}
