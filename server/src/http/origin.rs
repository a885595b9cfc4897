//! Keeps web pages from using a browser to reach the API, which has no authentication.

use std::net::IpAddr;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName};

use super::error::ApiError;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

pub fn check(headers: &HeaderMap, is_bound_to_loopback: bool) -> Result<(), ApiError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST);
    // A page can point a name of its own at 127.0.0.1, which makes this server its origin.
    if let Some(host) = host.filter(|host| is_bound_to_loopback && !is_loopback(host)) {
        let message = format!("the host `{host}` is not a loopback name; use `localhost`, or bind --http elsewhere");
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let is_foreign = match text(header::ORIGIN) {
        Some(origin) => {
            !origin.split_once("://").zip(host).is_some_and(|((_, own), host)| own.eq_ignore_ascii_case(host))
        }
        // Images and scripts are fetched without an origin. Following a link is the user's own doing.
        None => matches!(text(FETCH_SITE), Some("cross-site" | "same-site")) && text(FETCH_MODE) != Some("navigate"),
    };
    if is_foreign {
        let message = "a web page of another origin may not use this server; call it from that page's backend";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let name = with_port.map_or(host, |(name, _)| name);
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => name.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost")),
    }
}
