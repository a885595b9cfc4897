//! One value as a format gives it, before a column's type has a say.

use std::fmt::{self, Display, Write};

use arrow::datatypes::i256;
use chrono::{DateTime, NaiveTime};

use super::BadRecord;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// A number in JSON's syntax, kept as text so that no digit is lost.
    Number(&'a str),
    /// `unscaled` is big-endian two's complement.
    Decimal {
        unscaled: &'a [u8],
        scale: i32,
    },
    Text(&'a str),
    Bytes(&'a [u8]),
    /// The text of a valid JSON object or array.
    Json(&'a str),
    Time(i64, TimeKind),
}

/// What a count of time stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeKind {
    /// Days since 1970.
    Date,
    Timestamp(Unit),
    /// Milliseconds since 1970, and these nanoseconds more, which only text shows.
    MillisAnd {
        nanos: u32,
    },
    OfDay(Unit),
}

/// The value is the number of units in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Seconds = 1,
    Millis = 1_000,
    Micros = 1_000_000,
    Nanos = 1_000_000_000,
}

impl Unit {
    pub fn to_nanos(self, count: i64) -> i128 {
        i128::from(count) * (Self::Nanos as i128 / self as i128)
    }
}

impl<'a> Value<'a> {
    /// Refuses thousands of digits, which no column holds and which take long to print.
    #[inline(always)]
    pub fn decimal(unscaled: &'a [u8], scale: i32) -> Result<Self, BadRecord> {
        const MAX_BYTES: usize = 1024;
        match unscaled.len() {
            0..=MAX_BYTES => Ok(Self::Decimal { unscaled, scale }),
            bytes => Err(BadRecord::new(format_args!("a decimal has {bytes} bytes, and the limit is {MAX_BYTES}"))),
        }
    }

    /// Appends the value as JSON. What JSON has no type for becomes a string of its text.
    #[inline]
    pub fn write_json(self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Text(text) => write_json_string(text, out),
            Self::Int(int) => out.push_str(itoa::Buffer::new().format(int)),
            Self::Number(text) | Self::Json(text) => out.push_str(text),
            Self::Float(float) if !float.is_finite() => append(out, format_args!("\"{self}\"")),
            Self::Double(double) if !double.is_finite() => append(out, format_args!("\"{self}\"")),
            Self::Bytes(_) | Self::Time(..) => append(out, format_args!("\"{self}\"")),
            Self::Bool(_) | Self::Float(_) | Self::Double(_) | Self::Decimal { .. } => append(out, self),
        }
    }

    /// The start of the value as JSON, for a message.
    pub fn excerpt(self) -> String {
        const LENGTH: usize = 80;
        let mut text = String::new();
        self.write_json(&mut text);
        if text.len() > LENGTH {
            text.truncate(text.floor_char_boundary(LENGTH));
            text.push('…');
        }
        text
    }
}

/// The text that a STRING column holds.
impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Number(text) | Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Decimal { unscaled, scale } => write_decimal(unscaled, scale, f),
            Self::Bytes(bytes) => f.write_str(&hex::encode(bytes)),
            Self::Time(count, kind) => write_time(count, kind, f),
        }
    }
}

pub(crate) fn append(out: &mut String, value: impl Display) {
    write!(out, "{value}").expect("writing to a string cannot fail");
}

#[inline(always)]
pub(crate) fn needs_escapes(text: &[u8]) -> bool {
    text.iter().any(|&byte| byte < b' ' || byte == b'"' || byte == b'\\')
}

pub(crate) fn write_json_string(text: &str, out: &mut String) {
    if needs_escapes(text.as_bytes()) {
        return append(out, serde_json::Value::from(text));
    }
    out.push('"');
    out.push_str(text);
    out.push('"');
}

/// Reads big-endian two's complement. `None` past 256 bits.
pub(crate) fn unscaled_integer(bytes: &[u8]) -> Option<i256> {
    let sign = if bytes.first().is_some_and(|byte| byte & 0x80 != 0) { 0xff } else { 0 };
    let (padding, bytes) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - bytes.len()..].copy_from_slice(bytes);
    (padding.iter().all(|&byte| byte == sign) && (wide[0] ^ sign) & 0x80 == 0).then(|| i256::from_be_bytes(wide))
}

fn write_decimal(unscaled: &[u8], scale: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    const LONGEST_FRACTION: usize = 100;
    let digits = num_bigint::BigInt::from_signed_bytes_be(unscaled).to_string();
    match usize::try_from(scale) {
        Ok(0) => f.write_str(&digits),
        Ok(scale) if scale <= LONGEST_FRACTION => {
            let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            write!(f, "{sign}{whole}.{fraction}")
        }
        _ => write!(f, "{digits}e{}", -i64::from(scale)),
    }
}

/// ISO 8601, or the bare count where the calendar ends.
fn write_time(count: i64, kind: TimeKind, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let split = |unit: Unit| (count.div_euclid(unit as i64), unit.to_nanos(count.rem_euclid(unit as i64)) as u32);
    let written = match kind {
        TimeKind::Date => {
            let midnight = DateTime::from_timestamp(count.saturating_mul(86_400), 0);
            midnight.map(|midnight| midnight.date_naive().fmt(f))
        }
        TimeKind::Timestamp(unit) => {
            let (seconds, nanos) = split(unit);
            DateTime::from_timestamp(seconds, nanos).map(|time| write!(f, "{time:?}"))
        }
        TimeKind::MillisAnd { nanos } => {
            let (seconds, whole) = split(Unit::Millis);
            DateTime::from_timestamp(seconds, whole + nanos).map(|time| write!(f, "{time:?}"))
        }
        // MySQL's TIME is a duration, which may be negative or longer than a day.
        TimeKind::OfDay(unit) => {
            let nanos = unit.to_nanos(count).unsigned_abs();
            let (hours, rest) = (nanos / 3_600_000_000_000, nanos % 3_600_000_000_000);
            let rest = NaiveTime::MIN + chrono::Duration::nanoseconds(rest as i64);
            Some(write!(f, "{}{hours:02}:{}", if count < 0 { "-" } else { "" }, rest.format("%M:%S%.f")))
        }
    };
    written.unwrap_or_else(|| count.fmt(f))
}
