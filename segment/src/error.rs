//! What can go wrong below the actors.

use arrow::error::ArrowError;

pub type Result<T, E = SegmentError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error("segment `{segment}` is damaged: {cause}")]
    Damaged { segment: String, cause: String },
    #[error("segment `{segment}` has format version {found}, and this Gamay reads up to {supported}; upgrade Gamay")]
    NewerFormat { segment: String, found: u32, supported: u32 },
    #[error("the table has reached the limit of {0} stored rows on one node")]
    Full(u64),
    #[error(
        "the JSON filter has more than {0} combinations of conditions on different arrays; split it into several calls"
    )]
    JsonFilterTooWide(usize),
    #[error("column `{column}` cannot be rolled up: {cause}; widen its type")]
    Rollup { column: String, cause: String },
    #[error("a change to the table failed part-way; it is restarting from its last commit")]
    Interrupted,
    /// Raised by a caller's [`Expression`](crate::Expression).
    #[error(transparent)]
    Expression(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Bytes that do not hold what they should. The reader of a file adds the file's name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub &'static str);
