//! The drill on three real libraries, directly and behind tillhook. The table in docs/drill.md has the expected results.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::process::Command;

use super::{OLD_SECRET, drill, reserve_port, shortfalls, with_outage_of, with_status};
use crate::harness::{Backend, SECRET, Server, Setup, tool};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/drill.md");
const APPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries");

struct Library {
    /// The heading of its column in the manual.
    name: &'static str,
    program: String,
    file: &'static str,
    webhook_path: &'static str,
    /// More arguments for the drill.
    args: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    BehindTillhook,
}

impl Library {
    async fn drill(&self, route: Route) -> Value {
        let (_reserved, port) = reserve_port();
        let own = Setup::on(Backend::Postgres).await;
        // With nothing else in its environment, its only Stripe is the fake.
        let mut command = Command::new(&self.program);
        command.arg(format!("{APPS}/{}", self.file)).env_clear().env("PATH", tool("PATH"));
        command.env("DATABASE_URL", &own.database.location).env("STRIPE_WEBHOOK_SECRET", SECRET);
        let app = Server::spawn(command.env("STRIPE_API_PORT", &port).env("NODE_ENV", "production"));
        let url = app.wait_for_line("Listening on ").await.replace("Listening on ", "");
        let webhook = format!("{url}{}", self.webhook_path);

        let mut setup = Setup::sqlite().await;
        setup.source += &format!("\napi_key = 'rk_test_drill'\napi_base = 'http://127.0.0.1:{port}'");
        setup.tables =
            format!("[destinations.app]\nurl = '{webhook}'\nevents = ['*']\nretry = {{ first = '1s', max = '2s' }}");
        let server = if route == Route::Direct { None } else { Some(setup.serve().await) };
        let target = server.as_ref().map_or(webhook, |server| format!("{}/webhooks/stripe", server.url));
        let mut command = drill(&setup.folder, &target);
        command.args(server.iter().flat_map(|server| ["--admin-url", &server.admin_url]));
        command.env("APP", &url).args(["--json", "--probe", &format!("{url}/probe"), "--stripe-api", &port]);
        command.args(["--api-version", "dahlia", "--seed", "1", "--wait", "20s", "--timeout", "60s"]);
        command.args(["--old-secret", OLD_SECRET]).args(self.args);
        let output = with_outage_of(&mut command, &own.database.location).kill_on_drop(true).output().await.unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let counts = format!("{} passed, {} failed, in {} s", report["passed"], report["failed"], report["seconds"]);
        println!("{}, {route:?}: {counts}\n{}", self.name, shortfalls(&report));
        assert_eq!(report["error"], Value::Null);
        assert_eq!(format!("{report:#}").lines().find(|line| line.contains("the fake API can't")), None);
        report
    }

    async fn does_as_the_manual_says(&self, route: Route) {
        let manual = std::fs::read_to_string(MANUAL).unwrap();
        let section = manual.split("\n## ").find(|section| section.starts_with("Real libraries")).unwrap();
        let rows = section.lines().filter(|line| line.starts_with('|'));
        let rows: Vec<Vec<_>> = rows.map(|row| row.split('|').skip(1).map(str::trim).collect()).collect();
        let rows = &rows[rows.iter().position(|row| row[0] == "scenario").unwrap()..];
        let column = rows[0].iter().position(|heading| *heading == self.name).unwrap();
        let column = column + usize::from(route == Route::BehindTillhook);
        let marked = |mark: &str| -> BTreeSet<_> {
            let rows = rows.iter().filter(|row| row[column] == mark);
            rows.flat_map(|row| row[0].split(", ").map(|name| name.trim_matches('`'))).collect()
        };
        let total = |name: &str| rows.iter().find(|row| row[0] == name).unwrap()[column].trim_matches('*');

        let report = self.drill(route).await;
        let passed = with_status(&report, "passed");
        let failed = with_status(&report, "failed");
        assert_eq!(&failed - &marked("at times"), marked("✗"));
        assert_eq!(&marked("✓") - &passed, BTreeSet::new());
        assert_eq!(&marked("–") - &with_status(&report, "not_checked"), BTreeSet::new());
        assert_eq!(total("**failed**"), (marked("✗").len() + marked("at times").len()).to_string());
        assert_eq!(total("**checked**"), (passed.len() + failed.len()).to_string());
    }
}

fn better_auth() -> Library {
    Library {
        name: "better-auth",
        program: "node".into(),
        file: "better-auth.mjs",
        webhook_path: "/api/auth/stripe/webhook",
        args: &["--setup", r#"curl -sSf "$APP/setup?customer=$DRILL_CUSTOMER&scenario=$DRILL_SCENARIO""#],
    }
}

fn sync_engine() -> Library {
    Library {
        name: "sync-engine",
        program: "node".into(),
        file: "sync-engine.mjs",
        webhook_path: "/webhook",
        args: &[],
    }
}

fn dj_stripe() -> Library {
    Library {
        name: "dj-stripe",
        program: tool("TILLHOOK_TEST_LIBRARIES_PYTHON"),
        file: "dj_stripe.py",
        webhook_path: "/stripe/webhook/00000000-0000-4000-8000-000000000000/",
        args: &[],
    }
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn better_auth_directly() {
    better_auth().does_as_the_manual_says(Route::Direct).await;
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn better_auth_behind_tillhook() {
    better_auth().does_as_the_manual_says(Route::BehindTillhook).await;
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn sync_engine_directly() {
    sync_engine().does_as_the_manual_says(Route::Direct).await;
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn sync_engine_behind_tillhook() {
    sync_engine().does_as_the_manual_says(Route::BehindTillhook).await;
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn dj_stripe_directly() {
    dj_stripe().does_as_the_manual_says(Route::Direct).await;
}

#[tokio::test]
#[ignore = "run scripts/test-libraries"]
async fn dj_stripe_behind_tillhook() {
    dj_stripe().does_as_the_manual_says(Route::BehindTillhook).await;
}
