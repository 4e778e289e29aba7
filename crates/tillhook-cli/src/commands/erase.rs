//! `tillhook erase`

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use tillhook::{EraseRequest, Erasure};

use super::bulk::Confirmation;
use super::describe::counted;
use crate::client::Remote;
use crate::output::{Escaped, Output};

/// After an upgrade the server may read every stored body a few times before it answers.
const TIMEOUT: Duration = Duration::from_secs(6 * 3600);
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A customer's id, an e-mail address, or the id of a guest's PaymentIntent, Checkout Session or charge
    customer: String,
    /// The source, where there are several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let client = args.remote.client(file)?;
    let request = EraseRequest { customer: args.customer, source: args.source, dry_run: !args.confirmation.yes };
    let spinner = ProgressBar::new_spinner().with_message("searching").with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(TICK);
    // In the body, so that no proxy logs the address.
    let erasure: Erasure = client.post(&["erase"]).with_body(&request).within(TIMEOUT).json().await?;
    drop(spinner);
    args.output.print(&erasure, || report(&erasure, request.dry_run))?;
    args.confirmation.exit_code()
}

fn report(erasure: &Erasure, dry_run: bool) -> String {
    let Erasure {
        customers, events, facts, replies, ledger_rows, unfinished_deliveries, left, tables, may_linger, ..
    } = erasure;
    let whose =
        if customers.is_empty() { "this person".to_owned() } else { Escaped(&customers.join(", ")).to_string() };
    let mut lines = vec![format!(
        "{} the personal data of {whose} from {}, {} and {}, and from whatever arrives about them later.",
        if dry_run { "This would erase" } else { "Erased" },
        counted(*events, "event", "events"),
        counted(*facts, "fact", "facts"),
        counted(*ledger_rows, "ledger row", "ledger rows"),
    )];
    if events + facts + replies + ledger_rows == 0 {
        lines.push(
            "Nothing that is stored is known to be theirs. If you expected otherwise, check the spelling.".to_owned(),
        );
    }
    if *unfinished_deliveries > 0 {
        let count = counted(*unfinished_deliveries, "waiting or dead delivery", "waiting or dead deliveries");
        lines.push(format!("Kept, to go out with no name or address: {count}. Let an order reach the app first."));
    }
    if !left.is_empty() {
        lines.push(format!(
            "Left alone, though they hold the e-mail address: {}. Those are other customers, who can be erased by id, \
             or records that have it in passing.",
            Escaped(&left.join(", "))
        ));
    }
    if !tables.is_empty() {
        lines.push(format!(
            "The tables of {} keep it until they are next written, which a pause or an outage holds up. \
             `tillhook status` shows what waits.",
            tables.join(", ")
        ));
    }
    if *may_linger {
        lines.push("Old copies can stay in the database's free space and log until those are overwritten.".to_owned());
    }
    lines.join("\n")
}
