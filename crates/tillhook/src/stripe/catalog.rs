//! An account's products and prices.

use serde::{Deserialize, de::DeserializeOwned};

use super::{ApiError, Client, Request};

/// A product, as Stripe has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Product {
    /// Stripe's id for it.
    pub id: String,
    /// What buyers see.
    pub name: String,
    /// Whether it can be bought.
    pub active: bool,
    /// Its prices. Stripe's reply doesn't have them.
    #[serde(skip)]
    pub prices: Vec<Price>,
}

/// A price, as Stripe has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Price {
    /// Stripe's id for it.
    pub id: String,
    /// The id of its product.
    pub product: String,
    /// The merchant's name for it.
    pub lookup_key: Option<String>,
    /// In the currency's smallest unit. A tiered price has none.
    pub unit_amount: Option<i64>,
    /// In lower case.
    pub currency: Option<String>,
    /// None for a one-off price.
    pub recurring: Option<Recurring>,
}

/// How often a price is billed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Recurring {
    /// `day`, `week`, `month` or `year`.
    pub interval: String,
    /// How many of those.
    pub interval_count: Option<i64>,
    /// `licensed` or `metered`.
    pub usage_type: Option<String>,
}

impl Price {
    /// What one unit comes to in a month, if it recurs with a fixed amount.
    pub fn monthly_amount(&self) -> Option<f64> {
        let recurring = self.recurring.as_ref().filter(|it| it.usage_type.as_deref() != Some("metered"))?;
        Some(self.unit_amount? as f64 * recurring.times_a_month()?)
    }
}

impl Recurring {
    /// How often it is billed in a mean month.
    pub(crate) fn times_a_month(&self) -> Option<f64> {
        let in_a_year = match self.interval.as_str() {
            "day" => 365.0,
            "week" => 52.0,
            "month" => 12.0,
            "year" => 1.0,
            _ => return None,
        };
        Some(in_a_year / 12.0 / self.interval_count.unwrap_or(1).max(1) as f64)
    }
}

impl Client {
    /// Every product with its prices, archived ones too, since their subscribers may still be paying.
    pub(crate) async fn catalog(&self) -> Result<Vec<Product>, ApiError> {
        let mut products: Vec<Product> = self.parse_all(Request::new("/v1/products")).await?;
        let mut prices: Vec<Price> = self.parse_all(Request::new("/v1/prices")).await?;
        for product in &mut products {
            product.prices = prices.extract_if(.., |price| price.product == product.id).collect();
        }
        Ok(products)
    }

    pub(crate) async fn product(&self, id: &str) -> Result<Option<Product>, ApiError> {
        self.find("/v1/products", id).await
    }

    /// The price with this id or this lookup key.
    pub(crate) async fn price(&self, name: &str) -> Result<Option<Price>, ApiError> {
        if let Some(price) = self.find("/v1/prices", name).await? {
            return Ok(Some(price));
        }
        let listed: Vec<Price> = self.parse_all(Request::new("/v1/prices").with("lookup_keys[]", name)).await?;
        Ok(listed.into_iter().find(|price| price.lookup_key.as_deref() == Some(name)))
    }

    async fn find<T: DeserializeOwned>(&self, collection: &str, id: &str) -> Result<Option<T>, ApiError> {
        // Anything else could change the request's path.
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Ok(None);
        }
        match self.get(&Request::new(format!("{collection}/{id}"))).await {
            Ok(reply) => serde_json::from_slice(&reply.value).map(Some).map_err(unreadable),
            Err(ApiError::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn parse_all<T: DeserializeOwned>(&self, list: Request) -> Result<Vec<T>, ApiError> {
        let entries = self.all(&list.with("limit", 100)).await?;
        entries.into_iter().map(|entry| serde_json::from_value(entry).map_err(unreadable)).collect()
    }
}

fn unreadable(_: serde_json::Error) -> ApiError {
    ApiError::Failed("the reply is not one of Stripe's products or prices; check `api_base`".to_owned())
}
