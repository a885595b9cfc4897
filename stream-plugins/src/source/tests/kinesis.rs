//! Kinesis: resharding, aggregates and expiry on the emulator; throttling and odd replies from a scripted server.

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use gamay_spec::{AwsCredentials, Secret};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::conformance::{Broker, Fixture, conformance};
use super::proxy::{Proxy, as_text, scripted};
use super::*;

const PORT: u16 = 14568;

fn settings(port: u16) -> gamay_spec::Kinesis {
    gamay_spec::Kinesis {
        region: Some("us-east-1".into()),
        endpoint: Some(format!("http://127.0.0.1:{port}")),
        credentials: Some(AwsCredentials { access_key: Secret::new("gamay"), secret_key: Secret::new("gamay-secret") }),
        role: None,
        max_records_per_fetch: 10_000,
        requests_per_second: Some(50),
    }
}

struct Shards {
    name: String,
    client: Client,
    proxy: Proxy,
}

impl Shards {
    async fn make(&self) {
        eventually(async || self.client.create_stream().stream_name(&self.name).shard_count(1).send().await.ok()).await;
        self.settle().await;
    }

    async fn settle(&self) {
        eventually(async || {
            let reply = self.client.describe_stream_summary().stream_name(&self.name).send().await.ok()?;
            (reply.stream_description_summary?.stream_status.as_str() == "ACTIVE").then_some(())
        })
        .await
    }

    /// Shard 2 is the upper half of a split. The others hold hash key 0 in their time.
    async fn put(&self, shard: u32, records: impl Iterator<Item = Vec<u8>>) {
        let entry = PutRecordsRequestEntry::builder().partition_key("key");
        let entry = entry.explicit_hash_key(if shard == 2 { "100" } else { "0" });
        let entries = records.map(|data| entry.clone().data(data.into()).build().unwrap()).collect();
        let reply = self.client.put_records().stream_name(&self.name).set_records(Some(entries)).send().await.unwrap();
        assert_eq!(reply.failed_record_count.unwrap_or(0), 0);
    }
}

impl Fixture for Shards {
    async fn create() -> Self {
        service(&["up", "kinesis"]).await;
        let client = crate::source::kinesis::client("", &settings(PORT)).await.unwrap();
        let shards = Self { name: unique_name(), client, proxy: Proxy::start(PORT, as_text).await };
        shards.make().await;
        shards
    }

    async fn connect(&self) -> Arc<dyn Source> {
        connect(&stream(&self.name, Service::Kinesis(settings(self.proxy.port)))).await.unwrap()
    }

    async fn write(&self, shard: u32, values: &[String]) {
        self.put(shard, values.iter().map(|value| value.clone().into())).await
    }
}

impl Broker for Shards {
    fn set_down(&self, down: bool) {
        self.proxy.set_down(down);
    }

    async fn grow(&self) -> Partition {
        let split = self.client.split_shard().stream_name(&self.name).shard_to_split("shardId-000000000000");
        split.new_starting_hash_key("100").send().await.unwrap();
        self.settle().await;
        Partition { number: 2, parents: vec![0] }
    }
}

conformance!(broker Shards);

#[tokio::test]
async fn closed_shards_are_read_to_their_end_and_name_their_children() {
    let shards = Shards::create().await;
    shards.write(0, &numbers(0..2)).await;
    shards.grow().await;
    shards.write(1, &numbers(2..3)).await;
    let merge = shards.client.merge_shards().stream_name(&shards.name).shard_to_merge("shardId-000000000001");
    merge.adjacent_shard_to_merge("shardId-000000000002").send().await.unwrap();
    shards.settle().await;
    shards.write(3, &numbers(3..4)).await;

    let source = shards.connect().await;
    let parents = Vec::from_iter(source.partitions().await.unwrap().into_iter().map(|shard| shard.parents));
    assert_eq!(parents, [vec![], vec![0], vec![0], vec![1, 2]]);
    for (shard, expected) in [(0, 0..2), (1, 2..3), (2, 3..3)] {
        let mut cursor = Cursor::start(&*source, shard, Start::Earliest).await;
        assert_eq!(cursor.read(usize::MAX, ONE).await, numbers(expected));
        assert_eq!(lag(&*source, shard, &cursor.position).await.records, Some(0));
        assert_eq!(Cursor::open(&*source, shard, &cursor.position).await.unwrap().read(1, LIMIT).await, [""; 0]);
    }
    assert_eq!(Cursor::start(&*source, 0, Start::Latest).await.read(1, LIMIT).await, [""; 0]);
    assert_eq!(Cursor::start(&*source, 3, Start::Earliest).await.read(1, LIMIT).await, ["3"]);
}

#[tokio::test]
async fn resumes_inside_an_aggregate() {
    // Two keys, then the records (0, "a"), (1, "b") and (0, "c").
    let body = b"\x0a\x01x\x0a\x01y\x1a\x05\x08\x00\x1a\x01a\x1a\x05\x08\x01\x1a\x01b\x1a\x05\x08\x00\x1a\x01c";
    let with_digest = |digest: &[u8]| [b"\xf3\x89\x9a\xc2", &body[..], digest].concat();
    let shards = Shards::create().await;
    shards.put(0, [with_digest(&Md5::digest(body)), with_digest(&[0; 16])].into_iter()).await;

    let source = shards.connect().await;
    let mut position = source.position_at(0, Start::Earliest).await.unwrap();
    let expected: [(&[u8], &[u8]); 4] = [(b"x", b"a"), (b"y", b"b"), (b"x", b"c"), (b"key", &with_digest(&[0; 16]))];
    for (key, value) in expected {
        let mut cursor = Cursor::open(&*source, 0, &position).await.unwrap();
        cursor.read(1, ONE).await;
        assert_eq!((cursor.records.get(0).key, cursor.records.get(0).value), (Some(key), Some(value)));
        position = cursor.position;
    }
}

#[tokio::test]
async fn notices_expiry_recreation_and_absence() {
    let shards = Shards::create().await;
    let source = shards.connect().await;
    let position = source.position_at(0, Start::Earliest).await.unwrap();
    let Position::Kinesis { created_ms, cursor, time_ms } = position.clone() else { panic!("{position:?}") };
    let stale = Position::Kinesis { created_ms, cursor, time_ms: time_ms - 25 * 3_600_000 };
    let error = source.open(0, stale).await.err().unwrap();
    assert!(matches!(error, SourceError::Expired { .. }), "{error}");

    shards.client.delete_stream().stream_name(&shards.name).send().await.unwrap();
    let missing = SourceError::NotFound { stream: shards.name.clone() };
    eventually(async || (source.partitions().await == Err(missing.clone())).then_some(())).await;
    assert_eq!(refusal(&stream(&shards.name, Service::Kinesis(settings(PORT)))).await, missing);
    tokio::time::sleep(Duration::from_secs(1)).await;
    shards.make().await;
    assert_eq!(source.open(0, position).await.err(), Some(SourceError::Recreated { stream: shards.name }));
}

/// The emulator never throttles, expires an iterator, or sends an empty reply before records.
#[tokio::test]
async fn rides_out_throttling_expired_iterators_and_empty_replies() {
    let summary = json!({"StreamDescriptionSummary": {"StreamCreationTimestamp": 1, "RetentionPeriodHours": 24, "StreamStatus": "ACTIVE"}});
    let shard = |id: u32| json!({"ShardId": format!("shardId-{id:012}"), "ParentShardId": "shardId-000000000000"});
    let record = |sequence: &str, data: &str| json!([{"SequenceNumber": sequence, "Data": data, "PartitionKey": "k"}]);
    let throttled = json!({"__type": "ProvisionedThroughputExceededException"});
    let script: Vec<(&str, Value)> = vec![
        ("DescribeStreamSummary", summary),
        ("ListShards", json!({"Shards": [shard(1)], "NextToken": "page-2"})),
        (r#"{"NextToken":"page-2"}"#, json!({"Shards": [shard(2)]})),
        ("TRIM_HORIZON", json!({"ShardIterator": "first"})),
        ("first", json!({"Records": [], "NextShardIterator": "second", "MillisBehindLatest": 9000})),
        ("second", throttled.clone()),
        ("second", throttled),
        ("second", json!({"Records": record("9", "YQ=="), "NextShardIterator": "third"})),
        ("third", json!({"__type": "ExpiredIteratorException"})),
        (r#""AFTER_SEQUENCE_NUMBER","StartingSequenceNumber":"9""#, json!({"ShardIterator": "fourth"})),
        ("fourth", json!({"Records": record("10", "Yg==")})),
    ];
    let port = scripted(|_| script).await;
    let source = connect(&stream("scripted", Service::Kinesis(settings(port)))).await.unwrap();
    let earliest = source.parse_position(1, "earliest").await.unwrap();
    let mut cursor = Cursor::open(&*source, 1, &earliest).await.unwrap();
    let orphans = [1, 2].map(|number| Partition { number, parents: Vec::new() });
    assert_eq!(source.partitions().await.unwrap(), orphans);
    assert_eq!(cursor.read(usize::MAX, LIMIT).await, ["a", "b"]);
}
