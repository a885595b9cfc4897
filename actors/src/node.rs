//! One Gamay process: its schemas, its tables, and what they share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use gamay_query::{Engine, Limits};
use gamay_spec::{Ignored, Schema, TableType, split_table_name};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::cluster::{Cluster, ClusterOptions, Steward};
use crate::error::{NodeError, Result};
use crate::hybrid::Hybrid;
use crate::memory::{self, Memory};
use crate::metrics::Metrics;
use crate::queries::Queries;
use crate::query_log::QueryLog;
use crate::registrar::{self, Accepted, ReadDefinitions, Registrar};
use crate::runtime::{Handles, Serial, Threads};
use crate::storage::{Cache, Catalog, DeepStore};
use crate::table::{Resume, Table};
use crate::table_data::Placement;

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
    pub cluster: Option<ClusterOptions>,
}

/// What a table's actors need of their node.
pub(crate) struct Services {
    pub store: DeepStore,
    pub cluster: Option<Arc<Cluster>>,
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
    /// The stored tables that this node cannot define, by id, with their count of key groups.
    pub unreadable: DashMap<Uuid, u32>,
    /// What [`Cluster::changes`] was when the deep store's definitions were last read.
    pub changes_read: AtomicU64,
}

impl Registry {
    pub fn has_read(&self, changes: u64) -> bool {
        self.changes_read.load(Relaxed) >= changes
    }

    /// A node may be asked about a table that it has yet to hear of.
    pub fn table_by_id(&self, id: Uuid) -> Result<Arc<Table>> {
        let found = self.tables.iter().find(|table| table.entry().id == id).map(|table| table.clone());
        found.ok_or(NodeError::OutdatedDefinition)
    }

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
        let NodeOptions { data_dir, deep_store, memory_bytes, cache_bytes, slow_query, cluster } = options;
        crate::faults::read_from_environment();
        std::fs::create_dir_all(&data_dir).map_err(NodeError::file(&data_dir))?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let catalog = Catalog::open(&data_dir)?;
        let open_cache = || Cache::open(data_dir.join("cache"), cache_bytes, catalog.cache_uses());
        let store = match deep_store {
            Some(location) => DeepStore::connect(&location, open_cache).await?,
            None => DeepStore::in_directory(&data_dir.join("deep-store"))?,
        };
        let cluster = match cluster {
            Some(options) => Some(Cluster::join(options, &store).await?),
            None => None,
        };
        let services = Arc::new(Services {
            cluster,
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
        let registry = Arc::<Registry>::default();
        let placement = Arc::new(Placement { registry: registry.clone(), cluster: services.cluster.clone() });
        let engine = Arc::new(Engine::new(limits, placement).map_err(NodeError::file(spill_dir))?);
        let registrar = Registrar::new(services.clone(), registry.clone());
        let registrar = Serial::start(&services.threads.control, registrar, CancellationToken::new());
        registrar.ask(ReadDefinitions::AtStart).await?;
        if let Some(cluster) = services.cluster.clone() {
            Steward::start(&services.threads, cluster, registry.clone(), registrar.clone());
        }
        Ok(Self { services, registry, engine, query_log: Arc::new(QueryLog::new(slow_query)), registrar })
    }

    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.services.cluster.as_ref()
    }

    /// In a cluster, waits until other nodes own this one's key groups. They need its gRPC port for that.
    pub async fn hand_over(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.hand_over(&self.registry).await;
        }
    }

    pub(crate) async fn read_definitions(&self, when: ReadDefinitions) -> Result<()> {
        self.registrar.ask(when).await
    }

    /// In a cluster, changes are made one at a time, each from what the last has left, and every node is told.
    async fn change<M: Send + 'static, R: Send + 'static>(&self, change: M) -> Result<R>
    where
        Registrar: Handles<M, Reply = R>,
    {
        let (Some(cluster), node) = (self.cluster().cloned(), self.clone()) else {
            return self.registrar.ask(change).await;
        };
        let change = async move {
            let _lock = cluster.lock_for_change().await?;
            node.read_definitions(ReadDefinitions::BeforeChange).await?;
            let outcome = node.registrar.ask(change).await;
            cluster.announce_change().await;
            outcome
        };
        // The lock must not end early because the caller has left.
        self.services.threads.on_control(change).await?
    }

    /// Commits every table, so that the next start has nothing to read again.
    pub async fn shutdown(&self) -> Result<()> {
        self.registrar.ask(registrar::Shutdown).await?;
        if let Some(cluster) = self.cluster() {
            cluster.quit().await;
        }
        self.services.catalog.flush()
    }

    /// Starts a query actor on the calling thread, which must be an actix one.
    pub fn queries(&self) -> Queries {
        Queries::start(self.clone())
    }

    /// Adds a schema, or changes it and the tables that use it.
    pub async fn put_schema(&self, schema: Value, replace: bool) -> Result<Vec<Ignored>> {
        self.change(registrar::PutSchema { schema: Schema::parse(&schema)?, replace }).await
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
        self.change(registrar::DeleteSchema(name.to_owned())).await
    }

    /// Checks a config against its schema, without connecting to its streams.
    pub fn validate_table(&self, config: &Value) -> Result<Accepted> {
        Ok(Accepted::of(&registrar::define(&self.registry, config)?.spec))
    }

    /// Returns once the table's start positions are committed.
    pub async fn create_table(&self, config: Value) -> Result<Accepted> {
        self.change(registrar::CreateTable(config)).await
    }

    /// The change applies from the next record on.
    pub async fn update_table(&self, name: &str, config: Value) -> Result<Accepted> {
        self.change(registrar::UpdateTable { name: name.to_owned(), config }).await
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        self.change(registrar::DropTable(name.to_owned())).await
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

    pub(crate) fn table_by_id(&self, id: Uuid) -> Result<Arc<Table>> {
        self.registry.table_by_id(id)
    }

    /// Stops reading the table's streams, and commits. The write API goes on working.
    pub async fn pause(&self, name: &str) -> Result<()> {
        self.change(registrar::Steer(name.to_owned(), None)).await
    }

    /// Also starts the partitions that an error has stopped.
    pub async fn resume(&self, name: &str, from: Resume) -> Result<()> {
        self.change(registrar::Steer(name.to_owned(), Some(from))).await
    }
}
