//! Personal data goes after `keep_bodies`, and old traffic after `keep_history`.

use tillhook::internal::Internals;
use tillhook::query::{DeliveryFilter, Paging, Scope};
use tillhook_drill::sample::Story;

use crate::harness::*;

const DAY: u64 = 86_400;
const NONE: [&str; 0] = [];

async fn prune_after(rig: &Rig, time: u64) -> u64 {
    rig.clock.advance(seconds(time));
    rig.engine.prune().await.unwrap()
}

on_every_store! {
    async fn old_personal_data_goes_and_the_event_is_still_a_duplicate(backend) {
        let rig = Rig::new(backend).await;
        let old = Buyer::new();
        let young = Buyer::new();
        rig.app.respond(async |call| call.json["data"]["object"]["metadata"].to_string());
        let events = PURCHASE.map(|kind| old.event(kind));
        for event in &events {
            rig.deliver(event).await;
        }
        assert_eq!(prune_after(&rig, 90 * DAY - 1).await, 0);
        assert_eq!(old.traces_in(&rig.database).await, ["bodies", "deliveries", "facts", "ledger", "search_terms"]);
        let before = rig.engine.status().await.unwrap();
        rig.deliver(&young.event("checkout.session.completed")).await;

        assert_eq!(prune_after(&rig, 1).await, before.events + before.facts);
        assert_eq!(old.traces_in(&rig.database).await, NONE);
        assert_eq!(young.traces_in(&rig.database).await.len(), 5);
        for event in &events {
            assert_eq!(rig.send(event).await, "200 duplicate");
        }
        let order = rig.engine.order(&Scope::default(), &old.story.session).await.unwrap().unwrap();
        assert_eq!((order.amount, order.disputed, order.email), (Some(old.story.amount), true, None));

        // A new event for the same payment is no reason to fulfil it again.
        let facts = rig.shop.calls().len();
        rig.deliver(&events[2].clone().with_fresh_id()).await;
        assert_eq!(rig.shop.calls().len(), facts);
    }

    async fn unfinished_and_dead_work_keeps_its_body_until_it_is_done(backend) {
        let rig = Rig::with(backend, |settings| settings.destinations[0].retry.attempts = 1).await;
        let dead = any_event();
        let waiting = any_event();
        let unapplied = any_event();
        rig.app.answer(|_| 500);
        rig.deliver(&dead).await;
        rig.engine.pause("app").await.unwrap();
        rig.deliver(&waiting).await;
        rig.send(&unapplied).await;
        assert_eq!(prune_after(&rig, 400 * DAY).await, 0);

        rig.app.answer(|_| 200);
        rig.engine.resume("app").await.unwrap();
        rig.settle().await;
        assert_eq!(prune_after(&rig, 0).await, 2);
        let filter = DeliveryFilter { state: Some(tillhook::DeliveryState::Dead), ..Default::default() };
        let id = rig.engine.deliveries(&filter, Paging::default()).await.unwrap().data[0].id;
        rig.engine.retry_delivery(id).await.unwrap();
        rig.settle().await;
        assert_eq!(rig.app.accepted().last().unwrap().body, dead.body());
        assert_eq!(prune_after(&rig, 0).await, 1);
        assert_eq!(rig.database.dump().await["prune_queue"], NONE);
    }

    async fn a_pending_order_and_a_live_subscription_keep_what_their_facts_need(backend) {
        let rig = Rig::with(backend, |settings| settings.keep_bodies = seconds(DAY)).await;
        let slow = Buyer::new();
        let member = Buyer::new();
        rig.deliver(&slow.event("checkout.session.completed").with("payment_status", "unpaid")).await;
        rig.deliver(&member.event("customer.subscription.created")).await;
        prune_after(&rig, 2 * DAY).await;
        assert_eq!(member.traces_in(&rig.database).await, ["ledger"]);

        rig.deliver(&slow.event("payment_intent.succeeded")).await;
        let paid = rig.shop.accepted().into_iter().find(|call| call.kind() == "order.paid").unwrap();
        assert_eq!(paid.json["data"]["shipping"]["name"], slow.name);
        rig.deliver(&member.event("customer.subscription.deleted")).await;
        prune_after(&rig, DAY).await;
        assert_eq!([slow.traces_in(&rig.database).await, member.traces_in(&rig.database).await], [NONE; 2]);
    }

    async fn a_row_whose_timer_has_yet_to_fire_is_pruned_once_it_has(backend) {
        let rig = Rig::with(backend, |settings| settings.keep_bodies = seconds(1)).await;
        let buyer = Buyer::new();
        for kind in ["checkout.session.completed", "charge.refunded"] {
            rig.deliver(&buyer.event(kind)).await;
        }
        prune_after(&rig, 1).await;
        assert!(buyer.traces_in(&rig.database).await.contains(&"ledger".to_owned()));
        rig.pass(seconds(600)).await;
        prune_after(&rig, 1).await;
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
    }

    async fn an_order_keeps_its_details_while_an_event_of_it_is_young(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        rig.deliver(&buyer.event("payment_intent.payment_failed")).await;
        rig.clock.advance(seconds(DAY));
        rig.deliver(&buyer.event("checkout.session.completed")).await;
        assert_eq!(prune_after(&rig, 89 * DAY).await, 1);
        assert!(rig.engine.order(&Scope::default(), &buyer.story.session).await.unwrap().unwrap().email.is_some());
    }

    async fn pruning_goes_through_many_batches_and_never_looks_back(backend) {
        let rig = Rig::with(backend, |settings| settings.destinations.clear()).await;
        let events: Vec<_> = (0..300).map(|_| any_event()).collect();
        futures_util::future::join_all(events.iter().map(|event| rig.send(event))).await;
        rig.settle().await;
        assert_eq!(prune_after(&rig, 90 * DAY).await, 300);
        rig.database.execute("INSERT INTO bodies (event, body) VALUES (1, 'planted')").await;
        assert_eq!(prune_after(&rig, DAY).await, 0);
    }

    async fn old_traffic_stays_on_record_unless_keep_history_is_set(backend) {
        let rig = Rig::with(backend, |settings| settings.destinations[0].retry.attempts = 1).await;
        let mut buyer = Buyer::new();
        // Stripe's clock is ahead of ours.
        buyer.story.now += 60;
        let events: Vec<_> = PURCHASE.into_iter().chain(["customer.subscription.updated"]).map(|it| buyer.event(it)).collect();
        for event in &events {
            rig.deliver(event).await;
        }
        let others: Vec<_> = (0..200).map(|_| any_event()).collect();
        futures_util::future::join_all(others.iter().map(|event| rig.send(event))).await;
        rig.settle().await;
        rig.app.answer(|_| 500);
        let dead = any_event();
        rig.deliver(&dead).await;
        rig.app.answer(|_| 200);
        rig.pass(seconds(30 * DAY)).await;
        let before = rig.engine.status().await.unwrap();
        prune_after(&rig, 400 * DAY).await;
        let kept = rig.engine.status().await.unwrap();
        assert_eq!((kept.events, kept.facts, kept.deliveries), (before.events, before.facts, before.deliveries));

        let young = Story::fresh().at(rig.clock.now().as_second());
        rig.deliver(&young.sample("checkout.session.completed").unwrap()).await;
        rig.reconfigure(|settings| settings.keep_history = Some(seconds(365 * DAY))).await;
        prune_after(&rig, 0).await;
        let status = rig.engine.status().await.unwrap();
        assert_eq!((status.events, status.facts), (2, 1));
        assert_eq!([rig.counts("app").await, rig.counts("shop").await], [[0, 1, 1, 0], [0, 1, 0, 0]]);
        let dump = rig.database.dump().await;
        let rows = ["events", "event_index", "facts", "deliveries", "failed_attempts"].map(|table| dump[table].len());
        assert_eq!(rows, [2, 2, 1, 3, 1]);
        // The alert about the purchase's refund names its payment, and has lapsed by now.
        rig.engine.watch_once().await.unwrap();
        let story = &buyer.story;
        assert_eq!(rig.database.tables_with(&[&story.payment_intent, &story.subscription]).await, ["ledger"]);

        // Neither the same events nor the same news under new ids reach the app again.
        let calls = (rig.app.calls().len(), rig.shop.calls().len());
        for event in &events {
            rig.deliver(event).await;
        }
        assert_eq!((rig.app.calls().len(), rig.shop.calls().len()), calls);
        rig.deliver(&events[2].clone().with_fresh_id().set("created", rig.clock.now().as_second())).await;
        assert_eq!((rig.app.calls().len(), rig.shop.calls().len()), (calls.0 + 1, calls.1));
        assert_eq!(rig.database.dump().await["flags"].len(), events.len());
    }

    async fn a_search_passes_over_what_deleted_events_have_left_in_the_index(backend) {
        let api = crate::admin::Api::with(backend, |settings| settings.keep_history = Some(seconds(90 * DAY))).await;
        let story = Story::fresh();
        let paid = story.sample("checkout.session.completed").unwrap().with("client_reference_id", "order-7");
        api.deliver(&paid).await;
        api.clock.advance(seconds(90 * DAY));
        for _ in 0..9 {
            api.deliver(&any_event().set("created", api.clock.now().as_second())).await;
        }
        prune_after(&api, 0).await;
        assert_eq!(api.database.tables_with(&["order-7"]).await, ["ledger", "search_terms"]);
        for path in ["/v1/search?q=order-7", &format!("/v1/search?q={}", story.payment_intent), "/v1/events", "/v1/deliveries"] {
            assert!(!api.get(path).await.to_string().contains(paid.id()), "{path}");
        }
        api.assert_tallies().await;
    }

    async fn a_source_whose_events_are_all_deleted_still_cannot_be_renamed(backend) {
        let rig = Rig::with(backend, |settings| {
            settings.keep_history = Some(seconds(90 * DAY));
            settings.sources.push(tillhook::Source::new("other", tillhook::Mode::Test, [secret(SECRET)]));
        })
        .await;
        rig.deliver(&any_event()).await;
        let body = any_event().body();
        rig.post("/webhooks/other", &rig.sign(&body), body).await;
        rig.settle().await;
        prune_after(&rig, 90 * DAY).await;
        assert_eq!(rig.engine.status().await.unwrap().events, 1);
        let mut renamed = tillhook::Settings::clone(&rig.engine.settings());
        renamed.sources[0].name = "renamed".into();
        assert!(rig.engine.reconfigure(renamed).await.unwrap_err().to_string().contains("renamed source"));
    }
}
