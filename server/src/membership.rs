//! The flags that make a node part of a cluster.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gamay_actors::ClusterOptions;
use gamay_spec::DEFAULT_TENANT;
use tonic::transport::{Certificate, ClientTlsConfig};
use url::Url;

use crate::serve::Addresses;
use crate::tls::{self, Tls};

const MAX_NAME_BYTES: usize = 255;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct MembershipOptions {
    /// Join the nodes that share this etcd and this deep store; a URL may hold USER:PASSWORD@
    #[arg(long, env = "GAMAY_ETCD", value_name = "URL", value_delimiter = ',', requires = "deep_store")]
    #[arg(hide_env_values = true)]
    etcd: Vec<String>,
    /// This node's name, which should outlast its restarts [default: its gRPC address]
    #[arg(long, env = "GAMAY_NODE", value_name = "NAME", value_parser = name, requires = "etcd")]
    node: Option<String>,
    /// The host by which other nodes reach this one [default: that of --grpc]
    #[arg(long, env = "GAMAY_ADVERTISE", value_name = "HOST", requires = "etcd")]
    advertise: Option<String>,
    /// The tenants whose tables this node may hold [default: DefaultTenant]
    #[arg(long, env = "GAMAY_TAG", value_name = "TENANT", value_delimiter = ',', requires = "etcd")]
    tag: Vec<String>,
    /// The PEM certificates to trust for other nodes and for an https:// etcd
    #[arg(long, env = "GAMAY_CLUSTER_CA", value_name = "FILE", requires = "etcd")]
    cluster_ca: Option<PathBuf>,
}

impl MembershipOptions {
    /// `None` for a single node.
    pub fn resolve(self, addresses: Addresses, own: Option<&Tls>) -> Result<Option<ClusterOptions>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let etcd = self.etcd.iter().map(|url| etcd_url(url)).collect::<Result<Vec<_>>>()?;
        ensure!(
            self.advertise.is_some() || !addresses.grpc.ip().is_unspecified(),
            "other nodes cannot reach this one at {}; give --advertise HOST",
            addresses.grpc
        );
        ensure!(
            self.cluster_ca.is_some() || (own.is_none() && etcd.iter().all(|url| url.scheme() == "http")),
            "give --cluster-ca FILE, so that this node can check the certificates of the others and of etcd"
        );
        let mut client = ClientTlsConfig::new();
        if let Some(file) = &self.cluster_ca {
            tls::certificates_in(file)?;
            client = client.ca_certificate(Certificate::from_pem(fs::read(file)?));
        }
        if let Some(own) = own {
            client = client.identity(own.grpc.clone());
        }
        let scheme = if own.is_some() { "https" } else { "http" };
        let address = |bound: SocketAddr| {
            self.advertise.as_ref().map_or_else(|| bound.to_string(), |host| format!("{host}:{}", bound.port()))
        };
        let (http, grpc) = (address(addresses.http), address(addresses.grpc));
        Url::parse(&format!("{scheme}://{grpc}")).context("--advertise takes a host, without a scheme or a port")?;
        Ok(Some(ClusterOptions {
            etcd,
            name: self.node.unwrap_or_else(|| grpc.clone()),
            tags: if self.tag.is_empty() { vec![DEFAULT_TENANT.to_owned()] } else { self.tag },
            http: format!("{scheme}://{http}"),
            grpc: format!("{scheme}://{grpc}"),
            tls: client,
        }))
    }
}

/// The message never quotes it, as it may hold a password.
fn etcd_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("--etcd takes URLs such as http://127.0.0.1:2379")
}

fn name(text: &str) -> Result<String> {
    let is_plain = |char: char| char.is_ascii_alphanumeric() || "._:-".contains(char);
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_plain),
        "use 1 to {MAX_NAME_BYTES} letters, digits, dots, colons, hyphens and underscores"
    );
    Ok(text.to_owned())
}
