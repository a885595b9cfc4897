//! The one path by which every interface runs a query.
//!
//! A query actor lives on its interface's thread, so reaching it costs no switch of threads. It admits a query and
//! starts it on the query threads. The caller holds the task, so a client that leaves cancels its query.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler, Message};
use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use gamay_query::{Description, ErrorCode, Progress, QueryError, Request, Response, ResultSchema, Running};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::access::Caller;
use crate::node::Node;
use crate::query_log::{Ending, LoggedQuery};
use crate::system_tables::View;

const MOST_RUNNING_QUERIES: usize = 2048;
const MAILBOX_CAPACITY: usize = 256;
/// A stream that nobody reads for this long is dropped, as it pins a snapshot.
const LONGEST_STALL: Duration = Duration::from_secs(300);

/// The handle of a query actor.
#[derive(Clone)]
pub struct Queries {
    actor: Addr<QueryActor>,
    node: Node,
}

impl Queries {
    pub(crate) fn start(node: Node) -> Self {
        Self { actor: QueryActor { node: node.clone() }.start(), node }
    }

    /// Pinot's whole reply. `interface` labels the query in metrics and in `system.queries`.
    pub async fn json(&self, request: Request, caller: &Caller, interface: &'static str) -> Response {
        let (sender, reply) = oneshot::channel();
        let read: Reader = Box::new(|started, mut ticket| {
            Box::pin(async move {
                let response = match started {
                    Ok(mut running) => Response::read(&mut running, ticket.query.id).await,
                    Err(error) => Response::failed(error, ticket.query.id),
                };
                ticket.end(response.rows, response.error.as_ref());
                _ = sender.send(response);
            })
        });
        let reply = self.run(request, caller.clone(), interface, read, reply).await;
        reply.map_or_else(|error| Response::failed(error, 0), |(response, _)| response)
    }

    /// The result in batches, computed no faster than they are read.
    pub async fn stream(
        &self,
        request: Request,
        caller: &Caller,
        interface: &'static str,
    ) -> Result<QueryStream, QueryError> {
        let ((sender, reply), (results, batches)) = (oneshot::channel(), mpsc::channel(2));
        let read: Reader = Box::new(|started, mut ticket| {
            Box::pin(async move {
                let start = started.as_ref().map(|running| (running.schema().clone(), running.progress().clone()));
                _ = sender.send((ticket.query.id, start.map_err(QueryError::clone)));
                let mut rows = 0;
                let error = match started {
                    Ok(running) => forward(running, &results, &mut rows).await.err(),
                    Err(error) => Some(error),
                };
                ticket.end(rows, error.as_ref());
                _ = results.send(error.map_or(Ok(None), Err)).await;
            })
        });
        let ((id, start), task) = self.run(request, caller.clone(), interface, read, reply).await?;
        start.map(|(schema, progress)| QueryStream { id, schema, progress, batches: Some(batches), _task: task })
    }

    /// What a query would take and give, without running it.
    pub async fn describe(&self, request: Request, caller: &Caller) -> Result<Description, QueryError> {
        let (engine, catalog) = (self.node.engine.clone(), View::catalog(self.node.clone(), caller.clone()));
        let describe = async move { engine.describe(&catalog, request).await };
        self.node.engine.runtime().spawn(describe).await.map_err(|_| interrupted())?
    }

    async fn run<T>(
        &self,
        request: Request,
        caller: Caller,
        interface: &'static str,
        read: Reader,
        reply: oneshot::Receiver<T>,
    ) -> Result<(T, Task), QueryError> {
        let task = self.actor.send(Run { request, caller, interface, read }).await.map_err(|_| interrupted())??;
        Ok((reply.await.map_err(|_| interrupted())?, task))
    }
}

fn interrupted() -> QueryError {
    QueryError::new(ErrorCode::Internal, "the query was interrupted before its end")
}

/// `None` says that the result is whole, which a closed channel does not.
type Delivery = Result<Option<RecordBatch>, QueryError>;

async fn forward(mut running: Running, results: &mpsc::Sender<Delivery>, rows: &mut u64) -> Result<(), QueryError> {
    while let Some(batch) = running.next().await.transpose()? {
        *rows += batch.num_rows() as u64;
        results.send_timeout(Ok(Some(batch)), LONGEST_STALL).await.map_err(|_| {
            QueryError::new(
                ErrorCode::Cancelled,
                format!("the client read nothing for {} seconds", LONGEST_STALL.as_secs()),
            )
        })?;
    }
    Ok(())
}

/// Dropping it cancels the query.
pub struct QueryStream {
    id: u64,
    schema: ResultSchema,
    progress: Progress,
    batches: Option<mpsc::Receiver<Delivery>>,
    _task: Task,
}

impl QueryStream {
    /// As in `system.queries`.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn schema(&self) -> &ResultSchema {
        &self.schema
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }
}

impl Stream for QueryStream {
    type Item = Result<RecordBatch, QueryError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        let next = std::task::ready!(batches.poll_recv(context)).unwrap_or_else(|| Err(interrupted())).transpose();
        self.batches.take_if(|_| !matches!(next, Some(Ok(_))));
        Poll::Ready(next)
    }
}

struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A query's place among those that are running. One that is dropped before its end was cancelled.
struct Ticket {
    node: Node,
    query: Arc<LoggedQuery>,
}

impl Ticket {
    fn end(&mut self, rows: u64, error: Option<&QueryError>) {
        self.record(if error.is_some() { "failed" } else { "finished" }, rows, error);
    }

    fn record(&self, outcome: &'static str, rows: u64, error: Option<&QueryError>) {
        let (query, metrics) = (&self.query, &self.node.services.metrics);
        query.end.get_or_init(|| {
            let elapsed = query.started.elapsed();
            self.node.query_log.running.fetch_sub(1, Ordering::Relaxed);
            metrics.query_seconds.with_label_values(&[query.interface, outcome]).observe(elapsed.as_secs_f64());
            metrics.query_cpu_seconds.with_label_values(&[query.interface]).inc_by(query.stats().cpu.as_secs_f64());
            let end = Ending { outcome, elapsed, rows, error: error.map(QueryError::to_string) };
            self.node.query_log.report_if_slow(query, &end);
            end
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.record("cancelled", 0, None);
    }
}

type Reader = Box<dyn FnOnce(Result<Running, QueryError>, Ticket) -> BoxFuture<'static, ()> + Send>;

struct Run {
    request: Request,
    caller: Caller,
    interface: &'static str,
    read: Reader,
}

impl Message for Run {
    type Result = Result<Task, QueryError>;
}

struct QueryActor {
    node: Node,
}

impl Actor for QueryActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.set_mailbox_capacity(MAILBOX_CAPACITY);
    }
}

impl Handler<Run> for QueryActor {
    type Result = Result<Task, QueryError>;

    fn handle(&mut self, Run { request, caller, interface, read }: Run, _: &mut Context<Self>) -> Self::Result {
        let (log, catalog) = (&self.node.query_log, View::catalog(self.node.clone(), caller.clone()));
        let others = log.running.fetch_add(1, Ordering::Relaxed);
        let mut ticket = Ticket { node: self.node.clone(), query: log.begin(&request.sql, caller, interface) };
        if others >= MOST_RUNNING_QUERIES {
            let message = format!("{MOST_RUNNING_QUERIES} queries are running, which is the limit; try again");
            let error = QueryError::new(ErrorCode::Quota, message);
            ticket.end(0, Some(&error));
            return Err(error);
        }
        let query = async move {
            let started = ticket.node.engine.start(&catalog, request).await;
            if let Ok(running) = &started {
                ticket.query.progress.get_or_init(|| running.progress().clone());
            }
            read(started, ticket).await;
        };
        Ok(Task(self.node.engine.runtime().spawn(query.boxed()).abort_handle()))
    }
}
