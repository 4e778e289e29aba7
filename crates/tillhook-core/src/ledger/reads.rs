//! What the ledger asks Stripe for.

use std::{fmt, str::FromStr};

use crate::envelope::is_name;

macro_rules! targets {
    ($($(#[$doc:meta])* $target:ident = $name:literal at $collection:literal,)*) => {
        /// What an event or a read is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(super) enum Target {
            $($(#[$doc])* $target,)*
        }

        impl Target {
            const ALL: &[Target] = &[$(Target::$target),*];

            /// Its lasting name in a stored read.
            pub fn name(self) -> &'static str {
                match self {
                    $(Target::$target => $name,)*
                }
            }

            /// Its collection in Stripe's API.
            fn collection(self) -> &'static str {
                match self {
                    $(Target::$target => $collection,)*
                }
            }
        }
    };
}

targets! {
    Session = "session" at "/v1/checkout/sessions",
    /// The Checkout Sessions of a PaymentIntent.
    SessionsOf = "sessions_of" at "/v1/checkout/sessions",
    /// The Checkout Session that started a subscription.
    SignupOf = "signup_of" at "/v1/checkout/sessions",
    Intent = "payment_intent" at "/v1/payment_intents",
    Charge = "charge" at "/v1/charges",
    Refund = "refund" at "/v1/refunds",
    /// The refunds of a PaymentIntent or a charge.
    RefundsOf = "refunds_of" at "/v1/refunds",
    Dispute = "dispute" at "/v1/disputes",
    Warning = "warning" at "/v1/radar/early_fraud_warnings",
    Subscription = "subscription" at "/v1/subscriptions",
    Invoice = "invoice" at "/v1/invoices",
    InvoicePayment = "invoice_payment" at "/v1/invoice_payments",
    /// The InvoicePayments of a PaymentIntent, which name its invoice.
    InvoiceOf = "invoice_of" at "/v1/invoice_payments",
    /// The InvoicePayments of an invoice.
    PaymentsOf = "payments_of" at "/v1/invoice_payments",
    Customer = "customer" at "/v1/customers",
    /// The active entitlements of a customer.
    Entitlements = "entitlements" at "/v1/entitlements/active_entitlements",
    /// A snapshot event.
    Event = "event" at "/v1/events",
    /// A thin `invoice.upcoming`, which names nothing until it is read.
    Upcoming = "upcoming" at "/v2/core/events",
    /// A subscription, for the time of its next renewal.
    Renewal = "renewal" at "/v1/subscriptions",
    /// The thin events of an invoice, for the newest that says that a payment failed.
    LastFailureOf = "last_failure_of" at "/v2/core/events",
    /// The thin events of a subscription, for its updates.
    UpdatesOf = "updates_of" at "/v2/core/events",
}

/// Why an observation is folded, which decides the facts that it may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Mode {
    /// It has just happened.
    Live,
    /// The app has dealt with it by other means, so it gives no facts.
    History,
    /// It was history, and the app turns out to be owed it. It is live, and also gives the facts that it shows.
    Promoted,
    /// It was read to fill in the picture, and may be old. Changed views give facts, and what happened doesn't until
    /// an event says so.
    Background,
    /// It was folded before. Changed views give facts, and nothing else does.
    Rebuild,
}

impl Mode {
    /// How the text of a read ends.
    fn suffix(self) -> &'static str {
        match self {
            Mode::History => ":quiet",
            Mode::Promoted => ":promoted",
            Mode::Background => ":background",
            Mode::Live | Mode::Rebuild => "",
        }
    }
}

/// A question for Stripe's API. Equal reads have equal text, such as `subscription:sub_123`.
///
/// Make its [`request`](Self::request), complete its [`list`](Self::list), and fold
/// [`Observation::reply`](crate::ledger::Observation::reply) or [`Observation::no_reply`](crate::ledger::Observation::no_reply).
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Read {
    pub(super) target: Target,
    pub(super) id: String,
    /// The second of a thin event that says that a payment failed, which the object won't show.
    pub(super) failed_at: Option<i64>,
    /// The second of a thin event that says that a trial or a period will end, a payment needs the buyer, or a
    /// dispute has closed.
    pub(super) noticed_at: Option<i64>,
    /// The second of a thin event from before the first start, which says what in the object is news.
    pub(super) sent_at: Option<i64>,
    pub(super) mode: Mode,
}

/// A GET to make of Stripe's API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A fixed path, with at most an id of letters, digits, `_` and `-` in it. No URL in a payload is ever used.
    pub path: String,
    /// The query's names and values, not yet encoded.
    pub query: Vec<(&'static str, String)>,
}

/// A list in a reply that may have more pages.
///
/// If it says `has_more`, replace its `data` with that of all the pages of `request`, and make `has_more` false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PagedList {
    /// Where the list is in the reply, as a JSON Pointer.
    pub pointer: &'static str,
    /// The request for its first page. Later pages add `starting_after`.
    pub request: Request,
}

/// Text that is not that of a [`Read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a read that this version can ask of Stripe")]
pub struct UnknownRead;

impl Read {
    pub(super) fn new(target: Target, id: &str) -> Option<Read> {
        let is_safe = is_name(id) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        is_safe.then(|| Read {
            target,
            id: id.to_owned(),
            failed_at: None,
            noticed_at: None,
            sent_at: None,
            mode: Mode::Live,
        })
    }

    /// A Checkout Session with its line items, unless `id` can't be one's.
    pub fn session(id: &str) -> Option<Read> {
        Read::new(Target::Session, id).filter(|_| id.starts_with("cs_"))
    }

    /// A subscription with all its items, unless `id` is unsafe in a path.
    pub fn subscription(id: &str) -> Option<Read> {
        Read::new(Target::Subscription, id)
    }

    /// A customer, for the reference in its metadata, unless `id` is unsafe in a path.
    pub fn customer(id: &str) -> Option<Read> {
        Read::new(Target::Customer, id)
    }

    /// An invoice, unless `id` is unsafe in a path.
    pub fn invoice(id: &str) -> Option<Read> {
        Read::new(Target::Invoice, id)
    }

    /// A refund, unless `id` is unsafe in a path.
    pub fn refund(id: &str) -> Option<Read> {
        Read::new(Target::Refund, id)
    }

    /// A dispute, unless `id` is unsafe in a path.
    pub fn dispute(id: &str) -> Option<Read> {
        Read::new(Target::Dispute, id)
    }

    /// A customer's active entitlements, unless `id` is unsafe in a path.
    pub fn entitlements(customer: &str) -> Option<Read> {
        Read::new(Target::Entitlements, customer)
    }

    /// The same read as an import makes it: the reply gives `*.changed` facts, and no one-time fact.
    #[must_use]
    pub fn in_background(self) -> Read {
        Read { mode: Mode::Background, ..self }
    }

    /// The same read of an invoice, with the Unix second in which its payment failed, if it did.
    #[must_use]
    pub fn with_failure(self, failed_at: Option<i64>) -> Read {
        Read { failed_at, ..self }
    }

    /// The id of the object asked about.
    pub fn object(&self) -> &str {
        &self.id
    }

    /// Whether history raised it, so that its reply gives no facts.
    pub fn is_quiet(&self) -> bool {
        self.mode == Mode::History
    }

    /// What to request.
    pub fn request(&self) -> Request {
        let collection = self.target.collection();
        let one = format!("{collection}/{}", self.id);
        let id = self.id.clone();
        match self.target {
            Target::Session => Request { path: one, query: vec![("expand[]", "line_items".into())] },
            Target::SessionsOf => {
                let query = vec![("payment_intent", id), ("expand[]", "data.line_items".into())];
                Request { path: collection.into(), query }
            }
            Target::SignupOf => Request { path: collection.into(), query: vec![("subscription", id)] },
            Target::LastFailureOf | Target::UpdatesOf => {
                Request { path: collection.into(), query: vec![("object_id", id)] }
            }
            Target::RefundsOf => {
                let filter = if id.starts_with("pi_") { "payment_intent" } else { "charge" };
                Request::page(collection.into(), Some((filter, id)))
            }
            Target::InvoiceOf => {
                let query = vec![("payment[type]", "payment_intent".into()), ("payment[payment_intent]", id)];
                Request { path: collection.into(), query }
            }
            Target::PaymentsOf => Request::page(collection.into(), Some(("invoice", id))),
            Target::Entitlements => Request::page(collection.into(), Some(("customer", id))),
            _ => Request { path: one, query: Vec::new() },
        }
    }

    /// The list in the reply that must be whole.
    pub fn list(&self) -> Option<PagedList> {
        let nested = |name| Request::page(format!("{}/{name}", self.request().path), None);
        let (pointer, request) = match self.target {
            Target::Session => ("/line_items", nested("line_items")),
            Target::Invoice => ("/lines", nested("lines")),
            Target::Subscription => {
                ("/items", Request::page("/v1/subscription_items".into(), Some(("subscription", self.id.clone()))))
            }
            Target::Entitlements | Target::RefundsOf => ("", self.request()),
            _ => return None,
        };
        Some(PagedList { pointer, request })
    }
}

impl Request {
    /// Asks for the largest page that Stripe gives.
    fn page(path: String, filter: Option<(&'static str, String)>) -> Request {
        Request { path, query: filter.into_iter().chain([("limit", "100".into())]).collect() }
    }
}

impl fmt::Display for Read {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.target.name(), self.id)?;
        if let Some(second) = self.failed_at {
            write!(f, ":failed={second}")?;
        }
        if let Some(second) = self.noticed_at {
            write!(f, ":notice={second}")?;
        }
        if let Some(second) = self.sent_at {
            write!(f, ":sent={second}")?;
        }
        f.write_str(self.mode.suffix())
    }
}

impl FromStr for Read {
    type Err = UnknownRead;

    fn from_str(text: &str) -> Result<Read, UnknownRead> {
        let split = |mode: Mode| Some((text.strip_suffix(mode.suffix()).filter(|rest| rest.contains(':'))?, mode));
        let marked = [Mode::History, Mode::Promoted, Mode::Background].into_iter().find_map(split);
        let (text, mode) = marked.unwrap_or((text, Mode::Live));
        let (text, sent_at) = split_second(text, ":sent=")?;
        let (text, noticed_at) = split_second(text, ":notice=")?;
        let (text, failed_at) = split_second(text, ":failed=")?;
        let (name, id) = text.split_once(':').ok_or(UnknownRead)?;
        let target = Target::ALL.iter().copied().find(|target| target.name() == name).ok_or(UnknownRead)?;
        Ok(Read { failed_at, noticed_at, sent_at, mode, ..Read::new(target, id).ok_or(UnknownRead)? })
    }
}

fn split_second<'a>(text: &'a str, label: &str) -> Result<(&'a str, Option<i64>), UnknownRead> {
    match text.split_once(label) {
        Some((text, second)) => Ok((text, Some(second.parse().or(Err(UnknownRead))?))),
        None => Ok((text, None)),
    }
}
