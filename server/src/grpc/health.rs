//! Keeps `grpc.health.v1.Health` in step with the node's readiness.

use std::time::Duration;

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::health::Health;

/// The name to ask for liveness. Every other one gives readiness.
const LIVENESS: &str = "liveness";
/// A table that stops answering does not announce it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the statuses are right, and goes on updating them. Call it on an actix arbiter.
pub async fn report(health: Health, reporter: HealthReporter, services: &'static [&'static str]) {
    reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
    let mut is_ready = health.readiness().is_ok();
    publish(&reporter, services, is_ready).await;
    actix::spawn(async move {
        loop {
            let changed = health.changed();
            if health.readiness().is_ok() != is_ready {
                is_ready = !is_ready;
                publish(&reporter, services, is_ready).await;
            }
            _ = tokio::time::timeout(CHECK_INTERVAL, changed).await;
        }
    });
}

async fn publish(reporter: &HealthReporter, services: &[&str], is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in [""].iter().chain(services) {
        reporter.set_service_status(service, status).await;
    }
}
