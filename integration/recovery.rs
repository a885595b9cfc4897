//! Crashes lose and duplicate nothing, and the deep store alone brings a table back.

use std::fs;
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Record, Server, Table, Topic, eventually};

const KEYS: usize = 150;
const CRASHES: usize = 6;
const COLUMNS: &str = "id LONG, serial LONG, amount LONG";

/// The same events go to a table of each kind.
fn tables() -> [Table; 3] {
    let counters =
        json!({"mode": "PARTIAL", "comparisonColumns": ["serial"], "partialUpsertStrategies": {"amount": "INCREMENT"}});
    [
        Table::new("appended", COLUMNS),
        Table::new("replaced", COLUMNS).upsert(json!({"comparisonColumns": ["serial"]})),
        Table::new("counted", COLUMNS).upsert(counters),
    ]
}

const TABLES: [&str; 3] = ["appended", "replaced", "counted"];

/// The key and amount of each event, by its serial number.
struct Events {
    rng: StdRng,
    sent: Vec<(usize, i64)>,
}

impl Events {
    fn new(seed: u64) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), sent: Vec::new() }
    }

    fn next(&mut self, count: usize) -> Vec<Value> {
        let event = |_| {
            let (id, amount) = (self.rng.random_range(0..KEYS), self.rng.random_range(1..1000));
            self.sent.push((id, amount));
            json!({"id": id, "serial": self.sent.len() - 1, "amount": amount})
        };
        (0..count).map(event).collect()
    }

    /// To partitions that have nothing to do with the keys.
    fn send(&mut self, topic: &Topic, count: usize) {
        let events = self.next(count);
        topic.produce(events.iter().map(|event| Record::new(self.rng.random_range(0..3), event)));
    }

    fn expected(&self, table: &str) -> Value {
        let mut rows: Vec<(usize, usize, i64)> = Vec::new();
        for (serial, &(id, amount)) in self.sent.iter().enumerate() {
            match rows.iter_mut().find(|row| table != "appended" && row.0 == id) {
                Some(row) => *row = (id, serial, amount + if table == "counted" { row.2 } else { 0 }),
                None => rows.push((id, serial, amount)),
            }
        }
        rows.sort_unstable();
        json!(rows)
    }

    #[track_caller]
    fn check(&self, server: &Server) {
        for table in TABLES {
            server.await_records(table, self.sent.len());
            let rows = server.rows(&format!("SELECT id, serial, amount FROM {table} ORDER BY id, serial"));
            assert!(rows == self.expected(table), "`{table}` differs, with {} rows", rows.as_array().unwrap().len());
        }
    }
}

#[test]
fn kills_while_reading_kafka_lose_and_duplicate_nothing() {
    let (mut server, topic, mut events) = (Server::start(), Topic::new(3), Events::new(1));
    tables().into_iter().for_each(|table| table.reading(&topic).sealing_every(60).create(&server));
    for crash in 0..CRASHES {
        let before = events.sent.len();
        events.send(&topic, 900);
        // Most kills fall among batches and commits, and some during recovery itself.
        if crash % 3 != 2 {
            let sql = format!("SELECT COUNT(*) > {} FROM appended", before + events.rng.random_range(0..600));
            server.await_rows(&sql, json!([[true]]));
        }
        thread::sleep(Duration::from_millis(events.rng.random_range(0..30)));
        server.restart();
    }
    events.check(&server);
}

#[test]
fn kills_during_writes_lose_nothing_and_retries_add_nothing() {
    let (mut server, mut events) = (Server::start(), Events::new(2));
    tables().iter().for_each(|table| table.create(&server));
    let write = |server: &Server, (table, key, body): &(&str, String, String)| {
        let reply = server.try_request("POST", &format!("/tables/{table}/rows"), &[("Idempotency-Key", key)], body);
        reply.map_err(|error| error.to_string()).and_then(|reply| (reply.status == 200).then_some(()).ok_or(reply.text))
    };
    for crash in 0..CRASHES {
        let delay = Duration::from_millis(events.rng.random_range(0..250));
        let mut requests = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(delay);
                server.signal("KILL");
            });
            for number in 0.. {
                let body = Value::from(events.next(20)).to_string();
                requests.extend(TABLES.map(|table| (table, format!("{crash}-{number}"), body.clone())));
                if requests[number * 3..].iter().any(|request| write(&server, request).is_err()) {
                    break;
                }
                if events.rng.random() {
                    // The kill may cut this short too.
                    _ = server.try_request("POST", &format!("/tables/{}/forceCommit", TABLES[number % 3]), &[], "");
                }
            }
        });
        server.restart();
        // The last ones may or may not have been stored. Of those before, half are not sent again and must be there.
        for request in &requests[(requests.len() - 3) / 2..] {
            eventually(|| write(&server, request));
        }
    }
    events.check(&server);
}

/// Leaves the deep store as the only copy of anything.
fn lose_all_but_the_deep_store(server: &mut Server, topic: &Topic) {
    server.kill();
    topic.delete_records();
    for path in fs::read_dir(server.data_dir()).unwrap().map(|entry| entry.unwrap().path()) {
        if !path.ends_with("deep-store") {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        }
    }
    server.restart();
}

fn check_deep_store_suffices(commit: impl Fn(&mut Server)) {
    let (mut server, topic, mut events) = (Server::start(), Topic::new(3), Events::new(3));
    tables().into_iter().for_each(|table| table.reading(&topic).sealing_every(250).create(&server));
    events.send(&topic, 1000);
    events.check(&server);
    commit(&mut server);
    lose_all_but_the_deep_store(&mut server, &topic);
    events.check(&server);
    events.send(&topic, 200);
    events.check(&server);
}

#[test]
fn a_commit_outlives_the_topic_and_the_data_directory() {
    check_deep_store_suffices(|server| TABLES.iter().for_each(|table| server.commit(table)));
}

#[test]
fn sigterm_commits() {
    check_deep_store_suffices(|server| assert!(server.terminate().success()));
}
