//! What of a table one key group reads and keeps.

use arrow::array::ArrayRef;
use gamay_segment::{KeyGroups, KeySet, Rows};
use gamay_spec::{PartitionId, Table};
use object_store::path::Path;

use super::pipeline::{Event, EventKind, Prepared};
use crate::error::Result;
use crate::storage::TableEntry;

#[derive(Clone)]
pub(super) struct Scope {
    pub groups: KeyGroups,
    pub number: u32,
}

/// The group of each row, where keys decide it.
pub(super) fn groups_of(groups: &KeyGroups, table: &Table, rows: &Rows) -> Result<Vec<Option<u32>>> {
    let key: Vec<_> = table.primary_key.iter().map(|&at| rows.columns[at].clone()).collect();
    Ok(groups.of_each(&KeySet::new(&key)?))
}

impl Scope {
    pub fn folder(&self, entry: &TableEntry) -> Path {
        entry.group_path(self.number)
    }

    pub fn push_log_folder(&self, entry: &TableEntry) -> Path {
        entry.push_log_path(self.number)
    }

    pub fn reads(&self, partition: &PartitionId) -> bool {
        partition.stream == PartitionId::PUSH_STREAM
            || self.groups.share_partitions()
            || self.groups.of_partition(partition.number) == self.number
    }

    /// For rows that are given to every group that has a key among them. The first keeps those without a key.
    pub fn keep_own(&self, table: &Table, rows: Rows) -> Result<Rows> {
        if !self.groups.go_by_key() {
            return Ok(rows);
        }
        let groups = groups_of(&self.groups, table, &rows)?;
        Ok(rows.select(|row| groups[row].unwrap_or(0) == self.number)?)
    }

    /// Leaves what this group keeps of a batch. Where it reads the partition alone, a key of another group would be
    /// lost, so the first record with one is returned, and must not be applied.
    pub fn narrow(&self, table: &Table, partition: &PartitionId, batch: &mut Prepared) -> Result<Option<u32>> {
        if !self.groups.go_by_key() {
            return Ok(None);
        }
        if partition.stream == PartitionId::PUSH_STREAM {
            batch.rows = self.keep_own(table, std::mem::take(&mut batch.rows))?;
            return Ok(None);
        }
        let (groups, home) = (groups_of(&self.groups, table, &batch.rows)?, self.groups.of_partition(partition.number));
        let is_own = |row: usize| groups[row].unwrap_or(home) == self.number;
        if !self.groups.share_partitions() {
            return Ok((0..groups.len()).find(|&row| !is_own(row)).map(|row| batch.rows.records[row]));
        }
        batch.rows = std::mem::take(&mut batch.rows).select(is_own)?;
        if home != self.number {
            (batch.rejected, batch.skipped) = Default::default();
        }
        // A key change between two groups is a plain delete in one and a plain put in the other.
        let has_both_keys = |event: &Event, other: &[ArrayRef]| {
            batch.rows.records.contains(&event.record)
                && KeySet::new(other).is_ok_and(|key| self.groups.of_each(&key) == [Some(self.number)])
        };
        batch.events.retain(|event| match &event.kind {
            EventKind::Truncate => true,
            EventKind::MovedAway { new_key: other } | EventKind::MovedHere { old_key: other } => {
                has_both_keys(event, other)
            }
        });
        Ok(None)
    }
}
