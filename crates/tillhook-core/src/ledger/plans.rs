//! The merchant's plans: which prices give which features, limits and credits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

/// A name goes into addresses, ids and tables.
const MAX_NAME_BYTES: usize = 64;

/// The key of an order's metadata that names its plan, where its line items are unknown.
pub const PLAN_KEY: &str = "plan";

/// The largest whole number that every JSON reader keeps exact.
const MAX_LIMIT: i64 = (1 << 53) - 1;

/// Leaves room to multiply by a quantity and stay under [`MAX_LIMIT`].
const MAX_CREDITS: i64 = 1_000_000_000_000;

/// One plan. Start from [`Plan::new`], and gather them with [`Plans::new`].
///
/// ```
/// use tillhook_core::ledger::{Lasts, Plan, Plans};
///
/// let plans = Plans::new([
///     Plan::new("free").for_everyone().limit("projects", 1),
///     Plan::new("pro").prices(["pro_monthly", "pro_yearly"]).features(["export"]).limit("projects", 20).credits(1000),
///     Plan::new("lifetime").products(["prod_456"]).lasts(Lasts::Forever),
/// ])?;
/// assert_eq!(plans.of(Some("price_1"), Some("pro_yearly"), None), plans.get("pro"));
/// # Ok::<(), tillhook_core::ledger::PlanError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Plan {
    /// What access calls it.
    pub name: String,
    /// Whether everyone has it.
    pub default: bool,
    /// The ids or lookup keys of the prices that give it.
    pub prices: Vec<String>,
    /// The ids of the products whose prices give it, unless another plan names the price.
    pub products: Vec<String>,
    /// What it adds to access's `features`.
    pub features: Vec<String>,
    /// Its numbers. Access has the largest of each among the plans held.
    pub limits: BTreeMap<String, i64>,
    /// The credits of one allowance, for a quantity of one.
    pub credits: i64,
    /// How often a subscription gets them.
    pub credits_every: CreditsEvery,
    /// The credits of a trial, whatever its quantity. `None` is as many as `credits`.
    pub trial_credits: Option<i64>,
    /// How long a one-off purchase gives it for. With `None` such a purchase gives only the credits.
    pub lasts: Option<Lasts>,
}

/// How often a subscription gets its plan's credits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CreditsEvery {
    /// Each month, on a yearly price too. A period under a month is not divided.
    #[default]
    Month,
    /// Once in each billing period.
    Period,
}

/// How long a one-off purchase or a grant gives a plan for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lasts {
    /// With no end.
    Forever,
    /// For this long.
    For(Duration),
}

fn texts(texts: impl IntoIterator<Item = impl Into<String>>) -> impl Iterator<Item = String> {
    texts.into_iter().map(Into::into)
}

impl Plan {
    /// Whether a one-off purchase gives this plan for at least as long as it gives `other`.
    #[doc(hidden)]
    pub fn lasts_as_long_as(&self, other: &Plan) -> bool {
        let time = |plan: &Plan| {
            plan.lasts.map(|lasts| match lasts {
                Lasts::Forever => Duration::MAX,
                Lasts::For(time) => time,
            })
        };
        time(self) >= time(other)
    }

    /// A plan that gives nothing yet.
    pub fn new(name: impl Into<String>) -> Plan {
        Plan { name: name.into(), ..Plan::default() }
    }

    /// Makes it the default plan, which everyone has.
    #[must_use]
    pub fn for_everyone(self) -> Plan {
        Plan { default: true, ..self }
    }

    /// Adds ids or lookup keys of prices.
    #[must_use]
    pub fn prices(mut self, prices: impl IntoIterator<Item = impl Into<String>>) -> Plan {
        self.prices.extend(texts(prices));
        self
    }

    /// Adds ids of products.
    #[must_use]
    pub fn products(mut self, products: impl IntoIterator<Item = impl Into<String>>) -> Plan {
        self.products.extend(texts(products));
        self
    }

    /// Adds features.
    #[must_use]
    pub fn features(mut self, features: impl IntoIterator<Item = impl Into<String>>) -> Plan {
        self.features.extend(texts(features));
        self
    }

    /// Sets one limit.
    #[must_use]
    pub fn limit(mut self, name: impl Into<String>, value: i64) -> Plan {
        self.limits.insert(name.into(), value);
        self
    }

    /// Sets the credits.
    #[must_use]
    pub fn credits(self, credits: i64) -> Plan {
        Plan { credits, ..self }
    }

    /// Sets how often a subscription gets the credits.
    #[must_use]
    pub fn credits_every(self, credits_every: CreditsEvery) -> Plan {
        Plan { credits_every, ..self }
    }

    /// Sets the credits of a trial.
    #[must_use]
    pub fn trial_credits(self, credits: i64) -> Plan {
        Plan { trial_credits: Some(credits), ..self }
    }

    /// Sets how long a one-off purchase gives it for.
    #[must_use]
    pub fn lasts(self, lasts: Lasts) -> Plan {
        Plan { lasts: Some(lasts), ..self }
    }

    /// Whether a one-off purchase of it gives anything.
    pub(super) fn can_be_bought(&self) -> bool {
        self.lasts.is_some() || self.credits > 0
    }

    fn error(&self, key: &'static str, message: impl Into<String>) -> PlanError {
        PlanError { plan: self.name.clone(), key: Some(key), entry: None, message: message.into() }
    }

    fn entry_error(&self, key: &'static str, entry: &str, message: impl Into<String>) -> PlanError {
        PlanError { entry: Some(entry.to_owned()), ..self.error(key, message) }
    }

    fn check_name(&self) -> Result<(), PlanError> {
        let name = &self.name;
        if is_plan_name(name) {
            return Ok(());
        }
        let message = format!("name the plan with up to {MAX_NAME_BYTES} letters, digits, `_` or `-`, such as `pro`");
        Err(PlanError { plan: name.clone(), key: None, entry: None, message })
    }

    fn check_lists(&self) -> Result<(), PlanError> {
        for (key, entries) in [("prices", &self.prices), ("products", &self.products), ("features", &self.features)] {
            if let Some(entry) = entries.iter().find(|entry| entry.is_empty() || entry.trim() != *entry) {
                let message =
                    format!("{entry:?} is empty or has spaces around it, so nothing would match it: remove them");
                return Err(self.entry_error(key, entry, message));
            }
        }
        if let Some(product) = self.prices.iter().find(|price| is_stripe_id(price, "prod_")) {
            return Err(self.entry_error("prices", product, format!("{product} is a product: move it to `products`")));
        }
        if let Some(price) = self.products.iter().find(|product| product.starts_with("price_")) {
            return Err(self.entry_error("products", price, format!("{price} is a price: move it to `prices`")));
        }
        Ok(())
    }

    fn check_numbers(&self) -> Result<(), PlanError> {
        if let Some((name, _)) = self.limits.iter().find(|(_, value)| !(0..=MAX_LIMIT).contains(*value)) {
            let message = format!(
                "`{name}` must be from 0 to {MAX_LIMIT}. The largest limit among a user's plans counts, so for no limit \
                 write a large number, such as 1_000_000_000"
            );
            return Err(self.entry_error("limits", name, message));
        }
        for (key, credits) in [("credits", Some(self.credits)), ("trial_credits", self.trial_credits)] {
            if credits.is_some_and(|credits| !(0..=MAX_CREDITS).contains(&credits)) {
                return Err(self.error(key, format!("write a whole number from 0 to {MAX_CREDITS}")));
            }
            if self.default && credits.is_some_and(|credits| credits > 0) {
                let message = "credits follow payments, and nobody pays for the default plan: give it a limit instead, \
                               such as limits = { credits = 10 }";
                return Err(self.error(key, message));
            }
        }
        match self.lasts {
            Some(_) if self.default => {
                Err(self.error("lasts", "everyone has the default plan for good: remove `lasts`"))
            }
            Some(Lasts::For(time)) if time.as_secs() == 0 => {
                Err(self.error("lasts", "a purchase would give nothing: write \"forever\" or a time, such as \"30d\""))
            }
            _ => Ok(()),
        }
    }

    fn check_beside(&self, earlier: &Plan) -> Result<(), PlanError> {
        let other = &earlier.name;
        if self.name.to_lowercase() == other.to_lowercase() {
            let message = format!("the plan `{other}` has this name already: rename one, by more than its case");
            return Err(PlanError { plan: self.name.clone(), key: None, entry: None, message });
        }
        if self.default && earlier.default {
            return Err(self.error("default", format!("`{other}` is the default plan already: keep it in one of them")));
        }
        let lists = [("prices", &self.prices, &earlier.prices), ("products", &self.products, &earlier.products)];
        for (key, own, theirs) in lists {
            if let Some(id) = own.iter().find(|id| theirs.contains(id)) {
                return Err(self.entry_error(
                    key,
                    id,
                    format!("{id} is in the plan `{other}` too: keep it in one of them"),
                ));
            }
        }
        Ok(())
    }
}

/// An app asks for a limit or a feature by one name, so a second spelling would never be found.
fn check_spellings(plans: &[Plan]) -> Result<(), PlanError> {
    let mut spellings = BTreeMap::new();
    for plan in plans {
        let limits = plan.limits.keys().map(|name| ("limits", name));
        for (key, name) in limits.chain(plan.features.iter().map(|name| ("features", name))) {
            let (first, place) = *spellings.entry((key, name.to_lowercase())).or_insert((name, &plan.name));
            if first != name {
                let message =
                    format!("`{name}` differs only by case from `{first}` in the plan `{place}`: spell them alike");
                return Err(plan.entry_error(key, name, message));
            }
        }
    }
    Ok(())
}

/// Whether a plan may have this name.
pub fn is_plan_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || " _-+.".contains(letter);
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(char::is_alphanumeric)
        && !name.ends_with(' ')
        && name.chars().all(is_allowed)
}

/// Whether Stripe made the text up. A lookup key such as `prod_monthly` has the prefix too, but no capital or digit.
fn is_stripe_id(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| {
        rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) && !rest.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}

/// A mistake in a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("plans.{plan}{}: {message}", key.map(|key| format!(".{key}")).unwrap_or_default())]
#[non_exhaustive]
pub struct PlanError {
    /// The plan's name.
    pub plan: String,
    /// The field that is wrong. `None` is the plan as a whole.
    pub key: Option<&'static str>,
    /// Which entry of that list or map.
    pub entry: Option<String>,
    /// What is wrong, and the remedy.
    pub message: String,
}

/// Plans from the least to the best. It is empty by default, and cheap to clone and to compare with its clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Unchecked", into = "Unchecked")]
pub struct Plans(Arc<Vec<Plan>>);

/// Stored plans were checked by the release that stored them, and a stricter one must still read them.
#[derive(Serialize, Deserialize)]
struct Unchecked(Vec<Plan>);

impl From<Unchecked> for Plans {
    fn from(plans: Unchecked) -> Plans {
        Plans(Arc::new(plans.0))
    }
}

impl From<Plans> for Unchecked {
    fn from(plans: Plans) -> Unchecked {
        Unchecked(Arc::unwrap_or_clone(plans.0))
    }
}

impl Plans {
    /// Gathers plans, from the least to the best.
    ///
    /// # Errors
    ///
    /// At the first mistake, such as a price in two plans, two defaults, or credits on the default plan.
    pub fn new(plans: impl IntoIterator<Item = Plan>) -> Result<Plans, PlanError> {
        let mut checked: Vec<Plan> = Vec::new();
        for plan in plans {
            plan.check_name()?;
            plan.check_lists()?;
            plan.check_numbers()?;
            checked.iter().try_for_each(|earlier| plan.check_beside(earlier))?;
            checked.push(plan);
        }
        check_spellings(&checked)?;
        Ok(Plans(Arc::new(checked)))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The plans, from the least to the best.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Plan> + Clone {
        self.0.iter()
    }

    /// The plan with this name.
    pub fn get(&self, name: &str) -> Option<&Plan> {
        self.iter().find(|plan| plan.name == name)
    }

    /// The plan that everyone has.
    pub fn default_plan(&self) -> Option<&Plan> {
        self.iter().find(|plan| plan.default)
    }

    /// Whether a plan is a pack: it has nothing but credits, where another paid plan has features or limits. Only Stripe
    /// knows which prices recur, and where credits are all that is sold, a subscription's plan looks the same.
    pub fn is_pack(&self, name: &str) -> bool {
        let is_bare = |plan: &Plan| {
            plan.credits > 0
                && *plan == Plan::new(name).prices(&plan.prices).products(&plan.products).credits(plan.credits)
        };
        let has_perks = |plan: &Plan| !(plan.default || (plan.features.is_empty() && plan.limits.is_empty()));
        self.get(name).is_some_and(is_bare) && self.iter().any(has_perks)
    }

    /// The plan that a price gives: the one that names its id, else its lookup key, else its product.
    pub fn of(&self, price: Option<&str>, lookup_key: Option<&str>, product: Option<&str>) -> Option<&Plan> {
        let with_price = |id: &str| self.iter().find(|plan| plan.prices.iter().any(|price| price == id));
        let with_product = |id: &str| self.iter().find(|plan| plan.products.iter().any(|product| product == id));
        price
            .and_then(with_price)
            .or_else(|| lookup_key.and_then(with_price))
            .or_else(|| product.and_then(with_product))
    }
}
