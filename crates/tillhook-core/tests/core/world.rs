//! A store in memory that drives the ledger as the engine does, and the checks that tables are handed to.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tillhook_core::{
    fact::Fact,
    ledger::{
        Context, Effects, Key, Kind, Ledger, Missing, Observation, PastDue, PlanProblem, Read, Rules, Scope, StoredRow,
        Verdict,
    },
};

use crate::events::{Event, T};
pub use crate::model::fits;

/// What the store was asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub round_trips: usize,
    pub bytes_read: usize,
    pub rows_written: usize,
    pub bytes_written: usize,
}

#[derive(Clone)]
pub struct World {
    pub scope: Scope,
    pub rules: Rules,
    pub now: Timestamp,
    pub first_start: Timestamp,
    pub can_read: bool,
    pub reread_always: bool,
    pub quiet: bool,
    pub retell: bool,
    pub rows: BTreeMap<Key, StoredRow>,
    pub facts: Vec<Fact>,
    pub reads: Vec<Read>,
    pub flags: Vec<String>,
    pub unexplained_refunds: Vec<String>,
    pub plan_problems: Vec<PlanProblem>,
    /// What has been said of withheld events, in order.
    pub verdicts: Vec<Verdict>,
    pub cost: Cost,
    /// How many folds were left to a later version.
    pub deferred: usize,
}

impl World {
    pub fn new() -> World {
        World {
            scope: Scope { source: "stripe".into(), account: None, livemode: true },
            rules: Rules::default(),
            now: Timestamp::from_second(T).expect("a time"),
            first_start: Timestamp::UNIX_EPOCH,
            can_read: false,
            reread_always: false,
            quiet: false,
            retell: false,
            rows: BTreeMap::new(),
            facts: Vec::new(),
            reads: Vec::new(),
            flags: Vec::new(),
            unexplained_refunds: Vec::new(),
            plan_problems: Vec::new(),
            verdicts: Vec::new(),
            cost: Cost::default(),
            deferred: 0,
        }
    }

    pub fn with_key() -> World {
        World { can_read: true, ..World::new() }
    }

    pub fn suspending() -> World {
        World { rules: Rules { past_due: PastDue::Suspend, ..Rules::default() }, ..World::new() }
    }

    /// Calls `call` until it has all the rows that it needs.
    fn supply<R>(&self, ledger: &mut Ledger, cost: &mut Cost, call: impl Fn(&mut Ledger) -> Result<R, Missing>) -> R {
        loop {
            let keys = match call(ledger) {
                Ok(result) => return result,
                Err(Missing(keys)) => keys,
            };
            assert!(!keys.is_empty() && !keys.iter().any(|key| ledger.is_loaded(key)), "asked in vain for {keys:?}");
            cost.round_trips += 1;
            for key in keys {
                let state = self.rows.get(&key).map(|row| row.state.as_slice());
                cost.bytes_read += state.map_or(0, <[u8]>::len);
                ledger.load(key, state).expect("a sound row");
            }
        }
    }

    fn transact<S>(&mut self, steps: &[S], act: impl Fn(&mut Ledger, &S, &Context) -> Result<Effects, Missing>) {
        let World { now, first_start, can_read, reread_always, quiet, retell, mut cost, .. } = *self;
        let mut ledger = Ledger::new(self.scope.clone());
        for step in steps {
            let cx = Context { rules: &self.rules, now, first_start, can_read, reread_always, quiet, retell };
            let effects = self.supply(&mut ledger, &mut cost, |ledger| act(ledger, step, &cx));
            for fact in effects.facts {
                assert!(self.facts.iter().all(|known| known.id != fact.id), "told twice: {fact:?}");
                self.facts.push(fact);
            }
            self.deferred += usize::from(effects.is_deferred);
            self.verdicts.extend(effects.verdicts.into_iter().chain(effects.withheld).map(|(_, verdict)| verdict));
            self.reads.extend(effects.reads);
            self.flags.extend(effects.flags);
            self.plan_problems.extend(effects.plan_problems);
            self.unexplained_refunds.extend(effects.unexplained_refunds);
        }
        for row in ledger.into_changes() {
            cost.rows_written += 1;
            cost.bytes_written += row.state.len();
            self.rows.insert(row.key.clone(), row);
        }
        self.cost = cost;
    }

    /// Folds the observations in one transaction.
    pub fn fold(&mut self, observations: &[&Observation]) -> &mut World {
        self.transact(observations, |ledger, observation, cx| ledger.fold(observation, cx));
        self
    }

    pub fn send(&mut self, event: &Event) -> &mut World {
        let reading = event.read();
        self.flags.extend(reading.flags);
        self.fold(&reading.observation.iter().collect::<Vec<_>>())
    }

    /// Sends an event that may be withheld.
    pub fn receive(&mut self, event: &Event) -> &mut World {
        self.transact(&[event.read()], |ledger, reading, cx| ledger.fold_event(reading, cx));
        self
    }

    /// Why the first fact of a type has become false, if it has.
    pub fn why_false(&self, kind: &str) -> Option<&'static str> {
        let fact = self.facts.iter().find(|fact| fact.kind() == kind).expect("the fact");
        self.supply(&mut Ledger::new(self.scope.clone()), &mut Cost::default(), |ledger| ledger.why_false(&fact.data))
    }

    pub fn send_as_history(&mut self, event: &Event) -> &mut World {
        self.quiet = true;
        self.send(event).quiet = false;
        self
    }

    /// Sends an event that was history before.
    pub fn promote(&mut self, event: &Event) -> &mut World {
        let mut observation = event.read().observation.expect("an observation");
        observation.promote();
        self.fold(&[&observation])
    }

    pub fn wake(&mut self, key: &Key) {
        self.transact(&[key], |ledger, key, cx| ledger.wake(key, cx));
    }

    /// Reads the events again and then derives every row, each in a transaction of its own.
    pub fn rebuild(&mut self, events: &[Event]) -> &mut World {
        for mut observation in events.iter().filter_map(|event| event.read().observation) {
            observation.mark_reread();
            self.fold(&[&observation]);
        }
        for key in self.rows.keys().rev().cloned().collect::<Vec<_>>() {
            self.transact(&[key], |ledger, key, cx| ledger.rebuild(key, cx));
        }
        self
    }

    /// Lets time pass, and wakes each row when its time comes.
    pub fn pass(&mut self, seconds: i64) -> &mut World {
        let end = self.now + SignedDuration::from_secs(seconds);
        let next = |world: &World| world.rows.values().filter_map(|row| Some((row.wake_at?, row.key.clone()))).min();
        while let Some((at, key)) = next(self).filter(|(at, _)| *at <= end) {
            self.now = self.now.max(at);
            self.wake(&key);
            assert!(self.rows[&key].wake_at.is_none_or(|at| at > self.now), "{key:?} would wake for ever");
        }
        self.now = end;
        self
    }

    /// Checks and clears the reads asked for.
    #[track_caller]
    pub fn asked(&mut self, expected: &[&str]) -> &mut World {
        assert_eq!(self.reads.drain(..).map(|read| read.to_string()).collect::<Vec<_>>(), expected);
        self
    }

    pub fn reply(&mut self, read: &str, at: i64, body: &Value) -> &mut World {
        let read = read.parse().expect("a read");
        self.fold(&[&Observation::reply(&read, T + at, body.to_string().as_bytes())])
    }

    pub fn give_up(&mut self, read: &str) -> &mut World {
        self.fold(&[&Observation::no_reply(&read.parse().expect("a read"))])
    }

    /// The answer to a look-up, or null.
    pub fn look_up(&self, what: &str, id: &str) -> Value {
        self.supply(&mut Ledger::new(self.scope.clone()), &mut Cost::default(), |ledger| {
            Ok(match what {
                "order" => json!(ledger.order(id)?),
                "access" | "customer" | "reference" => json!(ledger.access(id)?),
                // One who has lost all to another user is nobody.
                "user" => json!(ledger.access(id)?.filter(|access| !access.customers.is_empty())),
                "allowance" => json!(ledger.allowance(id)?),
                "grants" => json!(ledger.grants(id)?),
                "subscription" => json!(ledger.subscription(id)?),
                "invoice" => json!(ledger.invoice(id)?),
                "refund" => json!(ledger.refund(id)?),
                "dispute" => json!(ledger.dispute(id)?),
                _ => panic!("no look-up of {what}"),
            })
        })
    }

    /// The `data` of each fact of a type.
    pub fn told(&self, kind: &str) -> Vec<Value> {
        self.facts.iter().filter(|fact| fact.kind() == kind).map(|fact| json!(fact)["data"].take()).collect()
    }

    /// Checks outcomes, each of which need only name the fields that matter:
    /// a look-up (`"order pi_1"`), the data of each fact of a type (`"order.paid"`), the types of all `"facts"`, or
    /// the `"flags"`, which must otherwise be none.
    #[track_caller]
    pub fn expect(&mut self, outcomes: &Value) -> &mut World {
        assert!(outcomes.get("flags").is_some() || self.flags.is_empty(), "flagged: {:?}", self.flags);
        for (name, expected) in outcomes.as_object().expect("a table of outcomes") {
            let actual = match name.split_once(' ') {
                Some((what, id)) => self.look_up(what, id),
                None if name == "facts" => self.facts.iter().map(Fact::kind).collect(),
                None if name == "allowances" => json!(self.allowances()),
                None if name == "flags" => json!(self.flags),
                None => self.told(name).into(),
            };
            assert!(fits(&actual, expected), "{name}\nexpected {expected}\n     got {actual}");
        }
        self
    }

    /// All that look-ups show but revisions, having checked that listings and the last facts agree with it.
    pub fn ledger(&self) -> BTreeMap<Key, Value> {
        let mut ledger = BTreeMap::new();
        for (key, row) in self
            .rows
            .iter()
            .filter(|(key, _)| !matches!(key.kind, Kind::Warning | Kind::Notice | Kind::Sales | Kind::Grant))
            .filter(|(key, _)| !matches!(key.kind, Kind::Period | Kind::Credits))
        {
            let mut view = self.look_up(key.kind.as_str(), &key.id);
            let listed = row.listing.as_ref().map(|listing| listing.status.as_str());
            let activity = view["active"].as_bool().map(|is_active| if is_active { "active" } else { "inactive" });
            assert_eq!(
                listed,
                view["status"].as_str().or(activity).filter(|_| view["id"] == key.id || view["id"].is_null()),
                "the listing of {key:?}"
            );
            // The app hears nothing of a refund that only releases an authorisation.
            let is_release = key.kind == Kind::Refund
                && view["status"] == "canceled"
                && self.facts.iter().all(|fact| fact.object() != key.id);
            if matches!(key.kind, Kind::Customer | Kind::Reference | Kind::Allowance | Kind::Refund | Kind::Dispute)
                && !is_release
            {
                let is_revision = |fact: &&Fact| fact.object() == key.id && fact.kind() != "dispute.due_soon";
                let last = self.facts.iter().rfind(is_revision).map_or(Value::Null, |fact| json!(fact)["data"].take());
                assert_eq!(last, view, "the last fact differs from the look-up");
            }
            // An allowance that was withdrawn appeared only because events were out of order.
            if key.kind == Kind::Allowance && view["credits"] == 0 && view["active"] == false {
                continue;
            }
            // A user who lost all to another is known only if the events came in an order that showed them.
            if view["customers"] == json!([]) && (self.rules.plans.is_empty() || view["active"] == false) {
                assert_eq!(view["active"], false);
                continue;
            }
            if let Some(fields) = view.as_object_mut() {
                fields.remove("revision");
                ledger.insert(key.clone(), view);
            }
        }
        ledger
    }

    /// Delivers the events in every order, and then each twice and all at once. Each must end in the same ledger.
    #[track_caller]
    pub fn in_any_order(&self, events: &[Event], outcomes: Value) {
        let (mut start, mut observations) = (self.clone(), Vec::new());
        for reading in events.iter().map(Event::read) {
            start.flags.extend(reading.flags);
            observations.extend(reading.observation);
        }
        let all: Vec<_> = observations.iter().collect();
        let mut at_once = start.clone();
        at_once.fold(&[all.as_slice(), &all].concat()).pass(60).expect(&outcomes);
        let ledger = at_once.ledger();
        let mut unfinished = vec![(start, all.clone())];
        while let Some((mut world, rest)) = unfinished.pop() {
            if rest.is_empty() {
                assert_eq!(world.pass(60).expect(&outcomes).ledger(), ledger);
                let before = (world.facts.len(), world.cost.rows_written);
                world.fold(&all);
                assert_eq!((world.facts.len(), world.cost.rows_written), before, "a repeat changed something");
            }
            for next in 0..rest.len() {
                let (mut world, mut rest) = (world.clone(), rest.clone());
                world.fold(&[rest.remove(next)]);
                unfinished.push((world, rest));
            }
        }
    }
}

#[track_caller]
pub fn in_any_order(events: &[Event], outcomes: Value) {
    World::new().in_any_order(events, outcomes);
}
