//! `gamay.v1.QueryService`, health and reflection, through grpcurl with its default limits.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{ENDLESS, EVERY_TYPE, LARGE, await_endless, server};
use crate::support::{Server, run};

const QUERY: &str = "gamay.v1.QueryService/Query";

fn call(server: &Server, method: &str, request: Value) -> Command {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-d", &request.to_string(), server.grpc_address(), method]);
    command
}

#[track_caller]
fn messages(server: &Server, method: &str, request: Value) -> Vec<Value> {
    let printed = run(&mut call(server, method, request));
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

fn rows(messages: &[Value]) -> Vec<Value> {
    messages.iter().filter_map(|message| message["rows"].as_array()).flatten().cloned().collect()
}

#[test]
fn services_are_listed_and_healthy() {
    let server = Server::start();
    let listed = run(Command::new("grpcurl").args(["-plaintext", server.grpc_address(), "list"]));
    assert!(listed.lines().any(|service| service == "gamay.v1.QueryService"), "{listed}");
    for service in ["", "gamay.v1.QueryService", "arrow.flight.protocol.FlightService"] {
        let health = messages(&server, "grpc.health.v1.Health/Check", json!({"service": service}));
        assert_eq!(health, [json!({"status": "SERVING"})], "{service}");
    }
}

#[test]
fn columns_come_first_then_exact_values_then_statistics() {
    let server = server();
    let replies = messages(&server, QUERY, json!({"sql": EVERY_TYPE}));
    assert_eq!(replies[0]["columns"][9], json!({"name": "codes", "type": "LONG_ARRAY"}));
    let expected = r#"[
        [1, "Zoë", "9007199254740993", 0.1, 2.5, "12345678901234567890.05", true, "{\"a\":1}", "00ff",
            ["-9223372036854775808", "7"], "2024-01-02 03:04:05.12"],
        [2, null, null, null, null, null, null, null, null, null, "2024-01-02 04:00:00.0"]
    ]"#;
    assert_eq!(rows(&replies), serde_json::from_str::<Vec<Value>>(expected).unwrap());
    let statistics = &replies.last().unwrap()["statistics"];
    assert_eq!([&statistics["rows"], &statistics["tablesQueried"]], [&json!("2"), &json!(["things"])]);

    let half = "SELECT n / 2 FROM numbers WHERE n = 7";
    for (options, expected) in [(json!({}), json!([3.5])), (json!({"useMultistageEngine": "true"}), json!(["3"]))] {
        assert_eq!(rows(&messages(&server, QUERY, json!({"sql": half, "options": options}))), [expected]);
    }

    let large = rows(&messages(&server, QUERY, json!({"sql": LARGE})));
    assert!(large.iter().map(|row| row[0].as_i64().unwrap()).eq(0..1000));
}

#[test]
fn errors_have_codes() {
    let server = server();
    let cases = [
        (json!({"sql": "SELEC 1"}), "InvalidArgument", "line 1"),
        (json!({"sql": "SELECT nam FROM things"}), "InvalidArgument", "did you mean `name`"),
        (json!({"sql": "SELECT * FROM thing"}), "NotFound", "did you mean `things`"),
        (json!({"sql": format!("SELECT * FROM \"{}\"", "é".repeat(20_000))}), "NotFound", "unknown table"),
        (json!({"sql": "SELECT CAST(name AS INT) FROM things"}), "FailedPrecondition", "Zoë"),
        (json!({"sql": ENDLESS.replace("3600000", "1")}), "DeadlineExceeded", "timeoutMs"),
        (json!({"sql": "SELECT 1", "options": {"a": "1;skipUpsert=true"}}), "InvalidArgument", "its own entry"),
    ];
    for (request, code, hint) in cases {
        let output = call(&server, QUERY, request).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains(&format!("Code: {code}")) && error.contains(hint), "{code}, {hint}: {error}");
        assert!(!String::from_utf8_lossy(&output.stdout).contains("statistics"), "{code}, {hint}");
    }
}

#[test]
fn a_killed_client_cancels_its_query() {
    let server = server();
    let mut client = call(&server, QUERY, json!({"sql": ENDLESS})).stdout(Stdio::null()).spawn().unwrap();
    await_endless(&server, "running");
    client.kill().unwrap();
    client.wait().unwrap();
    await_endless(&server, "cancelled");
}
