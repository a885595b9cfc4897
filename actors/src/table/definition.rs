//! A table's schema and config, checked, with the SQL in them compiled.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use gamay_query::transform::{self, Transforms};
use gamay_segment::{Expression, Layout, MergeFunctions, SegmentError};
use gamay_spec::{self as spec, Column, Mode, Schema, Strategy};
use gamay_stream_plugins::decode::{self, Decoder, SourceField};
use serde_json::Value;

use super::evolution::{derivations, schema_of};
use super::lifecycle::Purge;
use super::unread::UnreadFields;
use crate::error::{NodeError, Result};

pub(crate) struct Definition {
    pub schema: Arc<Schema>,
    /// As it is stored.
    pub config: Value,
    pub spec: Arc<spec::Table>,
    pub transforms: Transforms,
    /// Since this definition was put in place.
    pub unread_fields: UnreadFields,
    pub(super) standing_purge: Option<Purge>,
}

impl Definition {
    pub fn new(schema: Arc<Schema>, config: &Value) -> Result<Self> {
        let spec = Arc::new(spec::Table::parse(&schema, config, &|name| std::env::var(name).ok())?);
        let (config, transforms) = (spec::normalized_config(config)?, Transforms::plan(&spec)?);
        let standing_purge = spec.lifecycle.purge.as_ref().map(|it| compile_purge(&it.predicate, &spec)).transpose()?;
        let definition =
            Self { schema, config, spec, transforms, unread_fields: UnreadFields::default(), standing_purge };
        definition.layout(Vec::new())?;
        definition.spec.streams.iter().try_for_each(|stream| definition.decoder(&stream.decoder).map(drop))?;
        Ok(definition)
    }

    pub fn source_fields(&self) -> Vec<SourceField> {
        self.transforms.source_fields().iter().map(Into::into).collect()
    }

    pub fn decoder(&self, format: &spec::Decoder) -> Result<Box<dyn Decoder>> {
        Ok(decode::decoder_for_transforms(format, &self.spec, &self.source_fields(), &self.transforms.origins())?)
    }

    pub fn layout(&self, column_history: Vec<String>) -> Result<Layout> {
        let (mut functions, columns) = (MergeFunctions::default(), &self.spec.columns);
        if let Mode::Upsert(upsert) = &self.spec.mode {
            let fields =
                |prefix| columns.iter().map(move |c| Field::new(format!("{prefix}{}", c.name), c.arrow_type(), true));
            for (at, strategy) in upsert.partial.iter().flatten().enumerate() {
                if let Strategy::Custom(sql) = strategy {
                    functions.custom.push((
                        at,
                        ColumnExpression::compile(sql, fields("old.").chain(fields("new.")), &columns[at])?,
                    ));
                }
            }
            for spec::Transform { column, expression } in &upsert.post_merge_transforms {
                let at =
                    columns.iter().position(|candidate| candidate.name == *column).expect("the config names a column");
                functions.post_merge.push((at, ColumnExpression::compile(expression, fields(""), &columns[at])?));
            }
        }
        Ok(Layout::new(self.spec.clone(), column_history, functions).with_derived(derivations(&self.spec)))
    }
}

pub(super) fn compile_purge(predicate: &str, table: &spec::Table) -> Result<Purge> {
    let (all, target) = (schema_of(&table.columns), Column::new("predicate", spec::DataType::Boolean));
    let compiled = transform::compile(predicate, &all).map_err(|error| NodeError::Predicate(error.to_string()))?;
    if *compiled.data_type() != target.arrow_type() {
        return Err(NodeError::Predicate("it is not a condition; write one such as `city = 'Oslo'`".to_owned()));
    }
    let fields = all.fields().iter().map(|field| Field::clone(field));
    Ok(Purge::new(ColumnExpression::compile(predicate, fields, &target)?, table))
}

/// SQL whose results must fit a column.
struct ColumnExpression {
    expression: transform::Expression,
    inputs: Vec<usize>,
    schema: SchemaRef,
    target: Column,
}

impl ColumnExpression {
    fn compile(sql: &str, fields: impl Iterator<Item = Field>, target: &Column) -> Result<Arc<dyn Expression>> {
        let all = ArrowSchema::new(fields.collect::<Vec<_>>());
        // Compiled again over just the fields that it reads, so that no other is fetched from stored rows.
        let inputs = transform::compile(sql, &all)?.inputs().to_vec();
        let schema = Arc::new(all.project(&inputs).map_err(SegmentError::from)?);
        Ok(Arc::new(Self { expression: transform::compile(sql, &schema)?, inputs, schema, target: target.clone() }))
    }
}

impl Expression for ColumnExpression {
    fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, SegmentError> {
        let count = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs, &count)?;
        let results = self.expression.evaluate(&batch).map_err(|error| SegmentError::Expression(error.into()))?;
        let (values, mut faults) = decode::coerce(&results, &self.target);
        faults.pop().map_or(Ok(values), |(_, reason)| Err(SegmentError::Expression(reason.into())))
    }
}
