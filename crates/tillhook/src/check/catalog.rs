//! Whether the products and prices that the settings name are in Stripe, and whether another app shares the account.

use std::collections::HashMap;

use url::Url;

use super::{Finding, Level};
use crate::{
    Clock, Settings, Source,
    stripe::{ApiError, Client, WebhookEndpoint, catalog::Product},
};

/// An endpoint that takes none of these acts on no purchase.
const PURCHASE_EVENTS: [&str; 4] = ["checkout.session.", "customer.subscription.", "invoice.", "payment_intent."];

/// Every product of a source's account, with its prices.
///
/// # Errors
///
/// If the source has no key, or Stripe doesn't answer.
pub async fn read_catalog(source: &Source) -> Result<Vec<Product>, ApiError> {
    let client = source.client(&Clock::system())?;
    client.ok_or_else(|| ApiError::Failed("the source has no `api_key`".to_owned()))?.catalog().await
}

/// Tests the ids and lookup keys in `[plans]` and `only`.
pub(super) async fn check_names(settings: &Settings, source: &Source, client: &Client) -> Vec<Finding> {
    let mut checker = NameChecker { settings, source, client, findings: Vec::new(), found: 0 };
    let subject = format!("sources.{}", source.name);
    let outcome = checker.check().await;
    let NameChecker { mut findings, found, .. } = checker;
    match outcome {
        Err(error) => {
            let text = format!("the products and prices in the config can't be checked: {error}");
            findings.push(Finding::new(Level::Warning, subject, text));
        }
        Ok(()) if found > 0 && findings.is_empty() => {
            findings.push(Finding::new(Level::Ok, subject, "Stripe has each product and price that the config names"));
        }
        Ok(()) => {}
    }
    findings
}

struct NameChecker<'a> {
    settings: &'a Settings,
    source: &'a Source,
    client: &'a Client,
    findings: Vec<Finding>,
    found: usize,
}

impl NameChecker<'_> {
    async fn check(&mut self) -> Result<(), ApiError> {
        let name = &self.source.name;
        for id in self.source.only.iter().flat_map(|only| &only.products) {
            match self.client.product(id).await? {
                Some(_) => self.found += 1,
                None => self.missing(format!("sources.{name}"), &format!("`only` names the product {id}"), false),
            }
        }
        let may_be_elsewhere = self.settings.sources.len() > 1;
        let mut plans_of_prices = HashMap::new();
        for plan in self.settings.rules.plans.iter() {
            let subject = || format!("plans.{}", plan.name);
            for id in &plan.products {
                match self.client.product(id).await? {
                    Some(_) => self.found(subject(), id, id),
                    None => self.missing(subject(), &format!("names the product {id}"), may_be_elsewhere),
                }
            }
            for id in &plan.prices {
                let Some(price) = self.client.price(id).await? else {
                    self.missing(subject(), &format!("names the price or lookup key {id}"), may_be_elsewhere);
                    continue;
                };
                self.found(subject(), id, &price.product);
                if let Some(other) = plans_of_prices.insert(price.id.clone(), &plan.name).filter(|it| **it != plan.name)
                {
                    let text = format!("{id} is also in the plan {other}, by its id or lookup key; take it out of one");
                    self.findings.push(Finding::new(Level::Failure, subject(), text));
                } else if plan.default && price.unit_amount > Some(0) {
                    let text = format!("{id} costs money, and gives only what everyone has; move it to another plan");
                    self.findings.push(Finding::new(Level::Failure, subject(), text));
                } else if price.recurring.is_none() && !plan.default && plan.lasts.is_none() && plan.credits == 0 {
                    let text = format!("{id} is a one-off price, which gives nothing until the plan has `lasts`");
                    self.findings.push(Finding::new(Level::Warning, subject(), text));
                }
            }
        }
        Ok(())
    }

    fn found(&mut self, subject: String, id: &str, product: &str) {
        self.found += 1;
        if self.source.only.as_ref().is_some_and(|only| !only.products.is_empty() && !only.products.contains(product)) {
            let name = &self.source.name;
            let text = format!("{id} grants nothing at the source {name}; add {product} to its `only.products`");
            self.findings.push(Finding::new(Level::Failure, subject, text));
        }
    }

    /// One set of plans serves every source and connected account, so another of those may have it.
    fn missing(&mut self, subject: String, what: &str, may_be_elsewhere: bool) {
        let Source { name, .. } = self.source;
        let filters = self.settings.destinations.iter().map(|one| &one.filter).filter(|it| it.covers_source(name));
        let takes_connected = filters.flat_map(|filter| &filter.accounts).any(|account| account != "self");
        let level = if may_be_elsewhere || takes_connected { Level::Warning } else { Level::Failure };
        let mode = if self.source.is_live() { "live" } else { "test" };
        let text = format!(
            "{what}, which the account of the source {name} doesn't have in {mode} mode; check its spelling, and that \
             it isn't the other mode's"
        );
        self.findings.push(Finding::new(level, subject, text));
    }
}

/// The warning for a source that takes everything on an account whose purchases another app also hears of.
pub(super) fn shared_account(settings: &Settings, source: &Source, endpoints: &[WebhookEndpoint]) -> Option<String> {
    if source.only.is_some() {
        return None;
    }
    let place = |endpoint: &WebhookEndpoint| Url::parse(&endpoint.url).ok().map(|url| url.origin());
    // Two apps that each run tillhook have the same path, on different hosts.
    let ours = endpoints.iter().find(|endpoint| endpoint.enabled && endpoint.leads_to(&source.name));
    let is_ours =
        |endpoint: &WebhookEndpoint| endpoint.leads_to(&source.name) && ours.map(place) == Some(place(endpoint));
    let hears_of_purchases = |kind: &String| {
        let kind = kind.strip_prefix("v1.").unwrap_or(kind);
        kind == "*" || PURCHASE_EVENTS.iter().any(|prefix| kind.starts_with(prefix))
    };
    let listeners = endpoints.iter().filter(|it| it.enabled && it.own_events);
    let listeners: Vec<_> = listeners.filter(|it| it.enabled_events.iter().any(hears_of_purchases)).collect();
    if listeners.iter().all(|endpoint| is_ours(endpoint)) {
        return None;
    }
    let is_alike = listeners.iter().all(|endpoint| endpoint.leads_to(&source.name));
    let others = listeners.iter().filter(|endpoint| is_alike || !is_ours(endpoint));
    let urls: Vec<_> = others.map(|endpoint| endpoint.url.as_str()).collect();
    let harm = match settings.rules.plans.is_empty() {
        true => "its subscribers have access here and its orders give facts",
        false => "its orders give facts, and may give the plan that their metadata names",
    };
    Some(format!(
        "its account may be shared: Stripe sends purchases to {}. If another app sells there, {harm}; set the source's \
         `only`",
        urls.join(" and ")
    ))
}
