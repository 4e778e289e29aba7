//! A probe's answer, put together from a tillhook server's admin API.

use std::collections::HashSet;

use reqwest::Client;
use serde_json::{Map, Value};
use url::Url;

use super::fetch::fetch;
use super::field::Field;
use crate::error::DrillError;
use crate::http;
use crate::sample::Story;

pub(crate) struct Admin<'a> {
    pub(crate) client: &'a Client,
    pub(crate) url: &'a Url,
    pub(crate) token: &'a str,
    pub(crate) target: &'a Url,
}

impl Admin<'_> {
    pub(super) async fn read(&self, story: &Story, fields: &[Field]) -> Result<Map<String, Value>, DrillError> {
        let mut answer = Map::new();
        for field in fields {
            answer.insert(field.name().into(), self.field(story, *field).await?);
        }
        Ok(answer)
    }

    async fn field(&self, story: &Story, field: Field) -> Result<Value, DrillError> {
        let user = story.user();
        let (collection, id, path) = match field {
            Field::Fulfilments => return self.fulfilments(story).await,
            Field::CreditGrants => {
                return self.count("subscription.paid", story, "subscription", &story.subscription).await;
            }
            Field::Refunds => return self.count("refund.succeeded", story, "charge", &story.charge).await,
            Field::UserAccess => ("access", &user, "/active"),
            Field::InvoiceRefunded => ("invoices", &story.invoice, "/amount_refunded"),
            Field::OrderStatus => ("orders", &story.session, "/status"),
            Field::Amount => ("orders", &story.session, "/amount"),
            Field::AmountRefunded => ("orders", &story.session, "/amount_refunded"),
            Field::DisputeStatus => ("disputes", &story.dispute, "/status"),
            Field::DisputeCustomer => ("disputes", &story.dispute, "/customer"),
            Field::SubscriptionStatus => ("subscriptions", &story.subscription, "/status"),
            Field::Quantity => ("subscriptions", &story.subscription, "/items/0/quantity"),
            Field::Items => ("subscriptions", &story.subscription, "/items"),
            Field::EndsAt => ("subscriptions", &story.subscription, "/ends_at"),
            Field::Access => ("access", &story.customer, "/active"),
            Field::InvoiceStatus => ("invoices", &story.invoice, "/status"),
        };
        Ok(match self.get(&[collection, id], &[]).await?.pointer(path) {
            Some(Value::Array(items)) => items.len().into(),
            value => value.cloned().unwrap_or_default(),
        })
    }

    /// Counts `order.paid` by id, as an app would, under both keys that the order could have.
    async fn fulfilments(&self, story: &Story) -> Result<Value, DrillError> {
        let mut ids = HashSet::new();
        for order in [&story.payment_intent, &story.session] {
            let facts = self.get(&["facts"], &[("type", "order.paid"), ("object", order)]).await?;
            let facts = facts["data"].as_array().ok_or_else(|| {
                DrillError::Probe(format!(
                    "at {} is not tillhook's admin API. Give its admin address.",
                    http::shown(self.url)
                ))
            })?;
            // A connected account's sale is not one of the platform's own orders.
            ids.extend(facts.iter().filter(|fact| fact["account"].is_null()).map(|fact| fact["id"].to_string()));
        }
        Ok(ids.len().into())
    }

    /// How many of the customer's facts of one type have this id in `field`.
    async fn count(&self, fact_type: &str, story: &Story, field: &str, id: &str) -> Result<Value, DrillError> {
        let facts = self.get(&["facts"], &[("type", fact_type), ("customer", &story.customer)]).await?;
        let facts = facts["data"].as_array().into_iter().flatten();
        Ok(facts.filter(|fact| fact["data"][field] == id).count().into())
    }

    /// Null for 404.
    pub(crate) async fn get(&self, segments: &[&str], query: &[(&str, &str)]) -> Result<Value, DrillError> {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        let source = self.target.path().trim_end_matches('/').rsplit_once("/webhooks/").map(|(_, source)| source);
        let request = self.client.get(url).bearer_auth(self.token).query(query).query(&[("source", source)]);
        Ok(fetch(self.url, request).await?.map(Value::Object).unwrap_or_default())
    }
}
