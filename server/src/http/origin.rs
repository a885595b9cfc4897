//! Keeps web pages of other origins from using a browser to reach the API.

use std::net::IpAddr;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName};

use super::error::ApiError;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");
const FETCH_DESTINATION: HeaderName = HeaderName::from_static("sec-fetch-dest");

/// Nobody can register a name under these.
const PRIVATE_DOMAINS: [&str; 3] = ["internal", "local", "svc"];

/// What `Host` may be. A page can point a name of its own at this server, which then counts as the page's origin.
#[derive(Clone)]
pub enum Hosts {
    /// Such a page has no credentials.
    Any,
    LoopbackAnd(Vec<String>),
    /// Any address, and the names that public DNS cannot answer for.
    PrivateAnd(Vec<String>),
}

impl Hosts {
    fn include(&self, host: &str) -> bool {
        let with_port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        let name = with_port.map_or(host, |(name, _)| name);
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let is_under = |domain: &str| name.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case(domain));
        let is_loopback = address.is_some_and(|address| address.to_canonical().is_loopback()) || is_under("localhost");
        let is_private = || address.is_some() || !name.contains('.') || PRIVATE_DOMAINS.into_iter().any(is_under);
        let is_in = |listed: &[String]| listed.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        match self {
            Self::Any => true,
            Self::LoopbackAnd(listed) => is_loopback || is_in(listed),
            Self::PrivateAnd(listed) => is_loopback || is_private() || is_in(listed),
        }
    }
}

pub fn check(headers: &HeaderMap, hosts: &Hosts) -> Result<(), ApiError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST);
    if let Some(host) = host.filter(|host| !hosts.include(host)) {
        let message = format!(
            "the host `{host}` is not a loopback name, and this server has no credentials; \
             use `localhost`, or start it with --credentials or --allow-host"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let follows_link =
        || text(FETCH_MODE) == Some("navigate") && text(FETCH_DESTINATION).is_none_or(|it| it == "document");
    let is_foreign = match text(header::ORIGIN) {
        Some(origin) => {
            !origin.split_once("://").zip(host).is_some_and(|((_, own), host)| own.eq_ignore_ascii_case(host))
        }
        // Images, scripts and frames are fetched without an origin. Following a link is the user's own doing.
        None => matches!(text(FETCH_SITE), Some("cross-site" | "same-site")) && !follows_link(),
    };
    if is_foreign {
        let message = "a web page of another origin may not use this server; call it from that page's backend";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}
