//! What an [`Engine`](crate::Engine) can be asked, and its answers. The admin API gives the same types as JSON.
//!
//! ```no_run
//! # async fn example(engine: tillhook::Engine) -> Result<(), tillhook::query::RequestError> {
//! use tillhook::query::{EventFilter, Paging, Scope};
//!
//! let access = engine.access(&Scope::default(), "user_42").await?;
//! let may_enter = access.is_some_and(|access| access.active);
//!
//! let filter = EventFilter { kind: Some("invoice.*".into()), ..Default::default() };
//! let mut paging = Some(Paging::default());
//! while let Some(this) = paging {
//!     let page = engine.events(&filter, this).await?;
//!     page.data.iter().for_each(|event| println!("{}", event.id));
//!     paging = this.after(&page);
//! }
//! # Ok(()) }
//! ```

mod deliveries;
pub(crate) mod events;
mod facts;
mod ledger;
mod page;
mod search;

pub use deliveries::{Attempt, Delivery, DeliveryFilter, DeliveryHistory};
pub use events::{Event, EventFilter, Flag, Tail, TailRange};
pub use facts::{FactFilter, FactRecord};
pub use ledger::{LedgerFilter, MAX_WAIT, Scope};
pub use page::{BadCursor, Cursor, Page, Paging};
pub use search::{LedgerEntry, LedgerObject, Subject, Timeline, TimelineEntry};
pub use tillhook_core::fact::{Access, Dispute, Invoice, Order, Refund, Subscription};

use crate::StoreError;

/// Why a query or an operation can't be done. Each text names the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The thing to act on doesn't exist.
    #[error("{0}")]
    NotFound(String),
    /// It can't be done in the present state of things.
    #[error("{0}")]
    Conflict(String),
    /// It existed, and was pruned or erased.
    #[error("{0}")]
    Gone(String),
    /// The database didn't answer.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An account as the store has it.
pub(crate) fn stored_account(account: &str) -> &str {
    if account == "self" { "" } else { account }
}

/// Runs work that takes too long for an async thread, such as unpacking a page of bodies.
pub(crate) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)
}
