//! A button that is pressed twice has one effect, and what it reports is true.

use std::sync::Arc;

use tillhook::operate::Pass;
use tillhook_drill::sample::Story;
use tokio::sync::Notify;

use super::{Desk, assert_says, exhaust, let_die, link, purchase};
use crate::harness::{Backend, Rig, any_event, events_to, seconds};

on_every_store! {
    async fn a_retry_or_a_dismissal_from_a_stale_page_does_nothing(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let_die(&rig, &["invoice.created"]).await;
        let list = desk.html("deliveries?state=dead").await;
        let before = rig.app.calls().len();
        assert_says(&desk.press(&list, "Retry").await, "Queued 1 delivery");
        for _ in 0..2 {
            assert_says(&desk.press(&list, "Retry").await, "Retried already");
            rig.settle().await;
        }
        assert_says(&desk.press(&list, "Dismiss").await, "nothing more was done");
        assert_eq!((rig.app.calls().len(), rig.counts("app").await), (before + 1, [1, 0, 0, 0]));
    }

    async fn sending_again_makes_one_delivery_and_leads_to_it(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        rig.deliver(&any_event()).await;
        let page = desk.html("delivery?id=1").await;
        let (one, other) = tokio::join!(desk.press(&page, "Send again"), desk.press(&page, "Send again"));
        assert_eq!([&one, &other].iter().filter(|page| page.contains("It was sent already")).count(), 1);
        rig.settle().await;
        let new = desk.press(&page, "Send again").await;
        rig.settle().await;
        assert_eq!(rig.app.calls().len(), 2);

        rig.app.answer(|_| 500);
        assert_says(&desk.press(&new, "Send again").await, "Delivery 3");
        rig.settle().await;
        assert_says(&desk.html("delivery?id=3").await, "This is a repeat: app has accepted it before.");
        assert_says(&desk.html("delivery?id=1").await, "Failing: app");
    }

    async fn what_another_delivery_brought_is_not_offered_again(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let_die(&rig, &["invoice.created"]).await;
        let event = rig.engine.dismiss_delivery(1).await.unwrap().message;
        let stale = desk.html("deliveries?state=dismissed").await;
        rig.app.answer(|_| 200);
        rig.engine.replay("app", &Default::default(), Pass::default()).await.unwrap();
        rig.settle().await;
        for page in ["delivery?id=1", "deliveries?state=dismissed", &format!("event?id={event}"), &format!("search?q={event}")] {
            let html = desk.html(page).await;
            assert!(!html.contains("never accepted") && !html.contains("action=\"retry"), "{page}");
        }
        assert_says(&desk.press(&stale, "Retry").await, "1 delivery is left out");
        assert_says(&desk.html("bulk?verb=retry&state=dismissed").await, "No dismissed deliveries match");
        rig.settle().await;
        assert_eq!(rig.app.accepted().len(), 1);
    }

    async fn a_dismissal_is_found_by_its_own_time(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let_die(&rig, &["invoice.created", "invoice.sent"]).await;
        rig.engine.dismiss_delivery(1).await.unwrap();
        rig.clock.advance(seconds(3600));
        rig.engine.dismiss_delivery(2).await.unwrap();
        let since = rig.clock.now() - seconds(60);
        let question = desk.html(&format!("bulk?verb=retry&state=dismissed&since={since}")).await;
        assert_says(&desk.press(&question, "Retry 1 dismissed delivery").await, "Queued 1 delivery");
    }
}

#[tokio::test]
async fn what_is_out_of_date_is_marked_and_sent_only_after_a_question() {
    let rig = Rig::with(Backend::Sqlite, |settings| drop(settings.destinations.remove(0))).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh().signup();
    let [active, ended] =
        ["updated", "deleted"].map(|kind| story.sample(&format!("customer.subscription.{kind}")).unwrap());
    rig.deliver(&active).await;
    rig.pass(seconds(60)).await;
    let stale = desk.html(&link(&desk.html("facts").await, "access.changed")).await;
    let stale = desk.html(&link(&stale, "Open delivery 1")).await;
    rig.deliver(&ended).await;
    rig.pass(seconds(60)).await;
    assert_says(&desk.press(&stale, "Send again").await, "A newer fact has replaced it.");

    rig.reconfigure(|settings| settings.destinations.push(events_to("app", &rig.app))).await;
    let page = desk.html(&format!("event?id={}", active.id())).await;
    assert_says(&page, "Out of date");
    let question = desk.press(&page, "Send to app").await;
    assert_eq!(rig.counts("app").await, [0; 4]);
    desk.press(&question, "Send it anyway").await;
    desk.press(&desk.html(&format!("event?id={}", ended.id())).await, "Send to app").await;
    rig.settle().await;
    assert_eq!(rig.app.accepted_ids(), [active.id(), ended.id()]);
}

#[tokio::test]
async fn an_old_state_that_is_sent_anyway_is_warned_of_until_the_newest_follows() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh().signup();
    let [active, ended] =
        ["updated", "deleted"].map(|kind| story.sample(&format!("customer.subscription.{kind}")).unwrap());
    for event in [&active, &ended] {
        rig.deliver(event).await;
        rig.pass(seconds(60)).await;
    }
    let question = desk.press(&desk.html("delivery?id=1").await, "Send again").await;
    desk.press(&question, "Send it anyway").await;
    rig.settle().await;
    let verdict = desk.verdicts(&story.subscription).await.remove(0);
    verdict.assert(&story.subscription, "warn", "Set back: app last accepted an older customer.subscription.updated");
    desk.press(&verdict.html, "Send the newest again").await;
    rig.settle().await;
    desk.verdicts(&story.subscription).await[0].assert(&story.subscription, "idle", "Your app was told");
    assert_eq!(rig.app.accepted_ids(), [active.id(), ended.id(), active.id(), ended.id()]);
}

on_every_store! {
    async fn news_of_a_payment_that_went_back_is_out_of_date(backend) {
        const WARNING: &str = "The payment has since been refunded or disputed.";
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let story = Story::fresh();
        rig.shop.answer(|call| if call.kind() == "order.paid" { 500 } else { 200 });
        rig.deliver(&purchase(&story, "order-1")).await;
        exhaust(&rig).await;
        assert!(!desk.text("deliveries?state=dead").await.contains("out of date"));
        rig.deliver(&story.sample("charge.refunded").unwrap()).await;

        assert_says(&desk.html("deliveries?state=dead").await, "dead out of date");
        assert_says(&desk.press(&desk.html("deliveries?state=dead").await, "Retry").await, "Retry order.paid?");
        assert_says(&desk.html("bulk?verb=retry").await, "refunded or disputed: order.paid.");
        let event = desk.html(&link(&desk.html("deliveries?state=done").await, "checkout.session.completed")).await;
        assert_says(&desk.press(&event, "Send again").await, "Send it anyway");
        let verdict = desk.verdicts("order-1").await.remove(0);
        verdict.assert(&story.payment_intent, "bad", WARNING);
        assert!(!verdict.html.contains("then retry"));
        desk.press(&verdict.html, "Dismiss").await;
        desk.verdicts("order-1").await[0].assert(&story.payment_intent, "idle", "Refunded");
    }
}

#[tokio::test]
async fn a_retry_says_why_nothing_goes_out() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let_die(&rig, &["invoice.created", "invoice.sent", "customer.created"]).await;
    exhaust(&rig).await;
    let dead = async || desk.html("deliveries?state=dead").await;
    rig.engine.pause("app").await.unwrap();
    let question = desk.html("bulk?verb=retry&type=customer.*").await;
    assert_says(&desk.press(&question, "Retry 1 dead delivery").await, "Nothing goes to a paused destination");
    rig.reconfigure(|settings| drop(settings.destinations.remove(0))).await;
    assert_says(&desk.press(&dead().await, "Retry").await, "until it is back in the config");
    let stale = dead().await;
    rig.engine.retire("app", Pass::default()).await.unwrap();
    assert_says(&desk.press(&stale, "Retry").await, "Nothing changed. 1 delivery is left out");
    assert!(!desk.html("deliveries?state=dismissed").await.contains("action=\"retry"));
}

#[tokio::test]
async fn a_destination_is_not_called_paused_while_requests_go_on() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let release = Arc::new(Notify::new());
    let released = release.clone();
    rig.app.respond(move |_| released.clone().notified_owned());
    // One customer's events share a lease, so the worker has the second in hand.
    let event = any_event();
    rig.send(&event).await;
    rig.send(&event.with_fresh_id()).await;
    let person = async {
        rig.app.wait_for(1).await;
        let page = desk.press(&desk.html("overview").await, "Pause").await;
        assert_says(&page, "Pausing.");
        assert_says(&page, "apppausing");
        rig.app.answer(|_| 200);
        release.notify_one();
    };
    tokio::join!(rig.settle(), person);
    assert_eq!(rig.app.calls().len(), 1, "no attempt starts after the pause");
    let page = desk.html("overview").await;
    assert_says(&page, "apppaused");
    assert_says(&desk.press(&page, "Resume").await, "Resumed. What was waiting");
    assert_says(&desk.press(&page, "Resume").await, "Resumed already");
    rig.settle().await;
    assert_eq!(rig.app.calls().len(), 2);
}
