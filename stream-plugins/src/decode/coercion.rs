//! The rules by which a value fits a type: exactly, or not at all.

use std::str::FromStr;

use arrow::datatypes::i256;
use gamay_spec::DataType;
use uuid::Uuid;

use super::json::{self, NotJson};
use super::value::{self, TimeKind, Value};

/// Why a value does not fit. The message completes "cannot hold VALUE: ".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("it is not a number")]
    NotNumber,
    #[error("it is out of range")]
    OutOfRange,
    #[error("it has more fraction digits than the type keeps")]
    Fraction,
    #[error("it is not true, false, 1 or 0")]
    NotBoolean,
    #[error("it is not epoch milliseconds, `yyyy-MM-dd HH:mm:ss` or ISO 8601")]
    NotTimestamp,
    #[error("it is not hexadecimal text")]
    NotHex,
    #[error("it is not a UUID")]
    NotUuid,
    #[error("it is not a JSON object")]
    NotObject,
    #[error("it is not valid UTF-8; use a BYTES column")]
    NotUtf8,
    #[error("it is nested more than {} levels deep", super::MAX_DEPTH)]
    TooDeep,
    #[error("it follows another element of an array; set `singleValueField` to false")]
    SeveralValues,
    #[error("the column's values in one batch would pass 1 GiB")]
    BatchTooLarge,
}

#[inline(always)]
pub(crate) fn to_int(value: &Value) -> Result<i32, Misfit> {
    i32::try_from(to_long(value)?).map_err(|_| Misfit::OutOfRange)
}

#[inline(always)]
pub(crate) fn to_long(value: &Value) -> Result<i64, Misfit> {
    match *value {
        Value::Int(int) => Ok(int),
        Value::Text(text) if let Ok(int) = text.parse() => Ok(int),
        _ => exact_long(*value),
    }
}

fn exact_long(value: Value) -> Result<i64, Misfit> {
    // A float's shortest text drops digits of a large whole number, so its bits decide.
    let wide = match value {
        Value::Float(float) if float.fract() == 0.0 => Some(float as i128),
        Value::Double(double) if double.fract() == 0.0 => Some(double as i128),
        other => to_decimal(other, 0)?.to_i128(),
    };
    wide.and_then(|wide| wide.try_into().ok()).ok_or(Misfit::OutOfRange)
}

/// The value times ten to the power of `scale`.
pub(crate) fn to_decimal(value: Value, scale: i8) -> Result<i256, Misfit> {
    let (digits, exponent) = match value {
        Value::Bool(flag) => (i256::from(i8::from(flag)), 0),
        Value::Int(int) | Value::Time(int, _) => (i256::from(int), 0),
        Value::Number(text) | Value::Text(text) => parse_decimal(text.trim())?,
        Value::Float(_) | Value::Double(_) => parse_decimal(&value.to_string())?,
        Value::Decimal { unscaled, scale } => match value::unscaled_integer(unscaled) {
            Some(digits) => (digits, -i64::from(scale)),
            None => parse_decimal(&value.to_string())?,
        },
        Value::Null | Value::Bytes(_) | Value::Json(_) => return Err(Misfit::NotNumber),
    };
    if digits == i256::ZERO {
        return Ok(digits);
    }
    let shift = exponent + i64::from(scale);
    let factor = power_of_ten(shift.unsigned_abs());
    let scaled = match factor {
        _ if shift >= 0 => factor.and_then(|factor| digits.checked_mul(factor)),
        Some(factor) if digits.wrapping_rem(factor) == i256::ZERO => Some(digits.wrapping_div(factor)),
        _ => return Err(Misfit::Fraction),
    };
    let limit = POWERS_OF_TEN[usize::from(DataType::DECIMAL_PRECISION)];
    scaled.filter(|scaled| -limit < *scaled && *scaled < limit).ok_or(Misfit::OutOfRange)
}

static POWERS_OF_TEN: std::sync::LazyLock<[i256; DataType::DECIMAL_PRECISION as usize + 1]> =
    std::sync::LazyLock::new(|| std::array::from_fn(|power| i256::from(10).wrapping_pow(power as u32)));

fn power_of_ten(power: u64) -> Option<i256> {
    POWERS_OF_TEN.get(usize::try_from(power).ok()?).copied()
}

/// Digits and a power of ten. Arrow's parser will not do, as it drops the digits that do not fit.
fn parse_decimal(text: &str) -> Result<(i256, i64), Misfit> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = i64::from(exponent.parse::<i32>().map_err(|_| Misfit::NotNumber)?);
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return Err(Misfit::NotNumber);
    }
    // Zeros wait for a digit after them, so that trailing ones cannot overflow.
    let (mut number, mut zeros) = (i256::ZERO, 0);
    for digit in digits().skip_while(|&digit| digit == b'0') {
        if digit == b'0' {
            zeros += 1;
            continue;
        }
        let shifted = power_of_ten(zeros + 1).and_then(|factor| number.checked_mul(factor));
        let digit = i256::from(i32::from(digit - b'0'));
        number = shifted.and_then(|shifted| shifted.checked_add(digit)).ok_or(Misfit::OutOfRange)?;
        zeros = 0;
    }
    let number = if mantissa.starts_with('-') { -number } else { number };
    Ok((number, exponent + zeros as i64 - fraction.len() as i64))
}

/// NaN becomes `None`, and adding zero turns -0.0 into 0.0.
#[inline(always)]
pub(crate) fn to_double(value: &Value) -> Result<Option<f64>, Misfit> {
    let double = match *value {
        Value::Double(double) => double,
        Value::Float(float) => float.into(),
        Value::Int(int) => int as f64,
        _ => parse_float(value)?,
    };
    Ok((!double.is_nan()).then_some(double + 0.0))
}

#[inline(always)]
pub(crate) fn to_float(value: &Value) -> Result<Option<f32>, Misfit> {
    let float = match *value {
        Value::Float(float) => float,
        Value::Double(double) if double.is_finite() && (double as f32).is_infinite() => return Err(Misfit::OutOfRange),
        Value::Double(double) => double as f32,
        Value::Int(int) => int as f32,
        _ => parse_float(value)?,
    };
    Ok((!float.is_nan()).then_some(float + 0.0))
}

#[inline(always)]
fn parse_float<F: FromStr + Copy + Into<f64>>(value: &Value) -> Result<F, Misfit> {
    let parse = |text: &str| match text.parse::<F>() {
        // Only the word may stand for infinity.
        Ok(float) if float.into().is_infinite() && text.contains(char::is_numeric) => Err(Misfit::OutOfRange),
        Ok(float) => Ok(float),
        Err(_) => Err(Misfit::NotNumber),
    };
    match *value {
        Value::Number(text) => parse(text),
        Value::Text(text) => parse(text).or_else(|_| parse(text.trim())),
        Value::Decimal { .. } => parse(&value.to_string()),
        other => parse(&exact_long(other)?.to_string()),
    }
}

#[inline(always)]
pub(crate) fn to_boolean(value: &Value) -> Result<bool, Misfit> {
    match *value {
        Value::Bool(flag) => Ok(flag),
        Value::Text(text) if text.eq_ignore_ascii_case("true") => Ok(true),
        Value::Text(text) if text.eq_ignore_ascii_case("false") => Ok(false),
        _ => match to_long(value) {
            Ok(bit @ (0 | 1)) => Ok(bit == 1),
            _ => Err(Misfit::NotBoolean),
        },
    }
}

/// Epoch milliseconds. A finer time falls to the millisecond that holds it.
#[inline(always)]
pub(crate) fn to_timestamp(value: &Value) -> Result<i64, Misfit> {
    match *value {
        Value::Int(millis) | Value::Time(millis, TimeKind::MillisAnd { .. }) => Ok(millis),
        Value::Text(text) => gamay_spec::time::parse_timestamp(text).ok_or(Misfit::NotTimestamp),
        Value::Time(days, TimeKind::Date) => days.checked_mul(86_400_000).ok_or(Misfit::OutOfRange),
        Value::Time(count, TimeKind::Timestamp(unit)) => {
            i64::try_from(unit.to_nanos(count).div_euclid(1_000_000)).map_err(|_| Misfit::OutOfRange)
        }
        Value::Bool(_) | Value::Time(_, TimeKind::OfDay(_)) => Err(Misfit::NotTimestamp),
        _ => exact_long(*value).map_err(|_| Misfit::NotTimestamp),
    }
}

/// The types that are held as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextKind {
    String,
    Uuid,
    /// Text that is valid JSON is taken as that JSON.
    Json,
    /// Any value for a transform to read. Text is taken as JSON only if it holds an object or array, so that `"5"`
    /// and `"null"` stay strings.
    AnyValue,
    Map,
}

/// On an error `out` is as it was.
#[inline(always)]
pub(crate) fn write_text(kind: TextKind, value: &Value, out: &mut String) -> Result<(), Misfit> {
    match (kind, value) {
        (TextKind::String, Value::Text(text)) | (TextKind::Json, Value::Json(text)) => {
            out.push_str(text);
            Ok(())
        }
        _ => convert_text(kind, *value, out),
    }
}

fn convert_text(kind: TextKind, value: Value, out: &mut String) -> Result<(), Misfit> {
    match kind {
        TextKind::String => value::append(out, value),
        TextKind::Uuid => {
            let uuid = match value {
                Value::Text(text) => Uuid::try_parse(text).ok(),
                Value::Bytes(bytes) => Uuid::from_slice(bytes).ok(),
                _ => None,
            };
            out.push_str(uuid.ok_or(Misfit::NotUuid)?.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
        }
        TextKind::Json | TextKind::AnyValue => match held_json(value)? {
            Some(json) if kind == TextKind::Json || json.starts_with(['{', '[']) => out.push_str(json),
            _ => value.write_json(out),
        },
        TextKind::Map => out.push_str(held_json(value)?.filter(|json| json.starts_with('{')).ok_or(Misfit::NotObject)?),
    }
    Ok(())
}

fn held_json(value: Value<'_>) -> Result<Option<&str>, Misfit> {
    match value {
        Value::Json(json) => Ok(Some(json)),
        Value::Text(text) => match json::validate(text) {
            Ok(json) => Ok(Some(json)),
            Err(NotJson::TooDeep) => Err(Misfit::TooDeep),
            Err(NotJson::Syntax { .. }) => Ok(None),
        },
        _ => Ok(None),
    }
}

/// On an error `out` is as it was.
pub(crate) fn write_bytes(value: Value, out: &mut Vec<u8>) -> Result<(), Misfit> {
    match value {
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
        Value::Text(text) => {
            let start = out.len();
            out.resize(start + text.len() / 2, 0);
            if hex::decode_to_slice(text, &mut out[start..]).is_err() {
                out.truncate(start);
                return Err(Misfit::NotHex);
            }
        }
        _ => return Err(Misfit::NotHex),
    }
    Ok(())
}
