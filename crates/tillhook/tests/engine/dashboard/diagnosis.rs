//! "The customer paid, so why did nothing happen?" Each cause is named, and its button mends it.

use serde_json::{Value, json};
use tillhook::{ApiKey, Mode, Plan, Plans, Source, Takes, operate::Pass};
use tillhook_drill::{
    fake::{self, FakeStripe},
    model::{PaymentMethod, Price, Purchase, PurchaseFlow, Recurrence, Signup, SignupFlow, Step},
    sample::Story,
};

use super::{Desk, assert_says, exhaust, live, purchase, text_of};
use crate::harness::{Backend, Rig, SECRET, facts_to, life::monthly, seconds, secret};

const SEARCH: &str = "search?q=order-1";

async fn paid(rig: &Rig) -> Desk {
    rig.deliver(&purchase(&Story::fresh(), "order-1")).await;
    Desk::new(rig).await
}

/// Presses the button, and expects the order to be fulfilled.
async fn mend(rig: &Rig, desk: &Desk, finding: &str, button: &str) {
    let page = desk.html(SEARCH).await;
    assert_says(&page, finding);
    assert_eq!(rig.shop.accepted().len(), 0);
    rig.shop.answer(|_| 200);
    desk.press(&page, button).await;
    rig.settle().await;
    assert_eq!(rig.shop.accepted_kinds(), ["order.paid"]);
    assert_says(&desk.html(SEARCH).await, "Delivered: shop accepted order.paid");
}

on_every_store! {
    async fn a_dead_delivery_is_retried(backend) {
        let rig = Rig::new(backend).await;
        rig.shop.answer(|_| 500);
        let desk = paid(&rig).await;
        exhaust(&rig).await;
        mend(&rig, &desk, "Stuck: shop never accepted order.paid", "Retry now").await;
    }
}

#[tokio::test]
async fn a_failing_delivery_is_hurried() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.shop.answer(|_| 500);
    mend(&rig, &paid(&rig).await, "Failing: shop hasn't accepted order.paid yet", "Retry now").await;
}

#[tokio::test]
async fn a_dismissal_is_undone() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.shop.answer(|_| 500);
    let desk = paid(&rig).await;
    exhaust(&rig).await;
    assert_says(&desk.press(&desk.html(SEARCH).await, "Dismiss").await, "Dismissed 1 delivery.");
    mend(&rig, &desk, "Dismissed: shop never accepted order.paid", "Retry now").await;
}

#[tokio::test]
async fn a_paused_destination_is_resumed() {
    let rig = Rig::with(Backend::Sqlite, |settings| drop(settings.destinations.remove(0))).await;
    let desk = Desk::new(&rig).await;
    assert_says(&desk.press(&desk.html("overview").await, "Pause").await, "shoppaused");
    mend(&rig, &paid(&rig).await, "Held: shop is paused", "Resume shop").await;
}

#[tokio::test]
async fn what_no_destination_took_is_sent_later() {
    let rig = Rig::with(Backend::Sqlite, |settings| settings.destinations.clear()).await;
    let desk = paid(&rig).await;
    assert_says(&desk.html(SEARCH).await, "Never sent: no destination takes order.paid");
    rig.reconfigure(|settings| settings.destinations.push(facts_to("shop", &rig.shop))).await;
    mend(&rig, &desk, "Never sent: order.paid is older than shop", "Send to shop").await;
}

#[tokio::test]
async fn a_fact_that_nobody_takes_is_named_even_if_others_went_out() {
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.destinations.remove(0);
        settings.destinations[0].filter.takes = Takes::facts(["order.pending"]);
    })
    .await;
    let story = Story::fresh();
    rig.deliver(&purchase(&story, "order-1").with("payment_status", "unpaid")).await;
    rig.deliver(&story.sample("checkout.session.async_payment_succeeded").unwrap()).await;
    let page = Desk::new(&rig).await.html(&format!("search?q={}", story.session)).await;
    assert_says(&page, "Never sent: no destination takes order.paid");
}

#[tokio::test]
async fn an_outage_and_a_missing_destination_are_named() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.shop.answer(|_| 503);
    let desk = paid(&rig).await;
    assert_says(&desk.html(SEARCH).await, "Stuck: shop is down");
    rig.reconfigure(|settings| drop(settings.destinations.pop())).await;
    assert_says(&desk.html(SEARCH).await, "Stuck: shop is no longer in the config");
}

#[tokio::test]
async fn reasons_that_lie_with_stripe_are_named() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let status = |status: &str| ("payment_status", Value::from(status));
    for (kind, (field, value), finding) in [
        ("checkout.session.completed", status("unpaid"), "Not paid yet"),
        ("checkout.session.async_payment_failed", status("unpaid"), "Not paid: the payment failed"),
        ("checkout.session.expired", status("unpaid"), "Not paid: Checkout was abandoned"),
        ("invoice.payment_failed", ("attempt_count", 2.into()), "is still open after 2 tries"),
        ("customer.subscription.deleted", ("status", "canceled".into()), "No access: it has ended"),
        ("payment_intent.succeeded", ("status", "succeeded".into()), "Paid, but not known as an order"),
    ] {
        let event = Story::fresh().sample(kind).unwrap().with(field, value);
        rig.deliver(&event).await;
        rig.pass(seconds(60)).await;
        assert_says(&desk.html(&format!("search?q={}", event.id())).await, finding);
    }
}

#[tokio::test]
async fn an_abandoned_session_does_not_hide_the_one_that_was_paid() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh();
    rig.deliver(&purchase(&story, "order-1")).await;
    rig.deliver(&story.again().sample("checkout.session.expired").unwrap()).await;
    assert_says(
        &desk.html(&format!("search?q=+{}+", story.email.to_uppercase())).await,
        "Delivered: shop accepted order.paid",
    );
}

#[tokio::test]
async fn what_never_came_or_was_not_taken_in_is_named() {
    let rig = Rig::with(Backend::Sqlite, |settings| settings.sources[0].mode = Mode::Live).await;
    let desk = Desk::new(&rig).await;
    let event = purchase(&Story::fresh(), "order-1");
    let search = format!("search?q={}", event.id());
    assert_says(&desk.html(&search).await, "Nothing about this has reached tillhook");
    rig.post("/webhooks/stripe", &rig.sign(b"other bytes"), event.body()).await;
    assert_says(&desk.html(&search).await, "Its event may have been rejected");
    rig.send(&event).await;
    assert_says(&desk.html(&search).await, "Waiting for the ledger");
    rig.settle().await;
    assert_says(&desk.html(&search).await, "because it is a test event at a live source");
}

#[tokio::test]
async fn a_customers_other_purchases_do_not_answer_for_this_one() {
    let rig = Rig::with(Backend::Sqlite, |settings| drop(settings.destinations.remove(0))).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh();
    rig.deliver(&purchase(&story, "order-1")).await;
    rig.deliver(&story.sample("customer.subscription.deleted").unwrap()).await;
    assert_says(&desk.html(SEARCH).await, "shop accepted order.paid");

    rig.pass(seconds(86_400)).await;
    rig.reconfigure(|settings| settings.destinations[0].filter.takes = Takes::facts(["refund.*"])).await;
    rig.deliver(&purchase(&story.again(), "order-2")).await;
    for query in ["order-2", &story.email] {
        assert_says(&desk.html(&format!("search?q={query}")).await, "Never sent: no destination takes order.paid");
    }
    assert_says(&desk.html(SEARCH).await, "shop accepted order.paid");
}

/// An engine with a key, whose Stripe has the event of `order-1` and never sent it.
pub async fn missing_an_event() -> (Rig, FakeStripe) {
    let stripe = FakeStripe::start().await.unwrap();
    stripe.add_webhook_endpoint("https://shop.example.com/webhooks/stripe", &["*"]);
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.sources[0].api_base = stripe.url().parse().unwrap();
        settings.sources[0].api_key = Some(ApiKey::parse(fake::API_KEY).unwrap());
    })
    .await;
    rig.pass(seconds(60)).await;
    let now = rig.clock.now().as_second();
    stripe.set_now(now);
    stripe.record(&purchase(&Story::fresh().at(now - 5), "order-1"));
    (rig, stripe)
}

#[tokio::test]
async fn a_missed_event_is_fetched_from_stripe() {
    let (rig, _stripe) = missing_an_event().await;
    let desk = Desk::new(&rig).await;
    rig.reconfigure(|settings| settings.destinations[0].filter.accounts.push("acct_seller".to_owned())).await;
    let page = desk.html(SEARCH).await;
    assert_says(&desk.press(&page, "Fetch missed events").await, "acct_seller: Asking Stripe");
    assert_says(&desk.press(&page, "Fetch missed events").await, "Stripe is being asked already");
    rig.settle().await;
    rig.pass(seconds(30)).await;
    assert_eq!(rig.shop.accepted_kinds(), ["order.paid"]);
    assert_says(&desk.html(SEARCH).await, "1 event recovered");
}

#[tokio::test]
async fn a_user_without_access_is_told_from_another_of_the_same_customer() {
    let [gone, paying] = ["gone", "paying"].map(|user| Step::SignUp(Signup::new(monthly("pro", 2000), user)));
    let (_, _rig, desk) =
        live([gone, Step::End, paying, Step::Refund { payment: None, amount: Some(500) }], |_| {}).await;
    assert_says(&desk.search("gone").await, "gone has no access");
    assert_says(&desk.verdicts("gone").await[0].html, "No access: it has ended");
    let page = desk.search("paying").await;
    assert_says(&desk.verdicts("paying").await[0].html, "Partly refunded, and still has access");
    for words in ["Items1 × pro_month", "Lines1 × price_pro_month", "Refunded", "Renews", "Invoicein_"] {
        assert_says(&page, words);
    }
    assert_eq!(page.matches("<h3>Access").count(), 1, "the user's and the customer's are the same");
}

fn pack(reference: &str, flow: PurchaseFlow) -> Step {
    let mut purchase = Purchase::new(Price::new("pack", 500, Recurrence::Once), reference);
    purchase.flow = flow;
    Step::Buy(purchase)
}

on_every_store! {
    async fn each_order_of_one_customer_has_its_own_verdict_and_its_own_button(backend) {
        let rig = Rig::new(backend).await;
        rig.shop.answer(|call| if call.json["data"]["reference"] == "dead" { 500 } else { 200 });
        let pending = Story::fresh();
        let [paid, failed, dead] = [(); 3].map(|()| pending.again());
        rig.deliver(&purchase(&pending, "pending").with("payment_status", "unpaid").with("metadata.orderId", "77")).await;
        rig.deliver(&pending.sample("charge.updated").unwrap()).await;
        rig.deliver(&purchase(&paid, "paid")).await;
        rig.deliver(&failed.sample("checkout.session.async_payment_failed").unwrap().with("payment_status", "unpaid")).await;
        rig.deliver(&purchase(&dead, "dead")).await;
        exhaust(&rig).await;

        let desk = Desk::new(&rig).await;
        for text in ["pending", "77", &pending.charge] {
            let verdicts = desk.verdicts(text).await;
            verdicts[0].assert(&pending.payment_intent, "busy", "Not paid yet");
            assert!(!verdicts[0].html.contains("Never sent"));
            verdicts[1].assert(&dead.payment_intent, "bad", "Order dead");
        }
        let verdicts = desk.verdicts("paid").await;
        verdicts[0].assert(&paid.payment_intent, "good", "Delivered: shop accepted order.paid");
        assert!(!verdicts[0].html.contains("<button"));
        desk.verdicts(&failed.session).await[0].assert(&failed.payment_intent, "idle", "Not paid: the payment failed");
        let by_email: Vec<_> = desk.verdicts(&paid.email).await.into_iter().map(|verdict| verdict.of).collect();
        assert_eq!(by_email, [dead, pending, paid, failed].map(|story| story.payment_intent));
    }

    async fn a_dead_fact_that_a_newer_one_replaced_is_not_stuck(backend) {
        let rig = Rig::new(backend).await;
        let story = Story::fresh().signup();
        let state = |kind, status| story.sample(kind).unwrap().with("status", status).with("metadata.userId", "42");
        rig.shop.answer(|_| 500);
        rig.deliver(&state("customer.subscription.created", "trialing")).await;
        exhaust(&rig).await;
        let desk = Desk::new(&rig).await;
        desk.verdicts("42").await[0].assert(&story.subscription, "bad", "Stuck: shop never accepted user.changed");
        rig.shop.answer(|_| 200);
        rig.deliver(&state("customer.subscription.updated", "active")).await;
        rig.pass(seconds(60)).await;
        let verdicts = desk.verdicts("42").await;
        verdicts[0].assert(&story.subscription, "good", "Delivered: shop accepted user.changed");
        assert_eq!((verdicts.len(), rig.counts("shop").await[2]), (1, 2));
        assert_says(&desk.html("deliveries?state=dead").await, "dead out of date");
    }

    async fn a_search_takes_what_people_paste(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let [mut numbered, mixed, lower, upper] = [(); 4].map(|()| Story::fresh());
        numbered.email = "a+b@example.com".to_owned();
        for (story, reference) in [(&numbered, "1042"), (&mixed, "Ord_aBc"), (&lower, "twin"), (&upper, "TWIN")] {
            rig.deliver(&purchase(story, reference)).await;
        }
        let charge = numbered.sample("charge.succeeded").unwrap();
        rig.deliver(&charge.with("billing_details.email", "Card@example.com")).await;
        for (text, story) in [
            ("#1042", &numbered),
            ("Ann B <A+b@example.com>", &numbered),
            ("mailto:a+b%40example.com?subject=Hi", &numbered),
            ("card@example.com", &numbered),
            ("ord_abc", &mixed),
            ("ORD_ABC", &mixed),
            ("twin", &lower),
            ("TWIN", &upper),
        ] {
            let found: Vec<_> = desk.verdicts(text).await.into_iter().map(|verdict| verdict.of).collect();
            assert_eq!(found, [&*story.payment_intent], "{text}");
        }
    }
}

#[tokio::test]
async fn an_event_is_enough_only_if_it_says_paid_and_nobody_takes_facts() {
    let unpaid = json!("unpaid");
    for (events, facts, payment_status, tone, words) in [
        ("*", None, json!("paid"), "good", "Delivered: app accepted checkout.session.completed"),
        ("*", None, unpaid.clone(), "good", "Delivered: app accepted payment_intent.succeeded"),
        ("checkout.*", None, unpaid, "warn", "Never sent: no destination takes order.paid"),
        ("payment_intent.*", None, json!("paid"), "warn", "Never sent: no destination takes order.paid"),
        ("*", Some("refund.*"), json!("paid"), "idle", "Sent only as an event, and not as order.paid"),
    ] {
        let rig = Rig::with(Backend::Sqlite, |settings| {
            settings.destinations[0].filter.takes = Takes::events([events]);
            settings.destinations[1].filter.takes = Takes::facts(facts);
            settings.destinations.truncate(1 + usize::from(facts.is_some()));
        })
        .await;
        let story = Story::fresh();
        rig.deliver(&story.sample("payment_intent.succeeded").unwrap()).await;
        rig.deliver(&purchase(&story, "order-1").with("payment_status", payment_status)).await;
        Desk::new(&rig).await.verdicts("order-1").await[0].assert(&story.payment_intent, tone, words);
    }
}

#[tokio::test]
async fn a_log_of_all_events_does_not_answer_for_an_app_that_saw_only_the_unpaid_session() {
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.destinations[1] = settings.destinations[0].clone();
        settings.destinations[1].name = "analytics".to_owned();
        settings.destinations[0].filter.takes = Takes::events(["checkout.session.completed"]);
    })
    .await;
    let story = Story::fresh();
    rig.deliver(&purchase(&story, "order-1").with("payment_status", "unpaid")).await;
    rig.deliver(&story.sample("checkout.session.async_payment_succeeded").unwrap()).await;
    let verdict = Desk::new(&rig).await.verdicts("order-1").await.remove(0);
    verdict.assert(&story.payment_intent, "warn", "app has heard only of the unpaid session");
}

#[tokio::test]
async fn an_order_is_not_green_without_its_plan_or_its_credits() {
    let plans = Plans::new([Plan::new("pack").prices(["pack"]).credits(50)]).unwrap();
    let rig = Rig::with(Backend::Sqlite, |settings| settings.rules.plans = plans).await;
    let desk = Desk::new(&rig).await;
    rig.shop.answer(|call| if call.kind() == "allowance.changed" { 500 } else { 200 });
    for (plan, words) in [("pakc", "Paid, but it gives no plan"), ("pack", "Dismissed: shop never accepted allowance")]
    {
        let story = Story::fresh();
        rig.deliver(&purchase(&story, "order").with("metadata", json!({"plan": plan, "userId": plan}))).await;
        exhaust(&rig).await;
        rig.engine.dismiss_deliveries(&Default::default(), Pass::default()).await.unwrap();
        desk.verdicts(&story.payment_intent).await[0].assert(&story.payment_intent, "warn", words);
    }
}

#[tokio::test]
async fn a_subscription_is_not_green_while_its_first_debit_is_pending() {
    let signup = Step::SignUp(Signup::new(monthly("pro", 2000), "42"));
    let (_, _rig, desk) = live([Step::UsePaymentMethod(PaymentMethod::Debit), signup], |_| {}).await;
    let verdict = desk.verdicts("42").await.remove(0);
    verdict.assert(&verdict.of, "idle", "Not paid yet, and still has access");
}

#[tokio::test]
async fn an_unpaid_signup_is_not_green_even_if_no_invoice_comes() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh().signup();
    let session = |name| story.sample(name).unwrap().with("client_reference_id", "42");
    rig.deliver(&session("checkout.session.completed").with("payment_status", "unpaid")).await;
    rig.deliver(&story.sample("customer.subscription.created").unwrap().with("status", "active")).await;
    desk.verdicts("42").await[0].assert(&story.subscription, "idle", "Not paid yet, and still has access");
    rig.deliver(&session("checkout.session.async_payment_succeeded")).await;
    desk.verdicts("42").await[0].assert(&story.subscription, "good", "Delivered");
}

#[tokio::test]
async fn a_fact_that_waits_for_its_session_is_not_called_never_sent() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh();
    rig.deliver(&story.sample("payment_intent.succeeded").unwrap().with("metadata.orderId", "7")).await;
    desk.verdicts("7").await[0].assert(&story.payment_intent, "busy", "Waiting for the ledger");
    rig.pass(seconds(10)).await;
    desk.verdicts("7").await[0].assert(&story.payment_intent, "good", "shop accepted order.paid");
}

#[tokio::test]
async fn a_signup_whose_subscription_never_came_is_not_green() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh().signup();
    rig.deliver(&purchase(&story, "42")).await;
    desk.verdicts("42").await[0].assert(&story.subscription, "busy", "Waiting for Stripe");
    rig.pass(seconds(60)).await;
    desk.verdicts("42").await[0].assert(&story.subscription, "warn", "the subscription never reached tillhook");
}

#[tokio::test]
async fn a_subscription_whose_renewal_never_came_is_not_green() {
    let (_, rig, desk) = live([Step::SignUp(Signup::new(monthly("pro", 2000), "42"))], |_| {}).await;
    rig.pass(seconds(31 * 86_400)).await;
    let before = desk.verdicts("42").await.remove(0);
    assert_eq!(before.tone, "good", "the event may be on its way");
    rig.pass(seconds(6 * 3600)).await;
    desk.verdicts("42").await[0].assert(&before.of, "warn", "Its period ended on 1 Feb 2027, and no renewal");
    assert_says(&desk.html("user?id=42").await, "was to renew 1 Feb 2027Renewal missing");
}

#[tokio::test]
async fn an_order_that_was_retired_with_its_destination_is_not_green() {
    let rig = Rig::new(Backend::Sqlite).await;
    rig.shop.answer(|_| 500);
    let desk = paid(&rig).await;
    exhaust(&rig).await;
    rig.reconfigure(|settings| drop(settings.destinations.pop())).await;
    rig.engine.retire("shop", Pass::default()).await.unwrap();
    let verdict = desk.verdicts("order-1").await.remove(0);
    verdict.assert(&verdict.of, "idle", "Dismissed: shop never accepted order.paid");

    rig.shop.answer(|_| 200);
    rig.reconfigure(|settings| settings.destinations.push(facts_to("store", &rig.shop))).await;
    desk.press(&desk.html(SEARCH).await, "Send to store").await;
    rig.settle().await;
    desk.verdicts("order-1").await[0].assert(&verdict.of, "good", "store accepted order.paid");
}

#[tokio::test]
async fn a_dispute_is_told_from_an_inquiry_and_from_a_loss() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    for (status, words) in [
        ("needs_response", "an open dispute. Respond by "),
        ("warning_under_review", "an open inquiry, which takes no money."),
        ("lost", "the dispute was lost."),
    ] {
        let story = Story::fresh();
        rig.deliver(&purchase(&story, status)).await;
        rig.deliver(&story.sample("charge.dispute.created").unwrap().with("status", status)).await;
        desk.verdicts(status).await[0].assert(&story.payment_intent, "warn", words);
    }
}

#[tokio::test]
async fn the_live_user_comes_before_the_sandboxs() {
    let rig =
        Rig::with(Backend::Sqlite, |settings| settings.sources.push(Source::new("work", Mode::Live, [secret(SECRET)])))
            .await;
    let [tester, user] = [(); 2].map(|()| Story::fresh().signup());
    let state = |story: &Story| story.sample("customer.subscription.updated").unwrap().with("metadata.userId", "42");
    rig.deliver(&state(&tester)).await;
    let mut event: Value = serde_json::from_slice(&state(&user).body()).unwrap();
    event["livemode"] = true.into();
    let body = event.to_string().into_bytes();
    rig.post("/webhooks/work", &rig.sign(&body), body).await;
    rig.pass(seconds(60)).await;
    let desk = Desk::new(&rig).await;
    assert_eq!(desk.verdicts("42").await[0].of, user.subscription);
    assert_says(&desk.html("user?id=42").await, &user.subscription);
}

#[tokio::test]
async fn a_subscribers_other_dealings_do_not_answer_for_the_subscription() {
    let signup = Step::SignUp(Signup::new(monthly("pro", 2000), "42"));
    let invoice = Step::SendInvoice { price: Price::new("pack", 500, Recurrence::Once), reference: None };
    let declining = Step::UsePaymentMethod(PaymentMethod::DecliningCard);
    let unpaid = [declining, pack("abandoned", PurchaseFlow::Checkout), pack("declined", PurchaseFlow::PaymentIntent)];
    let steps = [signup.clone(), invoice].into_iter().chain(unpaid).chain([Step::Wait(2 * 86_400)]);
    let (life, _rig, desk) = live(steps, |_| {}).await;
    let truth = life.truth();
    let subscription = truth.payments[0].subscription.as_ref().unwrap();
    for text in ["42", &truth.customers[0]] {
        let verdicts = desk.verdicts(text).await;
        verdicts[0].assert(subscription, "good", "shop accepted user.changed");
        assert_eq!(verdicts[1..].iter().map(|verdict| &*verdict.tone).collect::<Vec<_>>(), ["idle"; 3]);
    }
    assert_says(&desk.verdicts("declined").await[0].html, "the payment was declined");

    let (life, _rig, desk) = live([signup, Step::End, pack("once", PurchaseFlow::Checkout)], |_| {}).await;
    for text in ["42", &life.truth().customers[0]] {
        desk.verdicts(text).await[0].assert(subscription, "idle", "because the customer or you canceled it");
    }
}

#[tokio::test]
async fn a_reference_that_moved_shows_no_access() {
    let mut signup = Signup::new(monthly("pro", 2000), "old");
    signup.flow = SignupFlow::Api;
    let (_, _rig, desk) = live([Step::SignUp(signup), Step::Reassign("new".into())], |_| {}).await;
    let page = desk.search("old").await;
    assert_says(&page, "Gives old nothingIt belongs to new.");
    assert!(
        !page.contains("verdict good") && !page.contains("Your app was told") && !text_of(&page).contains("Grantedyes")
    );
    assert_eq!(desk.verdicts("new").await[0].tone, "good");
}

#[tokio::test]
async fn a_reference_of_several_people_keeps_them_apart() {
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.sources.push(Source::new("sandbox", Mode::Test, [secret(SECRET)]))
    })
    .await;
    let [user, stranger, tester] = [(); 3].map(|()| Story::fresh());
    let signup = |story: &Story| {
        story.clone().signup().sample("customer.subscription.updated").unwrap().with("metadata.userId", "42")
    };
    rig.deliver(&signup(&user)).await;
    let abandoned = Story::fresh().sample("checkout.session.expired").unwrap().with("client_reference_id", "42");
    let abandoned = ["customer", "customer_details", "customer_email"]
        .into_iter()
        .fold(abandoned, |it, field| it.with(field, Value::Null));
    rig.deliver(&abandoned).await;
    let desk = Desk::new(&rig).await;
    assert!(!desk.search("42").await.contains("different buyers"), "nobody's abandoned Checkout is no second person");

    let unnamed = purchase(&stranger, "42").with("customer", Value::Null).with("customer_details", Value::Null);
    rig.deliver(&unnamed.with("customer_email", Value::Null)).await;
    let body = signup(&tester).body();
    rig.post("/webhooks/sandbox", &rig.sign(&body), body).await;
    rig.pass(seconds(60)).await;
    let page = desk.search("42").await;
    assert_says(&page, "3 different buyers");
    let ids = [&user.subscription, &stranger.payment_intent, &tester.subscription];
    for section in page.split("Their timeline").skip(1) {
        assert_eq!(ids.iter().filter(|id| section.contains(&format!("data-of=\"{id}"))).count(), 1);
    }
    assert!(!page.contains("class=\"timeline\""));
}
