//! What stands in for an erased person's reference, where that is their e-mail address.

use crate::digest::digest;

/// Replaces a reference that holds an e-mail address with `erased_` and a digest of it. Any other stays as it is.
///
/// The same address always gives the same text, so the records that shared a reference still do.
pub fn disguise(reference: &mut String) {
    if reference.split_once('@').is_some_and(|(_, host)| host.contains('.')) {
        *reference = format!("erased_{}", hex::encode(&digest(reference)[..12]));
    }
}

pub(crate) fn disguise_all<'a>(references: impl IntoIterator<Item = &'a mut Option<String>>) {
    references.into_iter().flatten().for_each(disguise);
}
