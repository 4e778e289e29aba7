//! Digests of an app's settings, by which a shared database tells its own app from another.

use sha2::{Digest, Sha256};
use tillhook_core::{secret::SigningSecret, signature};

use super::{Destination, Settings, Signing, Source, Target};

/// Enough that two apps never match by chance.
const BYTES: usize = 8;
/// A person types the code, and it only has to differ between two apps.
const CODE_BYTES: usize = 4;

/// Stored, so what goes into one never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    pub kind: &'static str,
    pub digest: [u8; BYTES],
}

impl Fingerprint {
    fn of(kind: &'static str, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Sha256::new_with_prefix(format!("tillhook fingerprint of {kind}"));
        for part in parts {
            hasher.update(Sha256::digest(part));
        }
        let digest = hasher.finalize();
        Self { kind, digest: std::array::from_fn(|index| digest[index]) }
    }
}

impl Settings {
    /// Gives a value that all instances of this app have and other apps don't, such as its admin token. Along with the
    /// destinations, it lets a PostgreSQL schema know its app after all signing secrets have changed. By default it is
    /// the name of this program's file. Only a digest is kept.
    #[must_use]
    pub fn identified_by(mut self, value: &str) -> Self {
        self.identity = Some(Fingerprint::of("identity", [value]));
        self
    }

    /// One for each signing secret, and one for all the destinations. Two apps may share a destination, or have the same
    /// `localhost` URL, so those count only as a whole and together with the identity.
    pub(crate) fn fingerprints(&self) -> Vec<Fingerprint> {
        let mut destinations: Vec<_> = self.destinations.iter().map(destination).collect();
        destinations.push(self.identity.unwrap_or_else(|| Fingerprint::of("identity", program_name())));
        destinations.sort();
        let mut all: Vec<_> = self.sources.iter().flat_map(|source| &source.secrets).map(secret).collect();
        all.push(Fingerprint::of("destinations", destinations.iter().map(|one| one.digest)));
        all.sort();
        all.dedup();
        all
    }

    /// The value of `same_app` that fits these settings and no others, so that it does no harm when it is copied.
    pub(crate) fn same_app_code(&self) -> String {
        let code = Fingerprint::of("code", self.fingerprints().iter().map(|one| one.digest));
        code.digest[..CODE_BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Source {
    /// The digests of its signing secrets.
    pub(crate) fn secret_digests(&self) -> Vec<[u8; BYTES]> {
        self.secrets.iter().map(|one| secret(one).digest).collect()
    }
}

fn secret(secret: &SigningSecret) -> Fingerprint {
    Fingerprint::of("secret", [signature::sign(b"", std::slice::from_ref(secret), 0)])
}

fn destination(destination: &Destination) -> Fingerprint {
    let mut parts = vec![destination.name.as_bytes().to_vec()];
    if let Target::Http(endpoint) = &destination.target {
        parts.push(endpoint.url.as_str().into());
        parts.push(match &endpoint.signing {
            Signing::Source => Vec::new(),
            Signing::Events(own) => secret(own).digest.into(),
            Signing::Facts(own) => own.expose().into(),
        });
    }
    if let Some(tables) = destination.target.tables() {
        parts.extend([tables.url().into(), tables.schema.as_str().into()]);
    }
    Fingerprint::of("destination", parts)
}

fn program_name() -> Option<Vec<u8>> {
    let path = std::path::PathBuf::from(std::env::args_os().next()?);
    Some(path.file_name()?.as_encoded_bytes().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Endpoint, Mode, Source, Takes};

    #[test]
    fn fingerprints_are_those_of_earlier_releases() {
        let endpoint = Endpoint::new("http://app/hook".parse().unwrap(), Signing::Source);
        let settings = Settings::default()
            .source(Source::new("stripe", Mode::Test, [SigningSecret::parse("whsec_one").unwrap()]))
            .destination(Destination::new("app", Takes::events(["*"]), Target::Http(endpoint)))
            .identified_by("token");
        assert_eq!(settings.same_app_code(), "bd171ad1");
    }
}
