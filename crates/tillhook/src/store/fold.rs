//! Drives the core's pure fold over a batch, loading the rows that it needs in as few trips as possible.

use std::collections::{BTreeSet, HashSet};

use tillhook_core::ledger::{Context, Effects, Key, Missing, Observation, Reading, Rules, Scope};

use super::{
    StoreError, accept::Reach, apply::RowName, driver::Tx, ledger::WorkingSets, registry::KnownSource, work::Work,
};
use crate::clock::{Millis, timestamp};

/// One thing for the ledger to take in.
struct FoldStep<'a> {
    source: &'a KnownSource,
    account: Option<&'a str>,
    /// Steps with the same lane keep their order.
    lane: &'a str,
    input: Input<'a>,
    /// Change the state, and record no facts.
    quiet: bool,
}

enum Input<'a> {
    Observation(&'a Observation),
    /// An event of a shared account, whose owner matters even if the ledger doesn't read its type.
    Shared(&'a Reading),
    Timer(&'a Key),
    Rebuild(&'a Key),
}

impl<'a> FoldStep<'a> {
    /// `None` for work that has nothing for the ledger.
    fn of(work: &'a Work, sources: &'a [KnownSource], rules: &Rules) -> Option<Self> {
        let named = |name: &str| sources.iter().find(|source| source.name == name);
        let of_row = |row: &'a RowName, input| {
            Some(FoldStep {
                source: named(&row.source)?,
                account: row.account.as_deref(),
                lane: &row.key.id,
                input,
                quiet: false,
            })
        };
        match work {
            Work::Event(one) => Some(FoldStep {
                source: named(&one.event.source)?,
                account: one.event.envelope.account.as_deref(),
                lane: &one.reading.lane,
                input: match one.event.reach {
                    Reach::Nothing => return None,
                    _ if rules.only.contains_key(&one.event.source) => Input::Shared(&one.reading),
                    _ => Input::Observation(one.reading.observation.as_ref()?),
                },
                quiet: one.event.reach == Reach::Ledger,
            }),
            Work::Reply(reply) => Some(FoldStep {
                source: named(&reply.source)?,
                account: reply.account.as_deref(),
                lane: reply.observation.customer().unwrap_or_default(),
                input: Input::Observation(&reply.observation),
                quiet: reply.quiet,
            }),
            Work::Timer(row) => of_row(row, Input::Timer(&row.key)),
            Work::Rebuild(row) => of_row(row, Input::Rebuild(&row.key)),
        }
    }
}

/// A batch that is folded and not yet saved.
#[derive(Default)]
pub(super) struct Folded {
    pub sets: WorkingSets,
    /// Each item's index with its effects, in the order folded.
    pub effects: Vec<(usize, Effects)>,
}

pub(super) async fn fold(
    tx: &Tx,
    batch: &[&Work],
    sources: &[KnownSource],
    rules: &Rules,
    now: Millis,
) -> Result<Folded, StoreError> {
    let mut sets = WorkingSets::default();
    let mut foreseen = BTreeSet::new();
    let mut left = Vec::new();
    for (at, work) in batch.iter().enumerate() {
        let Some(step) = FoldStep::of(work, sources, rules) else { continue };
        let KnownSource { name, livemode, .. } = step.source;
        let set =
            sets.open(Scope { source: name.clone(), account: step.account.map(str::to_owned), livemode: *livemode });
        let keys = match step.input {
            Input::Observation(observation) => observation.keys(),
            Input::Shared(reading) => reading.observation.iter().flat_map(Observation::keys).collect(),
            Input::Timer(key) | Input::Rebuild(key) => vec![key.clone()],
        };
        foreseen.extend(keys.into_iter().map(|key| (set, key)));
        left.push((at, set, step));
    }
    sets.load(tx, foreseen).await?;

    let mut folded = Vec::with_capacity(left.len());
    loop {
        let mut missing = BTreeSet::new();
        let mut held_up = HashSet::new();
        left.retain(|&(at, set, FoldStep { source, lane, ref input, quiet, .. })| {
            if held_up.contains(lane) {
                return true;
            }
            let KnownSource { can_read, reread_always, is_catching_up: retell, .. } = *source;
            let first_start = timestamp(source.first_started_at);
            let context = Context { rules, now: timestamp(now), first_start, can_read, reread_always, quiet, retell };
            let effects = match input {
                Input::Observation(observation) => sets.get(set).fold(observation, &context),
                Input::Shared(reading) => sets.get(set).fold_event(reading, &context),
                Input::Timer(key) => sets.get(set).wake(key, &context),
                Input::Rebuild(key) => sets.get(set).rebuild(key, &context),
            };
            match effects {
                Ok(effects) => folded.push((at, effects)),
                Err(Missing(keys)) => {
                    missing.extend(keys.into_iter().map(|key| (set, key)));
                    held_up.insert(lane);
                }
            }
            held_up.contains(lane)
        });
        if left.is_empty() {
            return Ok(Folded { sets, effects: folded });
        }
        sets.load_missing(tx, missing).await?;
    }
}
