//! Outgoing connections: TLS, and the HTTP client.

use std::{
    error::Error,
    sync::{Arc, LazyLock},
};

use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider};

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

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn client(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// A client for requests to `url` alone: it follows no redirect and uses no proxy.
pub(crate) fn http_client(url: &url::Url) -> reqwest::Result<reqwest::Client> {
    let roots = if url.scheme() == "https" { system_roots() } else { RootCertStore::empty() };
    reqwest::Client::builder()
        .tls_backend_preconfigured(client(roots))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("tillhook/", env!("CARGO_PKG_VERSION")))
        // Many app servers close an idle connection after 2 to 5 s, and a request that meets the closing is lost.
        .pool_idle_timeout(std::time::Duration::from_millis(1500))
        .build()
}

/// The innermost error says what happened, and unlike the outermost it doesn't quote the URL, which may hold a secret.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    std::iter::successors(error.source(), |cause| (*cause).source())
        .last()
        .map_or("unknown".to_owned(), ToString::to_string)
}

/// What usually makes an app answer so to every request, if it was written to be reached through its public address.
pub(crate) fn likely_cause(status: u16) -> Option<&'static str> {
    match status {
        400 | 403 | 421 => Some(
            "The likely cause is the `Host` header, if the app accepts only its public name: send 'Host: NAME' with \
             `headers`, TILLHOOK_HEADERS or --header.",
        ),
        300..=399 => Some(
            "A delivery follows no redirect. If the app redirects to HTTPS, send its public `Host` and \
             `X-Forwarded-Proto: https` with `headers`, TILLHOOK_HEADERS or --header; otherwise check www and the last \
             slash in `url`.",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_post_quantum_key_exchange_is_offered_first() {
        assert_eq!(super::provider().kx_groups[0].name(), rustls::NamedGroup::X25519MLKEM768);
    }
}
