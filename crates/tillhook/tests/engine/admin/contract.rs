//! What holds for every route: tokens, errors, and the description.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tillhook_drill::sample::Story;

use super::{Api, PURCHASE, READ_TOKEN, SIGNUP, TOKEN, schema};
use crate::harness::Backend;

/// Each route, as in `GET /v1/orders/{id}`. The router is made from the same list as the document.
fn routes(api: &Api) -> Vec<String> {
    let paths = api.document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    routes.collect()
}

#[tokio::test]
async fn every_route_needs_a_token_and_the_read_token_opens_only_look_ups() {
    let api = Api::new(Backend::Sqlite).await;
    let mut for_readers = BTreeSet::new();
    for route in routes(&api) {
        let line = route.replace("{id}", "1").replace("{name}", "app").replace(['{', '}'], "");
        let wrong = [
            "Bearer".to_owned(),
            "Bearer  ".to_owned(),
            format!("Bearer {}", &TOKEN[1..]),
            format!("Bearer {TOKEN}x"),
            format!("Basic {TOKEN}"),
            TOKEN.to_owned(),
        ];
        let with_header = wrong.iter().map(|header| api.request(&line).header("authorization", header));
        for request in with_header.chain([api.request(&line), api.request(&line).query(&[("token", TOKEN)])]) {
            assert_eq!(api.send_request(request).await.0, 401, "{line}");
        }
        let head = api.request(&line.replace("GET", "HEAD")).send().await.unwrap();
        assert_eq!(
            (head.status().as_u16(), head.headers()["www-authenticate"].as_bytes()),
            (401, &b"Bearer"[..]),
            "{line}"
        );

        let (method, path) = route.split_once(' ').unwrap();
        let is_open = api.send_request(api.request(&line).bearer_auth(READ_TOKEN)).await.0 != 403;
        assert_eq!(
            api.document["paths"][path][method.to_lowercase()]["security"].to_string().contains("read_token"),
            is_open
        );
        for_readers.extend(is_open.then_some(route));
    }
    let look_ups = ["access", "allowances", "disputes", "invoices", "orders", "refunds", "subscriptions"];
    assert_eq!(for_readers, look_ups.map(|kind| format!("GET /v1/{kind}/{{id}}")).into());
    assert_eq!(api.get("/v1/status").await["destinations"][0]["state"], "healthy", "nothing was paused");
    let tidy = api.request("GET /v1/status").header("authorization", format!("bearer  {TOKEN}")).send().await.unwrap();
    assert_eq!((tidy.status().as_u16(), tidy.headers()["cache-control"].as_bytes()), (200, &b"no-store"[..]));
}

#[tokio::test]
async fn the_document_is_whole_and_the_manual_has_each_route() {
    fn check_references(document: &Value, part: &Value) {
        part["$ref"].as_str().map(|reference| schema::resolve(document, reference));
        let inner =
            part.as_object().into_iter().flat_map(|it| it.values()).chain(part.as_array().into_iter().flatten());
        inner.for_each(|part| check_references(document, part));
    }
    let api = Api::new(Backend::Sqlite).await;
    check_references(&api.document, &api.document);
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/api.md")).unwrap();
    let named =
        manual.split('`').filter(|code| ["GET /", "POST /", "PUT /", "DELETE /"].iter().any(|it| code.starts_with(it)));
    let named: BTreeSet<_> = named.filter(|code| !code.contains('?')).map(str::to_owned).collect();
    assert_eq!(named, routes(&api).into_iter().collect());
}

#[tokio::test]
async fn a_bad_request_gets_a_problem_that_names_the_cause() {
    let api = Api::new(Backend::Sqlite).await;
    for (line, code, words) in [
        ("GET /v1/nothing", 404, "/openapi.json"),
        ("DELETE /v1/status", 405, "Allow"),
        ("GET /v1/deliveries/retry", 405, "Allow"),
        ("GET /v1/deliveries/x", 404, "id"),
        ("GET /v1/events/%ff", 404, "id"),
        ("GET /v1/events/a%00b", 404, "no such event"),
        ("POST /v1/deliveries/9/retry", 404, "no delivery 9"),
        ("GET /v1/events?typ=a", 400, "it takes id, type"),
        ("GET /v1/orders?due=true", 400, "\"due\" is not a parameter"),
        ("GET /v1/events?limit=-1", 400, "limit"),
        ("GET /v1/events?cursor=7", 400, "`next`"),
        ("GET /v1/events?since=today", 400, "since"),
        ("GET /v1/events?type=a&type=b", 400, "duplicate"),
        (&format!("GET /v1/events?type={}", "*".repeat(3000)), 400, "longer"),
        ("GET /v1/deliveries?state=gone", 400, "`dead`"),
        ("GET /v1/search?q=+", 400, "`q`"),
        ("GET /v1/orders/cs_1?wait=soon", 400, "5s"),
        ("GET /v1/orders/cs_1?wait=-1s", 400, "5s"),
        ("GET /v1/orders/cs_1?wait=31s", 400, "30s"),
        ("POST /v1/deliveries/retry?destination=", 400, "empty"),
        ("POST /v1/deliveries/retry?destination=ap", 404, "choose app or shop"),
        ("POST /v1/deliveries/retry?state=done", 400, "replay"),
        ("POST /v1/deliveries/dismiss?state=skipped", 400, "dead and waiting"),
    ] {
        api.refuses(line, code, words).await;
    }
    assert_eq!(api.request("DELETE /v1/status").send().await.unwrap().headers()["allow"], "GET,HEAD");
    for body in ["[]", "destination=app", r#"{"destinaton": "app"}"#, r#"{"type": ["a"]}"#, &" ".repeat(17_000)] {
        let request = api.request("POST /v1/deliveries/retry").bearer_auth(TOKEN).body(body.to_owned());
        assert_eq!(api.send_request(request).await.0, 400, "{body:.20}");
    }
    api.database.sabotage().await;
    api.refuses("GET /v1/events", 503, "database").await;
}

on_every_store! {
    async fn every_read_gives_what_the_document_says_and_takes_each_parameter(backend) {
        let api = Api::new(backend).await;
        let story = Story::fresh();
        let signup = story.again().signup();
        let plan = tillhook::Plan::new("pro").products([&signup.product]).credits(1000);
        api.reconfigure(|settings| settings.rules.plans = tillhook::Plans::new([plan]).unwrap()).await;
        let events = api.tell(&story, &[PURCHASE, &["refund.created", "charge.dispute.created"]].concat()).await;
        api.tell(&signup, SIGNUP).await;
        api.post("/webhooks/stripe", "t=1,v1=00", b"{}".to_vec()).await;
        let fact = api.all("/v1/facts", "id").await.remove(0);
        let allowance = api.all("/v1/allowances", "id").await.remove(0);
        let ids = json!({
            "allowances": allowance,
            "orders": story.session, "access": story.customer, "subscriptions": signup.subscription, "invoices": signup.invoice,
            "refunds": story.refund, "disputes": story.dispute, "events": events[0], "facts": fact, "deliveries": "1",
        });
        let needs_a_job = |path: &&str| ["/v1/sync", "/v1/import", "/v1/audit/progress"].contains(path);
        api.refuses("GET /v1/audit/progress", 404, "running audit").await;
        for path in routes(&api).iter().filter_map(|route| route.strip_prefix("GET ")).filter(|path| !needs_a_job(path)) {
            let id = ids[path.split('/').nth(2).unwrap_or_default()].as_str().unwrap_or_default();
            let url = path.replace("{id}", id).replace("search", &format!("search?q={}", story.customer));
            let reply = api.get(&url).await;
            assert!(reply["data"] != json!([]) || ["/v1/tail", "/v1/grants"].contains(&path), "{path} shows nothing");

            // All at once, and each alone: they make different statements.
            let parameters = api.document["paths"][path]["get"]["parameters"].as_array().unwrap();
            let pairs = parameters.iter().filter(|it| it["in"] == "query" && it["required"] != true).map(example);
            let pairs: Vec<_> = pairs.collect();
            for query in pairs.chunks(1).chain([&pairs[..]]) {
                let (code, body) = api.send_request(api.request(&format!("GET {url}")).bearer_auth(TOKEN).query(query)).await;
                assert_eq!(code, 200, "{url} with {query:?}: {body}");
            }
        }
    }
}

fn example(parameter: &Value) -> (&str, &str) {
    let name = parameter["name"].as_str().unwrap();
    let schema = parameter["schema"].to_string();
    let by_name = [("source", "stripe"), ("account", "self"), ("cursor", "9_0"), ("state", "dead"), ("wait", "1ms")];
    let by_type = [("boolean", "true"), ("integer", "1"), ("date-time", "2027-01-02T10:00:00Z")];
    let value = by_name.iter().find(|(it, _)| *it == name).or(by_type.iter().find(|(it, _)| schema.contains(it)));
    (name, value.map_or("' ?1 $2 % \\ \0", |(_, value)| value))
}
