//! What readers see while keys are updated flat out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use crate::support::{Record, Server, Table, Topic, eventually};

const KEYS: i64 = 100;
const PARTITIONS: i64 = 3;

/// Stops the other threads, also if this one fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Every round updates every key, each time through another partition, and key 0 ten times over.
fn send_round(topic: &Topic, round: i64) {
    let updates = (0..KEYS).map(|id| (id, round * 10)).chain((1..10).map(|step| (0, round * 10 + step)));
    topic.produce(updates.map(|(id, version)| {
        let row = json!({"id": id, "version": version, "shade": format!("s{}", (id + version) % 3)});
        Record::new(((id + round) % PARTITIONS) as i32, row)
    }));
}

fn check_while_updating(mode: &str, seal_rows: usize, least_commits: usize) {
    let (server, topic) = (Server::start(), Topic::new(PARTITIONS as i32));
    Table::new("t", "id LONG, version LONG, shade STRING")
        .upsert(json!({"mode": mode, "comparisonColumns": ["version"]}))
        .with("tableIndexConfig", json!({"invertedIndexColumns": ["shade"]}))
        .reading(&topic)
        .sealing_every(seal_rows)
        .create(&server);
    send_round(&topic, 0);
    server.await_rows("SELECT COUNT(*) FROM t", json!([[KEYS]]));

    let stop = AtomicBool::new(false);
    let newest = |sql: &str| match server.rows(sql).as_array().unwrap().as_slice() {
        [row] => row[0].as_i64().unwrap(),
        rows => panic!("{sql} gave {rows:?}"),
    };
    let last_round = thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        let writer =
            scope.spawn(|| (1..).take_while(|_| !stop.load(Relaxed)).inspect(|&n| send_round(&topic, n)).last());
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[KEYS]]));
                let indexed = "SELECT COUNT(*), COUNT(DISTINCT id) FROM t WHERE shade IN ('s0', 's1', 's2')";
                assert_eq!(server.rows(indexed), json!([[KEYS, KEYS]]));
            }
        });
        let (mut seen, mut changes) = (0, 0);
        eventually(|| {
            for _ in 0..20 {
                // One goes through the key map, and the other scans.
                for sql in ["SELECT version FROM t WHERE id = 0", "SELECT version FROM t WHERE id < 1"] {
                    let version = newest(sql);
                    assert!(version >= seen, "the hot key went back from {seen} to {version}");
                    (seen, changes) = (version, changes + usize::from(version > seen));
                }
            }
            let files = server.stored_files("seg").len();
            (changes >= 50 && files >= least_commits).then_some(()).ok_or(format!("{changes} changes, {files} files"))
        });
        stop.store(true, Relaxed);
        writer.join().unwrap().unwrap()
    });
    let expected: Value = json!([[KEYS, last_round * 10, last_round * 10 + 9]]);
    server.await_rows("SELECT COUNT(*), MIN(version), MAX(version) FROM t", expected);
}

#[test]
fn counts_hold_and_a_hot_key_never_blinks_across_seals() {
    check_while_updating("FULL", 200, 25);
}

#[test]
fn nor_under_partial_upsert() {
    check_while_updating("PARTIAL", 200, 25);
}

#[test]
fn nor_within_one_consuming_segment() {
    check_while_updating("FULL", 10_000_000, 0);
}
