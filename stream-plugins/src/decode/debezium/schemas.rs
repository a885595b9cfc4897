//! Finds a message's logical types: in its JSON wrapper, its Avro schema, or the decoder's settings.

use std::sync::Arc;

use gamay_spec::time::TimeUnit;
use gamay_spec::{DataType, Debezium};
use serde_json::Value as Json;

use super::placeholder::Placeholder;
use super::types::{Logical, Types};
use crate::decode::avro::{self, Binary, Type};
use crate::decode::format::Message;
use crate::decode::json::{self, JsonReader, Scratch};
use crate::decode::reader::{Nested, Reader, Token};
use crate::decode::routes::Routes;
use crate::decode::value::{TimeKind, Unit};
use crate::decode::writer::Writer;
use crate::decode::{BadRecord, DecodeError};

/// A topic has a key schema and a value schema, and a few more around a migration.
const MAX_REMEMBERED: usize = 16;

pub(in crate::decode) struct Schemas {
    /// What the settings say, for messages with no schema.
    declared: Arc<Types>,
    json: Vec<(String, Arc<Types>)>,
    avro: Vec<(Arc<avro::Schema>, Arc<Types>)>,
}

impl Schemas {
    /// Without Debezium's settings, values that have no schema mean what they say.
    pub fn new(settings: Option<&Debezium>, writer: &mut Writer) -> Result<Self, DecodeError> {
        let mut declared = Types { by_column: vec![Logical::Plain; writer.rows.columns().len()], placeholder: None };
        if let Some(settings) = settings {
            declared.placeholder = Some(Arc::new(Placeholder::new(&settings.placeholder)));
            for (logical, column) in declared.by_column.iter_mut().zip(writer.rows.columns()) {
                if !settings.has_plain_decimals || matches!(column.data_type, DataType::Timestamp | DataType::Bytes) {
                    *logical = Logical::Unknown;
                }
            }
            let mut declare = |setting, field: &str, logical: Option<Logical>| {
                let unusable = |reason| DecodeError::Setting { setting, reason };
                let column = writer.routes.find(field).column;
                let column =
                    column.ok_or_else(|| unusable(format!("no column or transform reads a field `{field}`")))?;
                declared.by_column[column] =
                    logical.ok_or_else(|| unusable(format!("no type has the unit of `{field}`")))?;
                Ok::<_, DecodeError>(())
            };
            for (field, &scale) in &settings.decimal_scales {
                declare("decimal.scale", field, Some(Logical::Decimal { scale: scale.into() }))?;
            }
            for (field, &unit) in &settings.time_units {
                declare("time.unit", field, time_kind(unit).map(Logical::Time))?;
            }
        }
        Ok(Self { declared: Arc::new(declared), json: Vec::new(), avro: Vec::new() })
    }

    /// Gives a message's types, if it has a schema, and the message without any `{"schema", "payload"}` around it.
    pub fn unwrap<'a>(
        &mut self,
        message: Message<'a>,
        routes: &mut Routes,
        scratch: &mut Scratch,
    ) -> Result<(Option<Arc<Types>>, Message<'a>), BadRecord> {
        match message {
            Message::Json(bytes) => match self.unwrap_json(&mut JsonReader::new(bytes, scratch)?, routes)? {
                Some((types, payload)) => Ok((types, Message::Json(&bytes[payload]))),
                None => Ok((None, message)),
            },
            Message::Avro(schema, _) => {
                let types = match self.avro.iter().find(|(known, _)| Arc::ptr_eq(known, schema)) {
                    Some((_, types)) => types.clone(),
                    None => {
                        let types = self.types_of(avro_fields(schema), routes);
                        remember(&mut self.avro, schema.clone(), types)
                    }
                };
                Ok((Some(types), message))
            }
            Message::Protobuf(..) => Ok((None, message)),
        }
    }

    pub fn or_declared(&self, types: Option<Arc<Types>>) -> Arc<Types> {
        types.unwrap_or_else(|| self.declared.clone())
    }

    /// `None` unless the message is an object of just `schema` and `payload`.
    fn unwrap_json(&mut self, reader: &mut JsonReader, routes: &mut Routes) -> Result<Option<Wrapped>, BadRecord> {
        let Token::Nested(Nested { is_object: true, mut members }) = reader.open(json::Node)? else { return Ok(None) };
        let (mut types, mut payload) = (None, None);
        while let Some((name, _)) = reader.next_named_field(&mut members)? {
            if name == "payload" {
                let length = reader.raw_value()?.len();
                payload = Some(reader.position() - length..reader.position());
            } else if name != "schema" {
                return Ok(None);
            } else if let Some((_, known)) = self.json.iter().find(|(text, _)| reader.skip_known(text)) {
                // A schema is most of its message, and comparing it is much faster than checking it.
                types = Some(Some(known.clone()));
            } else {
                types = Some(match reader.raw_value()? {
                    "null" => None,
                    text if text.starts_with('{') => {
                        let schema = serde_json::from_str(text).map_err(BadRecord::new)?;
                        let types = self.types_of(json_fields(&schema), routes);
                        Some(remember(&mut self.json, text.to_owned(), types))
                    }
                    _ => return Ok(None),
                });
            }
        }
        reader.finish()?;
        Ok(types.zip(payload))
    }

    fn types_of(&self, fields: Vec<SchemaField>, routes: &mut Routes) -> Types {
        let declared = &self.declared.by_column;
        let mut by_column = declared.clone();
        let mut fields: Vec<_> = fields.into_iter().map(|field| (routes.find(field.name), field.logical)).collect();
        fields.sort_by_key(|(route, _)| !route.is_loose);
        for (column, logical) in fields.into_iter().filter_map(|(route, logical)| Some((route.column?, logical))) {
            // A schema cannot tell that a plain integer counts time, but the settings can.
            let is_declared_time = matches!((logical, declared[column]), (Logical::Plain, Logical::Time(_)));
            by_column[column] = if is_declared_time { declared[column] } else { logical };
        }
        Types { by_column, placeholder: self.declared.placeholder.clone() }
    }
}

/// The types of a wrapped message, and where its payload is.
type Wrapped = (Option<Arc<Types>>, std::ops::Range<usize>);

fn remember<K>(known: &mut Vec<(K, Arc<Types>)>, key: K, types: Types) -> Arc<Types> {
    known.truncate(MAX_REMEMBERED - 1);
    known.insert(0, (key, Arc::new(types)));
    known[0].1.clone()
}

fn time_kind(unit: TimeUnit) -> Option<TimeKind> {
    Some(match unit {
        TimeUnit::Days => TimeKind::Date,
        TimeUnit::Seconds => TimeKind::Timestamp(Unit::Seconds),
        TimeUnit::Milliseconds => TimeKind::Timestamp(Unit::Millis),
        TimeUnit::Microseconds => TimeKind::Timestamp(Unit::Micros),
        TimeUnit::Nanoseconds => TimeKind::Timestamp(Unit::Nanos),
        _ => return None,
    })
}

/// A field of a row. Its types are those of the elements, if it is an array.
pub(super) struct SchemaField<'a> {
    pub name: &'a str,
    pub logical: Logical,
    /// Kafka Connect's name for the logical type.
    pub type_name: Option<&'a str>,
    /// What holds the values as they are sent.
    pub base: DataType,
    pub is_array: bool,
}

/// The row's fields, which are under `after` in an envelope.
pub(super) fn json_fields(schema: &Json) -> Vec<SchemaField<'_>> {
    fn fields(schema: &Json) -> impl Iterator<Item = &Json> {
        schema["fields"].as_array().into_iter().flatten()
    }
    let row = fields(schema).find(|field| field["field"] == "after" && field["type"] == "struct").unwrap_or(schema);
    let typed = fields(row).filter_map(|field| {
        let value = field.get("items").unwrap_or(field);
        let base = match value["type"].as_str().unwrap_or_default() {
            "int8" | "int16" | "int32" => DataType::Int,
            "int64" => DataType::Long,
            "float" => DataType::Float,
            "double" => DataType::Double,
            "boolean" => DataType::Boolean,
            "string" => DataType::String,
            "bytes" => DataType::Bytes,
            _ => DataType::Json,
        };
        let (type_name, is_array) = (value["name"].as_str(), field["type"] == "array");
        let logical = Logical::of(type_name, &value["parameters"], base == DataType::Bytes);
        Some(SchemaField { name: field["field"].as_str()?, logical, type_name, base, is_array })
    });
    typed.collect()
}

pub(super) fn avro_fields(schema: &avro::Schema) -> Vec<SchemaField<'_>> {
    let fields = |id| match schema.get(schema.without_null(id)) {
        Type::Record(fields) => Some(fields),
        _ => None,
    };
    let Some(top) = fields(schema.root) else { return Vec::new() };
    let row = top.iter().find(|(name, _)| name.text == "after").and_then(|(_, id)| fields(*id)).unwrap_or(top);
    let typed = row.iter().map(|(field, id)| {
        let (id, is_array) = match schema.get(schema.without_null(*id)) {
            Type::Array(item) => (schema.without_null(*item), true),
            _ => (schema.without_null(*id), false),
        };
        let base = match schema.get(id) {
            Type::Integer => DataType::Long,
            Type::Float => DataType::Float,
            Type::Double => DataType::Double,
            Type::Boolean => DataType::Boolean,
            Type::Binary(_, Binary::Bytes) => DataType::Bytes,
            Type::Array(_) | Type::Map(_) | Type::Record(_) => DataType::Json,
            _ => DataType::String,
        };
        let (type_name, parameters) = schema.connect_type(id);
        let logical = Logical::of(type_name, parameters, base == DataType::Bytes);
        SchemaField { name: &field.text, logical, type_name, base, is_array }
    });
    typed.collect()
}
