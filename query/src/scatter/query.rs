//! One attempt at a query, as each node that works on it knows it.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use datafusion::common::DataFusionError;
use parking_lot::Mutex;

use super::Holder;
use super::proto::{Budget, Cost, Failure, KeyGroup};
use crate::QueryError;
use crate::cpu::CpuMeter;
use crate::deadline::Deadline;
use crate::scan::{ScanStats, TableData};

/// What work may spend on one node, and the meters that it charges there.
#[derive(Clone)]
pub(crate) struct Terms {
    pub deadline: Deadline,
    pub threads: usize,
    /// The user's limit, which holds on every node.
    pub max_threads: Option<NonZeroUsize>,
    pub stats: Arc<ScanStats>,
    pub cpu: CpuMeter,
}

impl Terms {
    /// For work that another node asks for.
    pub(super) fn within(budget: Budget, threads: usize) -> Self {
        Self {
            deadline: Deadline { started: Instant::now(), timeout: Duration::from_millis(budget.timeout_ms) },
            threads,
            max_threads: budget.thread_limit(),
            stats: Arc::default(),
            cpu: CpuMeter::default(),
        }
    }

    /// Rounds the time up, so that it is the asking node that reports a timeout.
    pub(super) fn budget(&self) -> Budget {
        let max_threads = self.max_threads.map_or(0, |most| most.get().try_into().unwrap_or(u32::MAX));
        Budget { timeout_ms: (self.deadline.remaining().as_millis() as u64).saturating_add(1), max_threads }
    }

    pub(super) fn take_cost(&self) -> Cost {
        Cost { cpu_nanos: self.cpu.take_nanos(), counters: self.stats.take() }
    }

    pub(super) fn charge(&self, cost: Cost) {
        self.cpu.add_nanos(cost.cpu_nanos);
        for (counter, count) in self.stats.counters().into_iter().zip(cost.counters) {
            counter.fetch_add(count, Ordering::Relaxed);
        }
    }
}

impl Budget {
    pub(super) fn thread_limit(self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.max_threads as usize)
    }
}

pub(super) struct Query {
    pub id: String,
    pub holder: Arc<Holder>,
    pub terms: Terms,
    pub pins: Mutex<HashMap<KeyGroup, Arc<dyn TableData>>>,
    /// The first. It keeps its code and its groups here, which it would lose on the way out of a stage.
    pub failure: Mutex<Option<Failure>>,
}

impl Query {
    pub fn new(id: String, holder: Arc<Holder>, terms: Terms) -> Arc<Self> {
        Arc::new(Self { id, holder, terms, pins: Mutex::default(), failure: Mutex::default() })
    }

    pub fn fail(&self, failure: Failure) -> DataFusionError {
        self.failure.lock().get_or_insert_with(|| failure.clone());
        QueryError::from(failure).into()
    }
}

/// The queries that other nodes can refer to.
#[derive(Clone, Default)]
pub(super) struct Queries(Arc<Mutex<HashMap<String, Arc<Query>>>>);

impl Queries {
    pub fn admit(&self, query: Arc<Query>) -> Visit {
        self.0.lock().insert(query.id.clone(), query.clone());
        Visit { queries: self.clone(), query }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Query>> {
        self.0.lock().get(id).cloned()
    }
}

/// A query's stay on a node. Dropping it releases the query's snapshots there.
pub(super) struct Visit {
    queries: Queries,
    query: Arc<Query>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.queries.0.lock().remove(&self.query.id);
        self.query.pins.lock().clear();
    }
}
