//! The gRPC port: Gamay's query service, Pinot's broker service, Arrow Flight SQL, health and reflection.

mod flight;
mod guard;
mod health;
mod messages;
mod peers;
mod pinot;
mod query;
mod status;

use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::FutureExt;
use gamay_query::MAX_SQL_BYTES;
use tonic::server::NamedService;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};

use self::flight::FlightSql;
use self::guard::{Backend, Need};
use self::pinot::{Broker, PinotQueryBrokerServer};
use self::query::{QueryServiceServer, Rows};
use crate::exposure::Protection;
use crate::health::Health;

const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Holds the longest SQL with its parameters, so that those limits speak first.
const MAX_REQUEST_BYTES: usize = 2 * MAX_SQL_BYTES;

/// How often to ping a client. One that has vanished loses its connection, and so its queries.
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// A node cancels many calls at once when a query reaches its LIMIT, which must not look like an attack.
const MOST_PENDING_RESETS: usize = 4096;

/// How long calls may go on after shutdown begins. A health watch or a stalled reader would never end.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// A client that connects and stays silent must not hold its socket for good.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

const QUERY_SERVICES: [&str; 3] =
    [QueryServiceServer::<Rows>::NAME, PinotQueryBrokerServer::<Broker>::NAME, FlightServiceServer::<FlightSql>::NAME];

/// Serves until `shutdown`. Call it on an actix arbiter.
pub async fn serve(
    health: Health,
    listener: std::net::TcpListener,
    Protection { credentials, tls, .. }: Protection,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    listener.set_nonblocking(true)?;
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));

    let (reporter, health_service) = tonic_health::server::health_reporter();
    health::report(health.clone(), reporter, &QUERY_SERVICES).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let (backend, signed_in) = (Backend::start(health.clone()), || Need::SignedIn(credentials.clone()));
    let rows = QueryServiceServer::new(Rows { backend: backend.clone() }).max_decoding_message_size(MAX_REQUEST_BYTES);
    let broker = PinotQueryBrokerServer::new(Broker { backend: backend.clone(), credentials: credentials.clone() })
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let flight = FlightServiceServer::new(FlightSql { backend }).max_decoding_message_size(MAX_REQUEST_BYTES);
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_max_pending_accept_reset_streams(Some(MOST_PENDING_RESETS));
    if let Some(tls) = tls {
        server = server.tls_config(ServerTlsConfig::new().identity(tls.grpc).timeout(HANDSHAKE_TIMEOUT))?;
    }
    let shutdown = shutdown.shared();
    let serving = server
        .add_routes(peers::routes(health))
        .add_service(InterceptedService::new(rows, signed_in()))
        .add_service(InterceptedService::new(broker, Need::SignedInByMessage))
        .add_service(InterceptedService::new(flight, signed_in()))
        .add_service(InterceptedService::new(health_service, Need::Public))
        .add_service(InterceptedService::new(reflection().build_v1()?, signed_in()))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, signed_in()))
        .serve_with_incoming_shutdown(incoming, shutdown.clone());
    tokio::select! {
        served = serving => Ok(served?),
        () = shutdown.then(|()| tokio::time::sleep(SHUTDOWN_GRACE)) => Ok(()),
    }
}
