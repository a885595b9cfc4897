//! Runs a scattered query, and runs it again while a key group is missing and no row has been given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::fragment::push_into_scans;
use super::proto::Explanation;
use super::{Attempt, Holder, Terms, shuffle};
use crate::dialect::parse::Explain;
use crate::planner::{Analyzed, Draft, Executable};
use crate::scan::SnapshotTable;
use crate::{ErrorCode, QueryError, explain};

/// About what a failover takes.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A query that reads a table which is not whole on this node.
pub(crate) struct Scattered {
    pub holder: Arc<Holder>,
    pub plan: Analyzed,
    pub tables: Vec<Arc<SnapshotTable>>,
    pub explain: Option<Explain>,
    pub min_rows_to_shuffle: usize,
    pub terms: Terms,
}

impl Scattered {
    pub fn run(self, schema: SchemaRef) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(schema, self.until_first_row().try_flatten_stream()))
    }

    async fn until_first_row(self) -> Result<Batches> {
        let explanation = if self.explain == Some(Explain::Analyze) { Explanation::Metrics } else { Explanation::None };
        let (mut failures, mut first_failure, mut pause) = (Vec::new(), None, Duration::ZERO);
        loop {
            let attempt =
                Arc::new(Attempt::new(self.holder.clone(), self.terms.clone(), explanation, failures.clone()));
            let error = match self.start(&attempt).await {
                Ok(batches) => return Ok(batches),
                Err(error) => QueryError::from_datafusion(&error, ErrorCode::Execution),
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            // Giving up early keeps the cause, which a timeout would hide.
            let has_time = waited < PATIENCE && self.terms.deadline.remaining() > 2 * pause;
            if error.code != ErrorCode::Unavailable || !has_time {
                return Err(error.into());
            }
            failures.extend(attempt.query.failure.lock().clone());
            tokio::time::sleep(pause).await;
            pause = (2 * pause + Duration::from_millis(5)).min(LONGEST_PAUSE);
            self.terms.stats.take();
        }
    }

    async fn start(&self, attempt: &Arc<Attempt>) -> Result<Batches> {
        self.tables.iter().for_each(|table| table.start_over(attempt.clone()));
        let planning = |error| QueryError::from_datafusion(&error, ErrorCode::Planning);
        let (executable, is_shuffled) = self.lower(attempt).await.map_err(planning)?;
        let batches = explain::run(self.explain, executable).map_err(planning)?;
        // The stream keeps the attempt, and so its snapshots.
        let mut batches = stream::try_unfold((batches, attempt.clone()), move |(mut batches, attempt)| async move {
            let next = batches.try_next().await;
            if is_shuffled && !matches!(next, Ok(Some(_))) {
                attempt.settle().await?;
            }
            Ok(next?.map(|batch| (batch, (batches, attempt))))
        })
        .try_filter(|batch: &RecordBatch| std::future::ready(batch.num_rows() > 0))
        .boxed();
        let first: Result<_> = batches.try_next().await;
        Ok(first?.map_or(stream::empty().boxed(), |first| stream::iter([Ok(first)]).chain(batches).boxed()))
    }

    /// Also says whether the plan has stages.
    async fn lower(&self, attempt: &Attempt) -> Result<(Executable, bool)> {
        let (planner, Terms { threads, deadline, .. }) = (&self.holder.planner, &self.terms);
        // A draft for one thread has no operator that could be spread.
        let Draft { plan, is_final } = planner.draft(self.plan.clone(), (*threads).max(2), *deadline).await?;
        let plan = attempt.pin_scans(push_into_scans(plan)?, !is_final).await?;
        if !is_final && let Some(stages) = shuffle::stages(&plan, attempt, self.min_rows_to_shuffle).await? {
            return Ok((stages, true));
        }
        Ok((planner.finish(Draft { plan, is_final }, *threads)?, false))
    }
}
