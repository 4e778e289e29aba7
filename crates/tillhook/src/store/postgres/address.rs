//! Reads a `postgres://` URL as libpq would.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_postgres::{Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use crate::tls::{self, Trust};

/// Short enough that a second address can still be tried before Stripe's answer is due.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Often enough to keep an idle connection alive through a NAT or a load balancer.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Options that providers add for other clients, and that change nothing here.
const FOREIGN_OPTIONS: [&str; 7] =
    ["pgbouncer", "supa", "schema", "connection_limit", "pool_timeout", "uselibpqcompat", "gssencmode"];

/// The connection's settings, or what is wrong with the URL in words that never quote it.
pub(super) fn parse(url: &str) -> Result<(Config, MakeRustlsConnect), String> {
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    // As in libpq, a password may hold a bare question mark.
    let (user, rest) = address.split_at(address.find('@').unwrap_or(0));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (mut mode, mut roots, mut kept) = (None, None, Vec::new());
    for option in query.split('&').filter(|option| !option.is_empty()) {
        // In these URLs a plus is a plus.
        let escaped = option.replace('+', "%2B");
        match form_urlencoded::parse(escaped.as_bytes()).next() {
            Some((key, value)) if key == "sslmode" => mode = Some(value.to_ascii_lowercase()),
            Some((key, value)) if key == "sslrootcert" => roots = Some(value.into_owned()),
            Some((key, _)) if FOREIGN_OPTIONS.contains(&&*key) => {}
            _ => kept.push(option),
        }
    }
    let mut config: Config = format!("postgres://{user}{place}?{}", kept.join("&")).parse().map_err(|error| {
        // After a stray `@` in a password, the rest of it could be quoted as an option's name.
        let cause = std::error::Error::source(&error).filter(|_| !query.contains('@'));
        let cause = cause.map_or_else(String::new, |cause| format!(" ({cause})"));
        format!("the PostgreSQL URL can't be read{cause}; write any @ : / ? # or % in the password as %XX")
    })?;
    let (ssl_mode, trust) = security(mode.as_deref(), roots.as_deref())?;
    config.ssl_mode(ssl_mode).keepalives_idle(KEEPALIVE);
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("tillhook");
    }
    let mut tls = tls::client(trust);
    // PostgreSQL 17 and later insist on this when TLS begins at once.
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((config, MakeRustlsConnect::new(tls)))
}

/// Whether to insist on TLS, and whom to believe.
fn security(mode: Option<&str>, roots: Option<&str>) -> Result<(SslMode, Trust), String> {
    let authorities = || match roots {
        None | Some("system") => Ok(tls::system_roots()),
        Some(path) => read_roots(path),
    };
    Ok(match (mode, roots) {
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
        (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, Trust::Anyone),
        (Some("require" | "no-verify"), None) => (SslMode::Require, Trust::Anyone),
        // Anyone can get a certificate from a public authority, so with those only the name proves anything.
        (Some("verify-full"), _)
        | (None | Some("allow" | "prefer" | "require" | "verify-ca"), None | Some("system")) => {
            (SslMode::Require, Trust::Named(authorities()?))
        }
        (None | Some("allow" | "prefer" | "require" | "verify-ca"), Some(_)) => {
            (SslMode::Require, Trust::Issued(authorities()?))
        }
        _ => return Err("sslmode must be disable, prefer, require, verify-ca or verify-full".to_owned()),
    })
}

fn read_roots(path: &str) -> Result<rustls::RootCertStore, String> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add_parsable_certificates(certificates.map_err(|cause| format!("sslrootcert {path} can't be read: {cause}"))?);
    if roots.is_empty() { Err(format!("sslrootcert {path} holds no PEM certificate")) } else { Ok(roots) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_urls_that_providers_hand_out() {
        for (query, mode) in [
            ("", SslMode::Prefer),
            ("?sslmode=disable", SslMode::Disable),
            ("?sslmode=require&channel_binding=require", SslMode::Require),
            ("?sslmode=verify-full&sslrootcert=system", SslMode::Require),
            ("?pgbouncer=true&supa=base-pooler.x&sslmode=Require", SslMode::Require),
            ("?options=endpoint%3Dep-1&sslmode=verify-ca", SslMode::Require),
        ] {
            let (config, _) = parse(&format!("PostgreSQL://app:p%40ss+w?@db.example:6543/shop{query}")).unwrap();
            assert_eq!(config.get_ssl_mode(), mode, "{query}");
            assert_eq!((config.get_password(), config.get_dbname()), (Some(&b"p@ss+w?"[..]), Some("shop")));
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, clue) in [
            ("postgres://app:hunter2@db/shop?sslmode=yes", "sslmode must be"),
            ("postgres://app:hunter2@db/shop?sslmod=require", "sslmod"),
            ("postgres://app:hunter2@db/shop?sslrootcert=/no/such.pem", "/no/such.pem"),
            ("postgres://app:x@y?hunter2=@db/shop", "%XX"),
        ] {
            let error = parse(url).err().unwrap();
            assert!(error.contains(clue) && !error.contains("hunter2"), "{error}");
        }
    }
}
