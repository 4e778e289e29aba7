#![no_main]

use std::time::Duration;

use tillhook_core::{
    secret::{FactsSecret, SigningSecret},
    signature::{FactHeaders, sign, verify, verify_fact},
};

const NOW: i64 = 1_798_884_000;
const TOLERANCE: Duration = Duration::from_secs(300);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let (header, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let secrets = [SigningSecret::parse("whsec_fuzzfuzzfuzzfuzzfuzzfuzzfuzzfuzz").unwrap()];
    verify(Some(header), body, &secrets, TOLERANCE, NOW).unwrap_err().to_string();

    let signed = sign(body, &secrets, NOW);
    verify(Some(signed.as_bytes()), body, &secrets, TOLERANCE, NOW).unwrap();
    verify(Some(signed.as_bytes()), &[body, b" "].concat(), &secrets, TOLERANCE, NOW).unwrap_err();

    let secret = FactsSecret::from_random([7; 32]);
    for timestamp in [b"1798884000", body] {
        let headers = FactHeaders { id: b"fact_1", timestamp, signature: header };
        verify_fact(headers, body, &secret, TOLERANCE, NOW).unwrap_err().to_string();
    }
});
