//! Why a node refused or failed to do something.

use std::any::Any;
use std::path::PathBuf;

use gamay_query::transform::TransformError;
use gamay_segment::SegmentError;
use gamay_spec::SpecError;
use gamay_stream_plugins::decode::{BadBody, DecodeError};
use gamay_stream_plugins::files::FileError;
use gamay_stream_plugins::source::{AppendError, SourceError};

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
    #[error("cannot start threads: {0}")]
    Threads(std::io::Error),
    #[error("the table or the node stopped before this was done; try again")]
    Stopped,
    #[error("a bug in Gamay: {0}")]
    Panicked(String),
}

/// Whose fault an error is, and whether trying again can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("a panic").to_owned())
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
