//! What the ledger asks Stripe, and what happens when Stripe is slow or says no.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tillhook::{
    AlertKind, CancellationToken,
    stripe::{API_VERSION, Api, ApiError, ApiFuture, Reply, Request},
};
use tillhook_drill::{
    fake::{self, Script},
    sample::{Sample, Story},
};

use super::{DAY, Keyed, MINUTE, OWN, change, entries};
use crate::harness::{Backend, PATIENCE, Rig, seconds};

const PAID: &str = "checkout.session.completed";
const SUBSCRIPTION: &str = "/v1/subscriptions/";
const SESSION: &str = "/v1/checkout/sessions/";

fn bare_intent(keyed: &Keyed, story: &Story) -> Sample {
    keyed.happen(story, "payment_intent.succeeded").with("metadata.orderId", "42")
}

on_every_store! {
    async fn an_undecidable_tie_ends_as_stripe_says(backend) {
        let keyed = Keyed::new(backend).await;
        for (last, other) in [("past_due", "active"), ("active", "past_due")] {
            let story = keyed.story();
            let events = [change(&story, last, other), change(&story, other, last)];
            for event in &events {
                keyed.stripe.record(event);
                keyed.deliver(event).await;
            }
            assert!(keyed.subscription(&story).await.uncertain, "a read can't settle its own second");
            keyed.wait(2).await;
            let subscription = keyed.subscription(&story).await;
            assert_eq!((subscription.status.as_str(), subscription.uncertain), (last, false));
        }
        assert_eq!(keyed.requests(SUBSCRIPTION).len(), 4);
        assert!(keyed.stripe.requests().iter().all(|it| it.method == "GET" && it.version.as_deref() == Some(API_VERSION)));
    }

    async fn ten_events_while_stripe_is_busy_cost_few_reads(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        keyed.stripe.script(Script::on(SUBSCRIPTION).error(429).times(2));
        for quantity in 1..=10 {
            let event = change(&story, "active", "past_due").with("items.data.0.quantity", quantity);
            keyed.stripe.record(&event);
            keyed.deliver(&event.thin()).await;
        }
        assert_eq!(keyed.requests(SUBSCRIPTION).len(), 1);
        keyed.wait_in_steps(10, 1).await;
        assert_eq!(keyed.requests(SUBSCRIPTION).iter().map(|it| it.status).collect::<Vec<_>>(), [429, 429, 200]);
        assert_eq!(keyed.subscription(&story).await.items[0].quantity, Some(10));
        assert_eq!(keyed.counts("app").await, [0; 4], "a read is no delivery");
    }

    async fn a_slow_read_does_not_undo_a_newer_event(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        let hold = keyed.stripe.hold(SUBSCRIPTION);
        keyed.send(&keyed.happen(&story, "customer.subscription.created").thin()).await;
        tokio::join!(keyed.settle(), async {
            hold.arrived().await;
            keyed.advance(1);
            keyed.deliver(&change(&story.clone().at(keyed.now()), "active", "unpaid")).await;
            keyed.advance(5);
            hold.release();
        });
        assert_eq!(keyed.subscription(&story).await.status.as_str(), "unpaid");
    }

    async fn a_read_that_is_asked_for_in_flight_is_made_again(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        let hold = keyed.stripe.hold(SUBSCRIPTION);
        keyed.send(&keyed.happen(&story, "customer.subscription.created").thin()).await;
        tokio::join!(keyed.settle(), async {
            hold.arrived().await;
            keyed.deliver(&keyed.happen(&story, "customer.subscription.deleted").thin()).await;
            assert_eq!(keyed.requests(SUBSCRIPTION).len(), 1);
            hold.release();
        });
        assert_eq!(keyed.has_access(&story.customer).await, Some(false));
        assert_eq!(keyed.requests(SUBSCRIPTION).len(), 2);
    }

    async fn a_read_whose_lease_has_passed_on_changes_nothing(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        let event = keyed.happen(&story, "customer.subscription.created");
        let hold = keyed.stripe.hold(SUBSCRIPTION);
        keyed.send(&event.thin()).await;
        tokio::join!(keyed.settle(), async {
            hold.arrived().await;
            keyed.stripe.script(Script::on(SUBSCRIPTION).error(500));
            keyed.wait(2 * MINUTE).await;
            hold.release();
        });
        assert_eq!(keyed.has_access(&story.customer).await, None);
        keyed.wait(5).await;
        assert_eq!((keyed.has_access(&story.customer).await, keyed.requests(SUBSCRIPTION).len()), (Some(true), 3));
    }

    async fn an_object_that_is_gone_is_reported_and_not_asked_for_again(backend) {
        let keyed = Keyed::new(backend).await;
        let event = keyed.story().sample("v1.customer.subscription.updated").unwrap();
        let deletion = keyed.story().sample("v1.invoice.deleted").unwrap();
        keyed.deliver(&event).await;
        keyed.deliver(&deletion).await;
        keyed.wait_in_steps(2 * DAY, DAY).await;
        assert_eq!(keyed.requests(SUBSCRIPTION).len(), 1);
        assert!(keyed.flags(&event).await.contains("No such subscription"));
        assert_eq!(keyed.flags(&deletion).await, "[]");
    }

    async fn a_refused_key_holds_up_no_order_and_loses_no_thin_event(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        keyed.stripe.set_key("sk_test_rolled");
        keyed.deliver(&keyed.happen(&story, PAID)).await;
        keyed.deliver(&keyed.happen(&story, "customer.subscription.created").thin()).await;
        assert_eq!(keyed.told("order.paid")[0]["line_items"], Value::Null);
        assert!(keyed.alert(AlertKind::StripeUnreachable).await.unwrap().contains("Invalid API Key provided."));
        keyed.wait_in_steps(4 * MINUTE, MINUTE).await;
        assert_eq!(keyed.requests(SUBSCRIPTION).len(), 1);

        keyed.stripe.set_key(fake::API_KEY);
        keyed.reconfigure(|_| {}).await;
        keyed.settle().await;
        assert_eq!(keyed.has_access(&story.customer).await, Some(true));
        keyed.wait(15 * MINUTE).await;
        assert_eq!((keyed.alert(AlertKind::StripeUnreachable).await, keyed.told("order.paid").len()), (None, 1));
    }

    async fn a_paid_order_has_all_its_line_items(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        keyed.stripe.set_line_items(&story.session, entries(&story.line_item(), 120));
        let event = keyed.happen(&story, PAID);
        keyed.deliver(&event).await;
        let [fact] = &keyed.shop.accepted()[..] else { panic!("one fact is owed") };
        let prices: Vec<_> = fact.json["data"]["line_items"].as_array().unwrap().iter().map(|it| it["price"].clone()).collect();
        assert_eq!(prices, (0..120).map(|number| json!(format!("price_{number}"))).collect::<Vec<_>>());
        assert_eq!(fact.json["event"], event.id());
    }

    async fn a_waiting_success_page_gives_the_fact_that_the_webhook_would(backend) {
        let asked = Keyed::new(backend).await;
        let pushed = Keyed::new(backend).await;
        let story = asked.story();
        let event = asked.happen(&story, PAID).with("client_reference_id", "order-7");
        for keyed in [&asked, &pushed] {
            keyed.stripe.record(&event);
        }
        let order = asked.engine.wait_for_order(OWN, &story.session, seconds(30)).await.unwrap().unwrap();
        assert_eq!((order.status.as_str(), order.line_items.map(|items| items.len())), ("paid", Some(1)));
        asked.settle().await;
        assert_eq!(asked.shop.accepted().len(), 1);
        asked.deliver(&event).await;
        pushed.deliver(&event).await;
        assert_eq!(asked.shop.accepted_ids(), pushed.shop.accepted_ids());
        assert_eq!(asked.told("order.paid"), pushed.told("order.paid"));
    }
}

on_every_store! { shared:
    async fn instances_share_the_reads(backend) {
        let keyed = Keyed::new(backend).await;
        let others = [keyed.beside(|_| {}).await, keyed.beside(|_| {}).await];
        for _ in 0..30 {
            keyed.send(&keyed.happen(&keyed.story(), PAID)).await;
        }
        join_all([&keyed.rig, &others[0], &others[1]].map(Rig::settle)).await;
        keyed.settle().await;
        assert_eq!((keyed.requests(SESSION).len(), keyed.told("order.paid").len()), (30, 30));
    }
}

#[tokio::test]
async fn an_order_goes_out_bare_when_stripe_stays_away_and_an_outage_is_only_probed() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    keyed.stripe.script(Script::on("/").error(503).always());
    for _ in 0..50 {
        keyed.deliver(&keyed.happen(&keyed.story(), PAID)).await;
    }
    keyed.wait_in_steps(2 * MINUTE, 1).await;
    assert!(keyed.told("order.paid").is_empty());
    assert!(keyed.requests(SESSION).len() <= 10);
    keyed.wait(MINUTE).await;
    assert_eq!(keyed.told("order.paid").iter().filter(|order| order["line_items"].is_null()).count(), 50);
}

#[tokio::test]
async fn no_failure_is_retried_for_ever() {
    let script = |status| Script::on(SUBSCRIPTION).error(status).always();
    for (script, is_retried) in [
        (script(500), true),
        (script(409), true),
        (script(401), true),
        (script(403), true),
        (script(400).should_retry(true), true),
        (script(400), false),
        (script(500).should_retry(false), true),
        (script(429).should_retry(false), true),
    ] {
        let keyed = Keyed::new(Backend::Sqlite).await;
        let case = format!("{script:?}");
        keyed.stripe.script(script);
        let event = keyed.happen(&keyed.story(), "customer.subscription.created").thin();
        keyed.deliver(&event).await;
        keyed.wait_in_steps(4 * DAY, DAY / 4).await;
        let tries = keyed.requests(SUBSCRIPTION).len();
        assert_eq!(tries, if is_retried { 14 } else { 1 }, "{case}");
        assert!(keyed.flags(&event).await.contains("can't be read"), "{case}");
    }
}

#[tokio::test]
async fn a_bare_payment_intent_is_checked_for_a_session() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let through_checkout = keyed.story();
    let direct = keyed.story();
    keyed.happen(&through_checkout, PAID);
    keyed.deliver(&bare_intent(&keyed, &through_checkout)).await;
    keyed.deliver(&bare_intent(&keyed, &direct)).await;
    keyed.wait(10).await;
    let orders: Vec<_> =
        keyed.told("order.paid").iter().map(|it| (it["session"].clone(), it["line_items"].is_array())).collect();
    assert_eq!(orders, [(json!(through_checkout.session), true), (Value::Null, false)]);
}

#[tokio::test]
async fn the_rest_of_a_cut_list_is_read() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let story = keyed.story();
    let event = story.sample("customer.subscription.updated").unwrap();
    let items = entries(event.get("data.object.items.data.0"), 12);
    keyed.stripe.record(&event.clone().with("items.data", items.clone()));
    keyed.send(&event.with("items.data", &items[..10]).with("items.has_more", true)).await;

    let summary = story.sample("entitlements.active_entitlement_summary.updated").unwrap();
    let features: Vec<_> = (0..120).map(|n| json!({"id": format!("ent_{n}"), "lookup_key": format!("f{n}")})).collect();
    keyed.stripe.record(&summary.clone().with("entitlements.data", features.clone()));
    keyed.send(&summary.with("entitlements.data", &features[..10]).with("entitlements.has_more", true)).await;
    keyed.wait(1).await;
    let access = keyed.engine.access(OWN, &story.customer).await.unwrap().unwrap();
    assert_eq!((access.prices.len(), access.features.len(), access.uncertain), (12, 120, false));
}

#[tokio::test]
async fn a_paid_invoice_waits_for_the_lines_that_its_event_left_out() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let event = keyed.story().sample("invoice.paid").unwrap();
    let mut lines = entries(event.get("data.object.lines.data.0"), 150);
    let end = keyed.now() + 400 * DAY;
    lines[149]["period"]["end"] = end.into();
    keyed.stripe.record(&event.clone().with("lines.data", lines.clone()));
    keyed.deliver(&event.with("lines.data", &lines[..10]).with("lines.has_more", true)).await;
    keyed.wait(2).await;
    let ends: Vec<_> = keyed.told("subscription.paid").iter().map(|it| it["period_end"].clone()).collect();
    assert_eq!(ends, [json!(jiff::Timestamp::from_second(end).unwrap())]);
}

#[tokio::test]
async fn reread_always_believes_stripe_and_not_the_event() {
    let keyed = Keyed::unstarted(Backend::Sqlite, |settings| settings.sources[0].reread_always = true).await;
    keyed.settle().await;
    let story = keyed.story();
    keyed.stripe.record(&change(&story, "active", "unpaid"));
    keyed.deliver(&change(&story, "trialing", "active")).await;
    assert_eq!(keyed.told("access.changed").iter().map(|it| it["active"].clone()).collect::<Value>(), json!([false]));
}

#[tokio::test]
async fn a_session_that_was_open_at_the_first_start_is_told_only_by_its_webhook() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let story = keyed.story();
    let paid = story.sample(PAID).unwrap().set("data.object.created", keyed.now() - 60 * MINUTE);
    keyed.stripe.record(&paid);
    assert!(keyed.engine.wait_for_order(OWN, &story.session, seconds(30)).await.unwrap().is_some());
    keyed.wait(5 * MINUTE).await;
    assert_eq!(keyed.told("order.paid").len(), 0);
    keyed.deliver(&paid).await;
    assert_eq!(keyed.told("order.paid").len(), 1);
}

#[tokio::test]
async fn an_old_success_link_buys_nothing_and_a_made_up_one_leaves_no_work() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let old = keyed.story().at(keyed.now() - 3 * DAY);
    keyed.stripe.record(&old.sample(PAID).unwrap().with("expires_at", keyed.now() - 2 * DAY));
    assert!(keyed.engine.wait_for_order(OWN, &old.session, seconds(30)).await.unwrap().is_some());
    keyed.stripe.script(Script::on(SESSION).error(500).always());
    let before = keyed.stripe.request_count();
    tokio::select! {
        _ = keyed.engine.wait_for_order(OWN, "cs_made_up", seconds(30)) => panic!("Stripe wasn't asked"),
        () = keyed.stripe.wait_for_requests(before + 1) => {}
    }
    keyed.wait_in_steps(5 * MINUTE, MINUTE).await;
    assert_eq!((keyed.shop.calls().len(), keyed.requests(SESSION).len()), (0, 2));
}

#[tokio::test]
async fn a_stop_hands_back_the_read_in_flight() {
    let keyed = Keyed::new(Backend::Sqlite).await;
    let hold = keyed.stripe.hold(SESSION);
    let stop = CancellationToken::new();
    keyed.send(&keyed.happen(&keyed.story(), PAID)).await;
    let stopping = async {
        hold.arrived().await;
        stop.cancel();
    };
    tokio::time::timeout(PATIENCE, async { tokio::join!(keyed.engine.run(stop.clone()), stopping) }).await.unwrap();
    keyed.settle().await;
    assert!(keyed.told("order.paid")[0]["line_items"].is_array());
}

struct OneObject(Value);

impl Api for OneObject {
    fn get<'a>(&'a self, request: &'a Request) -> ApiFuture<'a> {
        let is_asked_for = request.path.ends_with(self.0["id"].as_str().unwrap());
        let reply = is_asked_for.then(|| Reply::new(self.0.to_string()));
        Box::pin(async move { reply.ok_or_else(|| ApiError::NotFound(request.path.clone())) })
    }
}

#[tokio::test]
async fn a_source_may_have_its_own_way_to_stripes_objects() {
    let story = Story::fresh();
    let event = story.sample("customer.subscription.created").unwrap();
    let api = Arc::new(OneObject(event.object().clone()));
    let rig = Rig::with(Backend::Sqlite, |settings| settings.sources[0].api = Some(api)).await;
    rig.deliver(&event.thin()).await;
    assert!(rig.engine.access(OWN, &story.customer).await.unwrap().unwrap().active);
}
