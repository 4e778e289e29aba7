//! The ledger's objects, as facts and look-ups show them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::statuses::{AccessStatus, DisputeStatus, InvoiceStatus, OrderStatus, RefundStatus, SubscriptionStatus};

/// The keys and values that you attached to a Stripe object.
pub type Metadata = BTreeMap<String, String>;

/// A purchase through Checkout, or a PaymentIntent whose metadata names an order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Order {
    /// The id of its PaymentIntent, else of its Checkout Session.
    pub id: String,
    /// Where it stands.
    pub status: OrderStatus,
    /// The id of its Checkout Session.
    pub session: Option<String>,
    /// Whether the buyer is known to have finished Checkout.
    pub session_complete: bool,
    /// The id of its PaymentIntent. Free orders and signups have none.
    pub payment_intent: Option<String>,
    /// The id of the subscription that it started.
    pub subscription: Option<String>,
    /// The id of the customer; none for a guest.
    pub customer: Option<String>,
    /// Your own id for it: `client_reference_id`, else the one in its metadata.
    pub reference: Option<String>,
    /// Your own id for the user whom it is for: the one that it names, or else the one who gets its plan.
    pub user_reference: Option<String>,
    /// The buyer's e-mail address.
    pub email: Option<String>,
    /// The total, or what was captured of it, as Stripe's integer.
    pub amount: Option<i64>,
    /// The lower-case ISO code of the currency.
    pub currency: Option<String>,
    /// How much was refunded, leaving out refunds that failed or were canceled.
    pub amount_refunded: i64,
    /// Whether it has a dispute that is open or lost.
    pub disputed: bool,
    /// Where to send it.
    pub shipping: Option<Shipping>,
    /// The session's metadata, else the PaymentIntent's.
    #[cfg_attr(feature = "schema", schema(value_type = BTreeMap<String, String>))]
    pub metadata: Metadata,
    /// What was bought. Webhooks don't say, so this needs an API key.
    pub line_items: Option<Vec<LineItem>>,
    /// Why the try failed, in a `payment.failed` fact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<PaymentError>,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

/// A recipient.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Shipping {
    /// The recipient's name.
    pub name: Option<String>,
    /// The recipient's telephone number.
    pub phone: Option<String>,
    /// The recipient's address.
    pub address: Address,
}

/// A postal address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Address {
    /// The street or box.
    pub line1: Option<String>,
    /// The flat, suite or building.
    pub line2: Option<String>,
    /// The town.
    pub city: Option<String>,
    /// The state, county or province.
    pub state: Option<String>,
    /// The postal code.
    pub postal_code: Option<String>,
    /// The two-letter ISO code of the country.
    pub country: Option<String>,
}

/// One line of an order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct LineItem {
    /// The id of the price.
    pub price: Option<String>,
    /// The id of the product.
    pub product: Option<String>,
    /// The price's lookup key.
    pub lookup_key: Option<String>,
    /// How many; none for a metered price.
    pub quantity: Option<i64>,
    /// The name that the buyer saw.
    pub description: Option<String>,
    /// The line's total after discounts and taxes, as Stripe's integer.
    pub amount: Option<i64>,
}

/// Why a try at paying failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct PaymentError {
    /// Stripe's error code, such as `card_declined`.
    pub code: Option<String>,
    /// The issuer's reason, such as `insufficient_funds`.
    pub decline_code: Option<String>,
    /// Stripe's explanation.
    pub message: Option<String>,
    /// The id of the failed charge, if the try got that far.
    pub charge: Option<String>,
}

/// A subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Subscription {
    /// Stripe's id.
    pub id: String,
    /// The id of its customer.
    pub customer: String,
    /// Your own id for its user: its own reference, else its customer's.
    pub reference: Option<String>,
    /// Where it stands.
    pub status: SubscriptionStatus,
    /// What is subscribed to.
    pub items: Vec<SubscriptionItem>,
    /// The earliest end of its items' periods.
    pub period_end: Option<Timestamp>,
    /// When it ended, or is set to end.
    pub ends_at: Option<Timestamp>,
    /// When its trial ends or ended.
    pub trial_ends_at: Option<Timestamp>,
    /// Whether it is `paused`, or the collection of its payments is.
    pub paused: bool,
    /// Why it was canceled, such as `cancellation_requested` or `payment_failed`.
    pub cancel_reason: Option<String>,
    /// Its metadata.
    #[cfg_attr(feature = "schema", schema(value_type = BTreeMap<String, String>))]
    pub metadata: Metadata,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

/// One price of a subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct SubscriptionItem {
    /// The id of the price.
    pub price: Option<String>,
    /// The id of the product.
    pub product: Option<String>,
    /// The price's lookup key.
    pub lookup_key: Option<String>,
    /// How many; none for a metered price.
    pub quantity: Option<i64>,
    /// The end of the current period.
    pub period_end: Option<Timestamp>,
}

/// What a customer or a user may use now. Each list but `plans` is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Access {
    /// The id of the customer. Of a user's several customers, one that is active if any is. For a user who has none it
    /// is null in JSON, and empty in Rust.
    #[serde(serialize_with = "empty_as_null", deserialize_with = "null_as_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Option<String>))]
    pub customer: String,
    /// The ids of all the customers.
    pub customers: Vec<String>,
    /// Your own id for the user, or for the customer.
    pub reference: Option<String>,
    /// Whether any subscription grants access. With plans, whether one other than the default is held.
    pub active: bool,
    /// The best standing among the subscriptions, orders and grants.
    pub status: AccessStatus,
    /// The items of the subscriptions and orders that grant access.
    pub items: Vec<AccessItem>,
    /// The ids of the products granted.
    pub products: Vec<String>,
    /// The ids of the prices granted.
    pub prices: Vec<String>,
    /// The features of the plans held, and the lookup keys of Stripe's active entitlements.
    pub features: Vec<String>,
    /// The ids of the subscriptions that grant access.
    pub subscriptions: Vec<String>,
    /// When the last subscription, pass or grant ends, if all are set to end.
    pub ends_at: Option<Timestamp>,
    /// When the first of their trials ends.
    pub trial_ends_at: Option<Timestamp>,
    /// When the first of them renews.
    pub renews_at: Option<Timestamp>,
    /// The names of the plans held, in the order of the settings. Empty without plans.
    pub plans: Vec<String>,
    /// The last of those plans. It is the default plan only if no other is held.
    pub plan: Option<String>,
    /// The largest of each limit among those plans.
    pub limits: BTreeMap<String, i64>,
    /// The sum of the credits of the active allowances, whatever has been spent of them.
    pub credits: i64,
    /// Grows with each change. Keep the state that has the highest.
    pub revision: i64,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

/// One price that grants access.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct AccessItem {
    /// The id of the price.
    pub price: Option<String>,
    /// The id of the product.
    pub product: Option<String>,
    /// The price's lookup key.
    pub lookup_key: Option<String>,
    /// How many; none for a metered price.
    pub quantity: Option<i64>,
}

/// A plan that was given to a user by hand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Grant {
    /// Your own id for the user.
    pub reference: String,
    /// The plan's name.
    pub plan: String,
    /// Whether it gives only the plan's credits, and those once.
    pub pack: bool,
    /// Whether it is in force now.
    pub active: bool,
    /// When it was given.
    pub starts_at: Timestamp,
    /// When it ends, or was revoked.
    pub ends_at: Option<Timestamp>,
    /// Why it was given.
    pub note: Option<String>,
}

/// An invoice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Invoice {
    /// Stripe's id. The preview in `subscription.renewing` has none: it is null in JSON, and empty in Rust.
    #[serde(serialize_with = "empty_as_null", deserialize_with = "null_as_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Option<String>))]
    pub id: String,
    /// The id of the subscription that it bills.
    pub subscription: Option<String>,
    /// The id of its customer.
    pub customer: Option<String>,
    /// Your own id for the user whom it billed. Without a subscription, the order's reference in its metadata.
    pub reference: Option<String>,
    /// Where it stands.
    pub status: InvoiceStatus,
    /// Why it was raised, such as `subscription_create` or `subscription_cycle`.
    pub billing_reason: Option<String>,
    /// The amount due, as Stripe's integer.
    pub amount: Option<i64>,
    /// The total after discounts and taxes, and before the customer's balance.
    pub total: Option<i64>,
    /// How much was paid.
    pub amount_paid: Option<i64>,
    /// How much of its payments was refunded, leaving out refunds that failed or were canceled.
    pub amount_refunded: i64,
    /// Whether one of its payments has a dispute that is open or lost.
    pub disputed: bool,
    /// The lower-case ISO code of the currency.
    pub currency: Option<String>,
    /// How many times Stripe has tried to collect it.
    pub attempt_count: i64,
    /// When Stripe tries next.
    pub next_attempt_at: Option<Timestamp>,
    /// The start of the period that it buys. A credit line never sets it.
    pub period_start: Option<Timestamp>,
    /// The end of that period.
    pub period_end: Option<Timestamp>,
    /// What it bills.
    pub lines: Vec<InvoiceLine>,
    /// The customer's e-mail address.
    pub email: Option<String>,
    /// Stripe's page where the customer can pay it.
    pub payment_url: Option<String>,
    /// Its own metadata.
    #[cfg_attr(feature = "schema", schema(value_type = BTreeMap<String, String>))]
    pub metadata: Metadata,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

fn empty_as_null<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    Some(text).filter(|text| !text.is_empty()).serialize(serializer)
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// One line of an invoice.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct InvoiceLine {
    /// The id of the price.
    pub price: Option<String>,
    /// The id of the product.
    pub product: Option<String>,
    /// How many. A proration has the subscription's quantity, not the difference.
    pub quantity: Option<i64>,
    /// The amount, as Stripe's integer. That of a credit is negative.
    pub amount: Option<i64>,
    /// Whether it charges or credits a part of a period.
    pub proration: bool,
    /// The start of the time that it covers.
    pub period_start: Option<Timestamp>,
    /// The end of that time.
    pub period_end: Option<Timestamp>,
}

/// The part of a refund or a dispute that falls on one invoice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct InvoiceShare {
    /// The id of the invoice.
    pub invoice: String,
    /// Its part of the amount, as Stripe's integer.
    pub amount: i64,
}

/// A refund.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Refund {
    /// Stripe's id.
    pub id: String,
    /// Where it stands. One that only releases money that was never captured is `canceled`.
    pub status: RefundStatus,
    /// The amount, as Stripe's integer.
    pub amount: Option<i64>,
    /// The lower-case ISO code of the currency.
    pub currency: Option<String>,
    /// The id of the charge.
    pub charge: Option<String>,
    /// The id of the charge's PaymentIntent.
    pub payment_intent: Option<String>,
    /// The id of the order, if the payment is known to be one.
    pub order: Option<String>,
    /// The id of the invoice that the payment paid. Of several, one.
    pub invoice: Option<String>,
    /// Each invoice that the payment paid, with its part of the amount.
    pub invoices: Vec<InvoiceShare>,
    /// The id of that invoice's subscription.
    pub subscription: Option<String>,
    /// The order's reference, else the invoice's.
    pub reference: Option<String>,
    /// The id of the customer who paid.
    pub customer: Option<String>,
    /// Grows with each change. Keep the state that has the highest.
    pub revision: i64,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

/// A chargeback or an inquiry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Dispute {
    /// Stripe's id.
    pub id: String,
    /// Where it stands.
    pub status: DisputeStatus,
    /// The cardholder's reason, such as `fraudulent`.
    pub reason: Option<String>,
    /// The amount disputed, as Stripe's integer.
    pub amount: Option<i64>,
    /// The lower-case ISO code of the currency.
    pub currency: Option<String>,
    /// The deadline for evidence.
    pub due_by: Option<Timestamp>,
    /// The id of the charge.
    pub charge: Option<String>,
    /// The id of the charge's PaymentIntent.
    pub payment_intent: Option<String>,
    /// The id of the order, if the payment is known to be one.
    pub order: Option<String>,
    /// The id of the invoice that the payment paid. Of several, one.
    pub invoice: Option<String>,
    /// Each invoice that the payment paid, with its part of the amount.
    pub invoices: Vec<InvoiceShare>,
    /// The id of that invoice's subscription.
    pub subscription: Option<String>,
    /// The order's reference, else the invoice's.
    pub reference: Option<String>,
    /// The id of the customer who paid.
    pub customer: Option<String>,
    /// Grows with each change. Keep the state that has the highest.
    pub revision: i64,
    /// Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown.
    pub uncertain: bool,
}

/// An early fraud warning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Warning {
    /// Stripe's id.
    pub id: String,
    /// The issuer's label, such as `made_with_stolen_card`.
    pub fraud_type: Option<String>,
    /// Whether the charge was neither disputed nor fully refunded yet.
    pub actionable: bool,
    /// The id of the charge.
    pub charge: Option<String>,
    /// The id of the charge's PaymentIntent.
    pub payment_intent: Option<String>,
    /// The id of the order, if the payment is known to be one.
    pub order: Option<String>,
    /// The id of the invoice that the payment paid.
    pub invoice: Option<String>,
    /// The id of that invoice's subscription.
    pub subscription: Option<String>,
    /// The order's reference, else the invoice's.
    pub reference: Option<String>,
    /// The id of the customer who paid.
    pub customer: Option<String>,
    /// Always false: a warning has no states to choose between.
    pub uncertain: bool,
}

/// The credits of one subscription for one month or period, or of one order or grant. You count what is spent of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Allowance {
    /// It stays the same through upgrades, refunds and a change of user.
    pub id: String,
    /// Your own id for the user, once it is known.
    pub reference: Option<String>,
    /// The id of the customer who paid; none for a guest or a grant.
    pub customer: Option<String>,
    /// The name of the plan that gives it. Of several, the best.
    pub plan: String,
    /// How many credits it has in all. This can fall below what was spent.
    pub credits: i64,
    /// Whether it may be spent now.
    pub active: bool,
    /// When it begins.
    pub period_start: Option<Timestamp>,
    /// When it is due to end; none if it never does. A subscription's stays active until the next one is paid for.
    pub period_end: Option<Timestamp>,
    /// The id of the subscription that it is from.
    pub subscription: Option<String>,
    /// The id of the order that it is from.
    pub order: Option<String>,
    /// Grows with each change. Keep the state that has the highest.
    pub revision: i64,
}
