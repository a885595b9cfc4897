//! What happens to stored rows as they age.

use std::time::Duration;

use crate::Strategy;

/// Ages are counted from a row's time column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lifecycle {
    pub retention: Option<Duration>,
    pub purge: Option<Purge>,
    /// Narrowest buckets first.
    pub merge_levels: Vec<MergeLevel>,
    /// A segment whose newest row is this old leaves the local disk.
    pub cold_after: Option<Duration>,
    /// Puts a hybrid table's time boundary an hour, not a day, before its newest OFFLINE row.
    pub is_pushed_hourly: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Purge {
    /// SQL that is true of the rows to remove.
    pub predicate: String,
    /// How soon a segment is checked again.
    pub period: Duration,
}

/// Rows are merged a time bucket at a time, once the bucket's end is `buffer` in the past.
#[derive(Clone, Debug, PartialEq)]
pub struct MergeLevel {
    pub bucket_ms: i64,
    pub buffer: Duration,
    /// Divides `bucket_ms`.
    pub round_ms: Option<i64>,
    pub most_rows: usize,
    /// `None` keeps every row. Otherwise one entry a column: rows that agree in all the columns without a strategy
    /// become one.
    pub aggregates: Option<Vec<Option<Strategy>>>,
}
