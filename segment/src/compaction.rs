//! Chooses which sealed segments to rewrite, so that files stay few and mostly hold winners.

use std::sync::Arc;

use itertools::Itertools;

use crate::error::Result;
use crate::group::Choice;
use crate::layout::Layout;
use crate::rewrite::Rewrite;
use crate::snapshot::SegmentView;

/// A segment is rewritten once this share of its rows is superseded, which bounds both waste and repeated work.
const WASTE_PERCENT: usize = 40;
/// Fewer superseded rows than this are not worth a commit of their own.
const LEAST_WASTED_ROWS: usize = 1000;
/// Small segments merge this many at a time with others of about their size, so a row is rewritten only a few times.
const FAN_IN: usize = 8;
const SMALL_ROWS: usize = 128 << 10;
const MOST_OUTPUT_ROWS: usize = FAN_IN * SMALL_ROWS;
const MOST_OUTPUT_BYTES: usize = 128 << 20;

/// The most useful next rewrite among committed segments, if any is due.
pub fn plan_compaction(layout: &Arc<Layout>, committed: &[SegmentView]) -> Option<Rewrite> {
    if let Some(view) = committed.iter().find(|view| view.segment.computes_columns()) {
        return Some(Rewrite::renewing(layout, view));
    }
    let kept_bytes = |view: &SegmentView| view.segment.bytes() * view.winner_count() / view.segment.rows().max(1);
    let is_wasteful = |view: &&SegmentView| {
        let wasted = view.segment.rows() - view.winner_count();
        wasted >= LEAST_WASTED_ROWS && wasted * 100 >= view.segment.rows() * WASTE_PERCENT
    };
    let is_small = |view: &&SegmentView| {
        // Joining merged time buckets would only have them split again.
        let is_bucket = view.segment.notes().merged_bucket_ms > 0;
        !is_bucket && view.winner_count() < SMALL_ROWS && kept_bytes(view) < MOST_OUTPUT_BYTES / FAN_IN
    };
    let tiers =
        committed.iter().filter(is_small).into_group_map_by(|view| (view.winner_count() / 32).max(1).ilog(FAN_IN));
    let crowded = tiers.into_iter().filter(|(_, views)| views.len() >= FAN_IN).min_by_key(|(tier, _)| *tier);
    let candidates = crowded.map_or_else(|| committed.iter().filter(is_wasteful).collect(), |(_, views)| views);
    let (mut rows, mut bytes) = (0, 0);
    let fits = |(at, view): &(usize, &SegmentView)| {
        (rows, bytes) = (rows + view.winner_count(), bytes + kept_bytes(view));
        *at == 0 || (rows <= MOST_OUTPUT_ROWS && bytes <= MOST_OUTPUT_BYTES)
    };
    let inputs: Vec<_> = candidates.into_iter().enumerate().take_while(fits).map(|(_, view)| view).collect();
    (!inputs.is_empty()).then(|| Rewrite::of_winners(layout, &inputs))
}

/// A segment in which enough of the tombstones that `expired` picks still hold values, for [`Rewrite::blank`].
pub fn plan_blanking(layout: &Arc<Layout>, committed: &[SegmentView], expired: &Choice) -> Result<Option<Rewrite>> {
    for view in committed {
        let is_due = |tombstones: usize| {
            let (wasted, live) = (tombstones.saturating_sub(view.segment.notes().blank_rows), view.live.count());
            wasted >= if live == 0 { 1 } else { LEAST_WASTED_ROWS } && wasted * 100 >= (wasted + live) * WASTE_PERCENT
        };
        if is_due(view.tombstones.count()) {
            let mut rows = view.tombstones.to_row_set(view.segment.rows());
            expired(&view.segment, &mut rows)?;
            if is_due(rows.count()) {
                return Ok(Some(Rewrite::renewing(layout, view)));
            }
        }
    }
    Ok(None)
}
