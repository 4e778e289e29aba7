//! Who may do what.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The tokens that open the admin API. Only their digests are kept.
#[derive(Clone)]
pub struct Tokens {
    admin: [u8; 32],
    read: Option<[u8; 32]>,
}

/// What a token opens. A greater role opens all that a lesser one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Read,
    Admin,
}

impl Tokens {
    /// `admin` opens everything, and `read` only the ledger's look-ups by id. An empty token opens nothing.
    pub fn new(admin: &str, read: Option<&str>) -> Self {
        Self { admin: digest(admin), read: read.map(digest) }
    }

    /// Compares digests in constant time, so that timing tells neither a token's bytes nor its length.
    pub(crate) fn role(&self, presented: &str) -> Option<Role> {
        let given = digest(presented);
        let is = |token: &[u8; 32]| bool::from(token.ct_eq(&given));
        match (is(&self.admin), self.read.as_ref().is_some_and(is)) {
            _ if presented.trim().is_empty() => None,
            (true, _) => Some(Role::Admin),
            (_, true) => Some(Role::Read),
            _ => None,
        }
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_token_opens_nothing() {
        assert_eq!(Tokens::new("", Some(" ")).role(""), None);
        assert_eq!(Tokens::new("a", Some("")).role(" "), None);
        assert_eq!(Tokens::new("a\n", None).role("a"), Some(Role::Admin));
    }
}
