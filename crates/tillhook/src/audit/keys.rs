//! Whom an export's key names, however a database or a spreadsheet has written it.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use unicode_normalization::UnicodeNormalization;

/// These take 5 MB.
const MAX_SAMPLED: usize = 400_000;

/// What all spellings of a key share: in any letter case, with accents composed or not, and as `7`, `007` or `7.0`.
pub(super) fn fold(key: &str) -> String {
    match whole_number(key) {
        Some(number) => number,
        None if key.is_ascii() => key.to_ascii_lowercase(),
        // By way of upper case, `ß` meets `SS`.
        None => key.to_uppercase().to_lowercase().nfc().collect(),
    }
}

fn whole_number(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_digits = |group: &str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_whole = whole.split(',').enumerate().all(|(at, group)| is_digits(group) && (at == 0 || group.len() == 3));
    let has_no_fraction = fraction.bytes().all(|byte| byte == b'0');
    (is_whole && has_no_fraction).then(|| format!("{:0>1}", whole.replace(',', "").trim_start_matches('0')))
}

pub(super) fn is_customer(key: &str) -> bool {
    key.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("cus_"))
}

/// The hashes of the billing side's keys, to tell a column of them by. Of very many it keeps an even share.
#[derive(Default)]
pub(super) struct KeySample {
    hashes: HashSet<u64>,
    /// A hash is kept if it begins with this many zero bits.
    halvings: u32,
    /// For an error to show.
    pub reference: Option<String>,
    pub customer: Option<String>,
}

impl KeySample {
    pub fn add(&mut self, key: &str) {
        let example = if is_customer(key) { &mut self.customer } else { &mut self.reference };
        example.get_or_insert_with(|| key.to_owned());
        self.hashes.extend(Some(hash(key)).filter(|hash| hash.leading_zeros() >= self.halvings));
        if self.hashes.len() > MAX_SAMPLED {
            self.halvings += 1;
            self.hashes = self.hashes.iter().copied().filter(|hash| hash.leading_zeros() >= self.halvings).collect();
        }
    }

    /// A number for the key that `cell` spells, if it is in the sample.
    pub fn find(&self, cell: &str) -> Option<u64> {
        self.hashes.get(&hash(cell)).copied()
    }

    /// Whether the billing side is sure to have no such key.
    pub fn rules_out(&self, cell: &str) -> bool {
        let hash = hash(cell);
        hash.leading_zeros() >= self.halvings && !self.hashes.contains(&hash)
    }
}

fn hash(key: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(fold(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_key_fold_alike_and_other_keys_do_not() {
        for (a, b) in [("Zoë", "ZOE\u{308}"), ("straße", "STRASSE"), ("007", "7"), ("1001", "1,001.0"), ("0", "0.0")]
        {
            assert_eq!(fold(a), fold(b));
        }
        for (a, b) in [("zoe", "zoë"), ("10", "1,0"), ("1", "1.5"), ("10", "1"), ("0", ""), ("7a", "07a")] {
            assert_ne!(fold(a), fold(b));
        }
    }

    #[test]
    fn a_sample_stays_small_and_never_rules_out_a_key_that_was_added() {
        let keys = || (0..MAX_SAMPLED + 1000).map(|number| format!("u{number}"));
        let mut sample = KeySample::default();
        keys().for_each(|key| sample.add(&key));
        assert!(sample.hashes.len() < MAX_SAMPLED);
        assert!(keys().step_by(97).all(|key| !sample.rules_out(&key)));
        assert!(keys().take(100).any(|key| sample.find(&key).is_some()));
    }
}
