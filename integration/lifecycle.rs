//! Schema changes, reloads, retention, purges, roll-ups, aggregation at ingest, hybrid tables and tiers.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::deep_store::{Bucket, metric};
use crate::support::{Server, Table, Topic, eventually_eq, run};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Adds the time column `at`.
fn timed(mut table: Table, data_type: &str, format: &str) -> Table {
    table.schema["dateTimeFieldSpecs"] = json!([{"name": "at", "dataType": data_type, "format": format}]);
    table.with("segmentsConfig", json!({"timeColumnName": "at"}))
}

fn measuring(mut table: Table, metrics: &str) -> Table {
    table.schema["metricFieldSpecs"] = Table::new("", metrics).schema["dimensionFieldSpecs"].take();
    table
}

fn task(table: Table, name: &str, settings: Value) -> Table {
    table.with("task", json!({"taskTypeConfigsMap": {name: settings}}))
}

fn update(server: &Server, table: &Table) {
    server.post("/schemas", &table.schema).ok();
    server.request("PUT", "/tables/t", &[], table.config.to_string()).ok();
}

fn commit_rows(server: &Server, table: &str, rows: Value) {
    server.push(table, rows);
    server.commit(table);
}

fn cli(server: &Server, arguments: &[&str]) -> String {
    run(crate::support::gamay().args(["table", "--server", &server.url()]).args(arguments))
}

fn segment_names(server: &Server) -> Vec<String> {
    serde_json::from_value(server.get("/segments/t").ok()[0]["REALTIME"].take()).unwrap()
}

/// Whether the file of any current segment has these bytes. Replaced files stay for a grace period.
fn files_hold(server: &Server, text: &str) -> bool {
    let tables = fs::read_dir(server.data_dir().join("deep-store/data")).unwrap().next().unwrap().unwrap().path();
    segment_names(server).iter().any(|name| {
        let file = Path::new("group-0/files").join(name.rsplit("__").next().unwrap()).with_extension("seg");
        fs::read(tables.join(file)).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
    })
}

/// The query gives these rows all through `action`.
fn holds_during(server: &Server, sql: &str, rows: Value, action: impl FnOnce()) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert_eq!(server.rows(sql), rows);
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action));
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

fn holds_over_a_crash(server: &mut Server, sql: &str, rows: Value) {
    server.await_rows(sql, rows.clone());
    server.commit("t");
    server.restart();
    assert_eq!(server.rows(sql), rows);
}

#[test]
fn a_new_column_takes_values_from_the_next_record() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    Table::new("t", "id STRING").reading(&topic).create(&server);
    topic.send(0, [json!({"id": "k1", "tier": "early"}), json!({"id": "k2"})]);
    server.await_rows("SELECT COUNT(*) FROM t", json!([[2]]));
    server.post("/schemas", Table::new("t", "tier STRING, id STRING").schema).ok();
    topic.send(0, [json!({"id": "k3", "tier": "gold"})]);
    holds_over_a_crash(&mut server, "SELECT tier FROM t ORDER BY id", json!([[null], [null], ["gold"]]));
}

#[test]
fn a_reload_adds_and_drops_indexes_in_just_the_outdated_segments() {
    let mut server = Server::start();
    let plain = || Table::new("t", "id INT, city STRING").upsert(json!({}));
    let rows = |ids: std::ops::Range<usize>| {
        ids.map(|id| json!({"id": id, "city": (["Oslo", "Rome", "Bern"][id % 3])})).collect()
    };
    let sql = "SELECT COUNT(*) FROM t WHERE city = 'Rome'";
    let scanned = |server: &Server| server.query(sql)["numEntriesScannedInFilter"].take();
    plain().create(&server);
    commit_rows(&server, "t", rows(0..300));
    commit_rows(&server, "t", rows(300..600));
    update(&server, &plain().with("tableIndexConfig", json!({"invertedIndexColumns": ["city"]})));
    assert_eq!(scanned(&server), 600);
    commit_rows(&server, "t", rows(600..900));
    let before = segment_names(&server);

    holds_during(&server, sql, json!([[300]]), || {
        let reply = server.post(&format!("/segments/t/{}/reload", before[0]), "").ok();
        let jobs: Value = serde_json::from_str(reply["status"].as_str().unwrap()).unwrap();
        let status = format!("/segments/segmentReloadStatus/{}", jobs["t_REALTIME"]["reloadJobId"].as_str().unwrap());
        eventually_eq(
            || ["successCount", "totalSegmentCount"].map(|key| server.get(&status).ok()[key].take()),
            [json!(1), json!(1)],
        );
        assert_eq!(scanned(&server), 300);
        cli(&server, &["reload", "t"]);
    });
    server.restart();
    assert_eq!((scanned(&server), &segment_names(&server)[2]), (json!(0), &before[2]));

    update(&server, &plain().with("tableIndexConfig", json!({"noDictionaryColumns": ["city"]})));
    cli(&server, &["reload", "t"]);
    assert_eq!((scanned(&server), server.rows(sql)), (json!(900), json!([[300]])));
    assert_eq!(server.post("/segments/t/t__none/reload", "").status, 404);
}

#[test]
fn types_widen_and_old_rows_get_derived_columns() {
    let mut server = Server::start();
    let table = |columns, scale: u8, strategy| {
        let mut table =
            Table::new("t", columns).upsert(json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": strategy}}));
        table.schema["metricFieldSpecs"] = json!([{"name": "price", "dataType": "BIG_DECIMAL", "scale": scale}]);
        table
    };
    table("id INT, n INT, f FLOAT, list INT[], code STRING", 1, "OVERWRITE").create(&server);
    let rows =
        json!([{"id": 1, "n": -7, "f": 0.5, "list": [1, 2], "code": "12", "price": 1234.5}, {"id": 2, "code": "x"}]);
    server.push("t", rows);

    let refusals = [
        (table("id DOUBLE, n INT, f FLOAT, list INT[], code STRING", 1, "OVERWRITE"), "key or comparison column `id`"),
        (table("id INT, n FLOAT, f FLOAT, list INT[], code STRING", 1, "OVERWRITE"), "`n` can only widen"),
        (table("id INT, n INT, f FLOAT, list INT[], code STRING", 73, "OVERWRITE"), "`price` holds a value"),
    ];
    for (table, expected) in refusals {
        let reply = server.post("/schemas", table.schema);
        assert!(reply.status == 400 && reply.text.contains(expected), "{}", reply.text);
    }
    let transforms = json!([{"columnName": "twice", "transformFunction": "CAST(code AS INT) * 2"}]);
    let wider = table("id LONG, n DOUBLE, f DOUBLE, list BIG_DECIMAL[], code STRING, twice INT", 3, "INCREMENT");
    update(&server, &wider.with("ingestionConfig", json!({"transformConfigs": transforms})));
    let sql = "SELECT id, n, f, list, price, twice FROM t WHERE id IN (1, 2, 4294967296) ORDER BY id";
    let unset = json!([2, null, null, null, null, null]);
    assert_eq!(server.rows(sql), json!([[1, -7.0, 0.5, ["1", "2"], "1234.5", 24], unset]));
    server.push("t", json!([{"id": 1, "n": 0.25}, {"id": 4294967296_u64, "code": "4", "price": 0.001}]));
    let rows =
        json!([[1, -6.75, 0.5, ["1", "2"], "1234.5", 24], unset, [4294967296_u64, null, null, null, "0.001", 8]]);
    holds_over_a_crash(&mut server, sql, rows);
}

fn keeping_a_week(mut table: Table) -> Table {
    table.config["segmentsConfig"]["retentionTimeUnit"] = "DAYS".into();
    table.config["segmentsConfig"]["retentionTimeValue"] = "7".into();
    table
}

#[test]
fn rows_expire_one_by_one_in_any_time_format() {
    let (old, new) = (now() - 9 * DAY, now() - 5 * DAY);
    let formats = [
        ("TIMESTAMP", "TIMESTAMP", json!([old, new])),
        ("INT", "1:DAYS:EPOCH", json!([old / DAY, new / DAY])),
        ("LONG", "EPOCH|MICROSECONDS", json!([old * 1000, new * 1000])),
        ("INT", "SIMPLE_DATE_FORMAT|yyyyMMdd", json!([20200131, 29990101])),
        ("STRING", "SIMPLE_DATE_FORMAT|MM/dd/yyyy", json!(["12/31/2020", "01/01/2999"])),
    ];
    let mut server = Server::start();
    for (at, (data_type, format, times)) in formats.iter().enumerate() {
        let name = format!("t{at}");
        keeping_a_week(timed(Table::new(&name, "id INT"), data_type, format)).create(&server);
        server.push(&name, json!([{"id": 1, "at": times[0]}, {"id": 2, "at": times[1]}, {"id": 3}]));
    }
    let stored = "SELECT COUNT(*), SUM(stored_rows), SUM(live_rows) FROM system.segments WHERE sealed";
    server.await_rows(stored, json!([[5, 15, 10]]));
    server.restart();
    for at in 0..formats.len() {
        assert_eq!(server.rows(&format!("SELECT id FROM t{at} ORDER BY id")), json!([[2], [3]]));
    }
}

#[test]
fn an_expired_key_blocks_its_older_versions_and_gives_up_its_values() {
    let mut server = Server::start();
    let table = || {
        timed(Table::new("t", "id INT, v INT, note STRING"), "LONG", "EPOCH").upsert(json!({"comparisonColumn": "v"}))
    };
    table().create(&server);
    let row = |id, v, at| json!({"id": id, "v": v, "at": at, "note": format!("note-{id}-{v}")});
    commit_rows(&server, "t", json!([row(1, 5, 0), row(2, 5, now()), row(3, 5, now())]));
    // The first segment's winners are on record before one of them turns into a tombstone.
    commit_rows(&server, "t", json!([row(3, 6, 0)]));
    update(&server, &keeping_a_week(table()));
    server.await_rows("SELECT id FROM t", json!([[2]]));
    eventually_eq(|| files_hold(&server, "note-3-6"), false);
    update(&server, &table());
    server.restart();
    server.push("t", json!([row(1, 4, now()), row(3, 7, now())]));
    assert_eq!(server.rows("SELECT note FROM t ORDER BY id"), json!([["note-2-5"], ["note-3-7"]]));
}

#[test]
fn a_purge_takes_every_version_out_of_the_files() {
    let mut server = Server::start();
    Table::new("t", "id STRING, v INT, mail STRING").upsert(json!({"comparisonColumn": "v"})).create(&server);
    let row = |id, v, mail| json!({"id": id, "v": v, "mail": mail});
    commit_rows(&server, "t", json!([row("ann", 1, "first@a"), row("bob-key", 1, "only@b"), row("cy", 1, "kept@c")]));
    server.push("t", json!([row("ann", 5, "second@a")]));
    assert!(cli(&server, &["purge", "t", "mail LIKE 'second%'"]).contains("1 row"));
    assert_eq!(server.post("/tables/t/purge", json!({"predicate": "id = 'bob-key'"})).ok(), json!({"rows": 1}));
    for predicate in ["nope = 1", "v", "v = 1; DROP", "CAST(mail AS INT) = 1"] {
        assert_eq!(server.post("/tables/t/purge", json!({"predicate": predicate})).status, 400, "{predicate}");
    }
    server.restart();
    let held = ["first@a", "second@a", "bob-key", "only@b", "kept@c"].map(|text| files_hold(&server, text));
    assert_eq!(held, [false, false, false, false, true]);
    server.push("t", json!([row("ann", 4, "late@a")]));
    assert_eq!(server.rows("SELECT mail FROM t"), json!([["kept@c"]]));
}

#[test]
fn a_purge_task_checks_each_new_segment_and_segments_can_be_dropped() {
    let mut server = Server::start();
    task(Table::new("t", "n INT, tags STRING[]"), "PurgeTask", json!({"predicate": "tags = 'secret'"})).create(&server);
    for n in [1, 2] {
        commit_rows(&server, "t", json!([{"n": 0, "tags": ["a", "secret"]}, {"n": n, "tags": ["a"]}]));
        server.await_rows("SELECT SUM(stored_rows) FROM system.segments", json!([[n]]));
    }
    assert!(!files_hold(&server, "secret"));
    let first = format!("/segments/t/{}", segment_names(&server)[0]);
    let delete = |path: &str| server.request("DELETE", path, &[], "").status;
    assert_eq!([delete(&first), delete(&first), delete("/segments/t?segments=x")], [200, 404, 400]);
    server.push("t", json!([{"n": 3}]));
    assert_eq!(server.rows("SELECT n FROM t ORDER BY n"), json!([[2], [3]]));
    assert_eq!(delete("/segments/t"), 200);
    server.restart();
    assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[0]]));
}

#[test]
fn old_buckets_roll_up_level_by_level_and_take_in_late_rows() {
    let mut server = Server::start();
    let table =
        || measuring(timed(Table::new("t", "city STRING, tags STRING[]"), "LONG", "EPOCH"), "n LONG, top DOUBLE");
    table().create(&server);
    let (recent, today) = (now() / DAY * DAY - 3 * DAY, now());
    let row = |city: Option<&str>, at, n| json!({"city": city, "tags": ["x", "y"], "at": at, "n": n, "top": n});
    for n in [1, 2, 4] {
        let times = [DAY + n * HOUR, recent + HOUR + n, today];
        commit_rows(
            &server,
            "t",
            times.iter().flat_map(|&at| [row(Some("Oslo"), at, n), row(None, at, 10 * n)]).collect(),
        );
    }
    let levels = json!({
        "hour.mergeType": "rollup", "hour.bucketTimePeriod": "6h", "hour.bufferTimePeriod": "1d", "hour.roundBucketTimePeriod": "1h",
        "day.mergeType": "rollup", "day.bucketTimePeriod": "1d", "day.bufferTimePeriod": "30d", "day.roundBucketTimePeriod": "1d",
        "top.aggregationType": "max",
    });
    let sql = "SELECT \"at\", city, COUNT(*), SUM(n), MIN(top) FROM t WHERE tags = 'x' GROUP BY 1, 2 ORDER BY 1, 2 NULLS LAST";
    let expected = |oldest: i64| {
        json!([
            [DAY, "Oslo", 1, oldest, 4.0],
            [DAY, null, 1, 70, 40.0],
            [recent + HOUR, "Oslo", 1, 7, 4.0],
            [recent + HOUR, null, 1, 70, 40.0],
            [today, "Oslo", 3, 7, 1.0],
            [today, null, 3, 70, 10.0],
        ])
    };
    holds_during(&server, "SELECT SUM(n), MAX(top) FROM t", json!([[231, 40.0]]), || {
        let indexes = json!({"sortedColumn": ["n"], "enableDefaultStarTree": true});
        update(&server, &task(table(), "MergeRollupTask", levels).with("tableIndexConfig", indexes));
        server.await_rows(sql, expected(7));
    });
    commit_rows(&server, "t", json!([row(Some("Oslo"), DAY + 20 * HOUR, 3)]));
    holds_over_a_crash(&mut server, sql, expected(10));
}

#[test]
fn a_merge_drops_duplicates_or_says_why_it_cannot_sum() {
    let server = Server::start();
    let table = |merge_type| {
        let table = measuring(timed(Table::new("t", "id INT"), "STRING", "SIMPLE_DATE_FORMAT|yyyy-MM-dd HH"), "n INT");
        task(table, "RealtimeToOfflineSegmentsTask", json!({"mergeType": merge_type, "roundBucketTimePeriod": "1d"}))
    };
    table("rollup").create(&server);
    let row = |hour, n| json!({"id": 1, "at": format!("2020-02-03 {hour}"), "n": n});
    commit_rows(&server, "t", json!([row(10, i32::MAX), row(11, i32::MAX), row(12, 1)]));
    eventually_eq(|| server.status("t")["errors"].to_string().contains("column `n` cannot be rolled up"), true);
    update(&server, &table("dedup"));
    server.await_rows("SELECT \"at\", n FROM t ORDER BY n", json!([["2020-02-03 00", 1], ["2020-02-03 00", i32::MAX]]));
}

#[test]
fn records_aggregate_as_they_arrive() {
    let mut server = Server::start();
    let table = |dimensions| {
        let functions = [("total", "SUM(price)"), ("cheapest", "MIN(price)"), ("sales", "COUNT(*)")];
        let configs = functions.map(|(name, function)| json!({"columnName": name, "aggregationFunction": function}));
        let mut table = measuring(Table::new("t", dimensions), "total LONG, cheapest INT, sales LONG");
        table.schema["dimensionFieldSpecs"][0]["defaultNullValue"] = "web".into();
        table.with("ingestionConfig", json!({"aggregationConfigs": configs}))
    };
    table("shop STRING, floor INT").create(&server);
    let rows = json!([{"floor": 0, "price": 5, "sales": 99}, {"price": 3}, {"shop": "web", "price": 4}, {"floor": 0}]);
    commit_rows(&server, "t", rows.clone());
    server.restart();
    server.post("/schemas", table("shop STRING, floor INT, door STRING").schema).ok();
    server.push("t", rows);
    server.push("t", json!([{"door": "side", "price": 1}]));
    let sql = "SELECT shop, floor, door, total, cheapest, sales FROM t ORDER BY total";
    let rows = json!([["web", null, "side", 1, 1, 1], ["web", 0, null, 10, 5, 4], ["web", null, null, 14, 3, 4]]);
    holds_over_a_crash(&mut server, sql, rows);

    let sums =
        measuring(Table::new("sums", "id INT"), "n INT").with("tableIndexConfig", json!({"aggregateMetrics": true}));
    sums.create(&server);
    server.push("sums", json!([{"id": 1, "n": 2}, {"id": 1, "n": 3}]));
    assert_eq!(server.rows("SELECT id, n FROM sums"), json!([[1, 5]]));
}

#[test]
fn a_hybrid_table_reads_each_day_from_one_side() {
    let mut server = Server::start();
    let table = |columns| timed(Table::new("t", columns), "INT", "SIMPLE_DATE_FORMAT|yyyyMMdd");
    let offline = table("side STRING").with("tableType", json!("OFFLINE"));
    let days = |side, days: &[u32]| Value::from_iter(days.iter().map(|day| json!({"side": side, "at": day})));
    table("side STRING").create(&server);
    server.push("t", days("realtime", &[20240131, 20240201, 20240202]));
    assert_eq!(
        server
            .post(
                "/tables",
                table("side STRING").with("tableType", json!("OFFLINE")).with("segmentsConfig", json!({})).config
            )
            .status,
        400
    );
    offline.create(&server);
    assert_eq!(
        (server.rows("SELECT COUNT(*) FROM t"), server.get("/debug/timeBoundary/t").status),
        (json!([[3]]), 404)
    );

    commit_rows(&server, "t_OFFLINE", days("offline", &[20240130, 20240131, 20240201]));
    let sql = "SELECT \"at\", side FROM t ORDER BY 1";
    let rows = json!([[20240130, "offline"], [20240131, "offline"], [20240201, "realtime"], [20240202, "realtime"]]);
    holds_during(&server, sql, rows.clone(), || {
        _ = server.post("/schemas", table("extra INT, side STRING").schema).ok()
    });
    holds_over_a_crash(&mut server, sql, rows);
    assert_eq!(server.get("/debug/timeBoundary/t").ok(), json!({"timeColumn": "at", "timeValue": "20240131"}));
    assert_eq!(
        server.rows("SELECT (SELECT COUNT(*) FROM t_OFFLINE), MIN(\"at\") FROM t_REALTIME"),
        json!([[3, 20240131]])
    );

    assert_eq!(server.get("/tables").ok(), json!({"tables": ["t"]}));
    let configs = server.get("/tables/t").ok();
    assert_eq!([&configs["OFFLINE"]["tableName"], &configs["REALTIME"]["tableName"]], ["t_OFFLINE", "t_REALTIME"]);
    server.request("PUT", "/tables/t", &[], configs["OFFLINE"].to_string()).ok();
    server.request("DELETE", "/tables/t?type=realtime", &[], "").ok();
    assert_eq!(server.rows("SELECT DISTINCT side FROM t"), json!([["offline"]]));
    table("extra INT, side STRING").create(&server);
    server.request("DELETE", "/tables/t", &[], "").ok();
    server.restart();
    assert_eq!(server.get("/tables").ok(), json!({"tables": []}));
}

#[test]
fn a_bucket_larger_than_a_segment_keeps_its_totals() {
    let server = Server::start();
    let level = json!({
        "d.mergeType": "rollup", "d.bucketTimePeriod": "1d", "d.bufferTimePeriod": "1d", "d.roundBucketTimePeriod": "1d",
        "d.maxNumRecordsPerSegment": 9000,
    });
    task(
        measuring(timed(Table::new("t", "id INT"), "TIMESTAMP", "TIMESTAMP"), "n BIG_DECIMAL"),
        "MergeRollupTask",
        level,
    )
    .create(&server);
    server.push(
        "t",
        Value::from_iter((0..30_000).map(|row| json!({"id": row % 7, "at": row % 2 * DAY + row, "n": "0.1"}))),
    );
    holds_during(&server, "SELECT SUM(n) FROM t", json!([["3000"]]), || {
        server.commit("t");
        server.await_rows("SELECT COUNT(*), SUM(stored_rows) FROM system.segments", json!([[2, 14]]));
    });
}

#[test]
fn old_segments_leave_the_disk_and_give_only_the_columns_that_are_read() {
    const COLUMN_BYTES: u64 = 100_000;
    let bucket = Bucket::new();
    let server = bucket.node("1GiB");
    let tiers =
        json!([{"name": "cold", "segmentSelectorType": "time", "segmentAge": "7d", "storageType": "pinot_server"}]);
    timed(Table::new("t", "a STRING, b STRING"), "LONG", "EPOCH").with("tierConfigs", tiers).create(&server);
    for at in [now(), now() - 8 * DAY] {
        commit_rows(
            &server,
            "t",
            (0..100).map(|row| json!({"a": format!("{row:a<1000}"), "b": format!("{row:b<1000}"), "at": at})).collect(),
        );
    }
    let cached_columns = || metric(&server, "cache_bytes") / COLUMN_BYTES;
    eventually_eq(cached_columns, 2);
    let young = format!("SELECT SUM(length(b)) FROM t WHERE \"at\" > {}", now() - DAY);
    assert_eq!((server.rows(&young), cached_columns()), (json!([[100_000]]), 2));
    assert_eq!((server.rows("SELECT SUM(length(a)) FROM t"), cached_columns()), (json!([[200_000]]), 3));
}
