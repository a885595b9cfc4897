//! Applies one batch: check, merge if need be, append, then publish.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use gamay_spec::Mode;
use parking_lot::MutexGuard;

use super::batch::{Batch, Change, Order, Rejected, Rows};
use super::journal::Published;
use super::store::{Row, Verdict};
use super::{Group, Part, State, merge, rejects};
use crate::cells::{Cell, Cells, number_of_word};
use crate::error::Result;
use crate::key_set::KeySet;
use crate::row_set::RowSet;
use crate::segment::SegmentBuilder;
use crate::snapshot::SegmentView;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// Rows that passed the checks.
    pub rows: usize,
    /// Those of them that were older than their key's winner, or duplicates.
    pub late: usize,
    pub rejected: usize,
}

/// Rows as they are stored.
pub(super) struct Resolved {
    /// One for each column of the layout.
    pub cells: Vec<Cells>,
    pub deletes: BooleanBuffer,
    pub contest: Contest,
}

/// How a row is judged against its key's winner.
pub(super) enum Contest {
    ByTheTablesRule,
    ByOrderAlone,
    /// A merge has decided already, under the same turn.
    Wins(Vec<bool>),
}

/// One batch on its way in.
struct Application<'a> {
    group: &'a Group,
    source: i64,
    turn: Option<MutexGuard<'a, ()>>,
    rejected: Vec<Rejected>,
    applied: Applied,
}

impl Group {
    /// After an error the group may have lost track of the batch's partition, and must be restored from a commit.
    pub fn apply(&self, mut batch: Batch) -> Result<Applied> {
        let _gate = self.gate.read();
        let source = self.layout.order_source(batch.partition, batch.progress.depth);
        let rejected = std::mem::take(&mut batch.rejected);
        let mut application = Application { group: self, source, turn: None, rejected, applied: Applied::default() };
        let (resolved, truncate) = match std::mem::replace(&mut batch.change, Change::None) {
            Change::None => (None, None),
            Change::Rows(rows) => (application.resolve(rows)?, None),
            Change::MoveKey { delete, new_key } => (application.move_key(delete, &new_key)?, None),
            Change::Truncate { time_us } => (None, Some(Order { time_us, source })),
        };
        let Application { turn, rejected, mut applied, .. } = application;
        let rejects = (!rejected.is_empty()).then(|| rejects::to_cells(&self.layout.table.name, &batch, rejected));
        let (partition, rejects) = (batch.partition.clone(), rejects.transpose()?);
        applied.rejected = rejects.as_ref().map_or(0, |cells| cells[0].rows());
        let published = Published { partition, progress: batch.progress, rows: resolved, truncate, rejects };
        applied.late += self.publish(&Arc::new(published), turn)?;
        Ok(applied)
    }

    /// Appends and shows a batch, and returns how many of its rows turned out to be late. The caller holds the gate.
    pub(super) fn publish(&self, batch: &Arc<Published>, turn: Option<MutexGuard<()>>) -> Result<usize> {
        let (mut builder, mut late) = (self.consuming.lock().remove(&batch.partition), 0);
        let appended = batch.rows.as_ref().map(|resolved| {
            let builder = builder.get_or_insert_with(|| SegmentBuilder::new(self.layout.clone(), &batch.partition));
            let keys = self.hasher.keys(self.layout.key.iter().map(|&column| &resolved.cells[column]).collect());
            let before = builder.heap_bytes;
            (resolved, builder.append(&resolved.cells), keys, before)
        });

        let _turn = turn.unwrap_or_else(|| self.turn.lock());
        self.change(|state| {
            if let Some((resolved, segment, keys, bytes_before)) = appended {
                state.open_bytes += segment.bytes().saturating_sub(bytes_before);
                // A truncate in another partition may have come first, or since these rows were resolved.
                let truncated_at = state.truncated_at;
                let is_truncated = |at| truncated_at.is_some_and(|floor| self.order_of(resolved, at) < floor);
                let store = state.store_mut(Part::Rows);
                store.make_room(resolved.deletes.len())?;
                let judge = |at, held: Row| self.judge(resolved, at, held);
                let lost = store.publish(segment, &keys, is_truncated, |at| resolved.deletes.value(at), judge);
                late = if matches!(resolved.contest, Contest::Wins(_)) { 0 } else { lost };
            }
            if let Some(order) = batch.truncate {
                self.truncate(state, order)?;
            }
            if let Some(cells) = &batch.rejects {
                self.keep_rejects(state, cells)?;
            }
            state.progress.insert(batch.partition.clone(), batch.progress.clone());
            self.journal.get().inspect(|journal| journal.published(batch));
            Ok(())
        })?;
        self.consuming.lock().extend(builder.map(|builder| (batch.partition.clone(), builder)));
        Ok(late)
    }

    /// The records that would be rejected if `rows` were applied now. Nothing changes.
    pub fn rehearse(&self, rows: Rows) -> Result<Vec<Rejected>> {
        let (rejected, applied) = Default::default();
        let mut application = Application { group: self, source: i64::MAX, turn: None, rejected, applied };
        application.resolve(rows)?;
        // A merge's own error quotes stored values, which whoever writes may have no right to read.
        for (_, reason) in &mut application.rejected {
            if let Some((column, _)) = reason.split_once(merge::FAULT) {
                *reason = format!("{column}{}: the result overflows, or its expression fails", merge::FAULT);
            }
        }
        Ok(application.rejected)
    }

    fn order_of(&self, resolved: &Resolved, at: usize) -> Order {
        Order::of(&self.layout, |column| resolved.cells[column].get(at))
    }

    #[inline]
    fn judge(&self, resolved: &Resolved, at: usize, held: Row) -> Verdict {
        let is_not_behind = |columns: &[usize]| {
            let mut comparisons = columns.iter().map(|&column| resolved.cells[column].get(at).cmp(&held.cell(column)));
            comparisons.find(|ordering| ordering.is_ne()) != Some(Ordering::Less)
        };
        let rank = &self.layout.rank;
        let wins = match (&resolved.contest, &self.layout.table.mode) {
            (Contest::Wins(wins), _) => wins[at],
            (Contest::ByOrderAlone, _) => is_not_behind(&rank[rank.len() - 2..]),
            (_, &Mode::Dedup { ttl: Some((column, ttl)) }) => {
                let number = |cell| match cell {
                    Some(Cell::Word(word)) => number_of_word(word, self.layout.table.columns[column].data_type),
                    _ => f64::NAN,
                };
                let expired = number(resolved.cells[column].get(at)) - number(held.cell(column)) > ttl;
                return if expired { Verdict::Joins } else { Verdict::Loses };
            }
            (_, Mode::Dedup { ttl: None }) => false,
            _ => is_not_behind(rank),
        };
        if wins { Verdict::Replaces } else { Verdict::Loses }
    }

    fn truncate(&self, state: &mut State, order: Order) -> Result<()> {
        let is_upsert = self.layout.upsert().is_some();
        state.truncated_at = state.truncated_at.max(is_upsert.then_some(order));
        state.store_mut(Part::Rows).forget(&self.hasher, |view: &SegmentView| {
            let is_earlier =
                |&number: &u32| !is_upsert || Order::of(&self.layout, |at| Row { view, number }.cell(at)) <= order;
            Ok(RowSet::of(view.segment.rows(), view.winners().iter().filter(is_earlier)))
        })
    }

    fn keep_rejects(&self, state: &mut State, cells: &[Cells]) -> Result<()> {
        let new = || SegmentBuilder::new(rejects::rejects_layout().clone(), &self.layout.table.name);
        let builder = state.rejects.get_or_insert_with(new);
        let (before, segment) = (builder.heap_bytes, builder.append(cells));
        state.open_bytes += segment.bytes().saturating_sub(before);
        let store = state.store_mut(Part::Rejects);
        store.make_room(cells[0].rows())?;
        store.publish(segment, &self.hasher.keys(Vec::new()), |_| false, |_| false, |_, _| Verdict::Joins);
        Ok(())
    }
}

impl Application<'_> {
    fn take_turn(&mut self) {
        self.turn.get_or_insert_with(|| self.group.turn.lock());
    }

    fn resolve(&mut self, rows: Rows) -> Result<Option<Resolved>> {
        let layout = &self.group.layout;
        let faults = layout.faults(&rows)?;
        let mut rows = rows.without(faults, &mut self.rejected)?;
        if layout.table.ingestion.aggregates {
            // A default is part of the key that the row is grouped by.
            rows.columns = layout.with_defaults(rows.columns)?;
        }
        if layout.upsert().is_none() || layout.table.ingestion.aggregates {
            let erases = rows.erases.take();
            rows = rows.select(|row| erases.as_ref().is_none_or(|erases| !erases.value(row)))?;
        }
        if rows.is_empty() {
            return Ok(None);
        }
        if merge::is_needed(layout, &rows) {
            self.take_turn();
            return merge::resolve(self.group, rows, self.source, &mut self.rejected, &mut self.applied);
        }
        self.applied.rows = rows.len();
        let deletes = layout.deletes(&rows)?;
        let mut cells = to_cells(&layout.with_defaults(rows.columns)?)?;
        if layout.upsert().is_some() {
            cells.extend([Cells::words(rows.times_us), Cells::words(vec![self.source; deletes.len()])]);
        }
        Ok(Some(Resolved { cells, deletes, contest: Contest::ByTheTablesRule }))
    }

    /// Both keys get a tombstone with the row's values. The old key's lets a replay of the move find them again.
    fn move_key(&mut self, delete: Rows, new_key: &[ArrayRef]) -> Result<Option<Resolved>> {
        self.take_turn();
        let (group, layout) = (self.group, &self.group.layout);
        let old_key: Vec<_> = layout.key.iter().map(|&column| delete.columns[column].clone()).collect();
        let is_whole = layout.upsert().is_some() && old_key.iter().chain(new_key).all(|part| part.null_count() == 0);
        let found = is_whole.then(|| group.snapshot_of_keys(&KeySet::new(&old_key)?)).transpose()?.unwrap_or_default();
        let Some(&[(place, row)]) = found.key_rows.as_deref() else { return self.resolve(delete) };
        // No database moves a row onto a live key, so this is a replay, and the old key may be another row's by now.
        if group.snapshot_of_keys(&KeySet::new(new_key)?)?.key_rows.is_some_and(|rows| !rows.is_empty()) {
            return self.resolve(delete);
        }
        let segment = &found.segments[place].segment;
        let copies = (0..layout.columns.len()).map(|column| segment.column(column)?.cells(&[row, row]));
        let mut cells = copies.collect::<Result<Vec<_>>>()?;
        for ((&column, old), new) in layout.key.iter().zip(&old_key).zip(new_key) {
            cells[column] = Cells::from_arrow(&concat(&[old, new])?)?;
        }
        cells[layout.order_time_column()] = Cells::words(vec![delete.times_us[0]; 2]);
        cells[layout.order_time_column() + 1] = Cells::words(vec![self.source; 2]);
        self.applied.rows = 1;
        Ok(Some(Resolved { cells, deletes: BooleanBuffer::new_set(2), contest: Contest::ByOrderAlone }))
    }
}

impl Order {
    pub(super) fn of<'a>(layout: &crate::Layout, cell: impl Fn(usize) -> Option<Cell<'a>>) -> Self {
        let word = |column| if let Some(Cell::Word(word)) = cell(column) { word } else { i64::MIN };
        Self { time_us: word(layout.order_time_column()), source: word(layout.order_time_column() + 1) }
    }
}

pub(super) fn to_cells(columns: &[ArrayRef]) -> Result<Vec<Cells>> {
    columns.iter().map(|column| Ok(Cells::from_arrow(column)?)).collect()
}
