//! `audit`, with a server, a database and neither.

use serde_json::json;
use tillhook_drill::fake::{self, FakeStripe};
use tillhook_drill::sample::Story;

use crate::harness::{Backend, Folder, Setup, eventually, finish, now, queued};

#[tokio::test]
async fn a_key_and_a_file_are_enough_and_nothing_is_left_behind() {
    let stripe = FakeStripe::start().await.unwrap();
    // They began three months before the fake's present, and their period must still be running.
    stripe.set_now(now() + 80 * 86_400);
    stripe.add_subscribers(102);
    stripe.set_now(now());
    let folder = Folder::new();
    folder.run("audit").await.assert_failed(2, &["STRIPE_API_KEY"]);
    let run = async |line: &str, export: &str| {
        let mut command = folder.command(line.split(' '));
        command.env("STRIPE_API_KEY", fake::API_KEY).env("TILLHOOK_API_BASE", stripe.url());
        finish(command.env("TMPDIR", folder.path("")), export.as_bytes()).await
    };
    let all: String = (0..102).map(|number| format!("user_{number:010},t\n")).collect();
    assert!(run("audit -", &all).await.ok().starts_with("Nothing found."));

    let export = format!("id,pro\n{}=cmd|x,t\n\"a;@b\u{1b}\",t\n", all.replacen(",t", ",f", 1));
    let report = run("audit -", &export).await;
    assert_eq!(report.code, 1, "{report:#?}");
    let first: Vec<_> = report.stdout.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!((first[0], first[1], first[3]), ("paying_without_access", "1", "USD"));
    assert!(report.stdout.contains("pro is f on line 2") && !report.stdout.contains('\u{1b}'), "{report:#?}");
    let found = run("audit - --json", &export).await.json();
    assert_eq!(found["findings"][0]["customer"], "cus_bulk0000000000");
    assert_eq!(found["findings"][1]["reference"], "=cmd|x");
    let csv = run("audit - --csv", &export).await.stdout;
    assert!(csv.starts_with("kind,reference,") && csv.contains(",'=cmd|x,") && csv.contains("a;'@b"), "{csv}");
    run("audit -", "id,pro\n1,t\n").await.assert_failed(2, &["no key in the export matches", "--key"]);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);

    // Neither the store that `dev` leaves nor a database with no tables stands in for Stripe.
    std::fs::create_dir(folder.path(".tillhook")).unwrap();
    drop(tillhook::Store::open(folder.path(".tillhook/store.db").to_str().unwrap()).await.unwrap());
    assert_eq!(run("audit - --json", &all).await.json()["basis"], "stripe");
    let empty = Setup::on(Backend::Postgres).await;
    folder.write("tillhook.toml", format!("database = '{}'", empty.database.location));
    assert_eq!(run("audit - --json", &all).await.json()["basis"], "stripe");
}

#[tokio::test]
async fn a_server_or_its_database_answers_from_the_ledger() {
    let mut setup = Setup::sqlite().await;
    let mut server = setup.serve().await;
    let subscribed = Story::fresh().sample("customer.subscription.created").unwrap();
    assert_eq!(
        server.post(&subscribed.with("status", "active").with("metadata", json!({"userId": "42"})).body()).await,
        queued()
    );
    eventually("the event to be applied", async || server.get("/v1/access").await["data"][0]["active"] == true).await;
    setup.folder.write("users.csv", "id;a;b\n42;yes;no\n");
    let at_server = |flags: &str| format!("audit {flags} --admin-url {}", server.admin_url);
    setup.folder.run(&at_server("")).await.ok();
    setup.folder.run(&at_server("users.csv")).await.assert_failed(2, &["--value"]);
    let found = setup.folder.run(&at_server("users.csv --value b --json")).await.json();
    assert_eq!((&found["basis"], &found["findings"][0]["kind"]), (&json!("ledger"), &json!("paying_without_access")));

    server.stop().await;
    setup.tables += "[destinations.draft]\nurl = 'http://127.0.0.1:1/'\nevents = ['*']\n";
    setup.save();
    assert_eq!(setup.folder.run("audit users.csv --value b --json").await.json(), found);
    setup.tables.clear();
    assert_eq!(setup.serve().await.get("/v1/status").await["destinations"], json!([]));
}
