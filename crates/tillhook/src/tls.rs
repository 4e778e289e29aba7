//! TLS for outgoing connections.

use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider};

/// Which servers to believe.
pub(crate) enum Trust {
    /// One that these authorities vouch for under the name that we asked for.
    Named(RootCertStore),
    /// One that these authorities vouch for under any name: PostgreSQL's `verify-ca`.
    #[cfg(feature = "postgres")]
    Issued(RootCertStore),
    /// Any: PostgreSQL's `require`, which encrypts without checking who answers.
    #[cfg(feature = "postgres")]
    Anyone,
}

/// The system's authorities. Reading them takes a while, so it happens once and only if needed.
pub(crate) fn system_roots() -> RootCertStore {
    static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            tracing::warn!("this system has no CA certificates, so TLS will fail; install them or set SSL_CERT_FILE");
        }
        roots
    });
    ROOTS.clone()
}

#[allow(deprecated)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn client(trust: Trust) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions");
    match trust {
        Trust::Named(roots) => builder.with_root_certificates(roots),
        #[cfg(feature = "postgres")]
        Trust::Issued(roots) => builder.dangerous().with_custom_certificate_verifier(any_name::verifier(Some(roots))),
        #[cfg(feature = "postgres")]
        Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(any_name::verifier(None)),
    }
    .with_no_client_auth()
}

/// A client for requests to `url` alone: it follows no redirect and uses no proxy.
pub(crate) fn http_client(url: &url::Url) -> reqwest::Result<reqwest::Client> {
    let roots = if url.scheme() == "https" { system_roots() } else { RootCertStore::empty() };
    reqwest::Client::builder()
        .tls_backend_preconfigured(client(Trust::Named(roots)))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("tillhook/", env!("CARGO_PKG_VERSION")))
        // Many app servers close an idle connection after 2 to 5 s, and a request that meets the closing is lost.
        .pool_idle_timeout(std::time::Duration::from_millis(1500))
        .build()
}

#[cfg(feature = "postgres")]
mod any_name {
    use std::sync::Arc;

    use rustls::{
        DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
        client::{
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
            verify_server_cert_signed_by_trust_anchor,
        },
        crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
        pki_types::{CertificateDer, ServerName, UnixTime},
    };

    #[derive(Debug)]
    struct AnyName {
        roots: Option<RootCertStore>,
        algorithms: WebPkiSupportedAlgorithms,
    }

    pub fn verifier(roots: Option<RootCertStore>) -> Arc<dyn ServerCertVerifier> {
        Arc::new(AnyName { roots, algorithms: super::provider().signature_verification_algorithms })
    }

    impl ServerCertVerifier for AnyName {
        fn verify_server_cert(
            &self,
            certificate: &CertificateDer<'_>,
            chain: &[CertificateDer<'_>],
            _name: &ServerName<'_>,
            _ocsp: &[u8],
            now: UnixTime,
        ) -> Result<ServerCertVerified, Error> {
            if let Some(roots) = &self.roots {
                let parsed = certificate.try_into()?;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
            }
            Ok(ServerCertVerified::assertion())
        }

        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    }
}
