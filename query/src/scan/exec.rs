//! The scan as an operator. It starts on the caller's thread, and calls in helpers only if it turns out to take a
//! while, so a small query pays for no hand-off.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use futures::{Stream, StreamExt};
use gamay_segment::{Segment, SegmentBatches};
use parking_lot::Mutex;

use super::aggregate::{Aggregation, Aggregator};
use super::reader::Selection;
use super::top::{Leaders, TopN};
use super::{add, from_segment, rows_passing};

/// Waking another thread costs about a tenth of this.
const ALONE_FOR: Duration = Duration::from_micros(400);
/// Between yields, at which other queries, timeouts and cancellation get their turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) enum Output {
    /// `columns` are places in the table's schema.
    Rows {
        columns: Vec<usize>,
        limit: Option<usize>,
        top: Option<TopN>,
    },
    States(Arc<Aggregation>),
}

#[derive(Clone)]
pub(super) struct ScanExec {
    pub selection: Arc<Selection>,
    pub output: Output,
    pub threads: usize,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub fn new(selection: Arc<Selection>, schema: SchemaRef, output: Output, threads: usize) -> Self {
        let (equivalences, one) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(1));
        let properties = PlanProperties::new(equivalences, one, EmissionType::Incremental, Boundedness::Bounded);
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self { selection, output, threads, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// The segments to read, last first.
    fn queue(&self) -> Result<Vec<usize>> {
        let mut places = self.selection.prune()?;
        let Output::Rows { top: Some(top), .. } = &self.output else {
            places.reverse();
            return Ok(places);
        };
        let best =
            |&place: &usize| Ok((top.best_possible(&*self.selection.segment(place).column(top.column)?, None), place));
        let mut ranked = places.iter().map(best).collect::<Result<Vec<_>, _>>().map_err(from_segment)?;
        ranked.sort_unstable();
        Ok(ranked.into_iter().map(|(_, place)| place).collect())
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}, ", self.name(), self.selection)?;
        match &self.output {
            Output::States(aggregation) => write!(f, "{aggregation}"),
            Output::Rows { limit, top, .. } => {
                let names: Vec<_> = self.schema().fields().iter().map(|field| field.name().clone()).collect();
                write!(f, "columns=[{}]", names.join(", "))?;
                limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))?;
                let name = |top: &TopN| &self.selection.table.columns[top.column].name;
                top.map_or(Ok(()), |top| write!(f, ", top={} by {} {}", top.count, name(&top), top.options))
            }
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "SegmentScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// Enough to put the smaller side of a join first.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(rows_passing(self.selection.most_rows(), self.selection.conditions.len()));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let job = Arc::new(Job { scan: self.clone(), queue: Mutex::new(self.queue()?), context });
        let is_limited = matches!(self.output, Output::Rows { limit: Some(_), .. });
        let driver = Driver {
            worker: Some(Worker::new(job)?),
            helpers_wanted: if is_limited { 0 } else { self.threads - 1 },
            helpers: None,
            worked: Duration::ZERO,
            since_yield: Duration::ZERO,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), driver)))
    }
}

/// One run of a scan, shared by its workers.
struct Job {
    scan: ScanExec,
    queue: Mutex<Vec<usize>>,
    context: Arc<TaskContext>,
}

enum Step {
    Batch(RecordBatch),
    Busy,
    Done,
}

/// Takes segments from the job's queue until it is empty, a small step at a time.
struct Worker {
    job: Arc<Job>,
    current: Option<(Arc<Segment>, SegmentBatches)>,
    /// The stored columns that it reads.
    columns: Vec<usize>,
    rows_left: usize,
    leaders: Option<Leaders>,
    aggregator: Option<Aggregator>,
}

impl Worker {
    fn new(job: Arc<Job>) -> Result<Self> {
        let (scan, selection) = (&job.scan, &job.scan.selection);
        let (columns, limit, leaders, aggregator) = match &scan.output {
            Output::Rows { columns, limit, top } => {
                (selection.stored(columns.iter().copied()), *limit, top.map(Leaders::new), None)
            }
            Output::States(aggregation) => {
                let memory = MemoryConsumer::new(scan.name()).register(job.context.memory_pool());
                let aggregator = Aggregator::new(aggregation.clone(), selection.clone(), scan.schema(), memory)?;
                (selection.stored(aggregation.columns()), None, None, Some(aggregator))
            }
        };
        Ok(Self { job, current: None, columns, rows_left: limit.unwrap_or(usize::MAX), leaders, aggregator })
    }

    fn step(&mut self) -> Result<Step> {
        let ScanExec { selection, output, .. } = &self.job.scan;
        let Some((segment, batches)) = self.current.as_mut().filter(|_| self.rows_left > 0) else {
            return self.next_segment();
        };
        let Some(mut rows) = batches.next(segment, &self.columns).map_err(from_segment)? else {
            self.current = None;
            return Ok(Step::Busy);
        };
        rows.truncate(self.rows_left);
        self.rows_left -= rows.len();
        add(&selection.stats.num_docs_scanned, rows.len());
        let mut batch = None;
        if let Output::Rows { columns, .. } = output {
            batch = Some(selection.read(segment, columns, &self.job.scan.schema(), &rows)?);
        } else if let Some(aggregator) = &mut self.aggregator {
            if !aggregator.update(segment, &rows)? {
                self.current = None;
            }
            batch = aggregator.overflow()?;
        }
        Ok(batch.map_or(Step::Busy, Step::Batch))
    }

    fn next_segment(&mut self) -> Result<Step> {
        let selection = &self.job.scan.selection;
        let Some(place) = self.job.queue.lock().pop() else {
            let states = self.aggregator.take().map(|mut aggregator| aggregator.emit()).transpose()?;
            return Ok(states.flatten().map_or(Step::Done, Step::Batch));
        };
        let segment = selection.segment(place);
        let ranked =
            self.leaders.as_mut().map(|leaders| segment.column(leaders.top.column).map(|column| (leaders, column)));
        let ranked = ranked.transpose().map_err(from_segment)?;
        let is_outranked =
            ranked.as_ref().is_some_and(|(leaders, column)| !leaders.admits(leaders.top.best_possible(column, None)));
        if is_outranked || self.rows_left == 0 {
            add(&selection.stats.num_segments_pruned_by_server, 1);
            add(&selection.stats.num_segments_pruned_by_limit, 1);
            return Ok(Step::Busy);
        }
        let mut rows = match &mut self.aggregator {
            Some(aggregator) => aggregator.rows_to_scan(place)?,
            None => selection.rows(place)?,
        };
        if let Some((leaders, column)) = ranked {
            rows = leaders.contenders(&column, &rows);
        }
        if self.aggregator.as_mut().map_or(Ok(true), |aggregator| aggregator.start_segment(segment, &rows))? {
            self.current = Some((segment.clone(), SegmentBatches::new(rows)));
        }
        let states = self.aggregator.as_mut().map(Aggregator::overflow).transpose()?;
        Ok(states.flatten().map_or(Step::Busy, Step::Batch))
    }
}

/// Runs one worker between polls, and passes on what its helpers send.
struct Driver {
    worker: Option<Worker>,
    helpers_wanted: usize,
    helpers: Option<SendableRecordBatchStream>,
    worked: Duration,
    since_yield: Duration,
    metrics: BaselineMetrics,
}

impl Driver {
    fn call_helpers(job: &Arc<Job>, count: usize, metrics: &BaselineMetrics) -> SendableRecordBatchStream {
        let mut helpers = RecordBatchReceiverStream::builder(job.scan.schema(), 2 * count);
        for _ in 0..count {
            let (job, sender, metrics) = (job.clone(), helpers.tx(), metrics.intermediate());
            helpers.spawn(async move {
                let (worker, zero) = (Some(Worker::new(job)?), Duration::ZERO);
                let mut driver =
                    Self { worker, helpers_wanted: 0, helpers: None, worked: zero, since_yield: zero, metrics };
                while let Some(batch) = driver.next().await
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            });
        }
        helpers.build()
    }

    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        match self.helpers.as_mut().map(|helpers| helpers.poll_next_unpin(context)) {
            Some(Poll::Ready(Some(batch))) => return Poll::Ready(Some(batch)),
            Some(Poll::Ready(None)) => self.helpers = None,
            _ => {}
        }
        while let Some(worker) = &mut self.worker {
            if self.worked > ALONE_FOR && self.helpers_wanted > 0 {
                let count = std::mem::take(&mut self.helpers_wanted).min(worker.job.queue.lock().len());
                if count > 0 {
                    self.helpers = Some(Self::call_helpers(&worker.job, count, &self.metrics));
                    // A new task waits for this thread until it yields.
                    self.since_yield = TIME_SLICE;
                }
            }
            if self.since_yield >= TIME_SLICE {
                self.since_yield = Duration::ZERO;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let started = Instant::now();
            let step = worker.step();
            let elapsed = started.elapsed();
            self.metrics.elapsed_compute().add_duration(elapsed);
            // What the consumer does with a batch is not timed here, so each counts as a fair share of a slice.
            let consumer = if matches!(step, Ok(Step::Batch(_))) { TIME_SLICE / 16 } else { Duration::ZERO };
            (self.worked, self.since_yield) = (self.worked + elapsed, self.since_yield + elapsed + consumer);
            match step {
                Ok(Step::Busy) => {}
                Ok(Step::Done) => self.worker = None,
                Ok(Step::Batch(batch)) => return Poll::Ready(Some(Ok(batch))),
                Err(error) => {
                    (self.worker, self.helpers) = (None, None);
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        if self.helpers.is_some() { Poll::Pending } else { Poll::Ready(None) }
    }
}

impl Stream for Driver {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let poll = self.poll_batch(context);
        self.metrics.record_poll(poll)
    }
}
