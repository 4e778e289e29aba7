//! Playing a life, and holding what the app made of it against the truth.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;
use tillhook_drill::model::{Paid, PaidLine};

use crate::app::text;
use crate::conditions::Conditions;
use crate::engine::{Engine, Entry};
use crate::evidence::Evidence;
use crate::schedule::{SECOND, Schedule};
use crate::script::Script;
use crate::tally::{Exemption, Tally};
use crate::{access, mails, payments, returns};

/// All that a comparison looks at.
pub struct Play<'a> {
    pub script: &'a Script,
    pub conditions: Conditions,
    pub schedule: &'a Schedule,
    pub engine: Engine<'a>,
    pub evidence: Evidence<'a>,
}

/// What one play's comparisons found.
pub struct Verdict<'a> {
    pub tally: &'a mut Tally,
    /// Each kind of fault, with its particulars.
    faults: Vec<(String, String)>,
}

impl Verdict<'_> {
    pub fn fault(&mut self, kind: impl Into<String>, particulars: impl Into<String>) {
        self.faults.push((kind.into(), particulars.into()));
    }

    /// A fault, unless there is an exemption.
    pub fn fault_unless(
        &mut self,
        exemption: Option<Exemption>,
        kind: impl Into<String>,
        particulars: impl Into<String>,
    ) {
        match exemption {
            Some(exemption) => self.tally.exempt(exemption),
            None => self.fault(kind, particulars),
        }
    }

    /// Compares each of the `expected` fields with that of `actual`. `excuse` is asked about one that differs.
    pub fn compare(
        &mut self,
        what: &str,
        actual: &Value,
        expected: &Value,
        excuse: impl Fn(&str) -> Option<Exemption>,
    ) {
        for (field, right) in expected.as_object().expect("fields") {
            if actual[field] != *right {
                let particulars = format!("{} has {}, not {right}", text(&actual["id"]), actual[field]);
                self.fault_unless(excuse(field), format!("the {field} of {what}"), particulars);
            }
        }
    }
}

/// What a play is held to.
#[derive(Clone, Copy)]
pub struct Checks {
    pub at_checkpoints: fn(&Play, i64, &mut Verdict),
    pub at_the_end: fn(&Play, &mut Verdict),
}

const CHECKS: Checks = Checks {
    at_checkpoints: access::compare,
    at_the_end: |play, verdict| {
        payments::compare(play, verdict);
        returns::compare(play, verdict);
        mails::compare(play, verdict);
    },
};

pub fn life(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let script = Script::new(seed, &mut rng);
    for conditions in Conditions::draw(&mut rng) {
        play(&script, conditions, CHECKS, rng.fork(), tally);
    }
}

pub fn play(script: &Script, conditions: Conditions, checks: Checks, mut rng: Rng, tally: &mut Tally) {
    let schedule = Schedule::draw(script, &conditions, &mut rng);
    tally.count("plays", 1);
    tally.count("arrivals", schedule.arrivals.len());
    let engine = Engine::new(script, &conditions, rng);
    let evidence = Evidence::new(script, &schedule, &conditions);
    let mut play = Play { script, conditions, schedule: &schedule, engine, evidence };
    let mut verdict = Verdict { tally, faults: Vec::new() };

    let mut arrivals = schedule.arrivals.iter().peekable();
    for &checkpoint in &schedule.checkpoints {
        while let Some(arrival) = arrivals.next_if(|arrival| arrival.at <= checkpoint * SECOND) {
            play.engine.receive(*arrival);
        }
        play.engine.run_until(checkpoint * SECOND);
        (checks.at_checkpoints)(&play, checkpoint, &mut verdict);
    }
    access::compare_look_ups(&play, &mut verdict);
    (checks.at_the_end)(&play, &mut verdict);
    play.engine.app.complaints.iter().for_each(|complaint| verdict.fault(complaint, ""));
    play.engine.flags.iter().for_each(|flag| verdict.fault("a flag", flag));

    let Verdict { tally, faults } = verdict;
    let seed = script.life.setup().seed;
    if !faults.is_empty() {
        tally.tell(seed, || story(&play, &faults));
    }
    for (kind, particulars) in faults {
        tally.fault(
            seed,
            format!("{kind} ({:?})", conditions.source),
            format!("{:?}: {particulars}", conditions.order),
        );
    }
}

/// The steps and the payments, and then the arrivals, reads and facts in their order. Times are seconds from the life's start.
fn story(play: &Play, faults: &[(String, String)]) -> String {
    let life = &play.script.life;
    let start = life.setup().start;
    let mut story = format!("{:?}\n{:?}\n", life.setup(), play.conditions);
    life.steps().iter().for_each(|step| _ = writeln!(story, "  {step:?}"));
    for paid in &play.script.truth.payments {
        let Paid { id, at, total, amount_refunded, .. } = paid;
        _ = writeln!(story, "  paid {id} at {}: {total}, less {amount_refunded}", at - start);
        for PaidLine { kind, quantity, price, period, amount, .. } in &paid.lines {
            let (from, to) = (period.start - start, period.end - start);
            _ = writeln!(story, "      {kind:?} {quantity} {} from {from} to {to}: {amount}", price.id);
        }
    }
    for (at, entry) in &play.engine.log {
        let line = match entry {
            Entry::Arrived(arrival) => {
                let event = &life.events()[arrival.event];
                let object = event.object();
                let (number, form) = (arrival.event, arrival.form);
                let about = format!("{} {}", text(&object["id"]), text(&object["status"]));
                format!("{form:?} {number} of {}: {} {about}", event.created() - start, event.event_type())
            }
            Entry::Answered(read) => format!("  read {read}"),
            Entry::Told(fact) => {
                let told = &play.engine.app.facts[*fact];
                format!("    FACT {} {}", told.kind, told.data)
            }
        };
        _ = writeln!(story, "{:>14.3} {line}", (at - start * SECOND) as f64 / SECOND as f64);
    }
    faults.iter().for_each(|(kind, particulars)| _ = writeln!(story, "wrong: {kind}: {particulars}"));
    story
}
