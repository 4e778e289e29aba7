//! Subscriptions, and what each one grants.

mod signup;
mod terms;
mod user;

use std::{collections::BTreeSet, sync::Arc};

pub(in crate::ledger) use self::{
    signup::Signup,
    terms::Terms,
    user::{ANY_KEY, Claim, SignupAge, await_reference, has_same_user, key_hashes, reference_of, stop_awaiting},
};
use super::{
    credits,
    holding::Holding,
    invoice, notice, perks,
    standing::{Billing, Level, Note},
};
use crate::{
    fact::{self, AccessChanged, Metadata, SubscriptionItem, SubscriptionStatus as Status},
    json::Json,
    ledger::{
        context::PlanProblem,
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        hold::Hold,
        key::{self, Key, Kind, Missing},
        merge::{Merge, Observed},
        plans::{Plan, Plans},
        position::Position,
        reads::{Read, Target},
        row::{Listing, Record, Row},
        rules::Rules,
        stored::{lower, raise, time},
        timeline::{Carried, Paged, Sighting, Snapshot, Timeline},
    },
};

stored! {
    #[derive(Eq, PartialOrd, Ord)]
    struct Item {
        pub price as "p": Option<String>,
        pub product as "d": Option<String>,
        pub lookup_key as "k": Option<String>,
        pub quantity as "q": Option<i64>,
        pub period_end as "e": Option<i64>,
    }
}

stored! {
    struct SubscriptionState {
        pub status as "s": Status,
        items as "i": Vec<Item>,
        is_cut as "c": bool,
        /// The list is missing, which raises no doubt but removes nothing.
        lacks_items as "o": bool,
        /// Only where there is no item to hold it.
        period_end as "p": Option<i64>,
        pub ends_at as "e": Option<i64>,
        pub latest_invoice as "l": Option<String>,
        /// The latest start of its items' periods.
        pub period_start as "b": Option<i64>,
        pub trial_end as "t": Option<i64>,
        /// What `pause_collection` does with its invoices.
        pause as "z": Option<String>,
        pub cancel_reason as "x": Option<String>,
        /// The reference that the metadata held when it was removed.
        pub kept_reference as "r": Option<String>,
        pub metadata as "m": Metadata,
    }
}

impl SubscriptionState {
    pub fn has_ended(&self) -> bool {
        matches!(self.status, Status::Canceled | Status::IncompleteExpired)
    }

    pub fn voids_invoices(&self) -> bool {
        self.pause.as_deref() == Some("void")
    }

    /// Carried items are left out, since their periods may be long over.
    pub fn period_end(&self) -> Option<i64> {
        self.items.iter().filter_map(|item| item.period_end).min().or(self.period_end)
    }
}

impl Snapshot for SubscriptionState {
    fn favour(&self) -> impl Ord {
        let quantity = self.items.iter().map(|item| i128::from(item.quantity.unwrap_or(1))).sum::<i128>();
        let in_good_standing = matches!(self.status, Status::Active | Status::Trialing);
        (
            in_good_standing,
            self.status == Status::PastDue,
            !self.voids_invoices(),
            self.ends_at.unwrap_or(i64::MAX),
            quantity,
        )
    }

    fn is_cut(&self) -> bool {
        self.is_cut
    }

    fn metadata(&mut self) -> Option<(&mut Metadata, &mut Option<String>)> {
        Some((&mut self.metadata, &mut self.kept_reference))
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

pub(super) fn parse_state(object: Fields, implied: Option<&'static str>) -> Option<SubscriptionState> {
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
    let mut period_start = object.integer("current_period_start");
    let items =
        items.into_iter().flatten().inspect(|it| period_start = period_start.max(it.integer("current_period_start")));
    let items: Vec<_> = items.map(item).collect();
    let period_end = items.iter().filter_map(|item| item.period_end).min().or(shared_period_end);
    let scheduled_end =
        object.integer("cancel_at").or(object.is_true("cancel_at_period_end").then_some(period_end).flatten());
    Some(SubscriptionState {
        status,
        period_end: period_end.filter(|_| items.is_empty()),
        items,
        is_cut,
        lacks_items,
        ends_at: object.integer("ended_at").or(scheduled_end),
        latest_invoice: object.id("latest_invoice"),
        period_start,
        trial_end: object.integer("trial_end"),
        pause: object.text("pause_collection.behavior"),
        cancel_reason: object.text("cancellation_details.reason"),
        kept_reference: None,
        metadata: object.metadata("metadata"),
    })
}

pub(super) fn keys(id: &str, customer: Option<&String>) -> impl Iterator<Item = Key> {
    key::keys(Kind::Customer, [customer]).chain([Key::new(Kind::Subscription, id)])
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenSubscription {
    id: String,
    /// If it is missing, the state counts once another event names the customer.
    customer: Option<String>,
    created: i64,
    metadata_keys: Vec<u32>,
    /// The invoice of a change that is or was pending on its payment.
    pending_invoice: Option<String>,
    /// The second of the event that says that the trial will end.
    noticed_at: Option<i64>,
    terms: Terms,
    sighting: Sighting<SubscriptionState>,
}

impl SeenSubscription {
    pub fn parse(payload: &Payload) -> Option<SeenSubscription> {
        let Payload { object, moment, .. } = payload;
        let id = object.required("id", Fields::id)?;
        let customer = object.customer().or_else(|| object.required("customer", Fields::id));
        let state = parse_state(*object, (moment.action == "deleted").then_some("canceled"))?;
        if let Status::Other(_) = state.status {
            object.unknown::<()>("status");
        }
        let rank = moment.rank(state.has_ended().into(), (state.status != Status::Incomplete).into());
        let before = payload.before(|before| {
            let mut state = parse_state(before, None)?;
            // A subscription with one item repeats its quantity, and a change may name only that.
            if let ([item], Some(quantity)) = (state.items.as_mut_slice(), payload.previous.get("quantity").integer()) {
                item.quantity = Some(quantity);
            }
            Some(state)
        });
        let created = object.integer("created").unwrap_or(0);
        let metadata_keys = key_hashes(&state.metadata).collect();
        let pending_invoice =
            if object.object("pending_update").is_some() || moment.action.starts_with("pending_update") {
                state.latest_invoice.clone()
            } else if let Json::Object(_) = payload.previous.get("pending_update") {
                before.as_ref().and_then(|before| before.latest_invoice.clone())
            } else {
                None
            };
        Some(SeenSubscription {
            id,
            customer,
            created,
            metadata_keys,
            pending_invoice,
            noticed_at: payload.noticed_at,
            terms: Terms::parse(payload, &state, before.as_ref()),
            sighting: Sighting::new(rank, state, before, payload),
        })
    }
}

impl Observed for SeenSubscription {
    fn keys(&self) -> Vec<Key> {
        let invoice = key::keys(Kind::Invoice, [self.pending_invoice.as_ref()]);
        let notice = key::keys(Kind::Notice, [self.noticed_at.map(|_| &self.id)]);
        keys(&self.id, self.customer.as_ref()).chain(invoice).chain(notice).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        let Sighting { rank, state, .. } = &self.sighting;
        if let Some(invoice) = &self.pending_invoice {
            invoice::note_pending_update(merge, invoice)?;
        }
        if merge.reread_always && merge.can_read && !rank.is_read() {
            merge.ask(Read::subscription(&self.id).map(|read| Read { noticed_at: self.noticed_at, ..read }));
            // No reply can contradict an end, so that need not wait for one.
            if !state.has_ended() {
                return Ok(());
            }
        }
        if let Some(second) = self.noticed_at {
            notice::note_trial(merge, &self.id, second, &self.sighting)?;
        }
        let subscription = merge.record::<Subscription>(&self.id)?;
        raise(&mut subscription.customer, &self.customer);
        raise(&mut subscription.began_at, &self.created);
        subscription.has_started |= !matches!(state.status, Status::Incomplete | Status::IncompleteExpired);
        let is_live = state.status != Status::Incomplete && !state.has_ended();
        let age = is_live.then(|| rank.second().cmp(&subscription.live_since.unwrap_or(i64::MAX)));
        subscription.terms.merge(&self.terms, age);
        if state.status == Status::Incomplete {
            raise(&mut subscription.incomplete_at, &Some(rank.second()));
        } else if is_live {
            lower(&mut subscription.live_since, Some(rank.second()));
        }
        raise(&mut subscription.billing.began_at, &self.created);
        subscription.billing.observe(rank.second(), state);
        if let Some(before) = &self.sighting.before {
            subscription.billing.note_pause(before);
        }
        subscription.note_keys(self.metadata_keys.iter().copied());
        subscription.carried.observe(&subscription.timeline, &self.sighting);
        if let Some(customer) = subscription.customer.clone() {
            merge.shows::<AccessChanged>(Kind::Customer, &customer);
        }
        merge.shown.second = Some(rank.second());
        merge.observe(Target::Subscription, &self.id, |it: &mut Subscription| &mut it.timeline, &self.sighting)
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }

    fn customer(&self) -> Option<&str> {
        self.customer.as_deref()
    }

    fn scrubbed(&self, rules: &Rules) -> Option<Arc<dyn Observed>> {
        let mut seen = self.clone();
        seen.sighting.scrub(&rules.access_reference_keys);
        Some(Arc::new(seen))
    }
}

/// Notes the customer that a subscription's invoice names. A fact that waits hears of the subscription through them.
pub(super) fn note_customer(merge: &mut Merge, id: &str, customer: &Option<String>) -> Result<(), Missing> {
    if merge.rows.get::<Subscription>(id)?.and_then(|row| row.record.customer.as_ref()) < customer.as_ref() {
        merge.record::<Subscription>(id)?.customer.clone_from(customer);
    }
    Ok(())
}

/// Notes the state of a subscription's invoice that is past being a draft.
pub(super) fn note_invoice(merge: &mut Merge, id: &str, invoice: &str, note: Note) -> Result<(), Missing> {
    // Most of an invoice's events repeat this, and then deriving the subscription and its customer is spared.
    if !merge.rows.get::<Subscription>(id)?.is_some_and(|row| row.record.billing.has_note(invoice, &note)) {
        merge.record::<Subscription>(id)?.billing.add_note(invoice, note);
    }
    Ok(())
}

stored! {
    struct Subscription {
        pub customer as "c": Option<String>,
        pub timeline as "t": Timeline<SubscriptionState>,
        carried as "k": Carried<Item>,
        pub signup as "g": Signup,
        began_at as "n": i64,
        /// Whether it was ever more than a try at signing up. One that wasn't takes no customer from one that was.
        pub has_started as "b": bool,
        /// The [hashes](key_hashes) of all the keys that its metadata and its signup's ever had.
        metadata_keys as "h": BTreeSet<u32>,
        /// The last second in which it was seen `incomplete`.
        pub incomplete_at as "ia": Option<i64>,
        /// The first second in which it was seen past that, and not ended.
        pub live_since as "ls": Option<i64>,
        pub billing as "bi": Billing,
        pub terms as "te": Terms,
    }
}

stored! {
    struct SubscriptionDerived {
        pub reference as "r": Option<String>,
        /// Whether a fact has waited for its reference in vain.
        was_awaited as "a": bool,
        /// When time alone will change what it grants.
        changes_at as "c": Option<i64>,
        /// The end of the last voided period whose pause has been looked for.
        checked_void as "v": Option<i64>,
    }
}

impl Item {
    pub fn plan<'a>(&self, plans: &'a Plans) -> Option<&'a Plan> {
        plans.of(self.price.as_deref(), self.lookup_key.as_deref(), self.product.as_deref())
    }
}

impl Subscription {
    pub fn has_ended(&self) -> bool {
        self.timeline.newest().is_some_and(SubscriptionState::has_ended)
    }

    fn holding_in(&self, state: &SubscriptionState, rules: &Rules, now: i64) -> Holding {
        let standing = self.billing.standing(state, self.timeline.second(), rules, now);
        let reference = self.reference_in(Some(state), rules).cloned();
        let bare = Holding { reference, level: standing.level, ..Holding::default() };
        if standing.level == Level::Inactive {
            return bare;
        }
        let mut items: Vec<_> = self
            .carried
            .complete(state)
            .map(|item| Item { period_end: None, ..self.terms.with_former_lookup_key(item) })
            .collect();
        items.sort_unstable();
        if !standing.grants {
            return Holding { items, ..bare };
        }
        let goes_on = |at: &i64| standing.level != Level::Paused && state.ends_at.is_none_or(|end| end > *at);
        Holding {
            grants: true,
            items,
            ends_at: state.ends_at,
            trial_ends_at: state.trial_end.filter(|_| state.status == Status::Trialing),
            renews_at: state.period_end().filter(goes_on),
            uncertain: standing.uncertain || state.is_cut,
            ..bare
        }
    }

    /// `None` until its state is known. Access is in doubt only if the states that may be the newest differ in what
    /// they grant, or to whom.
    pub fn holding(&self, rules: &Rules, now: i64) -> Option<Holding> {
        let mut outcomes = self.timeline.candidates().into_iter().map(|state| self.holding_in(state, rules, now));
        let best = outcomes.next()?;
        let is_contested = outcomes.any(|other| !other.gives_the_same(&best));
        Some(Holding { uncertain: best.uncertain || is_contested, ..best })
    }
}

/// A voided period grants nothing if a pause voided it, and is a gift otherwise. A pause that is over shows only in
/// events, so this gives those time to come, and then asks Stripe for them.
fn look_for_pause(id: &str, row: &mut Row<Subscription>, cx: &mut Derive) {
    let state = row.record.timeline.newest().filter(|state| cx.can_read() && !state.has_ended());
    let end = state.and_then(|state| row.record.billing.unexplained_void(state)).filter(|end| cx.now() < *end);
    if end.is_some() && end != row.derived.checked_void && cx.wait("pause", cx.rules.session_wait).is_some() {
        row.derived.checked_void = end;
        cx.ask_for(Hold::reading(Target::UpdatesOf, id));
    }
}

impl Record for Subscription {
    const KIND: Kind = Kind::Subscription;

    type Derived = SubscriptionDerived;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.record.customer.as_deref()
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        row.record.customer.as_ref()?;
        Some(Listing::new(row.record.timeline.newest()?.status.as_str(), None))
    }

    fn changes_at(row: &Row<Self>) -> Option<i64> {
        row.derived.changes_at
    }

    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        vec![(Target::Subscription, &mut self.timeline.reread_at)]
    }

    fn scrub(&mut self, rules: &Rules) {
        self.timeline.remove_metadata(&rules.access_reference_keys);
        self.signup.scrub(rules);
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        let kept = row.record.timeline.kept_references().chain(row.record.signup.references());
        kept.chain([&mut row.derived.reference]).collect()
    }
}

impl Object for Subscription {
    type View = fact::Subscription;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let Subscription { customer, timeline, billing, .. } = &row.record;
        let standing = |state| billing.standing(state, timeline.second(), cx.rules, cx.now());
        row.derived.changes_at = timeline.candidates().into_iter().filter_map(|state| standing(state).changes_at).min();
        row.derived.reference = row.record.reference(cx.rules).cloned();
        cx.rows.touch(key::keys(Kind::Customer, [customer.as_ref()]));
        look_for_pause(id, row, cx);
        if !cx.rules.plans.is_empty()
            && let Some(holding) = row.record.holding(cx.rules, cx.now())
            && let Some(item) = perks::unknown_price(&holding, &cx.rules.plans)
        {
            let price = item.price.clone().unwrap_or_default();
            cx.report(PlanProblem::UnknownPrice { subscription: id.to_owned(), price });
        }
        credits::follow_subscription(id, &row.record, cx)
    }

    fn view(id: &str, row: &Row<Self>, rows: &Draft) -> Result<Option<fact::Subscription>, Missing> {
        let Subscription { customer, timeline, carried, .. } = &row.record;
        let item = |item: &Item| {
            let Item { price, product, lookup_key, quantity, period_end } = item.clone();
            SubscriptionItem { price, product, lookup_key, quantity, period_end: time(period_end) }
        };
        let reference = reference_of(rows, id, customer.as_ref(), None)?.cloned();
        Ok(customer.clone().zip(timeline.newest()).map(|(customer, state)| fact::Subscription {
            id: id.to_owned(),
            customer,
            reference,
            status: state.status.clone(),
            items: carried.complete(state).map(item).collect(),
            period_end: time(state.period_end()),
            ends_at: time(state.ends_at),
            trial_ends_at: time(state.trial_end),
            paused: !state.has_ended() && (state.pause.is_some() || state.status == Status::Paused),
            cancel_reason: state.cancel_reason.clone(),
            metadata: state.metadata.clone(),
            uncertain: timeline.is_uncertain(),
        }))
    }
}
