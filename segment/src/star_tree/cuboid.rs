//! The totals of a segment's rows for each combination of values in some dimensions.

use std::io;

use arrow::buffer::ScalarBuffer;
use bytemuck::{cast_slice, cast_vec};
use hashbrown::HashMap;

use super::total::{Scale, Total};
use crate::PAGE_ROWS;
use crate::column::Column;
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::Malformed;

const UNSEEN: u32 = u32::MAX;

/// A dimension's column and width.
pub(super) type Axis<'a> = (&'a Column, i64);

/// A *cell* is one combination.
#[derive(Clone)]
pub(super) struct Cuboid {
    /// Places among the tree's dimensions, ascending.
    pub dimensions: Vec<usize>,
    /// The first row of each cell, ascending. It stands for the cell's values, whether it is still live or not.
    pub rows: ScalarBuffer<u32>,
    pub counts: ScalarBuffer<i64>,
    /// For each measure, a [`Total`] for each cell.
    pub totals: Vec<ScalarBuffer<u64>>,
}

impl Cuboid {
    pub fn of_rows(dimensions: Vec<usize>, cells: &Numbering, rows: &[u32], measures: &[(&Column, Scale)]) -> Self {
        let mut counts = vec![0; cells.count];
        cells.of_row.iter().for_each(|&cell| counts[cell as usize] += 1);
        let totals = measures.iter().map(|&(column, scale)| {
            let mut totals = vec![Total::EMPTY; cells.count];
            for_each_value(column, scale, rows, |at, value| totals[cells.of_row[at] as usize].add(&value));
            as_buffer(totals)
        });
        Self { dimensions, rows: cells.first_of_each(rows), counts: counts.into(), totals: totals.collect() }
    }

    /// `cells` numbers this cuboid's rows in fewer dimensions.
    pub fn rolled_up(&self, dimensions: Vec<usize>, cells: &Numbering) -> Self {
        let mut counts = vec![0; cells.count];
        cells.of_row.iter().zip(&self.counts).for_each(|(&cell, count)| counts[cell as usize] += count);
        let totals = self.totals.iter().map(|finer| {
            let mut totals = vec![Total::EMPTY; cells.count];
            cells.of_row.iter().zip(as_totals(finer)).for_each(|(&cell, total)| totals[cell as usize].add(total));
            as_buffer(totals)
        });
        Self { dimensions, rows: cells.first_of_each(&self.rows), counts: counts.into(), totals: totals.collect() }
    }

    /// Takes out `rows`, which were all counted in it.
    pub fn subtract(&mut self, axes: &[Axis], rows: &[u32], measures: &[(&Column, Scale)]) -> Option<()> {
        let cells = Numbering::new(axes, &[&self.rows, rows], self.len())?;
        let (cells, mut counts) = (&cells.of_row[self.len()..], self.counts.to_vec());
        cells.iter().for_each(|&cell| counts[cell as usize] -= 1);
        self.counts = counts.into();
        for (stored, &(column, scale)) in self.totals.iter_mut().zip(measures) {
            let mut totals = as_totals(stored).to_vec();
            for_each_value(column, scale, rows, |at, value| totals[cells[at] as usize].subtract(&value));
            *stored = as_buffer(totals);
        }
        Some(())
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn write(&self, out: &mut SectionWriter) -> io::Result<()> {
        out.slice(&self.dimensions.iter().map(|&place| place as u64).collect::<Vec<_>>())?;
        out.slice(&self.rows)?;
        out.slice(&self.counts)?;
        self.totals.iter().try_for_each(|totals| out.slice(totals))
    }

    pub fn read(from: &mut SectionReader, measures: usize) -> Result<Self, Malformed> {
        Ok(Self {
            dimensions: from.slice::<u64>()?.iter().map(|&place| place as usize).collect(),
            rows: from.slice()?,
            counts: from.slice()?,
            totals: (0..measures).map(|_| from.slice()).collect::<Result<_, _>>()?,
        })
    }
}

pub(super) fn as_totals(buffer: &[u64]) -> &[Total] {
    cast_slice(buffer)
}

fn as_buffer(totals: Vec<Total>) -> ScalarBuffer<u64> {
    cast_vec::<_, u64>(totals).into()
}

/// Gives the word of each of `rows` that is not NULL, with its place among them.
pub(super) fn words_of<'a>(column: &'a Column, rows: &'a [u32]) -> impl Iterator<Item = (usize, i64)> + 'a {
    rows.chunks(PAGE_ROWS).enumerate().flat_map(|(page, rows)| {
        let (words, nulls) = (column.words(rows).unwrap_or_default(), column.nulls_of(rows));
        let is_valid = move |&(at, _): &(usize, i64)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
        words.into_iter().enumerate().filter(is_valid).map(move |(at, word)| (page * PAGE_ROWS + at, word))
    })
}

fn for_each_value(column: &Column, scale: Scale, rows: &[u32], mut take: impl FnMut(usize, Total)) {
    words_of(column, rows).for_each(|(at, word)| {
        take(at, Total::of(word, scale.integer(word).expect("a tree leaves out the rows that have no integer")));
    });
}

/// The cell of each of some rows. Cells are numbered in the order of their first rows.
pub(super) struct Numbering {
    of_row: Vec<u32>,
    pub count: usize,
}

impl Numbering {
    /// Each list of rows ascends. `None` if they have more than `most` cells, or a column has no codes.
    pub fn new(axes: &[Axis], lists: &[&[u32]], most: usize) -> Option<Self> {
        let rows = lists.iter().map(|rows| rows.len()).sum();
        let mut numbering = Self { of_row: vec![0; rows], count: rows.min(1) };
        axes.iter().try_for_each(|&axis| numbering.split(axis, lists, most))?;
        (numbering.count <= most).then_some(numbering)
    }

    fn split(&mut self, (column, width): Axis, lists: &[&[u32]], most: usize) -> Option<()> {
        // A timestamp index has done some of the dividing already.
        let source = column.codes(width)?;
        let ((min, max), width) = (source.bounds(), width / source.width);
        let least = min.div_euclid(width);
        // One past the highest code stands for NULL.
        let null = u128::from(max.div_euclid(width).abs_diff(least)) + 1;
        let keys = self.count as u128 * (null + 1);
        let mut dense = vec![UNSEEN; if keys <= 4 * self.of_row.len() as u128 { keys as usize } else { 0 }];
        let (mut sparse, mut count, mut cells) = (HashMap::new(), 0, self.of_row.iter_mut());
        for rows in lists.iter().flat_map(|rows| rows.chunks(PAGE_ROWS)) {
            let (mut codes, nulls) = (source.of(rows, min), column.nulls_of(rows));
            if width > 1 {
                codes.iter_mut().for_each(|code| *code = code.div_euclid(width));
            }
            for ((at, code), cell) in codes.into_iter().enumerate().zip(&mut cells) {
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(at));
                let key = u128::from(*cell) * (null + 1) + if is_null { null } else { code.abs_diff(least).into() };
                let known =
                    if dense.is_empty() { sparse.entry(key).or_insert(UNSEEN) } else { &mut dense[key as usize] };
                if *known == UNSEEN {
                    (*known, count) = (count, count + 1);
                }
                *cell = *known;
            }
            if count as usize > most {
                return None;
            }
        }
        self.count = count as usize;
        Some(())
    }

    fn first_of_each(&self, rows: &[u32]) -> ScalarBuffer<u32> {
        let mut firsts = Vec::with_capacity(self.count);
        for (&cell, &row) in self.of_row.iter().zip(rows) {
            if cell as usize == firsts.len() {
                firsts.push(row);
            }
        }
        firsts.into()
    }
}
