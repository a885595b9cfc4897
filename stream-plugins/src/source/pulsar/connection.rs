//! Connections to a cluster's brokers.

use std::sync::Arc;

use futures::{FutureExt, SinkExt, StreamExt};
use pulsar::message::Message;
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_lookup_topic_response::LookupType;
use pulsar::message::proto::*;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_util::codec::Framed;
use url::Url;

use super::auth::Tokens;
use super::frames::Frames;
use crate::source::{REQUEST_TIMEOUT, SourceError};

/// The first with `GetLastMessageId`.
const PROTOCOL_VERSION: i32 = 12;
const MOST_REDIRECTS: usize = 20;

/// `command!(Type, field: value)` is the command of that type, which carries `value` in that field.
macro_rules! command {
    ($kind:ident, $field:ident: $value:expr) => {
        BaseCommand { r#type: Type::$kind as i32, $field: Some($value), ..Default::default() }
    };
}
pub(super) use command;

pub struct Cluster {
    /// The topic's name, for errors.
    pub stream: Arc<str>,
    services: Vec<Address>,
    tls: Option<TlsConnector>,
    tokens: Option<Tokens>,
}

#[derive(Clone, PartialEq)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn parse(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let default_port = match url.scheme() {
            "pulsar" => 6650,
            "pulsar+ssl" => 6651,
            _ => return None,
        };
        Some(Self {
            host: url.host_str()?.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(default_port),
        })
    }
}

impl Cluster {
    pub fn new(stream: &str, settings: &gamay_spec::Pulsar) -> Result<Self, SourceError> {
        let (scheme, hosts) = settings.service_url.split_once("://").unwrap_or_default();
        let services: Option<_> = hosts.split(',').map(|host| Address::parse(&format!("{scheme}://{host}"))).collect();
        let bad_url = || SourceError::config(stream, "the service URL is not `pulsar://HOST` or `pulsar+ssl://HOST`");
        let tls = (scheme == "pulsar+ssl").then(|| tls(settings.tls_trust_certs_file.as_deref()));
        Ok(Self {
            stream: stream.into(),
            services: services.ok_or_else(bad_url)?,
            tls: tls.transpose().map_err(|reason| SourceError::config(stream, reason))?,
            tokens: settings.auth.clone().map(Tokens::new),
        })
    }

    /// 0 for a topic that is not partitioned, or does not exist.
    pub async fn partition_count(&self, topic: &str) -> Result<u32, SourceError> {
        let mut connection = self.connect_to_service(None).await?;
        let request = CommandPartitionedTopicMetadata { topic: topic.to_owned(), ..Default::default() };
        let request = command!(PartitionedMetadata, partition_metadata: request);
        let reply = connection.request(request, |reply| reply.partition_metadata_response).await?;
        connection.check(reply.error, reply.message())?;
        Ok(reply.partitions())
    }

    /// Connects to the broker that serves `topic`.
    pub async fn connect_to_owner(&self, topic: &str) -> Result<Connection, SourceError> {
        let mut connection = self.connect_to_service(None).await?;
        let mut authoritative = None;
        for _ in 0..MOST_REDIRECTS {
            let request = CommandLookupTopic { topic: topic.to_owned(), authoritative, ..Default::default() };
            let request = command!(Lookup, lookup_topic: request);
            let reply = connection.request(request, |reply| reply.lookup_topic_response).await?;
            connection.check(reply.error, reply.message())?;
            let url = if self.tls.is_some() { reply.broker_service_url_tls() } else { reply.broker_service_url() };
            let bad_url = || SourceError::unavailable(&self.stream, format!("its broker advertises `{url}`"));
            let broker = Address::parse(url).ok_or_else(bad_url)?;
            if reply.proxy_through_service_url() {
                connection = self.connect_to_service(Some(&broker)).await?;
            } else if broker != connection.address {
                connection = self.connect(&broker, None).await?;
            }
            if reply.response() == LookupType::Connect {
                return Ok(connection);
            }
            authoritative = reply.authoritative;
        }
        Err(SourceError::unavailable(&self.stream, "its brokers keep redirecting to each other"))
    }

    async fn connect_to_service(&self, behind: Option<&Address>) -> Result<Connection, SourceError> {
        let attempts = self.services.iter().map(|service| Box::pin(self.connect(service, behind)));
        Ok(futures::future::select_ok(attempts).await?.0)
    }

    /// With `behind`, `address` is a proxy for that broker.
    async fn connect(&self, address: &Address, behind: Option<&Address>) -> Result<Connection, SourceError> {
        let mut hello = CommandConnect {
            client_version: concat!("gamay-", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            proxy_to_broker_url: behind.map(|broker| format!("{}:{}", broker.host, broker.port)),
            ..Default::default()
        };
        if let Some(tokens) = &self.tokens {
            let denied = |error| SourceError::Denied { stream: self.stream.to_string(), reason: format!("{error}") };
            hello.auth_method_name = Some("token".into());
            hello.auth_data = Some(tokens.get().await.map_err(denied)?.into());
        }
        let socket = timeout(REQUEST_TIMEOUT, self.socket(address)).await.unwrap_or_else(|late| Err(late.into()));
        let Address { host, port } = address;
        let socket =
            socket.map_err(|error| SourceError::unavailable(&self.stream, format!("{host}:{port}: {error}")))?;
        let frames = Framed::with_capacity(socket, Frames, 64 << 10);
        let mut connection = Connection { frames, address: address.clone(), stream: self.stream.clone() };
        connection.request(command!(Connect, connect: hello), |reply| reply.connected).await?;
        Ok(connection)
    }

    async fn socket(&self, address: &Address) -> std::io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect((&*address.host, address.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(address.host.clone()).map_err(std::io::Error::other)?;
        Ok(Box::new(tls.connect(name, socket).await?))
    }
}

fn tls(trust_file: Option<&str>) -> Result<TlsConnector, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match trust_file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot read certificates from `{file}`: {error}"))?,
        None => crate::tls::ROOTS.clone(),
    });
    let config = ClientConfig::builder_with_provider(crate::tls::provider()).with_safe_default_protocol_versions();
    let config = config.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Has one consumer at most and one request at a time, so every id in its commands is 0.
pub struct Connection {
    frames: Framed<Box<dyn Socket>, Frames>,
    address: Address,
    stream: Arc<str>,
}

impl Connection {
    pub async fn send(&mut self, command: BaseCommand) -> Result<(), SourceError> {
        self.frames.send(command).await.map_err(|error| self.outage(error))
    }

    /// Must not be called while messages flow, as it would discard them.
    pub async fn request<T>(
        &mut self,
        command: BaseCommand,
        reply: impl Fn(BaseCommand) -> Option<T>,
    ) -> Result<T, SourceError> {
        self.send(command).await?;
        let answer = async {
            loop {
                if let Some(reply) = reply(self.receive().await?.command) {
                    return Ok(reply);
                }
            }
        };
        timeout(2 * REQUEST_TIMEOUT, answer).await.unwrap_or_else(|_| Err(self.outage("no answer")))
    }

    /// Waits for the next frame, for as long as the broker answers pings. Pongs count as frames.
    pub async fn receive(&mut self) -> Result<Message, SourceError> {
        let mut pinged = false;
        loop {
            let buffered = self.frames.read_buffer().len();
            match timeout(REQUEST_TIMEOUT, self.frames.next()).await {
                Ok(Some(Ok(frame))) if frame.command.ping.is_some() => {
                    self.send(command!(Pong, pong: CommandPong {})).await?
                }
                Ok(Some(Ok(frame))) => return self.accept(frame),
                Ok(Some(Err(error))) => return Err(self.outage(error)),
                Ok(None) => return Err(self.outage("the connection was closed")),
                Err(_) if self.frames.read_buffer().len() != buffered => {}
                Err(_) if std::mem::replace(&mut pinged, true) => return Err(self.outage("no answer to a ping")),
                Err(_) => self.send(command!(Ping, ping: CommandPing {})).await?,
            }
        }
    }

    /// The next frame, if it has arrived. A ping goes unanswered: any command shows the broker that we are alive.
    pub fn receive_ready(&mut self) -> Result<Option<Message>, SourceError> {
        match self.frames.next().now_or_never().flatten() {
            Some(frame) => self.accept(frame.map_err(|error| self.outage(error))?).map(Some),
            None => Ok(None),
        }
    }

    fn accept(&self, frame: Message) -> Result<Message, SourceError> {
        if frame.command.close_consumer.is_some() {
            return Err(self.outage("the broker has given up the topic"));
        }
        if let Some(failure) = &frame.command.error {
            self.check(Some(failure.error), &failure.message)?;
        }
        Ok(frame)
    }

    fn check(&self, error: Option<i32>, reason: &str) -> Result<(), SourceError> {
        let Some(error) = error else { return Ok(()) };
        let (stream, reason) = (self.stream.to_string(), reason.to_owned());
        Err(match ServerError::try_from(error) {
            Ok(ServerError::TopicNotFound) => SourceError::NotFound { stream },
            Ok(ServerError::InvalidTopicName) => SourceError::Config { stream, reason },
            Ok(ServerError::AuthenticationError | ServerError::AuthorizationError) => {
                SourceError::Denied { stream, reason }
            }
            _ => self.outage(reason),
        })
    }

    fn outage(&self, reason: impl std::fmt::Display) -> SourceError {
        SourceError::unavailable(&self.stream, format!("{}:{}: {reason}", self.address.host, self.address.port))
    }
}
