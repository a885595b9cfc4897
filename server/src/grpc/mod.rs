//! The gRPC port: Gamay's query service, Pinot's broker service, Arrow Flight SQL, health and reflection.

mod flight;
mod messages;
mod pinot;
mod query;
mod status;

use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::FutureExt;
use gamay_actors::Node;
use gamay_query::MAX_SQL_BYTES;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use self::flight::FlightSql;
use self::pinot::{Broker, PinotQueryBrokerServer};
use self::query::{QueryServiceServer, Rows};

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Holds the longest SQL with its parameters, so that those limits speak first.
const MAX_REQUEST_BYTES: usize = 2 * MAX_SQL_BYTES;

/// How often to ping a client. One that has vanished loses its connection, and so its queries.
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// How long calls may go on after shutdown begins. A health watch or a stalled reader would never end.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Serves until `shutdown`. Call it on an actix arbiter.
pub async fn serve(
    node: Node,
    listener: std::net::TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    listener.set_nonblocking(true)?;
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));

    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<QueryServiceServer<Rows>>().await;
    health.set_serving::<PinotQueryBrokerServer<Broker>>().await;
    health.set_serving::<FlightServiceServer<FlightSql>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let queries = node.queries();
    let rows = QueryServiceServer::new(Rows { queries: queries.clone() });
    let broker = PinotQueryBrokerServer::new(Broker { queries: queries.clone() });
    let flight = FlightServiceServer::new(FlightSql { node, queries });
    let shutdown = shutdown.shared();
    let serving = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_service(rows.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(broker.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(flight.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(incoming, shutdown.clone());
    tokio::select! {
        served = serving => Ok(served?),
        () = shutdown.then(|()| tokio::time::sleep(SHUTDOWN_GRACE)) => Ok(()),
    }
}
