//! The text index against a plain evaluator, which tries every way to place a phrase.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use gamay_spec::{Column, DataType, Mode, TextOptions};
use itertools::Itertools;
use rand::prelude::*;

use super::layout_of;
use super::node::Node;
use crate::{PAGE_ROWS, RowSet, Search, TextQuery};

const WORDS: [&str; 7] = ["ab", "abc", "ba", "émile", "漢", "b4", "the"];
const STOP_WORD: &str = "the";

enum Query {
    Phrase(Vec<&'static str>, usize),
    Prefix(&'static str),
    Join(Box<Query>, &'static str, Box<Query>),
}

impl Query {
    fn random(rng: &mut StdRng, depth: u32) -> Self {
        match rng.random_range(0..if depth > 0 { 6 } else { 4 }) {
            0 => Self::Prefix(["a", "é", "b", "t"].choose(rng).unwrap()),
            1..4 => {
                let first = *WORDS[..WORDS.len() - 1].choose(rng).unwrap();
                let others = (0..rng.random_range(0..3)).map(|_| *WORDS.choose(rng).unwrap()).collect_vec();
                Self::Phrase([vec![first], others].concat(), rng.random_range(0..4))
            }
            _ => {
                let [left, right] = [(); 2].map(|()| Box::new(Self::random(rng, depth - 1)));
                Self::Join(left, ["AND", "OR", "AND NOT"].choose(rng).unwrap(), right)
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Phrase(words, slop) => format!("\"{}\"~{slop}", words.join(" ")),
            Self::Prefix(prefix) => format!("{prefix}*"),
            Self::Join(left, operator, right) => format!("({} {operator} {})", left.text(), right.text()),
        }
    }

    fn holds(&self, row: &[&str]) -> bool {
        match self {
            Self::Phrase(words, slop) => {
                let wanted = words.iter().enumerate().filter(|(_, word)| **word != STOP_WORD);
                let places = wanted
                    .map(|(due, word)| row.iter().positions(|found| found == word).map(|at| (at, due)).collect_vec());
                places.multi_cartesian_product().any(|picks| {
                    let shifts = || picks.iter().map(|&(at, due)| at as i64 - due as i64);
                    picks.iter().map(|(at, _)| at).all_unique()
                        && shifts().max().unwrap() - shifts().min().unwrap() <= *slop as i64
                })
            }
            Self::Prefix(prefix) => row.iter().any(|word| word.starts_with(prefix) && *word != STOP_WORD),
            Self::Join(left, "AND", right) => left.holds(row) && right.holds(row),
            Self::Join(left, "OR", right) => left.holds(row) || right.holds(row),
            Self::Join(left, _, right) => left.holds(row) && !right.holds(row),
        }
    }
}

#[test]
fn the_index_finds_what_a_plain_evaluator_does() {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut random_row = || (0..rng.random_range(0..8)).map(|_| *WORDS.choose(rng).unwrap()).collect_vec();
    let rows = (0..PAGE_ROWS + 200).map(|_| random_row()).collect_vec();
    let texts = rows.iter().map(|words| (!words.is_empty()).then(|| words.join(", ").to_uppercase()));
    let texts: ArrayRef = Arc::new(texts.collect::<StringArray>());
    let mut column = Column::new("text", DataType::String);
    column.indexing.text = Some(TextOptions::default());
    let mut node = Node::new(layout_of(vec![column], &[], Mode::Append));
    let mut segments = Vec::new();
    // The first is a prefix of a segment that has since grown.
    for part in [texts.slice(0, 100), texts.slice(100, rows.len() - 100)] {
        node.append(0, &[part]);
        segments.push(node.snapshot().segments.remove(0).segment);
    }
    node.seal();
    segments.push(node.snapshot().segments.remove(0).segment);

    for _ in 0..40 {
        let query = Query::random(rng, 2);
        let search = TextQuery::parse(&query.text(), TextOptions::default()).unwrap();
        let expected = rows.iter().positions(|row| query.holds(row)).map(|row| row as u32).collect_vec();
        for segment in &segments {
            let found = search.look_up(&segment.column(0).unwrap(), &RowSet::full(segment.rows())).unwrap();
            assert!(found.matching == RowSet::of(segment.rows(), expected.iter().copied()), "{}", query.text());
        }
    }
}
