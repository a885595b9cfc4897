//! One Gamay process: its schemas, its tables, and what they share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use gamay_query::{Engine, Limits};
use gamay_segment::{Part, SegmentView};
use gamay_spec::{Ignored, Schema, TableType, split_table_name};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::error::{NodeError, Result};
use crate::hybrid::Hybrid;
use crate::memory::{self, Memory};
use crate::metrics::Metrics;
use crate::queries::Queries;
use crate::query_log::QueryLog;
use crate::registrar::{self, Accepted, Registrar};
use crate::runtime::{Serial, Threads};
use crate::storage::{Cache, Catalog, CommitJob, DeepStore, JobState};
use crate::table::Table;

#[derive(Clone, Debug)]
pub struct NodeOptions {
    pub data_dir: PathBuf,
    /// A directory or a URL. `deep-store` in the data directory by default.
    pub deep_store: Option<String>,
    pub memory_bytes: usize,
    /// For local copies of a remote deep store's files.
    pub cache_bytes: u64,
    /// Queries that take this long are logged.
    pub slow_query: Option<Duration>,
}

/// What a table's actors need of their node.
pub(crate) struct Services {
    pub store: DeepStore,
    pub catalog: Catalog,
    /// For files that do not outlast the process.
    pub spill_dir: PathBuf,
    pub threads: Threads,
    pub memory: Arc<Memory>,
    pub metrics: Metrics,
}

/// Keyed by names in lower case. Only the registrar changes it.
#[derive(Default)]
pub(crate) struct Registry {
    pub schemas: DashMap<String, Arc<Schema>>,
    pub tables: DashMap<(String, TableType), Arc<Table>>,
    /// While the two sides of a hybrid table take a new schema in turn, queries read them as they were.
    pub hybrids_in_change: DashMap<String, Hybrid>,
}

impl Registry {
    pub fn schema(&self, name: &str) -> Result<Arc<Schema>> {
        let found = self.schemas.get(&name.to_lowercase()).map(|schema| schema.clone());
        found.ok_or_else(|| NodeError::NoSuchSchema(name.to_owned()))
    }

    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        Ok(self.tables_named(name)?.pop().expect("a name without tables is an error"))
    }

    pub fn tables_named(&self, name: &str) -> Result<Vec<Arc<Table>>> {
        let (bare, wanted) = split_table_name(name);
        let types = [TableType::Offline, TableType::Realtime]
            .into_iter()
            .filter(|&it| wanted.is_none_or(|wanted| wanted == it));
        let found: Vec<_> = types.filter_map(|it| Some(self.tables.get(&(bare.to_lowercase(), it))?.clone())).collect();
        if found.is_empty() { Err(NodeError::NoSuchTable(name.to_owned())) } else { Ok(found) }
    }

    pub fn key(table: &gamay_spec::Table) -> (String, TableType) {
        (table.name.to_lowercase(), table.table_type)
    }

    /// By name.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        let mut tables: Vec<_> = self.tables.iter().map(|table| table.clone()).collect();
        tables.sort_by_cached_key(|table| (table.spec().name.clone(), table.spec().table_type));
        tables
    }
}

#[derive(Clone)]
pub struct Node {
    pub(crate) services: Arc<Services>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) query_log: Arc<QueryLog>,
    registrar: Serial<Registrar>,
}

impl Node {
    /// Call it inside an actix system. It returns once every table has recovered or shows why it has not.
    pub async fn open(options: NodeOptions) -> Result<Self> {
        let NodeOptions { data_dir, deep_store, memory_bytes, cache_bytes, slow_query } = options;
        std::fs::create_dir_all(&data_dir).map_err(NodeError::file(&data_dir))?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let catalog = Catalog::open(&data_dir)?;
        let open_cache = || Cache::open(data_dir.join("cache"), cache_bytes, catalog.cache_uses());
        let store = match deep_store {
            Some(location) => DeepStore::connect(&location, open_cache).await?,
            None => DeepStore::in_directory(&data_dir.join("deep-store"))?,
        };
        let services = Arc::new(Services {
            catalog,
            store,
            threads: Threads::start(cores).await?,
            memory: Arc::new(Memory::new(memory_bytes)),
            metrics: Metrics::new(),
            spill_dir: data_dir.join("spill"),
        });
        let spill_dir = services.spill_dir.clone();
        _ = std::fs::remove_dir_all(&spill_dir);
        let limits =
            Limits { threads: cores, memory_bytes: memory::for_queries(memory_bytes), spill_dir: spill_dir.clone() };
        let engine = Arc::new(Engine::new(limits).map_err(NodeError::file(spill_dir))?);
        let registry = Arc::<Registry>::default();
        let registrar = Registrar::new(services.clone(), registry.clone());
        let registrar = Serial::start(&services.threads.control, registrar, CancellationToken::new());
        registrar.ask(registrar::Load).await?;
        Ok(Self { services, registry, engine, query_log: Arc::new(QueryLog::new(slow_query)), registrar })
    }

    /// Commits every table, so that the next start has nothing to read again.
    pub async fn shutdown(&self) -> Result<()> {
        self.registrar.ask(registrar::Shutdown).await?;
        self.services.catalog.flush()
    }

    /// Starts a query actor on the calling thread, which must be an actix one.
    pub fn queries(&self) -> Queries {
        Queries::start(self.clone())
    }

    /// Adds a schema, or changes it and the tables that use it.
    pub async fn put_schema(&self, schema: Value, replace: bool) -> Result<Vec<Ignored>> {
        self.registrar.ask(registrar::PutSchema { schema: Schema::parse(&schema)?, replace }).await
    }

    pub fn schema(&self, name: &str) -> Result<Value> {
        Ok(self.registry.schema(name)?.to_json())
    }

    pub fn schema_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.registry.schemas.iter().map(|schema| schema.name.clone()).collect();
        names.sort();
        names
    }

    pub async fn delete_schema(&self, name: &str) -> Result<()> {
        self.registrar.ask(registrar::DeleteSchema(name.to_owned())).await
    }

    /// Checks a config against its schema, without connecting to its streams.
    pub fn validate_table(&self, config: &Value) -> Result<Accepted> {
        Ok(Accepted::of(&registrar::define(&self.registry, config)?.spec))
    }

    /// Returns once the table's start positions are committed.
    pub async fn create_table(&self, config: Value) -> Result<Accepted> {
        self.registrar.ask(registrar::CreateTable(config)).await
    }

    /// The change applies from the next record on.
    pub async fn update_table(&self, name: &str, config: Value) -> Result<Accepted> {
        self.registrar.ask(registrar::UpdateTable { name: name.to_owned(), config }).await
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        self.registrar.ask(registrar::DropTable(name.to_owned())).await
    }

    /// Ignores case, and accepts the suffixes `_REALTIME` and `_OFFLINE`. With none, a hybrid table's REALTIME side.
    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.registry.table(name)
    }

    /// One table, or both sides of a hybrid one, OFFLINE first.
    pub fn tables_named(&self, name: &str) -> Result<Vec<Arc<Table>>> {
        self.registry.tables_named(name)
    }

    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.registry.tables()
    }

    /// Starts to commit all that the table has consumed. Follow it with [`Node::commit_job`].
    pub fn force_commit(&self, name: &str) -> Result<CommitJob> {
        let table = self.table(name)?;
        let consuming = table.segments().into_iter().filter(|segment| !segment.sealed).map(|segment| segment.name);
        self.start_job(table.spec().name_with_type(), consuming.collect(), async move { table.commit().await })
    }

    /// Starts to bring a table's segments, or one of them, in line with its config. [`Node::commit_job`] follows it.
    pub fn reload(&self, table: Arc<Table>, segment: Option<String>) -> Result<CommitJob> {
        let all = || table.segments().into_iter().map(|segment| segment.name).collect();
        let segments = segment.clone().map_or_else(all, |name| vec![name]);
        self.start_job(table.spec().name_with_type(), segments, async move { table.reload(segment).await })
    }

    /// How many of a running reload's segments are up to date. Clients take all of them for the end, so never that.
    pub fn reloaded_so_far(&self, job: &CommitJob) -> usize {
        let snapshot = self.table(&job.table).and_then(|table| Ok(table.serving()?.snapshot(Part::Rows)?));
        let is_waiting = |view: &&SegmentView| {
            view.segment.is_outdated() && job.segments.iter().any(|name| name == view.segment.name())
        };
        let waiting =
            snapshot.map_or(job.segments.len(), |snapshot| snapshot.segments.iter().filter(is_waiting).count());
        job.segments.len().saturating_sub(waiting.max(1))
    }

    fn start_job(
        &self,
        table: String,
        segments: Vec<String>,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<CommitJob> {
        let (job, services) = (self.services.catalog.new_job(table, segments)?, self.services.clone());
        let mut finished = job.clone();
        self.services.threads.control.spawn(async move {
            finished.state = work.await.map_or_else(|error| JobState::Failed(error.to_string()), |()| JobState::Done);
            if let Err(error) = services.catalog.save_job(&finished) {
                tracing::warn!(%error, job = finished.id, "cannot record a job's end");
            }
        });
        Ok(job)
    }

    pub fn commit_job(&self, id: &str) -> Result<CommitJob> {
        self.services.catalog.job(id)
    }
}
