//! The facts that were recorded.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::fact::Fact;

use super::{Page, Paging, RequestError, compute};
use crate::{
    Engine, StoreError,
    clock::timestamp,
    store::{
        codec,
        driver::Access,
        query::messages::{self, StoredFact},
    },
};

/// A recorded fact: what destinations get, and the id of its object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FactRecord {
    /// The app's idempotency key.
    pub id: String,
    /// Its type, such as `order.paid`.
    #[serde(rename = "type")]
    pub kind: String,
    /// When it was recorded.
    pub timestamp: Timestamp,
    /// The name of its source.
    pub source: String,
    /// Whether real money is involved.
    pub livemode: bool,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// The id of the order, invoice, customer, refund, dispute or warning that it is about.
    pub object: String,
    /// The event that led to it, if one did and the fact isn't pruned.
    pub event: Option<String>,
    /// The state of its object at the time. Null once it is pruned.
    pub data: serde_json::Value,
}

impl FactRecord {
    /// The fact with typed data, unless that was pruned.
    pub fn fact(&self) -> Option<Fact> {
        serde_json::to_value(self).and_then(serde_json::from_value).ok()
    }
}

/// Which facts are wanted. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
pub struct FactFilter {
    /// Only the one with this id.
    pub id: Option<String>,
    /// Only this type. `*` stands for any run of characters.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Only those about the object with this id. A Checkout Session or a charge stands for its order.
    pub object: Option<String>,
    /// Only those of the customer with this id.
    pub customer: Option<String>,
    /// Only this source's.
    pub source: Option<String>,
    /// Only this connected account's, or with `self` the source's own.
    pub account: Option<String>,
    /// Only those recorded at this time or later.
    pub since: Option<Timestamp>,
    /// Only those recorded before this time.
    pub until: Option<Timestamp>,
}

impl Engine {
    /// Lists facts, newest first.
    pub async fn facts(&self, filter: &FactFilter, paging: Paging) -> Result<Page<FactRecord>, RequestError> {
        let filter = filter.clone();
        let read = self.inner.store.transact(Access::Read, async move |tx| {
            let found = messages::fact_scan(&tx, &filter).await?.walk(&tx, paging.walk()).await?;
            Ok((messages::facts(&tx, &found.keys).await?, found))
        });
        let (stored, found) = read.await?;
        let facts = compute(move || stored.into_iter().map(describe).collect::<Result<_, _>>()).await??;
        Ok(Page::new(facts, &found))
    }

    /// The fact with this id.
    pub async fn fact(&self, id: &str) -> Result<Option<FactRecord>, RequestError> {
        let filter = FactFilter { id: Some(id.to_owned()), ..FactFilter::default() };
        Ok(self.facts(&filter, Paging::default()).await?.data.pop())
    }
}

pub(super) fn describe(stored: StoredFact) -> Result<FactRecord, StoreError> {
    #[derive(Default, Deserialize)]
    struct Body {
        event: Option<String>,
        data: serde_json::Value,
    }
    let StoredFact { id, kind, source, livemode, account, object, recorded_at, packed, .. } = stored;
    // The parser's message could quote personal data.
    let damaged = |_| StoreError::data("a stored fact is damaged");
    let Body { event, data } = match packed {
        Some(packed) => serde_json::from_slice(&codec::unpack(&packed)?).map_err(damaged)?,
        None => Body::default(),
    };
    Ok(FactRecord { id, kind, timestamp: timestamp(recorded_at), source, livemode, account, object, event, data })
}
