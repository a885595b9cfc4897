//! What a column holds where a record has no value.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal256Array, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, StringArray, TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as ArrowType, i256};
use serde_json::Value;

use super::Result;
use super::node::Node;
use crate::time::parse_timestamp;
use crate::{Column, DataType, Role};

/// Reads a field's `defaultNullValue`.
pub fn explicit(column: &Column, node: &Node) -> Result<Option<ArrayRef>> {
    let text = match (node.value, column.data_type) {
        (Value::Null, _) => return Ok(None),
        (Value::Object(_) | Value::Array(_), DataType::Json | DataType::Map) => node.value.to_string(),
        _ => node.text()?,
    };
    let value = convert(column.data_type, &text);
    let sentinel = sentinel(column.data_type).and_then(|sentinel| convert(column.data_type, sentinel));
    if value.is_some() && value == sentinel {
        node.ignore("it is Pinot's stand-in for NULL; a missing value is a real NULL");
        return Ok(None);
    }
    let unfit = || node.invalid(format!("`{text}` is not a value that this {} column can hold", column.data_type));
    Ok(Some(as_row(column, value.ok_or_else(unfit)?)))
}

/// The default in a table without null handling: Pinot's users count on a metric of 0 and a BOOLEAN of false.
pub fn implicit(column: &Column) -> Option<ArrayRef> {
    let is_zero = column.role == Role::Metric && column.data_type.is_numeric();
    let is_false = column.data_type == DataType::Boolean && !column.multi_value;
    convert(column.data_type, "0").filter(|_| is_zero || is_false)
}

fn sentinel(data_type: DataType) -> Option<&'static str> {
    Some(match data_type {
        DataType::Int => "-2147483648",
        DataType::Long => "-9223372036854775808",
        DataType::Float | DataType::Double => "-Infinity",
        DataType::Timestamp => "0",
        DataType::String | DataType::Json => "null",
        DataType::Bytes => "",
        DataType::Uuid => "00000000-0000-0000-0000-000000000000",
        DataType::Map => "{}",
        DataType::BigDecimal { .. } | DataType::Boolean => return None,
    })
}

fn convert(data_type: DataType, text: &str) -> Option<ArrayRef> {
    let string = |text: &str| Arc::new(StringArray::from(vec![text]));
    let whole = || unscaled(text, 0)?.to_i128();
    let json = || serde_json::from_str::<Value>(text).ok();
    Some(match data_type {
        DataType::Int => Arc::new(Int32Array::from(vec![i32::try_from(whole()?).ok()?])),
        DataType::Long => Arc::new(Int64Array::from(vec![i64::try_from(whole()?).ok()?])),
        DataType::Float => Arc::new(Float32Array::from(vec![text.parse::<f32>().ok()?])),
        DataType::Double => Arc::new(Float64Array::from(vec![text.parse::<f64>().ok()?])),
        DataType::BigDecimal { scale } => {
            Arc::new(Decimal256Array::from(vec![unscaled(text, scale)?]).with_data_type(data_type.arrow()))
        }
        DataType::Boolean => Arc::new(BooleanArray::from(vec![match text.to_ascii_lowercase().as_str() {
            "true" | "1" => true,
            "false" | "0" => false,
            _ => return None,
        }])),
        DataType::Timestamp => Arc::new(TimestampMillisecondArray::from(vec![parse_timestamp(text)?])),
        DataType::String => string(text),
        DataType::Json if json().is_some() => string(text),
        DataType::Json => string(&Value::from(text).to_string()),
        DataType::Map => json()?.is_object().then(|| string(text))?,
        DataType::Bytes => Arc::new(BinaryArray::from_iter_values([hex::decode(text).ok()?])),
        DataType::Uuid => string(&uuid::Uuid::parse_str(text).ok()?.to_string()),
    })
}

/// The number in `text` times ten to the `scale`, if that is whole and within a decimal's precision.
fn unscaled(text: &str, scale: i8) -> Option<i256> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    // `from_string` splits long text by byte, which only ASCII survives.
    let digits = digits.is_ascii().then(|| i256::from_string(&digits))??;
    let shift = i32::from(exponent.parse::<i16>().ok()?) + i32::from(scale) - i32::try_from(fraction.len()).ok()?;
    let power_of_ten = |exponent| i256::from_i128(10).checked_pow(exponent);
    let factor = power_of_ten(shift.unsigned_abs())?;
    let exact = shift >= 0 || digits % factor == i256::ZERO;
    let value = if shift >= 0 { digits.checked_mul(factor)? } else { digits / factor };
    (exact && value.checked_abs()? < power_of_ten(DataType::DECIMAL_PRECISION.into())?).then_some(value)
}

fn as_row(column: &Column, value: ArrayRef) -> ArrayRef {
    match column.arrow_type() {
        ArrowType::List(field) => Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([1]), value, None)),
        _ => value,
    }
}
