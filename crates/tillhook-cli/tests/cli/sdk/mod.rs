//! Both signatures, checked against the packages that users' apps run.

use std::path::Path;

use tokio::process::Command;

use crate::harness::{App, FACTS_SECRET, SECRET, Server, Setup, answer, event, finish, now, queued, tool};

/// Python's and Node's packages, each behind a script with the same arguments.
fn peers() -> [Command; 2] {
    [(tool("TILLHOOK_TEST_PYTHON"), "peer.py"), ("node".to_owned(), "peer.mjs")].map(|(program, script)| {
        let mut command = Command::new(program);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/sdk").join(script));
        command
    })
}

async fn assert_both_accept(args: &[&str], body: &[u8], id: &str) {
    for mut peer in peers() {
        assert_eq!(finish(peer.args(args), body).await.ok(), id);
    }
}

fn body_with_odd_text() -> (String, Vec<u8>) {
    let event = event().with("metadata.note", "Zoë 🧾 \u{0}\u{2028}");
    (event.id().to_owned(), event.body())
}

#[tokio::test]
async fn headers_made_by_stripes_sdks_are_accepted() {
    let setup = Setup::sqlite().await;
    let server = setup.serve().await;
    for mut peer in peers() {
        let (_, body) = body_with_odd_text();
        let header = finish(peer.args(["sign", SECRET, &now().to_string()]), &body).await;
        assert_eq!(server.try_post(&body, header.ok()).await.unwrap(), queued());
        assert_eq!(server.try_post(&event().body(), header.ok()).await.unwrap(), answer(400, "rejected"));
    }
}

#[tokio::test]
async fn stripes_sdks_accept_a_forwarded_event_under_either_secret_of_a_roll() {
    let app = App::start().await;
    let mut setup = Setup::sqlite().await.forward_to(&app, "");
    setup.source = format!("mode = 'test'\nsecrets = ['whsec_the_next_one', '{SECRET}']");
    let server = setup.serve().await;
    let (id, body) = body_with_odd_text();
    assert_eq!(server.post(&body).await, queued());

    let forwarded = &app.wait_for(1).await[0];
    for secret in [SECRET, "whsec_the_next_one"] {
        assert_both_accept(&["verify", secret, forwarded.header("stripe-signature")], &forwarded.body, &id).await;
    }
}

#[tokio::test]
async fn stripes_sdks_accept_a_retry_an_hour_after_the_event() {
    let app = App::start().await;
    app.answer(500);
    let setup = Setup::sqlite().await.forward_to(&app, "retry.first = '30m'");

    // The first server lives an hour ago.
    let library = finish(Command::new("faketime").args(["-f", "+0", "printenv", "LD_PRELOAD"]), b"").await;
    let an_hour_ago = [("LD_PRELOAD", library.ok()), ("FAKETIME", "-1h"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    let mut server = Server::start(setup.command().envs(an_hour_ago)).await;
    let (id, body) = body_with_odd_text();
    let [mut python, _] = peers();
    let original = finish(python.args(["sign", SECRET, &(now() - 3600).to_string()]), &body).await;
    assert_eq!(server.try_post(&body, original.ok()).await.unwrap(), queued());
    app.wait_for(1).await;
    server.stop().await;

    app.answer(200);
    let _server = setup.serve().await;
    let retry = &app.wait_for(2).await[1];
    assert_both_accept(&["verify", SECRET, retry.header("stripe-signature")], &retry.body, &id).await;
    for mut peer in peers() {
        finish(peer.args(["verify", SECRET, original.ok()]), &body).await.assert_failed(1, &["tolerance"]);
    }
}

#[tokio::test]
async fn the_standardwebhooks_packages_accept_a_fact() {
    let app = App::start().await;
    let setup = Setup::sqlite().await.facts_to(&app);
    let server = setup.serve().await;
    assert_eq!(server.post(&body_with_odd_text().1).await, queued());

    let fact = &app.wait_for(1).await[0];
    let [id, timestamp, signature] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| fact.header(name));
    let args = ["verify-fact", FACTS_SECRET, id, timestamp, signature];
    assert_both_accept(&args, &fact.body, id).await;
    for mut peer in peers() {
        finish(peer.args(args), &[&fact.body[..], b" "].concat()).await.assert_failed(1, &["No matching signature"]);
    }
}
