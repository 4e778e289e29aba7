use std::collections::HashSet;

use serde_json::{Value, json};
use tillhook_drill::fake::{ACCOUNT_ID, API_KEY, FakeStripe, Script};
use tillhook_drill::sample::{Sample, Story};

const NOW: i64 = 1_800_000_000;
const DAY: i64 = 24 * 60 * 60;

struct Client {
    stripe: FakeStripe,
    http: reqwest::Client,
}

impl Client {
    async fn start() -> Self {
        let stripe = FakeStripe::start().await.unwrap();
        stripe.set_now(NOW);
        Self { stripe, http: crate::shop::http_client() }
    }

    fn request(&self, path: &str) -> reqwest::RequestBuilder {
        self.http.get(self.stripe.url() + path).bearer_auth(API_KEY).header("stripe-version", "2026-12-16.endive")
    }

    async fn status(&self, path: &str) -> u16 {
        self.request(path).send().await.unwrap().status().as_u16()
    }

    async fn get(&self, path: &str) -> Value {
        self.request(path).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    async fn ids(&self, path: &str) -> Vec<String> {
        self.get(path).await["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["id"].as_str().unwrap().into())
            .collect()
    }

    fn record(&self, story: &Story, name: &str, created: i64) -> Sample {
        let event = story.sample(name).unwrap().at(created);
        self.stripe.record(&event);
        event
    }
}

#[tokio::test]
async fn stripes_python_sdk_lists_pages_and_retrieves() {
    let client = Client::start().await;
    let stripe = &client.stripe;
    let story = Story::seeded(1).at(NOW);
    let mut events: Vec<_> =
        (0..12).map(|n| client.record(&story.again(), "invoice.paid", NOW - 100 + n / 3)).collect();
    events.push(client.record(&story, "checkout.session.completed", NOW));
    let mut subscription = story.sample("customer.subscription.created").unwrap();
    for n in 0..12 {
        let item = subscription.get("data.object.items.data.0").clone();
        subscription =
            subscription.with(&format!("items.data.{n}"), item).with(&format!("items.data.{n}.id"), format!("si_{n}"));
    }
    stripe.put(subscription.object());
    let entitlement = |n| json!({"id": format!("ent_{n}"), "object": "entitlements.active_entitlement", "lookup_key": format!("f{n}")});
    let summary = story.sample("entitlements.active_entitlement_summary.updated").unwrap();
    stripe.put(summary.with("entitlements.data", (0..12).map(entitlement).collect::<Value>()).object());
    stripe.add_subscribers(250);
    stripe.add_webhook_endpoint("https://shop.example.com/hook", &["*"]);
    stripe.add_event_destination("https://shop.example.com/thin", &["v1.invoice.paid"]);
    stripe.script(Script::on("/v1/account").error(429).should_retry(true));

    let python = std::env::var("TILLHOOK_TEST_PYTHON").expect("scripts/test sets TILLHOOK_TEST_PYTHON");
    let output = tokio::process::Command::new(python)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/read_fake.py"))
        .args([&stripe.url(), API_KEY, &story.session, &story.subscription, events[0].thin().id()])
        .env("no_proxy", "127.0.0.1")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let ids: Vec<_> = events.iter().map(Sample::id).collect();
    let expected = json!({
        "events": ids.iter().rev().collect::<Vec<_>>(),
        "forwards": ids[1..],
        "paid": 12,
        "thin_events": 12,
        "snapshot_event": ids[0],
        "sold": 2000,
        "by_intent": [story.session],
        "customers": 251,
        "embedded_items": [10, true],
        "items": 12,
        "account": ACCOUNT_ID,
        "endpoints": ["https://shop.example.com/hook"],
        "destinations": ["https://shop.example.com/thin"],
        "features": ["f0"],
        "entitled": 12,
        "complete": [story.session],
        "line_items": 1,
        "missing": "resource_missing",
    });
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
}

#[tokio::test]
async fn events_are_filtered_and_kept_for_thirty_days() {
    let client = Client::start().await;
    let story = Story::seeded(2);
    let gone = client.record(&story, "invoice.paid", NOW - 30 * DAY - 1);
    let oldest = client.record(&story, "invoice.paid", NOW - 30 * DAY);
    let newest = client.record(&story, "charge.dispute.created", NOW);

    assert_eq!(client.ids("/v1/events").await, [newest.id(), oldest.id()]);
    assert_eq!(client.ids("/v1/events?type=charge.*.created").await, [newest.id()]);
    assert_eq!(client.ids(&format!("/v1/events?created[gte]={NOW}")).await, [newest.id()]);
    assert_eq!(client.ids(&format!("/v1/events?created[lt]={NOW}")).await, [oldest.id()]);
    assert_eq!(client.ids("/v2/core/events?created[gt]=2027-01-01T00:00:00Z").await, [newest.thin().id()]);
    assert_eq!(client.ids(&format!("/v2/core/events?object_id={}", story.invoice)).await, [oldest.thin().id()]);
    assert_eq!(client.status(&format!("/v1/events/{}", gone.id())).await, 404);
    assert_eq!(client.status(&format!("/v2/core/events/{}", gone.thin().id())).await, 404);
}

#[tokio::test]
async fn what_stripe_refuses_is_refused() {
    let client = Client::start().await;
    let too_many_types = format!("/v1/events?{}", "types[]=a&".repeat(21));
    for path in [
        "/v1/events?limit=101",
        "/v1/events?starting_after=evt_unknown",
        "/v1/events?type=a&types[]=b",
        &too_many_types,
        "/v2/core/events?created[gte]=1800000000",
        "/v1/subscriptions?colour=red",
        "/v1/subscriptions?expand[]=customer",
        "/v1/subscription_items",
    ] {
        assert_eq!(client.status(path).await, 400, "{path}");
    }
    let bare = |path: &str| client.http.get(client.stripe.url() + path);
    for (request, status) in [
        (bare("/v1/account"), 401),
        (bare("/v1/account").bearer_auth("sk_test_other"), 401),
        (bare("/v1/account").basic_auth(API_KEY, None::<&str>), 200),
        (bare("/v1/account").bearer_auth(API_KEY).header("stripe-version", "basil"), 400),
        (bare("/v2/core/events").bearer_auth(API_KEY), 400),
        (client.request("/v1/account").header("stripe-account", "acct_unknown"), 403),
        (client.request("/v1/account").header("stripe-account", ACCOUNT_ID).header("stripe-context", ACCOUNT_ID), 400),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_object_has_its_latest_state_in_its_own_account() {
    let client = Client::start().await;
    let story = Story::seeded(3);
    client.record(&story, "customer.subscription.deleted", NOW);
    client.record(&story, "customer.subscription.updated", NOW - 1);
    client.stripe.record(&story.sample("customer.subscription.created").unwrap().set("account", "acct_seller"));

    let path = format!("/v1/subscriptions/{}", story.subscription);
    assert_eq!(client.get(&path).await["status"], "canceled");
    let connected = client.request(&path).header("stripe-context", "acct_seller").send().await.unwrap();
    assert_eq!(connected.json::<Value>().await.unwrap()["status"], "active");
    assert_eq!(client.ids("/v1/subscriptions").await, [""; 0]);
    assert_eq!(client.ids("/v1/subscriptions?status=all").await, [story.subscription.as_str()]);

    client.record(&story, "entitlements.active_entitlement_summary.updated", NOW);
    client.record(&story, "invoice.paid", NOW);
    assert_eq!(client.ids(&format!("/v1/entitlements/active_entitlements?customer={}", story.customer)).await.len(), 1);
    assert_eq!(client.ids(&format!("/v1/invoices/{}/lines", story.invoice)).await.len(), 1);
    assert_eq!(client.status(&format!("/v1/products/{}/features", story.product)).await, 200);
    client.stripe.remove(&story.subscription);
    assert_eq!(client.status(&path).await, 404);
}

#[tokio::test]
async fn scripts_and_the_rate_limit_change_replies() {
    let client = Client::start().await;
    client.stripe.script(Script::on("/v1/events").error(500).times(2));
    let mut statuses = Vec::new();
    for path in ["/v1/events", "/v1/account", "/v1/events", "/v1/events"] {
        statuses.push(client.status(path).await);
    }
    assert_eq!(statuses, [500, 200, 500, 200]);
    assert_eq!(client.stripe.requests().iter().map(|request| request.status).collect::<Vec<_>>(), statuses);

    client.stripe.limit_rate(1);
    client.stripe.set_now(NOW + 1);
    assert_eq!(client.status("/v1/account").await, 200);
    let limited = client.request("/v1/account").send().await.unwrap();
    assert_eq!(limited.status(), 429);
    assert_eq!(limited.headers()["stripe-rate-limited-reason"], "global-rate");
}

#[tokio::test]
async fn a_held_reply_shows_the_moment_of_its_request() {
    let client = Client::start().await;
    let story = Story::seeded(4);
    client.record(&story, "customer.subscription.created", NOW);
    let hold = client.stripe.hold("/v1/subscriptions/");
    let reply = tokio::spawn(client.request(&format!("/v1/subscriptions/{}", story.subscription)).send());
    hold.arrived().await;
    client.stripe.set_now(NOW + 5);
    client.record(&story, "customer.subscription.deleted", NOW + 5);
    assert_eq!(client.status("/v1/account").await, 200);
    assert!(!reply.is_finished());
    hold.release();

    let reply = reply.await.unwrap().unwrap();
    assert_eq!(reply.headers()["date"], "Fri, 15 Jan 2027 08:00:00 GMT");
    assert_eq!(reply.json::<Value>().await.unwrap()["status"], "active");
}

#[tokio::test]
async fn a_hundred_thousand_subscribers_page_from_anywhere() {
    let client = Client::start().await;
    client.stripe.add_subscribers(100_000);
    let mut seen = HashSet::new();
    for cursor in ["", "&starting_after=sub_bulk0000050000", "&starting_after=sub_bulk0000000100"] {
        let page = client.get(&format!("/v1/subscriptions?limit=100&expand[]=data.customer{cursor}")).await;
        assert_eq!(page["has_more"], !cursor.ends_with("0100"));
        for subscription in page["data"].as_array().unwrap() {
            let number = subscription["id"].as_str().unwrap().strip_prefix("sub_bulk").unwrap();
            assert_eq!(subscription["customer"]["metadata"]["userId"], format!("user_{number}"));
            seen.insert(number.to_owned());
        }
    }
    assert!(seen.len() == 300 && seen.contains("0000099999") && seen.contains("0000000000"));
    assert_eq!(client.ids("/v1/subscriptions?customer=cus_bulk0000000007").await, ["sub_bulk0000000007"]);
}

#[tokio::test]
async fn what_libraries_read_behind_a_payment_is_there() {
    let client = Client::start().await;
    let story = Story::seeded(9);
    for name in ["checkout.session.completed", "charge.succeeded", "customer.subscription.created"] {
        client.record(&story, name, NOW);
    }
    let expand = "expand[]=total_details.breakdown&expand[]=line_items.data.discounts&expand[]=customer.sources";
    let session = client.get(&format!("/v1/checkout/sessions/{}?{expand}", story.session)).await;
    assert_eq!(session["total_details"]["breakdown"]["taxes"], json!([]));

    let charge = client.get(&format!("/v1/charges/{}?expand[]=balance_transaction", story.charge)).await;
    assert_eq!(charge["balance_transaction"]["amount"], story.amount);
    assert_eq!(charge["balance_transaction"]["source"], story.charge);
    let method = client.get(&format!("/v1/payment_methods/{}", charge["payment_method"].as_str().unwrap())).await;
    assert_eq!(method["card"]["last4"], "4242");
    assert_eq!(method["customer"], story.customer);
    assert_eq!(client.get(&format!("/v1/subscription_items/{}", story.item)).await["subscription"], story.subscription);
    assert_eq!(client.get(&format!("/v1/plans/{}?expand[]=tiers", story.price)).await["object"], "plan");

    client.stripe.record(&story.again().sample("checkout.session.completed").unwrap().with("setup_intent", "seti_1"));
    assert_eq!(client.get("/v1/setup_intents/seti_1?expand[]=payment_method").await["payment_method"]["type"], "card");
}
