//! Functions in this process as destinations.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// An event or a fact on its way to a handler.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// The event's or the fact's id, the same at every attempt.
    pub id: String,
    /// Its type, such as `invoice.paid` or `order.paid`.
    pub kind: String,
    /// The name of its source.
    pub source: String,
    /// Its JSON. An event's is byte for byte what Stripe sent.
    pub body: Bytes,
    /// Whether a later state of the event's object is known.
    pub superseded: bool,
}

/// How an attempt went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The work is done.
    Done,
    /// It failed for this reason. It is tried again with backoff, until it is dead.
    Retry(String),
    /// Try again after this long. It costs no attempt in a delivery's first three days.
    RetryLater(Duration),
    /// It can never succeed, for this reason. It is dead until a person retries it.
    GiveUp(String),
}

/// An async function that takes deliveries. A panic in it is a failed attempt.
#[derive(Clone)]
pub struct Handler(Arc<dyn Fn(Message) -> BoxFuture<'static, Outcome> + Send + Sync>);

impl Handler {
    /// Wraps `function`.
    pub fn new<F: Future<Output = Outcome> + Send + 'static>(
        function: impl Fn(Message) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |message| Box::pin(function(message))))
    }

    pub(crate) async fn call(&self, message: Message) -> Outcome {
        self.0(message).await
    }
}

impl std::fmt::Debug for Handler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Handler")
    }
}
