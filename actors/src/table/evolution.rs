//! What a changed schema means for the rows that are stored: which columns can be computed, and whether values fit.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::CastOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use gamay_query::transform::{self, Transforms};
use gamay_segment::{Expression, Group, Part, SegmentBatches, SegmentError, checked_cast, system_table};
use gamay_spec::{self as spec, Column, DataType, Role};
use gamay_stream_plugins::decode::coerce;

use crate::error::{NodeError, Result};

pub(super) fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Schema {
    Schema::new(
        columns.into_iter().map(|column| Field::new(&column.name, column.arrow_type(), true)).collect::<Vec<_>>(),
    )
}

/// The transforms that read only other columns of the table, each with its own column.
pub(super) fn derivations(table: &spec::Table) -> Vec<(usize, Arc<dyn Expression>)> {
    let (columns, stored) = (&table.columns, schema_of(&table.columns));
    let derivation = |transform: &spec::Transform| {
        let at = columns.iter().position(|column| column.name == transform.column)?;
        let inputs = transform::compile(&transform.expression, &stored).ok()?.inputs().to_vec();
        // An aggregated row no longer tells what its records held.
        let is_aggregate = |&at: &usize| table.ingestion.aggregates && columns[at].role == Role::Metric;
        if inputs.contains(&at) || inputs.iter().chain([&at]).any(is_aggregate) {
            return None;
        }
        let mut alone = system_table(&table.name, inputs.iter().chain([&at]).map(|&at| columns[at].clone()).collect());
        alone.ingestion.transforms.push(transform.clone());
        let transforms = Transforms::plan(&alone).ok().filter(|it| it.source_fields().is_empty())?;
        Some((at, Arc::new(Derivation { transforms, inputs, schema: Arc::new(schema_of(&alone.columns)) }) as _))
    };
    table.ingestion.transforms.iter().filter_map(derivation).collect()
}

/// Runs one transform as ingestion would. A row that it fails on is stored already, and so gets NULL.
struct Derivation {
    transforms: Transforms,
    inputs: Vec<usize>,
    /// The inputs, and then the target.
    schema: SchemaRef,
}

impl Expression for Derivation {
    fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    fn evaluate(&self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, SegmentError> {
        let target = self.inputs.len();
        columns.push(new_null_array(self.schema.field(target).data_type(), rows));
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        Ok(self
            .transforms
            .apply(&batch, &[], &|values, column| (coerce(values, column).0, Vec::new()))
            .rows
            .column(target)
            .clone())
    }
}

/// A decimal that gains fraction digits loses as many before the point. This blocks.
pub(super) fn check_stored_values(group: &Group, new: &spec::Table) -> Result<()> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    for (at, old) in group.layout().table.columns.iter().enumerate() {
        let is_rescaled = |new: &&Column| new.name == old.name && new.data_type != old.data_type;
        let (DataType::BigDecimal { .. }, Some(new)) = (old.data_type, new.columns.iter().find(is_rescaled)) else {
            continue;
        };
        for view in group.snapshot(Part::Rows)?.segments {
            let mut batches = SegmentBatches::new(view.live_rows());
            while let Some(rows) = batches.next(&view.segment, &[at])? {
                checked_cast(&view.segment.column(at)?.read(&rows)?, &new.arrow_type(), &exact)
                    .map_err(|_| NodeError::ScaleTooLarge(old.name.clone()))?;
            }
        }
    }
    Ok(())
}
