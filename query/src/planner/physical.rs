//! Turns an analyzed plan into one that runs, on sessions that are built once.

use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;

use super::context::SETTINGS;
use super::{Analyzed, short_path};

pub(crate) struct Planner {
    resources: Arc<RuntimeEnv>,
    memory_bytes: usize,
    analyzer: Analyzer,
    optimizer: Optimizer,
    /// One for each number of threads, from 1.
    sessions: Vec<OnceLock<Session>>,
}

struct Session {
    state: SessionState,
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

    pub async fn lower(&self, Analyzed { plan, folder }: Analyzed, threads: usize) -> Result<Executable> {
        let Session { state, task } = self.session(threads);
        let plan = if short_path::applies(&plan) {
            short_path::lower(&short_path::optimize(plan, folder)?, state).await?
        } else {
            let plan = self.analyzer.execute_and_check(plan, &SETTINGS, |_, _| {})?;
            let plan = self.optimizer.optimize(plan, &folder.optimizer_context(), |_, _| {})?;
            with_yielding_joins(DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await?)?
        };
        Ok(Executable { plan, task: task.clone() })
    }

    fn session(&self, threads: usize) -> &Session {
        self.sessions[threads - 1].get_or_init(|| {
            let mut config = SessionConfig::from((**SETTINGS).clone()).with_target_partitions(threads);
            // Every sort sets this aside to merge its spills, so it has to be small beside the pool.
            let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserve = (*reserve).min(self.memory_bytes / (8 * self.sessions.len()));
            let state = SessionStateBuilder::new().with_config(config).with_runtime_env(self.resources.clone()).build();
            Session { task: state.task_ctx(), state }
        })
    }
}

/// DataFusion yields by the batches that it reads, but a join can make any number of batches out of one.
fn with_yielding_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrapped = plan.transform_up(|node| match node.name().ends_with("JoinExec") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    });
    Ok(wrapped?.data)
}
