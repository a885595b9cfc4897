//! The TLS settings of this crate's own clients.

use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The system's authorities, or those in `SSL_CERT_FILE`.
pub static ROOTS: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

#[allow(deprecated, reason = "ring is the one provider that the binary links")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

pub fn for_http() -> TlsConfig {
    let roots = RootCerts::from(ROOTS.iter().map(|root| Certificate::from_der(root)));
    TlsConfig::builder().unversioned_rustls_crypto_provider(provider()).root_certs(roots).build()
}
