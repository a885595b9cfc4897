//! The queries that are running, and the latest that have ended.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gamay_query::{Progress, QueryStats};
use parking_lot::Mutex;

const KEPT_QUERIES: usize = 1000;
const KEPT_SQL_BYTES: usize = 16 << 10;

pub(crate) struct LoggedQuery {
    pub id: u64,
    pub sql: String,
    pub interface: &'static str,
    pub started_ms: i64,
    pub started: Instant,
    pub progress: OnceLock<Progress>,
    pub end: OnceLock<Ending>,
}

pub(crate) struct Ending {
    /// `finished`, `failed` or `cancelled`.
    pub outcome: &'static str,
    pub elapsed: Duration,
    pub rows: u64,
    pub error: Option<String>,
}

impl LoggedQuery {
    pub fn stats(&self) -> QueryStats {
        self.progress.get().map(Progress::stats).unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct QueryLog {
    last_id: AtomicU64,
    pub running: AtomicUsize,
    queries: Mutex<VecDeque<Arc<LoggedQuery>>>,
}

impl QueryLog {
    pub fn begin(&self, sql: &str, interface: &'static str) -> Arc<LoggedQuery> {
        let kept = &sql[..sql.floor_char_boundary(KEPT_SQL_BYTES)];
        let query = Arc::new(LoggedQuery {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            sql: if kept.len() < sql.len() { format!("{kept}…") } else { kept.to_owned() },
            interface,
            started_ms: chrono::Utc::now().timestamp_millis(),
            started: Instant::now(),
            progress: OnceLock::new(),
            end: OnceLock::new(),
        });
        let mut queries = self.queries.lock();
        if queries.len() >= KEPT_QUERIES
            && let Some(oldest_ended) = queries.iter().position(|query| query.end.get().is_some())
        {
            queries.remove(oldest_ended);
        }
        queries.push_back(query.clone());
        query
    }

    pub fn queries(&self) -> Vec<Arc<LoggedQuery>> {
        self.queries.lock().iter().cloned().collect()
    }
}
