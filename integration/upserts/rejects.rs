//! A bad record is kept once, with its position, reason and payload, and harms no other.

use serde_json::{Value, json};

use crate::support::{Server, Table, Topic};

/// Each with a word that its reason must hold.
const BAD_RECORDS: [(&str, &str); 8] = [
    (r#"{"id": 100, "version": 1, "tags": ["x"], "doc": {"a": 1}, "qty": 4294967296}"#, "qty"),
    (r#"{"id": 101, "version": 1, "tags": ["x"], "doc": {"a": 1}, "qty": 0.5}"#, "qty"),
    (r#"{"id": 102, "version": 1, "tags": ["x"], "doc": {"a": "#, "JSON"),
    ("plain text", "JSON"),
    (r#"{"version": 1, "tags": ["x"]}"#, "primary key"),
    (r#"{"id": 103, "tags": ["x"]}"#, "comparison column"),
    (r#"{"id": 104, "version": 1, "tags": ["x"], "day": "soon"}"#, "seen"),
    (r#"{"id": 0, "version": 2, "tags": ["x"], "qty": 2147483647}"#, "qty"),
];

fn good_record(id: usize) -> String {
    json!({"id": id, "version": 1, "tags": [format!("t{id}")], "doc": {"a": id}, "qty": id + 1, "day": "1970-01-01"})
        .to_string()
}

fn check(server: &Server) {
    server.await_records("t", 2 * BAD_RECORDS.len() + 1);
    let good: Value = (0..=BAD_RECORDS.len()).map(|id| json!([id, [format!("t{id}")], id + 1, 0])).collect();
    assert_eq!(server.rows("SELECT id, tags, qty, seen FROM t ORDER BY id"), good);
    let indexed = r#"SELECT id FROM t WHERE tags IN ('x', 't5') OR JSON_MATCH(doc, '"$.a" = 1') ORDER BY id"#;
    assert_eq!(server.rows(indexed), json!([[1], [5]]));

    let rejects = server.rows("SELECT position, reason, payload FROM system.rejects WHERE table_name = 't'");
    let rejects: Vec<[String; 3]> = serde_json::from_value(rejects).unwrap();
    assert_eq!(rejects.len(), BAD_RECORDS.len(), "{rejects:#?}");
    for (at, (record, cause)) in BAD_RECORDS.into_iter().enumerate() {
        let [position, reason, _] = rejects.iter().find(|[.., payload]| payload == record).expect(record);
        assert_eq!(*position, (2 * at + 1).to_string());
        assert!(reason.contains(cause), "{record}: {reason}");
    }
}

#[test]
fn bad_records_are_kept_once_and_their_neighbours_are_whole() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    let pairs = (1..).zip(BAD_RECORDS).flat_map(|(id, (bad, _))| [bad.to_owned(), good_record(id)]);
    let records: Vec<_> = [good_record(0)].into_iter().chain(pairs).collect();
    let seen = json!({"columnName": "seen", "transformFunction": "fromDateTime(\"day\", 'yyyy-MM-dd')"});
    Table::new("t", "id LONG, version LONG, tags STRING[], doc JSON, qty INT, seen LONG")
        .upsert(json!({"mode": "PARTIAL", "comparisonColumns": ["version"], "partialUpsertStrategies": {"qty": "INCREMENT"}}))
        .with("tableIndexConfig", json!({"invertedIndexColumns": ["tags"], "jsonIndexColumns": ["doc"]}))
        .with("ingestionConfig", json!({"transformConfigs": [seen]}))
        .reading(&topic)
        .create(&server);

    // Some are committed, and the others are read again after the crash.
    topic.send(0, &records[..6]);
    server.await_records("t", 6);
    server.commit("t");
    topic.send(0, &records[6..]);
    check(&server);
    server.restart();
    check(&server);
    server.commit("t");
    server.restart();
    check(&server);
}
