//! Whole histories from the model, shuffled and repeated. `TILLHOOK_TEST_SEEDS=5000` plays more of them.

use serde_json::{Value, json};
use tillhook_core::ledger::Observation;

use crate::{
    events::{Event, T},
    model::{self, History},
    world::{World, fits},
};

const ACTIONS: usize = 30;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TILLHOOK_TEST_SEEDS").map_or(12, |count| count.parse().expect("a number of seeds"))
}

fn observe(events: impl Iterator<Item = Event>) -> Vec<Observation> {
    let readings = events.map(|event| event.read()).inspect(|reading| assert_eq!(reading.flags, [""; 0]));
    readings.map(|reading| reading.observation.expect("an observation")).collect()
}

/// Delivers all in a random order and a fifth again, in small batches, while time passes.
fn deliver(mut world: World, observations: &[Observation], seed: u64) -> World {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut all: Vec<_> = observations.iter().chain(observations.iter().filter(|_| rng.u8(..5) == 0)).collect();
    rng.shuffle(&mut all);
    for batch in all.chunks(rng.usize(1..8)) {
        world.fold(batch).pass(rng.i64(0..3));
    }
    world.pass(10);
    world
}

/// Checks a ledger against the model. Returns how many answers were uncertain, and how many of those were wrong.
fn compare(world: &World, history: &History, seed: u64) -> (usize, usize) {
    let mut paid: Vec<_> = ["order.paid", "subscription.paid"].iter().flat_map(|kind| world.told(kind)).collect();
    paid.sort_by_key(|data| data["id"].to_string());
    assert_eq!(paid.iter().map(|data| data["id"].clone()).collect::<Value>(), json!(history.paid), "seed {seed}");
    let (mut uncertain, mut wrong) = (0, 0);
    for (name, truth) in &history.truth {
        let (what, id) = name.split_once(' ').expect("a kind and an id");
        let view = world.look_up(what, id);
        let (is_uncertain, is_right) = (view["uncertain"] == true, fits(&view, truth));
        assert!(is_right || is_uncertain, "seed {seed}: {name}\nis    {truth}\nshown {view}");
        uncertain += usize::from(is_uncertain);
        wrong += usize::from(!is_right);
    }
    (uncertain, wrong)
}

#[test]
fn any_delivery_ends_in_one_ledger_which_is_true_or_uncertain() {
    for haste in [0.1, 0.7] {
        let (mut answers, mut uncertain, mut wrong, mut events) = (0, 0, 0, 0);
        for seed in seeds() {
            let history = model::play(seed, T, ACTIONS, haste);
            let observations = observe(history.events.iter().cloned().map(Event));
            let mut in_order = World::new();
            in_order.fold(&observations.iter().collect::<Vec<_>>()).pass(10);
            let shuffled = deliver(World::new(), &observations, seed);
            assert_eq!(shuffled.ledger(), in_order.ledger(), "seed {seed}");
            let suspending = [1, 2].map(|n| deliver(World::suspending(), &observations, seed + n).ledger());
            assert_eq!(suspending[0], suspending[1], "seed {seed}");
            let counts = compare(&shuffled, &history, seed);
            (uncertain, wrong) = (uncertain + counts.0, wrong + counts.1);
            (answers, events) = (answers + history.truth.len(), events + observations.len());
        }
        println!("haste {haste}: {events} events, {answers} answers, {uncertain} uncertain, {wrong} of those wrong");
        assert!(uncertain * 20 < answers);
    }
}

fn answer_reads(world: &mut World, history: &History) {
    while let Some(read) = world.reads.pop() {
        world.reads.retain(|other| *other != read);
        let (text, id) = (read.to_string(), read.object());
        let reply = if text.starts_with("sessions_of:") {
            let is_its_session = |it: &&Value| it["object"] == "checkout.session" && it["payment_intent"] == id;
            json!({"data": history.objects.values().filter(is_its_session).collect::<Vec<_>>()})
        } else if text.starts_with("entitlements:") {
            history.objects[&format!("entitlements_{id}")]["entitlements"].clone()
        } else {
            history.objects[id].clone()
        };
        world.reply(&text, history.end + 1 - T, &reply);
    }
    world.pass(10);
}

#[test]
fn with_a_key_snapshot_and_thin_events_both_end_true_and_certain() {
    for seed in seeds() {
        let history = model::play(seed, T, ACTIONS, 0.9);
        for is_thin in [false, true] {
            // A thin summary of entitlements doesn't say whose they are.
            let render = |event: Event| if is_thin && event.object()["id"].is_string() { event.thin() } else { event };
            let observations = observe(history.events.iter().cloned().map(Event).map(render));
            let mut world = deliver(World::with_key(), &observations, seed);
            answer_reads(&mut world, &history);
            assert_eq!(compare(&world, &history, seed), (0, 0), "seed {seed}");
        }
    }
}
