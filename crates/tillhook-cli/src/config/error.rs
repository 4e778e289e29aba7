//! A mistake in the configuration.

/// Longer than any key, name or variable that a person would choose.
const MAX_NAME_BYTES: usize = 64;
/// Random text is at least this long, and names that long rarely mix digits with small letters.
const RANDOM_TEXT_BYTES: usize = 16;

/// A mistake in the config file, the flags or the environment; the process exits with 2.
///
/// The text names the place and the remedy. It never holds a value or a line of the file, since any of them may be a
/// secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// A key or a variable's name as it may be printed: a secret pasted in the wrong place can turn up as either.
pub(super) fn shown(name: &str) -> &str {
    let has = |test: fn(&u8) -> bool| name.bytes().any(|byte| test(&byte));
    let plain = name.len() <= MAX_NAME_BYTES && !has(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
    let random = name.len() >= RANDOM_TEXT_BYTES && has(u8::is_ascii_digit) && has(u8::is_ascii_lowercase);
    let prefixed = name.contains("whsec_") || ["sk_", "rk_", "rkcs_"].iter().any(|prefix| name.starts_with(prefix));
    if plain && !random && !prefixed { name } else { "(name not shown)" }
}
