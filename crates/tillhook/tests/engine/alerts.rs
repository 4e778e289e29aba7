//! Each kind of trouble is posted once, with its cause, and nothing else is.

use tillhook::{AlertKind, Settings, internal::Internals};
use tillhook_core::signature;
use tillhook_drill::sample::{Sample, Story};

use crate::harness::*;

const DAY: u64 = 86_400;

/// A rig, and the chat that its alerts go to.
async fn with_chat(backend: Backend, change: impl FnOnce(&mut Settings)) -> (Rig, App) {
    let chat = App::start().await;
    let rig = Rig::with(backend, change).await;
    rig.reconfigure(|settings| settings.alert_url = Some(chat.url.clone())).await;
    (rig, chat)
}

/// Watches, lets time pass, and watches again.
async fn watch(rig: &Rig, time: u64) {
    rig.engine.watch_once().await.unwrap();
    rig.pass(seconds(time)).await;
    rig.engine.watch_once().await.unwrap();
}

fn texts(chat: &App) -> Vec<String> {
    chat.accepted().iter().map(|call| call.json["text"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_one(chat: &App, clues: &[&str]) {
    let texts = texts(chat);
    assert!(texts.len() == 1 && clues.iter().all(|clue| texts[0].contains(clue)), "{texts:?}");
}

async fn open(rig: &Rig) -> Vec<AlertKind> {
    rig.engine.status().await.unwrap().alerts.into_iter().map(|alert| alert.kind).collect()
}

async fn send_with_new_secret(rig: &Rig, event: &Sample) -> String {
    let header = signature::sign(&event.body(), &[secret("whsec_rolled")], rig.clock.now().as_second());
    rig.post("/webhooks/stripe", &header, event.body()).await
}

on_every_store! {
    async fn an_outage_alerts_once_it_has_lasted_and_again_only_after_a_recovery(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.app.answer(|_| 503);
        rig.deliver(&any_event()).await;
        watch(&rig, 59).await;
        assert!(chat.calls().is_empty() && open(&rig).await.is_empty());
        for time in [1, 3600, 3600] {
            watch(&rig, time).await;
        }
        assert_one(&chat, &["destination app", "HTTP 503", "resume by themselves"]);
        assert_eq!(open(&rig).await, [AlertKind::Outage, AlertKind::FailingDeliveries]);

        rig.app.answer(|_| 200);
        watch(&rig, 15).await;
        assert_eq!(open(&rig).await, []);
        rig.app.answer(|_| 502);
        rig.deliver(&any_event()).await;
        watch(&rig, 60).await;
        assert!(texts(&chat).len() == 2 && texts(&chat)[1].contains("HTTP 502"));
    }

    async fn a_failing_delivery_alerts_after_five_minutes_until_it_succeeds(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.app.answer(|_| 500);
        rig.deliver(&any_event()).await;
        watch(&rig, 299).await;
        assert_eq!(open(&rig).await, []);
        for time in [1, 3600] {
            watch(&rig, time).await;
        }
        assert_one(&chat, &["destination app keep failing", "HTTP 500"]);
        rig.app.answer(|_| 200);
        watch(&rig, 3600).await;
        assert_eq!(open(&rig).await, []);
    }

    async fn a_failure_that_outlasts_an_outage_gets_its_own_alert(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.app.answer(|_| 503);
        rig.deliver(&any_event().set("type", "poison")).await;
        watch(&rig, 600).await;
        rig.app.answer(|call| if call.kind() == "poison" { 500 } else { 200 });
        rig.deliver(&any_event()).await;
        rig.pass(seconds(15)).await;
        watch(&rig, 15).await;
        assert_one(&chat, &["Outage"]);
        watch(&rig, 300).await;
        assert!(texts(&chat).len() == 2 && texts(&chat)[1].contains("keep failing"), "{:?}", texts(&chat));
    }

    async fn a_stall_of_apply_or_delivery_alerts_and_fails_the_checks_until_it_ends(backend) {
        for (table, column, worker) in [("ledger", "wake_at", "apply"), ("lanes", "due_at", "deliver/app")] {
            let (rig, chat) = with_chat(backend, |settings| {
                settings.alert_after = std::time::Duration::ZERO;
                settings.destinations.truncate(1);
            })
            .await;
            let readiness = async || rig.client.get(format!("{}/readyz", rig.url)).send().await.unwrap().status();
            let passes = async || tillhook::check::check(&rig.engine.settings(), &rig.database.location).await.passed();
            let stop = tillhook::CancellationToken::new();
            rig.database.execute(&format!("ALTER TABLE {table} RENAME COLUMN {column} TO broken")).await;
            let operator = async {
                // With no patience at all, one slow probe of the database is an alert too.
                let is_stall = |call: &app::Call| call.json["kind"] == "stalled" && call.json["subject"] == worker;
                assert!(chat.gets(is_stall).await, "the stall of {worker} was not posted, only {:?}", texts(&chat));
                assert_eq!((readiness().await.as_u16(), passes().await), (503, false));
                rig.database.execute(&format!("ALTER TABLE {table} RENAME COLUMN broken TO {column}")).await;
                rig.send(&any_event()).await;
                rig.app.wait_for(1).await;
                let recovery = async {
                    while !(readiness().await.is_success() && passes().await) {
                        rig.engine.watch_once().await.unwrap();
                    }
                };
                tokio::time::timeout(PATIENCE, recovery).await.unwrap();
                stop.cancel();
            };
            tokio::join!(operator, rig.engine.run(stop.clone()));
        }
    }

    async fn dead_deliveries_alert_once_and_a_forgotten_one_hides_none_for_long(backend) {
        let (rig, chat) = with_chat(backend, |settings| settings.destinations[0].retry.attempts = 1).await;
        rig.app.answer(|_| 422);
        for _ in 0..2 {
            rig.deliver(&any_event()).await;
            watch(&rig, 3600).await;
        }
        watch(&rig, 5 * DAY).await;
        assert_one(&chat, &["1 delivery is dead", "HTTP 422", "tillhook retry"]);
        assert!(rig.engine.status().await.unwrap().alerts[0].text.starts_with("2 deliveries are dead"));
        rig.deliver(&any_event()).await;
        watch(&rig, 1).await;
        assert_eq!(texts(&chat).len(), 2);
    }

    async fn a_rolled_secret_alerts_after_a_single_event(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        let event = any_event();
        rig.deliver(&any_event()).await;
        assert_eq!(send_with_new_secret(&rig, &event).await, "400 rejected");
        watch(&rig, 59).await;
        assert!(chat.calls().is_empty());
        watch(&rig, 1).await;
        send_with_new_secret(&rig, &event).await;
        watch(&rig, 3600).await;
        assert_one(&chat, &["source stripe", "wrong secret", "rolled"]);

        rig.reconfigure(|settings| settings.sources[0].secrets.push(secret("whsec_rolled"))).await;
        assert_eq!(send_with_new_secret(&rig, &event).await, "200 queued");
        watch(&rig, 1).await;
        assert_eq!(open(&rig).await, []);
    }

    async fn a_rolled_connect_secret_alerts_while_the_account_s_own_events_flow(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        send_with_new_secret(&rig, &any_event().set("account", "acct_1")).await;
        for _ in 0..3 {
            watch(&rig, 30).await;
            rig.deliver(&any_event()).await;
        }
        assert_one(&chat, &["Connected accounts' events"]);
    }

    async fn junk_pages_nobody(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        for _ in 0..6 {
            send_with_new_secret(&rig, &any_event()).await;
            watch(&rig, 30).await;
            rig.deliver(&any_event()).await;
        }
        // With no genuine event to vouch for the source, what doesn't look like Stripe's still counts for nothing.
        let event = any_event().body();
        let other = [secret("whsec_other")];
        for (header, body) in [
            (String::new(), event.clone()),
            ("t=1,v1=x".to_owned(), event.clone()),
            (signature::sign(&event, &other, 1_000), event),
            (signature::sign(b"{}", &other, rig.clock.now().as_second()), b"{}".to_vec()),
        ] {
            assert_eq!(rig.post("/webhooks/stripe", &header, body).await, "400 rejected");
        }
        watch(&rig, 3600).await;
        assert_eq!(texts(&chat), [""; 0]);
    }

    async fn flagged_events_alert_once_for_each_cause(backend) {
        let (rig, chat) = with_chat(backend, |it| it.sources[0].api_version = Some("2024-09-30.acacia".into())).await;
        let event = || Story::fresh().sample("checkout.session.completed").unwrap();
        for _ in 0..2 {
            rig.deliver(&event().set("account", "acct_1")).await;
            rig.deliver(&event().thin()).await;
            watch(&rig, 3600).await;
        }
        let said = texts(&chat);
        assert_eq!(said.len(), 3);
        for clue in ["acacia is expected", "acct_1", "`api_key`"] {
            assert!(said.iter().any(|text| text.contains(clue)), "{clue} is not in {said:?}");
        }
        watch(&rig, DAY).await;
        assert_eq!(open(&rig).await, []);
    }

    async fn a_destination_that_left_the_settings_alerts_until_it_is_back(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.reconfigure(|settings| _ = settings.destinations.pop()).await;
        watch(&rig, 60).await;
        assert_one(&chat, &["tillhook retire shop"]);
        rig.reconfigure(|settings| settings.destinations.push(facts_to("shop", &rig.shop))).await;
        watch(&rig, 1).await;
        assert_eq!(open(&rig).await, []);
    }

    async fn a_post_that_fails_is_made_later_even_if_the_trouble_is_over(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        chat.answer(|_| 500);
        let episode = "INSERT INTO alerts (kind, subject, phase, message, since, seen_at, mark, post_at, tries)
                       VALUES ('missed_events', 'stripe', 1, '<!channel> & @here [a](b)', 0, 0, 0, 0, 0)";
        // With no sign of it for so long, it ends at the first look.
        rig.database.execute(episode).await;
        watch(&rig, 1).await;
        assert_eq!(chat.calls().len(), 1);
        assert_eq!(open(&rig).await, []);
        chat.answer(|_| 200);
        watch(&rig, 5).await;
        watch(&rig, 3600).await;
        assert_one(&chat, &["&lt;!channel&gt; &amp; @\u{200b}here [a]\u{200b}(b)", "has ended"]);
    }

    async fn refused_requests_alert_once_until_an_hour_passes_without_one(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.engine.count_shed(tillhook::internal::Shed::Evicted);
        watch(&rig, 1).await;
        assert_eq!(open(&rig).await, []);
        for _ in 0..3 {
            rig.engine.count_shed(tillhook::internal::Shed::Refused);
            watch(&rig, 3000).await;
            assert_eq!(open(&rig).await, [AlertKind::RequestsRefused]);
        }
        watch(&rig, 601).await;
        assert_eq!(open(&rig).await, []);
        assert_one(&chat, &["max_connections"]);
    }

    async fn a_store_that_takes_no_event_alerts_without_its_help(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.database.sabotage().await;
        for _ in 0..4 {
            assert_eq!(rig.send(&any_event()).await, "503 unavailable");
            _ = rig.engine.watch_once().await;
            rig.clock.advance(seconds(40));
        }
        assert_one(&chat, &["can't be stored", "events"]);
        rig.database.mend().await;
        assert_eq!(open(&rig).await, [AlertKind::StoreUnavailable]);
        rig.deliver(&any_event()).await;
        watch(&rig, 1).await;
        assert_eq!(open(&rig).await, []);
    }

    async fn a_store_that_can_t_be_read_alerts_with_no_event_at_all(backend) {
        let (rig, chat) = with_chat(backend, |_| {}).await;
        rig.database.execute("DROP TABLE counters").await;
        for _ in 0..4 {
            rig.engine.watch_once().await.unwrap_err();
            rig.clock.advance(seconds(40));
        }
        assert_one(&chat, &["can't be stored", "counters"]);
    }
}

on_every_store! {
    shared:

    async fn instances_post_an_episode_once_between_them(backend) {
        let (one, chat) = with_chat(backend, |_| {}).await;
        let two = one.beside(|_| {}).await;
        let idle = one.beside(|_| {}).await;
        one.app.answer(|_| 503);
        one.deliver(&any_event()).await;
        two.deliver(&any_event()).await;
        for _ in 0..4 {
            tokio::try_join!(one.engine.watch_once(), two.engine.watch_once(), idle.engine.watch_once()).unwrap();
            one.clock.advance(seconds(40));
        }
        assert_one(&chat, &["HTTP 503"]);
        assert_eq!(open(&idle).await, [AlertKind::Outage]);

        // One instance still believes in the outage, but the other has ended it.
        one.app.answer(|_| 200);
        watch(&one, 15).await;
        for _ in 0..3 {
            two.engine.watch_once().await.unwrap();
            one.clock.advance(seconds(40));
        }
        assert_eq!((open(&two).await, texts(&chat).len()), (vec![], 1));
    }

    async fn a_genuine_event_at_one_instance_answers_junk_at_another(backend) {
        let (one, chat) = with_chat(backend, |_| {}).await;
        let two = one.beside(|_| {}).await;
        send_with_new_secret(&one, &any_event()).await;
        watch(&one, 10).await;
        two.deliver(&any_event()).await;
        watch(&two, 1).await;
        watch(&one, 3600).await;
        assert!(chat.calls().is_empty());
    }
}
