//! The actor that creates, changes and drops schemas and tables. The deep store learns of a change first.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use gamay_spec::{self as spec, Ignored, PendingIndex, Schema};
use gamay_stream_plugins::source::connect;
use serde_json::Value;
use uuid::Uuid;

use crate::error::{NodeError, Result};
use crate::hybrid::Hybrid;
use crate::node::{Registry, Services};
use crate::runtime::{Behaviour, Handles, Tick};
use crate::storage::TableEntry;
use crate::table::{Definition, Sources, Table, check_stored_values};

/// A table config that was taken, and what in it has no effect.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub name_with_type: String,
    pub ignored: Vec<Ignored>,
    pub pending_indexes: Vec<PendingIndex>,
}

impl Accepted {
    pub(crate) fn of(table: &spec::Table) -> Self {
        Self {
            name_with_type: table.name_with_type(),
            ignored: table.ignored.clone(),
            pending_indexes: table.pending_indexes(),
        }
    }
}

pub(crate) fn define(registry: &Registry, config: &Value) -> Result<Definition> {
    Definition::new(registry.schema(&spec::schema_name_of(config)?)?, config)
}

pub(crate) struct Registrar {
    services: Arc<Services>,
    registry: Arc<Registry>,
    /// Dropped tables whose files are still there.
    to_purge: Vec<Uuid>,
}

impl Registrar {
    pub fn new(services: Arc<Services>, registry: Arc<Registry>) -> Self {
        Self { services, registry, to_purge: Vec::new() }
    }

    fn tables_using(&self, schema: &str) -> Vec<Arc<Table>> {
        self.registry
            .tables()
            .into_iter()
            .filter(|table| table.definition().schema.name.eq_ignore_ascii_case(schema))
            .collect()
    }

    /// The table of the same name and the other type, which must be able to form a hybrid table with this one.
    fn other_side(&self, new: &Definition) -> Result<Option<Arc<Table>>> {
        let mut tables = self.registry.tables_named(&new.spec.name).unwrap_or_default().into_iter();
        let Some(other) = tables.find(|table| table.spec().table_type != new.spec.table_type) else { return Ok(None) };
        new.spec.check_hybrid(&other.spec(), other.definition().schema.name == new.schema.name)?;
        Ok(Some(other))
    }

    async fn remove(&mut self, table: &Table) -> Result<()> {
        let entry = table.entry();
        self.services.store.drop_table(&entry).await?;
        self.registry.tables.remove(&Registry::key(&table.spec()));
        self.services.metrics.remove_table(&entry.name);
        table.close(false).await;
        self.services.store.free_name(&entry).await?;
        self.to_purge.push(entry.id);
        self.services.catalog.forget_table(entry.id)
    }
}

async fn check_change(table: &Table, new: &Definition) -> Result<()> {
    let (old, spec) = (table.definition(), new.spec.clone());
    Schema::check_update(&old.schema, &new.schema)?;
    spec::Table::check_update(&old.spec, &spec)?;
    if old
        .spec
        .columns
        .iter()
        .all(|old| spec.columns.iter().any(|new| (&new.name, new.data_type) == (&old.name, old.data_type)))
    {
        return Ok(());
    }
    let group = table.serving()?;
    tokio::task::spawn_blocking(move || check_stored_values(&group, &spec)).await?
}

/// Fails with the reason if a stream cannot be reached.
async fn connect_all(services: &Services, table: &spec::Table) -> Result<Sources> {
    let each = table.streams.iter().map(|stream| async {
        connect(stream, &services.memory.fetches).await.map(|source| (stream.topic.clone(), source))
    });
    Ok(try_join_all(each).await?.into_iter().collect())
}

impl Behaviour for Registrar {
    const PERIOD: Duration = Duration::from_secs(5);
}

impl Handles<Tick> for Registrar {
    type Reply = ();

    async fn handle(&mut self, _: Tick) -> Result<()> {
        while let Some(at) = self.to_purge.iter().position(|&table| !self.services.store.is_in_use(table)) {
            self.services.store.purge_table(self.to_purge[at]).await?;
            self.to_purge.swap_remove(at);
        }
        Ok(())
    }
}

pub(crate) struct Load;

impl Handles<Load> for Registrar {
    type Reply = ();

    async fn handle(&mut self, _: Load) -> Result<()> {
        let store = &self.services.store;
        for schema in store.schemas().await? {
            let schema = Schema::parse(&schema)?;
            self.registry.schemas.insert(schema.name.to_lowercase(), Arc::new(schema));
        }
        for entry in store.tables().await? {
            let definition = define(&self.registry, &entry.config);
            let definition = definition
                .map_err(|cause| NodeError::NotRunning { table: entry.name.clone(), cause: format!(": {cause}") })?;
            self.registry
                .tables
                .insert(Registry::key(&definition.spec), Table::new(self.services.clone(), entry, definition));
        }
        self.to_purge = store.dropped_tables().await?;
        // A table that fails to recover shows why, and keeps trying.
        join_all(self.registry.tables().iter().map(|table| table.start(None))).await;
        Ok(())
    }
}

pub(crate) struct Shutdown;

impl Handles<Shutdown> for Registrar {
    type Reply = ();

    async fn handle(&mut self, _: Shutdown) -> Result<()> {
        join_all(self.registry.tables().iter().map(|table| table.close(true))).await;
        Ok(())
    }
}

pub(crate) struct PutSchema {
    pub schema: Schema,
    pub replace: bool,
}

impl Handles<PutSchema> for Registrar {
    type Reply = Vec<Ignored>;

    async fn handle(&mut self, PutSchema { schema, replace }: PutSchema) -> Result<Vec<Ignored>> {
        let (schema, mut changes) = (Arc::new(schema), Vec::new());
        if let Ok(old) = self.registry.schema(&schema.name) {
            if !replace {
                return Err(NodeError::SchemaExists(old.name.clone()));
            }
            let lacks_it = |table: &Arc<Table>| table.schema() != schema.to_json();
            for table in self.tables_using(&schema.name).into_iter().filter(lacks_it) {
                let definition = Definition::new(schema.clone(), &table.entry().config)?;
                check_change(&table, &definition).await?;
                changes.push((table, definition));
            }
        }
        let Some((table, definition)) = changes.pop() else {
            self.services.store.put_schema(&schema.name, &schema.to_json()).await?;
            self.registry.schemas.insert(schema.name.to_lowercase(), schema.clone());
            return Ok(schema.ignored.clone());
        };
        for (table, definition) in changes.into_iter().chain([(table, definition)]) {
            let name = &definition.spec.name;
            if let Ok([offline, realtime]) = self.registry.tables_named(name).as_deref()
                && let Ok(before) = Hybrid::of(&self.registry, offline, realtime)
            {
                self.registry.hybrids_in_change.insert(name.clone(), before);
            }
            table.redefine(definition, None).await.inspect_err(|_| self.registry.hybrids_in_change.clear())?;
            self.registry.schemas.insert(schema.name.to_lowercase(), schema.clone());
        }
        self.registry.hybrids_in_change.clear();
        Ok(schema.ignored.clone())
    }
}

pub(crate) struct DeleteSchema(pub String);

impl Handles<DeleteSchema> for Registrar {
    type Reply = ();

    async fn handle(&mut self, DeleteSchema(name): DeleteSchema) -> Result<()> {
        let schema = self.registry.schema(&name)?.name.clone();
        if let Some(table) = self.tables_using(&schema).first() {
            return Err(NodeError::SchemaInUse { schema, table: table.spec().name_with_type() });
        }
        self.services.store.delete_schema(&schema).await?;
        self.registry.schemas.remove(&schema.to_lowercase());
        Ok(())
    }
}

pub(crate) struct CreateTable(pub Value);

impl Handles<CreateTable> for Registrar {
    type Reply = Accepted;

    async fn handle(&mut self, CreateTable(config): CreateTable) -> Result<Accepted> {
        let definition = define(&self.registry, &config)?;
        let spec = definition.spec.clone();
        if let Ok(existing) = self.registry.table(&spec.name_with_type()) {
            return Err(NodeError::TableExists(existing.spec().name_with_type()));
        }
        let is_name_taken = self.other_side(&definition)?.is_some_and(|other| other.entry().name == spec.name);
        let sources = connect_all(&self.services, &spec).await?;
        let entry = TableEntry {
            id: Uuid::new_v4(),
            name: if is_name_taken { spec.name_with_type() } else { spec.name.clone() },
            config: definition.config.clone(),
            paused: false,
        };
        if !self.services.store.create_table(&entry).await? {
            return Err(NodeError::TableExists(spec.name_with_type()));
        }
        let table = Table::new(self.services.clone(), entry, definition);
        if let Err(error) = table.start(Some(sources)).await {
            self.remove(&table).await?;
            return Err(error);
        }
        self.registry.tables.insert(Registry::key(&spec), table);
        Ok(Accepted::of(&spec))
    }
}

pub(crate) struct UpdateTable {
    pub name: String,
    pub config: Value,
}

impl Handles<UpdateTable> for Registrar {
    type Reply = Accepted;

    async fn handle(&mut self, UpdateTable { name, config }: UpdateTable) -> Result<Accepted> {
        let (tables, config) = (self.registry.tables_named(&name)?, spec::normalized_config(&config)?);
        let table = tables.iter().find(|it| config["tableName"] == it.spec().name_with_type()).unwrap_or(&tables[0]);
        let old = table.definition();
        let definition = define(&self.registry, &spec::restore_secrets(&config, &old.config))?;
        let (expected, found) = (old.spec.name_with_type(), definition.spec.name_with_type());
        if expected != found {
            return Err(NodeError::OtherTable { expected, found });
        }
        check_change(table, &definition).await?;
        self.other_side(&definition)?;
        let (sources, accepted) =
            (connect_all(&self.services, &definition.spec).await?, Accepted::of(&definition.spec));
        table.redefine(definition, Some(sources)).await?;
        Ok(accepted)
    }
}

pub(crate) struct DropTable(pub String);

impl Handles<DropTable> for Registrar {
    type Reply = ();

    async fn handle(&mut self, DropTable(name): DropTable) -> Result<()> {
        self.remove(&*self.registry.table(&name)?).await
    }
}
