//! A Stripe account in one mode.

use std::{sync::Arc, time::Duration};

use tillhook_core::secret::{ApiKey, SigningSecret};
use url::{Host, Url};

use super::{Section, SettingsError};
use crate::stripe::Api;

const STRIPE_API: &str = "https://api.stripe.com";

/// Whether real money moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Test mode or a sandbox. Live events are rejected.
    Test,
    /// Live mode. Test events are stored and have no effect.
    Live,
}

/// One Stripe account in one mode. Nothing crosses between sources.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Source {
    /// The last part of its URL, `/webhooks/{name}`.
    pub name: String,
    /// Test or live.
    pub mode: Mode,
    /// The signing secret of every endpoint of this account.
    pub secrets: Vec<SigningSecret>,
    /// How far a signature's time may be from ours, either way. Five minutes by default.
    pub tolerance: Duration,
    /// Events of another API release are flagged.
    pub api_version: Option<String>,
    /// A read-only key, for re-reads, thin events, line items and sync.
    pub api_key: Option<ApiKey>,
    /// The only place that the key is sent to.
    pub api_base: Url,
    /// Answers for Stripe in place of `api_key` and `api_base`.
    pub api: Option<Arc<dyn Api>>,
    /// How often to look for missed events. 15 minutes by default.
    pub sync_every: Duration,
    /// Read a subscription from Stripe on each of its events, not only where the events can't decide.
    pub reread_always: bool,
}

impl Source {
    /// A source with default settings and no API key.
    pub fn new(name: impl Into<String>, mode: Mode, secrets: impl IntoIterator<Item = SigningSecret>) -> Self {
        Self {
            name: name.into(),
            mode,
            secrets: secrets.into_iter().collect(),
            tolerance: Duration::from_secs(300),
            api_version: None,
            api_key: None,
            api_base: Url::parse(STRIPE_API).expect("a constant URL"),
            api: None,
            sync_every: Duration::from_secs(15 * 60),
            reread_always: false,
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.mode == Mode::Live
    }

    pub(crate) fn can_read(&self) -> bool {
        self.api_key.is_some() || self.api.is_some()
    }

    pub(super) fn check(&self) -> Result<(), SettingsError> {
        let section = Section(&["sources", &self.name]);
        section.require(!self.secrets.is_empty(), "secrets", "add the endpoint's signing secret (whsec_…)")?;
        section.require(
            self.tolerance >= Duration::from_secs(1),
            "tolerance",
            "must be at least 1s, and can't be turned off; the default is 300s",
        )?;
        section.require(
            self.api_key.as_ref().is_none_or(|key| key.livemode() == self.is_live()),
            "api_key",
            "this key belongs to the other mode; use a live key for a live source and a test key for a test source",
        )?;
        section.require(
            self.api_base.scheme() == "https" || self.api_base.scheme() == "http" && is_loopback(&self.api_base),
            "api_base",
            "must begin with https:// unless it is a loopback address, since the API key is sent there",
        )?;
        section.require(!self.sync_every.is_zero(), "sync_every", "must be above zero; the default is 15m")?;
        section.require(!self.reread_always || self.can_read(), "reread", "needs an api_key to read with")
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
