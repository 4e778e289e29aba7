//! Subscriptions, and what each one grants.

use std::collections::BTreeMap;

use super::{
    Key, Kind, Listing, Missing, PastDue, Position, Rules,
    customer::{self, Claim, Grant},
    fields::{self, Fields, Source},
    invoice,
    observation::{self, Seen},
    reads::Target,
    rows::Content,
    stored::{raise, time},
    timeline::{Carried, Paged, Sighting, Snapshot, Timeline},
    turn::Turn,
};
use crate::fact::{Metadata, Subscription, SubscriptionItem, SubscriptionStatus as Status};

/// How many invoices of one second are told apart. A second one is already rare.
const MAX_NEWEST_INVOICES: usize = 8;

stored! {
    #[derive(Eq, PartialOrd, Ord)]
    struct Item {
        price as "p": Option<String>,
        product as "d": Option<String>,
        lookup_key as "k": Option<String>,
        quantity as "q": Option<i64>,
        period_end as "e": Option<i64>,
    }
}

stored! {
    struct SubscriptionState {
        status as "s": Status,
        items as "i": Vec<Item>,
        is_cut as "c": bool,
        /// The list is missing, which raises no doubt but removes nothing.
        lacks_items as "o": bool,
        /// Only where there is no item to hold it.
        period_end as "p": Option<i64>,
        ends_at as "e": Option<i64>,
        latest_invoice as "l": Option<String>,
        pub reference as "r": Option<String>,
        pub metadata as "m": Metadata,
    }
}

impl SubscriptionState {
    /// Carried items are left out, since their periods may be long over.
    fn period_end(&self) -> Option<i64> {
        self.items.iter().filter_map(|item| item.period_end).min().or(self.period_end)
    }
}

impl Snapshot for SubscriptionState {
    fn favour(&self) -> impl Ord {
        let quantity = self.items.iter().map(|item| i128::from(item.quantity.unwrap_or(1))).sum::<i128>();
        let in_good_standing = matches!(self.status, Status::Active | Status::Trialing);
        (in_good_standing, self.status == Status::PastDue, self.ends_at.unwrap_or(i64::MAX), quantity)
    }

    fn is_cut(&self) -> bool {
        self.is_cut
    }
}

impl Paged for SubscriptionState {
    type Entry = Item;

    fn entries(&self) -> &[Item] {
        &self.items
    }

    fn is_partial(&self) -> bool {
        self.is_cut || self.lacks_items
    }

    /// A subscription has each price at most once.
    fn identity(item: &Item) -> Option<&str> {
        item.price.as_deref()
    }
}

fn parse_state(object: Fields, implied: Option<&'static str>, rules: &Rules) -> Option<SubscriptionState> {
    let status = object.word_or("status", implied)?.into();
    // Before basil the period is the subscription's, and since then each item's.
    let shared_period_end = object.integer("current_period_end");
    let item = |item: Fields| Item {
        price: item.id("price").or_else(|| item.id("plan")),
        product: item.id("price.product").or_else(|| item.id("plan.product")),
        lookup_key: item.text("price.lookup_key"),
        quantity: item.integer("quantity"),
        period_end: item.integer("current_period_end").or(shared_period_end),
    };
    let items = object.required("items.data", |object, _| object.list("items.data"));
    let lacks_items = object.lacks("items.data");
    let is_cut = (items.is_none() && !lacks_items) || object.is_true("items.has_more");
    let items: Vec<_> = items.into_iter().flatten().map(item).collect();
    let period_end = items.iter().filter_map(|item| item.period_end).min().or(shared_period_end);
    let scheduled_end =
        object.integer("cancel_at").or(object.is_true("cancel_at_period_end").then_some(period_end).flatten());
    let metadata = object.metadata("metadata");
    Some(SubscriptionState {
        status,
        period_end: period_end.filter(|_| items.is_empty()),
        items,
        is_cut,
        lacks_items,
        ends_at: object.integer("ended_at").or(scheduled_end),
        latest_invoice: object.id("latest_invoice"),
        reference: fields::reference(&metadata, &rules.access_reference_keys),
        metadata,
    })
}

stored! {
    /// What the Checkout Session that started a subscription calls the customer.
    #[derive(Eq, PartialOrd, Ord)]
    struct Signup {
        pub created as "t": i64,
        pub client_reference as "c": Option<String>,
        pub metadata_reference as "m": Option<String>,
    }
}

impl Signup {
    pub fn references(&mut self) -> [&mut Option<String>; 2] {
        [&mut self.client_reference, &mut self.metadata_reference]
    }

    pub fn has_reference(&self) -> bool {
        self.client_reference.is_some() || self.metadata_reference.is_some()
    }
}

stored! {
    struct SubscriptionRow {
        customer as "c": Option<String>,
        timeline as "t": Timeline<SubscriptionState>,
        carried as "k": Carried<Item>,
        signup as "g": Signup,
        /// When it began, if it ever had a reference. The customer takes that of the latest to begin.
        named_since as "n": Option<i64>,
        /// Whether it was ever more than a try at signing up. One that wasn't takes no customer from one that was.
        has_started as "b": bool,
        /// The second in which its newest invoices were created.
        invoiced_at as "a": i64,
        /// Whether each of those has failed and is still open.
        invoices as "i": BTreeMap<String, bool>,
        /// Its first invoice, while the fact that it is paid waits for a reference.
        pub waiting_invoice as "w": Option<String>,
    }
}

impl Content for SubscriptionRow {
    fn references(&mut self) -> Vec<&mut Option<String>> {
        self.timeline.states_mut().map(|state| &mut state.reference).chain(self.signup.references()).collect()
    }

    fn customer(&self, _: &str) -> Option<String> {
        self.customer.clone()
    }

    fn listing(&self) -> Option<Listing> {
        self.customer.as_ref()?;
        Some(Listing::new(self.timeline.newest()?.status.as_str(), None))
    }

    fn wake_at(&self) -> Option<i64> {
        self.timeline.reread_at
    }

    fn scrub(&mut self) {
        self.timeline.states_mut().for_each(|state| state.metadata.clear());
    }
}

impl SubscriptionRow {
    pub fn view(&self, id: &str) -> Option<Subscription> {
        let state = self.timeline.newest()?;
        let item = |item: &Item| {
            let Item { price, product, lookup_key, quantity, period_end } = item.clone();
            SubscriptionItem { price, product, lookup_key, quantity, period_end: time(period_end) }
        };
        Some(Subscription {
            id: id.to_owned(),
            customer: self.customer.clone()?,
            status: state.status.clone(),
            items: self.carried.complete(state).map(item).collect(),
            period_end: time(state.period_end()),
            ends_at: time(state.ends_at),
            metadata: state.metadata.clone(),
            uncertain: self.timeline.is_uncertain(),
        })
    }

    pub fn reference(&self) -> Option<&String> {
        self.reference_in(self.timeline.newest())
    }

    fn reference_in<'a>(&'a self, state: Option<&'a SubscriptionState>) -> Option<&'a String> {
        let own = state.and_then(|state| state.reference.as_ref());
        self.signup.client_reference.as_ref().or(own).or(self.signup.metadata_reference.as_ref())
    }

    /// Notes the state of an invoice that is past being a draft.
    pub fn note_invoice(&mut self, id: &str, created: i64, is_overdue: bool) {
        if created > self.invoiced_at {
            (self.invoiced_at, self.invoices) = (created, BTreeMap::new());
        }
        // An invoice that is dated by its events has more than one date.
        if created == self.invoiced_at || self.invoices.contains_key(id) {
            self.invoices.insert(id.to_owned(), is_overdue);
        }
        if self.invoices.len() > MAX_NEWEST_INVOICES {
            self.invoices.pop_first();
        }
    }

    fn grant_in(&self, state: &SubscriptionState, past_due: PastDue) -> Grant {
        let mut uncertain = false;
        let active = match (&state.status, past_due) {
            (Status::Active | Status::Trialing | Status::PastDue, PastDue::Keep) => true,
            (Status::Active | Status::Trialing, PastDue::Suspend) => {
                match state.latest_invoice.as_ref().and_then(|id| self.invoices.get(id)) {
                    Some(is_overdue) => !is_overdue,
                    None => {
                        let overdue = self.invoices.values().filter(|is_overdue| **is_overdue).count();
                        uncertain = (1..self.invoices.len()).contains(&overdue);
                        overdue == 0 || uncertain
                    }
                }
            }
            _ => false,
        };
        if !active {
            return Grant::default();
        }
        let items = || self.carried.complete(state);
        Grant {
            active,
            prices: items().filter_map(|item| item.price.clone()).collect(),
            products: items().filter_map(|item| item.product.clone()).collect(),
            ends_at: state.ends_at,
            uncertain: uncertain || state.is_cut,
        }
    }

    /// Access is in doubt only if the states that may be the newest differ in what they grant, or to whom.
    fn grant(&self, past_due: PastDue) -> Option<Grant> {
        let candidates = self.timeline.candidates();
        let mut outcomes = candidates.into_iter().map(|it| (self.grant_in(it, past_due), self.reference_in(Some(it))));
        let best = outcomes.next()?;
        let is_contested = outcomes.any(|other| other != best);
        Some(Grant { uncertain: best.0.uncertain || is_contested, ..best.0 })
    }

    /// Writes the row and passes on what follows from it. `second` is that of the subscription's own event, if any.
    pub fn settle(mut self, turn: &mut Turn, id: &str, second: Option<i64>) -> Result<(), Missing> {
        let reference = self.reference().cloned();
        let released = self.waiting_invoice.take_if(|_| reference.is_some());
        let has_started = self.has_started;
        let claim = self.named_since.map(|since| Claim { has_started, since, subscription: id.to_owned(), reference });
        let grant = self.grant(turn.cx.rules.past_due);
        let customer = self.customer.clone();
        turn.rows.put(id, self)?;
        if let Some(customer) = customer {
            customer::update(turn, &customer, id, grant, claim, second)?;
        }
        released.map_or(Ok(()), |invoice| invoice::wake(turn, &invoice))
    }
}

pub(super) fn keys(id: &str, customer: Option<&String>) -> impl Iterator<Item = Key> {
    observation::keys(Kind::Customer, [customer]).chain([Key::new(Kind::Subscription, id)])
}

pub(super) fn sign_up(turn: &mut Turn, id: &str, customer: &Option<String>, signup: &Signup) -> Result<(), Missing> {
    let mut row: SubscriptionRow = turn.rows.get(id)?;
    raise(&mut row.customer, customer);
    raise(&mut row.signup, signup);
    raise(&mut row.named_since, &Some(signup.created));
    row.has_started = true;
    row.settle(turn, id, None)
}

pub(super) fn wake(turn: &mut Turn, id: &str) -> Result<(), Missing> {
    let mut row: SubscriptionRow = turn.rows.get(id)?;
    row.timeline.wake(turn, Target::Subscription, id);
    turn.rows.put(id, row)
}

#[derive(Clone, Debug)]
pub(super) struct SeenSubscription {
    id: String,
    /// If it is missing, the state counts once another event names the customer.
    pub customer: Option<String>,
    created: i64,
    pub sighting: Sighting<SubscriptionState>,
}

impl SeenSubscription {
    pub fn parse(source: &Source) -> Option<SeenSubscription> {
        let Source { object, moment, rules, .. } = source;
        let id = object.required("id", Fields::id)?;
        let customer = object.customer().or_else(|| object.required("customer", Fields::id));
        let state = parse_state(*object, (moment.action == "deleted").then_some("canceled"), rules)?;
        if let Status::Other(_) = state.status {
            object.unknown::<()>("status");
        }
        let has_ended = matches!(state.status, Status::Canceled | Status::IncompleteExpired);
        let rank = moment.rank(has_ended.into(), (state.status != Status::Incomplete).into());
        let before = source.before(|before| {
            let mut state = parse_state(before, None, rules)?;
            // A subscription with one item repeats its quantity, and a change may name only that.
            if let ([item], Some(quantity)) = (state.items.as_mut_slice(), source.previous.get("quantity").integer()) {
                item.quantity = Some(quantity);
            }
            Some(state)
        });
        let created = object.integer("created").unwrap_or(0);
        Some(SeenSubscription { id, customer, created, sighting: Sighting::new(rank, state, before, source) })
    }
}

impl Seen for SeenSubscription {
    fn keys(&self) -> Vec<Key> {
        keys(&self.id, self.customer.as_ref()).collect()
    }

    fn fold(&self, turn: &mut Turn) -> Result<(), Missing> {
        let rank = self.sighting.rank;
        if turn.cx.reread_always && turn.cx.can_read && !rank.is_read() {
            turn.ask(Target::Subscription, &self.id);
            // No reply can contradict an end, so that need not wait for one.
            if rank.phase() == 0 {
                return Ok(());
            }
        }
        let mut row: SubscriptionRow = turn.rows.get(&self.id)?;
        raise(&mut row.customer, &self.customer);
        row.has_started |= !matches!(self.sighting.state.status, Status::Incomplete | Status::IncompleteExpired);
        raise(&mut row.named_since, &self.sighting.state.reference.as_ref().map(|_| self.created));
        row.carried.observe(&row.timeline, &self.sighting);
        row.timeline.observe(turn, &self.sighting, Target::Subscription, &self.id);
        row.settle(turn, &self.id, Some(rank.second()))
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }
}
