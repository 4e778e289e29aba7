//! An erasure finds by its index all that it would by reading everything, and reads no more in a larger store.
//!
//! `TILLHOOK_SEEDS=0..200` tries more stores.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tillhook::{
    CancellationToken, Clock, EraseRequest, Erasure, GrantOptions, Lasts, Plan, Plans, Settings, internal::Internals,
    query::Scope,
};
use tillhook_drill::{
    model::Life,
    sample::{ApiVersion, Sample},
};
use tokio::time::{sleep, timeout};

use super::{NONE, buy, erase, request};
use crate::{formats::thaw, harness::*};

const DAY: u64 = 86_400;

async fn count(rig: &Rig, name: &str) -> Erasure {
    rig.engine.erase(&EraseRequest { dry_run: true, ..request(name) }).await.unwrap()
}

/// Gives what the search found, which must be what it finds with no cursors, when it reads every item.
async fn assert_misses_nothing(rig: &Rig, names: &[String], when: &str) -> Vec<Erasure> {
    let mut found = Vec::new();
    for name in names {
        found.push(count(rig, name).await);
    }
    rig.database.execute("UPDATE erasure_cursors SET place = place + 10").await;
    for (name, found) in names.iter().zip(&found) {
        assert_eq!(*found, count(rig, name).await, "{name}, {when}");
    }
    rig.database.execute("UPDATE erasure_cursors SET place = place - 10").await;
    found
}

/// The index has the entries that it would have if it were made now, and no others.
async fn assert_has_nothing_stale(rig: &Rig, when: &str) {
    rig.index().await;
    let kept = rig.database.dump().await.remove("erasure_index");
    rig.database.execute("DELETE FROM erasure_index; DELETE FROM erasure_cursors").await;
    rig.index().await;
    assert_eq!(kept, rig.database.dump().await.remove("erasure_index"), "{when}");
}

fn sell_plans(settings: &mut Settings) {
    let plans = [
        Plan::new("pro").products(["prod_lite", "prod_pro", "prod_team"]).credits(100),
        Plan::new("pass").lasts(Lasts::For(seconds(30 * DAY))).credits(5),
    ];
    settings.rules.plans = Plans::new(plans).unwrap();
    settings.keep_bodies = seconds(40 * DAY);
    settings.keep_history = Some(seconds(90 * DAY));
}

/// A few lives, and odd events that tie their people and some others together.
struct Town {
    rig: Rig,
    rng: Rng,
    addresses: Vec<String>,
    /// Those of customers and payments.
    ids: Vec<String>,
}

impl Town {
    fn address(&mut self) -> String {
        let address = self.rng.choice(&self.addresses).unwrap();
        if self.rng.bool() { address.to_uppercase() } else { address.clone() }
    }

    fn id(&mut self, prefix: &str) -> String {
        let known: Vec<_> = self.ids.iter().filter(|id| id.starts_with(prefix)).collect();
        if let Some(id) = self.rng.choice(known).filter(|_| self.rng.u8(..3) == 0) {
            return id.clone();
        }
        self.ids.push(format!("{prefix}{:x}", self.rng.u64(..)));
        self.ids.last().unwrap().clone()
    }

    /// A life's event, whose users go by e-mail addresses.
    fn retell(&mut self, event: &Sample, seed: u64) -> Sample {
        let mut json = event.json().to_string();
        for (number, address) in self.addresses.iter().skip(seed as usize % 2 * 2).take(2).enumerate() {
            json = json.replace(&format!("\"user_{seed}_{number}\""), &format!("\"{address}\""));
        }
        for id in ["id", "customer"].iter().filter_map(|field| event.object()[field].as_str()) {
            if ["cus_", "pi_", "cs_", "ch_"].iter().any(|it| id.starts_with(it)) && !self.ids.iter().any(|it| it == id)
            {
                self.ids.push(id.to_owned());
            }
        }
        Sample::from_json(json.parse().unwrap())
    }

    async fn do_something_odd(&mut self) {
        let address = self.address();
        let customer = if self.rng.bool() { Value::from(self.id("cus_")) } else { Value::Null };
        let payment = self.id("pi_");
        let (kind, mut object) = match self.rng.u8(..9) {
            0 => ("payout.paid", json!({"id": "po_1", "description": format!("For <{address}>, or {address}.")})),
            1 => (
                "charge.succeeded",
                json!({"id": self.id("ch_"), "payment_intent": payment, "amount": 5,
                "status": "succeeded", "billing_details": {"email": address}, "receipt_email": self.address()}),
            ),
            2 => ("source.chargeable", json!({"id": "src_1", "owner": {"email": format!(" {address} ")}})),
            3 => ("review.opened", json!({"id": "prv_1", "charge": {"id": self.id("ch_")}, "session": self.id("cs_")})),
            4 => (
                "refund.created",
                json!({"id": format!("re_{:x}", self.rng.u64(..)), "amount": 5,
                "status": "succeeded", "charge": self.id("ch_"), "payment_intent": self.rng.bool().then_some(payment)}),
            ),
            5 => ("customer.updated", json!({"id": self.id("cus_"), "metadata": {"userId": address}})),
            6 => (
                "checkout.session.completed",
                json!({"id": self.id("cs_"), "mode": "payment", "status": "complete",
                "payment_status": "paid", "payment_intent": payment, "amount_total": 5,
                "metadata": {"plan": "pass", "userId": address, "note": format!("A gift for {}", self.address())}}),
            ),
            7 => (
                "customer.subscription.updated",
                json!({"id": format!("sub_{}", self.rng.u8(..2)), "status": "active",
                "items": {"data": []}, "metadata": {"userId": address}}),
            ),
            _ => {
                let options = GrantOptions { lasts: None, note: Some(format!("{} asked", self.address())) };
                let user = if self.rng.bool() { &address } else { "user_7" };
                self.rig.engine.grant(&Scope::default(), user, "pro", options).await.unwrap();
                return;
            }
        };
        object["customer"] = customer;
        object["currency"] = "usd".into();
        let event = json!({"id": format!("evt_{:x}", self.rng.u64(..)), "object": "event", "type": kind,
            "created": self.rig.clock.now().as_second(), "livemode": false, "data": {"object": object}});
        let escape = if self.rng.u8(..5) == 0 { "\\u0040" } else { "@" };
        assert_eq!(self.rig.send_bytes(event.to_string().replace('@', escape).into_bytes()).await, "200 queued");
    }

    fn names(&mut self) -> Vec<String> {
        let mut names = self.rng.choose_multiple(self.ids.iter().cloned(), 3);
        names.extend(self.rng.choose_multiple(self.addresses.iter().cloned(), 3));
        names
    }
}

/// Gives all that the searches found.
async fn search_a_town(backend: Backend, seed: u64) -> Vec<Erasure> {
    let version = if seed.is_multiple_of(2) { ApiVersion::latest() } else { ApiVersion::acacia() };
    let lives = [2 * seed, 2 * seed + 1].map(|seed| Life::seeded(seed, version.clone()));
    let clock = Clock::stopped_at(Timestamp::from_second(lives[0].setup().start).unwrap());
    let rig = Rig::at(Arc::new(Database::new(backend).await), clock, sell_plans).await;
    let addresses = (0..12).map(|number| format!("Person.{number}@example.com")).collect();
    let mut town = Town { rig, rng: Rng::with_seed(seed), addresses, ids: Vec::new() };
    let mut found = Vec::new();
    for life in &lives {
        let events = &life.events()[..life.events().len().min(60)];
        for (round, events) in events.chunks(20).enumerate() {
            let when = format!("seed {seed}, life {}, round {round}", life.setup().seed);
            town.rig.pass_until(events[0].created()).await;
            for event in events {
                let event = town.retell(event, life.setup().seed);
                town.rig.send(&event).await;
                if town.rng.bool() {
                    town.do_something_odd().await;
                }
                match town.rng.u8(..12) {
                    0 | 1 => town.rig.settle().await,
                    2 => _ = town.rig.engine.index_once().await.unwrap(),
                    _ => {}
                }
            }
            town.rig.settle().await;
            let names = town.names();
            found.extend(assert_misses_nothing(&town.rig, &names[2..5], &format!("partly indexed, {when}")).await);
            town.rig.index().await;
            match town.rng.u8(..4) {
                0 => _ = erase(&town.rig, &names[0]).await,
                1 => {
                    town.rig.pass(seconds(25 * DAY)).await;
                    town.rig.engine.prune().await.unwrap();
                }
                _ => {}
            }
            found.extend(assert_misses_nothing(&town.rig, &names, &format!("indexed, {when}")).await);
        }
    }
    assert_has_nothing_stale(&town.rig, &format!("seed {seed}")).await;
    found
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_index_leads_to_all_that_reading_everything_finds() {
    let mut found = Vec::new();
    for seed in life::seeds(0..4) {
        found.extend(search_a_town(if seed % 4 == 3 { Backend::Postgres } else { Backend::Sqlite }, seed).await);
    }
    let is_rich = |it: &Erasure| it.events > 0 && it.facts > 0 && it.ledger_rows > 0 && !it.left.is_empty();
    assert!(found.iter().any(is_rich), "{found:?}");
}

on_every_store! {
    async fn an_upgraded_store_is_indexed_with_its_pruned_and_imported_rows(backend) {
        let (database, frozen) = thaw(backend, 1).await;
        let clock = Clock::stopped_at(Timestamp::from_second(frozen["frozen_at"].as_i64().unwrap()).unwrap());
        let rig = Rig::at(Arc::new(database), clock, |_| {}).await;
        let rows = rig.database.dump().await.remove("ledger").unwrap().concat();
        let is_name = |word: &&str| word.contains('@') || ["cus_", "cs_"].iter().any(|it| word.starts_with(it));
        let names: std::collections::BTreeSet<_> = rows.split(['"', '|']).filter(is_name).map(str::to_owned).collect();
        let names = Vec::from_iter(names);
        rig.index().await;
        let found = assert_misses_nothing(&rig, &names, "as the release left it").await;
        assert!(found.iter().any(|it| it.events == 0 && it.ledger_rows > 0), "{found:?}");
        rig.settle().await;
        assert_has_nothing_stale(&rig, "after the rebuild").await;
    }

    async fn an_event_that_commits_behind_the_cursor_is_found_before_and_after_it_is_applied(backend) {
        let rig = Rig::new(backend).await;
        let guest = Buyer::new().as_guest();
        rig.send(&any_event().with("description", &*guest.story.email)).await;
        rig.database.execute("INSERT INTO erasure_cursors (place, seq) VALUES (0, 1)").await;
        assert_eq!(count(&rig, &guest.story.email).await.left.len(), 1, "unapplied");
        rig.settle().await;
        assert_eq!(count(&rig, &guest.story.email).await.left.len(), 1, "queued");
        rig.index().await;
        assert_eq!(count(&rig, &guest.story.email).await.left.len(), 1, "filed");
    }

    async fn a_row_that_gets_the_seq_of_a_deleted_one_is_found(backend) {
        let rig = Rig::with(backend, sell_plans).await;
        let everyone = Scope::default();
        for user in ["First@example.com", "Second@example.com"] {
            rig.engine.grant(&everyone, user, "pro", GrantOptions::default()).await.unwrap();
            rig.index().await;
            erase(&rig, user).await;
            let dump = rig.database.dump().await;
            assert_eq!((dump["ledger"].len(), dump["erasure_index"].len()), (0, 0), "{user}");
        }
    }

    async fn an_address_that_nobody_has_any_more_goes_with_any_erasure(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        for (user, age) in [("Former@example.com", 60), ("user_7", 0)] {
            let event = buyer.event("customer.subscription.updated").with_fresh_id().with("metadata.userId", user);
            rig.deliver(&event.set("created", buyer.story.now - age)).await;
            rig.index().await;
        }
        assert!(rig.engine.access(&Scope::default(), "Former@example.com").await.unwrap().is_some());
        erase(&rig, "cus_other").await;
        assert!(rig.engine.access(&Scope::default(), "Former@example.com").await.unwrap().is_none());
    }

    async fn no_digest_outlasts_what_is_erased_or_pruned(backend) {
        let rig = Rig::new(backend).await;
        let [erased, pruned] = [Buyer::new(), Buyer::new()];
        let entries = async || rig.database.dump().await.remove("erasure_index").unwrap();
        buy(&rig, &pruned).await;
        buy(&rig, &erased).await;
        rig.index().await;
        let indexed = async || {
            let entries = entries().await.concat();
            [&erased, &pruned].map(|buyer| {
                let hash = Sha256::digest(format!("stripe\0{}", buyer.story.email.to_lowercase()));
                entries.contains(&i32::from_be_bytes(*hash.first_chunk().unwrap()).to_string())
            })
        };
        assert_eq!(indexed().await, [true, true]);
        erase(&rig, &erased.story.email).await;
        assert_eq!(indexed().await, [false, true]);
        rig.pass(rig.engine.settings().keep_bodies).await;
        rig.engine.prune().await.unwrap();
        assert_eq!(indexed().await, [false, false]);

        let after = entries().await;
        assert_has_nothing_stale(&rig, "afterwards").await;
        assert_eq!(entries().await, after);
    }
}

#[tokio::test]
async fn large_bodies_are_filed_a_few_at_a_time_and_none_is_lost() {
    let rig = Rig::new(Backend::Sqlite).await;
    for _ in 0..3 {
        rig.deliver(&any_event().with("description", "x".repeat(600_000) + " cc@example.com")).await;
    }
    let mut steps = 0;
    while rig.engine.index_once().await.unwrap() {
        assert_eq!(count(&rig, "cc@example.com").await.left.len(), 3);
        steps += 1;
    }
    assert!(steps >= 3, "{steps}");
    assert_eq!(rig.database.dump().await["erasure_queue"], NONE);
}

#[tokio::test]
async fn a_word_that_leads_to_too_much_has_everything_read() {
    let rig = Rig::new(Backend::Sqlite).await;
    let buyer = Buyer::new();
    buy(&rig, &buyer).await;
    rig.index().await;
    let usual = count(&rig, &buyer.story.customer).await;
    let mentions = format!("INSERT INTO search_terms SELECT '{}', 100 + n FROM numbers", buyer.story.customer);
    rig.database.execute(&format!("{} {mentions}", crate::admin::numbers(100_000))).await;
    assert_eq!(count(&rig, &buyer.story.customer).await, usual);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_running_engine_indexes_by_itself() {
    let rig = Rig::new(Backend::Sqlite).await;
    buy(&rig, &Buyer::new()).await;
    let is_indexed = async || rig.engine.metrics().await.lines().any(|line| line == "tillhook_erasure_unindexed 0.0");
    assert!(!is_indexed().await);
    let stop = CancellationToken::new();
    let watching = async {
        while !is_indexed().await {
            sleep(Duration::from_millis(50)).await;
        }
        stop.cancel();
    };
    timeout(PATIENCE, async { tokio::join!(rig.engine.run(stop.clone()), watching) }).await.unwrap();
}

/// How many rows PostgreSQL reads for one buyer's erasure, with more buyers stored first.
async fn rows_read(mut rig: Rig, others: usize) -> (Rig, i64) {
    let kinds = ["charge.succeeded", "checkout.session.completed", "customer.subscription.created"];
    let events = (0..others).map(|_| Buyer::new()).flat_map(|other| kinds.map(|kind| other.event(kind)));
    stream::iter(events).for_each_concurrent(16, async |event| _ = rig.send(&event).await).await;
    let buyer = Buyer::new();
    buy(&rig, &buyer).await;
    rig.index().await;
    let mut read = Vec::new();
    for is_erased in [false, true] {
        if is_erased {
            assert_eq!(erase(&rig, &buyer.story.email).await.events, 5);
        }
        rig = rig.restart(async |database| read.push(total_read(database).await)).await;
    }
    (rig, read[1] - read[0])
}

async fn total_read(database: &Database) -> i64 {
    let client = database.client().await;
    // A connection reports its counts when it closes.
    let others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE datname = current_database() AND pid <> pg_backend_pid()";
    while !client.query(others, &[]).await.unwrap().is_empty() {
        sleep(Duration::from_millis(10)).await;
    }
    let sql = "SELECT CAST(sum(seq_tup_read + idx_tup_fetch) AS BIGINT) FROM pg_stat_user_tables";
    client.query_one(sql, &[]).await.unwrap().get(0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_erasure_reads_no_more_rows_in_a_larger_store() {
    let rig = Rig::with(Backend::Postgres, |settings| settings.destinations.clear()).await;
    // The statistics are those of an empty store.
    rig.database.client().await.batch_execute("VACUUM ANALYZE").await.unwrap();
    let (rig, small) = rows_read(rig, 5).await;
    let (_, large) = rows_read(rig, 250).await;
    assert!(small > 0 && large < small + 250, "{small} rows among 5 buyers, and {large} among 250 more");
}
