//! Each table's limit on queries per second.

use std::collections::HashMap;
use std::time::Instant;

use gamay_spec::Table;
use parking_lot::Mutex;

use crate::{ErrorCode, QueryError};

/// A token bucket per table, one second's worth deep.
#[derive(Default)]
pub(crate) struct Quotas {
    buckets: Mutex<HashMap<String, Bucket>>,
}

struct Bucket {
    tokens: f64,
    filled_at: Instant,
}

impl Quotas {
    pub fn admit(&self, table: &Table, now: Instant) -> Result<(), QueryError> {
        let Some(rate) = table.max_queries_per_second else { return Ok(()) };
        let depth = rate.max(1.0);
        let mut buckets = self.buckets.lock();
        let bucket = buckets.entry(table.name.clone()).or_insert(Bucket { tokens: depth, filled_at: now });
        bucket.tokens = depth.min(bucket.tokens + rate * now.duration_since(bucket.filled_at).as_secs_f64());
        bucket.filled_at = bucket.filled_at.max(now);
        if bucket.tokens < 1.0 {
            let name = &table.name;
            let message = format!(
                "`{name}` is over its quota of {rate} queries a second: retry, or raise `quota.maxQueriesPerSecond`"
            );
            return Err(QueryError::new(ErrorCode::Quota, message));
        }
        bucket.tokens -= 1.0;
        Ok(())
    }
}
