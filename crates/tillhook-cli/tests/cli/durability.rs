//! A 200 means that the event is safe, whatever then happens to the process or the disk.

use std::cell::RefCell;

use futures_util::future::join_all;
use tokio::process::Command;
use tokio::sync::Notify;

use crate::harness::{App, Backend, SECRET, Server, Setup, TOKEN, answer, event, eventually, finish, queued, sign};

const KILLS: usize = 20;
const SENDERS: usize = 8;

async fn sigkill_loses_no_answered_event(backend: Backend) {
    let app = App::start().await;
    // Short leases, so that those of a killed server are soon over.
    let keys = "timeout = '2s'\nretry = { first = '50ms', max = '200ms', attempts = 1000 }";
    let setup = Setup::on(backend).await.forward_to(&app, keys);
    let answered = RefCell::new(Vec::new());
    let mut random = fastrand::Rng::with_seed(9);

    for _ in 0..KILLS {
        let mut server = setup.serve().await;
        let enough = answered.borrow().len() + random.usize(1..60);
        let reached = Notify::new();
        let send_until_killed = async || loop {
            let event = event();
            let body = event.body();
            match server.try_post(&body, &sign(&body, SECRET)).await {
                Ok((200, _)) => answered.borrow_mut().push(event.id().to_owned()),
                Ok(other) => assert_eq!(other, answer(503, "unavailable")),
                Err(_) => break,
            }
            if answered.borrow().len() >= enough {
                reached.notify_one();
            }
        };
        let kill = async {
            reached.notified().await;
            server.signal("KILL").await;
        };
        tokio::join!(join_all((0..SENDERS).map(|_| send_until_killed())), kill);
        assert_eq!(server.exit_code().await, None);
    }

    let server = setup.serve().await;
    let answered = answered.into_inner();
    assert!(server.get("/v1/status").await["events"].as_u64().unwrap() >= answered.len() as u64);
    app.wait_for_ids(answered).await;
}

#[tokio::test]
async fn sigkill_under_load_loses_no_answered_event_on_sqlite() {
    sigkill_loses_no_answered_event(Backend::Sqlite).await;
}

#[tokio::test]
async fn sigkill_under_load_loses_no_answered_event_on_postgres() {
    sigkill_loses_no_answered_event(Backend::Postgres).await;
}

/// A limit on the size of files fails writes as a full disk does, and any user may set and lift it.
async fn limit_files(server: &Server, bytes: &str) {
    finish(Command::new("prlimit").args(["--pid", &server.pid(), &format!("--fsize={bytes}:")]), b"").await.ok();
}

#[tokio::test]
async fn a_full_disk_gives_503_until_there_is_room_again() {
    let app = App::start().await;
    let setup = Setup::sqlite().await.forward_to(&app, "timeout = '2s'");
    let server = setup.serve().await;
    limit_files(&server, "500000").await;

    let mut answered = Vec::new();
    let refused = loop {
        let event = event();
        match server.post(&event.body()).await {
            (200, _) => answered.push(event.id().to_owned()),
            other => break (event, other),
        }
        assert!(answered.len() < 5000, "the disk never filled");
    };
    assert_eq!(refused.1, answer(503, "unavailable"));
    assert!(!answered.is_empty());
    eventually("/readyz to fail", async || server.get_as(TOKEN, "/readyz").await.0 == 503).await;

    limit_files(&server, "unlimited").await;
    eventually("/readyz to pass with no event", async || server.get_as(TOKEN, "/readyz").await.0 == 200).await;
    eventually("Stripe's retry to be stored", async || server.post(&refused.0.body()).await.0 == 200).await;
    answered.push(refused.0.id().to_owned());
    app.wait_for_ids(&answered).await;
    assert_eq!(server.get("/v1/status").await["events"], answered.len());
}

#[tokio::test]
async fn a_server_that_starts_on_a_full_disk_waits_for_room() {
    let setup = Setup::sqlite().await;
    setup.serve().await.stop().await;
    let mut command = Command::new("prlimit");
    command.args(["--fsize=1000:", env!("CARGO_BIN_EXE_tillhook"), "serve"]).current_dir(setup.folder.path(""));
    let server = Server::start(command.env_clear()).await;
    server.wait_for_log("waiting for the database").await;
    let body = event().body();
    assert_eq!(server.post(&body).await, answer(503, "unavailable"));

    limit_files(&server, "unlimited").await;
    eventually("Stripe's retry to be stored", async || server.post(&body).await == queued()).await;
}

#[tokio::test]
async fn the_log_leaves_a_small_disk_to_the_events() {
    let setup = Setup::sqlite().await;
    let server = setup.serve().await;
    limit_files(&server, "4000000").await;
    for _ in 0..300 {
        assert_eq!(server.post(&event().body()).await, queued());
    }
}

#[tokio::test]
async fn check_fails_on_a_full_disk() {
    let setup = Setup::sqlite().await;
    setup.serve().await.stop().await;
    let script = "trap '' XFSZ; exec prlimit --fsize=100000 $0 check";
    let mut check = Command::new("sh");
    check.args(["-c", script, env!("CARGO_BIN_EXE_tillhook")]).current_dir(setup.folder.path("")).env_clear();
    let checked = finish(&mut check, b"").await;
    assert!(checked.code == 1 && checked.stdout.contains("free some disk space"), "{checked:#?}");
}

#[tokio::test]
async fn a_second_server_on_one_sqlite_file_is_refused_under_any_name() {
    let setup = Setup::sqlite().await;
    let first = setup.serve().await;
    std::fs::hard_link(setup.folder.path("store.db"), setup.folder.path("hard.db")).unwrap();
    std::os::unix::fs::symlink("store.db", setup.folder.path("soft.db")).unwrap();
    for name in ["store.db", "hard.db", "soft.db"] {
        let second = setup.folder.run(&format!("serve --database {name}")).await;
        second.assert_failed(1, &["already serving", name, "PostgreSQL"]);
    }
    assert_eq!(first.post(&event().body()).await, queued());
}

#[tokio::test]
async fn while_a_file_of_the_store_is_away_no_event_gets_a_200() {
    for name in ["store.db", "store.db-wal", "store.db-shm"] {
        let setup = Setup::sqlite().await.with("alert_after = '1ms'");
        let mut server = setup.serve().await;
        let before = event().body();
        let meanwhile = event().body();
        assert_eq!(server.post(&before).await, queued());

        std::fs::rename(setup.folder.path(name), setup.folder.path("away")).unwrap();
        assert_eq!(server.post(&meanwhile).await, answer(503, "unavailable"), "{name}");
        assert_eq!(server.get_as(TOKEN, "/readyz").await.0, 503);
        assert!(server.wait_for_line("store_unavailable").await.contains("was moved"));

        std::fs::rename(setup.folder.path("away"), setup.folder.path(name)).unwrap();
        assert_eq!(server.post(&meanwhile).await.0, 200);
        // Apply counts as stalled until its next step.
        eventually("readiness", async || server.get_as(TOKEN, "/readyz").await.0 == 200).await;
        server.signal("KILL").await;
        server.exit_code().await;
        assert_eq!(setup.serve().await.get("/v1/status").await["events"], 2);
    }
}

#[tokio::test]
async fn a_quiet_server_notices_that_its_files_are_deleted_and_saves_their_events() {
    let setup = Setup::sqlite().await;
    let mut server = setup.serve().await;
    let body = event().body();
    assert_eq!(server.post(&body).await, queued());
    for name in ["store.db", "store.db-wal", "store.db-shm"] {
        std::fs::remove_file(setup.folder.path(name)).unwrap();
    }
    let saved = server.wait_for_log("the database file was deleted").await;
    assert_eq!(server.get_as(TOKEN, "/readyz").await.0, 503);
    assert_eq!(server.post(&event().body()).await, answer(503, "unavailable"));
    let checked = setup.folder.run("check").await;
    assert!(checked.code == 1 && checked.stdout.contains("moved or deleted"), "{checked:#?}");
    server.stop().await;

    setup.folder.run(&format!("restore {}", saved["copy"].as_str().unwrap())).await.ok();
    assert_eq!(setup.serve().await.post(&body).await, answer(200, "duplicate"));
}

#[tokio::test]
async fn a_backup_that_is_copied_over_the_served_file_stops_the_200s() {
    let setup = Setup::sqlite().await;
    let server = setup.serve().await;
    setup.folder.run("backup b.db").await.ok();
    std::fs::copy(setup.folder.path("b.db"), setup.folder.path("store.db")).unwrap();
    assert_eq!(server.post(&event().body()).await, answer(503, "unavailable"));
}
