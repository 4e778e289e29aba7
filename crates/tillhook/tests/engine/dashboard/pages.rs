//! What the pages show, and the actions by filter.

use reqwest::Method;
use serde_json::json;
use tillhook::{ApiKey, Mode, Source, internal::Internals};
use tillhook_drill::{
    fake::{self, FakeStripe},
    sample::Story,
};

use super::{Desk, assert_says, let_die, link, purchase, send};
use crate::harness::{Backend, Rig, SECRET, any_event, seconds, secret};

on_every_store! {
    async fn an_action_by_filter_counts_first_and_keeps_to_its_filter(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let_die(&rig, &["invoice.created", "invoice.sent", "customer.created"]).await;
        let question = desk.html("bulk?state=dead&type=+invoice.*&destination=&since=2020-01-01T00:00&verb=dismiss").await;
        assert_eq!(rig.counts("app").await, [0, 0, 3, 0]);
        assert_says(&desk.press(&question, "Dismiss 2 dead deliveries").await, "Dismissed 2 deliveries.");
        assert_eq!(rig.counts("app").await, [0, 0, 1, 0]);

        rig.app.answer(|_| 200);
        let question = desk.html(&link(&desk.html("overview").await, "Retry the dead…")).await;
        desk.press(&question, "Retry 1 dead delivery").await;
        rig.settle().await;
        assert_eq!(rig.app.accepted_kinds(), ["customer.created"]);
    }
}

#[tokio::test]
async fn nothing_is_dismissed_that_died_after_the_count() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let_die(&rig, &["invoice.created"]).await;
    let question = desk.html("bulk?verb=dismiss&state=dead").await;
    rig.engine.dismiss_delivery(1).await.unwrap();
    let_die(&rig, &["invoice.paid"]).await;
    assert_says(&desk.press(&question, "Dismiss 1 dead delivery").await, "nothing more was done");
    assert_eq!(rig.counts("app").await[2], 1, "the total is the same, and the delivery is another");
}

#[tokio::test]
async fn a_client_secret_is_on_no_page() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let story = Story::fresh();
    let secret = format!("{}_secret_HiddenHiddenHiddenHidden", story.payment_intent);
    let reply = format!(r#"{{"client_secret": "Hidden"}} at {secret}"#);
    for app in [&rig.app, &rig.shop] {
        let reply = reply.clone();
        app.respond(move |_| std::future::ready((http::StatusCode::INTERNAL_SERVER_ERROR, reply.clone())));
    }
    let metadata = json!({"client_secret": "Hidden", "next": format!("/back?s={secret}")});
    let event = purchase(&story, &secret).with("client_secret", "Hidden").with("metadata", metadata);
    rig.deliver(&event).await;
    let fact = link(&desk.html("facts").await, "order.paid");
    let id = event.id();
    let session = &story.session;
    let pages = [
        format!("event?id={id}"),
        format!("event-body?id={id}"),
        format!("search?q={session}"),
        format!("search?q={secret}"),
    ];
    for page in pages.iter().map(String::as_str).chain([
        &fact,
        "facts",
        "deliveries?state=all",
        "delivery?id=1",
        "delivery?id=2",
    ]) {
        let html = desk.html(page).await;
        assert!(html.contains("••••") && !html.contains("Hidden"), "{page}: {html}");
    }
    assert_says(&desk.html(&pages[3]).await, "order.paid");
}

#[tokio::test]
async fn disputes_come_by_deadline_with_right_amounts() {
    let rig = Rig::new(Backend::Sqlite).await;
    let now = rig.clock.now().as_second();
    for (days, amount, currency) in [(9, 500, "isk"), (1, 1000, "jpy"), (7, 500, "ugx"), (5, 1000, "usd")] {
        let event =
            Story::fresh().sample("charge.dispute.created").unwrap().with("amount", amount).with("currency", currency);
        rig.deliver(&event.with("evidence_details.due_by", now + days * 86_400)).await;
    }
    rig.deliver(&Story::fresh().sample("charge.dispute.closed").unwrap()).await;
    let html = Desk::new(&rig).await.html("disputes").await;
    let amounts: Vec<_> = html.split("class=\"amount\">").skip(1).map(|rest| rest.split('<').next().unwrap()).collect();
    assert_eq!(amounts, ["1,000 JPY", "10.00 USD", "5 UGX", "5 ISK"]);
}

#[tokio::test]
async fn the_overview_goes_from_first_steps_to_counts_and_alerts() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    assert_says(&desk.html("").await, "tillhook send checkout.session.completed");
    let event = any_event();
    rig.post("/webhooks/stripe", "", event.body()).await;
    assert_says(&desk.html("").await, "1 request was rejected");
    assert_says(&desk.html("rejections").await, "There is no Stripe-Signature header");

    rig.deliver(&event).await;
    rig.send(&event).await;
    let page = desk.html("").await;
    assert_says(&page, "Events1 stored, 1 duplicate dropped");
    assert!(!page.contains("tillhook send"));
    let_die(&rig, &["invoice.created"]).await;
    assert_says(&desk.html("").await, "appstuck");
    rig.engine.watch_once().await.unwrap();
    rig.clock.advance(seconds(120));
    rig.engine.watch_once().await.unwrap();
    assert_says(&desk.html("").await, "Dead deliveries: app");
}

#[tokio::test]
async fn a_list_goes_on_page_by_page() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let events = [any_event(), any_event(), any_event()];
    for event in &events {
        rig.deliver(event).await;
    }
    let first = desk.html("events?limit=2&type=customer.*").await;
    let second = desk.html(&link(&first, "Next page")).await;
    let shown = |html: &str| events.each_ref().map(|event| html.contains(event.id()));
    assert_eq!((shown(&first), shown(&second)), ([false, true, true], [true, false, false]));
}

#[tokio::test]
async fn a_large_body_is_cut_short_and_offered_whole() {
    let rig = Rig::new(Backend::Sqlite).await;
    let lines: Vec<_> = (0..40_000).map(|number| json!({"description": format!("line {number}")})).collect();
    let desk = Desk::new(&rig).await;
    let event = any_event().with("lines", lines);
    assert!(event.body().len() > 1 << 20);
    rig.deliver(&event).await;
    let page = desk.html(&format!("event?id={}", event.id())).await;
    assert!(page.len() < 1 << 19 && page.contains("line 1&quot;"));
    assert_eq!(desk.html(&link(&page, "See all of it")).await.as_bytes(), event.body());
}

#[tokio::test]
async fn a_wrong_address_gets_a_page_that_says_so() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    for (page, status, words) in [
        ("delivery?id=7", 404, "No such delivery"),
        ("event?id=%00", 404, "No such event"),
        ("fact?id=x", 404, "No such fact"),
        ("delivery?id=x", 400, "id: invalid digit"),
        ("events?since=noon", 400, "Write a time like"),
        ("events?cursor=x", 400, "not a cursor"),
        ("bulk?verb=retry&state=done", 400, "replay its event"),
        ("dismiss", 405, "Only a button"),
        ("search?q=+", 200, "Type an id"),
        ("overview?span=x&done=x", 200, "Destinations"),
    ] {
        let response = desk.open(page).await;
        assert_eq!(response.status(), status, "{page}");
        assert_says(&response.text().await.unwrap(), words);
    }
}

/// Loads the page again, as a browser does, until the audit has ended.
async fn audit(desk: &Desk, page: &str) -> String {
    loop {
        let html = desk.html(page).await;
        if !html.contains("data-refresh") {
            return html;
        }
    }
}

#[tokio::test]
async fn a_costly_audit_is_kept_until_it_is_old_or_replaced() {
    let stripe = FakeStripe::start().await.unwrap();
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.sources[0].api_base = stripe.url().parse().unwrap();
        settings.sources[0].api_key = Some(ApiKey::parse(fake::API_KEY).unwrap());
    });
    let rig = rig.await;
    let desk = Desk::new(&rig).await;
    let first = audit(&desk, "audit?against=stripe").await;
    stripe.add_subscribers(1);
    assert_says(&audit(&desk, "audit?against=stripe").await, "Nothing found");

    let again = link(&first, "Audit again");
    assert_says(&audit(&desk, &again).await, "1 differs from stripe");
    stripe.add_subscribers(1);
    assert_says(&audit(&desk, &again).await, "1 differs from stripe");
    rig.clock.advance(seconds(600));
    assert_says(&audit(&desk, &again).await, "2 differs from stripe");
}

#[tokio::test]
async fn the_audit_shows_what_needs_no_export() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    assert!(audit(&desk, "audit").await.contains("Nothing found in 0 subscriptions"));
    let subscribed = Story::fresh().sample("customer.subscription.created").unwrap().with("status", "active");
    let subscribed = subscribed.with("metadata.userId", "<b>42");
    rig.deliver(&subscribed).await;
    rig.deliver(&subscribed.with_fresh_id().with("id", "sub_again")).await;
    let html = audit(&desk, "audit").await;
    assert!(
        html.contains("1 subscribed twice") && html.contains("sub_again") && html.contains("&lt;b&gt;42"),
        "{html}"
    );
}

#[tokio::test]
async fn a_mistyped_address_gets_a_page_in_a_browser_and_a_problem_elsewhere() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    for (path, accept, words) in [
        ("delivries", "text/html,*/*", "href=\"assets/style.css\""),
        ("deliveries/7", "text/html,*/*", "href=\"../overview\""),
        ("delivries", "*/*", "\"status\":404"),
        ("v1/delivries", "text/html,*/*", "\"status\":404"),
    ] {
        let response = send(desk.request(Method::GET, path).header("accept", accept)).await;
        assert_eq!(response.status(), 404);
        assert_says(&response.text().await.unwrap(), words);
    }
}

#[tokio::test]
async fn an_error_page_shows_its_words_and_a_cut_is_marked() {
    let rig = Rig::new(Backend::Sqlite).await;
    let page =
        format!("<style>{}</style><h1>KeyError: 'sku'</h1>{}", "p { margin: 0 }".repeat(400), "<p>at a.py".repeat(400));
    rig.app.respond(move |_| {
        std::future::ready((http::StatusCode::INTERNAL_SERVER_ERROR, axum::response::Html(page.clone())))
    });
    rig.deliver(&any_event()).await;
    let text = Desk::new(&rig).await.text("delivery?id=1").await;
    assert!(text.contains("KeyError: 'sku' at a.py") && text.contains("… [cut]") && !text.contains("margin"), "{text}");
}

on_every_store! {
    async fn disputes_of_every_source_and_account_are_listed_with_live_ones_first(backend) {
        let rig = Rig::with(backend, |settings| settings.sources.push(Source::new("live", Mode::Live, [secret(SECRET)]))).await;
        let now = rig.clock.now().as_second();
        let mut ids = Vec::new();
        for (source, account, days, status) in [
            ("live", None, 8, "needs_response"),
            ("live", Some("acct_1"), 9, "warning_needs_response"),
            ("stripe", None, 1, "needs_response"),
            ("stripe", None, 2, "needs_response"),
            ("stripe", None, 3, "needs_response"),
            ("live", None, 4, "warning_under_review"),
            ("stripe", None, 4, "under_review"),
        ] {
            let story = Story::fresh();
            let event = story.sample("charge.dispute.created").unwrap().with("status", status);
            let mut event = event.with("evidence_details.due_by", now + days * 86_400).json().clone();
            event["livemode"] = json!(source == "live");
            event["account"] = json!(account);
            let body = event.to_string().into_bytes();
            rig.post(&format!("/webhooks/{source}"), &rig.sign(&body), body).await;
            rig.settle().await;
            ids.push(story.dispute);
        }
        let desk = Desk::new(&rig).await;
        let shown = |html: &str| {
            let mut places: Vec<_> = (0..ids.len()).filter_map(|at| Some((html.find(&ids[at])?, at))).collect();
            places.sort_unstable();
            places.into_iter().map(|(_, at)| at).collect::<Vec<_>>()
        };
        for (page, expected) in [
            ("disputes", &[0, 1, 2, 3, 4][..]),
            ("overview", &[0, 1, 2]),
            ("disputes?only=under_review", &[6, 5]),
            ("disputes?source=live&account=self", &[0]),
        ] {
            assert_eq!(shown(&desk.html(page).await), expected, "{page}");
        }
        for (first, second) in [("disputes?limit=2", [2, 3]), ("disputes?only=all&limit=2", [4, 3])] {
            assert_eq!(shown(&desk.html(&link(&desk.html(first).await, "Next page")).await), second);
        }
        let overview = desk.html("overview").await;
        assert_says(&overview, "stripe test");
        assert_says(&overview, "dashboard.stripe.com/acct_1/disputes/");
    }

    async fn the_overview_is_green_only_while_all_is_well(backend) {
        let rig = Rig::new(backend).await;
        let desk = Desk::new(&rig).await;
        let expect = async |words: &str| {
            let page = desk.html("overview").await;
            assert_says(&page, words);
            assert_eq!(page.contains("all is well"), words == "all is well", "{words}");
        };
        rig.deliver(&any_event()).await;
        expect("all is well").await;

        rig.shop.answer(|_| 500);
        rig.deliver(&purchase(&Story::fresh(), "order-1")).await;
        expect("Deliveries to shop are failing").await;
        expect("shopfailing").await;
        rig.shop.answer(|_| 200);
        rig.pass(seconds(66)).await;
        expect("all is well").await;
        assert_says(&desk.html("overview").await, "Time to deliver1 min");

        rig.post("/webhooks/stripe", &rig.sign(b"under another secret"), any_event().body()).await;
        expect("Events are being rejected").await;
        rig.clock.advance(seconds(1));
        rig.deliver(&any_event()).await;
        expect("all is well").await;

        rig.engine.pause("app").await.unwrap();
        expect("app is paused").await;
    }
}

#[tokio::test]
async fn the_overview_is_not_green_without_a_destination() {
    let rig = Rig::with(Backend::Sqlite, |settings| settings.destinations.clear()).await;
    rig.deliver(&any_event()).await;
    let page = Desk::new(&rig).await.html("overview").await;
    assert!(page.contains("There is no destination") && !page.contains("all is well"));

    let rig = Rig::with(Backend::Sqlite, |settings| {
        let sandbox = settings.sources[0].name.clone();
        settings.destinations.iter_mut().for_each(|it| it.filter.sources = Some(vec![sandbox.clone()]));
        settings.sources.push(tillhook::Source::new(
            "shop",
            tillhook::Mode::Live,
            [crate::harness::secret("whsec_live")],
        ));
    })
    .await;
    rig.deliver(&any_event()).await;
    let page = Desk::new(&rig).await.html("overview").await;
    assert!(page.contains("No destination takes the live source shop") && !page.contains("all is well"));
}

#[tokio::test]
async fn rejections_are_counted_by_cause_and_their_alert_outlasts_a_restart() {
    let rig = Rig::new(Backend::Sqlite).await;
    let body = any_event().body();
    for _ in 0..110 {
        rig.post("/webhooks/stripe", &rig.sign(b"under another secret"), body.clone()).await;
        rig.post("/webhooks/stripe", "", body.clone()).await;
    }
    let text = Desk::new(&rig).await.text("rejections").await;
    assert_eq!((text.matches("× 110").count(), text.matches("Not over").count()), (2, 1), "{text}");
    for _ in 0..2 {
        rig.engine.watch_once().await.unwrap();
        rig.clock.advance(seconds(120));
    }

    let rig = rig.restart(async |_| {}).await;
    let desk = Desk::new(&rig).await;
    let page = desk.html(&link(&desk.html("overview").await, "See the rejections")).await;
    assert_says(&page, "Events were rejected at stripe");
    assert_says(&page, "Does Stripe show an event");

    rig.post("/webhooks/stripe", &rig.sign(b"under another secret"), body).await;
    rig.clock.advance(seconds(1));
    rig.deliver(&any_event()).await;
    rig.engine.watch_once().await.unwrap();
    let page = desk.html("rejections").await;
    assert!(page.contains("Over: an event was accepted") && !page.contains("Events were rejected"));
}
