//! A function for each type of fact.

use super::{Failure, routes::Routes};
use crate::{
    Destination, Takes,
    fact::{Fact, TypedFact},
};

/// A destination made of async functions that take [facts](crate::fact).
///
/// It is owed only the types that have a handler. A fact that nothing takes is recorded and logged.
///
/// ```
/// use tillhook::fact::{AccessChanged, Fact, OrderPaid};
/// use tillhook::{FactHandlers, Failure};
///
/// #[derive(Clone)]
/// struct Shop;
///
/// async fn fulfil(shop: Shop, paid: OrderPaid) -> Result<(), Failure> {
///     println!("ship {:?} unless {} was seen before", paid.order.reference, paid.id);
///     Ok(())
/// }
///
/// let handlers = FactHandlers::new("shop", Shop)
///     .on(fulfil)
///     .on(async |_, changed: AccessChanged| Ok(println!("active: {}", changed.access.active)))
///     .matching("dispute.*", async |_, fact: Fact| Ok(println!("{} for {}", fact.kind(), fact.object())));
///
/// // For anything but the default settings:
/// let mut destination = tillhook::Destination::from(handlers);
/// destination.concurrency = 4;
/// ```
#[derive(Clone, Debug)]
#[must_use = "pass it to `Settings::destination`"]
pub struct FactHandlers<S>(Routes<S>);

impl<S: Clone + Send + Sync + 'static> FactHandlers<S> {
    /// Deliveries are stored under `name`, so keep it across restarts. Each call gets a clone of `state`, such as your
    /// database's pool, or `()`.
    pub fn new(name: impl Into<String>, state: S) -> Self {
        Self(Routes::new(name.into(), state))
    }

    /// Handles the one type of fact that is `handler`'s second argument.
    ///
    /// # Panics
    ///
    /// If an earlier handler already takes that type.
    #[track_caller]
    pub fn on<T: TypedFact, F: Future<Output = Result<(), Failure>> + Send + 'static>(
        mut self,
        handler: impl Fn(S, T) -> F + Send + Sync + 'static,
    ) -> Self {
        self.0.add(T::KIND, |message| message.json(), handler);
        self
    }

    /// Handles the types that match `pattern` and have no earlier handler. `"*"` is all the rest.
    ///
    /// # Panics
    ///
    /// If an earlier pattern covers this one.
    #[track_caller]
    pub fn matching<F: Future<Output = Result<(), Failure>> + Send + 'static>(
        mut self,
        pattern: &str,
        handler: impl Fn(S, Fact) -> F + Send + Sync + 'static,
    ) -> Self {
        self.0.add(pattern, |message| message.json(), handler);
        self
    }
}

impl<S> From<FactHandlers<S>> for Destination {
    fn from(handlers: FactHandlers<S>) -> Self {
        handlers.0.into_destination(Takes::Facts)
    }
}
