//! The cryptography behind this process's TLS.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no tool besides a C compiler")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Lets the commands' HTTP clients speak TLS.
pub fn install() {
    // Fails only if there is a provider already.
    let _ = provider().install_default();
}

pub fn server(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?;
    builder.with_no_client_auth().with_single_cert(chain, key)
}
