//! Kafka: transactions, gaps, expiry, re-creation, codecs, security, restarts and many partitions.

use futures::future::join_all;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::conformance::{Broker, Fixture, conformance};
use super::proxy::Proxy;
use super::*;

const SHARED: (&str, u16) = ("kafka", 19092);
const SECURE: (&str, u16) = ("kafka-secure", 19192);

type Settings<'a> = &'a [(&'a str, &'a str)];

struct Topic {
    name: String,
    config: ClientConfig,
    admin: AdminClient<DefaultClientContext>,
    port: u16,
    proxy: Proxy,
}

impl Topic {
    async fn new((name, port): (&str, u16), partitions: i32, settings: Settings<'_>) -> Self {
        service(&["up", name]).await;
        let config = ClientConfig::new().set("bootstrap.servers", format!("127.0.0.1:{port}")).clone();
        let proxy = Proxy::start(port, |port| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat()).await;
        let topic = Self { name: unique_name(), admin: config.create().unwrap(), config, port, proxy };
        topic.make(partitions, settings).await;
        topic
    }

    async fn make(&self, partitions: i32, settings: Settings<'_>) {
        let topic =
            NewTopic { config: settings.into(), ..NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1)) };
        self.admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    async fn delete(&self) {
        let _ = self.admin.delete_topics(&[&self.name], &AdminOptions::new()).await;
    }

    async fn drop_before(&self, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, 0, Offset::Offset(offset)).unwrap();
        self.admin.delete_records(&offsets, &AdminOptions::new()).await.unwrap();
    }

    fn stream(&self, port: u16, properties: Settings) -> Stream {
        let properties = properties.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        stream(&self.name, Service::Kafka { brokers: format!("127.0.0.1:{port}"), properties })
    }

    async fn connect_directly(&self, properties: Settings<'_>) -> Arc<dyn Source> {
        connect(&self.stream(self.port, properties)).await.unwrap()
    }

    fn producer(&self, settings: Settings) -> BaseProducer {
        let mut config = self.config.clone();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        settings.iter().fold(&mut config, |config, &(key, value)| config.set(key, value)).create().unwrap()
    }

    fn send(&self, producer: &BaseProducer, partition: u32, values: &[String]) {
        for value in values {
            let record = BaseRecord::to(&self.name).partition(partition as i32).key(&value[..1]).payload(value);
            producer.send(record).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        futures::executor::block_on(self.delete());
    }
}

impl Fixture for Topic {
    async fn create() -> Self {
        Self::new(SHARED, 1, &[]).await
    }

    async fn connect(&self) -> Arc<dyn Source> {
        connect(&self.stream(self.proxy.port, &[])).await.unwrap()
    }

    async fn write(&self, partition: u32, values: &[String]) {
        self.send(&self.producer(&[("enable.idempotence", "false"), ("max.in.flight", "1")]), partition, values);
    }
}

impl Broker for Topic {
    fn set_down(&self, down: bool) {
        self.proxy.set_down(down);
    }

    async fn grow(&self) -> Partition {
        let grown = self.admin.create_partitions([&NewPartitions::new(&self.name, 2)], &AdminOptions::new()).await;
        grown.unwrap().remove(0).unwrap();
        let source = self.connect_directly(&[]).await;
        eventually(async || source.partitions().await.unwrap().get(1).cloned()).await
    }
}

conformance!(broker Topic);

#[tokio::test]
async fn keeps_keys_headers_timestamps_and_nulls() {
    let topic = Topic::create().await;
    let producer = topic.producer(&[]);
    let headers = OwnedHeaders::new().insert(Header { key: "a", value: Some("1") });
    let headers = headers.insert(Header::<&str> { key: "b", value: None });
    producer.send(BaseRecord::<_, ()>::to(&topic.name).key("k").timestamp(7).headers(headers)).unwrap();
    producer.send(BaseRecord::<(), _>::to(&topic.name).payload("")).unwrap();
    producer.flush(PATIENCE).unwrap();

    let mut cursor = Cursor::start(&*topic.connect().await, 0, Start::Earliest).await;
    assert_eq!(cursor.read(1, ONE).await, ["NULL"]);
    let record = cursor.records.get(0);
    assert_eq!((record.key, record.timestamp_ms), (Some(&b"k"[..]), 7));
    assert_eq!(Vec::from_iter(record.headers()), [(&b"a"[..], Some(&b"1"[..])), (b"b", None)]);
    assert_eq!(cursor.read(1, ONE).await, [""]);
    assert_eq!((cursor.records.get(0).key, cursor.records.offset_of(0)), (None, Some(1)));
}

#[tokio::test]
async fn reads_every_codec() {
    let topic = Topic::create().await;
    let batch = vec!["squeeze me ".repeat(50); 20];
    let mut cursor = Cursor::start(&*topic.connect().await, 0, Start::Earliest).await;
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        topic.send(&topic.producer(&[("compression.type", codec)]), 0, &batch);
        assert_eq!(cursor.read(batch.len(), LIMIT).await, batch, "{codec}");
    }
}

#[tokio::test]
async fn steps_over_markers_and_aborted_runs() {
    let topic = Topic::create().await;
    let producer = topic.producer(&[("transactional.id", &topic.name)]);
    producer.init_transactions(PATIENCE).unwrap();
    // The aborted run fills more than one fetch.
    for (values, commit) in [(numbers(0..3), true), (vec!["x".repeat(100_000); 50], false), (numbers(3..5), true)] {
        producer.begin_transaction().unwrap();
        topic.send(&producer, 0, &values);
        if commit { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
    }
    let source = topic.connect_directly(&[]).await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    assert_eq!(cursor.read(5, LIMIT).await, numbers(0..5));
    while cursor.position.to_string() != "58" {
        assert_eq!(cursor.fetch(LIMIT).await.unwrap(), [""; 0]);
    }
    let before_marker = source.parse_position(0, "57").await.unwrap();
    let none = Lag { records: Some(0), time_ms: Some(0), end: Some("58".into()) };
    assert_eq!(lag(&*source, 0, &before_marker).await, none);

    let uncommitted = topic.connect_directly(&[("isolation.level", "read_uncommitted")]).await;
    assert_eq!(Cursor::start(&*uncommitted, 0, Start::Earliest).await.read(55, LIMIT).await.len(), 55);

    topic.drop_before(58).await;
    topic.write(0, &numbers(5..6)).await;
    assert_eq!(Cursor::open(&*source, 0, &cursor.position).await.unwrap().read(1, LIMIT).await, ["5"]);
}

#[tokio::test]
async fn names_expired_offsets_and_refuses_those_past_the_end() {
    let topic = Topic::create().await;
    topic.write(0, &numbers(0..60)).await;
    let source = topic.connect().await;
    let checkpoint = source.parse_position(0, "10").await.unwrap();
    topic.drop_before(50).await;

    let error = Cursor::open(&*source, 0, &checkpoint).await.unwrap().failure().await;
    assert!(!error.is_transient() && error.to_string().contains("offsets 10 to 49"), "{error}");
    assert_eq!(Cursor::start(&*source, 0, Start::Earliest).await.read(10, LIMIT).await, numbers(50..60));

    let beyond = Position::Kafka { topic_id: None, next_offset: 61 };
    let error = Cursor::open(&*source, 0, &beyond).await.unwrap().failure().await;
    assert!(matches!(error, SourceError::PastEnd { .. }), "{error}");
    assert_eq!(source.parse_position(0, "61").await, Err(error));
}

#[tokio::test]
async fn notices_a_recreated_topic() {
    for count in [5, 25] {
        let topic = Topic::create().await;
        topic.write(0, &numbers(0..20)).await;
        let source = topic.connect_directly(&[]).await;
        let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
        cursor.read(20, LIMIT).await;
        topic.delete().await;
        topic.make(1, &[]).await;
        topic.write(0, &numbers(0..count)).await;

        let error = cursor.failure().await;
        assert!(matches!(error, SourceError::Recreated { .. } | SourceError::NotFound { .. }), "{error}");
        let reopened = Cursor::open(&*source, 0, &cursor.position).await.err();
        assert_eq!(reopened, Some(SourceError::Recreated { stream: topic.name.clone() }));
        assert_eq!(Cursor::start(&*source, 0, Start::Earliest).await.read(count, LIMIT).await, numbers(0..count));
    }
}

#[tokio::test]
async fn says_why_it_cannot_connect() {
    let topic = Topic::create().await;
    let missing = Stream { topic: unique_name(), ..topic.stream(topic.port, &[]) };
    assert_eq!(refusal(&missing).await, SourceError::NotFound { stream: missing.topic });

    let error = refusal(&topic.stream(topic.port, &[("sasl.pasword", "hunter2")])).await.to_string();
    assert!(error.contains("sasl.pasword") && !error.contains("hunter2"), "{error}");

    topic.set_down(true);
    let error = refusal(&topic.stream(topic.proxy.port, &[])).await;
    assert!(matches!(error, SourceError::Unavailable { .. }), "{error}");
}

/// One test, as it restarts the broker.
#[tokio::test]
async fn a_secured_compacted_topic_outlives_a_broker_restart() {
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let topic = Topic::new(SECURE, 1, &compacted).await;
    // A value's key is its first letter.
    for batch in [&["a", "b"][..], &["c2", "c3", "c4", "c5", "c6", "c7"], &["d"]] {
        topic.write(0, &Vec::from_iter(batch.iter().map(ToString::to_string))).await;
    }
    let authority = service_file("tls/ca.pem").await;
    let tls = [("security.protocol", "SSL"), ("ssl.ca.location", &authority)];
    let sasl = |mechanism, password| {
        let login = [("sasl.mechanism", mechanism), ("sasl.username", "gamay"), ("sasl.password", password)];
        topic.stream(19195, &[&login[..], &[("security.protocol", "SASL_SSL"), tls[1]]].concat())
    };
    let logins = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|mechanism| sasl(mechanism, "gamay-secret"));
    for stream in logins {
        let source = connect(&stream).await.unwrap();
        assert_eq!(Cursor::start(&*source, 0, Start::Earliest).await.read(1, ONE).await, ["a"]);
    }
    let (wrong, untrusted) = (sasl("SCRAM-SHA-512", "hunter2"), topic.stream(19194, &tls[..1]));
    let (wrong, untrusted) = tokio::join!(refusal(&wrong), refusal(&untrusted));
    assert!(matches!(wrong, SourceError::Denied { .. }) && !wrong.to_string().contains("hunter2"), "{wrong}");
    assert!(untrusted.to_string().contains("certificate verify failed"), "{untrusted}");

    let source = connect(&topic.stream(19194, &tls)).await.unwrap();
    let in_the_gap = source.parse_position(0, "2").await.unwrap();
    let mut cursor = eventually(async || {
        let mut cursor = Cursor::open(&*source, 0, &in_the_gap).await.unwrap();
        (cursor.read(2, ONE).await == ["c7", "d"]).then_some(cursor)
    })
    .await;

    service(&["down", SECURE.0]).await;
    // The broker stays down until the reader has noticed, as a reader rides out a short outage in silence.
    let (error, listed) = tokio::join!(cursor.failure(), source.partitions());
    assert!(listed.unwrap_err().is_transient());
    service(&["up", SECURE.0]).await;
    assert!(error.is_transient(), "{error}");
    topic.write(0, &["e".into()]).await;
    assert_eq!(read_through_outage(&*source, &cursor.position, 1).await, ["e"]);
}

fn padded(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:<10000}")).collect()
}

/// Checks the order of a partition that holds [`padded`] values.
async fn read_padded(cursor: &mut Cursor, range: Range<usize>, limit: FetchLimit) {
    let mut next = range.start;
    while next < range.end {
        for value in cursor.fetch(limit).await.unwrap() {
            assert_eq!(value[..10].trim(), next.to_string());
            next += 1;
        }
    }
}

#[tokio::test]
async fn readers_that_stop_hold_up_no_other() {
    let (topic, count) = (Topic::new(SHARED, 4, &[]).await, 4000);
    let producer = topic.producer(&[]);
    (0..4).for_each(|partition| topic.send(&producer, partition, &padded(count)));
    let source = topic.connect_directly(&[]).await;
    let mut cursors = Vec::new();
    for partition in 0..4 {
        cursors.push(Cursor::start(&*source, partition, Start::Earliest).await);
        read_padded(&mut cursors[partition as usize], 0..1, ONE).await;
    }
    for cursor in &mut cursors {
        read_padded(cursor, 1..count, LIMIT).await;
    }
}

#[tokio::test]
async fn every_partition_gets_a_turn_under_a_backlog() {
    let (topic, partitions, count) = (Topic::new(SHARED, 24, &[]).await, 24, 3000);
    // One fetch has room for a single batch of these, so the first partitions could take them all.
    let producer = topic.producer(&[("compression.type", "lz4"), ("linger.ms", "50")]);
    (0..partitions).for_each(|partition| topic.send(&producer, partition, &padded(count)));
    let source = topic.connect_directly(&[("max.partition.fetch.bytes", "1000")]).await;
    let (started, turn) = (std::cell::Cell::new(0), tokio::sync::Mutex::new(()));
    let read = async |partition| {
        let mut cursor = Cursor::start(&*source, partition, Start::Earliest).await;
        read_padded(&mut cursor, 0..1, ONE).await;
        started.set(started.get() + 1);
        let mut next = 1;
        while started.get() < partitions {
            assert!(next < count, "partition {partition} ended when only {} had begun", started.get());
            next += cursor.fetch(LIMIT).await.unwrap().len();
            // The readers share one slow worker, as those of a table that cannot keep up do.
            let _turn = turn.lock().await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        read_padded(&mut cursor, next..count, LIMIT).await;
    };
    join_all((0..partitions).map(read)).await;
}
