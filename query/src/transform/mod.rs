//! Ingestion transforms and filters: the SQL of queries, applied to batches of decoded rows.

mod expression;
mod plan;
#[cfg(test)]
mod tests;
mod uses;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr_common::utils::scatter;
use gamay_spec::Column;
use itertools::Itertools;

pub use self::expression::{Expression, compile};
use crate::QueryError;
use crate::dialect::convert;

#[derive(Debug, thiserror::Error)]
pub enum TransformError {
    #[error("the transform for `{column}` is invalid: {cause}")]
    Transform { column: String, cause: QueryError },
    #[error("the filter is invalid: {0}")]
    Filter(QueryError),
    #[error("`{0}` has more than one transform; keep one")]
    Duplicate(String),
    #[error("the transforms for {0} wait for each other's results; break the cycle")]
    Cycle(String),
}

/// Rows by number, each with a reason.
pub type Rejects = Vec<(u32, String)>;

/// For each input, the rows in which it came as a placeholder for "as it was". May be empty.
pub type Unchanged<'a> = &'a [Option<BooleanBuffer>];

/// Gives values as a column's type, with the rows that do not fit.
pub type Coerce<'a> = &'a dyn Fn(&ArrayRef, &Column) -> (ArrayRef, Rejects);

/// A table's transforms and filter, planned.
#[derive(Debug)]
pub struct Transforms {
    column_count: usize,
    source_fields: Vec<Column>,
    /// In the order in which they run.
    steps: Vec<Step>,
    filter: Option<Filter>,
}

#[derive(Debug)]
struct Step {
    name: String,
    expression: Expression,
    /// The table's columns, the source fields, and what earlier steps added.
    input: SchemaRef,
    /// `None` for a name that only later steps read, which is added after the last column.
    target: Option<(usize, Column)>,
    /// Such a step converts the value that its target came with, where others only fill a NULL.
    reads_itself: bool,
}

#[derive(Debug)]
struct Filter {
    expression: Expression,
    input: SchemaRef,
    reads_results: bool,
}

pub struct Transformed {
    /// The table's columns, with as many rows as came in.
    pub rows: RecordBatch,
    /// For each of the table's columns, the rows that keep the stored value.
    pub unchanged: Vec<Option<BooleanBuffer>>,
    /// The rows that the filter drops. None of them is among the rejects.
    pub dropped: BooleanBuffer,
    /// In order, and at most one for each row.
    pub rejects: Rejects,
}

impl Transforms {
    /// The fields outside the schema that the decoder must supply.
    pub fn source_fields(&self) -> &[Column] {
        &self.source_fields
    }

    /// Whether [`Self::apply`] would change nothing.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.filter.is_none()
    }

    /// For each of the table's columns, the columns and source fields that it is made from: itself, if not computed.
    pub fn origins(&self) -> Vec<Vec<usize>> {
        let mut origins = (0..self.column_count + self.source_fields.len()).map(|input| vec![input]).collect_vec();
        for step in &self.steps {
            let inputs = step.expression.inputs().iter().flat_map(|&input| &origins[input]).copied().unique().collect();
            step.store(&mut origins, inputs);
        }
        origins.truncate(self.column_count);
        origins
    }

    /// What is computed from an unchanged input is unchanged too, and a filter that reads one keeps the row.
    ///
    /// # Panics
    /// If `rows` is not the table's columns followed by the source fields.
    pub fn apply(&self, rows: &RecordBatch, unchanged: Unchanged, coerce: Coerce) -> Transformed {
        let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let batch = |schema: SchemaRef, columns: &[ArrayRef]| {
            RecordBatch::try_new_with_options(schema, columns.to_vec(), &count).expect("the columns are as planned")
        };
        let (mut columns, mut rejects) = (rows.columns().to_vec(), Rejects::new());
        let mut unchanged = unchanged.to_vec();
        unchanged.resize(columns.len(), None);
        for step in &self.steps {
            let (mut values, mut failures) = step.run(&batch(step.input.clone(), &columns), coerce);
            let kept = step.unchanged_rows(&columns, &unchanged);
            if let Some(kept) = &kept {
                values = nullif(&values, &kept.clone().into()).expect("the mask has a bit for each row");
                failures.retain(|&(row, _)| !kept.value(row as usize));
            }
            rejects.extend(failures.into_iter().map(|(row, why)| (row, format!("transform `{}`: {why}", step.name))));
            step.store(&mut columns, values);
            step.store(&mut unchanged, kept);
        }
        let dropped = match &self.filter {
            Some(filter) => filter.run(&batch(filter.input.clone(), &columns), &unchanged, &mut rejects),
            None => BooleanBuffer::new_unset(rows.num_rows()),
        };
        unchanged.truncate(self.column_count);
        rejects.sort_by_key(|(row, _)| *row);
        rejects.dedup_by_key(|(row, _)| *row);
        let table_fields = rows.schema_ref().fields().iter().take(self.column_count).cloned().collect_vec();
        let schema = Arc::new(arrow::datatypes::Schema::new(table_fields));
        Transformed { rows: batch(schema, &columns[..self.column_count]), unchanged, dropped, rejects }
    }
}

/// The rows in which any of these inputs is unchanged.
fn any_unchanged<'a>(inputs: impl IntoIterator<Item = &'a usize>, unchanged: Unchanged) -> Option<BooleanBuffer> {
    inputs.into_iter().filter_map(|&input| unchanged[input].clone()).reduce(|some, others| &some | &others)
}

impl Step {
    /// Puts something about the result in its place, in a list that has an entry for each input.
    fn store<T>(&self, list: &mut Vec<T>, entry: T) {
        match &self.target {
            Some((index, _)) => list[*index] = entry,
            None => list.push(entry),
        }
    }

    /// A target that came as a placeholder stays so, and one that came with a value of its own keeps that.
    fn unchanged_rows(&self, columns: &[ArrayRef], unchanged: Unchanged) -> Option<BooleanBuffer> {
        let target = self.target.as_ref().map(|(index, _)| index);
        let rows = any_unchanged(self.expression.inputs().iter().chain(target), unchanged)?;
        match target.filter(|_| !self.reads_itself) {
            Some(&index) => columns[index].nulls().map(|given| &rows & &!given.inner()),
            None => Some(rows),
        }
    }

    fn run(&self, rows: &RecordBatch, coerce: Coerce) -> (ArrayRef, Rejects) {
        let Some((index, column)) = &self.target else {
            return evaluate_or_reject(rows, self.expression.data_type(), &|rows| self.expression.evaluate(rows));
        };
        let compute = |rows: &RecordBatch| {
            let (values, mut rejects) =
                evaluate_or_reject(rows, self.expression.data_type(), &|rows| self.expression.evaluate(rows));
            let (values, misfits) = coerce(&values, column);
            rejects.extend(misfits);
            (values, rejects)
        };
        let given = rows.column(*index);
        let missing = match given.nulls() {
            _ if self.reads_itself || given.null_count() == given.len() => return compute(rows),
            Some(nulls) if nulls.null_count() > 0 => BooleanArray::from(!nulls.inner()),
            _ => return (given.clone(), Rejects::new()),
        };
        let (values, rejects) = compute(&filter_record_batch(rows, &missing).expect("the mask has a bit for each row"));
        let places = missing.values().set_indices_u32().collect_vec();
        match scatter(&missing, &values).and_then(|values| Ok(zip(&missing, &values, given)?)) {
            Ok(merged) => (merged, rejects.into_iter().map(|(row, why)| (places[row as usize], why)).collect()),
            Err(error) => (given.clone(), places.into_iter().map(|row| (row, error.message().into_owned())).collect()),
        }
    }
}

impl Filter {
    /// A verdict that may rest on a failed transform does not count: that row is a reject.
    fn run(&self, rows: &RecordBatch, unchanged: Unchanged, rejects: &mut Rejects) -> BooleanBuffer {
        let test = |rows: &RecordBatch| {
            convert(&self.expression.evaluate(rows)?, &DataType::Boolean).map_err(|e| QueryError::invalid(e.message()))
        };
        let (verdicts, mut failures) = evaluate_or_reject(rows, &DataType::Boolean, &test);
        let mut dropped = verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)).collect_vec();
        if let Some(unknown) = any_unchanged(self.expression.inputs(), unchanged) {
            unknown.set_indices().for_each(|row| dropped[row] = false);
            failures.retain(|&(row, _)| !unknown.value(row as usize));
        }
        if self.reads_results {
            rejects.iter().for_each(|&(row, _)| dropped[row as usize] = false);
        } else {
            rejects.retain(|&(row, _)| !dropped[row as usize]);
        }
        rejects.extend(failures.into_iter().map(|(row, why)| (row, format!("filter: {why}"))));
        dropped.into()
    }
}

/// The rows on which `evaluate` fails are rejected, and their values are NULL.
fn evaluate_or_reject(
    rows: &RecordBatch,
    data_type: &DataType,
    evaluate: &dyn Fn(&RecordBatch) -> Result<ArrayRef, QueryError>,
) -> (ArrayRef, Rejects) {
    let (count, mut rejects) = (rows.num_rows(), Rejects::new());
    let reject = |row, error: &QueryError| rejects.push((row as u32, error.message.clone()));
    match gamay_segment::bisect(count, data_type, |run| evaluate(&rows.slice(run.start, run.len())), reject) {
        Ok(values) => (values, rejects),
        Err(error) => {
            (new_null_array(data_type, count), (0..count as u32).map(|row| (row, error.to_string())).collect())
        }
    }
}
