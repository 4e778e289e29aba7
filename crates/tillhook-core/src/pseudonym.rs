//! What stands in for an erased person's reference, where that is their e-mail address.

use crate::digest::digest;

/// Whether a reference looks like an e-mail address.
pub fn is_address(reference: &str) -> bool {
    reference.split_once('@').is_some_and(|(_, host)| host.contains('.'))
}

/// Replaces a reference that [is an address](is_address) with `erased_` and a digest of it. Any other stays as it is.
///
/// The same address always gives the same text, so the records that shared a reference still do.
pub fn disguise(reference: &mut String) {
    if is_address(reference) {
        *reference = format!("erased_{}", hex::encode(&digest(reference)[..12]));
    }
}

pub(crate) fn disguise_all<'a>(references: impl IntoIterator<Item = &'a mut Option<String>>) {
    references.into_iter().flatten().for_each(disguise);
}
