//! What a scenario is, and what it may need.

use std::str::FromStr;

use serde::Serialize;

use super::plan::RoundPlan;
use crate::error::DrillError;

/// One of Stripe's hard deliveries.
#[derive(Debug, Serialize)]
pub struct Scenario {
    /// The name by which it is selected and reported.
    pub name: &'static str,
    /// What Stripe does, in a sentence.
    pub stripe: &'static str,
    /// The usual fix for an endpoint that fails it.
    pub fix: &'static str,
    /// What the drill must be given before it can play this scenario.
    pub needs: &'static [Need],
    #[serde(skip)]
    pub(crate) script: fn(&mut RoundPlan<'_>),
}

/// Something that only some endpoints, or some runs, have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Need {
    /// Commands that stop and restart the endpoint's database.
    Outage,
    /// The secret that is being rolled away.
    OldSecret,
    /// The fake Stripe API, with the endpoint pointed at it.
    StripeApi,
    /// An endpoint that is set up for more than ordinary events.
    Also(Also),
}

impl From<Need> for &'static str {
    /// The options that meet the need.
    fn from(need: Need) -> Self {
        match need {
            Need::Outage => "--break and --mend",
            Need::OldSecret => "--old-secret",
            Need::StripeApi => "--stripe-api",
            Need::Also(Also::Thin) => "--also thin",
            Need::Also(Also::Versions) => "--also versions",
            Need::Also(Also::Connect) => "--also connect",
            Need::Also(Also::ChargeRefunds) => "--also charge-refunds",
        }
    }
}

/// Ways in which only some endpoints are set up at Stripe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Also {
    /// Thin events.
    Thin,
    /// Events of several API versions.
    Versions,
    /// Events of connected accounts.
    Connect,
    /// `charge.refunded` with none of the refund's own events.
    ChargeRefunds,
}

impl FromStr for Also {
    type Err = DrillError;

    fn from_str(text: &str) -> Result<Self, DrillError> {
        match text.trim().to_lowercase().as_str() {
            "thin" => Ok(Self::Thin),
            "versions" => Ok(Self::Versions),
            "connect" => Ok(Self::Connect),
            "charge-refunds" => Ok(Self::ChargeRefunds),
            _ => Err(DrillError::Usage("it takes thin, versions, connect or charge-refunds".into())),
        }
    }
}
