//! The HTTP API: Pinot's shapes and statuses, the write API, and what it refuses.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{Server, Topic, eventually_eq};

pub fn schema() -> Value {
    json!({
        "schemaName": "notes",
        "primaryKeyColumns": ["id"],
        "dimensionFieldSpecs": [{"name": "id", "dataType": "INT"}, {"name": "body", "dataType": "STRING"}],
    })
}

pub fn config() -> Value {
    json!({"tableName": "notes", "tableType": "REALTIME", "upsertConfig": {"mode": "FULL"}})
}

pub fn config_reading(topic: &Topic) -> Value {
    let mut config = config();
    config["ingestionConfig"] = json!({"streamIngestionConfig": {"streamConfigMaps": [topic.stream_config()]}});
    config
}

pub fn server_with_notes() -> Server {
    let server = Server::start();
    server.create(&schema(), &config());
    server
}

fn connect(server: &Server) -> TcpStream {
    TcpStream::connect(server.url().trim_start_matches("http://")).unwrap()
}

#[test]
fn schemas_and_tables_are_created_changed_and_dropped() {
    let server = Server::start();
    let form = format!("--b\r\nContent-Disposition: form-data; name=\"notes\"\r\n\r\n{}\r\n--b--\r\n", schema());
    let added = server.request("POST", "/schemas", &[("Content-Type", "multipart/form-data; boundary=b")], form);
    assert_eq!(added.ok(), json!({"status": "notes successfully added", "unrecognizedProperties": {}}));
    assert_eq!(server.get("/schemas").ok(), json!(["notes"]));
    assert_eq!(server.post("/schemas/validate", schema()).ok()["schemaName"], "notes");

    let mut config = config();
    config["tableIndexConfig"] = json!({"loadMode": "MMAP"});
    assert_eq!(server.post("/tables/validate", &config).ok()["REALTIME"]["tableName"], "notes_REALTIME");
    assert_eq!(server.get("/tables").ok(), json!({"tables": []}));
    let as_windows_saves_it = format!("\u{feff}{config}\r\n");
    let added = server.request("POST", "/tables", &[("Content-Type", "text/plain")], as_windows_saves_it).ok();
    assert!(added["unrecognizedProperties"]["tableIndexConfig.loadMode"].is_string(), "{added}");

    let mut wider = schema();
    wider["metricFieldSpecs"] = json!([{"name": "stars", "dataType": "INT"}]);
    server.request("PUT", "/schemas/notes", &[], wider.to_string()).ok();
    assert_eq!(server.get("/tables/notes/schema").ok()["metricFieldSpecs"][0]["name"], "stars");
    let mut exported = server.get("/tables/notes").ok();
    exported["REALTIME"]["tableIndexConfig"] = json!({"invertedIndexColumns": ["body"]});
    server.request("PUT", "/tables/notes", &[], exported.to_string()).ok();
    assert_eq!(server.get("/tables/NOTES_REALTIME").ok(), exported);

    assert_eq!(server.request("DELETE", "/tables/notes", &[], "").ok()["status"], "Tables: [notes_REALTIME] deleted");
    server.request("DELETE", "/schemas/notes", &[], "").ok();
    assert_eq!((server.get("/tables").ok(), server.get("/schemas").ok()), (json!({"tables": []}), json!([])));
}

#[test]
fn errors_have_a_status_and_a_cause() {
    let server = server_with_notes();
    let (schema, config) = (schema().to_string(), config().to_string());
    let cases = [
        ("GET /tables/nope", "", 404, "no table `nope`"),
        ("GET /schemas/nope", "", 404, "no schema `nope`"),
        ("GET /tables/forceCommitStatus/nope", "", 404, "no job"),
        ("GET /debug/timeBoundary/notes", "", 404, "no time boundary"),
        ("GET /mytables", "", 404, "no route"),
        ("DELETE /tables", "", 405, "no route"),
        ("DELETE /tables/notes?type=offline", "", 404, "notes_OFFLINE"),
        ("GET /tables/notes?type=hybrid", "", 400, "no table type"),
        ("DELETE /schemas/notes", "", 409, "drop the table first"),
        ("POST /tables", &config, 409, "exists already"),
        ("POST /schemas?override=false", &schema, 409, "override=true"),
        ("POST /schemas?override=perhaps", &schema, 400, "`true` or `false`"),
        ("PUT /schemas/notes", &schema.replace("notes", "other"), 400, "schema `other`"),
        ("POST /tables", &config.replace("notes", "other"), 400, "no schema `other`"),
        ("POST /tables/validate", &config.replace("upsertConfig", "upsertConfg"), 400, "did you mean"),
        ("POST /schemas", "{\n\"schemaName\" 1}", 400, "line 2"),
        ("POST /schemas", &"[".repeat(100_000), 400, "recursion limit"),
        ("POST /query/sql", "SELECT 1", 400, "not the JSON"),
        ("GET /query/sql", "", 400, "`sql`"),
        ("POST /tables/notes/rows", "{\"id\": 1}\n{\"id\": \"x\"}", 400, "line 2"),
        ("POST /tables/notes/resumeConsumption?consumeFrom=soon", "", 400, "earliest, latest"),
        ("POST /tables/notes/resumeConsumption", r#"{"positions": {"t/9": 1}}"#, 400, "no partition `t/9`"),
    ];
    for (route, body, status, cause) in cases {
        let (method, path) = route.split_once(' ').unwrap();
        let reply = server.request(method, path, &[], body);
        assert_eq!((reply.status, &reply.json["code"]), (status, &json!(status)), "{route}: {}", reply.text);
        assert!(reply.json["error"].as_str().unwrap().contains(cause), "{route}: {}", reply.text);
    }
    assert_eq!(server.rows("SELECT COUNT(*) FROM notes"), json!([[0]]));
}

#[test]
fn read_routes_have_pinots_shapes() {
    let server = server_with_notes();
    server.push("notes", json!([{"id": 1}, {"id": 2}]));
    server.commit("notes");
    let segment = server.rows("SELECT segment_name, bytes FROM system.segments WHERE sealed")[0].take();
    let port: u16 = server.url().rsplit(':').next().unwrap().parse().unwrap();
    let broker = format!("Broker_127.0.0.1_{port}");
    let cases = [
        ("/databases", "", json!(["default"])),
        ("/tables", "/tables", json!(["notes"])),
        ("/tables?type=realtime", "/tables", json!(["notes_REALTIME"])),
        ("/tables?type=offline", "/tables", json!([])),
        ("/tables/notes/size", "/reportedSizeInBytes", segment[1].clone()),
        ("/tables/notes/size", "/realtimeSegments/estimatedSizeInBytes", segment[1].clone()),
        ("/tables/notes/size", "/offlineSegments", json!(null)),
        ("/tables/notes/metadata", "/numRows", json!(2)),
        ("/tables/notes/status?type=realtime", "/ingestionStatus/ingestionState", json!("HEALTHY")),
        ("/tables/notes/status", "/rows", json!(2)),
        ("/tables/notes/instances", "/brokers", json!([{"tableType": "realtime", "instances": [broker]}])),
        ("/v2/brokers/tables", "/notes", json!([{"instanceName": broker, "host": "127.0.0.1", "port": port}])),
        ("/v2/brokers/tables/notes", "/0/port", json!(port)),
        ("/segments/notes", "/0/REALTIME/0", segment[0].clone()),
        ("/debug/routingTable/notes", &format!("/notes_REALTIME/Server_127.0.0.1_{port}/0"), segment[0].clone()),
        ("/debug/tables/notes?verbosity=1", "/0/ingestionStatus/ingestionState", json!("HEALTHY")),
    ];
    for (path, pointer, expected) in cases {
        let reply = server.get(path).ok();
        assert_eq!(reply.pointer(pointer), Some(&expected), "{path}: {reply}");
    }
    for path in ["/health", "/health/liveness", "/health/readiness"] {
        assert_eq!(server.get(path).text, "OK");
    }
    assert_eq!(server.request("HEAD", "/mytables", &[], "").status, 404);
    assert!(server.get("/metrics").text.contains(r#"table="notes""#));
}

#[test]
fn query_routes_pick_their_meanings_and_report_errors_as_pinot_does() {
    let server = Server::start();
    let sql = json!({"sql": "SELECT 7 / 2"});
    let replies = [
        (server.post("/query/sql", &sql), json!(3.5)),
        (server.post("/sql", &sql), json!(3.5)),
        (server.post("/query", &sql), json!(3)),
        (server.post("/sql", json!({"sql": "SELECT 7 / 2", "queryOptions": "useMultistageEngine=true"})), json!(3)),
        (server.get("/query/sql?sql=SELECT+7%2F2"), json!(3.5)),
        (server.get("/query?sql=SELECT+7%2F2"), json!(3)),
    ];
    for (reply, expected) in replies {
        assert_eq!(reply.headers["x-pinot-error-code"], "-1", "{}", reply.text);
        assert_eq!(reply.ok()["resultTable"]["rows"], json!([[expected]]));
    }
    for (sql, code, status) in [("SELEC 1", "150", 400), ("SELECT * FROM nope", "190", 404)] {
        for (wanted, status) in [("false", 200), ("true", status)] {
            let headers = [("Pinot-Use-Http-Status-For-Errors", wanted)];
            let reply = server.request("POST", "/query/sql", &headers, json!({"sql": sql}).to_string());
            assert_eq!((reply.status, reply.headers["x-pinot-error-code"].to_str().unwrap()), (status, code));
            assert_eq!(reply.json["exceptions"][0]["errorCode"].to_string(), code);
        }
    }
}

#[test]
fn a_query_is_cancelled_when_its_client_leaves() {
    let server = server_with_notes();
    server.push("notes", Value::from_iter((0..5000).map(|id| json!({"id": id}))));
    let body = json!({"sql": "SELECT SUM(a.id * b.id % (c.id + 1)) FROM notes a, notes b, notes c"}).to_string();
    let mut client = connect(&server);
    write!(client, "POST /query HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let state = "SELECT state FROM system.queries WHERE sql LIKE 'SELECT SUM%'";
    server.await_rows(state, json!([["running"]]));
    drop(client);
    server.await_rows(state, json!([["cancelled"]]));
}

#[test]
fn an_idempotency_key_writes_once() {
    let server = Server::start();
    server.create(&schema(), &json!({"tableName": "notes", "tableType": "OFFLINE"}));
    let write = |key, rows| server.request("POST", "/tables/notes/rows", &[("Idempotency-Key", key)], rows);
    assert_eq!(write("a", "{\"id\": 1}\n{\"id\": 2}").ok(), json!({"rows": 2, "duplicate": false}));
    assert_eq!(write("a", "{\"id\": 1}\n{\"id\": 2}").ok(), json!({"rows": 2, "duplicate": true}));
    assert_eq!(write("a", "{\"id\": 3}").status, 409);
    assert_eq!(write(&"k".repeat(256), "{\"id\": 3}").status, 400);
    assert_eq!(server.rows("SELECT id FROM notes ORDER BY id"), json!([[1], [2]]));
}

#[test]
fn a_body_over_the_limit_is_refused_before_it_is_sent() {
    let server = server_with_notes();
    for (path, mebibytes) in [("/query/sql", 16), ("/schemas", 16), ("/tables/notes/rows", 64)] {
        let (mut client, length, mut reply) = (connect(&server), (mebibytes << 20) + 1, String::new());
        write!(client, "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").unwrap();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains(&format!("{mebibytes}.0 MiB")), "{reply}");
    }
}

#[test]
fn requests_meant_for_elsewhere_are_refused() {
    let server = server_with_notes();
    let own_origin = server.url();
    let cases: [(&[_], _); 13] = [
        (&[("Origin", &*own_origin)], 200),
        (&[("Host", "localhost:1234"), ("Origin", "http://localhost:1234")], 200),
        (&[("Host", "[::1]:9000")], 200),
        (&[("Database", "default")], 200),
        (&[("Origin", "https://example.com")], 403),
        (&[("Origin", "http://127.0.0.1:1")], 403),
        (&[("Origin", "null")], 403),
        (&[("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Mode", "no-cors")], 403),
        (&[("Host", "example.com"), ("Origin", "http://example.com")], 403),
        (&[("Host", "localhost.example.com")], 403),
        (&[("Host", "127.0.0.1.example.com:9000")], 403),
        (&[("Database", "sales")], 404),
        (&[("Content-Encoding", "gzip")], 415),
    ];
    for (id, (headers, status)) in cases.into_iter().enumerate() {
        for (path, body) in [("/tables/notes/rows", json!({"id": id})), ("/sql", json!({"sql": "SELECT 1"}))] {
            assert_eq!(server.request("POST", path, headers, body.to_string()).status, status, "{path} {headers:?}");
        }
    }
    assert_eq!(server.rows("SELECT id FROM notes ORDER BY id"), json!([[0], [1], [2], [3]]));
}

#[test]
fn a_paused_table_shows_its_lag_and_resumes_where_it_is_told() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let send = |ids: std::ops::Range<i32>| topic.send(0, ids.map(|id| json!({"id": id})));
    let ids = "SELECT id FROM notes ORDER BY id";
    send(0..1);
    server.create(&schema(), &config_reading(&topic));
    server.await_rows(ids, json!([[0]]));

    let paused = server.post("/tables/notes/pauseConsumption", "").ok();
    assert_eq!(paused, json!({"pauseFlag": true, "consumingSegments": [], "reasonCode": "ADMINISTRATIVE"}));
    assert_eq!(server.get("/tables/notes/pauseStatus").ok(), paused);
    send(1..4);
    let lag = format!("/_segmentToConsumingInfoMap/notes__0__{}/0/partitionOffsetInfo/recordsLagMap", topic.name);
    let info = || server.get("/tables/notes/consumingSegmentsInfo").ok();
    eventually_eq(|| info().pointer(&lag).cloned(), Some(json!({"0": "3"})));

    let resumed = server.post("/tables/notes/resumeConsumption", json!({"positions": {"0": 3}})).ok();
    assert_eq!(resumed["pauseFlag"], false);
    server.await_rows(ids, json!([[0], [3]]));
    server.post("/tables/notes/resumeConsumption?consumeFrom=smallest", "").ok();
    server.await_rows(ids, json!([[0], [1], [2], [3]]));
}
