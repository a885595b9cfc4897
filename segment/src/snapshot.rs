//! A table at one instant: its segments, and which of their rows count.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use gamay_spec::Table;
use roaring::RoaringBitmap;

use crate::cells::Cells;
use crate::error::{Result, SegmentError};
use crate::layout::{Layout, MergeFunctions};
use crate::liveness::Liveness;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBuilder};

/// A row is a *winner* if no later row has replaced it. A winner is either live or a tombstone.
#[derive(Clone)]
pub struct SegmentView {
    pub segment: Arc<Segment>,
    pub live: Liveness,
    pub tombstones: Liveness,
}

impl SegmentView {
    pub(crate) fn new(segment: Arc<Segment>) -> Self {
        Self { segment, live: Liveness::default(), tombstones: Liveness::default() }
    }

    /// `winners` is what [`SegmentView::encode_winners`] gave.
    pub fn restore(segment: Arc<Segment>, winners: Option<&[u8]>) -> Result<Self> {
        let Some(bytes) = winners else {
            return Ok(Self { live: (0..segment.rows() as u32).collect(), ..Self::new(segment) });
        };
        let (live, tombstones) = decode_winners(segment.name(), segment.rows(), bytes)?;
        Ok(Self { segment, live, tombstones })
    }

    /// A CRC-32, then the live rows and the tombstones as roaring bitmaps. `None` if every row is live.
    pub fn encode_winners(&self) -> Result<Option<Vec<u8>>> {
        if self.live.count() == self.segment.rows() {
            return Ok(None);
        }
        let mut bitmaps = Vec::new();
        self.live.to_roaring().serialize_into(&mut bitmaps)?;
        self.tombstones.to_roaring().serialize_into(&mut bitmaps)?;
        Ok(Some([&crc32fast::hash(&bitmaps).to_le_bytes()[..], &bitmaps].concat()))
    }

    pub fn winner_count(&self) -> usize {
        self.live.count() + self.tombstones.count()
    }

    pub fn live_rows(&self) -> RowSet {
        self.live.to_row_set(self.segment.rows())
    }

    /// Turns live rows into tombstones.
    pub(crate) fn bury(&mut self, rows: &RowSet) {
        self.live.subtract(rows);
        self.tombstones.extend(rows.iter());
    }

    /// Hides, from this view alone, the rows whose time is among `times`.
    pub fn hide_between(&mut self, times: &RangeInclusive<i64>) -> Result<()> {
        if self.live.count() > 0 && self.segment.may_hold(times)? {
            let mut rows = self.live_rows();
            self.segment.keep_between(times, &mut rows)?;
            self.live.subtract(&rows);
        }
        Ok(())
    }

    pub(crate) fn winners(&self) -> RowSet {
        let mut winners = self.live_rows();
        winners.unite(&self.tombstones.to_row_set(self.segment.rows()));
        winners
    }
}

/// The live rows and the tombstones of a segment with that many rows.
pub(crate) fn decode_winners(segment: &str, rows: usize, mut bytes: &[u8]) -> Result<(Liveness, Liveness)> {
    let checksum = bytes.split_off(..4).and_then(|checksum| checksum.try_into().ok()).map(u32::from_le_bytes);
    let intact = checksum == Some(crc32fast::hash(bytes));
    let mut next = || {
        let found = RoaringBitmap::deserialize_from(&mut bytes).ok()?;
        found.max().is_none_or(|last| (last as usize) < rows).then(|| found.iter().collect())
    };
    intact.then(|| next().zip(next())).flatten().ok_or_else(|| SegmentError::Damaged {
        segment: segment.to_owned(),
        cause: "the record of its live rows does not match its checksum".to_owned(),
    })
}

/// Every key has at most one winner in it.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Oldest first.
    pub segments: Vec<SegmentView>,
    /// Where keys were looked up: their live rows, each with its segment's place in `segments`, ascending.
    pub key_rows: Option<Vec<(usize, u32)>>,
}

impl Snapshot {
    /// Makes rows that are not stored anywhere readable as an append-only table.
    pub fn of_columns(table: Arc<Table>, columns: &[ArrayRef]) -> Result<Self> {
        let cells = columns.iter().map(|column| Cells::from_arrow(column)).collect::<Result<Vec<_>, _>>()?;
        let layout = Arc::new(Layout::new(table, Vec::new(), MergeFunctions::default()));
        let view = SegmentView::restore(SegmentBuilder::new(layout, &"system").append(&cells), None)?;
        Ok(Self { segments: vec![view], key_rows: None })
    }
}
