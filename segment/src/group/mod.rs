//! A key group: the partitions of a table that share one key map, one snapshot and one chain of commits.
//!
//! # Invariants
//! - A batch's rows, rejects and position become visible in one step under `state`.
//! - A cut or a removal falls between batches: batches and installs hold `gate` shared, and those two hold it alone.
//! - Only the holder of `turn` changes which row wins. A merge holds it from probe to publish; a plain upsert appends
//!   and indexes first, in parallel with other partitions.
//! - Locks are taken in that order: `gate`, `turn`, `state`.

mod apply;
mod batch;
mod journal;
mod key_map;
mod merge;
mod rejects;
mod removal;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use apply::Applied;
pub use batch::{Batch, Change, Order, Rejected, Rows};
use gamay_spec::{PartitionId, Progress};
use hashbrown::HashMap;
pub use journal::{Journal, Published};
pub(crate) use merge::combine;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
pub use rejects::{rejects_layout, system_table};
pub use removal::{Choice, Removal, Removed};
use store::{KeyHasher, Store};

use crate::cells::number_of_word;
use crate::error::{Result, SegmentError};
use crate::key_set::KeySet;
use crate::layout::Layout;
use crate::rewrite::{Rewrite, Rewritten};
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBuilder};
use crate::snapshot::{SegmentView, Snapshot};

/// The two sets of segments that a group keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Rows,
    Rejects,
}

impl Part {
    pub const BOTH: [Self; 2] = [Self::Rows, Self::Rejects];
}

/// All that must be durable for a group to go on from one instant.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// By [`Part`], oldest first.
    pub segments: [Vec<SegmentView>; 2],
    pub progress: BTreeMap<PartitionId, Progress>,
    /// Rows before this are dropped, however late they arrive.
    pub truncated_at: Option<Order>,
}

/// A checkpoint whose consuming segments take no more rows, and the rewrites that seal them.
pub struct Cut {
    pub checkpoint: Checkpoint,
    pub seals: Vec<(Part, Rewrite)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub keys: usize,
    pub key_map_bytes: usize,
    /// Those being sealed included.
    pub consuming_bytes: usize,
    /// Of the consuming segments begun since the last cut.
    pub open_bytes: usize,
}

struct State {
    stores: [Store; 2],
    rejects: Option<SegmentBuilder>,
    progress: BTreeMap<PartitionId, Progress>,
    truncated_at: Option<Order>,
    open_bytes: usize,
    /// False during a change, and for good if that change fails or panics.
    intact: bool,
}

impl State {
    fn rows(&self) -> &Store {
        &self.stores[Part::Rows as usize]
    }

    fn store_mut(&mut self, part: Part) -> &mut Store {
        &mut self.stores[part as usize]
    }
}

pub struct Group {
    layout: Arc<Layout>,
    hasher: KeyHasher,
    gate: RwLock<()>,
    turn: Mutex<()>,
    state: RwLock<State>,
    /// A partition takes its own out for the length of a batch.
    consuming: Mutex<HashMap<PartitionId, SegmentBuilder>>,
    journal: OnceLock<Arc<dyn Journal>>,
}

impl Group {
    pub fn restore(layout: Arc<Layout>, checkpoint: Checkpoint) -> Result<Self> {
        let Checkpoint { segments: [rows, rejects], progress, truncated_at } = checkpoint;
        let hasher = KeyHasher::default();
        let stores = [
            Store::restore(layout.clone(), &hasher, rows)?,
            Store::restore(rejects_layout().clone(), &hasher, rejects)?,
        ];
        let state = State { stores, rejects: None, progress, truncated_at, open_bytes: 0, intact: true };
        let (gate, turn, consuming, journal) = Default::default();
        Ok(Self { layout, hasher, gate, turn, state: RwLock::new(state), consuming, journal })
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    fn read(&self) -> Result<RwLockReadGuard<'_, State>> {
        Some(self.state.read()).filter(|state| state.intact).ok_or(SegmentError::Interrupted)
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
        let mut state = self.state.write();
        if !std::mem::take(&mut state.intact) {
            return Err(SegmentError::Interrupted);
        }
        let result = change(&mut state)?;
        state.intact = true;
        Ok(result)
    }

    pub fn snapshot(&self, part: Part) -> Result<Snapshot> {
        Ok(self.read()?.stores[part as usize].snapshot())
    }

    /// A snapshot that knows the live rows of some keys.
    pub fn snapshot_of_keys(&self, keys: &KeySet) -> Result<Snapshot> {
        let keys = self.hasher.keys(keys.columns.iter().collect());
        let state = self.read()?;
        let segments: Vec<_> = state.rows().views().cloned().collect();
        let live = state.rows().find(&keys).flatten().filter(|row| row.view.live.contains(row.number));
        let found: Vec<_> = live.map(|row| (row.view.segment.id(), row.number)).collect();
        drop(state);
        let places: HashMap<_, _> =
            segments.iter().enumerate().map(|(place, view)| (view.segment.id(), place)).collect();
        let mut key_rows: Vec<_> = found.into_iter().map(|(segment, row)| (places[&segment], row)).collect();
        key_rows.sort_unstable();
        Ok(Snapshot { segments, key_rows: Some(key_rows) })
    }

    /// Whether any of the keys has a tombstone for its winner.
    pub fn has_deleted(&self, keys: &KeySet) -> Result<bool> {
        let keys = self.hasher.keys(keys.columns.iter().collect());
        Ok(self.read()?.rows().find(&keys).flatten().any(|row| row.view.tombstones.contains(row.number)))
    }

    pub fn progress(&self) -> BTreeMap<PartitionId, Progress> {
        self.state.read().progress.clone()
    }

    pub fn progress_of(&self, partition: &PartitionId) -> Option<Progress> {
        self.state.read().progress.get(partition).cloned()
    }

    /// Adds, moves or removes partitions that nothing is consuming.
    pub fn edit_progress(&self, edit: impl FnOnce(&mut BTreeMap<PartitionId, Progress>)) {
        edit(&mut self.state.write().progress);
    }

    /// The rows and bytes that a partition has consumed since the last cut.
    pub fn open_segment(&self, partition: &PartitionId) -> (usize, usize) {
        self.consuming.lock().get(partition).map_or((0, 0), |builder| (builder.rows, builder.heap_bytes))
    }

    pub fn usage(&self) -> Usage {
        let state = self.state.read();
        let segments = state.stores.iter().flat_map(Store::views).map(|view| &view.segment);
        Usage {
            keys: state.rows().key_count(),
            key_map_bytes: state.rows().key_map_bytes(),
            consuming_bytes: segments.filter(|segment| !segment.is_sealed()).map(|segment| segment.bytes()).sum(),
            open_bytes: state.open_bytes,
        }
    }

    /// Ends the consuming segments. Batches go on at once, into new ones.
    pub fn cut(&self) -> Result<Cut> {
        let gate = self.gate.write();
        let rows = self.consuming.lock().drain().map(|(_, builder)| builder).collect();
        let (checkpoint, rejects, _freed_outside_the_lock) = self.change(|state| {
            self.expire_tombstones(state.store_mut(Part::Rows))?;
            let superseded = state.store_mut(Part::Rows).drop_superseded();
            state.open_bytes = 0;
            self.journal.get().inspect(|journal| journal.cut());
            let segments = state.stores.each_ref().map(|store| store.snapshot().segments);
            let checkpoint =
                Checkpoint { segments, progress: state.progress.clone(), truncated_at: state.truncated_at };
            Ok((checkpoint, Vec::from_iter(state.rejects.take()), superseded))
        })?;
        drop(gate);
        let seal = |(part, builders)| {
            let rewrites = Rewrite::seal(self.layout_of(part), &checkpoint.segments[part as usize], builders);
            rewrites.into_iter().map(move |rewrite| (part, rewrite))
        };
        let seals = [(Part::Rows, rows), (Part::Rejects, rejects)].into_iter().flat_map(seal).collect();
        Ok(Cut { checkpoint, seals })
    }

    pub fn layout_of(&self, part: Part) -> &Arc<Layout> {
        match part {
            Part::Rows => &self.layout,
            Part::Rejects => rejects_layout(),
        }
    }

    /// Forgets the deletes that are more than `deletedKeysTTL` behind the highest version.
    fn expire_tombstones(&self, store: &mut Store) -> Result<()> {
        let Some((ttl, &[at])) =
            self.layout.upsert().and_then(|u| Some((u.deleted_keys_ttl?, &u.comparison_columns[..])))
        else {
            return Ok(());
        };
        let number = |word| number_of_word(word, self.layout.table.columns[at].data_type);
        let mut newest = f64::MIN;
        for view in store.views() {
            newest = newest.max(view.segment.column(at)?.word_bounds(None).map_or(f64::MIN, |(_, max)| number(max)));
        }
        store.forget(&self.hasher, |view| {
            let (mut expired, column) = (view.tombstones.to_row_set(view.segment.rows()), view.segment.column(at)?);
            for rows in expired.clone().batches() {
                let versions = column.words(&rows).unwrap_or_default();
                expired.retain_each(&rows, versions.into_iter().map(|version| number(version) < newest - ttl));
            }
            Ok(expired)
        })
    }

    /// Puts the output of a rewrite in the place of its inputs, which keep their winners as they are now.
    pub fn install(&self, part: Part, rewritten: &Rewritten, segment: Arc<Segment>) -> Result<()> {
        let hashes = self.hasher.stored(self.layout_of(part), &segment, &RowSet::full(segment.rows()))?;
        let _gate = self.gate.read();
        self.change(|state| {
            let store = state.store_mut(part);
            store.make_room(segment.rows())?;
            rewritten.hide_merged(store.views_mut());
            Ok(store.install(rewritten, segment, &hashes))
        })
        .map(drop)
    }
}
