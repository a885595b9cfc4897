//! Compiles Protobuf schemas, and reads messages by them.

use std::borrow::Cow;
use std::rc::Rc;

use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage,
    Value as Proto,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::avro::Input;
use super::reader::{Key, Name, Nested, Reader, Token};
use super::value::{self, TimeKind, Value};
use super::{BadRecord, DecodeError};

/// Finds a message type in a `FileDescriptorSet`.
pub(crate) fn load(path: &str, name: Option<&str>) -> Result<MessageDescriptor, DecodeError> {
    let unusable = |reason: &dyn std::fmt::Display| DecodeError::Setting {
        setting: "descriptorFile",
        reason: format!("{path}: {reason}"),
    };
    let metadata = std::fs::metadata(path).map_err(|error| unusable(&error))?;
    if !metadata.is_file() || metadata.len() > super::MAX_RECORD_BYTES as u64 {
        return Err(unusable(&"it is not a plain file of at most 16 MiB"));
    }
    let bytes = std::fs::read(path).map_err(|error| unusable(&error))?;
    let pool = descriptor_set(&bytes).map_err(|reason| unusable(&reason))?;
    let setting = if name.is_some() { "protoClassName" } else { "descriptorFile" };
    find_message(&pool, name).map_err(|reason| DecodeError::Setting { setting, reason: format!("{path}: {reason}") })
}

pub(crate) fn descriptor_set(bytes: &[u8]) -> Result<DescriptorPool, String> {
    DescriptorPool::decode(bytes)
        .map_err(|error| format!("{error}; make it with `protoc --include_imports --descriptor_set_out`"))
}

/// With no name, the first message of the last file, as imports come first.
pub(crate) fn find_message(pool: &DescriptorPool, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else {
        return pool
            .files()
            .last()
            .and_then(|file| file.messages().next())
            .ok_or_else(|| "it has no message".to_owned());
    };
    // Pinot's users give the name of a Java class.
    let short_name = name.rsplit(['.', '$']).next().unwrap_or(name);
    let mut namesakes = pool.all_messages().filter(|message| message.name() == short_name);
    let found = pool.get_message_by_name(name).or_else(|| namesakes.next().filter(|_| namesakes.next().is_none()));
    found.ok_or_else(|| format!("it has no single message named `{name}`; give its full name, with the package"))
}

/// Compiles `.proto` text, given the names and texts of its imports.
pub(crate) fn compile(text: &str, imports: &[(String, String)]) -> Result<FileDescriptor, protox::Error> {
    const MAIN: &str = "(registered schema)";
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    let given = imports.iter().map(|(name, text)| (name.as_str(), text.as_str())).chain([(MAIN, text)]);
    resolver.add(Sources(given.chain(BUILT_IN).map(|(name, text)| (name.to_owned(), text.to_owned())).collect()));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    let pool = compiler.open_file(MAIN)?.descriptor_pool();
    Ok(pool.get_file_by_name(MAIN).expect("the file was just compiled"))
}

/// Imports that a registry knows by heart, and so lists no reference for.
const BUILT_IN: [(&str, &str); 5] = [
    (
        "confluent/meta.proto",
        r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        r#"syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#,
    ),
    (
        "google/type/date.proto",
        r#"syntax = "proto3"; package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"#,
    ),
    (
        "google/type/timeofday.proto",
        r#"syntax = "proto3"; package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"#,
    ),
    (
        "google/type/money.proto",
        r#"syntax = "proto3"; package google.type;
        message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"#,
    ),
];

struct Sources(Vec<(String, String)>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let (_, text) =
            self.0.iter().find(|(known, _)| known == name).ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, text)
    }
}

/// Reads Confluent's message indexes, the path to a type in `file`, and gives the type and what follows them.
pub(crate) fn indexed_type<'a>(file: &FileDescriptor, bytes: &'a [u8]) -> Option<(MessageDescriptor, &'a [u8])> {
    let mut input = Input::new(bytes);
    let mut next = || usize::try_from(input.long().ok()?).ok();
    let count = next()?;
    let mut message = file.messages().nth(if count == 0 { 0 } else { next()? })?;
    for _ in 1..count {
        let child = message.child_messages().nth(next()?)?;
        message = child;
    }
    Some((message, input.rest()))
}

pub(crate) fn parse(descriptor: MessageDescriptor, bytes: &[u8]) -> Result<DynamicMessage, BadRecord> {
    DynamicMessage::decode(descriptor, bytes).map_err(BadRecord::new)
}

/// Walks a parsed message. Its nodes hold all there is to read, so it has no position.
#[derive(Default)]
pub(crate) struct ProtobufReader<'a> {
    text: String,
    /// The value that was last opened, where it is a default that the message does not hold.
    default: Option<Proto>,
    message: std::marker::PhantomData<&'a DynamicMessage>,
}

#[derive(Clone)]
pub(crate) enum Node<'a> {
    Message(&'a DynamicMessage),
    /// A value of this field, or an element of it.
    Value(&'a Proto, FieldDescriptor),
    Default(FieldDescriptor),
}

impl<'a> Node<'a> {
    fn of(message: &'a DynamicMessage, field: FieldDescriptor) -> Self {
        match message.get_field(&field) {
            Cow::Borrowed(value) => Self::Value(value, field),
            Cow::Owned(_) => Self::Default(field),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Members<'a> {
    Fields(&'a DynamicMessage, usize),
    Elements(&'a [Proto], FieldDescriptor),
    Entries(Rc<[(String, &'a Proto)]>, usize, FieldDescriptor),
}

impl<'a> ProtobufReader<'a> {
    fn open_message(&mut self, message: &'a DynamicMessage) -> Result<Token<'_, Members<'a>>, BadRecord> {
        let descriptor = message.descriptor();
        let field = |name| descriptor.get_field_by_name(name).map(|field| Node::of(message, field));
        let int = |name| {
            let value = message.get_field_by_name(name);
            value.and_then(|value| value.as_i64().or(value.as_i32().map(i64::from))).unwrap_or_default()
        };
        let stands_for = match descriptor.full_name() {
            "google.protobuf.Timestamp" => {
                // A count of nanoseconds reaches only from 1677 to 2262, and is seldom what a LONG column wants.
                let millis = int("seconds").saturating_mul(1000).saturating_add(int("nanos") / 1_000_000);
                let nanos = int("nanos").rem_euclid(1_000_000) as u32;
                return Ok(Token::Value(Value::Time(millis, TimeKind::MillisAnd { nanos })));
            }
            "google.type.Date" => {
                let date = chrono::NaiveDate::from_ymd_opt(int("year") as i32, int("month") as u32, int("day") as u32);
                if let Some(date) = date {
                    return Ok(Token::Value(Value::Time(date.to_epoch_days().into(), TimeKind::Date)));
                }
                None
            }
            "confluent.type.Decimal" => {
                let unscaled = match field("value") {
                    Some(Node::Value(Proto::Bytes(bytes), _)) => &bytes[..],
                    _ => &[],
                };
                return Ok(Token::Value(Value::decimal(unscaled, int("scale") as i32)?));
            }
            "google.protobuf.Struct" => field("fields"),
            "google.protobuf.ListValue" => field("values"),
            "google.protobuf.Value" => match message.fields().find(|(field, _)| field.name() != "null_value") {
                Some((field, value)) => Some(Node::Value(value, field)),
                None => return Ok(Token::Value(Value::Null)),
            },
            _ if descriptor.parent_file().name() == "google/protobuf/wrappers.proto" => field("value"),
            _ => None,
        };
        match stands_for {
            Some(node) => self.open(node),
            None => Ok(Token::Nested(Nested { is_object: true, members: Members::Fields(message, 0) })),
        }
    }
}

impl<'a> Reader for ProtobufReader<'a> {
    type Node = Node<'a>;
    type Members = Members<'a>;

    fn open(&mut self, node: Node<'a>) -> Result<Token<'_, Members<'a>>, BadRecord> {
        let nested = |is_object, members| Ok(Token::Nested(Nested { is_object, members }));
        let (value, field) = match node {
            Node::Message(message) | Node::Value(Proto::Message(message), _) => return self.open_message(message),
            Node::Value(Proto::List(elements), field) => return nested(false, Members::Elements(elements, field)),
            Node::Value(Proto::Map(map), field) => {
                let mut entries: Vec<_> = map.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                let entries = entries.into_iter().map(|(key, value)| (key_text(key), value)).collect();
                let value_field =
                    field.kind().as_message().map_or(field.clone(), |entry| entry.map_entry_value_field());
                return nested(true, Members::Entries(entries, 0, value_field));
            }
            Node::Default(field) if field.is_map() => return nested(true, Members::Entries(Rc::new([]), 0, field)),
            Node::Default(field) if field.is_list() => return nested(false, Members::Elements(&[], field)),
            Node::Default(field) => (&*self.default.insert(field.default_value()), field),
            Node::Value(value, field) => (value, field),
        };
        self.text.clear();
        Ok(Token::Value(match value {
            Proto::Bool(flag) => Value::Bool(*flag),
            Proto::I32(int) => Value::Int((*int).into()),
            Proto::U32(int) => Value::Int((*int).into()),
            Proto::I64(int) => Value::Int(*int),
            Proto::U64(int) => {
                value::append(&mut self.text, int);
                Value::Number(&self.text)
            }
            Proto::F32(float) => Value::Float(*float),
            Proto::F64(double) => Value::Double(*double),
            Proto::String(text) => Value::Text(text),
            Proto::Bytes(bytes) => Value::Bytes(bytes),
            Proto::EnumNumber(number) => match field.kind() {
                Kind::Enum(symbols) if let Some(symbol) = symbols.get_value(*number) => {
                    self.text.push_str(symbol.name());
                    Value::Text(&self.text)
                }
                _ => Value::Int((*number).into()),
            },
            Proto::Message(_) | Proto::List(_) | Proto::Map(_) => Value::Null,
        }))
    }

    fn next_field(
        &mut self,
        members: &mut Members<'a>,
        expected: Option<&Name>,
    ) -> Result<Option<(Key<'_>, Node<'a>)>, BadRecord> {
        let next = match members {
            Members::Fields(message, index) => {
                let descriptor = message.descriptor();
                // A field that can tell "unset" from its default is absent when unset.
                let mut fields = descriptor.fields().skip(*index).inspect(|_| *index += 1);
                fields.find(|field| !field.supports_presence() || message.has_field(field)).map(|field| {
                    field.name().clone_into(&mut self.text);
                    Node::of(message, field)
                })
            }
            Members::Entries(entries, index, field) => entries.get(*index).map(|(key, value)| {
                *index += 1;
                self.text.clone_from(key);
                Node::Value(value, field.clone())
            }),
            Members::Elements(..) => unreachable!("a list is not an object"),
        };
        Ok(next.map(|node| (Key::of(&self.text, expected), node)))
    }

    fn next_element(&mut self, members: &mut Members<'a>) -> Result<Option<Node<'a>>, BadRecord> {
        let Members::Elements(elements, field) = members else { unreachable!("an object is not a list") };
        Ok(elements.split_off_first().map(|element| Node::Value(element, field.clone())))
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
