//! What a Checkout Session and a PaymentIntent say of a purchase, and where that leaves the order.

use serde::{Deserialize, Serialize};

use crate::{
    fact::{LineItem, Metadata, OrderStatus, PaymentError, Shipping},
    ledger::{
        plans::{PLAN_KEY, Plan, is_plan_name},
        position::Rank,
        rules::{ClientReference, Rules, reference, remove_metadata},
        stored::{lower, raise},
    },
};

/// How many failed tries are remembered. A buyer makes a few; only someone testing stolen cards makes more.
const MAX_FAILURES: usize = 20;

stored! {
    /// What a session or a PaymentIntent says about the purchase.
    #[derive(Eq, PartialOrd, Ord)]
    struct Details {
        /// The reference that the metadata held when it was removed.
        pub kept_reference as "r": Option<String>,
        /// The user and the plan that it named, likewise.
        pub kept_user as "u": Option<String>,
        pub kept_plan as "p": Option<String>,
        pub amount as "a": Option<i64>,
        pub currency as "c": Option<String>,
        pub email as "e": Option<String>,
        pub shipping as "s": Option<Box<Shipping>>,
        pub metadata as "m": Metadata,
    }
}

impl Details {
    fn reference(&self, rules: &Rules) -> Option<&String> {
        reference(&self.metadata, &self.kept_reference, &rules.order_reference_keys)
    }

    fn user(&self, rules: &Rules) -> Option<&String> {
        reference(&self.metadata, &self.kept_user, &rules.access_reference_keys)
    }

    fn plan(&self) -> Option<&String> {
        let named = if self.metadata.is_empty() { self.kept_plan.as_ref() } else { self.metadata.get(PLAN_KEY) };
        named.filter(|name| is_plan_name(name))
    }

    pub fn references(&mut self) -> [&mut Option<String>; 2] {
        [&mut self.kept_reference, &mut self.kept_user]
    }

    pub fn scrub(&mut self, rules: &Rules) {
        self.kept_user = self.user(rules).cloned();
        self.kept_plan = self.plan().cloned();
        self.email = None;
        self.shipping = None;
        remove_metadata(&mut self.metadata, &mut self.kept_reference, &rules.order_reference_keys);
    }
}

/// How far a session has come. It never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::ledger) enum SessionStatus {
    #[default]
    Open,
    Expired,
    Unpaid,
    Paid,
}

stored! {
    /// Of two snapshots of a session, the greater is the newer.
    #[derive(Eq, PartialOrd, Ord)]
    struct Session {
        pub rank as "r": Rank,
        pub id as "i": String,
        pub status as "s": SessionStatus,
        /// The version that read it. A later one reads more.
        pub version as "v": u32,
        /// Whether it is in `subscription` mode, where invoices say what is paid.
        pub is_signup as "g": bool,
        pub subscription as "u": Option<String>,
        pub client_reference as "c": Option<String>,
        pub details as "d": Details,
    }
}

/// What a PaymentIntent's status means for its order. Within one second, the later of these is the newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::ledger) enum IntentStatus {
    #[default]
    Open,
    /// It is being processed, or awaits capture or the buyer's bank.
    Awaited,
    /// It is back to needing a payment method.
    Declined,
    Canceled,
    Succeeded,
}

stored! {
    /// Of two snapshots of a PaymentIntent, the greater is the newer.
    #[derive(Eq, PartialOrd, Ord)]
    struct Intent {
        pub rank as "r": Rank,
        pub status as "s": IntentStatus,
        /// The version that read it. A later one reads more.
        pub version as "v": u32,
        /// Empty unless it has metadata: without any, no rules can make it an order, and a session has its own.
        pub details as "d": Details,
    }
}

stored! {
    /// A failed try at paying.
    #[derive(Eq, PartialOrd, Ord)]
    struct Failure {
        pub second as "s": i64,
        /// Tells the try from the PaymentIntent's others.
        pub key as "k": String,
        /// Kept only for a try that the app may be owed a fact about.
        pub error as "e": Option<PaymentError>,
    }
}

stored! {
    /// What the rules find in a purchase's metadata.
    struct Naming {
        pub reference as "r": Option<String>,
        pub user as "u": Option<String>,
        /// Whether the PaymentIntent's metadata names an order, or a plan and its user.
        pub names_order as "n": bool,
    }
}

stored! {
    struct Purchase {
        pub session as "s": Option<Session>,
        pub intent as "i": Intent,
        pub line_items as "l": Option<Vec<LineItem>>,
        /// Whether the session's delayed payment failed. Only an event's type says so.
        pub has_failed as "x": bool,
        /// Whether the PaymentIntent was ever being processed or awaiting capture.
        pub was_awaited as "a": bool,
        /// The first second in which an event showed the session complete and unpaid.
        unpaid_since as "u": Option<i64>,
        /// The first second in which an event showed it paid.
        paid_since as "p": Option<i64>,
        /// When it was begun, if a read showed it paid. A read doesn't say when that happened.
        begun_at as "b": Option<i64>,
        /// Newest first, and none once it is paid.
        pub failures as "f": Vec<Failure>,
    }
}

impl Purchase {
    /// Takes over what was known of a session before its PaymentIntent was.
    pub fn absorb(&mut self, other: &Purchase) {
        raise(&mut self.session, &other.session);
        raise(&mut self.line_items, &other.line_items);
        self.has_failed |= other.has_failed;
        self.note_unpaid(other.unpaid_since);
        lower(&mut self.paid_since, other.paid_since);
        raise(&mut self.begun_at, &other.begun_at);
    }

    /// Notes a snapshot that shows it paid, of an object that was made at `created`.
    pub fn note_paid(&mut self, rank: Rank, created: i64) {
        if rank.is_read() {
            raise(&mut self.begun_at, &Some(created));
        } else {
            lower(&mut self.paid_since, Some(rank.second()));
        }
    }

    /// When it was paid, as nearly as is known.
    pub fn paid_at(&self) -> i64 {
        let session = self.session.as_ref().filter(|session| session.status == SessionStatus::Paid);
        self.paid_since.or(self.begun_at).unwrap_or_else(|| session.map_or(self.intent.rank, |it| it.rank).second())
    }

    fn details(&self) -> impl Iterator<Item = &Details> {
        self.session.iter().map(|session| &session.details).chain([&self.intent.details])
    }

    /// The user that it names itself.
    pub fn user(&self, rules: &Rules) -> Option<&String> {
        let session = self.session.as_ref().filter(|_| rules.client_reference == ClientReference::User);
        self.details().find_map(|details| details.user(rules)).or_else(|| session?.client_reference.as_ref())
    }

    /// The plan that its metadata names.
    pub fn named_plan(&self) -> Option<&String> {
        self.details().find_map(Details::plan)
    }

    pub fn note_unpaid(&mut self, second: Option<i64>) {
        self.unpaid_since = self.unpaid_since.into_iter().chain(second).min();
    }

    pub fn add_failure(&mut self, failure: Failure) {
        if self.failures.iter().all(|known| known.key != failure.key) {
            self.failures.push(failure);
            self.failures.sort_by(|a, b| b.cmp(a));
            self.failures.truncate(MAX_FAILURES);
        }
    }

    pub fn forget_failures_if_paid(&mut self) {
        if self.is_paid() {
            self.failures.clear();
        }
    }

    /// Whether only a read of its session says that it is paid. That shows the whole amount, even after a capture of less.
    pub fn is_amount_unsure(&self) -> bool {
        let is_paid_order = |session: &Session| session.status == SessionStatus::Paid && !session.is_signup;
        self.session.as_ref().is_some_and(is_paid_order)
            && self.paid_since.is_none()
            && self.intent.status != IntentStatus::Succeeded
    }

    pub fn has_intent(&self) -> bool {
        self.intent.rank != Rank::default()
    }

    pub fn is_paid(&self) -> bool {
        self.intent.status == IntentStatus::Succeeded
            || self.session.as_ref().is_some_and(|session| session.status == SessionStatus::Paid)
    }

    /// Until a session completes, a decline is only a try, which the buyer may follow with another.
    fn intent_moved_after_checkout(&self) -> bool {
        self.unpaid_since.is_some_and(|since| self.intent.rank.second() > since)
    }

    /// Whether the PaymentIntent names a user, and a plan that can be bought.
    fn sells_plan(&self, rules: &Rules) -> bool {
        let details = &self.intent.details;
        let plan = details.plan().and_then(|name| rules.plans.get(name));
        plan.is_some_and(Plan::can_be_bought) && details.user(rules).is_some()
    }

    /// A payment of an invoice may have a copy of its subscription's metadata, and buys nothing more by that.
    pub fn naming(&self, rules: &Rules, pays_invoice: bool) -> Naming {
        let of_intent = self.intent.details.reference(rules);
        let session = self.session.as_ref();
        let of_session = session.and_then(|it| it.client_reference.as_ref().or_else(|| it.details.reference(rules)));
        let of_signup = session.filter(|it| it.is_signup).and_then(|it| it.client_reference.as_ref());
        let user = of_signup.or_else(|| self.user(rules)).cloned();
        let names_order = of_intent.is_some() || (!pays_invoice && self.sells_plan(rules));
        Naming { reference: of_session.or(of_intent).cloned(), user, names_order }
    }

    /// `None` for a payment that is no order, such as a renewal's.
    pub fn status(&self, naming: &Naming) -> Option<OrderStatus> {
        let session = self.session.as_ref().map(|session| session.status);
        Some(match (session, self.intent.status) {
            (None, _) if !naming.names_order => return None,
            _ if self.is_paid() => OrderStatus::Paid,
            (Some(SessionStatus::Expired), _) => OrderStatus::Expired,
            (_, IntentStatus::Canceled) => OrderStatus::Failed,
            (None, IntentStatus::Declined) if self.was_awaited => OrderStatus::Failed,
            (_, IntentStatus::Declined) if self.intent_moved_after_checkout() => OrderStatus::Failed,
            _ if self.has_failed => OrderStatus::Failed,
            _ => OrderStatus::Pending,
        })
    }

    /// The first answer that the session, and then a PaymentIntent that names an order, has.
    pub fn detail<T>(&self, naming: &Naming, get: impl Fn(&Details) -> Option<T>) -> Option<T> {
        let of_session = self.session.as_ref().map(|session| &session.details);
        of_session.into_iter().chain(naming.names_order.then_some(&self.intent.details)).find_map(get)
    }
}
