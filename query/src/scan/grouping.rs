//! Gives each row its group's number. Where the key's columns have few codes, keys are computed and hashed once for
//! each code in a segment, and rows only index an array.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{partition, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use gamay_segment::{Column, Segment};
use gamay_spec::Dimension;
use itertools::Itertools;

use super::reader::{Projected, Selection};
use super::{add, from_segment};

const UNSEEN: u32 = u32::MAX;
const MOST_CODES: usize = 4 << 20;

/// The codes that one key column can have. The last stands for NULL.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CodeSpace {
    first: i64,
    count: i64,
    /// Of the time buckets that they stand for, or 1.
    width: i64,
    /// They mean the same in every segment.
    is_shared: bool,
}

impl CodeSpace {
    fn of(column: &Column, width: i64) -> Option<Self> {
        let codes = column.codes(width)?;
        let ((min, max), is_shared) = (codes.bounds(), column.word_bounds(None).is_some());
        // Rounded outwards, so that segments with about the same values get the same space.
        let spare = if is_shared { (1 << (max.checked_sub(min)? / 8).max(1).ilog2()) - 1 } else { 0 };
        let (first, last) = (min & !spare, (max | spare).checked_add(column.has_nulls().into())?);
        Some(Self { first, count: last.checked_sub(first)?.checked_add(1)?, width: codes.width, is_shared })
    }
}

pub(super) struct Grouping {
    groups: Box<dyn GroupValues>,
    /// The key columns of which only a time bucket matters.
    buckets: Vec<Dimension>,
    /// For each key column, with whether it has NULLs.
    spaces: Vec<(CodeSpace, bool)>,
    /// For the current segment, each combination of codes with its group. Empty where codes cannot be used.
    group_of_code: Vec<u32>,
    unseen: usize,
    /// The last batch's groups.
    pub numbers: Vec<usize>,
}

impl Grouping {
    pub fn new(key_schema: SchemaRef, buckets: Vec<Dimension>) -> Result<Self> {
        let groups = new_group_values(key_schema, &GroupOrdering::None)?;
        Ok(Self { groups, buckets, spaces: Vec::new(), group_of_code: Vec::new(), unseen: 0, numbers: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.groups.size() + size_of_val(&self.group_of_code[..])
    }

    /// Whether the rest of the segment can hold no new group.
    pub fn has_seen_every_code(&self) -> bool {
        !self.group_of_code.is_empty() && self.unseen == 0
    }

    pub fn start_segment(
        &mut self,
        keys: &Projected,
        selection: &Selection,
        segment: &Segment,
        rows: usize,
    ) -> Result<()> {
        let mut spaces = Vec::new();
        for &column in keys.columns.iter().filter(|&&column| column < selection.table.columns.len()) {
            let width = self.buckets.iter().find(|time| time.column == column).map_or(1, |time| time.width);
            let column = segment.column(column).map_err(from_segment)?;
            spaces.extend(CodeSpace::of(&column, width).map(|space| (space, column.has_nulls())));
        }
        if spaces == self.spaces && spaces.iter().all(|(space, _)| space.is_shared) && !self.group_of_code.is_empty() {
            return Ok(());
        }
        let codes = spaces.iter().try_fold(1usize, |codes, (space, _)| codes.checked_mul(space.count as usize));
        let are_few = |&codes: &usize| spaces.len() == keys.columns.len() && codes <= MOST_CODES.min(rows * 2 + 256);
        (self.unseen, self.spaces) = (codes.filter(are_few).unwrap_or(0), spaces);
        self.group_of_code.clear();
        self.group_of_code.resize(self.unseen, UNSEEN);
        Ok(())
    }

    pub fn assign(&mut self, keys: &Projected, selection: &Selection, segment: &Segment, rows: &[u32]) -> Result<()> {
        if self.group_of_code.is_empty() {
            return self.assign_by_value(&keys.evaluate_all(selection, segment, rows)?);
        }
        let mut codes = Vec::new();
        for (&column, &(CodeSpace { first, count, width, .. }, _)) in keys.columns.iter().zip(&self.spaces) {
            let column = segment.column(column).map_err(from_segment)?;
            let own = column.codes(width).map(|codes| codes.of(rows, first + (count - 1))).unwrap_or_default();
            if codes.is_empty() {
                codes = own;
                if first != 0 {
                    codes.iter_mut().for_each(|code| *code -= first);
                }
            } else {
                codes.iter_mut().zip(own).for_each(|(code, own)| *code = *code * count + (own - first));
            }
        }
        codes.resize(rows.len(), 0);
        if !self.look_up(&codes) {
            let is_first = |&at: &usize| std::mem::replace(&mut self.group_of_code[codes[at] as usize], 0) == UNSEEN;
            let firsts =
                self.numbers.iter().positions(|&group| group == UNSEEN as usize).filter(is_first).collect_vec();
            let values = keys.evaluate_all(selection, segment, &firsts.iter().map(|&at| rows[at]).collect_vec())?;
            self.groups.intern(&values, &mut self.numbers)?;
            firsts
                .iter()
                .zip(&self.numbers)
                .for_each(|(&at, &group)| self.group_of_code[codes[at] as usize] = group as u32);
            self.unseen -= firsts.len();
            self.look_up(&codes);
        }
        add(&selection.stats.num_entries_scanned_post_filter, rows.len() * keys.columns.len());
        Ok(())
    }

    /// Returns whether every code has a group.
    fn look_up(&mut self, codes: &[i64]) -> bool {
        let group_of_code = &self.group_of_code[..];
        self.numbers.clear();
        self.numbers.extend(codes.iter().map(|&code| group_of_code[code as usize] as usize));
        // No group's number has the highest bit of `UNSEEN`.
        self.unseen == 0 || self.numbers.iter().fold(0, |any, group| any | group) >> 31 == 0
    }

    /// Keys often come in runs, as time buckets do, and then only the first of each run is hashed.
    fn assign_by_value(&mut self, values: &[ArrayRef]) -> Result<()> {
        let is_cheap_to_compare = values.iter().all(|value| value.data_type().is_primitive());
        let runs = is_cheap_to_compare.then(|| partition(values)).transpose()?;
        let Some(runs) = runs.filter(|runs| runs.len() * 4 < values[0].len()).map(|runs| runs.ranges()) else {
            return self.groups.intern(values, &mut self.numbers);
        };
        let (heads, mut groups) = (UInt32Array::from_iter_values(runs.iter().map(|run| run.start as u32)), Vec::new());
        self.groups.intern(&take_arrays(values, &heads, None)?, &mut groups)?;
        self.numbers.clear();
        runs.iter().zip(groups).for_each(|(run, group)| self.numbers.resize(run.end, group));
        Ok(())
    }

    /// Gives the keys of all groups so far, and starts again with none.
    pub fn emit(&mut self) -> Result<Vec<ArrayRef>> {
        let keys = self.groups.emit(EmitTo::All)?;
        self.groups.clear_shrink(0);
        self.group_of_code.fill(UNSEEN);
        self.unseen = self.group_of_code.len();
        Ok(keys)
    }
}
