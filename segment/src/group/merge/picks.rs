//! For one column, where each key's merged value is so far. Values are copied once, at the end.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use itertools::Itertools;

use crate::error::Result;
use crate::segment::Segment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pick {
    Null,
    /// A row of the batch.
    New(u32),
    /// A place among the stored winners.
    Stored(u32),
    /// A wave, and a row of its results.
    Combined(u32, u32),
}

pub(super) struct Picks<'a> {
    column: usize,
    pub new: ArrayRef,
    stored: &'a [(Arc<Segment>, u32)],
    /// Each wave's results, for as long as some slot picks from them.
    combined: Vec<(Option<ArrayRef>, usize)>,
    picks: Vec<Pick>,
}

impl<'a> Picks<'a> {
    pub fn new(column: usize, new: ArrayRef, stored: &'a [(Arc<Segment>, u32)], picks: Vec<Pick>) -> Self {
        Self { column, new, stored, combined: Vec::new(), picks }
    }

    #[inline]
    pub fn set(&mut self, slot: usize, pick: Pick) {
        if let Pick::Combined(wave, _) = std::mem::replace(&mut self.picks[slot], pick) {
            let (results, users) = &mut self.combined[wave as usize];
            *users -= 1;
            results.take_if(|_| *users == 0);
        }
    }

    pub fn is_null(&self, slot: usize) -> bool {
        match self.picks[slot] {
            Pick::Combined(wave, row) => {
                self.combined[wave as usize].0.as_ref().is_none_or(|r| r.is_null(row as usize))
            }
            pick => pick == Pick::Null,
        }
    }

    pub fn set_combined(&mut self, slots: &[usize], results: ArrayRef) {
        let wave = self.combined.len() as u32;
        self.combined.push((Some(results), slots.len()));
        slots.iter().zip(0..).for_each(|(&slot, row)| self.set(slot, Pick::Combined(wave, row)));
    }

    pub fn values(&self, slots: &[usize]) -> Result<ArrayRef> {
        let picks = || slots.iter().map(|&slot| self.picks[slot]);
        if picks().all(|pick| matches!(pick, Pick::New(_) | Pick::Null)) {
            let rows: UInt32Array =
                picks().map(|pick| if let Pick::New(row) = pick { Some(row) } else { None }).collect();
            return Ok(take(&self.new, &rows, None)?);
        }
        let mut arrays = vec![new_null_array(self.new.data_type(), 1), self.new.clone()];
        let stored =
            picks().filter_map(|pick| if let Pick::Stored(place) = pick { Some(place as usize) } else { None });
        let (stored, mut sources) = (stored.sorted_unstable().collect_vec(), Vec::new());
        for places in stored.chunk_by(|&a, &b| Arc::ptr_eq(&self.stored[a].0, &self.stored[b].0)) {
            let rows = places.iter().map(|&place| self.stored[place].1).collect_vec();
            sources.resize(places[places.len() - 1] + 1, (0, 0));
            places.iter().zip(0..).for_each(|(&place, row)| sources[place] = (arrays.len(), row));
            arrays.push(self.stored[places[0]].0.column(self.column)?.read(&rows)?);
        }
        let waves = picks().filter_map(|pick| if let Pick::Combined(wave, _) = pick { Some(wave) } else { None });
        let (waves, first_wave) = (waves.dedup().sorted_unstable().dedup().collect_vec(), arrays.len());
        arrays.extend(waves.iter().filter_map(|&wave| self.combined[wave as usize].0.clone()));
        let source = |pick| match pick {
            Pick::Null => (0, 0),
            Pick::New(row) => (1, row as usize),
            Pick::Stored(place) => sources[place as usize],
            Pick::Combined(wave, row) => (first_wave + waves.partition_point(|&earlier| earlier < wave), row as usize),
        };
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &picks().map(source).collect_vec())?)
    }
}
