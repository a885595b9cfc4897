//! What a partition hands to its group, and the checks that a row passes before any segment takes it.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null, take};
use arrow::datatypes::{DataType as ArrowType, Float64Type};
use arrow::error::ArrowError;
use gamay_spec::{Column, PartitionId, Progress};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::layout::Layout;

/// A row's place in the one order that breaks ties between equal versions. Rows with equal orders are from one
/// partition, where the later wins. No local clock or row number enters it, so a replay picks the same winners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Order {
    /// The partition's running maximum of record times.
    pub time_us: i64,
    /// Lineage depth, then stream, then partition.
    pub source: i64,
}

/// A record that was not stored, or not whole, by its place in the batch, and why.
pub type Rejected = (u32, String);

pub struct Batch<'a> {
    pub partition: &'a PartitionId,
    pub change: Change,
    /// Records that gave no row.
    pub rejected: Vec<Rejected>,
    /// A record's position and payload, for the rejects.
    pub describe: &'a dyn Fn(u32) -> (String, &'a [u8]),
    /// Where the partition stands after this batch.
    pub progress: Progress,
}

pub enum Change {
    /// Only the position moves.
    None,
    Rows(Rows),
    /// Removes every row that came before this time.
    Truncate {
        time_us: i64,
    },
    /// Deletes the one key in `delete`, and leaves its values under `new_key` for the put that follows to keep.
    MoveKey {
        delete: Rows,
        new_key: Vec<ArrayRef>,
    },
}

#[derive(Clone, Default)]
pub struct Rows {
    /// The table's columns, with no defaults applied.
    pub columns: Vec<ArrayRef>,
    /// For each column, the rows whose record named it, even as null.
    pub present: Vec<BooleanBuffer>,
    /// For each column, the rows that keep the stored value. May be empty.
    pub unchanged: Vec<Option<BooleanBuffer>>,
    /// The rows that hold only a key, and delete it at the version of the row they remove.
    pub erases: Option<BooleanBuffer>,
    /// For each row, [`Order::time_us`].
    pub times_us: Vec<i64>,
    /// For each row, the record that it came from.
    pub records: Vec<u32>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The rows for which `keep` holds.
    pub fn select(self, keep: impl Fn(usize) -> bool) -> Result<Self> {
        let kept: Vec<_> = (0..self.len()).filter(|&row| keep(row)).collect();
        if kept.len() == self.len() { Ok(self) } else { self.take(&kept) }
    }

    pub(super) fn take(&self, kept: &[usize]) -> Result<Self> {
        let indices = UInt32Array::from_iter_values(kept.iter().map(|&row| row as u32));
        let bits = |bits: &BooleanBuffer| kept.iter().map(|&row| bits.value(row)).collect();
        Ok(Self {
            columns: self.columns.iter().map(|column| take(column, &indices, None)).collect::<Result<_, _>>()?,
            present: self.present.iter().map(bits).collect(),
            unchanged: self.unchanged.iter().map(|flags| flags.as_ref().map(bits)).collect(),
            erases: self.erases.as_ref().map(bits),
            times_us: kept.iter().map(|&row| self.times_us[row]).collect(),
            records: kept.iter().map(|&row| self.records[row]).collect(),
        })
    }

    /// Splits off the rows of the records before `end`.
    pub fn take_before(&mut self, end: u32) -> Self {
        let count = self.records.partition_point(|&record| record < end);
        if count == self.len() {
            let none = self.slice(count, 0);
            return std::mem::replace(self, none);
        }
        let taken = self.slice(0, count);
        *self = self.slice(count, self.len() - count);
        taken
    }

    fn slice(&self, first: usize, count: usize) -> Self {
        let bits = |bits: &BooleanBuffer| bits.slice(first, count);
        Self {
            columns: self.columns.iter().map(|column| column.slice(first, count)).collect(),
            present: self.present.iter().map(bits).collect(),
            unchanged: self.unchanged.iter().map(|flags| flags.as_ref().map(bits)).collect(),
            erases: self.erases.as_ref().map(bits),
            times_us: self.times_us[first..][..count].to_vec(),
            records: self.records[first..][..count].to_vec(),
        }
    }

    /// Leaves out the rows in `faults`, and adds their records to `rejected`.
    pub fn without(self, faults: Vec<(usize, String)>, rejected: &mut Vec<Rejected>) -> Result<Self> {
        let mut is_bad = vec![false; self.len()];
        for (row, reason) in faults {
            if !std::mem::replace(&mut is_bad[row], true) {
                rejected.push((self.records[row], reason));
            }
        }
        self.select(|row| !is_bad[row])
    }

    pub(super) fn is_erase(&self, row: usize) -> bool {
        self.erases.as_ref().is_some_and(|erases| erases.value(row))
    }

    pub(super) fn is_unchanged(&self, column: usize, row: usize) -> bool {
        matches!(self.unchanged.get(column), Some(Some(flags)) if flags.value(row))
    }
}

impl Layout {
    /// The rows that the table cannot take whatever it holds, with the reasons.
    pub fn faults(&self, rows: &Rows) -> Result<Vec<(usize, String)>> {
        let columns = &self.table.columns;
        if !rows.columns.iter().map(|array| array.data_type().clone()).eq(columns.iter().map(Column::arrow_type)) {
            return Err(ArrowError::SchemaError("a batch does not have its table's types".to_owned()).into());
        }
        let nulls = |at: usize| {
            let nulls = rows.columns[at].nulls().map(|nulls| !nulls.inner());
            nulls.map(|nulls| nulls.set_indices().collect::<Vec<_>>()).unwrap_or_default()
        };
        let mut faults = Vec::new();
        for &at in self.key.iter().filter(|_| !self.table.ingestion.aggregates) {
            let reason = || format!("primary key column `{}` is null or missing", columns[at].name);
            faults.extend(nulls(at).into_iter().map(|row| (row, reason())));
        }
        let versions = self.upsert().map_or(&self.rank, |upsert| &upsert.comparison_columns);
        let set_versions = |row| versions.iter().filter(|&&at| rows.columns[at].is_valid(row)).count();
        if versions.len() > 1 || versions.iter().any(|&at| rows.columns[at].null_count() > 0) {
            let names = versions.iter().map(|&at| format!("`{}`", columns[at].name)).collect::<Vec<_>>().join(", ");
            let reason = match versions.len() {
                1 => format!("comparison column {names} is null or missing"),
                _ => format!("exactly one of the comparison columns {names} must have a value"),
            };
            let bad = (0..rows.len()).filter(|&row| !rows.is_erase(row) && set_versions(row) != 1);
            faults.extend(bad.map(|row| (row, reason.clone())));
        }
        // A partial update may leave out what the stored row has, so its merge checks this instead.
        if self.upsert().is_none_or(|upsert| upsert.partial.is_none()) {
            let deletes = self.deletes(rows)?;
            for (at, column) in columns.iter().enumerate().filter(|(_, column)| needs_value(column)) {
                let bad = nulls(at).into_iter().filter(|&row| !deletes.value(row) && !rows.is_unchanged(at, row));
                faults.extend(bad.map(|row| (row, missing_value(column))));
            }
        }
        Ok(faults)
    }

    /// The rows that delete their key: erases, and those whose delete column is true or 1.
    pub(super) fn deletes(&self, rows: &Rows) -> Result<BooleanBuffer> {
        let erases = rows.erases.clone().unwrap_or_else(|| BooleanBuffer::new_unset(rows.len()));
        let Some(column) = self.upsert().and_then(|upsert| upsert.delete_column) else { return Ok(erases) };
        let flagged: BooleanBuffer = match rows.columns[column].as_string_opt::<i32>() {
            Some(texts) => {
                texts.iter().map(|text| text.is_some_and(|t| t == "1" || t.eq_ignore_ascii_case("true"))).collect()
            }
            None => {
                let numbers = cast(&rows.columns[column], &ArrowType::Float64)?;
                numbers.as_primitive::<Float64Type>().iter().map(|number| number == Some(1.0)).collect()
            }
        };
        Ok(&erases | &flagged)
    }

    /// Comparison columns take none: with several, NULL says which of them a row does not use.
    pub(super) fn with_defaults(&self, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let fill = |(at, array): (usize, ArrayRef)| match &self.table.columns[at].default {
            Some(default) if array.null_count() > 0 && !self.rank.contains(&at) => {
                let missing: BooleanArray = is_null(&array)?;
                Ok(zip(&missing, &Scalar::new(default), &array)?)
            }
            _ => Ok(array),
        };
        columns.into_iter().enumerate().map(fill).collect()
    }

    pub(super) fn order_source(&self, partition: &PartitionId, depth: u16) -> i64 {
        let stream = self.table.streams.iter().position(|stream| stream.topic == partition.stream);
        i64::from(depth) << 40 | stream.map_or(0xff, |stream| stream as i64 & 0xff) << 32 | i64::from(partition.number)
    }
}

pub(super) fn needs_value(column: &Column) -> bool {
    column.not_null && column.default.is_none()
}

pub(super) fn missing_value(column: &Column) -> String {
    format!("column `{}` is declared notNull, and is null or missing", column.name)
}
