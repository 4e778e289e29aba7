//! `tillhook send`

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::Value;
use tillhook_drill::sample::{self, ApiVersion, Assignment, Sample, SampleError, Story};

use super::signing::{Secrets, read_body};
use crate::config::{Config, ConfigError, Flags, Purpose, value};
use crate::output::{Output, print_line, table};
use crate::post::EventSender;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tillhook send checkout.session.completed --set client_reference_id=order-42
  tillhook send --signup checkout.session.completed customer.subscription.created invoice.paid
  tillhook send event.json --url http://127.0.0.1:3000/webhook --secret whsec_…")]
pub struct Args {
    /// Event types, which are then about one customer and purchase, or files; - is standard input
    #[arg(value_name = "TYPE|FILE", required_unless_present = "list")]
    events: Vec<String>,
    /// Change a field of each event that has it, such as metadata.orderId=42 or subscription=sub_1. id is the event's own
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<Assignment>,
    /// Make the samples a subscription's signup instead of a one-off purchase
    #[arg(long)]
    signup: bool,
    /// Shape the samples as this API version or release does [default: the newest]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<ApiVersion>,
    /// Give a file's event a new id, so that it isn't a duplicate
    #[arg(long)]
    fresh_id: bool,
    /// Where to post [default: the configured server, or else dev's]
    #[arg(long)]
    url: Option<String>,
    /// Print the events instead of posting them
    #[arg(long)]
    print: bool,
    /// List the types that have samples
    #[arg(long, conflicts_with = "events")]
    list: bool,
    #[command(flatten)]
    secrets: Secrets,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct SentEvent {
    id: String,
    r#type: String,
    /// The id of the object that the event is about, to look up afterwards.
    object: Option<String>,
    code: u16,
    reply: Value,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    if args.list {
        args.output.print(&sample::TYPES, || sample::TYPES.join("\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    // All are made first, so that a mistake in the last sends none.
    let events = events(&args)?;
    if args.print {
        events.iter().try_for_each(|(_, body)| print_line(&String::from_utf8_lossy(body)))?;
        return Ok(ExitCode::SUCCESS);
    }

    let url = match &args.url {
        Some(url) => url.clone(),
        None => Config::load(file, &Flags::default(), Purpose::Local)?.webhook_url(args.secrets.source.as_deref())?,
    };
    let url = value::url(url.trim()).map_err(|problem| ConfigError(format!("--url {problem}")))?;
    let sender = EventSender::new(url, args.secrets.find(file)?)?;
    let mut sent = Vec::new();
    for (event, body) in events {
        let (code, reply) = sender.post(body).await?;
        sent.push(SentEvent {
            id: event.id().to_owned(),
            r#type: event.event_type().to_owned(),
            object: event.object()["id"].as_str().or(event.get("related_object.id").as_str()).map(str::to_owned),
            code: code.as_u16(),
            reply: serde_json::from_str(&reply).unwrap_or(Value::String(reply)),
        });
    }
    args.output.print(&sent, || report(&sent))?;
    Ok(if sent.iter().all(|one| (200..300).contains(&one.code)) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The events that the arguments name, and their bytes.
fn events(args: &Args) -> Result<Vec<(Sample, Vec<u8>)>, ConfigError> {
    let usage = |error: SampleError| ConfigError(error.to_string());
    let mut story = Story::fresh().api_version(args.api_version.clone().unwrap_or_else(ApiVersion::latest));
    story.is_signup = args.signup;
    let shared: Vec<_> = args.set.iter().filter(|assignment| assignment.apply_to_story(&mut story)).collect();

    let mut events = Vec::new();
    let mut originals = Vec::new();
    for name in &args.events {
        let (event, original) = if is_file(name) {
            let (event, body) = read_event(name)?;
            if args.fresh_id { (event.with_fresh_id(), None) } else { (event, Some(body)) }
        } else {
            (story.sample(&name.trim().to_lowercase()).map_err(usage)?, None)
        };
        events.push(event);
        originals.push(original.filter(|_| args.set.is_empty()));
    }
    for assignment in &args.set {
        let mut is_used = shared.contains(&assignment) && !args.events.iter().all(|name| is_file(name));
        for event in &mut events {
            if let Some(changed) = assignment.apply_where_known(event).map_err(usage)? {
                *event = changed;
                is_used = true;
            }
        }
        if !is_used {
            return Err(usage(assignment.unknown_in(&events)));
        }
    }
    let with_body = |(event, original): (Sample, Option<Vec<u8>>)| {
        let body = original.unwrap_or_else(|| event.body());
        (event, body)
    };
    Ok(events.into_iter().zip(originals).map(with_body).collect())
}

fn is_file(name: &str) -> bool {
    name == "-" || name.contains('/') || name.to_lowercase().ends_with(".json") || Path::new(name).is_file()
}

fn read_event(name: &str) -> Result<(Sample, Vec<u8>), ConfigError> {
    let body = read_body(Path::new(name))?;
    let text = String::from_utf8(body).map_err(|_| ConfigError(format!("{name} is not UTF-8; save it as that")))?;
    // Some editors add a byte order mark, which Stripe never sends. Nothing is signed yet, so it can go.
    let text = text.trim_start_matches('\u{feff}');
    let json: Value =
        serde_json::from_str(text).map_err(|error| ConfigError(format!("{name} is not JSON: {error}")))?;
    let event = Sample::from_json(json);
    if event.event_type().is_empty() {
        let remedy = "give a whole event, as `tillhook send TYPE --print` shows";
        return Err(ConfigError(format!("{name} has no \"type\", so it is not an event; {remedy}")));
    }
    Ok((event, text.into()))
}

fn report(sent: &[SentEvent]) -> String {
    let row = |one: &SentEvent| {
        let reply =
            one.reply["status"].as_str().or(one.reply.as_str()).map_or_else(|| one.reply.to_string(), str::to_owned);
        [
            one.r#type.clone(),
            one.id.clone(),
            one.object.clone().unwrap_or_default(),
            format!("{} {}", one.code, reply.trim()),
        ]
    };
    let mut text = table(["TYPE", "EVENT", "OBJECT", "ANSWER"], sent.iter().map(row));
    let hints = [
        ("rejected", "The server's log gives the cause. Most often its secret is another: give that with --secret."),
        ("ignored", "Ignored: nothing wants this type, or it is a test event at a live source."),
        ("duplicate", "That id is stored already; --fresh-id sends it as a new event."),
    ];
    for (status, hint) in hints {
        if sent.iter().any(|one| one.reply["status"] == status) {
            text.extend(["\n\n", hint]);
        }
    }
    text
}
