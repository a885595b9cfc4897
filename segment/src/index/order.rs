//! The rows of a column in the order of their values, for binary search. It serves the sorted column, whose rows are
//! in that order already, and selective conditions on a range index.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::Range;

use itertools::Itertools;

use super::IndexBuilder;
use crate::PAGE_ROWS;
use crate::cells::Cell;
use crate::column::Column;
use crate::encoding::{Numbers, NumbersBuilder, SectionReader, SectionWriter};
use crate::error::{Malformed, Result};
use crate::filter::ValueTest;
use crate::row_set::RowSet;

// Costs count in values scanned.
const COST_OF_A_SEARCH: usize = 64;
const COST_OF_A_LISTED_ROW: usize = 16;

pub(super) struct OrderBuilder;

impl IndexBuilder for OrderBuilder {
    fn write(self: Box<Self>, column: &Column, rows: usize, out: &mut SectionWriter) -> Result<()> {
        let listed = Some(column.rows_by_value(rows)).filter(|order| !order.is_sorted());
        out.number(rows)?;
        Ok(out.optional(listed, |order, out| order.into_iter().map(i64::from).collect::<NumbersBuilder>().write(out))?)
    }
}

pub(crate) struct Order {
    rows: usize,
    /// `None` where the rows are in order as they are.
    listed: Option<Numbers>,
}

impl Order {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Ok(Self { rows: from.number()?, listed: from.optional(Numbers::read)? })
    }

    /// The rows below `len` that pass `test`, unless scanning that many `candidates` is quicker.
    pub fn find(&self, column: &Column, test: &ValueTest, len: usize, candidates: usize) -> Option<RowSet> {
        let ranks: Vec<_> = match test {
            ValueTest::OneOf(values) if values.iter().count() > 1 + candidates / COST_OF_A_SEARCH => return None,
            ValueTest::OneOf(values) => {
                values.iter().map(|value| self.ranks(column, Included(value), Included(value))).collect()
            }
            &ValueTest::Between(low, high) => {
                vec![self.ranks(column, Included(Cell::Word(low)), Included(Cell::Word(high)))]
            }
            ValueTest::Within(low, high) => {
                let [low, high] = [low, high].map(|end| end.as_ref().map(|bytes| Cell::Bytes(bytes)));
                vec![self.ranks(column, low, high)]
            }
        };
        if self.listed.is_some() && ranks.iter().map(Range::len).sum::<usize>() * COST_OF_A_LISTED_ROW > candidates {
            return None;
        }
        let mut found = RowSet::empty(len);
        match &self.listed {
            None => ranks.into_iter().for_each(|rows| found.add_range(rows)),
            Some(listed) => {
                for ranks in ranks.into_iter().flatten().map(|rank| rank as u32).collect_vec().chunks(PAGE_ROWS) {
                    found.extend(listed.gather(ranks).into_iter().map(|row| row as u32));
                }
            }
        }
        Some(found)
    }

    fn ranks(&self, column: &Column, low: Bound<Cell>, high: Bound<Cell>) -> Range<usize> {
        let start = self.count_while(column, |value| match low {
            Included(low) => value < low,
            Excluded(low) => value <= low,
            Unbounded => false,
        });
        let end = self.count_while(column, |value| match high {
            Included(high) => value <= high,
            Excluded(high) => value < high,
            Unbounded => true,
        });
        start..end.max(start)
    }

    /// The NULLs, and the values after them for which `holds` is true.
    fn count_while(&self, column: &Column, holds: impl Fn(Cell) -> bool) -> usize {
        let (mut low, mut high) = (0, self.rows);
        while low < high {
            let middle = low.midpoint(high);
            let row = self.listed.as_ref().map_or(middle as u32, |listed| listed.get(middle) as u32);
            if column.cell(row).is_none_or(&holds) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

impl Column {
    /// The `count` rows of a single-value column that is stored for random access: NULLs first, and ties by number.
    pub(crate) fn rows_by_value(&self, count: usize) -> Vec<u32> {
        let (mut nulls, mut filled) = (RowSet::full(count), RowSet::full(count));
        self.keep_nulls(true, &mut nulls);
        filled.subtract(&nulls);
        let Some(codes) = self.codes(1) else {
            return nulls.iter().chain(filled.iter().sorted_by_key(|&row| self.cell(row))).collect();
        };
        let mut keyed = Vec::with_capacity(count);
        filled.batches().for_each(|rows| keyed.extend(codes.of(&rows, 0).into_iter().zip(rows)));
        if self.word_bounds(None).is_none() {
            // Dictionary ids come in order of arrival, so each gives way to its rank.
            let mut ranks = vec![None; usize::try_from(codes.bounds().1).map_or(0, |last| last + 1)];
            keyed.iter().for_each(|&(id, row)| ranks[id as usize] = Some(row));
            let by_value = (0..ranks.len()).sorted_by_cached_key(|&id| ranks[id].and_then(|row| self.cell(row)));
            by_value.zip(0..).for_each(|(id, rank)| ranks[id] = Some(rank));
            keyed.iter_mut().for_each(|(key, _)| *key = ranks[*key as usize].map_or(0, i64::from));
        }
        keyed.sort_unstable();
        nulls.iter().chain(keyed.into_iter().map(|(_, row)| row)).collect()
    }
}
