//! Tells apart the people that one search finds. A user's id can be a stranger's order number, or be in two sources.

use std::collections::HashSet;

use tillhook_core::{fact::OrderStatus, ledger::Scope};

use super::{
    gather::{self, Sought},
    purchase::{Owner, Purchase, What},
};
use crate::{
    admin::dashboard::context::PageContext,
    query::{Access, Timeline},
};

/// One person in one source and account.
pub struct Buyer {
    pub scope: Scope,
    /// Their access, if the search was for their reference.
    pub user: Option<Access>,
    pub purchases: Vec<Purchase>,
    ties: HashSet<Tie>,
}

/// What two purchases of one person have in common.
#[derive(PartialEq, Eq, Hash)]
enum Tie {
    Customer(String),
    User(String),
    Email(String),
    OrderNumber(String),
    /// The search was for something that only one person has.
    Search,
}

impl Buyer {
    fn is_anonymous(&self) -> bool {
        let is_paid = |it: &Purchase| matches!(&it.what, What::Order(order, _) if order.status == OrderStatus::Paid);
        self.ties.iter().all(|tie| matches!(tie, Tie::OrderNumber(_))) && !self.purchases.iter().any(is_paid)
    }
}

pub(super) fn group(purchases: Vec<Purchase>, timeline: &Timeline, ctx: &PageContext) -> Vec<Buyer> {
    let users = gather::users(timeline).map(|(entry, access)| {
        let own = [Tie::User(timeline.matched.clone()), Tie::Email(timeline.matched.to_lowercase())];
        Buyer {
            scope: ctx.scope(&entry.source, entry.account.as_deref()),
            user: Some(access.clone()),
            purchases: Vec::new(),
            ties: access.customers.iter().chain([&access.customer]).cloned().map(Tie::Customer).chain(own).collect(),
        }
    });
    let purchases = purchases.into_iter().map(|purchase| {
        let Owner { customer, user, number, email } = purchase.owner.clone();
        let email = email.map(|email| Tie::Email(email.to_lowercase()));
        let search = (Sought::of(timeline) != Sought::Reference).then_some(Tie::Search);
        let ties = [customer.map(Tie::Customer), user.map(Tie::User), number.map(Tie::OrderNumber), email, search];
        let ties = ties.into_iter().flatten().collect();
        Buyer { scope: purchase.scope.clone(), user: None, purchases: vec![purchase], ties }
    });
    let (anonymous, known): (Vec<_>, Vec<_>) = users.chain(purchases).partition(Buyer::is_anonymous);
    let mut buyers = Vec::<Buyer>::new();
    for buyer in known.into_iter().chain(anonymous) {
        let is_same = |known: &Buyer| known.scope == buyer.scope && !known.ties.is_disjoint(&buyer.ties);
        // A Checkout that was abandoned before the buyer said who they are is no reason to see a second person.
        let beside = buyers.iter().position(|known| known.scope == buyer.scope).filter(|_| buyer.is_anonymous());
        let Some(first) = buyers.iter().position(is_same).or(beside) else {
            buyers.push(buyer);
            continue;
        };
        // Users come before purchases, so the first has the user if any of them does.
        let others: Vec<_> = buyers.extract_if(first + 1.., |known| is_same(known)).collect();
        for other in others.into_iter().chain([buyer]) {
            buyers[first].purchases.extend(other.purchases);
            buyers[first].ties.extend(other.ties);
        }
    }
    buyers.sort_by_key(|buyer| !buyer.scope.livemode);
    buyers
}
