//! Sealed files under damage, schema changes and compaction, and the size of the key map.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use gamay_spec::{Codec, Column, DataType, Mode, Upsert};
use itertools::Itertools;
use serde_json::json;

use super::node::{Node, to_array};
use super::{layout_of, list_of};
use crate::{Part, Result, Segment, SegmentError, SegmentView, plan_compaction};

fn keyed_node(key_type: DataType) -> Node {
    Node::new(layout_of(vec![Column::new("id", key_type)], &[0], Mode::Upsert(Upsert::default())))
}

fn longs(values: impl IntoIterator<Item = i64>) -> [ArrayRef; 1] {
    [Arc::new(Int64Array::from_iter_values(values))]
}

#[test]
fn a_damaged_file_gives_an_error_and_never_a_wrong_value() {
    let mut columns = vec![
        Column::new("number", DataType::Long),
        list_of("tags", DataType::String),
        Column::new("text", DataType::String),
        Column::new("document", DataType::Json),
    ];
    (columns[0].indexing.range, columns[1].indexing.inverted, columns[3].indexing.json) = (true, true, true);
    (columns[2].indexing.raw, columns[2].indexing.bloom) = (Some(Codec::Zstd), true);
    let rows = [json!([1, ["a", "b"], "one", {"a": [1]}]), json!([null, null, null, null]), json!([9, ["b"], "", {}])];
    let arrays = (0..).zip(&columns).map(|(at, c)| to_array(c, &rows.iter().map(|row| &row[at]).collect_vec()));
    let (arrays, layout) = (arrays.collect_vec(), layout_of(columns.clone(), &[], Mode::Append));
    let mut node = Node::new(layout.clone());
    node.append(0, &arrays);
    node.seal();
    let file = node.file(node.snapshot().segments[0].segment.name());
    let read = |file: Vec<u8>| -> Result<_> {
        Segment::open(layout.clone(), "damaged", bytes::Bytes::from(file))?.read(&[0, 1, 2, 3], &[0, 1, 2])
    };

    assert_eq!(read(file.to_vec()).unwrap(), arrays);
    for at in 0..file.len() {
        assert!(matches!(read(file[..at].to_vec()), Err(SegmentError::Damaged { .. })), "cut to {at} bytes");
        let mut flipped = file.to_vec();
        flipped[at] ^= 1 << (at % 8);
        match read(flipped) {
            Ok(values) => assert_eq!(values, arrays, "a flip in byte {at}"),
            Err(error) => assert!(error.to_string().contains("`damaged`"), "a flip in byte {at}: {error}"),
        }
    }
}

#[test]
fn a_damaged_record_of_live_rows_is_refused() {
    let mut node = keyed_node(DataType::Long);
    node.append(0, &longs(0..100));
    node.seal();
    node.append(0, &longs([3, 50]));
    let view = node.snapshot().segments.remove(0);
    let winners = view.encode_winners().unwrap().unwrap();
    let restore = |bytes: &[u8]| SegmentView::restore(view.segment.clone(), Some(bytes));
    assert_eq!(restore(&winners).unwrap().live.count(), 98);
    for at in 0..winners.len() {
        let mut flipped = winners.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(restore(&flipped).is_err() && restore(&winners[..at]).is_err(), "byte {at}");
    }
}

#[test]
fn a_column_added_later_reads_as_its_default_or_null() {
    let mut node = keyed_node(DataType::Long);
    node.append(0, &longs([1]));
    node.seal();
    let tier = Column::new("tier", DataType::String);
    let tier = Column { default: Some(to_array(&tier, &[&json!("basic")])), ..tier };
    let columns = vec![tier, Column::new("id", DataType::Long), list_of("tags", DataType::Int)];
    node.restart(layout_of(columns, &[1], Mode::Upsert(Upsert::default())));
    assert_eq!(node.look_up(&json!({"id": 1})), [json!({"id": 1, "tier": "basic"})]);
}

#[test]
fn compaction_keeps_files_few_and_mostly_live() {
    const KEYS: i64 = 6000;
    let mut node = keyed_node(DataType::Long);
    for round in 0..40 {
        // One key of each round is never sent again, so that no segment simply dies.
        node.append(0, &longs((0..1500).map(|at| (round * 1500 + at) * 7 % KEYS).chain([KEYS + round])));
        let mut cut = node.group.cut().unwrap();
        let compaction = plan_compaction(node.group.layout(), &node.committed.segments[0]);
        cut.seals.extend(compaction.map(|rewrite| (Part::Rows, rewrite)));
        node.commit(cut);
    }
    let views = node.snapshot().segments;
    let ids = node.read(&node.snapshot()).into_iter().map(|row| row["id"].as_i64().unwrap());
    assert!(ids.sorted().eq(0..KEYS + 40));
    assert!(views.len() <= 16, "{} segments", views.len());
    assert!(views.iter().map(|view| view.segment.rows()).sum::<usize>() <= 2 * KEYS as usize);
}

#[test]
fn the_key_map_takes_at_most_20_bytes_a_key_however_long_they_are() {
    let mut node = keyed_node(DataType::String);
    let assert_small = |node: &Node, keys: usize| {
        let usage = node.group.usage();
        assert_eq!(usage.keys, keys);
        assert!(usage.key_map_bytes <= 20 * keys, "{usage:?}");
    };
    for first in (0..100_000).step_by(10_000) {
        let keys = (first..first + 10_000).map(|key| format!("{key:064}"));
        node.append(0, &[Arc::new(StringArray::from_iter_values(keys))]);
        assert_small(&node, first + 10_000);
    }
    node.seal();
    node.restart(node.group.layout().clone());
    assert_small(&node, 100_000);
}

#[test]
fn a_huge_value_is_read_alone_under_every_codec() {
    let text = |row: usize| if row == 500 { "0123456789".repeat(1 << 20) } else { format!("row {row}") };
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..1000).map(text)));
    for codec in [Codec::None, Codec::Lz4, Codec::Zstd, Codec::Snappy] {
        let mut column = Column::new("text", DataType::String);
        column.indexing.raw = Some(codec);
        let mut node = Node::new(layout_of(vec![column], &[], Mode::Append));
        node.append(0, std::slice::from_ref(&texts));
        node.seal();
        let segment = node.snapshot().segments.remove(0).segment;
        assert_eq!(segment.bytes() < 1 << 20, codec != Codec::None, "{codec:?}");
        let (mut batches, mut sizes) = (crate::SegmentBatches::new(crate::RowSet::full(1000)), Vec::new());
        while let Some(rows) = batches.next(&segment, &[0]).unwrap() {
            let read = segment.read(&[0], &rows).unwrap().remove(0);
            assert!(read == texts.slice(rows[0] as usize, rows.len()), "{codec:?}");
            sizes.push((rows.len(), read.get_buffer_memory_size() < 64 << 10));
        }
        assert_eq!(sizes, [(500, true), (1, false), (499, true)], "{codec:?}");
    }
}
