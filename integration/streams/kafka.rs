//! Kafka: gaps, re-created topics, transactions, starts and rate limits.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::*;

const START: &str = "stream.kafka.consumer.prop.auto.offset.reset";

impl Stream for Topic {
    const PORT: u16 = 19092;

    fn config(&self, port: u16) -> Value {
        with(self.stream_config(), "stream.kafka.broker.list", format!("127.0.0.1:{port}"))
    }

    fn write(&self, partition: u32, rows: &[Value]) {
        self.send(partition as i32, rows);
    }

    fn grow(&mut self) -> u32 {
        self.grow_to(2);
        1
    }
}

pub fn producer(settings: &[(&str, &str)]) -> BaseProducer {
    let settings = [&[("bootstrap.servers", BROKERS)], settings].concat();
    ClientConfig::from_iter(settings.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())))
        .create()
        .unwrap()
}

#[test]
fn conforms() {
    conformance(Topic::new(1));
}

#[test]
fn expired_offsets_stop_a_partition_until_the_gap_is_accepted() {
    let (server, expiring, healthy) = (Server::start(), Topic::new(2), Topic::new(1));
    create_log(&server, "t", &[expiring.stream_config(), healthy.stream_config()]);
    expiring.send(0, numbered(0..10));
    healthy.send(0, numbered(100..102));
    await_numbers(&server, "t", (0..10).chain(100..102));

    gamay_table(&server, &["pause", "t"]);
    expiring.send(0, numbered(10..50));
    expiring.delete_records();
    expiring.send(0, numbered(50..52));
    expiring.send(1, numbered(200..202));
    gamay_table(&server, &["resume", "t"]);
    await_error(&server, "t", "dropped offsets 10 to 49");
    await_numbers(&server, "t", (0..10).chain(100..102).chain(200..202));

    gamay_table(&server, &["resume", "t", "--from", "earliest"]);
    healthy.send(0, numbered(102..103));
    expiring.send(1, numbered(202..203));
    await_numbers(&server, "t", (0..10).chain(50..52).chain(100..103).chain(200..203));
    await_healthy(&server, "t");
}

#[test]
fn a_recreated_topic_is_noticed_however_long_it_is() {
    let (mut server, mut topic) = (Server::start(), Topic::new(1));
    create_log(&server, "t", &[topic.stream_config()]);
    topic.send(0, numbered(0..20));
    await_numbers(&server, "t", 0..20);
    for (numbers, is_down) in [(20..25, false), (25..50, true)] {
        if is_down {
            server.terminate();
        }
        let name = topic.name.clone();
        drop(topic);
        topic = Topic::named(name, 1);
        topic.send(0, numbered(numbers.clone()));
        if is_down {
            server.restart();
        }
        await_error(&server, "t", "deleted and created again");
        await_numbers(&server, "t", 0..numbers.start);
        gamay_table(&server, &["resume", "t", "--from", "earliest"]);
        await_numbers(&server, "t", 0..numbers.end);
        await_healthy(&server, "t");
    }
}

#[test]
fn latest_counts_only_at_creation_and_a_key_may_change_partition() {
    let (mut server, mut topic) = (Server::start(), Topic::new(1));
    let row = |id, n| json!({"id": id, "n": n});
    topic.send(0, [row(0, 0)]);
    create_table(&server, "t", json!({"mode": "FULL"}), &[with(topic.stream_config(), START, "largest")]);
    server.kill();
    topic.send(0, [row(1, 1), row(9, 9)]);
    topic.grow_to(2);
    topic.send(1, (1..6).map(|id| row(id, id + 1)));
    server.restart();
    await_numbers(&server, "t", (2..7).chain([9]));
}

#[test]
fn transaction_markers_at_the_tail_leave_no_lag() {
    let (server, topic) = (Server::start(), Topic::new(1));
    create_log(&server, "t", &[topic.stream_config()]);
    let (producer, patience) = (producer(&[("transactional.id", &topic.name)]), Duration::from_secs(60));
    producer.init_transactions(patience).unwrap();
    for (numbers, commits, end) in [(0..3, true, "4"), (3..5, false, "7")] {
        producer.begin_transaction().unwrap();
        for row in numbered(numbers) {
            producer.send(BaseRecord::<(), _>::to(&topic.name).payload(&row.to_string())).unwrap();
        }
        producer.flush(patience).unwrap();
        if commits { producer.commit_transaction(patience) } else { producer.abort_transaction(patience) }.unwrap();
        let sql = "SELECT \"position\", lag_records, lag_ms FROM system.partitions";
        server.await_rows(sql, json!([[end, 0, 0]]));
        await_numbers(&server, "t", 0..3);
    }
}

#[test]
fn starts_from_a_period_or_a_timestamp() {
    let (server, topic, producer) = (Server::start(), Topic::new(1), producer(&[]));
    let days_ago = |days| chrono::Utc::now() - chrono::Duration::days(days);
    for (row, days) in numbered(0..4).iter().zip([7, 5, 3, 1]) {
        let (row, time_ms) = (row.to_string(), days_ago(days).timestamp_millis());
        producer.send(BaseRecord::<(), _>::to(&topic.name).payload(&row).timestamp(time_ms)).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
    for (table, start, first) in [("period", "4d".to_owned(), 2), ("moment", days_ago(6).to_rfc3339(), 1)] {
        create_log(&server, &format!("by_{table}"), &[with(topic.stream_config(), START, start)]);
        await_numbers(&server, &format!("by_{table}"), first..4);
    }
    gamay_table(&server, &["resume", "by_period", "--from", "2d"]);
    await_numbers(&server, "by_period", [2, 3, 3]);
}

#[test]
fn a_rate_limit_holds_records_back_until_it_is_lifted() {
    let (server, topic) = (Server::start(), Topic::new(2));
    (0..2).for_each(|partition| topic.send(partition, numbered(0..1000)));
    create_log(&server, "t", &[with(topic.stream_config(), "topic.consumption.rate.limit", "10")]);
    // Without the limit, each partition's records would come as one batch.
    let count = eventually(|| server.status("t")["rows"].as_u64().filter(|&rows| rows > 5).ok_or("few rows".into()));
    assert!(count < 1000, "{count}");
    let unlimited = table_config("t", json!({"mode": "NONE"}), &[topic.stream_config()]);
    server.request("PUT", "/tables/t", &[], unlimited.to_string()).ok();
    server.await_rows("SELECT COUNT(*) FROM t", json!([[2000]]));
}

#[test]
fn a_rewind_that_would_count_twice_is_refused() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let upsert = json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}});
    create_table(&server, "t", upsert, &[topic.stream_config()]);
    topic.send(0, numbered(1..4));
    await_numbers(&server, "t", [6]);
    let refused = server.post("/tables/t/resumeConsumption?consumeFrom=smallest", "");
    assert!(refused.status == 409 && refused.text.contains("column `n`"), "{}", refused.text);
    topic.send(0, numbered(4..5));
    await_numbers(&server, "t", [10]);
}
