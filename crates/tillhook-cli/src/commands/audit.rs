//! `tillhook audit`

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use tillhook::audit::{self, Audit, AuditColumns, AuditError, AuditFinding, AuditProgress, AuditRequest, Basis};
use tillhook::query::Scope;
use tillhook::{Engine, Status, internal::Internals};

use super::describe::counted;
use super::offline::{Place, server_or_here};
use crate::client::{Client, Remote};
use crate::config::{Config, ConfigError, Flags, Purpose};
use crate::output::{Escaped, Output, table};
use crate::server::Plan;

/// The server reads the whole ledger, and Stripe's list, before it answers.
const SERVER_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
const ASK_EVERY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(200);
/// Without a terminal, progress is a line this often.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// More rows of one kind would scroll the totals out of any terminal. `--csv` and `--json` have the rest.
const MAX_SHOWN_OF_A_KIND: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The app's users as CSV, or - for standard input
    #[arg(value_name = "FILE")]
    export: Option<PathBuf>,
    /// The column of references or customer ids, by its header or its number
    #[arg(long, value_name = "COLUMN", requires = "export")]
    key: Option<String>,
    /// The column that says who has access: yes or no, Stripe's statuses, or plans' names
    #[arg(long, value_name = "COLUMN", requires = "export")]
    value: Option<String>,
    /// Print the findings as CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// The source, where there are several
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// A connected account, in place of the source's own
    #[arg(long, value_name = "ID")]
    account: Option<String>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let export = args.export.as_deref().map(open).transpose()?;
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(TICK);
    let audit = audit(&args, export, file, &spinner).await;
    spinner.finish_and_clear();
    let audit = audit.map_err(|error| match error.downcast() {
        Ok(AuditError::Invalid(problem)) => ConfigError(Escaped(&problem).to_string()).into(),
        Ok(other) => anyhow::Error::from(other),
        Err(error) => error,
    })?;

    let mut out = BufWriter::new(io::stdout().lock());
    let written = if args.csv {
        audit.notes.iter().for_each(|note| eprintln!("{}", Escaped(note)));
        write_csv(&audit.findings, &mut out)
    } else if args.output.json {
        serde_json::to_writer_pretty(&mut out, &audit).map_err(io::Error::from).and_then(|()| writeln!(out))
    } else {
        writeln!(out, "{}", describe(&audit))
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if audit.totals.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

/// An audit reads the export twice, so a pipe is copied to a file that has no name.
fn open(path: &Path) -> anyhow::Result<File> {
    let spool = |pipe: &mut dyn Read| {
        let mut copy = tempfile::tempfile()?;
        io::copy(pipe, &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    if path == Path::new("-") {
        return spool(&mut io::stdin()).context("can't keep standard input in a temporary file");
    }
    let opened =
        File::open(path).and_then(|mut file| if file.metadata()?.is_file() { Ok(file) } else { spool(&mut file) });
    opened.map_err(|error| ConfigError(format!("can't read {}: {error}", path.display())).into())
}

/// Asks the server, or else the database. Where there is neither, Stripe stands in for the ledger.
async fn audit(args: &Args, export: Option<File>, file: Option<&Path>, spinner: &ProgressBar) -> anyhow::Result<Audit> {
    let scope = Scope { source: args.source.clone(), account: args.account.clone() };
    let columns = AuditColumns { key: args.key.clone(), value: args.value.clone() };
    let request = |export: Option<File>| {
        let request = AuditRequest::default().columns(columns.clone()).progress(show_progress(spinner.clone()));
        export.into_iter().fold(request, AuditRequest::export)
    };
    let config = Config::load(file, &Flags::default(), Purpose::Local)?;
    let is_server_there = async |client: &Client| client.get(&["status"]).json::<Status>().await;
    let place = if args.remote.is_given() || has_ledger(&config, args).await {
        Some(server_or_here(&args.remote, file, is_server_there).await?)
    } else {
        None
    };
    match place {
        Some(Place::Server(client, _)) => {
            spinner.set_message("the server is auditing");
            let request = match export {
                Some(export) => client.post(&["audit"]).with(&columns).with_csv(export),
                None => client.get(&["audit"]),
            };
            tokio::select! {
                audit = request.with(&scope).within(SERVER_TIMEOUT).json() => audit,
                never = follow(&client, show_progress(spinner.clone())) => match never {},
            }
        }
        Some(Place::Here(store, settings)) => {
            if config.database()?.is_none() {
                let location = config.location(Plan::DEFAULT_DATABASE)?;
                spinner.suspend(|| eprintln!("The ledger is that of test mode and `tillhook dev`, in {location}."));
            }
            Ok(Engine::for_reading(store, settings).await?.audit(&scope, request(export)).await?)
        }
        None => {
            let no_key = "there is no server, database or API key to audit with; set STRIPE_API_KEY to a read-only \
                          key (a config's source needs api_key), or give --config or --admin-url";
            let settings = config.settings_for_reading(scope.source.as_deref())?;
            let settings = settings.ok_or_else(|| ConfigError(no_key.to_owned()))?;
            Ok(audit::from_stripe(&settings, &scope, request(export)).await?)
        }
    }
}

async fn follow(client: &Client, show: impl Fn(AuditProgress)) -> Infallible {
    loop {
        tokio::time::sleep(ASK_EVERY).await;
        if let Ok(progress) = client.get(&["audit", "progress"]).json().await {
            show(progress);
        }
    }
}

async fn has_ledger(config: &Config, args: &Args) -> bool {
    // A database that the config doesn't name is where `dev` keeps its made-up customers, who aren't the app's users.
    let means_stripe = args.export.is_some()
        && config.variable("STRIPE_API_KEY").is_some()
        && matches!(config.database(), Ok(None))
        && matches!(config.settings_for_reading(args.source.as_deref()), Ok(Some(_)));
    let Ok(location) = config.location(Plan::DEFAULT_DATABASE) else { return false };
    // A server may reach a database that this can't. If none answers, opening it tells what is wrong.
    !means_stripe && Engine::has_store_at(&location).await.unwrap_or(true)
}

fn show_progress(spinner: ProgressBar) -> impl Fn(AuditProgress) + Send + Sync {
    let logged_at = Mutex::new(Instant::now());
    move |AuditProgress { stage, done, .. }| {
        let text = format!("{} {stage}", HumanCount(done));
        if let Ok(mut logged_at) = logged_at.lock()
            && logged_at.elapsed() >= LOG_EVERY
            && !io::stderr().is_terminal()
        {
            *logged_at = Instant::now();
            eprintln!("{text}");
        }
        spinner.set_message(text);
    }
}

fn describe(audit: &Audit) -> String {
    let mut parts = Vec::new();
    if audit.totals.is_empty() {
        parts.push("Nothing found.".to_owned());
    } else {
        let rows = audit.totals.iter().map(|total| {
            let money: Vec<_> = total.monthly.iter().map(ToString::to_string).collect();
            [total.kind.to_string(), HumanCount(total.count).to_string(), money.join(" + ")]
        });
        parts.push(table(["FINDING", "COUNT", "AT STAKE EACH MONTH"], rows));
    }
    let notes = [what_was_compared(audit)].into_iter().chain(audit.notes.iter().cloned());
    parts.push(notes.map(|note| Escaped(&note).to_string()).collect::<Vec<_>>().join("\n"));

    let our_side = if audit.basis == Basis::Stripe { "STRIPE SAYS" } else { "THE LEDGER SAYS" };
    let mut by_remedy: Vec<_> = audit.findings.iter().collect();
    by_remedy.sort_by(|a, b| (a.kind, &a.remedy).cmp(&(b.kind, &b.remedy)));
    for findings in by_remedy.chunk_by(|a, b| a.kind == b.kind && a.remedy == b.remedy) {
        let AuditFinding { kind, remedy, stripe, app, .. } = findings[0];
        let other_side = stripe.as_ref().map(|_| "STRIPE SAYS").or(app.as_ref().map(|_| "THE APP SAYS"));
        let rows = findings.iter().take(MAX_SHOWN_OF_A_KIND).map(|finding| {
            [
                finding.reference.clone().unwrap_or_default(),
                finding.customer.clone().unwrap_or_default(),
                finding.monthly.as_ref().map(ToString::to_string).unwrap_or_default(),
                finding.billing.clone(),
                finding.stripe.clone().or(finding.app.clone()).unwrap_or_default(),
            ]
        });
        let rows = table(["REFERENCE", "CUSTOMER", "A MONTH", our_side, other_side.unwrap_or_default()], rows);
        let more = if findings.len() > MAX_SHOWN_OF_A_KIND { "\n… --csv and --json have the rest." } else { "" };
        parts.push(format!("{kind}: {remedy}\n{rows}{more}"));
    }
    parts.join("\n\n")
}

fn what_was_compared(audit: &Audit) -> String {
    let subscriptions = counted(audit.subscriptions, "subscription", "subscriptions");
    let billing = match audit.basis {
        Basis::Stripe => format!("Read {subscriptions} from Stripe."),
        Basis::Ledger => {
            format!("Read {subscriptions} from the ledger. With an api_key, it is checked against Stripe.")
        }
        _ => format!("Read {subscriptions} from the ledger, and checked it against Stripe."),
    };
    let Some(export) = &audit.export else {
        return format!("{billing} Give a CSV export of your users, to compare your app too.");
    };
    let value = export.value.as_ref().map(|value| format!(", with access from `{value}`")).unwrap_or_default();
    let rows = counted(export.rows, "row", "rows");
    format!("{billing} Of the export's {rows}, {} matched by `{}`{value}.", export.matched, export.keys.join("` or `"))
}

fn write_csv(findings: &[AuditFinding], out: &mut impl Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let mut write = |cells: [String; 10]| {
        writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    let header =
        ["kind", "reference", "customer", "subscriptions", "monthly", "currency", "billing", "app", "stripe", "remedy"];
    write(header.map(str::to_owned))?;
    for finding in findings {
        let text = |text: &Option<String>| as_text(text.as_deref().unwrap_or_default());
        let monthly = finding.monthly.as_ref().map(|money| money.to_string().replace(',', "")).unwrap_or_default();
        let (amount, currency) = monthly.split_once(' ').unwrap_or_default();
        write([
            finding.kind.to_string(),
            text(&finding.reference),
            text(&finding.customer),
            as_text(&finding.subscriptions.join(" ")),
            amount.to_owned(),
            as_text(currency),
            as_text(&finding.billing),
            text(&finding.app),
            text(&finding.stripe),
            finding.remedy.clone(),
        ])?;
    }
    writer.flush()
}

/// Keeps a spreadsheet from running somebody's text as a formula, even one that splits cells at semicolons or tabs.
fn as_text(text: &str) -> String {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '\t', '\r']);
    let parts = text.split_inclusive([';', '\t', '\r', '\n']);
    parts.flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}
