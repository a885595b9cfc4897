//! Reads a table's streams, and the flush thresholds that Pinot keeps among their settings.

mod decoder;
mod jaas;
mod kafka;
mod kinesis;
mod pulsar;
mod settings;

use std::time::Duration;

use serde_json::Value;

use self::settings::{Settings, has_user_info};
use super::keys::{BAD_RECORDS, Section, TUNING, Verdict};
use super::node::Node;
use super::{Env, MAX_STREAMS, Result};
use crate::time::parse_period;
use crate::{Flush, PartitionId, RateLimit, Service, Start, Stream};

pub use settings::holds_secret;

const DEFAULT_SEGMENT_BYTES: u64 = 200 << 20;

const OTHER_KEYS: Section = Section::new(&[
    (
        TUNING,
        "~consumer.type ~consumer.factory.class.name ~connection.timeout.millis ~fetch.timeout.millis
         ~idle.timeout.millis ~partition.offset.factory.class.name realtime.segment.commit.timeoutSeconds
         realtime.segment.flush.autotune.initialRows realtime.segment.flush.threshold.variance.fraction
         realtime.segment.serverUploadToDeepStore realtime.segment.pauseless.download.timeoutSeconds",
    ),
    (BAD_RECORDS, "stopOnDecodeError"),
    (
        Verdict::Refused("records are never skipped to catch up"),
        "realtime.segment.offsetAutoReset.enable realtime.segment.offsetAutoReset.offsetThreshold
         realtime.segment.offsetAutoReset.timeThresholdSeconds",
    ),
]);

type ReadService = fn(&Settings) -> Result<Service>;

const SERVICES: [(&str, ReadService, &Section); 3] = [
    ("kafka", kafka::read, &kafka::OTHER_KEYS),
    ("kinesis", kinesis::read, &kinesis::OTHER_KEYS),
    ("pulsar", pulsar::read, &pulsar::OTHER_KEYS),
];

/// `maps` is a list of settings or one map of them. Of several streams' thresholds, the lowest hold.
pub fn read_all(maps: &Node, env: Env) -> Result<(Vec<Stream>, Flush)> {
    let list: Vec<_> = maps.one_or_more().into_iter().filter(Node::asks_for_something).collect();
    maps.require(list.len() <= MAX_STREAMS, format_args!("a table reads at most {MAX_STREAMS} streams"))?;
    let mut streams: Vec<Stream> = Vec::new();
    let mut flushes = Vec::new();
    for map in list {
        map.entries()?;
        let (name, read_service, service_keys) =
            map.get("streamType").choice(&SERVICES.map(|service| (service.0, service)))?;
        let settings = Settings::new(map, env, name);
        settings.written("streamType");
        streams.push(read_stream(&settings, read_service, &streams)?);
        flushes.push(read_flush(&settings)?);
        settings.finish(&[&OTHER_KEYS, service_keys, &decoder::OTHER_KEYS])?;
    }
    let lowest = |limit: fn(&Flush) -> Option<u64>| flushes.iter().filter_map(limit).min();
    let flush = flushes.iter().map(|flush| flush.age).min().map(|age| Flush {
        rows_per_partition: lowest(|flush| flush.rows_per_partition),
        rows_per_table: lowest(|flush| flush.rows_per_table),
        bytes_per_partition: lowest(|flush| flush.bytes_per_partition),
        age,
    });
    Ok((streams, flush.unwrap_or_default()))
}

/// The topic in a map of settings, as it is written.
pub fn topic_of(map: &Value) -> Option<&Value> {
    map.as_object()?.iter().find(|(key, _)| key.ends_with(".topic.name")).map(|(_, topic)| topic)
}

fn read_stream(settings: &Settings, read_service: ReadService, earlier: &[Stream]) -> Result<Stream> {
    let topic = settings.required("~topic.name", |node| {
        let topic = node.filled_text()?;
        node.require(topic != PartitionId::PUSH_STREAM && !topic.contains(char::is_control), "is not a topic's name")?;
        node.require(earlier.iter().all(|stream| stream.topic != topic), "is read twice; list each topic once")?;
        Ok(topic)
    })?;
    let service = read_service(settings)?;
    let mut start = settings.optional("~consumer.prop.auto.offset.reset", read_start)?;
    if matches!(service, Service::Kinesis(_)) {
        start = kinesis::read_start(settings, start)?;
    }
    let rate = |key| Ok(settings.optional(key, |node| node.limit())?.flatten());
    Ok(Stream {
        topic,
        service,
        start: start.unwrap_or(Start::Latest),
        decoder: decoder::read(settings)?,
        rate_limit: RateLimit {
            per_topic: rate("topic.consumption.rate.limit")?,
            per_partition: rate("partition.consumption.rate.limit")?,
        },
        populate_metadata: settings.flag("~metadata.populate")?,
    })
}

fn read_start(node: &Node) -> Result<Start> {
    let text = node.text()?;
    node.read("smallest, largest, a period such as `2d`, or a timestamp such as `2024-01-31T00:00:00Z`", |_| {
        Start::parse(&text)
    })
}

/// As in Pinot, the age always applies, and so does the first of the other thresholds that is set.
fn read_flush(settings: &Settings) -> Result<Flush> {
    let spellings = |names: &[&str]| {
        names.iter().map(|name| format!("realtime.segment.flush.{name}")).collect::<Vec<_>>().join(" ")
    };
    let time = spellings(&["threshold.time", "threshold.time.llc"]);
    let rows = spellings(&["threshold.rows", "threshold.size", "threshold.size.llc"]);
    let segment_rows = spellings(&["threshold.segment.rows"]);
    let segment_size = spellings(&["threshold.segment.size", "desired.size"]);

    let age = settings.optional(&time, |node| {
        node.read("a period such as `6h`, or a number of milliseconds above 0", |text| {
            parse_period(text).or_else(|| text.parse().ok().map(Duration::from_millis)).filter(|age| !age.is_zero())
        })
    })?;
    let count = |node: &Node| node.whole(0..=u64::from(u32::MAX));
    let table_rows = settings.optional(&rows, count)?;
    let partition_rows = settings.optional(&segment_rows, count)?.filter(|rows| *rows > 0);
    let bytes = settings.optional(&segment_size, |node| node.read("a size such as `200M`", parse_size))?;

    let default = Flush::default();
    let mut flush = Flush { age: age.unwrap_or(default.age), rows_per_table: None, ..default };
    let overridden = |keys: &[&String]| {
        keys.iter().for_each(|key| settings.written(key).ignore("a row threshold that comes before it is set"));
    };
    match (table_rows, partition_rows) {
        (Some(1..), _) => {
            flush.rows_per_table = table_rows;
            overridden(&[&segment_rows, &segment_size]);
        }
        (_, Some(_)) => {
            flush.rows_per_partition = partition_rows;
            overridden(&[&segment_size]);
        }
        (None, None) if bytes.is_none() => flush.rows_per_table = default.rows_per_table,
        _ => flush.bytes_per_partition = bytes.or(Some(DEFAULT_SEGMENT_BYTES)),
    }
    Ok(flush)
}

/// Pinot's sizes count in powers of 1024.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_suffix('B').unwrap_or(&text);
    let scaled =
        ['K', 'M', 'G', 'T'].iter().zip(1..).find_map(|(unit, power)| Some((text.strip_suffix(*unit)?, power)));
    let (number, power) = scaled.unwrap_or((text, 0));
    let bytes = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power);
    (bytes.is_finite() && bytes >= 1.0).then_some(bytes as u64)
}

/// A URL without credentials, which would show wherever it does.
fn url(node: &Node, schemes: &[&str]) -> Result<String> {
    let url = node.read(format_args!("a URL that starts with {}://", schemes.join(":// or ")), |text| {
        let (scheme, rest) = text.split_once("://")?;
        (schemes.contains(&scheme) && !rest.is_empty()).then(|| text.trim_end_matches('/').to_owned())
    })?;
    node.require(!has_user_info(&url), "must not hold credentials; give them in their own setting")?;
    Ok(url)
}
