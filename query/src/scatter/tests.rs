//! Three engines in one process, against one that has all the rows.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int32Array, Int64Array, ListArray, StringArray};
use arrow::datatypes::Int32Type;
use futures::StreamExt;
use gamay_segment::{KeySet, SegmentError, Snapshot, system_table};
use gamay_spec::{Column, DataType, Table};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonic::service::Routes;
use tower::ServiceExt;

use super::proto::Function;
use super::{Channel, KeyGroup, Nodes};
use crate::deadline::Deadline;
use crate::functions::Functions;
use crate::scan::TableData;
use crate::{Catalog, Engine, ErrorCode, Limits, Meanings, QueryError, Request, Response};

const NAMES: [&str; 3] = ["a", "b", "c"];
const COLUMNS: [&str; 4] = ["id", "amount", "label", "tags"];

/// Some rows of the table `t`.
#[derive(Clone)]
struct Rows {
    spec: Arc<Table>,
    snapshot: Snapshot,
}

impl Rows {
    fn new(ids: Vec<i32>, columns: &[&str]) -> Self {
        let column = |&name: &&str| -> (Column, ArrayRef) {
            let ids = ids.iter().copied();
            let (data_type, values): (_, ArrayRef) = match name {
                "id" => (DataType::Int, Arc::new(Int32Array::from_iter_values(ids))),
                "amount" => {
                    (DataType::Long, Arc::new(Int64Array::from_iter_values(ids.map(|id| (id * 7 % 101).into()))))
                }
                "label" => {
                    let labels = ids.map(|id| (id % 11 > 0).then(|| format!("label {}", id % 5)));
                    (DataType::String, Arc::new(StringArray::from_iter(labels)))
                }
                _ => {
                    let tags = ids.map(|id| Some([Some(id % 4), Some(id % 7)]));
                    (DataType::Int, Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(tags)))
                }
            };
            (Column { multi_value: name == "tags", ..Column::new(name, data_type) }, values)
        };
        let (columns, values): (Vec<_>, Vec<_>) = columns.iter().map(column).unzip();
        let spec = Arc::new(system_table("t", columns));
        Self { snapshot: Snapshot::of_columns(spec.clone(), &values).unwrap(), spec }
    }
}

impl TableData for Rows {
    fn spec(&self) -> Arc<Table> {
        self.spec.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        Ok(self.snapshot.clone())
    }
}

struct Spread(Arc<Table>);

impl TableData for Spread {
    fn spec(&self) -> Arc<Table> {
        self.0.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        panic!("the table is not here")
    }

    fn is_here(&self) -> bool {
        false
    }

    fn key_groups(&self, _: Option<&KeySet>) -> Option<Vec<KeyGroup>> {
        Some((0..3).map(|number| KeyGroup { table_name: "t".into(), number, ..KeyGroup::default() }).collect())
    }
}

struct OneTable(Arc<dyn TableData>);

impl Catalog for OneTable {
    fn table(&self, _: &str) -> Result<Option<Arc<dyn TableData>>, QueryError> {
        Ok(Some(self.0.clone()))
    }

    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }
}

type Serve = dyn Fn(&str, u32) -> Result<Rows, String> + Send + Sync;

/// Group N belongs to node N, and has a replica on the next.
struct Network {
    serve: Box<Serve>,
    routes: OnceLock<HashMap<&'static str, Routes>>,
    unreachable: Mutex<Vec<&'static str>>,
    calls: AtomicUsize,
}

struct Member(&'static str, Arc<Network>);

impl Nodes for Member {
    fn name(&self) -> &str {
        self.0
    }

    fn holders(&self, group: &KeyGroup) -> Vec<String> {
        [0, 1].map(|next| NAMES[(group.number as usize + next) % 3].to_owned()).into()
    }

    fn serving(&self, group: &KeyGroup) -> Result<Arc<dyn TableData>, String> {
        Ok(Arc::new((self.1.serve)(self.0, group.number)?))
    }

    fn channel(&self, node: &str) -> Result<Channel, String> {
        self.1.calls.fetch_add(1, Ordering::Relaxed);
        let is_up = !self.1.unreachable.lock().contains(&node);
        // No routes answer every call with an error.
        let routes = if is_up { self.1.routes.get().unwrap()[node].clone() } else { Routes::default() };
        let routes =
            ServiceExt::<tonic::codegen::http::Request<tonic::body::Body>>::map_err(routes, |never| match never {});
        Ok(Channel::new(routes))
    }
}

struct Cluster {
    network: Arc<Network>,
    engines: [Arc<Engine>; 3],
    whole: Rows,
    _spill: tempfile::TempDir,
}

fn ids_of(group: u32, count: i32) -> Vec<i32> {
    (0..count).filter(|id| id % 3 == group as i32).collect()
}

impl Cluster {
    fn new(count: i32) -> Self {
        let groups = [0, 1, 2].map(|group| Rows::new(ids_of(group, count), &COLUMNS));
        Self::serving(count, move |_, group| Ok(groups[group as usize].clone()))
    }

    fn serving(count: i32, serve: impl Fn(&str, u32) -> Result<Rows, String> + Send + Sync + 'static) -> Self {
        let (routes, unreachable, calls) = Default::default();
        let network = Arc::new(Network { serve: Box::new(serve), routes, unreachable, calls });
        let spill = tempfile::tempdir().unwrap();
        let limits = Limits { threads: 2, memory_bytes: 256 << 20, spill_dir: spill.path().into() };
        let engines =
            NAMES.map(|name| Arc::new(Engine::new(limits.clone(), Arc::new(Member(name, network.clone()))).unwrap()));
        let routes =
            NAMES.into_iter().zip(&engines).map(|(name, engine)| (name, engine.add_services(Routes::default(), Ok)));
        network.routes.set(routes.collect()).unwrap();
        Self { network, engines, whole: Rows::new((0..count).collect(), &COLUMNS), _spill: spill }
    }

    fn on_first<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        futures::executor::block_on(self.engines[0].runtime().spawn(work)).unwrap()
    }

    fn reply(&self, table: Arc<dyn TableData>, sql: &str) -> Value {
        let (engine, request) = (self.engines[0].clone(), Request { sql: sql.into(), ..Request::default() });
        let response = self.on_first(async move {
            match engine.start(&(Arc::new(OneTable(table)) as _), request).await {
                Ok(mut running) => Response::read(&mut running, 0).await,
                Err(error) => Response::failed(error, 0),
            }
        });
        serde_json::from_slice(&response.json).unwrap()
    }

    fn scattered(&self, sql: &str) -> Value {
        self.reply(Arc::new(Spread(self.whole.spec())), sql)
    }

    fn alone(&self, sql: &str) -> Value {
        self.reply(Arc::new(self.whole.clone()), sql)
    }

    fn rows(&self, sql: &str) -> Value {
        let mut reply = self.scattered(sql);
        assert_eq!(reply["exceptions"], json!([]), "{sql}");
        reply["resultTable"]["rows"].take()
    }
}

const SHUFFLED: &str = "SET minRowsToShuffle=0;";

#[test]
fn answers_and_errors_are_those_of_one_node() {
    let deep = format!("amount{}", " + id".repeat(60));
    let answered = [
        "SELECT count(*), min(id), max(amount), avg(amount), distinctCount(amount), percentile95(amount) FROM t",
        "SELECT count(*), sum(amount) FROM t WHERE id < 0",
        "SELECT * FROM t ORDER BY id",
        "SELECT id, upper(label) FROM t WHERE label LIKE '%2' ORDER BY amount DESC, id LIMIT 7 OFFSET 3",
        "SELECT count(*) FROM (SELECT id FROM t LIMIT 17)",
        "SELECT label, count(DISTINCT amount), sum(id) FILTER (WHERE id > 9) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT tags, count(*), sum(DISTINCT tags) FROM t WHERE tags IN (1, 2) GROUP BY tags ORDER BY 1",
        "SELECT label, amount, count(*) FROM t GROUP BY ROLLUP (label, amount) ORDER BY 1, 2, 3",
        "SELECT sum(CAST(CAST(amount AS VARCHAR) AS BIG_DECIMAL)), count(DISTINCT label) FROM t WHERE $docId >= 0",
        "SELECT count(*) FROM t WHERE ago(CASE WHEN id > 5 THEN 'PT1H' ELSE 'PT2H' END) = now() - 3600000",
        "SELECT id FROM t WHERE amount > (SELECT max(amount) - 1 FROM t) ORDER BY id",
        "SELECT x.label, sum(y.amount / 2) FROM t x JOIN t y ON x.id = y.amount AND x.id < y.id GROUP BY 1 ORDER BY 1",
        "SELECT count(*), count(x.id), count(y.id) FROM t x FULL JOIN t y ON x.id = y.id + 50",
        "SELECT count(*) FROM t WHERE id NOT IN (SELECT amount FROM t)",
        "SELECT id, lag(label) IGNORE NULLS OVER (PARTITION BY amount ORDER BY id) FROM t ORDER BY 1",
        "SELECT count(*) FROM (SELECT id FROM t UNION ALL SELECT 5 UNION SELECT amount FROM t)",
        &format!("SELECT sum({deep}) FROM t WHERE {deep} > 100 AND id < 900"),
    ];
    let refused = [
        "SELECT sum(id * 9223372036854775807) FROM t WHERE id = 5",
        "SELECT max(x.id * y.id * 9223372036854775807) FROM t x JOIN t y ON x.id = y.id WHERE x.id = 5",
        "SELECT count(*) FROM t WHERE id = 4 AND CAST(label AS INT) > 0",
        "SET timeoutMs=50; SELECT count(*) FROM t x, t y, t z WHERE x.id + y.id = z.id * 1000003",
    ];
    let cluster = Cluster::new(12_000);
    for options in ["", "SET useMultistageEngine=true;", SHUFFLED] {
        for sql in answered.iter().chain(&refused) {
            let is_answered = answered.contains(sql);
            let sql = format!("{options} {sql}");
            let (expected, found) = (cluster.alone(&sql), cluster.scattered(&sql));
            assert_eq!(found["exceptions"], expected["exceptions"], "{sql}");
            assert!(found["resultTable"] == expected["resultTable"], "{sql}: {:.500}", found.to_string());
            assert_eq!(found["exceptions"] == json!([]), is_answered, "{sql}: {}", found["exceptions"]);
        }
    }
}

#[test]
fn work_runs_where_the_rows_are() {
    let cases = [
        ("SELECT label, sum(amount) FROM t WHERE id > 3 GROUP BY label", "by=[packed_scan(id)], group_by=[label"),
        ("SELECT label, count(DISTINCT label), min(label) FROM t GROUP BY 1", "segments=1, group_by=[label"),
        ("SELECT id + 1 FROM t ORDER BY amount DESC LIMIT 5", "top=5 by amount"),
        ("SELECT id FROM t LIMIT 5", "limit=5"),
        ("SELECT tags, count(*) FROM t GROUP BY tags", "mode=Partial"),
    ];
    let cluster = Cluster::new(300);
    for (sql, expected) in cases {
        for explain in ["EXPLAIN", "EXPLAIN ANALYZE"] {
            let plan = cluster.rows(&format!("{explain} {sql}")).to_string();
            assert_eq!(plan.matches(expected).count(), 3, "{plan}");
            assert!(plan.contains("Holder: node=b, key_groups=[t#1]"), "{plan}");
        }
    }
    let join = "EXPLAIN SELECT count(*) FROM t x JOIN t y ON x.id = y.amount";
    assert!(!cluster.rows(join).to_string().contains("Network"));
    assert!(cluster.rows(&format!("{SHUFFLED} {join}")).to_string().contains("input_tasks=3"));

    cluster.network.calls.store(0, Ordering::Relaxed);
    cluster.rows(cases[0].0);
    assert_eq!(cluster.network.calls.load(Ordering::Relaxed), 2);
}

#[test]
fn statistics_add_up() {
    let cluster = Cluster::new(300);
    for sql in ["SELECT sum(id) FROM t WHERE amount > 50", "SELECT sum(y.id) FROM t x JOIN t y ON x.id = y.amount"] {
        let sql = format!("{SHUFFLED} {sql}");
        let (expected, found) = (cluster.alone(&sql), cluster.scattered(&sql));
        for field in ["totalDocs", "numDocsScanned", "numEntriesScannedPostFilter"] {
            assert_eq!(found[field], expected[field], "{field} of {sql}");
        }
        assert_eq!(found["numServersQueried"], 3);
    }
}

const COUNTS: [&str; 2] =
    ["SELECT count(*) FROM t", "SET minRowsToShuffle=0; SELECT count(*) FROM t x JOIN t y ON x.id = y.id"];

#[test]
fn a_missing_group_is_read_from_a_replica_or_named() {
    let cluster = Cluster::new(300);
    for sql in COUNTS {
        *cluster.network.unreachable.lock() = vec!["b"];
        assert_eq!(cluster.rows(sql), json!([[300]]));
        assert_eq!(cluster.scattered(sql)["totalDocs"], 300);

        *cluster.network.unreachable.lock() = vec!["b", "c"];
        let error = cluster.scattered(&format!("SET timeoutMs=2000; {sql}"))["exceptions"][0].take();
        assert_eq!(error["errorCode"], ErrorCode::Unavailable as u16, "{error}");
        assert!(error["message"].as_str().unwrap().starts_with("key group 1 of `t` is not available"), "{error}");
    }
}

#[test]
fn columns_are_found_by_name_or_waited_for() {
    let asked = AtomicUsize::new(0);
    let cluster = Cluster::serving(9, move |_, group| {
        let is_behind = group == 1 && asked.fetch_add(1, Ordering::Relaxed) < 4;
        let columns: &[_] = if is_behind { &["id"] } else { &["label", "tags", "amount", "id"] };
        Ok(Rows::new(ids_of(group, 9), columns))
    });
    assert_eq!(cluster.rows("SELECT sum(id) FROM t WHERE amount > 7"), json!([[35]]));
}

#[test]
fn all_scans_of_a_group_read_one_instant() {
    let count = AtomicI32::new(30);
    let cluster = Cluster::serving(1, move |_, group| {
        Ok(Rows::new(ids_of(group, count.fetch_add(30, Ordering::Relaxed)), &COLUMNS))
    });
    for options in ["", SHUFFLED] {
        let sql = format!("{options} SELECT count(*) FROM t x FULL JOIN t y ON x.id = y.id WHERE x.id + y.id IS NULL");
        assert_eq!(cluster.rows(&sql), json!([[0]]));
    }
}

#[test]
fn snapshots_are_released_when_a_query_is_dropped() {
    let rows = Rows::new((0..30_000).collect(), &COLUMNS);
    let segment = rows.snapshot.segments[0].segment.clone();
    let cluster = Cluster::serving(1, move |_, _| Ok(rows.clone()));
    let unused = Arc::strong_count(&segment);
    for options in ["", SHUFFLED] {
        let sql = format!("{options} SELECT x.id, y.id FROM t x JOIN t y ON x.amount = y.amount");
        let (engine, table) = (cluster.engines[0].clone(), Arc::new(Spread(cluster.whole.spec())));
        let running = cluster.on_first(async move {
            let request = Request { sql, ..Request::default() };
            let mut running = engine.start(&(Arc::new(OneTable(table)) as _), request).await.unwrap();
            running.next().await.unwrap().unwrap();
            running
        });
        assert!(Arc::strong_count(&segment) > unused);
        drop(running);
        let dropped = Instant::now();
        while Arc::strong_count(&segment) > unused {
            assert!(dropped.elapsed() < Duration::from_secs(30), "a snapshot is still held with `{options}`");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn every_function_can_be_found_by_another_node() {
    let deadline = Deadline { started: Instant::now(), timeout: Duration::ZERO };
    for functions in [Meanings::SingleStage, Meanings::MultiStage].map(Functions::of) {
        for name in functions.names() {
            assert!(functions.scalar(name).is_none_or(|it| Function::of_scalar(&it, deadline).is_some()), "{name}");
            assert!(functions.aggregate(name).is_none_or(|it| Function::of_aggregate(&it).is_some()), "{name}");
        }
    }
}

/// For an engine whose tables are all whole.
pub(crate) fn lone_node() -> Arc<dyn Nodes> {
    let (routes, unreachable, calls) = Default::default();
    let serve = Box::new(|_: &str, _| Err("it has no key groups".to_owned()));
    Arc::new(Member("a", Arc::new(Network { serve, routes, unreachable, calls })))
}
