//! Why a node refused or failed to do something.

use std::any::Any;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use gamay_query::transform::TransformError;
use gamay_segment::SegmentError;
use gamay_spec::SpecError;
use gamay_stream_plugins::decode::{BadBody, DecodeError};
use gamay_stream_plugins::files::FileError;
use gamay_stream_plugins::source::{AppendError, SourceError};
use serde::{Deserialize, Serialize};

pub type Result<T, E = NodeError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("there is no table `{0}`")]
    NoSuchTable(String),
    #[error("there is no schema `{0}`; add the schema before its table")]
    NoSuchSchema(String),
    #[error("there is no job `{0}`")]
    NoSuchJob(String),
    #[error("there is no segment `{0}`; commits and compaction replace segments, so list them again")]
    NoSuchSegment(String),
    #[error("table `{table}` has no partition `{partition}`")]
    NoSuchPartition { table: String, partition: String },
    #[error("table `{0}` exists already; names ignore letter case")]
    TableExists(String),
    #[error("schema `{0}` exists already; pass `override=true` to replace it")]
    SchemaExists(String),
    #[error("schema `{schema}` is used by table `{table}`; drop the table first")]
    SchemaInUse { schema: String, table: String },
    #[error("the config is for table `{found}`, not `{expected}`")]
    OtherTable { expected: String, found: String },
    #[error(
        "`{partition}` cannot go back from {from} to {to}: column `{column}` would take the same records twice; \
         to read them again, drop the table and create it anew"
    )]
    Rewind { partition: String, from: String, to: String, column: String },
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Transform(#[from] TransformError),
    #[error("a merge expression cannot be used: {0}")]
    MergeExpression(#[from] gamay_query::QueryError),
    #[error("the purge predicate cannot be used: {0}")]
    Predicate(String),
    #[error("column `{0}` holds a value with too many digits before the point for that scale; choose a smaller one")]
    ScaleTooLarge(String),
    #[error("{0}; no row was written")]
    BadRows(#[from] BadBody),
    #[error("{0}; nothing was imported")]
    BadFile(#[from] FileError),
    #[error("{0}")]
    Sample(String),
    #[error("the upload has no file")]
    NoFiles,
    #[error("the files hold no row, and would empty this REFRESH table; to empty it, delete its segments")]
    NothingToRefreshWith,
    #[error("an import into table `{0}` is running; try again when it is done")]
    Importing(String),
    #[error("primary keys fill the node's memory; restart it with a larger `--memory`; nothing was imported")]
    ImportKeysFull,
    #[error("other requests fill their share of the node's memory; try again, or restart it with a larger `--memory`")]
    RequestsFull,
    #[error("the table failed while the import was committed, so check whether its rows are there: {0}")]
    ImportInDoubt(Box<NodeError>),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(
        "the rows are durable, and table `{table}` has yet to show them{cause}; retry with the same idempotency key"
    )]
    NotVisibleYet { table: String, cause: String },
    #[error("table `{table}` is not running{cause}")]
    NotRunning { table: String, cause: String },
    #[error("another process has taken over this table in the deep store; restart this one to take it back")]
    Fenced,
    #[error("`{url}` cannot be the deep store: {cause}")]
    DeepStoreUrl { url: String, cause: String },
    #[error("deep store: {0}")]
    DeepStore(#[from] object_store::Error),
    #[error("`{file}` in the deep store is damaged: {cause}")]
    Damaged { file: String, cause: String },
    #[error(
        "`{file}` in the deep store has format version {found}, and this Gamay reads up to {supported}; upgrade Gamay"
    )]
    NewerFormat { file: String, found: u32, supported: u32 },
    #[error(transparent)]
    Segment(#[from] SegmentError),
    #[error("`{}`: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("data directory `{}` is in use by another Gamay process", .0.display())]
    DataDirInUse(PathBuf),
    #[error("local catalog: {0}")]
    Catalog(#[from] sled::Error),
    #[error("{0}")]
    ImportSettings(String),
    #[error(
        "the record at {position} has a key that segmentPartitionConfig puts in another key group's partition; fix \
         the producer and resume from a later position, or create the table anew without segmentPartitionConfig"
    )]
    StrayKey { position: String },
    #[error("only some key groups have taken their rows, so retry with the same idempotency key: {0}")]
    PartlyWritten(Box<NodeError>),
    #[error("the rows may or may not be written, which a retry with an idempotency key would settle: {0}")]
    WriteInDoubt(Box<NodeError>),
    #[error("this node is in no cluster; start it with --etcd")]
    NoCluster,
    #[error("there is no node `{0}`")]
    NoSuchNode(String),
    #[error("no node can take a table of the tenant `{0}`; start one with `--tag {0}`, or change tenants.server")]
    NoTenant(String),
    #[error(
        "key group {group} of table `{table}` has no owner that can answer yet; system.placement shows where it is"
    )]
    NoOwner { table: String, group: u32 },
    #[error("this node has yet to read the table's newest definition")]
    OutdatedDefinition,
    #[error("another change to schemas or tables is taking long; try again")]
    ChangeUnderWay,
    #[error("etcd: {0}")]
    Etcd(String),
    #[error("another process in the cluster is called `{0}`; give each its own --node")]
    NameTaken(String),
    #[error(
        "node `{node}` runs Gamay {version}, with protocols {theirs:?}, and this one speaks {ours:?}; \
         upgrade or roll back one release at a time"
    )]
    OtherProtocol { node: String, version: String, theirs: RangeInclusive<u32>, ours: RangeInclusive<u32> },
    #[error("cannot reach node `{node}`: {cause}")]
    Unreachable { node: String, cause: String, may_have_arrived: bool },
    #[error("a message from another node cannot be read: {0}")]
    BadMessage(serde_json::Error),
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error("cannot start threads: {0}")]
    Threads(std::io::Error),
    #[error("the table or the node stopped before this was done; try again")]
    Stopped,
    #[error("a bug in Gamay: {0}")]
    Panicked(String),
}

/// An error on its way to another node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    kind: ErrorKind,
    message: String,
    may_pass: bool,
}

/// Whose fault an error is, and whether trying again can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    Conflict,
    TooLarge,
    Busy,
    Unavailable,
    Internal,
}

impl NodeError {
    pub fn kind(&self) -> ErrorKind {
        use NodeError::*;
        match self {
            Refused(refusal) => refusal.kind,
            NoSuchNode(_) => ErrorKind::NotFound,
            ImportSettings(_) | NoCluster | NoTenant(_) => ErrorKind::Invalid,
            PartlyWritten(_) | WriteInDoubt(_) | NoOwner { .. } | Unreachable { .. } => ErrorKind::Unavailable,
            Etcd(_) | ChangeUnderWay | OutdatedDefinition => ErrorKind::Unavailable,
            NoSuchTable(_) | NoSuchSchema(_) | NoSuchJob(_) | NoSuchSegment(_) => ErrorKind::NotFound,
            TableExists(_) | SchemaExists(_) | SchemaInUse { .. } | Rewind { .. } => ErrorKind::Conflict,
            Append(AppendError::KeyReused) | Importing(_) => ErrorKind::Conflict,
            Append(AppendError::TooLarge { .. }) | ImportKeysFull => ErrorKind::TooLarge,
            Append(AppendError::Backlog) | RequestsFull => ErrorKind::Busy,
            OtherTable { .. }
            | NoSuchPartition { .. }
            | Spec(_)
            | Transform(_)
            | MergeExpression(_)
            | Predicate(_)
            | ScaleTooLarge(_)
            | BadRows(_)
            | BadFile(_)
            | Sample(_)
            | NoFiles
            | NothingToRefreshWith
            | Decode(_)
            | Source(_) => ErrorKind::Invalid,
            Append(_) | NotVisibleYet { .. } | NotRunning { .. } | Fenced | DeepStore(_) | Stopped => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Internal,
        }
    }

    /// Whether a key group's next owner may do what this one could not.
    pub(crate) fn may_pass_with_failover(&self) -> bool {
        use NodeError::*;
        match self {
            Refused(refusal) => refusal.may_pass,
            NoOwner { .. } | Unreachable { .. } | NotRunning { .. } | OutdatedDefinition | Fenced | Stopped => true,
            other => matches!(other, Append(AppendError::Fenced)),
        }
    }

    pub(crate) fn as_refusal(&self) -> Refusal {
        Refusal { kind: self.kind(), message: self.to_string(), may_pass: self.may_pass_with_failover() }
    }

    /// Whether a disk or the deep store failed, in a way that may pass.
    pub(crate) fn is_storage_outage(&self) -> bool {
        matches!(self, Self::DeepStore(_) | Self::File { .. } | Self::Segment(SegmentError::Io(_)))
    }

    /// Blames a purge's predicate if it is an expression that failed.
    pub(crate) fn of_predicate(self) -> Self {
        match self {
            Self::Segment(SegmentError::Expression(cause)) => Self::Predicate(cause.to_string()),
            other => other,
        }
    }

    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self::Panicked(gamay_query::panic_text(&*payload).to_owned())
    }
}

impl From<etcd_client::Error> for NodeError {
    fn from(error: etcd_client::Error) -> Self {
        Self::Etcd(match error {
            etcd_client::Error::GRpcStatus(status) => status.message().to_owned(),
            other => other.to_string(),
        })
    }
}

impl From<actix::MailboxError> for NodeError {
    fn from(_: actix::MailboxError) -> Self {
        Self::Stopped
    }
}

impl From<tokio::task::JoinError> for NodeError {
    fn from(error: tokio::task::JoinError) -> Self {
        error.try_into_panic().map_or(Self::Stopped, Self::panicked)
    }
}
