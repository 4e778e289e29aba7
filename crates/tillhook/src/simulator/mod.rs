//! A seeded simulator: whole engines on one thread and one paused clock, between a Stripe, a database link and apps
//! that all misbehave. The seed decides everything, so a failure can be replayed.
//!
//! `TILLHOOK_SEEDS=41` replays one seed, and `TILLHOOK_SEEDS=0..100000` runs many.

mod apps;
mod audit;
mod database;
mod instance;
mod link;
mod restore;
mod stories;
mod world;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use database::Database;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use world::{Fault, Record, STORM, World};

use crate::{Answer, Clock};

const SEEDS: Range<u64> = 0..300;
/// In this one, apply stalls on a cancellation that came by webhook while a catch-up finds nothing missing.
const RARE_SEED: u64 = 435;
const SEEDS_ON_POSTGRES: Range<u64> = 0..4;
const SEEDS_REPLAYED: Range<u64> = 0..20;
/// All work must be finished this long after the start.
const PATIENCE: Duration = Duration::from_secs(600);
/// What Stripe is promised.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

#[test]
fn the_invariants_hold_through_faults() {
    let database = Database::in_memory();
    let mut total = BTreeMap::<Fault, u64>::new();
    let seeds = chosen_seeds().unwrap_or(SEEDS);
    for seed in seeds.clone() {
        run(seed, &database).faults.into_iter().for_each(|(fault, count)| *total.entry(fault).or_default() += count);
    }
    println!("seeds {seeds:?} passed, through {total:?}");
    if seeds == SEEDS {
        assert_eq!(total.len(), Fault::all().count(), "some kind of fault never struck");
    }
}

#[test]
fn the_invariants_hold_through_faults_on_postgres() {
    let database = Database::on_postgres();
    chosen_seeds().unwrap_or(SEEDS_ON_POSTGRES).for_each(|seed| drop(run(seed, &database)));
}

#[test]
fn a_seed_replays_the_same_run() {
    let used = Database::in_memory();
    let mut last = Vec::new();
    for seed in SEEDS_REPLAYED {
        let steps = run(seed, &used).steps;
        assert!(steps == run(seed, &Database::in_memory()).steps, "seed {seed} took another course the second time");
        assert!(steps != last, "seed {seed} took the same course as the one before");
        last = steps;
    }
}

#[test]
fn a_catch_up_waits_for_the_events_that_webhooks_brought() {
    assert!(run(RARE_SEED, &Database::in_memory()).faults.contains_key(&Fault::Restore));
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("TILLHOOK_SEEDS").ok()?;
    let number = |text: &str| text.trim().parse::<u64>().expect("TILLHOOK_SEEDS is a number, or a range like 0..1000");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

/// Runs one seed, and panics if it breaks an invariant.
fn run(seed: u64, database: &Database) -> Record {
    // The engine's own randomness: lease tokens and jitter.
    fastrand::seed(seed);
    let clock = Clock::stopped_at(Timestamp::from_second(stories::START).unwrap());
    let world = Arc::new(World::new(seed, database.emptied(), clock));
    let ticking = world.clone();
    let started = Arc::new(std::sync::OnceLock::<Instant>::new());
    let start = started.clone();
    // Paused time jumps to the next timer whenever every task waits, and the engine's clock follows it.
    let follow = move || ticking.clock.advance(start.get().map_or(Duration::ZERO, Instant::elapsed) - ticking.age());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_unpark(follow)
        .build()
        .unwrap();
    let played = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            started.get_or_init(Instant::now);
            let finished = world.broken.run_until_cancelled(timeout(PATIENCE, play(&world))).await;
            world
                .require(finished.is_none_or(|it| it.is_ok()), || "work did not finish once the faults stopped".into());
        });
    }));
    drop(runtime);
    world.require(played.is_ok(), || "something panicked".into());
    let record = world.end();
    if let Some(violation) = &record.violation {
        record.steps.iter().for_each(|step| println!("{step:?}"));
        panic!("seed {seed}: {violation}\nReplay it with TILLHOOK_SEEDS={seed} cargo test -p tillhook --lib simulator");
    }
    record
}

async fn play(world: &Arc<World>) {
    for slot in 0..world.instances {
        tokio::spawn(instance::keep_running(world.clone(), slot));
    }
    let mut copies = Vec::new();
    for event in 0..world.script.events.len() {
        // Most come in one of a few bursts, so that they share transactions and lanes.
        let at = || if world.chance(0.6) { STORM * world.pick(&[1, 3, 5]) / 8 } else { world.up_to(STORM) };
        copies.extend((0..world.pick(&[1, 1, 2, 3])).map(|_| tokio::spawn(send(world.clone(), event, at()))));
    }
    if world.restores {
        restore::back_up_and_restore(world).await;
    }
    join_all(copies).await.into_iter().for_each(Result::unwrap);
    while !(world.is_calm() && audit::is_finished(world).await) {
        sleep(Duration::from_millis(500)).await;
    }
    audit::check(world).await;
}

/// Sends one copy of an event as Stripe would: to any instance, until it gets a 200.
async fn send(world: Arc<World>, event: usize, after: Duration) {
    let event = &world.script.events[event];
    sleep(after).await;
    loop {
        if let Some(instance) = world.any_instance() {
            let headers = event.signed(&world.clock);
            let began = Instant::now();
            let receiving = instance.engine.receive(stories::SOURCE, &headers, event.body.as_bytes());
            let answer = instance.life.ended.run_until_cancelled(receiving).await;
            world.note(world::LogEntry::Answer(event.id.clone(), answer));
            world.require(began.elapsed() <= ANSWER_WITHIN, || format!("the answer to {} was late", event.id));
            match answer {
                None | Some(Answer::Unavailable) => {}
                Some(answer) => return audit::check_answer(&world, &event.id, answer).await,
            }
        }
        sleep(world.up_to(Duration::from_secs(1))).await;
    }
}
