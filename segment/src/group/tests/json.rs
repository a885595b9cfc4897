//! The JSON index against Pinot's definition: a document is flattened to records, and matches if one of them does.

use std::sync::Arc;

use gamay_spec::{Column, DataType, Indexing, Mode};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::layout_of;
use super::node::{Node, to_array};
use crate::{Filter, JsonCondition, JsonFilter, JsonStep, JsonTest, PAGE_ROWS, RowSet, Segment};

/// Paths, with their positions, and the texts there.
type FlatRecord = Vec<(Vec<JsonStep>, String)>;

/// An array gives the records of all its elements; an object, the cross product of its fields' records.
fn flatten(value: &Value, path: &[JsonStep]) -> Vec<FlatRecord> {
    let below = |step, child| flatten(child, &[path, &[step]].concat());
    let records = match value {
        Value::Null => Vec::new(),
        Value::Array(elements) => {
            (0..).zip(elements).flat_map(|(at, e)| below(JsonStep::Element(Some(at)), e)).collect()
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| below(JsonStep::Key(key.clone()), field));
            fields.multi_cartesian_product().map(|parts| parts.concat()).collect()
        }
        Value::String(text) => vec![vec![(path.to_vec(), text.clone())]],
        scalar => vec![vec![(path.to_vec(), scalar.to_string())]],
    };
    if records.is_empty() { vec![FlatRecord::new()] } else { records }
}

#[derive(Debug)]
enum Condition {
    Equals(Vec<JsonStep>, String),
    Differs(Vec<JsonStep>, String),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
}

impl Condition {
    /// Takes its paths from a document's own leaves, so that it often matches, or nearly.
    fn random(rng: &mut StdRng, leaves: &FlatRecord, depth: u32) -> Self {
        let kind = if depth == 0 { 9 } else { rng.random_range(0..9) };
        let mut parts = |count| (0..count).map(|_| Self::random(rng, leaves, depth - 1)).collect_vec();
        match kind {
            0..4 => Self::All(parts(2 + kind / 3)),
            4..6 => Self::Any(parts(2)),
            6 => Self::Not(Box::new(parts(1).remove(0))),
            _ => {
                let (mut path, text) = leaves.choose(rng).unwrap().clone();
                for step in &mut path {
                    if let JsonStep::Element(position) = step {
                        position.take_if(|_| rng.random_ratio(3, 4));
                    }
                }
                if rng.random_ratio(1, 4) { Self::Differs(path, text) } else { Self::Equals(path, text) }
            }
        }
    }

    fn matches(&self, document: &[FlatRecord]) -> bool {
        document.iter().any(|record| self.holds(record, document))
    }

    fn holds(&self, record: &FlatRecord, document: &[FlatRecord]) -> bool {
        let fits = |(wanted, step): (&JsonStep, &JsonStep)| {
            wanted == step || matches!((wanted, step), (JsonStep::Element(None), JsonStep::Element(_)))
        };
        let text_at = |wanted: &[JsonStep]| {
            let leaf = record.iter().find(|(path, _)| path.len() == wanted.len() && wanted.iter().zip(path).all(fits));
            leaf.map(|(_, text)| text)
        };
        match self {
            Self::Equals(path, text) => text_at(path) == Some(text),
            Self::Differs(path, text) => text_at(path).is_some_and(|found| found != text),
            Self::All(parts) => parts.iter().all(|part| part.holds(record, document)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(record, document)),
            Self::Not(inner) => !inner.matches(document),
        }
    }

    fn compile(&self) -> JsonCondition {
        match self {
            Self::Equals(path, text) => JsonCondition::Value(path.clone(), JsonTest::OneOf(vec![text.clone()])),
            Self::Differs(path, text) => {
                let text = text.clone();
                JsonCondition::Value(path.clone(), JsonTest::Where(Arc::new(move |found| found != text)))
            }
            Self::All(parts) => JsonCondition::All(parts.iter().map(Self::compile).collect()),
            Self::Any(parts) => JsonCondition::Any(parts.iter().map(Self::compile).collect()),
            Self::Not(inner) => JsonCondition::Not(JsonFilter::new(inner.compile()).unwrap()),
        }
    }

    fn rows(&self, segment: &Segment, column: usize) -> Vec<u32> {
        let mut rows = RowSet::full(segment.rows());
        Filter::Json { column, filter: JsonFilter::new(self.compile()).unwrap() }.narrow(segment, &mut rows).unwrap();
        rows.iter().collect()
    }
}

fn random_document(rng: &mut StdRng, depth: u32) -> Value {
    match if depth == 0 { 9 } else { rng.random_range(0..8) } {
        0..3 => (0..rng.random_range(0..4)).map(|_| random_document(rng, depth - 1)).collect(),
        3..7 => {
            let keys = ["a", "b", "a.\"é"].into_iter().filter(|_| rng.random_ratio(2, 3)).collect_vec();
            keys.into_iter().map(|key| (key, random_document(rng, depth - 1))).collect()
        }
        _ => [json!(1), json!("1"), json!(-2.5), json!(true), json!("x\n"), json!(""), json!(null)]
            .choose(rng)
            .unwrap()
            .clone(),
    }
}

/// The documents in a consuming and in a sealed segment, with an index in column 0 and none in column 1.
fn segments_of(documents: &[&Value]) -> [Arc<Segment>; 2] {
    let plain = Column::new("plain", DataType::Json);
    let indexed =
        Column { indexing: Indexing { json: true, ..Indexing::default() }, name: "indexed".into(), ..plain.clone() };
    let array = to_array(&plain, documents);
    let mut node = Node::new(layout_of(vec![indexed, plain], &[], Mode::Append));
    node.append(0, &[array.clone(), array]);
    let consuming = node.snapshot().segments.remove(0).segment;
    node.seal();
    [consuming, node.snapshot().segments.remove(0).segment]
}

#[test]
fn index_and_scan_match_what_flattened_records_do() {
    let rng = &mut StdRng::seed_from_u64(1);
    let documents = (0..150).map(|_| random_document(rng, 4)).collect_vec();
    let flattened = documents.iter().map(|document| flatten(document, &[])).collect_vec();
    let picks = (0..PAGE_ROWS + 500).map(|_| rng.random_range(0..documents.len())).collect_vec();
    let segments = segments_of(&picks.iter().map(|&at| &documents[at]).collect_vec());
    let leaves = flattened.iter().map(|records| records.concat()).filter(|leaves| !leaves.is_empty()).collect_vec();
    for round in 0..200 {
        let leaves = leaves.choose(rng).unwrap();
        let condition = Condition::random(rng, leaves, 3);
        let matches = flattened.iter().map(|document| condition.matches(document)).collect_vec();
        let expected = picks.iter().positions(|&at| matches[at]).map(|row| row as u32).collect_vec();
        // A scan indexes the documents anew each time, so it gets fewer rounds.
        for (segment, column) in segments.iter().cartesian_product(0..1 + usize::from(round % 50 == 0)) {
            assert!(condition.rows(segment, column) == expected, "{}, column {column}: {condition:?}", segment.name());
        }
    }
}

#[test]
fn sibling_arrays_cost_their_leaves_and_not_their_product() {
    let names = ["a", "b", "c", "d", "e"];
    let items: Value = (0..40).map(|at| json!({"x": at, "y": at + 1})).collect();
    let document: Value = names.into_iter().map(|name| (name, items.clone())).collect();
    let equals = |array: &str, field: &str, value: u32| {
        let path = vec![JsonStep::Key(array.into()), JsonStep::Element(None), JsonStep::Key(field.into())];
        Condition::Equals(path, value.to_string())
    };
    let in_each =
        |y| Condition::All(names.iter().flat_map(|name| [equals(name, "x", 7), equals(name, "y", y)]).collect());
    for segment in segments_of(&[&document]) {
        assert!(segment.bytes() < 256 << 10, "{} bytes", segment.bytes());
        assert_eq!(in_each(8).rows(&segment, 0), [0]);
        assert_eq!(in_each(9).rows(&segment, 0), [0; 0], "these are in different elements");
    }
}
