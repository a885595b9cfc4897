//! A parsed text query, and the rows of an index that match it.

use std::ops::{Bound, RangeBounds};

use arrow::array::{Array, BooleanArray};
use arrow::buffer::BooleanBuffer;
use gamay_spec::{Indexing, TextOptions};

use super::parse::{TextQueryError, parse};
use super::{TextIndex, TextIndexBuilder};
use crate::cells::Cells;
use crate::column::Column;
use crate::error::Result;
use crate::filter::Access;
use crate::index::pattern::Automaton;
use crate::index::{Found, IndexBuilder, Search};
use crate::row_set::RowSet;

/// Testing a row costs about as much as testing this many terms.
const TERMS_PER_ROW: usize = 16;
/// And as much as reading postings over this many rows.
const POSTINGS_PER_ROW: usize = 8192;

/// The terms that one word of a query stands for.
pub(super) enum Terms {
    Exactly(String),
    Prefix(String),
    Pattern(Box<Automaton>),
    Fuzzy { prefix: String, rest: String, edits: usize },
    Range(Bound<String>, Bound<String>),
}

pub(super) enum Node {
    Word(Terms),
    /// Each word with its place. They may be `slop` places out of step with each other.
    Phrase {
        words: Vec<(usize, Terms)>,
        slop: usize,
    },
    /// With no parts at all, every row matches.
    Group {
        all: Vec<Node>,
        any: Vec<Node>,
        none: Vec<Node>,
    },
}

/// A query in Lucene's classic syntax.
pub struct TextQuery {
    /// `None` for a query of nothing but stop words, which no row matches.
    root: Option<Node>,
    options: TextOptions,
}

impl TextQuery {
    pub fn parse(query: &str, options: TextOptions) -> Result<Self, TextQueryError> {
        Ok(Self { root: parse(query, &options)?, options })
    }

    /// Which of an array's texts, or lists of texts, match. They get a passing index, so that a query has one meaning.
    pub fn matches(&self, texts: &dyn Array) -> Result<BooleanArray> {
        let (cells, mut index) = (Cells::from_arrow(texts)?, TextIndexBuilder::new(self.options.case_sensitive));
        index.extend(0, &cells);
        let rows = self.among(&index.index(), RowSet::full(texts.len()));
        Ok(BooleanArray::new(BooleanBuffer::collect_bool(texts.len(), |row| rows.contains(row as u32)), cells.nulls))
    }

    fn among(&self, index: &TextIndex, mut rows: RowSet) -> RowSet {
        match &self.root {
            Some(root) => self.narrow(root, index, &mut rows),
            None => rows.clear(),
        }
        rows
    }

    fn narrow(&self, node: &Node, index: &TextIndex, rows: &mut RowSet) {
        if rows.is_empty() {
            return;
        }
        let keep_holders =
            |terms: &[u32], rows: &mut RowSet| rows.intersect(&index.postings.rows(terms, rows.capacity()));
        let without = |nodes: &[Node], rows: &mut RowSet| {
            for node in nodes {
                let mut matching = rows.clone();
                self.narrow(node, index, &mut matching);
                rows.subtract(&matching);
            }
        };
        match node {
            Node::Word(terms) => keep_holders(&self.ids_of(terms, index), rows),
            Node::Phrase { words, slop } => {
                let phrase: Vec<_> = words.iter().map(|(place, terms)| (*place, self.ids_of(terms, index))).collect();
                phrase.iter().for_each(|(_, terms)| keep_holders(terms, rows));
                let (mut text, mut taken) = (Vec::new(), Vec::new());
                for batch in rows.clone().batches() {
                    let holds = index.offsets.spans(&batch).map(|span| {
                        text.clear();
                        text.extend(span.map(|at| index.words.get(at) as u32));
                        holds_phrase(&text, &phrase, *slop, &mut taken)
                    });
                    rows.retain_each(&batch, holds);
                }
            }
            Node::Group { all, any, none } => {
                all.iter().for_each(|node| self.narrow(node, index, rows));
                if !any.is_empty() {
                    let mut unmatched = rows.clone();
                    without(any, &mut unmatched);
                    rows.subtract(&unmatched);
                }
                without(none, rows);
            }
        }
    }

    /// Ascending.
    fn ids_of(&self, wanted: &Terms, TextIndex { terms, .. }: &TextIndex) -> Vec<u32> {
        let text = |id: u32| String::from_utf8_lossy(terms.values.get(id as usize));
        let mut ids = match wanted {
            Terms::Exactly(word) => return terms.find(word.as_bytes()).into_iter().collect(),
            Terms::Prefix(prefix) => terms.starting_with(prefix.as_bytes()),
            Terms::Pattern(automaton) => automaton.find_all(terms),
            Terms::Fuzzy { prefix, rest, edits } => {
                let letters: Vec<_> = rest.chars().collect();
                terms.ids_where(|term| {
                    let term = term.strip_prefix(prefix.as_bytes()).and_then(|term| str::from_utf8(term).ok());
                    // Most terms fail the first two tests, which allocate nothing.
                    term.is_some_and(|term| {
                        term.chars().count().abs_diff(letters.len()) <= *edits
                            && term.chars().filter(|letter| !letters.contains(letter)).nth(*edits).is_none()
                            && strsim::osa_distance(term, rest) <= *edits
                    })
                })
            }
            Terms::Range(low, high) => {
                let range = (low.as_ref().map(String::as_bytes), high.as_ref().map(String::as_bytes));
                terms.ids_where(|term| RangeBounds::<[u8]>::contains(&range, term))
            }
        };
        ids.retain(|&id| !self.options.is_stop_word(&text(id)));
        ids.sort_unstable();
        ids
    }
}

/// Whether, for some shift, each word of the phrase has a place of its own in `text` at most `slop` past its due one.
fn holds_phrase(text: &[u32], phrase: &[(usize, Vec<u32>)], slop: usize, taken: &mut Vec<usize>) -> bool {
    if phrase.len() > text.len() {
        return false;
    }
    let length = phrase.last().map_or(0, |(place, _)| *place);
    // A phrase that is out of order can be due before the text starts, so starts count from `lead` places earlier.
    let lead = slop.min(length);
    (0..text.len() + lead).any(|start| {
        taken.clear();
        phrase.iter().all(|(place, terms)| {
            let mut window =
                (start + place).saturating_sub(lead)..text.len().min((start + place + slop + 1).saturating_sub(lead));
            let found = window.find(|at| terms.binary_search(&text[*at]).is_ok() && !taken.contains(at));
            found.map(|at| taken.push(at)).is_some()
        })
    })
}

impl Node {
    fn tests_every_term(&self) -> bool {
        let is_pattern = |terms: &Terms| !matches!(terms, Terms::Exactly(_));
        match self {
            Self::Word(terms) => is_pattern(terms),
            Self::Phrase { words, .. } => words.iter().any(|(_, terms)| is_pattern(terms)),
            Self::Group { all, any, none } => all.iter().chain(any).chain(none).any(Self::tests_every_term),
        }
    }
}

impl Search for TextQuery {
    fn access(&self, indexing: &Indexing) -> Option<Access> {
        indexing.text.as_ref().filter(|it| it.case_sensitive == self.options.case_sensitive).map(|_| Access::TextIndex)
    }

    fn look_up(&self, column: &Column, candidates: &RowSet) -> Option<Found> {
        let index = column.index::<TextIndex>().filter(|index| index.case_sensitive == self.options.case_sensitive)?;
        let terms = if self.root.as_ref().is_some_and(Node::tests_every_term) { index.terms.len() } else { 0 };
        let is_worthwhile = candidates.count() > terms / TERMS_PER_ROW + candidates.capacity() / POSTINGS_PER_ROW;
        is_worthwhile.then(|| Found::exactly(self.among(index, candidates.clone())))
    }
}
