//! Whatever Stripe sends gets a 200 and comes out byte for byte.

use std::collections::HashMap;
use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tillhook_drill::sample::{self, Sample};

use crate::harness::{App, Backend, Setup, queued};

/// Our own samples, and every event in the folder that `TILLHOOK_TEST_FIXTURES` names, if it is set.
fn events() -> Vec<String> {
    let mut events = Vec::new();
    if let Some(folder) = std::env::var_os("TILLHOOK_TEST_FIXTURES") {
        collect(Path::new(&folder), &mut events);
        assert!(!events.is_empty(), "there is no event under {folder:?}");
        eprintln!("{} events under {folder:?}", events.len());
    }
    let types = sample::TYPES.iter().copied().chain([sample::PING, "v1.customer.subscription.updated"]);
    events.extend(types.map(|name| String::from_utf8(Sample::new(name).unwrap().body()).unwrap()));
    events
}

fn collect(path: &Path, events: &mut Vec<String>) {
    if path.is_dir() {
        path.read_dir().unwrap().for_each(|entry| collect(&entry.unwrap().path(), events));
    } else if path.extension().is_some_and(|ending| ending == "json") {
        let text = std::fs::read_to_string(path).unwrap();
        let json: Value = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        if json["object"] == "event" || json["data"]["object"].is_object() {
            events.push(text);
        } else if json["object"].is_object() {
            // An event's `data` alone, in a file named for its type.
            let kind = json!(path.file_stem().unwrap().to_str());
            events.push(format!(r#"{{"object": "event", "type": {kind}, "created": 1700000000, "data": {text}}}"#));
        } else if json["resources"]["event"].is_object() {
            events.push(json["resources"]["event"].to_string());
        }
    }
}

/// Sets a top-level field, leaving every other byte as it is.
fn with_field(event: &str, key: &str, value: &Value) -> String {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(event).unwrap();
    let Some(old) = fields.get(key).map(|raw| raw.get()) else {
        return event.replacen('{', &format!("{{\"{key}\": {value},"), 1);
    };
    let start = old.as_ptr().addr() - event.as_ptr().addr();
    format!("{}{value}{}", &event[..start], &event[start + old.len()..])
}

async fn every_event_comes_out_byte_for_byte(backend: Backend) {
    let app = App::start().await;
    let setup = Setup::on(backend).await.forward_to(&app, "accounts = ['self', '*']\nskip_superseded = false");
    let server = setup.serve().await;

    let mut sent = HashMap::new();
    for (number, event) in events().iter().enumerate() {
        let id = format!("evt_payload{number}");
        let body = with_field(&with_field(event, "id", &json!(id)), "livemode", &json!(false));
        assert_eq!(server.post(body.as_bytes()).await, queued(), "{body}");
        sent.insert(id, body);
    }
    app.wait_for_ids(sent.keys()).await;
    for request in app.requests() {
        assert_eq!(request.body, sent[&request.id]);
    }
}

#[tokio::test]
async fn every_event_comes_out_of_sqlite_byte_for_byte() {
    every_event_comes_out_byte_for_byte(Backend::Sqlite).await;
}

#[tokio::test]
async fn every_event_comes_out_of_postgres_byte_for_byte() {
    every_event_comes_out_byte_for_byte(Backend::Postgres).await;
}
