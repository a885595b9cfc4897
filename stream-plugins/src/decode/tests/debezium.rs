//! Debezium's events and logical types.

use super::binary::{bytes, long, record};
use super::registry::{StandIn, framed};
use super::*;

const PLACEHOLDER: &str = "__debezium_unavailable_value";

fn envelope(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"ts_ms": 1}, "op": op, "ts_ms": 5, "transaction": null})
}

fn put(row: Value) -> String {
    envelope("u", Value::Null, row).to_string()
}

fn debezium_table(columns: &str) -> Table {
    table(columns, "debezium", json!({}))
}

#[tokio::test]
async fn events_become_changes() {
    let null = || Value::Null;
    let cases = [
        (envelope("r", null(), json!({"id": 1, "op": "x"})), "id=1 op=x"),
        (envelope("u", json!({"id": 1, "n": 1}), json!({"id": 1, "n": null})), "id=1 n=NULL"),
        (envelope("d", json!({"id": 1, "n": "filler"}), null()), "Delete id=1"),
        (envelope("t", null(), null()), "Truncate"),
        (envelope("c", null(), json!({"id": 2, "n": 0.5})), "! `n`"),
        (envelope("u", null(), null()), "! no row in `after`"),
        (envelope("z", null(), null()), "! `op`"),
        (json!({"op": "m", "source": {}, "message": {"prefix": "p"}}), "skipped"),
        (json!({"ts_ms": 5}), "skipped"),
        (json!({"schema": {"type": "struct"}, "payload": {"ts_ms": 5}}), "skipped"),
        (json!({"payload": envelope("c", null(), json!({"id": 3})), "schema": null}), "id=3"),
        (json!({"id": 4, "op": "d", "source": "web", "__deleted": "false"}), "id=4 op=d"),
        (json!({"schema": "a column", "payload": "another", "id": 5}), "id=5"),
        (json!({"id": 4, "n": 0, "__deleted": "true"}), "Delete id=4"),
        (json!({"id": 4, "__op": "d"}), "Delete id=4"),
    ];
    check(&debezium_table("*id INT, n INT, op STRING"), &cases.map(|(event, expected)| (event.to_string(), expected)))
        .await;
}

#[tokio::test]
async fn a_key_change_links_its_halves() {
    let key = |id: i32| json!({"id": id, "day": 1}).to_string().into_bytes();
    let delete = envelope("d", json!({"id": 1, "day": 1}), Value::Null).to_string();
    let create = put(json!({"id": 2, "day": 1, "body": PLACEHOLDER}));
    let mut records = Records::default();
    records.push(Some(&key(1)), Some(delete.as_bytes()), 8).header("__debezium.newkey", Some(&key(2)));
    records.push(Some(&key(1)), None, 9).header("__debezium.newkey", Some(&key(2)));
    for old_key in [&key(1)[..], br#"{"id":"x"}"#, br#"{"note":"a:1-2","id":1,"day":1970-01-02}"#] {
        records.push(None, Some(create.as_bytes()), 0).header("__debezium.oldkey", Some(old_key));
    }
    records.push(Some(&key(2)), None, 9);
    let moved = "id=2 day=1 body=UNCHANGED other.id=1 other.day=1";
    let expected = [
        "MovedAway id=1 day=1 other.id=2 other.day=1",
        "Delete id=1 day=1",
        moved,
        "! __debezium.oldkey",
        moved,
        "Delete id=2 day=1",
    ];
    let table = table("*id INT, *day INT, body STRING", "debezium", json!({"time.unit.day": "DAYS"}));
    check_records(&table, &records, &expected).await;
    let changes = decoder_of(&table).decode(0, &records).await.unwrap().changes.unwrap();
    assert_eq!(changes.emitted_us.unwrap(), [5000, 9000, 5000, 5000, 9000]);
}

#[tokio::test]
async fn logical_types_come_from_the_schema() {
    let named = |name: &str| json!({"name": format!("io.debezium.{name}")});
    let decimal =
        json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let bits = json!({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "10"}});
    let array = |items: &Value| json!({"type": "array", "items": items});
    let variable = named("data.VariableScaleDecimal");
    let cases = [
        (decimal.clone(), json!("BNI="), "BIG_DECIMAL", "v=12.34"),
        (decimal.clone(), json!("+w=="), "STRING", "v=-0.05"),
        (decimal.clone(), json!(12.34), "DOUBLE", "v=12.34"),
        (decimal.clone(), json!("12.34"), "DOUBLE", "! not base64"),
        (array(&decimal), json!(["BNI=", null, "+w=="]), "DOUBLE[]", "v=[12.34, -0.05]"),
        (array(&decimal), json!(["BNI=", null]), "JSON", "v=[12.34,null]"),
        (variable.clone(), json!({"scale": 4, "value": "+w=="}), "BIG_DECIMAL", "v=-0.0005"),
        (array(&variable), json!([{"scale": 1, "value": "Dw=="}]), "STRING[]", "v=[1.5]"),
        (json!({"type": "string"}), json!("1234"), "BIG_DECIMAL", "v=1234"),
        (named("time.MicroTimestamp"), json!(86_400_000_000_i64), "TIMESTAMP", "v=1970-01-02T00:00:00"),
        (named("time.MicroTimestamp"), json!(86_400_000_001_i64), "LONG", "v=86400000001"),
        (named("time.MicroTimestamp"), json!(i64::MAX), "STRING", "v=infinity"),
        (named("time.NanoTimestamp"), json!(1), "STRING", "v=1970-01-01T00:00:00.000000001Z"),
        (named("time.Timestamp"), json!(1), "TIMESTAMP", "v=1970-01-01T00:00:00.001"),
        (named("time.Date"), json!(19723), "TIMESTAMP", "v=2024-01-01T00:00:00"),
        (named("time.Date"), json!(-2_147_472_691), "STRING", "v=-infinity"),
        (named("time.Date"), json!(19723), "STRING", "v=2024-01-01"),
        (named("time.ZonedTimestamp"), json!("2024-01-01T00:00:00.123456Z"), "TIMESTAMP", "v=2024-01-01T00:00:00.123"),
        (named("time.MicroTime"), json!(-360_001_000_000_i64), "STRING", "v=-100:00:01"),
        (named("time.Year"), json!(2024), "TIMESTAMP", "! unit is unknown"),
        (named("data.Json"), json!("{\"a\": 1}"), "JSON", "v={\"a\": 1}"),
        (bits.clone(), json!("BQI="), "INT", "v=517"),
        (bits, json!("BQ=="), "STRING", "v=0000000101"),
        (json!({"type": "bytes"}), json!("AP8="), "BYTES", "v=00ff"),
        (json!({"type": "string"}), json!("00ff"), "BYTES", "v=00ff"),
    ];
    for (mut field, value, data_type, expected) in cases {
        field["field"] = "v".into();
        let row = json!({"type": "struct", "field": "after", "fields": [field]});
        let enveloped =
            json!({"schema": {"fields": [row]}, "payload": envelope("c", Value::Null, json!({"v": value}))});
        let flattened = json!({"schema": row, "payload": {"v": value}});
        let table = debezium_table(&format!("*id INT, v {data_type}"));
        check(&table, &[(enveloped.to_string(), expected), (flattened.to_string(), expected)]).await;
    }
}

#[tokio::test]
async fn without_a_schema_nothing_is_guessed() {
    let cases = [
        (json!({}), json!("BNI="), "BIG_DECIMAL", "! `decoder.prop.decimal.scale.FIELD`"),
        (json!({}), json!("1234"), "LONG", "! unknown scale"),
        (json!({}), json!("12.34"), "BIG_DECIMAL", "v=12.34"),
        (json!({}), json!({"scale": 2, "value": "BNI="}), "DOUBLE", "v=12.34"),
        (json!({}), json!([19723]), "TIMESTAMP[]", "! `decoder.prop.time.unit.FIELD`"),
        (json!({}), json!("AP8="), "BYTES", "v=00ff"),
        (json!({}), json!({"scale": 2, "value": "BNI="}), "JSON", r#"v={"scale":2,"value":"BNI="}"#),
        (json!({"decimal.scale.v": 2}), json!("+w=="), "BIG_DECIMAL", "v=-0.05"),
        (json!({"decimal.handling.mode": "string"}), json!("1234"), "BIG_DECIMAL", "v=1234"),
        (json!({"time.unit.v": "MICROSECONDS"}), json!(86_400_000_000_i64), "TIMESTAMP", "v=1970-01-02T00:00:00"),
        (json!({"time.unit.v": "DAYS"}), json!(19723), "TIMESTAMP", "v=2024-01-01T00:00:00"),
        (json!({"unavailable.value.placeholder": "hex:3f"}), json!("?"), "STRING", "v=UNCHANGED"),
    ];
    for (properties, value, data_type, expected) in cases {
        let table = table(&format!("*id INT, v {data_type}"), "debezium", properties);
        check(&table, &[(put(json!({"v": value})), expected)]).await;
    }
}

#[tokio::test]
async fn every_toast_placeholder_means_unchanged() {
    let base64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let hstore = json!({PLACEHOLDER: PLACEHOLDER});
    let cases = [
        ("STRING", json!(PLACEHOLDER)),
        ("JSON", json!(PLACEHOLDER)),
        ("BYTES", json!(base64)),
        ("STRING[]", json!([PLACEHOLDER])),
        ("BYTES[]", json!([base64])),
        ("INT[]", json!(PLACEHOLDER.as_bytes())),
        ("TIMESTAMP[]", json!(PLACEHOLDER.as_bytes())),
        ("STRING[]", json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])),
        ("JSON", json!(hstore.to_string())),
        ("JSON", hstore),
    ];
    for (data_type, value) in cases {
        let cases = [(put(json!({"v": value})), "v=UNCHANGED"), (put(json!({"v": null})), "v=NULL")];
        check(&debezium_table(&format!("*id INT, v {data_type}")), &cases).await;
    }
}

#[tokio::test]
async fn avro_envelopes_carry_their_types() {
    let micros = json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"});
    let mut variable = record("VariableScaleDecimal", json!({"scale": "int", "value": "bytes"}));
    variable["connect.name"] = "io.debezium.data.VariableScaleDecimal".into();
    let row = record("Value", json!({"at": micros, "price": ["null", variable], "blob": "bytes"}));
    let source = record("Source", json!({"lsn": "long"}));
    let registry = StandIn::start().await;
    let fields = json!({"before": ["null", row], "after": ["null", "Value"], "source": source, "op": "string"});
    registry.avro(1, &record("db.Envelope", fields));
    registry.avro(2, &record("Key", json!({"at": micros})));

    let day = long(86_400_000_000);
    let image = [long(1), day.clone(), long(1), long(2), bytes([0xfb]), bytes(PLACEHOLDER)].concat();
    let mut records = values([
        framed(1, &[long(0), image.clone(), long(9), bytes("u")]),
        framed(1, &[image, long(0), long(9), bytes("d")]),
    ]);
    records.push(Some(&framed(2, &[day])), None, 0);
    let deleted = "Delete at=1970-01-02T00:00:00";
    let expected = ["at=1970-01-02T00:00:00 price=-0.05 blob=UNCHANGED", deleted, deleted];
    check_records(&registry.table("*at TIMESTAMP, price BIG_DECIMAL, blob BYTES", "debezium"), &records, &expected)
        .await;
}
