//! A blocking client of the HTTP API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{AsSendBody, Body};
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
        let reply = self.exchange(method, url, "application/json", body)?;
        let (status, body) = (reply.status(), self.read(reply)?);
        serde_json::from_slice(&body).with_context(|| self.not_gamay(status))
    }

    /// For bodies that are streamed. It gives only a successful reply.
    pub fn exchange(
        &self,
        method: Method,
        url: Url,
        content_type: &str,
        body: impl AsSendBody,
    ) -> Result<Response<Body>> {
        let request = Request::builder().method(method).uri(url.as_str()).header("content-type", content_type);
        let reply = self.agent.run(request.body(body)?).map_err(|error| self.no_answer(error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let error: Value = serde_json::from_slice(&self.read(reply)?).unwrap_or_default();
        Err(Refusal { status, message: error["error"].as_str().map_or_else(|| self.not_gamay(status), str::to_owned) }
            .into())
    }

    fn read(&self, reply: Response<Body>) -> Result<Vec<u8>> {
        reply.into_body().into_with_config().read_to_vec().map_err(|error| self.no_answer(error))
    }

    fn no_answer(&self, error: ureq::Error) -> anyhow::Error {
        anyhow!("no answer from {} ({error}); start `gamay serve`, or name the server with --server", self.origin())
    }

    fn not_gamay(&self, status: StatusCode) -> String {
        format!("{} gave a {status} reply that is not Gamay's; check --server", self.origin())
    }
}

/// Gives `None` for a refusal with this status.
pub fn unless_refused<T>(reply: Result<T>, status: StatusCode) -> Result<Option<T>> {
    match reply {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == status) => Ok(None),
        other => other.map(Some),
    }
}
