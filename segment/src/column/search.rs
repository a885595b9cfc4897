//! Narrows a set of rows by one column's values, through the best means that the column has.
//! Each method returns how many values it read one by one, which an index does not do.

use arrow::array::{Array, AsArray};

use super::{Column, Values};
use crate::Expression;
use crate::cells::{Cell, Flat};
use crate::encoding::{Dictionary, Numbers};
use crate::error::Result;
use crate::filter::{ValueSet, ValueTest};
use crate::index::{Bloom, FstIndex, Order, Postings, PostingsBuilder};
use crate::row_set::RowSet;

/// Past this many terms, a range is cheaper to scan for than to gather from postings.
const MOST_RANGE_TERMS: u64 = 4;
/// Postings beat a scan of the ids where less than one value in this many is wanted.
const VALUES_PER_POSTED: usize = 64;

impl Column {
    /// Keeps the rows that are NULL, or those that are not.
    pub fn keep_nulls(&self, null: bool, rows: &mut RowSet) {
        match &self.nulls {
            Some(nulls) => _ = nulls.keep_between(null.into(), null.into(), rows),
            None if null => rows.clear(),
            None => {}
        }
    }

    /// False if no row can pass `test`.
    pub(crate) fn may_pass(&self, test: &ValueTest) -> bool {
        let overlaps = |low: i64, high: i64| match &self.values {
            Values::Words(words) => low <= words.bounds().1 && high >= words.bounds().0,
            _ => true,
        };
        let may_hold = |value: Cell| {
            let in_bounds = if let Cell::Word(word) = value { overlaps(word, word) } else { true };
            in_bounds && self.index::<Bloom>().is_none_or(|bloom| bloom.may_contain(value))
        };
        match test {
            ValueTest::Between(low, high) => overlaps(*low, *high),
            ValueTest::OneOf(values) => values.iter().any(may_hold),
            ValueTest::Within(..) => true,
        }
    }

    /// Keeps the rows with a value that passes `test`.
    pub fn keep_passing(&self, test: &ValueTest, rows: &mut RowSet) -> Result<u64> {
        if let Some(found) = self.look_up(test, rows.capacity(), || rows.count()) {
            rows.intersect(&found);
            return Ok(0);
        }
        let scanned = match (&self.values, test) {
            (Values::Words(words), &ValueTest::Between(low, high)) => self.keep_range(words, low, high, rows),
            (Values::Words(words), ValueTest::OneOf(values)) => {
                let wanted = values.words();
                self.keep_among(words, wanted, |word| wanted.binary_search(&word).is_ok(), rows)
            }
            (Values::Coded(ids, dictionary), ValueTest::OneOf(values)) => {
                self.keep_ids(ids, &RowSet::of(dictionary.len(), find_all(dictionary, values)), rows)
            }
            (Values::Coded(ids, dictionary), ValueTest::Within(..)) => {
                let passes = |&id: &u32| test.passes(Cell::Bytes(dictionary.values.get(id as usize)));
                self.keep_ids(ids, &RowSet::of(dictionary.len(), (0..dictionary.len() as u32).filter(passes)), rows)
            }
            _ => {
                let mut scanned = 0;
                self.for_each_batch(&rows.clone(), |batch, cells| {
                    let passes = |row| cells.span(row).any(|at| test.passes(cells.values.get(at)));
                    rows.retain_each(batch, (0..batch.len()).map(passes));
                    scanned += cells.values.len() as u64;
                    Ok(())
                })?;
                scanned
            }
        };
        self.keep_nulls(false, rows);
        Ok(scanned)
    }

    /// Which of the first `rows` pass `test`, if an index tells that sooner than a scan of the `candidates`.
    pub(crate) fn look_up(&self, test: &ValueTest, rows: usize, candidates: impl Fn() -> usize) -> Option<RowSet> {
        self.look_up_terms(test, rows).or_else(|| self.index::<Order>()?.find(self, test, rows, candidates()))
    }

    fn look_up_terms(&self, test: &ValueTest, rows: usize) -> Option<RowSet> {
        let (dictionary, postings) = self.inverted_index()?;
        let terms: Vec<_> = match *test {
            ValueTest::OneOf(ref values) => find_all(dictionary, values).collect(),
            ValueTest::Between(low, high) if high.abs_diff(low) < MOST_RANGE_TERMS => {
                (low..=high).filter_map(|word| Cell::Word(word).with_bytes(|term| dictionary.find(term))).collect()
            }
            ValueTest::Between(..) | ValueTest::Within(..) => return None,
        };
        Some(postings.rows(&terms, rows))
    }

    fn inverted_index(&self) -> Option<(&Dictionary, &Postings)> {
        match &self.inverted {
            Some(inverted) => Some((self.dictionary().or(inverted.terms.as_ref())?, &inverted.postings)),
            None => self.index::<FstIndex>().and_then(|index| Some((self.dictionary()?, &index.0))),
        }
    }

    pub(crate) fn dictionary(&self) -> Option<&Dictionary> {
        if let Values::Coded(_, dictionary) = &self.values { Some(dictionary) } else { None }
    }

    /// At least those of `candidates` that hold any of the dictionary's `wanted` ids. NULLs may be among them.
    pub(crate) fn holders_of(&self, wanted: &[u32], candidates: &RowSet) -> RowSet {
        if let Some((_, postings)) = self.inverted_index() {
            return postings.rows(wanted, candidates.capacity());
        }
        let mut rows = candidates.clone();
        if let Values::Coded(ids, dictionary) = &self.values {
            self.keep_ids(ids, &RowSet::of(dictionary.len(), wanted.iter().copied()), &mut rows);
        }
        rows
    }

    /// For each id of the dictionary, which of the first `rows` hold it.
    pub(crate) fn post_ids(&self, rows: usize) -> PostingsBuilder {
        let (mut postings, mut filled) = (PostingsBuilder::default(), RowSet::full(rows));
        self.keep_nulls(false, &mut filled);
        if let Values::Coded(ids, _) = &self.values {
            postings.extend(filled.iter().flat_map(|row| self.span(row).map(move |at| (ids.get(at), row))));
        }
        postings
    }

    fn keep_ids(&self, ids: &Numbers, wanted: &RowSet, rows: &mut RowSet) -> u64 {
        let listed: Vec<_> = wanted.iter().map(i64::from).collect();
        self.keep_among(ids, &listed, |id| wanted.contains(id as u32), rows)
    }

    /// `wanted` ascends, and `is_wanted` tells the same.
    fn keep_among(&self, numbers: &Numbers, wanted: &[i64], is_wanted: impl Fn(i64) -> bool, rows: &mut RowSet) -> u64 {
        let (Some(&low), Some(&high)) = (wanted.first(), wanted.last()) else {
            rows.clear();
            return 0;
        };
        if high.abs_diff(low) == wanted.len() as u64 - 1 {
            return self.keep_range(numbers, low, high, rows);
        }
        self.keep_by_values(numbers, rows, |positions| {
            let scanned = positions.count() as u64;
            numbers.keep_between(low, high, positions);
            for batch in positions.clone().batches() {
                positions.retain_each(&batch, numbers.gather(&batch).into_iter().map(&is_wanted));
            }
            scanned
        })
    }

    fn keep_range(&self, numbers: &Numbers, low: i64, high: i64, rows: &mut RowSet) -> u64 {
        self.keep_by_values(numbers, rows, |positions| numbers.keep_between(low, high, positions))
    }

    /// Keeps the rows that own a value which `narrow` keeps.
    fn keep_by_values(&self, numbers: &Numbers, rows: &mut RowSet, narrow: impl FnOnce(&mut RowSet) -> u64) -> u64 {
        let Some(offsets) = &self.offsets else { return narrow(rows) };
        let candidates = rows.clone();
        // Finding the candidates' values costs more than testing them all, unless they are few.
        let mut positions = match candidates.count() < rows.capacity() / 16 {
            true => RowSet::of(numbers.len(), candidates.iter().flat_map(|row| self.span(row)).map(|at| at as u32)),
            false => RowSet::full(numbers.len()),
        };
        let scanned = narrow(&mut positions);
        *rows = offsets.owners(&positions);
        rows.intersect(&candidates);
        scanned
    }

    /// Evaluates `predicate` once for each distinct value, where that is less work than once for each row.
    pub(crate) fn keep_by_dictionary(&self, predicate: &dyn Expression, rows: &mut RowSet) -> Option<u64> {
        let (None, Values::Coded(ids, dictionary)) = (&self.offsets, &self.values) else { return None };
        if dictionary.len() > rows.count() || self.widest_row * crate::PAGE_ROWS > i32::MAX as usize {
            return None;
        }
        // A failure may be due to a value that no candidate holds, so it only means that rows must be tested.
        let holds_for = |values: std::sync::Arc<dyn Array>| {
            let count = values.len();
            let result = predicate.evaluate(vec![values], count).ok()?;
            Some(result.as_boolean_opt()?.iter().map(|holds| holds == Some(true)).collect::<Vec<_>>())
        };
        let mut wanted = RowSet::full(dictionary.len());
        for batch in wanted.clone().batches() {
            let values = Flat::Bytes(dictionary.values.gather(&batch)).into_arrow(self.data_type, None).ok()?;
            wanted.retain_each(&batch, holds_for(values)?);
        }
        let mut nulls = rows.clone();
        self.keep_nulls(true, &mut nulls);
        let keeps_nulls = !nulls.is_empty() && holds_for(arrow::array::new_null_array(&self.data_type.arrow(), 1))?[0];
        let scanned = match self.inverted_index() {
            Some((_, postings)) if wanted.count() * VALUES_PER_POSTED < dictionary.len() => {
                rows.intersect(&postings.rows(&wanted.iter().collect::<Vec<_>>(), rows.capacity()));
                dictionary.len() as u64
            }
            _ => self.keep_ids(ids, &wanted, rows),
        };
        if keeps_nulls {
            rows.unite(&nulls)
        } else {
            rows.subtract(&nulls)
        }
        Some(scanned)
    }
}

fn find_all<'a>(dictionary: &'a Dictionary, values: &'a ValueSet) -> impl Iterator<Item = u32> + 'a {
    values.iter().filter_map(|value| value.with_bytes(|term| dictionary.find(term)))
}
