//! Probes through a node's life, and its logs.

use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{ask, assert_holds, guarded, table};
use crate::deep_store::Bucket;
use crate::support::{Server, eventually, eventually_eq, run};

/// Waits until both ports give this readiness, while both say that the node is live.
#[track_caller]
fn await_readiness(server: &Server, cause: Option<&str>) {
    let serves = |service: &str| {
        let request = json!({"service": service}).to_string();
        let arguments = ["-plaintext", "-d", &request, server.grpc_address(), "grpc.health.v1.Health/Check"];
        run(Command::new("grpcurl").args(arguments)).contains("\"SERVING\"")
    };
    let is_ready = cause.is_none();
    eventually_eq(|| ["liveness", "", "gamay.v1.QueryService"].map(serves), [true, is_ready, is_ready]);
    assert_eq!(server.get("/health/liveness").status, 200);
    for reply in ["/health", "/health/readiness"].map(|path| server.get(path)) {
        assert_eq!(reply.status, if is_ready { 200 } else { 503 }, "{}", reply.text);
        assert_holds(&reply.text, cause.unwrap_or("OK"));
    }
}

#[test]
fn a_recovering_node_is_live_and_its_requests_wait() {
    let bucket = Bucket::new();
    let mut server = bucket.node("1GiB");
    table("shop").create(&server);
    server.push("shop", json!({"id": 1}));
    server.commit("shop");

    let stalled = bucket.proxy.stall();
    server.restart_until_listening();
    thread::scope(|scope| {
        let early = scope.spawn(|| server.rows("SELECT id FROM shop"));
        await_readiness(&server, Some("recovering"));
        drop(stalled);
        assert_eq!(early.join().unwrap(), json!([[1]]));
    });
    await_readiness(&server, None);
}

#[test]
fn a_node_is_not_ready_while_a_table_cannot_answer_or_while_it_stops() {
    let mut server = Server::start_with(&["--stop-delay", "1h"], &[]);
    table("shop").create(&server);
    server.push("shop", json!({"id": 1}));
    server.commit("shop");
    server.kill();
    server.stored_files("seg").iter().for_each(|file| fs::write(file, "damaged").unwrap());
    server.restart();
    await_readiness(&server, Some("1 of the tables cannot answer"));
    server.request("DELETE", "/tables/shop", &[], "").ok();
    await_readiness(&server, None);

    server.signal("TERM");
    await_readiness(&server, Some("stopping"));
    assert_eq!(server.rows("SELECT 1"), json!([[1]]));
    assert!(!server.terminate().success(), "a second signal ends the wait");
}

#[test]
fn slow_queries_are_logged_as_json() {
    let sql = "SELECT 'two\nlines'";
    for (threshold, expected) in [("0ms", json!([["reader", "finished", 1, sql]])), ("1h", json!([]))] {
        let mut server = guarded(&["--log-format", "json", "--slow-query", threshold]);
        ask(&server, "reader", "POST /sql", json!({"sql": sql}).to_string()).ok();
        assert!(server.terminate().success());
        let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.iter().any(|line| line["message"] == "ready" && line["level"] == "INFO"), "{lines:?}");
        let slow = lines.iter().filter(|line| line["target"] == "gamay::slow_query");
        let slow = slow.map(|line| json!(["user", "outcome", "rows", "sql"].map(|field| &line[field])));
        assert_eq!(Value::from_iter(slow), expected, "{threshold}");
    }
}

#[test]
fn sql_cannot_forge_a_line_of_the_text_log() {
    let server = Server::start_with(&["--slow-query", "0ms"], &[]);
    server.query("SELECT * FROM \"\nforged \u{1b}[2J\"");
    let log = eventually(|| Some(server.log()).filter(|log| log.contains("slow query")).ok_or("no line".to_owned()));
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}'), "{log}");
}
