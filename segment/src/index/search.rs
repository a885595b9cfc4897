//! The side of the index interface that queries use.

use gamay_spec::Indexing;

use crate::column::Column;
use crate::filter::Access;
use crate::row_set::RowSet;

/// A condition on one column that an index may answer. See [`Filter::Search`](crate::Filter::Search).
pub trait Search: Send + Sync {
    /// The index that answers it in a column with this config, if there is one.
    fn access(&self, indexing: &Indexing) -> Option<Access>;

    /// `None` if the column lacks the index in this segment, or if testing the candidates would be faster.
    fn look_up(&self, column: &Column, candidates: &RowSet) -> Option<Found>;
}

/// An index's answer. What it says of NULLs, and of rows that are no candidates, does not count.
pub struct Found {
    pub(crate) matching: RowSet,
    /// Rows that only their values can decide.
    pub(crate) doubtful: Option<RowSet>,
}

impl Found {
    pub(crate) fn exactly(matching: RowSet) -> Self {
        Self { matching, doubtful: None }
    }
}
