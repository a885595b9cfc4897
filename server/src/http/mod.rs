//! The HTTP API: Pinot's controller and broker routes on one port, the write API and metrics.

mod body;
mod error;
mod files;
mod ingestion;
mod lifecycle;
mod origin;
mod query;
mod schemas;
mod tables;
mod topology;

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName};
use actix_web::web::{self, QueryConfig, ThinData};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, Resource};
use futures::future::{self, Either};
use gamay_actors::Node;
use serde_json::{Value, json};

use self::error::{ApiError, Result};
pub use self::files::QUERY_ID;

/// Longer than pools and load balancers keep an idle connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(15 * 60);
/// How long requests in flight may take once the server stops.
const SHUTDOWN_SECONDS: u64 = 10;

const DATABASE: HeaderName = HeaderName::from_static("database");
const ONLY_DATABASE: &str = "default";

type Reply = Result<web::Json<Value>>;

/// Stop it through its handle. Its own ways to shut down would end the actix system, and so the tables' actors.
pub fn serve(node: Node, listener: TcpListener) -> io::Result<Server> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    let app = move || {
        App::new()
            .app_data(ThinData(node.queries()))
            .app_data(ThinData(node.clone()))
            .app_data(QueryConfig::default().error_handler(|error, _| ApiError::from(error).into()))
            .wrap_fn(move |request, routes| {
                match origin::check(request.headers(), is_loopback).and_then(|()| check_database(request.headers())) {
                    Ok(()) => Either::Left(routes.call(request)),
                    Err(refusal) => Either::Right(future::ok(request.error_response(refusal))),
                }
            })
            // Routes are tried in order, and queries are the most frequent.
            .configure(query::routes)
            .configure(ingestion::routes)
            .configure(lifecycle::routes)
            .configure(files::routes)
            .configure(schemas::routes)
            .configure(tables::routes)
            .configure(topology::routes)
            .service(resource("/health{probe:(?:/liveness|/readiness)?}").get(async || "OK").head(async || "OK"))
            .service(resource("/databases").get(async || web::Json([ONLY_DATABASE])))
            .service(resource("/metrics").get(metrics))
            .default_service(web::to(|request| no_route(request, StatusCode::NOT_FOUND)))
    };
    let server = HttpServer::new(app)
        .tcp_nodelay(true)
        .keep_alive(KEEP_ALIVE)
        // A pool may connect long before it sends its first request.
        .client_request_timeout(KEEP_ALIVE)
        .h1_allow_half_closed(false)
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_SECONDS);
    Ok(server.listen(listener)?.run())
}

/// A path that refuses other methods in the API's own shape.
fn resource(path: &str) -> Resource {
    web::resource(path).default_service(web::to(|request| no_route(request, StatusCode::METHOD_NOT_ALLOWED)))
}

/// Pinot's reply to a change.
fn done(status: String) -> web::Json<Value> {
    web::Json(json!({ "status": status }))
}

async fn no_route(request: HttpRequest, status: StatusCode) -> Result<HttpResponse> {
    let message = format!("there is no route `{} {}`; docs/api.md lists them", request.method(), request.path());
    Err(ApiError::new(status, message))
}

/// A request meant for another of Pinot's databases must not reach a table of the same name here.
fn check_database(headers: &HeaderMap) -> Result<()> {
    match headers.get(DATABASE).filter(|name| !name.is_empty() && *name != ONLY_DATABASE) {
        Some(name) => Err(ApiError::not_found(format!("unknown database {name:?}; the only one is `{ONLY_DATABASE}`"))),
        None => Ok(()),
    }
}

async fn metrics(node: ThinData<Node>) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(node.metrics().await)
}
