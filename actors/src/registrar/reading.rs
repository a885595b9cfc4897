//! Reads the deep store's schemas and tables: at the start, and in a cluster after each change.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::{join_all, try_join_all};
use gamay_spec::Schema;

use super::{Registrar, define};
use crate::error::{NodeError, Result};
use crate::node::Registry;
use crate::runtime::Handles;
use crate::storage::TableEntry;
use crate::table::Table;

/// Makes this node's schemas and tables those of the deep store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadDefinitions {
    /// Also starts the tables, and fails if one cannot be defined.
    AtStart,
    /// Under the cluster's lock.
    BeforeChange,
    Now,
    IfChanged,
}

impl Handles<ReadDefinitions> for Registrar {
    type Reply = ();

    async fn handle(&mut self, when: ReadDefinitions) -> Result<()> {
        let (services, registry) = (self.services.clone(), self.registry.clone());
        let (store, changes) = (&services.store, services.cluster.as_ref().map_or(0, |cluster| cluster.changes()));
        if when == ReadDefinitions::IfChanged && registry.has_read(changes) {
            return Ok(());
        }
        // A schema is stored before its table, so it is read after.
        let (tables, half_dropped) = store.tables().await?;
        let schemas = store.schemas().await?.iter().map(Schema::parse).collect::<Result<Vec<_>, _>>()?;
        registry.schemas.retain(|_, known| schemas.iter().any(|schema| schema.name == known.name));
        schemas
            .into_iter()
            .for_each(|schema| _ = registry.schemas.insert(schema.name.to_lowercase(), Arc::new(schema)));
        // Without the lock, another node could give the name to a new table meanwhile.
        if services.cluster.is_none() || when == ReadDefinitions::BeforeChange {
            try_join_all(half_dropped.iter().map(|entry| store.free_name(entry))).await?;
            store.dropped_tables().await?.into_iter().for_each(|table| self.purge_soon(table));
        }
        for table in registry.tables().iter().filter(|table| tables.iter().all(|entry| entry.id != table.entry().id)) {
            self.forget(table).await?;
        }
        registry.unreadable.retain(|id, _| tables.iter().any(|entry| entry.id == *id));
        for entry in tables {
            let (table, id, groups) = (entry.name.clone(), entry.id, entry.key_groups.count());
            match self.take_up(entry).await {
                Err(cause) if when == ReadDefinitions::AtStart => {
                    return Err(NodeError::NotRunning { table, cause: format!(": {cause}") });
                }
                Err(error) => {
                    tracing::error!(%error, table, "this node cannot use the table's definition");
                    registry.table_by_id(id).err().inspect(|_| _ = registry.unreadable.insert(id, groups));
                }
                Ok(()) => _ = registry.unreadable.remove(&id),
            }
        }
        registry.hybrids_in_change.clear();
        registry.changes_read.store(changes, Relaxed);
        if when == ReadDefinitions::AtStart {
            // A table that fails to recover shows why, and keeps trying.
            join_all(registry.tables().iter().map(|table| table.start(None))).await;
        }
        Ok(())
    }
}

impl Registrar {
    /// Brings this node's table in line with its entry, or adds it.
    async fn take_up(&self, entry: TableEntry) -> Result<()> {
        let Ok(table) = self.registry.table_by_id(entry.id) else {
            let definition = define(&self.registry, &entry.config)?;
            let key = Registry::key(&definition.spec);
            self.registry.tables.insert(key, Table::new(self.services.clone(), entry, definition));
            return Ok(());
        };
        let (old, schema) = (table.entry(), self.registry.schema(&table.definition().schema.name)?);
        let is_redefined = entry.config != old.config || schema.to_json() != table.schema();
        // A revision that changes nothing else still ends a hold.
        if is_redefined || entry.revision != old.revision {
            let definition = is_redefined.then(|| define(&self.registry, &entry.config)).transpose()?;
            self.keep_hybrid(&table.spec().name);
            table.refresh(entry, definition, None).await;
        }
        Ok(())
    }
}
