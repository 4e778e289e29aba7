// Generated from the OpenAPI description by scripts/generate-types. Don't edit it.
// biome-ignore-all format: generated

/** Why a try at paying failed. */
export interface PaymentError {
  /** The id of the failed charge, if the try got that far. */
  charge: string | null;
  /** Stripe's error code, such as `card_declined`. */
  code: string | null;
  /** The issuer's reason, such as `insufficient_funds`. */
  decline_code: string | null;
  /** Stripe's explanation. */
  message: string | null;
}

/** One line of an order. */
export interface LineItem {
  /** The line's total after discounts and taxes, as Stripe's integer. */
  amount: number | null;
  /** The name that the buyer saw. */
  description: string | null;
  /** The price's lookup key. */
  lookup_key: string | null;
  /** The id of the price. */
  price: string | null;
  /** The id of the product. */
  product: string | null;
  /** How many; none for a metered price. */
  quantity: number | null;
}

/** A postal address. */
export interface Address {
  /** The town. */
  city: string | null;
  /** The two-letter ISO code of the country. */
  country: string | null;
  /** The street or box. */
  line1: string | null;
  /** The flat, suite or building. */
  line2: string | null;
  /** The postal code. */
  postal_code: string | null;
  /** The state, county or province. */
  state: string | null;
}

/** A recipient. */
export interface Shipping {
  /** The recipient's address. */
  address: Address;
  /** The recipient's name. */
  name: string | null;
  /** The recipient's telephone number. */
  phone: string | null;
}

export type OrderStatus = string;

/** A purchase through Checkout, or a PaymentIntent whose metadata names an order. */
export interface Order {
  /** The total, or what was captured of it, as Stripe's integer. */
  amount: number | null;
  /** How much was refunded, leaving out refunds that failed or were canceled. */
  amount_refunded: number;
  /** The lower-case ISO code of the currency. */
  currency: string | null;
  /** The id of the customer; none for a guest. */
  customer: string | null;
  /** Whether it has a dispute that is open or lost. */
  disputed: boolean;
  /** The buyer's e-mail address. */
  email: string | null;
  error?: PaymentError | null;
  /** The id of its PaymentIntent, else of its Checkout Session. */
  id: string;
  /** What was bought. Webhooks don't say, so this needs an API key. */
  line_items: Array<LineItem> | null;
  /** The session's metadata, else the PaymentIntent's. */
  metadata: Record<string, string>;
  /** The id of its PaymentIntent. Free orders and signups have none. */
  payment_intent: string | null;
  /** Your own id for it: `client_reference_id`, else the one in its metadata. */
  reference: string | null;
  /** The id of its Checkout Session. */
  session: string | null;
  /** Whether the buyer is known to have finished Checkout. */
  session_complete: boolean;
  shipping: Shipping | null;
  /** Where it stands. */
  status: OrderStatus;
  /** The id of the subscription that it started. */
  subscription: string | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
  /** Your own id for the user whom it is for: the one that it names, or else the one who gets its plan. */
  user_reference: string | null;
}

/** A one-off purchase is paid for, or free: fulfil it. Once per order. */
export interface OrderPaid {
  type: "order.paid";
  data: Order;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A delayed payment or a capture is awaited. Once per order. */
export interface OrderPending {
  type: "order.pending";
  data: Order;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** The awaited payment failed. Once per order. */
export interface OrderFailed {
  type: "order.failed";
  data: Order;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** The Checkout Session was abandoned. Once per order. */
export interface OrderExpired {
  type: "order.expired";
  data: Order;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A try at paying an order failed, for the reason in `error`. Once per try. */
export interface PaymentFailed {
  type: "payment.failed";
  data: Order;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** One line of an invoice. */
export interface InvoiceLine {
  /** The amount, as Stripe's integer. That of a credit is negative. */
  amount: number | null;
  /** The end of that time. */
  period_end: string | null;
  /** The start of the time that it covers. */
  period_start: string | null;
  /** The id of the price. */
  price: string | null;
  /** The id of the product. */
  product: string | null;
  /** Whether it charges or credits a part of a period. */
  proration: boolean;
  /** How many. A proration has the subscription's quantity, not the difference. */
  quantity: number | null;
}

export type InvoiceStatus = string;

/** An invoice. */
export interface Invoice {
  /** The amount due, as Stripe's integer. */
  amount: number | null;
  /** How much was paid. */
  amount_paid: number | null;
  /** How much of its payments was refunded, leaving out refunds that failed or were canceled. */
  amount_refunded: number;
  /** How many times Stripe has tried to collect it. */
  attempt_count: number;
  /** Why it was raised, such as `subscription_create` or `subscription_cycle`. */
  billing_reason: string | null;
  /** The lower-case ISO code of the currency. */
  currency: string | null;
  /** The id of its customer. */
  customer: string | null;
  /** Whether one of its payments has a dispute that is open or lost. */
  disputed: boolean;
  /** The customer's e-mail address. */
  email: string | null;
  /** Stripe's id. The preview in `subscription.renewing` has none: it is null in JSON, and empty in Rust. */
  id: string | null;
  /** What it bills. */
  lines: Array<InvoiceLine>;
  /** Its own metadata. */
  metadata: Record<string, string>;
  /** When Stripe tries next. */
  next_attempt_at: string | null;
  /** Stripe's page where the customer can pay it. */
  payment_url: string | null;
  /** The end of that period. */
  period_end: string | null;
  /** The start of the period that it buys. A credit line never sets it. */
  period_start: string | null;
  /** Your own id for the user whom it billed. Without a subscription, the order's reference in its metadata. */
  reference: string | null;
  /** Where it stands. */
  status: InvoiceStatus;
  /** The id of the subscription that it bills. */
  subscription: string | null;
  /** The total after discounts and taxes, and before the customer's balance. */
  total: number | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
}

/** A period of a subscription is paid for, or free. Once per invoice. */
export interface SubscriptionPaid {
  type: "subscription.paid";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A subscription's invoice that begins no period is paid, such as a proration. Once per invoice. */
export interface SubscriptionAdjusted {
  type: "subscription.adjusted";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** An attempt to collect a subscription's invoice failed, and the buyer must be told. Once per invoice and
 * attempt. */
export interface SubscriptionPaymentFailed {
  type: "subscription.payment_failed";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** The buyer must authenticate a payment, at `payment_url`. Once per invoice. */
export interface SubscriptionActionRequired {
  type: "subscription.action_required";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** One price of a subscription. */
export interface SubscriptionItem {
  /** The price's lookup key. */
  lookup_key: string | null;
  /** The end of the current period. */
  period_end: string | null;
  /** The id of the price. */
  price: string | null;
  /** The id of the product. */
  product: string | null;
  /** How many; none for a metered price. */
  quantity: number | null;
}

export type SubscriptionStatus = string;

/** A subscription. */
export interface Subscription {
  /** Why it was canceled, such as `cancellation_requested` or `payment_failed`. */
  cancel_reason: string | null;
  /** The id of its customer. */
  customer: string;
  /** When it ended, or is set to end. */
  ends_at: string | null;
  /** Stripe's id. */
  id: string;
  /** What is subscribed to. */
  items: Array<SubscriptionItem>;
  /** Its metadata. */
  metadata: Record<string, string>;
  /** Whether it is `paused`, or the collection of its payments is. */
  paused: boolean;
  /** The earliest end of its items' periods. */
  period_end: string | null;
  /** Your own id for its user: its own reference, else its customer's. */
  reference: string | null;
  /** Where it stands. */
  status: SubscriptionStatus;
  /** When its trial ends or ended. */
  trial_ends_at: string | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
}

/** A trial ends soon. Once per subscription and end. */
export interface SubscriptionTrialEnding {
  type: "subscription.trial_ending";
  data: Subscription;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A subscription renews soon. The invoice is a preview, with no id. Once per subscription and period. */
export interface SubscriptionRenewing {
  type: "subscription.renewing";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** An invoice of no subscription and no Checkout Session is paid. Once per invoice. */
export interface InvoicePaid {
  type: "invoice.paid";
  data: Invoice;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** One price that grants access. */
export interface AccessItem {
  /** The price's lookup key. */
  lookup_key: string | null;
  /** The id of the price. */
  price: string | null;
  /** The id of the product. */
  product: string | null;
  /** How many; none for a metered price. */
  quantity: number | null;
}

export type AccessStatus = string;

/** What a customer or a user may use now. Each list but `plans` is sorted. */
export interface Access {
  /** Whether any subscription grants access. With plans, whether one other than the default is held. */
  active: boolean;
  /** The sum of the credits of the active allowances, whatever has been spent of them. */
  credits: number;
  /** The id of the customer. Of a user's several customers, one that is active if any is. For a user who has none
   * it is null in JSON, and empty in Rust. */
  customer: string | null;
  /** The ids of all the customers. */
  customers: Array<string>;
  /** When the last subscription, pass or grant ends, if all are set to end. */
  ends_at: string | null;
  /** The features of the plans held, and the lookup keys of Stripe's active entitlements. */
  features: Array<string>;
  /** The items of the subscriptions and orders that grant access. */
  items: Array<AccessItem>;
  /** The largest of each limit among those plans. */
  limits: Record<string, number>;
  /** The last of those plans. It is the default plan only if no other is held. */
  plan: string | null;
  /** The names of the plans held, in the order of the settings. Empty without plans. */
  plans: Array<string>;
  /** The ids of the prices granted. */
  prices: Array<string>;
  /** The ids of the products granted. */
  products: Array<string>;
  /** Your own id for the user, or for the customer. */
  reference: string | null;
  /** When the first of them renews. */
  renews_at: string | null;
  /** Grows with each change. Keep the state that has the highest. */
  revision: number;
  /** The best standing among the subscriptions, orders and grants. */
  status: AccessStatus;
  /** The ids of the subscriptions that grant access. */
  subscriptions: Array<string>;
  /** When the first of their trials ends. */
  trial_ends_at: string | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
}

/** Something in a customer's access changed. Once per revision. */
export interface AccessChanged {
  type: "access.changed";
  data: Access;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** Something in a user's access changed. The user is `reference`. Once per revision. */
export interface UserChanged {
  type: "user.changed";
  data: Access;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** The credits of one subscription for one month or period, or of one order or grant. You count what is spent of
 * it. */
export interface Allowance {
  /** Whether it may be spent now. */
  active: boolean;
  /** How many credits it has in all. This can fall below what was spent. */
  credits: number;
  /** The id of the customer who paid; none for a guest or a grant. */
  customer: string | null;
  /** It stays the same through upgrades, refunds and a change of user. */
  id: string;
  /** The id of the order that it is from. */
  order: string | null;
  /** When it is due to end; none if it never does. A subscription's stays active until the next one is paid for. */
  period_end: string | null;
  /** When it begins. */
  period_start: string | null;
  /** The name of the plan that gives it. Of several, the best. */
  plan: string;
  /** Your own id for the user, once it is known. */
  reference: string | null;
  /** Grows with each change. Keep the state that has the highest. */
  revision: number;
  /** The id of the subscription that it is from. */
  subscription: string | null;
}

/** An allowance of credits appeared, or something in it changed. Once per revision. */
export interface AllowanceChanged {
  type: "allowance.changed";
  data: Allowance;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** The part of a refund or a dispute that falls on one invoice. */
export interface InvoiceShare {
  /** Its part of the amount, as Stripe's integer. */
  amount: number;
  /** The id of the invoice. */
  invoice: string;
}

export type RefundStatus = string;

/** A refund. */
export interface Refund {
  /** The amount, as Stripe's integer. */
  amount: number | null;
  /** The id of the charge. */
  charge: string | null;
  /** The lower-case ISO code of the currency. */
  currency: string | null;
  /** The id of the customer who paid. */
  customer: string | null;
  /** Stripe's id. */
  id: string;
  /** The id of the invoice that the payment paid. Of several, one. */
  invoice: string | null;
  /** Each invoice that the payment paid, with its part of the amount. */
  invoices: Array<InvoiceShare>;
  /** The id of the order, if the payment is known to be one. */
  order: string | null;
  /** The id of the charge's PaymentIntent. */
  payment_intent: string | null;
  /** The order's reference, else the invoice's. */
  reference: string | null;
  /** Grows with each change. Keep the state that has the highest. */
  revision: number;
  /** Where it stands. One that only releases money that was never captured is `canceled`. */
  status: RefundStatus;
  /** The id of that invoice's subscription. */
  subscription: string | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
}

/** A refund appeared, or something in it changed. Once per revision. */
export interface RefundChanged {
  type: "refund.changed";
  data: Refund;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** Money went back to the buyer. Once per refund. */
export interface RefundSucceeded {
  type: "refund.succeeded";
  data: Refund;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A refund that had succeeded failed or was canceled. Once per refund. */
export interface RefundReversed {
  type: "refund.reversed";
  data: Refund;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

export type DisputeStatus = string;

/** A chargeback or an inquiry. */
export interface Dispute {
  /** The amount disputed, as Stripe's integer. */
  amount: number | null;
  /** The id of the charge. */
  charge: string | null;
  /** The lower-case ISO code of the currency. */
  currency: string | null;
  /** The id of the customer who paid. */
  customer: string | null;
  /** The deadline for evidence. */
  due_by: string | null;
  /** Stripe's id. */
  id: string;
  /** The id of the invoice that the payment paid. Of several, one. */
  invoice: string | null;
  /** Each invoice that the payment paid, with its part of the amount. */
  invoices: Array<InvoiceShare>;
  /** The id of the order, if the payment is known to be one. */
  order: string | null;
  /** The id of the charge's PaymentIntent. */
  payment_intent: string | null;
  /** The cardholder's reason, such as `fraudulent`. */
  reason: string | null;
  /** The order's reference, else the invoice's. */
  reference: string | null;
  /** Grows with each change. Keep the state that has the highest. */
  revision: number;
  /** Where it stands. */
  status: DisputeStatus;
  /** The id of that invoice's subscription. */
  subscription: string | null;
  /** Whether the events leave the state in doubt. The likeliest one, in the customer's favour, is shown. */
  uncertain: boolean;
}

/** A dispute was first seen, in whatever status. Once per dispute. */
export interface DisputeOpened {
  type: "dispute.opened";
  data: Dispute;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** Something in a dispute changed. Once per revision. */
export interface DisputeChanged {
  type: "dispute.changed";
  data: Dispute;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A dispute still needs a response, due within three days. Once per dispute and deadline. */
export interface DisputeDueSoon {
  type: "dispute.due_soon";
  data: Dispute;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A dispute was decided for the buyer. Once per dispute. */
export interface DisputeLost {
  type: "dispute.lost";
  data: Dispute;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** A dispute that had been lost was won. Once per dispute. */
export interface DisputeReversed {
  type: "dispute.reversed";
  data: Dispute;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** An early fraud warning. */
export interface Warning {
  /** Whether the charge was neither disputed nor fully refunded yet. */
  actionable: boolean;
  /** The id of the charge. */
  charge: string | null;
  /** The id of the customer who paid. */
  customer: string | null;
  /** The issuer's label, such as `made_with_stolen_card`. */
  fraud_type: string | null;
  /** Stripe's id. */
  id: string;
  /** The id of the invoice that the payment paid. */
  invoice: string | null;
  /** The id of the order, if the payment is known to be one. */
  order: string | null;
  /** The id of the charge's PaymentIntent. */
  payment_intent: string | null;
  /** The order's reference, else the invoice's. */
  reference: string | null;
  /** The id of that invoice's subscription. */
  subscription: string | null;
  /** Always false: a warning has no states to choose between. */
  uncertain: boolean;
}

/** The card's issuer suspects fraud. Once per warning. */
export interface FraudWarned {
  type: "fraud.warned";
  data: Warning;
  /** The connected account, or none for the source's own. */
  account: string | null;
  /** The event that led to the fact. A deadline or a reply from Stripe may have none. */
  event: string | null;
  /** Derived from the source, account, type and business key, so it is the app's idempotency key. */
  id: string;
  /** Whether real money is involved. */
  livemode: boolean;
  /** The name of the source. */
  source: string;
  /** When the fact was recorded. */
  timestamp: string;
}

/** Each fact, by its type. */
export interface Facts {
  /** A one-off purchase is paid for, or free: fulfil it. Once per order. */
  "order.paid": OrderPaid;
  /** A delayed payment or a capture is awaited. Once per order. */
  "order.pending": OrderPending;
  /** The awaited payment failed. Once per order. */
  "order.failed": OrderFailed;
  /** The Checkout Session was abandoned. Once per order. */
  "order.expired": OrderExpired;
  /** A try at paying an order failed, for the reason in `error`. Once per try. */
  "payment.failed": PaymentFailed;
  /** A period of a subscription is paid for, or free. Once per invoice. */
  "subscription.paid": SubscriptionPaid;
  /** A subscription's invoice that begins no period is paid, such as a proration. Once per invoice. */
  "subscription.adjusted": SubscriptionAdjusted;
  /** An attempt to collect a subscription's invoice failed, and the buyer must be told. Once per invoice and
   * attempt. */
  "subscription.payment_failed": SubscriptionPaymentFailed;
  /** The buyer must authenticate a payment, at `payment_url`. Once per invoice. */
  "subscription.action_required": SubscriptionActionRequired;
  /** A trial ends soon. Once per subscription and end. */
  "subscription.trial_ending": SubscriptionTrialEnding;
  /** A subscription renews soon. The invoice is a preview, with no id. Once per subscription and period. */
  "subscription.renewing": SubscriptionRenewing;
  /** An invoice of no subscription and no Checkout Session is paid. Once per invoice. */
  "invoice.paid": InvoicePaid;
  /** Something in a customer's access changed. Once per revision. */
  "access.changed": AccessChanged;
  /** Something in a user's access changed. The user is `reference`. Once per revision. */
  "user.changed": UserChanged;
  /** An allowance of credits appeared, or something in it changed. Once per revision. */
  "allowance.changed": AllowanceChanged;
  /** A refund appeared, or something in it changed. Once per revision. */
  "refund.changed": RefundChanged;
  /** Money went back to the buyer. Once per refund. */
  "refund.succeeded": RefundSucceeded;
  /** A refund that had succeeded failed or was canceled. Once per refund. */
  "refund.reversed": RefundReversed;
  /** A dispute was first seen, in whatever status. Once per dispute. */
  "dispute.opened": DisputeOpened;
  /** Something in a dispute changed. Once per revision. */
  "dispute.changed": DisputeChanged;
  /** A dispute still needs a response, due within three days. Once per dispute and deadline. */
  "dispute.due_soon": DisputeDueSoon;
  /** A dispute was decided for the buyer. Once per dispute. */
  "dispute.lost": DisputeLost;
  /** A dispute that had been lost was won. Once per dispute. */
  "dispute.reversed": DisputeReversed;
  /** The card's issuer suspects fraud. Once per warning. */
  "fraud.warned": FraudWarned;
}

export type FactType = keyof Facts;

/** Any fact. Testing its `type` narrows its `data`. */
export type Fact = Facts[FactType];

export const FACT_TYPES: readonly FactType[] = [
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
];
