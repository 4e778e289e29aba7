//! Crashes, outages and restores on either side.

use tillhook::{AlertKind, DestinationState, Store, internal::Internals};

use super::*;

const IS_BLOCKED: &str =
    "EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = 'billing.tillhook_state'::regclass
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

impl AppDatabase {
    /// Lets a batch be read from the ledger and not be written, until the transaction on this connection ends.
    async fn block_writes(&self) -> Client {
        let blocker = self.database.client().await;
        blocker.batch_execute("BEGIN; LOCK TABLE billing.tillhook_state IN EXCLUSIVE MODE").await.unwrap();
        blocker
    }
}

async fn alerts(rig: &Rig, after: u64) -> Vec<(AlertKind, String)> {
    rig.engine.watch_once().await.unwrap();
    rig.pass(seconds(after)).await;
    rig.engine.watch_once().await.unwrap();
    rig.engine.status().await.unwrap().alerts.into_iter().map(|alert| (alert.kind, alert.text)).collect()
}

on_every_store! {
    async fn a_crash_at_any_point_of_a_batch_loses_nothing(backend) {
        let (rig, app) = with_tables(backend).await;
        rig.send(&signup("tillhook dies before the write")).await;
        let blocker = app.block_writes().await;
        rig.crash_at(app.wait_until(IS_BLOCKED)).await;
        let rig = rig.restart(async |_| drop(blocker)).await;
        rig.pass(seconds(40)).await;
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 1);

        rig.send(&signup("the app's database dies during it")).await;
        let blocker = app.block_writes().await;
        tokio::join!(rig.settle(), async {
            app.wait_until(IS_BLOCKED).await;
            app.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE datname = current_database() AND wait_event_type = 'Lock'").await;
        });
        assert_eq!(status(&rig).await.state, DestinationState::Outage);
        drop(blocker);
        rig.settle().await;
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 2);

        rig.send(&signup("tillhook dies after it")).await;
        let blocker = app.block_writes().await;
        let (settled, ()) = tokio::join!(rig.engine.run_until_idle(), async {
            app.wait_until(IS_BLOCKED).await;
            rig.database.execute("ALTER TABLE table_writers RENAME TO away").await;
            drop(blocker);
        });
        assert!(settled.is_err());
        let versions = "SELECT xmin FROM billing.users ORDER BY id";
        let written = app.texts(versions).await;
        let rig = rig.restart(async |store| store.execute("ALTER TABLE away RENAME TO table_writers").await).await;
        assert!(status(&rig).await.deliveries.waiting > 0);
        rig.pass(seconds(40)).await;
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 3);
        assert_eq!(app.texts(versions).await, written, "the repeat changes nothing");
    }

    async fn a_batch_that_a_later_one_has_overtaken_changes_nothing(backend) {
        let (rig, app) = with_tables(backend).await;
        let story = Story::fresh();
        rig.deliver(&subscription(&story, "created", "42")).await;
        rig.send(&subscription(&story, "deleted", "42")).await;
        let later = app.block_writes().await;
        tokio::join!(rig.settle(), async {
            app.wait_until(IS_BLOCKED).await;
            rig.engine.pause("db").await.unwrap();
            let batch = "UPDATE billing.tillhook_state SET revision = revision + 100; UPDATE billing.users SET status = 'later'; COMMIT";
            later.batch_execute(batch).await.unwrap();
        });
        assert_eq!(app.texts("SELECT status FROM billing.users").await, ["later"]);
        assert_eq!(status(&rig).await.outage_cause, None);

        rig.engine.resume("db").await.unwrap();
        rig.settle().await;
        app.assert_equal(&rig).await;
    }

    async fn an_outage_is_told_and_loses_nothing(backend) {
        let (rig, app) = with_tables(backend).await;
        let refusing = tokio::net::TcpSocket::new_v4().unwrap();
        refusing.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("postgres://app:hunter2@{}/app", refusing.local_addr().unwrap());
        rig.reconfigure(|settings| settings.destinations = vec![Destination::tables("db", Tables::new(&url))]).await;
        rig.deliver(&signup("42")).await;
        let [(AlertKind::Outage, text)] = &alerts(&rig, 4 * 86_400).await[..] else { panic!("no outage") };
        assert!(text.contains("refused") && text.contains("rows") && !text.contains("hunter2"), "{text}");
        assert!(!format!("{:?}", rig.engine.settings()).contains("hunter2"));
        let page = rig.engine.metrics().await;
        assert!(page.contains("tillhook_destination_outage{destination=\"db\"} 1"), "{page}");
        assert!(page.contains("tillhook_backlog_age_seconds{destination=\"db\"} 345600"), "{page}");

        rig.reconfigure(|settings| app.install(settings)).await;
        assert_eq!(alerts(&rig, 1).await, []);
        assert_eq!(status(&rig).await.state, DestinationState::Healthy);
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 1);
    }

    async fn a_refused_row_holds_no_other_up_and_is_tried_until_it_is_taken(backend) {
        let (rig, app) = with_tables(backend).await;
        app.run("ALTER TABLE billing.users ADD CONSTRAINT choosy CHECK (reference <> 'bad@example.com')").await;
        for reference in ["a", "bad@example.com", "c"] {
            rig.send(&signup(reference)).await;
        }
        rig.settle().await;
        assert_eq!(app.texts("SELECT reference FROM billing.users ORDER BY 1").await, ["a", "c"]);
        let DestinationStatus { state, deliveries, tables, .. } = status(&rig).await;
        assert_eq!((state, deliveries.waiting), (DestinationState::Healthy, 1));
        assert!(tables.unwrap().refusal.unwrap().contains("choosy"));
        let [(AlertKind::FailingDeliveries, text)] = &alerts(&rig, 300).await[..] else { panic!("no alert") };
        assert!(text.contains("choosy") && text.contains("of users") && !text.contains("bad@"), "{text}");

        app.run("ALTER TABLE billing.users DROP CONSTRAINT choosy").await;
        assert_eq!(alerts(&rig, 60).await, []);
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 3);
    }

    async fn a_row_that_the_app_has_locked_holds_no_other_up(backend) {
        let (rig, app) = with_tables(backend).await;
        let story = Story::fresh();
        rig.deliver(&subscription(&story, "created", "locked")).await;
        let holder = app.database.client().await;
        holder.batch_execute("BEGIN; SELECT FROM billing.users FOR UPDATE").await.unwrap();
        rig.send(&subscription(&story, "deleted", "locked")).await;
        rig.deliver(&signup("new")).await;
        assert_eq!(app.texts("SELECT reference FROM billing.users WHERE active ORDER BY 1").await, ["locked", "new"]);
        assert!(status(&rig).await.tables.unwrap().refusal.unwrap().contains("lock"));

        holder.batch_execute("COMMIT").await.unwrap();
        rig.pass(seconds(60)).await;
        assert_eq!(app.assert_equal(&rig).await["users"]["locked"]["active"], false);
    }

    async fn a_damaged_ledger_row_holds_no_other_up(backend) {
        let (rig, app) = with_tables(backend).await;
        rig.deliver(&signup("damaged")).await;
        rig.deliver(&signup("sound")).await;
        rig.database.execute("UPDATE ledger SET state = substr(state, 1, 9) WHERE id = 'damaged'").await;
        app.run("UPDATE billing.users SET status = 'by hand'").await;
        rig.engine.refill("db").await.unwrap();
        rig.settle().await;
        assert_eq!(app.texts("SELECT status FROM billing.users ORDER BY id").await, ["by hand", "active"]);
        assert!(status(&rig).await.tables.unwrap().refusal.unwrap().contains("damaged"));
    }

    async fn the_tables_are_right_after_either_side_is_restored(backend) {
        let (rig, app) = with_tables(backend).await;
        let story = Story::fresh();
        rig.deliver(&subscription(&story, "created", "early")).await;
        let folder = tempfile::tempdir().unwrap();
        let backup = folder.path().join("backup.db");
        Store::back_up(&rig.database.location, &backup, false, |_, _| {}).await.unwrap();
        let revision = app.texts("SELECT revision FROM billing.tillhook_state").await.remove(0);
        rig.send(&subscription(&story, "deleted", "early")).await;
        rig.deliver(&signup("late")).await;

        app.run(&format!(
            "DELETE FROM billing.users WHERE id = 'late'; DELETE FROM billing.tillhook_removals;
             UPDATE billing.tillhook_state SET revision = {revision}"
        )).await;
        rig.settle().await;
        assert_eq!(app.assert_equal(&rig).await["users"].len(), 2);

        let restored = Database::new(backend).await;
        Store::restore(&restored.location, &backup, |_, _| {}).await.unwrap();
        let rig = Rig::at(restored.into(), rig.clock.clone(), |settings| app.install(settings)).await;
        rig.database.execute("INSERT INTO sync_jobs (source, account, task, catch_up_to) VALUES ('stripe', '', 0, 1)").await;
        rig.settle().await;
        assert_eq!(app.texts("SELECT active FROM billing.users ORDER BY id").await, ["false", "true"], "while it catches up");
        rig.database.execute("DELETE FROM sync_jobs").await;
        rig.settle().await;
        let users = app.assert_equal(&rig).await.remove("users").unwrap();
        assert_eq!((users.len(), &users["early"]["active"]), (1, &json!(true)));
    }
}
