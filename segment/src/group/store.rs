//! A set of segments with their winners, and the key map over them.
//!
//! # Invariants
//! - The key map holds the address of each key's one winner, and of nothing else. (Under dedup with a time limit,
//!   a key's earlier rows stay live too.)
//! - The key and rank columns of every segment here have been opened, so reading them cannot fail.

use std::hash::BuildHasher;
use std::sync::Arc;

use itertools::Itertools;

use super::key_map::{Address, KeyHash, KeyMap};
use crate::PAGE_ROWS;
use crate::cells::{Cell, Cells};
use crate::error::{Result, SegmentError};
use crate::layout::Layout;
use crate::rewrite::Rewritten;
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBatches, SegmentId};
use crate::snapshot::{SegmentView, Snapshot};

const ADDRESS_PAGES: usize = (1 << 32) / PAGE_ROWS;

/// Hashes keys, outside the store's lock. Its seed is random, so nobody can prepare colliding keys.
#[derive(Clone, Default)]
pub(super) struct KeyHasher(foldhash::quality::RandomState);

impl KeyHasher {
    pub fn keys<'a>(&self, columns: Vec<&'a Cells>) -> Keys<'a> {
        let mut hashes = vec![0; columns.first().map_or(0, |cells| cells.rows())];
        for cells in &columns {
            for (row, hash) in hashes.iter_mut().enumerate() {
                *hash = match cells.get(row) {
                    Some(Cell::Word(word)) => self.0.hash_one((*hash, word)),
                    Some(Cell::Bytes(bytes)) => self.0.hash_one((*hash, bytes)),
                    None => self.0.hash_one(*hash),
                };
            }
        }
        Keys { columns, hashes: hashes.into_iter().map(KeyHash::new).collect() }
    }

    /// The hashes of stored rows, in the order of `rows`.
    pub fn stored(&self, layout: &Layout, segment: &Segment, rows: &RowSet) -> Result<Vec<KeyHash>> {
        layout.key.iter().chain(&layout.rank).try_for_each(|&column| segment.column(column).map(drop))?;
        let (mut hashes, mut batches) = (Vec::new(), SegmentBatches::new(rows));
        while !layout.key.is_empty()
            && let Some(batch) = batches.next(segment, &layout.key)?
        {
            let columns = layout.key.iter().map(|&column| segment.column(column)?.cells(&batch));
            hashes.append(&mut self.keys(columns.collect::<Result<Vec<_>>>()?.iter().collect()).hashes);
        }
        Ok(hashes)
    }
}

/// The keys of a batch.
pub(super) struct Keys<'a> {
    pub columns: Vec<&'a Cells>,
    pub hashes: Vec<KeyHash>,
}

/// A row in the store.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub view: &'a SegmentView,
    pub number: u32,
}

impl<'a> Row<'a> {
    /// For key and rank columns only.
    #[inline(always)]
    pub fn cell(self, column: usize) -> Option<Cell<'a>> {
        self.view.segment.resident(column).expect("opened when the segment was added").cell(self.number)
    }
}

struct Held {
    view: SegmentView,
    /// The address page of each of the segment's pages.
    pages: Vec<u32>,
}

impl Held {
    #[inline]
    fn address(&self, row: u32) -> Address {
        Address(self.pages[row as usize / PAGE_ROWS] * PAGE_ROWS as u32 + row % PAGE_ROWS as u32)
    }
}

/// The segments, and the way from an address to a row.
#[derive(Default)]
struct Segments {
    slots: slab::Slab<Held>,
    oldest_first: Vec<usize>,
    /// For each address page, its segment's slot and its first row.
    pages: slab::Slab<(u32, u32)>,
}

impl Segments {
    #[inline]
    fn locate(&self, address: Address) -> (usize, u32) {
        let (slot, first_row) = self.pages[address.0 as usize / PAGE_ROWS];
        (slot as usize, first_row + address.0 % PAGE_ROWS as u32)
    }

    #[inline]
    fn row(&self, address: Address) -> Row<'_> {
        let (slot, number) = self.locate(address);
        Row { view: &self.slots[slot].view, number }
    }

    #[inline]
    fn has_key(&self, address: Address, layout: &Layout, keys: &Keys, at: usize) -> bool {
        let row = self.row(address);
        layout.key.iter().zip(&keys.columns).all(|(&column, cells)| row.cell(column) == cells.get(at))
    }

    /// Touches the rows that a batch's keys are likely to meet, in one loop, so that their cache misses overlap.
    fn prefetch(&self, map: &KeyMap, layout: &Layout, keys: &Keys) {
        map.prefetch(&keys.hashes);
        let rows: Vec<_> =
            keys.hashes.iter().filter_map(|&hash| map.get(hash, |_| true)).map(|held| self.row(held)).collect();
        for &column in layout.key.iter().chain(layout.rank.first()) {
            let ends = rows.iter().map(|row| match row.cell(column) {
                Some(Cell::Word(word)) => word,
                Some(Cell::Bytes([first, .., last])) => i64::from(first ^ last),
                _ => 0,
            });
            std::hint::black_box(ends.fold(0, |all, end| all ^ end));
        }
    }

    fn slot_of(&self, id: SegmentId) -> Option<usize> {
        self.oldest_first.iter().rev().copied().find(|&slot| self.slots[slot].view.segment.id() == id)
    }

    fn make_room(&self, rows: usize) -> Result<()> {
        match self.pages.len() + rows.div_ceil(PAGE_ROWS) <= ADDRESS_PAGES {
            true => Ok(()),
            false => Err(SegmentError::Full(1 << 32)),
        }
    }

    fn add(&mut self, view: SegmentView, place: usize) -> usize {
        let slot = self.slots.insert(Held { view, pages: Vec::new() });
        self.oldest_first.insert(place, slot);
        self.give_addresses(slot);
        slot
    }

    fn give_addresses(&mut self, slot: usize) {
        let held = &mut self.slots[slot];
        for first_row in (held.pages.len() * PAGE_ROWS..held.view.segment.rows()).step_by(PAGE_ROWS) {
            held.pages.push(self.pages.insert((slot as u32, first_row as u32)) as u32);
        }
    }

    fn remove_where(&mut self, mut gone: impl FnMut(&SegmentView) -> bool) -> Vec<SegmentView> {
        let removed = self.oldest_first.extract_if(.., |slot| gone(&self.slots[*slot].view)).collect::<Vec<_>>();
        let remove = |slot| {
            let held = self.slots.remove(slot);
            held.pages.iter().for_each(|&page| _ = self.pages.remove(page as usize));
            held.view
        };
        removed.into_iter().map(remove).collect()
    }
}

/// What becomes of a new row whose key has a winner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Loses,
    Replaces,
    /// It takes the key, and the earlier row stays live.
    Joins,
}

pub(super) struct Store {
    pub layout: Arc<Layout>,
    segments: Segments,
    keys: KeyMap,
}

impl Store {
    /// Rebuilds the key map from winners alone; no versions are compared again.
    pub fn restore(layout: Arc<Layout>, hasher: &KeyHasher, views: Vec<SegmentView>) -> Result<Self> {
        let keyed = views.iter().filter(|_| !layout.key.is_empty());
        let keys = KeyMap::with_capacity(keyed.map(SegmentView::winner_count).sum());
        let mut store = Self { layout, segments: Segments::default(), keys };
        for view in views {
            let winners = view.winners();
            let hashes = hasher.stored(&store.layout, &view.segment, &winners)?;
            store.segments.make_room(view.segment.rows())?;
            let slot = store.segments.add(view, store.segments.oldest_first.len());
            let Self { layout, segments, keys } = &mut store;
            let mut rows = winners.batches().flatten();
            for hashes in hashes.chunks(PAGE_ROWS) {
                keys.prefetch(hashes);
                for (&hash, row) in hashes.iter().zip(&mut rows) {
                    let address = segments.slots[slot].address(row);
                    let cells = |address, columns| cells_of(segments.row(address), columns);
                    let entry = keys.entry(hash, |other| cells(other, &layout.key).eq(cells(address, &layout.key)));
                    if entry.get().is_none_or(|other| cells(other, &layout.rank).lt(cells(address, &layout.rank))) {
                        entry.set(address);
                    }
                }
            }
        }
        Ok(store)
    }

    pub fn views(&self) -> impl Iterator<Item = &SegmentView> {
        self.segments.oldest_first.iter().map(|&slot| &self.segments.slots[slot].view)
    }

    /// In no order. Whoever changes winners through these keeps the key map right.
    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut SegmentView> {
        self.segments.slots.iter_mut().map(|(_, held)| &mut held.view)
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { segments: self.views().cloned().collect(), key_rows: None }
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn key_map_bytes(&self) -> usize {
        self.keys.heap_bytes()
    }

    /// The winner of each key.
    pub fn find<'a>(&'a self, keys: &'a Keys) -> impl Iterator<Item = Option<Row<'a>>> {
        self.segments.prefetch(&self.keys, &self.layout, keys);
        keys.hashes.iter().enumerate().map(|(at, &hash)| {
            let address = self.keys.get(hash, |address| self.segments.has_key(address, &self.layout, keys, at))?;
            Some(self.segments.row(address))
        })
    }

    pub fn make_room(&self, rows: usize) -> Result<()> {
        self.segments.make_room(rows)
    }

    /// Shows the rows that a consuming segment has gained, and returns how many of them lost.
    /// A truncated row always loses. A row for which `deletes` holds becomes a tombstone if it wins.
    pub fn publish(
        &mut self,
        segment: Arc<Segment>,
        keys: &Keys,
        is_truncated: impl Fn(usize) -> bool,
        deletes: impl Fn(usize) -> bool,
        judge: impl Fn(usize, Row) -> Verdict,
    ) -> usize {
        let Self { layout, segments, keys: map } = self;
        let (slot, first) = match segments.slot_of(segment.id()) {
            Some(slot) => (slot, std::mem::replace(&mut segments.slots[slot].view.segment, segment).rows()),
            None => (segments.add(SegmentView::new(segment), segments.oldest_first.len()), 0),
        };
        segments.give_addresses(slot);
        let (mut wins, mut lost) = (vec![true; segments.slots[slot].view.segment.rows() - first], 0);
        segments.prefetch(map, layout, keys);
        for (at, &hash) in keys.hashes.iter().enumerate() {
            if is_truncated(at) {
                (wins[at], lost) = (false, lost + 1);
                continue;
            }
            let entry = map.entry(hash, |address| segments.has_key(address, layout, keys, at));
            match entry.get().map(|held| (judge(at, segments.row(held)), segments.locate(held))) {
                Some((Verdict::Loses, _)) => {
                    (wins[at], lost) = (false, lost + 1);
                    continue;
                }
                Some((Verdict::Replaces, (held, row))) if held == slot && row as usize >= first => {
                    wins[row as usize - first] = false;
                }
                Some((Verdict::Replaces, (held, row))) => {
                    let view = &mut segments.slots[held].view;
                    _ = view.live.remove(row) || view.tombstones.remove(row);
                }
                Some((Verdict::Joins, _)) | None => {}
            }
            entry.set(segments.slots[slot].address((first + at) as u32));
        }
        let winners = |deleting: bool| {
            let (wins, deletes) = (&wins, &deletes);
            (0..wins.len()).filter(move |&at| wins[at] && deletes(at) == deleting).map(|at| (first + at) as u32)
        };
        let view = &mut segments.slots[slot].view;
        view.live.extend(winners(false));
        view.tombstones.extend(winners(true));
        lost
    }

    /// Swaps the inputs of a rewrite for its output, whose keys hash to `hashes`. Returns the inputs, to be freed
    /// outside the lock.
    pub fn install(&mut self, rewritten: &Rewritten, segment: Arc<Segment>, hashes: &[KeyHash]) -> Vec<SegmentView> {
        let Self { segments, keys, .. } = self;
        let view = rewritten.translate(segment, |id| Some(&segments.slots[segments.slot_of(id)?].view));
        let is_input = |view: &SegmentView| rewritten.replaces(view.segment.id());
        let first_input = segments.oldest_first.iter().position(|&slot| is_input(&segments.slots[slot].view));
        let new = segments.add(view, first_input.unwrap_or(segments.oldest_first.len()));
        for (input, moves) in rewritten.moves().filter(|_| !hashes.is_empty()) {
            let Some(old) = segments.slot_of(input) else { continue };
            for moves in &moves.chunks(PAGE_ROWS) {
                let moves = moves.collect_vec();
                let hashes: Vec<_> = moves.iter().map(|&(_, to)| hashes[to as usize]).collect();
                keys.prefetch(&hashes);
                for ((from, to), hash) in moves.into_iter().zip(hashes) {
                    let from = segments.slots[old].address(from);
                    let entry = keys.entry(hash, |address| address == from);
                    if entry.get().is_some() {
                        entry.set(segments.slots[new].address(to));
                    }
                }
            }
        }
        segments.remove_where(is_input)
    }

    /// Drops the segments that have no winner left. None of them may still be consuming.
    pub fn drop_superseded(&mut self) -> Vec<SegmentView> {
        self.segments.remove_where(|view| view.winner_count() == 0)
    }

    /// Removes the winners that `choose` picks in each segment, as if their keys had never been seen.
    pub fn forget(&mut self, hasher: &KeyHasher, choose: impl Fn(&SegmentView) -> Result<RowSet>) -> Result<()> {
        for (_, held) in &mut self.segments.slots {
            let rows = choose(&held.view)?;
            let hashes = hasher.stored(&self.layout, &held.view.segment, &rows)?;
            for (row, hash) in rows.iter().zip(hashes) {
                let gone = held.address(row);
                self.keys.entry(hash, |address| address == gone).remove();
            }
            held.view.live.subtract(&rows);
            held.view.tombstones.subtract(&rows);
        }
        Ok(())
    }
}

fn cells_of<'a>(row: Row<'a>, columns: &'a [usize]) -> impl Iterator<Item = Option<Cell<'a>>> {
    columns.iter().map(move |&column| row.cell(column))
}
