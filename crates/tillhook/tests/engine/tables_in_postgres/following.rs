//! Every way in which a look-up changes reaches its row.

use tillhook::{
    CancellationToken, EraseRequest, GrantOptions, Lasts, Mode, Only, Plan, Plans, Source, internal::Internals,
    operate::Pass,
};
use tillhook_drill::{model::Life, sample::ApiVersion};

use super::*;

const DAY: u64 = 86_400;

/// For the products of the model's lives, and of the samples.
fn plans() -> Plans {
    let paid = |name: &str, credits| Plan::new(name).products([format!("prod_{name}")]).credits(credits);
    let plans = [
        Plan::new("free").for_everyone().limit("projects", 1),
        paid("lite", 100),
        paid("pro", 1000).features(["export"]).limit("projects", 20),
        paid("team", 3000),
        paid("pack", 500),
        paid("lifetime", 0).lasts(Lasts::Forever),
        Plan::new("sample").products([Story::fresh().product]),
    ];
    Plans::new(plans).unwrap()
}

async fn buy(rig: &Rig, buyer: &Buyer) {
    for kind in PURCHASE.into_iter().chain(["refund.created", "invoice.paid"]) {
        rig.deliver(&buyer.event(kind)).await;
    }
}

on_every_store! {
    async fn rows_equal_their_look_ups_after_any_life_in_any_order(backend) {
        let mut counts = BTreeMap::<_, usize>::new();
        for seed in 0..if backend == Backend::Sqlite { 6 } else { 1 } {
            let life = Life::seeded(seed, ApiVersion::latest());
            let app = AppDatabase::new(backend).await;
            let rig = Rig::for_life(backend, &life, |settings| app.install(settings)).await;
            let mut events = life.events().to_vec();
            if seed % 3 != 2 {
                rig.reconfigure(|settings| settings.rules.plans = plans()).await;
            }
            if seed % 2 == 1 {
                fastrand::Rng::with_seed(seed).shuffle(&mut events);
            }
            for some in events.chunks(events.len().div_ceil(8)) {
                for event in some {
                    assert!(rig.send(event).await.starts_with("200 "));
                }
                rig.settle().await;
                app.assert_equal(&rig).await;
            }
            rig.pass(seconds(400 * DAY)).await;
            for (table, rows) in app.assert_equal(&rig).await {
                *counts.entry(table).or_default() += rows.len();
            }
        }
        let expected = ["users", "customers", "subscriptions", "invoices"];
        assert!(backend != Backend::Sqlite || expected.iter().all(|table| counts[table] > 0), "{counts:?}");
        assert!(counts.values().sum::<usize>() > 0);
    }

    async fn plans_grants_and_the_passing_of_time_reach_the_rows(backend) {
        let (rig, app) = with_tables(backend).await;
        let users = "SELECT concat_ws(' ', reference, plan, credits, limits ->> 'projects') FROM billing.users ORDER BY id";
        rig.deliver(&signup("a")).await;
        rig.reconfigure(|settings| settings.rules.plans = plans()).await;
        rig.settle().await;
        let for_a_week = GrantOptions { lasts: Some(seconds(7 * DAY)), ..Default::default() };
        rig.engine.grant(&Scope::default(), "b", "pro", for_a_week).await.unwrap();
        rig.settle().await;
        assert_eq!(app.texts(users).await, ["a sample 0 1", "b pro 1000 20"]);
        let allowances = "SELECT concat_ws(' ', reference, credits, active) FROM billing.allowances ORDER BY 1";
        assert_eq!(app.texts(allowances).await, ["b 1000 t"]);
        app.assert_equal(&rig).await;

        rig.pass(seconds(8 * DAY)).await;
        assert_eq!(app.texts(users).await[1], "b free 0 1");
        assert_eq!(app.texts(allowances).await, ["b 1000 f"]);
        app.assert_equal(&rig).await;
    }

    async fn a_late_destination_fills_itself_beside_live_traffic(backend) {
        let app = AppDatabase::new(backend).await;
        let rig = Rig::with(backend, |settings| settings.destinations.clear()).await;
        buy(&rig, &Buyer::new()).await;
        // Three rows each, so the fill has several pages.
        let stories: Vec<_> = (0..700).map(|_| Story::fresh()).collect();
        let created: Vec<_> = stories.iter().map(|story| subscription(story, "created", &story.email)).collect();
        for some in created.chunks(50) {
            futures_util::future::join_all(some.iter().map(|event| rig.send(event))).await;
        }
        rig.settle().await;

        rig.reconfigure(|settings| app.install(settings)).await;
        assert!(status(&rig).await.tables.unwrap().filling);
        let stop = CancellationToken::new();
        let running = rig.engine.spawn(stop.clone());
        for story in stories.iter().step_by(20) {
            rig.send(&subscription(story, "deleted", &story.email)).await;
        }
        app.wait_until("to_regclass('billing.users') IS NOT NULL").await;
        app.wait_until("(SELECT count(*) = 35 FROM billing.subscriptions WHERE status = 'canceled')").await;
        stop.cancel();
        running.await.unwrap();
        rig.settle().await;
        let contents = app.assert_equal(&rig).await;
        assert!(contents["users"].len() >= 700 && contents["orders"].len() == 1 && contents["disputes"].len() == 1);
        assert!(!status(&rig).await.tables.unwrap().filling);

        // A second fill has several pages to sweep as well, and writes nothing that is right.
        let versions = "SELECT xmin::text || revision FROM billing.subscriptions ORDER BY id";
        let before = app.texts(versions).await;
        app.run("INSERT INTO billing.users (id, source, account, reference, revision)
                 SELECT 'z' || n, 'stripe', '', 'z' || n, 1 FROM generate_series(1, 1500) n;
                 UPDATE billing.customers SET active = NOT active, revision = revision + 1000000").await;
        rig.engine.refill("db").await.unwrap();
        rig.settle().await;
        app.assert_equal(&rig).await;
        assert_eq!(app.texts(versions).await, before);
    }

    async fn a_reference_that_comes_late_reaches_the_rows_that_only_show_it(backend) {
        let (rig, app) = with_tables(backend).await;
        let story = Story::fresh();
        let bare = |kind| story.sample(kind).unwrap().with("metadata", json!({}));
        rig.deliver(&bare("customer.subscription.created")).await;
        rig.deliver(&bare("invoice.paid").with("parent.subscription_details.metadata", json!({}))).await;
        rig.pass(seconds(DAY)).await;
        let references = "SELECT reference FROM billing.invoices UNION ALL SELECT reference FROM billing.subscriptions";
        assert_eq!(app.texts(references).await, ["null", "null"]);
        let revision = async || app.texts("SELECT revision FROM billing.invoices").await[0].parse::<i64>().unwrap();
        let first = revision().await;

        rig.deliver(&bare("customer.updated").with("metadata.userId", "of the customer")).await;
        assert_eq!(app.texts(references).await, ["of the customer"; 2]);
        assert!(revision().await > first);
        rig.deliver(&subscription(&story.clone().at(story.now + 60), "updated", "its own")).await;
        assert_eq!(app.texts(references).await, ["its own"; 2]);
        app.assert_equal(&rig).await;
    }

    async fn erasing_pruning_and_a_rebuild_reach_the_rows(backend) {
        let (rig, app) = with_tables(backend).await;
        let erased = Buyer::new();
        let pruned = Buyer::new();
        for buyer in [&erased, &pruned] {
            buy(&rig, buyer).await;
        }
        rig.deliver(&subscription(&erased.story, "created", &erased.story.email)).await;
        rig.deliver(&signup("old").with("metadata.team", "new")).await;
        let shows = async |buyer: &Buyer| {
            let contents = json!(app.assert_equal(&rig).await).to_string();
            buyer.details().iter().filter(|detail| contents.contains(**detail)).count()
        };
        assert!(shows(&erased).await >= 2 && shows(&pruned).await >= 2);

        let request = EraseRequest { customer: erased.story.customer.clone(), ..Default::default() };
        assert_eq!(rig.engine.erase(&request).await.unwrap().tables, ["db"]);
        rig.settle().await;
        assert_eq!(shows(&erased).await, 0);
        assert!(shows(&pruned).await >= 2);

        rig.reconfigure(|settings| settings.rules.access_reference_keys = vec!["team".to_owned()]).await;
        rig.settle().await;
        assert_eq!(app.assert_equal(&rig).await["users"]["new"]["active"], true);

        rig.pass(seconds(DAY)).await;
        rig.pass(seconds(91 * DAY)).await;
        rig.engine.prune().await.unwrap();
        rig.settle().await;
        assert_eq!(shows(&pruned).await, 0);
    }

    async fn what_belongs_to_another_app_leaves_the_tables_and_can_come_back(backend) {
        let (rig, app) = with_tables(backend).await;
        rig.deliver(&signup("ours").with("metadata.app", "shop")).await;
        rig.deliver(&signup("theirs")).await;
        for (only, expected) in [(Some(Only::default().metadata("app", "shop")), &["ours"][..]), (None, &["ours", "theirs"])] {
            rig.reconfigure(|settings| settings.sources[0].only = only).await;
            rig.settle().await;
            assert_eq!(app.texts("SELECT reference FROM billing.subscriptions ORDER BY 1").await, expected);
            app.assert_equal(&rig).await;
        }
    }

    async fn hostile_text_stays_text(backend) {
        let (rig, app) = with_tables(backend).await;
        let long: String = std::iter::repeat_with(fastrand::alphanumeric).take(20_000).collect();
        let texts = ["a\0b", "'); DROP TABLE billing.users; --", "\"$$ \\ {a,b} ?1 $1", "NULL", "#1", "z\u{202e}😀\n", &long];
        for text in texts {
            let event = signup(text).with("metadata", json!({ "userId": text, text: text }));
            assert_eq!(rig.send(&event).await, "200 queued");
        }
        assert_eq!(rig.send(&signup("far").with("trial_end", 253_402_000_000_i64)).await, "200 queued");
        rig.settle().await;
        assert_eq!(app.assert_equal(&rig).await["users"].len(), texts.len() + 1);
        let found = app.client.query("SELECT active FROM billing.users WHERE reference = $1", &[&long]).await.unwrap();
        assert_eq!(found.len(), 1);

        rig.deliver(&signup("early").with("trial_end", -99_000_000_000_i64)).await;
        assert_eq!(app.texts("SELECT count(*) FROM billing.subscriptions WHERE reference = 'early'").await, ["1"]);
    }

    async fn the_tables_hold_the_sources_and_accounts_that_the_settings_name(backend) {
        let (rig, app) = with_tables(backend).await;
        let rows = async || app.texts("SELECT source || '/' || account FROM billing.users ORDER BY 1").await;
        rig.reconfigure(|settings| settings.sources.push(Source::new("other", Mode::Test, [secret(SECRET)]))).await;
        let event = signup("42");
        rig.post("/webhooks/other", &rig.sign(&event.body()), event.body()).await;
        rig.deliver(&event).await;
        rig.deliver(&signup("42").set("account", "acct_1")).await;
        assert_eq!(rows().await, ["other/", "stripe/"]);

        rig.reconfigure(|settings| settings.destinations[0].filter.accounts.push("*".to_owned())).await;
        rig.settle().await;
        assert_eq!(rows().await, ["other/", "stripe/", "stripe/acct_1"]);
        rig.reconfigure(|settings| settings.destinations[0].filter.sources = Some(vec!["other".to_owned()])).await;
        rig.settle().await;
        assert_eq!(rows().await, ["other/"]);

        rig.reconfigure(|settings| settings.destinations.clear()).await;
        let late = signup("43").body();
        rig.post("/webhooks/other", &rig.sign(&late), late).await;
        rig.settle().await;
        assert!(status(&rig).await.deliveries.waiting > 0, "it is owed until it is retired");
        rig.engine.retire("db", Pass::default()).await.unwrap();
        assert_eq!(rig.engine.status().await.unwrap().deliveries.waiting, 0);
        assert!(rig.database.dump().await.get("table_changes").is_none_or(|rows| rows.is_empty()));
        assert_eq!(rows().await, ["other/"]);
    }
}

on_every_store! { shared:
    async fn instances_share_the_writing(backend) {
        let (rig, app) = with_tables(backend).await;
        let other = rig.beside(|_| {}).await;
        let stop = CancellationToken::new();
        let running = [&rig, &other].map(|one| one.engine.spawn(stop.clone()));
        for number in 0..40 {
            let story = Story::fresh();
            rig.send(&subscription(&story, "created", &number.to_string())).await;
            other.send(&subscription(&story, "deleted", &number.to_string())).await;
        }
        app.wait_until("(SELECT count(*) = 40 FROM billing.subscriptions WHERE status = 'canceled')").await;
        stop.cancel();
        futures_util::future::try_join_all(running).await.unwrap();
        rig.settle().await;
        app.assert_equal(&rig).await;
    }
}
