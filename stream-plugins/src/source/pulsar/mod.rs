//! Apache Pulsar, partitioned or not.
//!
//! This uses the `pulsar` crate's protocol types, but not its reader, which cannot read the Java client's
//! Snappy or compressed chunks, takes a batch's null values for empty ones, and rewinds when it reconnects.

mod auth;
mod connection;
mod entry;
mod frames;
mod reader;

use async_trait::async_trait;
use gamay_spec::{Position, PulsarMessageId, Start};
use tokio::time::timeout;

use self::connection::Cluster;
use self::reader::{From, Reader};
use super::{
    FetchLimit, Lag, Partition, PartitionReader, REQUEST_TIMEOUT, Records, Source, SourceError, age_ms, lag_of_each,
    start_time_ms,
};

const ONE_RECORD: FetchLimit = FetchLimit { records: 1, bytes: 1 };
/// A search by time begins this much early, as it has the broker's clock and whole seconds.
const CLOCK_MARGIN_SECONDS: u64 = 5;

pub struct Pulsar {
    cluster: Cluster,
    topic: String,
    is_partitioned: bool,
}

impl Pulsar {
    pub async fn connect(topic: &str, settings: &gamay_spec::Pulsar) -> Result<Self, SourceError> {
        let cluster = Cluster::new(topic, settings)?;
        let is_partitioned = cluster.partition_count(topic).await? > 0;
        let source = Self { cluster, topic: topic.to_owned(), is_partitioned };
        source.subscribe(0, From::Message(None)).await?;
        Ok(source)
    }

    fn topic(&self, partition: u32) -> Result<String, SourceError> {
        match (self.is_partitioned, partition) {
            (true, _) => Ok(format!("{}-partition-{partition}", self.topic)),
            (false, 0) => Ok(self.topic.clone()),
            (false, _) => Err(SourceError::NoPartition { stream: self.topic.clone(), partition }),
        }
    }

    async fn subscribe(&self, partition: u32, from: From) -> Result<Reader, SourceError> {
        Reader::subscribe(&self.cluster, self.topic(partition)?, partition, from).await
    }

    async fn reader(&self, partition: u32, position: Position) -> Result<Reader, SourceError> {
        Reader::open(&self.cluster, self.topic(partition)?, partition, position).await
    }

    /// The first message published at `time_ms` or later, or else the end.
    async fn search(&self, partition: u32, time_ms: i64) -> Result<Option<PulsarMessageId>, SourceError> {
        let seconds = age_ms(time_ms.max(0)) as u64 / 1000 + CLOCK_MARGIN_SECONDS;
        let mut reader = self.subscribe(partition, From::SecondsAgo(seconds)).await?;
        let mut records = Records::default();
        // The broker does not say that it has nothing to send.
        while reader.next() < reader.end
            && let Ok(fetched) = timeout(REQUEST_TIMEOUT, reader.fetch(ONE_RECORD, &mut records)).await
        {
            fetched?;
            if records.get(0).timestamp_ms >= time_ms {
                return Ok(reader.next().map(PulsarMessageId::entry_start));
            }
        }
        Ok(reader.end)
    }

    async fn lag_at(&self, partition: u32, position: Position) -> Result<Lag, SourceError> {
        let mut reader = self.reader(partition, position).await?;
        let end = reader.end.map(|end| end.to_string());
        if reader.next() >= reader.end {
            return Ok(Lag { records: Some(0), time_ms: Some(0), end });
        }
        let mut records = Records::default();
        timeout(REQUEST_TIMEOUT, reader.fetch(ONE_RECORD, &mut records)).await.ok().transpose()?;
        Ok(Lag { records: None, time_ms: records.iter().next().map(|oldest| age_ms(oldest.timestamp_ms)), end })
    }
}

#[async_trait]
impl Source for Pulsar {
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError> {
        Ok(Partition::numbered(self.cluster.partition_count(&self.topic).await?.max(1)))
    }

    async fn position_at(&self, partition: u32, start: Start) -> Result<Position, SourceError> {
        Ok(position(match start_time_ms(start) {
            Some(time) => self.search(partition, time).await?,
            None if start == Start::Earliest => None,
            None => self.subscribe(partition, From::Message(None)).await?.end,
        }))
    }

    async fn parse_position(&self, partition: u32, text: &str) -> Result<Position, SourceError> {
        let numbers: Vec<_> = text.split(':').map(|number| number.parse::<u64>().ok()).collect();
        let next = match numbers[..] {
            _ if text == "earliest" => None,
            [Some(ledger), Some(entry)] => Some(PulsarMessageId { ledger, entry, batch_index: 0 }),
            [Some(ledger), Some(entry), Some(index)] if index <= u32::MAX.into() => {
                Some(PulsarMessageId { ledger, entry, batch_index: index as u32 })
            }
            _ => return Err(SourceError::bad_position(&self.topic, text, "`LEDGER:ENTRY` or `LEDGER:ENTRY:INDEX`")),
        };
        self.reader(partition, position(next)).await.map(|_| position(next))
    }

    async fn open(&self, partition: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError> {
        Ok(Box::new(self.reader(partition, position).await?))
    }

    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError> {
        lag_of_each(positions, |partition, position| self.lag_at(partition, position)).await
    }
}

fn position(next: Option<PulsarMessageId>) -> Position {
    Position::Pulsar { next, chunks_from: None, quiet_at_ms: None }
}
