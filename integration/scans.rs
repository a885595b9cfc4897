//! The scan's fast paths against DataFusion's own operators, on random queries over several segments.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Server, Table};

const KEYS: i64 = 20_000;
const QUERIES: usize = 100;
const COLUMNS: &str = "id LONG, deleted BOOLEAN, small INT, wide LONG, ratio DOUBLE, flag BOOLEAN, seen TIMESTAMP, \
                       city STRING, name STRING, price BIG_DECIMAL, tags STRING[], doc JSON";
const SCALARS: [&str; 8] = ["small", "wide", "ratio", "flag", "seen", "city", "name", "price"];

/// The live rows, unindexed. Nothing is pushed through a limit, so above it DataFusion does all the work.
const OPAQUE: &str = "(SELECT * FROM copy LIMIT 1000000) AS t";

fn value(rng: &mut StdRng, column: &str) -> Value {
    match column {
        "small" => json!(rng.random_range(-5..20)),
        "wide" => json!(rng.random_range(-3000..3000_i64) * 1_000_003),
        // Quarters add up exactly, in any order.
        "ratio" => json!(f64::from(rng.random_range(-400..400)) / 4.0),
        "flag" => json!(rng.random::<bool>()),
        "seen" => json!(1_700_000_000_000_i64 + rng.random_range(0..5000) * 60_000),
        "city" => json!(["Bern", "Oslo", "Rome", "Łódź", "", "bern"].choose(rng)),
        "name" => json!(format!("n{}", rng.random_range(0..3000))),
        "price" => json!(f64::from(rng.random_range(-50..50)) / 2.0),
        "tags" => json!(format!("t{}", rng.random_range(0..12))),
        _ => json!({"lines": [{"sku": rng.random_range(0..5), "qty": rng.random_range(0..5)}, {"sku": 1, "qty": 9}]}),
    }
}

fn row(rng: &mut StdRng, id: i64) -> Value {
    let mut row = json!({"id": id, "deleted": rng.random_ratio(1, 30)});
    for column in SCALARS.into_iter().chain(["doc"]) {
        row[column] = json!(rng.random_ratio(9, 10).then(|| value(rng, column)));
    }
    row["tags"] = (0..rng.random_range(0..4)).map(|_| value(rng, "tags")).collect();
    row
}

fn condition(rng: &mut StdRng, depth: u32) -> String {
    let column = if rng.random_ratio(1, 8) { "tags" } else { SCALARS.choose(rng).unwrap() };
    let [a, b, c] = [(); 3].map(|()| value(rng, column).to_string().replace('"', "'"));
    let not = if rng.random_ratio(1, 3) { "NOT" } else { "" };
    match rng.random_range(if depth == 0 { 5..15 } else { 0..15 }) {
        0..3 => format!("{not} ({} AND {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        3..5 => format!("{not} ({} OR {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        5 => format!("{column} IS {not} NULL"),
        6 => format!("{column} {not} IN ({a}, {b}, {c})"),
        7 if column != "flag" => format!("{column} {not} BETWEEN {a} AND {b}"),
        8 => format!("id {not} IN ({}, {}, -5)", rng.random_range(0..KEYS), rng.random_range(0..KEYS)),
        9 => {
            let [sku, qty] = [(); 2].map(|()| rng.random_range(0..5));
            format!(r#"{not} JSON_MATCH(doc, '"$.lines[*].sku" = {sku} AND "$.lines[*].qty" > {qty}')"#)
        }
        10 => {
            let others =
                ["name LIKE 'N1%'", "length(city) = 4", "small > 2.5", "small < ratio", "flag", "small IN (1, NULL)"];
            format!("{not} ({})", others.choose(rng).unwrap())
        }
        _ => format!("{column} {} {a}", ["=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap()),
    }
}

/// The text before and after the table. Its order is total, or else it selects only what it sorts by.
fn query(rng: &mut StdRng) -> (String, String) {
    let filter = if rng.random_ratio(4, 5) { format!("WHERE {}", condition(rng, 2)) } else { String::new() };
    let direction = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"].choose(rng).unwrap();
    let (column, limit) = (SCALARS.choose(rng).unwrap(), [1, 7, 60].choose(rng).unwrap());
    let aggregates = [
        "COUNT(*)",
        "COUNT(name)",
        "SUM(small)",
        "SUM(wide)",
        "SUM(ratio)",
        "SUM(price)",
        "AVG(small)",
        "MIN(wide)",
        "MAX(ratio)",
        "MIN(seen)",
        "MAX(name)",
        "COUNT(DISTINCT city)",
        "COUNT(DISTINCT wide)",
        "COUNT(*) FILTER (WHERE flag)",
        "SUM(small * 2 + 1)",
    ];
    let count = rng.random_range(1..4);
    let aggregates = aggregates.choose_multiple(rng, count).copied().collect::<Vec<_>>().join(", ");
    let keys = SCALARS.into_iter().chain(["tags", "upper(city)", "small % 3", "dateTrunc('day', seen)"]);
    let count = rng.random_range(1..3);
    let keys = keys.choose_multiple(rng, count).join(", ");
    let (select, rest) = match rng.random_range(0..7) {
        0 => (aggregates, String::new()),
        1 | 2 => (format!("{keys}, {aggregates}"), format!("GROUP BY {keys} ORDER BY {keys} {direction} LIMIT 300")),
        3 => (format!("{aggregates}, {keys}"), format!("GROUP BY {keys} ORDER BY 1 {direction}, {keys} LIMIT {limit}")),
        4 => (format!("DISTINCT {column}"), format!("ORDER BY {column} {direction} LIMIT {limit}")),
        5 => (column.to_string(), format!("ORDER BY {column} {direction} LIMIT {limit} OFFSET 3")),
        _ => ("*".to_owned(), format!("ORDER BY {column} {direction}, id LIMIT {limit}")),
    };
    (format!("SELECT {select} FROM"), format!("{filter} {rest}"))
}

#[test]
fn fast_paths_give_what_datafusion_gives() {
    check_fast_paths(1);
}

#[test]
fn fast_paths_survive_being_sent_to_key_groups() {
    check_fast_paths(3);
}

fn check_fast_paths(key_groups: u32) {
    let (server, rng) = (Server::start(), &mut StdRng::seed_from_u64(1));
    let indexes = json!({
        "invertedIndexColumns": ["small", "city", "tags"],
        "rangeIndexColumns": ["wide", "ratio"],
        "bloomFilterColumns": ["name"],
        "noDictionaryColumns": ["name"],
        "jsonIndexColumns": ["doc"],
    });
    Table::new("t", COLUMNS)
        .upsert(json!({"deleteRecordColumn": "deleted"}))
        .with("tableIndexConfig", indexes)
        .with("segmentsConfig", json!({"keyGroups": key_groups}))
        .create(&server);
    let mut newest = BTreeMap::new();
    for first in (0..KEYS).step_by(5000) {
        server.commit("t");
        let ids: Vec<_> = (first..first + 5000).chain((0..800).map(|_| rng.random_range(0..KEYS))).collect();
        let rows: Vec<_> = ids.iter().map(|&id| row(rng, id)).collect();
        server.push("t", json!(rows));
        newest.extend(ids.into_iter().zip(rows));
    }
    Table::new("copy", COLUMNS).create(&server);
    let live = newest.into_values().filter(|row| row["deleted"] == false);
    server.push("copy", live.collect::<Value>());

    let scanned = server.query(&format!("SELECT COUNT(*) FROM {OPAQUE} WHERE small = 1"))["numDocsScanned"].take();
    assert_eq!(server.rows("SELECT COUNT(*) FROM t"), json!([[scanned]]), "the subquery is no longer opaque");

    let differs = |(before, after): (String, String)| {
        let [fast, plain] = ["t", OPAQUE].map(|table| server.try_rows(&format!("{before} {table} {after}")));
        let shown = |rows: Result<Value, String>| rows.map_or_else(|error| error, |rows| rows.to_string());
        (fast.is_err() || fast != plain)
            .then(|| format!("{before} t {after}\n{:.400}\n{:.400}", shown(fast), shown(plain)))
    };
    let differences: Vec<_> = (0..QUERIES).map(|_| query(rng)).filter_map(differs).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn no_group_is_dropped_before_its_segments_are_merged() {
    const GROUPS: i64 = 20_000;
    let server = Server::start();
    crate::support::Table::new("t", "k LONG, n LONG").create(&server);
    // The groups with the highest totals are the middle ones, which lead in neither segment.
    for rising in [true, false] {
        let places = (0..GROUPS).map(|k| (k, if rising { k } else { GROUPS - k }));
        server.push("t", Value::from_iter(places.map(|(k, at)| json!({"k": k, "n": at + at.min(GROUPS / 2)}))));
        server.commit("t");
    }
    let top = server.rows("SELECT k, COUNT(*), SUM(n) FROM t GROUP BY k ORDER BY 3 DESC, k LIMIT 3");
    assert_eq!(top, json!([[10_000, 2, 40_000], [9_999, 2, 39_999], [10_001, 2, 39_999]]));
}
