//! Finds the purchases that a search leads to.
//!
//! The evidence is read afresh for each purchase, since the search's timeline may be cut short.

use std::{cmp::Reverse, collections::HashSet};

use jiff::Timestamp;
use serde_json::Value;
use tillhook_core::{
    fact::OrderStatus,
    ledger::{Ledger, Missing, Rules, Scope, user_object},
};

use super::{
    is_unfinished,
    purchase::{Owner, Purchase, Relevance, Subscribed, What},
};
use crate::{
    admin::dashboard::{context::PageContext, error::PageError},
    query::{Access, Dispute, Invoice, LedgerEntry, LedgerObject, Order, Refund, Subject, Timeline},
};

/// Each takes a few queries. A search finds only a customer's latest ten objects of each kind, so few reach this.
const MAX_PURCHASES: usize = 50;
/// How the ids of what Stripe and tillhook make begin, other than customers'.
const ID_PREFIXES: [&str; 15] = [
    "cs_", "pi_", "ch_", "py_", "in_", "inpay_", "sub_", "re_", "pyr_", "dp_", "du_", "issfr_", "evt_", "alw_", "fact_",
];
/// The events that tell of a payment where no order or invoice does.
const PAYMENT_EVENTS: [&str; 3] = ["payment_intent.succeeded", "payment_intent.payment_failed", "charge.succeeded"];

/// What the text of a search stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sought {
    /// One object or message.
    Id,
    /// A customer, or whoever has an e-mail address.
    Person,
    /// A user or an order.
    Reference,
}

impl Sought {
    pub fn of(timeline: &Timeline) -> Self {
        match &timeline.matched {
            _ if users(timeline).next().is_some() => Self::Reference,
            text if text.starts_with("cus_") || text.contains('@') => Self::Person,
            text if ID_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) => Self::Id,
            _ => Self::Reference,
        }
    }
}

/// The users whose reference was searched for, one for each source and account that has it.
pub(super) fn users(timeline: &Timeline) -> impl Iterator<Item = (&LedgerEntry, &Access)> {
    let mut seen = HashSet::new();
    // A user comes before their customers, whose access may have the same reference.
    let all = timeline.objects.iter().filter_map(|entry| match &entry.object {
        LedgerObject::Access(access) if access.reference.as_ref() == Some(&timeline.matched) => Some((entry, access)),
        _ => None,
    });
    all.filter(move |(entry, _)| seen.insert((entry.source.clone(), entry.account.clone())))
}

/// What an id may turn out to be.
#[derive(Clone, PartialEq, Eq)]
enum Lead {
    Order,
    Subscription,
    Invoice,
    Payment { customer: Option<String> },
}

pub(super) async fn purchases(timeline: &Timeline, ctx: &PageContext) -> Result<Vec<Purchase>, PageError> {
    let sought = Sought::of(timeline);
    let mut purchases = Vec::<Purchase>::new();
    for (scope, id, lead) in leads(timeline, sought, ctx) {
        let is_linked = timeline.linked.contains(&id);
        let is_sought_by_id = is_linked && sought == Sought::Id;
        // A renewal's payment looks like a stray one if the event that ties it to its invoice isn't enabled.
        let is_doubtful = matches!(&lead, Lead::Payment { customer: customer @ Some(_) }
            if !is_sought_by_id && purchases.iter().any(|it| it.owner.customer == *customer));
        if is_doubtful || purchases.len() == MAX_PURCHASES {
            continue;
        }
        let own =
            timeline.objects.iter().filter(|entry| entry.source == scope.source && entry.account == scope.account);
        let objects = own.map(|entry| entry.object.clone()).collect();
        let question = Question { scope: scope.clone(), id, lead, objects, now: ctx.now };
        let settings = ctx.settings.clone();
        let found = ctx.engine.ask_ledger(&scope, move |ledger| question.answer(ledger, &settings.rules)).await?;
        let is_new = |new: &Purchase| purchases.iter().all(|known| known.id != new.id || known.scope != scope);
        let Some(mut purchase) = found.filter(is_new) else { continue };
        if is_sought_by_id && matches!(purchase.what, What::Invoice(_)) {
            purchase.relevance = Relevance::NamedInvoice;
        } else if sought == Sought::Person || is_linked || purchase.owner.user.as_ref() == Some(&timeline.matched) {
            purchase.relevance = Relevance::Named;
        }
        purchase.messages = ctx.engine.track_objects(&scope, object_ids(&purchase, timeline)).await?;
        purchase.completed_unpaid = completed_unpaid(&purchase, ctx).await;
        purchases.push(purchase);
    }
    Ok(purchases)
}

fn leads(timeline: &Timeline, sought: Sought, ctx: &PageContext) -> Vec<(Scope, String, Lead)> {
    let mut leads = Vec::new();
    let mut add = |source: &str, account: &Option<String>, id: &String, lead| {
        let lead = (ctx.scope(source, account.as_deref()), id.clone(), lead);
        if !leads.contains(&lead) {
            leads.push(lead);
        }
    };
    for entry in &timeline.objects {
        let mut add = |id: &String, lead| add(&entry.source, &entry.account, id, lead);
        match &entry.object {
            LedgerObject::Order(it) => match &it.subscription {
                Some(id) => add(id, Lead::Subscription),
                None => add(&it.id, Lead::Order),
            },
            LedgerObject::Subscription(it) => add(&it.id, Lead::Subscription),
            LedgerObject::Access(it) => it.subscriptions.iter().for_each(|id| add(id, Lead::Subscription)),
            LedgerObject::Invoice(it) => {
                if it.subscription.is_none() || sought == Sought::Id && timeline.linked.contains(&it.id) {
                    add(&it.id, Lead::Invoice);
                }
                it.subscription.iter().for_each(|id| add(id, Lead::Subscription));
            }
            _ => {}
        }
    }
    for entry in timeline.entries.iter().rev() {
        if let Subject::Event(event) = &entry.subject
            && let Some(id) = &event.object
            && PAYMENT_EVENTS.contains(&event.kind.as_str())
            && event.withheld.is_none()
        {
            add(&event.source, &event.account, id, Lead::Payment { customer: event.customer.clone() });
        }
    }
    leads
}

/// What the ledger is asked about a lead.
struct Question {
    scope: Scope,
    id: String,
    lead: Lead,
    /// What the search found in that scope.
    objects: Vec<LedgerObject>,
    now: Timestamp,
}

impl Question {
    /// The purchase, unless the lead turns out to be part of another one.
    fn answer(&self, ledger: &Ledger, rules: &Rules) -> Result<Option<Purchase>, Missing> {
        let access = |id: Option<&String>| id.map_or(Ok(None), |id| ledger.access(id));
        let mut id = self.id.clone();
        let mut user_access = None;
        let mut holds_fact = false;
        let (owner, what) = match &self.lead {
            Lead::Order | Lead::Payment { .. } => {
                let Some(payment) = ledger.payment_details(&id, rules)? else { return Ok(None) };
                id = payment.id.clone();
                match (ledger.order(&id)?, &self.lead) {
                    (Some(it), _) if it.subscription.is_none() => {
                        user_access = access(payment.user.as_ref().filter(|_| !payment.terms.is_empty()))?;
                        holds_fact = payment.holds_fact;
                        (
                            Owner::of(&it.customer, &it.email, &it.reference, &payment.user),
                            What::Order(it.into(), payment),
                        )
                    }
                    (None, Lead::Payment { customer }) if payment.invoice.is_none() => {
                        (Owner::of(customer, &None, &None, &payment.user), What::Payment(payment))
                    }
                    _ => return Ok(None),
                }
            }
            Lead::Invoice => {
                let details = ledger.invoice_details(&id)?;
                let Some(invoice) = ledger.invoice(&id)?.filter(|_| details.order.is_none()) else { return Ok(None) };
                holds_fact = details.holds_fact;
                (owner_of_invoice(&invoice), What::Invoice(invoice.into()))
            }
            Lead::Subscription => {
                let (signup, invoices) = self.signup_and_invoices();
                let subscription = ledger.subscription(&id)?;
                let of_signup = signup.map(|it| Owner::of(&it.customer, &it.email, &None, &it.reference));
                let told: Vec<_> = of_signup.into_iter().chain(invoices.iter().map(owner_of_invoice)).collect();
                let email = invoices.iter().find_map(|it| it.email.clone()).or_else(|| signup?.email.clone());
                let owner = match &subscription {
                    Some(it) => Owner::of(&Some(it.customer.clone()), &email, &None, &it.reference),
                    None => {
                        let customer = told.iter().find_map(|it| it.customer.clone());
                        Owner::of(&customer, &email, &None, &told.iter().find_map(|it| it.user.clone()))
                    }
                };
                user_access = access(subscription.as_ref().and_then(|it| it.reference.as_ref()))?;
                let it = Subscribed {
                    customer_access: access(subscription.as_ref().map(|it| &it.customer))?,
                    state: subscription.zip(ledger.subscription_details(&id, rules, self.now)?),
                    signup: signup.map(|order| order.id.clone()),
                    is_signup_pending: signup.is_some_and(|order| order.status == OrderStatus::Pending),
                    invoices,
                };
                if let Some(invoice) = it.last_paid() {
                    holds_fact = ledger.invoice_details(&invoice.id)?.holds_fact;
                }
                (owner, What::Subscription(it.into()))
            }
        };
        let parts = self.objects.iter().filter(|object| part_id(object, &id).is_some()).cloned().collect();
        Ok(Some(Purchase {
            scope: self.scope.clone(),
            id,
            what,
            owner,
            user_access,
            holds_fact,
            relevance: Relevance::Nearby,
            parts,
            messages: Vec::new(),
            completed_unpaid: None,
        }))
    }

    fn signup_and_invoices(&self) -> (Option<&Order>, Vec<Invoice>) {
        let mut signup = None;
        let mut invoices = Vec::new();
        for object in &self.objects {
            match object {
                LedgerObject::Order(it) if it.subscription.as_ref() == Some(&self.id) => signup = Some(&**it),
                LedgerObject::Invoice(it) if it.subscription.as_ref() == Some(&self.id) => invoices.push(it.clone()),
                _ => {}
            }
        }
        invoices.sort_by_key(|invoice| Reverse(invoice.period_start));
        (signup, invoices)
    }
}

fn owner_of_invoice(it: &Invoice) -> Owner {
    Owner::of(&it.customer, &it.email, &it.reference, if it.subscription.is_some() { &it.reference } else { &None })
}

/// The ids of the objects whose events and facts bear on a purchase.
fn object_ids(purchase: &Purchase, timeline: &Timeline) -> Vec<String> {
    let mut ids = vec![purchase.id.clone()];
    if let What::Order(order, _) = &purchase.what {
        ids.extend(order.session.clone());
    } else if let What::Subscription(it) = &purchase.what {
        let unfinished = timeline.entries.iter().filter(|entry| is_unfinished(entry));
        let unfinished: HashSet<_> = unfinished.filter_map(|entry| entry.subject.object()).collect();
        let invoices = it.invoices.iter().filter(|invoice| unfinished.contains(invoice.id.as_str()));
        ids.extend(it.last_paid().into_iter().chain(invoices).map(|invoice| invoice.id.clone()));
        ids.extend(it.signup.iter().chain(&purchase.owner.customer).cloned());
    }
    ids.extend(purchase.user_access.as_ref().and_then(|access| access.reference.as_deref()).map(user_object));
    ids.extend(purchase.parts.iter().filter_map(|part| part_id(part, &purchase.id)).cloned());
    ids
}

/// The id of a refund, a dispute or an allowance, if it is the purchase's.
fn part_id<'a>(object: &'a LedgerObject, purchase: &str) -> Option<&'a String> {
    let (id, owners) = match object {
        LedgerObject::Refund(Refund { id, order, invoice, subscription, .. })
        | LedgerObject::Dispute(Dispute { id, order, invoice, subscription, .. }) => {
            (id, [order, invoice, subscription])
        }
        LedgerObject::Allowance(it) => (&it.id, [&it.order, &None, &it.subscription]),
        _ => return None,
    };
    owners.into_iter().flatten().any(|owner| owner == purchase).then_some(id)
}

/// Only its body tells whether a `checkout.session.completed` said that the order was paid.
async fn completed_unpaid(purchase: &Purchase, ctx: &PageContext) -> Option<bool> {
    let What::Order(order, _) = &purchase.what else { return None };
    let completed = purchase.told("checkout.session.completed", order.session.as_ref()?).pop()?;
    let body = ctx.engine.event_body(Some(&purchase.scope.source), completed.entry.subject.id()).await.ok()??;
    Some(serde_json::from_slice::<Value>(&body).ok()?["data"]["object"]["payment_status"] == "unpaid")
}
