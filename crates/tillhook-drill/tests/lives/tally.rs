//! What was compared, what was exempt and what was wrong.

use std::collections::BTreeMap;
use std::fmt;

/// How many seeds are listed for each kind of fault.
const SEEDS_SHOWN: usize = 6;

/// What a ledger can't know. Each is granted only where its cause is seen to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// No key, and every event that says whose a fact is came `session_wait` or more after the fact's own.
    LateOwner,
    /// No key, and the session that owns an invoice came after `invoice.paid` had waited `session_wait`.
    LateSessionOfInvoice,
    /// No key, and every event that shows the subscription's state at the time came after the fact had waited.
    LateSubscription,
    /// No key, and Stripe's events left out an invoice's lines past the tenth.
    LinesPastTheTenth,
    /// Thin events, and a price that a plan names by its lookup key was replaced before any read had shown that key.
    PriceReplacedBeforeRead,
    /// No key, a subscription changed several times in one second, and access is marked `uncertain`.
    ChangesInOneSecond,
    /// Two periods began in one second and the later credits nothing of the earlier, so no invoice shows their order.
    PeriodsInOneSecond,
    /// No key, and all that shows a payment to be only authorised came after the refund that released it had waited.
    /// The app takes the money back, and must then be told to give it again.
    LateAuthorisation,
}

#[derive(Default)]
struct Fault {
    count: u64,
    seeds: Vec<u64>,
    example: String,
}

#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<&'static str, u64>,
    exemptions: BTreeMap<Exemption, u64>,
    faults: BTreeMap<String, Fault>,
    /// The lowest seed that failed, and the stories of its plays that did.
    story: Option<(u64, String)>,
}

impl Tally {
    pub fn count(&mut self, what: &'static str, count: usize) {
        *self.counts.entry(what).or_default() += count as u64;
    }

    pub fn exempt(&mut self, exemption: Exemption) {
        *self.exemptions.entry(exemption).or_default() += 1;
    }

    pub fn fault(&mut self, seed: u64, kind: String, example: String) {
        self.add_fault(kind, Fault { count: 1, seeds: vec![seed], example });
    }

    pub fn tell(&mut self, seed: u64, story: impl FnOnce() -> String) {
        match &mut self.story {
            Some((first, _)) if *first < seed => {}
            Some((first, told)) if *first == seed => told.push_str(&story()),
            _ => self.story = Some((seed, story())),
        }
    }

    pub fn add(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
        other.exemptions.into_iter().for_each(|(kind, count)| *self.exemptions.entry(kind).or_default() += count);
        other.faults.into_iter().for_each(|(kind, fault)| self.add_fault(kind, fault));
        if let Some((seed, story)) = other.story {
            self.tell(seed, || story);
        }
    }

    pub fn is_faultless(&self) -> bool {
        self.faults.is_empty()
    }

    fn add_fault(&mut self, kind: String, new: Fault) {
        let fault = self.faults.entry(kind).or_default();
        if fault.seeds.first().is_none_or(|first| new.seeds[0] < *first) {
            fault.example = new.example;
        }
        fault.count += new.count;
        fault.seeds.extend(new.seeds);
        fault.seeds.sort_unstable();
        fault.seeds.dedup();
        fault.seeds.truncate(SEEDS_SHOWN);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((_, story)) = &self.story {
            writeln!(f, "{story}")?;
        }
        for (what, count) in &self.counts {
            writeln!(f, "played {count:>10} {what}")?;
        }
        for (exemption, count) in &self.exemptions {
            writeln!(f, "exempt {count:>10} {exemption:?}")?;
        }
        for (kind, Fault { count, seeds, example }) in &self.faults {
            writeln!(f, "WRONG  {count:>10} {kind}, in seeds {seeds:?}: {example}")?;
        }
        Ok(())
    }
}
