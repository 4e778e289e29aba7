//! What each path of the API gives.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::account::ObjectRef;
use super::call::{ReadRequest, list_body};
use super::error::ErrorReply;
use super::events;
use super::expand::{self, render};
use super::query::{PageCursor, PageRequest, Query};
use crate::sample::COLLECTIONS;

/// The parameters by which each kind of object can be listed. Each names a field: `a[b]` is `a.b`.
const FILTERS: &[(&str, &[&str])] = &[
    ("charge", &["customer", "payment_intent"]),
    ("checkout.session", &["customer", "payment_intent", "payment_link", "status", "subscription"]),
    ("customer", &["email"]),
    ("dispute", &["charge", "payment_intent"]),
    ("invoice", &["customer", "status"]),
    ("invoice_payment", &["invoice", "payment[payment_intent]", "payment[type]", "status"]),
    ("payment_intent", &["customer"]),
    ("payment_method", &["customer", "type"]),
    ("price", &["product"]),
    ("radar.early_fraud_warning", &["charge", "payment_intent"]),
    ("refund", &["charge", "payment_intent"]),
    ("setup_intent", &["customer"]),
    ("subscription", &["customer"]),
];

pub(super) fn get(mut call: ReadRequest<'_>) -> Result<String, ErrorReply> {
    let account = call.account;
    let entries = |list: &Value| list["data"].as_array().cloned().unwrap_or_default();
    let path = call.path;
    match path.split('/').skip(1).collect::<Vec<_>>().as_slice() {
        ["v1", "account"] => Ok(account_object(call.account_id)),
        ["v1", "accounts", id] if *id == call.account_id => Ok(account_object(id)),
        ["v1", "events"] => events::list_v1(call),
        ["v1", "events", id] => events::retrieve(call, "event", id),
        ["v2", "core", "events"] => events::list_v2(call),
        ["v2", "core", "events", id] => events::retrieve(call, "v2.core.event", id),
        ["v2", "core", "event_destinations"] => events::destinations(call, None),
        ["v2", "core", "event_destinations", id] => events::destinations(call, Some(id)),
        ["v1", "checkout", "sessions", id, "line_items"] => {
            list_entries(call, expand::line_items(account, account.find_kind("checkout.session", id)?.value))
        }
        ["v1", "invoices", id, "lines"] => {
            list_entries(call, entries(&account.find_kind("invoice", id)?.value["lines"]))
        }
        ["v1", "subscription_items"] => {
            let id = call.query.require("subscription")?;
            let subscription = account.find_kind("subscription", &id).map_err(ErrorReply::in_parameter)?;
            list_entries(call, entries(&expand::owned(&subscription)["items"]))
        }
        ["v1", "subscription_items", id] => embedded(call, "subscription_item", |item| &item["id"] == id, |item| item),
        ["v1", "plans", id] => embedded(call, "plan", |item| &item["plan"]["id"] == id, |mut item| item["plan"].take()),
        ["v1", "customers", id, "sources" | "tax_ids"] => {
            account.find_kind("customer", id)?;
            call.query.take("object");
            list_entries(call, Vec::new())
        }
        ["v1", "products", id, "features"] => {
            account.find_kind("product", id)?;
            list_entries(call, Vec::new())
        }
        ["v1", "entitlements", "features"] => {
            let granted = account.entitlements.values().flatten().filter_map(|it| it["lookup_key"].as_str());
            let feature =
                |key| json!({"id": format!("feat_{key}"), "object": "entitlements.feature", "lookup_key": key});
            list_entries(call, granted.collect::<BTreeSet<_>>().into_iter().map(feature).collect())
        }
        ["v1", "entitlements", "active_entitlements"] => {
            let id = call.query.require("customer")?;
            let entitlements = account.entitlements.get(&id).cloned();
            if entitlements.is_none() {
                account.find_kind("customer", &id).map_err(ErrorReply::in_parameter)?;
            }
            list_entries(call, entitlements.unwrap_or_default())
        }
        _ => collection(call),
    }
}

/// An object that is kept only inside a subscription's item.
fn embedded(
    mut call: ReadRequest<'_>,
    kind: &str,
    is_wanted: impl Fn(&Value) -> bool,
    part: impl Fn(Value) -> Value,
) -> Result<String, ErrorReply> {
    let expand = call.query.take_list("expand");
    call.query.finish()?;
    let find =
        |found: &ObjectRef<'_>| found.value["items"]["data"].as_array()?.iter().find(|it| is_wanted(it)).cloned();
    let (found, _) = call.account.list("subscription", &PageRequest::FIRST, |found| find(found).is_some())?;
    let id = call.path.rsplit('/').next().unwrap_or_default();
    let mut object = part(found.first().and_then(find).ok_or_else(|| ErrorReply::missing(kind, id))?);
    expand::expand_all(call.account, &mut object, &expand)?;
    Ok(object.to_string())
}

fn collection(mut call: ReadRequest<'_>) -> Result<String, ErrorReply> {
    for (kind, name) in COLLECTIONS {
        let Some(rest) = call.path.strip_prefix("/v1/").and_then(|path| path.strip_prefix(name)) else { continue };
        if rest.is_empty() {
            return list(call, kind);
        }
        if let Some(id) = rest.strip_prefix('/').filter(|id| !id.contains('/')) {
            let expand = call.query.take_list("expand");
            call.query.finish()?;
            return Ok(render(call.account, &[call.account.find_kind(kind, id)?], &expand)?.concat());
        }
    }
    Err(ErrorReply::new(404, format!("Unrecognized request URL (GET: {}).", call.path)).gap())
}

fn list(mut call: ReadRequest<'_>, kind: &str) -> Result<String, ErrorReply> {
    let query = &mut call.query;
    let page = query.take_page()?;
    let expand = list_expansions(query)?;
    let created = query.take_created(|text| text.parse().ok())?;
    let names = FILTERS.iter().filter(|(filtered, _)| *filtered == kind).flat_map(|(_, names)| *names);
    let filters: Vec<_> =
        names.filter_map(|name| Some((name.replace('[', ".").replace(']', ""), query.take(name)?))).collect();
    let status = if kind == "subscription" { query.take("status") } else { Some("all".into()) };
    let subscription = if kind == "invoice" { query.take("subscription") } else { None };
    let lookup_keys = if kind == "price" { query.take_list("lookup_keys") } else { Vec::new() };
    call.query.finish()?;
    if kind == "subscription" && filters.is_empty() && call.hides_subscribers {
        return Ok(list_body(call.path, &[], false));
    }

    let (found, has_more) = call.account.list(kind, &page, |found| {
        let of_subscription = || found.text("parent.subscription_details.subscription").or(found.text("subscription"));
        created.contains(&found.created)
            && found.value["deleted"] != true
            && has_status(found, status.as_deref())
            && filters.iter().all(|(path, wanted)| found.text(path).as_ref() == Some(wanted))
            && (lookup_keys.is_empty() || found.text("lookup_key").is_some_and(|key| lookup_keys.contains(&key)))
            && (subscription.is_none() || subscription == of_subscription())
    })?;
    Ok(list_body(call.path, &render(call.account, &found, &expand)?, has_more))
}

fn has_status(subscription: &ObjectRef<'_>, wanted: Option<&str>) -> bool {
    let status = &subscription.value["status"];
    match wanted {
        Some("all") => true,
        Some("ended") => status == "canceled" || status == "incomplete_expired",
        Some(wanted) => status == wanted,
        None => status != "canceled",
    }
}

/// A page of a list that belongs to one object, in that list's own order.
fn list_entries(mut call: ReadRequest<'_>, mut entries: Vec<Value>) -> Result<String, ErrorReply> {
    let page = call.query.take_page()?;
    let expand = list_expansions(&mut call.query)?;
    call.query.finish()?;
    let index = |id: &str| {
        entries
            .iter()
            .position(|entry| entry["id"] == id)
            .ok_or_else(|| ErrorReply::missing("object", id).in_parameter())
    };
    let onwards = |start: usize| (start..entries.len().min(start + page.limit), start + page.limit < entries.len());
    let (range, has_more) = match &page.cursor {
        PageCursor::None => onwards(0),
        PageCursor::After(id) => onwards(index(id)? + 1),
        PageCursor::Before(id) => index(id).map(|end| (end.saturating_sub(page.limit)..end, end > page.limit))?,
    };
    let mut texts = Vec::new();
    for entry in &mut entries[range] {
        expand::expand_all(call.account, entry, &expand)?;
        texts.push(entry.to_string());
    }
    Ok(list_body(call.path, &texts, has_more))
}

/// A list's expansions, as paths from each of its objects.
fn list_expansions(query: &mut Query) -> Result<Vec<String>, ErrorReply> {
    let from_object = |path: String| match path.strip_prefix("data.") {
        Some(rest) => Ok(rest.to_owned()),
        None => Err(ErrorReply::invalid(format!("This property cannot be expanded ({path}). Try 'data.{path}'."))),
    };
    query.take_list("expand").into_iter().map(from_object).collect()
}

fn account_object(id: &str) -> String {
    json!({
        "id": id,
        "object": "account",
        "business_profile": {"name": "Example Shop", "url": "https://shop.example.com"},
        "charges_enabled": true,
        "country": "GB",
        "default_currency": "usd",
        "details_submitted": true,
        "email": "owner@example.com",
        "payouts_enabled": true,
        "settings": {"dashboard": {"display_name": "Example Shop", "timezone": "Etc/UTC"}},
        "type": "standard",
    })
    .to_string()
}
