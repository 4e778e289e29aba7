//! From the name of a plan to a price. Nothing here knows Stripe's real amounts, so they are made up.

use serde::{Deserialize, Serialize};
use tillhook_core::ledger::{Plan, Plans};

use super::error::SimulationError;
use crate::model::{Interval, Price, Recurrence};

/// What each plan costs more than the one before it, in cents, so that a move to a later one is an upgrade.
const AMOUNT_STEP: i64 = 1000;
const MONTHS_PAID_IN_A_YEAR: i64 = 10;
/// What a signup takes where there are no plans and none is named.
const FALLBACK_PLAN: &str = "pro";

/// What the account sells, and how. The default has no plans, and takes any name for a price's lookup key.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Catalog {
    /// The plans that steps may name.
    pub plans: Plans,
    /// What `trial` and `signup` take if they name no plan. The default is the customer's last, or else the first.
    pub plan: Option<String>,
    /// The product of a price whose plan names none. The default is made up.
    pub product: Option<String>,
    /// Whether a change is invoiced at once. Stripe's default is to add it to the next invoice.
    pub invoices_changes_at_once: bool,
}

/// A price as it was when a step took it. It is saved, so that an edit of the plans doesn't rewrite the past.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Offer {
    /// The plan's name, or else what was typed.
    pub(super) plan: String,
    id: String,
    product: String,
    lookup_key: String,
    amount: i64,
    pub(super) billing: Billing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Billing {
    Once,
    Month,
    Year,
}

impl Offer {
    pub(super) fn price(&self) -> Price {
        let recurrence = match self.billing {
            Billing::Once => Recurrence::Once,
            Billing::Month => Recurrence::Licensed(Interval::Month),
            Billing::Year => Recurrence::Licensed(Interval::Year),
        };
        let Self { id, product, lookup_key, amount, .. } = self.clone();
        Price { id, product, lookup_key, amount, recurrence }
    }
}

impl Catalog {
    /// A catalog of these plans.
    pub fn new(plans: Plans) -> Self {
        Self { plans, ..Self::default() }
    }

    /// The first plan that can be subscribed to.
    pub(super) fn first_plan(&self) -> &str {
        let sold = || self.plans.iter().filter(|plan| !plan.default && is_sold(plan));
        sold().find(|plan| plan.lasts.is_none()).or_else(|| sold().next()).map_or(FALLBACK_PLAN, |plan| &plan.name)
    }

    /// The price for a plan's name, a price's id or lookup key, or a product's id. A recurring one is yearly if `/year`
    /// follows it or its name says so. `earlier` is what the customer has had.
    pub(super) fn offer(&self, typed: &str, billing: Billing, earlier: &[&Offer]) -> Result<Offer, SimulationError> {
        let (name, wants_year) = typed.strip_suffix("/year").map_or((typed, false), |name| (name, true));
        let named = self.plans.get(name);
        let plan = named.or_else(|| self.plans.of(Some(name), None, Some(name)));
        let is_id = name.starts_with("price_") || name.starts_with("prod_");
        if plan.is_none() && !is_id && !self.plans.is_empty() {
            let names: Vec<_> = self.plans.iter().map(|plan| plan.name.as_str()).collect();
            let names = names.join(", ");
            return Err(SimulationError::Invalid(format!(
                "there is no plan {name:?}; give a price's id, or one of {names}"
            )));
        }
        if billing != Billing::Once && named.is_some_and(|plan| !is_sold(plan)) {
            return Err(SimulationError::Invalid(format!(
                "the plan {name:?} has no prices or products, so nobody can subscribe to it; name another"
            )));
        }

        let is_product = named.is_none() && name.starts_with("prod_") && plan.is_none_or(|plan| !lists(plan, name));
        let listed = match named {
            Some(plan) if wants_year => plan.prices.iter().find(|price| says_year(price)).or(plan.prices.last()),
            Some(plan) => plan.prices.iter().find(|price| !says_year(price)).or(plan.prices.first()),
            None => None,
        };
        let key = listed.map(String::as_str).or(Some(name).filter(|_| named.is_none() && !is_product));
        let is_yearly = wants_year || says_year(key.unwrap_or(name));
        let billing = if billing == Billing::Month && is_yearly { Billing::Year } else { billing };

        let plan_name = plan.map_or(name, |plan| &plan.name);
        let product = if is_product { Some(name) } else { plan.and_then(|plan| plan.products.first()).map(|id| &**id) };
        let suffix = match billing {
            Billing::Once => "once",
            Billing::Month => "month",
            Billing::Year => "year",
        };
        let id = match key {
            Some(id) if id.starts_with("price_") => id.to_owned(),
            _ => format!("price_{}_{suffix}", id_part(key.unwrap_or(name))),
        };
        let months = if billing == Billing::Year { MONTHS_PAID_IN_A_YEAR } else { 1 };
        let offer = Offer {
            plan: plan_name.to_owned(),
            product: (product.or(self.product.as_deref()))
                .map_or_else(|| format!("prod_{}", id_part(plan_name)), str::to_owned),
            lookup_key: key.map_or_else(|| format!("{name}_{suffix}"), str::to_owned),
            amount: AMOUNT_STEP * self.rank(plan_name, earlier) * months,
            id,
            billing,
        };
        // A price's amount never changes.
        let known = earlier.iter().find(|known| known.id == offer.id && known.billing == billing);
        Ok(known.map_or(offer, |known| (*known).clone()))
    }

    /// From 1, in the order of the plans, and then of the customer's first use.
    fn rank(&self, plan: &str, earlier: &[&Offer]) -> i64 {
        let mut names: Vec<&str> = self.plans.iter().filter(|plan| !plan.default).map(|plan| &*plan.name).collect();
        for offer in earlier {
            if !names.contains(&&*offer.plan) {
                names.push(&offer.plan);
            }
        }
        names.iter().position(|name| *name == plan).unwrap_or(names.len()) as i64 + 1
    }
}

fn is_sold(plan: &Plan) -> bool {
    !plan.prices.is_empty() || !plan.products.is_empty()
}

fn lists(plan: &Plan, price: &str) -> bool {
    plan.prices.iter().any(|listed| listed == price)
}

fn says_year(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("year") || name.contains("annual")
}

/// An id goes into addresses.
fn id_part(name: &str) -> String {
    name.replace(|letter: char| !letter.is_alphanumeric(), "_")
}
