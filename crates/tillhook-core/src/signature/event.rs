//! The `Stripe-Signature` header.

use std::time::Duration;

use hmac::Mac;
use sha2::{Digest, Sha256};

use super::{MAX_HEADER_BYTES, Tag, describe_age, excess_age, tag, unix_time};
use crate::secret::SigningSecret;

/// Stripe's SDKs drop longer diagnostic values too.
const MAX_DIAGNOSTIC_BYTES: usize = 100;
/// `payload=` holds this many of the last hex digits of the body's SHA-256.
const PAYLOAD_DIGITS: usize = 8;

/// Why a `Stripe-Signature` was refused.
///
/// This is for the operator. Don't tell the sender, who could use it to test guesses at a secret's ending.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SignatureError {
    /// The request has no such header, or an empty one.
    #[error("there is no Stripe-Signature header; if Stripe sent this request, let your proxy pass that header on")]
    Missing,
    /// The header isn't in Stripe's form.
    #[error("the Stripe-Signature header {0}; it must arrive as Stripe wrote it, t=TIME,v1=SIGNATURE")]
    Malformed(&'static str),
    /// No signature matches, and Stripe's diagnostic items point at the secret.
    #[error(
        "wrong secret: {} signs with a secret that isn't configured; add it to the source's secrets",
        endpoint.as_deref().unwrap_or("the endpoint")
    )]
    WrongSecret {
        /// The endpoint that the header names. Anyone can write this, so it is only a hint.
        endpoint: Option<String>,
    },
    /// No signature matches, and Stripe's diagnostic items point at the body.
    #[error("altered body: these aren't the bytes that Stripe signed; let your proxy pass the body on untouched")]
    AlteredBody,
    /// No signature matches, and the header gives no hint why.
    #[error(
        "wrong secret or altered body: no signature matches; check that this endpoint's signing secret is configured \
         (each endpoint, each mode and `stripe listen` has its own) and that nothing rewrites the body"
    )]
    Mismatch,
    /// The signature is genuine, but its time is too far from ours.
    #[error(
        "clock off by {} s: the signature is right but dated {}; set this machine's clock, unless an old request \
         was sent again",
        age_seconds.unsigned_abs(),
        describe_age(*age_seconds)
    )]
    ClockOff {
        /// Our time less the signature's: negative if it is dated in the future.
        age_seconds: i64,
    },
}

impl SignatureError {
    /// One of a fixed few names for the cause, fit for a metric's label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Missing => "missing_signature",
            Self::Malformed(_) => "malformed_signature",
            Self::WrongSecret { .. } => "wrong_secret",
            Self::AlteredBody => "altered_body",
            Self::Mismatch => "wrong_secret_or_altered_body",
            Self::ClockOff { .. } => "clock_off",
        }
    }
}

/// Checks that one of `secrets` signed `body`, within `tolerance` of `now` in either direction.
///
/// It computes one MAC per secret however many signatures the header has, and compares in constant time.
pub fn verify(
    header: Option<&[u8]>,
    body: &[u8],
    secrets: &[SigningSecret],
    tolerance: Duration,
    now: i64,
) -> Result<(), SignatureError> {
    let header = Header::new(header.unwrap_or_default())?;
    let signed_at = header.values("t").next().ok_or(SignatureError::Malformed("has no t"))?;
    let signed_at = unix_time(signed_at).ok_or(SignatureError::Malformed("has a t that isn't a Unix time"))?;
    let offered: Vec<Tag> = header.values("v1").filter_map(from_lowercase_hex).collect();
    if offered.is_empty() {
        return Err(SignatureError::Malformed("has no v1 of 64 lowercase hex digits"));
    }
    if !secrets.iter().any(|secret| offered.contains(&mac(secret, signed_at, body))) {
        return Err(diagnose(header, body, secrets));
    }
    // Judged last: the time on a forged request says nothing about anybody's clock.
    excess_age(signed_at, now, tolerance).map_or(Ok(()), |age_seconds| Err(SignatureError::ClockOff { age_seconds }))
}

/// Makes a `Stripe-Signature` value with one `v1` per secret, in the plain form that all of Stripe's SDKs accept.
pub fn sign(body: &[u8], secrets: &[SigningSecret], now: i64) -> String {
    let mut header = format!("t={now}");
    for secret in secrets {
        header.push_str(",v1=");
        header.push_str(&hex::encode(mac(secret, now, body).into_bytes()));
    }
    header
}

fn mac(secret: &SigningSecret, signed_at: i64, body: &[u8]) -> Tag {
    secret.mac().chain_update(format!("{signed_at}.")).chain_update(body).finalize()
}

fn from_lowercase_hex(text: &[u8]) -> Option<Tag> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    tag(&bytes).filter(|_| !text.iter().any(u8::is_ascii_uppercase))
}

/// Stripe's diagnostic items are outside the MAC, so they may word a refusal but never decide one.
fn diagnose(header: Header<'_>, body: &[u8], secrets: &[SigningSecret]) -> SignatureError {
    let secret_known = header.diagnostic("secret").map(|mask| secrets.iter().any(|secret| secret.fits_mask(mask)));
    let body_intact = header
        .diagnostic("payload")
        .filter(|digits| digits.len() == PAYLOAD_DIGITS)
        .map(|digits| hex::encode(Sha256::digest(body)).as_bytes().ends_with(digits));
    match (secret_known, body_intact) {
        (Some(false), _) | (_, Some(true)) => {
            let endpoint = header
                .diagnostic("destination")
                .filter(|id| id.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_'))
                .map(|id| String::from_utf8_lossy(id).into_owned());
            SignatureError::WrongSecret { endpoint }
        }
        (Some(true), _) | (_, Some(false)) => SignatureError::AlteredBody,
        (None, None) => SignatureError::Mismatch,
    }
}

#[derive(Clone, Copy)]
struct Header<'a>(&'a [u8]);

impl<'a> Header<'a> {
    fn new(text: &'a [u8]) -> Result<Self, SignatureError> {
        if text.len() > MAX_HEADER_BYTES {
            Err(SignatureError::Malformed("is too long"))
        } else if text.trim_ascii().is_empty() {
            Err(SignatureError::Missing)
        } else {
            Ok(Self(text))
        }
    }

    /// Items under other keys are passed over, since Stripe adds new ones.
    fn values(self, key: &'static str) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .split(|&byte| byte == b',')
            .filter_map(|item| item.trim_ascii().strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    }

    fn diagnostic(self, key: &'static str) -> Option<&'a [u8]> {
        self.values(key).next().filter(|value| (1..=MAX_DIAGNOSTIC_BYTES).contains(&value.len()))
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine as _;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::Value;

    use super::SignatureError::*;
    use super::*;

    const NOW: i64 = 1_800_000_000;
    const TOLERANCE: Duration = Duration::from_secs(300);
    const BODY: &[u8] = b"abc";
    /// The end of the SHA-256 of `BODY`.
    const PAYLOAD: &str = "f20015ad";

    fn secrets(texts: &[&str]) -> Vec<SigningSecret> {
        texts.iter().map(|text| SigningSecret::parse(text).unwrap()).collect()
    }

    fn check(header: &str) -> Result<(), SignatureError> {
        verify(Some(header.as_bytes()), BODY, &secrets(&["whsec_former", "whsec_current"]), TOLERANCE, NOW)
    }

    fn signed(secret: &str, at: i64) -> String {
        sign(BODY, &secrets(&[secret]), at)
    }

    #[test]
    fn every_vector_gives_its_expected_result() {
        let vectors: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
        let cases = vectors["cases"].as_array().unwrap();
        assert_eq!(cases.len(), 50);
        for case in cases {
            let text = |key: &str| case[key].as_str().unwrap();
            let body = STANDARD.decode(text("body_b64")).unwrap();
            let tolerance = Duration::from_secs(case["tolerance"].as_u64().unwrap());
            // Untrimmed, since the vectors are for the check alone.
            let secrets = [SigningSecret::verbatim(text("secret"))];
            let result =
                verify(Some(text("header").as_bytes()), &body, &secrets, tolerance, case["now"].as_i64().unwrap());
            let as_expected = match text("expected") {
                "accept" => result.is_ok(),
                "reject" => result.is_err(),
                // The settings refuse a zero tolerance. Here it is enough that it doesn't turn the age check off.
                "refuse-config" if tolerance.is_zero() => matches!(result, Err(ClockOff { .. })),
                "refuse-config" => SigningSecret::parse(text("secret")).is_err(),
                other => panic!("unknown verdict {other}"),
            };
            assert!(as_expected, "{}: {result:?}", text("name"));
            if text("name") == "valid" {
                assert_eq!(sign(&body, &secrets, NOW), text("header"));
            }
        }
    }

    #[test]
    fn any_signature_may_match_any_secret() {
        for signers in [["whsec_former", "whsec_other"], ["whsec_other", "whsec_current"]] {
            assert_eq!(check(&sign(BODY, &secrets(&signers), NOW)), Ok(()));
        }
        let header = signed("whsec_current", NOW);
        assert_eq!(verify(Some(header.as_bytes()), BODY, &[], TOLERANCE, NOW), Err(Mismatch));
    }

    #[test]
    fn a_missing_or_malformed_header_is_named() {
        assert_eq!(verify(None, BODY, &secrets(&["whsec_current"]), TOLERANCE, NOW), Err(Missing));
        assert_eq!(check(" "), Err(Missing));
        assert_eq!(check("v1=00"), Err(Malformed("has no t")));
        for time in ["", "0", "-1", "1.5", "99999999999999999999"] {
            assert_eq!(check(&format!("t={time}")), Err(Malformed("has a t that isn't a Unix time")), "{time}");
        }
        assert_eq!(check("t=1,v1=00"), Err(Malformed("has no v1 of 64 lowercase hex digits")));
    }

    #[test]
    fn the_header_is_bounded() {
        let header = signed("whsec_current", NOW);
        assert_eq!(check(&format!("{header:,<8192}")), Ok(()));
        assert_eq!(check(&format!("{header:,<8193}")), Err(Malformed("is too long")));
    }

    #[test]
    fn the_clock_is_blamed_only_for_a_genuine_signature() {
        assert_eq!(check(&signed("whsec_current", NOW - 301)), Err(ClockOff { age_seconds: 301 }));
        assert_eq!(check(&signed("whsec_current", NOW + 301)), Err(ClockOff { age_seconds: -301 }));
        assert_eq!(check(&signed("whsec_current", i64::MAX)), Err(ClockOff { age_seconds: NOW - i64::MAX }));
        assert_eq!(check(&signed("whsec_other", NOW - 301)), Err(Mismatch));
    }

    #[test]
    fn diagnostic_items_tell_a_wrong_secret_from_an_altered_body() {
        let wrong_secret = |endpoint: Option<&str>| WrongSecret { endpoint: endpoint.map(String::from) };
        let longest = "w".repeat(100);
        let cases = [
            ("secret=whsec_***rent".into(), AlteredBody),
            ("secret=whsec_**rmer".into(), AlteredBody),
            ("secret=whsec_***Rent".into(), wrong_secret(None)),
            ("secret=whsec_****rent".into(), wrong_secret(None)),
            ("secret=x".into(), wrong_secret(None)),
            ("payload=00000000".into(), AlteredBody),
            (format!("payload={PAYLOAD}"), wrong_secret(None)),
            (format!("secret=whsec_***rent, payload={PAYLOAD}"), wrong_secret(None)),
            ("secret=whsec_***else, payload=00000000".into(), wrong_secret(None)),
            (format!("payload=00000000,payload={PAYLOAD}"), AlteredBody),
            ("secret=x,destination=we_1A".into(), wrong_secret(Some("we_1A"))),
            ("secret=x,destination=we_\u{1b}[2J".into(), wrong_secret(None)),
            (format!("secret=x,destination={longest}"), wrong_secret(Some(&longest))),
            (format!("secret=x,destination={longest}w"), wrong_secret(None)),
            ("secret=,payload=ad,destination=we_1".into(), Mismatch),
        ];
        for (items, expected) in cases {
            assert_eq!(check(&format!("{},{items}", signed("whsec_other", NOW))), Err(expected), "{items}");
            assert_eq!(check(&format!("{},{items}", signed("whsec_current", NOW))), Ok(()), "{items}");
        }
    }

    #[test]
    fn each_cause_has_its_own_label_and_words() {
        let cases = [
            (Missing, "missing_signature", "no Stripe-Signature header"),
            (Malformed("has no t"), "malformed_signature", "header has no t;"),
            (WrongSecret { endpoint: Some("we_1".into()) }, "wrong_secret", "we_1 signs with"),
            (AlteredBody, "altered_body", "pass the body on untouched"),
            (Mismatch, "wrong_secret_or_altered_body", "no signature matches"),
            (ClockOff { age_seconds: 301 }, "clock_off", "301 s in the past"),
            (ClockOff { age_seconds: -301 }, "clock_off", "dated 301 s in the future"),
        ];
        for (error, label, words) in cases {
            assert_eq!(error.label(), label);
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
