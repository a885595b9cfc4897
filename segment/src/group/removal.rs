//! Takes stored rows out of a table, for retention, purges and dropped segments. The next commit makes it durable.

use hashbrown::HashMap;

use super::{Group, Part};
use crate::error::Result;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentId};
use crate::snapshot::SegmentView;

/// Narrows some rows of a segment to those that it picks. It gives the same answer for a row each time.
pub type Choice<'a> = dyn Fn(&Segment, &mut RowSet) -> Result<()> + 'a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// In an upsert table the row becomes a tombstone, which goes on blocking its key's older versions.
    Hide,
    /// Tombstones go too, as if their keys had never been seen.
    Forget,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Removed {
    pub live: usize,
    /// Tombstones included.
    pub winners: usize,
}

impl Group {
    /// Removes, in one step, all the winners that `choice` picks.
    pub fn remove(&self, removal: Removal, choice: &Choice) -> Result<Removed> {
        let candidates = |view: &SegmentView| if removal == Removal::Hide { view.live_rows() } else { view.winners() };
        let choose = |known: &HashMap<SegmentId, RowSet>| -> Result<_> {
            let mut chosen = HashMap::new();
            for view in self.snapshot(Part::Rows)?.segments {
                let (mut rows, mut earlier) = (candidates(&view), RowSet::empty(view.segment.rows()));
                if let Some(known) = known.get(&view.segment.id()) {
                    earlier.unite(known);
                    earlier.intersect(&rows);
                    rows.subtract(&RowSet::full(known.capacity()));
                }
                if !rows.is_empty() {
                    choice(&view.segment, &mut rows)?;
                }
                rows.unite(&earlier);
                chosen.insert(view.segment.id(), rows);
            }
            Ok(chosen)
        };
        // Batches wait only while the rows that came meanwhile are tested.
        let chosen = choose(&HashMap::new())?;
        if chosen.values().all(RowSet::is_empty) {
            return Ok(Removed::default());
        }
        let _gate = self.gate.write();
        let chosen = choose(&chosen)?;
        self.change(|state| {
            let store = state.store_mut(Part::Rows);
            let live_count = |store: &super::Store| store.views().map(|view| view.live.count()).sum::<usize>();
            let (before, rows_of) = (live_count(store), |view: &SegmentView| chosen[&view.segment.id()].clone());
            match removal == Removal::Hide && self.layout.upsert().is_some() && !self.layout.table.ingestion.aggregates
            {
                true => store.views_mut().for_each(|view| view.bury(&rows_of(view))),
                false => store.forget(&self.hasher, |view| Ok(rows_of(view)))?,
            }
            Ok(Removed { live: before - live_count(store), winners: chosen.values().map(RowSet::count).sum() })
        })
    }
}
