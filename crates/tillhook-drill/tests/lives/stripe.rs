//! Stripe's API, answered from the model's state at the moment of asking. It panics at a request that it doesn't know.

use serde_json::{Value, json};
use tillhook_core::ledger::Request;
use tillhook_drill::sample::Sample;

use crate::script::Script;

/// Each collection's path and kind of object, and the parameters by which it can be listed.
const COLLECTIONS: [(&str, &str, &[&str]); 9] = [
    ("/v1/charges", "charge", &["payment_intent"]),
    ("/v1/checkout/sessions", "checkout.session", &["payment_intent", "subscription"]),
    ("/v1/customers", "customer", &[]),
    ("/v1/disputes", "dispute", &["charge", "payment_intent"]),
    ("/v1/invoice_payments", "invoice_payment", &["invoice", "payment[type]", "payment[payment_intent]", "status"]),
    ("/v1/invoices", "invoice", &["customer", "status"]),
    ("/v1/payment_intents", "payment_intent", &[]),
    ("/v1/refunds", "refund", &["charge", "payment_intent"]),
    ("/v1/subscriptions", "subscription", &[]),
];

const V2_PAGE_SIZE: usize = 20;

/// The reply, with its lists whole, or `None` for a 404.
pub fn answer(script: &Script, request: &Request, at: i64) -> Option<Value> {
    if let Some(id) = request.path.strip_prefix("/v1/events/") {
        return script.events().iter().find(|event| event.id() == id).map(|event| event.json().clone());
    }
    if let Some(rest) = request.path.strip_prefix("/v2/core/events") {
        return thin_events(script, rest.strip_prefix('/'), request, at);
    }
    let archive = script.archive();
    let collection = COLLECTIONS.iter().find(|(path, ..)| request.path.starts_with(path));
    let (path, kind, filters) = collection.unwrap_or_else(|| panic!("no answer to {request:?}"));
    let mut reply = match request.path[path.len()..].strip_prefix('/') {
        Some(id) => archive.object(id, at).filter(|object| object["object"] == *kind)?,
        None => {
            let mut objects = archive.list(kind, at);
            for (name, value) in request.query.iter().filter(|(name, _)| !matches!(*name, "limit" | "expand[]")) {
                assert!(filters.contains(name), "no answer to {request:?}");
                let pointer = format!("/{}", name.replace('[', "/").replace(']', ""));
                objects.retain(|object| object.pointer(&pointer).is_some_and(|field| field == value));
            }
            list(objects)
        }
    };
    for (_, path) in request.query.iter().filter(|(name, _)| *name == "expand[]") {
        expand(script, &mut reply, path, at);
    }
    Some(reply)
}

/// One thin event, or the first page of an object's. They are kept for ever, as they come later here than from Stripe.
fn thin_events(script: &Script, id: Option<&str>, request: &Request, at: i64) -> Option<Value> {
    let fetched = |event: &Sample| event.thin().set("snapshot_event", event.id()).json().clone();
    let events = script.events().iter().rev().filter(|event| event.created() <= at);
    match (id, request.query.as_slice()) {
        (Some(id), []) => {
            let mut previews = events.filter(|event| event.event_type() == "invoice.upcoming");
            let preview = previews.find(|event| event.thin().id() == id)?;
            let invoice = preview.object();
            let subscription =
                invoice.pointer("/parent/subscription_details/subscription").or(invoice.get("subscription"));
            let mut event = fetched(preview);
            event["data"] = json!({"customer": invoice["customer"], "subscription": subscription});
            Some(event)
        }
        (None, [("object_id", object)]) => {
            let own = events.filter(|event| event.object()["id"] == *object);
            Some(json!({"data": own.take(V2_PAGE_SIZE).map(fetched).collect::<Vec<_>>()}))
        }
        _ => panic!("no answer to {request:?}"),
    }
}

fn expand(script: &Script, object: &mut Value, path: &str, at: i64) {
    if let Value::Array(entries) = object {
        return entries.iter_mut().for_each(|entry| expand(script, entry, path, at));
    }
    if object.is_null() {
        return;
    }
    let archive = script.archive();
    let (field, rest) = path.split_once('.').unwrap_or((path, ""));
    let id = object["id"].as_str().unwrap_or_default().to_owned();
    let children =
        |kind, parent: &str| list(archive.list(kind, at).into_iter().filter(|it| it[parent] == id).collect());
    let expanded = match (object["object"].as_str(), field, object.get(field)) {
        (_, _, Some(Value::String(other))) => archive.object(other, at),
        (Some("checkout.session"), "line_items", _) => archive.line_items(&id, at).map(list),
        (Some("invoice"), "payments", _) => Some(children("invoice_payment", "invoice")),
        (Some("charge"), "refunds", _) => Some(children("refund", "charge")),
        (_, _, value) => value.cloned(),
    };
    object[field] = expanded.unwrap_or_else(|| panic!("{field} can't be expanded"));
    if !rest.is_empty() {
        expand(script, &mut object[field], rest, at);
    }
}

fn list(data: Vec<Value>) -> Value {
    json!({"object": "list", "has_more": false, "data": Value::Array(data)})
}
