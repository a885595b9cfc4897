//! A Kafka topic that belongs to one test.

use std::fmt::Display;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{PATIENCE, eventually, service, unique_name};

pub const BROKERS: &str = "127.0.0.1:19092";

pub struct Record {
    pub partition: i32,
    pub key: Option<String>,
    /// `None` makes a tombstone.
    pub value: Option<String>,
}

impl Record {
    pub fn new(partition: i32, value: impl Display) -> Self {
        Self { partition, key: None, value: Some(value.to_string()) }
    }
}

/// Deleted on drop.
pub struct Topic {
    pub name: String,
    partitions: i32,
    admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer<MustDeliver>,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::named(unique_name("gamay_test"), partitions)
    }

    /// For a topic whose name another program chooses.
    pub fn named(name: String, partitions: i32) -> Self {
        service("kafka");
        let admin: AdminClient<_> = client_config().create().unwrap();
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        let topic = Self { name, partitions, admin, producer: producer() };
        topic.await_leaders();
        topic
    }

    /// An entry of `streamConfigMaps` that reads this topic as JSON from its start.
    pub fn stream_config(&self) -> Value {
        json!({
            "streamType": "kafka",
            "stream.kafka.topic.name": self.name,
            "stream.kafka.broker.list": BROKERS,
            "stream.kafka.decoder.class.name": "json",
            "stream.kafka.consumer.prop.auto.offset.reset": "smallest",
        })
    }

    /// Sends values without keys to one partition, and waits for the broker.
    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl Display>) {
        self.produce(values.into_iter().map(|value| Record::new(partition, value)));
    }

    /// Sends in order, and waits for the broker.
    pub fn produce(&self, records: impl IntoIterator<Item = Record>) {
        for Record { partition, key, value } in records {
            let mut record = BaseRecord::<str, str>::to(&self.name).partition(partition);
            (record.key, record.payload) = (key.as_deref(), value.as_deref());
            self.producer.send(record).unwrap();
        }
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(Duration::from_millis(1));
        }
    }

    pub fn grow_to(&mut self, partitions: i32) {
        let growth = NewPartitions::new(&self.name, partitions as usize);
        block_on(self.admin.create_partitions([&growth], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.partitions = partitions;
        self.await_leaders();
        // The old producer would take minutes to hear of the new partitions.
        self.producer = producer();
    }

    /// Deletes every record, as retention would. Offsets go on from where they were.
    pub fn delete_records(&self) {
        let mut ends = TopicPartitionList::new();
        for partition in 0..self.partitions {
            ends.add_partition_offset(&self.name, partition, Offset::End).unwrap();
        }
        for partition in block_on(self.admin.delete_records(&ends, &AdminOptions::new())).unwrap().elements() {
            partition.error().unwrap();
        }
    }

    fn await_leaders(&self) {
        let client = self.admin.inner();
        for partition in 0..self.partitions {
            eventually(|| {
                client
                    .fetch_metadata(Some(&self.name), PATIENCE)
                    .and_then(|_| client.fetch_watermarks(&self.name, partition, PATIENCE))
                    .map_err(|error| error.to_string())
            });
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if let Err(error) = block_on(self.admin.delete_topics(&[&self.name], &AdminOptions::new())) {
            eprintln!("cannot delete topic {}: {error}", self.name);
        }
    }
}

fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", BROKERS).set("allow.auto.create.topics", "false");
    config
}

fn producer() -> BaseProducer<MustDeliver> {
    // One request at a time keeps the order through retries.
    client_config().set("max.in.flight", "1").set("linger.ms", "1").create_with_context(MustDeliver).unwrap()
}

struct MustDeliver;

impl ClientContext for MustDeliver {}

impl ProducerContext for MustDeliver {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        result.as_ref().expect("the broker takes the record");
    }
}
