//! A place for a deep store in each cloud: on MinIO, a stand-in for GCS, and Azurite.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::proxy::Proxy;
use crate::support::{Server, project_path, run, service, unique_name};

pub const SECRET: &str = "gamay-secret";

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    /// Static keys. The address at which a client without any would ask for some is the endpoint too.
    pub fn environment(self, endpoint: &str) -> Vec<(&'static str, String)> {
        let host = endpoint.trim_start_matches("http://");
        match self {
            Self::S3 => vec![
                ("AWS_ENDPOINT_URL_S3", endpoint.into()),
                ("AWS_ACCESS_KEY_ID", "gamay".into()),
                ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
                ("AWS_REGION", "us-east-1".into()),
                ("AWS_EC2_METADATA_DISABLED", "true".into()),
                ("AWS_METADATA_ENDPOINT", format!("http://{}", host.rsplit('@').next().unwrap())),
            ],
            Self::Gcs => {
                let home = run(Command::new(project_path("scripts/service")).arg("home"));
                vec![
                    ("GOOGLE_BASE_URL", endpoint.into()),
                    ("GOOGLE_SERVICE_ACCOUNT", format!("{}/run/gcs/account.json", home.trim())),
                    ("GCE_METADATA_HOST", host.into()),
                    ("GCE_METADATA_IP", host.into()),
                ]
            }
            Self::Azure => vec![
                ("AZURE_STORAGE_ENDPOINT", format!("{endpoint}/gamay")),
                ("AZURE_STORAGE_ACCOUNT_NAME", "gamay".into()),
                ("AZURE_STORAGE_ACCOUNT_KEY", BASE64_STANDARD.encode(SECRET)),
                ("IDENTITY_ENDPOINT", endpoint.into()),
            ],
        }
    }
}

/// On S3 it is a bucket, deleted on drop. The others keep their one bucket in memory, and this is a folder of it.
pub struct Bucket {
    pub url: String,
    pub proxy: Proxy,
    cloud: Cloud,
    name: String,
    port: u16,
}

impl Bucket {
    pub fn new() -> Self {
        Self::in_cloud(Cloud::S3)
    }

    pub fn in_cloud(cloud: Cloud) -> Self {
        let name = unique_name("gamay").replace('_', "-");
        let (server, port, url) = match cloud {
            Cloud::S3 => ("s3", 19000, format!("s3://{name}/some/folder")),
            Cloud::Gcs => ("gcs", 14443, format!("gs://gamay/{name}")),
            Cloud::Azure => ("azure", 20000, format!("az://gamay/{name}")),
        };
        service(server);
        let bucket = Self { url, proxy: Proxy::start(port), cloud, name, port };
        if cloud == Cloud::S3 {
            run(bucket.s3_request("PUT", "").arg("--fail"));
        }
        bucket
    }

    fn s3_request(&self, method: &str, query: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("gamay:{SECRET}"), "-X", method]);
        curl.args(["--noproxy", "*", &format!("http://127.0.0.1:{}/{}{query}", self.port, self.name)]);
        curl
    }

    /// Leads through the proxy.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        self.cloud.environment(&format!("http://127.0.0.1:{}", self.proxy.port))
    }

    /// With an empty disk.
    pub fn node(&self, cache: &str) -> Server {
        self.node_with(&["--cache", cache])
    }

    pub fn node_with(&self, flags: &[&str]) -> Server {
        let environment = self.environment();
        let environment = Vec::from_iter(environment.iter().map(|(name, value)| (*name, value.as_str())));
        Server::start_with(&[&["--deep-store", &self.url], flags].concat(), &environment)
    }

    /// Only S3 is asked. Azure has no abort, and discards the blocks by itself.
    pub fn has_unfinished_uploads(&self) -> bool {
        self.cloud == Cloud::S3 && run(self.s3_request("GET", "?uploads=").arg("--fail")).contains("<UploadId>")
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        if self.cloud == Cloud::S3 {
            _ = self.s3_request("DELETE", "").args(["-H", "x-minio-force-delete: true"]).output();
        }
    }
}
