//! Whether anything grows with what is stored.

use anyhow::Result;

use super::{FLOOD, ROUNDS, Rates, destination, forwarding, operations::reads};
use crate::{
    load::Load,
    report,
    server::{Bench, Program},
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
    for round in 0..ROUNDS {
        full.push(Rates::measure(&server, &sink, Load::mixed(events)?, stored + round * events).await?);
    }
    report("into an empty store", Rates::median(&empty));
    report("into that one", Rates::median(&full).against(Rates::median(&empty)));
    let total = server.until_idle().await?["events"].as_f64().unwrap_or(f64::NAN);
    report("disk", format!("{:.0} bytes for each event", server.disk_bytes().await? / total));

    // The pages are read while events keep coming, to see whether either holds up the other.
    let steady = Load { rate: Some(1000.0), ..Load::mixed(bench.size(10_000))? };
    let (sent, ()) = tokio::try_join!(steady.send(server.port), reads(&server, "meanwhile"))?;
    report("answers at 1,000 a second meanwhile", crate::load::spread(sent.answers));
    Ok(())
}
