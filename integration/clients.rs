//! Real clients against the binary: pinotdb, the ADBC Flight SQL driver, grpcurl and Pinot's `Submit`.

mod grpcurl;
mod submit;

use std::process::Command;

use serde_json::json;

use crate::support::{Server, project_path, run};

/// A server with `things`, which has a column of each type, and `numbers`, whose `n` is 0 to 999.
fn server() -> Server {
    let server = Server::start();
    let things = json!({
        "schemaName": "things",
        "enableColumnBasedNullHandling": true,
        "primaryKeyColumns": ["id"],
        "dimensionFieldSpecs": [
            {"name": "id", "dataType": "INT"},
            {"name": "name", "dataType": "STRING"},
            {"name": "big", "dataType": "LONG"},
            {"name": "ratio", "dataType": "FLOAT"},
            {"name": "score", "dataType": "DOUBLE"},
            {"name": "price", "dataType": "BIG_DECIMAL"},
            {"name": "ok", "dataType": "BOOLEAN"},
            {"name": "doc", "dataType": "JSON"},
            {"name": "raw", "dataType": "BYTES"},
            {"name": "codes", "dataType": "LONG", "singleValueField": false},
        ],
        "dateTimeFieldSpecs": [
            {"name": "ts", "dataType": "TIMESTAMP", "format": "1:MILLISECONDS:TIMESTAMP", "granularity": "1:SECONDS"},
        ],
    });
    server.create(&things, &json!({"tableName": "things", "tableType": "REALTIME", "upsertConfig": {"mode": "FULL"}}));
    let full = json!({
        "id": 1, "name": "Zoë", "big": 9_007_199_254_740_993_i64, "ratio": 0.1, "score": 2.5,
        "price": "12345678901234567890.05", "ok": true, "doc": {"a": 1}, "raw": "00ff", "codes": [i64::MIN, 7],
        "ts": 1_704_164_645_120_i64,
    });
    server.push("things", json!([full, {"id": 2, "ts": 1_704_168_000_000_i64}]));

    let numbers = json!({"schemaName": "numbers", "dimensionFieldSpecs": [{"name": "n", "dataType": "INT"}]});
    server.create(&numbers, &json!({"tableName": "numbers", "tableType": "REALTIME"}));
    server.push("numbers", json!((0..1000).map(|n| json!({"n": n})).collect::<Vec<_>>()));
    server
}

const EVERY_TYPE: &str = "SELECT id, name, big, ratio, score, price, ok, doc, raw, codes, ts FROM things ORDER BY id";

/// 10 MB, nearly all of it in the last 100 rows, so that cutting by the average row would not do.
const LARGE: &str = "SELECT n, repeat('x', CASE WHEN n < 900 THEN 1 ELSE 100000 END) AS text FROM numbers ORDER BY n";

/// Would run for hours before its first row.
const ENDLESS: &str = "SET timeoutMs = 3600000; \
    SELECT MAX(a.n + b.n + c.n + d.n) FROM numbers a CROSS JOIN numbers b CROSS JOIN numbers c CROSS JOIN numbers d";

/// Waits until [`ENDLESS`] is in this state.
fn await_endless(server: &Server, state: &str) {
    server.await_rows("SELECT state FROM system.queries WHERE strpos(\"sql\", 'SET timeoutMs') = 0", json!([[state]]));
}

pub fn python(script: &str) -> Command {
    let mut command = Command::new("uv");
    command.args(["run", "--quiet", "--script"]).arg(project_path("integration/clients").join(script));
    command
}

#[test]
fn pinotdb_queries_and_reflects() {
    let server = server();
    run(python("pinotdb_client.py").args([&server.url(), EVERY_TYPE]));
}

#[test]
fn adbc_queries_binds_and_lists() {
    let server = server();
    run(python("adbc_client.py").args([server.grpc_address(), EVERY_TYPE, LARGE, ENDLESS]));
    await_endless(&server, "cancelled");
}
