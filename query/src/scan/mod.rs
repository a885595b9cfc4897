//! Reads a table's snapshot, doing inside segments what makes it fast: pruning, filters on indexes and packed values,
//! grouping on codes, and top-N from page bounds. Everything else is DataFusion's.

mod aggregate;
mod distinct_integers;
mod exec;
mod fuse;
mod grouping;
pub mod hybrid;
pub(crate) mod json_match;
mod predicate;
mod reader;
mod search;
mod star_tree;
mod table;
mod time_buckets;
mod top;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::error::DataFusionError;
pub(crate) use distinct_integers::{count_distinct_integers, counting_distinct_integers};
pub(crate) use fuse::{FuseIntoScans, fused};
use gamay_segment::{KeySet, SegmentError, Snapshot};
pub use json_match::json_match_udf;
use serde::Serialize;
pub use table::{SnapshotTable, VIRTUAL_COLUMNS};

use crate::scatter::KeyGroup;
use crate::{ErrorCode, QueryError};

/// A table that queries can read.
pub trait TableData: Send + Sync {
    fn spec(&self) -> Arc<gamay_spec::Table>;

    /// The table as it is now. Given `keys`, the snapshot says where their rows are. Rows that are only
    /// in memory can be given as [`Snapshot::of_columns`].
    fn pin(&self, keys: Option<&KeySet>) -> Result<Snapshot, SegmentError>;

    /// Whether [`TableData::pin`] gives the whole table. If not, it is read from the holders of its key groups.
    fn is_here(&self) -> bool {
        true
    }

    /// The groups that can hold the keys, or any row. `None` for a table that only this node has.
    fn key_groups(&self, _keys: Option<&KeySet>) -> Option<Vec<KeyGroup>> {
        None
    }
}

/// What a query's scans have read, under Pinot's names.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanStats {
    /// Stored rows, superseded ones included.
    pub total_docs: AtomicU64,
    /// Rows that passed the filter and were used.
    pub num_docs_scanned: AtomicU64,
    /// Values that filters tested one by one. Indexes and page bounds add none.
    pub num_entries_scanned_in_filter: AtomicU64,
    pub num_entries_scanned_post_filter: AtomicU64,
    pub num_segments_queried: AtomicU64,
    pub num_segments_processed: AtomicU64,
    pub num_segments_matched: AtomicU64,
    pub num_consuming_segments_queried: AtomicU64,
    pub num_consuming_segments_processed: AtomicU64,
    pub num_consuming_segments_matched: AtomicU64,
    pub num_segments_pruned_by_server: AtomicU64,
    pub num_segments_pruned_by_value: AtomicU64,
    pub num_segments_pruned_by_limit: AtomicU64,
    /// 0 unless the query is scattered.
    #[serde(skip)]
    pub nodes_asked: AtomicU64,
}

impl ScanStats {
    /// Those that add up over nodes, which send them in this order. A new one goes last.
    pub(crate) fn counters(&self) -> [&AtomicU64; 13] {
        [
            &self.total_docs,
            &self.num_docs_scanned,
            &self.num_entries_scanned_in_filter,
            &self.num_entries_scanned_post_filter,
            &self.num_segments_queried,
            &self.num_segments_processed,
            &self.num_segments_matched,
            &self.num_consuming_segments_queried,
            &self.num_consuming_segments_processed,
            &self.num_consuming_segments_matched,
            &self.num_segments_pruned_by_server,
            &self.num_segments_pruned_by_value,
            &self.num_segments_pruned_by_limit,
        ]
    }

    /// Sets the counters back to 0.
    pub(crate) fn take(&self) -> Vec<u64> {
        self.counters().iter().map(|counter| counter.swap(0, Ordering::Relaxed)).collect()
    }
}

/// A guess that is good enough to put the smaller side of a join first.
pub(crate) fn rows_passing(rows: usize, conditions: usize) -> usize {
    rows.div_ceil(if conditions == 0 { 1 } else { 5 })
}

fn add(counter: &AtomicU64, count: usize) {
    counter.fetch_add(count as u64, Ordering::Relaxed);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScanOptions {
    /// Also read the rows that later ones have replaced.
    pub skip_upsert: bool,
}

/// An error of one of our own expressions comes back out as it went in.
pub(crate) fn from_segment(error: SegmentError) -> DataFusionError {
    match error {
        SegmentError::Expression(cause) => cause.downcast().map_or_else(DataFusionError::External, |cause| *cause),
        SegmentError::Arrow(cause) => cause.into(),
        SegmentError::JsonFilterTooWide(_) => QueryError::invalid(error.to_string()).into(),
        other => QueryError::new(ErrorCode::Unavailable, other.to_string()).into(),
    }
}
