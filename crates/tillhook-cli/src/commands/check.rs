//! `tillhook check`

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use tillhook::check::{self, EventTypes, Finding, Level, Report};

use crate::config::{Config, ConfigError, Flags, Purpose, SIGNING_SECRET};
use crate::output::{Escaped, Output, table};
use crate::server::Plan;

#[derive(clap::Args)]
pub struct Args {
    /// Also post a test message to alert_url
    #[arg(long)]
    test_alert: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Serialize)]
struct CheckResult<'a> {
    passed: bool,
    #[serde(flatten)]
    report: &'a Report,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let (plan, warning) = match read_plan(file, &args.flags) {
        Ok(read) => read,
        Err(error) => {
            if args.output.json {
                let mut report = Report::default();
                report.findings.push(Finding::new(Level::Failure, "config", error.to_string()));
                args.output.print(&CheckResult { passed: false, report: &report }, String::new)?;
            }
            return Err(error.into());
        }
    };
    let mut report = check::check(&plan.settings, &plan.database).await;
    report.findings.splice(..0, config(&plan).into_iter().chain(warning));
    if args.test_alert {
        report.findings.push(match &plan.settings.alert_url {
            Some(url) => check::test_alert(url).await,
            None => Finding::new(Level::Failure, "alert_url", "none is set to post a test message to"),
        });
    }
    args.output.print(&CheckResult { passed: report.passed(), report: &report }, || describe(&report))?;
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What `serve` would run. Failing that, what `dev` has run in this folder, with a warning of what `serve` lacks.
fn read_plan(file: Option<&Path>, flags: &Flags) -> Result<(Plan, Option<Finding>), ConfigError> {
    let peek = |config: Config| Plan::peek(&config, Plan::DEFAULT_DATABASE);
    let error = match Config::load(file, flags, Purpose::Serve).and_then(peek) {
        Ok(plan) => return Ok((plan, None)),
        Err(error) => error,
    };
    let is_for_dev =
        |config: &Config| config.dev_secret(SIGNING_SECRET).0.exists() && matches!(config.has_live_source(), Ok(false));
    let Some(local) = Config::load(file, flags, Purpose::Local).ok().filter(is_for_dev) else { return Err(error) };
    let plan = peek(local)?;
    let text = format!("works for `tillhook dev`, but `tillhook serve` would stop with: {error}");
    Ok((plan, Some(Finding::new(Level::Warning, "config", text))))
}

fn config(plan: &Plan) -> Vec<Finding> {
    let admin = plan.admin_listener.as_ref().unwrap_or(&plan.listener);
    let warnings = [
        (plan.settings.destinations.is_empty(), "has no destination, so no app hears of an event"),
        (
            !admin.address.ip().is_loopback() && admin.tls.is_none(),
            "serves the admin side beyond this machine with no TLS; keep it on a private network or behind HTTPS",
        ),
    ];
    let warnings = warnings.into_iter().filter(|one| one.0).map(|one| Finding::new(Level::Warning, "config", one.1));
    [Finding::new(Level::Ok, "config", "is valid")].into_iter().chain(warnings).collect()
}

fn describe(report: &Report) -> String {
    let row = |Finding { level, subject, text }: &Finding| {
        let level = match level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Failure => "FAILED",
        };
        [level.to_owned(), subject.clone(), text.clone()]
    };
    let mut parts: Vec<_> = report.event_types.iter().map(types).collect();
    parts.push(table(["RESULT", "SUBJECT", "FINDING"], report.findings.iter().map(row)));
    parts.join("\n\n")
}

fn types(EventTypes { source, types, patterns, .. }: &EventTypes) -> String {
    let mut lines = vec![format!("Event types to enable in Stripe, for the endpoint at /webhooks/{source}:")];
    lines.extend(types.iter().map(|kind| format!("  {}", Escaped(kind))));
    lines.extend(patterns.iter().map(|pattern| match pattern.as_str() {
        "*" => "  and any other type that your app handles".to_owned(),
        _ => format!("  and any other type of {} that your app handles", Escaped(pattern)),
    }));
    lines.join("\n")
}
