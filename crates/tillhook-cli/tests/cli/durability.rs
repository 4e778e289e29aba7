//! A 200 means that the event is safe, whatever then happens to the process or the disk.

use std::cell::RefCell;

use futures_util::future::join_all;
use tokio::process::Command;
use tokio::sync::Notify;

use crate::harness::{App, Backend, SECRET, Server, Setup, answer, event, eventually, finish, queued, sign};

const KILLS: usize = 20;
const SENDERS: usize = 8;

async fn sigkill_loses_no_answered_event(backend: Backend) {
    let app = App::start().await;
    // Short leases, so that those of a killed server are soon over.
    let keys = "timeout = '2s'\nretry = { first = '50ms', max = '200ms', attempts = 1000 }";
    let setup = Setup::on(backend).await.forward_to(&app, keys);
    let (answered, mut random) = (RefCell::new(Vec::new()), fastrand::Rng::with_seed(9));

    for _ in 0..KILLS {
        let mut server = setup.serve().await;
        let (enough, reached) = (answered.borrow().len() + random.usize(1..60), Notify::new());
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
    let used = setup.folder.path("store.db-wal").metadata().unwrap().len();
    limit_files(&server, &(used + 500_000).to_string()).await;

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

    limit_files(&server, "unlimited").await;
    eventually("Stripe's retry to be stored", async || server.post(&refused.0.body()).await.0 == 200).await;
    answered.push(refused.0.id().to_owned());
    app.wait_for_ids(&answered).await;
    assert_eq!(server.get("/v1/status").await["events"], answered.len());
}

#[tokio::test]
async fn a_second_server_on_one_sqlite_file_is_refused() {
    let setup = Setup::sqlite().await;
    let first = setup.serve().await;
    setup.folder.run("serve").await.assert_failed(1, &["already serving", "store.db", "PostgreSQL"]);
    assert_eq!(first.post(&event().body()).await, queued());
}
