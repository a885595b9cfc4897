//! Result values as Pinot shows them.

use std::borrow::Cow;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Decimal256Type, DecimalType, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMillisecondType,
    i256,
};
use chrono::{DateTime, Datelike, Timelike};
use serde::{Serialize, Serializer};

/// One cell, reduced to what JSON can say. It serializes as in Pinot's replies.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// Finite: `NaN`, `Infinity` and `-Infinity` are text.
    Float(f32),
    /// Finite, like [`Value::Float`].
    Double(f64),
    /// Also decimals, timestamps, and bytes in hex.
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
}

/// The value at `row` of a column of a query's result.
///
/// # Panics
/// If the column has a type that results never have: see [`crate::ResultSchema`].
pub fn value(column: &dyn Array, row: usize) -> Value<'_> {
    if column.is_null(row) {
        return Value::Null;
    }
    match column.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => Value::Boolean(column.as_boolean().value(row)),
        DataType::Int32 => Value::Integer(column.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Value::Integer(column.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => {
            let number = column.as_primitive::<Float32Type>().value(row);
            non_finite(number.into()).unwrap_or(Value::Float(number))
        }
        DataType::Float64 => {
            let number = column.as_primitive::<Float64Type>().value(row);
            non_finite(number).unwrap_or(Value::Double(number))
        }
        DataType::Decimal256(_, scale) => {
            Value::Text(decimal_text(column.as_primitive::<Decimal256Type>().value(row), *scale).into())
        }
        DataType::Timestamp(..) => {
            Value::Text(timestamp_text(column.as_primitive::<TimestampMillisecondType>().value(row)).into())
        }
        DataType::Binary => Value::Text(hex::encode(column.as_binary::<i32>().value(row)).into()),
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            let elements = list.value_offsets()[row]..list.value_offsets()[row + 1];
            Value::List(elements.map(|element| value(list.values(), element as usize)).collect())
        }
        _ => Value::Text(column.as_string::<i32>().value(row).into()),
    }
}

/// One row of a result. It serializes as an array.
pub struct Row<'a>(pub &'a RecordBatch, pub usize);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.columns().iter().map(|column| value(column, self.1)))
    }
}

fn non_finite(number: f64) -> Option<Value<'static>> {
    let text = match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ if number.is_nan() => "NaN",
        _ => return None,
    };
    Some(Value::Text(text.into()))
}

/// Plain digits, without trailing zeros in the fraction.
pub(crate) fn decimal_text(unscaled: i256, scale: i8) -> String {
    // One digit more than any value has, so that none is cut.
    let mut text = Decimal256Type::format_decimal(unscaled, Decimal256Type::MAX_PRECISION + 1, scale);
    if scale > 0 {
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    }
    text
}

/// Like `2024-01-02 03:04:05.0`, in UTC. An instant past the calendar's range is given as its milliseconds.
pub(crate) fn timestamp_text(millis: i64) -> String {
    let Some(instant) = DateTime::from_timestamp_millis(millis) else { return millis.to_string() };
    let (date, time) = (instant.date_naive(), instant.time());
    let (year, month, day) = (date.year(), date.month(), date.day());
    let (hour, minute, second, fraction) = (time.hour(), time.minute(), time.second(), millis.rem_euclid(1000));
    let mut text = format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{fraction:03}");
    text.truncate(text.trim_end_matches('0').len().max(text.len() - 2));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_keep_one_fraction_digit() {
        let cases = [
            (0, "1970-01-01 00:00:00.0"),
            (10_120, "1970-01-01 00:00:10.12"),
            (-1, "1969-12-31 23:59:59.999"),
            (i64::MAX, "9223372036854775807"),
        ];
        for (millis, expected) in cases {
            assert_eq!(timestamp_text(millis), expected);
        }
    }

    #[test]
    fn decimals_lose_only_trailing_zeros() {
        for (unscaled, scale, expected) in
            [(1500, 3, "1.5"), (-5, 2, "-0.05"), (1000, 1, "100"), (100, 0, "100"), (0, 4, "0")]
        {
            assert_eq!(decimal_text(i256::from(unscaled), scale), expected);
        }
    }
}
