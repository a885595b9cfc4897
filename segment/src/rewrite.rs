//! Writes the winners of some segments to one new file. Sealing, compaction, reloads, purges and merges are all this.

use std::io::Write;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::compute::interleave;
use gamay_spec::MergeLevel;
use hashbrown::HashMap;
use itertools::{Either, Itertools};

use crate::PAGE_ROWS;
use crate::cells::Cells;
use crate::column::ColumnBuilder;
use crate::error::Result;
use crate::file::{FileWriter, Notes};
use crate::group::Choice;
use crate::layout::Layout;
use crate::rollup::Grouping;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBuilder, SegmentId};
use crate::snapshot::SegmentView;
use crate::sorting::Sorting;
use crate::star_tree::{self, Home, Tree};

/// A consuming segment of this size is worth a file of its own.
const LARGE_ROWS: usize = 50_000;

pub struct Rewrite {
    layout: Arc<Layout>,
    inputs: Vec<(Arc<Segment>, RowSet)>,
    /// The columns of the only input, if all its rows stay, so that nothing is built twice.
    built: Option<Vec<ColumnBuilder>>,
    /// The inputs with their winners when the rewrite was planned. A merge has none, as all its rows are live.
    views: Vec<SegmentView>,
    /// For each of `views`, the tombstones that lose their values.
    blanks: Vec<RowSet>,
    /// For a merge, its level and the inputs that it takes every row of. The others stay, without the rows it takes.
    merge: Option<(MergeLevel, Vec<SegmentId>)>,
}

impl Rewrite {
    pub(crate) fn of_winners(layout: &Arc<Layout>, views: &[&SegmentView]) -> Self {
        let inputs = views.iter().map(|view| (view.segment.clone(), view.winners())).collect();
        let blanks = views.iter().map(|view| RowSet::empty(view.segment.rows())).collect();
        let views = views.iter().copied().cloned().collect();
        Self { layout: layout.clone(), inputs, built: None, views, blanks, merge: None }
    }

    /// Writes a segment again as the layout now says, without its superseded rows.
    pub fn renewing(layout: &Arc<Layout>, view: &SegmentView) -> Self {
        Self::of_winners(layout, &[view])
    }

    pub(crate) fn merging(layout: &Arc<Layout>, inputs: Vec<(&SegmentView, RowSet)>, level: &MergeLevel) -> Self {
        let emptied = inputs.iter().filter(|(view, rows)| view.winner_count() == rows.count());
        let merge = Some((level.clone(), emptied.map(|(view, _)| view.segment.id()).collect()));
        let inputs = inputs.into_iter().map(|(view, rows)| (view.segment.clone(), rows)).collect();
        Self { inputs, merge, ..Self::of_winners(layout, &[]) }
    }

    /// The tombstones that `choice` picks keep only their key, versions and time.
    pub fn blank(&mut self, choice: &Choice) -> Result<()> {
        for (SegmentView { segment, tombstones, .. }, blank) in self.views.iter().zip(&mut self.blanks) {
            if tombstones.count() > 0 {
                let mut rows = tombstones.to_row_set(segment.rows());
                choice(segment, &mut rows)?;
                blank.unite(&rows);
            }
        }
        Ok(())
    }

    /// Large segments that are mostly winners are written as they are. The others are merged into one.
    pub(crate) fn seal(layout: &Arc<Layout>, views: &[SegmentView], mut builders: Vec<SegmentBuilder>) -> Vec<Self> {
        let unsealed: Vec<_> =
            views.iter().filter(|view| !view.segment.is_sealed() && view.winner_count() > 0).collect();
        let (mut rewrites, mut merged) = (Vec::new(), Vec::new());
        for &view in &unsealed {
            let rows = view.segment.rows();
            let stays_whole = rows - view.winner_count() < PAGE_ROWS.max(rows / 8);
            let builder = builders.iter().position(|builder| builder.id == view.segment.id());
            match builder.filter(|_| stays_whole && (rows >= LARGE_ROWS || unsealed.len() == 1)) {
                Some(at) => rewrites.push(Self {
                    inputs: vec![(view.segment.clone(), RowSet::full(rows))],
                    built: Some(builders.swap_remove(at).columns),
                    ..Self::of_winners(layout, &[view])
                }),
                None => merged.push(view),
            }
        }
        rewrites.extend((!merged.is_empty()).then(|| Self::of_winners(layout, &merged)));
        rewrites
    }

    /// After a failure it can be called again.
    pub fn write(&mut self, out: &mut dyn Write) -> Result<Rewritten> {
        let (built, layout, table) = (self.built.take(), &self.layout, &self.layout.table);
        let grouping = self.merge.as_ref().map(|(level, _)| Grouping::new(layout, &self.inputs, level)).transpose()?;
        let rows =
            grouping.as_ref().map_or_else(|| self.inputs.iter().map(|(_, kept)| kept.count()).sum(), |it| it.count);
        let build = |at: usize, sorting: Option<&Sorting>| -> Result<ColumnBuilder> {
            let source = |give: &mut dyn FnMut(Cells) -> Result<()>| match &grouping {
                Some(grouping) => grouping.read_column(at, give),
                None => self.copy_column(at, give),
            };
            let mut builder = ColumnBuilder::new(&layout.columns[at]);
            match sorting {
                Some(sorting) => sorting.append(layout.columns[at].spec.data_type, &source, &mut builder)?,
                None => source(&mut |cells| {
                    builder.append(&cells);
                    Ok(())
                })?,
            }
            Ok(builder)
        };
        let sorted_column = table.sorted_column();
        let sorting =
            sorted_column.map(|at| build(at, None)).transpose()?.and_then(|by| Sorting::by(&by.freeze(), rows));
        let mut built = built.filter(|_| sorting.is_none()).into_iter().flatten();
        let (mut file, mut in_trees) = (FileWriter::new(rows, self.notes(), out)?, HashMap::new());
        for (at, stored) in layout.columns.iter().enumerate() {
            // The sorted column has other indexes while it is consuming.
            let reused = built.next().filter(|_| Some(at) != sorted_column);
            let builder = reused.map_or_else(|| build(at, sorting.as_ref()), Ok)?;
            if table.star_trees.iter().flat_map(star_tree::columns_of).contains(&at) {
                in_trees.insert(at, builder.freeze());
            }
            file.column(stored, builder)?;
        }
        let taken = self.inputs.iter().map(|(segment, rows)| (segment.id(), rows.clone())).collect();
        let rewritten = match &self.merge {
            Some((_, emptied)) => {
                let kept = emptied.iter().map(|&id| (id, RowSet::empty(0))).collect();
                Rewritten { kept, merged: taken, sorted: None }
            }
            None => Rewritten::of_kept(taken, sorting.as_ref()),
        };
        for spec in &table.star_trees {
            let tree = Tree::build(spec, table, |at| &in_trees[&at], self.live_rows(&rewritten, rows), Home::File);
            file.shared(star_tree::section_name(spec, table), |out| tree.write(out))?;
        }
        file.finish().map(|()| rewritten)
    }

    /// Which of the new `rows` were live when the rewrite was planned.
    fn live_rows(&self, rewritten: &Rewritten, rows: usize) -> RowSet {
        if self.merge.is_some() {
            return RowSet::full(rows);
        }
        let each = rewritten.moves().zip(&self.views);
        RowSet::of(rows, each.flat_map(|((_, moves), view)| moves.filter(|it| view.live.contains(it.0)).map(|it| it.1)))
    }

    fn copy_column(&self, at: usize, give: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()> {
        let spec = &self.layout.columns[at].spec;
        let may_blank = !self.layout.decides_winners(at) && self.layout.table.time_column != Some(at);
        for (input, (segment, kept)) in self.inputs.iter().enumerate() {
            let blank = self.blanks.get(input).filter(|blank| may_blank && !blank.is_empty());
            segment.column(at)?.for_each_batch(kept, |rows, mut cells| {
                if let Some(blank) = blank {
                    let pick = |(at, &row)| if blank.contains(row) { (1, 0) } else { (0, at) };
                    let (values, null) = (cells.into_arrow(spec.data_type)?, new_null_array(&spec.arrow_type(), 1));
                    let picks: Vec<_> = rows.iter().enumerate().map(pick).collect();
                    cells = Cells::from_arrow(&interleave(&[&values, &null], &picks)?)?;
                }
                give(cells)
            })?;
        }
        Ok(())
    }

    fn notes(&self) -> Notes {
        let merged_bucket_ms = match (&self.merge, &self.inputs[..]) {
            (Some((level, _)), _) => level.bucket_ms,
            (None, [(only, _)]) => only.notes().merged_bucket_ms,
            (None, _) => 0,
        };
        Notes { merged_bucket_ms, blank_rows: self.blanks.iter().map(RowSet::count).sum() }
    }
}

/// Where the rows of a rewrite went: those kept from each input follow each other in the new segment, unless
/// it is sorted.
pub struct Rewritten {
    kept: Vec<(SegmentId, RowSet)>,
    /// The rows that a merge made its own from, all of which are live.
    merged: Vec<(SegmentId, RowSet)>,
    /// Where sorting moved rows: for each input, its kept rows with their new numbers, by which they ascend.
    sorted: Option<Vec<Vec<(u32, u32)>>>,
}

impl Rewritten {
    fn of_kept(kept: Vec<(SegmentId, RowSet)>, sorting: Option<&Sorting>) -> Self {
        let mut rewritten = Self { kept, merged: Vec::new(), sorted: None };
        rewritten.sorted = sorting.map(|Sorting { places }| {
            let moved = |(from, unsorted): (u32, u32)| (from, places[unsorted as usize]);
            let each = rewritten.moves().map(|(_, moves)| moves.map(moved).sorted_unstable_by_key(|&(_, to)| to));
            each.map(Vec::from_iter).collect()
        });
        rewritten
    }

    pub fn replaces(&self, segment: SegmentId) -> bool {
        self.kept.iter().any(|(input, _)| *input == segment)
    }

    /// Hides the rows that were merged. Only a table without keys merges, so no key map holds them.
    pub(crate) fn hide_merged<'a>(&self, views: impl Iterator<Item = &'a mut SegmentView>) {
        for view in views {
            if let Some((_, rows)) = self.merged.iter().find(|(input, _)| *input == view.segment.id()) {
                view.live.subtract(rows);
            }
        }
    }

    /// For each input, its kept rows paired with their new numbers, which ascend.
    pub(crate) fn moves(&self) -> impl Iterator<Item = (SegmentId, impl Iterator<Item = (u32, u32)>)> {
        self.kept.iter().enumerate().scan(0, |next, (at, (input, kept))| {
            let first = std::mem::replace(next, *next + kept.count() as u32);
            let moves = match &self.sorted {
                Some(sorted) => Either::Left(sorted[at].iter().copied()),
                None => Either::Right(kept.batches().flatten().zip(first..)),
            };
            Some((*input, moves))
        })
    }

    /// Puts `segment` where its first input was, with the winners that its inputs have in `views`.
    pub fn replace_in(&self, views: &mut Vec<SegmentView>, segment: Arc<Segment>) {
        let new = self.translate(segment, |id| views.iter().find(|view| view.segment.id() == id));
        self.hide_merged(views.iter_mut());
        let place = views.iter().position(|view| self.replaces(view.segment.id())).unwrap_or(views.len());
        views.retain(|view| !self.replaces(view.segment.id()));
        views.insert(place, new);
    }

    /// An input that `view_of` no longer has had no winners left.
    pub(crate) fn translate<'a>(
        &self,
        segment: Arc<Segment>,
        view_of: impl Fn(SegmentId) -> Option<&'a SegmentView>,
    ) -> SegmentView {
        let mut new = SegmentView::new(segment);
        if !self.merged.is_empty() {
            new.live.extend(0..new.segment.rows() as u32);
        }
        for (input, moves) in self.moves() {
            let Some(old) = view_of(input) else { continue };
            let mut tombstones = Vec::new();
            new.live.extend(moves.filter_map(|(from, to)| {
                let live = old.live.contains(from);
                tombstones.extend((!live && old.tombstones.contains(from)).then_some(to));
                live.then_some(to)
            }));
            new.tombstones.extend(tombstones);
        }
        new
    }
}
