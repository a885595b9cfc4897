//! Clients for S3, GCS and Azure, set up from each cloud's environment variables. They fail fast and show no secret.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, ObjectStoreScheme, RetryConfig};
use url::Url;

use crate::error::{NodeError, Result};

/// Enough for a hiccup. Callers ride out anything longer, and show it meanwhile.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(1), base: 3.0 },
    max_retries: 4,
    retry_timeout: Duration::from_secs(3),
};

/// A transfer may be long, as long as it does not stall.
const TIMEOUTS: [(&str, &str); 3] = [("connect_timeout", "3s"), ("read_timeout", "10s"), ("timeout", "1h")];

/// A client of the bucket at a URL, for those who read files from it.
pub fn bucket(location: &str) -> Result<Arc<dyn ObjectStore>, String> {
    parse_url(location).and_then(|url| client(&url)).map_err(|error| match error {
        NodeError::DeepStoreUrl { url, cause } => format!("`{url}` cannot be read: {cause}"),
        other => other.to_string(),
    })
}

/// Refuses a URL that could hold a secret, so that errors may show the others.
pub(super) fn parse_url(location: &str) -> Result<Url> {
    let scheme = location.split("://").next().unwrap_or_default();
    let refuse = |cause: String| NodeError::DeepStoreUrl { url: format!("{scheme}://…"), cause };
    let url = Url::parse(location).map_err(|cause| refuse(cause.to_string()))?;
    let names_container = matches!(url.scheme(), "az" | "abfs" | "abfss");
    let extras = [url.password().is_some(), url.port().is_some(), url.query().is_some(), url.fragment().is_some()];
    if extras.contains(&true) || !(url.username().is_empty() || names_container) {
        let cause = "give only a bucket and a path; credentials and endpoints come from environment variables";
        return Err(refuse(cause.to_owned()));
    }
    Ok(url)
}

/// Each call gives a client with connections of its own.
pub(super) fn client(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let refuse = |cause| NodeError::DeepStoreUrl { url: url.to_string(), cause };
    #[allow(deprecated, reason = "ring is the one provider that the binary links")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    // An error means that it is installed already.
    _ = provider.install_default();
    macro_rules! build {
        ($builder:ty, $variables:literal, $prefix:expr) => {{
            let mut builder = <$builder>::from_env().with_url(url.as_str()).with_retry(RETRY);
            for (key, value) in defaults($variables).map_err(refuse)? {
                builder = builder.with_config(key.parse()?, value);
            }
            let store = builder.with_http_connector(BriefErrors(())).build();
            Ok(Arc::new(PrefixStore::new(store.map_err(|cause| refuse(cause.to_string()))?, $prefix)))
        }};
    }
    match ObjectStoreScheme::parse(url) {
        Ok((ObjectStoreScheme::AmazonS3, prefix)) => build!(AmazonS3Builder, "AWS_", prefix),
        Ok((ObjectStoreScheme::GoogleCloudStorage, prefix)) => build!(GoogleCloudStorageBuilder, "GOOGLE_", prefix),
        Ok((ObjectStoreScheme::MicrosoftAzure, prefix)) => build!(MicrosoftAzureBuilder, "AZURE_", prefix),
        _ => Err(refuse("give a directory, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH".to_owned())),
    }
}

/// Our settings, less those that a variable with this prefix gives.
fn defaults(prefix: &str) -> Result<Vec<(&'static str, &'static str)>, String> {
    let mut settings = TIMEOUTS.to_vec();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if name.starts_with(prefix) && (name.contains("ENDPOINT") || name.ends_with("BASE_URL")) {
            if value.contains(['@', '?']) {
                return Err(format!("{name} has a user or a query, which errors would show; give only an address"));
            }
            settings.extend(value.starts_with("http://").then_some(("allow_http", "true")));
        }
    }
    settings.retain(|(key, _)| std::env::var_os(format!("{prefix}{}", key.to_uppercase())).is_none());
    Ok(settings)
}

/// Keeps an error reply's code and message. What follows them may quote the request, session token included.
#[derive(Debug)]
struct BriefErrors<C>(C);

impl HttpConnector for BriefErrors<()> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(BriefErrors(ReqwestConnector::default().connect(options)?)))
    }
}

#[async_trait]
impl HttpService for BriefErrors<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.execute(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let mut text = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        if let Some(end) = text.find("</Message>") {
            text.replace_range(end.., "</Message></Error>");
        }
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}
