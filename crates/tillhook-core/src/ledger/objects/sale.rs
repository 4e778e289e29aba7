//! What a paid order gives under the plans, and to whom.

use std::time::Duration;

use super::{
    customer::Customer,
    payment::{self, Payment},
    reference::Reference,
    sales::{self, Entry, Goods},
    subscription::Item,
    term::Term,
};
use crate::{
    fact::{LineItem, OrderStatus},
    ledger::{
        Only,
        context::PlanProblem,
        derive::Derive,
        hold::Hold,
        key::Missing,
        plans::Plans,
        reads::{Mode, Target},
        row::Row,
        rules::Rules,
    },
};

/// The topic of the wait for an order's user.
const USER_TOPIC: &str = "user";

stored! {
    /// An order of one or more plans.
    struct Sale {
        /// Its own, else its customer's.
        pub user as "u": Option<String>,
        customer as "c": Option<String>,
        pub paid_at as "t": i64,
        /// Whether it is refunded in full, or disputed.
        pub is_taken_back as "b": bool,
        pub terms as "m": Vec<Term>,
        /// Whether the operator has been told that it has no user.
        is_reported as "r": bool,
    }
}

/// Sets `row.derived.sale`, and files the order with its user and its customer. It comes after the order's facts.
pub(super) fn derive(id: &str, row: &mut Row<Payment>, cx: &mut Derive) -> Result<(), Missing> {
    if cx.rules.plans.is_empty() && row.derived.sale.is_none() {
        return Ok(());
    }
    let before = row.derived.sale.take();
    // What Stripe is being asked for may overrule the metadata.
    let awaits_lines = before.is_none() && row.record.purchase.line_items.is_none() && cx.can_read() && cx.is_waiting();
    let goods = if awaits_lines { None } else { goods(row, cx.rules, cx.only()) };
    // A plan that has been renamed or dropped since is no fault of the order's.
    if let Some(goods) = goods.as_ref().filter(|_| !row.derived.was_sale) {
        problems(id, goods, &cx.rules.plans).into_iter().for_each(|problem| cx.report(problem));
    }
    let goods = goods.filter(|goods| gives_any(goods, &cx.rules.plans));
    row.derived.was_sale |= goods.is_some();
    let mut sale = goods.map(|goods| file(id, &row.record, goods, cx)).transpose()?;

    if let Some(before) = &before {
        let (user, customer) = sale.as_ref().map_or((&None, &None), |sale| (&sale.user, &sale.customer));
        if let Some(former) = before.user.as_ref().filter(|_| before.user != *user) {
            file_with_user(id, former, None, cx)?;
        }
        if let Some(former) = before.customer.as_ref().filter(|_| before.customer != *customer) {
            file_with_customer(id, former, None, cx)?;
        }
    }
    if let Some(sale) = sale.as_mut().filter(|sale| sale.user.is_none()) {
        // New rules end the alert, so it is raised again if they don't mend this.
        let is_reported = before.is_some_and(|before| before.is_reported) && !cx.is_outdated(row);
        sale.is_reported = is_reported || report_no_user(id, sale, cx)?;
    }
    row.derived.sale = sale.map(Box::new);
    Ok(())
}

/// The user of an order that is being told as paid, and what the fact waits for to name one.
pub(super) fn await_user(row: &Row<Payment>, cx: &Derive) -> Result<(Option<String>, Hold), Missing> {
    let own = row.derived.naming.user.clone();
    let gives_plan = || goods(row, cx.rules, cx.only()).is_some_and(|goods| gives_any(&goods, &cx.rules.plans));
    let Some(customer) = row.record.customer.as_ref().filter(|_| own.is_none() && gives_plan()) else {
        return Ok((own, Hold::NONE));
    };
    let user = cx.rows.get::<Customer>(customer)?.and_then(|row| row.derived.reference.clone());
    let hold = if user.is_none() { Hold::lasting(cx.rules.session_wait) } else { Hold::NONE };
    Ok((user, hold))
}

/// What a paid one-off purchase has of the plans.
pub(super) fn goods(row: &Row<Payment>, rules: &Rules, only: Option<&Only>) -> Option<Goods> {
    let purchase = &row.record.purchase;
    let is_signup = purchase.session.as_ref().is_some_and(|session| session.is_signup);
    let plans = &rules.plans;
    if plans.is_empty() || !row.is_ours() || is_signup || payment::status(row) != Some(OrderStatus::Paid) {
        return None;
    }
    let item = |line: &LineItem| {
        let LineItem { price, product, lookup_key, quantity, .. } = line.clone();
        Item { price, product, lookup_key, quantity, period_end: None }
    };
    let gives_plan =
        |item: &Item| item.plan(plans).is_some() && only.is_none_or(|only| only.grants(item.product.as_deref()));
    Some(match &purchase.line_items {
        Some(lines) => Goods::Items(lines.iter().map(item).filter(gives_plan).collect()),
        None => Goods::Named(purchase.named_plan()?.clone()),
    })
}

fn gives_any(goods: &Goods, plans: &Plans) -> bool {
    goods.plans(plans).any(|(plan, _)| plan.can_be_bought())
}

/// Why goods that were paid for give nothing.
pub(super) fn problems(id: &str, goods: &Goods, plans: &Plans) -> Vec<PlanProblem> {
    if matches!(goods, Goods::Named(plan) if plans.get(plan).is_none()) {
        return vec![PlanProblem::UnknownPlan { order: id.to_owned() }];
    }
    let idle = goods.plans(plans).filter(|(plan, _)| !plan.default && !plan.can_be_bought());
    idle.map(|(plan, _)| PlanProblem::NoLasts { order: id.to_owned(), plan: plan.name.clone() }).collect()
}

fn file(id: &str, payment: &Payment, goods: Goods, cx: &mut Derive) -> Result<Sale, Missing> {
    let customer = payment.customer.clone();
    let own_user = payment.purchase.user(cx.rules);
    let user = match (own_user, &customer) {
        (None, Some(customer)) => cx.rows.get::<Customer>(customer)?.and_then(|row| row.derived.reference.clone()),
        (own, _) => own.cloned(),
    };
    let paid_at = payment.purchase.paid_at();
    let is_taken_back = payment.is_refunded_in_full() || payment.is_charged_back(cx.rows)?;
    let entry = Entry {
        paid_at,
        goods,
        is_taken_back,
        customer: customer.clone(),
        user: sales::user_mark(user.as_ref()),
        follows_customer: own_user.is_none(),
    };
    let for_customer = customer.as_ref().map(|it| file_with_customer(id, it, Some(&entry), cx)).transpose()?;
    let for_user = user.as_ref().map(|it| file_with_user(id, it, Some(&entry), cx)).transpose()?;
    let terms = for_user.or(for_customer).flatten().unwrap_or_else(|| entry.terms_alone(&cx.rules.plans));
    Ok(Sale { user, customer, paid_at, is_taken_back, terms, is_reported: false })
}

fn file_with_user(id: &str, user: &str, entry: Option<&Entry>, cx: &mut Derive) -> Result<Option<Vec<Term>>, Missing> {
    // An erased user has no row, and must not get one back.
    if entry.is_some() || cx.rows.get::<Reference>(user)?.is_some() {
        super::reference::edit(cx.rows, user)?.has_sales = true;
    }
    sales::set(&sales::user_id(user), id, entry, cx)
}

fn file_with_customer(
    id: &str,
    customer: &str,
    entry: Option<&Entry>,
    cx: &mut Derive,
) -> Result<Option<Vec<Term>>, Missing> {
    cx.rows.edit::<Customer>(customer)?.derived.has_sales = true;
    sales::set(customer, id, entry, cx)
}

/// Gives the customer's reference time to come, and then tells the operator. Tells whether it has.
fn report_no_user(id: &str, sale: &Sale, cx: &mut Derive) -> Result<bool, Missing> {
    let now = cx.now();
    let Some(term) = sale.terms.iter().find(|term| !sale.is_taken_back && (term.is_pack || term.holds_plan(now)))
    else {
        return Ok(false);
    };
    let is_news = cx.was_waiting(USER_TOPIC) || matches!(cx.mode(), Mode::Live | Mode::Promoted);
    let mut hold = Hold::lasting(Duration::ZERO);
    if let Some(customer) = sale.customer.as_ref().filter(|_| is_news) {
        hold = Hold::lasting(cx.rules.session_wait);
        let payer = cx.rows.get::<Customer>(customer)?;
        if payer.is_none_or(|row| row.record.profile.is_empty()) && cx.awaits_of(payer, Target::Customer) {
            hold = hold.and(Hold::reading(Target::Customer, customer));
        }
    }
    if cx.wait(USER_TOPIC, hold.duration).is_none() {
        cx.ask_for(hold);
        return Ok(false);
    }
    cx.report(PlanProblem::NoUser { order: id.to_owned(), plan: term.plan.clone() });
    Ok(true)
}
