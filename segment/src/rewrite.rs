//! Writes the winners of some segments to one new file. Sealing and compaction are both this.

use std::io::Write;
use std::sync::Arc;

use crate::PAGE_ROWS;
use crate::column::ColumnBuilder;
use crate::error::Result;
use crate::file::write_segment;
use crate::layout::Layout;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBuilder, SegmentId};
use crate::snapshot::SegmentView;

/// A consuming segment of this size is worth a file of its own.
const LARGE_ROWS: usize = 50_000;

pub struct Rewrite {
    layout: Arc<Layout>,
    inputs: Vec<(Arc<Segment>, RowSet)>,
    /// The columns of the only input, if all its rows stay, so that nothing is built twice.
    built: Option<Vec<ColumnBuilder>>,
}

impl Rewrite {
    pub(crate) fn of_winners(layout: &Arc<Layout>, views: &[&SegmentView]) -> Self {
        let inputs = views.iter().map(|view| (view.segment.clone(), view.winners())).collect();
        Self { layout: layout.clone(), inputs, built: None }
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
                    layout: layout.clone(),
                    inputs: vec![(view.segment.clone(), RowSet::full(rows))],
                    built: Some(builders.swap_remove(at).columns),
                }),
                None => merged.push(view),
            }
        }
        rewrites.extend((!merged.is_empty()).then(|| Self::of_winners(layout, &merged)));
        rewrites
    }

    /// After a failure it can be called again.
    pub fn write(&mut self, out: &mut dyn Write) -> Result<Rewritten> {
        let rows = self.inputs.iter().map(|(_, kept)| kept.count()).sum();
        let mut built = self.built.take().map(Vec::into_iter);
        let columns = self.layout.columns.iter().enumerate().map(|(at, stored)| {
            if let Some(builder) = built.as_mut().and_then(Iterator::next) {
                return Ok((&stored.spec, builder));
            }
            let mut builder = ColumnBuilder::new(stored);
            for (segment, kept) in &self.inputs {
                segment.column(at)?.for_each_batch(kept, |_, cells| {
                    builder.append(&cells);
                    Ok(())
                })?;
            }
            Ok((&stored.spec, builder))
        });
        write_segment(rows, columns, out)?;
        Ok(Rewritten { kept: self.inputs.iter().map(|(segment, kept)| (segment.id(), kept.clone())).collect() })
    }
}

/// Where the rows of a rewrite went: those kept from each input follow each other in the new segment.
pub struct Rewritten {
    kept: Vec<(SegmentId, RowSet)>,
}

impl Rewritten {
    pub fn replaces(&self, segment: SegmentId) -> bool {
        self.kept.iter().any(|(input, _)| *input == segment)
    }

    /// For each input, its kept rows paired with their new numbers.
    pub(crate) fn moves(&self) -> impl Iterator<Item = (SegmentId, impl Iterator<Item = (u32, u32)>)> {
        self.kept.iter().scan(0, |next, (input, kept)| {
            let first = std::mem::replace(next, *next + kept.count() as u32);
            Some((*input, kept.batches().flatten().zip(first..)))
        })
    }

    /// Puts `segment` where its first input was, with the winners that its inputs have in `views`.
    pub fn replace_in(&self, views: &mut Vec<SegmentView>, segment: Arc<Segment>) {
        let new = self.translate(segment, |id| views.iter().find(|view| view.segment.id() == id));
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
