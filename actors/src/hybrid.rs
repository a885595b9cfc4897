//! Reads an OFFLINE and a REALTIME table of one name as one: the first up to a time boundary, the second after it.

use std::sync::Arc;

use gamay_query::scan::TableData;
use gamay_query::scan::hybrid::{keep_side, time_boundary_ms};
use gamay_query::scatter::Role;
use gamay_segment::{Group, KeySet, Part, SegmentError, Snapshot};
use gamay_spec::{self as spec, Mode};
use serde::Serialize;

use crate::error::{NodeError, Result};
use crate::node::{Node, Registry};
use crate::table::Table;
use crate::table_data::groups_of;

/// Both sides are whole on this node, and have the same columns.
#[derive(Clone)]
pub(crate) struct Hybrid {
    offline: Arc<Group>,
    realtime: Arc<Group>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimeBoundary {
    pub time_column: String,
    /// In the column's format.
    pub time_value: String,
}

impl Hybrid {
    pub fn of(registry: &Registry, offline: &Table, realtime: &Table) -> Result<Self> {
        let (offline, realtime) = (offline.serving(0)?, realtime.serving(0)?);
        let name = &realtime.layout().table.name;
        if offline.layout().table.has_columns_of(&realtime.layout().table) {
            return Ok(Self { offline, realtime });
        }
        let before = registry.hybrids_in_change.get(name).map(|hybrid| hybrid.clone());
        before.ok_or_else(|| NodeError::NotRunning {
            table: name.clone(),
            cause: ": one side has yet to take the new schema".to_owned(),
        })
    }
}

/// No key map spans both sides, so together they are read as an append-only table.
pub(crate) fn spec_of_both(realtime: Arc<spec::Table>) -> Arc<spec::Table> {
    match realtime.mode {
        Mode::Append => realtime,
        _ => Arc::new(spec::Table { mode: Mode::Append, ..spec::Table::clone(&realtime) }),
    }
}

impl TableData for Hybrid {
    fn spec(&self) -> Arc<spec::Table> {
        spec_of_both(self.realtime.layout().table.clone())
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let (mut both, mut realtime) = (self.offline.snapshot(Part::Rows)?, self.realtime.snapshot(Part::Rows)?);
        let boundary = time_boundary_ms(&self.offline.layout().table, &both)?;
        keep_side(&mut both, Role::Offline, boundary)?;
        keep_side(&mut realtime, Role::Realtime, boundary)?;
        both.segments.append(&mut realtime.segments);
        Ok(both)
    }
}

impl Node {
    /// `None` unless the name has both tables, and the OFFLINE one has rows.
    pub async fn time_boundary(&self, name: &str) -> Result<Option<TimeBoundary>> {
        let [offline, realtime] = &self.tables_named(spec::split_table_name(name).0)?[..] else { return Ok(None) };
        let (engine, groups, table) = (self.engine.clone(), groups_of(offline, Role::Offline, None), realtime.spec());
        let boundary = self.engine.runtime().spawn(async move { engine.time_boundary_ms(groups).await });
        let not_running = |error| NodeError::NotRunning { table: table.name.clone(), cause: format!(": {error}") };
        Ok(boundary.await?.map_err(not_running)?.zip(table.time_column).and_then(|(boundary, at)| {
            let (column, mut time_value) = (&table.columns[at], String::new());
            column.time_format.as_ref()?.write_text(boundary, &mut time_value).ok()?;
            Some(TimeBoundary { time_column: column.name.clone(), time_value })
        }))
    }
}
