//! Settings that don't fit a database are refused: a renamed source, or another app's.

use tillhook::{
    AlertKind, ApiKey, Engine, EngineError, FactHandlers, Mode, Settings, Source, Target, check::check,
    fact::OrderPaid, internal::Internals, operate::Pass,
};
use tillhook_drill::{fake, sample::Sample};

use crate::{admin::Api, harness::*};

fn changed(rig: &Rig, change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::clone(&rig.engine.settings());
    change(&mut settings);
    settings
}

fn add(settings: &mut Settings, name: &str, mode: Mode) {
    settings.sources.push(Source::new(name, mode, [secret(SECRET)]));
}

fn rename(settings: &mut Settings) {
    settings.sources[0].name = "billing".to_owned();
}

fn roll(settings: &mut Settings) {
    settings.sources[0].secrets = vec![secret("whsec_rolled")];
}

fn move_app(settings: &mut Settings) {
    let Target::Http(endpoint) = &mut settings.destinations[0].target else { unreachable!() };
    endpoint.url.set_path("/elsewhere");
}

fn all_new(settings: &mut Settings) {
    roll(settings);
    move_app(settings);
}

async fn start(rig: &Rig, settings: Settings) -> Result<Engine, EngineError> {
    Engine::new(rig.database.open().await.with_clock(rig.clock.clone()), settings).await
}

async fn assert_check_fails(rig: &Rig, settings: &Settings, error: &EngineError) {
    let report = check(settings, &rig.database.location).await;
    assert!(!report.passed() && report.findings.iter().any(|one| one.text == error.to_string()), "{report:#?}");
}

async fn send_to(rig: &Rig, source: &str, event: &Sample) {
    let body = event.body();
    assert_eq!(rig.post(&format!("/webhooks/{source}"), &rig.sign(&body), body).await, "200 queued");
}

on_every_store! {
    async fn a_rename_is_refused_once_a_source_has_had_events(backend) {
        let rig = Rig::with(backend, |settings| settings.sources[0].name = "typo".to_owned()).await;
        rig.clock.advance(seconds(1));
        rig.reconfigure(|settings| settings.sources[0].name = "stripe".to_owned()).await;
        rig.deliver(&any_event()).await;
        let before = rig.database.dump().await;

        let renamed = changed(&rig, rename);
        let error = rig.engine.reconfigure(renamed.clone()).await.unwrap_err();
        for remedy in ["Put the name stripe back", "keep both", "retire --source stripe"] {
            assert!(error.to_string().contains(remedy), "{error}");
        }
        assert_check_fails(&rig, &renamed, &error).await;
        // A name that the database knows, and that has had nothing, would begin an empty ledger as well.
        let back = changed(&rig, |settings| settings.sources[0].name = "typo".to_owned());
        assert!(matches!(rig.engine.reconfigure(back).await, Err(EngineError::SourceRenamed { .. })));
        assert_eq!(rig.database.dump().await, before);
        rig.deliver(&any_event()).await;
    }

    async fn a_source_may_be_added_removed_or_give_way_to_the_other_mode(backend) {
        let rig = Rig::new(backend).await;
        rig.deliver(&any_event()).await;
        rig.reconfigure(|settings| add(settings, "second", Mode::Test)).await;
        rig.reconfigure(|settings| drop(settings.sources.remove(0))).await;
        rig.reconfigure(|settings| add(settings, "live", Mode::Live)).await;
        let third = changed(&rig, |settings| add(settings, "third", Mode::Test));
        assert!(matches!(rig.engine.reconfigure(third).await, Err(EngineError::SourceRenamed { .. })));
    }

    async fn a_retired_source_is_owed_nothing_and_keeps_its_ledger(backend) {
        let api = Api::with(backend, |settings| {
            settings.destinations[0].retry.attempts = 1;
            add(settings, "second", Mode::Test);
        }).await;
        let stripe = api.engine.settings().sources[0].clone();
        api.app.answer(|_| 500);
        api.ok("POST /v1/destinations/shop/pause").await;
        let order = Sample::new("checkout.session.completed").unwrap();
        api.deliver(&order).await;
        send_to(&api, "second", &any_event()).await;
        api.settle().await;
        api.ok("POST /v1/destinations/app/pause").await;
        for _ in 0..300 {
            api.send(&any_event()).await;
        }
        send_to(&api, "second", &any_event()).await;
        api.settle().await;
        assert_eq!([api.counts("app").await, api.counts("shop").await], [[301, 0, 2, 0], [1, 0, 0, 0]]);
        api.send(&any_event()).await;

        api.refuses("POST /v1/sources/stripe/retire", 409, "still in the config").await;
        api.refuses("POST /v1/sources/strip/retire", 404, "stripe").await;
        api.reconfigure(|settings| drop(settings.sources.remove(0))).await;
        let before = api.database.dump().await;
        assert_eq!(api.operate("/v1/sources/stripe/retire?dry_run=true").await, [302, 0]);
        assert_eq!(api.database.dump().await, before);
        assert_eq!(api.operate("/v1/sources/stripe/retire").await, [302, 0]);
        assert_eq!(api.operate("/v1/sources/stripe/retire").await, [0, 0]);

        api.settle().await;
        assert_eq!(api.operate("/v1/deliveries/retry?state=dismissed").await, [0, 302]);
        assert_eq!(api.operate("/v1/destinations/app/replay?source=stripe").await[0], 0);
        assert_eq!(api.operate("/v1/destinations/shop/replay").await[0], 0);
        assert_eq!([api.counts("app").await, api.counts("shop").await], [[1, 0, 1, 0], [0, 0, 0, 0]]);
        api.assert_tallies().await;
        api.reconfigure(|settings| add(settings, "third", Mode::Test)).await;

        api.reconfigure(|settings| settings.sources.push(stripe)).await;
        assert_eq!(api.send(&order).await, "200 duplicate");
        assert_eq!(api.all("/v1/orders?source=stripe", "id").await.len(), 1);
        api.deliver(&any_event()).await;
        assert_eq!(api.counts("app").await, [2, 0, 1, 0]);
    }

    async fn retiring_a_source_ends_its_work_for_stripe(backend) {
        let stripe = fake::FakeStripe::start().await.unwrap();
        stripe.script(fake::Script::on("/v1/").error(500));
        let rig = Rig::with(backend, |settings| {
            settings.sources[0].api_key = Some(ApiKey::parse(fake::API_KEY).unwrap());
            settings.sources[0].api_base = stripe.url().parse().unwrap();
            add(settings, "second", Mode::Test);
        }).await;
        let rows = async || {
            let dump = rig.database.dump().await;
            ["stripe_reads", "sync_jobs"].map(|table| dump.get(table).is_some_and(|rows| !rows.is_empty()))
        };
        let first = rig.engine.settings().sources[0].clone();
        let order = || Sample::new("checkout.session.completed").unwrap();
        rig.send(&order()).await;
        rig.reconfigure(|settings| drop(settings.sources.remove(0))).await;
        rig.settle().await;
        assert_eq!(rows().await, [true, true]);

        rig.reconfigure(|settings| settings.sources.push(first.clone())).await;
        rig.send(&any_event()).await;
        rig.database.execute("INSERT INTO parked SELECT event, 'stripe' FROM unapplied; DELETE FROM unapplied").await;
        rig.send(&order()).await;
        rig.reconfigure(|settings| drop(settings.sources.pop())).await;
        assert_eq!(rig.engine.retire_source("stripe", Pass::default()).await.unwrap().next, None);
        rig.settle().await;
        assert_eq!(rig.engine.status().await.unwrap().unapplied, 0);
        assert_eq!(rows().await, [false, false]);
        rig.reconfigure(|settings| settings.sources.push(first)).await;
        assert_eq!(rows().await, [false, true]);
    }

    async fn retiring_a_source_waits_for_an_attempt_in_flight(backend) {
        let rig = Rig::with(backend, |settings| add(settings, "second", Mode::Test)).await;
        rig.app.respond(|_| std::future::pending::<()>());
        rig.send(&any_event()).await;
        rig.crash_at(rig.app.wait_for(1)).await;
        rig.reconfigure(|settings| drop(settings.sources.remove(0))).await;

        let first = rig.engine.retire_source("stripe", Pass::default()).await.unwrap();
        assert_eq!(first.count, 0);
        rig.clock.advance(seconds(60));
        let second = rig.engine.retire_source("stripe", Pass::default().after(&first).unwrap()).await.unwrap();
        assert_eq!((second.count, second.next), (1, None));
    }
}

on_every_store! { shared:
    async fn a_source_is_not_retired_while_another_instance_has_it(backend) {
        let rig = Rig::new(backend).await;
        rig.deliver(&any_event()).await;
        let renamed = changed(&rig, rename);
        assert!(matches!(start(&rig, renamed.clone()).await, Err(EngineError::SourceRenamed { .. })));

        let store = rig.database.open().await.with_clock(rig.clock.clone());
        let error = Engine::retire_source_offline(&store, &renamed, "stripe", Pass::default()).await.unwrap_err();
        assert!(error.to_string().contains("an instance still has"), "{error}");
        rig.clock.advance(seconds(31));
        Engine::retire_source_offline(&store, &renamed, "stripe", Pass::default()).await.unwrap();
        start(&rig, renamed).await.unwrap();
    }

    async fn another_app_is_refused_and_changes_nothing(backend) {
        let rig = Rig::new(backend).await;
        let before = rig.database.dump().await;
        for other in [
            changed(&rig, all_new),
            // The same `localhost` URLs, in another container.
            changed(&rig, roll).identified_by("another token"),
            // They share only a destination.
            changed(&rig, |settings| {
                roll(settings);
                settings.destinations.truncate(1);
            }),
            changed(&rig, |settings| {
                all_new(settings);
                rename(settings);
            }),
        ] {
            let error = start(&rig, other.clone()).await.unwrap_err();
            assert!(matches!(error, EngineError::OtherApp(_)) && error.to_string().contains("`schema = "), "{error}");
            assert_check_fails(&rig, &other, &error).await;
            let store = rig.database.open().await;
            let retired = Engine::retire_source_offline(&store, &other, "stripe", Pass::default()).await;
            assert_eq!(retired.unwrap_err().to_string(), error.to_string());
            assert!(matches!(Engine::for_command(store, other).await, Err(EngineError::OtherApp(_))));
        }
        assert_eq!(rig.database.dump().await, before);
    }

    async fn another_app_does_not_adopt_a_schema_of_the_first_format(backend) {
        let (database, _) = crate::formats::thaw(backend, 1).await;
        let app = App::start().await;
        let start = async |destination| {
            let mut settings = Settings::default().destination(events_to(destination, &app));
            add(&mut settings, "stripe", Mode::Test);
            Engine::new(database.open().await, settings).await
        };
        assert!(matches!(start("blog").await, Err(EngineError::OtherApp(_))));
        start("app").await.unwrap();
    }

    async fn a_second_app_with_a_copied_config_alerts_and_a_deploy_does_not(backend) {
        let rig = Rig::new(backend).await;
        let overlap = async |other: &Rig, beats| {
            for _ in 0..beats {
                rig.clock.advance(seconds(30));
                rig.engine.beat_once().await.unwrap();
                other.engine.beat_once().await.unwrap();
            }
            rig.engine.watch_once().await.unwrap();
            rig.engine.status().await.unwrap().alerts.into_iter().map(|alert| alert.kind).collect::<Vec<_>>()
        };
        let added_secret = rig.beside(|it| it.sources[0].secrets.push(secret("whsec_added"))).await;
        assert_eq!(overlap(&added_secret, 21).await, []);
        let copy = rig.beside(roll).await;
        assert_eq!(overlap(&copy, 20).await, []);
        assert_eq!(overlap(&copy, 1).await, [AlertKind::TwoApps]);
        assert_eq!(overlap(&rig, 6).await, []);
    }

    async fn deploys_and_rolls_go_on_working(backend) {
        let rig = Rig::new(backend).await;
        let mut settings = Settings::clone(&rig.engine.settings());
        let steps: [fn(&mut Settings); 6] = [
            roll,
            move_app,
            |it| it.sources[0].secrets.push(secret("whsec_third")),
            |it| {
                it.sources[0].secrets.remove(0);
                it.destinations.pop();
            },
            |it| it.destinations.push(FactHandlers::new("books", ()).on(async |(), _: OrderPaid| Ok(())).into()),
            |it| {
                it.sources[0].secrets = vec![secret("whsec_fourth")];
                it.destinations.reverse();
            },
        ];
        for step in steps {
            step(&mut settings);
            start(&rig, settings.clone()).await.unwrap();
        }
        let rolled_back = Settings::clone(&rig.engine.settings());
        start(&rig, rolled_back).await.unwrap();
    }

    async fn a_reload_or_the_code_changes_everything_at_once(backend) {
        let rig = Rig::new(backend).await;
        let mut settings = changed(&rig, all_new);
        let Err(EngineError::OtherApp(code)) = start(&rig, settings.clone()).await else { panic!("it started") };
        settings.same_app = Some(code);
        let mut copied = settings.clone().identified_by("another token");
        copied.sources[0].secrets = vec![secret("whsec_another")];

        // A command records nothing.
        Engine::for_command(rig.database.open().await, settings.clone()).await.unwrap();
        assert!(start(&rig, changed(&rig, all_new)).await.is_err());
        start(&rig, settings).await.unwrap();
        start(&rig, changed(&rig, all_new)).await.unwrap();

        assert!(matches!(start(&rig, copied.clone()).await, Err(EngineError::OtherApp(_))));
        rig.engine.reconfigure(copied.clone()).await.unwrap();
        start(&rig, copied).await.unwrap();
    }
}
