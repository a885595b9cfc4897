//! What the decoders' tests share: tables from a line of text, and outcomes as lines of text.

pub mod binary;
mod debezium;
mod json;
mod registry;
mod values;

use arrow::array::{Array, RecordBatch};
use arrow::util::display::array_value_to_string;
use gamay_spec::{Schema, Table};
use serde_json::{Value, json};

use super::{ChangeKind, Decoded, Decoder, decoder};
use crate::source::Records;

/// `columns` is like `*id INT, tags STRING[]`, where a star marks the key of an upsert table.
fn table(columns: &str, decoder_name: &str, properties: Value) -> Table {
    let (mut fields, mut key) = (Vec::new(), Vec::new());
    for (name, data_type) in columns.split(", ").map(|column| column.split_once(' ').unwrap()) {
        key.extend(name.strip_prefix('*'));
        let (name, single) = (name.trim_start_matches('*'), !data_type.ends_with("[]"));
        fields.push(json!({"name": name, "dataType": data_type.trim_end_matches("[]"), "singleValueField": single}));
    }
    let mut stream = json!({
        "streamType": "kafka",
        "stream.kafka.topic.name": "t",
        "stream.kafka.broker.list": "127.0.0.1:1",
        "stream.kafka.decoder.class.name": decoder_name,
    });
    for (name, value) in properties.as_object().unwrap() {
        stream[format!("stream.kafka.decoder.prop.{name}")] = value.clone();
    }
    let config = json!({
        "tableName": "t",
        "tableType": "REALTIME",
        "upsertConfig": {"mode": if key.is_empty() { "NONE" } else { "FULL" }},
        "ingestionConfig": {"streamIngestionConfig": {"streamConfigMaps": [stream]}},
    });
    let schema = json!({"schemaName": "t", "dimensionFieldSpecs": fields, "primaryKeyColumns": key});
    Table::parse(&Schema::parse(&schema).unwrap(), &config, &|_| None).unwrap()
}

pub fn json_table(columns: &str) -> Table {
    table(columns, "json", json!({}))
}

fn decoder_of(table: &Table) -> Box<dyn Decoder> {
    decoder(&table.streams[0].decoder, table, &[]).unwrap()
}

fn values<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Records {
    let mut records = Records::default();
    for value in values {
        records.push(None, Some(value.as_ref()), 0);
    }
    records
}

fn cell(array: &dyn Array, row: usize) -> String {
    let text = array_value_to_string(array, row).unwrap();
    match array.data_type() {
        _ if array.is_null(row) => "NULL".to_owned(),
        arrow::datatypes::DataType::Decimal256(..) => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        _ => text,
    }
}

/// The columns that a row names, as `name=value`, with its kind and other key if it has them.
pub fn describe_row(decoded: &Decoded, row: usize) -> String {
    let named = |batch: &RecordBatch, column: usize, text| format!("{}={text}", batch.schema().field(column).name());
    let changes = decoded.changes.as_ref();
    let kind = changes.map(|changes| changes.kinds[row]).filter(|&kind| kind != ChangeKind::Put);
    let mut words: Vec<_> = kind.iter().map(|kind| format!("{kind:?}")).collect();
    for (column, array) in decoded.rows.columns().iter().enumerate() {
        let unchanged = changes.and_then(|changes| changes.unchanged.get(column)?.as_ref());
        if unchanged.is_some_and(|rows| rows.value(row)) {
            assert!(array.is_null(row));
            words.push(named(&decoded.rows, column, "UNCHANGED".to_owned()));
        } else if array.is_valid(row) || decoded.present.get(column).is_some_and(|rows| rows.value(row)) {
            words.push(named(&decoded.rows, column, cell(array, row)));
        }
    }
    if let Some(keys) = changes.and_then(|changes| changes.other_keys.as_ref()) {
        let set = (0..keys.num_columns()).filter(|&key| keys.column(key).is_valid(row));
        words.extend(set.map(|key| format!("other.{}", named(keys, key, cell(keys.column(key), row)))));
    }
    words.join(" ")
}

/// A line for each record: its rows, `skipped`, or `!` and why it was rejected.
async fn outcomes(decoder: &mut dyn Decoder, records: &Records) -> Vec<String> {
    let decoded = decoder.decode(3, records).await.unwrap();
    assert_eq!(decoded.records.len(), decoded.rows.num_rows());
    let mut lines = vec![Vec::new(); records.len()];
    for (row, &record) in decoded.records.iter().enumerate() {
        lines[record as usize].push(describe_row(&decoded, row));
    }
    for reject in &decoded.rejects {
        lines[reject.record as usize].push(format!("! {}", reject.reason));
    }
    assert_eq!(lines.iter().filter(|line| line.is_empty()).count(), decoded.skipped as usize);
    lines.into_iter().map(|line| if line.is_empty() { "skipped".to_owned() } else { line.join("; ") }).collect()
}

/// An expectation that starts with `! ` is a part of a reject's reason.
#[track_caller]
pub fn assert_outcome(found: &str, expected: &str, case: impl std::fmt::Debug) {
    match expected.strip_prefix("! ") {
        Some(part) => {
            assert!(found.starts_with("! ") && found.contains(part), "{case:?} gave `{found}`, not `{expected}`")
        }
        None => assert_eq!(found, expected, "{case:?}"),
    }
}

/// Decodes the records twice, as the second batch meets what the first has left behind.
async fn check_records(table: &Table, records: &Records, expected: &[&str]) {
    let mut decoder = decoder_of(table);
    assert_eq!(records.len(), expected.len());
    for _ in 0..2 {
        for ((found, expected), record) in
            outcomes(&mut *decoder, records).await.iter().zip(expected).zip(records.iter())
        {
            let bytes = record.value.or(record.key).unwrap_or_default();
            assert_outcome(found, expected, String::from_utf8_lossy(&bytes[..bytes.len().min(400)]));
        }
    }
}

async fn check<V: AsRef<[u8]>>(table: &Table, cases: &[(V, &str)]) {
    let expected: Vec<_> = cases.iter().map(|(_, expected)| *expected).collect();
    check_records(table, &values(cases.iter().map(|(value, _)| value)), &expected).await;
}
