//! Chooses an object's newest state from its snapshots, whatever order they come in.
//!
//! Comparing each arrival with the last winner would depend on order, so all snapshots of the top rank are kept, and
//! the steps of the rank below to say where their chain began.

use std::cmp::{Ordering, Reverse};

use serde::Serialize;

use super::{
    chain::{self, MAX_STEPS, Step},
    fields::Source,
    position::{Position, Rank},
    reads::Target,
    turn::Turn,
};
use crate::digest::fingerprint;

/// A read that lost to a state dated further ahead than this is not repeated: some clock is wrong.
const MAX_REREAD_LAG_SECONDS: i64 = 60;

/// How many entries of cut lists are remembered. A subscription has at most 20 items, and plans have tens of features.
const MAX_CARRIED: usize = 500;

/// The part of a Stripe object that the ledger keeps and that can change.
pub(super) trait Snapshot: Clone + Default + PartialEq + Serialize {
    /// Of states that can't be told apart in time, the one with the most is shown.
    fn favour(&self) -> impl Ord;

    /// Whether a list in it has more entries than the event shows.
    fn is_cut(&self) -> bool {
        false
    }
}

/// A state with its place in time.
#[derive(Clone, Debug)]
pub(super) struct Sighting<T> {
    pub rank: Rank,
    step: Step,
    pub state: T,
}

impl<T: Snapshot> Sighting<T> {
    pub fn new(rank: Rank, state: T, before: Option<T>, source: &Source) -> Self {
        let change = before.filter(|before| *before != state);
        let change = change.map(|before| (fingerprint(&before), fingerprint(&source.moment.event)));
        Sighting { rank, step: Step { after: fingerprint(&state), change }, state }
    }

    pub fn position(&self) -> Position {
        Position::new(self.rank, Some(self.step))
    }
}

stored! {
    struct Timeline<T> {
        rank as "r": Rank,
        /// Most favourable first.
        top as "t": Vec<(Step, T)>,
        earlier_rank as "q": Rank,
        earlier as "e": Vec<Step>,
        /// When to read the object again, in Unix milliseconds.
        pub reread_at as "w": Option<i64>,
    }
}

impl<T: Snapshot> Timeline<T> {
    /// Takes in a sighting, and asks Stripe for the object if that leaves doubt.
    pub fn observe(&mut self, turn: &mut Turn, seen: &Sighting<T>, target: Target, id: &str) {
        let was_in_doubt = self.is_uncertain();
        let is_news = self.add(seen);
        let in_doubt = self.is_uncertain();
        // An older sighting raises doubt when it changes what is known of where a loop began.
        let raises_doubt = if is_news { !seen.rank.is_read() } else { !was_in_doubt };
        if in_doubt && raises_doubt {
            turn.ask(target, id);
        }
        if !seen.rank.is_read() {
            return;
        }
        // A read is dated early, so it may lose to a state that it is newer than. One made later will win.
        let overruled = self.top.iter().any(|(step, _)| step.after != seen.step.after);
        let lag = self.rank.second() - seen.rank.second();
        let worth_repeating = overruled
            && (in_doubt || self.rank.is_read())
            && self.rank.phase() == seen.rank.phase()
            && lag <= MAX_REREAD_LAG_SECONDS;
        self.reread_at = worth_repeating.then(|| turn.now_ms() + (lag + 1) * 1000);
    }

    pub fn wake(&mut self, turn: &mut Turn, target: Target, id: &str) {
        if self.reread_at.take_if(|at| *at <= turn.now_ms()).is_some() {
            turn.ask(target, id);
        }
    }

    /// Returns whether the sighting is a new one of the top rank.
    fn add(&mut self, seen: &Sighting<T>) -> bool {
        match seen.rank.cmp(&self.rank) {
            Ordering::Less => {
                self.add_earlier(seen.rank, seen.step);
                return false;
            }
            Ordering::Equal if self.top.iter().any(|(step, _)| *step == seen.step) => return false,
            Ordering::Equal => {}
            Ordering::Greater => {
                for (step, _) in std::mem::take(&mut self.top) {
                    self.add_earlier(self.rank, step);
                }
                self.rank = seen.rank;
            }
        }
        self.top.push((seen.step, seen.state.clone()));
        self.top.sort_by(|a, b| (b.1.favour(), b.0).cmp(&(a.1.favour(), a.0)));
        // One over the limit is kept, to show that the limit was passed.
        self.top.truncate(MAX_STEPS + 1);
        true
    }

    fn add_earlier(&mut self, rank: Rank, step: Step) {
        match rank.cmp(&self.earlier_rank) {
            Ordering::Less => {}
            Ordering::Equal => {
                if let Err(at) = self.earlier.binary_search(&step) {
                    self.earlier.insert(at, step);
                    self.earlier.truncate(MAX_STEPS + 1);
                }
            }
            Ordering::Greater => (self.earlier_rank, self.earlier) = (rank, vec![step]),
        }
    }

    /// The states that may be the newest, most favourable first. There is one unless the events can't decide.
    pub fn candidates(&self) -> Vec<&T> {
        if let [(_, only)] = self.top.as_slice() {
            return vec![only];
        }
        let steps: Vec<_> = self.top.iter().map(|(step, _)| *step).collect();
        // A read may show a state from the middle of the chain, so it can't say where that began.
        let end = chain::end(&steps, || chain::end(&self.earlier, || None).filter(|_| !self.earlier_rank.is_read()));
        let is_candidate = |state| match end {
            Some(end) => state == end,
            None => steps.len() > MAX_STEPS || chain::may_end(&steps, state),
        };
        let mut candidates: Vec<_> = self.top.iter().filter(|(step, _)| is_candidate(step.after)).collect();
        candidates.dedup_by_key(|(step, _)| step.after);
        candidates.into_iter().map(|(_, state)| state).collect()
    }

    pub fn newest(&self) -> Option<&T> {
        self.candidates().first().copied()
    }

    pub fn is_uncertain(&self) -> bool {
        match self.candidates().as_slice() {
            [] => false,
            [only] => only.is_cut(),
            _ => true,
        }
    }

    pub fn states_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.top.iter_mut().map(|(_, state)| state)
    }
}

/// A snapshot with a list that Stripe may cut short.
pub(super) trait Paged: Snapshot {
    type Entry: Clone + Default + Ord;

    fn entries(&self) -> &[Self::Entry];

    /// Whether it may have entries that the event doesn't show.
    fn is_partial(&self) -> bool {
        self.is_cut()
    }

    /// What makes two entries versions of the same one.
    fn identity(entry: &Self::Entry) -> Option<&str>;
}

stored! {
    /// The entries seen since the last whole list, since a partial one removes nothing. Empty while the newest is whole.
    struct Carried<E> {
        whole_rank as "r": Rank,
        /// Newest first.
        entries as "e": Vec<(Rank, E)>,
    }
}

impl<E: Clone + Default + Ord> Carried<E> {
    /// Must be called before `timeline` observes `seen`, which may drop the last whole list.
    pub fn observe<T: Paged<Entry = E>>(&mut self, timeline: &Timeline<T>, seen: &Sighting<T>) {
        let top = timeline.top.iter().map(|(_, state)| (timeline.rank, state));
        let lists = top.chain([(seen.rank, &seen.state)]);
        let newest = timeline.rank.max(seen.rank);
        if !lists.clone().any(|(rank, state)| rank == newest && state.is_partial()) {
            *self = Carried::default();
            return;
        }
        for (rank, state) in lists {
            if !state.is_partial() {
                self.whole_rank = self.whole_rank.max(rank);
            }
            self.entries.extend(state.entries().iter().map(|entry| (rank, entry.clone())));
        }
        self.entries.retain(|(rank, _)| *rank >= self.whole_rank);
        self.entries.sort_by(|a, b| (Reverse(a.0), &a.1).cmp(&(Reverse(b.0), &b.1)));
        let mut known = std::collections::HashSet::new();
        self.entries.retain(|(_, entry)| known.insert(T::identity(entry).map(str::to_owned)));
        self.entries.truncate(MAX_CARRIED);
    }

    /// The entries of `state`, followed by those that it may have left out.
    pub fn complete<'a, T: Paged<Entry = E>>(&'a self, state: &'a T) -> impl Iterator<Item = &'a E> {
        let shown = state.entries();
        let is_left_out =
            |entry: &&E| state.is_partial() && !shown.iter().any(|it| T::identity(it) == T::identity(entry));
        shown.iter().chain(self.entries.iter().map(|(_, entry)| entry).filter(is_left_out))
    }
}
