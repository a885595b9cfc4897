//! The server's certificate and key, and the cryptography that the server and the CLI share.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::Identity;

/// One certificate chain and key, in the form that each interface takes.
#[derive(Clone)]
pub struct Tls {
    pub http: ServerConfig,
    pub grpc: Identity,
}

impl Tls {
    pub fn load(certificate_file: &Path, key_file: &Path) -> Result<Self> {
        let (chain_pem, key_pem) = (read(certificate_file)?, read(key_file)?);
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&key_pem).ok();
        let key = key.with_context(|| format!("{} holds no unencrypted PEM private key", key_file.display()))?;
        let http = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates(&chain_pem, certificate_file)?, key)
            .with_context(|| {
                format!("cannot use {} as the key of {}", key_file.display(), certificate_file.display())
            })?;
        Ok(Self { http, grpc: Identity::from_pem(chain_pem, key_pem) })
    }
}

#[allow(deprecated, reason = "ring is the one provider that the binary links")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

pub fn certificates_in(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    certificates(&read(file)?, file)
}

fn certificates(pem: &[u8], file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificates", file.display());
    Ok(found)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}
