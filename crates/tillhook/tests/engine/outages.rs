//! Telling a destination that is down from a delivery that it can't take.

use axum::http::StatusCode;
use tillhook::{DestinationState, Retry, Target};
use tillhook_drill::sample::Story;
use tokio::net::TcpSocket;

use crate::harness::{App, Backend, Rig, any_event, seconds};

async fn send_many(rig: &Rig, count: usize) {
    for _ in 0..count {
        rig.send(&any_event()).await;
    }
    rig.settle().await;
}

async fn pass_in_steps(rig: &Rig, steps: usize, step_seconds: u64) {
    for _ in 0..steps {
        rig.pass(seconds(step_seconds)).await;
    }
}

async fn state(rig: &Rig) -> DestinationState {
    rig.engine.status().await.unwrap().destinations[0].state
}

on_every_store! {
    async fn a_few_failing_deliveries_are_tried_for_three_days_and_again_after_a_retry(backend) {
        let rig = Rig::new(backend).await;
        rig.app.answer(|_| 500);
        send_many(&rig, 3).await;
        for _ in 0..2 {
            pass_in_steps(&rig, 7, 10 * 3600).await;
            rig.pass(seconds(2 * 3600 - 1)).await;
            assert_eq!(rig.counts("app").await, [3, 0, 0, 0]);
            rig.pass(seconds(1)).await;
            assert_eq!(rig.counts("app").await, [0, 0, 3, 0]);
            for id in 1..=3 {
                rig.engine.retry_delivery(id).await.unwrap();
            }
            rig.settle().await;
        }
    }

    async fn what_a_choosy_app_takes_arrives_within_seconds_and_the_rest_soon_after_its_repair(backend) {
        for status in [500, 503] {
            let rig = Rig::new(backend).await;
            rig.app.answer(move |call| if call.kind() == "wanted" { 200 } else { status });
            for at in 1..=80 {
                rig.send(&any_event().set("type", if at % 20 == 0 { "wanted" } else { "refused" })).await;
            }
            for _ in 0..30 {
                rig.pass(std::time::Duration::from_millis(100)).await;
            }
            assert_eq!(rig.counts("app").await, [76, 4, 0, 0], "{status}");
            pass_in_steps(&rig, 4, 3600).await;
            rig.app.answer(|_| 200);
            pass_in_steps(&rig, 4, 15).await;
            assert_eq!(rig.counts("app").await, [0, 80, 0, 0], "{status}");
        }
    }

    async fn a_bad_deploy_kills_nothing(backend) {
        let rig = Rig::new(backend).await;
        rig.app.answer(|_| 500);
        send_many(&rig, 5).await;
        pass_in_steps(&rig, 60, 120).await;
        assert_eq!((rig.counts("app").await, state(&rig).await), ([5, 0, 0, 0], DestinationState::Outage));
        rig.app.answer(|_| 200);
        rig.pass(seconds(15)).await;
        assert_eq!((rig.counts("app").await, state(&rig).await), ([0, 5, 0, 0], DestinationState::Healthy));
    }

    async fn a_502_for_one_event_kills_only_that_one(backend) {
        let rig = Rig::new(backend).await;
        let poison = any_event();
        let id = poison.id().to_owned();
        rig.app.answer(move |call| if call.id() == id { 502 } else { 200 });
        rig.deliver(&poison).await;
        pass_in_steps(&rig, 12, 15).await;
        send_many(&rig, 3).await;
        rig.pass(seconds(1)).await;
        assert_eq!(rig.counts("app").await, [1, 3, 0, 0]);
        pass_in_steps(&rig, 12, 6 * 3600).await;
        assert_eq!((rig.counts("app").await, state(&rig).await), ([0, 3, 1, 0], DestinationState::Healthy));
    }

    async fn an_outage_keeps_each_customers_order(backend) {
        let rig = Rig::new(backend).await;
        let stories = [Story::fresh(), Story::fresh()];
        let kinds = ["customer.subscription.created", "invoice.paid", "customer.subscription.deleted"];
        for probes in 0..4 {
            let before = rig.app.accepted().len();
            rig.app.answer(|_| 503);
            for (kind, story) in kinds.iter().flat_map(|kind| stories.iter().map(move |story| (kind, story))) {
                rig.deliver(&story.again().sample(kind).unwrap()).await;
                pass_in_steps(&rig, probes, 15).await;
            }
            rig.app.answer(|_| 200);
            rig.pass(seconds(15)).await;
            for story in &stories {
                let calls = &rig.app.accepted()[before..];
                let theirs = calls.iter().filter(|call| call.json["data"]["object"]["customer"] == *story.customer);
                assert_eq!(theirs.map(|call| call.kind()).collect::<Vec<_>>(), kinds);
            }
        }
    }

    async fn a_502_for_one_event_does_not_hold_up_the_same_customers_others(backend) {
        let rig = Rig::new(backend).await;
        let story = Story::fresh();
        rig.app.answer(|call| if call.kind() == "invoice.paid" { 502 } else { 200 });
        for kind in ["invoice.paid", "customer.created", "customer.updated"] {
            rig.deliver(&story.sample(kind).unwrap()).await;
        }
        rig.pass(seconds(1)).await;
        assert_eq!(rig.app.accepted_kinds(), ["customer.created", "customer.updated"]);
        pass_in_steps(&rig, 12, 6 * 3600).await;
        assert_eq!(rig.counts("app").await, [0, 2, 1, 0]);
    }

    async fn probes_go_to_new_deliveries_first_and_then_in_rotation(backend) {
        let rig = Rig::with(backend, |settings| settings.destinations[0].concurrency = 1).await;
        rig.app.answer(|_| 503);
        send_many(&rig, 3).await;
        pass_in_steps(&rig, 8, 15).await;
        let ids: Vec<_> = rig.app.calls().iter().map(|call| call.id().to_owned()).collect();
        assert_eq!(ids.len(), 9, "one probe each time");
        assert!(ids.windows(3).all(|three| three[0] != three[1] && three[0] != three[2]), "{ids:?}");
        let fresh = any_event();
        rig.deliver(&fresh).await;
        rig.pass(seconds(1)).await;
        assert_eq!(rig.app.calls()[9].id(), fresh.id());
    }
}

#[tokio::test]
async fn the_default_has_no_limit_on_attempts() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.app.answer(|_| 500);
    send_many(&rig, 1).await;
    pass_in_steps(&rig, 71, 3600).await;
    assert_eq!((rig.app.calls().len(), rig.counts("app").await), (72, [1, 0, 0, 0]));
    rig.app.answer(|_| 200);
    rig.pass(seconds(3600)).await;
    assert_eq!(rig.counts("app").await, [0, 1, 0, 0]);
}

#[tokio::test]
async fn an_unreachable_app_costs_no_attempt() {
    // Bound and not listening, so connections are refused and nobody else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let rig = Rig::with(Backend::Sqlite, |settings| {
        let Target::Http(endpoint) = &mut settings.destinations[0].target else { unreachable!() };
        endpoint.url.set_port(Some(socket.local_addr().unwrap().port())).unwrap();
        settings.destinations[0].retry.attempts = 1;
    })
    .await;
    send_many(&rig, 1).await;
    pass_in_steps(&rig, 71, 3600).await;
    let _app = App::listen(socket.listen(8).unwrap());
    rig.pass(seconds(15)).await;
    assert_eq!(rig.counts("app").await, [0, 1, 0, 0]);
}

#[tokio::test]
async fn an_outage_kills_a_delivery_only_after_three_days() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.app.answer(|_| 503);
    send_many(&rig, 1).await;
    pass_in_steps(&rig, 71, 3600).await;
    assert_eq!(rig.counts("app").await, [1, 0, 0, 0]);
    rig.pass(seconds(3600)).await;
    assert_eq!(rig.counts("app").await, [0, 0, 1, 0]);
}

#[tokio::test]
async fn attempts_counted_before_an_outage_showed_are_given_back() {
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.destinations[0].retry = Retry { attempts: 2, ..Retry::default() }
    })
    .await;
    let first = any_event();
    rig.app.answer(|_| 500);
    rig.deliver(&first).await;
    send_many(&rig, 4).await;
    let id = first.id().to_owned();
    rig.app.answer(move |call| if call.id() == id { 500 } else { 200 });
    rig.pass(seconds(10)).await;
    assert_eq!(rig.counts("app").await, [1, 4, 0, 0], "its second failure is the first that counts");
}

#[tokio::test]
async fn many_bad_events_still_die_while_others_succeed() {
    let rig = Rig::with(Backend::Sqlite, |settings| settings.destinations[0].retry.attempts = 8).await;
    rig.app.answer(|call| if call.kind() == "poison" { 500 } else { 200 });
    for _ in 0..7 {
        rig.send(&any_event().set("type", "poison")).await;
    }
    for _ in 0..20 {
        rig.pass(seconds(700)).await;
        send_many(&rig, 1).await;
        rig.pass(seconds(1)).await;
    }
    assert_eq!(rig.counts("app").await, [0, 20, 7, 0]);
}

#[tokio::test]
async fn a_429_is_never_the_deliverys_fault_and_retry_after_is_obeyed() {
    let rig = Rig::with(Backend::Sqlite, |settings| settings.destinations[0].retry.attempts = 1).await;
    rig.app.respond(async |call| match call.kind() {
        "limited" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "120")]),
        _ => (StatusCode::OK, [("retry-after", "0")]),
    });
    rig.deliver(&any_event().set("type", "limited")).await;
    send_many(&rig, 1).await;
    rig.pass(seconds(119)).await;
    assert_eq!(rig.app.calls().len(), 1);
    for _ in 0..3 {
        rig.pass(seconds(120)).await;
        send_many(&rig, 1).await;
    }
    assert_eq!(rig.counts("app").await, [2, 3, 0, 0]);
}

#[tokio::test]
async fn a_redirect_or_a_timeout_is_a_failure() {
    let elsewhere = App::start().await;
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.destinations.iter_mut().for_each(|destination| destination.retry.attempts = 1);
        settings.destinations[1].timeout = std::time::Duration::from_millis(50);
    })
    .await;
    let url = elsewhere.url.to_string();
    rig.app.respond(move |_| std::future::ready(axum::response::Redirect::temporary(&url)));
    rig.shop.respond(|_| std::future::pending::<()>());
    rig.deliver(&tillhook_drill::sample::Sample::new("checkout.session.completed").unwrap()).await;
    assert_eq!((rig.counts("app").await, rig.counts("shop").await), ([0, 0, 1, 0], [0, 0, 1, 0]));
    assert_eq!(elsewhere.calls().len(), 0);
}
