//! The queries that are running, and the latest that have ended.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gamay_query::{Progress, QueryStats};
use parking_lot::Mutex;

use crate::access::Caller;

const KEPT_QUERIES: usize = 1000;
const KEPT_SQL_BYTES: usize = 16 << 10;

pub(crate) struct LoggedQuery {
    pub id: u64,
    pub sql: String,
    pub caller: Caller,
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
    slow: Option<Duration>,
}

impl QueryLog {
    pub fn new(slow: Option<Duration>) -> Self {
        Self { slow, ..Self::default() }
    }

    pub fn begin(&self, sql: &str, caller: Caller, interface: &'static str) -> Arc<LoggedQuery> {
        let kept = &sql[..sql.floor_char_boundary(KEPT_SQL_BYTES)];
        let query = Arc::new(LoggedQuery {
            id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            sql: if kept.len() < sql.len() { format!("{kept}…") } else { kept.to_owned() },
            caller,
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

    pub fn report_if_slow(&self, query: &LoggedQuery, end: &Ending) {
        if self.slow.is_none_or(|slow| end.elapsed < slow) {
            return;
        }
        let (stats, millis) = (query.stats(), |time: Duration| time.as_micros() as f64 / 1e3);
        tracing::warn!(
            target: "gamay::slow_query",
            id = query.id,
            user = query.caller.name(),
            interface = query.interface,
            outcome = end.outcome,
            elapsed_ms = millis(end.elapsed),
            cpu_ms = millis(stats.cpu),
            rows = end.rows,
            docs_scanned = stats.scan.num_docs_scanned.load(Ordering::Relaxed),
            error = end.error.as_deref(),
            sql = query.sql.as_str(),
            "slow query"
        );
    }

    pub fn queries(&self) -> Vec<Arc<LoggedQuery>> {
        self.queries.lock().iter().cloned().collect()
    }
}
