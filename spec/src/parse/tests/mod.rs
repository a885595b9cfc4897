//! Schemas and configs in, tables or errors out.

mod lifecycle;
mod schemas;
mod streams;
mod tables;

use serde_json::{Value, json};

use crate::{Column, Schema, SpecError, Table};

fn schema_json() -> Value {
    json!({
        "schemaName": "trips",
        "primaryKeyColumns": ["id"],
        "dimensionFieldSpecs": [
            {"name": "id", "dataType": "STRING"},
            {"name": "city", "dataType": "string"},
            {"name": "gone", "dataType": "BOOLEAN"},
            {"name": "stops", "dataType": "STRING", "singleValueField": "false"},
            {"name": "extra", "dataType": "JSON"},
        ],
        "metricFieldSpecs": [{"name": "fare", "dataType": "DOUBLE"}],
        "dateTimeFieldSpecs": [{"name": "at", "dataType": "LONG", "format": "EPOCH", "granularity": "1:SECONDS"}],
    })
}

/// `base` with the top-level keys of `changes` put in; a null removes one.
fn with(mut base: Value, changes: Value) -> Value {
    let entries = base.as_object_mut().unwrap();
    entries.extend(changes.as_object().unwrap().clone());
    entries.retain(|_, value| !value.is_null());
    base
}

fn config(changes: Value) -> Value {
    with(json!({"tableName": "trips", "tableType": "realtime", "segmentsConfig": {"timeColumnName": "at"}}), changes)
}

fn env(name: &str) -> Option<String> {
    (name == "PASSWORD").then(|| "hunter\"2".to_owned())
}

fn parse(schema: &Value, config: &Value) -> Result<Table, SpecError> {
    Table::parse(&Schema::parse(schema)?, config, &env)
}

fn table(changes: Value) -> Result<Table, SpecError> {
    parse(&schema_json(), &config(changes))
}

fn column<'a>(table: &'a Table, name: &str) -> &'a Column {
    table.columns.iter().find(|column| column.name == name).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, SpecError>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}
