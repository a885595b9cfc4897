//! What queries do only in a cluster. `sql.rs` checks their answers.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::counters;
use crate::support::{Cluster, Table};

#[test]
fn a_lookup_asks_only_the_owner_of_its_key() {
    let cluster = Cluster::start(3);
    counters("t", 3, 1).create(&cluster[0]);
    cluster.await_settled(0, 3, 3);
    for _ in 0..2 {
        cluster[1].push("t", Value::from_iter((0..30).map(|id| json!({"id": id, "n": 1}))));
    }
    let holder = |id| {
        let sql = format!("SELECT n FROM t WHERE id = {id}");
        let reply = cluster[0].query(&sql);
        assert_eq!([&reply["resultTable"]["rows"], &reply["numServersQueried"]], [&json!([[2]]), &json!(1)]);
        let plan: Vec<(String, u32, u32)> = serde_json::from_value(cluster[0].rows(&format!("EXPLAIN {sql}"))).unwrap();
        let [.., (holder, ..), (scan, ..)] = &plan[..] else { panic!("{plan:?}") };
        assert!(scan.contains("key_map(id)"), "{plan:?}");
        holder.clone()
    };
    assert_eq!((0..30).map(holder).collect::<HashSet<_>>().len(), 3);

    let all = cluster[2].query("SET skipUpsert=true; SELECT COUNT(*), COUNT(DISTINCT $segmentName) FROM t");
    assert_eq!(all["resultTable"]["rows"], json!([[60, 3]]));
    assert_eq!([&all["numServersQueried"], &all["totalDocs"]], [3, 60]);
}

#[test]
fn a_hybrid_table_has_one_boundary_for_all_its_groups() {
    const DAY_MS: u64 = 86_400_000;
    let cluster = Cluster::start(3);
    for (side, days) in [("REALTIME", 0..20), ("OFFLINE", 0..12)] {
        let mut table = Table::new("t", "side STRING").with("tableType", json!(side));
        table.schema["dateTimeFieldSpecs"] =
            json!([{"name": "ts", "dataType": "LONG", "format": "EPOCH|MILLISECONDS"}]);
        table.with("segmentsConfig", json!({"timeColumnName": "ts", "keyGroups": 3})).create(&cluster[0]);
        // Each request goes to one group, so that the groups end on different days.
        days.for_each(|day| cluster[1].push(&format!("t_{side}"), json!({"side": side, "ts": day * DAY_MS})));
    }
    for node in cluster.iter() {
        let sides = node.rows("SELECT side, COUNT(*) FROM t GROUP BY side ORDER BY side");
        assert_eq!(sides, json!([["OFFLINE", 11], ["REALTIME", 9]]));
        assert_eq!(node.get("/debug/timeBoundary/t").ok()["timeValue"], (10 * DAY_MS).to_string());
    }
    let both = "SELECT COUNT(*) FROM t JOIN t_REALTIME live ON t.ts = live.ts WHERE t.side <> live.side";
    assert_eq!(cluster[2].rows(both), json!([[11]]));
}

#[test]
fn no_node_trims_its_groups() {
    let cluster = Cluster::start(2);
    Table::new("t", "id INT, k INT, n INT")
        .upsert(json!({}))
        .with("segmentsConfig", json!({"keyGroups": 2}))
        .create(&cluster[0]);
    // On each node, the sum for 0 is the lowest.
    let rows = (1..20_000).map(|k| (k, 60)).chain([(0, 1); 70]).zip(0..);
    cluster[0].push("t", Value::from_iter(rows.map(|((k, n), id)| json!({"id": id, "k": k, "n": n}))));
    assert_eq!(cluster[1].rows("SELECT k, SUM(n) FROM t GROUP BY k ORDER BY 2 DESC LIMIT 1"), json!([[0, 70]]));
    assert_eq!(cluster[1].rows("SELECT COUNT(*) FROM (SELECT k FROM t GROUP BY k)"), json!([[20_000]]));
}
