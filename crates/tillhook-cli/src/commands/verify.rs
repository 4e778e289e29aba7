//! `tillhook verify`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tillhook_core::signature::{self, SignatureError};

use super::signing::{Secrets, read_body};
use crate::config::value;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The body as it was received; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The Stripe-Signature header, with or without its name
    #[arg(long, visible_alias = "signature")]
    header: String,
    /// How far the signature's time may be from now
    #[arg(long, default_value = "300s", value_name = "TIME", value_parser = value::duration)]
    tolerance: Duration,
    /// The Unix time at which the request arrived [default: now]
    #[arg(long, value_name = "SECONDS")]
    now: Option<i64>,
    #[command(flatten)]
    secrets: Secrets,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let secrets = args.secrets.find(file)?;
    let body = read_body(&args.file)?;
    let header = match args.header.split_once(':') {
        Some((name, value)) if name.trim().eq_ignore_ascii_case("stripe-signature") => value,
        _ => &args.header,
    };
    let now = args.now.unwrap_or_else(|| jiff::Timestamp::now().as_second());
    let check = |body: &[u8], tolerance| signature::verify(Some(header.as_bytes()), body, &secrets, tolerance, now);

    let Err(error) = check(&body, args.tolerance) else {
        args.output.print(&json!({"valid": true}), || "valid".to_owned())?;
        return Ok(ExitCode::SUCCESS);
    };
    let change =
        undone_changes(&body).find(|(_, original)| *original != body && check(original, Duration::MAX).is_ok());
    let (cause, explanation) = match change {
        Some((change, _)) => (
            SignatureError::AlteredBody.label(),
            format!("altered body: the secret is right, but {change} after signing"),
        ),
        None => (error.label(), error.to_string()),
    };
    let verdict = json!({"valid": false, "cause": cause, "explanation": explanation});
    args.output.print(&verdict, || format!("invalid: {explanation}"))?;
    Ok(ExitCode::FAILURE)
}

/// What editors, shells and frameworks do to a body, each with the body as it would have been before.
fn undone_changes(body: &[u8]) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let text = String::from_utf8_lossy(body);
    let unmarked = text.trim_start_matches('\u{feff}');
    [
        ("white space or a line break was added around the body", text.trim().to_owned()),
        ("the body's final line break was removed", format!("{text}\n")),
        ("a byte order mark was put before the body", unmarked.to_owned()),
        ("the body's line endings were changed to CRLF", text.replace("\r\n", "\n")),
        (
            "the body was saved with other line endings, a byte order mark or a final line break",
            unmarked.trim().replace("\r\n", "\n"),
        ),
    ]
    .into_iter()
    .map(|(change, original)| (change, original.into_bytes()))
}
