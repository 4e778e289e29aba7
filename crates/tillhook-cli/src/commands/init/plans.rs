//! Drafts `[plans]` from an account's products.

use std::collections::HashSet;

use tillhook::internal::{Price, Product};

use super::quoted;
use crate::output::Escaped;

const DEFAULT_PLAN: &str = "free";
/// A plan's name has at most 64 bytes, and this leaves room for a number that tells two alike apart.
const MAX_NAME_CHARS: usize = 56;

const INTRODUCTION: &str = "\
# Drafted from the account's products. A user's `plan` is the last of those that they hold, so the best comes last.
# Remove what another app sells, and give each plan what it should have:
#   features = [\"export\"]
#   limits = { projects = 20 }
#   credits = 1000
";

/// A plan for each product that has a price: subscriptions by price, and then one-off purchases.
pub fn draft(mut products: Vec<Product>) -> String {
    products.retain(|product| !product.prices.is_empty() && (product.active || recurs(product)));
    products.sort_by_key(|product| (!recurs(product), lowest_amount(product), product.id.clone()));
    let (free, products): (Vec<_>, Vec<_>) = products.into_iter().partition(is_free);
    let mut names = HashSet::from([DEFAULT_PLAN.to_owned()]);
    let mut text = format!("{INTRODUCTION}\n# Everyone has this one.\n[plans.{DEFAULT_PLAN}]\ndefault = true\n");
    if !free.is_empty() {
        text += &products_line(&free);
        text += "\n";
    }
    for product in &products {
        let base = name(product);
        let numbered = (2..).map(|number| format!("{base}_{number}"));
        let name = [base.clone()].into_iter().chain(numbered).find(|name| names.insert(name.clone()));
        text += &plan(&name.unwrap_or_default(), product);
    }
    text
}

fn plan(name: &str, product: &Product) -> String {
    let archived = if product.active { "" } else { " (archived)" };
    let mut lines = vec![format!("\n# {}{archived}", Escaped(&product.name))];
    lines.extend(product.prices.iter().map(|price| format!("#   {}", Escaped(&describe(price)))));
    lines.push(format!("[plans.{name}]"));
    lines.push(products_line([product]));
    if !recurs(product) {
        lines.push(
            "# For a pass write a time, such as \"30d\". For a pack of credits, put `credits` in its place.".into(),
        );
        lines.push("lasts = \"forever\"".into());
    } else if product.prices.iter().any(|price| price.recurring.is_none()) {
        lines.push("# A purchase at its one-off price gives nothing without this.\n# lasts = \"forever\"".into());
    }
    lines.join("\n") + "\n"
}

fn products_line<'a>(products: impl IntoIterator<Item = &'a Product>) -> String {
    // The config would take `${` for a variable.
    let ids: Vec<_> = products.into_iter().map(|product| quoted(&product.id.replace("${", "$${"))).collect();
    format!("products = [{}]", ids.join(", "))
}

/// Its subscribers pay nothing, so they have only what everyone has.
fn is_free(product: &Product) -> bool {
    recurs(product) && product.prices.iter().all(|price| price.unit_amount == Some(0))
}

fn recurs(product: &Product) -> bool {
    product.prices.iter().any(|price| price.recurring.is_some())
}

/// A product with only tiered prices has none, and is usually the dearest.
fn lowest_amount(product: &Product) -> i64 {
    let monthly = product.prices.iter().filter_map(|price| Some(price.monthly_amount()?.round() as i64)).min();
    monthly.or_else(|| product.prices.iter().filter_map(|price| price.unit_amount).min()).unwrap_or(i64::MAX)
}

/// The product's name in plain lower-case words, or failing that its id.
fn name(product: &Product) -> String {
    let plain = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("_").to_lowercase().chars().take(MAX_NAME_CHARS).collect::<String>()
    };
    let found = [&product.name, &product.id].into_iter().map(|text| plain(text)).find(|name| !name.is_empty());
    found.unwrap_or_else(|| "plan".to_owned())
}

fn describe(price: &Price) -> String {
    let amount = tillhook::internal::amount(price.unit_amount, price.currency.as_deref());
    let how_often = match &price.recurring {
        None => "once".to_owned(),
        Some(recurring) => match recurring.interval_count.unwrap_or(1) {
            1 => format!("each {}", recurring.interval),
            count => format!("every {count} {}s", recurring.interval),
        },
    };
    let key = price.lookup_key.as_ref().map(|key| format!(" ({key})")).unwrap_or_default();
    format!("{}{key}: {} {how_often}", price.id, amount.as_deref().unwrap_or("a varying amount"))
}
