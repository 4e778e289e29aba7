//! A purchase, with the evidence about it.

use tillhook_core::{
    fact::InvoiceStatus,
    ledger::{PaymentDetails, Scope, SubscriptionDetails},
};

use crate::{
    engine::dashboard::Tracked,
    query::{Access, Invoice, LedgerObject, Order, Subscription},
};

pub struct Purchase {
    pub scope: Scope,
    pub id: String,
    pub what: What,
    pub owner: Owner,
    /// The access of the user to whom it gives a plan.
    pub user_access: Option<Access>,
    /// Whether the ledger is holding back the fact that says it is paid.
    pub holds_fact: bool,
    pub relevance: Relevance,
    /// Its refunds, disputes and allowances.
    pub parts: Vec<LedgerObject>,
    /// The latest events and facts of each of its objects, the newest of each first.
    pub messages: Vec<Tracked>,
    /// Whether its `checkout.session.completed` said that it was unpaid. `None` if that event's body isn't there.
    pub completed_unpaid: Option<bool>,
}

pub enum What {
    Order(Box<Order>, PaymentDetails),
    Subscription(Box<Subscribed>),
    Invoice(Box<Invoice>),
    /// A payment that is no order and pays no known invoice.
    Payment(PaymentDetails),
}

pub struct Subscribed {
    /// `None` while only its Checkout Session or its invoices tell of it.
    pub state: Option<(Subscription, SubscriptionDetails)>,
    /// The id of the order that began it.
    pub signup: Option<String>,
    /// Whether that order's payment is still on its way.
    pub is_signup_pending: bool,
    /// The latest first.
    pub invoices: Vec<Invoice>,
    pub customer_access: Option<Access>,
}

/// Whose a purchase is.
#[derive(Clone, Default)]
pub struct Owner {
    pub customer: Option<String>,
    pub user: Option<String>,
    /// The merchant's own number for the purchase.
    pub number: Option<String>,
    pub email: Option<String>,
}

/// How near a purchase is to what was searched for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// It only has the same customer.
    Nearby,
    Named,
    /// It is the invoice that an id led to, and so comes before its subscription.
    NamedInvoice,
}

impl Purchase {
    /// Its events and facts that have this type and object, the newest first.
    pub fn told<'a>(&'a self, kind: &str, object: &str) -> Vec<&'a Tracked> {
        let is_it = |it: &&Tracked| it.entry.subject.kind() == kind && it.object.as_deref() == Some(object);
        self.messages.iter().filter(is_it).collect()
    }

    /// The events from which an app takes its subscription's state.
    pub fn states(&self) -> impl Iterator<Item = &Tracked> {
        self.messages.iter().filter(|message| {
            let kind = message.entry.subject.kind();
            kind.starts_with("customer.subscription.") && !kind.ends_with(".trial_will_end")
        })
    }

    pub fn newest_state(&self) -> Option<&Tracked> {
        self.states().min_by_key(|message| message.outdated.is_some())
    }
}

impl Subscribed {
    /// The invoice that paid for its latest period.
    pub fn last_paid(&self) -> Option<&Invoice> {
        let paid = self.invoices.iter().filter(|invoice| invoice.status == InvoiceStatus::Paid);
        paid.min_by_key(|invoice| invoice.billing_reason.as_deref() == Some("subscription_update"))
    }

    pub fn awaits_first_payment(&self) -> bool {
        if self.invoices.is_empty() {
            return self.is_signup_pending;
        }
        let is_first = |it: &&Invoice| it.billing_reason.as_deref() == Some("subscription_create");
        self.last_paid().is_none() && self.invoices.iter().filter(is_first).any(|it| it.status == InvoiceStatus::Open)
    }

    /// Whether it is among the subscriptions that its customer's access comes from.
    pub fn grants(&self) -> bool {
        let both = self.state.as_ref().zip(self.customer_access.as_ref());
        both.is_some_and(|((subscription, _), access)| access.subscriptions.contains(&subscription.id))
    }
}

impl Owner {
    /// A reference is the merchant's number for the purchase unless it is the user's.
    pub fn of(
        customer: &Option<String>,
        email: &Option<String>,
        reference: &Option<String>,
        user: &Option<String>,
    ) -> Self {
        let number = reference.clone().filter(|_| reference != user);
        Self { customer: customer.clone(), user: user.clone(), number, email: email.clone() }
    }
}
