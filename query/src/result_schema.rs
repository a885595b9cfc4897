//! The names and types of a result's columns.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use gamay_spec::DataType as ColumnType;
use itertools::Itertools;

use crate::dialect::{TIMESTAMP, convert};

/// Results use only the Arrow types that columns have, lists of them, and `Null`.
#[derive(Clone, Debug)]
pub struct ResultSchema {
    pub arrow: SchemaRef,
    /// Pinot's name for each column's type, such as `LONG` or `STRING_ARRAY`.
    pub types: Vec<String>,
}

impl ResultSchema {
    /// Each column comes with its name, its planned type and, if it is read straight from a table, its type there.
    pub(crate) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, &'a DataType, Option<ColumnType>)>) -> Self {
        let (fields, types): (Vec<_>, _) = columns
            .into_iter()
            .map(|(name, planned, declared)| {
                let data_type = result_type(planned);
                let type_name = type_name(&data_type, declared);
                (Field::new(name, data_type, true), type_name)
            })
            .unzip();
        Self { arrow: Arc::new(Schema::new(fields)), types }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.arrow.fields().iter().map(|field| field.name().as_str())
    }

    /// Gives a batch from the plan this schema's names and types.
    pub(crate) fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let pairs = batch.columns().iter().zip(self.arrow.fields());
        let columns = pairs.map(|(column, field)| convert(column, field.data_type())).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), columns, &options)?)
    }
}

/// The nearest type that Pinot has.
pub(crate) fn result_type(planned: &DataType) -> DataType {
    use DataType::*;
    match planned {
        Null | Boolean | Int32 | Int64 | Float32 | Float64 => planned.clone(),
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            ColumnType::BigDecimal { scale: *scale }.arrow()
        }
        Timestamp(..) | Date32 | Date64 => TIMESTAMP,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            DataType::new_list(result_type(element.data_type()), true)
        }
        Dictionary(_, values) => result_type(values),
        _ => Utf8,
    }
}

/// Pinot's name for a type, for messages.
pub(crate) fn pinot_name(data_type: &DataType) -> String {
    type_name(&result_type(data_type), None)
}

fn type_name(data_type: &DataType, declared: Option<ColumnType>) -> String {
    let name = match (data_type, declared) {
        (DataType::List(element), _) => return format!("{}_ARRAY", type_name(element.data_type(), None)),
        (DataType::Utf8, Some(ColumnType::Json | ColumnType::Map)) => "JSON",
        (DataType::Utf8, Some(ColumnType::Uuid)) => "UUID",
        (DataType::Null, _) => "UNKNOWN",
        (DataType::Boolean, _) => "BOOLEAN",
        (DataType::Int32, _) => "INT",
        (DataType::Int64, _) => "LONG",
        (DataType::Float32, _) => "FLOAT",
        (DataType::Float64, _) => "DOUBLE",
        (DataType::Decimal256(..), _) => "BIG_DECIMAL",
        (DataType::Timestamp(..), _) => "TIMESTAMP",
        (DataType::Binary, _) => "BYTES",
        _ => "STRING",
    };
    name.to_owned()
}
