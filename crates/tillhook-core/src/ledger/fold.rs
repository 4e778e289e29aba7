//! One fold: merge something into the records, then derive each row that this may have changed.

use std::collections::BTreeSet;

use super::{
    context::{Context, Effects, Scope},
    derive::Cause,
    draft::{Draft, Loaded},
    key::{Key, Missing},
    kinds,
    merge::{Merge, Shown},
    reads::Mode,
    row::AnyRow,
    sharing,
};

pub(super) struct Fold<'a> {
    pub loaded: &'a Loaded,
    pub scope: &'a Scope,
    pub context: &'a Context<'a>,
    pub stamp: u32,
    pub mode: Mode,
    pub event: Option<&'a str>,
}

pub(super) struct Folded {
    pub written: Vec<(Key, Box<dyn AnyRow>)>,
    pub effects: Effects,
}

impl Fold<'_> {
    /// A row that other rules or an earlier version derived is first rebuilt as it stands. Otherwise what only the new
    /// rules make true would pass for news that came with this fold.
    pub fn run(&self, merge: impl Fn(&mut Merge) -> Result<(), Missing>) -> Result<Folded, Missing> {
        let mut outdated = BTreeSet::new();
        loop {
            let known = outdated.len();
            let folded = self.attempt(&merge, &mut outdated)?;
            if outdated.len() == known || self.mode == Mode::Rebuild {
                return Ok(folded);
            }
        }
    }

    /// Rebuilds the `outdated` rows and then folds, adding any more that it meets.
    fn attempt(
        &self,
        merge: impl Fn(&mut Merge) -> Result<(), Missing>,
        outdated: &mut BTreeSet<Key>,
    ) -> Result<Folded, Missing> {
        let Fold { scope, context, stamp, mode, event, .. } = *self;
        let mut effects = Effects::default();
        let mut rows = Draft::new(self.loaded, Some(stamp));
        let only = context.rules.only.get(&scope.source);
        let rebuild = Cause { scope, context, mode: Mode::Rebuild, event: None, shown: &Shown::default(), stamp, only };
        rows.touch(outdated.iter().cloned());
        derive_pending(&mut rows, rebuild, &mut effects)?;

        let mut merging = Merge {
            rows,
            mode,
            now_ms: context.now.as_millisecond(),
            first_start: context.first_start.as_second(),
            can_read: context.can_read,
            reread_always: context.reread_always,
            shown: Shown::default(),
            reads: Vec::new(),
            flags: Vec::new(),
        };
        merge(&mut merging)?;
        let Merge { mut rows, shown, reads, flags, .. } = merging;
        effects.reads.extend(reads);
        // What was wrong with something that is read again has been said already.
        effects.flags.extend(flags.into_iter().filter(|_| mode != Mode::Rebuild));
        derive_pending(&mut rows, Cause { mode, event, shown: &shown, ..rebuild }, &mut effects)?;

        outdated.extend(rows.outdated.take());
        if rows.met_later_version.get() {
            return Ok(Folded { written: Vec::new(), effects: Effects { is_deferred: true, ..Effects::default() } });
        }
        let mut asked = BTreeSet::new();
        effects.reads.retain(|read| context.can_read && asked.insert(read.clone()));
        Ok(Folded { written: rows.written, effects })
    }
}

/// Derives the touched rows in the order of their kinds.
fn derive_pending(rows: &mut Draft, cause: Cause, effects: &mut Effects) -> Result<(), Missing> {
    while let Some(key) = rows.pending.pop_first() {
        if let Some(only) = cause.only {
            sharing::settle(&key, only, cause, rows, effects)?;
        }
        (kinds::of(key.kind).derive)(&key, cause, rows, effects)?;
        rows.need_pending()?;
    }
    Ok(())
}
