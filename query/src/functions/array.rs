//! Functions over arrays and multi-value columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp;
use arrow::compute::take;
use arrow::datatypes::DataType::{self, Boolean, Float64, Int32, Int64, Utf8};
use arrow::datatypes::{Float64Type, Int64Type};
use datafusion::common::Result;
use itertools::Itertools;

use super::call::{Call, Operand, Row, check_value_size, collect, elements_of};
use super::parameter::Param::{self, Any, Long, Text};
use super::scalar::{Returns, Scalar, scalar};
use super::{convert, fail};

/// Pinot has a function for each type of element. Here all the names are one function.
pub(super) fn typed_names(name: &str) -> impl Iterator<Item = String> {
    ["Int", "Long", "Float", "Double", "String"].into_iter().map(move |suffix| format!("{name}{suffix}"))
}

pub(super) fn functions() -> Vec<Scalar> {
    const ARRAY: Param = Param::Array;
    let element_type = || Returns::Depends(|types, _| Ok(convert::element(&types[0]).unwrap_or(&types[0]).clone()));
    let typed = [
        scalar("arrayContains", &[ARRAY, Any], Boolean, |call| search(call, |index| index.is_some())),
        scalar("arrayIndexOf", &[ARRAY, Any], Int32, |call| search(call, |index| index.map_or(-1, |at| at as i64))),
        scalar("arrayElementAt", &[ARRAY, Long], element_type(), element_at),
        scalar("arraySlice", &[ARRAY, Long, Long], Returns::FIRST_ARGUMENT, |call| {
            keep(call, |row, index, _| (row.long(1)..row.long(2)).contains(&(index as i64)))
        }),
        scalar("arrayRemove", &[ARRAY, Any], Returns::FIRST_ARGUMENT, |call| {
            let equal = equal_elements(call, 1)?;
            keep(call, |_, index, first| !equal.value(first + index) || equal.slice(first, index).count_set_bits() > 0)
        }),
    ];
    let others = [
        scalar("arrayLength", &[ARRAY], Int32, |call| call.rows(|row| Ok(row.elements(0).len() as i64)))
            .also(["cardinality"]),
        scalar("arraySum", &[ARRAY], Float64, |call| fold_doubles(call, |sum, _| Some(sum))),
        scalar("arrayAverage", &[ARRAY], Float64, |call| {
            fold_doubles(call, |sum, count| (count > 0).then(|| sum / count as f64))
        }),
        scalar("arraySumLong", &[ARRAY], Int64, sum_longs).also(["arraySumInt"]),
        scalar("valueIn", &[ARRAY, Any], Returns::FIRST_ARGUMENT, |call| {
            let mut wanted = equal_elements(call, 1)?;
            for argument in 2..call.operands.len() {
                wanted = &wanted | &equal_elements(call, argument)?;
            }
            keep(call, |_, index, first| wanted.value(first + index))
        })
        .variadic(),
        scalar("arrayToString", &[ARRAY, Text], Utf8, join).optional(&[Text]).also([
            "arrayJoin",
            "listToString",
            "listJoin",
        ]),
    ];
    let with_typed_names = |function: Scalar| {
        let names = typed_names(&function.name).collect_vec();
        function.also(names)
    };
    typed.into_iter().map(with_typed_names).chain(others).collect()
}

/// The first argument, with its elements as `element_type`.
fn lists_of(call: &Call, element_type: DataType) -> Result<ListArray> {
    Ok(convert::to(&call.array(0)?, &DataType::new_list(element_type, true))?.as_list().clone())
}

/// For each element of the first argument, whether it equals its row's value of another.
fn equal_elements(call: &Call, argument: usize) -> Result<BooleanBuffer> {
    let (lists, mut wanted) = (call.array(0)?, call.operands[argument].clone());
    let lists = lists.as_list::<i32>();
    if !wanted.constant {
        let rows = (0..).zip(lists.offsets().lengths()).flat_map(|(row, length)| std::iter::repeat_n(row, length));
        wanted = Operand { values: take(&wanted.values, &UInt32Array::from_iter_values(rows), None)?, constant: false };
    }
    let common = convert::common_type(lists.values().data_type(), wanted.values.data_type())?;
    let (equal, nulls) = cmp::eq(&convert::to(lists.values(), &common)?, &wanted.converted(&common)?)?.into_parts();
    Ok(nulls.map_or_else(|| equal.clone(), |nulls| &equal & nulls.inner()))
}

fn search<O: super::call::Output>(call: &Call, answer: fn(Option<usize>) -> O) -> Result<ArrayRef> {
    let (lists, equal) = (call.array(0)?, equal_elements(call, 1)?);
    call.rows(|row| Ok(answer(elements_of(lists.as_list(), row.index).position(|element| equal.value(element)))))
}

/// Keeps the elements that pass a test of their row, their index, and the place of their array's first element.
fn keep(call: &Call, test: impl Fn(Row, usize, usize) -> bool) -> Result<ArrayRef> {
    let (field, offsets, elements, _) = call.array(0)?.as_list::<i32>().clone().into_parts();
    let mut kept = Vec::new();
    let lengths = call.rows(|row| {
        let (before, first, end) = (kept.len(), offsets[row.index] as usize, offsets[row.index + 1] as usize);
        kept.extend((first..end).filter(|element| test(row, element - first, first)).map(|element| element as u32));
        Ok((kept.len() - before) as i64)
    })?;
    let lengths = lengths.as_primitive::<Int64Type>();
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0) as usize));
    let elements = take(&elements, &UInt32Array::from(kept), None)?;
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, lengths.nulls().cloned())?))
}

fn element_at(call: &Call) -> Result<ArrayRef> {
    let places = call.rows(|row| {
        let skipped = usize::try_from(row.long(1).saturating_sub(1)).ok();
        Ok(skipped.and_then(|skipped| row.elements(0).nth(skipped)).map(|element| element as i64))
    })?;
    Ok(take(call.operands[0].values.as_list::<i32>().values(), &places, None)?)
}

/// Finishes each array from the sum and the count of its elements.
fn fold_doubles(call: &Call, finish: fn(f64, usize) -> Option<f64>) -> Result<ArrayRef> {
    let lists = lists_of(call, Float64)?;
    let numbers = lists.values().as_primitive::<Float64Type>();
    call.rows(|row| {
        let present = elements_of(&lists, row.index).filter(|&element| numbers.is_valid(element));
        let (sum, count) = present.fold((0.0, 0), |(sum, count), element| (sum + numbers.value(element), count + 1));
        Ok(finish(sum, count))
    })
}

fn sum_longs(call: &Call) -> Result<ArrayRef> {
    let sum = |numbers: ArrayRef| {
        let sum: i128 = numbers.as_primitive::<Int64Type>().iter().flatten().map(i128::from).sum();
        i64::try_from(sum).map_err(|_| fail(format!("the sum {sum} overflows a LONG")))
    };
    collect(lists_of(call, Int64)?.iter().map(|numbers| numbers.map(sum).transpose()))
}

/// NULL elements are left out, unless a third argument stands for them.
fn join(call: &Call) -> Result<ArrayRef> {
    let lists = lists_of(call, Utf8)?;
    let texts = lists.values().as_string::<i32>();
    call.rows(|row| {
        let elements = elements_of(&lists, row.index);
        check_value_size(elements.len() * (row.text(1).len() + row.text_or(2, "").len()))?;
        let text = |at| if texts.is_valid(at) { Some(texts.value(at)) } else { row.has(2).then(|| row.text(2)) };
        Ok(elements.filter_map(text).join(row.text(1)))
    })
}
