//! Sorting at seal and compaction changes where rows are, and nothing else.

use std::collections::BTreeMap;

use gamay_spec::{Codec, Column, DataType, Indexing, Mode, Upsert};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::node::{Event, Node, Record};
use super::{layout_of, list_of};
use crate::{Cut, Part, Rewrite};

fn node_sorted_by(sorted: &str) -> Node {
    let scalars = [("id", DataType::String), ("version", DataType::Int), ("city", DataType::String)];
    let mut columns = scalars.map(|(name, data_type)| Column::new(name, data_type)).to_vec();
    let compressed = Indexing { raw: Some(Codec::Lz4), ..Indexing::default() };
    columns.extend([
        Column::new("size", DataType::Long),
        Column::new("gone", DataType::Boolean),
        Column { indexing: compressed, ..Column::new("note", DataType::String) },
        list_of("tags", DataType::Int),
    ]);
    columns.iter_mut().for_each(|column| column.indexing.sorted = column.name == sorted);
    let upsert = Upsert { comparison_columns: vec![1], delete_column: Some(4), ..Upsert::default() };
    Node::new(layout_of(columns, &[0], Mode::Upsert(upsert)))
}

fn send(node: &Node, partition: u32, rows: impl IntoIterator<Item = Value>) {
    let records = rows.into_iter().map(|fields| Record { time_us: 0, fields, erases: false });
    node.apply(partition, 0, &Event::Records(records.collect()));
}

/// A cut that also rewrites all that was committed before into one file.
fn compacting_cut(node: &Node) -> Cut {
    let (mut cut, sealed) = (node.group.cut().unwrap(), &node.committed.segments[Part::Rows as usize]);
    let current = &cut.checkpoint.segments[Part::Rows as usize];
    let inputs = current.iter().filter(|view| sealed.iter().any(|old| old.segment.id() == view.segment.id()));
    let rewrite = Rewrite::of_winners(node.group.layout(), &inputs.collect_vec());
    cut.seals.push((Part::Rows, rewrite));
    cut
}

#[test]
fn sorting_does_not_flip_a_tie() {
    let row = |id, city| json!({"id": id, "version": 5, "city": city});
    let mut node = node_sorted_by("city");
    let check = |node: &Node| assert_eq!(node.look_up(&json!({"id": "k1"})), [row("k1", "Bern")]);
    send(&node, 0, [row("k1", "Rome"), row("k2", "Oslo"), row("k1", "Bern")]);
    check(&node);
    node.seal();
    assert_eq!(node.read(&node.snapshot()), [row("k1", "Bern"), row("k2", "Oslo")]);
    node.restart(node.group.layout().clone());
    check(&node);
    node.commit(compacting_cut(&node));
    check(&node);
    node.restart(node.group.layout().clone());
    check(&node);
}

#[test]
fn files_are_sorted_and_keep_their_winners() {
    for (seed, sorted) in (0..).zip(["city", "size", "id", "note"]) {
        let (mut node, rng, mut newest) = (node_sorted_by(sorted), &mut StdRng::seed_from_u64(seed), BTreeMap::new());
        let mut send_some = |node: &Node, version: i32| {
            let ids = rand::seq::index::sample(rng, 3000, 1200);
            let rows = ids.into_iter().map(|id| {
                let city = ["Rome", "Bern", "Łódź", "東京", ""].get(rng.random_range(0..6));
                let size = rng.random_ratio(9, 10).then(|| rng.random_range(-50..50));
                let (note, gone) = ("é".repeat(rng.random_range(0..90)), rng.random_ratio(1, 10));
                let mut row = json!({
                    "id": format!("k{id}"), "version": version, "city": city, "size": size, "gone": gone, "note": note,
                    "tags": [id, 7],
                });
                row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
                newest.insert(format!("k{id}"), row.clone());
                row
            });
            send(node, version as u32 % 2, rows);
            newest.values().filter(|row| row["gone"] == false).cloned().collect_vec()
        };
        for round in 0..3 {
            send_some(&node, round * 3);
            send_some(&node, round * 3 + 1);
            let cut = compacting_cut(&node);
            // These replace rows that are being sorted.
            let expected = send_some(&node, round * 3 + 2);
            node.commit(cut);
            let mut live = node.read(&node.snapshot());
            live.sort_by_key(|row| row["id"].as_str().map(str::to_owned));
            assert!(live == expected, "sorted by {sorted}, round {round}");
            assert!(expected.iter().step_by(40).all(|row| node.look_up(row) == [row.clone()]), "sorted by {sorted}");
            let at = node.group.layout().table.sorted_column().unwrap();
            for view in node.snapshot().segments.iter().filter(|view| view.segment.is_sealed()) {
                let column = view.segment.column(at).unwrap();
                assert!((0..view.segment.rows() as u32).map(|row| column.cell(row)).is_sorted(), "sorted by {sorted}");
            }
        }
    }
}
