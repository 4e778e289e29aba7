//! The one alert that can't be kept in the store. Each instance posts its own.

use super::{Alert, AlertKind, lock, post, words};
use crate::{
    Answer, Engine, StoreError,
    clock::{Millis, millis},
    store::alerts::Episode,
};

#[derive(Default)]
pub(super) struct StoreTrouble {
    /// How many events had been answered with a 200 and with a 503 at the last look.
    answered: (u64, u64),
    /// Whether a 503 has gone out with no 200 since.
    refusing: bool,
    since: Option<Millis>,
    open: Option<Episode>,
}

impl Engine {
    /// `failure` is why the store couldn't be read just now, if it couldn't.
    pub(super) async fn watch_store(&self, failure: Option<&StoreError>) {
        let (meters, state) = (&self.inner.meters, &self.inner.lookout.store_trouble);
        let answered =
            (meters.answers(Answer::Queued) + meters.answers(Answer::Ignored), meters.answers(Answer::Unavailable));
        let (refusing, refused_anew) = {
            let mut state = lock(state);
            let (stored, refused) = std::mem::replace(&mut state.answered, answered);
            state.refusing = answered.0 == stored && (state.refusing || answered.1 > refused);
            (state.refusing, answered.1 > refused)
        };
        let cause = match failure {
            Some(error) => Some(error.clone()),
            None if refusing && refused_anew => {
                self.inner.inbox.failure().or_else(|| Some(StoreError::unavailable("commits take longer than 5 s")))
            }
            // On a quiet account no further event may come to show that it lasts.
            None if refusing => self.inner.store.try_writing().await.err(),
            None => None,
        };
        let due = lock(state).judge(cause, refusing, self.clock().millis(), millis(self.settings().alert_after));
        if let Some(episode) = due
            && self.announce_alert(&episode.clone().into_alert(), episode.tries == 1).await
            && let Some(open) = &mut lock(state).open
        {
            open.post_at = None;
        }
    }

    /// This instance's alert about its store, if that is open.
    pub(crate) fn store_alert(&self) -> Option<Alert> {
        lock(&self.inner.lookout.store_trouble).open.clone().map(Episode::into_alert)
    }
}

impl StoreTrouble {
    /// Gives the episode if it should be posted now.
    fn judge(&mut self, cause: Option<StoreError>, refusing: bool, now: Millis, after: Millis) -> Option<Episode> {
        match cause {
            Some(cause) => {
                let since = *self.since.get_or_insert(now);
                if now - since >= after {
                    let fresh = Episode::new(AlertKind::StoreUnavailable, "database", &words::store(&cause), now);
                    self.open.get_or_insert(Episode { since, post_at: Some(now), ..fresh }).seen_at = now;
                }
            }
            // A disk that is nearly full takes a small write, so only a stored event proves that it is over.
            None if refusing => {}
            None => (self.since, self.open) = (None, None),
        }
        let open = self.open.as_mut().filter(|open| open.post_at.is_some_and(|at| at <= now))?;
        (open.post_at, open.tries) = (Some(now + post::pause(open.tries)), open.tries + 1);
        Some(open.clone())
    }
}
