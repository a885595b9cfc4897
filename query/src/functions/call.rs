//! A batch of arguments as a scalar function sees it, and the loops that turn it into a result.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Datum, Float64Builder, Int64Array, Int64Builder,
    ListArray, ListBuilder, StringBuilder, UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, resources_err};

use super::parameter::Settings;
use super::{convert, fail};

/// The most that a function may make of one value, where a short argument can ask for a long result.
const MAX_VALUE_BYTES: usize = 16 << 20;
/// The most that a function may make of one batch of rows.
const MAX_BATCH_BYTES: usize = 512 << 20;

/// Refuses a value of this size before it is built.
pub(super) fn check_value_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return resources_err!("the result would be longer than the limit of {} MiB", MAX_VALUE_BYTES >> 20);
    }
    Ok(())
}

pub(super) fn check_batch_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BATCH_BYTES {
        return resources_err!("the results for one batch of rows pass the limit of {} MiB", MAX_BATCH_BYTES >> 20);
    }
    Ok(())
}

/// An argument: a value for each row, or one for them all.
#[derive(Clone)]
pub(super) struct Operand {
    pub values: ArrayRef,
    pub constant: bool,
}

impl Operand {
    pub fn converted(&self, to: &DataType) -> Result<Self> {
        Ok(Self { values: convert::to(&self.values, to)?, constant: self.constant })
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.values, self.constant)
    }
}

/// Arguments already converted as their parameters ask. The rows share their settings.
pub(super) struct Call {
    pub operands: Vec<Operand>,
    pub settings: Settings,
    pub row_count: usize,
    pub now: Option<i64>,
}

impl Call {
    /// When the query started.
    pub fn now(&self) -> Result<i64> {
        self.now.ok_or_else(|| fail("the current time is not known here"))
    }

    /// An argument with a value for each row.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        let Operand { values, .. } = &self.operands[index];
        if values.len() == self.row_count {
            return Ok(values.clone());
        }
        check_batch_size(values.to_data().get_slice_memory_size()?.saturating_mul(self.row_count))?;
        Ok(take(values, &UInt32Array::from_value(0, self.row_count), None)?)
    }

    /// The same call with every argument in one type.
    pub fn converted(&self, to: &DataType) -> Result<Self> {
        let operands = self.operands.iter().map(|operand| operand.converted(to)).collect::<Result<_>>()?;
        Ok(Self { operands, settings: self.settings.clone(), ..*self })
    }

    /// Maps one integer argument in a loop over its slice.
    #[inline]
    pub fn longs(&self, index: usize, map: impl Fn(i64) -> Option<i64>) -> Result<ArrayRef> {
        let input = self.array(index)?;
        let input = input.as_primitive::<Int64Type>();
        let mut all_fit = true;
        let mapped = input.values().iter().map(|&value| {
            let mapped = map(value);
            all_fit &= mapped.is_some();
            mapped.unwrap_or_default()
        });
        let output = Int64Array::new(mapped.collect(), input.nulls().cloned());
        // What lies under a NULL is arbitrary, so only a second look can tell a real failure.
        if !all_fit && let Some(value) = input.iter().flatten().find(|&value| map(value).is_none()) {
            return Err(fail(format!("the result for {value} is out of range")));
        }
        Ok(Arc::new(output))
    }

    /// Maps each row whose arguments are all present; the others give NULL.
    pub fn rows<'a, O: Output>(&'a self, mut map: impl FnMut(Row<'a>) -> Result<O>) -> Result<ArrayRef> {
        let absent = self.operands.iter().fold(None, |absent, operand| match operand.values.logical_nulls() {
            Some(nulls) if operand.constant && nulls.is_null(0) => Some(NullBuffer::new_null(self.row_count)),
            Some(nulls) if !operand.constant => NullBuffer::union(absent.as_ref(), Some(&nulls)),
            _ => absent,
        });
        self.all_rows(|row| match &absent {
            Some(absent) if absent.is_null(row.index) => Ok(None),
            _ => map(row).map(Some),
        })
    }

    /// Maps each row, NULLs or not.
    pub fn all_rows<'a, O: Output>(&'a self, mut map: impl FnMut(Row<'a>) -> Result<O>) -> Result<ArrayRef> {
        collect((0..self.row_count).map(|index| map(Row { operands: &self.operands, index })))
    }
}

/// One row of a call. Each getter is for an argument of the matching parameter kind.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    operands: &'a [Operand],
    pub index: usize,
}

impl<'a> Row<'a> {
    #[inline]
    fn locate(self, argument: usize) -> (&'a ArrayRef, usize) {
        let operand = &self.operands[argument];
        (&operand.values, if operand.constant { 0 } else { self.index })
    }

    /// Whether the argument was given and is not NULL.
    pub fn has(self, argument: usize) -> bool {
        argument < self.operands.len() && {
            let (values, index) = self.locate(argument);
            values.is_valid(index)
        }
    }

    pub fn long(self, argument: usize) -> i64 {
        let (values, index) = self.locate(argument);
        values.as_primitive::<Int64Type>().value(index)
    }

    pub fn boolean(self, argument: usize) -> bool {
        let (values, index) = self.locate(argument);
        values.as_boolean().value(index)
    }

    pub fn long_or(self, argument: usize, default: i64) -> i64 {
        if self.has(argument) { self.long(argument) } else { default }
    }

    pub fn double(self, argument: usize) -> f64 {
        let (values, index) = self.locate(argument);
        values.as_primitive::<Float64Type>().value(index)
    }

    pub fn text(self, argument: usize) -> &'a str {
        let (values, index) = self.locate(argument);
        values.as_string::<i32>().value(index)
    }

    pub fn text_or(self, argument: usize, default: &'a str) -> &'a str {
        if self.has(argument) { self.text(argument) } else { default }
    }

    pub fn bytes(self, argument: usize) -> &'a [u8] {
        let (values, index) = self.locate(argument);
        values.as_binary::<i32>().value(index)
    }

    /// Where an array's elements lie among the values of its whole argument.
    pub fn elements(self, argument: usize) -> Range<usize> {
        let (values, index) = self.locate(argument);
        elements_of(values.as_list(), index)
    }
}

pub(super) fn elements_of(lists: &ListArray, row: usize) -> Range<usize> {
    lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize
}

/// A Rust value that a function returns for one row.
pub(super) trait Output: Sized {
    type Builder: arrow::array::ArrayBuilder + Default;

    /// Returns the bytes that the builder now holds, for types of no fixed width.
    fn append(value: Option<Self>, builder: &mut Self::Builder) -> usize;
}

pub(super) fn collect<O: Output>(values: impl Iterator<Item = Result<O>>) -> Result<ArrayRef> {
    let mut builder = O::Builder::default();
    for value in values {
        check_batch_size(O::append(Some(value?), &mut builder))?;
    }
    Ok(arrow::array::ArrayBuilder::finish(&mut builder))
}

macro_rules! outputs {
    ($($value:ty => $builder:ty, $bytes:expr;)*) => {$(
        impl Output for $value {
            type Builder = $builder;

            #[inline]
            fn append(value: Option<Self>, builder: &mut $builder) -> usize {
                builder.append_option(value);
                let bytes: fn(&$builder) -> usize = $bytes;
                bytes(builder)
            }
        }
    )*};
}

outputs! {
    i64 => Int64Builder, |_| 0;
    f64 => Float64Builder, |_| 0;
    bool => BooleanBuilder, |_| 0;
    &str => StringBuilder, |built| built.values_slice().len();
    String => StringBuilder, |built| built.values_slice().len();
    Cow<'_, str> => StringBuilder, |built| built.values_slice().len();
    Vec<u8> => BinaryBuilder, |built| built.values_slice().len();
}

impl<O: Output> Output for Option<O> {
    type Builder = O::Builder;

    #[inline]
    fn append(value: Option<Self>, builder: &mut O::Builder) -> usize {
        O::append(value.flatten(), builder)
    }
}

/// An array of text.
pub(super) struct Texts<'a>(pub Vec<Cow<'a, str>>);

impl Output for Texts<'_> {
    type Builder = ListBuilder<StringBuilder>;

    fn append(value: Option<Self>, builder: &mut Self::Builder) -> usize {
        builder.append_option(value.map(|texts| texts.0.into_iter().map(Some)));
        builder.values_ref().values_slice().len() + size_of_val(builder.values_ref().offsets_slice())
    }
}
