//! Prometheus metrics. Their labels are table names, interfaces and fixed words, so their number is bounded.
//!
//! What happens is counted here as it happens. What stands is read at each scrape, in [`scrape`].

mod scrape;

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, exponential_buckets,
};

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

const BACKGROUND_SECONDS: &[f64] = &[0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

const TABLE_HISTOGRAMS: [(&str, &str, &[f64]); 3] = [
    (
        "freshness_seconds",
        "Time from the timestamp of a batch's first record until queries see the batch",
        &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0],
    ),
    ("commit_duration_seconds", "Time to seal, upload and commit consuming segments", BACKGROUND_SECONDS),
    ("compaction_duration_seconds", "Time to rewrite and upload a sealed segment", BACKGROUND_SECONDS),
];

/// Of the process, as actors are started without their node.
static MAILBOXES: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options = options("mailbox_messages", "Messages that wait for an actor of this kind");
    IntGaugeVec::new(options, &["actor"]).expect(STATIC)
});

/// Counts a message as waiting until this is dropped.
pub(crate) struct InMailbox(IntGauge);

impl InMailbox {
    pub fn of<Actor>() -> Self {
        let kind = std::any::type_name::<Actor>().rsplit("::").next().unwrap_or_default();
        let depth = MAILBOXES.with_label_values(&[kind.to_lowercase()]);
        depth.inc();
        Self(depth)
    }
}

impl Drop for InMailbox {
    fn drop(&mut self) {
        self.0.dec();
    }
}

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
    freshness_seconds: Histogram,
    pub commit_seconds: Histogram,
    pub compaction_seconds: Histogram,
}

impl TableCounters {
    /// Call it once the records are visible. A record need not have a timestamp.
    pub fn note_freshness(&self, records: &gamay_stream_plugins::source::Records) {
        if let Some(first) = records.iter().next().filter(|first| first.timestamp_ms > 0) {
            let age_us = chrono::Utc::now().timestamp_micros().saturating_sub(first.timestamp_ms.saturating_mul(1000));
            self.freshness_seconds.observe(age_us.max(0) as f64 / 1e6);
        }
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    counters: [IntCounterVec; TABLE_COUNTERS.len()],
    histograms: [HistogramVec; TABLE_HISTOGRAMS.len()],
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
        let counter = |(name, help)| registered(&registry, IntCounterVec::new(options(name, help), &["table"]));
        let histogram = |(name, help, buckets): (&str, &str, &[f64]), labels: &[&str]| {
            let options = HistogramOpts::from(options(name, help)).buckets(buckets.to_vec());
            registered(&registry, HistogramVec::new(options, labels))
        };
        let buckets = exponential_buckets(0.000_25, 2.0, 19).expect(STATIC);
        let durations = ("query_duration_seconds", "Time from a query's arrival to its end", &buckets[..]);
        let cpu = options("query_cpu_seconds_total", "CPU time of queries, over all their threads");
        registered(&registry, Ok(MAILBOXES.clone()));
        Self {
            counters: TABLE_COUNTERS.map(counter),
            histograms: TABLE_HISTOGRAMS.map(|each| histogram(each, &["table"])),
            query_seconds: histogram(durations, &["interface", "outcome"]),
            query_cpu_seconds: registered(&registry, CounterVec::new(cpu, &["interface"])),
            registry,
        }
    }

    pub fn add_table(&self, table: &str) -> TableCounters {
        let [rows, rejected, late, skipped, commits, compactions, restarts] =
            self.counters.each_ref().map(|counters| counters.with_label_values(&[table]));
        let [freshness_seconds, commit_seconds, compaction_seconds] =
            self.histograms.each_ref().map(|histograms| histograms.with_label_values(&[table]));
        TableCounters {
            rows,
            rejected,
            late,
            skipped,
            commits,
            compactions,
            restarts,
            freshness_seconds,
            commit_seconds,
            compaction_seconds,
        }
    }

    pub fn remove_table(&self, table: &str) {
        self.counters.iter().for_each(|counters| _ = counters.remove_label_values(&[table]));
        self.histograms.iter().for_each(|histograms| _ = histograms.remove_label_values(&[table]));
    }
}
