//! `tillhook drill`

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tillhook_core::secret::SigningSecret;
use tillhook_drill::report::{self, Report};
use tillhook_drill::sample::{ApiVersion, Assignment};
use tillhook_drill::{AdminApi, Also, Drill, DrillError, Options, Outage, Probe, scenario};
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use super::signing::Secrets;
use crate::config::{AdminToken, Config, ConfigError, Flags, Purpose, value};
use crate::output::{Output, print_line};

const SEEING: &str = "Seeing effects";
const CHOOSING: &str = "Choosing scenarios";
const OWN_DATA: &str = "Your app's own data";
const ENABLING: &str = "Enabling more scenarios";
const PACE: &str = "Pace";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tillhook drill localhost:3000/webhook --secret whsec_…
  tillhook drill localhost:3000/webhook --secret whsec_… --probe localhost:3000/probe --only seven
  tillhook drill localhost:8455/webhooks/stripe --probe-tillhook")]
pub struct Args {
    /// Where the endpoint takes Stripe's events
    #[arg(required_unless_present = "list")]
    url: Option<String>,
    #[command(flatten)]
    secrets: Secrets,
    /// Allow an endpoint or probe that is not on this machine
    #[arg(long)]
    allow_remote: bool,
    /// Fail unless every selected scenario was checked, for CI
    #[arg(long)]
    strict: bool,
    /// Also write the report to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    output: Output,

    /// Ask GET URL?session=…&subscription=… for {"fulfilments": N, "subscription_status": "…"}
    #[arg(long, value_name = "URL", group = "probes", help_heading = SEEING)]
    probe: Option<String>,
    /// Run this for the same JSON, with the ids in DRILL_SESSION and DRILL_SUBSCRIPTION
    #[arg(long, value_name = "COMMAND", group = "probes", help_heading = SEEING)]
    probe_command: Option<String>,
    /// Read a tillhook's admin API [default: the configured one, or else dev's]
    #[arg(long, value_name = "URL", group = "probes", help_heading = SEEING)]
    probe_tillhook: Option<Option<String>>,
    /// Behind tillhook, read the app's own answers from this admin API [default: the configured one, or else dev's]
    #[arg(long, value_name = "URL", conflicts_with = "probe_tillhook", help_heading = SEEING)]
    admin_url: Option<String>,
    /// The token for --probe-tillhook or --admin-url [default: the configured one, or TILLHOOK_ADMIN_TOKEN]
    #[arg(long, value_name = "TOKEN", help_heading = SEEING)]
    admin_token: Option<String>,

    /// List the scenarios instead of playing them
    #[arg(long, help_heading = CHOOSING)]
    list: bool,
    /// Play only these scenarios or groups, such as seven
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = CHOOSING)]
    only: Vec<String>,
    /// Leave out these scenarios or groups
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = CHOOSING)]
    skip: Vec<String>,
    /// Repeat the ids and orders of an earlier drill
    #[arg(long, value_name = "NUMBER", help_heading = CHOOSING)]
    seed: Option<u64>,
    /// Shape the events as this API version or release does [default: the newest]
    #[arg(long, value_name = "VERSION", help_heading = CHOOSING)]
    api_version: Option<ApiVersion>,

    /// Put a value in every event, such as price=price_1 or subscription.metadata.plan=pro
    #[arg(long, value_name = "PATH=VALUE", help_heading = OWN_DATA)]
    set: Vec<Assignment>,
    /// Run this before each round, to make an order or user and print lines of PATH=VALUE
    #[arg(long, value_name = "COMMAND", help_heading = OWN_DATA)]
    setup: Option<String>,
    /// Serve a fake Stripe API on this loopback port, for a handler that reads from Stripe
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = OWN_DATA)]
    stripe_api: Option<u16>,

    /// Run this to stop the endpoint's database
    #[arg(long = "break", value_name = "COMMAND", requires = "mend", help_heading = ENABLING)]
    break_command: Option<String>,
    /// Run this to start it again
    #[arg(long, value_name = "COMMAND", requires = "break_command", help_heading = ENABLING)]
    mend: Option<String>,
    /// The secret that is being rolled away
    #[arg(long, value_name = "SECRET", help_heading = ENABLING)]
    old_secret: Option<String>,
    /// What else the endpoint takes: thin, versions, connect, charge-refunds
    #[arg(long, value_name = "KINDS", value_delimiter = ',', help_heading = ENABLING)]
    also: Vec<Also>,

    /// How long an effect may take to become right [default: 8s]
    #[arg(long, value_name = "TIME", value_parser = value::duration, help_heading = PACE)]
    wait: Option<Duration>,
    /// How long it must then stay right [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = value::duration, help_heading = PACE)]
    settle: Option<Duration>,
    /// How long the endpoint may take to answer [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = value::duration, help_heading = PACE)]
    timeout: Option<Duration>,
    /// How many rounds are under way at once
    #[arg(long, value_name = "NUMBER", default_value_t = Options::DEFAULT_JOBS, help_heading = PACE)]
    jobs: usize,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    if args.list {
        let entries = scenario::select(&args.only, &args.skip).map_err(classify)?;
        let scenarios = entries.iter().map(|entry| {
            let mut scenario = json!(entry.scenario);
            scenario["group"] = entry.group.name.into();
            scenario
        });
        args.output.print(&scenarios.collect::<Vec<_>>(), || in_colour_if_wanted(&report::list(&entries)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let drill = Drill::new(options(&args, file)?).await.map_err(classify)?;
    // Opened first, so that a wrong path doesn't waste a whole drill.
    let create = |path: &PathBuf| {
        File::create(path).map_err(|error| ConfigError(format!("--junit: can't write {}: {error}", path.display())))
    };
    let junit = args.junit.as_ref().map(create).transpose()?;

    let report = play(&drill).await?;
    if let Some(mut junit) = junit {
        junit.write_all(report.junit().as_bytes()).context("can't write the JUnit report")?;
    }
    if args.output.json {
        print_line(&format!("{:#}", report.json()))?;
    } else if !report.outcomes.is_empty() {
        print_line(&in_colour_if_wanted(&report.terminal()))?;
    }
    match report.error {
        Some(error) => Err(error.into()),
        None if args.strict && report.is_success() && !report.is_complete_success() => {
            anyhow::bail!(
                "--strict: not every scenario was checked; give what they need, or leave them out with --skip"
            )
        }
        None if report.is_success() => Ok(ExitCode::SUCCESS),
        None => Ok(ExitCode::FAILURE),
    }
}

/// An interrupted drill must not leave the user's database stopped.
async fn play(drill: &Drill) -> anyhow::Result<Report> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let progress = ProgressBar::new(drill.scenarios().len() as u64);
    progress.set_style(ProgressStyle::with_template("{spinner} {bar:30} {pos} of {len} scenarios, {elapsed}")?);
    progress.enable_steady_tick(Duration::from_millis(100));
    let report = tokio::select! {
        report = drill.run(|_| progress.inc(1)) => Some(report),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    progress.finish_and_clear();
    drill.mend().await?;
    report.context("interrupted")
}

fn options(args: &Args, file: Option<&Path>) -> anyhow::Result<Options> {
    let target = url("the endpoint's address", args.url.as_deref().unwrap_or_default())?;
    let secret = args.secrets.find(file)?.into_iter().next().context("give the endpoint's secret with --secret")?;
    let old_secret = args.old_secret.as_deref().map(SigningSecret::parse).transpose();

    let mut options = Options::new(target, secret);
    options.old_secret = old_secret.map_err(|error| ConfigError(format!("--old-secret {error}")))?;
    options.facts_secrets = args.secrets.for_facts(file);
    options.probe = probe(args, file)?;
    options.admin = match &args.admin_url {
        Some(address) => Some(admin_api("--admin-url", Some(address), args, file)?),
        // Most endpoints have no tillhook in front, and so no config to find.
        None => admin_api("--admin-url", None, args, file).ok().filter(|admin| args.allow_remote || admin.is_local()),
    };
    options.only.clone_from(&args.only);
    options.skip.clone_from(&args.skip);
    options.also.clone_from(&args.also);
    options.seed = args.seed.unwrap_or(options.seed);
    options.api_version = args.api_version.clone().unwrap_or_default();
    options.set.clone_from(&args.set);
    options.setup.clone_from(&args.setup);
    let commands = args.break_command.clone().zip(args.mend.clone());
    options.outage = commands.map(|(break_command, mend_command)| Outage { break_command, mend_command });
    options.stripe_api = args.stripe_api;
    options.wait = args.wait.unwrap_or(options.wait);
    options.settle = args.settle.unwrap_or(options.settle);
    options.timeout = args.timeout.unwrap_or(options.timeout);
    options.jobs = args.jobs;
    options.allow_remote = args.allow_remote;
    Ok(options)
}

fn probe(args: &Args, file: Option<&Path>) -> anyhow::Result<Option<Probe>> {
    let Some(address) = &args.probe_tillhook else {
        let by_url = args.probe.as_deref().map(|text| url("--probe", text)).transpose()?;
        return Ok(by_url.map(Probe::Url).or(args.probe_command.clone().map(Probe::Command)));
    };
    let AdminApi { url, token } = admin_api("--probe-tillhook", address.as_deref(), args, file)?;
    Ok(Some(Probe::Tillhook { url, token }))
}

fn admin_api(flag: &str, address: Option<&str>, args: &Args, file: Option<&Path>) -> anyhow::Result<AdminApi> {
    let config = || Config::load(file, &Flags::default(), Purpose::Local);
    let address = match address {
        Some(address) => address.to_owned(),
        None => {
            let config = config()?;
            config.admin_listener()?.map_or_else(|| config.listener(), Ok)?.url()
        }
    };
    let token = match &args.admin_token {
        Some(token) => token.trim().to_owned(),
        None => match config()?.admin_token()? {
            AdminToken::Given(token) => token,
            AdminToken::Kept(kept) => kept.read()?.ok_or_else(|| {
                ConfigError(format!("{flag} needs the server's token: give --admin-token or --config"))
            })?,
        },
    };
    Ok(AdminApi { url: url(flag, &address)?, token })
}

fn url(what: &str, text: &str) -> Result<Url, ConfigError> {
    value::url(text.trim()).map_err(|problem| ConfigError(format!("{what} {problem}")))
}

fn classify(error: DrillError) -> anyhow::Error {
    match error {
        DrillError::Usage(message) => ConfigError(message).into(),
        other => other.into(),
    }
}

fn in_colour_if_wanted(text: &str) -> String {
    match anstream::AutoStream::choice(&std::io::stdout()) {
        anstream::ColorChoice::Never => anstream::adapter::strip_str(text.trim_end()).to_string(),
        _ => text.trim_end().to_owned(),
    }
}
