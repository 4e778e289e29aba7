//! Who gets in.

use axum::Router;
use futures_util::future::join_all;
use reqwest::Method;
use tillhook::{
    Mode,
    admin::{self, Tokens},
};

use super::{Desk, METRICS_TOKEN, READ_TOKEN, TOKEN, assert_says, header, router, send};
use crate::harness::{Backend, Rig, seconds};

/// Every path and method that the router has, apart from the API's. Only its `Debug` lists them.
async fn routes(rig: &Rig, desk: &Desk) -> Vec<(Method, String)> {
    let described = format!("{:?}", router(rig));
    let is_api = |path: &str| path.starts_with("/v1/") || ["/metrics", "/openapi.json"].contains(&path);
    let paths =
        described.split('"').filter(|text| text.starts_with('/') && !is_api(text) && !text.contains("__private__"));
    let cookie = desk.sign_in().await;
    let mut routes = Vec::new();
    for path in paths.collect::<std::collections::BTreeSet<_>>() {
        let refusal = send(desk.request(Method::OPTIONS, path).header("cookie", &cookie)).await;
        let allowed = header(&refusal, "allow");
        assert!(!allowed.is_empty(), "{path}");
        routes.extend(allowed.split(',').map(|method| (method.parse().unwrap(), path.to_owned())));
    }
    assert!(routes.contains(&(Method::POST, "/pause".into())) && routes.contains(&(Method::GET, "/search".into())));
    routes
}

#[tokio::test]
async fn every_page_and_action_refuses_someone_not_signed_in() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let expired = desk.sign_in().await;
    rig.clock.advance(seconds(12 * 3600));
    let (name, value) = expired.split_once('=').unwrap();
    let prolonged = format!("{name}=9{value}");
    let stranger = Desk::serving(admin::router(&rig.engine, Tokens::new("another-servers-token", None))).await;
    let strangers = header(&stranger.try_token("another-servers-token").await, "set-cookie");
    let strangers = format!("{name}={}", strangers.split([';', '=']).nth(1).unwrap());

    let is_public = |path: &str| path == "/sign-in" || path.starts_with("/assets/");
    for (method, path) in routes(&rig, &desk).await.into_iter().filter(|(_, path)| !is_public(path)) {
        let request = || desk.request(method.clone(), &format!("{path}?destination=app")).header("origin", &desk.url);
        for cookie in ["", &expired, &prolonged, &strangers, &format!("{name}={TOKEN}")] {
            let response = send(request().header("cookie", cookie)).await;
            assert!(header(&response, "location").starts_with("sign-in?"), "{method} {path} with {cookie}");
            assert_eq!(response.text().await.unwrap(), "");
        }
        assert_eq!(send(request().bearer_auth(READ_TOKEN)).await.status(), 403, "{method} {path}");
        assert_eq!(send(request().bearer_auth(METRICS_TOKEN)).await.status(), 403, "{method} {path}");
        assert_eq!(send(request().bearer_auth("wrong")).await.status(), 401, "{method} {path}");
    }
    assert!(desk.text("overview").await.contains("apphealthy"), "nothing was paused");
    let by_read_token = desk.try_token(READ_TOKEN).await;
    assert_eq!((by_read_token.status().as_u16(), header(&by_read_token, "set-cookie")), (403, String::new()));
    let api = send(desk.request(Method::GET, "v1/status").header("cookie", desk.sign_in().await)).await;
    assert_eq!(api.status(), 401, "a cookie doesn't open the API, which checks no origin");
}

#[tokio::test]
async fn every_action_refuses_another_origin() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let cookie = desk.sign_in().await;
    let longer = format!("{}.example.com", desk.url);
    let cases: [&[_]; 6] = [
        &[],
        &[("origin", "null")],
        &[("origin", "https://example.com")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", longer.as_str())],
        &[("origin", desk.url.as_str()), ("sec-fetch-site", "same-site")],
    ];
    for (method, path) in routes(&rig, &desk).await.into_iter().filter(|(method, _)| !method.is_safe()) {
        for headers in cases {
            let request = desk.request(method.clone(), &format!("{path}?destination=app")).header("cookie", &cookie);
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let response = send(request.body(format!("token={TOKEN}"))).await;
            assert_eq!(
                (response.status().as_u16(), header(&response, "set-cookie")),
                (403, String::new()),
                "{path} {headers:?}"
            );
        }
    }
    assert!(desk.text("overview").await.contains("apphealthy"), "nothing was paused");
}

#[tokio::test]
async fn every_response_has_a_strict_policy() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    for (method, path) in routes(&rig, &desk).await {
        let response = send(desk.request(method, &path).bearer_auth(TOKEN)).await;
        let policy = header(&response, "content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{path}");
        assert_eq!(header(&response, "cache-control"), "no-store");
    }
}

#[tokio::test]
async fn a_session_holds_on_every_instance_and_not_the_token_on_postgres() {
    let rig = Rig::new(Backend::Postgres).await;
    let other = rig.beside(|_| {}).await;
    let desk = Desk::new(&rig).await;
    let other_desk = Desk::new(&other).await;
    let set = header(&desk.try_token(&format!("+{TOKEN}%0A")).await, "set-cookie");
    assert!(set.ends_with("; HttpOnly; SameSite=Lax") && !set.contains(TOKEN), "{set}");
    let cookies = [b"other=\xff; ", set.split(';').next().unwrap().as_bytes()].concat();
    assert_eq!(send(other_desk.request(Method::GET, "").header("cookie", cookies)).await.status(), 200);
}

#[tokio::test]
async fn behind_a_tls_proxy_the_cookie_is_secure() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    for (name, value) in
        [("host", "hooks.example.com"), ("x-forwarded-host", "hooks.example.com"), ("sec-fetch-site", "same-origin")]
    {
        let request = desk.request(Method::POST, "sign-in").header("origin", "https://hooks.example.com");
        let response = send(request.header(name, value).body(format!("token={TOKEN}"))).await;
        assert!(header(&response, "set-cookie").ends_with("; Secure"), "with {name}");
        assert_eq!(header(&response, "location"), "overview");
    }
}

#[tokio::test]
async fn signing_in_leads_back_to_the_page_and_never_elsewhere() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let asked = header(&send(desk.request(Method::GET, "search?q=a%40b")).await, "location");
    let leads_to = async |page: &str| header(&send(desk.post(page).body(format!("token={TOKEN}"))).await, "location");
    assert_eq!(leads_to(&asked).await, "search?q=a%40b");
    for back in
        ["//example.com", "https://example.com", "%5C%5Cexample.com", "javascript:x", "search?%0D%0Ax", "..%2Fx"]
    {
        assert_eq!(leads_to(&format!("sign-in?back={back}")).await, "overview");
    }
}

#[tokio::test]
async fn a_link_signs_in_only_in_test_mode_and_always_drops_its_token() {
    for (mode, token, signs_in) in
        [(Mode::Test, TOKEN, true), (Mode::Test, READ_TOKEN, false), (Mode::Live, TOKEN, false)]
    {
        let rig = Rig::with(Backend::Sqlite, |settings| settings.sources[0].mode = mode).await;
        let desk = Desk::new(&rig).await;
        let response = send(desk.request(Method::GET, "").query(&[("token", token)])).await;
        assert_eq!(header(&response, "location"), "overview");
        assert_eq!(!header(&response, "set-cookie").is_empty(), signs_in);
    }
}

#[tokio::test]
async fn guesses_are_throttled_and_lock_nobody_out() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let cookie = desk.sign_in().await;
    let guess = async |number: u32| {
        let token = format!("guess-{number}");
        let by_api = desk.request(Method::GET, "v1/status").bearer_auth(&token);
        (if number.is_multiple_of(2) { desk.try_token(&token).await } else { send(by_api).await }).status().as_u16()
    };
    let mut answers = join_all((0..30).map(guess)).await;
    answers.sort_unstable();
    assert_eq!(answers, [[401; 10], [429; 10], [429; 10]].concat());

    assert_eq!(send(desk.request(Method::GET, "overview").header("cookie", cookie)).await.status(), 200);
    assert_eq!(send(desk.request(Method::GET, "v1/access/nobody").bearer_auth(READ_TOKEN)).await.status(), 404);
    assert_eq!(desk.try_token(TOKEN).await.status(), 303);
}

#[tokio::test]
async fn it_can_be_nested_in_an_app() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::serving(Router::new().nest("/ops/billing", router(&rig))).await;
    let mut address: url::Url = format!("{}/ops/billing", desk.url).parse().unwrap();
    for _ in 0..2 {
        address = address.join(&header(&send(desk.client.get(address.clone())).await, "location")).unwrap();
    }
    assert_eq!(address.path(), "/ops/billing/sign-in");
    assert_eq!(send(desk.client.get(address.join("assets/style.css").unwrap())).await.status(), 200);
}

on_every_store! {
    async fn signing_out_ends_that_session_everywhere_and_no_other(backend) {
        let rig = Rig::new(backend).await;
        let other = if backend == Backend::Sqlite { None } else { Some(rig.beside(|_| {}).await) };
        let desk = Desk::new(&rig).await;
        let other_desk = Desk::new(other.as_ref().unwrap_or(&rig)).await;
        let copied = desk.sign_in().await;
        let colleagues = desk.sign_in().await;
        send(desk.post("sign-out").header("cookie", &copied)).await;

        let pause = async |cookie| header(&send(other_desk.post("pause?destination=app").header("cookie", cookie)).await, "location");
        assert!(pause(&copied).await.starts_with("sign-in?"));
        assert!(desk.text("overview").await.contains("apphealthy"));
        assert!(pause(&colleagues).await.contains("done=Paused"));
    }
}

#[tokio::test]
async fn an_ended_session_opens_no_page_while_the_database_cannot_say_so() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let copied = desk.sign_in().await;
    send(desk.post("sign-out").header("cookie", &copied)).await;
    rig.database.execute("ALTER TABLE ended_sessions RENAME TO away").await;
    for page in ["", "overview", "rejections"] {
        assert_eq!(send(desk.request(Method::GET, page).header("cookie", &copied)).await.status(), 503, "{page}");
    }
    let signed_out = send(desk.post("sign-out").header("cookie", desk.sign_in().await)).await;
    assert!(header(&signed_out, "set-cookie").contains("Max-Age=0"));
    assert_says(&signed_out.text().await.unwrap(), "a copy of its cookie would work");
}

#[tokio::test]
async fn the_metrics_token_opens_the_metrics_and_no_other_route() {
    let rig = Rig::new(Backend::Sqlite).await;
    let desk = Desk::new(&rig).await;
    let document: serde_json::Value = send(desk.request(Method::GET, "openapi.json")).await.json().await.unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let request = desk.request(method.to_uppercase().parse().unwrap(), &path.replace(['{', '}'], ""));
            let is_metrics = path == "/metrics";
            assert_eq!(
                send(request.bearer_auth(METRICS_TOKEN)).await.status(),
                if is_metrics { 200 } else { 403 },
                "{path}"
            );
            assert_eq!(operation["security"].to_string().contains("metrics_token"), is_metrics);
        }
    }
}
