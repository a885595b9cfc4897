//! Tables stay small on disk and in memory, and outlast a failing disk.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Server, Table, Topic, eventually, eventually_eq};

fn rows(ids: impl Iterator<Item = i64>, version: i64) -> Value {
    ids.map(|id| json!({"id": id, "version": version, "deleted": id % 100 == 99 && version == 2})).collect()
}

fn table() -> Table {
    Table::new("t", "id LONG, version LONG, deleted BOOLEAN")
        .upsert(json!({"comparisonColumns": ["version"], "deleteRecordColumn": "deleted"}))
}

#[test]
fn compaction_shrinks_a_table_keeps_its_deletes_and_frees_its_files() {
    let mut server = Server::start();
    table().create(&server);
    // Each round leaves a few rows of the one before it, so that no segment simply dies.
    for version in 0..3 {
        server.push("t", rows(version * 10..3000, version));
        server.commit("t");
    }
    server.push("t", rows((100..3000).filter(|id| id % 100 != 99), 3));
    server.commit("t");
    let (summary, expected) = (
        "SELECT version, COUNT(*) FROM t GROUP BY version ORDER BY version",
        json!([[0, 10], [1, 10], [2, 79], [3, 2871]]),
    );
    eventually_eq(
        || {
            assert_eq!(server.rows(summary), expected);
            server.rows("SELECT SUM(stored_rows) = 3000 FROM system.segments")
        },
        json!([[true]]),
    );

    server.restart();
    server.push("t", rows([99, 2999].into_iter(), 1));
    assert_eq!(server.rows(summary), expected);
    let sealed = server.rows("SELECT COUNT(*) FROM system.segments WHERE sealed");
    eventually_eq(|| json!([[server.stored_files("seg").len()]]), sealed);
    server.restart();
    server.await_rows(summary, expected);
}

#[test]
fn a_failed_seal_shows_in_the_status_and_recovers_alone() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    table().reading(&topic).sealing_every(10).create(&server);
    let send = |ids| topic.send(0, rows(ids, 1).as_array().unwrap());
    send(0..5);
    server.await_records("t", 5);
    server.commit("t");

    // Permissions would not stop root, but a file in the folder's place does.
    let folder = server.stored_files("seg")[0].parent().unwrap().to_owned();
    let aside = folder.with_extension("aside");
    fs::rename(&folder, &aside).unwrap();
    fs::write(&folder, "").unwrap();
    send(5..45);
    let status =
        eventually(|| Some(server.status("t")).filter(|status| status["state"] == "UNHEALTHY").ok_or("healthy".into()));
    assert!(status["ingestionStatus"]["errorMessage"].as_str().unwrap().contains("cannot commit"), "{status}");
    assert_eq!(status["partitions"][0]["committedPosition"], "5");
    assert_eq!(server.rows("SELECT COUNT(*) FROM system.segments WHERE sealed"), json!([[1]]));
    assert_eq!(server.rows("SELECT COUNT(*) >= 15 FROM t"), json!([[true]]));

    // The next try may make the folder first, so files move back one by one.
    fs::remove_file(&folder).unwrap();
    fs::create_dir_all(&folder).unwrap();
    for file in fs::read_dir(&aside).unwrap().map(Result::unwrap) {
        fs::rename(file.path(), folder.join(file.file_name())).unwrap();
    }
    let (count, all) = ("SELECT COUNT(*), COUNT(DISTINCT id) FROM t", json!([[45, 45]]));
    server.await_rows(count, all.clone());
    eventually_eq(|| server.status("t")["state"].take(), json!("HEALTHY"));
    server.restart();
    server.await_rows(count, all);
}

#[test]
fn keys_beyond_the_memory_budget_pause_the_table_with_a_reason() {
    const KEYS: u64 = 200_000;
    let (server, topic) = (Server::start_with(&["--memory", "2MiB"], &[]), Topic::new(1));
    for first in (0..KEYS).step_by(50_000) {
        topic.send(0, (first..first + 50_000).map(|key| format!(r#"{{"id":"{key:032x}"}}"#)));
    }
    Table::new("t", "id STRING").upsert(json!({})).reading(&topic).create(&server);
    let status = eventually(|| {
        let status = server.status("t");
        if status["errors"].to_string().contains("--memory") { Ok(status) } else { Err(status.to_string()) }
    });
    assert!((1..KEYS).contains(&status["keys"].as_u64().unwrap()), "{status}");
    assert!(status["memoryBytes"].as_u64().unwrap() <= 2 << 20, "{status}");
    assert_eq!(server.rows(&format!("SELECT COUNT(*) FROM t WHERE id = '{:032x}'", 7)), json!([[1]]));
}
