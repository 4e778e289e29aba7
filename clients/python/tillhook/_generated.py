# Generated from the OpenAPI description by scripts/generate-types. Don't edit it.
# fmt: off

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, get_args, overload

from typing_extensions import NotRequired, TypedDict

__all__ = [
    "FACT_TYPES",
    "Access",
    "AccessChanged",
    "AccessItem",
    "AccessStatus",
    "Address",
    "Allowance",
    "AllowanceChanged",
    "Dispute",
    "DisputeChanged",
    "DisputeDueSoon",
    "DisputeLost",
    "DisputeOpened",
    "DisputeReversed",
    "DisputeStatus",
    "Fact",
    "FactType",
    "FraudWarned",
    "Invoice",
    "InvoiceLine",
    "InvoicePaid",
    "InvoiceShare",
    "InvoiceStatus",
    "LineItem",
    "Order",
    "OrderExpired",
    "OrderFailed",
    "OrderPaid",
    "OrderPending",
    "OrderStatus",
    "PaymentError",
    "PaymentFailed",
    "Refund",
    "RefundChanged",
    "RefundReversed",
    "RefundStatus",
    "RefundSucceeded",
    "Shipping",
    "Subscription",
    "SubscriptionActionRequired",
    "SubscriptionAdjusted",
    "SubscriptionItem",
    "SubscriptionPaid",
    "SubscriptionPaymentFailed",
    "SubscriptionRenewing",
    "SubscriptionStatus",
    "SubscriptionTrialEnding",
    "UserChanged",
    "Warning",
]


class PaymentError(TypedDict):
    """Why a try at paying failed."""

    charge: str | None
    """The id of the failed charge, if the try got that far."""
    code: str | None
    """Stripe's error code, such as `card_declined`."""
    decline_code: str | None
    """The issuer's reason, such as `insufficient_funds`."""
    message: str | None
    """Stripe's explanation."""


class LineItem(TypedDict):
    """One line of an order."""

    amount: int | None
    """The line's total after discounts and taxes, as Stripe's integer."""
    description: str | None
    """The name that the buyer saw."""
    lookup_key: str | None
    """The price's lookup key."""
    price: str | None
    """The id of the price."""
    product: str | None
    """The id of the product."""
    quantity: int | None
    """How many; none for a metered price."""


class Address(TypedDict):
    """A postal address."""

    city: str | None
    """The town."""
    country: str | None
    """The two-letter ISO code of the country."""
    line1: str | None
    """The street or box."""
    line2: str | None
    """The flat, suite or building."""
    postal_code: str | None
    """The postal code."""
    state: str | None
    """The state, county or province."""


class Shipping(TypedDict):
    """A recipient."""

    address: Address
    """The recipient's address."""
    name: str | None
    """The recipient's name."""
    phone: str | None
    """The recipient's telephone number."""


OrderStatus: TypeAlias = str


class Order(TypedDict):
    """A purchase through Checkout, or a PaymentIntent whose metadata names an order."""

    amount: int | None
    """The total, or what was captured of it, as Stripe's integer."""
    amount_refunded: int
    """How much was refunded, leaving out refunds that failed or were canceled."""
    currency: str | None
    """The lower-case ISO code of the currency."""
    customer: str | None
    """The id of the customer; none for a guest."""
    disputed: bool
    """Whether it has a dispute that is open or lost."""
    email: str | None
    """The buyer's e-mail address."""
    error: NotRequired[PaymentError | None]
    id: str
    """The id of its PaymentIntent, else of its Checkout Session."""
    line_items: list[LineItem] | None
    """What was bought. Webhooks don't say, so this needs an API key."""
    metadata: dict[str, str]
    """The session's metadata, else the PaymentIntent's."""
    payment_intent: str | None
    """The id of its PaymentIntent. Free orders and signups have none."""
    reference: str | None
    """Your own id for it: `client_reference_id`, else the one in its metadata."""
    session: str | None
    """The id of its Checkout Session."""
    session_complete: bool
    """Whether the buyer is known to have finished Checkout."""
    shipping: Shipping | None
    status: OrderStatus
    """Where it stands."""
    subscription: str | None
    """The id of the subscription that it started."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""
    user_reference: str | None
    """Your own id for the user whom it is for: the one that it names, or else the one who gets its plan."""


class OrderPaid(TypedDict):
    """A one-off purchase is paid for, or free: fulfil it. Once per order."""

    type: Literal["order.paid"]
    data: Order
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class OrderPending(TypedDict):
    """A delayed payment or a capture is awaited. Once per order."""

    type: Literal["order.pending"]
    data: Order
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class OrderFailed(TypedDict):
    """The awaited payment failed. Once per order."""

    type: Literal["order.failed"]
    data: Order
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class OrderExpired(TypedDict):
    """The Checkout Session was abandoned. Once per order."""

    type: Literal["order.expired"]
    data: Order
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class PaymentFailed(TypedDict):
    """A try at paying an order failed, for the reason in `error`. Once per try."""

    type: Literal["payment.failed"]
    data: Order
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class InvoiceLine(TypedDict):
    """One line of an invoice."""

    amount: int | None
    """The amount, as Stripe's integer. That of a credit is negative."""
    period_end: str | None
    """The end of that time."""
    period_start: str | None
    """The start of the time that it covers."""
    price: str | None
    """The id of the price."""
    product: str | None
    """The id of the product."""
    proration: bool
    """Whether it charges or credits a part of a period."""
    quantity: int | None
    """How many. A proration has the subscription's quantity, not the difference."""


InvoiceStatus: TypeAlias = str


class Invoice(TypedDict):
    """An invoice."""

    amount: int | None
    """The amount due, as Stripe's integer."""
    amount_paid: int | None
    """How much was paid."""
    amount_refunded: int
    """How much of its payments was refunded, leaving out refunds that failed or were canceled."""
    attempt_count: int
    """How many times Stripe has tried to collect it."""
    billing_reason: str | None
    """Why it was raised, such as `subscription_create` or `subscription_cycle`."""
    currency: str | None
    """The lower-case ISO code of the currency."""
    customer: str | None
    """The id of its customer."""
    disputed: bool
    """Whether one of its payments has a dispute that is open or lost."""
    email: str | None
    """The customer's e-mail address."""
    id: str | None
    """Stripe's id. The preview in `subscription.renewing` has none: it is null in JSON, and empty in Rust."""
    lines: list[InvoiceLine]
    """What it bills."""
    metadata: dict[str, str]
    """Its own metadata."""
    next_attempt_at: str | None
    """When Stripe tries next."""
    payment_url: str | None
    """Stripe's page where the customer can pay it."""
    period_end: str | None
    """The end of that period."""
    period_start: str | None
    """The start of the period that it buys. A credit line never sets it."""
    reference: str | None
    """Your own id for the user whom it billed. Without a subscription, the order's reference in its metadata."""
    status: InvoiceStatus
    """Where it stands."""
    subscription: str | None
    """The id of the subscription that it bills."""
    total: int | None
    """The total after discounts and taxes, and before the customer's balance."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""


class SubscriptionPaid(TypedDict):
    """A period of a subscription is paid for, or free. Once per invoice."""

    type: Literal["subscription.paid"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class SubscriptionAdjusted(TypedDict):
    """A subscription's invoice that begins no period is paid, such as a proration. Once per invoice."""

    type: Literal["subscription.adjusted"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class SubscriptionPaymentFailed(TypedDict):
    """An attempt to collect a subscription's invoice failed, and the buyer must be told. Once per invoice and
    attempt."""

    type: Literal["subscription.payment_failed"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class SubscriptionActionRequired(TypedDict):
    """The buyer must authenticate a payment, at `payment_url`. Once per invoice."""

    type: Literal["subscription.action_required"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class SubscriptionItem(TypedDict):
    """One price of a subscription."""

    lookup_key: str | None
    """The price's lookup key."""
    period_end: str | None
    """The end of the current period."""
    price: str | None
    """The id of the price."""
    product: str | None
    """The id of the product."""
    quantity: int | None
    """How many; none for a metered price."""


SubscriptionStatus: TypeAlias = str


class Subscription(TypedDict):
    """A subscription."""

    cancel_reason: str | None
    """Why it was canceled, such as `cancellation_requested` or `payment_failed`."""
    customer: str
    """The id of its customer."""
    ends_at: str | None
    """When it ended, or is set to end."""
    id: str
    """Stripe's id."""
    items: list[SubscriptionItem]
    """What is subscribed to."""
    metadata: dict[str, str]
    """Its metadata."""
    paused: bool
    """Whether it is `paused`, or the collection of its payments is."""
    period_end: str | None
    """The earliest end of its items' periods."""
    reference: str | None
    """Your own id for its user: its own reference, else its customer's."""
    status: SubscriptionStatus
    """Where it stands."""
    trial_ends_at: str | None
    """When its trial ends or ended."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""


class SubscriptionTrialEnding(TypedDict):
    """A trial ends soon. Once per subscription and end."""

    type: Literal["subscription.trial_ending"]
    data: Subscription
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class SubscriptionRenewing(TypedDict):
    """A subscription renews soon. The invoice is a preview, with no id. Once per subscription and period."""

    type: Literal["subscription.renewing"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class InvoicePaid(TypedDict):
    """An invoice of no subscription and no Checkout Session is paid. Once per invoice."""

    type: Literal["invoice.paid"]
    data: Invoice
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class AccessItem(TypedDict):
    """One price that grants access."""

    lookup_key: str | None
    """The price's lookup key."""
    price: str | None
    """The id of the price."""
    product: str | None
    """The id of the product."""
    quantity: int | None
    """How many; none for a metered price."""


AccessStatus: TypeAlias = str


class Access(TypedDict):
    """What a customer or a user may use now. Each list but `plans` is sorted."""

    active: bool
    """Whether any subscription grants access. With plans, whether one other than the default is held."""
    credits: int
    """The sum of the credits of the active allowances, whatever has been spent of them."""
    customer: str | None
    """The id of the customer. Of a user's several customers, one that is active if any is. For a user who has none
    it is null in JSON, and empty in Rust."""
    customers: list[str]
    """The ids of all the customers."""
    ends_at: str | None
    """When the last subscription, pass or grant ends, if all are set to end."""
    features: list[str]
    """The features of the plans held, and the lookup keys of Stripe's active entitlements."""
    items: list[AccessItem]
    """The items of the subscriptions and orders that grant access."""
    limits: dict[str, int]
    """The largest of each limit among those plans."""
    plan: str | None
    """The last of those plans. It is the default plan only if no other is held."""
    plans: list[str]
    """The names of the plans held, in the order of the settings. Empty without plans."""
    prices: list[str]
    """The ids of the prices granted."""
    products: list[str]
    """The ids of the products granted."""
    reference: str | None
    """Your own id for the user, or for the customer."""
    renews_at: str | None
    """When the first of them renews."""
    revision: int
    """Grows with each change. Keep the state that has the highest."""
    status: AccessStatus
    """The best standing among the subscriptions, orders and grants."""
    subscriptions: list[str]
    """The ids of the subscriptions that grant access."""
    trial_ends_at: str | None
    """When the first of their trials ends."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""


class AccessChanged(TypedDict):
    """Something in a customer's access changed. Once per revision."""

    type: Literal["access.changed"]
    data: Access
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class UserChanged(TypedDict):
    """Something in a user's access changed. The user is `reference`. Once per revision."""

    type: Literal["user.changed"]
    data: Access
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class Allowance(TypedDict):
    """The credits of one subscription for one month or period, or of one order or grant. You count what is spent of
    it."""

    active: bool
    """Whether it may be spent now."""
    credits: int
    """How many credits it has in all. This can fall below what was spent."""
    customer: str | None
    """The id of the customer who paid; none for a guest or a grant."""
    id: str
    """It stays the same through upgrades, refunds and a change of user."""
    order: str | None
    """The id of the order that it is from."""
    period_end: str | None
    """When it is due to end; none if it never does. A subscription's stays active until the next one is paid for."""
    period_start: str | None
    """When it begins."""
    plan: str
    """The name of the plan that gives it. Of several, the best."""
    reference: str | None
    """Your own id for the user, once it is known."""
    revision: int
    """Grows with each change. Keep the state that has the highest."""
    subscription: str | None
    """The id of the subscription that it is from."""


class AllowanceChanged(TypedDict):
    """An allowance of credits appeared, or something in it changed. Once per revision."""

    type: Literal["allowance.changed"]
    data: Allowance
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class InvoiceShare(TypedDict):
    """The part of a refund or a dispute that falls on one invoice."""

    amount: int
    """Its part of the amount, as Stripe's integer."""
    invoice: str
    """The id of the invoice."""


RefundStatus: TypeAlias = str


class Refund(TypedDict):
    """A refund."""

    amount: int | None
    """The amount, as Stripe's integer."""
    charge: str | None
    """The id of the charge."""
    currency: str | None
    """The lower-case ISO code of the currency."""
    customer: str | None
    """The id of the customer who paid."""
    id: str
    """Stripe's id."""
    invoice: str | None
    """The id of the invoice that the payment paid. Of several, one."""
    invoices: list[InvoiceShare]
    """Each invoice that the payment paid, with its part of the amount."""
    order: str | None
    """The id of the order, if the payment is known to be one."""
    payment_intent: str | None
    """The id of the charge's PaymentIntent."""
    reference: str | None
    """The order's reference, else the invoice's."""
    revision: int
    """Grows with each change. Keep the state that has the highest."""
    status: RefundStatus
    """Where it stands. One that only releases money that was never captured is `canceled`."""
    subscription: str | None
    """The id of that invoice's subscription."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""


class RefundChanged(TypedDict):
    """A refund appeared, or something in it changed. Once per revision."""

    type: Literal["refund.changed"]
    data: Refund
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class RefundSucceeded(TypedDict):
    """Money went back to the buyer. Once per refund."""

    type: Literal["refund.succeeded"]
    data: Refund
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class RefundReversed(TypedDict):
    """A refund that had succeeded failed or was canceled. Once per refund."""

    type: Literal["refund.reversed"]
    data: Refund
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


DisputeStatus: TypeAlias = str


class Dispute(TypedDict):
    """A chargeback or an inquiry."""

    amount: int | None
    """The amount disputed, as Stripe's integer."""
    charge: str | None
    """The id of the charge."""
    currency: str | None
    """The lower-case ISO code of the currency."""
    customer: str | None
    """The id of the customer who paid."""
    due_by: str | None
    """The deadline for evidence."""
    id: str
    """Stripe's id."""
    invoice: str | None
    """The id of the invoice that the payment paid. Of several, one."""
    invoices: list[InvoiceShare]
    """Each invoice that the payment paid, with its part of the amount."""
    order: str | None
    """The id of the order, if the payment is known to be one."""
    payment_intent: str | None
    """The id of the charge's PaymentIntent."""
    reason: str | None
    """The cardholder's reason, such as `fraudulent`."""
    reference: str | None
    """The order's reference, else the invoice's."""
    revision: int
    """Grows with each change. Keep the state that has the highest."""
    status: DisputeStatus
    """Where it stands."""
    subscription: str | None
    """The id of that invoice's subscription."""
    uncertain: bool
    """Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown."""


class DisputeOpened(TypedDict):
    """A dispute was first seen, in whatever status. Once per dispute."""

    type: Literal["dispute.opened"]
    data: Dispute
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class DisputeChanged(TypedDict):
    """Something in a dispute changed. Once per revision."""

    type: Literal["dispute.changed"]
    data: Dispute
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class DisputeDueSoon(TypedDict):
    """A dispute still needs a response, due within three days. Once per dispute and deadline."""

    type: Literal["dispute.due_soon"]
    data: Dispute
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class DisputeLost(TypedDict):
    """A dispute was decided for the buyer. Once per dispute."""

    type: Literal["dispute.lost"]
    data: Dispute
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class DisputeReversed(TypedDict):
    """A dispute that had been lost was won. Once per dispute."""

    type: Literal["dispute.reversed"]
    data: Dispute
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


class Warning(TypedDict):
    """An early fraud warning."""

    actionable: bool
    """Whether the charge was neither disputed nor fully refunded yet."""
    charge: str | None
    """The id of the charge."""
    customer: str | None
    """The id of the customer who paid."""
    fraud_type: str | None
    """The issuer's label, such as `made_with_stolen_card`."""
    id: str
    """Stripe's id."""
    invoice: str | None
    """The id of the invoice that the payment paid."""
    order: str | None
    """The id of the order, if the payment is known to be one."""
    payment_intent: str | None
    """The id of the charge's PaymentIntent."""
    reference: str | None
    """The order's reference, else the invoice's."""
    subscription: str | None
    """The id of that invoice's subscription."""
    uncertain: bool
    """Always false: a warning has no states to choose between."""


class FraudWarned(TypedDict):
    """The card's issuer suspects fraud. Once per warning."""

    type: Literal["fraud.warned"]
    data: Warning
    account: str | None
    """The connected account, or none for the source's own."""
    event: str | None
    """The event that led to the fact. A deadline or a reply from Stripe may have none."""
    id: str
    """Derived from the source, account, type and business key, so it is the app's idempotency key."""
    livemode: bool
    """Whether real money is involved."""
    source: str
    """The name of the source."""
    timestamp: str
    """When the fact was recorded."""


Fact: TypeAlias = (
    OrderPaid
    | OrderPending
    | OrderFailed
    | OrderExpired
    | PaymentFailed
    | SubscriptionPaid
    | SubscriptionAdjusted
    | SubscriptionPaymentFailed
    | SubscriptionActionRequired
    | SubscriptionTrialEnding
    | SubscriptionRenewing
    | InvoicePaid
    | AccessChanged
    | UserChanged
    | AllowanceChanged
    | RefundChanged
    | RefundSucceeded
    | RefundReversed
    | DisputeOpened
    | DisputeChanged
    | DisputeDueSoon
    | DisputeLost
    | DisputeReversed
    | FraudWarned
)

FactType: TypeAlias = Literal[
    "order.paid",
    "order.pending",
    "order.failed",
    "order.expired",
    "payment.failed",
    "subscription.paid",
    "subscription.adjusted",
    "subscription.payment_failed",
    "subscription.action_required",
    "subscription.trial_ending",
    "subscription.renewing",
    "invoice.paid",
    "access.changed",
    "user.changed",
    "allowance.changed",
    "refund.changed",
    "refund.succeeded",
    "refund.reversed",
    "dispute.opened",
    "dispute.changed",
    "dispute.due_soon",
    "dispute.lost",
    "dispute.reversed",
    "fraud.warned",
]

FACT_TYPES: tuple[FactType, ...] = get_args(FactType)

_F_co = TypeVar("_F_co", covariant=True)
_R = TypeVar("_R")
_Function = TypeVar("_Function", bound=Callable[[Any], object])


class _Decorator(Protocol[_F_co]):
    def __call__(self, function: Callable[[_F_co], _R], /) -> Callable[[Any], _R]: ...


class _TypedRegistry:
    def _register(self, types: tuple[str, ...]) -> Callable[[Any], Any]:
        raise NotImplementedError

    @overload
    def on(self, type: Literal["order.paid"], /) -> _Decorator[OrderPaid]: ...
    @overload
    def on(self, type: Literal["order.pending"], /) -> _Decorator[OrderPending]: ...
    @overload
    def on(self, type: Literal["order.failed"], /) -> _Decorator[OrderFailed]: ...
    @overload
    def on(self, type: Literal["order.expired"], /) -> _Decorator[OrderExpired]: ...
    @overload
    def on(self, type: Literal["payment.failed"], /) -> _Decorator[PaymentFailed]: ...
    @overload
    def on(self, type: Literal["subscription.paid"], /) -> _Decorator[SubscriptionPaid]: ...
    @overload
    def on(self, type: Literal["subscription.adjusted"], /) -> _Decorator[SubscriptionAdjusted]: ...
    @overload
    def on(self, type: Literal["subscription.payment_failed"], /) -> _Decorator[SubscriptionPaymentFailed]: ...
    @overload
    def on(self, type: Literal["subscription.action_required"], /) -> _Decorator[SubscriptionActionRequired]: ...
    @overload
    def on(self, type: Literal["subscription.trial_ending"], /) -> _Decorator[SubscriptionTrialEnding]: ...
    @overload
    def on(self, type: Literal["subscription.renewing"], /) -> _Decorator[SubscriptionRenewing]: ...
    @overload
    def on(self, type: Literal["invoice.paid"], /) -> _Decorator[InvoicePaid]: ...
    @overload
    def on(self, type: Literal["access.changed"], /) -> _Decorator[AccessChanged]: ...
    @overload
    def on(self, type: Literal["user.changed"], /) -> _Decorator[UserChanged]: ...
    @overload
    def on(self, type: Literal["allowance.changed"], /) -> _Decorator[AllowanceChanged]: ...
    @overload
    def on(self, type: Literal["refund.changed"], /) -> _Decorator[RefundChanged]: ...
    @overload
    def on(self, type: Literal["refund.succeeded"], /) -> _Decorator[RefundSucceeded]: ...
    @overload
    def on(self, type: Literal["refund.reversed"], /) -> _Decorator[RefundReversed]: ...
    @overload
    def on(self, type: Literal["dispute.opened"], /) -> _Decorator[DisputeOpened]: ...
    @overload
    def on(self, type: Literal["dispute.changed"], /) -> _Decorator[DisputeChanged]: ...
    @overload
    def on(self, type: Literal["dispute.due_soon"], /) -> _Decorator[DisputeDueSoon]: ...
    @overload
    def on(self, type: Literal["dispute.lost"], /) -> _Decorator[DisputeLost]: ...
    @overload
    def on(self, type: Literal["dispute.reversed"], /) -> _Decorator[DisputeReversed]: ...
    @overload
    def on(self, type: Literal["fraud.warned"], /) -> _Decorator[FraudWarned]: ...
    @overload
    def on(self, type: FactType, another: FactType, /, *more: FactType) -> Callable[[_Function], _Function]: ...

    def on(self, type: FactType, /, *more: FactType) -> Callable[[Any], Any]:
        """Decorates a function, `async` or not, to be called with each fact of these types."""
        return self._register((type, *more))
