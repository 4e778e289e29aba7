//! Whether anything grows with what is stored.

use std::time::{Duration, Instant};

use anyhow::Result;
use tillhook_core::ledger::Rules;
use tokio::time::sleep;

use super::{FLOOD, ROUNDS, Rates, destination, forwarding, operations::reads};
use crate::{
    load::{Load, spread},
    report,
    server::{Bench, Program, Server},
    sink::Sink,
};

pub async fn backlog(bench: &Bench) -> Result<()> {
    let (sink, events) = (Sink::start().await?, bench.size(1_000_000));
    let server = bench.start(Program::Tillhook(&destination("app", &sink, "down"))).await?;
    Load::mixed(events)?.send(server.port).await?;
    let waiting = &server.until(|_| true).await?["deliveries"]["waiting"];
    let (now, peak) = (server.memory("VmRSS")?, server.memory("VmHWM")?);
    report(&format!("{waiting} deliveries waiting"), format!("{now:.0} MB, {peak:.0} MB at most"));
    Ok(())
}

pub async fn history(bench: &Bench) -> Result<()> {
    let (events, mut empty, mut full) = (bench.size(FLOOD), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (server, sink) = forwarding(bench).await?;
        empty.push(Rates::measure(&server, &sink, Load::mixed(events)?, 0).await?);
    }
    let ((server, sink), stored) = (forwarding(bench).await?, bench.size(2_000_000));
    report(&format!("{stored} events in one flood"), Rates::measure(&server, &sink, Load::mixed(stored)?, 0).await?);
    until_timers_have_fired(&server).await?;
    for round in 0..ROUNDS {
        full.push(Rates::measure(&server, &sink, Load::mixed(events)?, stored + round * events).await?);
    }
    report("into an empty store", Rates::median(&empty));
    report("into that one", Rates::median(&full).against(Rates::median(&empty)));
    let total = server.until_idle().await?["events"].as_f64().unwrap_or(f64::NAN);
    report("disk", format!("{:.0} bytes for each event", server.disk_bytes().await? / total));

    // The same load without and with a reader of pages, to see whether either holds up the other.
    let steady = || Ok::<_, anyhow::Error>(Load { rate: Some(1000.0), ..Load::mixed(bench.size(10_000))? });
    report("answers at 1,000 a second", spread(steady()?.send(server.port).await?.answers));
    let reading = async {
        let began = Instant::now();
        reads(&server, "meanwhile").await.map(|()| began.elapsed())
    };
    let (sent, read_for) = tokio::try_join!(steady()?.send(server.port), reading)?;
    // Answers are in the order of their arrival, one for each millisecond.
    let during = sent.answers.into_iter().take(read_for.as_millis() as usize).collect();
    report(&format!("and during the {read_for:.1?} of reading"), spread(during));
    Ok(())
}

/// A fact that waits for a Checkout Session is recorded only after the backlog, and that work belongs to its own flood.
async fn until_timers_have_fired(server: &Server) -> Result<()> {
    sleep(Rules::default().session_wait).await;
    loop {
        let before = server.until_idle().await?;
        sleep(Duration::from_secs(1)).await;
        if server.until_idle().await?["facts"] == before["facts"] {
            return Ok(());
        }
    }
}
