//! The HTTP API: Pinot's controller and broker routes on one port, the write API and metrics.

mod body;
mod cluster;
mod console;
mod error;
mod files;
mod guard;
mod ingestion;
mod lifecycle;
mod monitoring;
mod openapi;
mod origin;
mod query;
mod route;
mod schemas;
mod tables;
mod topology;
mod trials;

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName};
use actix_web::web::{self, QueryConfig, ThinData};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer};
use futures::future::{self, Either};
use serde_json::{Value, json};

use self::error::{ApiError, Result};
pub use self::files::QUERY_ID;
use self::guard::Guard;
pub use self::origin::Hosts;
use self::route::Route;
use crate::exposure::Protection;
use crate::health::Health;

/// Longer than pools and load balancers keep an idle connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(15 * 60);
/// How long requests in flight may take once the server stops.
const SHUTDOWN_SECONDS: u64 = 10;

const DATABASE: HeaderName = HeaderName::from_static("database");
const ONLY_DATABASE: &str = "default";

type Reply = Result<web::Json<Value>>;

/// The only way to a handler. Routes are tried in order, and queries are the most frequent.
fn all_routes() -> Vec<Route> {
    let modules = [
        query::routes(),
        ingestion::routes(),
        lifecycle::routes(),
        files::routes(),
        schemas::routes(),
        trials::routes(),
        tables::routes(),
        topology::routes(),
        cluster::routes(),
        monitoring::routes(),
        guard::routes(),
        openapi::routes(),
        console::routes(),
    ];
    modules.into_iter().flatten().collect()
}

/// Stop it through its handle. Its own ways to shut down would end the actix system, and so the tables' actors.
pub fn serve(health: Health, listener: TcpListener, protection: Protection) -> io::Result<Server> {
    let Protection { credentials, tls, hosts } = protection;
    let app = move || {
        let (guard, hosts) = (Guard::new(credentials.clone(), health.clone()), hosts.clone());
        let app = all_routes().into_iter().fold(App::new(), |app, route| app.service(guard.clone().protect(route)));
        app.app_data(ThinData(health.clone()))
            .app_data(ThinData(credentials.clone()))
            .app_data(QueryConfig::default().error_handler(|error, _| ApiError::from(error).into()))
            .wrap_fn(move |request, routes| {
                match origin::check(request.headers(), &hosts).and_then(|()| check_database(request.headers())) {
                    Ok(()) => Either::Left(routes.call(request)),
                    Err(refusal) => Either::Right(future::ok(request.error_response(refusal))),
                }
            })
            .default_service(web::to(no_route))
    };
    let server = HttpServer::new(app)
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        // A pool may connect long before it sends its first request.
        .client_request_timeout(KEEP_ALIVE)
        .h1_allow_half_closed(false)
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_SECONDS);
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls.http),
        None => server.listen(listener),
    };
    Ok(server?.run())
}

/// Pinot's reply to a change.
fn done(status: String) -> web::Json<Value> {
    web::Json(json!({ "status": status }))
}

async fn no_route(request: HttpRequest) -> Result<HttpResponse> {
    let is_known = request.resource_map().has_resource(request.path());
    let status = if is_known { StatusCode::METHOD_NOT_ALLOWED } else { StatusCode::NOT_FOUND };
    let message = format!("there is no route `{} {}`; /openapi.json lists them", request.method(), request.path());
    Err(ApiError::new(status, message))
}

/// A request meant for another of Pinot's databases must not reach a table of the same name here.
fn check_database(headers: &HeaderMap) -> Result<()> {
    match headers.get(DATABASE).filter(|name| !name.is_empty() && *name != ONLY_DATABASE) {
        Some(name) => Err(ApiError::not_found(format!("unknown database {name:?}; the only one is `{ONLY_DATABASE}`"))),
        None => Ok(()),
    }
}
