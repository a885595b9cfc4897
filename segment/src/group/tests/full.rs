//! Full upsert, dedup and append-only tables against a plain map.

use std::collections::BTreeMap;

use gamay_spec::{Codec, Column, DataType, Mode, Upsert};
use rand::prelude::*;
use serde_json::{Value, json};

use super::node::{Event, Record, UNCHANGED};
use super::simulation::{Model, Source, Tiebreak, key_text, simulate};
use super::{layout_of, list_of};

const VERSIONS: [&str; 2] = ["version", "other_version"];
const VERSION: usize = 2;
const DELETED: usize = 4;

fn columns() -> Vec<Column> {
    let mut columns = vec![
        Column::new("region", DataType::String),
        Column::new("id", DataType::Int),
        Column::new(VERSIONS[0], DataType::Long),
        Column::new(VERSIONS[1], DataType::Long),
        Column::new("deleted", DataType::Boolean),
        Column::new("body", DataType::String),
        list_of("tags", DataType::Long),
    ];
    columns[5].indexing.raw = Some(Codec::Lz4);
    columns[6].indexing.inverted = true;
    columns
}

#[derive(Clone)]
struct Winner {
    fields: Value,
    tiebreak: Tiebreak,
    live: bool,
}

#[derive(Clone, Default)]
struct Upserts {
    versions: &'static [&'static str],
    deleted_keys_ttl: Option<i64>,
    winners: BTreeMap<String, Winner>,
    truncated_at: Option<Tiebreak>,
    rejects: usize,
}

impl Upserts {
    fn record(&mut self, partition: u32, Record { time_us, fields, erases }: &Record) {
        let (mut fields, tiebreak) = (fields.clone(), (*time_us, partition));
        let given: Vec<_> = self.versions.iter().filter(|&&name| !fields[name].is_null()).collect();
        if fields["id"].is_null() || (!erases && given.len() != self.versions.len().min(1)) {
            self.rejects += 1;
            return;
        }
        let held = self.winners.get(&key_text(&fields));
        let version = |fields: &Value| given.first().and_then(|&&name| fields[name].as_i64());
        let is_late = held.is_some_and(|held| (version(&fields), tiebreak) < (version(&held.fields), held.tiebreak));
        if is_late || Some(tiebreak) < self.truncated_at || (*erases && held.is_none() && !self.versions.is_empty()) {
            return;
        }
        let stored = |name: &str| held.map_or(Value::Null, |held| held.fields[name].clone());
        for &name in self.versions.iter().filter(|name| !given.contains(name)) {
            fields[name] = stored(name);
        }
        if fields["body"] == UNCHANGED || (*erases && held.is_some_and(|held| !held.live)) {
            fields["body"] = stored("body");
            self.rejects += usize::from(!erases && fields["body"].is_null());
        }
        let live = !erases && fields["deleted"] != true;
        self.winners.insert(key_text(&fields), Winner { fields, tiebreak, live });
    }

    /// The old key is deleted, and its values wait under the new one for the put that follows.
    fn move_key(&mut self, partition: u32, delete: &Record, new_key: &Value) {
        let live = |fields| self.winners.get(&key_text(fields)).filter(|held| held.live);
        let Some(moved) = live(&delete.fields).filter(|_| live(new_key).is_none()) else {
            return self.record(partition, delete);
        };
        let waiting = Winner { fields: moved.fields.clone(), tiebreak: (delete.time_us, partition), live: false };
        for key in [key_text(&delete.fields), key_text(new_key)] {
            let is_late = self.winners.get(&key).is_some_and(|held| waiting.tiebreak < held.tiebreak);
            if !is_late && Some(waiting.tiebreak) >= self.truncated_at {
                self.winners.insert(key, waiting.clone());
            }
        }
    }
}

impl Model for Upserts {
    fn apply(&mut self, partition: u32, event: &Event) {
        match event {
            Event::Records(records) => records.iter().for_each(|record| self.record(partition, record)),
            Event::MoveKey { delete, new_key } => self.move_key(partition, delete, new_key),
            &Event::Truncate { time_us } => {
                self.truncated_at = self.truncated_at.max(Some((time_us, partition)));
                self.winners.retain(|_, winner| winner.tiebreak > (time_us, partition));
            }
        }
    }

    fn cut(&mut self) {
        let Some(ttl) = self.deleted_keys_ttl else { return };
        let version = |winner: &Winner| winner.fields[VERSIONS[0]].as_i64().unwrap();
        let newest = self.winners.values().map(version).max().unwrap_or_default();
        self.winners.retain(|_, winner| winner.live || version(winner) >= newest - ttl);
    }

    fn live_rows(&self) -> Vec<Value> {
        self.winners.values().filter(|winner| winner.live).map(|winner| winner.fields.clone()).collect()
    }

    fn reject_count(&self) -> usize {
        self.rejects
    }
}

/// Versions rise with time but overlap widely, so that ties and late rows are common. A few records are invalid.
fn fill(rng: &mut StdRng, record: &mut Record, version: &str) {
    let fields = &mut record.fields;
    fields[version] = json!(record.time_us / 3 + rng.random_range(-3..3));
    fields["body"] = json!(rng.random_ratio(9, 10).then(|| format!("body {}", rng.random::<u32>())));
    fields["tags"] = json!(rng.random_ratio(2, 3).then(|| [rng.random_range(0..3), rng.random_range(0..3)]));
    match rng.random_range(0..50) {
        0 => fields["id"] = Value::Null,
        1 => fields[version] = Value::Null,
        _ => {}
    }
}

fn check_upserts(versions: &'static [&'static str], deleted_keys_ttl: Option<i64>, drop_out_of_order: bool) {
    let upsert = Upsert {
        comparison_columns: (VERSION..VERSION + versions.len()).collect(),
        delete_column: Some(DELETED),
        deleted_keys_ttl: deleted_keys_ttl.map(|ttl| ttl as f64),
        drop_out_of_order,
        ..Upsert::default()
    };
    let model = Upserts { versions, deleted_keys_ttl, ..Upserts::default() };
    simulate(layout_of(columns(), &[0, 1], Mode::Upsert(upsert)), model, |source, partition| {
        source.records(partition, |rng, record| {
            record.erases = rng.random_ratio(1, 15);
            if !record.erases {
                let version = versions.choose(rng).unwrap_or(&VERSIONS[0]);
                fill(rng, record, version);
                record.fields["deleted"] = json!([Some(true), Some(false), None, None, None].choose(rng));
            }
        })
    });
}

#[test]
fn the_highest_version_wins() {
    check_upserts(&VERSIONS[..1], None, false);
}

#[test]
fn dropping_late_rows_gives_the_same_winners() {
    check_upserts(&VERSIONS[..1], None, true);
}

#[test]
fn stream_order_decides_without_a_comparison_column() {
    check_upserts(&[], None, false);
}

#[test]
fn each_of_several_comparison_columns_is_compared_alone() {
    check_upserts(&VERSIONS, None, false);
}

#[test]
fn deletes_block_older_rows_until_their_time_limit() {
    check_upserts(&VERSIONS[..1], Some(1), false);
}

#[test]
fn truncates_key_moves_and_placeholders_follow_stream_order() {
    let change = |source: &mut Source, partition| match source.rng.random_range(0..20) {
        0 => Event::Truncate { time_us: source.tick(partition) },
        1..6 => {
            let delete = Record { time_us: source.tick(partition), fields: source.key(), erases: true };
            Event::MoveKey { delete, new_key: source.key() }
        }
        _ => source.records(partition, |rng, record| match rng.random_range(0..10) {
            0 => record.erases = true,
            1..4 => record.fields["body"] = json!(UNCHANGED),
            _ => fill(rng, record, VERSIONS[0]),
        }),
    };
    simulate(layout_of(columns(), &[0, 1], Mode::Upsert(Upsert::default())), Upserts::default(), change);
}

#[test]
fn a_replayed_key_change_takes_nothing_from_the_old_keys_next_row() {
    let node = super::node::Node::new(layout_of(columns(), &[0, 1], Mode::Upsert(Upsert::default())));
    let row = |id: i32, body: &str| json!({"region": "a", "id": id, "body": body});
    let record = |time_us, fields, erases| Record { time_us, fields, erases };
    node.apply(0, 0, &Event::Records(vec![record(0, row(1, "first"), false)]));
    for time_us in [1, 2] {
        let delete = record(time_us, json!({"region": "a", "id": 1}), true);
        node.apply(0, 0, &Event::MoveKey { delete, new_key: row(2, "") });
        let puts = [row(2, UNCHANGED), row(1, "second")].map(|fields| record(time_us, fields, false));
        node.apply(0, 0, &Event::Records(puts.into()));
        assert_eq!([1, 2].map(|id| node.look_up(&row(id, ""))), [[row(1, "second")], [row(2, "first")]]);
    }
}

#[derive(Clone)]
struct FirstRows {
    mode: Mode,
    rows: Vec<Value>,
    rejects: usize,
}

impl Model for FirstRows {
    fn apply(&mut self, _: u32, event: &Event) {
        let Event::Records(records) = event else { unreachable!("these tables get only records") };
        for Record { fields, .. } in records {
            let version = |fields: &Value| fields[VERSIONS[0]].as_f64();
            let earlier = self.rows.iter().rfind(|row| key_text(row) == key_text(fields));
            let is_new = match self.mode {
                Mode::Dedup { ttl } if fields["id"].is_null() || (ttl.is_some() && version(fields).is_none()) => {
                    self.rejects += 1;
                    false
                }
                Mode::Dedup { ttl: Some((_, ttl)) } => {
                    earlier.is_none_or(|earlier| version(fields) > version(earlier).map(|time| time + ttl))
                }
                Mode::Dedup { ttl: None } => earlier.is_none(),
                _ => true,
            };
            self.rows.extend(is_new.then(|| fields.clone()));
        }
    }

    fn live_rows(&self) -> Vec<Value> {
        self.rows.clone()
    }

    fn reject_count(&self) -> usize {
        self.rejects
    }
}

fn check_first_rows(mode: Mode) {
    let model = FirstRows { mode: mode.clone(), rows: Vec::new(), rejects: 0 };
    simulate(layout_of(columns(), &[0, 1], mode), model, |source, partition| {
        source.records(partition, |rng, record| fill(rng, record, VERSIONS[0]))
    });
}

#[test]
fn append_only_keeps_every_row() {
    check_first_rows(Mode::Append);
}

#[test]
fn dedup_keeps_the_first_row_of_a_key() {
    check_first_rows(Mode::Dedup { ttl: None });
}

#[test]
fn dedup_takes_a_key_again_after_its_time_limit() {
    check_first_rows(Mode::Dedup { ttl: Some((VERSION, 3.0)) });
}
