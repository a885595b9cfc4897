//! What SQL files cannot check: names, types, replies, parameters and limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray, TimestampMillisecondArray};
use arrow::datatypes::DataType;
use futures::StreamExt;
use gamay_segment::{KeySet, SegmentError, Snapshot};
use gamay_spec::{Schema, Table};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::quota::Quotas;
use crate::scan::TableData;
use crate::scatter::tests::lone_node;
use crate::{Catalog, Engine, ErrorCode, Limits, MAX_SQL_BYTES, Meanings, QueryError, Request, Response, Span};

/// A catalog with the one table `events`. Reading the table `broken` panics.
#[derive(Clone)]
struct Events {
    spec: Arc<Table>,
    snapshot: Option<Snapshot>,
}

impl TableData for Events {
    fn spec(&self) -> Arc<Table> {
        self.spec.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        Ok(self.snapshot.clone().expect("no snapshot"))
    }
}

impl Catalog for Events {
    fn table(&self, name: &str) -> Result<Option<Arc<dyn TableData>>, QueryError> {
        Ok(match name {
            "events" => Some(Arc::new(self.clone())),
            "broken" => Some(Arc::new(Self { snapshot: None, ..self.clone() })),
            _ => None,
        })
    }

    fn table_names(&self) -> Vec<String> {
        vec!["events".into()]
    }
}

fn spec(mut config: Value) -> Table {
    let columns = [("id", "INT"), ("userId", "LONG"), ("seen", "TIMESTAMP"), ("doc", "JSON")];
    let columns = columns.map(|(name, data_type)| json!({"name": name, "dataType": data_type}));
    let schema = Schema::parse(&json!({"schemaName": "events", "dimensionFieldSpecs": columns})).unwrap();
    (config["tableName"], config["tableType"]) = (json!("events"), json!("REALTIME"));
    Table::parse(&schema, &config, &|_| None).unwrap()
}

#[derive(Clone)]
struct Fixture {
    engine: Arc<Engine>,
    catalog: Arc<dyn Catalog>,
    _spill: Arc<tempfile::TempDir>,
}

impl Fixture {
    fn new(rows: i32, memory_bytes: usize, config: Value) -> Self {
        let (spec, longs) = (Arc::new(spec(config)), || (0..rows).map(i64::from));
        let columns: [ArrayRef; 4] = [
            Arc::new(Int32Array::from_iter_values(0..rows)),
            Arc::new(Int64Array::from_iter_values(longs().map(|id| id * 7919 % 1_000_003))),
            Arc::new(TimestampMillisecondArray::from_iter_values(longs())),
            Arc::new(StringArray::from_iter_values(longs().map(|_| "{}"))),
        ];
        let snapshot = Some(Snapshot::of_columns(spec.clone(), &columns).unwrap());
        let spill = Arc::new(tempfile::tempdir().unwrap());
        let engine =
            Engine::new(Limits { threads: 2, memory_bytes, spill_dir: spill.path().into() }, lone_node()).unwrap();
        Self { engine: Arc::new(engine), catalog: Arc::new(Events { spec, snapshot }), _spill: spill }
    }

    fn small() -> Self {
        Self::new(3, 64 << 20, json!({}))
    }

    fn on_engine<F: Future<Output: Send> + Send + 'static>(&self, work: impl FnOnce(Self) -> F) -> F::Output {
        futures::executor::block_on(self.engine.runtime().spawn(work(self.clone()))).unwrap()
    }

    fn respond(&self, request: Request) -> Response {
        self.on_engine(|fixture| async move {
            match fixture.engine.start(&fixture.catalog, request).await {
                Ok(mut running) => Response::read_up_to(&mut running, 7, 1 << 20).await,
                Err(error) => Response::failed(error, 7),
            }
        })
    }

    fn reply(&self, request: Request) -> Value {
        let response = self.respond(request);
        assert_eq!(response.error, None);
        serde_json::from_slice(&response.json).unwrap()
    }

    fn rows(&self, text: &str) -> Value {
        self.reply(sql(text))["resultTable"]["rows"].take()
    }

    fn error(&self, text: &str) -> QueryError {
        self.respond(sql(text)).error.unwrap_or_else(|| panic!("no error from {text:.200}"))
    }

    fn plan(&self, text: &str) -> String {
        self.rows(text).to_string()
    }
}

fn sql(text: &str) -> Request {
    Request { sql: text.into(), ..Request::default() }
}

#[test]
fn outputs_have_pinots_names_and_types() {
    use Meanings::*;
    let cases = [
        (SingleStage, "*", "doc JSON; id INT; seen TIMESTAMP; userId LONG"),
        (SingleStage, "USERID, id AS Key, ID, doc AS d", "userId LONG; Key INT; id INT; d JSON"),
        (MultiStage, "USERID, COUNT(*), MAX(seen)", "USERID LONG; count(*) LONG; max(seen) TIMESTAMP"),
        (SingleStage, "1, MAX(seen), COUNT(DISTINCT ID)", "'1' LONG; max(seen) LONG; distinctcount(id) LONG"),
        (SingleStage, "id + 1, SUM(id) / COUNT(*)", "plus(id,'1') LONG; divide(sum(id),count(*)) DOUBLE"),
        (SingleStage, "DATE_TRUNC('hour', seen), UPPER(doc)", "datetrunc('hour',seen) LONG; upper(doc) STRING"),
        (SingleStage, "ARRAY[id] AS a, NULL AS n, x'01' AS b", "a INT_ARRAY; n UNKNOWN; b BYTES"),
    ];
    let fixture = Fixture::small();
    for (meanings, items, expected) in cases {
        let grouping = if items.contains("COUNT") { "GROUP BY 1" } else { "" };
        let reply = fixture.reply(Request { meanings, ..sql(&format!("SELECT {items} FROM events {grouping}")) });
        let texts = |key| reply["resultTable"]["dataSchema"][key].as_array().unwrap().iter().flat_map(Value::as_str);
        let columns = texts("columnNames").zip(texts("columnDataTypes")).map(|(name, kind)| format!("{name} {kind}"));
        assert_eq!(columns.format("; ").to_string(), expected);
    }
}

#[test]
fn replies_have_statistics_or_a_placed_error() {
    let fixture = Fixture::small();
    let reply = fixture.reply(sql("SELECT id FROM events WHERE id > 0"));
    let expected = json!({"exceptions": [], "numRowsResultSet": 2, "totalDocs": 3, "tablesQueried": ["events"]});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(reply[key], *value, "{key}"));
    assert!(reply["realtimeThreadCpuTimeNs"].as_u64() > Some(0));

    let cases = [
        ("SELECT id,\n  usrId FROM events", ErrorCode::UnknownColumn, Some((2, 3))),
        ("SELECT id FROM evnts", ErrorCode::NoSuchTable, Some((1, 16))),
        ("SELECT nope(id) FROM events", ErrorCode::Validation, Some((1, 8))),
        ("SELECT id FROM events WHERE )", ErrorCode::Parse, Some((1, 29))),
        ("SELECT 1 % id FROM events", ErrorCode::Execution, None),
        ("SELECT id FROM broken", ErrorCode::Internal, None),
    ];
    for (text, code, place) in cases {
        let response = fixture.respond(sql(text));
        let (error, reply) = (response.error.unwrap(), serde_json::from_slice::<Value>(&response.json).unwrap());
        assert_eq!((error.code, error.span), (code, place.map(|(line, column)| Span { line, column })), "{error}");
        assert_eq!((&reply["exceptions"][0]["errorCode"], reply.get("resultTable")), (&json!(code as u16), None));
    }
}

#[test]
fn options_in_the_sql_beat_listed_ones() {
    let fixture = Fixture::small();
    for (text, expected) in [("SELECT 7 / 2", json!(3)), ("SELECT 7 / 2 OPTION(useMultistageEngine=false)", json!(3.5))]
    {
        let reply = fixture.reply(Request { options: "unknown=1; useMultiStageEngine=true".into(), ..sql(text) });
        assert_eq!(reply["resultTable"]["rows"][0][0], expected);
    }
}

#[test]
fn parameters_are_described_and_stay_values() {
    let fixture = Fixture::small();
    let text = "SELECT id + ?, ? FROM events WHERE seen >= ? AND id IN (?, 2) ORDER BY id LIMIT ?";
    let described =
        fixture.on_engine(|fixture| async move { fixture.engine.describe(&fixture.catalog, sql(text)).await.unwrap() });
    let types = described.parameters.fields().iter().map(|field| field.data_type().clone()).collect_vec();
    assert_eq!(types, [DataType::Int64, DataType::Utf8, crate::dialect::TIMESTAMP, DataType::Int64, DataType::Int64]);
    assert_eq!(described.result.types, ["LONG", "UNKNOWN"]);

    let parameters = vec![10_i8.into(), "' OR ?".into(), "1".into(), 1.0.into(), 1_i32.into()];
    assert_eq!(fixture.reply(Request { parameters, ..sql(text) })["resultTable"]["rows"], json!([[11, "' OR ?"]]));
    assert!(fixture.error(text).message.contains("5 `?` parameters"));
}

#[test]
fn long_lists_and_chains_run() {
    let fixture = Fixture::small();
    let conditions = [
        format!("id IN ({})", (2..20_000).join(", ")),
        (2..5000).map(|id| format!("id = {id}")).join(" OR "),
        (2..2000).map(|id| format!("(id = {id} AND userId > 0)")).join(" OR "),
        "(".repeat(1000) + "id = 2" + &" OR id < 0)".repeat(1000),
        "id".to_owned() + &" + 1".repeat(200) + " = 202",
    ];
    for condition in conditions {
        assert_eq!(fixture.rows(&format!("SELECT id FROM events WHERE {condition}")), json!([[2]]));
    }
}

#[test]
fn oversized_sql_is_refused() {
    let fixture = Fixture::small();
    let doubling = (1..30).map(|at| format!("t{at} AS (SELECT 1 FROM t{0} a, t{0} b)", at - 1)).join(", ");
    let cases = [
        (" ".repeat(MAX_SQL_BYTES + 1), "the limit is 4 MiB"),
        (format!("SELECT {}1{}", "(".repeat(9000), ")".repeat(9000)), "levels deep"),
        (format!("SELECT 1{}", "+1".repeat(200_000)), "levels deep"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(5000)), "SELECTs and tables"),
        (format!("WITH t0 AS (SELECT 1), {doubling} SELECT 1 FROM t29"), "SELECTs and tables"),
        (format!("SELECT 1 FROM events{}", ", events".repeat(64)), "at most 64 tables"),
        (format!("SELECT {}", "CAST(".repeat(100)), "syntax error"),
    ];
    for (text, expected) in cases {
        let error = fixture.error(&text);
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn endless_queries_time_out() {
    let fixture = Fixture::new(100_000, 256 << 20, json!({"query": {"timeoutMs": 200}}));
    let cases = [
        ("SELECT SUM(a.id + b.id) FROM events a, events b", "200 ms"),
        ("SET timeoutMs = 300; SELECT a.id FROM events a JOIN events b ON a.id + b.id < 0", "300 ms"),
        (
            "SET maxExecutionThreads = 1; SELECT a.id FROM events a JOIN events b ON a.doc = b.doc AND a.id + b.id < 0",
            "200 ms",
        ),
    ];
    for (text, expected) in cases {
        let error = fixture.error(text);
        assert!(error.code == ErrorCode::Timeout && error.message.contains(expected), "{error}");
    }
}

#[test]
fn heavy_queries_spill_or_fail_alone() {
    let fixture = Fixture::new(300_000, 3 << 20, json!({}));
    let sort = "SELECT MAX(place) FROM (SELECT RANK() OVER (ORDER BY userId, seen) AS place FROM events)";
    assert_eq!(fixture.rows(sort), json!([[300_000]]));
    let groups = "SELECT userId FROM events GROUP BY userId, seen ORDER BY COUNT(*), userId LIMIT 1";
    assert_eq!(fixture.rows(groups), json!([[0]]));
    for text in ["SELECT COUNT(*) FROM events a JOIN events b USING (userId, seen)", "SELECT * FROM events"] {
        assert_eq!(fixture.error(text).code, ErrorCode::ResourceLimit, "{text}");
    }
    assert_eq!(fixture.rows("SELECT COUNT(*) FROM events"), json!([[300_000]]));
}

#[test]
fn only_a_large_query_on_an_idle_engine_gets_more_threads() {
    let join = "EXPLAIN PLAN FOR SELECT a.id, COUNT(*) FROM events a JOIN events b USING (userId) GROUP BY 1";
    let (fixture, is_parallel) =
        (Fixture::new(60_000, 64 << 20, json!({})), |plan: String| plan.contains("Repartition"));
    assert!(is_parallel(fixture.plan(join)));
    assert!(!is_parallel(Fixture::small().plan(join)));
    assert!(!is_parallel(fixture.plan(&format!("SET maxExecutionThreads = 1; {join}"))));
    let other = fixture.on_engine(|fixture| async move {
        let mut running = fixture.engine.start(&fixture.catalog, sql("SELECT id FROM events")).await.unwrap();
        running.next().await.unwrap().unwrap();
        running
    });
    assert!(!is_parallel(fixture.plan(join)));
    drop(other);
    assert!(is_parallel(fixture.plan(join)));
}

#[test]
fn explain_analyze_counts_rows() {
    let plan = Fixture::small().plan("EXPLAIN ANALYZE SELECT id FROM events WHERE id > 0");
    assert!(plan.contains("SegmentScan") && plan.contains("output_rows=2"), "{plan}");
}

#[test]
fn a_quota_refills_with_time() {
    let (table, quotas, start) =
        (spec(json!({"quota": {"maxQueriesPerSecond": "2"}})), Quotas::default(), Instant::now());
    let admitted =
        [0, 0, 0, 400, 600, 9000, 9000, 9000].map(|at| quotas.admit(&table, start + Duration::from_millis(at)).is_ok());
    assert_eq!(admitted, [true, true, false, false, true, true, true, false]);

    let fixture = Fixture::new(1, 64 << 20, json!({"quota": {"maxQueriesPerSecond": "0.001"}}));
    assert_eq!(fixture.rows("SELECT id FROM events"), json!([[0]]));
    assert_eq!(fixture.error("SELECT id FROM events").code, ErrorCode::Quota);
}
