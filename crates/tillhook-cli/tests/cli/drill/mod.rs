//! `tillhook drill`: against tillhook itself, and against the quick handlers with and without it.

mod libraries;

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::harness::{App, Backend, Folder, SECRET, Server, Setup, TOKEN, eventually, finish, tool};

const OLD_SECRET: &str = "whsec_being_rolled_away";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
/// Only a failing scenario waits this long.
const PATIENT: [&str; 4] = ["--wait", "45s", "--timeout", "45s"];
/// For a handler that has done its work by the time it answers.
const AT_ONCE: [&str; 6] = ["--wait", "0s", "--settle", "0s", "--timeout", "100s"];

fn drill(folder: &Folder, url: &str) -> Command {
    let mut command = folder.command(["drill", url, "--secret", SECRET]);
    command.env("PATH", tool("PATH"));
    command
}

/// The names of the scenarios with this status.
fn with_status<'a>(report: &'a Value, status: &str) -> BTreeSet<&'a str> {
    let scenarios = report["scenarios"].as_array().unwrap().iter();
    scenarios
        .filter(|scenario| scenario["status"] == status)
        .map(|scenario| scenario["name"].as_str().unwrap())
        .collect()
}

fn shortfalls(report: &Value) -> String {
    let scenarios = report["scenarios"].as_array().unwrap().iter();
    let lines = scenarios
        .filter(|scenario| scenario["status"] != "passed")
        .map(|scenario| format!("{}: {}\n", scenario["name"], scenario["reason"]));
    lines.chain([report["error"].to_string()]).collect()
}

/// A port that is refused, and that no other test can be given, for as long as the socket lives. Like every listener
/// here it sets `SO_REUSEADDR`, so a program that is told the port can still listen on it.
pub fn reserve_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port().to_string();
    (socket, port)
}

/// Lets the drill shut everyone out of this PostgreSQL database.
fn with_outage_of<'a>(command: &'a mut Command, database: &str) -> &'a mut Command {
    let name = url::Url::parse(database).unwrap().path()[1..].to_owned();
    let allow = |is_up| format!(r#"psql -X "$POSTGRES" -c 'alter database {name} allow_connections {is_up}'"#);
    let cut = format!("select pg_terminate_backend(pid, 60000) from pg_stat_activity where datname = '{name}'");
    let stop = format!(r#"{} -c "{cut}""#, allow(false));
    command.env("POSTGRES", tool("TILLHOOK_TEST_POSTGRES")).args(["--break", &stop, "--mend", &allow(true)])
}

async fn tillhook_passes_every_scenario(backend: Backend) {
    let (_reserved, port) = reserve_port();
    let mut setup = Setup::on(backend).await;
    setup.source += &format!("\napi_key = 'rk_test_drill'\napi_base = 'http://127.0.0.1:{port}'");
    let server = setup.serve().await;

    let mut command = drill(&setup.folder, &format!("{}/webhooks/stripe", server.url));
    command.args(["--json", "--probe-tillhook", &server.admin_url, "--stripe-api", &port, "--old-secret", OLD_SECRET]);
    match backend {
        Backend::Sqlite => command
            .env("PYTHON", tool("TILLHOOK_TEST_PYTHON"))
            .env("LOCK", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/drill/lock_sqlite.py"))
            .args(["--break", r#""$PYTHON" "$LOCK" store.db locked"#, "--mend", "rm locked"]),
        Backend::Postgres => with_outage_of(&mut command, &setup.database.location),
    };
    let finished = finish(command.args(PATIENT), b"").await;

    let report = finished.json();
    let all = setup.folder.run("drill --list --json").await.json();
    assert_eq!(report["passed"], all.as_array().unwrap().len(), "{}", shortfalls(&report));
    assert_eq!(finished.code, 0);
    let outage = report["scenarios"].as_array().unwrap().iter().find(|scenario| scenario["name"] == "outage").unwrap();
    assert_eq!(outage["exchanges"][0]["status"], 503, "the outage must be a real one");
}

#[tokio::test]
async fn tillhook_passes_every_scenario_on_sqlite() {
    tillhook_passes_every_scenario(Backend::Sqlite).await;
}

#[tokio::test]
async fn tillhook_passes_every_scenario_on_postgres() {
    tillhook_passes_every_scenario(Backend::Postgres).await;
}

#[tokio::test]
async fn without_a_key_tillhook_passes_all_that_need_none() {
    let setup = Setup::sqlite().await;
    let server = setup.serve().await;
    // From another folder, so that the token can't come from the config.
    let folder = Folder::new();
    let mut command = drill(&folder, &format!("{}/webhooks/stripe", server.url));
    command.args(["--json", "--probe-tillhook", &server.admin_url]);
    command.args(["--skip", "api,outage,secret-roll,charge-refunded-alone,old-payment-disputed"]);
    command.args(["--api-version", "2020-08-27"]).args(PATIENT);

    finish(command.env("TILLHOOK_ADMIN_TOKEN", "not-the-token-of-this-server"), b"").await.assert_failed(1, &["401"]);
    let report = finish(command.args(["--admin-token", TOKEN]), b"").await.json();
    assert_eq!(shortfalls(&report), "null");
}

pub async fn start_handler(program: &str, file: &str) -> Server {
    let mut command = Command::new(program);
    let mut handler =
        Server::spawn(command.arg(format!("{EXAMPLES}/{file}")).env("PORT", "0").env("STRIPE_WEBHOOK_SECRET", SECRET));
    handler.url = handler.wait_for_line("Listening on ").await.replace("Listening on ", "");
    handler
}

/// These lists are the table in docs/drill.md.
async fn before_and_after(handler: Server, cured: &[&str], remaining: &[&str]) {
    let probe = format!("{}/probe", handler.url);
    let mut setup = Setup::sqlite().await;
    let mut direct = drill(&setup.folder, &format!("{}/webhook", handler.url));
    let finished = finish(direct.args(["--json", "--probe", &probe]).args(AT_ONCE), b"").await;
    let before = finished.json();
    assert_eq!(
        with_status(&before, "failed"),
        cured.iter().chain(remaining).copied().collect(),
        "{}",
        shortfalls(&before)
    );
    assert_eq!(finished.code, 1);

    setup.tables = format!("[destinations.app]\nurl = '{}/webhook'\nevents = ['*']", handler.url);
    let server = setup.serve().await;
    let mut behind = drill(&setup.folder, &format!("{}/webhooks/stripe", server.url));
    behind
        .args(["--json", "--probe", &probe, "--admin-url", &server.admin_url])
        .args(remaining.iter().flat_map(|name| ["--skip", name]));
    let finished = finish(behind.args(PATIENT), b"").await;
    let after = finished.json();
    let expected: BTreeSet<_> = with_status(&before, "passed").into_iter().chain(cured.iter().copied()).collect();
    assert_eq!(with_status(&after, "passed"), expected, "{}", shortfalls(&after));
    assert_eq!(finished.code, 0);
}

const ORDERING: [&str; 5] = ["late-update", "same-second", "same-second-cancel", "many-updates", "revival"];

#[tokio::test]
async fn the_quick_node_handler_before_and_after() {
    let repeats = ["duplicate", "race", "two-events", "one-purchase", "changed-retry"];
    let handler = start_handler("node", "quick-node/server.mjs").await;
    before_and_after(handler, &[&repeats[..], &ORDERING].concat(), &[]).await;
}

#[tokio::test]
async fn the_quick_python_handler_before_and_after() {
    let repeats = ["race", "two-events", "one-purchase"];
    let handler = start_handler(&tool("TILLHOOK_TEST_PYTHON"), "quick-python/server.py").await;
    before_and_after(handler, &[&repeats[..], &ORDERING].concat(), &["free-order"]).await;
}

#[tokio::test]
async fn behind_tillhook_the_apps_own_answer_counts() {
    let app = App::start().await;
    let setup = Setup::sqlite().await.forward_to(&app, "");
    let server = setup.serve().await;
    let folder = Folder::new();
    let run = async |more: &[&str]| {
        let mut command = drill(&folder, &format!("{}/webhooks/stripe", server.url));
        finish(command.args(["--json", "--only", "unknown-type", "--skip", "purchase"]).args(AT_ONCE).args(more), b"")
            .await
    };
    let admin = ["--admin-url", &server.admin_url, "--admin-token", TOKEN, "--strict"];
    assert_eq!(run(&admin).await.json()["passed"], 1);

    app.answer(400);
    let refused = shortfalls(&run(&admin).await.json());
    assert!(refused.contains("the app did not accept it: 400"), "{refused}");
    let hidden = run(&[]).await;
    assert!(hidden.code == 0 && shortfalls(&hidden.json()).contains("needs --admin-url"), "{hidden:#?}");
    run(&["--strict"]).await.assert_failed(1, &["--strict", "--skip"]);
}

#[tokio::test]
async fn a_failure_is_told_in_plain_text_and_in_junit() {
    let handler = start_handler("node", "quick-node/server.mjs").await;
    let folder = Folder::new();
    let mut command = drill(&folder, &format!("{}/webhook", handler.url));
    command.args(["--only", "Seven", "--skip", "race, two_events", "--junit", "drill.xml"]);
    let finished = finish(command.args(["--probe", &format!("{}/probe", handler.url)]).args(AT_ONCE), b"").await;
    assert_eq!(finished.code, 1, "{finished:#?}");
    for expected in ["✗ duplicate ", "→ 2 × 200", "✓ signed-bytes", "2 passed, 2 failed, 1 not checked"] {
        assert!(finished.stdout.contains(expected) && !finished.stdout.contains('\u{1b}'), "{}", finished.stdout);
    }
    assert!(folder.read("drill.xml").contains(r#"tests="5" failures="2" errors="0" skipped="1""#));
}

#[tokio::test]
async fn a_mistake_gives_one_line() {
    let (_reserved, port) = reserve_port();
    let folder = Folder::new();
    for (more, code, words) in [
        ("", 1, "can't reach"),
        ("--only sevn", 2, "the nearest is seven"),
        ("--set livemode=true", 2, "test mode"),
        ("--old-secret sk_test_hunter2", 2, "--old-secret"),
        ("--junit nowhere/drill.xml", 2, "--junit"),
        ("--probe-tillhook", 2, "--admin-token"),
    ] {
        let finished = folder.run(&format!("drill 127.0.0.1:{port}/hook --secret {SECRET} {more}")).await;
        finished.assert_failed(code, &[words]);
        assert_eq!((finished.stdout.as_str(), finished.stderr.lines().count()), ("", 1), "{finished:#?}");
        assert!(!finished.stderr.contains("hunter2"));
    }
}

#[tokio::test]
async fn an_interrupted_drill_mends_what_it_broke() {
    let handler = start_handler("node", "quick-node/server.mjs").await;
    let folder = Folder::new();
    let mut command = drill(&folder, &format!("{}/webhook", handler.url));
    command.args(["--only", "outage", "--break", "touch broken; exec sleep 600", "--mend", "rm broken"]);
    let mut running = Server::spawn(&mut command);
    eventually("the outage", async || folder.path("broken").exists()).await;
    running.signal("INT").await;
    assert_eq!(running.exit_code().await, Some(1));
    assert!(!folder.path("broken").exists());
}

#[tokio::test]
async fn every_scenario_is_listed_and_in_the_manual() {
    let manual = std::fs::read_to_string(format!("{EXAMPLES}/../docs/drill.md")).unwrap();
    let folder = Folder::new();
    let listed = folder.run("drill --list --json").await.json();
    let text = folder.run("drill --list").await;
    for scenario in listed.as_array().unwrap() {
        let name = scenario["name"].as_str().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in docs/drill.md");
        assert!(text.ok().contains(&format!("  {name} ")));
    }
    assert_eq!(folder.run("drill --list --json --only seven").await.json().as_array().unwrap().len(), 7);
}
