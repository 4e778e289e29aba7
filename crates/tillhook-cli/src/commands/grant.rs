//! `tillhook grant`, `revoke` and `grants`

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;
use tillhook::query::{Grant, Scope};

use super::describe::{listing, time};
use super::filters::Limit;
use crate::client::Remote;
use crate::output::{Escaped, Output};

/// What the three commands share.
#[derive(clap::Args)]
pub struct Common {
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

impl Common {
    fn scope(&self) -> Scope {
        Scope { source: self.source.clone(), account: self.account.clone() }
    }
}

#[derive(clap::Args)]
pub struct Named {
    /// Your own id for the user
    reference: String,
    /// The name of one of [plans]
    plan: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct GrantArgs {
    #[command(flatten)]
    named: Named,
    /// How long it lasts from now, such as 30d, or forever [default: until it is revoked; for a pack, its credits once]
    #[arg(long = "for", value_name = "TIME")]
    lasts: Option<String>,
    /// Why it is given
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only this user's
    reference: Option<String>,
    /// Show those that have ended too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    common: Common,
}

pub async fn grant(args: GrantArgs, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let Named { reference, plan, common } = args.named;
    let client = common.remote.client(file)?;
    let request = client.put(&["grants", reference.trim(), plan.trim()]).with(&common.scope());
    let note = args.note.filter(|note| !note.trim().is_empty());
    let grant: Grant = request.with_body(&json!({"for": args.lasts, "note": note})).json().await?;
    common.output.print(&grant, || describe(&grant))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn revoke(Named { reference, plan, common }: Named, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let client = common.remote.client(file)?;
    let grant: Grant = client.delete(&["grants", reference.trim(), plan.trim()]).with(&common.scope()).json().await?;
    common.output.print(&grant, || describe(&grant))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn list(args: ListArgs, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let ListArgs { reference, all, limit, common } = args;
    let filter = [
        ("reference", reference),
        ("active", (!all).then(|| "true".to_owned())),
        ("source", common.source),
        ("account", common.account),
    ];
    let filter: Vec<_> = filter.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let (grants, has_more) = common.remote.client(file)?.list::<Grant>("grants", &filter, limit.limit).await?;
    common.output.print(&grants, || {
        let lines: Vec<_> = grants.iter().map(describe).collect();
        listing(lines.join("\n"), grants.len(), has_more, "No grants match.")
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(Grant { reference, plan, pack, active, starts_at, ends_at, note, .. }: &Grant) -> String {
    let state = match (active, ends_at.map(time)) {
        (true, _) if *pack => format!("was given the credits of {plan} once, at {}", time(*starts_at)),
        (true, None) => format!("is given {plan} until it is revoked"),
        (true, Some(end)) => format!("is given {plan} until {end}"),
        (false, Some(end)) => format!("was given {plan} until {end}"),
        (false, None) => format!("was given {plan}, which is no longer a plan"),
    };
    let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    Escaped(&format!("{reference} {state}{note}.")).to_string()
}
