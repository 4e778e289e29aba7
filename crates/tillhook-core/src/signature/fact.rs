//! The Standard Webhooks headers that facts carry.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::Mac;

use super::{MAX_HEADER_BYTES, Tag, describe_age, excess_age, tag, unix_time};
use crate::secret::FactsSecret;

/// The three headers of a delivered fact. Leave a missing one empty.
#[derive(Debug, Clone, Copy)]
pub struct FactHeaders<'a> {
    /// `webhook-id`
    pub id: &'a [u8],
    /// `webhook-timestamp`
    pub timestamp: &'a [u8],
    /// `webhook-signature`
    pub signature: &'a [u8],
}

/// Why a fact's signature was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FactSignatureError {
    /// The named header is missing or can't be read.
    #[error("the {0} header is missing or malformed; pass it on as tillhook sent it")]
    Malformed(&'static str),
    /// No signature matches.
    #[error("no signature matches; use the destination's secret, and check the raw body before parsing it")]
    Mismatch,
    /// The signature is genuine, but its time is too far from ours.
    #[error("the signature is right but dated {}; check both machines' clocks", describe_age(*age_seconds))]
    ClockOff {
        /// Our time less the signature's: negative if it is dated in the future.
        age_seconds: i64,
    },
}

/// Makes the `webhook-signature` value for a fact sent with `id` as `webhook-id` and `now` as `webhook-timestamp`.
pub fn sign_fact(id: &str, body: &[u8], secret: &FactsSecret, now: i64) -> String {
    format!("v1,{}", STANDARD.encode(mac(secret, id.as_bytes(), now, body).into_bytes()))
}

/// Checks, for an app that receives facts over HTTP, that `secret` signed `body` within `tolerance` of `now`.
pub fn verify_fact(
    headers: FactHeaders<'_>,
    body: &[u8],
    secret: &FactsSecret,
    tolerance: Duration,
    now: i64,
) -> Result<(), FactSignatureError> {
    for (name, value) in [("webhook-id", headers.id), ("webhook-signature", headers.signature)] {
        if !(1..=MAX_HEADER_BYTES).contains(&value.len()) {
            return Err(FactSignatureError::Malformed(name));
        }
    }
    let signed_at = unix_time(headers.timestamp).ok_or(FactSignatureError::Malformed("webhook-timestamp"))?;
    let expected = mac(secret, headers.id, signed_at, body);
    let mut offered = headers
        .signature
        .split(u8::is_ascii_whitespace)
        .filter_map(|item| tag(&STANDARD.decode(item.strip_prefix(b"v1,")?).ok()?));
    if !offered.any(|tag| tag == expected) {
        return Err(FactSignatureError::Mismatch);
    }
    excess_age(signed_at, now, tolerance)
        .map_or(Ok(()), |age_seconds| Err(FactSignatureError::ClockOff { age_seconds }))
}

fn mac(secret: &FactsSecret, id: &[u8], signed_at: i64, body: &[u8]) -> Tag {
    secret.mac().chain_update(id).chain_update(format!(".{signed_at}.")).chain_update(body).finalize()
}

#[cfg(test)]
mod tests {
    use super::FactSignatureError::*;
    use super::*;

    const NOW: i64 = 1_800_000_000;
    const TIME: &str = "1800000000";
    const BODY: &[u8] = b"{}";
    /// From `openssl dgst -sha256 -hmac`, over `fact_1.1800000000.{}` with a key of 32 times `k`.
    const SIGNATURE: &str = "v1,OFjjMrfIkcmOH/cJ0cGEKjKHwf49u/t2aRqeAIUQ460=";

    fn check(id: &str, timestamp: &str, signature: &str, body: &[u8], now: i64) -> Result<(), FactSignatureError> {
        let headers =
            FactHeaders { id: id.as_bytes(), timestamp: timestamp.as_bytes(), signature: signature.as_bytes() };
        verify_fact(headers, body, &FactsSecret::from_random([b'k'; 32]), Duration::from_secs(300), now)
    }

    #[test]
    fn a_fact_is_signed_over_its_id_time_and_body() {
        assert_eq!(sign_fact("fact_1", BODY, &FactsSecret::from_random([b'k'; 32]), NOW), SIGNATURE);
        assert_eq!(check("fact_1", TIME, SIGNATURE, BODY, NOW), Ok(()));
        assert_eq!(check("fact_2", TIME, SIGNATURE, BODY, NOW), Err(Mismatch));
        assert_eq!(check("fact_1", "1800000001", SIGNATURE, BODY, NOW), Err(Mismatch));
        assert_eq!(check("fact_1", TIME, SIGNATURE, b"{} ", NOW), Err(Mismatch));
    }

    #[test]
    fn any_v1_in_the_list_counts_and_no_other_version() {
        let other = sign_fact("fact_1", BODY, &FactsSecret::from_random([0; 32]), NOW);
        assert_eq!(check("fact_1", TIME, &format!("v1,? v1,AAAA {other} {SIGNATURE}"), BODY, NOW), Ok(()));
        assert_eq!(check("fact_1", TIME, &other, BODY, NOW), Err(Mismatch));
        assert_eq!(check("fact_1", TIME, &SIGNATURE.replace("v1,", "v2,"), BODY, NOW), Err(Mismatch));
    }

    #[test]
    fn the_tolerance_holds_in_both_directions() {
        for age in [300, -300] {
            assert_eq!(check("fact_1", TIME, SIGNATURE, BODY, NOW + age), Ok(()));
        }
        for age_seconds in [301, -301] {
            assert_eq!(check("fact_1", TIME, SIGNATURE, BODY, NOW + age_seconds), Err(ClockOff { age_seconds }));
        }
    }

    #[test]
    fn a_missing_or_overlong_header_is_named() {
        assert_eq!(check("", TIME, SIGNATURE, BODY, NOW), Err(Malformed("webhook-id")));
        assert_eq!(check("fact_1", "", SIGNATURE, BODY, NOW), Err(Malformed("webhook-timestamp")));
        assert_eq!(check("fact_1", TIME, "", BODY, NOW), Err(Malformed("webhook-signature")));
        assert_eq!(check("fact_1", TIME, &format!("{SIGNATURE:8193}"), BODY, NOW), Err(Malformed("webhook-signature")));
    }
}
