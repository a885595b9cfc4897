//! Reads Kafka Connect's and Debezium's logical types into columns.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use gamay_spec::DataType;
use gamay_spec::time::parse_timestamp;
use serde_json::Value as Json;

use super::placeholder::Placeholder;
use crate::decode::BadRecord;
use crate::decode::column::Cell;
use crate::decode::reader::{Nested, Reader, Token};
use crate::decode::value::{TimeKind, Unit, Value};
use crate::decode::writer::{Dialect, Writer};

/// What a field's values, or its array's elements, stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Logical {
    /// They mean what they say.
    Plain,
    /// No schema or setting tells.
    Unknown,
    /// Base64 in JSON, like the next three.
    Bytes,
    Decimal {
        scale: i32,
    },
    /// An object of `scale` and `value`.
    VariableDecimal,
    Bits {
        length: usize,
    },
    Time(TimeKind),
}

impl Logical {
    /// From a Connect schema's name and parameters.
    pub fn of(name: Option<&str>, parameters: &Json, is_bytes: bool) -> Self {
        let parameter = |name: &str| parameters[name].as_str()?.parse::<i32>().ok();
        let name = name.unwrap_or_default();
        let time = name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."));
        match (name, time) {
            (_, Some("Decimal")) => parameter("scale").map_or(Self::Unknown, |scale| Self::Decimal { scale }),
            ("io.debezium.data.VariableScaleDecimal", _) => Self::VariableDecimal,
            ("io.debezium.data.Bits", _) => {
                Self::Bits { length: parameter("length").map_or(usize::MAX, |bits| bits as usize) }
            }
            (_, Some("Date")) => Self::Time(TimeKind::Date),
            (_, Some("Timestamp")) => Self::Time(TimeKind::Timestamp(Unit::Millis)),
            (_, Some("MicroTimestamp")) => Self::Time(TimeKind::Timestamp(Unit::Micros)),
            (_, Some("NanoTimestamp")) => Self::Time(TimeKind::Timestamp(Unit::Nanos)),
            (_, Some("Time")) => Self::Time(TimeKind::OfDay(Unit::Millis)),
            (_, Some("MicroTime")) => Self::Time(TimeKind::OfDay(Unit::Micros)),
            (_, Some("NanoTime")) => Self::Time(TimeKind::OfDay(Unit::Nanos)),
            // Years, durations and the like, which are no instant unless they are text.
            (_, Some(_)) => Self::Unknown,
            _ if is_bytes => Self::Bytes,
            _ => Self::Plain,
        }
    }
}

/// The logical type of each column's field, under one schema.
pub(in crate::decode) struct Types {
    pub(super) by_column: Vec<Logical>,
    pub(super) placeholder: Option<Arc<Placeholder>>,
}

/// One of Postgres's infinite times, in the forms that it comes in.
struct Infinity {
    word: &'static str,
    /// JDBC's milliseconds for it, which may come whatever the unit.
    millis: i64,
    finer: i64,
    days: i64,
}

const INFINITIES: [Infinity; 2] = [
    Infinity { word: "infinity", millis: 9_223_372_036_825_200_000, finer: i64::MAX, days: 2_146_033_979 },
    Infinity { word: "-infinity", millis: -9_223_372_036_832_400_000, finer: i64::MIN, days: -2_147_472_691 },
];

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("its unit is unknown; turn on the converter's schemas, or set `decoder.prop.time.unit.FIELD`")]
    Unit,
    #[error(
        "it may be a decimal in base64, of unknown scale; turn on the converter's schemas, or set \
         `decoder.prop.decimal.scale.FIELD`, or `decoder.prop.decimal.handling.mode` if decimals come as text"
    )]
    Scale,
    #[error("it is not base64")]
    Base64,
    #[error("{}", .0.0)]
    Other(BadRecord),
}

impl Dialect for Types {
    fn store<R: Reader>(
        &self,
        writer: &mut Writer,
        reader: &mut R,
        node: R::Node,
        column: usize,
    ) -> Result<(), BadRecord> {
        let target = &writer.rows.columns()[column];
        let mut cell = Converter { logical: self.by_column[column], data_type: target.data_type, buffer: Vec::new() };
        let is_placeholder = |value| self.placeholder.as_ref().is_some_and(|placeholder| placeholder.matches(value));
        let nested = match reader.open(node)? {
            Token::Value(value) if is_placeholder(value) => None,
            Token::Value(value) => {
                match cell.convert(value) {
                    Ok(converted) => writer.rows.set(column, &converted),
                    Err(reason) => writer.rows.refuse(column, value, reason),
                }
                return Ok(());
            }
            Token::Nested(nested) => {
                let start = reader.position();
                let json = Value::Json(reader.json(nested.clone(), &mut writer.scratch)?);
                let is_data = !self.placeholder.as_ref().is_some_and(|placeholder| placeholder.matches(json));
                is_data.then(|| reader.seek(start)).map(|()| nested)
            }
        };
        match nested {
            None => writer.rows.set_empty(column, Cell::Unchanged),
            Some(nested) if cell.is_plain() => writer.store_nested(reader, nested, column)?,
            Some(nested) => cell.store_nested(writer, reader, nested, column)?,
        }
        Ok(())
    }
}

/// Headers hold Kafka Connect's own dates and times as ISO text.
fn count_of(text: &str, kind: TimeKind) -> Option<i64> {
    match kind {
        TimeKind::Date => Some(parse_timestamp(text)?.div_euclid(86_400_000)),
        TimeKind::Timestamp(Unit::Millis) => parse_timestamp(text),
        TimeKind::OfDay(Unit::Millis) => parse_timestamp(&format!("1970-01-01T{text}")),
        _ => None,
    }
}

struct Converter {
    logical: Logical,
    data_type: DataType,
    buffer: Vec<u8>,
}

impl Converter {
    fn is_for_number(&self) -> bool {
        use DataType::{BigDecimal, Double, Float, Int, Long};
        matches!(self.data_type, Int | Long | Float | Double | BigDecimal { .. })
    }

    fn is_plain(&self) -> bool {
        let may_need_a_type = self.is_for_number() || matches!(self.data_type, DataType::Timestamp | DataType::Bytes);
        matches!(self.logical, Logical::Plain) || (self.logical == Logical::Unknown && !may_need_a_type)
    }

    fn convert<'a>(&'a mut self, value: Value<'a>) -> Result<Value<'a>, Unreadable> {
        let infinity = INFINITIES.iter().find(|infinity| match (self.logical, value) {
            (Logical::Time(kind), Value::Int(count) | Value::Time(count, _)) => match kind {
                TimeKind::Date => count == infinity.days,
                _ => count == infinity.millis || count == infinity.finer,
            },
            (_, Value::Text(text)) => self.data_type == DataType::Timestamp && text == infinity.word,
            _ => false,
        });
        if let Some(infinity) = infinity.filter(|_| !self.is_for_number()) {
            return Ok(if self.data_type == DataType::Timestamp {
                Value::Int(infinity.millis)
            } else {
                Value::Text(infinity.word)
            });
        }
        Ok(match (self.logical, value) {
            (Logical::Time(kind), Value::Int(count)) => Value::Time(count, kind),
            (Logical::Time(kind), Value::Text(text)) => {
                count_of(text, kind).map_or(value, |count| Value::Time(count, kind))
            }
            (Logical::Decimal { scale }, Value::Text(_) | Value::Bytes(_)) => {
                Value::decimal(self.bytes(value)?, scale).map_err(Unreadable::Other)?
            }
            (Logical::Bits { length }, Value::Text(_) | Value::Bytes(_)) => self.bits(value, length)?,
            (Logical::Bytes, Value::Text(_)) => Value::Bytes(self.bytes(value)?),
            (Logical::Unknown, Value::Text(_)) if self.data_type == DataType::Bytes => Value::Bytes(self.bytes(value)?),
            (Logical::Unknown, Value::Int(_)) if self.data_type == DataType::Timestamp => return Err(Unreadable::Unit),
            // "1234" is a number as text, and also three bytes in base64.
            (Logical::Unknown, Value::Text(text)) if self.is_for_number() && text != "Infinity" => {
                match self.bytes(value) {
                    Ok(_) => return Err(Unreadable::Scale),
                    Err(_) => value,
                }
            }
            _ => value,
        })
    }

    /// Leaves the bytes in `buffer`.
    fn bytes(&mut self, value: Value) -> Result<&[u8], Unreadable> {
        self.buffer.clear();
        match value {
            Value::Bytes(bytes) => self.buffer.extend_from_slice(bytes),
            Value::Text(text) => BASE64_STANDARD.decode_vec(text, &mut self.buffer).map_err(|_| Unreadable::Base64)?,
            _ => return Err(Unreadable::Base64),
        }
        Ok(&self.buffer)
    }

    /// Bits come little-endian, and without their high zero bytes.
    fn bits(&mut self, value: Value, length: usize) -> Result<Value<'_>, Unreadable> {
        /// A `varbit` without a limit has the largest length there is.
        const LONGEST_PADDED: usize = 1 << 16;
        self.bytes(value)?;
        let width = if length <= LONGEST_PADDED { length } else { 1 };
        self.buffer.resize(self.buffer.len().max(width.div_ceil(8)), 0);
        self.buffer.reverse();
        Ok(match self.data_type {
            DataType::Bytes => Value::Bytes(&self.buffer),
            DataType::String | DataType::Json => {
                let digits: String = self.buffer.iter().map(|byte| format!("{byte:08b}")).collect();
                let length = digits.trim_start_matches('0').len().max(width);
                self.buffer = digits[digits.len() - length..].into();
                Value::Text(str::from_utf8(&self.buffer).expect("ones and zeros"))
            }
            _ => {
                self.buffer.insert(0, 0);
                Value::decimal(&self.buffer, 0).map_err(Unreadable::Other)?
            }
        })
    }

    fn store_nested<R: Reader>(
        &mut self,
        writer: &mut Writer,
        reader: &mut R,
        mut nested: Nested<R::Members>,
        column: usize,
    ) -> Result<(), BadRecord> {
        let Writer { rows, scratch, .. } = writer;
        if nested.is_object {
            rows.set(column, &self.object(reader, nested, scratch)?);
            return Ok(());
        }
        let mut json = rows.columns()[column].takes_arrays_whole().then(|| String::from("["));
        rows.set_empty(column, Cell::Null);
        for index in 0.. {
            let Some(node) = reader.next_element(&mut nested.members)? else { break };
            let element = match reader.open(node)? {
                Token::Nested(inner) => self.object(reader, inner, scratch)?,
                Token::Value(value) => self.convert(value).unwrap_or_else(|reason| {
                    rows.fault(column, value, reason);
                    Value::Null
                }),
            };
            match &mut json {
                Some(json) => {
                    json.push_str(if index > 0 { "," } else { "" });
                    element.write_json(json);
                }
                None => rows.push_element(column, index, &element),
            }
        }
        if let Some(json) = json {
            rows.push_element(column, 0, &Value::Json(&(json + "]")));
        }
        Ok(())
    }

    /// A decimal that carries its scale, or else the value's JSON text.
    fn object<'a, R: Reader>(
        &'a mut self,
        reader: &'a mut R,
        nested: Nested<R::Members>,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, BadRecord> {
        let start = reader.position();
        let (mut members, mut scale, mut has_value) = (nested.members.clone(), None, false);
        while nested.is_object
            && let Some((name, node)) = reader.next_named_field(&mut members)?
        {
            let (is_scale, is_value) = (name == "scale", name == "value");
            match reader.open(node)? {
                Token::Value(Value::Int(int)) if is_scale => scale = i32::try_from(int).ok(),
                Token::Value(value) if is_value => has_value = self.bytes(value).is_ok(),
                Token::Value(_) => {}
                Token::Nested(inner) => reader.skip_nested(inner)?,
            }
        }
        if let Some(scale) = scale.filter(|_| has_value) {
            return Value::decimal(&self.buffer, scale);
        }
        reader.seek(start);
        Ok(Value::Json(reader.json(nested, scratch)?))
    }
}
