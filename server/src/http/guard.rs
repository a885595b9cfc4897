//! Lets a request reach its handler only with what its route needs.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::body::BoxBody;
use actix_web::dev::{Extensions, HttpServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::StatusCode;
use actix_web::http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Query, ThinData};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, ResponseError, guard};
use gamay_actors::{Caller, EVERYTHING, Rights};
use serde_json::json;

use super::error::{ApiError, Result};
use super::route::{Need, Route};
use crate::credentials::{Credentials, Unidentified};
use crate::health::Health;

const REQUESTED_WITH: HeaderName = HeaderName::from_static("x-requested-with");

pub fn routes() -> Vec<Route> {
    vec![Route::get(
        "/whoami",
        Need::Public,
        "Whether credentials are needed, and the caller's name and rights",
        whoami,
    )]
}

/// One for each worker thread.
pub struct Guard {
    credentials: Arc<Credentials>,
    health: Health,
    /// The node and this thread's query actor, from the end of recovery on.
    node_data: OnceCell<Rc<Extensions>>,
}

impl Guard {
    pub fn new(credentials: Arc<Credentials>, health: Health) -> Rc<Self> {
        Rc::new(Self { credentials, health, node_data: OnceCell::new() })
    }

    pub fn protect(self: Rc<Self>, Route { method, path, need, handler, .. }: Route) -> impl HttpServiceFactory {
        let admit = move |request: ServiceRequest, next: Next<BoxBody>| self.clone().admit(need, request, next);
        web::resource(path).guard(guard::Method(method)).route(handler).wrap(from_fn(admit))
    }

    async fn admit(
        self: Rc<Self>,
        need: Need,
        mut request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        if let Need::Public = need {
            return next.call(request).await;
        }
        let caller = match self.credentials.identify(authorization(request.headers())) {
            Ok(caller) => caller,
            Err(cause) => {
                let challenge = challenge(&cause, request.headers());
                return Ok(request.into_response(challenge));
            }
        };
        if let Err(refusal) = authorize(&caller, need, &request) {
            return Ok(request.error_response(refusal));
        }
        request.extensions_mut().insert(caller);
        request.add_data_container(self.node_data().await);
        next.call(request).await
    }

    async fn node_data(&self) -> Rc<Extensions> {
        if let Some(data) = self.node_data.get() {
            return data.clone();
        }
        let node = self.health.node().await;
        let start = || {
            let mut data = Extensions::new();
            data.insert(ThinData(node.queries()));
            data.insert(ThinData(node));
            Rc::new(data)
        };
        self.node_data.get_or_init(start).clone()
    }
}

fn authorize(caller: &Caller, need: Need, request: &ServiceRequest) -> Result<()> {
    let in_path = |name| request.match_info().get(name).unwrap_or(EVERYTHING);
    Ok(match need {
        Need::Public | Need::SignedIn => Ok(()),
        Need::Table(right) => caller.require(right, in_path("table")),
        Need::TableIn(parameter, right) => {
            let parameters = Query::<HashMap<String, String>>::from_query(request.query_string())?;
            caller.require(right, parameters.get(parameter).map_or(EVERYTHING, String::as_str))
        }
        Need::Schema(right) => caller.require_on_schema(right, in_path("schema")),
        Need::Node(right) => caller.require(right, EVERYTHING),
    }?)
}

fn authorization(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION).map(HeaderValue::as_bytes)
}

/// Many clients send a password only once `Basic` is offered, and a browser then opens a dialog over the page.
fn challenge(cause: &Unidentified, headers: &HeaderMap) -> HttpResponse {
    let mut reply = ApiError::new(StatusCode::UNAUTHORIZED, cause.to_string()).error_response();
    let basic = Some(r#"Basic realm="Gamay", charset="UTF-8""#).filter(|_| !headers.contains_key(REQUESTED_WITH));
    for scheme in basic.into_iter().chain([r#"Bearer realm="Gamay""#]) {
        reply.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
    }
    reply
}

async fn whoami(credentials: ThinData<Arc<Credentials>>, request: HttpRequest) -> HttpResponse {
    let reply = |name: Option<&str>, rights: &Rights| {
        HttpResponse::Ok().json(json!({"credentialsNeeded": credentials.are_needed(), "name": name, "rights": rights}))
    };
    match credentials.identify(authorization(request.headers())) {
        Ok(caller) => reply(caller.name(), caller.rights()),
        Err(Unidentified::Missing) => reply(None, &Rights::default()),
        Err(cause) => challenge(&cause, request.headers()),
    }
}
