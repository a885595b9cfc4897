//! Merges the rows of one time bucket of an append-only table, a column at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, interleave, take};
use arrow::row::{RowConverter, SortField};
use gamay_spec::{MergeLevel, Strategy};
use hashbrown::HashMap;
use itertools::Itertools;

use crate::cells::Cells;
use crate::error::{Result, SegmentError};
use crate::group::combine;
use crate::layout::Layout;
use crate::rewrite::Rewrite;
use crate::row_set::RowSet;
use crate::segment::Segment;
use crate::snapshot::SegmentView;

/// Grouping takes up to about 100 bytes a row.
const MOST_INPUT_ROWS: usize = 2 << 20;

type Inputs = [(Arc<Segment>, RowSet)];

/// The next bucket among committed segments that is due at `now_ms` and has rows that no level as wide has merged.
pub fn plan_merge(layout: &Arc<Layout>, committed: &[SegmentView], now_ms: i64) -> Result<Option<Rewrite>> {
    for level in &layout.table.lifecycle.merge_levels {
        let Some(bucket) = due_bucket(layout, committed, level, now_ms)? else { continue };
        let (most, mut taken, mut inputs) = (level.most_rows.min(MOST_INPUT_ROWS), 0, Vec::new());
        let with_width = |is_merged: bool| {
            let width = |view: &SegmentView| view.segment.notes().merged_bucket_ms;
            committed
                .iter()
                .filter(move |view| width(view) <= level.bucket_ms && (width(view) == level.bucket_ms) == is_merged)
        };
        // Rows that came late join what was merged before, as long as that leaves room for them.
        for (view, is_merged) in
            with_width(true).map(|view| (view, true)).chain(with_width(false).map(|view| (view, false)))
        {
            let mut rows = view.live_rows();
            view.segment.keep_between(&bucket, &mut rows)?;
            if !is_merged {
                rows = RowSet::of(rows.capacity(), rows.iter().take(most - taken));
            }
            if !rows.is_empty() && (!is_merged || taken + rows.count() <= most / 2) {
                taken += rows.count();
                inputs.push((view, rows));
            }
        }
        return Ok(Some(Rewrite::merging(layout, inputs, level)));
    }
    Ok(None)
}

fn due_bucket(
    layout: &Layout,
    committed: &[SegmentView],
    level: &MergeLevel,
    now_ms: i64,
) -> Result<Option<RangeInclusive<i64>>> {
    let Some(clock) = &layout.clock else { return Ok(None) };
    let start_of = |time: i64| time.saturating_sub(time.rem_euclid(level.bucket_ms));
    let buffer_ms = i64::try_from(level.buffer.as_millis()).unwrap_or(i64::MAX);
    let due = i64::MIN..=start_of(now_ms.saturating_sub(buffer_ms)).saturating_sub(1);
    for view in committed.iter().filter(|view| view.segment.notes().merged_bucket_ms < level.bucket_ms) {
        let mut rows = view.live_rows();
        view.segment.keep_between(&due, &mut rows)?;
        if let Some(row) = rows.iter().next()
            && let [Some(time)] = clock.millis(&view.segment.column(clock.column)?.read(&[row])?)?[..]
        {
            return Ok(Some(start_of(time)..=start_of(time).saturating_add(level.bucket_ms - 1)));
        }
    }
    Ok(None)
}

/// Which output row each input row goes to. Output rows are numbered in the order of their first input rows.
pub(crate) struct Grouping<'a> {
    layout: &'a Layout,
    inputs: &'a Inputs,
    level: &'a MergeLevel,
    group_of_row: Vec<u32>,
    pub count: usize,
}

impl<'a> Grouping<'a> {
    pub fn new(layout: &'a Layout, inputs: &'a Inputs, level: &'a MergeLevel) -> Result<Self> {
        let count = inputs.iter().map(|(_, rows)| rows.count()).sum();
        let mut grouping = Self { layout, inputs, level, group_of_row: (0..count as u32).collect(), count };
        let Some(aggregates) = &level.aggregates else { return Ok(grouping) };
        // Each column in turn splits the groups that those before it made.
        let (mut group_of_row, mut count) = (vec![0; count], 1);
        for at in aggregates.iter().positions(Option::is_none) {
            let converter = RowConverter::new(vec![SortField::new(layout.table.columns[at].arrow_type())])?;
            let (mut values, mut groups) = (HashMap::<Vec<u8>, u32>::new(), HashMap::new());
            let mut rows = group_of_row.iter_mut();
            grouping.for_each_batch(at, |batch| {
                for (value, group) in converter.convert_columns(&[batch])?.iter().zip(&mut rows) {
                    let (new_value, new_group) = (values.len() as u32, groups.len() as u32);
                    let value = *values.entry_ref(value.data()).or_insert(new_value);
                    *group = *groups.entry((*group, value)).or_insert(new_group);
                }
                Ok(())
            })?;
            count = groups.len();
        }
        (grouping.group_of_row, grouping.count) = (group_of_row, count);
        Ok(grouping)
    }

    fn for_each_batch(&self, at: usize, mut take: impl FnMut(ArrayRef) -> Result<()>) -> Result<()> {
        let rounding = self.layout.clock.as_ref().filter(|clock| clock.column == at).zip(self.level.round_ms);
        self.inputs.iter().try_for_each(|(segment, rows)| {
            segment.column(at)?.for_each_batch(rows, |_, cells| {
                let values = cells.into_arrow(self.layout.table.columns[at].data_type)?;
                take(rounding.map_or(Ok(values.clone()), |(clock, step)| clock.round(&values, step))?)
            })
        })
    }

    pub fn read_column(&self, at: usize, give: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()> {
        if let Some(strategy) = self.level.aggregates.as_ref().and_then(|aggregates| aggregates[at].as_ref()) {
            let failed = |cause: SegmentError| SegmentError::Rollup {
                column: self.layout.table.columns[at].name.clone(),
                cause: cause.to_string(),
            };
            let mut batches = Vec::new();
            self.for_each_batch(at, |batch| {
                batches.push(batch);
                Ok(())
            })?;
            let values = concat(&batches.iter().map(AsRef::as_ref).collect_vec())?;
            return give(Cells::from_arrow(&self.aggregate(at, strategy, values).map_err(failed)?)?);
        }
        let (mut groups, mut next) = (self.group_of_row.iter(), 0);
        self.for_each_batch(at, |batch| {
            let mut is_first = |group: u32| (group == next).then(|| next += 1).is_some();
            let firsts = (0..batch.len() as u32).zip(&mut groups).filter(|(_, group)| is_first(**group));
            let firsts = UInt32Array::from_iter_values(firsts.map(|(row, _)| row));
            if !firsts.is_empty() {
                give(Cells::from_arrow(&take(&batch, &firsts, None)?)?)?;
            }
            Ok(())
        })
    }

    /// Combines neighbours of one group, as a partial upsert would, until each group has one value or none.
    fn aggregate(&self, at: usize, strategy: &Strategy, mut values: ArrayRef) -> Result<ArrayRef> {
        let valid = self.group_of_row.iter().copied().zip(0..).filter(|&(_, row)| values.is_valid(row as usize));
        let mut members: Vec<(u32, u32)> = valid.sorted_unstable().collect();
        loop {
            let (mut pairs, mut picks, mut next) = (Vec::new(), Vec::new(), Vec::new());
            for pair in members.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(2)) {
                next.push((pair[0].0, picks.len() as u32));
                picks.push(if pair.len() == 2 { (1, pairs.len()) } else { (0, pair[0].1 as usize) });
                pairs.extend(pair.get(1).map(|second| [pair[0].1, second.1]));
            }
            if pairs.is_empty() {
                break;
            }
            let side =
                |side: usize| take(&values, &UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[side])), None);
            let combined = combine(strategy, &self.layout.table.columns[at], &side(0)?, &side(1)?)?;
            (values, members) = (interleave(&[&values, &combined], &picks)?, next);
        }
        let mut places = vec![None; self.count];
        members.into_iter().for_each(|(group, row)| places[group as usize] = Some(row));
        Ok(take(&values, &UInt32Array::from(places), None)?)
    }
}
