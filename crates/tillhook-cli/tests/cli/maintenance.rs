//! `check`, `backup`, `restore`, `copy`, `rebuild` and `erase`, and pruning in a running server.

use tillhook_drill::sample::Story;

use crate::harness::{App, Backend, Folder, SECRET, Setup, TOKEN, answer, event, eventually, finish, queued};

#[tokio::test]
async fn check_passes_beside_a_server_and_fails_once_the_app_is_away() {
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let app = App::start().await;
        let chat = App::start().await;
        let setup = Setup::on(backend).await.with(&format!("alert_url = '{}'", chat.url)).forward_to(&app, "");
        let _server = setup.serve().await;
        let passed = setup.folder.run("check").await;
        assert!(passed.ok().contains("  checkout.session.completed\n") && !passed.stdout.contains(SECRET));
        assert!(chat.requests().is_empty());

        app.answer(502);
        let failed = setup.folder.run("check --json --test-alert").await;
        assert_eq!((failed.code, &failed.json()["passed"], chat.requests().len()), (1, &false.into(), 1));
        let findings = failed.json()["findings"].as_array().unwrap().clone();
        let failures: Vec<_> = findings.iter().filter(|it| it["level"] == "failure").map(|it| &it["subject"]).collect();
        assert_eq!(failures, ["destinations.app"]);
    }
}

#[tokio::test]
async fn check_leaves_an_empty_folder_empty_and_reports_a_bad_config() {
    let folder = Folder::new();
    let bad = folder.run("check --mode test --json").await;
    bad.assert_failed(2, &["STRIPE_WEBHOOK_SECRET"]);
    assert_eq!(bad.json()["findings"][0]["subject"], "config");
    finish(folder.command(["check", "--mode", "test"]).env("STRIPE_WEBHOOK_SECRET", SECRET), b"").await.ok();
    folder.run("backup out.db").await.assert_failed(1, &["no tillhook database"]);
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_store_goes_from_sqlite_to_postgresql_and_back_with_its_waiting_work() {
    let app = App::start().await;
    let event = event();
    let sqlite = Setup::sqlite().await;
    let postgres = Setup::on(Backend::Postgres).await;
    let sqlite = sqlite.forward_to(&app, "");
    let postgres = postgres.forward_to(&app, "");
    let copy = format!("copy {}", postgres.database.location);
    let mut server = sqlite.serve().await;
    app.answer(503);
    assert_eq!(server.post(&event.body()).await, queued());
    app.wait_for(1).await;
    assert!(sqlite.folder.run("backup b.db").await.ok().starts_with("Wrote 1 event, 1 fact and 1 delivery"));
    sqlite.folder.run("backup b.db").await.assert_failed(1, &["--force"]);
    sqlite.folder.run("backup store.db --force").await.assert_failed(1, &["another name"]);
    sqlite.folder.run(&copy).await.assert_failed(1, &["stop it first"]);
    sqlite.folder.run("copy other.db").await.assert_failed(2, &["postgres://"]);
    server.stop().await;

    assert!(sqlite.folder.run(&copy).await.ok().starts_with("Copied 1 event"));
    sqlite.folder.run(&copy).await.assert_failed(1, &["empty one"]);
    sqlite.folder.run("serve").await.assert_failed(1, &["copied to PostgreSQL", "`database`"]);
    assert_eq!(sqlite.folder.run("check").await.code, 1);
    app.answer(200);
    let server = postgres.serve().await;
    eventually("the delivery", async || server.get("/v1/status").await["deliveries"]["done"] == 1).await;
    assert_eq!(postgres.folder.run("backup b.db --json").await.json()["rows"]["events"], 1);

    let restored = Setup::sqlite().await.forward_to(&app, "");
    restored.save();
    let backup = postgres.folder.path("b.db");
    assert!(restored.folder.run(&format!("restore {} --json", backup.display())).await.json()["kept"].is_null());
    assert_eq!(restored.serve().await.post(&event.body()).await, answer(200, "duplicate"));
}

#[tokio::test]
async fn restore_waits_for_the_server_to_stop_and_keeps_what_it_replaces() {
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let app = App::start().await;
        let setup = Setup::on(backend).await.forward_to(&app, "");
        let mut server = setup.serve().await;
        let earlier = event().body();
        let later = event().body();
        assert_eq!(server.post(&earlier).await, queued());
        setup.folder.run("backup b.db").await.ok();
        assert_eq!(server.post(&later).await, queued());
        setup.folder.run("restore b.db").await.assert_failed(1, &["stop it first"]);
        // A kill leaves SQLite's log behind, which would damage the restored file.
        server.signal(if matches!(backend, Backend::Sqlite) { "KILL" } else { "TERM" }).await;
        server.exit_code().await;

        let backup = std::fs::read(setup.folder.path("b.db")).unwrap();
        setup.folder.write("cut.db", &backup[..backup.len() / 2]);
        setup.folder.run("restore cut.db").await.assert_failed(1, &["damaged", "nothing was changed"]);
        setup.folder.run("restore typo.db").await.assert_failed(1, &["no such file"]);
        let restored = setup.folder.run("restore b.db --json").await.json();
        assert_eq!(restored["rows"]["events"], 1);
        assert!(std::fs::read(setup.folder.path("b.db")).unwrap() == backup);

        let kept = restored["kept"].as_str().unwrap();
        let variable = if matches!(backend, Backend::Sqlite) { "TILLHOOK_DATABASE" } else { "TILLHOOK_SCHEMA" };
        let old = finish(setup.folder.command(["backup", "old.db", "--json"]).env(variable, kept), b"").await;
        assert_eq!(old.json()["rows"]["events"], 2);
        let server = setup.serve().await;
        assert_eq!(server.post(&earlier).await, answer(200, "duplicate"));
        assert_eq!(server.post(&later).await, queued());
    }
}

#[tokio::test]
async fn a_pruned_address_leaves_the_files_of_a_quiet_server() {
    let setup = Setup::sqlite().await.with("keep_bodies = '1s'");
    let story = Story::fresh();
    let server = setup.serve().await;
    assert_eq!(server.post(&story.sample("checkout.session.completed").unwrap().body()).await, queued());
    eventually("the fact", async || server.get("/v1/status").await["facts"] == 1).await;
    let has_address = |name| {
        let bytes = std::fs::read(setup.folder.path(name)).unwrap();
        bytes.windows(story.email.len()).any(|window| window.eq_ignore_ascii_case(story.email.as_bytes()))
    };
    // In the order in which a page travels, so that it can't slip between the two.
    eventually("the address to go", async || !has_address("store.db-wal") && !has_address("store.db")).await;
}

#[tokio::test]
async fn erase_counts_first_and_acts_only_with_yes() {
    let setup = Setup::sqlite().await;
    let story = Story::fresh();
    let server = setup.serve().await;
    let event = story.sample("checkout.session.completed").unwrap();
    server.post(&event.body()).await;
    eventually("the fact", async || server.get("/v1/status").await["facts"] == 1).await;
    let erase = async |line: &str| setup.folder.run(&format!("erase {line} --admin-url {}", server.admin_url)).await;
    let email = async || server.get(&format!("/v1/orders/{}", story.session)).await["email"].clone();

    let counted = erase(&story.email).await;
    counted.assert_failed(2, &["--yes"]);
    assert!(counted.stdout.contains(&format!("of {} from 1 event, 1 fact and 1 ledger row", story.customer)));
    assert_eq!(email().await, story.email);
    erase("Jenny --yes").await.assert_failed(2, &["cus_"]);
    assert_eq!(erase(&format!("{} --yes --json", story.email)).await.json()["events"], 1);
    assert!(email().await.is_null() && !server.output().contains(&story.email));
    assert_eq!(server.get_as(TOKEN, &format!("/v1/events/{}/body", event.id())).await.0, 410);
}

#[tokio::test]
async fn a_server_prunes_by_itself_and_serves_its_metrics() {
    let setup = Setup::sqlite().await.with("keep_bodies = '1s'");
    let event = event();
    let server = setup.serve().await;
    let body = format!("/v1/events/{}/body", event.id());
    assert_eq!(server.post(&event.body()).await, queued());
    eventually("the body to go", async || server.get_as(TOKEN, &body).await.0 == 410).await;
    assert_eq!(server.post(&event.body()).await, answer(200, "duplicate"));

    let metrics = server.get_as(TOKEN, "/metrics").await.1;
    assert!(metrics.contains("tillhook_answers_total{source=\"stripe\",status=\"duplicate\"} 1\n"), "{metrics}");
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/monitoring.md")).unwrap();
    let served: Vec<_> = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    served.iter().for_each(|name| assert!(manual.contains(name), "{name} is not in docs/monitoring.md"));
    let words = manual.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for word in words.filter(|word| word.starts_with("tillhook_")) {
        assert!(served.iter().any(|name| word.starts_with(name)), "docs/monitoring.md has {word}, which isn't served");
    }
}

#[tokio::test]
async fn rebuild_previews_a_change_of_rules_and_works_with_or_without_a_server() {
    tokio::join!(preview_and_rebuild(Backend::Sqlite), preview_and_rebuild(Backend::Postgres));
}

async fn preview_and_rebuild(backend: Backend) {
    let setup = Setup::on(backend).await;
    let story = Story::fresh();
    let overdue = story.sample("customer.subscription.updated").unwrap().with("status", "past_due");
    let access = format!("/v1/access/{}", story.customer);
    let mut server = setup.serve().await;
    assert_eq!(server.post(&overdue.body()).await, queued());
    eventually("its fact", async || server.get("/v1/status").await["facts"] == 1).await;
    let rebuild = format!("rebuild --admin-url {}", server.admin_url);
    assert_eq!(setup.folder.run(&rebuild).await.ok(), "Under the rules in force, a rebuild would change nothing.");
    assert_eq!(setup.folder.run(&format!("{rebuild} --yes")).await.ok(), "Rebuilt the ledger, and recorded 0 facts.");
    server.stop().await;

    let setup = setup.with("access.past_due = 'suspend'");
    setup.save();
    let preview = setup.folder.run("rebuild").await;
    preview.assert_failed(2, &["--yes"]);
    assert!(
        preview.stdout.contains(&format!("customer {}: active true -> false", story.customer)),
        "{}",
        preview.stdout
    );
    assert_eq!(setup.folder.run("rebuild --dry-run --json").await.json()["changed"], 1);
    assert_eq!(setup.folder.run("rebuild --yes --json").await.json()["facts"], 1);

    // The server has the first rules again, and sees to them by itself.
    let setup = setup.with("");
    let server = setup.serve().await;
    eventually("the rebuild", async || server.get("/v1/status").await["facts"] == 3).await;
    assert_eq!(server.get(&access).await["active"], true);
}
