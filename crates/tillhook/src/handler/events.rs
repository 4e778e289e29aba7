//! A function for each pattern of event types.

use super::{Failure, Message, routes::Routes};
use crate::{Destination, Takes};

/// A destination made of async functions that take Stripe's own events, for what no [fact](crate::fact) covers.
///
/// It is owed only the types that have a handler. An event that neither it nor the ledger takes is stored and logged.
///
/// ```
/// use tillhook::EventHandlers;
///
/// #[derive(serde::Deserialize)]
/// struct Payout {
///     amount: i64,
/// }
///
/// let handlers = EventHandlers::new("books", ())
///     .on("payout.paid", async |(), event| Ok(println!("{} arrived", event.object::<Payout>()?.amount)))
///     .on("payout.*", async |(), event| Ok(println!("{}", event.kind)));
/// ```
#[derive(Clone, Debug)]
#[must_use = "pass it to `Settings::destination`"]
pub struct EventHandlers<S>(Routes<S>);

impl<S: Clone + Send + Sync + 'static> EventHandlers<S> {
    /// Deliveries are stored under `name`, so keep it across restarts. Each call gets a clone of `state`, such as your
    /// database's pool, or `()`.
    pub fn new(name: impl Into<String>, state: S) -> Self {
        Self(Routes::new(name.into(), state))
    }

    /// Handles the types that match `pattern` and have no earlier handler.
    ///
    /// `*` stands for any run of characters. Thin events match only patterns that begin `v1.` or `v2.`.
    ///
    /// # Panics
    ///
    /// If an earlier pattern covers this one.
    #[track_caller]
    pub fn on<F: Future<Output = Result<(), Failure>> + Send + 'static>(
        mut self,
        pattern: &str,
        handler: impl Fn(S, Message) -> F + Send + Sync + 'static,
    ) -> Self {
        self.0.add(pattern, Ok, handler);
        self
    }
}

impl<S> From<EventHandlers<S>> for Destination {
    fn from(handlers: EventHandlers<S>) -> Self {
        handlers.0.into_destination(Takes::Events)
    }
}
