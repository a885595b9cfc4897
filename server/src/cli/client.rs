//! A blocking client of the HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode};
use url::Url;

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:9000";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct ServerOption {
    /// The server's HTTP address
    #[arg(long, global = true, env = "GAMAY_SERVER", value_name = "URL", default_value = DEFAULT_SERVER)]
    #[arg(value_parser = Client::new)]
    pub server: Client,
}

#[derive(Clone)]
pub struct Client {
    base: Url,
    agent: ureq::Agent,
}

/// The server answered with an error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

impl Client {
    /// Takes a URL, or `HOST:PORT`.
    pub fn new(server: &str) -> Result<Self> {
        let base = if server.contains("://") { Url::parse(server) } else { Url::parse(&format!("http://{server}")) }?;
        ensure!(base.scheme() == "http", "the server speaks plain HTTP; give an address like {DEFAULT_SERVER}");
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(Self { base, agent: config.build().into() })
    }

    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Each of `path` is escaped, and so stays one segment.
    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        url
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.send(Method::GET, self.url(path), "")
    }

    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &str) -> Result<T> {
        self.send(Method::POST, self.url(path), body)
    }

    pub fn send<T: DeserializeOwned>(&self, method: Method, url: Url, body: &str) -> Result<T> {
        let request = Request::builder().method(method).uri(url.as_str()).header("content-type", "application/json");
        let reply = self.agent.run(request.body(body)?).and_then(|reply| {
            let (head, body) = reply.into_parts();
            Ok((head.status, body.into_with_config().read_to_vec()?))
        });
        let (status, body) = reply.map_err(|error| {
            anyhow!("no answer from {} ({error}); start `gamay serve`, or name the server with --server", self.origin())
        })?;
        let not_gamay = || format!("{} gave a {status} reply that is not Gamay's; check --server", self.origin());
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(not_gamay);
        }
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(Refusal { status, message: error["error"].as_str().map_or_else(not_gamay, str::to_owned) }.into())
    }
}

/// Gives `None` for a refusal with this status.
pub fn unless_refused<T>(reply: Result<T>, status: StatusCode) -> Result<Option<T>> {
    match reply {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == status) => Ok(None),
        other => other.map(Some),
    }
}
