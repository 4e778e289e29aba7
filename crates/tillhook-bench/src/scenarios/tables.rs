//! How closely the app's tables follow events, and how long they take to fill and to audit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use crate::{
    load::{Load, spread},
    report,
    server::{Bench, PATIENCE, Program, Server, connect},
    traffic::Traffic,
};

const RATE: f64 = 1000.0;
/// A row is looked for this often, so its figure may be this much too high.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// The longest gap between two timed events. It is random, so that they fall anywhere in the writer's cycle.
const MAX_GAP_MS: u64 = 60;
const WEIGH_EVERY: Duration = Duration::from_millis(20);

fn destination(url: &str) -> String {
    format!("[destinations.db]\ntables = '{url}'\n")
}

pub async fn following(bench: &Bench) -> Result<()> {
    let url = bench.empty_postgres("app").await?;
    let app = connect(&url).await?;
    let server = bench.start(Program::Tillhook(&destination(&url))).await?;
    server.until_idle().await?;
    let events = bench.size(20_000);
    let until = Instant::now() + Duration::from_secs_f64(events as f64 / RATE);
    let load = Load { rate: Some(RATE), ..Load::mixed(events)? }.send(server.port);
    let (sent, delays) = tokio::try_join!(load, time_signups(&server, &app, until))?;
    report("1,000 a second, until the answer", spread(sent.answers));
    report(&format!("until a user's row can be read ({} signups)", delays.len()), spread(delays));
    Ok(())
}

/// Signs up one user after another, and times each from its request until the app sees its row.
async fn time_signups(server: &Server, app: &Client, until: Instant) -> Result<Vec<Duration>> {
    let look = app.prepare("SELECT FROM billing.users WHERE reference = $1 AND active").await?;
    let mut delays = Vec::new();
    while Instant::now() < until {
        let reference = format!("timed-{}", delays.len());
        let sent = Load { connections: 1, ..Load::of(Traffic::signups_of(&reference)?, 1) }.send(server.port).await?;
        while app.query(&look, &[&reference]).await?.is_empty() {
            ensure!(sent.began.elapsed() < PATIENCE, "a row was never written");
            sleep(LOOK_EVERY).await;
        }
        delays.push(sent.began.elapsed());
        sleep(Duration::from_millis(fastrand::u64(..MAX_GAP_MS))).await;
    }
    Ok(delays)
}

pub async fn filling(bench: &Bench) -> Result<()> {
    for users in bench.sizes(100_000) {
        let server = bench.start(Program::Tillhook("")).await?;
        Load::of(Traffic::users()?, users).send(server.port).await?;
        super::history::until_timers_have_fired(&server).await?;
        server.tidy().await?;
        let url = bench.empty_postgres("app").await?;
        let before = server.memory("VmRSS")?;
        let peak = std::cell::Cell::new(before);

        let began = Instant::now();
        server.reload_with(&destination(&url)).await?;
        let rows_written = async |least: usize| {
            let is_reached = |status: &serde_json::Value| {
                peak.update(|peak| peak.max(server.memory("VmRSS").unwrap_or(f64::INFINITY)));
                let db = &status["destinations"][0];
                db["tables"]["filling"] == false || db["deliveries"]["done"].as_u64() >= Some(least as u64)
            };
            server.until(is_reached).await.map(|_| began.elapsed().as_secs_f64())
        };
        let first = rows_written(users).await?;
        let all = rows_written(usize::MAX).await?;

        let app = connect(&url).await?;
        for table in ["users", "customers", "subscriptions"] {
            let rows: i64 = app.query_one(&format!("SELECT count(*) FROM billing.{table}"), &[]).await?.try_get(0)?;
            ensure!(rows == users as i64, "{table} has {rows} rows in place of {users}");
        }
        report(&format!("{users} users"), format!("{first:.1} s"));
        report("with their customers and subscriptions", format!("{all:.1} s"));
        report("memory", format!("{before:.0} MB before, {:.0} MB at most", peak.get()));
        audit(&server, &app).await?;
    }
    Ok(())
}

/// Audits an export of the tables' own users, so any finding is a fault and fails the command.
async fn audit(server: &Server, app: &Client) -> Result<()> {
    let sql = "SELECT string_agg(concat_ws(',', reference, customer, active), E'\n') FROM billing.users";
    let rows: String = app.query_one(sql, &[]).await?.try_get(0)?;
    std::fs::write(server.folder.path().join("users.csv"), format!("id,customer,active\n{rows}"))?;
    let mut peak = 0.0_f64;
    let mut command = std::pin::pin!(server.command(&["audit", "users.csv"]));
    let took = loop {
        match timeout(WEIGH_EVERY, &mut command).await {
            Ok(took) => break took?,
            Err(_) => peak = peak.max(server.memory("VmRSS")?),
        }
    };
    report("an audit of them all", format!("{:.1} s, {peak:.0} MB at most", took.as_secs_f64()));
    Ok(())
}
