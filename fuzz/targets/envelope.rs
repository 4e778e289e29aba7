#![no_main]

use serde_json::Value;
use tillhook_core::envelope::{Envelope, NotAnEvent};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let plain = serde_json::from_slice::<Value>(body).ok();
    let envelope = match Envelope::parse(body) {
        Ok(envelope) => envelope,
        Err(error) => return assert!(error != NotAnEvent::NotJson || plain.is_none()),
    };
    let Envelope { id, kind, account, context, api_version, .. } = &envelope;
    for name in [id, kind].into_iter().chain(account).chain(context).chain(api_version) {
        assert!((1..=255).contains(&name.len()) && !name.contains(char::is_control));
    }
    if let Some(plain) = plain {
        assert!(plain["id"] == *id && plain["type"] == *kind);
        assert_eq!((plain["account"].as_str(), plain["livemode"].as_bool()), (account.as_deref(), envelope.livemode));
    }
});
