//! The token that a connection presents: a fixed one, or one from an OAuth 2 issuer.

use std::error::Error;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use gamay_spec::PulsarAuth;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::source::REQUEST_TIMEOUT;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Tokens {
    auth: PulsarAuth,
    /// The last token, and when to replace it.
    issued: Mutex<Option<(String, Instant)>>,
}

impl Tokens {
    pub fn new(auth: PulsarAuth) -> Self {
        Self { auth, issued: Mutex::default() }
    }

    pub async fn get(&self) -> Result<String, Failure> {
        let (issuer, credentials, audience) = match self.auth.clone() {
            PulsarAuth::Token(token) => return Ok(token.expose().to_owned()),
            PulsarAuth::OAuth2 { issuer_url, credentials_url, audience } => (issuer_url, credentials_url, audience),
        };
        let mut issued = self.issued.lock().await;
        if let Some((token, _)) = issued.as_ref().filter(|(_, renewal)| Instant::now() < *renewal) {
            return Ok(token.clone());
        }
        let grant = tokio::task::spawn_blocking(move || request(&issuer, credentials.expose(), audience)).await??;
        let renewal = Instant::now() + Duration::from_secs(u64::from(grant.expires_in) / 2);
        Ok(issued.insert((grant.access_token, renewal)).0.clone())
    }
}

#[derive(Deserialize)]
struct Credentials {
    client_id: String,
    client_secret: String,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    #[serde(default)]
    expires_in: u32,
}

fn request(issuer: &str, credentials_url: &str, audience: Option<String>) -> Result<Grant, Failure> {
    let json = match credentials_url.strip_prefix("data:").and_then(|data| data.split_once(',')) {
        Some((kind, data)) if kind.ends_with(";base64") => BASE64_STANDARD.decode(data)?,
        Some((_, data)) => data.into(),
        None => {
            let path = url::Url::parse(credentials_url).ok().and_then(|url| url.to_file_path().ok());
            std::fs::read(path.ok_or("the OAuth 2 credentials are not at a `file:` or `data:` URL")?)?
        }
    };
    // The parser's own message could quote the secret.
    let Credentials { client_id, client_secret } = serde_json::from_slice(&json)
        .map_err(|_| "the OAuth 2 credentials are not JSON with `client_id` and `client_secret`")?;
    let config = ureq::Agent::config_builder().timeout_global(Some(REQUEST_TIMEOUT)).tls_config(crate::tls::for_http());
    let agent = ureq::Agent::from(config.build());
    let discovery = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let Discovery { token_endpoint } = agent.get(discovery).call()?.body_mut().read_json()?;
    let form =
        [("grant_type", "client_credentials".into()), ("client_id", client_id), ("client_secret", client_secret)];
    let form = form.into_iter().chain(audience.map(|audience| ("audience", audience)));
    Ok(agent.post(token_endpoint).send_form(form)?.body_mut().read_json()?)
}
