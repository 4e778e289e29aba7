//! What an operator and an app ask of a running server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tillhook_drill::{
    fake::{API_KEY, FakeStripe},
    sample::Story,
};

use super::{Rates, destination, forwarding};
use crate::{
    StoreKind,
    load::Load,
    report,
    server::{Bench, Program, Server, TOKEN},
    sink::Sink,
};

/// The API's lists and the dashboard's pages, among them filters that match nothing and so search longest.
const LISTINGS: [&str; 23] = [
    "/v1/status",
    "/metrics",
    "/v1/events",
    "/v1/events?type=payout.*",
    "/v1/events?flagged=true",
    "/v1/events?until=2020-01-01T00:00:00Z",
    "/v1/facts?type=fraud.warned",
    "/v1/deliveries?state=dead",
    "/v1/deliveries?state=waiting",
    "/v1/deliveries?state=done&type=payout.*",
    "/v1/orders",
    "/v1/subscriptions?status=unpaid",
    "/v1/invoices",
    "/v1/refunds",
    "/v1/disputes?due=true",
    "/v1/search?q=nobody@example.com",
    "/overview",
    "/events",
    "/facts",
    "/deliveries",
    "/deliveries?state=dead",
    "/disputes",
    "/rejections",
];

pub async fn operations(bench: &Bench) -> Result<()> {
    for events in bench.sizes(10_000) {
        let (mut server, sink) = forwarding(bench).await?;
        Rates::measure(&server, &sink, Load::mixed(events)?, 0).await?;
        let customer = first(&server, "/v1/subscriptions", "customer").await?;
        let search = ["erase", &customer, "--dry-run"];
        let unindexed = server.command(&search).await?;
        report(&format!("erase's search straight after a flood of {events} events"), seconds(unindexed));
        report(&format!("indexing {events} events for erase"), seconds(server.until_indexed().await?));
        reads(&server, &format!("with {events} events")).await?;
        report(&format!("erase's search among {events} events"), seconds(server.command(&search).await?));
        report(&format!("erase among {events} events"), seconds(server.command(&["erase", &customer, "--yes"]).await?));
        report(&format!("backup of {events} events"), seconds(server.command(&["backup", "backup.db"]).await?));
        if bench.store == StoreKind::Sqlite {
            server.kill().await?;
            let target = bench.empty_postgres("copy").await?;
            report(&format!("copy of {events} events"), seconds(server.command(&["copy", &target]).await?));
        }
        drop(server);
        bulk_retry(bench, events).await?;
        sync(bench, events / 20).await?;
    }
    Ok(())
}

/// Times each route and page, and reports the slowest of each kind.
pub async fn reads(server: &Server, when: &str) -> Result<()> {
    let first = |list, field| first(server, list, field);
    let session = first("/v1/orders", "session").await?;
    let email = first("/v1/orders", "email").await?;
    let customer = first("/v1/subscriptions", "customer").await?;
    let event = first("/v1/events", "id").await?;
    let look_ups =
        [format!("/v1/orders/{session}"), format!("/v1/access/{customer}"), format!("/v1/events/{event}/body")];
    let searches =
        [&session, &email, &customer].map(|term| ["/v1/search", "/search"].map(|path| format!("{path}?q={term}")));
    let cookie = sign_in(server).await?;
    for (kind, paths) in [
        ("look-up", &look_ups[..]),
        ("search", searches.as_flattened()),
        ("list or page", &LISTINGS.map(str::to_owned)),
    ] {
        let mut slowest = (Duration::ZERO, "");
        for path in paths {
            let mut times = Vec::new();
            for _ in 0..5 {
                let request = server.client.get(format!("{}{path}", server.admin));
                let began = Instant::now();
                let response = request.bearer_auth(TOKEN).header("cookie", &cookie).send().await?;
                ensure!(response.status().is_success(), "{path} answered {}", response.status());
                response.bytes().await?;
                times.push(began.elapsed());
            }
            times.sort_unstable();
            slowest = slowest.max((times[2], path));
        }
        report(
            &format!("the slowest {kind} {when}"),
            format!("{:.1} ms ({:.42})", slowest.0.as_secs_f64() * 1e3, slowest.1),
        );
    }
    Ok(())
}

/// A field of a list's first entry.
async fn first(server: &Server, list: &str, field: &str) -> Result<String> {
    Ok(server.get(list).await?["data"][0][field].as_str().with_context(|| format!("{list} is empty"))?.to_owned())
}

async fn sign_in(server: &Server) -> Result<String> {
    let request = server.client.post(format!("{}/sign-in", server.admin)).header("origin", &server.admin);
    let response = request
        .header("content-type", "application/x-www-form-urlencoded")
        .body(format!("token={TOKEN}"))
        .send()
        .await?;
    let cookie = response.headers().get("set-cookie").context("the dashboard refused the token")?.to_str()?;
    Ok(cookie.split(';').next().unwrap_or_default().to_owned())
}

async fn bulk_retry(bench: &Bench, events: usize) -> Result<()> {
    let sink = Sink::start().await?;
    let config = destination("app", &sink, "refusing") + "retry = { attempts = 1, first = '1ms', max = '1ms' }";
    let server = bench.start(Program::Tillhook(&config)).await?;
    Load::mixed(events)?.send(server.port).await?;
    let dead = server.until(|status| status["deliveries"]["waiting"].as_u64() < Some(events as u64 / 100)).await?;
    sink.mend();
    let dead = &dead["deliveries"]["dead"];
    let began = Instant::now();
    let queued = server.command(&["retry", "--yes"]).await?;
    server.until_idle().await?;
    report(
        &format!("retry of {dead} dead deliveries"),
        format!("{}, all delivered in {}", seconds(queued), seconds(began.elapsed())),
    );
    Ok(())
}

async fn sync(bench: &Bench, events: usize) -> Result<()> {
    let stripe = FakeStripe::start().await?;
    let sink = Sink::start().await?;
    let an_hour_ago = stripe.now() - 3600;
    for _ in 0..events {
        stripe.list_event(&Story::fresh().at(an_hour_ago).sample("invoice.paid")?);
    }
    let config = format!("api_key = '{API_KEY}'\napi_base = '{}'\n{}", stripe.url(), destination("app", &sink, ""));
    let server = bench.start(Program::Tillhook(&config)).await?;
    let began = Instant::now();
    server.command(&["sync", "--since", "2h", "--deliver"]).await?;
    sink.wait_for(events).await?;
    report(
        &format!("sync of {events} missed events"),
        format!("{}, {} requests", seconds(began.elapsed()), stripe.request_count()),
    );
    Ok(())
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}
