//! Partial upsert under shuffled arrival, against a model that sorts each key's updates and folds them in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use gamay_spec::{Column, DataType, Mode, Strategy, Upsert};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::node::{Event, Record, to_array};
use super::simulation::{Model, Tiebreak, key_text, simulate};
use super::{list_of, table_of};
use crate::{Expression, Layout, MergeFunctions, Result};

const DEFAULT: i64 = 77;

fn columns() -> Vec<(Column, Strategy)> {
    let (long, text) = (|name| Column::new(name, DataType::Long), |name| Column::new(name, DataType::String));
    let with_default = |name| Column { default: Some(to_array(&long(name), &[&json!(DEFAULT)])), ..long(name) };
    vec![
        (text("region"), Strategy::Overwrite),
        (Column::new("id", DataType::Int), Strategy::Overwrite),
        (long("version"), Strategy::Overwrite),
        (Column::new("deleted", DataType::Boolean), Strategy::Overwrite),
        (long("custom"), Strategy::Custom("rolling hash".to_owned())),
        (long("sum"), Strategy::Increment),
        (long("derived"), Strategy::Overwrite),
        (Column::new("overflowing", DataType::Int), Strategy::Increment),
        (Column { not_null: true, ..text("required") }, Strategy::Overwrite),
        (text("overwrite"), Strategy::Overwrite),
        (text("force"), Strategy::ForceOverwrite),
        (text("ignore"), Strategy::Ignore),
        (long("max"), Strategy::Max),
        (text("min"), Strategy::Min),
        (list_of("append", DataType::Long), Strategy::Append),
        (list_of("union", DataType::String), Strategy::Union),
        (Column::new("patch", DataType::Json), Strategy::MergePatch),
        (with_default("overwrite_default"), Strategy::Overwrite),
        (with_default("force_default"), Strategy::ForceOverwrite),
        (with_default("ignore_default"), Strategy::Ignore),
        (with_default("sum_default"), Strategy::Increment),
        (with_default("max_default"), Strategy::Max),
    ]
}

/// Stands for SQL, in a custom merge and in a post-merge transform. Its inputs do not commute.
fn rolling_hash(a: Option<i64>, b: Option<i64>) -> i64 {
    (a.unwrap_or(1) * 31 + b.unwrap_or(2)) % 1009
}

struct RollingHash([usize; 2]);

impl Expression for RollingHash {
    fn inputs(&self) -> &[usize] {
        &self.0
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, _: usize) -> Result<ArrayRef> {
        let pairs = inputs[0].as_primitive::<Int64Type>().iter().zip(inputs[1].as_primitive::<Int64Type>());
        Ok(Arc::new(Int64Array::from_iter_values(pairs.map(|(a, b)| rolling_hash(a, b)))))
    }
}

/// RFC 7386.
fn merge_patch(target: &Value, patch: &Value) -> Value {
    let Some(changes) = patch.as_object() else { return patch.clone() };
    let mut merged = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        match change {
            Value::Null => merged.remove(key),
            _ => merged.insert(key.clone(), merge_patch(&target[key], change)),
        };
    }
    merged.into()
}

fn merged(strategy: &Strategy, old: Value, new: Option<&Value>) -> Value {
    let rank = |value: &Value| (value.as_i64(), value.as_str().map(str::to_owned));
    let elements = |new: &Value| [&old, new].map(|list| list.as_array().unwrap().clone()).concat().into_iter();
    match (strategy, new) {
        (Strategy::Custom(_), _) => json!(rolling_hash(old.as_i64(), new.and_then(Value::as_i64))),
        (Strategy::ForceOverwrite, Some(new)) => new.clone(),
        (_, None | Some(Value::Null)) => old,
        (_, Some(new)) if old.is_null() => new.clone(),
        (Strategy::Overwrite, Some(new)) => new.clone(),
        (Strategy::Ignore, _) => old,
        (Strategy::Increment, Some(new)) => json!(old.as_i64().unwrap() + new.as_i64().unwrap()),
        (Strategy::Max, Some(new)) => std::cmp::max_by_key(old, new.clone(), rank),
        (Strategy::Min, Some(new)) => std::cmp::min_by_key(old, new.clone(), rank),
        (Strategy::Append, Some(new)) => elements(new).collect(),
        (Strategy::Union, Some(new)) => elements(new).sorted_by_key(rank).dedup().collect(),
        (Strategy::MergePatch, Some(new)) => merge_patch(&old, new),
    }
}

type Stamp = (Option<i64>, Tiebreak);

#[derive(Clone, Default)]
struct History {
    last_delete: Option<Stamp>,
    /// Since that delete, as they arrived.
    updates: Vec<(Stamp, Value)>,
}

#[derive(Clone, Default)]
struct Histories {
    upsert: Upsert,
    keys: BTreeMap<String, History>,
    rejects: usize,
}

impl Histories {
    fn record(&mut self, partition: u32, Record { time_us, fields, erases }: &Record) {
        let history = self.keys.entry(key_text(fields)).or_default();
        let latest = history.updates.iter().map(|&(stamp, _)| stamp).max().or(history.last_delete);
        let version = match latest {
            _ if self.upsert.comparison_columns.is_empty() => None,
            None if *erases => return,
            Some((version, _)) if *erases => version,
            _ => fields["version"].as_i64(),
        };
        let stamp = (version, (*time_us, partition));
        let (is_late, deletes) = (Some(stamp) < latest, *erases || fields["deleted"] == true);
        if Some(stamp) < history.last_delete || (is_late && (deletes || self.upsert.drop_out_of_order)) {
            return;
        }
        let all = || history.updates.iter().map(|(_, fields)| fields).chain([fields]);
        let overflows = all().filter_map(|fields| fields["overflowing"].as_i64()).sum::<i64>() > i32::MAX.into();
        let lacks_required = all().all(|fields| fields["required"].is_null());
        if deletes {
            *history = History { last_delete: Some(stamp), updates: Vec::new() };
        } else if overflows || lacks_required {
            self.rejects += 1;
        } else {
            history.updates.push((stamp, fields.clone()));
        }
    }
}

impl Model for Histories {
    fn apply(&mut self, partition: u32, event: &Event) {
        let Event::Records(records) = event else { unreachable!("this table gets only records") };
        records.iter().for_each(|record| self.record(partition, record));
    }

    fn live_rows(&self) -> Vec<Value> {
        let columns = columns();
        let row = |History { updates, .. }: &History| {
            let (arrived, in_order) = (updates.iter().collect_vec(), updates.iter().sorted_by_key(|update| update.0));
            let mut row = json!({});
            for (column, strategy) in &columns {
                let by_arrival = matches!(strategy, Strategy::Append | Strategy::MergePatch | Strategy::Custom(_));
                let ((_, first), rest) = if by_arrival { &arrived } else { in_order.as_slice() }.split_first()?;
                let fold = |old, update: &&(_, Value)| merged(strategy, old, update.1.get(&column.name));
                let value = rest.iter().fold(first[&column.name].clone(), fold);
                row[&column.name] = if value.is_null() && column.default.is_some() { json!(DEFAULT) } else { value };
            }
            row["derived"] = json!(rolling_hash(row["sum"].as_i64(), row["custom"].as_i64()));
            Some(row)
        };
        self.keys.values().filter_map(row).collect()
    }

    fn reject_count(&self) -> usize {
        self.rejects
    }
}

fn random_value(rng: &mut StdRng, column: &Column) -> Value {
    if column.multi_value {
        let element = Column::new("element", column.data_type);
        return (0..rng.random_range(1..4)).map(|_| random_value(rng, &element)).collect();
    }
    let mut leaf = || json!(rng.random_ratio(3, 4).then(|| rng.random_range(0..9)));
    match column.data_type {
        DataType::Json => [json!({"a": leaf()}), json!({"b": {"c": leaf()}}), json!({"a": {"d": leaf()}, "b": leaf()})]
            .choose(rng)
            .unwrap()
            .clone(),
        DataType::Int => json!(rng.random_range(0..i32::MAX / 2)),
        DataType::Long => json!(rng.random_range(-20..100)),
        _ => json!(rng.random_range('a'..='z')),
    }
}

/// With `hot`, some batches are long, have one key, and are mostly bad.
fn check(comparison_columns: &[usize], drop_out_of_order: bool, hot: bool) {
    let (columns, strategies): (Vec<_>, Vec<_>) = columns().into_iter().unzip();
    let upsert = Upsert {
        comparison_columns: comparison_columns.to_vec(),
        delete_column: Some(3),
        partial: Some(strategies),
        drop_out_of_order,
        ..Upsert::default()
    };
    let functions = MergeFunctions {
        custom: vec![(4, Arc::new(RollingHash([4, columns.len() + 4])))],
        post_merge: vec![(6, Arc::new(RollingHash([5, 4])))],
    };
    let layout = Layout::new(table_of(columns.clone(), &[0, 1], Mode::Upsert(upsert.clone())), Vec::new(), functions);
    let fill = |rng: &mut StdRng, record: &mut Record| {
        record.erases = rng.random_ratio(1, 25);
        if record.erases {
            return;
        }
        record.fields["version"] = json!(record.time_us / 3 + rng.random_range(-4..4));
        record.fields["deleted"] = json!(rng.random_ratio(1, 12));
        for column in &columns[4..] {
            match rng.random_range(0..6) {
                0 => record.fields[&column.name] = Value::Null,
                1..3 => record.fields[&column.name] = random_value(rng, column),
                _ => {}
            }
        }
    };
    let model = Histories { upsert, ..Histories::default() };
    simulate(Arc::new(layout), model, |source, partition| {
        if !hot || source.rng.random_ratio(9, 10) {
            return source.records(partition, fill);
        }
        let key = source.key();
        let record = |_| {
            let mut record = Record { time_us: source.tick(partition), fields: key.clone(), erases: false };
            fill(&mut source.rng, &mut record);
            record.fields["overflowing"] =
                json!([1, i32::MAX, i32::MAX].choose(&mut source.rng).filter(|_| !record.erases));
            record
        };
        Event::Records((0..60).map(record).collect())
    });
}

#[test]
fn shuffled_updates_give_the_row_of_in_order_delivery() {
    check(&[2], false, false);
}

#[test]
fn without_a_comparison_column_updates_merge_in_stream_order() {
    check(&[], false, false);
}

#[test]
fn late_updates_can_be_dropped_instead() {
    check(&[2], true, false);
}

#[test]
fn a_good_update_outlasts_any_number_of_bad_ones_in_its_batch() {
    check(&[2], false, true);
}
