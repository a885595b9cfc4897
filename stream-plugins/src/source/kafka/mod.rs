//! Kafka, through librdkafka and without a consumer group.
//!
//! A table has two clients however many partitions it reads: the [`pump`]'s fetches, and the one in [`control`] asks
//! about partitions, offsets and the brokers' health.

mod control;
mod events;
mod inbox;
mod native;
mod pump;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use gamay_spec::{Decoder, Position, Start, Stream};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::sync::Notify;

use self::control::{Control, ControlHandle};
use self::inbox::{Failure, Inbox, Inboxes, State};
use self::native::{Client, Topic};
use self::pump::{Pump, PumpHandle};
use super::{Allowance, FetchLimit, Fetched, Lag, Partition, PartitionReader, Records, Source, SourceError};

/// Compressed bytes in one fetch, which the partitions share.
const FETCH_BYTES: usize = 2 << 20;
/// librdkafka refuses a `fetch.max.bytes` below its `message.max.bytes`, so smaller fetches are set by partition.
const SMALLEST_PARTITION_FETCH_BYTES: usize = 64 << 10;
/// librdkafka stops fetching once its queue holds either.
const QUEUE_SIZES: [(&str, usize); 2] = [("queued.min.messages", 25_000), ("queued.max.messages.kbytes", 8192)];

/// A stream's properties override these.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "gamay"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("socket.nagle.disable", "true"),
    ("socket.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("fetch.error.backoff.ms", "100"),
    // The broker answers as soon as it has a record. This only delays a partition that starts meanwhile.
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
];

/// Reading each record exactly once depends on these.
const FIXED: &[(&str, &str)] = &[
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];

/// The control client reads only single records, for their timestamps.
const PEEKING: &[(&str, &str)] = &[
    ("fetch.wait.max.ms", "10"),
    ("fetch.min.bytes", "1"),
    ("queued.min.messages", "1"),
    ("max.partition.fetch.bytes", "16384"),
];

#[derive(Clone)]
pub struct Kafka {
    stream: Arc<str>,
    control: ControlHandle,
    pump: Arc<PumpHandle>,
    inboxes: Arc<Inboxes>,
}

impl Kafka {
    pub async fn connect(
        stream: &Stream,
        brokers: &str,
        properties: &BTreeMap<String, String>,
        allowance: Arc<Allowance>,
    ) -> Result<Self, SourceError> {
        let mut config = ClientConfig::new();
        config.set("fetch.max.bytes", FETCH_BYTES.to_string());
        for (key, full) in QUEUE_SIZES {
            config.set(key, allowance.lasting(full).max(full / 8).to_string());
        }
        set_all(&mut config, DEFAULTS).extend(properties.clone());
        set_all(&mut config, FIXED).set("bootstrap.servers", brokers).remove("group.id");
        // Parsing headers allocates for every record, so it is done only where something looks at them.
        let with_headers = stream.populate_metadata || matches!(stream.decoder, Decoder::Debezium(_));
        let name = stream.topic.clone();
        let started = tokio::task::spawn_blocking(move || Self::start(name, config, with_headers, allowance)).await;
        started.map_err(|error| SourceError::unavailable(&stream.topic, error))?
    }

    fn start(
        stream: String,
        mut config: ClientConfig,
        with_headers: bool,
        allowance: Arc<Allowance>,
    ) -> Result<Self, SourceError> {
        let mut control = Control::new(client(set_all(&mut config.clone(), PEEKING), &stream)?, stream.clone());
        let mut topic = control.probe();
        // Brokers hear of a new topic a moment after its creator is told that it exists.
        for _ in 0..10 {
            if matches!(topic, Err(SourceError::NotFound { .. })) {
                std::thread::sleep(Duration::from_millis(100));
                topic = control.probe();
            }
        }
        let known = topic?;

        if config.get("max.partition.fetch.bytes").is_none() {
            let share =
                (allowance.current(FETCH_BYTES) / known.partitions.max(1) as usize).max(SMALLEST_PARTITION_FETCH_BYTES);
            config.set("max.partition.fetch.bytes", share.to_string());
        }
        config.set("debug", "metadata").set_log_level(RDKafkaLogLevel::Debug);
        let inboxes = Arc::<Inboxes>::default();
        let client = client(&config, &stream)?;
        let pump = Pump { client, stream: stream.clone(), inboxes: inboxes.clone(), with_headers, known, allowance };
        let no_thread = |error| SourceError::unavailable(&stream, error);
        Ok(Self {
            control: control.spawn(inboxes.clone()).map_err(no_thread)?,
            pump: Arc::new(pump.spawn().map_err(no_thread)?),
            stream: stream.as_str().into(),
            inboxes,
        })
    }

    /// The offset of a position, if it is one in this topic.
    fn offset_in(&self, topic: &Topic, partition: u32, position: &Position) -> Result<i64, SourceError> {
        let Position::Kafka { topic_id, next_offset } = position else {
            return Err(SourceError::foreign_position(&self.stream, position));
        };
        if topic_id.is_some() && topic.id.is_some() && *topic_id != topic.id {
            return Err(SourceError::Recreated { stream: self.stream.to_string() });
        }
        self.check_partition(topic, partition).map(|()| *next_offset)
    }

    fn check_partition(&self, topic: &Topic, partition: u32) -> Result<(), SourceError> {
        if partition >= topic.partitions {
            return Err(SourceError::NoPartition { stream: self.stream.to_string(), partition });
        }
        Ok(())
    }

    async fn topic(&self) -> Result<Topic, SourceError> {
        self.control.ask(|_, topic| Ok(topic)).await
    }

    /// Fails unless the partition holds the position, or ends at it.
    async fn check_in_range(&self, partition: u32, position: Position) -> Result<(), SourceError> {
        let this = self.clone();
        let check = move |control: &mut Control, topic| {
            let offset = this.offset_in(&topic, partition, &position)?;
            let (first, end) = control.bounds(&[partition])?[0];
            let stream = this.stream.to_string();
            if offset < first {
                Err(SourceError::Expired { stream, partition, lost: format!("offsets {offset} to {}", first - 1) })
            } else if offset > end {
                Err(SourceError::PastEnd { stream, partition, position: offset.to_string(), end: end.to_string() })
            } else {
                Ok(())
            }
        };
        self.control.ask(check).await
    }
}

#[async_trait]
impl Source for Kafka {
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError> {
        Ok(Partition::numbered(self.topic().await?.partitions))
    }

    async fn position_at(&self, partition: u32, start: Start) -> Result<Position, SourceError> {
        let this = self.clone();
        let find = move |control: &mut Control, topic: Topic| {
            this.check_partition(&topic, partition)?;
            Ok(Position::Kafka { next_offset: control.offset_at(partition, start)?, topic_id: topic.id })
        };
        self.control.ask(find).await
    }

    async fn parse_position(&self, partition: u32, text: &str) -> Result<Position, SourceError> {
        let offset = text.parse().ok().filter(|offset: &i64| *offset >= 0);
        let next_offset = offset.ok_or_else(|| SourceError::bad_position(&self.stream, text, "an offset"))?;
        let position = Position::Kafka { topic_id: self.topic().await?.id, next_offset };
        self.check_in_range(partition, position.clone()).await.map(|()| position)
    }

    async fn open(&self, partition: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError> {
        let topic = self.topic().await?;
        let next = self.offset_in(&topic, partition, &position)?;
        Ok(Box::new(Reader { source: self.clone(), partition, topic, next, wake: Arc::default(), has_inbox: false }))
    }

    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError> {
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let (this, positions) = (self.clone(), positions.to_vec());
        let measure = move |control: &mut Control, topic| {
            let offsets = positions.iter().map(|(number, at)| Ok((*number, this.offset_in(&topic, *number, at)?)));
            control.lag(&offsets.collect::<Result<Vec<_>, _>>()?)
        };
        self.control.ask(measure).await
    }
}

struct Reader {
    source: Kafka,
    partition: u32,
    topic: Topic,
    next: i64,
    wake: Arc<Notify>,
    has_inbox: bool,
}

impl Reader {
    fn position(&self) -> Position {
        Position::Kafka { topic_id: self.topic.id.clone(), next_offset: self.next }
    }

    fn owns(&self, inbox: &Inbox) -> bool {
        Arc::ptr_eq(&inbox.reader, &self.wake)
    }

    /// Returns whether the position moved.
    fn take(&mut self, limit: FetchLimit, into: &mut Records) -> Result<bool, Failure> {
        let State { inboxes, spare, pump_waits } = &mut *self.source.inboxes.lock();
        spare.give(std::mem::take(into));
        if !std::mem::replace(&mut self.has_inbox, true) {
            let inbox = Inbox::new(self.topic.clone(), self.wake.clone(), limit, self.next);
            if let Some(replaced) = inboxes.insert(self.partition, inbox) {
                replaced.reader.notify_one();
            }
            self.source.pump.wake();
        }
        let Some(inbox) = inboxes.get_mut(&self.partition).filter(|inbox| self.owns(inbox)) else {
            return Err(Failure::Fetch(RDKafkaErrorCode::Conflict, "another reader took the partition over".into()));
        };
        inbox.limit = limit;
        let next = inbox.take(into, spare);
        if *pump_waits {
            self.source.pump.wake();
        }
        if next == std::mem::replace(&mut self.next, next) {
            return inbox.failure.clone().map_or(Ok(false), Err);
        }
        Ok(true)
    }

    async fn explain(&self, failure: Failure) -> SourceError {
        use RDKafkaErrorCode::{BadCompression, BadMessage, InvalidMessage, NotImplemented};
        let (stream, partition) = (self.source.stream.to_string(), self.partition);
        match failure {
            Failure::Recreated => SourceError::Recreated { stream },
            Failure::Probe(error) => error,
            Failure::Fetch(BadCompression | BadMessage | InvalidMessage | NotImplemented, reason) => {
                SourceError::Unreadable { stream, partition, position: self.next.to_string(), reason }
            }
            // One code stands for "too old", "past the end" and "re-created".
            Failure::Fetch(code, reason) => match self.source.check_in_range(partition, self.position()).await {
                Ok(()) => source_error(&stream, code, reason),
                Err(error) => error,
            },
        }
    }
}

#[async_trait]
impl PartitionReader for Reader {
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError> {
        loop {
            match self.take(limit, into) {
                Ok(true) => return Ok(Fetched { position: self.position(), finished: false }),
                Ok(false) => self.wake.notified().await,
                Err(failure) => return Err(self.explain(failure).await),
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.source.inboxes.lock();
        if state.inboxes.get(&self.partition).is_some_and(|inbox| self.owns(inbox)) {
            state.inboxes.remove(&self.partition);
            self.source.pump.wake();
        }
    }
}

fn set_all<'a>(config: &'a mut ClientConfig, settings: &[(&str, &str)]) -> &'a mut ClientConfig {
    settings.iter().fold(config, |config, &(key, value)| config.set(key, value))
}

fn client(config: &ClientConfig, stream: &str) -> Result<Client, SourceError> {
    Client::new(config, stream).map_err(|error| match error {
        // The error's own text would show the value, which may be a password.
        KafkaError::ClientConfig(_, reason, key, _) => SourceError::config(stream, format!("`{key}`: {reason}")),
        error => SourceError::config(stream, error),
    })
}

fn source_error(stream: &str, code: RDKafkaErrorCode, reason: String) -> SourceError {
    use RDKafkaErrorCode::*;
    let stream = stream.to_owned();
    match code {
        UnknownTopic | UnknownTopicOrPartition => SourceError::NotFound { stream },
        InvalidTopic => SourceError::Config { stream, reason },
        Authentication | SaslAuthenticationFailed | TopicAuthorizationFailed | ClusterAuthorizationFailed => {
            SourceError::Denied { stream, reason }
        }
        _ => SourceError::Unavailable { stream, reason },
    }
}
