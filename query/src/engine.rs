//! Starts queries, within the limits of threads, memory, time and rate.

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use futures::FutureExt;
use tokio::runtime::{Handle, Runtime};
use tonic::service::{Interceptor, Routes};

use crate::cpu::CpuMeter;
use crate::deadline::Deadline;
use crate::options::Options;
use crate::planner::{Planned, Planner};
use crate::quota::Quotas;
use crate::running::Threads;
use crate::scan::TableData;
use crate::scatter::{Holder, KeyGroup, Nodes, Scattered, Terms};
use crate::{ErrorCode, Meanings, Progress, QueryError, ResultSchema, Running, explain};

/// For a query that neither `timeoutMs` nor any of its tables gives a timeout.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Holds the deepest plan that the limits on SQL allow.
const STACK_BYTES: usize = 256 << 20;

/// The tables that queries can name.
pub trait Catalog: Send + Sync {
    /// Ignores case, and accepts the suffixes `_REALTIME` and `_OFFLINE`. System tables are named like `system.rejects`.
    fn table(&self, name: &str) -> Result<Option<Arc<dyn TableData>>, QueryError>;

    /// Only asked for to suggest a name.
    fn table_names(&self) -> Vec<String>;
}

/// What all queries share.
#[derive(Clone, Debug)]
pub struct Limits {
    pub threads: usize,
    pub memory_bytes: usize,
    /// Where sorts and aggregations go when they outgrow the memory. It is created if missing.
    pub spill_dir: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub sql: String,
    /// Like `timeoutMs=100;skipUpsert=true`. Options in the SQL beat these.
    pub options: String,
    /// The option `useMultistageEngine=true` beats this.
    pub meanings: Meanings,
    /// One value for each `?`.
    pub parameters: Vec<ScalarValue>,
}

/// What a query would take and give.
#[derive(Clone, Debug)]
pub struct Description {
    pub result: ResultSchema,
    /// One field for each `?`. It is text where the SQL implies no type.
    pub parameters: SchemaRef,
}

pub struct Engine {
    /// `None` only while the engine is dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    planner: Arc<Planner>,
    memory: Arc<dyn MemoryPool>,
    threads: Arc<Threads>,
    holder: Arc<Holder>,
    quotas: Quotas,
}

impl Engine {
    pub fn new(limits: Limits, nodes: Arc<dyn Nodes>) -> io::Result<Self> {
        CpuMeter::follow_spawned_tasks();
        std::fs::create_dir_all(&limits.spill_dir)?;
        let resources = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(limits.memory_bytes)))
            .with_temp_file_path(limits.spill_dir)
            .build_arc()?;
        let threads = limits.threads.max(1);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()?;
        let memory = resources.memory_pool.clone();
        let (handle, planner) =
            (runtime.handle().clone(), Arc::new(Planner::new(resources, threads, limits.memory_bytes)));
        let threads = Arc::new(Threads::new(threads));
        let holder = Arc::new(Holder::new(nodes, planner.clone(), threads.clone(), handle.clone()));
        Ok(Self { runtime: Some(runtime), handle, planner, memory, threads, holder, quotas: Quotas::default() })
    }

    /// The services by which other nodes query the groups of this one. Only `guard` checks who calls.
    pub fn add_services(&self, routes: Routes, guard: impl Interceptor + Clone + Send + Sync + 'static) -> Routes {
        self.holder.add_services(routes, guard)
    }

    /// What running queries hold of [`Limits::memory_bytes`].
    pub fn reserved_bytes(&self) -> usize {
        self.memory.reserved()
    }

    /// The query threads. Poll [`Engine::start`], [`Engine::describe`] and [`Running`] in a task spawned here.
    pub fn runtime(&self) -> Handle {
        self.handle.clone()
    }

    /// Plans a query and pins the snapshots that it reads.
    pub async fn start(&self, catalog: &Arc<dyn Catalog>, request: Request) -> Result<Running, QueryError> {
        let (started, cpu) = (Instant::now(), CpuMeter::default());
        let start = async {
            let Planned { plan, schema, explain, options, tables, scattered, scan_stats, .. } =
                self.planner.plan(catalog.as_ref(), &request, Some(&request.parameters))?;
            tables.iter().try_for_each(|table| self.quotas.admit(table, started))?;
            let table_timeout = tables.iter().filter_map(|table| table.query_timeout).min();
            let deadline = Deadline { started, timeout: options.timeout.or(table_timeout).unwrap_or(DEFAULT_TIMEOUT) };
            let (load, threads) = self.threads.share(options.max_threads);

            let batches = if scattered.is_empty() {
                let draft = self.planner.draft(plan, threads, deadline).await;
                let batches = draft.and_then(|draft| explain::run(explain, self.planner.finish(draft, threads)?));
                batches.map_err(|error| QueryError::from_datafusion(&error, ErrorCode::Planning))?
            } else {
                let Options { max_threads, min_rows_to_shuffle, .. } = options;
                let terms = Terms { deadline, threads, max_threads, stats: scan_stats.clone(), cpu: cpu.clone() };
                let holder = self.holder.clone();
                Scattered { holder, plan, tables: scattered, explain, min_rows_to_shuffle, terms }
                    .run(schema.arrow.clone())
            };
            let tables = tables.iter().map(|table| table.name.clone()).collect();
            let progress = Progress { started, tables, cpu: cpu.clone(), scan: scan_stats };
            Ok(Running::new(schema, batches, progress, deadline, load))
        };
        cpu.measure_future(Box::pin(without_panics(start))).await
    }

    /// The time boundary of the hybrid table whose OFFLINE side has these groups, if they have rows.
    pub async fn time_boundary_ms(&self, offline: Vec<KeyGroup>) -> Result<Option<i64>, QueryError> {
        let deadline = Deadline { started: Instant::now(), timeout: DEFAULT_TIMEOUT };
        let terms = Terms { deadline, threads: 1, max_threads: None, stats: Arc::default(), cpu: CpuMeter::default() };
        let boundary = self.holder.clone().time_boundary_ms(offline, terms).await;
        boundary.map_err(|error| QueryError::from_datafusion(&error, ErrorCode::Execution))
    }

    /// Checks a query without running it. The request may leave out its parameters.
    pub async fn describe(&self, catalog: &Arc<dyn Catalog>, request: Request) -> Result<Description, QueryError> {
        without_panics(async {
            let parameters = Some(request.parameters.as_slice()).filter(|given| !given.is_empty());
            let planned = self.planner.plan(catalog.as_ref(), &request, parameters)?;
            Ok(Description { parameters: planned.parameter_schema(), result: planned.schema })
        })
        .await
    }
}

impl Drop for Engine {
    /// A runtime that is simply dropped blocks, which panics in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(crate) async fn without_panics<T>(work: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(QueryError::panicked(panic)))
}
