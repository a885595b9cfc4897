//! The memory budget, and the limits that docs/limits.md states.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{Server, Table, Topic, eventually_eq, gamay, run};

fn metric(server: &Server, name: &str) -> u64 {
    let (text, prefix) = (server.get("/metrics").text, format!("gamay_{name} "));
    text.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap()
}

fn start_write(server: &Server, head: &str) -> TcpStream {
    let mut client = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
    write!(client, "POST /tables/t/rows HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{head}\r\n\r\n").unwrap();
    client
}

fn reply_to(mut client: TcpStream) -> String {
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn bodies_take_turns_within_the_budget_and_small_requests_pass_them() {
    let server = Server::start_with(&["--memory", "8MiB"], &[]);
    Table::new("t", "text STRING").create(&server);
    let reply = reply_to(start_write(&server, &format!("Content-Length: {}", (2 << 20) + 1)));
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("--memory"), "{reply}");

    let row = json!({"text": "x".repeat(300_000)}).to_string();
    let (most, last) = row.split_at(row.len() - 1);
    let mut slow = start_write(&server, &format!("Content-Length: {}", row.len()));
    slow.write_all(most.as_bytes()).unwrap();
    let in_use = || metric(&server, "memory_used_bytes{pool=\"requests\"}");
    eventually_eq(in_use, metric(&server, "memory_limit_bytes{pool=\"requests\"}"));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            let mut chunked = start_write(&server, "Transfer-Encoding: chunked");
            write!(chunked, "{:x}\r\n{row}\r\n0\r\n\r\n", row.len()).unwrap();
            reply_to(chunked)
        });
        server.push("t", json!({"text": "small"}));
        assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[1]]));
        slow.write_all(last.as_bytes()).unwrap();
        assert!(reply_to(slow).starts_with("HTTP/1.1 200") && waiting.join().unwrap().starts_with("HTTP/1.1 200"));
    });
    assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[3]]));
    eventually_eq(in_use, 0);
}

#[test]
fn streams_that_share_a_small_budget_are_all_read_whole() {
    let (server, topic) = (Server::start_with(&["--memory", "16MiB"], &[]), Topic::new(3));
    // The last is larger than any of the buffers.
    let sizes = || std::iter::repeat_n(300, 10_000).chain([900_000]);
    (0..3).for_each(|partition| topic.send(partition, sizes().map(|size| json!({"id": 1, "pad": "x".repeat(size)}))));
    let tables = ["a", "b", "c"];
    tables.iter().for_each(|name| Table::new(name, "id INT").reading(&topic).create(&server));
    tables.iter().for_each(|name| server.await_rows(&format!("SELECT COUNT(*) FROM {name}"), json!([[30_003]])));
}

#[test]
fn input_at_a_limit_is_taken_and_past_it_is_refused_by_name() {
    let server = Server::start();
    Table::new("t", "doc JSON").create(&server);
    let nested = |levels: usize| format!(r#"{{"doc":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
    let sized = |bytes: usize| format!(r#"{{"doc":1,"pad":"{}"}}"#, "x".repeat(bytes - 18));
    let sql = |sql: String| json!({"sql": sql}).to_string();
    let long_sql = |bytes: usize| sql(format!("SELECT 1{}", " ".repeat(bytes - 8)));
    let deep_sql = |levels: usize| sql(format!("SELECT {}1{}", "(".repeat(levels), ")".repeat(levels)));
    let deep_config = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("/tables/t/rows", nested(128), "\"rows\":1"),
        ("/tables/t/rows", nested(129), "levels deep"),
        ("/tables/t/rows", nested(1_000_000), "levels deep"),
        ("/tables/t/rows", sized(16 << 20), "\"rows\":1"),
        ("/tables/t/rows", sized((16 << 20) + 1), "16777216"),
        ("/query/sql", long_sql(4 << 20), "[[1]]"),
        ("/query/sql", long_sql((4 << 20) + 1), "limit"),
        ("/query/sql", deep_sql(500), "[[1]]"),
        ("/query/sql", deep_sql(100_000), "512"),
        ("/tables", deep_config.clone(), "recursion limit"),
        ("/tables/check", format!(r#"{{"schema":{deep_config}}}"#), "recursion limit"),
    ];
    for (path, body, expected) in cases {
        let reply = server.post(path, &body).text;
        assert!(reply.contains(expected), "{path} with {} bytes: {reply:.300}", body.len());
    }
}

/// A restart that replayed updates, or compared versions again, would count rows as ingested or late.
#[test]
fn a_restart_reads_only_the_tail_however_many_updates_and_commits_came_before() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    let upsert = json!({"comparisonColumns": ["v"]});
    Table::new("t", "id INT, v INT").upsert(upsert).reading(&topic).sealing_every(20).create(&server);
    // Each commit leaves one key that is never updated, so that no segment goes.
    topic.send(0, (0..10_000).map(|v| json!({"id": if v % 20 == 0 { 100 + v } else { v % 20 }, "v": v})));
    server.await_records("t", 10_000);
    server.commit("t");
    topic.send(0, (0..7).map(|v| json!({"id": 1, "v": 10_000 + v})));
    server.await_records("t", 10_007);
    assert!(metric(&server, "commits_total{table=\"t\"}") >= 500);

    server.restart();
    server.await_rows("SELECT COUNT(*), CAST(MAX(v) AS INT) FROM t", json!([[519, 10_006]]));
    let counts = || {
        ["ingested_rows_total", "late_rows_total", "table_keys"]
            .map(|name| metric(&server, &format!("{name}{{table=\"t\"}}")))
    };
    eventually_eq(counts, [7, 0, 519]);
}

#[test]
fn an_import_into_many_key_groups_ends_under_a_small_budget() {
    let (server, file) = (Server::start_with(&["--memory", "64MiB"], &[]), tempfile::NamedTempFile::new().unwrap());
    Table::new("t", "id INT").upsert(json!({})).with("segmentsConfig", json!({"keyGroups": 8})).create(&server);
    std::fs::write(&file, String::from_iter((0..1000).map(|id| format!("{{\"id\":{id}}}\n")))).unwrap();
    run(gamay().args(["import", "t", "--server", &server.url()]).arg(file.path()));
    assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[1000]]));
}
