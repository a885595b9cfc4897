//! Shares `--memory` out: three tenths to queries, half to key maps and consuming segments, and the rest to what is
//! not counted, such as fetch buffers and the column that is being sealed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gamay_segment::Usage;

/// Larger consuming segments are no faster, and take longer to read again after a crash.
const MOST_OPEN_BYTES: usize = 160 << 20;

pub(crate) fn for_queries(total: usize) -> usize {
    total / 10 * 3
}

/// What all tables hold.
pub(crate) struct Memory {
    pub budget: usize,
    key_maps: AtomicUsize,
    consuming: AtomicUsize,
    tables: AtomicUsize,
}

impl Memory {
    pub fn new(total: usize) -> Self {
        Self { budget: total / 2, key_maps: 0.into(), consuming: 0.into(), tables: 0.into() }
    }

    pub fn used(&self) -> usize {
        self.key_maps.load(Relaxed) + self.consuming.load(Relaxed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pressure {
    None,
    /// The table should commit, and take no more until it has cut its consuming segments.
    CommitDue,
    /// Other tables' commits, or this one's in flight, will make room.
    Wait,
    /// No commit helps.
    KeyMapsFull,
}

/// One table's part of [`Memory`], given back when this is dropped.
pub(crate) struct Share {
    memory: Arc<Memory>,
    key_map: AtomicUsize,
    consuming: AtomicUsize,
    open: AtomicUsize,
}

impl Share {
    pub fn new(memory: Arc<Memory>) -> Self {
        memory.tables.fetch_add(1, Relaxed);
        Self { memory, key_map: 0.into(), consuming: 0.into(), open: 0.into() }
    }

    pub fn update(&self, usage: Usage) {
        let replace = |own: &AtomicUsize, total: &AtomicUsize, bytes: usize| {
            total.fetch_add(bytes.wrapping_sub(own.swap(bytes, Relaxed)), Relaxed);
        };
        replace(&self.key_map, &self.memory.key_maps, if usage.keys == 0 { 0 } else { usage.key_map_bytes });
        replace(&self.consuming, &self.memory.consuming, usage.consuming_bytes);
        self.open.store(usage.open_bytes, Relaxed);
    }

    pub fn pressure(&self) -> Pressure {
        let Memory { budget, key_maps, consuming, tables } = &*self.memory;
        let (key_maps, consuming, open) = (key_maps.load(Relaxed), consuming.load(Relaxed), self.open.load(Relaxed));
        let room = budget.saturating_sub(key_maps).max(budget / 8);
        let fair_share = room / (4 * tables.load(Relaxed).max(1));
        // A table holds up to two rounds of consuming segments: the open ones, and those being sealed.
        if open > MOST_OPEN_BYTES.min(room / 3) || (consuming > room / 4 * 3 && open > fair_share) {
            Pressure::CommitDue
        } else if key_maps > budget / 8 * 7 && self.key_map.load(Relaxed) > 0 {
            Pressure::KeyMapsFull
        } else if consuming > room {
            Pressure::Wait
        } else {
            Pressure::None
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.update(Usage::default());
        self.memory.tables.fetch_sub(1, Relaxed);
    }
}
