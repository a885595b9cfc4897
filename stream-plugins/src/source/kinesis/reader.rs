//! Polls one shard.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::{Record, ShardIteratorType};
use bytes::Bytes;
use gamay_spec::{KinesisCursor, KinesisRecordId, Position};
use tokio::time::Instant;

use super::{Kinesis, aggregate, shard_id};
use crate::source::{
    FetchLimit, Fetched, Lag, PartitionReader, QUIET_SPELL, Records, Source, SourceError, age_ms, now_ms,
};

const THROTTLED_PAUSE: Duration = Duration::from_secs(1);
/// A shard that has been quiet for this long is polled only once a second.
const QUIET_AFTER_MS: i64 = 10_000;

pub struct Reader {
    source: Kinesis,
    shard: u32,
    created_ms: i64,
    /// The position of the last fetch.
    cursor: KinesisCursor,
    time_ms: i64,
    iterator: Option<String>,
    received: VecDeque<UserRecord>,
    /// Nothing follows what has been received.
    closed: bool,
    /// How far the last reply was from the shard's end.
    behind_ms: Option<i64>,
    next_poll: Instant,
}

struct UserRecord {
    id: KinesisRecordId,
    is_last_part: bool,
    key: Option<Bytes>,
    data: Bytes,
    arrived_ms: i64,
}

impl Reader {
    pub fn new(source: Kinesis, shard: u32, created_ms: i64, cursor: KinesisCursor, time_ms: i64) -> Self {
        let (closed, received, next_poll) = (cursor == KinesisCursor::End, VecDeque::new(), Instant::now());
        Self {
            source,
            shard,
            created_ms,
            cursor,
            time_ms,
            iterator: None,
            received,
            closed,
            behind_ms: None,
            next_poll,
        }
    }

    pub async fn lag(mut self) -> Result<Lag, SourceError> {
        // The first record may be an aggregate that has been read in part.
        if !self.closed {
            self.poll(2).await?;
        }
        Ok(match self.received.front() {
            Some(oldest) => Lag { time_ms: Some(age_ms(oldest.arrived_ms)), ..Lag::default() },
            None if self.closed || self.behind_ms == Some(0) => Lag { records: Some(0), time_ms: Some(0), end: None },
            None => Lag { time_ms: self.behind_ms, ..Lag::default() },
        })
    }

    /// `None` if throttled.
    async fn new_iterator(&self) -> Result<Option<String>, SourceError> {
        let Kinesis { client, stream, .. } = &self.source;
        let request = client.get_shard_iterator().stream_name(&**stream).shard_id(shard_id(self.shard));
        let request = match &self.cursor {
            KinesisCursor::Oldest | KinesisCursor::End => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
            KinesisCursor::Since(time) => {
                request.shard_iterator_type(ShardIteratorType::AtTimestamp).timestamp(DateTime::from_millis(*time))
            }
            KinesisCursor::After(id) => {
                let in_aggregate = id.part.map(|_| ShardIteratorType::AtSequenceNumber);
                let request = request.starting_sequence_number(&id.sequence);
                request.shard_iterator_type(in_aggregate.unwrap_or(ShardIteratorType::AfterSequenceNumber))
            }
        };
        match request.send().await {
            Ok(reply) => Ok(reply.shard_iterator),
            Err(error) if is_throttling(&error) => Ok(None),
            Err(error) => {
                // A re-created stream and a shard that has aged out have no errors of their own.
                self.source.check_created(self.created_ms, self.source.describe(Duration::ZERO).await?)?;
                if !self.source.partitions().await?.iter().any(|shard| shard.number == self.shard) {
                    return Err(self.source.expired(self.shard, &self.cursor));
                }
                Err(self.source.error(error))
            }
        }
    }

    /// Makes one attempt to refill `received`, which must be empty.
    async fn poll(&mut self, most_records: usize) -> Result<(), SourceError> {
        tokio::time::sleep_until(self.next_poll).await;
        let source = self.source.clone();
        let _turn = source.requests.acquire().await;
        let began = Instant::now();
        (self.next_poll, self.behind_ms) = (began + THROTTLED_PAUSE, None);
        if self.iterator.is_none() {
            self.iterator = self.new_iterator().await?;
        }
        let Some(iterator) = &self.iterator else { return Ok(()) };
        let limit = most_records.clamp(1, source.most_records) as i32;
        let reply = match source.client.get_records().shard_iterator(iterator).limit(limit).send().await {
            Ok(reply) => reply,
            Err(error) if is_throttling(&error) => return Ok(()),
            Err(error) if error.code() == Some("ExpiredIteratorException") => {
                self.iterator = None;
                return Ok(());
            }
            Err(error) => return Err(source.error(error)),
        };
        let is_quiet = reply.records.is_empty() && reply.millis_behind_latest == Some(0);
        if !is_quiet || age_ms(self.time_ms) < QUIET_AFTER_MS {
            self.next_poll = began + source.poll_interval;
        }
        // An empty reply says nothing of the end: only the lack of a next iterator does.
        self.closed = reply.next_shard_iterator.is_none();
        (self.iterator, self.behind_ms) = (reply.next_shard_iterator, reply.millis_behind_latest);
        reply.records.into_iter().for_each(|record| self.receive(record));
        Ok(())
    }

    fn receive(&mut self, record: Record) {
        let arrived_ms = record.approximate_arrival_timestamp.and_then(|time| time.to_millis().ok());
        let (arrived_ms, data) = (arrived_ms.unwrap_or_else(now_ms), Bytes::from(record.data.into_inner()));
        let mut add = |part, is_last_part, key, data| {
            let id = KinesisRecordId { sequence: record.sequence_number.clone(), part };
            let is_read = match &self.cursor {
                KinesisCursor::After(last) => id <= *last,
                KinesisCursor::Since(time) => arrived_ms < *time,
                KinesisCursor::Oldest | KinesisCursor::End => false,
            };
            if !is_read {
                self.received.push_back(UserRecord { id, is_last_part, key, data, arrived_ms });
            }
        };
        let Some(parts) = aggregate::unpack(&data) else {
            return add(None, true, record.partition_key.map(Bytes::from), data);
        };
        let count = parts.len();
        for (index, (key, data)) in parts.into_iter().enumerate() {
            add(Some(index as u32), index + 1 == count, Some(key), data);
        }
    }
}

#[async_trait]
impl PartitionReader for Reader {
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError> {
        into.clear();
        while self.received.is_empty() && !self.closed {
            self.poll(limit.records).await?;
            let read_to_ms = self.behind_ms.map_or(self.time_ms, |behind| now_ms() - behind);
            if self.received.is_empty() && read_to_ms - self.time_ms > QUIET_SPELL.as_millis() as i64 {
                self.time_ms = read_to_ms;
                break;
            }
        }
        while !limit.is_reached(into)
            && let Some(UserRecord { id, is_last_part, key, data, arrived_ms }) = self.received.pop_front()
        {
            into.push(key.as_deref(), Some(&data), arrived_ms).id(&id);
            self.cursor = KinesisCursor::After(KinesisRecordId { part: id.part.filter(|_| !is_last_part), ..id });
            self.time_ms = arrived_ms;
        }
        let finished = self.closed && self.received.is_empty();
        if finished {
            self.cursor = KinesisCursor::End;
        }
        let position =
            Position::Kinesis { created_ms: self.created_ms, cursor: self.cursor.clone(), time_ms: self.time_ms };
        Ok(Fetched { position, finished })
    }
}

fn is_throttling(error: &impl ProvideErrorMetadata) -> bool {
    matches!(error.code(), Some("ProvisionedThroughputExceededException" | "KMSThrottlingException"))
}
