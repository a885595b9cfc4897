//! Every running part of a node. [`Node`] is the way in.
//!
//! | Actor | One for each | Does |
//! |---|---|---|
//! | registrar | node | Creates, changes and drops schemas and tables, one at a time |
//! | steward | node of a cluster | Takes on and lets go of key groups, and on one node decides who should |
//! | supervisor | key group | Recovers it, finds its partitions, and restarts it when a part fails |
//! | consumer | partition | Fetches, decodes, transforms and applies batches |
//! | committer | key group | Seals consuming segments, writes manifests, and removes files that none names |
//! | compactor | key group | Expires and purges rows, and rewrites sealed segments for the committer to install |
//! | query actor | interface thread | Admits queries, starts them on the query threads, and logs them |
//!
//! Every mailbox is bounded: messages go by `send` or `try_send`, never by `do_send`.

mod access;
mod cluster;
mod error;
mod faults;
mod hybrid;
mod jobs;
mod memory;
mod metrics;
mod node;
mod queries;
mod query_log;
mod registrar;
mod reservation;
mod runtime;
mod storage;
mod system_tables;
mod table;
mod table_data;

pub use access::{Caller, Denied, EVERYTHING, Right, Rights};
pub use cluster::{ClusterOptions, CopyStatus, NodeStatus, Role};
pub use error::{ErrorKind, NodeError, Result};
pub use gamay_stream_plugins::files::FileOptions;
pub use hybrid::TimeBoundary;
pub use memory::BodyMemory;
pub use node::{Node, NodeOptions};
pub use queries::{Queries, QueryStream};
pub use registrar::Accepted;
pub use storage::{CommitJob, JobState, Verified, bucket, verify};
pub use table::{
    CheckRequest, Checked, Imported, InferRequest, Inferred, PartitionStatus, Resume, SegmentStatus, Table, TableState,
    TableStatus, Upload, Written,
};
