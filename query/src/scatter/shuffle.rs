//! Has datafusion-distributed cut a plan into stages, whose tasks run on the nodes that hold the rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::DATAFUSION_VERSION;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::create_worker_client;
use datafusion_distributed::{
    ChannelResolver, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, RouteTasksEvent,
    RouteTasksEventResponse, SessionStateBuilderExt, Worker, WorkerChannel, WorkerQueryContext, WorkerResolver,
};
use itertools::Itertools;
use prost::Message;
use tonic::codegen::http::HeaderMap;
use url::Url;

use super::codec::{Codec, unknown, unreadable};
use super::proto::{Function, Functions};
use super::query::{Queries, Query};
use super::{Attempt, Nodes, Plan, ScatterExec};
use crate::planner::{Executable, Planner, spread_over_threads};

const QUERY_HEADER: &str = "gamay-query";
/// Stages carry only the names of their functions. This says which each name means.
const FUNCTIONS_HEADER: &str = "gamay-functions";
/// Half of what HTTP/2 servers take in all headers.
const MOST_HEADER_BYTES: usize = 8 << 10;

/// What decides how a node hashes rows.
pub(super) fn build() -> String {
    format!("{} {DATAFUSION_VERSION} {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

/// `None` if the draft moves too few rows to gain from stages, or has a part that must stay on this node.
pub(super) async fn stages(draft: &Plan, attempt: &Attempt, min_rows: usize) -> Result<Option<Executable>> {
    let (query, nodes) = (&attempt.query, attempt.stage_nodes());
    let estimates = ScatterExec::all_in(draft).into_iter().map(|scan| scan.estimate);
    let rows: usize = estimates.filter(|estimate| !estimate.is_reduced).map(|estimate| estimate.rows).sum();
    if nodes.len() < 2 || rows < min_rows || draft.exists(|plan| Ok(must_stay(plan)))? {
        return Ok(None);
    }
    let partitions = query.terms.threads.max(2);
    let session = query.holder.planner.session(partitions);
    let mut config = session.state.config().clone();
    config.options_mut().set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
    let builder =
        |config| SessionStateBuilder::new().with_config(config).with_runtime_env(session.state.runtime_env().clone());
    let plan = partitioned(draft.clone(), &nodes, partitions, &builder(config.clone()).build())?;
    let functions = Codec::of_query(query.clone()).functions_of(&plan, &session.task);
    let Some(headers) = functions.and_then(|functions| headers(query, functions)) else { return Ok(None) };

    let urls: Vec<_> = nodes.iter().map(|node| url_of(node)).try_collect()?;
    let here = query.holder.stages.to_local_worker_context(url_of(query.holder.nodes.name())?);
    let tasks = urls.len();
    let config = connected(config, query, headers)?
        .with_distributed_local_worker_context(here)
        .with_distributed_worker_resolver(Workers(urls.clone()))
        .with_distributed_metrics_collection(false)?
        // That would give each side of a union to some of the tasks, away from its rows.
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent<'_>| {
            event.plan.is::<ScatterExec>().then(|| Ok(DesiredTaskCountEventResponse::desired(tasks)))
        })
        .with_distributed_route_tasks_handler(move |event: RouteTasksEvent<'_>| {
            (event.task_count == tasks).then(|| Ok(RouteTasksEventResponse::new(urls.clone())))
        });
    let state = builder(config).with_query_planner(Arc::new(Ready(plan))).with_distributed_planner().build();
    let plan = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
    Ok(Some(Executable { plan, task: state.task_ctx() }))
}

/// The value of a scalar subquery reaches only the operators of its own process. A window would arrive without its
/// `FILTER` and `IGNORE NULLS`, which DataFusion does not write.
fn must_stay(operator: &Plan) -> bool {
    operator.is::<ScalarSubqueryExec>() || operator.is::<WindowAggExec>() || operator.is::<BoundedWindowAggExec>()
}

/// Finishes the draft, with task N of each stage reading the groups of node N.
///
/// An operator on a scan of one partition would take the rows of its own task for all rows. So scans claim several
/// while DataFusion adds its exchanges, which is where stages are cut.
fn partitioned(draft: Plan, nodes: &[String], partitions: usize, state: &SessionState) -> Result<Plan> {
    let claimed = map_scans(draft, |mut scan| {
        for part in &mut scan.parts {
            part.task = nodes.iter().position(|node| *node == part.node).unwrap_or_default() as u32;
        }
        let schema = scan.schema();
        Ok(Arc::new(scan.with_output(schema, partitions)))
    })?;
    map_scans(spread_over_threads(claimed, state)?, |scan| {
        let schema = scan.schema();
        let scan = Arc::new(scan.with_output(schema, 1));
        let dealt = RepartitionExec::try_new(scan, Partitioning::RoundRobinBatch(partitions))?;
        // A repartition at the very top of a stage would be removed.
        Ok(Arc::new(CooperativeExec::new(Arc::new(dealt))))
    })
}

fn map_scans(plan: Plan, map: impl Fn(ScatterExec) -> Result<Plan>) -> Result<Plan> {
    let mapped = plan.transform_up(|plan| match plan.downcast_ref::<ScatterExec>() {
        Some(scan) => map(scan.clone()).map(Transformed::yes),
        None => Ok(Transformed::no(plan)),
    });
    mapped.data()
}

/// `None` if one name would have to mean two functions.
fn headers(query: &Query, functions: Vec<Function>) -> Option<HeaderMap> {
    let functions = functions.into_iter().unique().collect_vec();
    functions.iter().map(|function| (&function.name, function.is_aggregate)).all_unique().then_some(())?;
    let functions =
        Some(hex::encode(Functions { functions }.encode_to_vec())).filter(|it| it.len() < MOST_HEADER_BYTES)?;
    let mut headers = HeaderMap::new();
    headers.insert(QUERY_HEADER, query.id.parse().ok()?);
    headers.insert(FUNCTIONS_HEADER, functions.parse().ok()?);
    Some(headers)
}

pub(super) fn query_of(headers: &HeaderMap, queries: &Queries) -> Option<Arc<Query>> {
    queries.get(headers.get(QUERY_HEADER)?.to_str().ok()?)
}

/// Lets the query's stages on this node reach those on the others.
fn connected(config: SessionConfig, query: &Arc<Query>, headers: HeaderMap) -> Result<SessionConfig> {
    config
        .with_distributed_user_codec(Codec::of_query(query.clone()))
        .with_distributed_channel_resolver(Channels(query.holder.nodes.clone()))
        .with_distributed_passthrough_headers(headers)
}

/// Runs the stages of the queries that have pinned snapshots on this node.
pub(super) fn worker(queries: Queries, planner: &Planner) -> Worker {
    let worker = Worker::from_session_builder(move |task| std::future::ready(task_session(task, &queries)));
    worker.with_runtime_env(planner.session(1).state.runtime_env().clone())
}

fn task_session(
    WorkerQueryContext { mut builder, headers }: WorkerQueryContext,
    queries: &Queries,
) -> Result<SessionState> {
    let query = query_of(&headers, queries).ok_or_else(|| exec_datafusion_err!("the query's snapshot is gone"))?;
    let functions = headers.get(FUNCTIONS_HEADER).map(hex::decode).transpose().map_err(external)?;
    let Functions { functions } = Functions::decode(&functions.unwrap_or_default()[..]).map_err(unreadable)?;
    let ours = headers.iter().filter(|(name, _)| *name == QUERY_HEADER || *name == FUNCTIONS_HEADER);
    let ours = ours.map(|(name, value)| (name.clone(), value.clone())).collect();

    let session = &query.holder.planner.session(query.terms.threads).state;
    let mut config = builder.config().take().unwrap_or_default();
    config.options_mut().execution = session.config_options().execution.clone();
    let mut state = SessionStateBuilder::new()
        .with_config(connected(config, &query, ours)?)
        .with_runtime_env(session.runtime_env().clone())
        .build();
    let (mut scalars, mut aggregates) = (Vec::new(), Vec::new());
    for function in &functions {
        match function.is_aggregate {
            true => aggregates.push(function.aggregate().ok_or_else(|| unknown(&function.name))?),
            false => scalars.push(function.scalar(query.terms.deadline).ok_or_else(|| unknown(&function.name))?),
        }
    }
    // Ours have no aliases, and come last, as an alias of one of DataFusion's may be the name of one of ours.
    for function in scalars.into_iter().sorted_by_key(|function| function.aliases().is_empty()) {
        state.register_udf(function)?;
    }
    for function in aggregates.into_iter().sorted_by_key(|function| function.aliases().is_empty()) {
        state.register_udaf(function)?;
    }
    Ok(state)
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// datafusion-distributed knows workers by URLs, which here only wrap names.
fn url_of(node: &str) -> Result<Url> {
    Url::parse_with_params("gamay:node", [("name", node)]).map_err(external)
}

struct Channels(Arc<dyn Nodes>);

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (_, node) = url.query_pairs().next().unwrap_or_default();
        self.0.channel(&node).map(create_worker_client).map_err(DataFusionError::Execution)
    }
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// Hands a plan that is already physical to datafusion-distributed, which takes plans only from a planner.
#[derive(Debug)]
struct Ready(Plan);

#[async_trait]
impl QueryPlanner for Ready {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(self.0.clone())
    }
}
