//! Facts: what an app should act on, each recorded once per business key.

mod objects;
#[cfg(feature = "schema")]
mod schemas;
mod statuses;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{objects::*, statuses::*};
use crate::{digest::digest, ledger::Scope, pseudonym::disguise_all};

/// Something that happened in the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    /// Derived from the source, account, type and business key, so it is the app's idempotency key.
    pub id: String,
    /// When the fact was recorded.
    pub timestamp: Timestamp,
    /// The name of the source.
    pub source: String,
    /// Whether real money is involved.
    pub livemode: bool,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// The event that led to the fact. A deadline or a reply from Stripe may have none.
    pub event: Option<String>,
    /// The fact's `type` and `data`.
    #[serde(flatten)]
    pub data: FactData,
}

macro_rules! fact_types {
    ($($(#[$doc:meta])* $variant:ident($data:ty) = $name:literal,)*) => {
        /// A fact's type, with the state of the thing that it is about.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "type", content = "data")]
        #[non_exhaustive]
        pub enum FactData {
            $($(#[$doc])* #[serde(rename = $name)] $variant($data),)*
        }

        /// Every type of fact.
        pub const FACT_TYPES: &[&str] = &[$($name),*];

        impl FactData {
            /// The type's name, such as `order.paid`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }
        }
    };
}

fact_types! {
    /// A one-off purchase is paid for, or free: fulfil it. Once per order.
    OrderPaid(Order) = "order.paid",
    /// A delayed payment or a capture is awaited. Once per order.
    OrderPending(Order) = "order.pending",
    /// The awaited payment failed. Once per order.
    OrderFailed(Order) = "order.failed",
    /// The Checkout Session was abandoned. Once per order.
    OrderExpired(Order) = "order.expired",
    /// A try at paying an order failed, for the reason in [`Order::error`]. Once per try.
    PaymentFailed(Order) = "payment.failed",
    /// A subscription's invoice is paid. Once per invoice.
    SubscriptionPaid(Invoice) = "subscription.paid",
    /// An attempt to collect a subscription's invoice failed. Once per invoice and attempt.
    SubscriptionPaymentFailed(Invoice) = "subscription.payment_failed",
    /// A customer's access or reference changed. Once per revision.
    AccessChanged(Access) = "access.changed",
    /// A refund appeared, changed status or found its order. Once per revision.
    RefundChanged(Refund) = "refund.changed",
    /// A dispute was first seen, in whatever status. Once per dispute.
    DisputeOpened(Dispute) = "dispute.opened",
    /// A dispute's status or deadline changed, or it found its order. Once per revision.
    DisputeChanged(Dispute) = "dispute.changed",
    /// A dispute still needs a response, due within three days. Once per dispute and deadline.
    DisputeDueSoon(Dispute) = "dispute.due_soon",
    /// The card's issuer suspects fraud. Once per warning.
    FraudWarned(Warning) = "fraud.warned",
}

impl FactData {
    /// The id of the subject, its customer and its PaymentIntent.
    fn ids(&self) -> (&str, Option<&str>, Option<&str>) {
        use FactData::*;
        match self {
            OrderPaid(it) | OrderPending(it) | OrderFailed(it) | OrderExpired(it) | PaymentFailed(it) => {
                (&it.id, it.customer.as_deref(), it.payment_intent.as_deref())
            }
            SubscriptionPaid(it) | SubscriptionPaymentFailed(it) => (&it.id, it.customer.as_deref(), None),
            AccessChanged(it) => (&it.customer, Some(&it.customer), None),
            RefundChanged(it) => (&it.id, it.customer.as_deref(), it.payment_intent.as_deref()),
            DisputeOpened(it) | DisputeChanged(it) | DisputeDueSoon(it) => {
                (&it.id, it.customer.as_deref(), it.payment_intent.as_deref())
            }
            FraudWarned(it) => (&it.id, it.customer.as_deref(), it.payment_intent.as_deref()),
        }
    }
}

impl Fact {
    /// `occasion` completes the business key of a type that happens more than once per object.
    pub(crate) fn new(scope: &Scope, now: Timestamp, event: Option<String>, data: FactData, occasion: &str) -> Fact {
        let object = data.ids().0;
        // Stripe's ids grow with time. Starting with a piece of one keeps writes to the index of facts close together.
        let tail = object.rsplit('_').next().unwrap_or(object);
        let locality: String = tail.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let hash = digest(&(&scope.source, &scope.account, data.kind(), object, occasion));
        Fact {
            id: format!("fact_{locality}{}", hex::encode(&hash[..12])),
            timestamp: now,
            source: scope.source.clone(),
            livemode: scope.livemode,
            account: scope.account.clone(),
            event,
            data,
        }
    }

    /// The fact's type, such as `order.paid`.
    pub fn kind(&self) -> &'static str {
        self.data.kind()
    }

    /// The id of the order, invoice, customer, refund, dispute or warning that the fact is about.
    pub fn object(&self) -> &str {
        self.data.ids().0
    }

    /// The customer that the fact concerns, if known.
    pub fn customer(&self) -> Option<&str> {
        self.data.ids().1
    }

    /// What its deliveries must not overlap with: the customer's, else the payment's, else the object's.
    pub fn lane(&self) -> &str {
        let (object, customer, payment) = self.data.ids();
        customer.or(payment).unwrap_or(object)
    }

    /// A topic and a number. The fact need not be delivered once another has the same topic and a higher number.
    pub fn revision(&self) -> Option<(String, i64)> {
        let (topic, number) = match &self.data {
            FactData::OrderPending(_) => ("order", 0),
            FactData::OrderPaid(_) | FactData::OrderFailed(_) | FactData::OrderExpired(_) => ("order", 1),
            FactData::AccessChanged(access) => ("access", access.revision),
            FactData::RefundChanged(refund) => ("refund", refund.revision),
            FactData::DisputeChanged(dispute) => ("dispute", dispute.revision),
            _ => return None,
        };
        Some((format!("{topic}:{}", self.object()), number))
    }

    /// Drops an order's e-mail address, name, postal address and metadata, and [disguises](crate::pseudonym::disguise)
    /// a reference that is an e-mail address.
    pub fn scrub(&mut self) {
        use FactData::*;
        let reference = match &mut self.data {
            OrderPaid(it) | OrderPending(it) | OrderFailed(it) | OrderExpired(it) | PaymentFailed(it) => {
                (it.email, it.shipping, it.metadata) = Default::default();
                &mut it.reference
            }
            SubscriptionPaid(it) | SubscriptionPaymentFailed(it) => &mut it.reference,
            AccessChanged(it) => &mut it.reference,
            RefundChanged(it) => &mut it.reference,
            DisputeOpened(it) | DisputeChanged(it) | DisputeDueSoon(it) => &mut it.reference,
            FraudWarned(it) => &mut it.reference,
        };
        disguise_all([reference]);
    }
}
