//! Turns an analyzed plan into one that runs, on sessions that are built once.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use super::context::SETTINGS;
use super::{Analyzed, correlation, short_path};
use crate::deadline::{Deadline, with_yielding_joins};
use crate::scan::FuseIntoScans;

/// Below this, handing batches between threads costs more than it gains.
const PARALLEL_ROWS: usize = 50_000;

pub(crate) struct Planner {
    resources: Arc<RuntimeEnv>,
    memory_bytes: usize,
    analyzer: Analyzer,
    optimizer: Optimizer,
    /// One for each number of threads, from 1.
    sessions: Vec<OnceLock<Session>>,
}

struct Session {
    /// Makes a first physical plan, which pins the snapshots and so shows how large the query is.
    state: SessionState,
    /// Has DataFusion's physical rules, which spread that plan over threads.
    finishing: SessionState,
    task: Arc<TaskContext>,
}

pub(crate) struct Executable {
    pub plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
}

impl Executable {
    pub fn execute(&self) -> Result<SendableRecordBatchStream> {
        execute_stream(self.plan.clone(), self.task.clone())
    }
}

impl Planner {
    pub fn new(resources: Arc<RuntimeEnv>, threads: usize, memory_bytes: usize) -> Self {
        let sessions = (0..threads).map(|_| OnceLock::new()).collect();
        Self { resources, memory_bytes, analyzer: Analyzer::new(), optimizer: Optimizer::new(), sessions }
    }

    pub async fn lower(
        &self,
        Analyzed { plan, folder }: Analyzed,
        threads: usize,
        deadline: Deadline,
    ) -> Result<Executable> {
        let Session { state, task, .. } = self.session(threads);
        let plan = if short_path::applies(&plan) {
            short_path::lower(&short_path::optimize(plan, folder)?, state).await?
        } else {
            let explain = if correlation::is_in(&plan)? { correlation::explain_failure } else { |error| error };
            let plan = self.analyzer.execute_and_check(plan, &SETTINGS, |_, _| {})?;
            let plan = self.optimizer.optimize(plan, &folder.optimizer_context(), |_, _| {}).map_err(explain)?;
            let planner = DefaultPhysicalPlanner::default();
            let plan = planner.create_physical_plan(&deadline.checked_in_joins(plan)?, state).await.map_err(explain)?;
            let finishing = &self.session(if expected_rows(&plan)? < PARALLEL_ROWS { 1 } else { threads }).finishing;
            with_yielding_joins(planner.optimize_physical_plan(plan, finishing, |_, _| {})?)?
        };
        Ok(Executable { plan, task: task.clone() })
    }

    fn session(&self, threads: usize) -> &Session {
        self.sessions[threads - 1].get_or_init(|| {
            let mut config = SessionConfig::from((**SETTINGS).clone()).with_target_partitions(threads);
            // Every sort sets this aside to merge its spills, so it has to be small beside the pool.
            let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserve = (*reserve).min(self.memory_bytes / (8 * self.sessions.len()));
            let builder =
                || SessionStateBuilder::new().with_config(config.clone()).with_runtime_env(self.resources.clone());
            let state = builder().with_physical_optimizer_rules(vec![Arc::new(FuseIntoScans)]).build();
            Session { task: state.task_ctx(), state, finishing: builder().build() }
        })
    }
}

/// The rows that the plan's scans expect to give.
fn expected_rows(plan: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    if plan.children().is_empty() {
        return Ok(plan
            .statistics_from_inputs(&[], &StatisticsArgs::new())?
            .num_rows
            .get_value()
            .copied()
            .unwrap_or(0));
    }
    plan.children().into_iter().map(expected_rows).sum()
}
