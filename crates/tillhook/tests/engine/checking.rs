//! A check says what is wrong, and changes nothing.

use serde_json::json;
use tillhook::{
    ApiKey, Mode, Only, Settings, Takes, Target,
    check::{Level, check},
};
use tillhook_core::ledger::{Plan, Plans};
use tillhook_drill::fake::{self, FakeStripe, Script};
use tokio::net::TcpSocket;

use crate::{formats::thaw, harness::*};

const URL: &str = "https://shop.example/webhooks/stripe";

/// The findings that aren't fine, as `Level subject: text`.
pub async fn faults(settings: &Settings, database: &Database) -> Vec<String> {
    let findings = check(settings, &database.location).await.findings.into_iter().filter(|it| it.level > Level::Ok);
    findings.map(|it| format!("{:?} {}: {}", it.level, it.subject, it.text)).collect()
}

#[track_caller]
pub fn assert_has(faults: &[String], clue: &str) {
    assert!(faults.iter().any(|fault| fault.contains(clue)), "{clue:?} is not in {faults:#?}");
}

on_every_store! {
    async fn a_check_beside_a_server_finds_what_is_amiss_and_touches_nothing(backend) {
        let rig = Rig::new(backend).await;
        rig.deliver(&any_event()).await;
        rig.engine.pause("app").await.unwrap();
        let (before, mut settings) = (rig.database.dump().await, Settings::clone(&rig.engine.settings()));
        settings.sources[0].mode = Mode::Live;
        settings.destinations[1].name = "renamed".into();
        rig.shop.answer(|_| 308);

        let found = faults(&settings, &rig.database).await;
        assert_has(&found, "Failure database: this database has the source stripe in the other mode");
        assert_has(&found, "Warning destinations.app: is paused");
        assert_has(&found, "Warning destinations.shop: is owed deliveries");
        assert_has(&found, "redirects (HTTP 308)");
        assert_has(&found, "Warning alert_url");
        assert_eq!(rig.database.dump().await, before);
        let probe = rig.app.calls().pop().unwrap();
        assert!(probe.body.is_empty() && !probe.headers.contains_key("stripe-signature"));
    }

    async fn a_check_before_an_upgrade_passes_and_upgrades_nothing(backend) {
        let rig = Rig::new(Backend::Sqlite).await;
        let (database, _) = thaw(backend, 1).await;
        let before = database.dump().await;
        assert!(check(&rig.engine.settings(), &database.location).await.passed());
        assert_has(&faults(&rig.engine.settings(), &database).await, "Warning database: has format 1");
        assert_eq!(database.dump().await, before);
    }

    async fn a_check_before_the_first_start_makes_no_store(backend) {
        let (rig, database) = (Rig::new(Backend::Sqlite).await, Database::new(backend).await);
        let report = check(&rig.engine.settings(), &database.location).await;
        assert!(report.passed() && report.findings[0].text.contains("no tables yet"), "{report:#?}");
        assert!(report.event_types[0].types.contains("invoice.paid") && report.event_types[0].patterns.contains("*"));
        assert!(!std::path::Path::new(&database.location).exists() && database.dump().await.is_empty());
    }
}

#[tokio::test]
async fn an_app_that_is_away_and_a_stranger_s_database_fail_the_check() {
    let (rig, database) = (Rig::new(Backend::Sqlite).await, Database::new(Backend::Sqlite).await);
    database.execute("CREATE TABLE theirs (id)").await;
    // A port that is ours, and that nothing listens on.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut settings = Settings::clone(&rig.engine.settings());
    let Target::Http(endpoint) = &mut settings.destinations[0].target else { unreachable!() };
    endpoint.url = format!("http://{}/hook?token=hunter2", socket.local_addr().unwrap()).parse().unwrap();

    let found = faults(&settings, &database).await;
    assert_has(&found, "Failure database: this database holds tables that are not tillhook's");
    assert_has(&found, "gives no answer: Connection refused");
    assert!(!found.concat().contains("hunter2"));
}

async fn with_key() -> (FakeStripe, Rig) {
    let stripe = FakeStripe::start().await.unwrap();
    let rig = Rig::with(Backend::Sqlite, |settings| {
        settings.sources[0].api_key = Some(ApiKey::parse(fake::API_KEY).unwrap());
        settings.sources[0].api_base = stripe.url().parse().unwrap();
    });
    let rig = rig.await;
    (stripe, rig)
}

#[tokio::test]
async fn a_check_tries_each_permission_that_the_manual_asks_for() {
    let (stripe, rig) = with_key().await;
    let settings = rig.engine.settings();
    assert!(!faults(&settings, &rig.database).await.concat().contains("can't be read"));
    for list in ["entitlements/features", "radar/early_fraud_warnings", "prices", "products"] {
        stripe.script(Script::on(&format!("/v1/{list}")).error(403));
        assert_has(&faults(&settings, &rig.database).await, &format!("Failure sources.stripe: {list} can't be read"));
    }
}

#[tokio::test]
async fn the_thin_summary_of_entitlements_does_not_stand_for_the_snapshot() {
    const SUMMARY: &str = "entitlements.active_entitlement_summary.updated";
    let (stripe, rig) = with_key().await;
    let settings = rig.engine.settings();
    stripe.add_event_destination(URL, &[&format!("v1.{SUMMARY}"), "v1.invoice.paid"]);
    let found = faults(&settings, &rig.database).await;
    assert_has(&found, &format!("Failure sources.stripe: Stripe sends only the thin form of {SUMMARY}"));
    assert!(!found.concat().contains("invoice.paid"), "{found:#?}");

    stripe.add_webhook_endpoint(URL, &[SUMMARY]);
    assert!(!faults(&settings, &rig.database).await.concat().contains(SUMMARY));
}

#[tokio::test]
async fn a_check_names_the_facts_that_an_endpoint_rules_out() {
    let (stripe, rig) = with_key().await;
    let mut settings = Settings::clone(&rig.engine.settings());
    let ruled_out = async |settings: &Settings| {
        let found = faults(settings, &rig.database).await;
        found.iter().filter_map(|fault| Some(fault.split_once("rules out ")?.1.to_owned())).collect::<Vec<_>>()
    };
    let listed = check(&settings, &rig.database.location).await.event_types.remove(0).types;
    let left_out = ["invoice.upcoming", "invoice.payment_action_required", "customer.subscription.deleted"];
    assert!(left_out.iter().all(|kind| listed.contains(*kind)), "{listed:#?}");
    let mut enabled: Vec<_> = listed.iter().map(String::as_str).collect();
    // `invoice.payment_succeeded` stands in for the last.
    enabled.retain(|kind| !left_out.contains(kind) && *kind != "invoice.paid");
    stripe.add_webhook_endpoint(URL, &enabled);

    assert_has(&faults(&settings, &rig.database).await, "doesn't send invoice.upcoming, which rules out");
    assert_eq!(faults(&settings, &rig.database).await.concat().matches("invoice.upcoming").count(), 1);
    assert_has(&faults(&settings, &rig.database).await, "doesn't send invoice.paid; enable it");
    let all = [
        "subscription.action_required; enable it",
        "subscription.renewing; enable it",
        "user.changed, access.changed when a subscription ends; enable it",
    ];
    assert_eq!(ruled_out(&settings).await, all);
    settings.destinations[1].filter.takes = Takes::facts(["user.*", "order.*"]);
    assert_eq!(ruled_out(&settings).await, ["user.changed when a subscription ends; enable it"]);
    stripe.add_event_destination(URL, &["v1.customer.subscription.deleted"]);
    assert_eq!(ruled_out(&settings).await, [""; 0]);
    stripe.add_event_destination(URL, &["v1.invoice.upcoming"]);
    assert_eq!(ruled_out(&rig.engine.settings()).await, all[..1]);
}

#[tokio::test]
async fn a_check_warns_of_a_shared_account_until_the_app_says_what_is_its_own() {
    let (stripe, rig) = with_key().await;
    let mut settings = Settings::clone(&rig.engine.settings());
    let is_warned =
        async |settings: &Settings| faults(settings, &rig.database).await.concat().contains("may be shared");
    stripe.add_webhook_endpoint(URL, &["*"]);
    stripe.add_webhook_endpoint("https://books.example/payouts", &["payout.paid"]);
    assert!(!is_warned(&settings).await);
    stripe.add_webhook_endpoint("https://blog.example/webhooks/stripe", &["invoice.paid"]);
    assert_has(&faults(&settings, &rig.database).await, "https://blog.example/webhooks/stripe");
    assert!(is_warned(&settings).await);

    settings.rules.plans = Plans::new([Plan::new("free").for_everyone()]).unwrap();
    assert!(is_warned(&settings).await);
    settings.sources[0].only = Some(Only::default().metadata("app", "shop"));
    assert!(!is_warned(&settings).await);
}

#[tokio::test]
async fn a_check_tests_the_products_and_prices_that_the_settings_name() {
    let (stripe, rig) = with_key().await;
    for (name, recurring) in [("pro", json!({"interval": "month"})), ("life", json!(null))] {
        stripe.put(&json!({"id": format!("price_{name}"), "object": "price", "product": format!("prod_{name}"),
            "lookup_key": format!("{name} key"), "recurring": recurring, "unit_amount": 900}));
    }
    let mut settings = Settings::clone(&rig.engine.settings());
    let pro = || Plan::new("pro").prices(["price_pro", "pro key"]).products(["prod_pro"]);
    settings.rules.plans = Plans::new([pro()]).unwrap();
    settings.sources[0].only = Some(Only::default().product("prod_pro"));
    assert!(check(&settings, &rig.database.location).await.passed());

    let wrong = Plan::new("life").prices(["price_life", "price_typo", "../account"]).products(["prod_typo"]);
    settings.rules.plans = Plans::new([pro(), wrong]).unwrap();
    settings.sources[0].only = Some(Only::default().product("prod_pro").product("prod_typo"));
    let found = faults(&settings, &rig.database).await;
    assert_has(&found, "Failure sources.stripe: `only` names the product prod_typo");
    assert_has(&found, "Failure plans.life: names the price or lookup key price_typo");
    assert_has(&found, "Failure plans.life: names the price or lookup key ../account");
    assert_has(&found, "Failure plans.life: names the product prod_typo");
    assert_has(&found, "Failure plans.life: price_life grants nothing at the source stripe; add prod_life");
    assert_has(&found, "Warning plans.life: price_life is a one-off price");
    assert!(!found.concat().contains("plans.pro"), "{found:#?}");

    settings.rules.plans =
        Plans::new([Plan::new("a").prices(["price_pro"]), Plan::new("b").prices(["pro key"])]).unwrap();
    assert_has(&faults(&settings, &rig.database).await, "Failure plans.b: pro key is also in the plan a");

    settings.rules.plans = Plans::new([pro().for_everyone()]).unwrap();
    assert_has(&faults(&settings, &rig.database).await, "Failure plans.pro: price_pro costs money");
}

#[tokio::test]
async fn an_app_that_refuses_our_host_is_told_from_a_handler_that_wants_a_signature() {
    let rig = Rig::new(Backend::Sqlite).await;
    let handler = axum::Router::new().route("/hook", axum::routing::any(async || http::StatusCode::BAD_REQUEST));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, handler).await });
    rig.app.answer(|call| if call.headers["host"] == "shop.example" { 200 } else { 400 });
    let change = |settings: &mut Settings, change: &dyn Fn(&mut tillhook::Endpoint)| {
        let Target::Http(endpoint) = &mut settings.destinations[0].target else { unreachable!() };
        change(endpoint);
    };
    let name_the_host =
        |endpoint: &mut tillhook::Endpoint| _ = endpoint.headers.insert("host", "shop.example".parse().unwrap());
    let about_the_app = async |settings: &Settings| {
        let found = faults(settings, &rig.database).await;
        found.into_iter().filter(|fault| fault.contains("destinations.app")).collect::<Vec<_>>()
    };
    let mut settings = Settings::clone(&rig.engine.settings());
    assert_has(&about_the_app(&settings).await, "answers HTTP 400, whatever the path. The likely cause is the `Host`");
    change(&mut settings, &|endpoint| endpoint.url = format!("{url}-typo").parse().unwrap());
    assert_has(&about_the_app(&settings).await, "HTTP 404");
    change(&mut settings, &|endpoint| endpoint.url = url.parse().unwrap());
    assert_eq!(about_the_app(&settings).await, [""; 0]);

    rig.deliver(&any_event()).await;
    rig.pass(seconds(600)).await;
    tillhook::internal::Internals::watch_once(&rig.engine).await.unwrap();
    let alerts: Vec<_> = rig.engine.status().await.unwrap().alerts.into_iter().map(|alert| alert.text).collect();
    assert_has(&alerts, "The likely cause is the `Host`");

    rig.reconfigure(|settings| change(settings, &name_the_host)).await;
    rig.pass(seconds(600)).await;
    assert_eq!(rig.counts("app").await, [0, 1, 0, 0]);
    assert_eq!(about_the_app(&rig.engine.settings()).await, [""; 0]);
}
