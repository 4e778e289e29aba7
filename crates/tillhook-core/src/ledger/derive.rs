//! The derive and compare steps: work out a row's view, and record the facts that the app hasn't had.

use std::{collections::BTreeMap, marker::PhantomData, mem::take, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    context::{Context, Effects, PlanProblem, Scope},
    draft::Draft,
    hold::Hold,
    key::{Key, Kind, Missing},
    merge::Shown,
    reads::{Mode, Read, Target},
    row::{Outcome, Record, Row, Told, Wait, fact_name},
    rules::Rules,
    sharing::{self, Only},
};
use crate::fact::{Fact, FactType, TypedFact};

/// A read is dated early, so it may show changes made up to a slow round trip after its date.
const IMPORT_OVERLAP_SECONDS: i64 = 30;

/// Past this many, a row forgets the facts that have an occasion and are no longer true, such as old failed tries.
const MAX_REMEMBERED_FACTS: usize = 20;

/// A kind of object that look-ups show or facts are about.
pub(super) trait Object: Record {
    /// What its look-up returns.
    type View: Serialize;

    /// Sets `row.derived` from the record, the rules and earlier kinds of row, and names each fact that is true now.
    /// It is called whenever the row may have changed, and must not depend on what changed.
    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing>;

    fn view(id: &str, row: &Row<Self>, rows: &Draft) -> Result<Option<Self::View>, Missing>;

    /// The rows whose derived parts its view shows, so that a rebuild derives those first.
    fn inputs(_row: &Row<Self>, _rows: &Draft) -> Result<Vec<Key>, Missing> {
        Ok(Vec::new())
    }
}

/// What is the same for all the rows that one fold derives.
#[derive(Clone, Copy)]
pub(super) struct Cause<'a> {
    pub scope: &'a Scope,
    pub context: &'a Context<'a>,
    pub mode: Mode,
    pub event: Option<&'a str>,
    pub shown: &'a Shown,
    pub stamp: u32,
    pub only: Option<&'a Only>,
}

/// Derives one row.
pub(super) fn derive<R: Object>(
    key: &Key,
    cause: Cause,
    rows: &mut Draft,
    effects: &mut Effects,
) -> Result<(), Missing> {
    let mut row = take(rows.get_stored_mut::<R>(&key.id)?);
    let mut told = take(&mut row.told);
    if cause.only.is_none() && !row.is_ours() {
        sharing::disown(key, &mut row.ownership, &mut told, cause, effects);
    }
    let is_ours = row.is_ours();
    let waits = take(&mut told.waits);
    let rules = cause.context.rules;
    let mut cx = Derive { rules, rows, effects, key, cause, told, waits, true_facts: Vec::new(), is_ours };
    R::derive(&key.id, &mut row, &mut cx)?;
    let Derive { mut told, true_facts, .. } = cx;
    if told.facts.len() > MAX_REMEMBERED_FACTS {
        told.facts.retain(|name, _| !name.contains(':') || true_facts.contains(name));
    }
    // A session that was read before it was paid is worth reading again.
    told.answered.retain(|name| name != Target::Session.name() || !told.waits.is_empty());
    told.answered.sort_unstable();
    told.answered.dedup();
    *rows.get_stored_mut(&key.id)? = Row { told, stamp: cause.stamp, ..row };
    Ok(())
}

/// What [`Object::derive`] works with.
pub(super) struct Derive<'a, 'r> {
    pub rules: &'a Rules,
    /// The other rows.
    pub rows: &'a mut Draft<'r>,
    effects: &'a mut Effects,
    key: &'a Key,
    cause: Cause<'a>,
    told: Told,
    /// The waits from before. One that isn't renewed has lapsed, since its fact is no longer true.
    waits: BTreeMap<String, Wait>,
    true_facts: Vec<String>,
    /// A row that isn't gives no fact, and keeps what it is owed in case it turns out to be.
    is_ours: bool,
}

/// A one-time fact that the app is owed.
#[must_use = "record it"]
pub(super) struct Owed<F> {
    occasion: String,
    fact: PhantomData<F>,
}

impl Derive<'_, '_> {
    pub fn now_ms(&self) -> i64 {
        self.cause.context.now.as_millisecond()
    }

    /// The time in Unix seconds.
    pub fn now(&self) -> i64 {
        self.cause.context.now.as_second()
    }

    pub fn mode(&self) -> Mode {
        self.cause.mode
    }

    pub fn report_unexplained_refunds(&mut self) {
        if self.is_ours {
            self.effects.unexplained_refunds.push(self.key.id.clone());
        }
    }

    /// What marks this app's objects, if the source's account is shared.
    pub fn only(&self) -> Option<&Only> {
        self.cause.only
    }

    pub fn report(&mut self, problem: PlanProblem) {
        if self.is_ours {
            self.effects.plan_problems.push(problem);
        }
    }

    pub fn flag(&mut self, flag: String) {
        self.effects.flags.push(flag);
    }

    /// Whether other rules or another version derived the row, so that nothing it has derived can be relied on.
    pub fn is_outdated<R: Record>(&self, row: &Row<R>) -> bool {
        row.stamp != self.cause.stamp
    }

    /// Whether the observation being folded is itself evidence for this row's facts of a type.
    fn is_shown<F: TypedFact>(&self) -> bool {
        self.cause.shown.facts.iter().any(|(key, kind)| match self.key.kind {
            // An allowance is derived on account of whatever gives it.
            Kind::Allowance => true,
            // An order's holders are derived on account of it.
            Kind::Customer | Kind::Reference if key.kind == Kind::Order => !self.rules.plans.is_empty(),
            // Otherwise a user is derived only on account of their customer.
            Kind::Reference => key.kind == Kind::Customer,
            _ => key == self.key && *kind == F::KIND,
        })
    }

    /// Whether this row's fact of a type without occasions was ever true.
    pub fn was_true<F: TypedFact>(&self) -> bool {
        let outcome = self.told.facts.get(F::KIND);
        outcome.map_or(self.told.was_before_our_time(F::KIND), |outcome| *outcome != Outcome::Withheld)
    }

    /// Whether the app has had this row's fact of a type without occasions, or has dealt with it by other means.
    pub fn was_dealt_with<F: TypedFact>(&self) -> bool {
        self.told.was_dealt_with(F::KIND)
    }

    /// Leaves a fact without occasions untold, unless a live event shows it.
    pub fn pass_over<F: FactType>(&mut self) {
        if !self.waits.contains_key(F::topic()) {
            self.told.facts.entry(F::KIND.to_owned()).or_insert(Outcome::Rebuilt);
        }
    }

    /// Lets a fact go on with the wait of the one that it was taken for.
    pub fn take_over_wait<Old: FactType, New: FactType>(&mut self) {
        if let Some(wait) = self.waits.remove(Old::topic()) {
            self.waits.insert(New::topic().to_owned(), wait);
        }
    }

    /// Whether this derivation has held anything back.
    pub fn is_waiting(&self) -> bool {
        !self.told.waits.is_empty()
    }

    /// Whether the last derivation held back something of this topic.
    pub fn was_waiting(&self, topic: &str) -> bool {
        self.waits.contains_key(topic)
    }

    /// Says that a one-time fact is true, and gives it back if the app is owed it. `occasion` tells it from the
    /// object's other facts of its type, and is empty if there can be only one.
    pub fn owed<F: FactType>(&mut self, occasion: &str) -> Option<Owed<F>> {
        let name = fact_name(F::KIND, occasion);
        self.true_facts.push(name.clone());
        // History and rebuilds owe nothing new, but they don't cancel a fact that is waiting.
        let is_waiting = self.waits.contains_key(F::topic());
        let passed_over = match (self.told.facts.get(&name), self.cause.mode) {
            (None, Mode::History) if !is_waiting => Some(Outcome::History),
            (None, Mode::Rebuild | Mode::Background) if !is_waiting => Some(Outcome::Rebuilt),
            (None, _) if !is_waiting && self.told.was_before_our_time(F::KIND) => Some(Outcome::Rebuilt),
            (None | Some(Outcome::Withheld), _) => None,
            (Some(Outcome::History), Mode::Promoted) | (Some(Outcome::Rebuilt), Mode::Live | Mode::Promoted)
                if self.is_shown::<F>() =>
            {
                None
            }
            (Some(_), _) => return None,
        };
        if let Some(outcome) = passed_over.or((!self.is_ours).then_some(Outcome::Withheld)) {
            self.told.facts.insert(name, outcome);
            return None;
        }
        self.told.facts.remove(&name);
        Some(Owed { occasion: occasion.to_owned(), fact: PhantomData })
    }

    pub fn record<F: FactType>(&mut self, owed: Owed<F>, object: F::Object) {
        self.record_after(owed, Duration::ZERO, object);
    }

    /// Records a fact once it has been owed for `hold`. Tells whether it did; if not, the row is woken then.
    pub fn record_after<F: FactType>(&mut self, owed: Owed<F>, hold: Duration, object: F::Object) -> bool {
        let Some(wait) = self.wait(F::topic(), hold) else { return false };
        self.told.facts.insert(fact_name(F::KIND, &owed.occasion), Outcome::Recorded);
        let Cause { scope, context, .. } = self.cause;
        self.effects.facts.push(fact::<F>(scope, context.now, wait.event, &owed.occasion, object));
        true
    }

    /// Records a fact once its hold is over, and tells whether it did. Until then it asks what the hold names.
    pub fn record_held<F: FactType>(&mut self, owed: Owed<F>, hold: Hold, object: F::Object) -> bool {
        let is_recorded = self.record_after(owed, hold.duration, object);
        self.effects.reads.extend(hold.read.filter(|_| !is_recorded));
        is_recorded
    }

    /// Begins or goes on with a wait, and gives it back once it has lasted for `hold`. Until then the row is due to wake.
    pub fn wait(&mut self, topic: &str, hold: Duration) -> Option<Wait> {
        let begin = || Wait {
            since: self.cause.context.now.as_millisecond(),
            until: 0,
            event: self.cause.event.map(str::to_owned),
        };
        let mut wait = self.waits.remove(topic).unwrap_or_else(begin);
        let hold_ms = hold.as_millis().try_into().unwrap_or(i64::MAX);
        // The time in which a fact was undecided doesn't count against what it waits for next.
        if wait.until == i64::MAX && hold_ms < i64::MAX {
            wait.since = self.now_ms();
        }
        wait.until = wait.since.saturating_add(hold_ms);
        if hold.is_zero() || self.now_ms() >= wait.until {
            return Some(wait);
        }
        self.told.waits.insert(topic.to_owned(), wait);
        None
    }

    /// Records a fact at a time in Unix milliseconds, if it is still true then.
    pub fn record_at<F: FactType>(&mut self, owed: Owed<F>, until: i64, object: F::Object) {
        self.waits.remove(F::topic());
        if self.now_ms() < until {
            self.told.waits.insert(F::topic().to_owned(), Wait { until, ..Wait::default() });
        } else {
            self.record(owed, object);
        }
    }

    /// Whether a fact should wait for a read: there is a key, and the read hasn't been answered.
    pub fn awaits(&self, target: Target) -> bool {
        self.can_read() && !self.told.is_answered(target)
    }

    /// The same, for a read of another row's object.
    pub fn awaits_of<R: Record>(&self, row: Option<&Row<R>>, target: Target) -> bool {
        self.can_read() && !row.is_some_and(|row| row.told.is_answered(target))
    }

    pub fn can_read(&self) -> bool {
        self.cause.context.can_read
    }

    pub fn is_answered(&self, target: Target) -> bool {
        self.told.is_answered(target)
    }

    /// Whether a read of this row's object has been answered since `before`.
    pub fn has_new_answer<R: Record>(&self, before: &Row<R>) -> bool {
        self.told.answered.iter().any(|name| !before.told.answered.contains(name))
    }

    /// Tells whether a read has been answered, and lets it be awaited again.
    pub fn take_answer(&mut self, target: Target) -> bool {
        let is_answered = self.told.is_answered(target);
        self.told.answered.retain(|name| name != target.name());
        is_answered
    }

    /// Asks what a hold names, with no fact waiting for the answer.
    pub fn ask_for(&mut self, hold: Hold) {
        self.effects.reads.extend(hold.read);
    }

    /// Asks Stripe for what a waiting fact lacks.
    pub fn ask(&mut self, target: Target, id: &str) {
        self.effects.reads.extend(Read::new(target, id));
    }

    /// Whether views that haven't changed may be told, such as those that history made.
    pub fn retells(&self) -> bool {
        self.cause.context.retell || matches!(self.cause.mode, Mode::Promoted | Mode::Background)
    }

    /// Whether the row's view may be told even though it hasn't changed.
    pub fn may_retell<R: Record>(&self, row: &Row<R>) -> bool {
        self.cause.context.retell || row.revision.untold_at.is_some()
    }

    /// Gives the row a new revision if its view differs from the last. Tells whether the app is owed a fact about it.
    pub fn revise<F: FactType, R: Record>(&mut self, row: &mut Row<R>) -> bool {
        if !self.is_ours {
            return false;
        }
        let Some(fingerprint) = R::fingerprint(&self.key.id, row) else { return false };
        let Cause { mode, shown, .. } = self.cause;
        // History may take in a change just before its webhook comes, and the app must still hear of it.
        let was_overtaken = |untold_at: i64| shown.second.is_some_and(|it| it <= untold_at + IMPORT_OVERLAP_SECONDS);
        let is_untold = row.revision.untold_at.is_some_and(|untold_at| match mode {
            Mode::Promoted | Mode::Background => self.is_shown::<F>(),
            Mode::Live => self.is_shown::<F>() && was_overtaken(untold_at),
            Mode::History | Mode::Rebuild => false,
        });
        let is_retold = self.cause.context.retell && matches!(mode, Mode::Live | Mode::Promoted);
        if fingerprint == row.revision.fingerprint && !is_untold && !is_retold {
            return false;
        }
        // Following the clock keeps revisions growing after a restore from backup.
        row.revision.number = row.revision.number.saturating_add(1).max(self.now_ms());
        row.revision.untold_at = (mode == Mode::History).then(|| shown.second.or(row.revision.untold_at).unwrap_or(0));
        row.revision.fingerprint = fingerprint;
        mode != Mode::History
    }

    /// Records the fact that [`revise`](Self::revise) has said is owed.
    pub fn record_revision<F: FactType>(&mut self, object: F::Object) {
        let Cause { scope, context, event, .. } = self.cause;
        self.effects.facts.push(revision_fact::<F>(scope, context.now, event.map(str::to_owned), object));
    }
}

/// The fact of a view's revision.
pub(super) fn revision_fact<F: FactType>(
    scope: &Scope,
    now: Timestamp,
    event: Option<String>,
    object: F::Object,
) -> Fact {
    let occasion = F::REVISION.map(|revision| revision(&object).to_string()).unwrap_or_default();
    fact::<F>(scope, now, event, &occasion, object)
}

fn fact<F: FactType>(scope: &Scope, now: Timestamp, event: Option<String>, occasion: &str, object: F::Object) -> Fact {
    let Scope { source, account, livemode } = scope.clone();
    let data = F::data(object);
    let id = data.id(&source, account.as_deref(), occasion);
    Fact { id, timestamp: now, source, livemode, account, event, data }
}
