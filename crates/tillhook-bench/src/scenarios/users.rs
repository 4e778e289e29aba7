//! Look-ups of access and rebuilds, with many users and with plans.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use super::{ROUNDS, destination, history::until_timers_have_fired};
use crate::{
    load::{Load, spread},
    report,
    server::{Bench, Program, Server, TOKEN},
    sink::Sink,
    traffic::{Customer, Traffic},
};

const CONNECTIONS: usize = 32;
const ROUND: Duration = Duration::from_secs(2);
const EVENT_RATE: f64 = 1000.0;
/// The events of one measurement beside a rebuild. They follow one another for as long as it runs.
const EVENTS: usize = 2000;

pub async fn users(bench: &Bench) -> Result<()> {
    let sink = Sink::start().await?;
    let plans = format!(
        "[plans.free]\ndefault = true\nlimits = {{ projects = 1 }}\n\
         [plans.pro]\nproducts = ['{}']\nlimits = {{ projects = 20 }}\n",
        Traffic::product()?
    );
    let server = bench.start(Program::Tillhook(&(destination("app", &sink, "") + &plans))).await?;
    let mut users = Vec::new();
    for size in [bench.size(10_000), bench.size(1_000_000)] {
        users.extend(Load::of(Traffic::users()?, size - users.len()).send(server.port).await?.subscribers);
        until_timers_have_fired(&server).await?;
        server.tidy().await?;
        look_ups(&server, &users).await?;
    }
    rebuild(&server, "an edit of the plans", server.reload_with("features = ['export']\n")).await?;
    rebuild(&server, "`rebuild --yes`", async { server.command(&["rebuild", "--yes"]).await.map(drop) }).await?;
    report("memory", format!("{:.0} MB at most", server.memory("VmHWM")?));
    Ok(())
}

async fn look_ups(server: &Server, users: &[Customer]) -> Result<()> {
    let any_user = || format!("/v1/access/{}", Traffic::reference(&users[fastrand::usize(..users.len())]));
    ensure!(server.get(&any_user()).await?["plan"] == "pro", "a subscriber has no plan");
    let stranger = || format!("/v1/access/user_{}", fastrand::u64(..));
    let health = || "/healthz".to_owned();
    for (who, path) in [("subscribers", &any_user as &dyn Fn() -> String), ("users who never paid", &stranger)] {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let most = ask(server, CONNECTIONS, ROUND, &health).await?.len() as f64;
            let answered = ask(server, CONNECTIONS, ROUND, path).await?.len() as f64;
            rounds.push((answered / most, answered / ROUND.as_secs_f64()));
        }
        rounds.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (share, rate) = rounds[ROUNDS / 2];
        report(&format!("{} stored: {who}", users.len()), format!("{rate:.0}/s, {:.0}% of /healthz", share * 100.0));
    }
    for connections in [1, CONNECTIONS] {
        let load = Load { rate: Some(EVENT_RATE), ..Load::mixed(2 * EVENTS)? };
        let asking = ask(server, connections, Duration::from_secs_f64(load.events as f64 / EVENT_RATE), &any_user);
        let (times, _) = tokio::try_join!(asking, load.send(server.port))?;
        report(&format!("{connections} at a time, beside 1,000 events a second"), spread(times));
    }
    Ok(())
}

/// Sends requests for a while, each as soon as the last on its connection is answered, and gives the time of each.
async fn ask(server: &Server, connections: usize, time: Duration, path: &dyn Fn() -> String) -> Result<Vec<Duration>> {
    let until = Instant::now() + time;
    let connection = async || {
        let mut stream = TcpStream::connect(server.admin.trim_start_matches("http://")).await?;
        stream.set_nodelay(true)?;
        let mut buffer = Vec::with_capacity(4096);
        let mut times = Vec::new();
        while Instant::now() < until {
            buffer.clear();
            write!(buffer, "GET {} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n\r\n", path())?;
            let began = Instant::now();
            AsyncWriteExt::write_all(&mut stream, &buffer).await?;
            buffer.clear();
            while !buffer.ends_with(b"}") && !buffer.ends_with(b"ok\n") {
                ensure!(stream.read_buf(&mut buffer).await? > 0, "the server closed the connection");
            }
            times.push(began.elapsed());
            ensure!(buffer.get(9..12) == Some(b"200"), "unexpected answer: {}", String::from_utf8_lossy(&buffer));
        }
        Ok(times)
    };
    Ok(try_join_all((0..connections).map(|_| connection())).await?.concat())
}

async fn rebuild(server: &Server, cause: &str, start: impl Future<Output = Result<()>>) -> Result<()> {
    let is_running = async || server.get("/v1/rebuild").await?["running"].as_bool().context("no progress is given");
    let began = Instant::now();
    let watching = async {
        while !is_running().await? {
            sleep(Duration::from_millis(5)).await;
        }
        let mut answers = Vec::new();
        while is_running().await? {
            answers.extend(Load { rate: Some(EVENT_RATE), ..Load::mixed(EVENTS)? }.send(server.port).await?.answers);
        }
        Ok(answers)
    };
    let ((), answers) = tokio::try_join!(start, watching)?;
    report(&format!("a rebuild after {cause}"), format!("{:.0} s", began.elapsed().as_secs_f64()));
    report("1,000 a second meanwhile, until the answer", spread(answers));
    Ok(())
}
