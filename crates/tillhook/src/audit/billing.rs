//! The billing side of an audit: the little that it needs of each subscription and each person.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::fact::{Access, AccessStatus, Subscription, SubscriptionItem, SubscriptionStatus};

use super::{
    AuditError,
    purchases::Purchases,
    report::{AuditFinding, AuditKind, Money},
    sorter::Sorter,
};

/// One subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Billed {
    pub id: String,
    pub customer: String,
    pub reference: Option<String>,
    pub status: SubscriptionStatus,
    pub items: Vec<SubscriptionItem>,
    pub period_end: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub is_paused: bool,
    pub grants: bool,
    pub monthly: Option<Money>,
    /// Whether its prices are known to be zero.
    pub is_free: bool,
    /// Only Stripe's side has it.
    pub latest_invoice: Option<String>,
    /// What became of its latest payment, if that went back.
    pub returned: Option<String>,
}

impl From<Subscription> for Billed {
    fn from(subscription: Subscription) -> Self {
        let Subscription { id, customer, reference, status, items, period_end, ends_at, paused, .. } = subscription;
        Billed {
            id,
            customer,
            reference,
            status,
            items,
            period_end,
            ends_at,
            is_paused: paused,
            grants: false,
            monthly: None,
            is_free: false,
            latest_invoice: None,
            returned: None,
        }
    }
}

impl Billed {
    pub fn has_ended(&self) -> bool {
        matches!(self.status, SubscriptionStatus::Canceled | SubscriptionStatus::IncompleteExpired)
    }

    /// Such as `active, 3 × price_1, until 2027-02-01`.
    pub fn describe(&self) -> String {
        let item = |item: &SubscriptionItem| {
            let price = item.lookup_key.as_deref().or(item.price.as_deref()).unwrap_or("a price");
            item.quantity.filter(|count| *count != 1).map_or(price.to_owned(), |count| format!("{count} × {price}"))
        };
        let mut parts = vec![self.status.as_str().to_owned()];
        parts.extend(self.is_paused.then(|| "collection paused".to_owned()));
        parts.extend(self.items.iter().map(item));
        parts.extend(self.period_end.filter(|_| !self.has_ended()).map(|end| format!("period to {}", day(end))));
        let ends = if self.has_ended() { "ended" } else { "ends" };
        parts.extend(self.ends_at.map(|end| format!("{ends} {}", day(end))));
        parts.join(", ")
    }

    pub fn finding(&self, kind: AuditKind, billing: String) -> AuditFinding {
        AuditFinding {
            reference: self.reference.clone(),
            customer: Some(self.customer.clone()),
            subscriptions: vec![self.id.clone()],
            monthly: self.monthly.clone(),
            ..AuditFinding::new(kind, billing)
        }
    }
}

pub(super) fn day(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}

/// A user, or a customer who belongs to none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Person {
    pub reference: Option<String>,
    pub customers: Vec<String>,
    pub is_active: bool,
    pub status: AccessStatus,
    pub plans: Vec<String>,
    pub subscriptions: Vec<Billed>,
    /// Whether the ledger and Stripe disagree on what they hold.
    pub is_unsettled: bool,
}

impl Person {
    /// Their reference, or else their customer.
    pub fn key(&self) -> &str {
        self.reference.as_ref().or(self.customers.first()).map_or("", String::as_str)
    }

    /// Whether only prices of zero grant, and no plan says what those give.
    pub fn is_on_free_price(&self) -> bool {
        let mut granting = self.subscriptions.iter().filter(|it| it.grants).peekable();
        self.plans.is_empty() && granting.peek().is_some() && granting.all(|it| it.is_free)
    }

    fn add(&mut self, part: Part) {
        let (reference, customer) = match part {
            Part::Subscription(subscription) => {
                let names = (subscription.reference.clone(), subscription.customer.clone());
                self.subscriptions.push(*subscription);
                names
            }
            Part::Access { reference, customer, held } => {
                self.hold(held);
                (reference, customer)
            }
            Part::Unsettled { reference, customer } => {
                self.is_unsettled = true;
                (reference, customer)
            }
        };
        self.reference = self.reference.take().or(reference);
        if !customer.is_empty() && !self.customers.contains(&customer) {
            self.customers.push(customer);
        }
    }

    fn hold(&mut self, held: Held) {
        if held.is_active || !self.is_active && held.status != AccessStatus::Inactive {
            self.status = held.status;
        }
        self.is_active |= held.is_active;
        let new: Vec<_> = held.plans.into_iter().filter(|plan| !self.plans.contains(plan)).collect();
        self.plans.extend(new);
    }
}

#[derive(Serialize, Deserialize)]
enum Part {
    Subscription(Box<Billed>),
    Access { reference: Option<String>, customer: String, held: Held },
    Unsettled { reference: Option<String>, customer: String },
}

/// Takes subscriptions and access in any order, and gives them back by person.
#[derive(Default)]
pub(super) struct Billing {
    parts: Sorter<Part>,
    pub subscriptions: u64,
    pub purchases: Purchases,
}

impl Billing {
    pub fn add_subscription(&mut self, subscription: Billed) -> Result<(), AuditError> {
        self.subscriptions += 1;
        let key = subscription.reference.as_ref().unwrap_or(&subscription.customer).clone();
        self.parts.push(&key, &Part::Subscription(Box::new(subscription)))
    }

    pub fn add_access(&mut self, reference: Option<&str>, customer: &str, held: Held) -> Result<(), AuditError> {
        let part = Part::Access { reference: reference.map(str::to_owned), customer: customer.to_owned(), held };
        self.parts.push(reference.unwrap_or(customer), &part)
    }

    /// Marks the holder of a subscription that grants otherwise in the ledger than at Stripe.
    pub fn add_unsettled(&mut self, Billed { reference, customer, .. }: &Billed) -> Result<(), AuditError> {
        let part = Part::Unsettled { reference: reference.clone(), customer: customer.clone() };
        self.parts.push(reference.as_ref().unwrap_or(customer), &part)
    }

    pub fn each_person(self, mut take: impl FnMut(Person) -> Result<(), AuditError>) -> Result<(), AuditError> {
        let mut people = self.parts.into_groups()?;
        while let Some(person) = people.gather(Person::add)? {
            take(person)?;
        }
        Ok(())
    }
}

/// The part of someone's access that an audit compares.
#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub is_active: bool,
    pub status: AccessStatus,
    pub plans: Vec<String>,
}

impl From<&Access> for Held {
    fn from(access: &Access) -> Self {
        Held { is_active: access.active, status: access.status.clone(), plans: access.plans.clone() }
    }
}

/// What the subscriptions come to in a month, in the currency of the first that has an amount.
pub(super) fn monthly_sum<'a>(subscriptions: impl Iterator<Item = &'a Billed>) -> Option<Money> {
    subscriptions.filter_map(|subscription| subscription.monthly.clone()).reduce(|sum, next| {
        let more = if next.currency == sum.currency { next.amount } else { 0 };
        Money { amount: sum.amount.saturating_add(more), ..sum }
    })
}
