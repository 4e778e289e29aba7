//! Puts the changes of one second in order, by the chain that `previous_attributes` draws between their states.

/// More changes of one object within a second than this are left undecided, which bounds both row and work.
pub(super) const MAX_STEPS: usize = 32;

stored! {
    /// What one event shows: a state, and for a change the state before it. Both are fingerprints.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    struct Step {
        pub after as "a": u64,
        /// The state before and a fingerprint of the event's id, unless nothing that the ledger keeps is known to differ.
        pub change as "c": Option<(u64, u64)>,
    }
}

impl Step {
    pub fn before(&self) -> u64 {
        self.change.map_or(self.after, |(before, _)| before)
    }
}

fn changes(steps: &[Step]) -> impl Iterator<Item = (u64, u64)> {
    steps.iter().filter_map(|step| Some((step.change?.0, step.after)))
}

/// Whether the changes can lead from one state to another.
pub(super) fn leads(steps: &[Step], from: u64, to: u64) -> bool {
    let mut reached = vec![from];
    while let Some((_, next)) = changes(steps).find(|(a, b)| reached.contains(a) && !reached.contains(b)) {
        reached.push(next);
    }
    reached.contains(&to)
}

/// The state in which `steps` ended, if that is certain. `start` gives the state before them, if that is.
pub(super) fn end(steps: &[Step], start: impl FnOnce() -> Option<u64>) -> Option<u64> {
    if steps.len() > MAX_STEPS {
        return None;
    }
    let states = || steps.iter().map(|step| step.after);
    let leaving = |state| changes(steps).filter(|change| change.0 == state).count();
    let entering = |state| changes(steps).filter(|change| change.1 == state).count();
    let end = match states().find(|&state| leaving(state) == 0) {
        Some(end) => end,
        // The chain loops, so only counting can tell. But Stripe may report one change under two ids, which looks
        // the same as going round again.
        None if changes(steps).any(|change| changes(steps).filter(|other| *other == change).count() > 1) => {
            return None;
        }
        None => {
            let mut ends = states().filter(|&state| entering(state) > leaving(state));
            let end = ends.next().or_else(start)?;
            ends.all(|other| other == end).then_some(end)?
        }
    };
    // A state that doesn't lead there means that a link is missing, and then either piece may be the later one.
    states().all(|state| leads(steps, state, end)).then_some(end)
}

/// Whether a state may be the last one: every state that it leads to leads back to it.
pub(super) fn may_end(steps: &[Step], state: u64) -> bool {
    steps.iter().all(|step| !leads(steps, state, step.after) || leads(steps, step.after, state))
}
