//! The merge step: takes an observation into the records. It knows nothing of the rules, and records no fact.

use std::{fmt::Debug, sync::Arc};

use super::{
    draft::Draft,
    key::{Key, Kind, Missing},
    occurrence::{Occurrence, Witness},
    position::Position,
    reads::{Mode, Read, Target},
    row::Record,
    rules::Rules,
    timeline::{Sighting, Snapshot, Timeline},
};
use crate::fact::TypedFact;

/// One object as an event or a read showed it, in a form that no API version shows through.
pub(super) trait Observed: Debug + Send + Sync {
    /// The rows that merging it is sure, or very likely, to need.
    fn keys(&self) -> Vec<Key>;

    /// Merging twice, or in another order, must give the same records.
    fn merge(&self, merge: &mut Merge) -> Result<(), Missing>;

    /// Its place in time, if its status has a bearing on that.
    fn position(&self) -> Option<Position> {
        None
    }

    /// The customer whose personal data it may hold.
    fn customer(&self) -> Option<&str> {
        None
    }

    /// A copy without its personal data, if it has any.
    fn scrubbed(&self, _rules: &Rules) -> Option<Arc<dyn Observed>> {
        None
    }
}

/// What an observation says by itself, as opposed to what the records held already.
#[derive(Default)]
pub(super) struct Shown {
    /// The types of fact that it shows to be true, with their rows.
    pub facts: Vec<(Key, &'static str)>,
    /// Its second, if it is a snapshot of something that an import reads too.
    pub second: Option<i64>,
}

pub(super) struct Merge<'a> {
    pub rows: Draft<'a>,
    pub mode: Mode,
    pub now_ms: i64,
    /// In Unix seconds.
    pub first_start: i64,
    pub can_read: bool,
    pub reread_always: bool,
    pub shown: Shown,
    pub reads: Vec<Read>,
    pub flags: Vec<String>,
}

impl Merge<'_> {
    /// The record to change, which is empty if there is none.
    pub fn record<R: Record>(&mut self, id: &str) -> Result<&mut R, Missing> {
        Ok(&mut self.rows.edit::<R>(id)?.record)
    }

    /// Adds a sighting to a record's timeline, and asks Stripe for the object if that leaves doubt.
    pub fn observe<R: Record, T: Snapshot>(
        &mut self,
        target: Target,
        id: &str,
        timeline: fn(&mut R) -> &mut Timeline<T>,
        seen: &Sighting<T>,
    ) -> Result<(), Missing> {
        let now_ms = (self.mode != Mode::Rebuild).then_some(self.now_ms);
        if timeline(self.record(id)?).observe(seen, now_ms) {
            self.ask(Read::new(target, id));
        }
        Ok(())
    }

    /// Says that the observation is itself evidence for facts of a type. If they are true and were passed over as
    /// history, this lets a promoted event record them.
    pub fn shows<F: TypedFact>(&mut self, kind: Kind, id: &str) {
        if matches!(self.mode, Mode::Live | Mode::Promoted | Mode::Background) {
            self.shown.facts.push((Key::new(kind, id), F::KIND));
        }
    }

    /// The same, for facts that every later snapshot of the object shows too.
    pub fn shows_occurrence<R: Record, F: TypedFact>(&mut self, id: &str, seen: Occurrence) -> Result<(), Missing> {
        let is_evidence = match seen.witness {
            Witness::OwnEvent => true,
            Witness::OtherEvent => false,
            Witness::Read => !seen.is_before(self.first_start),
        };
        if is_evidence {
            self.shows::<F>(R::KIND, id);
        }
        self.note_occurrence::<R, F>(id, seen)
    }

    /// Notes a fact that is about the time before the first start, and whether its own event has come.
    pub fn note_occurrence<R: Record, F: TypedFact>(&mut self, id: &str, seen: Occurrence) -> Result<(), Missing> {
        if seen.is_before(self.first_start) && !matches!(self.mode, Mode::History | Mode::Rebuild) {
            let earlier = &mut self.rows.edit::<R>(id)?.told.earlier;
            *earlier.entry(F::KIND.to_owned()).or_default() |= seen.witness == Witness::OwnEvent;
        }
        Ok(())
    }

    /// Says that a read has given all it will, which releases a fact that waits for it.
    pub fn answered<R: Record>(&mut self, id: &str, target: Target) -> Result<(), Missing> {
        self.rows.edit::<R>(id)?.told.answered.push(target.name().to_owned());
        Ok(())
    }

    /// Asks Stripe, unless this was folded before. The reply is folded in the same mode as this observation.
    pub fn ask(&mut self, read: Option<Read>) {
        let read = read.filter(|_| self.mode != Mode::Rebuild);
        self.reads.extend(read.map(|read| Read { mode: self.mode, ..read }));
    }
}
