//! The front for sync, import, rebuild and erasure.

use super::Engine;
use crate::{
    EraseRequest, Erasure, RebuildPreview, RebuildProgress, StoreError,
    query::{RequestError, Scope},
    sync::{ImportProgress, SyncOptions, SyncProgress},
};

impl Engine {
    /// Starts a search for missed events, which a running engine carries out. If the same one is unfinished, it goes on
    /// from where it was.
    ///
    /// # Errors
    ///
    /// If `scope` names no source with an API key, or the database doesn't answer.
    pub async fn start_sync(&self, scope: &Scope, options: SyncOptions) -> Result<SyncProgress, RequestError> {
        self.inner.syncer.start_sync(scope.resolve(&self.settings())?, options).await
    }

    /// How the latest sync that was asked for stands, if there was one.
    ///
    /// # Errors
    ///
    /// If `scope` names no source with an API key, or the database doesn't answer.
    pub async fn sync_progress(&self, scope: &Scope) -> Result<Option<SyncProgress>, RequestError> {
        self.inner.syncer.sync_progress(scope.resolve(&self.settings())?).await
    }

    /// Starts an import, which a running engine carries out. An unfinished one goes on from where it was.
    ///
    /// # Errors
    ///
    /// If `scope` names no source with an API key, or the database doesn't answer.
    pub async fn start_import(&self, scope: &Scope) -> Result<ImportProgress, RequestError> {
        self.inner.syncer.start_import(scope.resolve(&self.settings())?).await
    }

    /// How the latest import stands, if there was one.
    ///
    /// # Errors
    ///
    /// If `scope` names no source with an API key, or the database doesn't answer.
    pub async fn import_progress(&self, scope: &Scope) -> Result<Option<ImportProgress>, RequestError> {
        self.inner.syncer.import_progress(scope.resolve(&self.settings())?).await
    }

    /// Counts the objects that a rebuild would change, with examples. It changes nothing, and reads the whole ledger.
    ///
    /// # Errors
    ///
    /// If the database doesn't answer.
    pub async fn preview_rebuild(&self) -> Result<RebuildPreview, StoreError> {
        self.inner.rebuilder.preview().await
    }

    /// Starts working the ledger out again from its records and all that is still stored, which a running engine carries
    /// out. An unfinished one goes on from where it was. A change of rules or an upgrade starts one by itself.
    ///
    /// It also puts in force an edit of the plans that [is held back](crate::AlertKind::PlansHeld).
    ///
    /// # Errors
    ///
    /// If the database doesn't answer.
    pub async fn start_rebuild(&self) -> Result<RebuildProgress, StoreError> {
        self.inner.rebuilder.start().await
    }

    /// How the latest rebuild stands.
    ///
    /// # Errors
    ///
    /// If the database doesn't answer.
    pub async fn rebuild_progress(&self) -> Result<RebuildProgress, StoreError> {
        self.inner.store.rebuild_progress().await
    }

    /// Whether some of the ledger has yet to be worked out by this engine's rules.
    #[cfg(feature = "audit")]
    pub(crate) async fn ledger_lags(&self) -> Result<bool, StoreError> {
        self.inner.store.ledger_lags(self.settings().rules.clone()).await
    }

    /// Removes one person's e-mail addresses, names, postal addresses and metadata from all that is stored, and from
    /// whatever arrives about them later. Ids, amounts and states stay, and so do references that aren't e-mail addresses.
    ///
    /// It reads what an index leads to, and whatever a running engine has yet to index. It is safe to repeat.
    ///
    /// # Errors
    ///
    /// If the request names no source or no one person, or the database doesn't answer.
    pub async fn erase(&self, request: &EraseRequest) -> Result<Erasure, RequestError> {
        let source = Scope { source: request.source.clone(), account: None }.resolve(&self.settings())?.source;
        self.inner.eraser.erase(&source, request).await
    }
}
