//! Reading a Checkout Session for a buyer who has come back before its webhook.

use std::sync::Arc;

use tillhook_core::ledger::{Read, Scope};

use super::{SourceClient, Syncer, in_time};
use crate::{
    StoreError,
    store::{record::Fence, work::NewReply},
    stripe::Request,
    worker::lock,
};

/// Anyone can put an id in a success page's URL, so these reads are never queued or retried, and can't crowd out others.
const MAX_AWAITED: usize = 4;
/// A session that was made within this many seconds of the first start is taken to have been paid after it.
const QUICKEST_PURCHASE: i64 = 60;

/// A session's place among those being read.
struct Awaited(Arc<SourceClient>, String);

impl Awaited {
    fn enter(client: Arc<SourceClient>, session: &str) -> Option<Self> {
        let mut awaited = lock(&client.awaited);
        let has_entered = awaited.len() < MAX_AWAITED && awaited.insert(session.to_owned());
        drop(awaited);
        has_entered.then(|| Self(client, session.to_owned()))
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        lock(&self.0.awaited).remove(&self.1);
    }
}

impl Syncer {
    /// Starts reading a session into the ledger, with the facts that its webhook would give. It does nothing without a
    /// key or while Stripe is busy: the webhook is still on its way.
    pub fn ask_for_session(self: &Arc<Self>, scope: Scope, session: &str) {
        let client = self.client(&scope.source).filter(|client| client.stripe.held_for() == 0);
        let Some((read, client)) = Read::session(session).zip(client) else { return };
        let Some(awaited) = Awaited::enter(client, session) else { return };
        let syncer = self.clone();
        // The waiter meets a failing store by itself.
        tokio::spawn(async move {
            _ = syncer.read_session(&awaited.0, scope.account.as_deref(), &read).await;
            drop(awaited)
        });
    }

    async fn read_session(&self, client: &SourceClient, account: Option<&str>, read: &Read) -> Result<(), StoreError> {
        let source = client.name.as_str();
        let session = read.object();
        let reply = match in_time(client.stripe.read(read, &Request::default().in_account(account))).await {
            Ok(reply) => reply,
            Err(error) => {
                tracing::debug!(source, session, %error, "an awaited session can't be read");
                return Ok(());
            }
        };
        // Whatever served the account before has fulfilled this one, and an old link mustn't buy it again.
        let first_start = self.store.first_started_at(source.to_owned()).await? / 1000;
        let json = tillhook_core::json::parse(&reply.value).unwrap_or_default();
        let is_before = |field: &str, second: i64| json[field].as_i64().is_some_and(|at| at < second);
        let quiet = is_before("expires_at", first_start);
        // One that was open at the first start may have been paid on either side of it, which only its webhook tells.
        let read = if is_before("created", first_start - QUICKEST_PURCHASE) {
            read.clone().in_background()
        } else {
            read.clone()
        };
        let reply = NewReply::answering(source, account, &read, reply.second, &reply.value);
        self.fold_replies(vec![NewReply { quiet, ..reply }], Fence::None).await.map(drop)
    }
}
