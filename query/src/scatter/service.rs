//! The gRPC services by which other nodes use this one. Their work runs on the query threads.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::channel::mpsc;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt};
use prost::bytes::Bytes;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic::{Request, Response, Status};

use super::proto::scatter_server::{Scatter, ScatterServer};
use super::proto::{Explanation, Failure, PinReply, PinRequest, ScanReply, ScanRequest, SettleReply, SettleRequest};
use super::query::{Query, Terms};
use super::{Holder, shuffle};
use crate::engine::without_panics;
use crate::{ErrorCode, QueryError};

/// Batches are gathered up to this size, so that a small result is one message.
const REPLY_BYTES: usize = 256 << 10;

impl Holder {
    pub fn add_services(
        self: &Arc<Self>,
        routes: Routes,
        guard: impl Interceptor + Clone + Send + Sync + 'static,
    ) -> Routes {
        let scans = ScatterServer::new(Scans(self.clone())).max_decoding_message_size(usize::MAX);
        let stages = Stages { server: self.stages.clone().into_worker_server(), holder: self.clone() };
        routes
            .add_service(InterceptedService::new(scans, guard.clone()))
            .add_service(InterceptedService::new(stages, guard))
    }

    /// Dropping the task cancels it.
    fn spawn<F: Future<Output: Send> + Send + 'static>(&self, work: F) -> SpawnedTask<F::Output> {
        let _inside = self.runtime.enter();
        SpawnedTask::spawn(work)
    }

    async fn answer(self: Arc<Self>, request: ScanRequest, mut replies: mpsc::Sender<ScanReply>) {
        let budget = request.budget.unwrap_or_default();
        let (_load, threads) = self.threads.share(budget.thread_limit());
        let terms = Terms::within(budget, threads);
        let work = without_panics(async {
            let in_time = tokio::time::timeout(terms.deadline.remaining(), self.scan(&request, &terms, &mut replies));
            in_time.await.map_err(|_| terms.deadline.error())
        });
        let ending = terms.cpu.measure_future(Box::pin(work)).await;
        let ending = ending.unwrap_or_else(|error| Err(Failure::of(self.nodes.name(), &request.groups, error)));
        let last = ending.unwrap_or_else(|failure| ScanReply { failure: Some(failure), ..ScanReply::default() });
        _ = replies.send(ScanReply { cost: Some(terms.take_cost()), is_last: true, ..last }).await;
    }

    /// Sends all replies but the last.
    async fn scan(
        &self,
        request: &ScanRequest,
        terms: &Terms,
        replies: &mut mpsc::Sender<ScanReply>,
    ) -> Result<ScanReply, Failure> {
        let failed = |error| Failure::of_datafusion(self.nodes.name(), &request.groups, &error);
        let executable = self.bind(&request.fragment.clone().unwrap_or_default(), &request.groups, terms).await?;
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        if request.explanation() != Explanation::Plan {
            let mut batches = executable.execute().map_err(failed)?;
            while let Some(batch) = batches.try_next().await.map_err(failed)? {
                // A batch without columns still has rows.
                bytes += batch.get_array_memory_size().max(batch.num_rows());
                gathered.push(batch);
                if bytes >= REPLY_BYTES {
                    let batches = pack(&std::mem::take(&mut gathered)).map_err(failed)?;
                    _ = replies
                        .send(ScanReply { batches, cost: Some(terms.take_cost()), ..ScanReply::default() })
                        .await;
                    bytes = 0;
                }
            }
        }
        let operators = request.explanation().operators(&executable.plan);
        Ok(ScanReply { batches: pack(&gathered).map_err(failed)?, operators, ..ScanReply::default() })
    }
}

fn pack(batches: &[RecordBatch]) -> Result<Bytes> {
    let Some(first) = batches.first() else { return Ok(Bytes::new()) };
    let mut writer = StreamWriter::try_new(Vec::new(), &first.schema())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

struct Scans(Arc<Holder>);

#[async_trait]
impl Scatter for Scans {
    type ScanStream = BoxStream<'static, Result<ScanReply, Status>>;
    type PinStream = BoxStream<'static, Result<PinReply, Status>>;

    async fn scan(&self, request: Request<ScanRequest>) -> Result<Response<Self::ScanStream>, Status> {
        let (sender, mut replies) = mpsc::channel(1);
        let task = self.0.spawn(self.0.clone().answer(request.into_inner(), sender));
        // The headers then leave in one packet with the first reply, and so does the end if that reply is the last.
        let first = replies.next().await;
        let more = if first.as_ref().is_some_and(|reply| reply.is_last) { 0 } else { usize::MAX };
        let replies = stream::iter(first).chain(replies.take(more)).map(move |reply| {
            let _cancelled_with_the_call = &task;
            Ok(reply)
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn pin(&self, request: Request<PinRequest>) -> Result<Response<Self::PinStream>, Status> {
        let PinRequest { query, groups, budget } = request.into_inner();
        let budget = budget.unwrap_or_default();
        let query =
            Query::new(query, self.0.clone(), Terms::within(budget, self.0.threads.share(budget.thread_limit()).1));
        let (visit, deadline) = (self.0.queries.admit(query.clone()), query.terms.deadline);
        let pinned = self.0.spawn(async move { query.holder.pin(&query, &groups) });
        let reply = match pinned.await.map_err(|error| Status::internal(error.to_string()))? {
            Ok(groups) => PinReply { groups, failure: None, build: shuffle::build() },
            Err(failure) => PinReply { failure: Some(failure), ..PinReply::default() },
        };
        let expiry = async move {
            tokio::time::sleep(deadline.remaining()).await;
            drop(visit);
        };
        Ok(Response::new(stream::iter([Ok(reply)]).chain(stream::pending()).take_until(expiry).boxed()))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<SettleReply>, Status> {
        let query = self.0.queries.get(&request.get_ref().query);
        let query = query.ok_or_else(|| Status::not_found("the query's snapshot is gone"))?;
        Ok(Response::new(SettleReply { cost: Some(query.terms.take_cost()), failure: query.failure_of_stages() }))
    }
}

impl Query {
    /// datafusion-distributed ends the output of a task that panics as if it were whole.
    pub(super) fn failure_of_stages(&self) -> Option<Failure> {
        let panic = self.terms.cpu.saw_panic().then(|| {
            let error = QueryError::new(ErrorCode::Internal, "the query hit a bug in Gamay: a stage panicked");
            Failure::of(self.holder.nodes.name(), &[], error)
        });
        self.failure.lock().clone().or(panic)
    }
}

/// Runs datafusion-distributed's service on the query threads, where the tasks that it spawns charge their query.
#[derive(Clone)]
struct Stages<S> {
    server: S,
    holder: Arc<Holder>,
}

impl<S: NamedService> NamedService for Stages<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Stages<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.server.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let query = shuffle::query_of(request.headers(), &self.holder.queries);
        let cpu = query.map(|query| query.terms.cpu.clone()).unwrap_or_default();
        let response = self.server.call(request).boxed();
        let task = self.holder.spawn(async move { cpu.measure_future(response).await });
        task.map(|ended| ended.unwrap_or_else(|error| Ok(Status::internal(error.to_string()).into_http()))).boxed()
    }
}
