//! Drives the core's pure fold over a batch, loading the rows that it needs in as few trips as possible.

use std::collections::{BTreeSet, HashSet};

use tillhook_core::ledger::{Context, Effects, Key, Missing, Observation, Rules, Scope};

use crate::{
    clock::{Millis, timestamp},
    store::{StoreError, driver::Tx, ledger::Books, registry::KnownSource},
};

/// One thing for the ledger to take in.
pub(crate) struct Step<'a> {
    pub source: &'a KnownSource,
    pub account: Option<&'a str>,
    /// Steps with the same lane keep their order.
    pub lane: &'a str,
    pub input: Input<'a>,
    /// Change the state, and record no facts.
    pub quiet: bool,
}

pub(crate) enum Input<'a> {
    Observation(&'a Observation),
    Timer(&'a Key),
}

/// Folds the steps and saves the rows that changed. Gives each step's index with its effects, in the order folded.
pub(crate) async fn fold(
    tx: &Tx,
    steps: &[Step<'_>],
    rules: &Rules,
    now: Millis,
) -> Result<Vec<(usize, Effects)>, StoreError> {
    let (mut books, mut foreseen, mut left) = (Books::default(), BTreeSet::new(), Vec::new());
    for (at, step) in steps.iter().enumerate() {
        let (source, account) = (step.source.name.clone(), step.account.map(str::to_owned));
        let book = books.open(Scope { source, account, livemode: step.source.livemode });
        let keys = match step.input {
            Input::Observation(observation) => observation.keys(),
            Input::Timer(key) => vec![key.clone()],
        };
        foreseen.extend(keys.into_iter().map(|key| (book, key)));
        left.push((at, book));
    }
    books.load(tx, foreseen).await?;

    let mut folded = Vec::with_capacity(steps.len());
    loop {
        let (mut missing, mut held_up) = (BTreeSet::new(), HashSet::new());
        left.retain(|&(at, book)| {
            let Step { source, lane, input, quiet, .. } = &steps[at];
            if held_up.contains(lane) {
                return true;
            }
            let (can_read, reread_always) = (source.can_read, source.reread_always);
            let context = Context { rules, now: timestamp(now), can_read, reread_always, quiet: *quiet };
            let effects = match input {
                Input::Observation(observation) => books.get(book).fold(observation, &context),
                Input::Timer(key) => books.get(book).wake(key, &context),
            };
            match effects {
                Ok(effects) => folded.push((at, effects)),
                Err(Missing(keys)) => {
                    missing.extend(keys.into_iter().map(|key| (book, key)));
                    held_up.insert(lane);
                }
            }
            held_up.contains(lane)
        });
        if left.is_empty() {
            return books.save(tx).map(|()| folded);
        }
        books.load_missing(tx, missing).await?;
    }
}
