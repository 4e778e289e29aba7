//! What the fake's server and its handles share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::account::Account;
use super::gap::Gap;
use super::script::Script;

/// The id of the key's own account.
pub const ACCOUNT_ID: &str = "acct_1FakeStripe00000";

/// A request that the fake has received. Its key is not kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoggedRequest {
    /// Such as `GET`.
    pub method: String,
    /// The path, without the query.
    pub path: String,
    /// The query's parameters, decoded.
    pub query: Vec<(String, String)>,
    /// `Stripe-Account`, or else `Stripe-Context`.
    pub account: Option<String>,
    /// `Stripe-Version`.
    pub version: Option<String>,
    /// Whether there was an `Authorization` header.
    pub has_key: bool,
    /// The status of the reply.
    pub status: u16,
}

#[derive(Debug)]
pub(super) struct SharedState {
    pub(super) state: Mutex<FakeState>,
    pub(super) request_count: watch::Sender<usize>,
}

#[derive(Debug, Default)]
pub(super) struct FakeState {
    pub(super) accounts: HashMap<String, Account>,
    /// `None` accepts any test key.
    pub(super) key: Option<String>,
    pub(super) hides_subscribers: bool,
    pub(super) frozen_at: Option<i64>,
    pub(super) rate_limit: Option<u32>,
    /// The latest second with requests, and how many it has had.
    pub(super) rate_window: (i64, u32),
    pub(super) scripts: Vec<Script>,
    pub(super) requests: VecDeque<LoggedRequest>,
    pub(super) gaps: VecDeque<Gap>,
}

impl SharedState {
    pub(super) fn lock(&self) -> MutexGuard<'_, FakeState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FakeState {
    pub(super) fn now(&self) -> i64 {
        self.frozen_at.unwrap_or_else(|| jiff::Timestamp::now().as_second())
    }
}
