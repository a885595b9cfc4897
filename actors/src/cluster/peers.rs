//! Calls other nodes on their gRPC port, and tells their calls from anyone else's.

use std::error::Error;
use std::task::{Context, Poll};
use std::time::Duration;

use dashmap::DashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{self, HeaderValue};
use tonic::service::Interceptor;
use tonic::transport::channel::ResponseFuture;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, ConnectError, Status};
use uuid::Uuid;

use self::wire::Frame;
use self::wire::peer_client::PeerClient;
use super::{Cluster, View};
use crate::error::{NodeError, Result};
use crate::runtime::io_thread;
use crate::table::Call;

/// Rises with any change to what nodes send each other that the version before could not follow, plans included.
/// A release also speaks the protocol of the one before it, which is what lets nodes be upgraded one at a time.
pub(super) const PROTOCOL: u32 = 1;
pub(super) const OLDEST_PROTOCOL: u32 = 1;

const TOKEN_HEADER: &str = "gamay-cluster-token";
const PROTOCOL_HEADER: &str = "gamay-protocol";
/// Holds the largest write request.
pub(super) const MOST_FRAME_BYTES: usize = 1 << 30;
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A node that takes longer to connect or to answer a ping is taken to be down.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) mod wire {
    use bytes::Bytes;
    use serde::Serialize;
    use serde::de::DeserializeOwned;

    use crate::error::{NodeError, Result};

    tonic::include_proto!("gamay.peer");

    pub fn json(message: &impl Serialize) -> String {
        serde_json::to_string(message).expect("messages have only text for keys")
    }

    impl Frame {
        pub fn new(message: &impl Serialize, body: Bytes) -> Self {
            Self { json: json(message), body }
        }

        pub fn of(message: &impl Serialize) -> Self {
            Self::new(message, Bytes::new())
        }

        pub fn message<T: DeserializeOwned>(&self) -> Result<T> {
            serde_json::from_str(&self.json).map_err(NodeError::BadMessage)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub name: String,
    pub url: String,
    /// The newest that both nodes speak.
    pub protocol: u32,
}

/// One key group of one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Target {
    pub table: Uuid,
    pub group: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Group(Target, Call),
    ReadDefinitions,
    Job(String),
}

/// Adds the token and the protocol to each call.
#[derive(Clone)]
pub(crate) struct PeerChannel {
    channel: Channel,
    token: HeaderValue,
    protocol: u32,
}

impl Service<http::Request<Body>> for PeerChannel {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> ResponseFuture {
        request.headers_mut().insert(TOKEN_HEADER, self.token.clone());
        request.headers_mut().insert(PROTOCOL_HEADER, self.protocol.into());
        self.channel.call(request)
    }
}

/// Refuses a call that lacks them.
#[derive(Clone)]
pub(crate) struct Guard(HeaderValue);

impl Interceptor for Guard {
    fn call(&mut self, request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if !bool::from(header(TOKEN_HEADER).as_bytes().ct_eq(self.0.as_bytes())) {
            return Err(Status::unauthenticated("this service is only for the nodes that share this one's deep store"));
        }
        let asked = header(PROTOCOL_HEADER);
        if !asked.parse().is_ok_and(|protocol| (OLDEST_PROTOCOL..=PROTOCOL).contains(&protocol)) {
            let message = format!("this node speaks protocols {OLDEST_PROTOCOL} to {PROTOCOL}, not `{asked}`");
            return Err(Status::failed_precondition(message));
        }
        Ok(request)
    }
}

pub(super) struct Peers {
    token: HeaderValue,
    tls: ClientTlsConfig,
    /// Connections live here, whichever thread calls.
    thread: tokio::runtime::Handle,
    /// By URL.
    channels: DashMap<String, Channel>,
}

impl Peers {
    pub async fn start(token: &str, tls: ClientTlsConfig) -> Result<Self> {
        let damaged = |_| NodeError::Damaged { file: "cluster.json".to_owned(), cause: "its token is no text".into() };
        let mut token: HeaderValue = token.parse().map_err(damaged)?;
        token.set_sensitive(true);
        Ok(Self { token, tls, thread: io_thread().await?.1, channels: DashMap::new() })
    }

    pub fn forget_all_but(&self, view: &View) {
        self.channels.retain(|url, _| view.members.values().any(|member| member.grpc == *url));
    }

    fn open(&self, url: &str) -> Result<Channel, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE)
            // One stream that is not being read must not hold up the others.
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(i32::MAX.cast_unsigned());
        if url.starts_with("https:") {
            endpoint = endpoint.tls_config(self.tls.clone().timeout(PATIENCE))?;
        }
        let _on_its_thread = self.thread.enter();
        Ok(endpoint.connect_lazy())
    }
}

impl Peer {
    /// For a call that the node did not answer. What it refuses comes as a reply.
    pub fn failure(&self, status: &Status) -> NodeError {
        let causes = || std::iter::successors(status.source(), |&cause| cause.source());
        let was_refused = matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition);
        NodeError::Unreachable {
            node: self.name.clone(),
            cause: causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string),
            may_have_arrived: !was_refused && !causes().any(|cause| cause.is::<ConnectError>()),
        }
    }
}

impl Cluster {
    pub fn guard(&self) -> Guard {
        Guard(self.peers.token.clone())
    }

    pub fn channel(&self, peer: &Peer) -> Result<PeerChannel> {
        let Peers { channels, token, .. } = &self.peers;
        let known = channels.get(&peer.url).map(|channel| channel.clone());
        let open = || channels.entry(peer.url.clone()).or_try_insert_with(|| self.peers.open(&peer.url));
        let channel = known.map_or_else(|| open().map(|channel| channel.clone()), Ok);
        let channel = channel.map_err(|error| peer.failure(&Status::from_error(error.into())))?;
        Ok(PeerChannel { channel, token: token.clone(), protocol: peer.protocol })
    }

    pub fn client(&self, peer: &Peer) -> Result<PeerClient<PeerChannel>> {
        Ok(PeerClient::new(self.channel(peer)?).max_decoding_message_size(MOST_FRAME_BYTES))
    }

    pub async fn ask<T: DeserializeOwned>(&self, peer: &Peer, mut request: Request) -> Result<T> {
        let body = request.body().map(std::mem::take).unwrap_or_default();
        let reply = self.client(peer)?.ask(Frame::new(&request, body)).await;
        reply.map_err(|status| peer.failure(&status))?.into_inner().outcome()
    }
}

impl Request {
    /// It travels beside the JSON.
    pub(super) fn body(&mut self) -> Option<&mut bytes::Bytes> {
        if let Self::Group(_, call) = self { call.body() } else { None }
    }
}

impl Frame {
    pub fn of_outcome<T: Serialize>(outcome: Result<T>) -> Self {
        Self::of(&outcome.map_err(|error| error.as_refusal()))
    }

    pub fn outcome<T: DeserializeOwned>(&self) -> Result<T> {
        self.message::<Result<T, _>>()?.map_err(NodeError::Refused)
    }
}
