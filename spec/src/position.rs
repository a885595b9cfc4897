//! Where a table stands in its streams.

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
    Kafka { topic_id: Option<String>, next_offset: i64 },
    Push { next_entry: u64 },
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { next_offset, .. } => write!(f, "{next_offset}"),
            Self::Push { next_entry } => write!(f, "{next_entry}"),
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
