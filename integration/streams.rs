//! The same guarantees on every stream, through the binary; and what is special to each, in its own file.

mod kafka;
mod kinesis;
mod pulsar;
mod transforms;

use std::ops::Range;

use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::support::{BROKERS, Server, Topic, eventually, eventually_eq, run};

const SECRET: &str = "hunter2-secret";

/// A new stream with one partition.
trait Stream {
    const PORT: u16;

    /// An entry of `streamConfigMaps` that reads JSON from the stream's start, through this loopback port.
    fn config(&self, port: u16) -> Value;

    fn write(&self, partition: u32, rows: &[Value]);

    /// Returns a new partition.
    fn grow(&mut self) -> u32;
}

fn start_server(flags: &[&str]) -> Server {
    Server::start_with(flags, &[("AWS_EC2_METADATA_DISABLED", "true"), ("STREAM_SECRET", SECRET)])
}

pub fn with(mut config: Value, key: &str, value: impl Into<Value>) -> Value {
    config[key] = value.into();
    config
}

pub fn table_config(name: &str, upsert: Value, streams: &[Value]) -> Value {
    let ingestion = json!({"streamIngestionConfig": {"streamConfigMaps": streams}});
    json!({"tableName": name, "tableType": "REALTIME", "upsertConfig": upsert, "ingestionConfig": ingestion})
}

fn create_table(server: &Server, name: &str, upsert: Value, streams: &[Value]) {
    let seen = json!({"name": "seen", "dataType": "INT", "singleValueField": false});
    let fields = json!([{"name": "id", "dataType": "INT"}, {"name": "n", "dataType": "INT"}, seen]);
    let schema = json!({"schemaName": name, "dimensionFieldSpecs": fields, "primaryKeyColumns": ["id"]});
    server.create(&schema, &table_config(name, upsert, streams));
}

/// A table with a row for each record.
fn create_log(server: &Server, name: &str, streams: &[Value]) {
    create_table(server, name, json!({"mode": "NONE"}), streams);
}

fn numbered(numbers: Range<u32>) -> Vec<Value> {
    numbers.map(|n| json!({"id": 1, "n": n, "seen": [n]})).collect()
}

#[track_caller]
fn await_numbers(server: &Server, table: &str, numbers: impl IntoIterator<Item = u32>) {
    server.await_rows(&format!("SELECT n FROM {table} ORDER BY n"), numbers.into_iter().map(|n| json!([n])).collect());
}

#[track_caller]
pub fn await_error(server: &Server, table: &str, expected: &str) {
    eventually(|| match server.status(table) {
        status if status["state"] == "UNHEALTHY" && status["errors"].to_string().contains(expected) => Ok(()),
        status => Err(format!("no `{expected}` in {status}")),
    })
}

#[track_caller]
pub fn await_healthy(server: &Server, table: &str) {
    eventually(|| match server.status(table) {
        status if status["state"] == "HEALTHY" => Ok(()),
        status => Err(status.to_string()),
    })
}

fn partition_status(server: &Server, table: &str, partition: u32) -> Value {
    let mut status = server.status(table);
    let found = status["partitions"].as_array_mut().unwrap().iter_mut().find(|each| each["partition"] == partition);
    found.map(Value::take).unwrap_or_default()
}

#[track_caller]
fn gamay_table(server: &Server, arguments: &[&str]) {
    run(crate::support::gamay().arg("table").args(arguments).args(["--server", &server.url()]));
}

/// One key lists every record that it takes, so a record that is lost, repeated or out of order shows.
fn conformance<S: Stream>(mut stream: S) {
    let (mut server, proxy) = (start_server(&[]), Proxy::start(S::PORT));
    let config = with(stream.config(proxy.port), "realtime.segment.flush.threshold.rows", "7");
    create_table(&server, "t", json!({"mode": "PARTIAL", "partialUpsertStrategies": {"seen": "APPEND"}}), &[config]);
    create_log(&server, "log", &[stream.config(S::PORT)]);
    let await_seen = |server: &Server, end| server.await_rows("SELECT seen FROM t", json!([[Vec::from_iter(0..end)]]));

    stream.write(0, &numbered(0..20));
    await_seen(&server, 20);
    let inferred =
        server.post("/tables/infer", json!({"tableName": "i", "streamConfigs": stream.config(S::PORT)})).ok();
    let seen = json!({"name": "seen", "dataType": "LONG", "singleValueField": false});
    assert_eq!((&inferred["records"], &inferred["schema"]["dimensionFieldSpecs"][2]), (&json!(20), &seen));
    for first in [20, 60] {
        stream.write(0, &numbered(first..first + 30));
        server.kill();
        stream.write(0, &numbered(first + 30..first + 40));
        server.restart();
    }
    await_seen(&server, 100);

    let partition = stream.grow();
    stream.write(partition, &numbered(100..105));
    await_seen(&server, 105);

    proxy.cut();
    stream.write(partition, &numbered(105..110));
    await_error(&server, "t", "cannot reach");
    await_seen(&server, 105);
    proxy.heal();
    await_seen(&server, 110);
    await_healthy(&server, "t");

    let status = || partition_status(&server, "t", partition);
    gamay_table(&server, &["pause", "t"]);
    assert_eq!((status()["state"].take(), status()["lagMs"].take()), (json!("paused"), json!(0)));
    stream.write(partition, &numbered(1000..1003));
    eventually_eq(|| status()["lagMs"].as_i64() > Some(0), true);
    assert!([json!(3), Value::Null].contains(&status()["lagRecords"]), "{}", status());
    await_numbers(&server, "log", (0..110).chain(1000..1003));
    await_seen(&server, 110);

    let (before, after) = (status()["position"].take(), partition_status(&server, "log", partition)["position"].take());
    let at = |position: &Value| format!("{partition}={}", position.as_str().unwrap());
    stream.write(partition, &numbered(110..112));
    gamay_table(&server, &["resume", "t", "--position", &at(&after)]);
    await_seen(&server, 112);
    eventually_eq(|| status()["lagMs"].take(), json!(0));

    let rewind = json!({"positions": {partition.to_string(): before}});
    assert_eq!(server.post("/tables/t/resumeConsumption", rewind).status, 409);
    await_numbers(&server, "log", (0..112).chain(1000..1003));
    gamay_table(&server, &["resume", "log", "--position", &at(&before)]);
    server.await_rows("SELECT COUNT(*), COUNT(DISTINCT n) FROM log", json!([[120, 115]]));
}

#[test]
fn secrets_appear_in_no_reply_log_or_error() {
    let (server, topic, shards, pulsar) =
        (start_server(&["--log", "debug"]), Topic::new(1), kinesis::Shards::new(), pulsar::Topic::new());
    let reference = "${STREAM_SECRET}";
    let kinesis = shards.config(kinesis::Shards::PORT);
    create_log(&server, "t", std::slice::from_ref(&kinesis));
    create_log(&server, "literal", &[with(kinesis, "secretKey", SECRET)]);
    shards.write(0, &numbered(0..1));
    await_numbers(&server, "t", [0]);
    let mut said =
        Vec::from(["/tables/t", "/tables/literal", "/tables/t/status", "/metrics"].map(|at| server.get(at).text));
    assert!(said[0].contains(reference), "{}", said[0]);
    server.request("DELETE", "/tables/t", &[], "").ok();

    let jaas = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"me\" password=\"{reference}\";"
    );
    let sasl = with(with(topic.stream_config(), "security.protocol", "SASL_PLAINTEXT"), "sasl.mechanism", "PLAIN");
    let refused = [
        (with(sasl, "sasl.jaas.config", jaas), BROKERS),
        (with(pulsar.config(pulsar::Topic::PORT), "stream.pulsar.authenticationToken", reference), "refused access"),
        (with(topic.stream_config(), "topic.consumption.rate.limit", reference), "topic.consumption.rate.limit"),
    ];
    for (config, expected) in refused {
        let reply = server.post("/tables", table_config("t", json!({"mode": "NONE"}), &[config]));
        assert!(reply.status == 400 && reply.text.contains(expected), "{}", reply.text);
        said.push(reply.text);
    }
    said.push(server.log());
    assert_eq!(said.iter().flat_map(|text| text.lines()).find(|line| line.contains(SECRET)), None);
}
