//! Reads how a stream's messages decode.

use super::settings::Settings;
use super::url;
use crate::parse::Result;
use crate::parse::keys::{Section, TUNING, Verdict};
use crate::parse::node::Node;
use crate::{AvroSchema, BasicAuth, Csv, DataType, Debezium, Decoder, ProtobufSchema, Registry, Secret};

const REGISTRY_URL: &str = "~decoder.prop.schema.registry.rest.url ~decoder.prop.schema.registry.url";
const USER_INFO: &str = "~decoder.prop.basic.auth.user.info ~decoder.prop.schema.registry.basic.auth.user.info";

pub const OTHER_KEYS: Section = Section::new(&[
    (
        Verdict::Ignored("basic.auth.user.info is used whenever it is set"),
        "~decoder.prop.basic.auth.credentials.source ~decoder.prop.schema.registry.basic.auth.credentials.source",
    ),
    (
        Verdict::Ignored("the decoder's name and each message say how to decode"),
        "~decoder.prop.format ~decoder.prop.schema.registry.schema.name",
    ),
    (TUNING, "~decoder.prop.cached.schema.map.capacity"),
    (
        Verdict::Refused("CSV messages follow RFC 4180, with a delimiter of your choice"),
        "~decoder.prop.fileFormat ~decoder.prop.commentMarker ~decoder.prop.escapeCharacter
         ~decoder.prop.quoteCharacter ~decoder.prop.recordSeparator",
    ),
]);

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Avro,
    Protobuf,
    Csv,
    Debezium,
}

/// Whether messages have Confluent's framing.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Never,
    WithRegistry,
    Always,
}

/// Pinot's classes go by their last name, as their packages have moved.
const DECODERS: [(&str, Format, Framing); 13] = [
    ("json", Format::Json, Framing::WithRegistry),
    ("avro", Format::Avro, Framing::WithRegistry),
    ("protobuf", Format::Protobuf, Framing::WithRegistry),
    ("csv", Format::Csv, Framing::Never),
    ("debezium", Format::Debezium, Framing::WithRegistry),
    ("JSONMessageDecoder", Format::Json, Framing::Never),
    ("KafkaJSONMessageDecoder", Format::Json, Framing::Never),
    ("SimpleAvroMessageDecoder", Format::Avro, Framing::Never),
    ("ProtoBufMessageDecoder", Format::Protobuf, Framing::Never),
    ("CSVMessageDecoder", Format::Csv, Framing::Never),
    ("KafkaConfluentSchemaRegistryJsonMessageDecoder", Format::Json, Framing::Always),
    ("KafkaConfluentSchemaRegistryAvroMessageDecoder", Format::Avro, Framing::Always),
    ("KafkaConfluentSchemaRegistryProtoBufMessageDecoder", Format::Protobuf, Framing::Always),
];

pub fn read(settings: &Settings) -> Result<Decoder> {
    let (format, framing) = settings.required("~decoder.class.name", read_name)?;
    let registry = read_registry(settings, framing)?;
    Ok(match (format, registry) {
        (Format::Json, None) => Decoder::Json,
        (Format::Json, Some(_)) => Decoder::ConfluentJson,
        (Format::Avro, Some(registry)) => Decoder::Avro(AvroSchema::Registry(registry)),
        (Format::Avro, None) => {
            Decoder::Avro(AvroSchema::Inline(settings.required("~decoder.prop.schema", |node| {
                let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
                let expected = "an Avro schema as JSON text, unless schema.registry.rest.url is set";
                node.read(expected, |text| is_json(text).then(|| text.to_owned()))
            })?))
        }
        (Format::Protobuf, Some(registry)) => Decoder::Protobuf(ProtobufSchema::Registry(registry)),
        (Format::Protobuf, None) => Decoder::Protobuf(ProtobufSchema::DescriptorFile {
            path: settings.required("~decoder.prop.descriptorFile", read_local_path)?,
            message: settings.text("~decoder.prop.protoClassName")?,
        }),
        (Format::Csv, _) => Decoder::Csv(read_csv(settings)?),
        (Format::Debezium, registry) => Decoder::Debezium(read_debezium(settings, registry)?),
    })
}

fn read_name(node: &Node) -> Result<(Format, Framing)> {
    let names = "json, avro, protobuf, csv or debezium";
    let class = node.read(names, |text| text.rsplit('.').next().map(str::to_owned))?;
    let found = DECODERS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&class));
    found.map(|&(_, format, framing)| (format, framing)).ok_or_else(|| node.unsupported(format!("use {names}")))
}

fn read_registry(settings: &Settings, framing: Framing) -> Result<Option<Registry>> {
    let read_url = |node: &Node| {
        let url = url(node, &["http", "https"])?;
        node.require(!url.contains(','), "must be one URL; put a load balancer in front of several")?;
        Ok(url)
    };
    let url = match framing {
        Framing::Never => {
            settings.written(REGISTRY_URL).ignore("this decoder uses no registry");
            None
        }
        Framing::WithRegistry => settings.optional(REGISTRY_URL, read_url)?,
        Framing::Always => Some(settings.required(REGISTRY_URL, read_url)?),
    };
    let Some(url) = url else {
        settings.written(USER_INFO).ignore("no registry is used");
        return Ok(None);
    };
    let basic_auth = settings.optional(USER_INFO, |node| {
        node.read("`user:password`", |text| {
            let (user, password) = text.split_once(':')?;
            Some(BasicAuth { user: user.to_owned(), password: Secret::new(password) })
        })
    })?;
    Ok(Some(Registry { url, basic_auth }))
}

fn read_local_path(node: &Node) -> Result<String> {
    node.read("the path of a descriptor set on the server", |text| {
        let path = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
        (!path.is_empty() && !path.contains("://")).then(|| path.to_owned())
    })
}

fn read_csv(settings: &Settings) -> Result<Csv> {
    let character = |node: &Node| match node.text()?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(node.invalid("must be one ASCII character, other than a quote or a line break")),
    };
    let default = Csv::default();
    let delimiter = settings.optional("~decoder.prop.delimiter", character)?.unwrap_or(default.delimiter);
    let multi_value_delimiter = settings.optional("~decoder.prop.multiValueDelimiter", character)?;
    let header = settings.required("~decoder.prop.header", |node| {
        node.read("the names of a message's fields, separated by the delimiter", |text| {
            let names = text.split(char::from(delimiter)).map(|name| name.trim().to_owned());
            (!text.is_empty()).then(|| names.collect())
        })
    })?;
    Ok(Csv {
        header: Some(header),
        delimiter,
        multi_value_delimiter: multi_value_delimiter.unwrap_or(default.multi_value_delimiter),
        null_string: settings.optional("~decoder.prop.nullStringValue", |node| node.text())?,
    })
}

fn read_debezium(settings: &Settings, registry: Option<Registry>) -> Result<Debezium> {
    let placeholder = settings.text("~decoder.prop.unavailable.value.placeholder")?;
    let most_digits = DataType::DECIMAL_PRECISION as i8;
    let modes = [("precise", false), ("string", true), ("double", true)];
    let has_plain_decimals = settings.optional("~decoder.prop.decimal.handling.mode", |node| node.choice(&modes))?;
    Ok(Debezium {
        registry,
        has_plain_decimals: has_plain_decimals.unwrap_or_default(),
        placeholder: placeholder.unwrap_or_else(|| Debezium::default().placeholder),
        decimal_scales: settings
            .by_name("~decoder.prop.decimal.scale.", |node| node.whole(-most_digits..=most_digits))?,
        time_units: settings.by_name("~decoder.prop.time.unit.", |node| {
            node.read("a unit such as DAYS, MILLISECONDS, MICROSECONDS or NANOSECONDS", |text| text.parse().ok())
        })?,
    })
}
