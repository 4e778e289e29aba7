//! An app that takes events and facts, keeps failing for a moment, and remembers what it has accepted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::events;

const WORKS_FOR_MS: std::ops::Range<u64> = 2_000..20_000;
const FAILS_FOR_MS: std::ops::Range<u64> = 200..2_500;
/// Longer than the destinations' timeout.
const TOO_LATE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Flap {
    Refuse(StatusCode),
    /// It does the work, and answers after tillhook has given up.
    AnswerLate,
}

const FLAPS: [Flap; 4] = [
    Flap::Refuse(StatusCode::INTERNAL_SERVER_ERROR),
    Flap::AnswerLate,
    Flap::Refuse(StatusCode::SERVICE_UNAVAILABLE),
    Flap::Refuse(StatusCode::TOO_MANY_REQUESTS),
];

#[derive(Deserialize)]
struct Fact {
    id: String,
    r#type: String,
    data: Subject,
}

/// With its type, this is a fact's business key.
#[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
struct Subject {
    id: Option<String>,
    customer: String,
    revision: Option<i64>,
}

#[derive(Default)]
struct Seen {
    flap: Option<Flap>,
    flaps: usize,
    events: Vec<bool>,
    distinct_events: usize,
    facts: HashMap<(String, Subject), String>,
    repeats: usize,
    wrongs: Vec<String>,
}

type Shared = Arc<Mutex<Seen>>;

pub struct App {
    pub url: String,
    seen: Shared,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl App {
    pub async fn start(events: usize) -> Self {
        let seen = Arc::new(Mutex::new(Seen { events: vec![false; events], ..Seen::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().route("/events", post(take_event)).route("/facts", post(take_fact));
        let server = tokio::spawn(axum::serve(listener, router.with_state(seen.clone())).into_future());
        Self { url, seen, _server: AbortOnDropHandle::new(server) }
    }

    /// Fails now and then, and works for good once `calm` has come.
    pub async fn flap_until(&self, calm: impl Future) {
        let flapping = async {
            for flap in FLAPS.into_iter().cycle() {
                sleep(Duration::from_millis(fastrand::u64(WORKS_FOR_MS))).await;
                self.seen.lock().unwrap().flap = Some(flap);
                self.seen.lock().unwrap().flaps += 1;
                sleep(Duration::from_millis(fastrand::u64(FAILS_FOR_MS))).await;
                self.seen.lock().unwrap().flap = None;
            }
        };
        tokio::select! {
            () = flapping => {}
            _ = calm => self.seen.lock().unwrap().flap = None,
        }
    }

    pub fn summary(&self) -> String {
        let Seen { distinct_events, facts, repeats, flaps, .. } = &*self.seen.lock().unwrap();
        format!("the app has {distinct_events} events, {} facts and {repeats} repeats after {flaps} flaps", facts.len())
    }

    /// It has every event byte for byte, every order's `order.paid`, and no fact under two ids.
    pub fn assert_has_everything(&self) {
        let seen = self.seen.lock().unwrap();
        assert_eq!(seen.wrongs, [""; 0]);
        assert_eq!(seen.events.iter().position(|arrived| !arrived), None, "this event got a 200 and never arrived");
        let paid = seen.facts.keys().filter(|(kind, _)| kind == "order.paid").count();
        assert_eq!(paid, seen.events.len() / events::PER_PURCHASE);
    }
}

async fn take_event(State(seen): State<Shared>, body: Bytes) -> StatusCode {
    let number = events::number(&body);
    answer(&seen, |seen| match number {
        Some(number) if std::mem::replace(&mut seen.events[number], true) => seen.repeats += 1,
        Some(_) => seen.distinct_events += 1,
        None => seen.wrongs.push(format!("Stripe never sent {body:?}")),
    })
    .await
}

async fn take_fact(State(seen): State<Shared>, Json(Fact { id, r#type, data }): Json<Fact>) -> StatusCode {
    answer(&seen, |seen| match seen.facts.insert((r#type, data), id.clone()) {
        Some(other) if other != id => seen.wrongs.push(format!("one fact has the ids {id} and {other}")),
        Some(_) => seen.repeats += 1,
        None => {}
    })
    .await
}

async fn answer(seen: &Shared, work: impl FnOnce(&mut Seen)) -> StatusCode {
    let flap = seen.lock().unwrap().flap;
    if let Some(Flap::Refuse(code)) = flap {
        return code;
    }
    work(&mut seen.lock().unwrap());
    if flap.is_some() {
        sleep(TOO_LATE).await;
    }
    StatusCode::OK
}
