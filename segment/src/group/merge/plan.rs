//! Decides what each row of a batch does to its key, from versions alone.

use std::sync::Arc;

use hashbrown::HashTable;

use super::stamps::{FLOOR, Stamp, StampId, Stamps, Version};
use crate::cells::{Cell, Cells};
use crate::error::Result;
use crate::group::batch::{Order, Rows};
use crate::group::store::{Keys, Row};
use crate::layout::Layout;
use crate::segment::Segment;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// The row takes the place of what was there, but for its unchanged columns.
    Replace,
    Merge,
    /// A delete by key, which keeps only key and versions.
    Erase,
    /// A delete of what is deleted already.
    Keep,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub row: usize,
    pub slot: usize,
    pub action: Action,
    pub stamp: StampId,
    pub late: bool,
    pub deletes: bool,
}

/// One key of the batch, or a late row that is stored only to be flagged.
#[derive(Default)]
pub(super) struct Slot {
    /// The stored winner's place in [`Plan::stored`], and its stamp.
    pub stored: Option<(usize, StampId)>,
    /// That of the key's winner so far; `None` if it has none.
    pub order: Option<Order>,
    pub live: bool,
    pub floor: Option<StampId>,
    pub loses: bool,
    pub steps: usize,
    pub last_row: usize,
}

pub(super) struct Plan {
    pub slots: Vec<Slot>,
    /// Wave `n` holds each key's `n`th step.
    pub waves: Vec<Vec<Step>>,
    /// The stored winners of the batch's keys, by segment and row.
    pub stored: Vec<(Arc<Segment>, u32)>,
    /// What their `$versions` say: slot, column id and stamp.
    pub column_stamps: Vec<(usize, u16, Option<StampId>)>,
    pub stamps: Stamps,
    pub late: usize,
    /// For each slot, the highest stamp in each lane.
    latest: Vec<Option<StampId>>,
    lanes: usize,
}

impl Plan {
    /// `found` has the winner of each row's key.
    pub fn new(
        layout: &Layout,
        rows: &Rows,
        keys: &Keys,
        source: i64,
        found: Vec<Option<Row>>,
        floor: Option<Order>,
    ) -> Result<Self> {
        let upsert = layout.upsert().expect("only upsert tables merge");
        let (slots, waves, stored, column_stamps, stamps, latest) = Default::default();
        let lanes = upsert.comparison_columns.len().max(1);
        let mut plan = Self { slots, waves, stored, column_stamps, stamps, late: 0, latest, lanes };
        let slot_of_row = plan.load(layout, keys, &found)?;

        let versions = upsert.comparison_columns.iter().map(|&column| Cells::from_arrow(&rows.columns[column]));
        let (versions, deletes) = (versions.collect::<Result<Vec<_>, _>>()?, layout.deletes(rows)?);
        for (row, slot) in slot_of_row.into_iter().enumerate() {
            let order = Order { time_us: rows.times_us[row], source };
            if floor.is_some_and(|floor| order < floor) {
                plan.late += 1;
            } else if rows.is_erase(row) {
                plan.erase(row, slot, order, versions.is_empty());
            } else {
                let set =
                    versions.iter().enumerate().find_map(|(lane, cells)| Some((lane as u8, cells.get(row)?.into())));
                let (lane, version) = set.unwrap_or((0, Version::None));
                let stamp = plan.stamps.add(Stamp { lane, version, order });
                plan.put(
                    upsert,
                    Step { row, slot, action: Action::Replace, stamp, late: false, deletes: deletes.value(row) },
                );
            }
        }
        Ok(plan)
    }

    fn add_slot(&mut self) -> usize {
        self.slots.push(Slot::default());
        self.latest.resize(self.slots.len() * self.lanes, None);
        self.slots.len() - 1
    }

    /// Gives each distinct key a slot that holds what is stored for it, and returns each row's slot.
    fn load(&mut self, layout: &Layout, keys: &Keys, found: &[Option<Row>]) -> Result<Vec<usize>> {
        let (mut firsts, mut winners) = (HashTable::<(usize, usize)>::with_capacity(keys.hashes.len()), Vec::new());
        let slot_of = |(row, winner): (usize, Option<Row<'_>>)| {
            let same_key = |&(first, _): &_| keys.columns.iter().all(|cells| cells.get(first) == cells.get(row));
            let entry = firsts.entry(keys.hashes[row].spread(), same_key, |&(first, _)| keys.hashes[first].spread());
            let first = entry.or_insert_with(|| {
                let slot = self.add_slot();
                winners.extend(winner.map(|winner| (winner.view.segment.id(), winner.number, slot, row)));
                (row, slot)
            });
            first.get().1
        };
        let slot_of_row = found.iter().copied().enumerate().map(slot_of).collect();
        winners.sort_unstable();
        for (winner, slot) in winners.into_iter().filter_map(|(.., slot, row)| Some((found[row]?, slot))) {
            self.load_winner(layout, slot, winner)?;
        }
        Ok(slot_of_row)
    }

    fn load_winner(&mut self, layout: &Layout, slot: usize, winner: Row) -> Result<()> {
        let (order, columns) = (Order::of(layout, |column| winner.cell(column)), &layout.rank[..layout.rank.len() - 2]);
        for lane in 0..self.lanes {
            let version =
                columns.get(lane).map_or(Some(Version::None), |&column| winner.cell(column).map(Version::from));
            let stamp = version.map(|version| self.stamps.add(Stamp { lane: lane as u8, version, order }));
            self.latest[slot * self.lanes + lane] = stamp;
        }
        self.slots[slot] =
            Slot { order: Some(order), live: winner.view.live.contains(winner.number), ..Slot::default() };
        let stamp = self.row_stamp(slot);
        self.slots[slot].stored = Some((self.stored.len(), self.stamps.add(stamp)));
        self.stored.push((winner.view.segment.clone(), winner.number));
        if layout.versions_column() < layout.columns.len()
            && let Some(Cell::Bytes(versions)) =
                winner.view.segment.column(layout.versions_column())?.cell(winner.number)
        {
            self.stamps.decode(versions, |column, stamp| match column {
                FLOOR => self.slots[slot].floor = stamp,
                _ => self.column_stamps.push((slot, column, stamp)),
            });
        }
        Ok(())
    }

    /// The stamp that a slot's row has once it is stored.
    pub fn row_stamp(&self, slot: usize) -> Stamp {
        let order = self.slots[slot].order.unwrap_or_default();
        match self.latest[slot * self.lanes..][..self.lanes].iter().flatten().next() {
            Some(&first) => Stamp { order, ..self.stamps[first].clone() },
            None => Stamp { lane: 0, version: Version::None, order },
        }
    }

    /// A stored row has one order for all its versions. So it is here, or ties would depend on where batches end.
    fn set_order(&mut self, slot: usize, order: Order) {
        self.slots[slot].order = Some(order);
        for latest in self.latest[slot * self.lanes..][..self.lanes].iter_mut().flatten() {
            if self.stamps[*latest].order != order {
                *latest = self.stamps.add(Stamp { order, ..self.stamps[*latest].clone() });
            }
        }
    }

    fn erase(&mut self, row: usize, slot: usize, order: Order, by_order_alone: bool) {
        let Slot { order: held, live, .. } = self.slots[slot];
        if held.is_some_and(|held| order < held) {
            self.late += 1;
            return;
        }
        // With no row to take a version from, a tombstone could block nothing.
        if held.is_none() && !by_order_alone {
            return;
        }
        self.slots[slot].live = false;
        self.set_order(slot, order);
        let stamp = self.stamps.add(self.row_stamp(slot));
        self.latest[slot * self.lanes + usize::from(self.stamps[stamp].lane)] = Some(stamp);
        let action = if live || held.is_none() { Action::Erase } else { Action::Keep };
        self.schedule(Step { row, slot, action, stamp, late: false, deletes: true });
    }

    fn put(&mut self, upsert: &gamay_spec::Upsert, mut step: Step) {
        let Stamp { lane, order, .. } = self.stamps[step.stamp];
        let (latest, slot) = (&mut self.latest[step.slot * self.lanes + usize::from(lane)], &mut self.slots[step.slot]);
        let is_behind =
            |held: Option<StampId>| held.is_some_and(|held| self.stamps.is_before(step.stamp, held) == Some(true));
        let merges = upsert.partial.is_some() && slot.live && !step.deletes;
        step.action = if merges { Action::Merge } else { Action::Replace };
        step.late = is_behind(*latest);
        if !step.late {
            if !slot.live {
                slot.floor = *latest;
            }
            (*latest, slot.live) = (Some(step.stamp), !step.deletes);
            self.set_order(step.slot, order);
            return self.schedule(step);
        }
        self.late += 1;
        if merges && !upsert.drop_out_of_order && !is_behind(slot.floor) {
            self.schedule(step);
        } else if upsert.out_of_order_column.is_some() {
            let slot = self.add_slot();
            self.slots[slot] = Slot { order: Some(order), loses: true, ..Slot::default() };
            self.schedule(Step { slot, action: Action::Replace, ..step });
        }
    }

    fn schedule(&mut self, step: Step) {
        let slot = &mut self.slots[step.slot];
        if slot.steps == self.waves.len() {
            self.waves.push(Vec::new());
        }
        self.waves[slot.steps].push(step);
        (slot.steps, slot.last_row) = (slot.steps + 1, step.row);
    }
}
