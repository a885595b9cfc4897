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
    /// `created_ms` tells a re-created stream from the one that was read. Without `after`, reading starts at the
    /// shard's oldest record. `time_ms` is when the stream was last known to hold nothing before this position.
    Kinesis {
        created_ms: i64,
        after: Option<KinesisRecordId>,
        time_ms: i64,
    },
    /// Without `after`, reading starts at the partition's oldest message.
    Pulsar {
        after: Option<PulsarMessageId>,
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
            (Self::Kinesis { created_ms, after: a, .. }, Self::Kinesis { created_ms: other_ms, after: b, .. }) => {
                (created_ms == other_ms).then_some(a < b)
            }
            (Self::Pulsar { after: a }, Self::Pulsar { after: b }) => Some(a < b),
            _ => None,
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
    /// The place in the entry's batch, or [`PulsarMessageId::WHOLE_ENTRY`].
    pub batch_index: u32,
}

impl PulsarMessageId {
    pub const WHOLE_ENTRY: u32 = u32::MAX;
}

impl fmt::Display for PulsarMessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.batch_index {
            Self::WHOLE_ENTRY => write!(f, "{}:{}", self.ledger, self.entry),
            index => write!(f, "{}:{}:{index}", self.ledger, self.entry),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { next_offset, .. } => write!(f, "{next_offset}"),
            Self::Push { next_entry } => write!(f, "{next_entry}"),
            Self::Kinesis { after: Some(id), .. } => id.fmt(f),
            Self::Pulsar { after: Some(id) } => id.fmt(f),
            Self::Kinesis { after: None, .. } | Self::Pulsar { after: None } => f.write_str("earliest"),
        }
    }
}

/// All that a commit remembers of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub position: Position,
    /// Records read since the table was created, bad ones included.
    pub records: u64,
    /// The running maximum of record timestamps, which breaks ties between partitions.
    pub max_record_time_ms: i64,
    /// How many splits and merges lie between this shard and the stream's first ones.
    pub depth: u16,
    /// A closed shard that has been read to its end.
    pub finished: bool,
}
