//! `tillhook sign`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use tillhook_core::signature;

use super::signing::{Secrets, read_body};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The body, which is signed byte for byte; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The Unix time to sign at [default: now]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(i64).range(1..))]
    timestamp: Option<i64>,
    #[command(flatten)]
    secrets: Secrets,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let secrets = args.secrets.find(file)?;
    let body = read_body(&args.file)?;
    let timestamp = args.timestamp.unwrap_or_else(|| jiff::Timestamp::now().as_second());
    let header = signature::sign(&body, &secrets, timestamp);
    args.output.print(&json!({"header": header, "timestamp": timestamp}), || header.clone())?;
    Ok(ExitCode::SUCCESS)
}
