//! Customers and their access: what their subscriptions grant, and which user has each part of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    credits,
    entitlements::Features,
    holding::{self, Holding, Holdings},
    perks::Perks,
    reference::{self, Ended, Share, user_object},
    sales,
    subscription::{ANY_KEY, Claim, Subscription, has_same_user},
};
use crate::{
    digest::{fingerprint, short_hash},
    fact::{Access, AccessChanged, Metadata},
    ledger::{
        credits::backing::Unbacked,
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        key::{Key, Kind, Missing, keys},
        merge::{Merge, Observed},
        position::Position,
        reads::Target,
        row::{Listing, Record, Row},
        rules::{Rules, reference},
        sharing::Proof,
        timeline::{Carried, Sighting, Snapshot, Timeline},
    },
};

/// A claim is kept only while it has a metadata key that no greater one has, so more than a few is already rare.
const MAX_CLAIMS: usize = 16;

/// Stripe allows a customer this many subscriptions that haven't ended. Each change rewrites them all.
const MAX_HOLDINGS: usize = 500;

/// How many rows that wait, and how many invoices with refunds or disputes, a customer's row names.
const MAX_FOLLOWERS: usize = 16;

stored! {
    /// The customer's own metadata.
    struct Profile {
        /// The reference that the metadata held when it was removed.
        pub kept_reference as "r": Option<String>,
        metadata as "m": Metadata,
    }
}

impl Snapshot for Profile {
    fn favour(&self) -> impl Ord {
        self.kept_reference.is_some() || !self.metadata.is_empty()
    }

    fn metadata(&mut self) -> Option<(&mut Metadata, &mut Option<String>)> {
        Some((&mut self.metadata, &mut self.kept_reference))
    }
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenCustomer {
    id: String,
    sighting: Sighting<Profile>,
}

fn parse_profile(object: Fields) -> Option<Profile> {
    Some(Profile { kept_reference: None, metadata: object.metadata("metadata") })
}

impl SeenCustomer {
    pub fn parse(payload: &Payload) -> Option<SeenCustomer> {
        let Payload { object, moment, .. } = payload;
        let rank = moment.rank((moment.action == "deleted").into(), 0);
        let sighting = Sighting::new(rank, parse_profile(*object)?, payload.before(parse_profile), payload);
        Some(SeenCustomer { id: object.required("id", Fields::id)?, sighting })
    }
}

impl Observed for SeenCustomer {
    fn keys(&self) -> Vec<Key> {
        vec![Key::new(Kind::Customer, &self.id)]
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.shows::<AccessChanged>(Kind::Customer, &self.id);
        merge.shown.second = Some(self.sighting.rank.second());
        merge.observe(Target::Customer, &self.id, |customer: &mut Customer| &mut customer.profile, &self.sighting)
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }

    fn scrubbed(&self, rules: &Rules) -> Option<Arc<dyn Observed>> {
        let mut seen = self.clone();
        seen.sighting.scrub(&rules.access_reference_keys);
        Some(Arc::new(seen))
    }
}

stored! {
    struct Customer {
        pub profile as "p": Timeline<Profile>,
        pub features as "f": Timeline<Features>,
        pub carried as "x": Carried<String>,
    }
}

/// A row that shows the reference of a customer or of one of their subscriptions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::ledger) enum Follower {
    /// An invoice that holds a fact back, and so follows every change.
    Invoice(String),
    /// The same, for a subscription's notices.
    Notice(String),
}

impl Follower {
    fn row(&self) -> (Kind, &str) {
        match self {
            Follower::Invoice(id) => (Kind::Invoice, id),
            Follower::Notice(id) => (Kind::Notice, id),
        }
    }
}

/// Sets how the row of a kind and an id follows a customer, if at all.
pub(super) fn follow(
    rows: &mut Draft,
    customer: &str,
    row: (Kind, &str),
    follower: Option<Follower>,
) -> Result<(), Missing> {
    let followers = rows.get::<Customer>(customer)?.map(|row| &row.derived.followers);
    if followers.and_then(|all| all.iter().find(|other| other.row() == row)) == follower.as_ref() {
        return Ok(());
    }
    let followers = &mut rows.get_mut::<Customer>(customer)?.derived.followers;
    followers.retain(|other| other.row() != row);
    followers.extend(follower);
    if followers.len() > MAX_FOLLOWERS {
        // One that waits is woken by its timer at the latest, unless it waits for an event.
        followers.remove(0);
    }
    Ok(())
}

/// Has an invoice derived whenever the customer's users change. If that leaves no room for the earlier ones, it gives
/// those back, and the invoice must pass each such change on to them.
pub(super) fn note_returned(rows: &mut Draft, customer: &str, invoice: &str) -> Result<Vec<String>, Missing> {
    let returned = &mut rows.get_mut::<Customer>(customer)?.derived.returned;
    let earlier = if returned.len() < MAX_FOLLOWERS { Vec::new() } else { std::mem::take(returned) };
    returned.push(invoice.to_owned());
    Ok(earlier)
}

stored! {
    /// What a customer's subscriptions add up to.
    struct Account {
        /// Only of subscriptions that haven't ended: the row must not grow with history.
        pub holdings as "ho": Holdings,
        /// Oldest first.
        followers as "fo": Vec<Follower>,
        /// The latest invoices whose payments have a refund, a dispute or a warning. The first names earlier ones.
        returned as "re": Vec<String>,
        /// How often its users have changed since there has been such an invoice.
        pub user_changes as "uc": u32,
        /// Whether a subscription, an entitlement or an order of a plan was ever seen. Until then, nothing is known about access.
        is_known as "k": bool,
        /// Greatest first. Each metadata key is left only with the greatest claim that has it.
        pub claims as "l": Vec<Claim>,
        pub reference as "r": Option<String>,
        /// Whether it is from the customer's own metadata, rather than a subscription's.
        is_reference_own as "o": bool,
        pub is_reference_uncertain as "u": bool,
        /// Whether they ever ordered a plan.
        pub has_sales as "s": bool,
        /// On a shared account, what has made any of their subscriptions ours.
        proofs as "pr": BTreeSet<Proof>,
        /// Whether none is, so that their entitlements come from another app's products.
        is_unproven as "un": bool,
        /// Whether they have ordered none of our plans either, so that they are nobody's customer here.
        is_foreign as "fr": bool,
        /// Whether there are plans, and none has a price of their subscriptions. Their entitlements aren't ours then either.
        has_no_planned_price as "np": bool,
        perks as "pe": Option<Box<Perks>>,
        /// The sum of their active allowances, which those keep.
        pub credits as "cr": i64,
        /// The latest subscriptions with allowances and no holding that go by the customer's reference.
        pub idle_borrowers as "ib": Vec<String>,
        /// The subscriptions that have put unbacked money in their balance, or have been paid from it.
        pub balance_users as "bu": BTreeMap<String, Unbacked>,
    }
}

/// The users whose shares are to be worked out again. `None` is the customer's own.
type Affected = BTreeSet<Option<String>>;

/// A subscription that a customer has no room for.
struct TooMany;

impl Account {
    fn update(
        &mut self,
        id: &str,
        subscription: &Subscription,
        proofs: Option<BTreeSet<Proof>>,
        cx: &Derive,
        users: &mut Affected,
    ) -> Result<(), TooMany> {
        let Some(proofs) = proofs else {
            self.claims.retain(|claim| claim.subscription != id);
            users.extend(self.holdings.remove(id).map(|old| old.reference));
            return Ok(());
        };
        self.proofs.extend(proofs);
        self.add_claim(subscription.claim(id));
        let Some(holding) = subscription.holding(cx.rules, cx.now()) else { return Ok(()) };
        self.is_known = true;
        let holding = Some(holding.within(cx.only())).filter(|holding| holding.uncertain || !subscription.has_ended());
        if self.holdings.get(id) == holding.as_ref() {
            return Ok(());
        }
        users.extend(self.holdings.remove(id).map(|old| old.reference));
        let Some(holding) = holding else { return Ok(()) };
        if self.holdings.len() >= MAX_HOLDINGS {
            // Tries at signing up must not crowd out a subscription that is paid for.
            let idle = self.holdings.iter().find(|(_, other)| holding.grants && !other.grants);
            let idle = idle.map(|(id, _)| id.clone()).ok_or(TooMany)?;
            users.extend(self.holdings.remove(&idle).map(|old| old.reference));
        }
        users.insert(holding.reference.clone());
        self.holdings.insert(id.to_owned(), holding);
        Ok(())
    }

    /// Takes in the subscriptions that this fold has written, or all of them if the row is outdated.
    fn gather(&mut self, id: &str, is_outdated: bool, cx: &mut Derive, users: &mut Affected) -> Result<(), Missing> {
        if is_outdated {
            // All at once, so that no fact shows some subscriptions under the old rules and some under the new.
            let claimants = self.claims.iter().map(|claim| &claim.subscription);
            let ids: Vec<_> = self.holdings.keys().chain(claimants).cloned().collect();
            cx.rows.need(keys(Kind::Subscription, ids.iter().map(Some)))?;
            for id in &ids {
                if let Some(subscription) = cx.rows.get::<Subscription>(id)? {
                    // One that finds no room was flagged when it was written.
                    _ = self.update(id, &subscription.record, cx.proofs_of(Kind::Subscription, id)?, cx, users);
                }
            }
        }
        let mut left_out = Vec::new();
        for (id, row) in written(cx.rows, id) {
            if self.update(id, &row.record, cx.proofs_of(Kind::Subscription, id)?, cx, users).is_err() {
                left_out.push(id.clone());
            }
        }
        self.is_unproven = cx.only().is_some_and(|only| !only.accepts(&self.proofs));
        self.is_foreign = self.is_unproven && !self.has_sales;
        let plans = &cx.rules.plans;
        let mut items = self.holdings.values().flat_map(|holding| &holding.items);
        self.has_no_planned_price = !plans.is_empty() && items.all(|item| item.plan(plans).is_none());
        for subscription in left_out {
            cx.flag(format!(
                "{id} already has {MAX_HOLDINGS} subscriptions that haven't ended, so {subscription} grants nothing: \
                 spread them over more customers"
            ));
        }
        Ok(())
    }

    fn add_claim(&mut self, claim: Claim) {
        if self.claims.contains(&claim) {
            return;
        }
        self.claims.retain(|other| other.subscription != claim.subscription);
        self.claims.push(claim);
        self.claims.sort_by(|a, b| b.cmp(a));
        let mut taken = BTreeSet::new();
        self.claims.retain_mut(|claim| {
            claim.keys.retain(|key| taken.insert(*key));
            !claim.keys.is_empty()
        });
        self.claims.truncate(MAX_CLAIMS);
    }

    /// The subscription that gives the customer's reference: the latest to begin of those that ever had one.
    fn claimant(&self, rules: &Rules) -> Option<&String> {
        let keys = || rules.access_reference_keys.iter().map(|key| short_hash(key.as_bytes())).chain([ANY_KEY]);
        let claim = self.claims.iter().find(|claim| keys().any(|key| claim.keys.contains(&key)))?;
        Some(&claim.subscription)
    }

    /// Takes the first of the references that the customer may have, and notes whether they differ.
    pub fn choose_reference(&mut self, candidates: &[Option<&String>]) {
        self.reference = candidates.iter().find_map(|reference| reference.cloned());
        self.is_reference_uncertain = candidates.iter().any(|other| *other != self.reference.as_ref());
    }

    /// Sets the perks, and has the orders that go by the customer's reference derived again if that has changed.
    fn apply_plans(&mut self, id: &str, cx: &mut Derive) -> Result<(), Missing> {
        let plans = &cx.rules.plans;
        let orders = if self.has_sales { sales::lay_out(id, cx.rows, plans)? } else { Vec::new() };
        let perks = || Perks::of(self.holdings.values(), &orders, &BTreeMap::new(), plans, cx.now());
        self.perks = self.is_known.then(perks).flatten();
        let is_stale =
            |entry: &sales::Entry| entry.follows_customer && entry.user != sales::user_mark(self.reference.as_ref());
        let stale: Vec<_> =
            orders.iter().filter(|it| is_stale(it.entry)).map(|it| Key::new(Kind::Order, it.order)).collect();
        cx.rows.touch(stale);
        Ok(())
    }

    fn has_our_entitlements(&self) -> bool {
        !self.is_unproven && !self.has_no_planned_price
    }

    /// The reference under which the customer is indexed.
    fn indexed_reference(&self) -> Option<&String> {
        self.reference.as_ref().filter(|_| self.is_known && !self.is_foreign)
    }
}

impl Record for Customer {
    const KIND: Kind = Kind::Customer;

    type Derived = Account;

    fn customer<'a>(id: &'a str, _: &'a Row<Self>) -> Option<&'a str> {
        Some(id)
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        let account = Some(&row.derived).filter(|account| account.is_known)?;
        let user = account.reference.as_deref().map(user_object);
        let level = holding::best_level(account.holdings.values(), account.perks.as_deref());
        Some(Listing::new(level.status().as_str(), user.as_ref()))
    }

    fn fingerprint(id: &str, row: &Row<Self>) -> Option<u64> {
        Some(fingerprint(&Access { revision: 0, ..view(id, row)? }))
    }

    fn changes_at(row: &Row<Self>) -> Option<i64> {
        row.derived.perks.as_ref()?.changes_at()
    }

    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        vec![(Target::Customer, &mut self.profile.reread_at), (Target::Entitlements, &mut self.features.reread_at)]
    }

    fn scrub(&mut self, rules: &Rules) {
        self.profile.remove_metadata(&rules.access_reference_keys);
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        let held = row.derived.holdings.values_mut().map(|holding| &mut holding.reference);
        row.record.profile.kept_references().chain(held).chain([&mut row.derived.reference]).collect()
    }
}

impl Object for Customer {
    type View = Access;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let is_outdated = cx.is_outdated(row);
        let before = cx.rows.original::<Customer>(id);
        let user_before = row.derived.indexed_reference().cloned();
        let reference_before = row.derived.reference.as_ref().filter(|_| cx.rules.has_credits()).cloned();
        let was_reference_uncertain = row.derived.is_reference_uncertain;
        let mut users = Affected::new();
        row.derived.is_known |= row.derived.has_sales || (!row.record.features.is_empty() && cx.only().is_none());
        row.derived.gather(id, is_outdated, cx, &mut users)?;
        find_reference(row, before.filter(|_| !is_outdated), cx)?;
        row.derived.apply_plans(id, cx)?;
        if cx.rules.has_credits() && row.derived.reference != reference_before {
            credits::follow_customer(&row.derived, cx);
        }

        let account = &row.derived;
        if user_before.as_ref() != account.indexed_reference()
            || was_reference_uncertain != account.is_reference_uncertain
        {
            users.extend([user_before, None]);
        }
        let has_same_features = |before: &Row<Self>| {
            before.record.features == row.record.features
                && before.record.carried == row.record.carried
                && before.derived.has_our_entitlements() == account.has_our_entitlements()
        };
        if is_outdated || cx.may_retell(row) || !before.is_some_and(has_same_features) {
            users.extend(account.holdings.values().map(|holding| holding.reference.clone()).chain([None]));
        }
        update_users(id, row, users, cx)?;
        touch_followers(id, row, before, cx);

        if cx.revise::<AccessChanged, _>(row) {
            cx.record_revision::<AccessChanged>(view(id, row).unwrap_or_default());
        }
        Ok(())
    }

    fn view(id: &str, row: &Row<Self>, _: &Draft) -> Result<Option<Access>, Missing> {
        Ok(view(id, row))
    }
}

/// The customer's subscriptions that this fold has written.
fn written<'a>(rows: &'a Draft, id: &'a str) -> impl Iterator<Item = (&'a String, &'a Row<Subscription>)> {
    rows.written::<Subscription>().filter(move |(_, row)| row.record.customer.as_deref() == Some(id))
}

/// `before` is the row before this fold, if what was derived for it still holds.
fn find_reference(row: &mut Row<Customer>, before: Option<&Row<Customer>>, cx: &Derive) -> Result<(), Missing> {
    let rules = cx.rules;
    let account = &mut row.derived;
    let claimant = account.claimant(rules);
    let is_written = |id: &String| cx.rows.written::<Subscription>().any(|(written, _)| written == id);
    // Where the claimant is the same and unchanged, it need not be loaded.
    let claimed = match (claimant, before.map(|row| &row.derived)) {
        (None, _) => None,
        (Some(id), Some(before)) if before.claimant(rules) == claimant && !is_written(id) => {
            before.reference.as_ref().filter(|_| !before.is_reference_own)
        }
        (Some(id), _) => cx.rows.get::<Subscription>(id)?.and_then(|row| row.record.reference(rules)),
    };
    if claimed.is_some() {
        account.choose_reference(&[claimed]);
    } else {
        let profiles = row.record.profile.candidates().into_iter();
        let own = profiles.map(|it| reference(&it.metadata, &it.kept_reference, &rules.access_reference_keys));
        account.choose_reference(&own.collect::<Vec<_>>());
    }
    account.is_reference_own = claimed.is_none() && account.reference.is_some();
    Ok(())
}

/// Hands each affected user their share. One whose subscription has ended stays known, though the customer forgets it.
fn update_users(id: &str, row: &Row<Customer>, affected: Affected, cx: &mut Derive) -> Result<(), Missing> {
    let mut ended = Vec::new();
    for (subscription, now) in written(cx.rows, id).filter(|(_, row)| row.record.has_ended()) {
        let before = cx.rows.original::<Subscription>(subscription).and_then(user_of);
        let lost = before.filter(|before| user_of(now) != Some(before));
        ended.extend(lost.map(|user| (user.clone(), Ended::NoLongerTheirs(subscription.clone()))));
        ended.extend(user_of(now).map(|user| (user.clone(), Ended::Theirs(subscription.clone()))));
    }
    let affected = affected.iter().filter_map(|user| user.as_ref().or(row.derived.indexed_reference()));
    let users: BTreeSet<_> = affected.chain(ended.iter().map(|(user, _)| user)).collect();
    cx.rows.need(keys(Kind::Reference, users.iter().copied().map(Some)))?;
    for user in users {
        let changes = ended.iter().filter(|(other, _)| other == user).map(|(_, change)| change);
        reference::update(cx, user, id, share(row, user), changes)?;
    }
    Ok(())
}

fn user_of(subscription: &Row<Subscription>) -> Option<&String> {
    subscription.derived.reference.as_ref().filter(|_| subscription.is_ours())
}

fn touch_followers(id: &str, row: &mut Row<Customer>, before: Option<&Row<Customer>>, cx: &mut Derive) {
    cx.rows.touch(row.derived.followers.iter().map(Follower::row).map(|(kind, id)| Key::new(kind, id)));
    if row.derived.returned.is_empty() {
        return;
    }
    let is_same_customer = before.is_some_and(|before| {
        before.derived.reference == row.derived.reference
            && before.record.profile.is_empty() == row.record.profile.is_empty()
            && !cx.has_new_answer(before)
    });
    let is_same = is_same_customer
        && written(cx.rows, id).all(|(id, row)| cx.rows.original(id).is_some_and(|before| has_same_user(before, row)));
    if !is_same {
        row.derived.user_changes = row.derived.user_changes.wrapping_add(1);
        cx.rows.touch(keys(Kind::Invoice, row.derived.returned.iter().map(Some)));
    }
}

fn features(row: &Row<Customer>) -> impl Iterator<Item = &String> {
    let features = row.record.features.newest().filter(|_| row.derived.has_our_entitlements());
    features.into_iter().flat_map(|features| row.record.carried.complete(features))
}

/// What the customer holds for a user. `None` if they aren't one of its users.
pub(super) fn share(row: &Row<Customer>, user: &String) -> Option<Share> {
    let account = &row.derived;
    let is_own_user = account.indexed_reference() == Some(user);
    let theirs = account.holdings.iter().filter(|(_, it)| it.reference.as_ref().map_or(is_own_user, |own| own == user));
    let holdings: Holdings = theirs.map(|(id, it)| (id.clone(), Holding { reference: None, ..it.clone() })).collect();
    (is_own_user || !holdings.is_empty()).then(|| Share {
        holdings,
        features: features(row).cloned().collect(),
        uncertain: row.record.features.is_uncertain() || (is_own_user && account.is_reference_uncertain),
    })
}

fn view(id: &str, row: &Row<Customer>) -> Option<Access> {
    let account = Some(&row.derived).filter(|account| account.is_known)?;
    let access = holding::access(account.holdings.iter(), features(row), account.perks.as_deref());
    Some(Access {
        customer: id.to_owned(),
        customers: vec![id.to_owned()],
        reference: account.reference.clone(),
        credits: account.credits,
        revision: row.revision.number,
        uncertain: access.uncertain || account.is_reference_uncertain || row.record.features.is_uncertain(),
        ..access
    })
}
