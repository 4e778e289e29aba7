//! Options, commands, reports, and the mistakes that must give one message.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use quick_xml::events::Event;
use tillhook_core::secret::{FactsSecret, SigningSecret};
use tillhook_core::signature::sign_fact;
use tillhook_drill::report::{Report, Verdict};
use tillhook_drill::{Drill, DrillError, Options, Probe};
use tokio::net::{TcpListener, TcpSocket};

use crate::shop::{Flaw, SECRET, Shop, http_client};

fn verdicts(report: &Report) -> Vec<(&str, Verdict)> {
    report.outcomes.iter().map(|outcome| (outcome.name, outcome.verdict.clone())).collect()
}

fn not_checked(reason: &str) -> Verdict {
    Verdict::NotChecked(reason.into())
}

fn says(shop: &Shop, text: &str) -> Option<Probe> {
    let mut url = shop.at("/says");
    url.query_pairs_mut().append_pair("text", text);
    Some(Probe::Url(url))
}

#[tokio::test]
async fn a_mistake_gives_one_message_and_no_failures() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed: url::Url =
        format!("http://user:hunter2@{}/?key=hunter2", socket.local_addr().unwrap()).parse().unwrap();

    type Mistake<'a> = &'a dyn Fn(&Shop, &mut Options);
    let cases: [(Mistake<'_>, &str); 13] = [
        (&|_, options| options.target = closed.clone(), "can't reach http://127.0.0.1"),
        (&|shop, options| options.target = shop.at("/nowhere"), "Check the path"),
        (&|shop, options| options.target = shop.at("/moved"), "308 (a redirect to /hook)"),
        (&|_, options| options.secret = SigningSecret::parse("whsec_wrong").unwrap(), "Check that --secret"),
        (&|_, options| options.probe = Some(Probe::Url(closed.clone())), "can't be reached"),
        (&|shop, options| options.probe = Some(Probe::Url(shop.at("/nowhere"))), "answered 404"),
        (&|shop, options| options.probe = says(shop, "<html>"), "must give a JSON object"),
        (&|shop, options| options.probe = says(shop, r#"{"count": 0}"#), "at least one of the fields"),
        (&|shop, options| options.probe = says(shop, r#"{"fulfilments": "many"}"#), "must be a number"),
        (&|shop, options| options.probe = says(shop, r#"{"fulfilments": 1}"#), "ids that were never sent"),
        (&|_, options| options.probe = Some(Probe::Command("echo no table >&2; exit 3".into())), "no table"),
        (&|_, options| options.setup = Some("echo Booting...".into()), "lines of path=value"),
        (&|_, options| options.setup = Some("echo livemode=true".into()), "always in test mode"),
    ];
    for (mistake, expected) in cases {
        let shop = Shop::open(Flaw::None).await;
        let mut options = shop.options(&[]);
        mistake(&shop, &mut options);
        let report = shop.drill(options).await;
        let message = report.error.as_ref().expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
        assert!(report.outcomes.is_empty() && !report.is_success());
        assert!(!report.json().to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn verifying_compact_json_is_told_from_a_wrong_secret() {
    let shop = Shop::open(Flaw::VerifiesCompactJson).await;
    let error = shop.drill(shop.options(&[])).await.error.unwrap();
    assert!(error.to_string().contains("parsed and written again"), "{error}");
}

#[tokio::test]
async fn an_endpoint_that_goes_away_stops_the_drill() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    // Keeps the port ours once the listener has gone.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.set_reuseport(true).unwrap();
    reserved.bind(address).unwrap();
    let routes = axum::Router::new().fallback(async |_: String| StatusCode::OK);
    let server = tokio::spawn(axum::serve(socket.listen(64).unwrap(), routes).into_future());

    let mut options = Options::new(format!("http://{address}").parse().unwrap(), SigningSecret::parse(SECRET).unwrap());
    options.only = vec!["purchase".into(), "duplicate".into()];
    let report = Drill::new(options).await.unwrap().run(|_| server.abort()).await;
    assert!(matches!(report.error, Some(DrillError::Gone { scenario: "duplicate", .. })), "{}", report.terminal());
    assert_eq!(report.outcomes.len(), 1);
}

#[tokio::test]
async fn what_could_not_be_seen_is_not_checked_and_fails_nothing() {
    let shop = Shop::open(Flaw::NoMemory).await;
    let mut options = Options::new(shop.at("/hook"), SigningSecret::parse(SECRET).unwrap());
    options.only = ["duplicate", "outage", "forged", "secret-roll", "thin-only"].map(Into::into).into();
    let report = shop.drill(options).await;
    let expected = [
        ("duplicate", not_checked("needs a probe")),
        ("outage", not_checked("needs --break and --mend")),
        ("forged", Verdict::Passed),
        ("secret-roll", not_checked("needs --old-secret")),
        ("thin-only", not_checked("needs --stripe-api and --also thin")),
    ];
    assert_eq!(verdicts(&report), expected);
    assert!(report.is_success() && !report.is_complete_success());
    assert!(report.terminal().contains("Only 1 of 5 could be checked"), "{}", report.terminal());

    let mut options = shop.options(&["late-update"]);
    options.probe = says(&shop, "\u{feff}{\"fulfillments\": \"0\"}\r\n");
    assert_eq!(
        verdicts(&shop.drill(options).await),
        [("late-update", not_checked("needs subscription_status from the probe"))]
    );
}

#[tokio::test]
async fn a_plain_case_that_fails_is_the_only_failure() {
    let shop = Shop::open(Flaw::IgnoresPurchases).await;
    let report = shop.drill(shop.options(&["duplicate", "late-update", "saved-card"])).await;
    let expected = [
        ("purchase", Verdict::Failed("the order was never fulfilled.".into())),
        ("duplicate", not_checked("needs purchase to pass")),
        ("late-update", Verdict::Passed),
        ("saved-card", not_checked("needs purchase to pass")),
    ];
    assert_eq!(verdicts(&report), expected);
}

#[tokio::test]
async fn an_effect_must_stay_right() {
    let shop = Shop::open(Flaw::None).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut options = shop.options(&["duplicate"]);
    options.probe = Some(Probe::Url(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap()));
    options.skip = vec!["purchase".into()];
    options.settle = Duration::from_secs(120);
    // The greeting asks three times. Then the answer is right twice, before a second fulfilment turns up.
    let asked = Arc::new(AtomicU32::new(0));
    let probe = async move || {
        let fulfilments = [0, 0, 0, 1, 1, 2][asked.fetch_add(1, Ordering::Relaxed) as usize];
        format!(r#"{{"fulfilments": {fulfilments}}}"#)
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(probe)).into_future());
    assert_eq!(
        verdicts(&shop.drill(options).await),
        [("duplicate", Verdict::Failed("the order was fulfilled twice.".into()))]
    );
}

#[tokio::test]
async fn the_database_is_mended_when_breaking_it_fails_and_a_break_that_does_nothing_proves_nothing() {
    let shop = Shop::open(Flaw::None).await;
    let mut options = shop.options(&["outage"]);
    options.outage.as_mut().unwrap().break_command += "; false";
    let report = shop.drill(options).await;
    assert!(matches!(report.error, Some(DrillError::Command { option: "--break", .. })));
    assert!(!shop.outage_marker().exists());

    let mut options = shop.options(&["outage"]);
    let outage = options.outage.as_mut().unwrap();
    outage.break_command = "true".into();
    outage.mend_command = "true".into();
    let expected = not_checked("--break did not stop the event from taking effect");
    assert_eq!(verdicts(&shop.drill(options).await), [("outage", expected)]);
}

#[tokio::test]
async fn the_apps_own_values_reach_events_and_commands_as_text() {
    let shop = Shop::open(Flaw::None).await;
    let folder = shop.folder.path().display();
    let note = format!("$(touch {folder}/ran); 'x'");
    let mut options = shop.options(&["signup", "free-order"]);
    options.set = ["price=price_mine", "subscription.metadata.userId=7", &format!("metadata.note={note}")]
        .map(|text| text.parse().unwrap())
        .into();
    options.setup = Some(
        r#"printf 'session.metadata.orderId=%s-%s\r\n\r\ncustomer = cus_mine\r\n' "$DRILL_SCENARIO" "$DRILL_AMOUNT""#
            .into(),
    );
    options.probe = Some(Probe::Command(format!(
        r#"echo "$DRILL_SESSION_METADATA_ORDERID $DRILL_CUSTOMER $DRILL_METADATA_NOTE" >> '{folder}/asked'; echo '{{"fulfilments": 0}}'"#
    )));
    options.skip = vec!["purchase".into()];
    assert_eq!(shop.drill(options).await.error, None);

    let asked = std::fs::read_to_string(shop.folder.path().join("asked")).unwrap();
    assert!(asked.contains(&format!("free-order-0 cus_mine {note}\n")), "{asked}");
    assert!(!shop.folder.path().join("ran").exists());
    let events = shop.events.lock().unwrap();
    let last = |name: &str| &events.iter().rfind(|event| event["type"] == name).unwrap()["data"]["object"];
    assert!(events.iter().all(|event| event["data"]["object"]["customer"] == "cus_mine"));
    assert_eq!(
        last("checkout.session.completed")["metadata"],
        serde_json::json!({"orderId": "free-order-0", "note": note})
    );
    assert_eq!(last("customer.subscription.updated")["items"]["data"][0]["price"]["id"], "price_mine");
    assert_eq!(last("invoice.paid")["parent"]["subscription_details"]["metadata"]["userId"], "7");
}

#[tokio::test]
async fn setup_may_print_json() {
    let shop = Shop::open(Flaw::None).await;
    let mut options = shop.options(&["purchase"]);
    options.setup = Some(r#"echo '{"client_reference_id": 42, "metadata": {"orderId": 43}}'"#.into());
    assert!(shop.drill(options).await.is_success());
    let session = shop.events.lock().unwrap()[0]["data"]["object"].clone();
    assert_eq!((&session["client_reference_id"], &session["metadata"]["orderId"]), (&"42".into(), &"43".into()));
}

#[tokio::test]
async fn a_seed_repeats_its_events_unless_the_endpoint_has_had_them() {
    let sent = async |shop: &Shop, seed| {
        let mut options = shop.options(&["delayed-payment"]);
        options.seed = seed;
        let report = shop.drill(options).await;
        assert_eq!(report.outcomes[0].verdict, Verdict::Passed, "{}", report.terminal());
        shop.events.lock().unwrap().drain(..).map(|event| event["id"].to_string()).collect::<HashSet<_>>()
    };
    let shop = Shop::open(Flaw::None).await;
    let other = Shop::open(Flaw::None).await;
    let first = sent(&shop, 5).await;
    assert_eq!(first, sent(&other, 5).await);
    assert!(first.is_disjoint(&sent(&shop, 6).await));
    assert!(first.is_disjoint(&sent(&shop, 5).await));
}

#[tokio::test]
async fn wrong_options_are_refused_before_anything_is_sent() {
    let shop = Shop::open(Flaw::None).await;
    let cases: [(&[&str], &str, &str); 8] = [
        (&["duplicat"], "metadata.a=b", "the nearest is duplicate"),
        (&[], "livemode=true", "always in test mode"),
        (&[], "session.livemode=true", "always in test mode"),
        (&[], "data.object.livemode=true", "always in test mode"),
        (&[], "session=cs_1", "print it from --setup"),
        (&[], "session.client_refrence_id=42", "no object"),
        (&[], "orderId=42", "under metadata"),
        (&[], "amount_total=ten", "takes a number"),
    ];
    for (only, set, expected) in cases {
        let mut options = shop.options(only);
        options.set = vec![set.parse().unwrap()];
        let error = Drill::new(options).await.unwrap_err();
        assert!(matches!(&error, DrillError::Usage(message) if message.contains(expected)), "{error}");
    }
}

/// `check` contacts nothing, so these addresses are only ever parsed.
#[test]
fn another_machine_needs_permission() {
    let options = |url: &str| Options::new(url.parse().unwrap(), SigningSecret::parse(SECRET).unwrap());
    for local in ["http://127.0.0.1:1", "http://LOCALHOST", "https://[::1]/hook", "http://0.0.0.0:1"] {
        assert_eq!(options(local).check(), Ok(()), "{local}");
    }
    for remote in
        ["https://shop.invalid", "http://192.0.2.1", "http://localhost.invalid", "http://localhost@shop.invalid"]
    {
        let mut options = options(remote);
        assert!(options.check().unwrap_err().to_string().contains("--allow-remote"), "{remote}");
        options.allow_remote = true;
        assert_eq!(options.check(), Ok(()));
    }
    let mut options = options("http://127.0.0.1:1");
    options.probe = Some(Probe::Url("http://shop.invalid".parse().unwrap()));
    assert!(options.check().is_err());
}

#[tokio::test]
async fn every_report_tells_what_was_sent_what_came_back_and_the_fix() {
    let shop = Shop::open(Flaw::LastV1Only).await;
    let mut options = shop.options(&["duplicate", "signed-bytes", "outage"]);
    options.outage = None;
    let report = shop.drill(options).await;

    let terminal = report.terminal();
    for expected in ["1 of 3 rounds failed", "A T+0  checkout.session.completed (paid, two v1", "Verify the raw body"] {
        assert!(terminal.contains(expected), "{terminal}");
    }
    assert!(!terminal.contains("\u{1b}[2J"), "the endpoint's reply must not steer the terminal");

    let json = report.json();
    assert_eq!((&json["passed"], &json["failed"], &json["not_checked"]), (&1.into(), &1.into(), &1.into()));
    assert_eq!(json["scenarios"][1]["status"], "failed");
    assert_eq!(json["scenarios"][1]["exchanges"][0]["status"], 401);

    let junit = report.junit();
    let mut reader = quick_xml::Reader::from_str(&junit);
    let mut elements = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(element) | Event::Empty(element) => elements.push(element.name().into_inner().to_owned()),
            Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(elements[4..], ["testcase", "testcase", "failure", "testcase", "skipped"]);
    assert!(junit.contains("401 (bad &lt;signature&gt; [2J &amp; more)"), "{junit}");
}

#[tokio::test]
async fn what_the_fake_api_cannot_answer_is_not_held_against_the_endpoint() {
    let shop = Shop::open(Flaw::ReadsWhatTheFakeLacks).await;
    let report = shop.drill(shop.options(&["guest", "late-update"])).await;
    let [purchase, late_update, guest] = verdicts(&report).try_into().unwrap();
    for (name, verdict) in [purchase, guest] {
        let Verdict::NotChecked(reason) = verdict else { panic!("{name}: {}", report.terminal()) };
        assert!(reason.starts_with("the fake API can't answer GET /v1/issuing/cards/cs_test"), "{reason}");
    }
    assert_eq!(late_update.1, Verdict::Passed);
}

#[tokio::test]
async fn the_fake_api_lists_a_rounds_subscription_to_its_customer_but_not_to_an_import() {
    let shop = Shop::open(Flaw::None).await;
    let drill = Drill::new(shop.options(&["signup"])).await.unwrap();
    drill.run(|_| {}).await;
    let count = async |filter: &str| {
        let url = format!("{}/v1/subscriptions?status=all{filter}", drill.stripe_api().unwrap());
        let reply = http_client().get(url).bearer_auth("rk_test_shop").send().await.unwrap();
        reply.json::<serde_json::Value>().await.unwrap()["data"].as_array().unwrap().len()
    };
    let events = shop.events.lock().unwrap().clone();
    let created = events.iter().rfind(|event| event["type"] == "customer.subscription.created").unwrap();
    let customer = created["data"]["object"]["customer"].as_str().unwrap();
    assert_eq!((count(&format!("&customer={customer}")).await, count("").await), (1, 0));
}

#[tokio::test]
async fn an_endpoint_that_never_reads_is_not_blamed_for_a_busy_api() {
    let shop = Shop::open(Flaw::TiesGoToLastArrival).await;
    let report = shop.drill(shop.options(&["stripe-busy"])).await;
    assert_eq!(verdicts(&report), [("stripe-busy", not_checked("the endpoint did not read the subscription"))]);
}

#[tokio::test]
async fn a_rate_limit_slows_the_drill_down_and_decides_nothing() {
    let shop = Shop::open(Flaw::LimitsItsRate).await;
    // The greeting and the signup take six requests. The next six are refused, which is more than the drill's retries.
    let report = shop.drill(shop.options(&["child-first"])).await;
    assert!(report.is_complete_success() && report.was_rate_limited, "{}", report.terminal());
    assert!(report.terminal().contains("exempt this route"));

    let shop = Shop::open(Flaw::LimitsForgeriesForGood).await;
    let report = shop.drill(shop.options(&["forged"])).await;
    assert_eq!(verdicts(&report), [("forged", not_checked("the endpoint's rate limit did not lift"))]);
}

#[tokio::test]
async fn a_handler_of_facts_is_told_from_a_wrong_secret() {
    let secret = FactsSecret::from_random([7; 32]);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut options = Options::new(url.parse().unwrap(), SigningSecret::parse(SECRET).unwrap());
    options.facts_secrets = vec![secret.clone()];
    let handler = async move |headers: HeaderMap, body: String| {
        let header = |name| headers.get(name).map_or("0", |value| value.to_str().unwrap());
        let right =
            sign_fact(header("webhook-id"), body.as_bytes(), &secret, header("webhook-timestamp").parse().unwrap());
        if header("webhook-signature") == right { StatusCode::NO_CONTENT } else { StatusCode::BAD_REQUEST }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
    let error = Drill::new(options).await.unwrap().run(|_| {}).await.error.unwrap().to_string();
    assert!(error.contains("It takes tillhook's facts") && !error.contains("--secret"), "{error}");
}

#[tokio::test]
async fn a_change_of_seats_is_shown_by_its_quantity() {
    let shop = Shop::open(Flaw::None).await;
    let report = shop.drill(shop.options(&["same-second-seats"])).await;
    let details: Vec<_> = report.outcomes[0].exchanges[1..].iter().map(|exchange| exchange.detail.as_str()).collect();
    assert_eq!(details, ["quantity 4", "quantity 3", "quantity 2", "quantity 1"]);
}
