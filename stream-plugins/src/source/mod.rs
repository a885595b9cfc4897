//! Streams as ordered partitions of undecoded records, which can be read again from any saved position.
//!
//! A source keeps no positions of its own: the table commits them together with its rows.

mod budget;
mod error;
mod kafka;
mod kinesis;
mod pulsar;
mod push;
mod records;
mod sample;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use gamay_spec::{Position, Service, Start, Stream};

pub use budget::FetchBudget;
use budget::{Allowance, Budgeted};
pub use error::SourceError;
pub use push::{AppendError, Appended, PushLog};
pub use records::{Pushed, Record, Records};
pub use sample::sample;

/// A service that takes longer than this to answer a small request is taken to be down.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// Where a stream cannot say what it has dropped, a position on a quiet partition is renewed this often, so that
/// its age does not suggest a loss.
const QUIET_SPELL: Duration = Duration::from_secs(5 * 60);

/// One topic or stream. Dropping it never blocks.
#[async_trait]
pub trait Source: Send + Sync {
    /// Every partition that exists now, in order of number. Call it again to notice growth.
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError>;

    /// A concrete position, which means the same however late it is opened.
    async fn position_at(&self, partition: u32, start: Start) -> Result<Position, SourceError>;

    /// Reads a position as an operator writes it, which is how [`Position`] displays it.
    async fn parse_position(&self, partition: u32, text: &str) -> Result<Position, SourceError>;

    /// A partition has one reader at a time: drop the old one first.
    async fn open(&self, partition: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError>;

    /// What lies beyond each position, in the same order. Needs no open reader.
    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError>;

    /// Tells the source that nothing before `position` will be read again.
    async fn committed(&self, _partition: u32, _position: &Position) -> Result<(), SourceError> {
        Ok(())
    }
}

/// Reads one partition in order. Dropping it never blocks.
#[async_trait]
pub trait PartitionReader: Send {
    /// Waits until there is a record or the position has moved, then replaces the contents of `into` with whatever
    /// has arrived.
    ///
    /// After an error or a cancelled call, drop the reader and open another at the last position that was applied.
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub number: u32,
    /// The partitions that must be read to their end before this one starts.
    pub parents: Vec<u32>,
}

impl Partition {
    fn numbered(count: u32) -> Vec<Self> {
        (0..count).map(|number| Self { number, parents: Vec::new() }).collect()
    }
}

/// A fetch stops once it has reached either limit. It may pass one to keep a record or a write request whole.
#[derive(Clone, Copy, Debug)]
pub struct FetchLimit {
    pub records: usize,
    pub bytes: usize,
}

impl FetchLimit {
    /// There is always room for one record.
    fn is_reached(&self, records: &Records) -> bool {
        !records.is_empty() && (records.len() >= self.records || records.bytes() >= self.bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    /// Where to resume once the fetched records are applied.
    pub position: Position,
    /// The partition is closed, and these were its last records.
    pub finished: bool,
}

/// How far a position is behind. A field is `None` where the stream cannot tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    pub records: Option<u64>,
    /// The age of the oldest unread record; 0 when there is none.
    pub time_ms: Option<i64>,
    /// The position of the partition's end.
    pub end: Option<String>,
}

/// Fails within seconds if the stream cannot be reached or does not exist.
pub async fn connect(stream: &Stream, budget: &Arc<FetchBudget>) -> Result<Arc<dyn Source>, SourceError> {
    let allowance = Allowance::new(budget.clone());
    // Two of these futures take tens of KiB, which a debug build would copy onto the stack for each caller above.
    match &stream.service {
        Service::Kafka { brokers, properties } => Ok(Arc::new(Budgeted(
            kafka::Kafka::connect(stream, brokers, properties, allowance.clone()).await?,
            allowance,
        ))),
        Service::Kinesis(settings) => {
            Ok(Arc::new(Budgeted(Box::pin(kinesis::Kinesis::connect(&stream.topic, settings)).await?, allowance)))
        }
        Service::Pulsar(settings) => {
            Ok(Arc::new(Budgeted(Box::pin(pulsar::Pulsar::connect(&stream.topic, settings)).await?, allowance)))
        }
    }
}

/// For a service that is asked about one partition at a time.
async fn lag_of_each<F: Future<Output = Result<Lag, SourceError>>>(
    positions: &[(u32, Position)],
    lag: impl Fn(u32, Position) -> F,
) -> Result<Vec<Lag>, SourceError> {
    let lags: Vec<_> =
        positions.iter().map(|(partition, position)| Box::pin(lag(*partition, position.clone()))).collect();
    futures::stream::iter(lags).buffered(8).try_collect().await
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn age_ms(timestamp_ms: i64) -> i64 {
    now_ms().saturating_sub(timestamp_ms).max(0)
}

/// The moment that a start by time stands for.
fn start_time_ms(start: Start) -> Option<i64> {
    match start {
        Start::Earliest | Start::Latest => None,
        Start::Ago(period) => Some(now_ms().saturating_sub(period.as_millis().try_into().unwrap_or(i64::MAX))),
        Start::AtMillis(time) => Some(time),
    }
}
