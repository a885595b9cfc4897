//! Cloud deep stores: recovery, fencing, the cache and outages.

mod bucket;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Value, json};

pub use self::bucket::Bucket;
use self::bucket::{Cloud, SECRET};
use crate::streams::{await_error, await_healthy, table_config, with};
use crate::support::{Server, Topic, eventually_eq, gamay, run, stand_in};

const TOTALS: &str = "SELECT COUNT(*), SUM(n) FROM t";

fn create_table(server: &Server, mode: &str) {
    let fields = [("id", "INT"), ("n", "INT"), ("a", "STRING"), ("b", "STRING")];
    let fields = fields.map(|(name, data_type)| json!({"name": name, "dataType": data_type}));
    server.create(
        &json!({"schemaName": "t", "dimensionFieldSpecs": fields, "primaryKeyColumns": ["id"]}),
        &json!({"tableName": "t", "tableType": "REALTIME", "upsertConfig": {"mode": mode}}),
    );
}

/// Each row takes twice `width` bytes.
fn commit_rows(server: &Server, ids: Range<u32>, n: u32, width: usize) {
    let row = |id| json!({"id": id, "n": n, "a": format!("{id:a<width$}"), "b": format!("{id:b<width$}")});
    server.push("t", Value::from_iter(ids.map(row)));
    server.commit("t");
}

fn cached_files(server: &Server) -> Vec<(PathBuf, u64)> {
    let files = fs::read_dir(server.data_dir().join("cache")).unwrap().flatten();
    files.filter_map(|file| Some((file.path(), file.metadata().ok()?.len()))).collect()
}

pub fn metric(server: &Server, name: &str) -> u64 {
    let metrics = server.get("/metrics").text;
    metrics.lines().find_map(|line| line.strip_prefix(&format!("gamay_{name} "))?.parse().ok()).unwrap()
}

/// Runs each function as a test in every cloud.
macro_rules! in_every_cloud {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn s3() { super::$test(super::Cloud::S3) }
            #[test]
            fn gcs() { super::$test(super::Cloud::Gcs) }
            #[test]
            fn azure() { super::$test(super::Cloud::Azure) }
        }
    )*};
}

in_every_cloud!(
    an_empty_node_serves_the_table_and_fences_the_old_one,
    an_outage_shows_and_heals_while_queries_go_on,
    a_failed_multipart_upload_is_aborted_and_tried_again
);

fn an_empty_node_serves_the_table_and_fences_the_old_one(cloud: Cloud) {
    let bucket = Bucket::in_cloud(cloud);
    let mut stale = bucket.node("1GiB");
    create_table(&stale, "FULL");
    commit_rows(&stale, 0..100, 1, 8);
    commit_rows(&stale, 50..150, 2, 8);
    stale.push("t", json!([{"id": 150, "n": 1000}]));

    let owner = bucket.node("1GiB");
    assert_eq!(owner.rows(TOTALS), json!([[151, 1250]]));
    commit_rows(&owner, 0..60, 10, 8);
    assert_eq!(owner.rows(TOTALS), json!([[151, 1780]]));

    stale.post("/tables/t/forceCommit", "").ok();
    await_error(&stale, "t", "another process has taken over");
    assert_eq!(stale.post("/tables/t/rows", json!([{"id": 0, "n": -1}])).status, 503);
    stale.kill();

    // This time a write is the first that the old owner tries.
    let third = bucket.node("1GiB");
    let refused = owner.post("/tables/t/rows", json!([{"id": 0, "n": -1}]));
    assert_eq!(refused.status, 503, "{}", refused.text);
    assert_eq!(third.rows(TOTALS), json!([[151, 1780]]));
}

#[test]
fn a_table_larger_than_the_cache_answers_within_it() {
    let bucket = Bucket::new();
    let server = bucket.node("1MiB");
    create_table(&server, "PARTIAL");
    let check = |server: &Server, expected: Value| {
        assert_eq!(server.rows("SELECT SUM(n), SUM(length(a)), SUM(length(b)), MAX(id) FROM t"), expected);
        eventually_eq(|| cached_files(server).iter().map(|(_, bytes)| bytes).sum::<u64>() <= 1 << 20, true);
        assert!((1..=1 << 20).contains(&metric(server, "cache_bytes")));
    };
    (0..6).for_each(|segment| commit_rows(&server, segment * 200..segment * 200 + 200, 1, 1000));
    assert!(server.status("t")["storedBytes"].as_u64().unwrap() > 2 << 20);
    check(&server, json!([[1200, 1_200_000, 1_200_000, 1199]]));
    assert!(metric(&server, "cache_misses_total") > 0);

    // A partial update reads the rest of its row from columns that are not here.
    let server = bucket.node("1MiB");
    server.push("t", Value::from_iter((0..1200).step_by(100).map(|id| json!({"id": id, "n": 2}))));
    check(&server, json!([[1212, 1_200_000, 1_200_000, 1199]]));

    server.request("DELETE", "/tables/t", &[], "").ok();
    eventually_eq(|| (cached_files(&server), metric(&server, "cache_bytes")), (Vec::new(), 0));
}

#[test]
fn the_cache_takes_new_segments_outlasts_a_restart_and_mends_damage() {
    let bucket = Bucket::new();
    let mut server = bucket.node("1GiB");
    create_table(&server, "PARTIAL");
    commit_rows(&server, 0..100, 1, 100);
    let misses = |server: &Server| {
        assert_eq!(server.rows("SELECT SUM(n), SUM(length(a)), SUM(length(b)) FROM t"), json!([[100, 10000, 10000]]));
        metric(server, "cache_misses_total")
    };
    assert_eq!(misses(&server), 0);
    server.restart();
    assert_eq!(misses(&server), 0);

    let mut files = cached_files(&server);
    files.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    for damaged in [1, files.len()] {
        server.kill();
        for (path, _) in &files[..damaged] {
            fs::write(path, Vec::from_iter(fs::read(path).unwrap().iter().map(|byte| !byte))).unwrap();
        }
        server.restart();
        assert_eq!(misses(&server), damaged as u64);
    }
}

fn an_outage_shows_and_heals_while_queries_go_on(cloud: Cloud) {
    let bucket = Bucket::in_cloud(cloud);
    let first = bucket.node("1GiB");
    create_table(&first, "FULL");
    commit_rows(&first, 0..10, 1, 8);
    let server = bucket.node("1GiB");
    server.push("t", json!([{"id": 0, "n": 5}]));
    assert_eq!(server.rows(TOTALS), json!([[10, 14]]));

    bucket.proxy.cut();
    await_error(&server, "t", "cannot reach the deep store");
    server.post("/tables/t/forceCommit", "").ok();
    await_error(&server, "t", "cannot commit");
    assert_eq!(server.rows(TOTALS), json!([[10, 14]]));
    let not_cached = "SELECT a FROM t WHERE id = 1";
    assert!(server.try_rows(not_cached).unwrap_err().contains("deep store"));
    assert_eq!(server.post("/tables/t/rows", json!([{"id": 0, "n": 5}])).status, 503);

    bucket.proxy.heal();
    await_healthy(&server, "t");
    assert_eq!(server.rows(not_cached), json!([["1aaaaaaa"]]));
    assert!(!server.log().contains(SECRET));
    assert_eq!(bucket.node("1GiB").rows(TOTALS), json!([[10, 14]]));
}

#[test]
fn a_stream_waits_out_an_outage_and_is_then_read_exactly_once() {
    let (bucket, topic) = (Bucket::new(), Topic::new(1));
    let first = bucket.node("1GiB");
    create_table(&first, "PARTIAL");
    commit_rows(&first, 0..1, 1, 8);
    let upsert = json!({"mode": "PARTIAL", "partialUpsertStrategies": {"n": "INCREMENT"}});
    let stream = with(topic.stream_config(), "realtime.segment.flush.threshold.rows", "100");
    first.request("PUT", "/tables/t", &[], table_config("t", upsert, &[stream]).to_string()).ok();

    // New keys fill two rounds of consuming segments. An old key needs columns that are not cached.
    for (ids, expected, most_rows, totals) in
        [(1..501, "cannot commit", 201, json!([[501, 501]])), (0..1, "deep store: ", 501, json!([[501, 502]]))]
    {
        let server = bucket.node("1GiB");
        bucket.proxy.cut();
        topic.send(0, ids.map(|id| json!({"id": id, "n": 1})));
        await_error(&server, "t", expected);
        await_error(&server, "t", "cannot reach the deep store");
        assert!(server.rows("SELECT COUNT(*) FROM t")[0][0].as_u64().unwrap() <= most_rows);
        bucket.proxy.heal();
        server.await_rows(TOTALS, totals);
        await_healthy(&server, "t");
        server.commit("t");
    }
}

fn a_failed_multipart_upload_is_aborted_and_tried_again(cloud: Cloud) {
    let bucket = Bucket::in_cloud(cloud);
    let server = bucket.node("1GiB");
    create_table(&server, "PARTIAL");
    let late_step = if cloud == Cloud::Azure { "comp=blocklist" } else { "partNumber=2" };
    bucket.proxy.refuse(late_step);
    for id in 0..9 {
        server.push("t", json!([{"id": id, "a": id.to_string().repeat(1 << 20)}]));
    }
    server.post("/tables/t/forceCommit", "").ok();
    await_error(&server, "t", late_step);
    bucket.proxy.heal();
    await_healthy(&server, "t");
    server.commit("t");
    eventually_eq(|| bucket.has_unfinished_uploads(), false);
    let owner = bucket.node("1GiB");
    assert_eq!(owner.rows("SELECT SUM(length(a)) FROM t"), json!([[9 << 20]]));

    // The owner is not fenced by a check, and its drop leaves only the schema.
    let verify = || run(gamay().args(["verify", &bucket.url]).envs(bucket.environment()));
    assert!(verify().contains("Tables: 1."));
    owner.push("t", json!([{"id": 9}]));
    owner.request("DELETE", "/tables/t", &[], "").ok();
    eventually_eq(|| verify().contains("Tables: 0. Files checked: 1."), true);
}

#[test]
fn a_store_that_cannot_serve_is_refused_without_showing_secrets() {
    let expired = "<Error><Code>ExpiredToken</Code><Message>Expired.</Message><Token-0>hunter2</Token-0></Error>";
    let always = |status, body: &'static str| stand_in(move |_| (status, body.to_owned()));
    let careless = always(200, "");
    let cases = [
        ("s3://bucket", careless.clone(), "conditional puts"),
        ("s3://bucket", always(400, expired), "ExpiredToken"),
        ("s3://bucket", careless.replace("//", "//me:hunter2@"), "AWS_ENDPOINT_URL_S3 has a user"),
        ("s3://me:hunter2@bucket", careless.clone(), "environment variables"),
        ("s3://me:hunter2/x@bucket", careless.clone(), "invalid port"),
        ("s3://bucket?signature=hunter2", careless.clone(), "environment variables"),
        ("memory:///", careless, "s3://BUCKET/PATH"),
    ];
    for (url, endpoint, expected) in cases {
        let directory = tempfile::tempdir().unwrap();
        let mut serve = gamay();
        serve.args(["serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--deep-store", url, "--data-dir"]);
        let output = serve.arg(directory.path()).envs(Cloud::S3.environment(&endpoint)).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(expected) && !said.contains("hunter2"), "{url}: {said}");
    }
}
