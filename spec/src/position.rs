//! Where a table stands in its streams.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One partition or shard of one of a table's streams.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionId {
    /// The topic's name, or [`PartitionId::PUSH_STREAM`].
    pub stream: String,
    pub number: u32,
}

impl PartitionId {
    /// No broker allows this as a topic name.
    pub const PUSH_STREAM: &str = "$push";

    /// The only partition of the log behind the write API.
    pub fn push() -> Self {
        Self { stream: Self::PUSH_STREAM.to_owned(), number: 0 }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stream, self.number)
    }
}

/// Where reading resumes. Only the source that made a position looks inside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Position {
    /// `topic_id` tells a re-created topic from the one that was read.
    Kafka {
        topic_id: Option<String>,
        next_offset: i64,
    },
    Push {
        next_entry: u64,
    },
    Kinesis {
        /// Tells a re-created stream from the one that was read.
        created_ms: i64,
        cursor: KinesisCursor,
        /// No unread record is older. Once retention passes this, some may be lost.
        time_ms: i64,
    },
    Pulsar {
        /// Reading goes on with the first message at or after this, or else with the oldest.
        next: Option<PulsarMessageId>,
        /// The first chunk, before `next`, of a message that ends after it.
        chunks_from: Option<PulsarMessageId>,
        /// When the partition was seen to have been quiet for minutes.
        quiet_at_ms: Option<i64>,
    },
}

impl Position {
    /// `None` where the two are not positions in the same stream.
    pub fn is_before(&self, other: &Self) -> Option<bool> {
        match (self, other) {
            (Self::Kafka { topic_id: id, next_offset: a }, Self::Kafka { topic_id: other_id, next_offset: b }) => {
                (id.is_none() || other_id.is_none() || id == other_id).then_some(a < b)
            }
            (Self::Push { next_entry: a }, Self::Push { next_entry: b }) => Some(a < b),
            (
                Self::Kinesis { created_ms, cursor, time_ms },
                Self::Kinesis { created_ms: other_created_ms, cursor: other, time_ms: other_ms },
            ) => (created_ms == other_created_ms).then(|| match (cursor, other) {
                (KinesisCursor::Since(since), KinesisCursor::After(_)) => since <= other_ms,
                (KinesisCursor::After(_), KinesisCursor::Since(since)) => time_ms < since,
                _ => cursor < other,
            }),
            (Self::Pulsar { next: a, .. }, Self::Pulsar { next: b, .. }) => Some(a < b),
            _ => None,
        }
    }
}

/// Where reading goes on in a shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KinesisCursor {
    Oldest,
    /// The first record that arrived at this time or later.
    Since(i64),
    After(KinesisRecordId),
    /// The shard is closed and has been read.
    End,
}

impl fmt::Display for KinesisCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Oldest => f.write_str("earliest"),
            Self::Since(time_ms) => write!(f, "since:{time_ms}"),
            Self::After(id) => id.fmt(f),
            Self::End => f.write_str("end"),
        }
    }
}

/// A Kinesis record, or one of the user records in an aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KinesisRecordId {
    /// A decimal number too long for any integer type.
    pub sequence: String,
    /// The place in an aggregate. `None` stands for the whole record, and so sorts last.
    pub part: Option<u32>,
}

impl Ord for KinesisRecordId {
    fn cmp(&self, other: &Self) -> Ordering {
        fn key(id: &KinesisRecordId) -> impl Ord {
            (id.sequence.len(), &id.sequence, id.part.is_none(), id.part)
        }
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for KinesisRecordId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for KinesisRecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sequence)?;
        self.part.map_or(Ok(()), |part| write!(f, ":{part}"))
    }
}

/// A Pulsar message. The fields are in order of significance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PulsarMessageId {
    pub ledger: u64,
    pub entry: u64,
    /// The place in the entry's batch.
    pub batch_index: u32,
}

impl PulsarMessageId {
    pub fn entry_start(self) -> Self {
        Self { batch_index: 0, ..self }
    }
}

impl fmt::Display for PulsarMessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.ledger, self.entry, self.batch_index)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { next_offset, .. } => write!(f, "{next_offset}"),
            Self::Push { next_entry } => write!(f, "{next_entry}"),
            Self::Kinesis { cursor, .. } => cursor.fmt(f),
            Self::Pulsar { next: Some(id), .. } => id.fmt(f),
            Self::Pulsar { next: None, .. } => f.write_str("earliest"),
        }
    }
}

/// All that a commit remembers of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub position: Position,
    /// Records read since the table was created, bad ones included.
    pub records: u64,
    /// The running maximum of record times, which breaks ties between partitions.
    pub max_time_us: i64,
    /// How many splits and merges lie between this shard and the stream's first ones.
    pub depth: u16,
    /// A closed shard that has been read to its end.
    pub finished: bool,
}
