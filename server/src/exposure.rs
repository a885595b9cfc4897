//! Where the server listens, and what protects it there.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracing::warn;

use crate::credentials::Credentials;
use crate::http::Hosts;
use crate::tls::Tls;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct ExposureOptions {
    /// The address of the HTTP API; port 0 takes a free one
    #[arg(long, env = "GAMAY_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:9000")]
    http: String,
    /// The address of gRPC and Flight SQL; port 0 takes a free one
    #[arg(long, env = "GAMAY_GRPC", value_name = "HOST:PORT", default_value = "127.0.0.1:8090")]
    grpc: String,
    /// A YAML file of users and their rights; whatever it does not grant is denied
    #[arg(long, env = "GAMAY_CREDENTIALS", value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Listen beyond loopback without credentials: whoever can connect can read and drop every table
    #[arg(long, env = "GAMAY_OPEN")]
    open: bool,
    /// More host names by which a server without credentials may be reached
    #[arg(long, env = "GAMAY_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Speak only TLS on both ports, with this PEM certificate chain
    #[arg(long, env = "GAMAY_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "GAMAY_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub struct Listeners {
    pub http: TcpListener,
    pub grpc: TcpListener,
}

#[derive(Clone)]
pub struct Protection {
    pub credentials: Arc<Credentials>,
    pub tls: Option<Tls>,
    pub hosts: Hosts,
}

impl ExposureOptions {
    /// Binds nothing unless all is in order.
    pub fn listen(&self) -> Result<(Listeners, Protection)> {
        let credentials = Credentials::load(self.credentials.as_deref())?;
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = tls.map(|(certificate, key)| Tls::load(certificate, key)).transpose()?;
        let (http, grpc) = (Address::resolve(&self.http, "--http")?, Address::resolve(&self.grpc, "--grpc")?);
        if let Some(Address { written, flag, .. }) = [&http, &grpc].into_iter().find(|address| !address.is_loopback()) {
            ensure!(
                credentials.are_needed() || self.open,
                "`{flag} {written}` is not a loopback address, so whoever can connect could read and drop every \
                 table; give --credentials FILE, or --open to allow that"
            );
            if !credentials.are_needed() {
                warn!("listening beyond loopback with no credentials: whoever can connect can read and drop tables");
            } else if tls.is_none() {
                warn!("listening beyond loopback without TLS: credentials cross the network as plain text");
            }
        }
        let hosts = match (credentials.are_needed(), self.open) {
            (true, _) => Hosts::Any,
            (false, true) => Hosts::PrivateAnd(self.allow_host.clone()),
            (false, false) => Hosts::LoopbackAnd(self.allow_host.clone()),
        };
        let listeners = Listeners { http: http.bind()?, grpc: grpc.bind()? };
        Ok((listeners, Protection { credentials: Arc::new(credentials), tls, hosts }))
    }
}

/// A name is resolved once, so that what is checked is what is bound.
struct Address<'a> {
    written: &'a str,
    flag: &'a str,
    resolved: Vec<SocketAddr>,
}

impl<'a> Address<'a> {
    fn resolve(written: &'a str, flag: &'a str) -> Result<Self> {
        let resolved = written.to_socket_addrs().with_context(|| cannot_listen(written, flag))?;
        Ok(Self { written, flag, resolved: resolved.collect() })
    }

    fn is_loopback(&self) -> bool {
        self.resolved.iter().all(|address| address.ip().to_canonical().is_loopback())
    }

    fn bind(&self) -> Result<TcpListener> {
        TcpListener::bind(&self.resolved[..]).with_context(|| cannot_listen(self.written, self.flag))
    }
}

fn cannot_listen(address: &str, flag: &str) -> String {
    format!("cannot listen on `{address}` (choose another with {flag})")
}
