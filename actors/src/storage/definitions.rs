//! Schemas and table configs in the deep store.

use futures::{StreamExt, TryStreamExt};
use gamay_segment::KeyGroups;
use gamay_spec::Schema;
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::deep_store::Place;
use super::{DeepStore, Document};
use crate::error::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableEntry {
    /// New each time a table is created, so that a dropped table's files never meet its successor's.
    pub id: Uuid,
    /// With its type if it was created beside a table of the other type, so that no two tables share one.
    pub name: String,
    /// With `${NAME}` references as they were written.
    pub config: Value,
    pub paused: bool,
    /// Fixed when the table is created. An entry without it has one group, whatever its config asks for.
    #[serde(default)]
    pub key_groups: KeyGroups,
    /// Rises with each change.
    #[serde(default)]
    pub revision: u64,
}

impl Document for TableEntry {
    /// A reader of format 1 would take the first key group for the whole table.
    fn format(&self) -> u32 {
        if self.key_groups.count() == 1 { 1 } else { 2 }
    }
}

impl TableEntry {
    pub fn data_path(&self) -> Path {
        data_path(self.id)
    }

    pub fn group_path(&self, group: u32) -> Path {
        self.data_path().join(format!("group-{group}"))
    }

    pub fn push_log_path(&self, group: u32) -> Path {
        if self.key_groups.count() == 1 { self.data_path() } else { self.group_path(group) }.join("log")
    }
}

pub(super) fn data_path(table: Uuid) -> Path {
    Path::from(format!("data/{table}"))
}

pub(super) fn named(folder: &str, name: &str) -> Path {
    Path::from_iter([folder, &format!("{}.json", name.to_lowercase())])
}

impl DeepStore {
    async fn documents<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>> {
        let paths = futures::stream::iter(self.list(&folder.into()).await?);
        paths.map(|path| async move { self.get(&path).await }).buffered(16).try_collect().await
    }

    pub async fn schemas(&self) -> Result<Vec<Value>> {
        self.documents("schemas").await
    }

    pub async fn put_schema(&self, name: &str, schema: &Value) -> Result<()> {
        self.put(&named("schemas", name), schema).await
    }

    pub async fn delete_schema(&self, name: &str) -> Result<()> {
        self.delete(vec![named("schemas", name)]).await
    }

    /// The tables, and those whose drop has yet to free their name.
    pub async fn tables(&self) -> Result<(Vec<TableEntry>, Vec<TableEntry>)> {
        let (tables, dropped) = (self.documents::<TableEntry>("tables").await?, self.dropped_tables().await?);
        let (half_dropped, tables): (_, Vec<_>) = tables.into_iter().partition(|table| dropped.contains(&table.id));
        // Another node may have dropped a table while this one was down.
        let folders: Vec<_> = tables.iter().map(TableEntry::data_path).collect();
        self.forget_cached(|object| !folders.iter().any(|folder| object.prefix_matches(folder)));
        Ok((tables, half_dropped))
    }

    pub async fn table(&self, name: &str) -> Result<TableEntry> {
        self.get(&named("tables", name)).await
    }

    /// Whether these are what is stored now.
    pub async fn has_definition(&self, table: &TableEntry, schema: &Schema) -> Result<bool> {
        let stored = self.table(&table.name).await?;
        let stored_schema = Schema::parse(&self.get(&named("schemas", &schema.name)).await?)?;
        Ok((stored.id, stored.revision) == (table.id, table.revision) && stored_schema.to_json() == schema.to_json())
    }

    /// Returns false if the name is taken.
    pub async fn create_table(&self, table: &TableEntry) -> Result<bool> {
        self.create(&named("tables", &table.name), table).await
    }

    pub async fn update_table(&self, table: &TableEntry) -> Result<()> {
        self.put(&named("tables", &table.name), table).await
    }

    /// The table is gone when this returns. Its files go with [`DeepStore::purge_table`].
    pub async fn drop_table(&self, table: &TableEntry) -> Result<()> {
        self.put(&Path::from(format!("dropped/{}", table.id)), &table.id).await
    }

    /// Lets a new table take a dropped one's name.
    pub async fn free_name(&self, table: &TableEntry) -> Result<()> {
        self.delete(vec![named("tables", &table.name)]).await
    }

    pub async fn dropped_tables(&self) -> Result<Vec<Uuid>> {
        self.documents("dropped").await
    }

    /// Whether a query still reads, or an upload still writes, any of the table's files.
    pub fn is_in_use(&self, table: Uuid) -> bool {
        self.in_use.now().iter().any(|path| path.prefix_matches(&data_path(table)))
    }

    pub async fn purge_table(&self, table: Uuid) -> Result<()> {
        self.delete(self.list(&data_path(table)).await?).await?;
        self.forget_cached(|object| object.prefix_matches(&data_path(table)));
        if let Place::Directory(directory) = &self.place {
            // Only empty folders and unfinished writes are left.
            _ = tokio::fs::remove_dir_all(directory.join(data_path(table).as_ref())).await;
        }
        self.delete(vec![Path::from(format!("dropped/{table}"))]).await
    }
}
