//! Choosing a handler by type.

use std::time::Duration;

use tillhook_core::pattern;

use super::{Failure, Handler, Message, Outcome};
use crate::{Destination, Takes, Target};

/// A rolling deploy brings the instance that has the handler in about this long.
const MISSING_HANDLER_WAIT: Duration = Duration::from_secs(10);

/// One destination's handlers, of which the first that matches is called.
#[derive(Clone, Debug)]
pub(super) struct Routes<S> {
    name: String,
    state: S,
    handlers: Vec<(String, Handler)>,
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn new(name: String, state: S) -> Self {
        Self { name, state, handlers: Vec::new() }
    }

    /// `read` makes the handler's argument.
    #[track_caller]
    pub fn add<T: 'static, F: Future<Output = Result<(), Failure>> + Send + 'static>(
        &mut self,
        pattern: &str,
        read: fn(Message) -> serde_json::Result<T>,
        handle: impl Fn(S, T) -> F + Send + Sync + 'static,
    ) {
        let pattern = pattern.trim().to_ascii_lowercase();
        if let Some((earlier, _)) = find(&self.handlers, &pattern) {
            panic!(
                "the handler for {pattern:?} would never run, as the one for {earlier:?} comes first; swap or join them"
            );
        }
        let state = self.state.clone();
        let handler = Handler::new(move |message| {
            let work = read(message).map(|argument| handle(state.clone(), argument));
            async move {
                match work {
                    Ok(work) => work.await.map_or_else(Outcome::from, |()| Outcome::Done),
                    Err(error) => Failure::from(error).into(),
                }
            }
        });
        self.handlers.push((pattern, handler));
    }
}

impl<S> Routes<S> {
    /// A destination that is owed just the types that have a handler.
    pub fn into_destination(self, takes: fn(Vec<String>) -> Takes) -> Destination {
        let Self { name, handlers, .. } = self;
        let takes = takes(handlers.iter().map(|(pattern, _)| pattern.clone()).collect());
        let dispatch = Handler::new(move |message| {
            let handler = find(&handlers, &message.kind).map(|(_, handler)| handler.clone());
            async move {
                let Some(handler) = handler else {
                    // Another version of the app asked for it, so calling it done would lose it.
                    tracing::warn!(id = message.id, kind = message.kind, "a delivery waits for a handler of its type");
                    return Outcome::RetryLater(MISSING_HANDLER_WAIT);
                };
                handler.call(message).await
            }
        });
        Destination::new(name, takes, Target::Handler(dispatch))
    }
}

/// Given a pattern in place of a type, this finds a handler that takes all that the pattern would.
fn find<'a>(handlers: &'a [(String, Handler)], kind: &str) -> Option<&'a (String, Handler)> {
    let thin = pattern::is_thin(kind);
    handlers.iter().find(|(pattern, _)| pattern::matches_event(pattern, kind, thin))
}
