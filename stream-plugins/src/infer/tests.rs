//! The types that files and streams are given, as lines of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float32Array, RecordBatch, TimestampMicrosecondArray, UInt64Array};
use gamay_spec::{Csv, Debezium, Decoder};
use serde_json::{Value, json};

use super::*;
use crate::decode::tests::binary::{bytes, long};
use crate::files::{self, FileOptions, Reading};
use crate::source::Records;

/// The columns, and then the notes.
fn describe(profile: Profile) -> String {
    let (columns, notes) = profile.propose();
    let column = |Proposed { name, data_type, multi_value }| {
        let scale = if let DataType::BigDecimal { scale } = data_type { format!("({scale})") } else { String::new() };
        format!("{name} {data_type}{scale}{}", if multi_value { "[]" } else { "" })
    };
    format!("{} | {}", Vec::from_iter(columns.into_iter().map(column)).join(", "), notes.join("; "))
}

fn of_file(name: &str, content: impl AsRef<[u8]>, settings: Value) -> String {
    let (options, mut chunks, mut profile) =
        (FileOptions::parse(settings.as_object().unwrap()).unwrap(), Vec::new(), Profile::default());
    let reading = Reading { options: &options, schema: None, decoder: None, spool_dir: &std::env::temp_dir() };
    let split = files::split(name, content.as_ref(), reading, |chunk| {
        chunks.push(chunk);
        true
    });
    let read = split.and_then(|()| chunks.iter().try_for_each(|chunk| files::profile(chunk, &options, &mut profile)));
    read.map_or_else(|error| format!("! | {error}"), |()| describe(profile))
}

/// `expected` is the columns, and after ` | ` a part of the notes, if there are any.
#[track_caller]
fn assert_inferred(found: &str, expected: &str, input: &str) {
    let ((columns, notes), (wanted, note)) =
        (found.split_once(" | ").unwrap(), expected.split_once(" | ").unwrap_or((expected, "")));
    assert!(columns == wanted && notes.contains(note) && notes.is_empty() == note.is_empty(), "{input}: {found}");
}

#[test]
fn json_values_get_a_type_that_loses_nothing() {
    let cases = [
        ("1 ; null ; -9223372036854775808", "LONG"),
        ("1 ; 0.5 ; 1e300 ; 0.30000000000000004", "DOUBLE"),
        ("9223372036854775808", "BIG_DECIMAL(0) | more digits"),
        ("100000000000000000000", "BIG_DECIMAL(0) | more digits"),
        ("9007199254740993 ; 0.5", "BIG_DECIMAL(20) | more digits"),
        ("0.1234567890123456789012345", "BIG_DECIMAL(25) | more digits"),
        ("1e400", "STRING | no numeric type"),
        ("1e-400", "STRING | no numeric type"),
        ("0.5 ; NaN", "DOUBLE | NaN is NULL"),
        ("true ; false", "BOOLEAN"),
        (r#""12" ; "13""#, "STRING"),
        (r#"1 ; "a""#, r#"STRING | both 1 and "a""#),
        ("1 ; true", "STRING | both"),
        ("null", "STRING | no record"),
        (r#""2024-01-02" ; "2024-01-02T03:04:05.678000Z""#, "TIMESTAMP"),
        (r#""2024-01-02 03:04:05+02:00""#, "TIMESTAMP | offset"),
        (r#""2024-01-02T03:04:05.6789Z""#, "STRING | would cut"),
        (r#""2024-01-02" ; "2024-13-45""#, "STRING | both"),
        (r#"{"a":1}"#, "JSON"),
        (r#"{"a":1} ; 2"#, "JSON | both"),
        ("[1] ; 2", "JSON | both"),
        ("[1,2] ; null ; [0.5]", "DOUBLE[]"),
        (r#"["a"] ; []"#, "STRING[] | empty array"),
        ("[1,null]", "JSON | nulls"),
        (r#"[1,"a"]"#, "JSON | several types"),
        ("[[1]]", "JSON"),
    ];
    for (values, expected) in cases {
        let lines: String = values.split(" ; ").map(|value| format!("{{\"v\":{value}}}\n")).collect();
        assert_inferred(&of_file("f.json", lines, json!({})), &format!("v {expected}"), values);
    }
}

#[test]
fn csv_finds_its_header_and_keeps_codes_as_text() {
    let plain = || json!({});
    let cases = [
        ("a,b,c\n1,0.5,TRUE\n,\\N,\"\"\n", plain(), "a LONG, b DOUBLE, c BOOLEAN"),
        ("zip\n12345\n01234\n", plain(), "zip STRING | leading zeros"),
        ("phone,code\n+4420,12e3\n", plain(), "phone STRING, code STRING"),
        ("n\n1\nNA\n", plain(), r#"n STRING | both 1 and "NA""#),
        ("n\n1\nNA\n", json!({"nullStringValue": "NA"}), "n LONG"),
        ("Report,\n,\nid,name\n1,a\n", plain(), "id LONG, name STRING | above the header: 2"),
        ("id;price\n1;2,50\n2;3,25\n", plain(), "id LONG, price STRING | --decimal-separator"),
        ("id;price\n1;2,50\n", json!({"decimalSeparator": ","}), "id LONG, price DOUBLE"),
        ("id;n\n1;1.234\n", plain(), "id LONG, n STRING | --thousands-separator"),
        ("day\n01/02/2024\n", plain(), "day STRING | --date-format"),
        ("day\n01/02/2024\n", json!({"dateFormat": "dd/MM/yyyy"}), "day TIMESTAMP"),
        (",a,b\n0,x,y\n", plain(), "a STRING, b STRING | without a name"),
        ("id,ID\n1,2\n", plain(), "id LONG | only by case"),
        ("id,id\n1,2\n", plain(), "! | twice"),
        ("1,a\n2,b\n", plain(), "! | --header"),
        ("1,a\n2,b\n", json!({"header": "id,name"}), "id LONG, name STRING"),
        ("a,b\n1,2\n3,4\n5\n", plain(), "! | line 4: a line has 1 fields"),
    ];
    for (content, settings, expected) in cases {
        assert_inferred(&of_file("f.csv", content, settings), expected, content);
    }
}

#[test]
fn parquet_keeps_its_own_types() {
    let columns: [(_, ArrayRef); 5] = [
        ("price", Arc::new(Decimal128Array::from(vec![100]).with_precision_and_scale(9, 2).unwrap())),
        ("ratio", Arc::new(Float32Array::from(vec![0.1]))),
        ("big", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("whole", Arc::new(TimestampMicrosecondArray::from(vec![1_000]))),
        ("fine", Arc::new(TimestampMicrosecondArray::from(vec![1_001]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let expected = "price BIG_DECIMAL(2), ratio FLOAT, big BIG_DECIMAL(0), whole TIMESTAMP, fine STRING | would cut";
    assert_inferred(&of_file("f.parquet", writer.into_inner().unwrap(), json!({})), expected, "parquet");
}

async fn of_stream(decoder: Decoder, key: Option<Value>, values: &[&[u8]]) -> Profile {
    let (mut records, key) = (Records::default(), key.map(|key| key.to_string()));
    values.iter().for_each(|value| _ = records.push(key.as_deref().map(str::as_bytes), Some(value), 0));
    let (profile, unreadable) = crate::decode::profile(&decoder, &records).await.unwrap();
    assert_eq!(unreadable, []);
    profile
}

#[tokio::test]
async fn streams_are_read_by_their_decoders() {
    let csv = Csv { header: Some(vec!["id".to_owned(), "name".to_owned()]), ..Csv::default() };
    assert_inferred(&describe(of_stream(Decoder::Csv(csv), None, &[b"1,a\n2,b"]).await), "id LONG, name STRING", "csv");

    let day = json!({"type": "int", "logicalType": "date"});
    let schema = json!({"type": "record", "name": "r", "fields": [{"name": "day", "type": day}, {"name": "raw", "type": "bytes"}]});
    let avro = Decoder::Avro(gamay_spec::AvroSchema::Inline(schema.to_string()));
    let profile = of_stream(avro, None, &[&[long(19_723), bytes(b"\xff")].concat()]).await;
    assert_inferred(&describe(profile), "day TIMESTAMP, raw BYTES", "avro");
}

#[tokio::test]
async fn debezium_gives_the_types_of_fields_that_are_null_and_the_key() {
    let decimal = "org.apache.kafka.connect.data.Decimal";
    let fields = json!([
        {"field": "id", "type": "int32"},
        {"field": "price", "type": "bytes", "name": decimal, "parameters": {"scale": "2"}},
        {"field": "seen", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "tags", "type": "array", "items": {"type": "string"}},
    ]);
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let after = json!({"id": 1, "price": null, "seen": 1_000_001, "tags": null});
    let event = json!({"schema": schema, "payload": {"before": null, "after": after, "source": {}, "op": "c"}});
    let key = json!({"schema": {}, "payload": {"id": 1}});
    let profile = of_stream(Decoder::Debezium(Debezium::default()), Some(key), &[event.to_string().as_bytes()]).await;
    assert_eq!(profile.key, ["id"]);
    let expected = "id INT, price BIG_DECIMAL(2), seen STRING, tags STRING[] | would cut";
    assert_inferred(&describe(profile), expected, "debezium");
}
