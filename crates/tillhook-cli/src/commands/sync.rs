//! `tillhook sync`

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use jiff::Timestamp;
use tillhook::Engine;
use tillhook::query::{RequestError, Scope};
use tillhook::sync::{Standing, SyncOptions, SyncProgress};

use super::describe::counted;
use super::filters;
use super::job::{self, JobFlags, StripeJob};
use crate::config::value;

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look, such as 2h or 2027-01-02; Stripe keeps 30 days [default: the source's first start]
    #[arg(long, value_name = "TIME", value_parser = how_long_ago)]
    since: Option<Duration>,
    /// Deliver events from before the source's first start or the cut-over too; otherwise they go only into the ledger
    #[arg(long, requires = "since")]
    deliver: bool,
    #[command(flatten)]
    flags: JobFlags,
}

pub async fn run(Args { since, deliver, flags }: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    job::run(SyncOptions { since, deliver }, flags, file).await
}

fn how_long_ago(text: &str) -> Result<Duration, &'static str> {
    let until_now = |time| Timestamp::now().duration_since(time).try_into().or(Err("must not be in the future"));
    value::duration(text.trim()).or_else(|_| filters::time(text).and_then(until_now))
}

impl StripeJob for SyncOptions {
    const NAME: &str = "sync";
    type Progress = SyncProgress;

    fn parameters(&self) -> Vec<(&'static str, String)> {
        let since = self.since.map(|since| ("since", format!("{}s", since.as_secs())));
        since.into_iter().chain([("deliver", self.deliver.to_string())]).collect()
    }

    async fn start(&self, engine: &Engine, scope: &Scope) -> Result<SyncProgress, RequestError> {
        engine.start_sync(scope, *self).await
    }

    async fn look(engine: &Engine, scope: &Scope) -> Result<Option<SyncProgress>, RequestError> {
        engine.sync_progress(scope).await
    }

    fn standing(progress: &SyncProgress) -> &Standing {
        &progress.standing
    }

    fn draw(progress: &SyncProgress, bar: &ProgressBar) -> anyhow::Result<()> {
        let SyncProgress { started_at, since, reached, listed, missing, recovered, .. } = *progress;
        // Stripe gives no total, so the listing is measured in the time that it has gone back over.
        let back_to =
            |time: Option<Timestamp>| time.map_or(0, |it| started_at.duration_since(it).as_secs().max(0) as u64);
        let (position, length, doing) = if progress.listing {
            (
                back_to(reached),
                back_to(since),
                format!("{} listed, {} missing", HumanCount(listed), HumanCount(missing)),
            )
        } else {
            (recovered, missing, format!("{} of {} stored", HumanCount(recovered), HumanCount(missing)))
        };
        bar.set_style(ProgressStyle::with_template("{bar:30} {prefix} {wide_msg}")?);
        bar.set_prefix(doing);
        bar.set_length(length.max(1));
        bar.set_position(position);
        Ok(())
    }

    fn summary(progress: &SyncProgress) -> String {
        let since = progress.since.map(|since| format!(" since {since}")).unwrap_or_default();
        let listed = counted(progress.listed, "event", "events");
        let mut text = format!("Stripe listed {listed}{since}; recovered {}.", progress.recovered);
        if progress.history > 0 {
            text += &format!(
                " Of those, {} went only into the ledger, since they are from before the first start or from a time \
                 when the endpoint may have led elsewhere; `--since TIME --deliver` sends them to the app as well.",
                progress.history
            );
        }
        text
    }
}
