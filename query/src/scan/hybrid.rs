//! The time boundary of a hybrid table: its OFFLINE side answers up to it, and its REALTIME side after it.

use gamay_segment::{SegmentError, Snapshot};
use gamay_spec::Table;

use crate::scatter::Role;

const HOUR_MS: i64 = 3_600_000;

/// The newest OFFLINE day (or hour) may not be whole yet, so REALTIME answers for it.
pub fn time_boundary_ms(table: &Table, offline: &Snapshot) -> Result<Option<i64>, SegmentError> {
    let margin = if table.lifecycle.is_pushed_hourly { HOUR_MS } else { 24 * HOUR_MS };
    let mut filled = offline.segments.iter().filter(|view| view.live.count() > 0);
    let end = filled.try_fold(None, |end, view| view.segment.end_time().map(|time| time.max(end)))?;
    Ok(end.map(|end| end.saturating_sub(margin)))
}

/// Hides the rows that the other side answers for.
pub fn keep_side(snapshot: &mut Snapshot, side: Role, boundary_ms: Option<i64>) -> Result<(), SegmentError> {
    let hidden = match (side, boundary_ms) {
        (Role::Offline, Some(boundary)) => boundary + 1..=i64::MAX,
        (Role::Realtime, Some(boundary)) => i64::MIN..=boundary,
        _ => return Ok(()),
    };
    snapshot.segments.iter_mut().try_for_each(|view| view.hide_between(&hidden))
}
