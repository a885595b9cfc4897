//! The memory that all streams may hold in records that are fetched and not yet applied.
//!
//! A stream that keeps up holds next to nothing, so the budget is shared among those that are behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use gamay_spec::{Position, Start};

use super::{FetchLimit, Fetched, Lag, Partition, PartitionReader, Records, Source, SourceError};

/// What a stream's buffers hold at their full sizes. Larger ones are no faster.
const FULL_SPEED_BYTES: usize = 70 << 20;
/// Below this, a batch's fixed costs outweigh its rows, and a Kinesis shard cannot be kept up with.
const SMALLEST_FETCH: FetchLimit = FetchLimit { records: 256, bytes: 64 << 10 };

pub struct FetchBudget {
    pub bytes: usize,
    streams: AtomicUsize,
    streams_behind: AtomicUsize,
}

impl FetchBudget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, streams: 0.into(), streams_behind: 0.into() })
    }

    fn scale(&self, full: usize, streams: &AtomicUsize) -> usize {
        let share = (self.bytes / streams.load(Relaxed).max(1)).min(FULL_SPEED_BYTES);
        (full as u128 * share as u128 / FULL_SPEED_BYTES as u128) as usize
    }
}

/// One stream's part of the budget.
pub(super) struct Allowance {
    budget: Arc<FetchBudget>,
    readers_behind: AtomicUsize,
}

impl Allowance {
    pub fn new(budget: Arc<FetchBudget>) -> Arc<Self> {
        budget.streams.fetch_add(1, Relaxed);
        Arc::new(Self { budget, readers_behind: 0.into() })
    }

    /// The size, for now, of a buffer that has `full` when memory is plentiful.
    pub fn current(&self, full: usize) -> usize {
        self.budget.scale(full, &self.budget.streams_behind)
    }

    /// The same for a buffer that cannot be resized, and so must allow for every stream to fall behind.
    pub fn lasting(&self, full: usize) -> usize {
        self.budget.scale(full, &self.budget.streams)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.budget.streams.fetch_sub(1, Relaxed);
    }
}

/// A source whose fetches shrink with its allowance. Each client sizes what it reads ahead by them.
pub(super) struct Budgeted<S>(pub S, pub Arc<Allowance>);

#[async_trait]
impl<S: Source> Source for Budgeted<S> {
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError> {
        self.0.partitions().await
    }

    async fn position_at(&self, partition: u32, start: Start) -> Result<Position, SourceError> {
        self.0.position_at(partition, start).await
    }

    async fn parse_position(&self, partition: u32, text: &str) -> Result<Position, SourceError> {
        self.0.parse_position(partition, text).await
    }

    async fn open(&self, partition: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError> {
        let inner = self.0.open(partition, position).await?;
        Ok(Box::new(Reader { inner, allowance: self.1.clone(), is_behind: false }))
    }

    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError> {
        self.0.lag(positions).await
    }

    async fn committed(&self, partition: u32, position: &Position) -> Result<(), SourceError> {
        self.0.committed(partition, position).await
    }
}

struct Reader {
    inner: Box<dyn PartitionReader>,
    allowance: Arc<Allowance>,
    /// Its last fetch was full.
    is_behind: bool,
}

impl Reader {
    fn set_behind(&mut self, is_behind: bool) {
        let Allowance { budget, readers_behind } = &*self.allowance;
        match (std::mem::replace(&mut self.is_behind, is_behind), is_behind) {
            (false, true) if readers_behind.fetch_add(1, Relaxed) == 0 => {
                budget.streams_behind.fetch_add(1, Relaxed);
            }
            (true, false) if readers_behind.fetch_sub(1, Relaxed) == 1 => {
                budget.streams_behind.fetch_sub(1, Relaxed);
            }
            _ => {}
        }
    }
}

#[async_trait]
impl PartitionReader for Reader {
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError> {
        let shrink = |asked: usize, least: usize| self.allowance.current(asked).max(least.min(asked));
        let limit = FetchLimit {
            records: shrink(limit.records, SMALLEST_FETCH.records),
            bytes: shrink(limit.bytes, SMALLEST_FETCH.bytes),
        };
        let fetched = self.inner.fetch(limit, into).await?;
        self.set_behind(limit.is_reached(into));
        Ok(fetched)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.set_behind(false);
    }
}
