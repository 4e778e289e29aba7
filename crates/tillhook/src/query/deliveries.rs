//! Deliveries and their attempts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Page, Paging, RequestError};
use crate::{
    DeliveryState, Engine,
    store::{driver::Access, query::deliveries},
};

/// One event or fact owed to one destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Delivery {
    /// Its number.
    pub id: i64,
    /// Where it stands.
    pub state: DeliveryState,
    /// The name of its destination.
    pub destination: String,
    /// The id of its event or fact.
    pub message: String,
    /// The type of that event or fact.
    #[serde(rename = "type")]
    pub kind: String,
    /// The name of the source.
    pub source: String,
    /// The customer, payment or object whose deliveries never overlap with it.
    pub lane: String,
    /// The attempts that count towards the limit. A retry by a person starts them afresh.
    pub attempts: u32,
    /// Every attempt ever made, also during outages.
    pub tries: u32,
    /// Whether a replay made it.
    pub replayed: bool,
    /// When it was recorded, or last got fresh attempts.
    pub owed_at: Timestamp,
    /// When it is due, if it is waiting.
    pub due_at: Option<Timestamp>,
    /// When it stopped waiting, or was dismissed.
    pub finished_at: Option<Timestamp>,
    /// Why it was skipped.
    pub note: Option<String>,
    /// Its latest attempt.
    pub last_attempt: Option<Attempt>,
}

/// One try at a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// Counts from 1. Of the failures from the 50th on, only the latest is kept.
    pub number: u32,
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took, in milliseconds.
    pub took_ms: u32,
    /// Whether the destination accepted the delivery.
    pub succeeded: bool,
    /// The status code of the app's reply, if there was one.
    pub status: Option<u16>,
    /// The start of the app's reply, or why there was none.
    pub reply: String,
}

/// A delivery with its attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct DeliveryHistory {
    /// The delivery.
    #[serde(flatten)]
    pub delivery: Delivery,
    /// Its attempts, oldest first.
    pub history: Vec<Attempt>,
}

/// Which deliveries are wanted. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
pub struct DeliveryFilter {
    /// Only those in this state. A retry or a dismissal takes the dead ones by default.
    pub state: Option<DeliveryState>,
    /// Only those to this destination.
    pub destination: Option<String>,
    /// Only those of the event or fact with this id.
    pub message: Option<String>,
    /// Only those of this type of event or fact. `*` stands for any run of characters.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Only those of the customer with this id.
    pub customer: Option<String>,
    /// Only this source's.
    pub source: Option<String>,
    /// Only this connected account's, or with `self` the source's own.
    pub account: Option<String>,
    /// Only those whose `owed_at` is this time or later.
    pub since: Option<Timestamp>,
    /// Only those whose `owed_at` is before this time.
    pub until: Option<Timestamp>,
}

impl Engine {
    /// Lists deliveries, newest first.
    pub async fn deliveries(&self, filter: &DeliveryFilter, paging: Paging) -> Result<Page<Delivery>, RequestError> {
        let filter = filter.clone();
        let read = self.inner.store.transact(Access::Read, async move |tx| {
            let found = deliveries::scan(&tx, &filter).await?.walk(&tx, paging.walk()).await?;
            let loaded = deliveries::load(&tx, &found.keys, 1).await?;
            Ok(Page::new(loaded.into_iter().map(|one| one.delivery).collect(), &found))
        });
        Ok(read.await?)
    }

    /// A delivery, with its attempts and the app's replies.
    pub async fn delivery(&self, id: i64) -> Result<Option<DeliveryHistory>, RequestError> {
        let read =
            self.inner.store.transact(Access::Read, async move |tx| deliveries::load(&tx, &[id], usize::MAX).await);
        Ok(read.await?.pop())
    }
}
