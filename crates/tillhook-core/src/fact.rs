//! Facts: what an app should act on, each recorded once per business key.

mod objects;
#[cfg(feature = "schema")]
mod schemas;
mod statuses;

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{objects::*, statuses::*};
use crate::{digest::digest, ledger::user_object, pseudonym::disguise_all};

/// Something that happened in the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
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

/// A struct for one type of fact, which a handler can take.
pub trait TypedFact: DeserializeOwned + Send + 'static {
    /// The type's name, such as `order.paid`.
    const KIND: &'static str;
}

/// How the ledger makes one type of fact.
pub(crate) trait FactType: TypedFact {
    type Object;

    /// The number by which a later fact of the same topic replaces it, if one can.
    const REVISION: Option<fn(&Self::Object) -> i64>;

    fn data(object: Self::Object) -> FactData;

    /// Types that replace one another share a topic, which is their name's first word.
    fn topic() -> &'static str {
        Self::KIND.split_once('.').filter(|_| Self::REVISION.is_some()).map_or(Self::KIND, |(topic, _)| topic)
    }
}

// `$kind` is a `tt` because the schema's derive overlooks a `literal` in `rename`.
macro_rules! fact_types {
    (@revision) => { None };
    (@revision $revision:expr) => { Some($revision) };
    ($($(#[$doc:meta])* $name:ident { $field:ident: $object:ty } = $kind:tt $(, revision $revision:expr)?;)*) => {
        /// A fact's type, with the state of the thing that it is about.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
        #[serde(tag = "type", content = "data")]
        #[non_exhaustive]
        pub enum FactData {
            $($(#[$doc])* #[serde(rename = $kind)] $name($object),)*
        }

        /// Every type of fact.
        pub const FACT_TYPES: &[&str] = &[$($kind),*];

        impl FactData {
            /// The type's name, such as `order.paid`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => $kind,)*
                }
            }

            fn revision(&self) -> Option<(&'static str, i64)> {
                match self {
                    $(Self::$name(object) => $name::REVISION.map(|revision| ($name::topic(), revision(object))),)*
                }
            }

            fn subject(&self) -> &dyn Subject {
                match self {
                    $(Self::$name(object) => object,)*
                }
            }

            fn subject_mut(&mut self) -> &mut dyn Subject {
                match self {
                    $(Self::$name(object) => object,)*
                }
            }
        }

        $(
            #[doc = concat!("`", $kind, "`.")]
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
                pub $field: $object,
            }

            impl TypedFact for $name {
                const KIND: &'static str = $kind;
            }

            impl FactType for $name {
                type Object = $object;

                const REVISION: Option<fn(&$object) -> i64> = fact_types!(@revision $($revision)?);

                fn data(object: $object) -> FactData {
                    FactData::$name(object)
                }
            }
        )*
    };
}

fact_types! {
    /// A one-off purchase is paid for, or free: fulfil it. Once per order.
    OrderPaid { order: Order } = "order.paid", revision |_| 1;
    /// A delayed payment or a capture is awaited. Once per order.
    OrderPending { order: Order } = "order.pending", revision |_| 0;
    /// The awaited payment failed. Once per order.
    OrderFailed { order: Order } = "order.failed", revision |_| 1;
    /// The Checkout Session was abandoned. Once per order.
    OrderExpired { order: Order } = "order.expired", revision |_| 1;
    /// A try at paying an order failed, for the reason in [`Order::error`]. Once per try.
    PaymentFailed { order: Order } = "payment.failed";
    /// A period of a subscription is paid for, or free. Once per invoice.
    SubscriptionPaid { invoice: Invoice } = "subscription.paid";
    /// A subscription's invoice that begins no period is paid, such as a proration. Once per invoice.
    SubscriptionAdjusted { invoice: Invoice } = "subscription.adjusted";
    /// An attempt to collect a subscription's invoice failed, and the buyer must be told. Once per invoice and attempt.
    SubscriptionPaymentFailed { invoice: Invoice } = "subscription.payment_failed";
    /// The buyer must authenticate a payment, at [`Invoice::payment_url`]. Once per invoice.
    SubscriptionActionRequired { invoice: Invoice } = "subscription.action_required";
    /// A trial ends soon. Once per subscription and end.
    SubscriptionTrialEnding { subscription: Subscription } = "subscription.trial_ending";
    /// A subscription renews soon. The invoice is a preview, with no id. Once per subscription and period.
    SubscriptionRenewing { invoice: Invoice } = "subscription.renewing";
    /// An invoice of no subscription and no Checkout Session is paid. Once per invoice.
    InvoicePaid { invoice: Invoice } = "invoice.paid";
    /// Something in a customer's access changed. Once per revision.
    AccessChanged { access: Access } = "access.changed", revision |access| access.revision;
    /// Something in a user's access changed. The user is [`Access::reference`]. Once per revision.
    UserChanged { access: Access } = "user.changed", revision |access| access.revision;
    /// An allowance of credits appeared, or something in it changed. Once per revision.
    AllowanceChanged { allowance: Allowance } = "allowance.changed", revision |allowance| allowance.revision;
    /// A refund appeared, or something in it changed. Once per revision.
    RefundChanged { refund: Refund } = "refund.changed", revision |refund| refund.revision;
    /// Money went back to the buyer. Once per refund.
    RefundSucceeded { refund: Refund } = "refund.succeeded";
    /// A refund that had succeeded failed or was canceled. Once per refund.
    RefundReversed { refund: Refund } = "refund.reversed";
    /// A dispute was first seen, in whatever status. Once per dispute.
    DisputeOpened { dispute: Dispute } = "dispute.opened";
    /// Something in a dispute changed. Once per revision.
    DisputeChanged { dispute: Dispute } = "dispute.changed", revision |dispute| dispute.revision;
    /// A dispute still needs a response, due within three days. Once per dispute and deadline.
    DisputeDueSoon { dispute: Dispute } = "dispute.due_soon";
    /// A dispute was decided for the buyer. Once per dispute.
    DisputeLost { dispute: Dispute } = "dispute.lost";
    /// A dispute that had been lost was won. Once per dispute.
    DisputeReversed { dispute: Dispute } = "dispute.reversed";
    /// The card's issuer suspects fraud. Once per warning.
    FraudWarned { warning: Warning } = "fraud.warned";
}

/// An object that a fact can be about.
trait Subject {
    /// Its id, its customer and its PaymentIntent.
    fn ids(&self) -> (&str, Option<&str>, Option<&str>);

    /// Drops its personal data.
    fn scrub(&mut self);
}

impl Subject for Order {
    fn ids(&self) -> (&str, Option<&str>, Option<&str>) {
        (&self.id, self.customer.as_deref(), self.payment_intent.as_deref())
    }

    fn scrub(&mut self) {
        self.email = None;
        self.shipping = None;
        self.metadata.clear();
        disguise_all([&mut self.reference, &mut self.user_reference]);
    }
}

impl Subject for Invoice {
    /// A preview has no id, and goes by its subscription's.
    fn ids(&self) -> (&str, Option<&str>, Option<&str>) {
        let id = self.subscription.as_ref().filter(|_| self.id.is_empty()).unwrap_or(&self.id);
        (id, self.customer.as_deref(), None)
    }

    fn scrub(&mut self) {
        self.email = None;
        self.payment_url = None;
        self.metadata.clear();
        disguise_all([&mut self.reference]);
    }
}

impl Subject for Subscription {
    fn ids(&self) -> (&str, Option<&str>, Option<&str>) {
        (&self.id, Some(&self.customer), None)
    }

    fn scrub(&mut self) {
        self.metadata.clear();
        disguise_all([&mut self.reference]);
    }
}

/// Implements [`Subject`] for objects whose only personal data may be their reference.
macro_rules! subjects {
    ($($object:ty: |$it:ident| $ids:expr;)*) => {
        $(impl Subject for $object {
            fn ids(&self) -> (&str, Option<&str>, Option<&str>) {
                let $it = self;
                $ids
            }

            fn scrub(&mut self) {
                disguise_all([&mut self.reference]);
            }
        })*
    };
}

subjects! {
    Access: |it| (&it.customer, Some(it.customer.as_str()).filter(|id| !id.is_empty()), None);
    Allowance: |it| (&it.id, it.customer.as_deref(), it.order.as_deref());
    Refund: |it| (&it.id, it.customer.as_deref(), it.payment_intent.as_deref());
    Dispute: |it| (&it.id, it.customer.as_deref(), it.payment_intent.as_deref());
    Warning: |it| (&it.id, it.customer.as_deref(), it.payment_intent.as_deref());
}

impl FactData {
    fn object(&self) -> Cow<'_, str> {
        match self {
            FactData::UserChanged(Access { reference: Some(reference), .. }) => user_object(reference).into(),
            _ => self.subject().ids().0.into(),
        }
    }

    /// The id of its fact. `occasion` completes the business key of a type that happens more than once per object.
    pub(crate) fn id(&self, source: &str, account: Option<&str>, occasion: &str) -> String {
        let object: &str = &self.object();
        // Stripe's ids grow with time. Starting with a piece of one keeps writes to the index of facts close together.
        let tail = object.rsplit('_').next().unwrap_or(object);
        let locality: String = tail.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let hash = digest(&(source, account, self.kind(), object, occasion));
        format!("fact_{locality}{}", hex::encode(&hash[..12]))
    }
}

impl Fact {
    /// The fact's type, such as `order.paid`.
    pub fn kind(&self) -> &'static str {
        self.data.kind()
    }

    /// The id of what the fact is about: an order, invoice, subscription, customer, allowance, refund, dispute or warning, or
    /// [a user](user_object).
    pub fn object(&self) -> String {
        self.data.object().into_owned()
    }

    /// The customer that the fact concerns, if known.
    pub fn customer(&self) -> Option<&str> {
        self.data.subject().ids().1
    }

    /// What its deliveries must not overlap with: the customer's, else the payment's, else the object's.
    pub fn lane(&self) -> &str {
        let (object, customer, payment) = self.data.subject().ids();
        customer.or(payment).unwrap_or_else(|| match &self.data {
            FactData::UserChanged(Access { reference: Some(user), .. }) if user_object(user) == *user => user,
            // A lane outlasts an erasure, so it can't be an e-mail address.
            FactData::UserChanged(_) => &self.id,
            _ => object,
        })
    }

    /// A topic and a number. The fact need not be delivered once another has the same topic and a higher number.
    pub fn revision(&self) -> Option<(String, i64)> {
        self.data.revision().map(|(topic, number)| (format!("{topic}:{}", self.data.object()), number))
    }

    /// Drops e-mail addresses, names, postal addresses, payment links and metadata, and [disguises](crate::pseudonym::disguise)
    /// a reference that is an e-mail address.
    pub fn scrub(&mut self) {
        self.data.subject_mut().scrub();
    }
}
