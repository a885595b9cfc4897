//! A query under way: a stream of batches with a deadline, and its statistics.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{FutureExt, Stream, StreamExt};
use serde::{Serialize, Serializer};
use tokio::time::Sleep;

use crate::cpu::CpuMeter;
use crate::deadline::Deadline;
use crate::scan::ScanStats;
use crate::{ErrorCode, QueryError, ResultSchema};

/// What a query has cost so far. It serializes to the fields of Pinot's reply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct QueryStats {
    #[serde(rename = "tablesQueried")]
    pub tables: Vec<String>,
    #[serde(rename = "timeUsedMs", serialize_with = "as_millis")]
    pub elapsed: Duration,
    /// Summed over every thread that worked on the query, from parsing on.
    #[serde(rename = "realtimeThreadCpuTimeNs", serialize_with = "as_nanos")]
    pub cpu: Duration,
    /// Goes on counting while the query runs.
    #[serde(flatten)]
    pub scan: Arc<ScanStats>,
}

fn as_millis<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_millis() as u64)
}

fn as_nanos<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_nanos() as u64)
}

/// Reads a query's statistics from any thread.
#[derive(Clone, Debug)]
pub struct Progress {
    pub(crate) started: Instant,
    pub(crate) tables: Vec<String>,
    pub(crate) cpu: CpuMeter,
    pub(crate) scan: Arc<ScanStats>,
}

impl Progress {
    pub fn stats(&self) -> QueryStats {
        let (elapsed, cpu) = (self.started.elapsed(), self.cpu.total());
        QueryStats { tables: self.tables.clone(), elapsed, cpu, scan: self.scan.clone() }
    }
}

/// A query's result, computed as it is polled. It ends at its first error. Dropping it cancels the work.
pub struct Running {
    schema: ResultSchema,
    progress: Progress,
    deadline: Deadline,
    /// `None` once the query has ended.
    work: Option<Work>,
}

struct Work {
    batches: SendableRecordBatchStream,
    /// Set only when the query first has to wait, which a small one never does.
    alarm: Option<Pin<Box<Sleep>>>,
    _load: Load,
}

/// The engine counts the clones of this to know how many queries are at work.
pub(crate) type Load = Arc<()>;

/// The query threads. Work gets all of them while it is alone, and else one.
pub(crate) struct Threads {
    count: usize,
    load: Load,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self { count, load: Load::default() }
    }

    /// The threads for new work, which counts for as long as it keeps the load.
    pub fn share(&self, most: Option<NonZeroUsize>) -> (Load, usize) {
        let load = self.load.clone();
        // One reference is the engine's, and one this work's.
        let spare = if Arc::strong_count(&load) > 2 { 1 } else { self.count };
        (load, most.map_or(spare, |most| spare.min(most.get())))
    }
}

impl Running {
    pub(crate) fn new(
        schema: ResultSchema,
        batches: SendableRecordBatchStream,
        progress: Progress,
        deadline: Deadline,
        load: Load,
    ) -> Self {
        Self { schema, progress, deadline, work: Some(Work { batches, alarm: None, _load: load }) }
    }

    pub fn schema(&self) -> &ResultSchema {
        &self.schema
    }

    pub fn stats(&self) -> QueryStats {
        self.progress.stats()
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(crate) fn cpu(&self) -> &CpuMeter {
        &self.progress.cpu
    }
}

impl Stream for Running {
    type Item = Result<RecordBatch, QueryError>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { schema, progress, deadline, work: slot } = self.get_mut();
        progress.cpu.measure(|| {
            let Some(work) = slot else { return Poll::Ready(None) };
            let polled = catch_unwind(AssertUnwindSafe(|| work.poll(schema, *deadline, context)));
            let next = ready!(polled.unwrap_or_else(|panic| Poll::Ready(Err(QueryError::panicked(panic))))).transpose();
            if !matches!(next, Some(Ok(_))) {
                *slot = None;
            }
            Poll::Ready(next)
        })
    }
}

impl Work {
    fn poll(
        &mut self,
        schema: &ResultSchema,
        deadline: Deadline,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<RecordBatch>, QueryError>> {
        deadline.check()?;
        if let Poll::Ready(next) = self.batches.poll_next_unpin(context) {
            let batch = next.map(|batch| schema.conform(batch?)).transpose();
            return Poll::Ready(batch.map_err(|error| QueryError::from_datafusion(&error, ErrorCode::Execution)));
        }
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep(deadline.remaining())));
        alarm.poll_unpin(context).map(|()| Err(deadline.error()))
    }
}
