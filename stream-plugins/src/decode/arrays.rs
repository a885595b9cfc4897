//! Fits Arrow arrays to columns, by the rules that decoded values follow.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType as ArrowType, Date32Type, Decimal256Type, Field, Float32Type, Float64Type, Int64Type, TimeUnit, UInt64Type,
};
use arrow::error::ArrowError;
use gamay_spec::{Column, DataType};

use super::coercion::Misfit;
use super::column::{Cell, ColumnBuilder};
use super::reader::Name;
use super::value::{TimeKind, Unit, Value};

/// Gives `array` as the column's Arrow type, with the rows that do not fit, which are NULL in the result, and why.
pub fn coerce(array: &ArrayRef, column: &Column) -> (ArrayRef, Vec<(usize, String)>) {
    let every_value_fits = matches!(
        column.data_type,
        DataType::Int | DataType::Long | DataType::Boolean | DataType::Timestamp | DataType::String | DataType::Bytes
    );
    if every_value_fits && !column.multi_value && *array.data_type() == column.arrow_type() {
        return (array.clone(), Vec::new());
    }
    let source = match Source::new(array) {
        Ok(source) => source,
        Err(error) => {
            let reason = format!("column `{}` cannot hold a value of type {}: {error}", column.name, array.data_type());
            let nulls = array.logical_nulls();
            let rows = (0..array.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            return (
                new_null_array(&column.arrow_type(), array.len()),
                rows.map(|row| (row, reason.clone())).collect(),
            );
        }
    };
    let mut builder = ColumnBuilder::new(&column.name, column.data_type, column.multi_value);
    let mut misfits = Vec::new();
    for row in 0..array.len() {
        if let Err(reason) = source.push(row, &mut builder) {
            builder.resize(row);
            builder.push_empty(Cell::Null);
            misfits.push((row, reason));
        }
    }
    (builder.finish(), misfits)
}

/// An array, cast without loss to one of the few types that are read.
struct Source {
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
    fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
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

    fn with_value<T>(&self, row: usize, visit: impl FnOnce(Value) -> T) -> T {
        let array = &self.array;
        let (text, bytes);
        visit(match &self.kind {
            _ if array.is_null(row) => Value::Null,
            Kind::Bool => Value::Bool(array.as_boolean().value(row)),
            Kind::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            Kind::Unsigned => {
                bytes = arrow::datatypes::i256::from_i128(array.as_primitive::<UInt64Type>().value(row).into())
                    .to_be_bytes();
                Value::Decimal { unscaled: &bytes, scale: 0 }
            }
            Kind::Float => Value::Float(array.as_primitive::<Float32Type>().value(row)),
            Kind::Double => Value::Double(array.as_primitive::<Float64Type>().value(row)),
            Kind::Decimal(scale) => {
                bytes = array.as_primitive::<Decimal256Type>().value(row).to_be_bytes();
                Value::Decimal { unscaled: &bytes, scale: (*scale).into() }
            }
            Kind::Text => Value::Text(array.as_string_view().value(row)),
            Kind::Bytes => Value::Bytes(array.as_binary::<i64>().value(row)),
            Kind::Date => Value::Time(array.as_primitive::<Date32Type>().value(row).into(), TimeKind::Date),
            Kind::Time(kind) => Value::Time(array.as_primitive::<Int64Type>().value(row), *kind),
            Kind::List(_) | Kind::Struct(_) | Kind::Map(..) => {
                text = self.nested_json(row);
                Value::Json(&text)
            }
        })
    }

    fn nested_json(&self, row: usize) -> String {
        let json = |source: &Self, row| {
            let mut json = String::new();
            source.with_value(row, |value| value.write_json(&mut json));
            json
        };
        let member = |name: &str, source, row| format!("{}{}", Name::new(name).json, json(source, row));
        let members: Vec<_> = match &self.kind {
            Kind::List(elements) => {
                let elements = span(self.array.as_list::<i64>().offsets(), row).map(|element| json(elements, element));
                return format!("[{}]", elements.collect::<Vec<_>>().join(","));
            }
            Kind::Struct(fields) => fields.iter().map(|(name, field)| member(name, field, row)).collect(),
            Kind::Map(keys, values) => span(self.array.as_map().offsets(), row)
                .map(|entry| member(&keys.with_value(entry, |key| key.to_string()), values, entry))
                .collect(),
            _ => return json(self, row),
        };
        format!("{{{}}}", members.join(","))
    }
}

fn span<O: arrow::array::OffsetSizeTrait>(offsets: &[O], row: usize) -> std::ops::Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}
