//! Several processes on real etcd, S3 and Kafka.

mod failures;
mod membership;
mod queries;
mod tables;

use std::io::Write;

use serde_json::json;

use crate::support::{Server, Table, gamay};

/// Each row adds its `n` to its key's.
fn counters(name: &str, key_groups: u32, replication: u32) -> Table {
    Table::new(name, "id LONG, n LONG, seen STRING[]")
        .upsert(json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT", "seen": "APPEND"}}))
        .with("segmentsConfig", json!({"keyGroups": key_groups, "replication": replication.to_string()}))
}

fn import(node: &Server, table: &str, files: &[String]) -> std::process::Output {
    let write = |text: &String| {
        let mut file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
        file.write_all(text.as_bytes()).map(|()| file).unwrap()
    };
    let files: Vec<_> = files.iter().map(write).collect();
    gamay().args(["import", table, "--server", &node.url()]).args(files.iter().map(|it| it.path())).output().unwrap()
}
