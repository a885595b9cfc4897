//! Fits Arrow arrays to columns, by the rules that decoded values follow.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{
    DataType as ArrowType, Date32Type, Decimal256Type, Field, Float32Type, Float64Type, Int64Type, TimeUnit,
    TimestampMillisecondType, UInt64Type, i256,
};
use arrow::error::ArrowError;
use gamay_spec::{Column, DataType};

use super::BadRecord;
use super::coercion::Misfit;
use super::column::{Cell, ColumnBuilder};
use super::reader::{Key, Name, Nested, Reader, Token};
use super::value::{self, TimeKind, Unit, Value};

/// Gives `array` as the column's Arrow type, with the rows that do not fit, which are NULL in the result, and why.
pub fn coerce(array: &ArrayRef, column: &Column) -> (ArrayRef, Vec<(usize, String)>) {
    fit(array, &mut ColumnBuilder::new(&column.name, column.data_type, column.multi_value))
}

/// Like [`coerce`], for the column of an empty builder.
pub(crate) fn fit(array: &ArrayRef, builder: &mut ColumnBuilder) -> (ArrayRef, Vec<(usize, String)>) {
    if let Some(fitted) = fit_whole(array, builder.data_type).filter(|_| !builder.is_multi_value()) {
        return (fitted, Vec::new());
    }
    let (source, nulls, mut misfits) = (Source::new(array), array.logical_nulls(), Vec::new());
    for row in 0..array.len() {
        let pushed = match &source {
            Ok(source) => source.push(row, builder),
            Err(_) if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {
                builder.push_empty(Cell::Null);
                Ok(())
            }
            Err(error) => {
                Err(format!("column `{}` cannot hold a value of type {}: {error}", builder.name, array.data_type()))
            }
        };
        if let Err(reason) = pushed {
            builder.resize(row);
            builder.push_empty(Cell::Null);
            misfits.push((row, reason));
        }
    }
    (builder.finish(), misfits)
}

/// The cases in which a kernel gives what the rules would, value by value. `None` also if any value does not fit.
fn fit_whole(array: &ArrayRef, data_type: DataType) -> Option<ArrayRef> {
    use {ArrowType as A, DataType as D};
    let exactly = |to| cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).ok();
    let fitted: ArrayRef = match (array.data_type(), data_type) {
        (A::Boolean, D::Boolean) | (A::Utf8, D::String) | (A::Binary, D::Bytes) => array.clone(),
        (given, D::Int | D::Long) if given.is_integer() => exactly(&data_type.arrow())?,
        (A::Float32, D::Float) => {
            let floats = array.as_primitive::<Float32Type>();
            floats.values().iter().all(|float| !float.is_nan()).then_some(())?;
            Arc::new(floats.unary::<_, Float32Type>(|float| float + 0.0))
        }
        (A::Float64, D::Double) => {
            let doubles = array.as_primitive::<Float64Type>();
            doubles.values().iter().all(|double| !double.is_nan()).then_some(())?;
            Arc::new(doubles.unary::<_, Float64Type>(|double| double + 0.0))
        }
        (A::Int64 | A::Timestamp(TimeUnit::Millisecond, _), D::Timestamp) => to_millis::<1>(&exactly(&A::Int64)?),
        (A::Timestamp(TimeUnit::Microsecond, _), D::Timestamp) => to_millis::<1_000>(&exactly(&A::Int64)?),
        (A::Timestamp(TimeUnit::Nanosecond, _), D::Timestamp) => to_millis::<1_000_000>(&exactly(&A::Int64)?),
        _ => return None,
    };
    Some(fitted)
}

fn to_millis<const PER_MILLI: i64>(counts: &ArrayRef) -> ArrayRef {
    Arc::new(
        counts.as_primitive::<Int64Type>().unary::<_, TimestampMillisecondType>(|count| count.div_euclid(PER_MILLI)),
    )
}

/// An array, cast without loss to one of the few types that are read.
pub(crate) struct Source {
    array: ArrayRef,
    kind: Kind,
}

enum Kind {
    Bool,
    Int,
    Unsigned,
    Float,
    Double,
    Decimal(i8),
    Text,
    Bytes,
    Date,
    Time(TimeKind),
    List(Box<Source>),
    Struct(Vec<(String, Source)>),
    Map(Box<Source>, Box<Source>),
}

impl Source {
    pub fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        use ArrowType as A;
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::Second => Unit::Seconds,
            TimeUnit::Millisecond => Unit::Millis,
            TimeUnit::Microsecond => Unit::Micros,
            TimeUnit::Nanosecond => Unit::Nanos,
        };
        let (data_type, kind) = match array.data_type() {
            A::Dictionary(_, values) => return Self::new(&cast(array, values)?),
            A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) | A::ListView(item) => {
                let array = cast(array, &A::LargeList(Field::new_list_field(item.data_type().clone(), true).into()))?;
                let kind = Kind::List(Box::new(Self::new(array.as_list::<i64>().values())?));
                return Ok(Self { array, kind });
            }
            A::Struct(fields) => {
                let children = fields.iter().zip(array.as_struct().columns());
                let children = children.map(|(field, child)| Ok((field.name().clone(), Self::new(child)?)));
                (array.data_type().clone(), Kind::Struct(children.collect::<Result<_, ArrowError>>()?))
            }
            A::Map(..) => {
                let (keys, values) = (Self::new(array.as_map().keys())?, Self::new(array.as_map().values())?);
                (array.data_type().clone(), Kind::Map(Box::new(keys), Box::new(values)))
            }
            A::Null | A::Boolean => (A::Boolean, Kind::Bool),
            A::UInt64 => (A::UInt64, Kind::Unsigned),
            integer if integer.is_integer() => (A::Int64, Kind::Int),
            A::Float16 | A::Float32 => (A::Float32, Kind::Float),
            A::Float64 => (A::Float64, Kind::Double),
            A::Decimal32(_, scale) | A::Decimal64(_, scale) | A::Decimal128(_, scale) | A::Decimal256(_, scale) => {
                (A::Decimal256(DataType::DECIMAL_PRECISION, *scale), Kind::Decimal(*scale))
            }
            A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => (A::LargeBinary, Kind::Bytes),
            A::Date32 | A::Date64 => (A::Date32, Kind::Date),
            A::Timestamp(of, _) => (A::Int64, Kind::Time(TimeKind::Timestamp(unit(of)))),
            A::Time32(of) | A::Time64(of) => (A::Int64, Kind::Time(TimeKind::OfDay(unit(of)))),
            _ => (A::Utf8View, Kind::Text),
        };
        Ok(Self { array: cast(array, &data_type)?, kind })
    }

    fn push(&self, row: usize, builder: &mut ColumnBuilder) -> Result<(), String> {
        let explain = |builder: &ColumnBuilder, value: Value, pushed: Result<(), Misfit>| {
            pushed.map_err(|misfit| builder.mismatch(value, misfit))
        };
        match &self.kind {
            Kind::List(elements) if self.array.is_valid(row) && !builder.takes_arrays_whole() => {
                builder.push_empty(Cell::Null);
                span(self.array.as_list::<i64>().offsets(), row).enumerate().try_for_each(|(index, element)| {
                    elements.with_value(element, |value| {
                        let pushed = builder.push_element(index, &value);
                        explain(builder, value, pushed)
                    })
                })
            }
            _ => self.with_value(row, |value| {
                let pushed = builder.push(&value);
                explain(builder, value, pushed)
            }),
        }
    }

    /// An object or array is given as its JSON.
    fn with_value(&self, row: usize, visit: impl FnOnce(Value) -> Result<(), String>) -> Result<(), String> {
        let (mut reader, mut json) = (ArrayReader::default(), String::new());
        match reader.open((self, row)).map_err(|bad| *bad.0)? {
            Token::Value(value) => visit(value),
            Token::Nested(nested) => visit(Value::Json(reader.json(nested, &mut json).map_err(|bad| *bad.0)?)),
        }
    }
}

/// Walks the value at one row of a [`Source`]. Its nodes hold all there is to read, so it has no position.
#[derive(Default)]
pub(crate) struct ArrayReader<'a> {
    unscaled: [u8; 32],
    key: String,
    source: PhantomData<&'a Source>,
}

#[derive(Clone)]
pub(crate) enum Members<'a> {
    Fields(&'a [(String, Source)], usize),
    Elements(&'a Source, Range<usize>),
    Entries(&'a Source, &'a Source, Range<usize>),
}

impl<'a> Reader for ArrayReader<'a> {
    type Node = (&'a Source, usize);
    type Members = Members<'a>;

    #[inline]
    fn open(&mut self, (Source { array, kind }, row): Self::Node) -> Result<Token<'_, Members<'a>>, BadRecord> {
        let nested = |is_object, members| Ok(Token::Nested(Nested { is_object, members }));
        Ok(Token::Value(match kind {
            _ if array.is_null(row) => Value::Null,
            Kind::Bool => Value::Bool(array.as_boolean().value(row)),
            Kind::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            Kind::Unsigned => {
                self.unscaled = i256::from_i128(array.as_primitive::<UInt64Type>().value(row).into()).to_be_bytes();
                Value::Decimal { unscaled: &self.unscaled, scale: 0 }
            }
            Kind::Float => Value::Float(array.as_primitive::<Float32Type>().value(row)),
            Kind::Double => Value::Double(array.as_primitive::<Float64Type>().value(row)),
            Kind::Decimal(scale) => {
                self.unscaled = array.as_primitive::<Decimal256Type>().value(row).to_be_bytes();
                Value::Decimal { unscaled: &self.unscaled, scale: (*scale).into() }
            }
            Kind::Text => Value::Text(array.as_string_view().value(row)),
            Kind::Bytes => Value::Bytes(array.as_binary::<i64>().value(row)),
            Kind::Date => Value::Time(array.as_primitive::<Date32Type>().value(row).into(), TimeKind::Date),
            Kind::Time(kind) => Value::Time(array.as_primitive::<Int64Type>().value(row), *kind),
            Kind::List(elements) => {
                return nested(false, Members::Elements(elements, span(array.as_list::<i64>().offsets(), row)));
            }
            Kind::Struct(fields) => return nested(true, Members::Fields(fields, row)),
            Kind::Map(keys, values) => {
                return nested(true, Members::Entries(keys, values, span(array.as_map().offsets(), row)));
            }
        }))
    }

    fn next_field(
        &mut self,
        members: &mut Members<'a>,
        expected: Option<&Name>,
    ) -> Result<Option<(Key<'_>, Self::Node)>, BadRecord> {
        match members {
            Members::Fields(fields, row) => {
                Ok(fields.split_off_first().map(|(name, field)| (Key::of(name, expected), (field, *row))))
            }
            Members::Entries(keys, values, entries) => {
                let Some(entry) = entries.next() else { return Ok(None) };
                self.key.clear();
                let named = keys.with_value(entry, |key| {
                    value::append(&mut self.key, key);
                    Ok(())
                });
                named.map_err(BadRecord::new)?;
                Ok(Some((Key::of(&self.key, expected), (*values, entry))))
            }
            Members::Elements(..) => unreachable!("a list is not an object"),
        }
    }

    fn next_element(&mut self, members: &mut Members<'a>) -> Result<Option<Self::Node>, BadRecord> {
        let Members::Elements(elements, rest) = members else { unreachable!("an object is not a list") };
        Ok(rest.next().map(|element| (*elements, element)))
    }
}

fn span<O: arrow::array::OffsetSizeTrait>(offsets: &[O], row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}
