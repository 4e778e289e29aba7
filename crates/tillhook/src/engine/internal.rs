//! What the `tillhook` binary and the project's tests need beyond the library's API.

use std::sync::Arc;

use super::{Engine, EngineError, Parts, Purpose, supervisor};
use crate::{
    OpenError, Settings, Store, StoreError,
    metrics::Shed,
    operate::{Pass, Progress},
    operations::retire_source_batch,
    query::RequestError,
    store::health,
};

/// Not part of the library's API: any release may change it.
#[allow(async_fn_in_trait, reason = "only `Engine` implements it")]
pub trait Internals: Sized {
    /// An engine for one command where no server runs. It doesn't count as a source's first start, which is when
    /// tillhook takes the account's events over.
    async fn for_command(store: Store, settings: Settings) -> Result<Self, EngineError>;

    /// An engine for look-ups and lists alone. The store learns nothing of it or of its settings.
    async fn for_reading(store: Store, settings: Settings) -> Result<Self, EngineError>;

    /// Whether `location` has a store that opening would neither make nor upgrade.
    async fn has_store_at(location: &str) -> Result<bool, OpenError>;

    /// [`Engine::retire_source`] for when no engine can start, because `settings` have renamed the source.
    async fn retire_source_offline(
        store: &Store,
        settings: &Settings,
        source: &str,
        pass: Pass,
    ) -> Result<Progress, RequestError>;

    /// Does all the work that is due, other than delivering.
    async fn update_ledger(&self) -> Result<(), StoreError>;

    /// One step of the applier.
    async fn apply_once(&self) -> Result<(), StoreError>;

    /// One round of the alerter.
    async fn watch_once(&self) -> Result<(), StoreError>;

    /// One heartbeat.
    async fn beat_once(&self) -> Result<(), StoreError>;

    /// One round of the pruner. Gives the number of bodies removed.
    async fn prune(&self) -> Result<u64, StoreError>;

    /// One step of indexing for erasure. Tells whether there may be more to do.
    async fn index_once(&self) -> Result<bool, StoreError>;

    /// Counts what the HTTP server in front of the receiver turned away.
    fn count_shed(&self, shed: Shed);
}

impl Internals for Engine {
    async fn for_command(store: Store, settings: Settings) -> Result<Self, EngineError> {
        Self::open(store, settings, Purpose::Command).await
    }

    async fn for_reading(store: Store, mut settings: Settings) -> Result<Self, EngineError> {
        settings.check()?;
        settings.complete_rules();
        if let Some(mismatch) = store.mismatch(&settings).await? {
            return Err(mismatch.into());
        }
        let parts = Parts::new(store, Purpose::Command);
        parts.settings.set(Arc::new(settings));
        Ok(Self { inner: Arc::new(parts) })
    }

    async fn has_store_at(location: &str) -> Result<bool, OpenError> {
        health::is_current(location).await
    }

    async fn retire_source_offline(
        store: &Store,
        settings: &Settings,
        source: &str,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        if store.belongs_to_other_app(settings).await? {
            return Err(RequestError::Conflict(EngineError::OtherApp(settings.same_app_code()).to_string()));
        }
        retire_source_batch(store, settings, None, source, pass).await
    }

    async fn update_ledger(&self) -> Result<(), StoreError> {
        supervisor::update_ledger(&self.inner).await
    }

    async fn apply_once(&self) -> Result<(), StoreError> {
        self.inner.applier.apply_once().await.map(drop)
    }

    async fn watch_once(&self) -> Result<(), StoreError> {
        self.inner.alerter.watch_once().await
    }

    async fn beat_once(&self) -> Result<(), StoreError> {
        self.inner.store.heartbeat(self.inner.instance, self.settings()).await.map(drop)
    }

    async fn prune(&self) -> Result<u64, StoreError> {
        self.inner.pruner.prune().await
    }

    async fn index_once(&self) -> Result<bool, StoreError> {
        self.inner.store.index_next().await
    }

    fn count_shed(&self, shed: Shed) {
        self.inner.metrics.shed.add(shed, self.clock().millis());
    }
}
