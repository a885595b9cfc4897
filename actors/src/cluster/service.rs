//! Answers other nodes.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Response, Status, Streaming};

use super::peers::MOST_FRAME_BYTES;
use super::wire::Frame;
use super::wire::peer_server::{Peer, PeerServer};
use super::{Request, Target};
use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::registrar::ReadDefinitions;
use crate::table::{Call, KeyGroup};

type Frames = BoxStream<'static, Result<Frame, Status>>;
type Reply<T> = Result<Response<T>, Status>;

impl Node {
    /// The services between nodes, each behind the cluster's token. None on a single node.
    pub fn peer_services(&self) -> Routes {
        let Some(cluster) = self.cluster() else { return Routes::default() };
        let peer = PeerServer::new(self.clone()).max_decoding_message_size(MOST_FRAME_BYTES);
        self.engine.add_services(Routes::new(InterceptedService::new(peer, cluster.guard())), cluster.guard())
    }

    fn key_group(&self, Target { table, group }: Target) -> Result<Arc<KeyGroup>> {
        self.table_by_id(table)?.local(group)
    }

    async fn answer(&self, frame: Frame) -> Result<Value> {
        let mut request: Request = frame.message()?;
        request.body().into_iter().for_each(|body| *body = frame.body.clone());
        match request {
            Request::Group(target, Call::Release) if self.key_group(target).is_err() => Ok(Value::Null),
            Request::Group(target, call) => self.key_group(target)?.answer(call).await,
            Request::ReadDefinitions => self.read_definitions(ReadDefinitions::Now).await.map(|()| Value::Null),
            Request::Job(id) => Ok(json!(self.services.catalog.job(&id)?)),
        }
    }
}

/// A failure is the stream's last frame.
fn frames(opened: Result<BoxStream<'static, Result<Frame>>>) -> Reply<Frames> {
    let frames = futures::stream::once(async { opened }).try_flatten();
    Ok(Response::new(frames.map(|frame| Ok(frame.unwrap_or_else(|error| Frame::of_outcome::<()>(Err(error))))).boxed()))
}

#[tonic::async_trait]
impl Peer for Node {
    type FollowStream = Frames;
    type ImportStream = Frames;

    async fn ask(&self, request: tonic::Request<Frame>) -> Reply<Frame> {
        Ok(Response::new(Frame::of_outcome(self.answer(request.into_inner()).await)))
    }

    async fn follow(&self, request: tonic::Request<Frame>) -> Reply<Frames> {
        frames(request.into_inner().message().and_then(|target| self.key_group(target)?.feed()))
    }

    async fn import(&self, request: tonic::Request<Streaming<Frame>>) -> Reply<Frames> {
        let mut orders = request.into_inner();
        let opening = orders.message().await?.ok_or(NodeError::Stopped).and_then(|frame| frame.message());
        // A broken stream ends the orders, and so the import.
        let orders = orders.scan((), |(), frame| std::future::ready(frame.ok())).boxed();
        frames(opening.and_then(|(target, settings)| self.key_group(target)?.import(&settings, orders)))
    }
}
