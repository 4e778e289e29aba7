//! Playing the model's lives to an engine, whose clock keeps up with them.

use std::{ops::Range, sync::Arc};

use jiff::Timestamp;
use tillhook::{Clock, Settings};
use tillhook_drill::{
    model::{Interval, Life, Price, Recurrence},
    sample::Sample,
};

use super::{Backend, Database, Rig, seconds};

/// The seed or the range in `TILLHOOK_SEEDS`, or else the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("TILLHOOK_SEEDS") else { return usual };
    match text.split_once("..") {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().unwrap()..text.parse::<u64>().unwrap() + 1,
    }
}

pub fn monthly(product: &str, cents: i64) -> Price {
    Price::new(product, cents, Recurrence::Licensed(Interval::Month))
}

impl Rig {
    /// One whose clock stands at the life's present.
    pub async fn for_life(backend: Backend, life: &Life, change: impl FnOnce(&mut Settings)) -> Self {
        let clock = Clock::stopped_at(Timestamp::from_second(life.now()).unwrap());
        Self::at(Arc::new(Database::new(backend).await), clock, change).await
    }

    /// Moves the clock to a Unix second, unless it is past that, and does all the work that has fallen due.
    pub async fn pass_until(&self, second: i64) {
        self.pass(seconds(u64::try_from(second - self.clock.now().as_second()).unwrap_or(0))).await;
    }

    /// Sends each event in the second in which it happened.
    pub async fn play(&self, events: &[Sample]) {
        for together in events.chunk_by(|one, next| one.created() == next.created()) {
            self.pass_until(together[0].created()).await;
            for event in together {
                assert!(self.send(event).await.starts_with("200 "));
            }
            self.settle().await;
        }
    }
}
