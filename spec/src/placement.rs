//! Where a table lives in a cluster.

use serde::{Deserialize, Serialize};

/// The tag of a node that is given none, and the tenant of a table that names none.
pub const DEFAULT_TENANT: &str = "DefaultTenant";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// How many nodes hold each key group, its owner included.
    pub replication: usize,
    /// Only nodes with this tag hold the table.
    pub tenant: String,
    pub partitioning: Option<Partitioning>,
}

impl Default for Placement {
    fn default() -> Self {
        Self { replication: 1, tenant: DEFAULT_TENANT.to_owned(), partitioning: None }
    }
}

/// How producers choose a record's partition from its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioning {
    /// The column's place in the primary key.
    pub key_part: usize,
    pub function: PartitionFunction,
    pub partitions: u32,
}

/// Pinot's functions. All but `Modulo` take the value as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionFunction {
    /// Kafka's default partitioner.
    Murmur,
    Murmur3,
    Modulo,
    HashCode,
    ByteArray,
}
