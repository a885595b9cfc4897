//! A blocking client of the HTTP API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_rustls::rustls;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Method, Request, Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{AsSendBody, Body};
use url::Url;

use crate::tls;

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:9000";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct ServerOption {
    /// The server's HTTP address
    #[arg(long, global = true, env = "GAMAY_SERVER", value_name = "URL", default_value = DEFAULT_SERVER)]
    #[arg(value_parser = server_url, hide_env_values = true)]
    server: Url,
    #[command(flatten)]
    login: Login,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Signing in")]
pub struct Login {
    /// The user's name, which goes with --password
    #[arg(long, global = true, env = "GAMAY_USER", value_name = "NAME")]
    user: Option<String>,
    /// The user's password; the variable keeps it out of the list of processes
    #[arg(long, global = true, env = "GAMAY_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// A bearer token, in place of a name and a password
    #[arg(long, global = true, env = "GAMAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The PEM certificates to trust for an https:// server [default: the system's]
    #[arg(long, global = true, env = "GAMAY_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl ServerOption {
    pub fn client(&self) -> Result<Client> {
        Client::new(self.server.clone(), &self.login)
    }
}

/// Takes a URL, or `HOST:PORT`.
fn server_url(server: &str) -> Result<Url> {
    let url = if server.contains("://") { Url::parse(server) } else { Url::parse(&format!("http://{server}")) }?;
    ensure!(matches!(url.scheme(), "http" | "https"), "give an http:// or https:// address, like {DEFAULT_SERVER}");
    Ok(url)
}

impl Login {
    fn authorization(&self) -> Result<Option<HeaderValue>> {
        let text = match (&self.user, &self.password, &self.token) {
            (None, None, None) => return Ok(None),
            (Some(user), Some(password), None) => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            (None, None, Some(token)) => format!("Bearer {token}"),
            _ => bail!("give either --user with --password, or --token (GAMAY_USER, GAMAY_PASSWORD, GAMAY_TOKEN)"),
        };
        Ok(Some(text.try_into().context("the token has a character that a header cannot hold")?))
    }

    fn tls(&self) -> Result<TlsConfig> {
        let trusted = match &self.ca_cert {
            Some(file) => tls::certificates_in(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let roots = RootCerts::from(trusted.iter().map(|root| Certificate::from_der(root).to_owned()));
        Ok(TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider()).root_certs(roots).build())
    }
}

#[derive(Clone)]
pub struct Client {
    base: Url,
    authorization: Option<HeaderValue>,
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
    pub fn new(base: Url, login: &Login) -> Result<Self> {
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        if base.scheme() == "https" {
            config = config.tls_config(login.tls()?);
        }
        Ok(Self { base, authorization: login.authorization()?, agent: config.build().into() })
    }

    /// A copy that [`Self::close`] ends, while this one goes on.
    pub fn with_own_connections(&self) -> Self {
        Self { agent: ureq::Agent::new_with_config(self.agent.config().clone()), ..self.clone() }
    }

    /// Fails the requests in flight, and all later ones.
    pub fn close(&self) {
        self.agent.clone().shutdown();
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
        let mut request = Request::builder().method(method).uri(url.as_str()).header("content-type", content_type);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let reply = self.agent.run(request.body(body)?).map_err(|error| self.no_answer(error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let error: Value = serde_json::from_slice(&self.read(reply)?).unwrap_or_default();
        let message = match error["error"].as_str() {
            _ if status == StatusCode::UNAUTHORIZED && self.authorization.is_none() => {
                format!("{} needs credentials; give --user with --password, or --token", self.origin())
            }
            Some(message) => message.to_owned(),
            None => self.not_gamay(status),
        };
        Err(Refusal { status, message }.into())
    }

    fn read(&self, reply: Response<Body>) -> Result<Vec<u8>> {
        reply.into_body().into_with_config().read_to_vec().map_err(|error| self.no_answer(error))
    }

    fn no_answer(&self, error: ureq::Error) -> anyhow::Error {
        let remedy = match &error {
            ureq::Error::Io(cause) if cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
                "check that it speaks TLS under this name, and name its authority with --ca-cert"
            }
            ureq::Error::Protocol(_) => "if it speaks TLS, give its address with https://",
            _ => "start `gamay serve`, or name the server with --server",
        };
        anyhow!("no answer from {} ({error}); {remedy}", self.origin())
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
