//! Shares `--memory` out.
//!
//! | Percent | For | When it is full |
//! |---|---|---|
//! | 50 | Key maps and consuming segments | Tables commit, or wait |
//! | 30 | Queries | They spill, or fail |
//! | 10 | Request bodies, and what is made of them | Requests wait, and are then refused |
//! | 7 | Records that are fetched and not yet applied | Fetches shrink |
//! | 3 | Imports' chunks | Imports use fewer cores |

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use gamay_segment::Usage;
use gamay_stream_plugins::source::FetchBudget;

use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::reservation::{Reservable, Reservation};

/// Larger consuming segments are no faster, and take longer to read again after a crash.
const MOST_OPEN_BYTES: usize = 160 << 20;
/// A write is held as its body, as records, as columns and as an entry of the push log.
const COPIES_OF_A_BODY: usize = 4;
const LONGEST_WAIT_OF_A_BODY: Duration = Duration::from_secs(30);
/// A chunk of a file as it waits, and as it is decoded.
const BYTES_PER_IMPORT_CHUNK: usize = 4 << 20;

pub(crate) fn for_queries(total: usize) -> usize {
    total / 10 * 3
}

pub(crate) struct Memory {
    pub total: usize,
    pub requests: Reservable,
    pub imports: Reservable,
    pub fetches: Arc<FetchBudget>,
    /// For what all tables hold.
    pub budget: usize,
    key_maps: AtomicUsize,
    consuming: AtomicUsize,
    tables: AtomicUsize,
}

impl Memory {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            requests: Reservable::new(total / 10),
            imports: Reservable::new(total / 100 * 3),
            fetches: FetchBudget::new(total / 100 * 7),
            budget: total / 2,
            key_maps: 0.into(),
            consuming: 0.into(),
            tables: 0.into(),
        }
    }

    pub fn used(&self) -> usize {
        self.key_maps.load(Relaxed) + self.consuming.load(Relaxed)
    }

    /// Says how many of an import's chunks may be worked on at once, which is one even if there is no room.
    /// It cannot wait, as the key groups of one import would wait for each other.
    pub fn reserve_for_import(&self) -> (usize, Option<Reservation>) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Half of what is free, so that an import whose client is slow leaves room for another.
        let room = (self.imports.limit - self.imports.used()) / 2;
        let chunks = (room / BYTES_PER_IMPORT_CHUNK).clamp(1, 2 * cores);
        (chunks, self.imports.try_reserve((chunks * BYTES_PER_IMPORT_CHUNK).min(room)))
    }

    /// For an inference or a check, which holds a sample and rows to show.
    pub async fn reserve_for_trial(&self) -> Reservation {
        self.imports.reserve((4 * BYTES_PER_IMPORT_CHUNK).min(self.imports.limit / 4)).await
    }
}

/// The room for one request's body, given back on drop.
pub struct BodyMemory(Reservation);

impl BodyMemory {
    pub fn shrink_to(&mut self, body_bytes: usize) {
        self.0.shrink_to(body_bytes * COPIES_OF_A_BODY);
    }
}

impl Node {
    /// A larger body would take more than all of `--memory`.
    pub fn largest_body(&self) -> usize {
        self.services.memory.total / COPIES_OF_A_BODY
    }

    pub async fn reserve_for_body(&self, body_bytes: usize) -> Result<BodyMemory> {
        let room = self.services.memory.requests.reserve(body_bytes * COPIES_OF_A_BODY);
        tokio::time::timeout(LONGEST_WAIT_OF_A_BODY, room).await.map(BodyMemory).map_err(|_| NodeError::RequestsFull)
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
        let Memory { budget, key_maps, consuming, tables, .. } = &*self.memory;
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
