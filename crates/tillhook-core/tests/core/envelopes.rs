use serde_json::{Value, json};
use tillhook_core::envelope::{Envelope, NotAnEvent, same_release};

use crate::events::{T, with};

fn parse(changes: Value) -> Result<Envelope, NotAnEvent> {
    let event = json!({"id": "evt_1", "object": "event", "type": "a.b", "created": T});
    Envelope::parse(with(event, changes).to_string().as_bytes())
}

#[test]
fn a_snapshot_event_is_read_whole() {
    let envelope = parse(json!({"livemode": true, "account": "acct_1", "context": "acct_0/acct_1",
        "api_version": "2020-08-27", "data": {"object": {"id": "other", "created": 1}}}));
    let expected = Envelope {
        id: "evt_1".into(),
        kind: "a.b".into(),
        thin: false,
        created: T,
        livemode: Some(true),
        account: Some("acct_1".into()),
        context: Some("acct_0/acct_1".into()),
        api_version: Some("2020-08-27".into()),
    };
    assert_eq!(envelope, Ok(expected));
}

#[test]
fn a_thin_event_has_a_text_time_and_may_have_brackets() {
    let kind = "v2.core.account[configuration.merchant].updated";
    let envelope = parse(json!({"object": "v2.core.event", "type": kind, "created": "2027-01-02T10:00:00.923Z",
        "livemode": false}));
    let Envelope { kind: actual, thin, created, livemode, .. } = envelope.unwrap();
    assert_eq!((actual.as_str(), thin, created, livemode), (kind, true, T, Some(false)));
}

#[test]
fn other_odd_fields_read_as_absent() {
    for odd in [Value::Null, json!(-1), json!(1.5), json!(u64::MAX), json!(i64::MAX), json!("a\nb"), json!([{}])] {
        let envelope = parse(json!({"created": odd, "livemode": odd, "context": odd, "api_version": odd})).unwrap();
        assert_eq!(
            (envelope.created, envelope.livemode, envelope.context, envelope.api_version),
            (0, None, None, None)
        );
    }
}

#[test]
fn what_identifies_an_event_must_be_right() {
    for field in ["id", "type", "account"] {
        for odd in [json!(""), json!(7), json!("a\0b"), json!("x".repeat(256))] {
            assert_eq!(parse(json!({field: odd})), Err(NotAnEvent::Field(field)));
        }
        assert!(parse(json!({field: "x".repeat(255)})).is_ok());
    }
    assert_eq!(parse(json!({"id": null})), Err(NotAnEvent::Field("id")));
    assert_eq!(parse(json!({"object": "payment_method"})), Err(NotAnEvent::OtherObject));
    assert_eq!(Envelope::parse(b"[]"), Err(NotAnEvent::OtherObject));
    for body in ["", "{", r#"{"id": "e", "object": "event", "type": "t"} x"#, "\\", "\"\\ud8é"] {
        assert_eq!(Envelope::parse(body.as_bytes()), Err(NotAnEvent::NotJson), "{body}");
    }
}

#[test]
fn a_byte_order_mark_and_repeated_names_read_as_in_stripes_sdks() {
    let body = "\u{FEFF}{\"id\": \"first\", \"object\": \"event\", \"t\\u0079pe\": \"t\", \"id\": \"last\"}";
    assert_eq!(Envelope::parse(body.as_bytes()).unwrap().id, "last");
}

#[test]
fn versions_of_one_named_release_are_alike() {
    for (a, b, same) in [
        ("2026-09-30.endive", " 2026-12-16.Endive", true),
        ("2026-09-30.endive", "2026-03-25.dahlia", false),
        ("2020-08-27", "2020-08-27", true),
        ("2020-08-27", "2022-11-15", false),
        ("2024-06-20", "2024-09-30.acacia", false),
        ("2026-01-28.preview", "2026-09-30.preview", false),
    ] {
        assert_eq!(same_release(a, b), same, "{a} {b}");
    }
}
