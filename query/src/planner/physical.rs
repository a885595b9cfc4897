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
use super::{Analyzed, analysis, correlation, short_path};
use crate::deadline::{Deadline, with_yielding_joins};
use crate::scan::FuseIntoScans;

/// Below this, handing batches between threads costs more than it gains.
const PARALLEL_ROWS: usize = 50_000;

pub(crate) struct Planner {
    resources: Arc<RuntimeEnv>,
    memory_bytes: usize,
    analyzer: Analyzer,
    optimizer: Optimizer,
    /// One for each number of threads, from 1. A plan for several nodes needs that for 2.
    sessions: Vec<OnceLock<Session>>,
}

pub(crate) struct Session {
    /// Makes a first physical plan, which pins the snapshots and so shows how large the query is.
    pub state: SessionState,
    /// Has DataFusion's physical rules, which spread that plan over threads.
    finishing: SessionState,
    pub task: Arc<TaskContext>,
}

/// A first physical plan, in which operators sit directly on their scans.
pub(crate) struct Draft {
    pub plan: Arc<dyn ExecutionPlan>,
    /// It took the short path, and needs none of DataFusion's rules.
    pub is_final: bool,
}

pub(crate) struct Executable {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
}

impl Executable {
    pub fn execute(&self) -> Result<SendableRecordBatchStream> {
        execute_stream(self.plan.clone(), self.task.clone())
    }
}

impl Planner {
    pub fn new(resources: Arc<RuntimeEnv>, threads: usize, memory_bytes: usize) -> Self {
        let sessions = (0..threads.max(2)).map(|_| OnceLock::new()).collect();
        Self { resources, memory_bytes, analyzer: Analyzer::new(), optimizer: Optimizer::new(), sessions }
    }

    pub async fn draft(
        &self,
        Analyzed { plan, folder }: Analyzed,
        threads: usize,
        deadline: Deadline,
    ) -> Result<Draft> {
        let (state, is_final) = (&self.session(threads).state, short_path::applies(&plan));
        let plan = if is_final {
            short_path::lower(&short_path::optimize(plan, folder)?, state).await?
        } else {
            let explain = if correlation::is_in(&plan)? { correlation::explain_failure } else { |error| error };
            let plan = analysis::check_casts(self.analyzer.execute_and_check(plan, &SETTINGS, |_, _| {})?)?;
            let plan = self.optimizer.optimize(plan, &folder.optimizer_context(), |_, _| {}).map_err(explain)?;
            let planner = DefaultPhysicalPlanner::default();
            planner.create_physical_plan(&deadline.checked_in_joins(plan)?, state).await.map_err(explain)?
        };
        Ok(Draft { plan, is_final })
    }

    pub fn finish(&self, Draft { mut plan, is_final }: Draft, threads: usize) -> Result<Executable> {
        if !is_final {
            let finishing = &self.session(if expected_rows(&plan)? < PARALLEL_ROWS { 1 } else { threads }).finishing;
            plan = spread_over_threads(plan, finishing)?;
        }
        Ok(Executable { plan, task: self.session(threads).task.clone() })
    }

    pub fn session(&self, threads: usize) -> &Session {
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

/// Applies the physical rules of `state`.
pub(crate) fn spread_over_threads(
    plan: Arc<dyn ExecutionPlan>,
    state: &SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    with_yielding_joins(DefaultPhysicalPlanner::default().optimize_physical_plan(plan, state, |_, _| {})?)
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
