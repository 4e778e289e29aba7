//! What needs a person, and how it reaches them.

pub(crate) mod post;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Something that needs a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Alert {
    /// What sort of trouble it is.
    pub kind: AlertKind,
    /// The source or destination that it is about.
    pub subject: String,
    /// The cause and the remedy, as plain text.
    pub text: String,
    /// When the episode began.
    pub since: Timestamp,
    /// When there was last a sign of it.
    pub last_seen: Timestamp,
}

macro_rules! alert_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// What an alert is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum AlertKind {
            $($(#[$doc])* $kind,)*
        }

        impl AlertKind {
            pub(crate) const ALL: [Self; [$($name),*].len()] = [$(Self::$kind),*];

            /// Its name in the API and in metrics.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

alert_kinds! {
    /// A delivery has been failing for five times `alert_after`.
    FailingDeliveries = "failing_deliveries",
    /// Deliveries have been given up.
    DeadDeliveries = "dead_deliveries",
    /// A destination has accepted nothing for `alert_after`.
    Outage = "outage",
    /// A destination has left the settings, and is still being owed deliveries.
    DestinationMissing = "destination_missing",
    /// What looks like Stripe's events has been rejected for `alert_after`.
    SignaturesFailing = "signatures_failing",
    /// A charge shows more refunded than the known refunds, and there is no key to read them with.
    RefundsMissing = "refunds_missing",
    /// A subscription or an order was paid for, and no plan has its price.
    UnknownPrice = "unknown_price",
    /// An order of a plan names no user.
    OrderWithoutUser = "order_without_user",
    /// An edit of the plans would leave someone who pays with none, and waits for a rebuild.
    PlansHeld = "plans_held",
    /// Sync found events that never arrived.
    MissedEvents = "missed_events",
    /// Sync found events that may have gone to another URL or nowhere, and hasn't delivered them.
    EventsHeld = "events_held",
    /// Sync has not run for longer than Stripe keeps events.
    SyncGap = "sync_gap",
    /// Stripe has disabled an endpoint.
    EndpointDisabled = "endpoint_disabled",
    /// Stripe's API refuses the key, or can't be reached.
    StripeUnreachable = "stripe_unreachable",
    /// The ledger can't read or use an event.
    UnusableEvent = "unusable_event",
    /// An event is of another API release than its source expects.
    OtherRelease = "other_release",
    /// No destination takes a connected account's events.
    AccountNotTaken = "account_not_taken",
    /// A source has left the settings, and was not retired.
    SourceMissing = "source_missing",
    /// Instances with no signing secret in common have shared the database for longer than a deploy takes.
    TwoApps = "two_apps",
    /// After a restore or a long stop, the ledger may lack events that there was no way to fetch.
    LedgerBehind = "ledger_behind",
    /// A worker is making no progress, although the database answers.
    Stalled = "stalled",
    /// Requests were turned away for lack of room.
    RequestsRefused = "requests_refused",
    /// The database is away or full.
    StoreUnavailable = "store_unavailable",
}

/// The text of [`AlertKind::LedgerBehind`], which both the store and sync raise.
pub(crate) fn ledger_behind(source: &str) -> String {
    format!(
        "The database was restored or has been stopped for a while, and the source {source} could not fetch what it may \
         have missed. Access may be out of date: a subscription that ended meanwhile can still show as active. Give the \
         source a working `api_key`, or resend that time's events from Stripe's Dashboard."
    )
}

/// The text of [`AlertKind::TwoApps`], which the store raises at a heartbeat.
pub(crate) fn two_apps(source: &str) -> String {
    format!(
        "Instances with no signing secret in common are both serving the source {source} from one schema. If they \
         belong to two apps, each app is getting some of the other's events: give one its own `schema` or \
         TILLHOOK_SCHEMA, and its own admin token. If a deploy replaced the secrets, stop the old instances."
    )
}

/// The text of [`AlertKind::RefundsMissing`], which the store raises as it applies.
pub(crate) fn refunds_missing(source: &str, payment: &str) -> String {
    format!(
        "More of the payment {payment} has been refunded than the source {source} has had refunds for, so the app got no \
         refund.succeeded. Enable refund.created, refund.updated and refund.failed on Stripe's endpoint, or give the \
         source a working `api_key` to read refunds with. Look up this payment's refunds in Stripe."
    )
}
