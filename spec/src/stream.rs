//! A stream that feeds a table: where it is, where reading starts and how its messages decode.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::Secret;
use crate::time::{TimeUnit, parse_iso_duration, parse_period, parse_timestamp};

#[derive(Clone, Debug)]
pub struct Stream {
    pub topic: String,
    pub service: Service,
    pub start: Start,
    pub decoder: Decoder,
    pub rate_limit: RateLimit,
    /// Records also offer the fields `__key`, `__header$name` and `__metadata$name`.
    pub populate_metadata: bool,
}

impl Stream {
    /// A stream with no rate limit and no metadata fields.
    pub fn new(topic: impl Into<String>, service: Service, start: Start, decoder: Decoder) -> Self {
        Self {
            topic: topic.into(),
            service,
            start,
            decoder,
            rate_limit: RateLimit::default(),
            populate_metadata: false,
        }
    }
}

/// In records a second; each is above zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RateLimit {
    pub per_topic: Option<f64>,
    pub per_partition: Option<f64>,
}

#[derive(Clone)]
pub enum Service {
    /// `properties` has librdkafka's names, and may hold passwords.
    Kafka {
        brokers: String,
        properties: BTreeMap<String, String>,
    },
    Kinesis(Kinesis),
    Pulsar(Pulsar),
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { brokers, properties } => {
                f.debug_struct("Kafka").field("brokers", brokers).field("properties", &properties.keys()).finish()
            }
            Self::Kinesis(kinesis) => kinesis.fmt(f),
            Self::Pulsar(pulsar) => pulsar.fmt(f),
        }
    }
}

/// What is `None` here comes from AWS's usual environment variables and files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kinesis {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub credentials: Option<AwsCredentials>,
    pub role: Option<AwsRole>,
    /// From 1 to 10,000.
    pub max_records_per_fetch: u32,
    /// Fetches a second from one shard.
    pub requests_per_second: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsCredentials {
    pub access_key: Secret,
    pub secret_key: Secret,
}

/// A role to assume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsRole {
    pub arn: String,
    pub external_id: Option<Secret>,
    pub session_name: Option<String>,
    pub session_duration: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulsar {
    /// `pulsar://host:port` or `pulsar+ssl://host:port`.
    pub service_url: String,
    pub auth: Option<PulsarAuth>,
    /// A PEM file.
    pub tls_trust_certs_file: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PulsarAuth {
    Token(Secret),
    /// `credentials_url` is a `file:` or `data:` URL.
    OAuth2 {
        issuer_url: String,
        credentials_url: Secret,
        audience: Option<String>,
    },
}

/// Where a new table starts reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Start {
    Earliest,
    Latest,
    Ago(Duration),
    AtMillis(i64),
}

impl Start {
    /// Reads `earliest` or `smallest`, `latest` or `largest`, a period, or a timestamp.
    pub fn parse(text: &str) -> Option<Self> {
        let iso_period = || parse_iso_duration(text)?.try_into().ok().map(Duration::from_millis);
        match text.trim().to_ascii_lowercase().as_str() {
            "smallest" | "earliest" => Some(Self::Earliest),
            "largest" | "latest" => Some(Self::Latest),
            _ => parse_period(text)
                .or_else(iso_period)
                .map(Self::Ago)
                .or_else(|| parse_timestamp(text).map(Self::AtMillis)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoder {
    Json,
    /// JSON behind Confluent's framing. The text describes itself, so no registry is asked.
    ConfluentJson,
    Avro(AvroSchema),
    Protobuf(ProtobufSchema),
    Csv(Csv),
    Debezium(Debezium),
}

/// A Confluent schema registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry {
    /// Holds no credentials.
    pub url: String,
    pub basic_auth: Option<BasicAuth>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BasicAuth {
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AvroSchema {
    /// Messages are bare datums of this schema, given as JSON text.
    Inline(String),
    /// Messages have Confluent's framing.
    Registry(Registry),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProtobufSchema {
    /// `path` is a local `FileDescriptorSet`. With no `message`, its first message type is meant.
    DescriptorFile { path: String, message: Option<String> },
    /// Messages have Confluent's framing.
    Registry(Registry),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Csv {
    /// The names of a line's fields. With `None`, the input's first line gives them.
    pub header: Option<Vec<String>>,
    pub delimiter: u8,
    pub multi_value_delimiter: u8,
    /// Text that stands for NULL.
    pub null_string: Option<String>,
}

impl Default for Csv {
    fn default() -> Self {
        Self { header: None, delimiter: b',', multi_value_delimiter: b';', null_string: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Debezium {
    /// Messages are Avro with a registry, and JSON without.
    pub registry: Option<Registry>,
    /// What the connector sends for an unchanged TOAST value.
    pub placeholder: String,
    /// By source field, for messages that carry no schema.
    pub decimal_scales: BTreeMap<String, i8>,
    /// The connector's `decimal.handling.mode` is not `precise`, so no decimal comes as base64.
    pub has_plain_decimals: bool,
    /// By source field, for messages that carry no schema: what a number counts since the epoch.
    pub time_units: BTreeMap<String, TimeUnit>,
}

impl Default for Debezium {
    fn default() -> Self {
        Self {
            registry: None,
            placeholder: "__debezium_unavailable_value".to_owned(),
            decimal_scales: BTreeMap::new(),
            has_plain_decimals: false,
            time_units: BTreeMap::new(),
        }
    }
}
