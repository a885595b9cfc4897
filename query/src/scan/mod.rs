//! Scans of a table's snapshot.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde::Serialize;

/// A table that queries can read.
pub trait TableData: Send + Sync {
    fn spec(&self) -> Arc<gamay_spec::Table>;

    /// Every row. To be replaced by `pin`.
    fn batches(&self) -> Vec<arrow::array::RecordBatch> {
        Vec::new()
    }
}

/// What a query's scans have read, under Pinot's names.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanStats {
    pub total_docs: AtomicU64,
    pub num_docs_scanned: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ScanOptions {
    /// Also read the rows that later ones have replaced.
    pub skip_upsert: bool,
}

mod in_memory;
pub use in_memory::{SnapshotTable, json_match_udf};
