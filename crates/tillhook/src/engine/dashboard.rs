//! What the dashboard needs beyond the library's API.

use jiff::Timestamp;
use tillhook_core::{
    fact::Dispute,
    ledger::{Ledger, Missing, Scope},
};

use super::Engine;
use crate::{
    StoreError,
    query::{MessageFilter, Page, Paging},
};
pub(crate) use crate::{
    receive::{RejectionGroup, RejectionState},
    store::{
        operate::resend::{Resend, Resent},
        query::{
            activity::Activity,
            disputes::DisputeGroup,
            tracking::{Outdated, Tracked},
        },
    },
};

impl Engine {
    pub(crate) async fn ask_ledger<T: Send + 'static>(
        &self,
        scope: &Scope,
        question: impl Fn(&Ledger) -> Result<T, Missing> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.inner.store.ask_ledger(scope.clone(), move |ledger| question(ledger)).await
    }

    pub(crate) async fn track_objects(&self, scope: &Scope, ids: Vec<String>) -> Result<Vec<Tracked>, StoreError> {
        self.inner.store.track_objects(scope.clone(), ids, self.settings()).await
    }

    pub(crate) async fn track_messages(&self, source: &str, ids: Vec<String>) -> Result<Vec<Tracked>, StoreError> {
        self.inner.store.track_messages(source, ids, self.settings()).await
    }

    pub(crate) async fn all_disputes(
        &self,
        group: DisputeGroup,
        filter: MessageFilter,
        paging: Paging,
    ) -> Result<Page<(Scope, Dispute)>, StoreError> {
        self.inner.store.all_disputes(group, filter, paging).await
    }

    pub(crate) async fn activity(&self, destination: &str) -> Result<Activity, StoreError> {
        self.inner.store.activity(destination.to_owned()).await
    }

    pub(crate) async fn store_time(&self) -> Result<Timestamp, StoreError> {
        self.inner.store.time().await
    }

    pub(crate) fn rejection_groups(&self) -> Vec<RejectionGroup> {
        self.inner.receiver.rejection_groups()
    }

    pub(crate) async fn resend(&self, resend: Resend) -> Result<Resent, StoreError> {
        let destination = resend.destination.clone();
        let resent = self.inner.store.resend(resend).await?;
        if let Resent::Queued(_) = resent {
            tracing::info!(destination, count = 1, "deliveries replayed");
            self.inner.signals.delivery_due.notify(&destination);
        }
        Ok(resent)
    }

    pub(crate) async fn taken_over(&self, deliveries: Vec<i64>) -> Result<Vec<i64>, StoreError> {
        self.inner.store.taken_over(deliveries).await
    }

    pub(crate) async fn end_session(&self, id: &str, expires_at: Timestamp) -> Result<(), StoreError> {
        self.inner.store.end_session(id.to_owned(), expires_at.as_millisecond()).await
    }

    pub(crate) async fn has_session_ended(&self, id: &str) -> Result<bool, StoreError> {
        self.inner.store.has_session_ended(id.to_owned()).await
    }
}
