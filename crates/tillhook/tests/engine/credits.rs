//! Allowances through a whole engine: their facts, look-ups, timers, rates and erasure.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use tillhook::{
    EraseRequest, FactHandlers, Plan, Plans, Settings,
    fact::AllowanceChanged,
    internal::Internals,
    operate::{Pass, ReplayFilter},
    query::{Allowance, LedgerFilter, Paging, Scope},
    testing::TestEngine,
};
use tillhook_drill::{
    model::{DAY, Interval, Life, Price, Recurrence, Setup, Signup, Step},
    sample::{Sample, Story},
};

use crate::{
    admin::Api,
    formats::thaw,
    harness::{Backend, Rig, life::monthly, seconds},
};

fn give(credits: i64) -> impl Fn(&mut Settings) {
    move |settings| {
        settings.rules.plans = Plans::new([Plan::new("pro").products(["prod_pro"]).credits(credits)]).unwrap()
    }
}

fn subscriber(seed: u64, reference: &str, price: Price) -> Life {
    let mut life = Life::new(Setup::new(seed));
    life.take(Step::SignUp(Signup::new(price, reference))).unwrap();
    life
}

fn yearly(seed: u64, reference: &str) -> Life {
    subscriber(seed, reference, Price::new("pro", 20_000, Recurrence::Licensed(Interval::Year)))
}

/// Oldest first.
async fn allowances(rig: &Rig, reference: &str) -> Vec<Allowance> {
    let filter = LedgerFilter { reference: Some(reference.into()), ..LedgerFilter::default() };
    let mut found = rig.engine.allowances(&Scope::default(), &filter, Paging::default()).await.unwrap().data;
    found.sort_by_key(|allowance| allowance.period_start);
    found
}

async fn credits(rig: &Rig, reference: &str) -> Vec<(i64, bool)> {
    allowances(rig, reference).await.iter().map(|allowance| (allowance.credits, allowance.active)).collect()
}

fn told(rig: &Rig) -> Vec<Value> {
    let facts = rig.shop.accepted().into_iter().map(|call| call.json);
    facts.filter(|fact| fact["type"] == "allowance.changed").map(|mut fact| fact["data"].take()).collect()
}

on_every_store! {
    async fn a_users_allowances_are_told_listed_and_sent_again(backend) {
        let life = yearly(1, "ann@example.com");
        let rig = Rig::for_life(backend, &life, give(1000)).await;
        rig.play(life.events()).await;
        rig.play(subscriber(2, "bob", monthly("pro", 2000)).events()).await;
        rig.pass_until(life.setup().start + 31 * DAY + 5).await;
        assert_eq!(credits(&rig, "ann@example.com").await, [(1000, false), (1000, true)]);
        let current = json!(allowances(&rig, "ann@example.com").await[1]);
        assert!(told(&rig).contains(&current));

        let before = told(&rig).len();
        let filter = ReplayFilter { current: true, ..ReplayFilter::default() };
        rig.engine.replay("shop", &filter, Pass::default()).await.unwrap();
        rig.settle().await;
        assert_eq!(told(&rig).len(), before + 3);

        let api = Api::over(rig).await;
        let (_, page) = api.call("GET /v1/allowances?reference=ann@example.com&status=active").await;
        assert_eq!(page["data"], json!([current]));
        assert_eq!(api.call(&format!("GET /v1/allowances/{}", current["id"].as_str().unwrap())).await.1, current);
        assert_eq!(api.call("GET /v1/allowances").await.1["data"].as_array().unwrap().len(), 3);
        assert_eq!(api.call("GET /v1/allowances?reference=nobody").await.1["data"], json!([]));
        assert_eq!(api.call("GET /v1/access/ann@example.com").await.1["credits"], 1000);
        assert_eq!(api.call("GET /v1/allowances/alw_none").await.0, 404);
        assert_eq!(api.call("GET /v1/orders?reference=bob").await.0, 400);
    }

    async fn a_month_begins_once_and_on_time_across_restarts_and_edits(backend) {
        let life = yearly(1, "ann");
        let second_month = life.setup().start + 31 * DAY;
        let rig = Rig::for_life(backend, &life, give(1000)).await;
        rig.play(life.events()).await;
        rig.pass(seconds(60)).await;
        rig.reconfigure(give(2000)).await;
        let before = told(&rig).len();
        rig.pass_until(second_month - 1).await;
        let rig = rig.restart(async |_| {}).await;
        rig.settle().await;
        assert_eq!((credits(&rig, "ann").await, told(&rig).len()), (vec![(1000, true)], before));

        rig.pass(seconds(1)).await;
        let rig = rig.restart(async |_| {}).await;
        rig.engine.start_rebuild().await.unwrap();
        rig.settle().await;
        assert_eq!((credits(&rig, "ann").await, told(&rig).len()), (vec![(1000, false), (2000, true)], before + 2));
    }

    async fn new_months_wait_for_what_events_bring(backend) {
        let lives: Vec<_> = (1..=6).map(|seed| yearly(seed, &format!("user-{seed}"))).collect();
        let rig = Rig::for_life(backend, &lives[0], |settings| {
            give(1000)(settings);
            settings.destinations[1].concurrency = 1;
        })
        .await;
        for life in &lives {
            rig.play(life.events()).await;
        }
        rig.engine.pause("shop").await.unwrap();
        let before = rig.shop.accepted().len();
        rig.pass(seconds(32 * DAY as u64)).await;
        rig.pass(seconds(1)).await;
        rig.deliver(&Story::fresh().at(rig.clock.now().as_second()).sample("checkout.session.completed").unwrap()).await;
        rig.engine.resume("shop").await.unwrap();
        rig.settle().await;

        let facts = rig.shop.accepted().split_off(before);
        assert_eq!(facts[0].kind(), "order.paid");
        assert_eq!(facts.iter().filter(|fact| fact.kind() == "allowance.changed").count(), 2 * lives.len());
    }

    async fn plans_that_are_added_later_give_credits_from_the_present_period(backend) {
        let mut life = subscriber(1, "ann", monthly("pro", 2000));
        life.take(Step::Renew).unwrap();
        life.take(Step::Renew).unwrap();
        let rig = Rig::for_life(backend, &life, |_| {}).await;
        rig.play(life.events()).await;
        rig.reconfigure(give(1000)).await;
        rig.settle().await;
        assert_eq!((credits(&rig, "ann").await, told(&rig).len()), (vec![(1000, true)], 1));
    }

    async fn an_erasure_reaches_allowances_and_their_credits_go_on(backend) {
        let life = yearly(1, "ann@example.com");
        let rig = Rig::for_life(backend, &life, give(1000)).await;
        rig.play(life.events()).await;
        rig.play(yearly(2, "bob@example.com").events()).await;
        rig.pass(seconds(60)).await;
        let customer = life.truth().customers.remove(0);
        let request = EraseRequest { customer: "ann@example.com".into(), ..Default::default() };
        assert_eq!(rig.engine.erase(&request).await.unwrap().left, [""; 0]);

        rig.pass(seconds(32 * 86_400)).await;
        assert_eq!(rig.database.tables_with(&["ann@example.com"]).await, [""; 0]);
        assert_eq!(credits(&rig, "bob@example.com").await, [(1000, false), (1000, true)]);
        assert_eq!(rig.engine.access(&Scope::default(), &customer).await.unwrap().unwrap().credits, 1000);
    }
}

on_every_store! {
    shared:
    async fn two_instances_give_each_month_once(backend) {
        let lives: Vec<_> = (0..10).map(|seed| yearly(seed, &format!("user_{seed}"))).collect();
        let rig = Rig::for_life(backend, &lives[0], give(1000)).await;
        let other = rig.beside(|_| {}).await;
        for life in &lives {
            rig.play(life.events()).await;
        }
        let before = told(&rig).len();
        rig.clock.advance(seconds(32 * 86_400));
        tokio::join!(rig.settle(), other.settle());
        let told = told(&rig).split_off(before);
        let ids: BTreeSet<_> = told.iter().map(|allowance| allowance["id"].as_str()).collect();
        assert_eq!((told.len(), ids.len()), (20, 20));
    }
}

/// A yearly subscription that is first seen a day after it began.
fn under_way(start: i64) -> Sample {
    let event = Story::fresh().at(start + DAY).sample("customer.subscription.updated").unwrap();
    let item = |event: Sample, field: &str, value: Value| event.with(&format!("items.data.0.{field}"), value);
    let event = item(event, "price.product", json!("prod_pro"));
    item(item(event, "current_period_start", json!(start)), "current_period_end", json!(start + 365 * DAY))
}

async fn count(rig: &Rig, kind: &str) -> i64 {
    rig.database.dump().await["facts"].iter().filter(|row| row.contains(kind)).count() as i64
}

on_every_store! {
    async fn a_crowd_of_timers_holds_up_neither_an_event_nor_a_fact_that_waits(backend) {
        const CROWD: i64 = 600;
        let life = Life::new(Setup::new(1));
        let start = life.now() - DAY;
        let rig = Rig::for_life(backend, &life, |settings| {
            give(1000)(settings);
            settings.destinations.clear();
        })
        .await;
        let events: Vec<_> = (0..CROWD).map(|_| under_way(start)).collect();
        futures_util::future::join_all(events.iter().map(|event| rig.send(event))).await;
        rig.pass_until(start + 31 * DAY - 1).await;
        assert_eq!(count(&rig, "allowance.changed").await, CROWD);

        // This one waits ten seconds for a session, so its timer comes after the crowd's.
        let now = || Story::fresh().at(rig.clock.now().as_second());
        rig.deliver(&now().sample("payment_intent.succeeded").unwrap().with("metadata.orderId", "1")).await;
        assert_eq!(count(&rig, "order.paid").await, 0);
        rig.clock.advance(seconds(20));
        rig.send(&now().sample("checkout.session.completed").unwrap()).await;
        rig.engine.apply_once().await.unwrap();
        assert_eq!(count(&rig, "order.paid").await, 2);
        let fired = (count(&rig, "allowance.changed").await - CROWD) / 2;
        assert!((1..=32).contains(&fired), "{fired} timers fired in one step");

        rig.settle().await;
        assert_eq!(count(&rig, "allowance.changed").await, 3 * CROWD);
    }
}

async fn an_upgrade_gives_allowances_for_the_present_period(backend: Backend) {
    let (database, frozen) = thaw(backend, 1).await;
    let now = jiff::Timestamp::from_second(frozen["frozen_at"].as_i64().unwrap()).unwrap();
    // Without the bodies, the rows of the first version are all that there is.
    database.execute("DELETE FROM bodies WHERE event NOT IN (SELECT event FROM unapplied)").await;
    let plans = Plans::new([Plan::new("pro").prices(["pro_monthly"]).credits(1000)]).unwrap();
    let rig = Rig::at(database.into(), tillhook::Clock::stopped_at(now), |it| it.rules.plans = plans).await;
    rig.engine.update_ledger().await.unwrap();
    for (user, expected) in
        [("pruned-user", vec![(1000, true)]), ("imported-0", vec![(1000, true)]), ("imported-1", vec![])]
    {
        assert_eq!(credits(&rig, user).await, expected, "{user}");
    }
}

#[tokio::test]
async fn an_upgrade_gives_allowances_on_sqlite() {
    an_upgrade_gives_allowances_for_the_present_period(Backend::Sqlite).await;
}

#[tokio::test]
async fn an_upgrade_gives_allowances_on_postgres() {
    an_upgrade_gives_allowances_for_the_present_period(Backend::Postgres).await;
}

#[tokio::test]
async fn a_test_engine_moves_through_months() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let app = FactHandlers::new("app", seen.clone()).on(async |seen: Arc<Mutex<Vec<_>>>, changed: AllowanceChanged| {
        let Allowance { id, reference, credits, active, .. } = changed.allowance;
        seen.lock().unwrap().extend(active.then_some((id, reference, credits)));
        Ok(())
    });
    let mut settings = Settings::default().destination(app);
    give(1000)(&mut settings);
    let test = TestEngine::with_settings(settings).await;
    let mut story = test.story();
    story.product = "prod_pro".into();

    test.subscribe(&story, "ann").await;
    test.renew(&story).await;
    test.renew(&story).await;
    test.engine().grant(&Scope::default(), "bob", "pro", Default::default()).await.unwrap();
    test.advance_months(3).await;
    let months: BTreeSet<_> = seen.lock().unwrap().drain(..).collect();
    let count = |user: &str| months.iter().filter(|it| (it.1.as_deref(), it.2) == (Some(user), 1000)).count();
    assert_eq!((count("ann"), count("bob")), (3, 4));
    assert_eq!(test.engine().access(&Scope::default(), "ann").await.unwrap().unwrap().credits, 1000);
}
