//! What a store sees: rows, their format, and what an event costs.

use serde_json::{Value, json};
use tillhook_core::ledger::{Context, CorruptRow, Key, Kind, Ledger, Missing, Rules, StoredRow, scrub};

use crate::{
    events::*,
    world::{Cost, World},
};

fn personal_events() -> [Event; 3] {
    let personal = json!({"customer": "cus_1", "receipt_email": "a@example.com", "customer_email": "a@example.com",
        "shipping": {"name": "A Buyer"}, "metadata": {"orderId": "42", "userId": "u1", "note": "private"}});
    [session("completed", 0, personal.clone()), intent("succeeded", 0, personal.clone()), sub("created", 0, personal)]
}

pub fn events_of_each_kind() -> Vec<Event> {
    let others = [
        invoice("paid", 0, json!({})),
        refund("created", 0, json!({})),
        dispute("created", 0, json!({"evidence_details": {"due_by": T + 9 * DAY}})),
        Event::new("radar.early_fraud_warning.created", 0, json!({"id": "issfr_1"})),
    ];
    personal_events().into_iter().chain(others).collect()
}

pub fn one_of_each() -> World {
    let mut world = World::new();
    for event in events_of_each_kind() {
        world.send(&event);
    }
    world
}

fn cost(world: &mut World, event: &Event) -> Cost {
    world.cost = Cost::default();
    world.send(event).cost
}

#[test]
fn rows_say_whose_they_are_and_how_they_are_listed() {
    let rows = one_of_each().rows.into_values().map(|row| {
        assert_eq!(row.key.kind.as_str().parse(), Ok(row.key.kind));
        let listing = row.listing.map(|it| json!([it.status, it.parent, it.due_by]));
        json!([row.key.kind.as_str(), row.key.id, row.customer, listing, row.wake_at])
    });
    let expected = json!([
        ["order", "ch_1", null, null, null],
        ["order", "cs_1", null, null, null],
        ["order", "pi_1", "cus_1", ["paid", null, null], null],
        ["subscription", "sub_1", "cus_1", ["active", null, null], null],
        ["customer", "cus_1", "cus_1", ["active", "u1", null], null],
        ["reference", "u1", "cus_1", ["active", null, null], null],
        ["invoice", "in_1", "cus_1", ["paid", "sub_1", null], null],
        ["refund", "re_1", "cus_1", ["succeeded", "pi_1", null], null],
        ["dispute", "dp_1", "cus_1", ["needs_response", "pi_1", time(9 * DAY)], time(6 * DAY)],
        ["warning", "issfr_1", null, null, null],
    ]);
    assert_eq!(rows.collect::<Value>(), expected);
    assert!("orders".parse::<Kind>().is_err());
}

#[test]
fn the_stored_format_does_not_change() {
    let line = |row: StoredRow| format!("{} {}\n", row.key.id, String::from_utf8(row.state).unwrap());
    assert_eq!(one_of_each().rows.into_values().map(line).collect::<String>(), include_str!("rows.txt"));
}

#[test]
fn a_damaged_row_is_named_and_not_quoted() {
    let key = Key::new(Kind::Order, "pi_1");
    let error = Ledger::new(World::new().scope).load(key.clone(), Some(b"{\"o\": \"a@example.com\"}")).unwrap_err();
    assert_eq!(error.to_string(), "the ledger's order row pi_1 is damaged: restore the database from a backup");
    assert_eq!(scrub(&key, b"\xFF", &Rules::default()), Err(CorruptRow(key)));
}

#[test]
fn a_fold_that_misses_a_row_changes_nothing() {
    let world = World::new();
    let cx = Context {
        rules: &world.rules,
        now: world.now,
        first_start: jiff::Timestamp::UNIX_EPOCH,
        can_read: false,
        reread_always: false,
        quiet: false,
        retell: false,
    };
    let observation = personal_events()[2].read().observation.unwrap();
    let mut ledger = Ledger::new(world.scope.clone());
    for key in observation.keys() {
        ledger.load(key.clone(), None).unwrap();
        ledger.load(key, Some(b"ignored, since it is loaded")).unwrap();
    }
    assert_eq!(ledger.fold(&observation, &cx), Err(Missing(vec![Key::new(Kind::Reference, "u1")])));
    assert_eq!(ledger.into_changes(), []);
}

#[test]
fn scrubbing_rows_or_observations_leaves_no_personal_data() {
    let mut scrubbed_later = one_of_each();
    for row in scrubbed_later.rows.values_mut() {
        row.state = scrub(&row.key, &row.state, &Rules::default()).unwrap();
    }
    let mut scrubbed_first = World::new();
    for event in personal_events() {
        let mut observation = event.read().observation.unwrap();
        assert_eq!(observation.customer(), Some("cus_1"));
        observation.scrub(&Rules::default());
        scrubbed_first.fold(&[&observation]);
    }
    for mut world in [scrubbed_later, scrubbed_first] {
        let stored: String = world.rows.values().map(|row| String::from_utf8_lossy(&row.state)).collect();
        assert!(!["example.com", "A Buyer", "private"].iter().any(|it| stored.contains(it)), "{stored}");
        world.expect(&json!({"order cs_1": {"status": "paid", "reference": "42"}, "access u1": {"active": true}}));
    }
}

#[test]
fn common_events_take_one_round_trip_and_write_few_rows() {
    let mut world = World::new();
    let named = json!({"client_reference_id": "u1", "id": "cs_2", "subscription": "sub_2", "customer": "cus_2"});
    let listed = json!({"refunds": {"data": [refund("created", 0, json!({"id": "re_2"})).object()]}});
    for (event, rows_written) in [
        (session("completed", 0, json!({})), 2),
        (intent("succeeded", 0, json!({"latest_charge": "ch_1"})), 2),
        (charge("succeeded", 0, json!({})), 0),
        (refund("created", 1, json!({})), 2),
        (charge("refunded", 1, listed), 2),
        (dispute("created", 2, json!({})), 2),
        (
            Event::new(
                "radar.early_fraud_warning.created",
                0,
                json!({"id": "issfr_1", "charge": "ch_1", "payment_intent": "pi_1"}),
            ),
            2,
        ),
        (sub("created", 0, json!({})), 2),
        (resized(1, 1, 2), 2),
        (invoice("paid", 1, json!({})), 2),
        (signup(0, named), 3),
    ] {
        let cost = cost(&mut world, &event);
        assert_eq!((cost.round_trips, cost.rows_written), (1, rows_written), "{event:?}");
    }
    for event in [customer("created", 0, json!({})), entitlements(0, &[], false)] {
        assert_eq!(event.read().observation.unwrap().keys(), [Key::new(Kind::Customer, "cus_1")]);
    }
}

/// What a renewal costs a customer who has had this many subscriptions, now ended, with ten invoices each.
fn renewal_cost(subscriptions: usize) -> [Cost; 2] {
    let mut world = World::new();
    // Each observation is made from text, which is quicker than building 10,000 events.
    let numbered = |event: Event| {
        let text = event.0.to_string();
        move |n: usize, m: usize| {
            let text = text.replace("sub_1", &format!("sub_{n:04}")).replace("in_1", &format!("in_{n:04}{m}"));
            read_bytes(text.replace("\"@\"", &(T + m as i64).to_string()).as_bytes())
                .observation
                .expect("an observation")
        }
    };
    let named = json!({"metadata": {"userId": "u1"}});
    let (created, deleted) = (numbered(sub("created", 0, named.clone())), numbered(sub("deleted", 9, named.clone())));
    let paid = numbered(invoice("paid", 0, json!({"created": "@"})));
    for n in 0..subscriptions {
        let history: Vec<_> =
            [created(n, 0)].into_iter().chain((0..10).map(|m| paid(n, m))).chain([deleted(n, 0)]).collect();
        world.fold(&history.iter().collect::<Vec<_>>()).facts.clear();
    }
    [sub("created", 99, named), invoice("paid", 99, json!({}))].map(|event| cost(&mut world, &event))
}

#[test]
fn the_cost_of_an_event_does_not_grow_with_history() {
    assert_eq!(renewal_cost(1000), renewal_cost(1));
}
