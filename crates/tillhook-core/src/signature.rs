//! Making and checking signatures: Stripe's on events, and Standard Webhooks' on facts.
//!
//! Both cover the raw bytes of the body, so check before parsing. Times are Unix seconds.

mod event;
mod fact;

use std::time::Duration;

pub use event::{SignatureError, sign, verify};
pub use fact::{FactHeaders, FactSignatureError, sign_fact, verify_fact};
use hmac::digest::{CtOutput, Output};

use crate::secret::HmacSha256;

/// Room for a hundred signatures; Stripe sends one per active secret, so one or two.
const MAX_HEADER_BYTES: usize = 8 * 1024;

/// A MAC whose `==` takes constant time.
type Tag = CtOutput<HmacSha256>;

fn tag(bytes: &[u8]) -> Option<Tag> {
    Output::<HmacSha256>::try_from(bytes).ok().map(Tag::new)
}

/// Takes only the plain decimal form, so that the text under the MAC and the time that is judged can't differ.
fn unix_time(text: &[u8]) -> Option<i64> {
    let (b'1'..=b'9') = text.first()? else { return None };
    str::from_utf8(text).ok()?.parse().ok()
}

/// How many seconds ago a signature was made, if that is further than `tolerance` from now in either direction.
fn excess_age(signed_at: i64, now: i64, tolerance: Duration) -> Option<i64> {
    (now.abs_diff(signed_at) > tolerance.as_secs()).then(|| now.saturating_sub(signed_at))
}

fn describe_age(seconds: i64) -> String {
    format!("{} s in the {}", seconds.unsigned_abs(), if seconds.is_negative() { "future" } else { "past" })
}
