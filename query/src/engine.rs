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

use crate::cpu::CpuMeter;
use crate::deadline::Deadline;
use crate::planner::{Planned, Planner};
use crate::quota::Quotas;
use crate::running::Load;
use crate::scan::TableData;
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
    planner: Planner,
    memory: Arc<dyn MemoryPool>,
    threads: usize,
    load: Load,
    quotas: Quotas,
}

impl Engine {
    pub fn new(limits: Limits) -> io::Result<Self> {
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
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            memory: resources.memory_pool.clone(),
            planner: Planner::new(resources, threads, limits.memory_bytes),
            threads,
            load: Load::default(),
            quotas: Quotas::default(),
        })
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
        let (started, cpu, load) = (Instant::now(), CpuMeter::default(), self.load.clone());
        let start = async {
            let Planned { plan, schema, explain, options, tables, scan_stats, .. } =
                self.planner.plan(catalog.as_ref(), &request, Some(&request.parameters))?;
            tables.iter().try_for_each(|table| self.quotas.admit(table, started))?;
            let table_timeout = tables.iter().filter_map(|table| table.query_timeout).min();
            let deadline = Deadline { started, timeout: options.timeout.or(table_timeout).unwrap_or(DEFAULT_TIMEOUT) };
            // One reference is the engine's, and one this query's.
            let spare = if Arc::strong_count(&load) > 2 { 1 } else { self.threads };
            let threads = options.max_threads.map_or(spare, |most| spare.min(most.get()));

            let executable = self.planner.lower(plan, threads, deadline).await;
            let batches = executable.and_then(|executable| match explain {
                Some(kind) => explain::operators(kind, executable),
                None => executable.execute(),
            });
            let batches = batches.map_err(|error| QueryError::from_datafusion(&error, ErrorCode::Planning))?;
            let tables = tables.iter().map(|table| table.name.clone()).collect();
            let progress = Progress { started, tables, cpu: cpu.clone(), scan: scan_stats };
            Ok(Running::new(schema, batches, progress, deadline, load))
        };
        cpu.measure_future(Box::pin(without_panics(start))).await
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

async fn without_panics<T>(work: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(QueryError::panicked(panic)))
}
