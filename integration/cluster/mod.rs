//! Several processes on real etcd, S3 and Kafka.

mod failures;
mod membership;
mod queries;
mod tables;

use serde_json::json;

use crate::support::Table;

/// Each row adds its `n` to its key's.
fn counters(name: &str, key_groups: u32, replication: u32) -> Table {
    Table::new(name, "id LONG, n LONG, seen STRING[]")
        .upsert(json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT", "seen": "APPEND"}}))
        .with("segmentsConfig", json!({"keyGroups": key_groups, "replication": replication.to_string()}))
}
