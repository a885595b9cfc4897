//! Profiles Debezium's events: the rows' fields, the types that their schema gives them, and the key.

use foldhash::HashMap;
use gamay_spec::{DataType, Debezium};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::placeholder::Placeholder;
use super::schemas::{SchemaField, avro_fields, json_fields};
use super::types::Logical;
use super::{Event, OWN_FIELDS, read_event};
use crate::decode::BadRecord;
use crate::decode::format::{Format, Message, with_reader};
use crate::decode::json::Scratch;
use crate::decode::reader::Reader;
use crate::decode::spelling::Spelling;
use crate::decode::value::{TimeKind, Value};
use crate::infer::{Declared, Profile};
use crate::source::Record;

/// Of a `numeric` that has no scale of its own.
const VARIABLE_DECIMAL: DataType = DataType::BigDecimal { scale: 20 };

pub(in crate::decode) struct Profiler {
    placeholder: Placeholder,
    scratch: Scratch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapped<'a> {
    schema: Json,
    #[serde(borrow)]
    payload: &'a RawValue,
}

fn unwrap(message: Message) -> (Json, Message) {
    match &message {
        Message::Json(bytes) if let Ok(Wrapped { schema, payload }) = serde_json::from_slice(bytes) => {
            (schema, Message::Json(payload.get().as_bytes()))
        }
        _ => (Json::Null, message),
    }
}

impl Profiler {
    pub fn new(settings: &Debezium) -> Self {
        Self { placeholder: Placeholder::new(&settings.placeholder), scratch: Scratch::default() }
    }

    pub fn read(
        &mut self,
        profile: &mut Profile,
        format: &Format,
        record: &Record,
        bytes: &[u8],
    ) -> Result<(), BadRecord> {
        let (schema, message) = unwrap(format.value(record, bytes)?);
        let fields = if let Message::Avro(schema, _) = message { avro_fields(schema) } else { json_fields(&schema) };
        let logical: HashMap<_, _> = fields.iter().map(|field| (field.name, field.logical)).collect();
        with_reader!(message, &mut self.scratch, |reader, node| {
            // A delete's row has made-up values beside its key.
            let (Event::Put(row), _) = read_event(reader, node)? else { return Ok(()) };
            fields.iter().try_for_each(|field| profile.declare(field.name, declared(field)))?;
            let node = reader.resume(&row);
            profile.read(reader, node, |name, shape, value| match (logical.get(name), value) {
                _ if self.placeholder.matches(value) => {}
                (Some(&Logical::Time(kind)), Value::Int(count)) => {
                    shape.observe(Value::Time(count, kind), &Spelling::default());
                }
                _ => shape.observe(value, &Spelling::default()),
            })
        })?;
        OWN_FIELDS.into_iter().for_each(|name| profile.leave_out(name));
        if fields.is_empty() {
            let note = "the messages carry no schema, so dates, times and decimals are kept as the numbers and base64 \
                        that they are sent as; docs/debezium.md says how to declare them";
            profile.note(note.to_owned());
        }
        if let Some(key) = record.key.map(|key| format.key(record, key)).transpose()?.flatten() {
            let mut key_fields = Profile::default();
            // A key that is a bare value names no field.
            if with_reader!(unwrap(key).1, &mut self.scratch, |reader, node| key_fields.read(
                reader,
                node,
                |_, _, _| {}
            ))
            .is_ok()
            {
                profile.key = key_fields.names().filter(|name| profile.has_field(name)).map(str::to_owned).collect();
            }
        }
        Ok(())
    }
}

fn declared(field: &SchemaField) -> Declared {
    let name = field.type_name.unwrap_or_default().trim_start_matches("io.debezium.");
    let data_type = match (field.logical, name, field.base) {
        (Logical::Decimal { scale }, ..) => match scale.clamp(0, DataType::DECIMAL_PRECISION.into()) {
            kept if kept >= scale => DataType::BigDecimal { scale: kept as i8 },
            _ => DataType::String,
        },
        (Logical::VariableDecimal, ..) => VARIABLE_DECIMAL,
        (Logical::Time(TimeKind::OfDay(_)) | Logical::Bits { .. }, ..) => DataType::String,
        (Logical::Time(_), ..) | (_, "time.ZonedTimestamp" | "time.IsoTimestamp", _) => DataType::Timestamp,
        (Logical::Bytes, ..) => DataType::Bytes,
        (_, "data.Json", _) => DataType::Json,
        (_, "data.Uuid", _) => DataType::Uuid,
        (_, _, base) => base,
    };
    Declared { data_type, is_array: field.is_array }
}
