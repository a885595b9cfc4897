//! The sorted column and the range, timestamp and star-tree indexes, against a twin table that has none.

use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Server, Table, eventually_eq, gamay, run};

const COLUMNS: &str = "id INT, gone BOOLEAN, city STRING, kind INT, ts TIMESTAMP, units INT, big LONG, price DOUBLE, \
                       odd DOUBLE, light FLOAT, tags STRING[]";
const KEYS: i64 = 9000;
const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
const CITIES: [&str; 5] = ["Bern", "Łódź", "東京", "", "bern"];

fn plain(name: &str) -> Table {
    Table::new(name, COLUMNS).upsert(json!({"deleteRecordColumn": "gone"}))
}

fn indexed(sorted: &str) -> Table {
    let tree = json!({
        "dimensionsSplitOrder": ["city", "kind", "$ts$DAY"],
        "functionColumnPairs": ["COUNT__*", "SUM__units", "SUM__big", "MAX__price", "SUM__odd", "AVG__light"],
    });
    let indexes =
        json!({"sortedColumn": [sorted], "rangeIndexColumns": ["price", "odd"], "starTreeIndexConfigs": [tree]});
    let timestamp = json!([{"name": "ts", "timestampConfig": {"granularities": ["HOUR", "DAY"]}}]);
    plain("t").with("tableIndexConfig", indexes).with("fieldConfigList", timestamp)
}

/// Floats are quarters, which add up exactly in any order. A few days lie around the epoch.
fn row(rng: &mut StdRng, id: i64) -> Value {
    let quarters = |rng: &mut StdRng| f64::from(rng.random_range(-4000..4000)) / 4.0;
    let odd = match rng.random_range(0..1500) {
        0 => json!("NaN"),
        1 => json!("Infinity"),
        2 => json!("-Infinity"),
        3 => json!(2f64.powi(1000)),
        _ => json!(quarters(rng)),
    };
    let values = json!({
        "city": CITIES.choose(rng), "kind": rng.random_range(0..3), "ts": rng.random_range(-2 * DAY..2 * DAY),
        "units": rng.random_range(-1000..1000), "big": rng.random_range(-1_i64 << 52..1 << 52), "price": quarters(rng),
        "odd": odd, "light": quarters(rng), "tags": CITIES.choose_multiple(rng, 2).collect_vec(),
    });
    let filled = values.as_object().unwrap().clone().into_iter().filter(|_| rng.random_ratio(19, 20));
    let mut row = Value::Object(filled.collect());
    (row["id"], row["gone"]) = (json!(id), json!(rng.random_ratio(1, 100)));
    row
}

fn push_to_both(server: &Server, rng: &mut StdRng, ids: impl IntoIterator<Item = i64>) {
    let rows: Value = ids.into_iter().map(|id| row(rng, id)).collect();
    ["t", "twin"].into_iter().for_each(|table| server.push(table, &rows));
}

fn condition(rng: &mut StdRng) -> String {
    let (op, city) = (["=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap(), CITIES.choose(rng).unwrap());
    let (time, low) = (rng.random_range(-4..4) * 12 * HOUR, rng.random_range(-1000..1000));
    match rng.random_range(0..13) {
        0 | 1 => format!("city {op} '{city}'"),
        2 => format!("NOT (city IN ('{city}', 'Bern', 'Rome') AND kind {op} 1)"),
        3 => format!("({} IS NULL OR length(city) = 2)", ["city", "ts", "kind"].choose(rng).unwrap()),
        4 => format!("dateTrunc('day', ts) {op} {time}"),
        5 => format!("$ts$DAY {op} {time}"),
        6 => format!("ts {op} {time}"),
        7 => format!("price BETWEEN {low} AND {}", low + 20),
        8 => format!("units {op} {low}"),
        9 => format!("(odd > 980 OR odd < -990 OR price IN ({low}, 0.25))"),
        11 => "city LIKE 'b%'".to_owned(),
        10 => format!("tags = '{city}'"),
        _ => format!("kind {op} 1"),
    }
}

/// With `@` for the table.
fn query(rng: &mut StdRng) -> String {
    let aggregates = "COUNT(*); COUNT(units); SUM(units); SUM(big); SUM(price); SUM(odd); SUM(light); AVG(units); \
        AVG(price); AVG(odd); MIN(units); MAX(big); MIN(price); MAX(light); MAX(odd); MIN(odd); minMaxRange(price); \
        MAX(city); distinctCountHLL(kind); COUNT(*) FILTER (WHERE kind = 1); AVG(price) FILTER (WHERE city = 'Bern')";
    let keys = "city; kind; upper(city); dateTrunc('day', ts); $ts$WEEK; $ts$HOUR; dateTrunc('month', ts); tags";
    let mut some = |list: &'static str, least| {
        let count = rng.random_range(least..least + 3);
        list.split("; ").choose_multiple(rng, count)
    };
    let (aggregates, keys) = (some(aggregates, 1), some(keys, 0));
    let conditions = (0..rng.random_range(0..3)).map(|_| condition(rng)).chain(["true".to_owned()]).join(" AND ");
    let grouping = if keys.is_empty() { String::new() } else { format!("GROUP BY {0} ORDER BY {0}", keys.join(", ")) };
    format!("SELECT {} FROM @ WHERE {conditions} {grouping}", [keys, aggregates].concat().join(", "))
}

#[track_caller]
fn assert_twins_agree(server: &Server, rng: &mut StdRng) {
    let differs = |sql: String| {
        let [indexed, twin] = ["t", "twin"].map(|table| server.rows(&sql.replace('@', table)).to_string());
        (indexed != twin).then(|| format!("{sql}\n{indexed:.600}\n{twin:.600}"))
    };
    let differences = (0..30).map(|_| query(rng)).filter_map(differs).collect_vec();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

fn statistic(server: &Server, sql: &str, name: &str) -> i64 {
    server.query(sql)[name].as_i64().unwrap()
}

fn uses_star_tree(server: &Server) -> bool {
    let sql = "SELECT city, COUNT(*), SUM(price), AVG(units), SUM(big) FROM t GROUP BY city";
    statistic(server, sql, "numDocsScanned") < KEYS / 10
}

#[test]
fn indexes_agree_with_a_scan_under_upserts() {
    for (seed, sorted) in (0..).zip(["city", "units"]) {
        let (mut server, rng) = (Server::start(), &mut StdRng::seed_from_u64(seed));
        indexed(sorted).create(&server);
        plain("twin").create(&server);
        let update = |server: &Server, rng: &mut StdRng, count| {
            let ids = (0..count).map(|_| rng.random_range(0..KEYS)).collect_vec();
            push_to_both(server, rng, ids);
            assert_twins_agree(server, rng);
        };
        push_to_both(&server, rng, 0..KEYS);
        // A consuming segment gets a tree once queries have shown that it pays.
        eventually_eq(|| uses_star_tree(&server), true);
        update(&server, rng, 0);
        update(&server, rng, 100);
        server.commit("t");
        update(&server, rng, 0);
        update(&server, rng, 100);
        assert!(uses_star_tree(&server));
        server.commit("t");
        server.restart();
        assert!(uses_star_tree(&server));
        update(&server, rng, 700);
    }
}

#[test]
fn a_reload_adds_and_removes_them() {
    let (server, rng) = (Server::start(), &mut StdRng::seed_from_u64(7));
    ["t", "twin"].into_iter().for_each(|name| plain(name).create(&server));
    push_to_both(&server, rng, 0..KEYS);
    server.commit("t");
    let configure = |table: Table| server.request("PUT", "/tables/t", &[], table.config.to_string()).ok();
    let reload = || run(gamay().args(["table", "--server", &server.url(), "reload", "t"]));
    let indexes_in_use = || {
        let filters = ["city = 'Bern'", "city > 'Bern' AND city <= 'bern'", "price BETWEEN 1 AND 9", "$ts$HOUR = 0"];
        let filters = filters.map(|filter| format!("SELECT MAX(id) FROM t WHERE {filter}"));
        (filters.map(|sql| statistic(&server, &sql, "numEntriesScannedInFilter") == 0), uses_star_tree(&server))
    };

    configure(indexed("city"));
    assert_eq!(indexes_in_use(), ([false; 4], false));
    assert_twins_agree(&server, rng);
    reload();
    assert_eq!(indexes_in_use(), ([true; 4], true));
    assert_twins_agree(&server, rng);
    let parts = "SELECT part FROM system.columns WHERE column_name IS NULL AND bytes > 0";
    assert_eq!(server.rows(parts), json!([["star-tree"]]));
    let plans = [
        ("MAX(id) FROM t WHERE city >= 'B'", "by=[sorted_column(city)]"),
        ("MAX(id) FROM t WHERE dateTrunc('day', ts) > 5", "by=[range_index(ts)]"),
        ("$ts$HOUR, MAX(id) FROM t GROUP BY 1", "by timestamp_index(ts)"),
        ("dateTrunc('year', ts), SUM(big) FROM t WHERE $ts$DAY = 0 GROUP BY 1", "from star_tree(city, kind, $ts$DAY)"),
        ("COUNT(DISTINCT city) FROM t", "from star_tree("),
    ];
    for (rest, expected) in plans {
        let plan = server.rows(&format!("EXPLAIN SELECT {rest}")).to_string();
        assert!(plan.contains(expected), "{plan}");
    }

    configure(plain("t"));
    reload();
    assert_eq!(indexes_in_use(), ([false; 4], false));
}

#[test]
fn a_star_tree_keeps_sums_exact_and_overflow_an_error() {
    let server = Server::start();
    indexed("id").create(&server);
    let row = |id: i64, big: i64, price: f64| json!({"id": id, "kind": id % 2, "big": big, "price": price});
    let rows = (0..400).map(|id| row(id, if id < 2 { i64::MAX } else { id % 2 }, if id == 0 { 1e10 } else { 0.1 }));
    server.push("t", rows.collect::<Value>());
    server.commit("t");
    let sum_of = |kind| format!("SELECT SUM(big) FROM t WHERE kind = {kind}");
    assert_eq!(server.rows(&sum_of(0)), json!([[i64::MAX]]));
    assert!(server.try_rows(&sum_of(1)).unwrap_err().contains("overflows a LONG"));

    server.push("t", json!([row(0, 0, 0.0), row(1, 1, 0.1)]));
    let reply = server.query("SELECT SUM(big), SUM(price) FROM t WHERE kind = 0");
    assert_eq!(reply["resultTable"]["rows"], json!([[0, 199.0 * 0.1]]));
    assert_eq!((&reply["numDocsScanned"], server.rows(&sum_of(1))), (&json!(2), json!([[200]])));
}
