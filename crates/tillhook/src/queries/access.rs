//! Look-ups of access that arrive during one read share the next.
//!
//! Nothing is cached, and each is answered by a read that began after it was asked. So none is stale, on any instance.

use tillhook_core::{fact::Access, ledger::Scope};
use tokio::sync::{mpsc, oneshot};

use crate::{
    settings::LiveSettings,
    store::{Store, StoreError, access::Glance},
};

/// A read of this many takes about a millisecond.
const MAX_BATCH: usize = 128;

struct Waiting {
    person: (Scope, String),
    reply: oneshot::Sender<Result<Glance, StoreError>>,
}

pub(crate) struct AccessReader {
    queue: mpsc::UnboundedSender<Waiting>,
    store: Store,
    settings: LiveSettings,
}

impl AccessReader {
    /// Starts the task that reads, which ends when the reader is dropped.
    pub fn start(store: Store, settings: LiveSettings) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(read_batches(store.clone(), settings.clone(), waiting));
        Self { queue, store, settings }
    }

    pub async fn read(&self, scope: Scope, id: &str) -> Result<Option<Access>, StoreError> {
        let (reply, replied) = oneshot::channel();
        _ = self.queue.send(Waiting { person: (scope.clone(), id.to_owned()), reply });
        // The task also ends with the runtime that it was started on.
        match replied.await.unwrap_or(Ok(Glance::Undecided))? {
            Glance::Found(access) => Ok(access.map(|access| *access)),
            Glance::Undecided => self.store.access(scope, id.to_owned(), self.settings.get()).await,
        }
    }
}

async fn read_batches(store: Store, settings: LiveSettings, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (people, replies): (Vec<_>, Vec<_>) = batch.drain(..).map(|one| (one.person, one.reply)).unzip();
        match store.glance_at_access(people, settings.get()).await {
            Ok(glances) => replies.into_iter().zip(glances).for_each(|(reply, glance)| _ = reply.send(Ok(glance))),
            Err(error) => {
                // Those that have queued up meanwhile fail too, or each batch of them would wait out a timeout of its own.
                let queued = std::iter::from_fn(|| Some(queue.try_recv().ok()?.reply));
                replies.into_iter().chain(queued).for_each(|reply| _ = reply.send(Err(error.clone())));
            }
        }
    }
}
