//! Builds a batch a row at a time, and takes back whole the rows of a record that fails.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use gamay_spec::Column;

use super::column::{Cell, ColumnBuilder};
use super::value::Value;
use super::{BadRecord, SourceField};

/// A column that the open row has not named lags behind, and is padded when it is next touched. So a row costs what
/// it sets, however wide the table is.
pub(crate) struct Rows {
    schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    /// The number of finished rows, and so the index of the open one.
    len: usize,
    /// The open row's values that did not fit, by column. They wait for its end, as a later field may replace them.
    faults: Vec<(usize, String)>,
    /// The open row's columns whose field matched only when case was ignored.
    loosely_named: Vec<usize>,
}

impl Rows {
    pub fn new(columns: &[Column], source_fields: &[SourceField]) -> Self {
        let mut columns: Vec<_> =
            columns
                .iter()
                .map(|column| ColumnBuilder::new(&column.name, column.data_type, column.multi_value))
                .chain(source_fields.iter().map(|field| {
                    ColumnBuilder::new(&field.name, field.data_type, field.multi_value).keeping_any_value()
                }))
                .collect();
        let field = |column: &mut ColumnBuilder| {
            let data_type = column.finish().data_type().clone();
            Field::new(&column.name, data_type, true)
        };
        let schema = Arc::new(Schema::new(columns.iter_mut().map(field).collect::<Vec<_>>()));
        Self { schema, columns, len: 0, faults: Vec::new(), loosely_named: Vec::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn columns(&self) -> &[ColumnBuilder] {
        &self.columns
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// For filling a column whole, while there are no rows.
    pub fn builder(&mut self, column: usize) -> &mut ColumnBuilder {
        &mut self.columns[column]
    }

    /// The column of the value that rejects the open row.
    pub fn faulty_column(&self) -> Option<usize> {
        self.faults.first().map(|(column, _)| *column)
    }

    /// Whether the open row has named the column.
    #[inline]
    pub fn is_named(&self, column: usize) -> bool {
        self.columns[column].len() > self.len
    }

    /// Whether the open row has a value in the column.
    pub fn is_set(&self, column: usize) -> bool {
        self.columns[column].cell(self.len) == Cell::Set
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn is_named_exactly(&self, column: usize) -> bool {
        self.is_named(column) && !self.loosely_named.contains(&column)
    }

    pub fn note_loose_name(&mut self, column: usize) {
        self.loosely_named.push(column);
    }

    /// Sets a column of the open row, in place of any earlier value.
    ///
    /// Values go by reference from here down, as copying one that was just written stalls the processor.
    #[inline(always)]
    pub fn set(&mut self, column: usize, value: &Value) {
        if let Err(misfit) = self.cleared(column).push(value) {
            self.fault(column, *value, misfit);
        }
    }

    /// Sets a column to no value. Elements may follow.
    #[inline]
    pub fn set_empty(&mut self, column: usize, cell: Cell) {
        self.cleared(column).push_empty(cell);
    }

    #[inline]
    pub fn push_element(&mut self, column: usize, index: usize, value: &Value) {
        if let Err(misfit) = self.columns[column].push_element(index, value) {
            self.fault(column, *value, misfit);
        }
    }

    /// Copies a column from an earlier row, and returns the bytes that took.
    pub fn repeat(&mut self, column: usize, row: usize) -> usize {
        self.cleared(column).repeat(row)
    }

    /// Gives the open row a value that rejects it.
    pub fn refuse(&mut self, column: usize, value: Value, reason: impl Display) {
        self.set_empty(column, Cell::Null);
        self.fault(column, value, reason);
    }

    /// Marks the value that the open row has in this column as one that rejects the row.
    #[cold]
    pub fn fault(&mut self, column: usize, value: Value, reason: impl Display) {
        if self.faults.last().is_none_or(|(last, _)| *last != column) {
            self.faults.push((column, self.columns[column].mismatch(value, reason)));
        }
    }

    #[inline(always)]
    fn cleared(&mut self, column: usize) -> &mut ColumnBuilder {
        if self.columns[column].len() != self.len {
            self.unset(column);
        }
        &mut self.columns[column]
    }

    /// Makes the open row forget all it had for this column.
    #[inline(never)]
    pub fn unset(&mut self, column: usize) {
        if self.is_named(column) {
            self.faults.retain(|(other, _)| *other != column);
            self.loosely_named.retain(|other| *other != column);
        }
        self.columns[column].resize(self.len);
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<(), BadRecord> {
        if let Some((_, reason)) = self.faults.first() {
            return Err(BadRecord::new(reason));
        }
        self.loosely_named.clear();
        self.len += 1;
        Ok(())
    }

    /// Drops the open row, then drops finished rows or adds empty ones until there are `len`.
    pub fn resize(&mut self, len: usize) {
        let kept = len.min(self.len);
        for column in self.columns.iter_mut().filter(|column| column.len() > kept) {
            column.resize(kept);
        }
        self.faults.clear();
        self.loosely_named.clear();
        self.len = len;
    }

    /// For each of the first `count` columns, the finished rows whose cell passes `test`.
    pub fn cells_where(&mut self, count: usize, test: impl Fn(Cell) -> bool + Copy) -> Vec<BooleanBuffer> {
        let if_all_set = match test(Cell::Set) {
            true => BooleanBuffer::new_set(self.len),
            false => BooleanBuffer::new_unset(self.len),
        };
        let bits = |column: &mut ColumnBuilder| {
            column.resize(self.len);
            if column.is_all_set() { if_all_set.clone() } else { column.rows_where(test) }
        };
        self.columns[..count].iter_mut().map(bits).collect()
    }

    pub fn finish(&mut self) -> RecordBatch {
        let len = std::mem::take(&mut self.len);
        let finish = |column: &mut ColumnBuilder| {
            column.resize(len);
            column.finish()
        };
        let arrays = self.columns.iter_mut().map(finish).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).expect("the builders gave the schema")
    }
}
