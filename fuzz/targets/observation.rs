#![no_main]

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use tillhook_core::{
    envelope::Envelope,
    fact::Fact,
    ledger::{Context, Effects, Key, Ledger, Missing, Observation, PastDue, Read, Rules, Scope, StoredRow, read, scrub},
};

#[derive(Default)]
struct Store {
    rows: BTreeMap<Key, StoredRow>,
    fact_ids: HashSet<String>,
}

impl Store {
    fn transact(&mut self, act: impl Fn(&mut Ledger) -> Result<Effects, Missing>) -> Vec<Read> {
        let mut ledger = Ledger::new(Scope { source: "fuzz".into(), account: None, livemode: false });
        let effects = loop {
            match act(&mut ledger) {
                Ok(effects) => break effects,
                Err(Missing(keys)) => {
                    for key in keys {
                        let state = self.rows.get(&key).map(|row| row.state.as_slice());
                        ledger.load(key, state).unwrap();
                    }
                }
            }
        };
        for fact in effects.facts {
            assert_eq!(serde_json::from_slice::<Fact>(&serde_json::to_vec(&fact).unwrap()).unwrap(), fact);
            assert!(self.fact_ids.insert(fact.id), "a fact was told twice");
        }
        for row in ledger.into_changes() {
            assert!(row.key.id.len() <= 255 && !row.key.id.contains('\0'));
            scrub(&row.key, &row.state, &Rules::default()).unwrap();
            self.rows.insert(row.key.clone(), row);
        }
        effects.reads
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let past_due = if input.len() & 1 == 0 { PastDue::Keep } else { PastDue::Suspend };
    let rules = Rules { past_due, ..Rules::default() };
    let now = Timestamp::from_second(1_798_884_000).unwrap();
    let cx = Context { rules: &rules, now, first_start: now, can_read: input.len() & 2 == 0, reread_always: false, quiet: false, retell: false };
    let (mut store, mut reads, mut positions) = (Store::default(), Vec::new(), Vec::new());
    for line in input.split(|byte| *byte == b'\n') {
        // A line that is no event answers the last read.
        let observation = match Envelope::parse(line) {
            Ok(envelope) => {
                let reading = read(&envelope, line);
                positions.push(reading.position);
                reading.observation
            }
            Err(_) => reads.pop().map(|read| Observation::reply(&read, now.as_second(), line)),
        };
        if let Some(observation) = observation {
            reads.extend(store.transact(|ledger| ledger.fold(&observation, &cx)));
        }
    }
    for pair in positions.windows(2) {
        assert!(!(pair[0].precedes(&pair[1], &positions) && pair[1].precedes(&pair[0], &positions)));
    }
    let later = Context { now: now + SignedDuration::from_hours(1), ..cx };
    for key in store.rows.keys().cloned().collect::<Vec<_>>() {
        store.transact(|ledger| {
            ledger.order(&key.id)?;
            ledger.access(&key.id)?;
            ledger.subscription(&key.id)?;
            ledger.invoice(&key.id)?;
            ledger.wake(&key, &later)
        });
        store.transact(|ledger| ledger.rebuild(&key, &later));
    }
});
