//! An erasure's transactions.

pub(super) mod index;
pub(super) mod item;
pub(super) mod later;
pub(crate) mod person;
mod redact;
mod remove;
pub(crate) mod search;

use std::sync::Arc;

use super::{MessageKey, Store, StoreError, driver::Access, personal, replies, rules};
use crate::settings::Settings;

/// A batch of what is to be erased.
pub(crate) enum ErasureBatch {
    Messages(Vec<MessageKey>),
    Replies(Vec<i64>),
    Rows(Vec<String>),
}

impl Store {
    /// Writes the tombstones by which a person's later events are known. `named` is what the operator gave.
    pub(crate) async fn bury(&self, source: String, words: Vec<String>, named: String) -> Result<(), StoreError> {
        self.transact(Access::Exclusive, async move |tx| personal::bury(&tx, &source, &words, Some(&named))).await
    }

    /// How many deliveries of these messages are waiting or dead.
    pub(crate) async fn count_unfinished(&self, keys: Vec<MessageKey>) -> Result<u64, StoreError> {
        let work = self.transact(Access::Read, async move |tx| personal::work(&tx, &keys).await).await?;
        Ok(work.values().map(|work| work.unfinished() as u64).sum())
    }

    pub(crate) async fn erase(
        &self,
        source: String,
        found: ErasureBatch,
        settings: Arc<Settings>,
    ) -> Result<(), StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            let rules = rules::in_force(&tx, &settings.rules).await?;
            match found {
                ErasureBatch::Messages(keys) => remove::erase_messages(&tx, &source, &keys, &rules).await,
                ErasureBatch::Replies(seqs) => replies::delete(&tx, &seqs).await,
                ErasureBatch::Rows(ids) => remove::erase_rows(&tx, &source, &ids, &rules).await,
            }
        })
        .await
    }
}
