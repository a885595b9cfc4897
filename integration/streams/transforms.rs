//! Transforms on change streams: a computed primary key, and inputs that come as TOAST placeholders.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use super::*;
use crate::support::Record;

const ROWS: &str = "SELECT id, title, loud FROM t ORDER BY id";

fn create(server: &Server, stream: Value) {
    let fields = ["id", "title", "loud"].map(|name| json!({"name": name, "dataType": "STRING"}));
    let mut config = table_config("t", json!({"mode": "FULL"}), &[stream]);
    config["ingestionConfig"]["transformConfigs"] = json!([
        {"columnName": "id", "transformFunction": "upper(code)"},
        {"columnName": "loud", "transformFunction": "upper(body)"},
    ]);
    config["ingestionConfig"]["filterConfig"] = json!({"filterFunction": "body IS NULL"});
    server.create(&json!({"schemaName": "t", "dimensionFieldSpecs": fields, "primaryKeyColumns": ["id"]}), &config);
}

#[test]
fn tombstones_delete_a_computed_key() {
    let (server, topic) = (Server::start(), Topic::new(1));
    create(&server, topic.stream_config());
    topic.send(0, ["a", "b", "c"].map(|code| json!({"code": code, "body": "x"})));
    topic.produce(["a", r#"{"code": "b"}"#].map(|key| Record { partition: 0, key: Some(key.into()), value: None }));
    server.await_rows(ROWS, json!([["C", null, "X"]]));
}

#[test]
fn debezium_keeps_computed_values_and_deletes_and_moves_computed_keys() {
    let (server, topic, producer) = (Server::start(), Topic::new(1), kafka::producer(&[]));
    create(&server, with(topic.stream_config(), "stream.kafka.decoder.class.name", "debezium"));
    let send = |op: &str, code: &str, title: &str, body: &str, other_key: Option<(&str, &str)>| {
        let image = if op == "d" { "before" } else { "after" };
        let event = json!({"op": op, "source": {}, image: {"code": code, "title": title, "body": body}}).to_string();
        let headers = other_key.into_iter().fold(OwnedHeaders::new(), |headers, (key, code)| {
            headers.insert(Header { key, value: Some(&json!({"code": code}).to_string()) })
        });
        producer.send(BaseRecord::<(), _>::to(&topic.name).payload(&event).headers(headers)).unwrap();
        producer.flush(std::time::Duration::from_secs(60)).unwrap();
    };
    let unchanged = "__debezium_unavailable_value";
    ["a", "b", "c"].into_iter().for_each(|code| send("c", code, "old", &code.repeat(3), None));
    send("u", "a", "new", unchanged, None);
    send("d", "b", "", "", None);
    send("d", "c", "", "", Some(("__debezium.newkey", "z")));
    send("c", "z", "moved", unchanged, Some(("__debezium.oldkey", "c")));
    server.await_rows(ROWS, json!([["A", "new", "AAA"], ["Z", "moved", "CCC"]]));
    assert_eq!(server.rows("SELECT reason FROM system.rejects"), json!([]));
}
