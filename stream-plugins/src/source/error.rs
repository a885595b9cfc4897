//! Why a source could not be read or written, and whether trying again can help.

use gamay_spec::Position;

const RESUME: &str = "`gamay table resume TABLE --from earliest`";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("cannot reach `{stream}`: {reason}")]
    Unavailable { stream: String, reason: String },

    #[error("`{stream}` refused access: {reason}; check the stream's credentials and permissions")]
    Denied { stream: String, reason: String },

    #[error("`{stream}` does not exist; create it, or correct the topic name in the table config")]
    NotFound { stream: String },

    #[error("`{stream}` has no partition {partition}")]
    NoPartition { stream: String, partition: u32 },

    #[error("bad settings for `{stream}`: {reason}")]
    Config { stream: String, reason: String },

    #[error("`{stream}` partition {partition} dropped {lost} before they were read; to accept the gap, run {RESUME}")]
    Expired { stream: String, partition: u32, lost: String },

    #[error(
        "`{stream}` partition {partition} ends at {end}, before the table's position {position}; \
         if its log was cut back, run {RESUME} or `--from latest`"
    )]
    PastEnd { stream: String, partition: u32, position: String, end: String },

    #[error("`{stream}` was deleted and created again; to read the new one and keep the old rows, run {RESUME}")]
    Recreated { stream: String },

    #[error("cannot read `{stream}` partition {partition} at {position}: {reason}; set the table's position past it")]
    Unreadable { stream: String, partition: u32, position: String, reason: String },

    #[error("`{text}` is not a position in `{stream}`: expected {expected}")]
    BadPosition { stream: String, text: String, expected: &'static str },
}

impl SourceError {
    /// Whether the caller should retry with backoff. Any other error stops the partition until an operator acts.
    ///
    /// Credentials and permissions get fixed on the broker's side, and a restarting broker may not know its topics
    /// yet, so those count as outages too.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Denied { .. } | Self::NotFound { .. })
    }

    pub(super) fn unavailable(stream: &str, reason: impl ToString) -> Self {
        Self::Unavailable { stream: stream.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn config(stream: &str, reason: impl ToString) -> Self {
        Self::Config { stream: stream.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn bad_position(stream: &str, text: &str, expected: &'static str) -> Self {
        Self::BadPosition { stream: stream.to_owned(), text: text.to_owned(), expected }
    }

    /// For a position that another kind of source made.
    pub(super) fn foreign_position(stream: &str, position: &Position) -> Self {
        Self::bad_position(stream, &position.to_string(), "one from the same kind of stream")
    }
}
