//! Tells which format and schema a message's bytes are in, through Confluent's framing where there is one.

use std::sync::Arc;

use gamay_spec::{self as spec, AvroSchema, Decoder as Settings, ProtobufSchema};
use prost_reflect::MessageDescriptor;
use uuid::Uuid;

use super::registry::{Registered, Registry, SchemaId};
use super::{BadRecord, DecodeError, avro, protobuf};
use crate::source::{Record, Records};

pub(super) enum Format {
    Json,
    FramedJson,
    Avro(Arc<avro::Schema>),
    Protobuf(MessageDescriptor),
    Framed(Registry),
}

pub(super) enum Message<'a> {
    Json(&'a [u8]),
    Avro(&'a Arc<avro::Schema>, &'a [u8]),
    Protobuf(MessageDescriptor, &'a [u8]),
}

/// Evaluates `$body` with the [`Reader`](super::reader::Reader) of a [`Message`] and its top node.
macro_rules! with_reader {
    ($message:expr, $scratch:expr, |$reader:ident, $node:ident| $body:expr) => {{
        use $crate::decode::{avro, format::Message, json, protobuf};
        match $message {
            Message::Json(bytes) => {
                let ($reader, $node) = (&mut json::JsonReader::new(bytes, $scratch)?, json::Node);
                $body
            }
            Message::Avro(schema, bytes) => {
                let ($reader, $node) = (&mut avro::AvroReader::new(schema, bytes), schema.root);
                $body
            }
            Message::Protobuf(descriptor, bytes) => {
                let message = protobuf::parse(descriptor, bytes)?;
                let ($reader, $node) = (&mut protobuf::ProtobufReader::default(), protobuf::Node::Message(&message));
                $body
            }
        }
    }};
}
pub(super) use with_reader;

const VALUE_HEADER: &str = "__value_schema_id";
const KEY_HEADER: &str = "__key_schema_id";

impl Format {
    /// Of keys, and of values unless they are CSV.
    pub fn new(settings: &Settings) -> Result<Self, DecodeError> {
        Ok(match settings {
            Settings::Avro(AvroSchema::Registry(registry))
            | Settings::Protobuf(ProtobufSchema::Registry(registry))
            | Settings::Debezium(spec::Debezium { registry: Some(registry), .. }) => {
                Self::Framed(Registry::new(registry)?)
            }
            Settings::Json | Settings::Csv(_) | Settings::Debezium(_) => Self::Json,
            Settings::ConfluentJson => Self::FramedJson,
            Settings::Avro(AvroSchema::Inline(text)) => {
                let schema = avro::Schema::parse(text, [])
                    .map_err(|error| DecodeError::Setting { setting: "schema", reason: error.to_string() })?;
                Self::Avro(Arc::new(schema))
            }
            Settings::Protobuf(ProtobufSchema::DescriptorFile { path, message }) => {
                Self::Protobuf(protobuf::load(path, message.as_deref())?)
            }
        })
    }

    /// Fetches the schemas that `records` need. Only a tombstone's key is ever parsed, and only `with_keys`.
    pub async fn prepare(&mut self, records: &Records, with_keys: bool) -> Result<(), DecodeError> {
        let Self::Framed(registry) = self else { return Ok(()) };
        let frames = records.iter().filter_map(|record| match record.value {
            Some(value) => Frame::of(&record, VALUE_HEADER, value),
            None => Frame::of(&record, KEY_HEADER, record.key.filter(|_| with_keys)?),
        });
        let mut ids: Vec<_> = frames.map(|frame| frame.id).collect();
        ids.dedup();
        registry.load(ids.into_iter()).await
    }

    #[inline]
    pub fn value<'a>(&'a self, record: &Record<'a>, bytes: &'a [u8]) -> Result<Message<'a>, BadRecord> {
        let frame = || {
            Frame::of(record, VALUE_HEADER, bytes).ok_or_else(|| {
                BadRecord::new(
                    "the message has no schema id, neither as a prefix nor in the header `__value_schema_id`",
                )
            })
        };
        match self {
            Self::Json => Ok(Message::Json(bytes)),
            Self::FramedJson => Ok(Message::Json(frame()?.body())),
            Self::Avro(schema) => Ok(Message::Avro(schema, bytes)),
            Self::Protobuf(descriptor) => Ok(Message::Protobuf(descriptor.clone(), bytes)),
            Self::Framed(registry) => frame()?.message(registry),
        }
    }

    /// `None` for a key that is plain text or bytes. Producers choose the key's format apart from the value's.
    pub fn key<'a>(&'a self, record: &Record<'a>, bytes: &'a [u8]) -> Result<Option<Message<'a>>, BadRecord> {
        Ok(match (self, Frame::of(record, KEY_HEADER, bytes)) {
            (Self::Framed(registry), Some(frame)) => Some(frame.message(registry)?),
            (Self::FramedJson, Some(frame)) if is_json(frame.body()) => Some(Message::Json(frame.body())),
            _ => is_json(bytes).then_some(Message::Json(bytes)),
        })
    }
}

/// A JSON number or boolean reads the same as plain text, so only objects and strings count.
fn is_json(key: &[u8]) -> bool {
    str::from_utf8(key).is_ok_and(|key| super::json::validate(key).is_ok_and(|json| json.starts_with(['{', '"'])))
}

struct Frame<'a> {
    id: SchemaId,
    /// What follows the id: Protobuf's message indexes, if any, and the body unless it is apart.
    rest: &'a [u8],
    /// The body, where the id came in a header.
    body_apart: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    #[inline]
    fn of(record: &Record<'a>, header: &str, bytes: &'a [u8]) -> Option<Self> {
        let header = record.header(header);
        let (id, rest) = match header.unwrap_or(bytes).split_first()? {
            (0, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest))?
            }
            (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest))?,
            _ => return None,
        };
        Some(Self { id, rest, body_apart: header.map(|_| bytes) })
    }

    fn body(&self) -> &'a [u8] {
        self.body_apart.unwrap_or(self.rest)
    }

    #[inline]
    fn message(&self, registry: &'a Registry) -> Result<Message<'a>, BadRecord> {
        Ok(match registry.get(self.id)? {
            Registered::Json => Message::Json(self.body()),
            Registered::Avro(schema) => Message::Avro(schema, self.body()),
            Registered::Protobuf(file) => {
                let (descriptor, rest) = protobuf::indexed_type(file, self.rest).ok_or_else(|| {
                    BadRecord::new(format_args!("the message indexes name no message type in schema {}", self.id))
                })?;
                Message::Protobuf(descriptor, self.body_apart.unwrap_or(rest))
            }
        })
    }
}
