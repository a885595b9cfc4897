//! The conversions that functions apply to their arguments and results. They are those of `CAST`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast;

use super::call::collect;
use super::fail;
use crate::dialect::{self, TypeNames};
pub(super) use crate::dialect::{TIMESTAMP, convert as to, decimal};
use crate::render;
pub(super) use crate::result_schema::{pinot_name as type_name, result_type as plain_type};

/// The type that a name such as `LONG` or `STRING_ARRAY` stands for.
pub(super) fn named_type(name: &str) -> Result<DataType> {
    let name = ast::Ident::new(name.to_ascii_uppercase().replace("JSON", "STRING"));
    let field = TypeNames.plan_type_field(&ast::DataType::Custom(name.into(), Vec::new()))?;
    Ok(field.map_or(DataType::Null, |field| field.data_type().clone()))
}

pub(super) fn element(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            Some(field.data_type())
        }
        _ => None,
    }
}

/// The type in which the operators would compare two values.
pub(super) fn common_type(left: &DataType, right: &DataType) -> Result<DataType> {
    dialect::common_type(left, right)
        .map(|common| plain_type(&common))
        .ok_or_else(|| plan_datafusion_err!("cannot compare {} with {}", type_name(left), type_name(right)))
}

pub(super) fn to_millis(values: &ArrayRef) -> Result<ArrayRef> {
    match plain_type(values.data_type()) {
        DataType::Timestamp(..) | DataType::Utf8 => to(&to(values, &TIMESTAMP)?, &DataType::Int64),
        _ => to(values, &DataType::Int64),
    }
}

/// Text is taken to be JSON already.
pub(super) fn to_json(values: &ArrayRef) -> Result<ArrayRef> {
    let values = to(values, &plain_type(values.data_type()))?;
    if values.data_type().is_string() {
        return Ok(values);
    }
    let write = |row| match render::value(&values, row) {
        render::Value::Null => Ok(None),
        value => serde_json::to_string(&value).map(Some).map_err(fail),
    };
    collect((0..values.len()).map(write))
}

/// Arrays whose values are all in use, so that work on the values is not wasted on a slice's neighbours.
pub(super) fn to_lists(values: &ArrayRef, list_type: &DataType) -> Result<ArrayRef> {
    if element(values.data_type()).is_none() {
        let offsets = OffsetBuffer::from_repeated_length(1, values.len());
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let lists: ArrayRef = Arc::new(ListArray::try_new(field, offsets, values.clone(), values.logical_nulls())?);
        return to(&lists, list_type);
    }
    let Some(lists) = values.as_list_opt::<i32>() else { return to_lists(&to(values, list_type)?, list_type) };
    let (field, offsets, elements, nulls) = lists.clone().into_parts();
    let used = elements.slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize);
    let offsets = if offsets[0] == 0 { offsets } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    to(&(Arc::new(ListArray::try_new(field, offsets, used, nulls)?) as ArrayRef), list_type)
}

pub(super) fn try_map_longs(values: &ArrayRef, map: impl Fn(i64) -> Result<i64>) -> Result<ArrayRef> {
    let mapped: Int64Array = values.as_primitive::<Int64Type>().try_unary(map)?;
    Ok(Arc::new(mapped))
}
