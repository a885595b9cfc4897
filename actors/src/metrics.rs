//! Prometheus metrics. Their labels are table names, interfaces and fixed words, so their number is bounded.

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};

use crate::storage::CacheUsage;
use crate::table::TableStatus;

const NAMESPACE: &str = "gamay";
const STATIC: &str = "the metrics' names and labels are fixed and valid";

const TABLE_COUNTERS: [(&str, &str); 7] = [
    ("ingested_rows_total", "Rows applied"),
    ("rejected_records_total", "Records kept in system.rejects"),
    ("late_rows_total", "Rows that were older than their key's winner, or duplicates"),
    ("skipped_records_total", "Heartbeats, tombstones without a key, and rows that the filter dropped"),
    ("commits_total", "Manifests written"),
    ("compactions_total", "Rewrites of sealed segments"),
    ("restarts_total", "Restarts from the last commit after a failure"),
];

type Reading = fn(&TableStatus) -> u64;

const TABLE_GAUGES: [(&str, &str, Reading); 8] = [
    ("table_rows", "Live rows", |table| table.rows),
    ("table_keys", "Entries in the key map", |table| table.keys),
    ("table_segments", "Sealed and consuming segments", |table| table.segments),
    ("table_stored_bytes", "Size of the sealed segments", |table| table.stored_bytes),
    ("table_memory_bytes", "Size of the key map and the consuming segments", |table| table.memory_bytes),
    ("table_errors", "Problems shown in the table's status", |table| table.errors.len() as u64),
    ("table_lag_records", "Records not yet read", |table| table.partitions.iter().filter_map(|p| p.lag_records).sum()),
    ("table_lag_seconds", "Age of the oldest record not yet read", |table| {
        table.partitions.iter().filter_map(|partition| partition.lag_ms).max().unwrap_or(0) as u64 / 1000
    }),
];

/// Since the node started.
#[derive(Clone)]
pub(crate) struct TableCounters {
    pub rows: IntCounter,
    pub rejected: IntCounter,
    pub late: IntCounter,
    pub skipped: IntCounter,
    pub commits: IntCounter,
    pub compactions: IntCounter,
    pub restarts: IntCounter,
}

pub(crate) struct Metrics {
    registry: Registry,
    tables: [IntCounterVec; TABLE_COUNTERS.len()],
    /// By interface and outcome.
    pub query_seconds: HistogramVec,
    /// By interface.
    pub query_cpu_seconds: CounterVec,
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(NAMESPACE)
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect(STATIC);
    registry.register(Box::new(collector.clone())).expect(STATIC);
    collector
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let by_table = |(name, help)| registered(&registry, IntCounterVec::new(options(name, help), &["table"]));
        let durations =
            HistogramOpts::from(options("query_duration_seconds", "Time from a query's arrival to its end"))
                .buckets(exponential_buckets(0.000_25, 2.0, 19).expect(STATIC));
        let cpu = options("query_cpu_seconds_total", "CPU time of queries, over all their threads");
        Self {
            tables: TABLE_COUNTERS.map(by_table),
            query_seconds: registered(&registry, HistogramVec::new(durations, &["interface", "outcome"])),
            query_cpu_seconds: registered(&registry, CounterVec::new(cpu, &["interface"])),
            registry,
        }
    }

    pub fn add_table(&self, table: &str) -> TableCounters {
        let [rows, rejected, late, skipped, commits, compactions, restarts] =
            self.tables.each_ref().map(|counters| counters.with_label_values(&[table]));
        TableCounters { rows, rejected, late, skipped, commits, compactions, restarts }
    }

    pub fn remove_table(&self, table: &str) {
        self.tables.iter().for_each(|counters| _ = counters.remove_label_values(&[table]));
    }

    /// Gauges are made for each scrape, so none outlives its table.
    pub fn render(&self, tables: &[TableStatus], memory: &crate::memory::Memory, cache: CacheUsage) -> String {
        let gauges = Registry::new();
        for (name, help, read) in TABLE_GAUGES {
            let gauge = registered(&gauges, IntGaugeVec::new(options(name, help), &["table"]));
            tables.iter().for_each(|table| gauge.with_label_values(&[&table.name]).set(read(table) as i64));
        }
        for (name, help, bytes) in [
            ("ingest_memory_bytes", "Size of all key maps and consuming segments", memory.used()),
            ("ingest_memory_limit_bytes", "The part of --memory that they may use", memory.budget),
            ("cache_bytes", "Size of the local copies of a remote deep store's columns", cache.bytes as usize),
            ("cache_limit_bytes", "The size that --cache allows them", cache.limit as usize),
        ] {
            registered(&gauges, IntGauge::with_opts(options(name, help))).set(bytes as i64);
        }
        let misses = options("cache_misses_total", "Downloads of a column, header or footer from the deep store");
        registered(&gauges, IntCounter::with_opts(misses)).inc_by(cache.misses);
        TextEncoder::new().encode_to_string(&[self.registry.gather(), gauges.gather()].concat()).expect(STATIC)
    }
}
