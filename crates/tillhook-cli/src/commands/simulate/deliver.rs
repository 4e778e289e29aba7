//! Posting a step's events, and retrying as Stripe would.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Serialize;
use tillhook::Answer;
use tillhook_drill::sample::Sample;

use crate::output::Escaped;
use crate::post::EventSender;

/// A handler may refuse an event until its parent has come, or limit its rate, and rely on Stripe's retries.
const RETRY_PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(300), Duration::from_secs(1)];
/// Enough of a reply to recognise the error.
const MAX_REPLY_CHARS: usize = 200;

#[derive(Serialize)]
pub struct SentEvent {
    pub id: String,
    pub r#type: String,
    /// The last answer's status code, if there was one.
    pub code: Option<u16>,
    pub accepted: bool,
    #[serde(skip)]
    reply: String,
}

pub struct Delivered {
    pub sent: Vec<SentEvent>,
    /// Whether the answers are those of a tillhook.
    pub is_tillhook: bool,
    /// Why not all were accepted.
    pub problem: Option<String>,
}

pub async fn deliver(sender: &EventSender, events: &[Sample]) -> Delivered {
    let unsent = |event: &Sample| SentEvent {
        id: event.id().to_owned(),
        r#type: event.event_type().to_owned(),
        code: None,
        accepted: false,
        reply: String::new(),
    };
    let mut sent: Vec<_> = events.iter().map(unsent).collect();
    let mut problem = match post_all(sender, events, &mut sent).await {
        Ok(()) => sent.iter().find(|event| !event.accepted).map(refusal),
        Err(error) => Some(format!("{error:#}")),
    };
    let all_got = |answers: &[Answer]| sent.iter().all(|event| answers.iter().any(|it| it.body() == event.reply));
    let is_tillhook = all_got(&[Answer::Queued, Answer::Duplicate, Answer::Ignored]);
    if !sent.is_empty() && all_got(&[Answer::Duplicate]) {
        problem = Some("tillhook has had these events before, so nothing changed; give another --seed".into());
    }
    // Each step has events that the ledger wants, and only a live source ignores those.
    if !sent.is_empty() && all_got(&[Answer::Ignored]) {
        sent.iter_mut().for_each(|event| event.accepted = false);
        problem = Some("that source is live, and does nothing with test events; simulate against a test source".into());
    }
    Delivered { sent, is_tillhook, problem }
}

async fn post_all(sender: &EventSender, events: &[Sample], sent: &mut [SentEvent]) -> anyhow::Result<()> {
    for pause in [Duration::ZERO].into_iter().chain(RETRY_PAUSES) {
        if sent.iter().all(|event| event.accepted) {
            break;
        }
        tokio::time::sleep(pause).await;
        for (event, sent) in events.iter().zip(&mut *sent).filter(|(_, sent)| !sent.accepted) {
            let (code, reply) = sender.post(event.body()).await?;
            sent.code = Some(code.as_u16());
            sent.accepted = code.is_success();
            sent.reply = reply;
        }
    }
    Ok(())
}

fn refusal(event: &SentEvent) -> String {
    let reply: String = event.reply.trim().chars().take(MAX_REPLY_CHARS).collect();
    let code = event.code.unwrap_or_default();
    let remedy = match StatusCode::from_u16(code) {
        _ if tillhook_drill::is_reply_of_facts_handler(&event.reply) => {
            "it takes tillhook's facts, not Stripe's events. Put it behind `tillhook dev --facts URL`, and leave out --url"
        }
        Ok(StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) => "check --secret, and the endpoint's log",
        Ok(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) => "check the path of --url",
        Ok(StatusCode::TOO_MANY_REQUESTS) => "exempt the route from the rate limit",
        _ => "its log says why. If it reads from Stripe, point it at --stripe-api",
    };
    format!("the endpoint answered {} with {code} {}; {remedy}", event.r#type, Escaped(&reply))
}
