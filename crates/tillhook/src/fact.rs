//! What an app should act on: a struct for each type of fact, and the ledger's objects inside them.
//!
//! A fact is recorded once and delivered at least once. Store its `id` under a unique key, in the same transaction as its
//! effect. Of the `*Changed` facts, keep the one with the highest `revision`.

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
pub use tillhook_core::fact::*;

/// A struct for one type of fact, which a [handler](crate::FactHandlers::on) can take.
pub trait TypedFact: DeserializeOwned + Send + 'static {
    /// The type's name, such as `order.paid`.
    const KIND: &'static str;
}

macro_rules! typed_facts {
    ($($(#[$doc:meta])* $name:ident { $field:ident: $data:ty } = $kind:literal,)*) => {
        $(
            #[doc = concat!("`", $kind, "`:")]
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq, Deserialize)]
            #[non_exhaustive]
            pub struct $name {
                /// The same at every attempt, however many events lie behind it: your idempotency key.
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
                #[doc = concat!("The ", stringify!($field), " as it then stood.")]
                #[serde(rename = "data")]
                pub $field: $data,
            }

            impl TypedFact for $name {
                const KIND: &'static str = $kind;
            }
        )*

        #[test]
        fn each_type_has_its_struct() {
            assert_eq!([$($name::KIND),*], FACT_TYPES);
            // This compiles only if each struct holds what the variant of its name does.
            $(let _ = |fact: $name| FactData::$name(fact.$field);)*
        }
    };
}

typed_facts! {
    /// a one-off purchase is paid for, or free. Fulfil it.
    OrderPaid { order: Order } = "order.paid",
    /// a delayed payment or a capture is awaited.
    OrderPending { order: Order } = "order.pending",
    /// the awaited payment failed.
    OrderFailed { order: Order } = "order.failed",
    /// the Checkout Session was abandoned.
    OrderExpired { order: Order } = "order.expired",
    /// a try at paying an order failed, for the reason in [`Order::error`].
    PaymentFailed { order: Order } = "payment.failed",
    /// a subscription's invoice is paid.
    SubscriptionPaid { invoice: Invoice } = "subscription.paid",
    /// an attempt to collect a subscription's invoice failed.
    SubscriptionPaymentFailed { invoice: Invoice } = "subscription.payment_failed",
    /// a customer's access or reference changed.
    AccessChanged { access: Access } = "access.changed",
    /// a refund appeared, changed status or found its order.
    RefundChanged { refund: Refund } = "refund.changed",
    /// a dispute was first seen, in whatever status.
    DisputeOpened { dispute: Dispute } = "dispute.opened",
    /// a dispute's status or deadline changed, or it found its order.
    DisputeChanged { dispute: Dispute } = "dispute.changed",
    /// a dispute still needs a response, due within three days.
    DisputeDueSoon { dispute: Dispute } = "dispute.due_soon",
    /// the card's issuer suspects fraud.
    FraudWarned { warning: Warning } = "fraud.warned",
}
