//! From any id, reference or e-mail address to all that happened around it.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Access, DeliveryHistory, Dispute, Event, FactRecord, Invoice, Order, Refund, RequestError, Subscription, compute,
    events, facts,
};
use crate::{
    Engine, StoreError,
    store::{
        MessageKey, driver,
        query::{deliveries, messages, search},
    },
};

/// More than a person reads. The lists reach the rest.
const MAX_ENTRIES: usize = 200;
/// Bounds the links that are followed.
const MAX_TERMS: usize = 100;
/// The longest chain is from a fact through its refund, order and session to their subscription.
const MAX_STEPS: usize = 5;
/// Enough to show each attempt of a delivery that died with the default settings.
const ATTEMPTS_SHOWN: usize = 10;

/// What a search found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Timeline {
    /// What the ledger says now, with the objects nearest to the search first.
    pub objects: Vec<LedgerEntry>,
    /// The events and facts, oldest first.
    pub entries: Vec<TimelineEntry>,
    /// Whether there may be more events and facts, which are older or less closely linked.
    pub truncated: bool,
}

/// An object, and whose ledger has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LedgerEntry {
    /// The name of the source.
    pub source: String,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// The object.
    pub object: LedgerObject,
}

/// Any of the ledger's objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LedgerObject {
    /// An order.
    Order(Box<Order>),
    /// A subscription.
    Subscription(Subscription),
    /// A customer's or a reference's access.
    Access(Access),
    /// An invoice.
    Invoice(Invoice),
    /// A refund.
    Refund(Refund),
    /// A dispute.
    Dispute(Dispute),
}

/// An event or a fact, and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TimelineEntry {
    /// When it was stored or recorded.
    pub at: Timestamp,
    /// The event or the fact.
    pub subject: Subject,
    /// Its deliveries, each with its latest ten attempts.
    pub deliveries: Vec<DeliveryHistory>,
}

/// An event or a fact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// An event.
    Event(Event),
    /// A fact. These are the ledger's changes.
    Fact(FactRecord),
}

impl Engine {
    /// Finds a Stripe id, a fact's id, a reference or an e-mail address, in one source or in all.
    ///
    /// It follows the links between session, PaymentIntent, charge, refund, dispute, invoice and subscription, and then
    /// adds the latest of what else their customers did.
    pub async fn search(&self, source: Option<&str>, text: &str) -> Result<Timeline, RequestError> {
        let text = text.trim();
        if text.is_empty() {
            return Err(RequestError::Invalid("give an id, a reference or an e-mail address to search for".to_owned()));
        }
        let mut trail = Trail { source: source.map(str::to_owned), ..Trail::default() };
        trail.follow([Some(text), Some(text.to_lowercase().as_str()).filter(|_| text.contains('@'))], None);
        for _ in 0..MAX_STEPS {
            let terms = std::mem::take(&mut trail.links);
            self.step(&mut trail, terms).await?;
        }
        // A customer's history can be long, so it comes last and crowds nothing out.
        let customers = std::mem::take(&mut trail.customers);
        let signups = self.signups(&trail, customers.clone()).await?;
        self.step(&mut trail, signups).await?;
        self.step(&mut trail, customers).await?;
        Ok(self.timeline(trail).await?)
    }

    /// The sessions that started the subscriptions on the trail. Only their customers' orders lead to them.
    async fn signups(&self, trail: &Trail, customers: Vec<String>) -> Result<Vec<String>, StoreError> {
        let read =
            self.inner.store.transact(driver::Access::Read, async move |tx| search::objects(&tx, &customers).await);
        let sessions = read.await?.into_iter().filter_map(|entry| match entry.object {
            LedgerObject::Order(order) if trail.seen.contains(order.subscription.as_ref()?) => order.session,
            _ => None,
        });
        Ok(sessions.collect())
    }

    /// Adds what `terms` lead to.
    async fn step(&self, trail: &mut Trail, terms: Vec<String>) -> Result<(), StoreError> {
        if terms.is_empty() {
            return Ok(());
        }
        let known: HashSet<MessageKey> = trail.subjects.keys().copied().collect();
        let read = self.inner.store.transact(driver::Access::Read, async move |tx| {
            let mut keys = search::messages(&tx, &terms, MAX_ENTRIES + 1).await?;
            keys.retain(|key| !known.contains(key));
            let (events, facts, truncated) = newest(keys, MAX_ENTRIES - known.len());
            let (events, facts) = (messages::events(&tx, &events).await?, messages::facts(&tx, &facts).await?);
            Ok((events, facts, truncated, search::objects(&tx, &terms).await?))
        });
        let ((events, facts, truncated, objects), settings) = (read.await?, self.settings());
        let described = compute(move || {
            let events: Vec<_> = events.into_iter().map(|event| events::describe(event, &settings.rules)).collect();
            let facts = facts.into_iter().map(|fact| Ok((fact.key, facts::describe(fact)?)));
            facts.collect::<Result<Vec<_>, StoreError>>().map(|facts| (events, facts))
        });
        let (events, facts) = described.await??;
        trail.truncated |= truncated;
        objects.into_iter().for_each(|entry| trail.add_object(entry));
        events.into_iter().for_each(|(event, terms)| trail.add_event(event, &terms));
        facts.into_iter().for_each(|(key, fact)| trail.add_fact(key, fact));
        Ok(())
    }

    async fn timeline(&self, Trail { subjects, objects, truncated, .. }: Trail) -> Result<Timeline, StoreError> {
        let keys: Vec<MessageKey> = subjects.keys().copied().collect();
        let read = self.inner.store.transact(driver::Access::Read, async move |tx| {
            let ids = deliveries::of_messages(&tx, &keys).await?;
            Ok((deliveries::load(&tx, &ids.concat(), ATTEMPTS_SHOWN).await?, ids))
        });
        let (loaded, ids) = read.await?;
        let (mut loaded, mut entries) = (loaded.into_iter(), Vec::new());
        for ((key, subject), ids) in subjects.into_iter().zip(ids) {
            let at = match &subject {
                Subject::Event(event) => event.received_at,
                Subject::Fact(fact) => fact.timestamp,
            };
            entries.push((key, TimelineEntry { at, subject, deliveries: loaded.by_ref().take(ids.len()).collect() }));
        }
        entries.sort_by_key(|(key, entry)| (entry.at, key.is_fact(), key.0.abs()));
        Ok(Timeline { objects, entries: entries.into_iter().map(|(_, entry)| entry).collect(), truncated })
    }
}

/// The seqs of the newest events and facts that share `room` fairly, and whether any were left out.
fn newest(mut keys: Vec<MessageKey>, room: usize) -> (Vec<i64>, Vec<i64>, bool) {
    keys.sort_unstable();
    keys.dedup();
    let (facts, events) = keys.split_at(keys.partition_point(|key| key.is_fact()));
    let for_facts = facts.len().min((room / 2).max(room.saturating_sub(events.len())));
    let events = events.iter().rev().take(room - for_facts).map(|key| key.0);
    (events.collect(), facts[..for_facts].iter().map(|key| -key.0).collect(), keys.len() > room)
}

/// A search under way.
#[derive(Default)]
struct Trail {
    source: Option<String>,
    subjects: BTreeMap<MessageKey, Subject>,
    objects: Vec<LedgerEntry>,
    truncated: bool,
    /// The terms for the next step, and those for the last.
    links: Vec<String>,
    customers: Vec<String>,
    seen: HashSet<String>,
}

impl Trail {
    fn follow<'a>(&mut self, links: impl IntoIterator<Item = Option<&'a str>>, customer: Option<&'a str>) {
        let terms = customer.map(|id| (id, true)).into_iter().chain(links.into_iter().flatten().map(|id| (id, false)));
        for (term, is_customer) in terms {
            if self.seen.len() >= MAX_TERMS {
                self.truncated |= !self.seen.contains(term);
            } else if self.seen.insert(term.to_owned()) {
                if is_customer { &mut self.customers } else { &mut self.links }.push(term.to_owned());
            }
        }
    }

    fn covers(&self, source: &str) -> bool {
        self.source.as_ref().is_none_or(|wanted| wanted == source)
    }

    fn add_event(&mut self, event: Event, terms: &[String]) {
        if self.covers(&event.source) {
            // Its other terms are references and e-mail addresses, which may lead to other people.
            let payment = terms.iter().map(String::as_str).find(|term| term.starts_with("pi_"));
            self.follow([event.object.as_deref(), payment], event.customer.as_deref());
            self.subjects.insert(MessageKey::event(event.seq), Subject::Event(event));
        }
    }

    fn add_fact(&mut self, key: MessageKey, fact: FactRecord) {
        if self.covers(&fact.source) {
            self.follow(
                [Some(fact.object.as_str()), fact.data["payment_intent"].as_str()],
                fact.data["customer"].as_str(),
            );
            self.subjects.insert(key, Subject::Fact(fact));
        }
    }

    fn add_object(&mut self, entry: LedgerEntry) {
        if !self.covers(&entry.source) || self.objects.contains(&entry) {
            return;
        }
        match &entry.object {
            LedgerObject::Order(it) => {
                self.follow(
                    [&it.session, &it.payment_intent, &it.subscription].map(Option::as_deref),
                    it.customer.as_deref(),
                );
            }
            LedgerObject::Subscription(it) => self.follow([], Some(&it.customer)),
            LedgerObject::Access(it) => self.follow([], Some(&it.customer)),
            LedgerObject::Invoice(it) => self.follow([it.subscription.as_deref()], it.customer.as_deref()),
            LedgerObject::Refund(Refund { charge, payment_intent, customer, .. })
            | LedgerObject::Dispute(Dispute { charge, payment_intent, customer, .. }) => {
                self.follow([charge.as_deref(), payment_intent.as_deref()], customer.as_deref());
            }
        }
        self.objects.push(entry);
    }
}
