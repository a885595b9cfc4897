//! Routes for probes and for Prometheus.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::ThinData;
use gamay_actors::Node;
use gamay_actors::Right::Read;

use super::error::{ApiError, Result};
use super::route::{Need, Route};
use crate::health::Health;

const TEXT: &str = "text/plain";

pub fn routes() -> Vec<Route> {
    let (live, ready) = ("`OK` while the process answers", "`OK` while every table can answer, else 503");
    let routes = [
        Route::get("/health", Need::Public, ready, readiness),
        Route::head("/health", Need::Public, ready, readiness),
        Route::get("/health/readiness", Need::Public, ready, readiness),
        Route::head("/health/readiness", Need::Public, ready, readiness),
        Route::get("/health/liveness", Need::Public, live, async || "OK"),
        Route::head("/health/liveness", Need::Public, live, async || "OK"),
        Route::get("/metrics", Need::Node(Read), "Prometheus metrics", metrics),
    ];
    routes.map(|route| route.gives(TEXT)).into()
}

async fn readiness(health: ThinData<Health>) -> Result<&'static str> {
    health.readiness().map(|()| "OK").map_err(|cause| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))
}

async fn metrics(node: ThinData<Node>) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(node.metrics().await)
}
