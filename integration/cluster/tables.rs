//! Tables of several key groups, created, written and changed through any node.

use serde_json::{Value, json};

use super::{counters, import};
use crate::streams::{await_error, await_healthy};
use crate::support::{Cluster, Record, Server, Table, Topic, gamay, run};

const TOTALS: &str = "SELECT COUNT(*), SUM(n) FROM t";

fn rows(ids: std::ops::Range<u32>) -> impl Iterator<Item = Value> {
    ids.map(|id| json!({"id": id, "n": 1}))
}

fn csv(ids: std::ops::Range<u32>) -> String {
    ids.fold("id,n\n".to_owned(), |text, id| text + &format!("{id},1\n"))
}

#[test]
fn any_node_takes_writes_imports_and_changes() {
    let (cluster, topic) = (Cluster::start(3), Topic::new(2));
    let mut table = counters("t", 3, 1).reading(&topic);
    cluster[0].post("/schemas", &table.schema).ok();
    cluster[1].post("/tables", &table.config).ok();
    assert_eq!(cluster[2].post("/tables", &table.config).status, 409);

    topic.send(0, rows(0..60));
    topic.send(1, rows(30..90).map(|row| row.to_string()).chain(["{".to_owned(), r#"{"n":1}"#.to_owned()]));
    cluster[2].await_rows(TOTALS, json!([[90, 120]]));
    cluster[0].await_rows("SELECT COUNT(*) FROM system.rejects", json!([[2]]));
    assert_eq!(cluster[1].rows("SELECT MIN(groups_owned), MAX(groups_owned) FROM system.nodes"), json!([[1, 1]]));

    // Only the group of key 7 can tell that its counter would overflow, and no other group may take its rows.
    let overflow = rows(0..30).chain([json!({"id": 7, "n": i64::MAX})]).map(|row| format!("{row}\n"));
    let refused = cluster[0].post("/tables/t/rows", overflow.collect::<String>());
    assert!(
        refused.status == 400 && refused.text.contains("line 31") && !refused.text.contains("1 + "),
        "{}",
        refused.text
    );
    for (node, duplicate) in [(0, false), (1, true)] {
        let body = Value::from_iter(rows(80..100)).to_string();
        let reply = cluster[node].request("POST", "/tables/t/rows", &[("Idempotency-Key", "a")], body);
        assert_eq!(reply.ok(), json!({"rows": 20, "duplicate": duplicate}));
    }
    let other_rows = Value::from_iter(rows(80..101)).to_string();
    assert_eq!(cluster[2].request("POST", "/tables/t/rows", &[("Idempotency-Key", "a")], other_rows).status, 409);
    assert_eq!(cluster[2].rows(TOTALS), json!([[100, 140]]));

    assert!(!import(&cluster[1], "t", &[csv(0..50), csv(50..60) + "x,1\n"]).status.success());
    assert!(import(&cluster[1], "t", &[csv(0..50), csv(90..110)]).status.success());
    assert_eq!(cluster[0].rows(TOTALS), json!([[110, 210]]));

    cluster[2].post("/tables/t/pauseConsumption", "").ok();
    topic.send(0, (0..10).map(|id| json!({"id": id, "n": 1, "tier": "gold"})));
    assert_eq!(cluster[0].status("t")["state"], "PAUSED");
    table.schema["dimensionFieldSpecs"].as_array_mut().unwrap().push(json!({"name": "tier", "dataType": "STRING"}));
    cluster[0].request("PUT", "/schemas/t", &[], table.schema.to_string()).ok();
    assert_eq!(cluster[1].rows("SELECT COUNT(tier), SUM(n) FROM t"), json!([[0, 210]]));
    cluster[1].post("/tables/t/resumeConsumption", "").ok();
    cluster[2].await_rows("SELECT COUNT(tier), SUM(n) FROM t", json!([[10, 220]]));

    let job = cluster[0].post("/tables/t/forceCommit", "").ok();
    cluster[1].get(&format!("/tables/forceCommitStatus/{}", job["forceCommitJobId"].as_str().unwrap())).ok();
    assert_eq!(cluster[2].post("/tables/t/purge", json!({"predicate": "id >= 100"})).ok(), json!({"rows": 10}));
    assert_eq!(cluster[0].status("t")["rows"], 100);

    cluster[1].request("DELETE", "/tables/t", &[], "").ok();
    assert_eq!(cluster[2].get("/tables/t").status, 404);
    cluster[2].post("/tables", counters("t", 2, 1).config).ok();
    assert_eq!(cluster[0].rows("SELECT COUNT(*) FROM t"), json!([[0]]));
}

#[test]
fn a_new_node_gets_the_history_of_its_keys_and_one_node_opens_it_all() {
    let mut cluster = Cluster::start(1);
    counters("t", 4, 1).create(&cluster[0]);
    cluster[0].push("t", Value::from_iter(rows(0..40)));
    cluster.add(crate::support::ETCD_PORT, &[]);
    cluster[1].await_rows("SELECT groups_owned, groups_replicated FROM system.nodes", json!([[2, 0], [2, 0]]));
    assert!(import(&cluster[1], "t", &[csv(0..40)]).status.success());
    assert_eq!(cluster[1].rows(TOTALS), json!([[40, 80]]));

    cluster[0].push("t", Value::from_iter(rows(0..40)));
    cluster.iter_mut().for_each(Server::kill);
    assert_eq!(cluster.bucket().node_with(&[]).rows(TOTALS), json!([[40, 120]]));
}

#[test]
fn groups_read_only_their_partitions_of_a_topic_that_is_partitioned_by_key() {
    let (server, mut topic) = (Server::start(), Topic::new(2));
    let declared = |partitions: u32| {
        let by_id = json!({"id": {"functionName": "Modulo", "numPartitions": partitions}});
        json!({"segmentPartitionConfig": {"columnPartitionMap": by_id}})
    };
    let table = counters("t", 2, 1).with("tableIndexConfig", declared(2)).reading(&topic);
    table.create(&server);
    topic.produce((0..20).map(|id| Record::new(id % 2, json!({"id": id, "n": 1}))));
    topic.grow_to(4);
    topic.produce((0..20).map(|id| Record::new(id % 4, json!({"id": id, "n": 1}))));
    server.push("t", Value::from_iter(rows(0..20)));
    server.await_rows(TOTALS, json!([[20, 60]]));
    let read = "SELECT key_group, \"partition\" FROM system.partitions WHERE stream <> '$push' ORDER BY 1, 2";
    assert_eq!(server.rows(read), json!([[0, 0], [0, 2], [1, 1], [1, 3]]));
    for (partitions, status) in [(4, 200), (3, 400)] {
        let config = counters("t", 2, 1).with("tableIndexConfig", declared(partitions)).reading(&topic).config;
        assert_eq!(server.request("PUT", "/tables/t", &[], config.to_string()).status, status);
    }

    topic.send(0, [0, 1, 2].map(|id| json!({"id": id, "n": 100})));
    await_error(&server, "t", "the record at 16 has a key that segmentPartitionConfig puts in another");
    assert_eq!(server.rows(TOTALS), json!([[20, 160]]));
    run(gamay().args(["table", "resume", "t", "--position", "0=17", "--server", &server.url()]));
    server.await_rows(TOTALS, json!([[20, 260]]));
    await_healthy(&server, "t");
}

#[test]
fn an_append_only_table_deals_out_partitions_requests_and_files() {
    let (server, mut topic) = (Server::start(), Topic::new(1));
    let groups = json!({"keyGroups": 3});
    let table = Table::new("t", "id LONG, n LONG").with("segmentsConfig", groups.clone()).reading(&topic);
    table.stream_setting("stream.kafka.consumer.prop.auto.offset.reset", "largest").create(&server);
    // Two groups have had nothing to read, and must still start their first partition at its head.
    topic.grow_to(3);
    (0..3).for_each(|partition| topic.send(partition, rows(0..10)));
    (0..5).for_each(|_| server.push("t", Value::from_iter(rows(0..2))));
    assert!(import(&server, "t", &[csv(0..5), csv(0..5)]).status.success());
    server.await_rows(TOTALS, json!([[50, 50]]));

    let refresh = json!({"batchIngestionConfig": {"segmentIngestionType": "REFRESH"}});
    let table = Table::new("r", "id LONG, n LONG").with("tableType", json!("OFFLINE")).with("segmentsConfig", groups);
    table.with("ingestionConfig", refresh).create(&server);
    for files in [3, 1] {
        assert!(import(&server, "r", &vec![csv(0..5); files]).status.success());
        assert_eq!(server.rows("SELECT COUNT(*) FROM r"), json!([[5 * files]]));
    }
}

#[test]
fn accepting_one_groups_gap_takes_no_other_group_back() {
    let (server, topic) = (Server::start(), Topic::new(2));
    Table::new("t", "id LONG, n LONG").with("segmentsConfig", json!({"keyGroups": 2})).reading(&topic).create(&server);
    server.post("/tables/t/pauseConsumption", "").ok();
    topic.send(0, rows(0..5));
    topic.delete_records();
    topic.send(1, rows(0..7));
    server.post("/tables/t/resumeConsumption", "").ok();
    server.await_rows("SELECT COUNT(*) FROM system.partitions WHERE state = 'stopped'", json!([[1]]));
    server.await_rows(TOTALS, json!([[7, 7]]));
    server.post("/tables/t/resumeConsumption?consumeFrom=earliest", "").ok();
    (0..2).for_each(|partition| topic.send(partition, [json!({"id": 100, "n": 100})]));
    server.await_rows(TOTALS, json!([[9, 207]]));
}

#[test]
fn the_way_to_a_key_is_fixed_in_a_table_of_several_groups() {
    let table = |offset: u32, n: &str| {
        let transforms = [("base", format!("raw + {offset}")), ("id", "base * 2".to_owned()), ("n", n.to_owned())];
        let transforms = transforms.map(|(column, sql)| json!({"columnName": column, "transformFunction": sql}));
        counters("t", 2, 1).with("ingestionConfig", json!({"transformConfigs": transforms}))
    };
    let server = Server::start();
    table(1, "1").create(&server);
    for (changed, status) in [(table(1, "2"), 200), (table(2, "2"), 400)] {
        assert_eq!(server.request("PUT", "/tables/t", &[], changed.config.to_string()).status, status);
    }
}
