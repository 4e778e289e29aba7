//! What a probe can report.

use serde_json::{Map, Value};

use crate::error::DrillError;
use crate::http::excerpt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    Fulfilments,
    OrderStatus,
    Amount,
    AmountRefunded,
    Refunds,
    DisputeStatus,
    DisputeCustomer,
    SubscriptionStatus,
    Quantity,
    Items,
    EndsAt,
    Access,
    UserAccess,
    InvoiceStatus,
    InvoiceRefunded,
    CreditGrants,
}

impl Field {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fulfilments => "fulfilments",
            Self::OrderStatus => "order_status",
            Self::Amount => "amount",
            Self::AmountRefunded => "amount_refunded",
            Self::Refunds => "refunds",
            Self::DisputeStatus => "dispute_status",
            Self::DisputeCustomer => "dispute_customer",
            Self::SubscriptionStatus => "subscription_status",
            Self::Quantity => "quantity",
            Self::Items => "items",
            Self::EndsAt => "ends_at",
            Self::Access => "access",
            Self::InvoiceStatus => "invoice_status",
            Self::UserAccess => "user_access",
            Self::InvoiceRefunded => "invoice_refunded",
            Self::CreditGrants => "credit_grants",
        }
    }

    /// Whether it counts something that can't be undone.
    pub(crate) fn is_count(self) -> bool {
        matches!(self, Self::Fulfilments | Self::CreditGrants | Self::Refunds)
    }

    /// This field of a probe's answer in its plain form, or `None` if the probe doesn't report it.
    ///
    /// Database drivers give counts as text and booleans as numbers, so those forms are taken too.
    pub(super) fn read(self, answer: &Map<String, Value>) -> Result<Option<Value>, DrillError> {
        let us_spelling = || answer.get("fulfillments").filter(|_| self == Self::Fulfilments);
        let Some(value) = answer.get(self.name()).or_else(us_spelling) else { return Ok(None) };
        let text = value.as_str().map(|text| text.trim().to_lowercase());
        let number = || value.as_number().cloned().or_else(|| text.as_ref()?.parse().ok()).map(whole_if_possible);
        let (plain, wanted) = match self {
            _ if self.is_count() && value.is_null() => (Some(0.into()), ""),
            _ if value.is_null() || text.as_deref() == Some("") => (Some(Value::Null), ""),
            Self::Fulfilments
            | Self::CreditGrants
            | Self::Refunds
            | Self::InvoiceRefunded
            | Self::Amount
            | Self::AmountRefunded
            | Self::Quantity
            | Self::Items => (number(), "a number"),
            Self::EndsAt => {
                let from_text = || Some(value.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second().into());
                (number().or_else(from_text), "Unix seconds or an RFC 3339 time")
            }
            Self::Access | Self::UserAccess => {
                (value.as_bool().or_else(|| Some(number()? != 0)).map(Value::Bool), "true or false")
            }
            Self::OrderStatus | Self::DisputeStatus | Self::SubscriptionStatus | Self::InvoiceStatus => {
                (text.as_deref().map(|text| excerpt(text.as_bytes()).into()), "text")
            }
            Self::DisputeCustomer => (value.as_str().map(|id| excerpt(id.trim().as_bytes()).into()), "a customer's id"),
        };
        let given = excerpt(value.to_string().as_bytes());
        plain
            .map(Some)
            .ok_or_else(|| DrillError::Probe(format!("gave {} as {given}, but it must be {wanted}.", self.name())))
    }
}

/// `1.0` is 1, but `10.5` stays as it is, to be reported.
fn whole_if_possible(number: serde_json::Number) -> Value {
    number.as_f64().filter(|float| float.fract() == 0.0).map_or(Value::Number(number), |float| (float as i64).into())
}
