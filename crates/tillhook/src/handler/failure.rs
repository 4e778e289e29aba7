//! What a handler returns when its work isn't done.

use std::{error::Error, iter::successors, time::Duration};

use super::Outcome;

/// Why a handler didn't finish, and what should happen next.
///
/// `?` turns any `Error + Send + Sync`, an `anyhow::Error` or a string into a failed attempt. The error and its causes are
/// stored with the attempt, for the dashboard and the API. They may hold personal data, so they stay out of the log.
///
/// ```
/// use std::time::Duration;
/// use tillhook::{Failure, fact::OrderPaid};
///
/// async fn fulfil(warehouse_is_open: bool, paid: OrderPaid) -> Result<(), Failure> {
///     let reference = paid.order.reference.ok_or(Failure::give_up("the order has no reference"))?;
///     if !warehouse_is_open {
///         return Err(Failure::retry_later(Duration::from_secs(600)));
///     }
///     std::fs::write("next-parcel.txt", reference)?;
///     Ok(())
/// }
/// ```
// It can't implement `Error` itself, as that would overlap with the conversion from every error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(Outcome);

impl Failure {
    /// A failed attempt. The delivery is tried again with backoff, until it is dead.
    pub fn retry(why: impl ToString) -> Self {
        Self(Outcome::Retry(why.to_string()))
    }

    /// Not now. The delivery is tried again after `wait`, which costs no attempt in its first three days.
    pub fn retry_later(wait: Duration) -> Self {
        Self(Outcome::RetryLater(wait))
    }

    /// It can never succeed. The delivery is dead until a person retries it.
    pub fn give_up(why: impl ToString) -> Self {
        Self(Outcome::GiveUp(why.to_string()))
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut why = error.to_string();
        for cause in successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
            // Many errors already end with their cause.
            if !why.ends_with(&cause) {
                why = format!("{why}: {cause}");
            }
        }
        Self::retry(why)
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}
