//! What the engine does around the ledger: it stores rows, wakes them, asks Stripe and hands facts to the app.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tillhook_core::ledger::{Context, Effects, Key, Ledger, Missing, Observation, Read, Rules, Scope, StoredRow};

use crate::app::{App, Told, text};
use crate::conditions::Conditions;
use crate::schedule::{Arrival, Millis, SECOND};
use crate::script::Script;
use crate::stripe;

/// More timers and reads than this for each event of a life is a loop.
const MAX_TASKS_PER_EVENT: usize = 20;

/// How long a read waits when Stripe is busy, at most.
const BUSY_TIME: Millis = 15 * SECOND;

/// One line of what happened, for a failure's report.
pub enum Entry {
    Arrived(Arrival),
    Answered(Read),
    /// The index of a fact among the app's.
    Told(usize),
}

pub struct Engine<'a> {
    script: &'a Script,
    rules: Rules,
    can_read: bool,
    rng: Rng,
    now: Millis,
    rows: HashMap<Key, StoredRow>,
    timers: BTreeSet<(Millis, Key)>,
    /// Each read, with when its reply comes and the second in which Stripe made that.
    reads: BTreeSet<(Millis, i64, Read)>,
    tasks: usize,
    arrivals: usize,
    pub app: App,
    pub flags: Vec<String>,
    /// Each subscription and price that a reply has shown together.
    pub prices_read: BTreeSet<(String, String)>,
    pub log: Vec<(Millis, Entry)>,
}

impl<'a> Engine<'a> {
    pub fn new(script: &'a Script, conditions: &Conditions, rng: Rng) -> Self {
        Self {
            script,
            rules: conditions.rules(),
            can_read: conditions.has_key(),
            rng,
            now: 0,
            rows: HashMap::new(),
            timers: BTreeSet::new(),
            reads: BTreeSet::new(),
            tasks: 0,
            arrivals: 0,
            app: App::default(),
            flags: Vec::new(),
            prices_read: BTreeSet::new(),
            log: Vec::new(),
        }
    }

    pub fn receive(&mut self, arrival: Arrival) {
        self.run_until(arrival.at);
        self.arrivals += 1;
        self.log.push((self.now, Entry::Arrived(arrival)));
        let reading = self.script.reading(arrival.event, arrival.form);
        self.flags.extend(reading.flags.iter().cloned());
        if let Some(observation) = &reading.observation {
            self.fold(observation);
        }
    }

    /// Fires the timers and takes the replies that are due by `end`, in their order.
    pub fn run_until(&mut self, end: Millis) {
        loop {
            let timer_at = self.timers.first().map_or(Millis::MAX, |(at, _)| *at);
            let reply_at = self.reads.first().map_or(Millis::MAX, |(at, ..)| *at);
            if timer_at.min(reply_at) > end {
                break;
            }
            self.now = self.now.max(timer_at.min(reply_at));
            self.tasks += 1;
            let limit = MAX_TASKS_PER_EVENT * self.script.events().len();
            assert!(self.tasks <= limit, "timers or reads never end: {:?} {:?}", self.timers, self.reads);
            if timer_at <= reply_at {
                let (_, key) = self.timers.first().cloned().expect("a timer");
                self.transact(vec![key.clone()], |ledger, cx| ledger.wake(&key, cx));
            } else {
                let (_, second, read) = self.reads.pop_first().expect("a read");
                self.take_reply(read, second);
            }
        }
        self.now = self.now.max(end);
    }

    /// What a look-up answers, as JSON.
    pub fn look_up<T: serde::Serialize>(&self, ask: impl Fn(&Ledger) -> Result<Option<T>, Missing>) -> Value {
        json!(self.supply(&mut Ledger::new(scope()), Vec::new(), |ledger| ask(ledger)))
    }

    fn take_reply(&mut self, read: Read, second: i64) {
        let observation = match stripe::answer(self.script, &read.request(), second) {
            Some(reply) => {
                let items = reply["items"]["data"].as_array().into_iter().flatten();
                self.prices_read
                    .extend(items.map(|item| (text(&reply["id"]).into(), text(&item["price"]["id"]).into())));
                Observation::reply(&read, second, &serde_json::to_vec(&reply).expect("JSON"))
            }
            None => Observation::no_reply(&read),
        };
        self.log.push((self.now, Entry::Answered(read)));
        self.fold(&observation);
    }

    fn fold(&mut self, observation: &Observation) {
        self.transact(observation.keys(), |ledger, cx| ledger.fold(observation, cx));
    }

    fn transact(&mut self, keys: Vec<Key>, act: impl Fn(&mut Ledger, &Context) -> Result<Effects, Missing>) {
        let cx = Context {
            rules: &self.rules,
            now: Timestamp::from_millisecond(self.now).expect("a time"),
            first_start: Timestamp::UNIX_EPOCH,
            can_read: self.can_read,
            reread_always: false,
            quiet: false,
            retell: false,
        };
        let mut ledger = Ledger::new(scope());
        let effects = self.supply(&mut ledger, keys, |ledger| act(ledger, &cx));
        ledger.into_changes().into_iter().for_each(|row| self.store(row));
        self.flags.extend(effects.flags);
        effects.reads.into_iter().for_each(|read| self.ask(read));
        for fact in effects.facts {
            self.log.push((self.now, Entry::Told(self.app.facts.len())));
            self.app.take(Told::new(json!(fact), self.now, self.arrivals));
        }
    }

    /// Calls `call` until it has all the rows that it needs.
    fn supply<R>(
        &self,
        ledger: &mut Ledger,
        mut keys: Vec<Key>,
        call: impl Fn(&mut Ledger) -> Result<R, Missing>,
    ) -> R {
        loop {
            for key in keys {
                let state = self.rows.get(&key).map(|row| row.state.as_slice());
                ledger.load(key, state).expect("a sound row");
            }
            keys = match call(ledger) {
                Ok(result) => return result,
                Err(Missing(keys)) => keys,
            };
            assert!(keys.iter().any(|key| !ledger.is_loaded(key)), "asked in vain for {keys:?}");
        }
    }

    fn store(&mut self, row: StoredRow) {
        let timer = |row: &StoredRow| Some((row.wake_at?.as_millisecond(), row.key.clone()));
        if let Some(old) = self.rows.get(&row.key).and_then(timer) {
            self.timers.remove(&old);
        }
        self.timers.extend(timer(&row));
        self.rows.insert(row.key.clone(), row);
    }

    /// Queues a read, unless the same one is waiting and has yet to reach Stripe. One in ten finds Stripe busy.
    fn ask(&mut self, read: Read) {
        if self.reads.iter().any(|(_, second, queued)| *queued == read && *second >= self.now / SECOND) {
            return;
        }
        let wait = if self.rng.u32(..10) == 0 { self.rng.i64(0..BUSY_TIME) } else { 0 };
        let asked_at = self.now + wait;
        self.reads.insert((asked_at + self.rng.i64(50..1500), asked_at / SECOND, read));
    }
}

fn scope() -> Scope {
    Scope { source: "stripe".into(), account: None, livemode: false }
}
