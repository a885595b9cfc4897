//! Finds the rows that can be among the first N by one numeric column, skipping pages and segments by their bounds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::compute::SortOptions;
use gamay_segment::{Column, PAGE_ROWS, RowSet};
use itertools::Itertools;

/// Higher comes first.
type Rank = i128;

#[derive(Clone, Copy, Debug)]
pub(super) struct TopN {
    /// Its place in the table's schema.
    pub column: usize,
    pub options: SortOptions,
    pub count: usize,
    /// Later sort keys decide between equal values, so all of those are kept.
    pub keeps_ties: bool,
}

impl TopN {
    fn rank(&self, word: Option<i64>) -> Rank {
        match word {
            Some(word) if self.options.descending => word.into(),
            Some(word) => -Rank::from(word),
            None if self.options.nulls_first => Rank::MAX,
            None => Rank::MIN,
        }
    }

    /// No row of the page, or of the whole column, ranks higher.
    pub fn best_possible(&self, column: &Column, page: Option<usize>) -> Rank {
        match column.word_bounds(page).filter(|_| !(self.options.nulls_first && column.has_nulls())) {
            Some((min, max)) => self.rank(Some(min)).max(self.rank(Some(max))),
            None => Rank::MAX,
        }
    }
}

/// The ranks of the best rows so far.
pub(super) struct Leaders {
    pub top: TopN,
    ranks: BinaryHeap<Reverse<Rank>>,
}

impl Leaders {
    pub fn new(top: TopN) -> Self {
        Self { top, ranks: BinaryHeap::new() }
    }

    fn threshold(&self) -> Option<Rank> {
        self.ranks.peek().filter(|_| self.ranks.len() >= self.top.count).map(|worst| worst.0)
    }

    pub fn admits(&self, rank: Rank) -> bool {
        self.threshold().is_none_or(|worst| rank > worst || (rank == worst && self.top.keeps_ties))
    }

    /// Those of `rows` that lead for now. The column must have words.
    pub fn contenders(&mut self, column: &Column, rows: &RowSet) -> RowSet {
        let pages =
            (0..rows.capacity().div_ceil(PAGE_ROWS)).map(|page| (self.top.best_possible(column, Some(page)), page));
        let (mut contenders, mut page_rows) = (Vec::new(), Vec::new());
        for (best, page) in pages.sorted_unstable().rev() {
            if !self.admits(best) {
                break;
            }
            page_rows.clear();
            rows.rows_in_page(page, &mut page_rows);
            for (&row, word) in page_rows.iter().zip(column.words(&page_rows).unwrap_or_default()) {
                let rank = self.top.rank((!column.is_null(row)).then_some(word));
                if self.admits(rank) {
                    contenders.push((rank, row));
                    self.ranks.push(Reverse(rank));
                    if self.ranks.len() > self.top.count {
                        self.ranks.pop();
                    }
                }
            }
        }
        let threshold = self.threshold().unwrap_or(Rank::MIN);
        RowSet::of(rows.capacity(), contenders.into_iter().filter(|(rank, _)| *rank >= threshold).map(|(_, row)| row))
    }
}
