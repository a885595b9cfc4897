//! The actor that creates, changes and drops schemas and tables. The deep store learns of a change first, and the
//! other nodes of a cluster read it from there.

mod compatibility;
mod reading;

use std::sync::Arc;
use std::time::{Duration, Instant};

use compatibility::check_change;
use futures::future::{join_all, try_join_all};
use gamay_segment::KeyGroups;
use gamay_spec::{self as spec, Ignored, Schema};
use gamay_stream_plugins::source::connect;
pub(crate) use reading::ReadDefinitions;
use serde_json::Value;
use uuid::Uuid;

use crate::error::{NodeError, Result};
use crate::faults::step;
use crate::hybrid::Hybrid;
use crate::node::{Registry, Services};
use crate::runtime::{Behaviour, Handles, Tick};
use crate::storage::TableEntry;
use crate::table::{Call, Definition, Hold, Resume, Sources, Table};

/// Lets other nodes stop writing a dropped table's files before they are removed.
const PURGE_DELAY_IN_CLUSTER: Duration = Duration::from_secs(10);

/// A table config that was taken, and what in it has no effect.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub name_with_type: String,
    pub ignored: Vec<Ignored>,
}

impl Accepted {
    pub(crate) fn of(table: &spec::Table) -> Self {
        Self { name_with_type: table.name_with_type(), ignored: table.ignored.clone() }
    }
}

pub(crate) fn define(registry: &Registry, config: &Value) -> Result<Definition> {
    Definition::new(registry.schema(&spec::schema_name_of(config)?)?, config)
}

pub(crate) struct Registrar {
    services: Arc<Services>,
    registry: Arc<Registry>,
    /// Dropped tables whose files are still there, and when those may go.
    to_purge: Vec<(Uuid, Instant)>,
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

    fn check_tenant(&self, table: &spec::Table) -> Result<()> {
        let (tenant, view) = (&table.placement.tenant, self.services.cluster.as_ref().map(|cluster| cluster.view()));
        match view.is_some_and(|view| view.of_tenant(tenant).next().is_none()) {
            true => Err(NodeError::NoTenant(tenant.clone())),
            false => Ok(()),
        }
    }

    async fn remove(&mut self, table: &Table) -> Result<()> {
        let entry = table.entry();
        self.services.store.drop_table(&entry).await?;
        self.forget(table).await?;
        self.services.store.free_name(&entry).await?;
        self.purge_soon(entry.id);
        Ok(())
    }

    async fn forget(&self, table: &Table) -> Result<()> {
        self.registry.tables.remove(&Registry::key(&table.spec()));
        self.services.metrics.remove_table(&table.entry().name);
        table.close(false).await;
        self.services.catalog.forget_table(table.entry().id)
    }

    fn purge_soon(&mut self, table: Uuid) {
        let delay = if self.services.cluster.is_some() { PURGE_DELAY_IN_CLUSTER } else { Duration::ZERO };
        if self.to_purge.iter().all(|(known, _)| *known != table) {
            self.to_purge.push((table, Instant::now() + delay));
        }
    }

    /// While the two sides of a hybrid table take a new schema in turn, queries read them as they were.
    fn keep_hybrid(&self, name: &str) {
        if let Ok([offline, realtime]) = self.registry.tables_named(name).as_deref()
            && let Ok(before) = Hybrid::of(&self.registry, offline, realtime)
        {
            self.registry.hybrids_in_change.insert(name.to_owned(), before);
        }
    }

    /// A node that was frozen past its lease has lost the lock, and others may have changed the table since.
    async fn check_is_next(&self, entry: &TableEntry) -> Result<()> {
        if self.services.cluster.is_none() {
            return Ok(());
        }
        let stored = self.services.store.table(&entry.name).await?;
        ((stored.id, stored.revision + 1) == (entry.id, entry.revision))
            .then_some(())
            .ok_or(NodeError::OutdatedDefinition)
    }

    async fn redefine(&self, table: &Table, definition: Definition, sources: Option<Sources>) -> Result<()> {
        let (store, entry) = (&self.services.store, TableEntry { config: definition.config.clone(), ..revised(table) });
        let change = async {
            self.check_is_next(&entry).await?;
            store.put_schema(&definition.schema.name, &definition.schema.to_json()).await?;
            step("redefine.schema_stored")?;
            store.update_table(&entry).await
        };
        table.while_held(Hold::All, change).await?;
        table.refresh(entry, Some(definition), sources).await;
        Ok(())
    }
}

fn revised(table: &Table) -> TableEntry {
    let entry = TableEntry::clone(&table.entry());
    TableEntry { revision: entry.revision + 1, ..entry }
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
        let store = &self.services.store;
        let is_due = |&(table, due): &(Uuid, Instant)| Instant::now() >= due && !store.is_in_use(table);
        while let Some(at) = self.to_purge.iter().position(is_due) {
            store.purge_table(self.to_purge[at].0).await?;
            self.to_purge.swap_remove(at);
        }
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
        if changes.is_empty() {
            self.services.store.put_schema(&schema.name, &schema.to_json()).await?;
            self.registry.schemas.insert(schema.name.to_lowercase(), schema.clone());
        }
        for (table, definition) in changes {
            self.keep_hybrid(&definition.spec.name);
            self.redefine(&table, definition, None).await.inspect_err(|_| self.registry.hybrids_in_change.clear())?;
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
        self.check_tenant(&spec)?;
        let sources = connect_all(&self.services, &spec).await?;
        let entry = TableEntry {
            id: Uuid::new_v4(),
            name: if is_name_taken { spec.name_with_type() } else { spec.name.clone() },
            config: definition.config.clone(),
            paused: false,
            key_groups: KeyGroups::of(&spec),
            revision: 0,
        };
        if !self.services.store.create_table(&entry).await? {
            return Err(NodeError::TableExists(spec.name_with_type()));
        }
        let table = Table::new(self.services.clone(), entry, definition);
        let started = match &self.services.cluster {
            None => table.start(Some(sources)).await,
            Some(cluster) => {
                self.registry.tables.insert(Registry::key(&spec), table.clone());
                cluster.announce_change().await;
                table.tell_all(Call::Started).await
            }
        };
        if let Err(error) = started {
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
        self.check_tenant(&definition.spec)?;
        let (sources, accepted) =
            (connect_all(&self.services, &definition.spec).await?, Accepted::of(&definition.spec));
        self.redefine(table, definition, Some(sources)).await?;
        Ok(accepted)
    }
}

/// Pauses a table, or with a [`Resume`] resumes it.
pub(crate) struct Steer(pub String, pub Option<Resume>);

impl Handles<Steer> for Registrar {
    type Reply = ();

    async fn handle(&mut self, Steer(name, resume): Steer) -> Result<()> {
        let table = self.registry.table(&name)?;
        let entry = TableEntry { paused: resume.is_none(), ..revised(&table) };
        let change = async {
            self.check_is_next(&entry).await?;
            self.services.store.update_table(&entry).await
        };
        match resume {
            None => table.while_held(Hold::Streams, change).await?,
            Some(from) => {
                table.resume(from).await?;
                change.await?;
            }
        }
        table.refresh(entry, None, None).await;
        Ok(())
    }
}

pub(crate) struct DropTable(pub String);

impl Handles<DropTable> for Registrar {
    type Reply = ();

    async fn handle(&mut self, DropTable(name): DropTable) -> Result<()> {
        self.remove(&*self.registry.table(&name)?).await
    }
}
