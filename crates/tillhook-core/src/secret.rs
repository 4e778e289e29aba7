//! The three kinds of secret, checked for the usual copy-and-paste mistakes.
//!
//! Neither `Debug` nor an error ever shows a value.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

pub(crate) type HmacSha256 = Hmac<Sha256>;

/// What signing secrets begin with, in Stripe and in Standard Webhooks alike.
const PREFIX: &str = "whsec_";
/// A shorter key could be found by trying them all.
const MIN_FACTS_KEY_BYTES: usize = 16;
/// How much of a secret Stripe leaves unmasked in its `secret=` diagnostic.
const UNMASKED_BYTES: usize = 4;

/// Why a text can't be the secret that was asked for. Messages read on from the setting's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// Nothing, or nothing after the prefix.
    #[error("is empty; paste the whole value")]
    Empty,
    /// Quotation marks became part of the value, as happens with some env files.
    #[error("has quotation marks in its value; remove them")]
    Quoted,
    /// An example, a masked value or the name of a variable. Anyone could guess it.
    #[error("is a placeholder or a variable's name; paste the real value, or write a variable as ${{NAME}}")]
    Placeholder,
    /// Several values, or a value with other text around it.
    #[error("holds more than one value or has stray characters; give each secret by itself, with nothing around it")]
    StrayText,
    /// Something else from Stripe's Dashboard, where a signing secret belongs.
    #[error("is {0}, not a signing secret; use the value that begins with whsec_")]
    NotASigningSecret(&'static str),
    /// Not in the form that Standard Webhooks libraries decode.
    #[error("must be whsec_ and then 16 or more random bytes in base64, such as `openssl rand -base64 32` prints")]
    NotAFactsSecret,
    /// Something else, where an API key belongs.
    #[error("is {0}, not a secret API key; use a key that begins with rk_live_, rk_test_, sk_live_ or sk_test_")]
    NotAnApiKey(&'static str),
}

/// The secret of one Stripe webhook endpoint.
#[derive(Clone)]
pub struct SigningSecret {
    mac: HmacSha256,
    length: usize,
    ending: Box<[u8]>,
}

impl SigningSecret {
    /// Reads a secret as a person pasted it, without the white space around it.
    pub fn parse(text: &str) -> Result<Self, SecretError> {
        let text = tidy(text)?;
        match other_stripe_value(text) {
            Some(what) => Err(SecretError::NotASigningSecret(what)),
            None => Ok(Self::verbatim(text)),
        }
    }

    /// Stripe keys the MAC with the whole text, prefix included.
    pub(crate) fn verbatim(text: &str) -> Self {
        let bytes = text.as_bytes();
        Self { mac: keyed(bytes), length: bytes.len(), ending: ending(bytes).into() }
    }

    pub(crate) fn mac(&self) -> HmacSha256 {
        self.mac.clone()
    }

    /// Whether Stripe's masked form of a secret could stand for this one.
    pub(crate) fn fits_mask(&self, mask: &[u8]) -> bool {
        mask.len() == self.length && *ending(mask) == *self.ending
    }
}

/// The secret that signs facts: `whsec_` and a key in base64, as Standard Webhooks has it.
#[derive(Clone)]
pub struct FactsSecret {
    mac: HmacSha256,
    text: SecretString,
}

impl FactsSecret {
    /// Reads a secret as a person pasted it, without the white space around it.
    pub fn parse(text: &str) -> Result<Self, SecretError> {
        Self::decode(text, MIN_FACTS_KEY_BYTES)
    }

    /// Like [`parse`](Self::parse), but takes a key that is short enough to guess. Only for facts about test data.
    pub fn parse_for_test_mode(text: &str) -> Result<Self, SecretError> {
        Self::decode(text, 1)
    }

    fn decode(text: &str, min_key_bytes: usize) -> Result<Self, SecretError> {
        let text = tidy(text)?;
        if let Some(what) = other_stripe_value(text) {
            return Err(SecretError::NotASigningSecret(what));
        }
        text.strip_prefix(PREFIX)
            .and_then(|encoded| STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok())
            .filter(|key| key.len() >= min_key_bytes)
            .map(|key| Self::from_key(&key))
            .ok_or(SecretError::NotAFactsSecret)
    }

    /// Makes a new secret from bytes that the caller drew from a secure random source.
    pub fn from_random(bytes: [u8; 32]) -> Self {
        Self::from_key(&bytes)
    }

    fn from_key(key: &[u8]) -> Self {
        Self { mac: keyed(key), text: format!("{PREFIX}{}", STANDARD.encode(key)).into() }
    }

    /// The text to give to the app that verifies facts.
    pub fn expose(&self) -> &str {
        self.text.expose_secret()
    }

    pub(crate) fn mac(&self) -> HmacSha256 {
        self.mac.clone()
    }
}

/// A secret or restricted key for Stripe's API. It is always valid in an HTTP header.
#[derive(Clone)]
pub struct ApiKey {
    text: SecretString,
    livemode: bool,
}

impl ApiKey {
    /// Reads a key as a person pasted it, without the white space around it.
    pub fn parse(text: &str) -> Result<Self, SecretError> {
        let text = tidy(text)?;
        let (kind, rest) = text.split_once('_').unwrap_or_default();
        let rest = rest.strip_prefix("org_").unwrap_or(rest);
        match (kind, rest.split_once('_')) {
            ("sk" | "rk" | "rkcs", Some((_, ""))) => Err(SecretError::Empty),
            ("sk" | "rk" | "rkcs", Some((mode @ ("live" | "test"), _))) => {
                Ok(Self { text: text.into(), livemode: mode == "live" })
            }
            ("whsec", _) => Err(SecretError::NotAnApiKey("a signing secret")),
            ("pk", _) => Err(SecretError::NotAnApiKey("a publishable key")),
            _ => Err(SecretError::NotAnApiKey("of an unknown form")),
        }
    }

    /// Whether the key reads live data rather than a sandbox's.
    pub fn livemode(&self) -> bool {
        self.livemode
    }

    /// The key itself, for the `Authorization` header.
    pub fn expose(&self) -> &str {
        self.text.expose_secret()
    }
}

impl fmt::Debug for SigningSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningSecret").finish_non_exhaustive()
    }
}

impl fmt::Debug for FactsSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FactsSecret").finish_non_exhaustive()
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiKey").field("livemode", &self.livemode).finish_non_exhaustive()
    }
}

/// Trims a pasted secret of any kind, and refuses what no secret looks like.
pub fn tidy(text: &str) -> Result<&str, SecretError> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if text.is_empty() || text == PREFIX {
        Err(SecretError::Empty)
    } else if text.contains(['"', '\'', '`', '“', '”', '‘', '’']) {
        Err(SecretError::Quoted)
    } else if text.starts_with(['$', '<']) || ["...", "…", "***", "•"].iter().any(|mark| text.contains(mark)) {
        Err(SecretError::Placeholder)
    } else if text.contains(|c: char| !c.is_ascii_graphic() || c == ',') || text.rfind(PREFIX).is_some_and(|at| at > 0)
    {
        Err(SecretError::StrayText)
    } else {
        Ok(text)
    }
}

fn other_stripe_value(text: &str) -> Option<&'static str> {
    match text.split_once('_')?.0 {
        "sk" | "rk" | "rkcs" => Some("an API key"),
        "pk" => Some("a publishable key"),
        "we" | "ed" => Some("an endpoint's id"),
        "acct" => Some("an account's id"),
        "evt" => Some("an event's id"),
        _ => None,
    }
}

fn keyed(key: &[u8]) -> HmacSha256 {
    HmacSha256::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn ending(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(UNMASKED_BYTES)..]
}

#[cfg(test)]
mod tests {
    use hmac::Mac;

    use super::SecretError::*;
    use super::*;

    #[test]
    fn a_signing_secret_is_trimmed_and_otherwise_kept_whole() {
        let expected = keyed(b"whsec_a1").finalize();
        for text in ["whsec_a1", " whsec_a1\r\n", "\u{feff}whsec_a1\u{a0}"] {
            assert_eq!(SigningSecret::parse(text).unwrap().mac().finalize(), expected, "{text:?}");
        }
        for text in ["a-secret-of-my-own", "my_secret", "skeleton"] {
            assert!(SigningSecret::parse(text).is_ok(), "{text}");
        }
    }

    #[test]
    fn each_mistake_in_a_signing_secret_is_named() {
        let cases = [
            ("", Empty),
            (" \n", Empty),
            ("whsec_", Empty),
            ("\"whsec_a1\"", Quoted),
            ("'whsec_a1'", Quoted),
            ("“whsec_a1”", Quoted),
            ("$STRIPE_WEBHOOK_SECRET", Placeholder),
            ("<secret>", Placeholder),
            ("whsec_...", Placeholder),
            ("whsec_…", Placeholder),
            ("whsec_****abcd", Placeholder),
            ("whsec_a1,b2", StrayText),
            ("whsec_a1 # live", StrayText),
            ("whsec_a1\u{200b}", StrayText),
            ("SECRET=whsec_a1", StrayText),
            ("=whsec_a1", StrayText),
            ("whsec_a1whsec_a1", StrayText),
            ("sk_live_a1", NotASigningSecret("an API key")),
            ("rk_test_a1", NotASigningSecret("an API key")),
            ("pk_live_a1", NotASigningSecret("a publishable key")),
            ("we_a1", NotASigningSecret("an endpoint's id")),
            ("ed_test_a1", NotASigningSecret("an endpoint's id")),
            ("acct_a1", NotASigningSecret("an account's id")),
            ("evt_a1", NotASigningSecret("an event's id")),
        ];
        for (text, expected) in cases {
            assert_eq!(SigningSecret::parse(text).unwrap_err(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_facts_secret_is_keyed_with_its_decoded_bytes_whatever_its_padding() {
        let made = FactsSecret::from_random([0xfb; 32]);
        assert_eq!(made.expose(), "whsec_+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/v7+/s=");
        for text in [made.expose(), made.expose().trim_end_matches('='), &format!(" {}\n", made.expose())] {
            let parsed = FactsSecret::parse(text).unwrap();
            assert_eq!(parsed.mac().finalize(), keyed(&[0xfb; 32]).finalize());
            assert_eq!(parsed.expose(), made.expose());
        }
    }

    #[test]
    fn a_facts_secret_needs_its_prefix_and_a_long_enough_key() {
        assert!(FactsSecret::parse(&format!("whsec_{}", STANDARD.encode([1; 16]))).is_ok());
        for text in [format!("whsec_{}", STANDARD.encode([1; 15])), STANDARD.encode([1; 32]), "whsec_no-base64".into()]
        {
            assert_eq!(FactsSecret::parse(&text).unwrap_err(), NotAFactsSecret, "{text}");
        }
        assert_eq!(FactsSecret::parse("sk_test_a1").unwrap_err(), NotASigningSecret("an API key"));
    }

    #[test]
    fn an_api_key_knows_its_mode() {
        let cases = [("sk_live_a", true), ("rk_test_live_a", false), ("sk_org_live_a", true), ("rkcs_test_a", false)];
        for (text, livemode) in cases {
            let key = ApiKey::parse(&format!("{text}\n")).unwrap();
            assert_eq!((key.expose(), key.livemode()), (text, livemode));
        }
    }

    #[test]
    fn each_mistake_in_an_api_key_is_named() {
        let cases = [
            ("sk_live_", Empty),
            ("sk_live_a\nb", StrayText),
            ("whsec_a1", NotAnApiKey("a signing secret")),
            ("pk_live_a1", NotAnApiKey("a publishable key")),
            ("sk_other_a1", NotAnApiKey("of an unknown form")),
            ("a1", NotAnApiKey("of an unknown form")),
        ];
        for (text, expected) in cases {
            assert_eq!(ApiKey::parse(text).unwrap_err(), expected, "{text:?}");
        }
    }

    #[test]
    fn debug_output_shows_no_value() {
        let secrets = (
            SigningSecret::parse("whsec_hidden").unwrap(),
            FactsSecret::from_random([7; 32]),
            ApiKey::parse("sk_test_hidden").unwrap(),
        );
        assert_eq!(
            format!("{secrets:?}"),
            "(SigningSecret { .. }, FactsSecret { .. }, ApiKey { livemode: false, .. })"
        );
    }
}
