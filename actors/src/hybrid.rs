//! Reads an OFFLINE and a REALTIME table of one name as one: the first up to a time boundary, the second after it.

use std::sync::Arc;

use gamay_query::scan::TableData;
use gamay_segment::{Group, KeySet, Part, SegmentError, Snapshot};
use gamay_spec::{self as spec, Mode};
use serde::Serialize;

use crate::error::{NodeError, Result};
use crate::node::{Node, Registry};
use crate::table::Table;

const HOUR_MS: i64 = 3_600_000;

/// Both sides have the same columns.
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

    /// The newest OFFLINE day (or hour) may not be whole yet, so REALTIME answers for it.
    fn boundary_ms(&self, offline: &Snapshot) -> Result<Option<i64>, SegmentError> {
        let margin = if self.offline.layout().table.lifecycle.is_pushed_hourly { HOUR_MS } else { 24 * HOUR_MS };
        let mut filled = offline.segments.iter().filter(|view| view.live.count() > 0);
        let end = filled.try_fold(None, |end, view| view.segment.end_time().map(|time| time.max(end)))?;
        Ok(end.map(|end| end.saturating_sub(margin)))
    }
}

impl TableData for Hybrid {
    /// No key map spans both sides, so together they are read as an append-only table.
    fn spec(&self) -> Arc<spec::Table> {
        match &self.realtime.layout().table {
            table if table.mode == Mode::Append => table.clone(),
            table => Arc::new(spec::Table { mode: Mode::Append, ..spec::Table::clone(table) }),
        }
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let (mut both, mut realtime) = (self.offline.snapshot(Part::Rows)?, self.realtime.snapshot(Part::Rows)?);
        if let Some(boundary) = self.boundary_ms(&both)? {
            both.segments.iter_mut().try_for_each(|view| view.hide_between(&(boundary + 1..=i64::MAX)))?;
            realtime.segments.iter_mut().try_for_each(|view| view.hide_between(&(i64::MIN..=boundary)))?;
        }
        both.segments.append(&mut realtime.segments);
        Ok(both)
    }
}

impl Node {
    /// `None` unless the name has both tables, and the OFFLINE one has rows.
    pub async fn time_boundary(&self, name: &str) -> Result<Option<TimeBoundary>> {
        let [offline, realtime] = &self.tables_named(spec::split_table_name(name).0)?[..] else { return Ok(None) };
        let hybrid = Hybrid::of(&self.registry, offline, realtime)?;
        let find = move || {
            let (table, boundary) = (hybrid.spec(), hybrid.boundary_ms(&hybrid.offline.snapshot(Part::Rows)?)?);
            Ok(boundary.zip(table.time_column).and_then(|(boundary, at)| {
                let (column, mut time_value) = (&table.columns[at], String::new());
                column.time_format.as_ref()?.write_text(boundary, &mut time_value).ok()?;
                Some(TimeBoundary { time_column: column.name.clone(), time_value })
            }))
        };
        tokio::task::spawn_blocking(find).await?
    }
}
