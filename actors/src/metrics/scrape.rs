//! The metrics that are read at each scrape, so that none outlives its table.

use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use prometheus::{Counter, Gauge, GaugeVec, Opts, Registry, TextEncoder};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{STATIC, options, registered};
use crate::node::Node;
use crate::table::{PartitionStatus, TableState, TableStatus};

/// `None` where the value is not known, which must not look like 0.
type Reading = fn(&TableStatus) -> Option<f64>;

const TABLE_GAUGES: [(&str, &str, Reading); 11] = [
    ("table_rows", "Live rows", |table| Some(table.rows as f64)),
    ("table_keys", "Entries in the key map", |table| Some(table.keys as f64)),
    ("table_segments", "Sealed and consuming segments", |table| Some(table.segments as f64)),
    ("table_stored_bytes", "Size of the sealed segments", |table| Some(table.stored_bytes as f64)),
    ("table_memory_bytes", "Size of the key map and the consuming segments", |table| Some(table.memory_bytes as f64)),
    ("table_errors", "Problems shown in the table's status", |table| Some(table.errors.len() as f64)),
    ("table_paused", "1 while an operator has paused the table", |table| {
        let is_paused = table.state == TableState::Paused || table.partitions.iter().any(|it| it.state == "paused");
        Some(is_paused.into())
    }),
    ("table_stopped_partitions", "Partitions that wait for an operator", |table| {
        Some(table.partitions.iter().filter(|partition| partition.state == "stopped").count() as f64)
    }),
    ("table_unread_fields", "Source fields that no column or transform reads", |table| {
        Some(table.unread_fields.len() as f64)
    }),
    ("table_lag_records", "Records not yet read", |table| {
        unfinished(table).try_fold(0.0, |sum, partition| Some(sum + partition.lag_records? as f64))
    }),
    ("table_lag_seconds", "Age of the oldest record not yet read", |table| {
        let known = unfinished(table).filter_map(|partition| partition.lag_ms).max();
        let is_whole = unfinished(table).all(|partition| partition.lag_ms.is_some());
        known.filter(|&most| most > 0).or(is_whole.then_some(0)).map(|millis| millis as f64 / 1e3)
    }),
];

fn unfinished(table: &TableStatus) -> impl Iterator<Item = &PartitionStatus> {
    table.partitions.iter().filter(|partition| partition.state != "finished")
}

#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    fn gauge(&self, options: Opts, value: f64) {
        registered(&self.0, Gauge::with_opts(options)).set(value);
    }

    fn counter(&self, options: Opts, value: f64) {
        registered(&self.0, Counter::with_opts(options)).inc_by(value);
    }

    fn gauges<'a>(&self, options: Opts, label: &str, values: impl IntoIterator<Item = (&'a str, f64)>) {
        let gauges = registered(&self.0, GaugeVec::new(options, &[label]));
        values.into_iter().for_each(|(name, value)| gauges.with_label_values(&[name]).set(value));
    }

    fn memory(&self, node: &Node) {
        let memory = &node.services.memory;
        self.gauge(options("ingest_memory_bytes", "Size of all key maps and consuming segments"), memory.used() as f64);
        let limit = options("ingest_memory_limit_bytes", "The part of --memory that they may use");
        self.gauge(limit, memory.budget as f64);
        let pools = [
            ("tables", Some(memory.used()), memory.budget),
            ("queries", Some(node.engine.reserved_bytes()), crate::memory::for_queries(memory.total)),
            ("requests", Some(memory.requests.used()), memory.requests.limit),
            ("imports", Some(memory.imports.used()), memory.imports.limit),
            // The streams' clients are sized to fit, and do not tell what they hold.
            ("fetches", None, memory.fetches.bytes),
        ];
        let used = pools.iter().filter_map(|&(pool, used, _)| Some((pool, used? as f64)));
        self.gauges(options("memory_used_bytes", "What is in use of each part of --memory"), "pool", used);
        let limits = pools.map(|(pool, _, limit)| (pool, limit as f64));
        self.gauges(options("memory_limit_bytes", "The parts of --memory"), "pool", limits);
    }

    fn cache(&self, node: &Node) {
        let cache = node.services.store.remote().map(|remote| remote.cache.usage()).unwrap_or_default();
        let size = options("cache_bytes", "Size of the local copies of a remote deep store's columns");
        self.gauge(size, cache.bytes as f64);
        self.gauge(options("cache_limit_bytes", "The size that --cache allows them"), cache.limit as f64);
        let misses = options("cache_misses_total", "Downloads of a column, header or footer from the deep store");
        self.counter(misses, cache.misses as f64);
    }

    /// Under the names that every Prometheus client gives them.
    fn process(&self) -> Option<()> {
        let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let process = system.process(pid)?;
        let cpu_seconds = process.accumulated_cpu_time() as f64 / 1e3;
        self.counter(Opts::new("process_cpu_seconds_total", "User and system CPU time"), cpu_seconds);
        let resident = Opts::new("process_resident_memory_bytes", "Resident memory, mapped segments included");
        self.gauge(resident, process.memory() as f64);
        self.gauge(Opts::new("process_start_time_seconds", "When the process started"), process.start_time() as f64);
        Some(())
    }
}

impl Node {
    /// In Prometheus's text format.
    pub async fn metrics(&self) -> String {
        let tables = self.tables();
        let statuses = join_all(tables.iter().map(|table| table.own_status())).await;
        // The two sides of a hybrid table must not share their labels.
        let names: Vec<_> = tables.iter().map(|table| table.entry().name.clone()).collect();
        let scrape = Scrape::default();
        for (name, help, read) in TABLE_GAUGES {
            let values = names.iter().zip(&statuses).filter_map(|(name, status)| Some((name.as_str(), read(status)?)));
            scrape.gauges(options(name, help), "table", values);
        }
        scrape.memory(self);
        scrape.cache(self);
        scrape.process();
        let running = self.query_log.running.load(Relaxed);
        scrape.gauge(options("running_queries", "Queries that have been admitted and have not ended"), running as f64);
        scrape.gauges(options("build_info", "Always 1"), "version", [(env!("CARGO_PKG_VERSION"), 1.0)]);
        let families = [self.services.metrics.registry.gather(), scrape.0.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect(STATIC)
    }
}
