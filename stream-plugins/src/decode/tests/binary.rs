//! Avro and Protobuf with a given schema, and CSV.

use prost::Message;

use super::*;

/// Avro's encoding of an integer.
pub fn long(value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, &mut bytes);
    bytes
}

/// Avro's encoding of bytes or a string.
pub fn bytes(value: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(value.as_ref().len() as i64), value.as_ref()].concat()
}

pub fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter().map(|(name, of)| json!({"name": name, "type": of}));
    json!({"type": "record", "name": name, "fields": fields.collect::<Vec<_>>()})
}

#[tokio::test]
async fn avro_types_fit_columns() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name, "scale": 2});
    let array = |items: Value| json!({"type": "array", "items": items});
    let list = record("a.List", json!({"n": "int", "next": ["null", "List"]}));
    let cases = [
        (json!("long"), long(i64::MIN), "LONG", "v=-9223372036854775808"),
        (json!("long"), long(1 << 40), "INT", "! out of range"),
        (json!("long"), vec![0xff; 11], "LONG", "! an integer"),
        (json!("long"), vec![2, 2], "LONG", "! the end of the message"),
        (json!("boolean"), vec![1], "BOOLEAN", "v=true"),
        (json!("float"), 1.1_f32.to_le_bytes().into(), "BIG_DECIMAL", "v=1.1"),
        (json!("double"), f64::NAN.to_le_bytes().into(), "DOUBLE", "v=NULL"),
        (json!("string"), bytes(b"\xff"), "STRING", "! UTF-8"),
        (json!("string"), long(1 << 50), "STRING", "! more bytes"),
        (json!("bytes"), bytes(b"\x00\xff"), "BYTES", "v=00ff"),
        (json!(["null", "string"]), long(0), "STRING", "v=NULL"),
        (json!(["null", "string"]), long(2), "STRING", "! union"),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), long(1), "STRING", "v=B"),
        (logical("bytes", "decimal"), bytes([0xfb]), "BIG_DECIMAL", "v=-0.05"),
        (logical("bytes", "decimal"), bytes([0x04, 0xce]), "STRING", "v=12.30"),
        (logical("bytes", "decimal"), bytes([0x04, 0xd2]), "DOUBLE", "v=12.34"),
        (logical("bytes", "decimal"), bytes([0x7f; 40]), "BIG_DECIMAL", "! out of range"),
        (logical("bytes", "big-decimal"), bytes([bytes([15]), long(1)].concat()), "BIG_DECIMAL", "v=1.5"),
        (logical("int", "date"), long(19723), "TIMESTAMP", "v=2024-01-01T00:00:00"),
        (logical("int", "time-millis"), long(3_723_500), "STRING", "v=01:02:03.500"),
        (logical("long", "timestamp-micros"), long(-1), "TIMESTAMP", "v=1969-12-31T23:59:59.999"),
        (logical("long", "local-timestamp-micros"), long(1), "STRING", "v=1970-01-01T00:00:00.000001Z"),
        (logical("long", "timestamp-micros"), long(1500), "LONG", "v=1500"),
        (
            json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}),
            vec![0x11; 16],
            "STRING",
            "v=11111111-1111-1111-1111-111111111111",
        ),
        (array(json!("int")), [-2, 2, 7, 8, 1, 9, 0].map(long).concat(), "INT[]", "v=[7, 8, 9]"),
        (array(json!("string")), [long(1), bytes(b"\xff"), long(0)].concat(), "JSON", "! UTF-8"),
        (array(json!("null")), long(i64::MAX), "INT[]", "! expands past"),
        (
            json!({"type": "map", "values": "string"}),
            [long(1), bytes("\""), bytes("\n"), long(0)].concat(),
            "JSON",
            r#"v={"\"":"\n"}"#,
        ),
        (list.clone(), [1, 1, 2, 0].map(long).concat(), "JSON", r#"v={"n":1,"next":{"n":2,"next":null}}"#),
        (list, long(1).repeat(100_000), "JSON", "! levels deep"),
    ];
    for (avro_type, datum, data_type, expected) in cases {
        let schema = record("R", json!({"unread": array(json!("string")), "v": avro_type}));
        let table = table(&format!("v {data_type}"), "avro", json!({"schema": schema.to_string()}));
        check(&table, &[([long(1), bytes("x"), long(0), datum].concat(), expected)]).await;
    }
}

#[test]
fn an_unusable_schema_is_refused_by_its_setting() {
    let cases = [
        ("avro", json!({"schema": record("R", json!({"v": "Nowhere"})).to_string()}), "no type named `Nowhere`"),
        ("avro", json!({"schema": r#"{"type": "record", "name": "R"}"#}), "needs `fields`"),
        ("protobuf", json!({"descriptorFile": "/no/such/file"}), "`descriptorFile`"),
        ("debezium", json!({"time.unit.other": "DAYS"}), "a field `other`"),
    ];
    for (name, properties, expected) in cases {
        let table = table("*v INT", name, properties);
        let error = decoder(&table.streams[0].decoder, &table, &[]).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn protobuf_tells_unset_from_default_where_it_can() {
    let text = r#"syntax = "proto3"; package shop;
        import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        import "confluent/type/decimal.proto";
        message Other {}
        message Order {
            enum State { NEW = 0; DONE = 1; }
            int32 id = 1; optional string note = 2; State state = 3; repeated int32 sizes = 4; map<int32, bool> flags = 5;
            google.protobuf.Timestamp at = 6; google.protobuf.Int32Value count = 7; confluent.type.Decimal price = 8;
        }"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    let compiled = crate::decode::protobuf::compile(text, &[]).unwrap();
    let files = compiled.parent_pool().file_descriptor_protos().cloned().collect();
    std::fs::write(&file, prost_reflect::prost_types::FileDescriptorSet { file: files }.encode_to_vec()).unwrap();
    let table = table(
        "id INT, note STRING, state STRING, sizes INT[], flags JSON, at TIMESTAMP, count INT, price BIG_DECIMAL",
        "protobuf",
        json!({"descriptorFile": file.path(), "protoClassName": "com.shop.Protos$Order"}),
    );
    let cases: [(&[u8], _); 5] = [
        (b"", "id=0 state=NEW sizes=NULL flags={}"),
        (
            b"\x08\x07\x12\x00\x18\x01\x22\x02\x01\x02\x2a\x04\x08\x05\x10\x01",
            r#"id=7 note= state=DONE sizes=[1, 2] flags={"5":true}"#,
        ),
        (
            b"\x32\x02\x08\x3c\x3a\x00\x42\x05\x0a\x01\xfb\x18\x02",
            "id=0 state=NEW sizes=NULL flags={} at=1970-01-01T00:01:00 count=0 price=-0.05",
        ),
        (b"\x18\x09\x78\x01", "id=0 state=9 sizes=NULL flags={}"),
        (b"\x12\x05a", "! failed to decode"),
    ];
    check(&table, &cases).await;
    for (data_type, expected) in [("LONG", "at=60000"), ("STRING", "at=1970-01-01T00:01:00.000000001Z")] {
        let table = super::table(
            &format!("at {data_type}"),
            "protobuf",
            json!({"descriptorFile": file.path(), "protoClassName": "shop.Order"}),
        );
        check(&table, &[(b"\x32\x04\x08\x3c\x10\x01", expected)]).await;
    }
}

#[tokio::test]
async fn csv_tells_empty_from_null() {
    let properties = json!({"header": "ID,name,unread,tags", "nullStringValue": "NULL"});
    let cases = [
        (r#"1,"""big"" box",x,a;b"#, r#"id=1 name="big" box tags=[a, b]"#),
        (",,,", "id=NULL name=NULL tags=NULL"),
        (r#""","",,"""#, "id=NULL name= tags=NULL"),
        ("NULL,\"NULL\",,a\r\n2,\"x\ny\",,\n", "id=NULL name=NULL tags=[a]; id=2 name=x\ny tags=NULL"),
        ("1,a,,\n2,b", "! a line has 2 fields, and the header has 4"),
        ("x,,,", "! `id`"),
        ("", "! empty"),
    ];
    check(&table("id INT, name STRING, tags STRING[]", "csv", properties), &cases).await;
}
