//! `gamay table infer` and `gamay table check`.

use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{BROKERS, Record, Server, Table, Topic, gamay};

/// `arguments` are separated by spaces.
fn gamay_in(folder: &TempDir, server: &Server, arguments: &str) -> Output {
    gamay().args(arguments.split(' ')).env("GAMAY_SERVER", server.url()).current_dir(folder).output().unwrap()
}

#[track_caller]
fn assert_says(output: Output, succeeds: bool, parts: &[&str]) {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() == succeeds && parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_topic_becomes_a_table_that_gives_its_values_back() {
    let (server, topic, folder) = (Server::start(), Topic::new(3), TempDir::new().unwrap());
    let first =
        r#"{"id":1,"v":1,"zip":"007","big":18446744073709551616,"tags":["a"],"at":"2024-01-02T03:04:05.000001Z"}"#;
    topic.send(0, [first, "not json", r#"{"id":2,"v":2,"mixed":1,"doc":{"a":[1,null]}}"#]);
    topic.send(2, [r#"{"id":2,"v":1}"#, r#"{"id":3,"v":1,"mixed":"x"}"#]);
    let infer = format!("table infer t --kafka {BROKERS} --topic {} --primary-key id --time-column v", topic.name);

    let printed: Value = serde_json::from_slice(&gamay_in(&folder, &server, &infer).stdout).unwrap();
    assert_eq!(printed["schema"]["primaryKeyColumns"], json!(["id"]));
    assert_eq!(server.get("/schemas").ok(), json!([]));

    let notes = ["Read 4 records", "`mixed` is STRING", "1 of 5 records would be rejected"];
    assert_says(gamay_in(&folder, &server, &format!("{infer} --create")), true, &notes);
    server.await_rows(
        "SELECT id, zip, big, tags, \"at\", mixed, doc FROM t ORDER BY id",
        json!([
            [1, "007", "18446744073709551616", ["a"], "2024-01-02T03:04:05.000001Z", null, null],
            [2, null, null, null, null, "1", r#"{"a":[1,null]}"#],
            [3, null, null, null, null, "x", null],
        ]),
    );
}

#[test]
fn what_cannot_be_inferred_is_refused_with_the_remedy() {
    let (server, topic, folder) = (Server::start(), Topic::new(1), TempDir::new().unwrap());
    let infer = |flags| gamay_in(&folder, &server, &format!("table infer {} --kafka {BROKERS}{flags}", topic.name));
    assert_says(infer(""), false, &["no record"]);
    topic.send(0, ["1,a"]);
    assert_says(infer(""), false, &["--decoder"]);
    topic.send(0, [json!({"before": null, "after": {"id": 1}, "source": {}, "op": "c"})]);
    assert_says(infer(""), false, &["--primary-key"]);
    assert_says(infer(" --primary-key di"), false, &["`di`"]);
    assert_says(infer(" --primary-key id"), true, &["debezium", "no schema"]);
    assert_says(infer(" --records 100001"), false, &["1 to 100000"]);
}

#[test]
fn a_file_is_inferred_checked_and_imported() {
    let (server, folder) = (Server::start(), TempDir::new().unwrap());
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let run = |arguments| gamay_in(&folder, &server, arguments);
    // The value that decides the type comes many chunks in.
    let lines: String = (0..100_000).map(|id| format!("{id};{id},5;1\n")).collect();
    write("trips.csv", format!("Trips\nid;fare;zip\n{lines}-1;0;007\n"));
    assert_says(run("table infer trips trips.csv --decimal-separator , --output t"), true, &["100001", "zeros"]);
    assert_says(run("table infer trips trips.csv --output t"), false, &["exists already"]);
    assert_says(run("table infer trips trips.csv --records 1"), true, &["\"LONG\""]);

    write("new.csv", "id,fare,driver\n1,9.5,a\n2,free,b\n3\n4,1,c\n".to_owned());
    let report = ["4 records: 2 rows", "new.csv, line 3: column `fare`", "new.csv, line 4: a line", "unread    driver"];
    assert_says(run("table check t/schema.json t/table.json new.csv"), false, &report);
    assert_says(run("table check t/schema.json t/table.json new.csv --records 1"), true, &["1 record: 1 row", "9.5"]);
    assert_says(run("table check t/schema.json t/table.json"), false, &["give a file"]);

    assert_says(run("table add t/schema.json t/table.json"), true, &[]);
    assert_says(run("import trips trips.csv --decimal-separator ,"), true, &[]);
    assert_eq!(server.rows("SELECT fare, zip FROM trips WHERE id < 1 ORDER BY id"), json!([[0.0, "007"], [0.5, "1"]]));
}

#[test]
fn a_check_shows_what_the_table_would_do_and_stores_nothing() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let mut table = Table::new("t", "id INT, double_n LONG").upsert(json!({})).reading(&topic);
    table.config["ingestionConfig"]["transformConfigs"] =
        json!([{"columnName": "double_n", "transformFunction": "n * 2"}]);
    table.config["ingestionConfig"]["filterConfig"] = json!({"filterFunction": "id = 9"});
    let rows = json!([{"id": 1, "n": 1}, {"id": 1, "n": 2, "extra": 0}, {"id": "x"}, {"n": 1}, {"id": 9}, {"id": 2}]);
    topic.send(0, rows.as_array().unwrap());
    topic.produce([Record { partition: 0, key: Some("2".to_owned()), value: None }]);

    let mut request = json!({"schema": table.schema, "config": table.config});
    let checked = server.post("/tables/check", &request).ok();
    let counts = ["records", "rowCount", "deletes", "skipped", "rejectCount"].map(|key| checked[key].as_u64().unwrap());
    assert_eq!(
        (counts, &checked["rows"], &checked["unreadFields"]),
        ([7, 3, 1, 1, 2], &json!([[1, 4]]), &json!(["extra"]))
    );
    let reason = "primary key column `id` is null or missing";
    let reject = json!({"position": format!("{}/0 at 3", topic.name), "reason": reason, "payload": r#"{"n":1}"#});
    assert_eq!(checked["rejects"][1], reject);

    request["rows"] = json!([{"id": 5, "n": 5}]);
    assert_eq!(server.post("/tables/check", &request).ok()["rows"], json!([[5, 10]]));
    assert_eq!((server.get("/schemas").ok(), server.stored_files("seg")), (json!([]), vec![]));
}
