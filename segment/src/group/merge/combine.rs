//! The strategies that make a new value from an old and a new one, neither of them NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::numeric::add;
use arrow::compute::{interleave, kernels::zip::zip};
use arrow::datatypes::{Decimal256Type, Field};
use arrow::error::ArrowError;
use gamay_spec::{Column, DataType, Strategy};
use serde_json::value::RawValue;

use crate::cells::Cells;
use crate::error::Result;

/// A list or document that has grown past this is refused, as a record of that size would be.
const MOST_ELEMENTS: usize = 1 << 20;
const MOST_DOCUMENT_BYTES: usize = 16 << 20;

pub(crate) fn combine(strategy: &Strategy, column: &Column, old: &ArrayRef, new: &ArrayRef) -> Result<ArrayRef> {
    Ok(match strategy {
        Strategy::Increment => {
            let sums = add(old, new)?;
            if let Some(decimals) = sums.as_primitive_opt::<Decimal256Type>() {
                decimals.validate_decimal_precision(DataType::DECIMAL_PRECISION)?;
            }
            sums
        }
        Strategy::Max | Strategy::Min => {
            let (old_cells, new_cells) = (Cells::from_arrow(old)?, Cells::from_arrow(new)?);
            let takes_new =
                (0..old.len()).map(|row| (new_cells.get(row) > old_cells.get(row)) == (*strategy == Strategy::Max));
            zip(&takes_new.collect::<Vec<_>>().into(), new, old)?
        }
        Strategy::Append | Strategy::Union => {
            join_lists(column, old.as_list(), new.as_list(), *strategy == Strategy::Union)?
        }
        _ => {
            let documents = old.as_string::<i32>().iter().zip(new.as_string::<i32>());
            let patched = documents.map(|(target, patch)| match merge_patch(target, patch.unwrap_or("null")) {
                Ok(document) if document.len() <= MOST_DOCUMENT_BYTES => Ok(Some(document)),
                Ok(_) => Err(ArrowError::ComputeError(format!("it would pass {MOST_DOCUMENT_BYTES} bytes"))),
                Err(error) => Err(ArrowError::JsonError(error.to_string())),
            });
            Arc::new(patched.collect::<Result<StringArray, _>>()?)
        }
    })
}

fn join_lists(column: &Column, old: &ListArray, new: &ListArray, as_set: bool) -> Result<ArrayRef> {
    let lists = [old, new];
    let values = [Cells::from_arrow(old.values())?.values, Cells::from_arrow(new.values())?.values];
    let (mut elements, mut lengths, mut joined) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..old.len() {
        for (side, list) in lists.iter().enumerate() {
            joined.extend((list.offsets()[row]..list.offsets()[row + 1]).map(|at| (side, at as usize)));
        }
        if as_set {
            joined.sort_by_key(|&(side, at)| values[side].get(at));
            joined.dedup_by_key(|&mut (side, at)| values[side].get(at));
        }
        if joined.len() > MOST_ELEMENTS {
            return Err(ArrowError::ComputeError(format!("it would hold more than {MOST_ELEMENTS} values")).into());
        }
        lengths.push(joined.len());
        elements.append(&mut joined);
    }
    let item = Arc::new(Field::new_list_field(column.data_type.arrow(), true));
    let elements = interleave(&[old.values(), new.values()], &elements)?;
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), elements, None)?))
}

/// RFC 7386. Values that the patch leaves alone keep their own text, so no number loses digits.
fn merge_patch(target: Option<&str>, patch: &str) -> serde_json::Result<String> {
    type Object = std::collections::BTreeMap<String, Box<RawValue>>;
    let object =
        |text: &str| text.trim_start().starts_with('{').then(|| serde_json::from_str::<Object>(text)).transpose();
    let Some(changes) = object(patch)? else { return Ok(patch.to_owned()) };
    let mut merged = object(target.unwrap_or_default())?.unwrap_or_default();
    for (key, change) in changes {
        if change.get() == "null" {
            merged.remove(&key);
        } else {
            let value = merge_patch(merged.get(&key).map(|value| value.get()), change.get())?;
            merged.insert(key, RawValue::from_string(value)?);
        }
    }
    serde_json::to_string(&merged)
}
