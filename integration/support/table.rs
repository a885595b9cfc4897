//! A short way to write a schema and its table config.

use serde_json::{Value, json};

use super::{Server, Topic};

pub struct Table {
    pub schema: Value,
    pub config: Value,
}

impl Table {
    /// An append-only table with real NULLs. `columns` reads like `id LONG, tags STRING[]`.
    pub fn new(name: &str, columns: &str) -> Self {
        let field = |column: &str| {
            let (name, kind) = column.trim().split_once(' ').unwrap();
            json!({"name": name, "dataType": kind.trim_end_matches("[]"), "singleValueField": !kind.ends_with("[]")})
        };
        let fields: Value = columns.split(',').map(field).collect();
        Self {
            schema: json!({"schemaName": name, "enableColumnBasedNullHandling": true, "dimensionFieldSpecs": fields}),
            config: json!({"tableName": name, "tableType": "REALTIME"}),
        }
    }

    /// Makes the first column the primary key. A null `upsert` leaves the table's mode alone.
    pub fn upsert(mut self, upsert: Value) -> Self {
        self.schema["primaryKeyColumns"] = json!([self.schema["dimensionFieldSpecs"][0]["name"]]);
        self.with("upsertConfig", upsert)
    }

    /// Sets a top-level key of the config.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self
    }

    pub fn reading(mut self, topic: &Topic) -> Self {
        self.config["ingestionConfig"]["streamIngestionConfig"]["streamConfigMaps"] = json!([topic.stream_config()]);
        self
    }

    pub fn stream_setting(mut self, key: &str, value: &str) -> Self {
        self.config["ingestionConfig"]["streamIngestionConfig"]["streamConfigMaps"][0][key] = json!(value);
        self
    }

    /// Commits whenever one partition has that many new rows.
    pub fn sealing_every(self, rows: usize) -> Self {
        self.stream_setting("realtime.segment.flush.threshold.segment.rows", &rows.to_string())
    }

    #[track_caller]
    pub fn create(&self, server: &Server) {
        server.create(&self.schema, &self.config);
    }
}
