//! The text, FST and H3 indexes against a scan, on random queries under upserts; and in EXPLAIN and reloads.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Server, Table, gamay, run};

const KEYS: i64 = 6000;
const COLUMNS: &str = "id LONG, deleted BOOLEAN, note STRING, signs STRING[], url STRING, lon DOUBLE, lat DOUBLE, \
                       globe BYTES, plane BYTES";
const SYLLABLES: [&str; 12] = ["ka", "KA", "\u{212a}a", "so", "ſo", "é", "É", "漢", "the", "7", "a.b", "x"];
/// The poles, both sides of the date line, a pentagon of H3's, and a city.
const SPOTS: [(f64, f64); 6] = [(0.0, 90.0), (77.0, -90.0), (180.0, 0.0), (-180.0, 65.0), (10.536, 64.7), (7.4, 46.9)];

fn table(name: &str, fields: Value) -> Table {
    let point = |column, is_geography| json!({"columnName": column, "transformFunction": format!("ST_Point(lon, lat, {is_geography})")});
    Table::new(name, COLUMNS)
        .upsert(json!({"deleteRecordColumn": "deleted"}))
        .with("ingestionConfig", json!({"transformConfigs": [point("globe", true), point("plane", false)]}))
        .with("fieldConfigList", fields)
}

fn indexes() -> Value {
    json!([
        {"name": "note", "encodingType": "RAW", "indexType": "TEXT"},
        {"name": "signs", "indexTypes": ["TEXT", "FST"]},
        {"name": "url", "indexType": "FST"},
        {"name": "globe", "encodingType": "RAW", "indexType": "H3", "properties": {"resolutions": "2,5"}},
        {"name": "plane", "indexes": {"h3": {"resolution": [3]}}},
    ])
}

fn word(rng: &mut StdRng, most_syllables: usize) -> String {
    (0..rng.random_range(1..=most_syllables)).map(|_| *SYLLABLES.choose(rng).unwrap()).collect()
}

/// At or near a spot, at a distance of any size.
fn position(rng: &mut StdRng) -> (f64, f64) {
    let ((x, y), spread) = (*SPOTS.choose(rng).unwrap(), *[0.0, 0.01, 0.3, 0.3, 3.0, 50.0].choose(rng).unwrap());
    let x = if y.abs() == 90.0 { rng.random_range(-180.0..=180.0) } else { x + rng.random_range(-spread..=spread) };
    let y: f64 = y + rng.random_range(-spread..=spread);
    (if x.abs() > 180.0 { x - 360f64.copysign(x) } else { x }, if y.abs() > 90.0 { 180f64.copysign(y) - y } else { y })
}

fn row(rng: &mut StdRng, id: i64) -> Value {
    let words = |rng: &mut StdRng, most| (0..rng.random_range(0..5)).map(|_| word(rng, most)).collect::<Vec<_>>();
    let (lon, lat) = position(rng);
    let mut row = json!({
        "id": id, "deleted": rng.random_ratio(1, 20), "note": words(rng, 2).join(" "), "signs": words(rng, 3),
        "url": word(rng, 8), "lon": lon, "lat": lat,
    });
    match rng.random_range(0..40) {
        0 => row["lon"] = json!("NaN"),
        column @ 1..5 => row[["note", "signs", "url", "lat"][column - 1]] = Value::Null,
        _ => {}
    }
    row
}

fn text_query(rng: &mut StdRng, depth: u32) -> String {
    let [a, b] = [word(rng, 2), word(rng, 1)];
    match rng.random_range(0..if depth > 0 { 10 } else { 7 }) {
        0 => a,
        1 => format!("\"{a} {b}\"~{}", rng.random_range(0..3)),
        2 => format!("{a}*"),
        3 => format!("{b}?*{b}"),
        4 => format!("/({a}|{b})[a-z7]/"),
        5 => format!("{a}~1"),
        6 => format!("[{b} TO {a}}}"),
        _ => {
            let operator = ["AND", "OR", "AND NOT", ""].choose(rng).unwrap();
            format!("({} {operator} {})", text_query(rng, depth - 1), text_query(rng, depth - 1))
        }
    }
}

fn text_condition(rng: &mut StdRng) -> String {
    format!("TEXT_MATCH({}, '{}')", ["note", "signs"].choose(rng).unwrap(), text_query(rng, 2))
}

fn pattern_condition(rng: &mut StdRng) -> String {
    let (column, [a, b]) = (["url", "signs"].choose(rng).unwrap(), [word(rng, 2), word(rng, 1)]);
    match rng.random_range(0..6) {
        0 => format!("{column} LIKE '{a}%'"),
        1 => format!("{column} NOT LIKE '{a}_{b}%'"),
        2 => format!("{column} LIKE '{a}%{b}'"),
        3 => format!("REGEXP_LIKE({column}, '^{a}')"),
        4 => format!("REGEXP_LIKE({column}, '^({a}|{b}7)[a-z]*$', 'i')"),
        _ => format!("REGEXP_LIKE({column}, '^{a}|{b}{b}7$')"),
    }
}

fn region_condition(rng: &mut StdRng) -> String {
    let ((x, y), size) = (position(rng), *[0.0, 0.02, 0.4, 5.0, 170.0].choose(rng).unwrap());
    let (west, east, south, north) = (x - size, x + size, y - size, y + size);
    let polygon =
        format!("POLYGON (({west} {south}, {east} {south}, {x} {y}, {east} {north}, {west} {north}, {west} {south}))");
    let operator = ["<", "<=", ">"].choose(rng).unwrap();
    match rng.random_range(0..6) {
        0..3 => format!("ST_Distance(globe, ST_Point({x}, {y}, true)) {operator} {}", size * 111_000.0),
        3 => format!("ST_Distance(ST_Point({x}, {y}), plane) {operator} {size}"),
        4 => format!("ST_Contains(ST_GeogFromText('{polygon}'), globe) = {}", rng.random_range(0..2)),
        _ => format!("ST_Within(plane, ST_GeomFromText('{polygon}')) = 1"),
    }
}

/// The rows that pass, in brief, and how many values were tested one by one.
fn select(server: &Server, table: &str, condition: &str) -> (Value, u64) {
    let mut reply = server.query(&format!("SELECT COUNT(*), SUM(id * id) FROM {table} WHERE {condition}"));
    assert_eq!(reply["exceptions"], json!([]), "{condition}");
    (reply["resultTable"]["rows"].take(), reply["numEntriesScannedInFilter"].as_u64().unwrap())
}

fn check(condition: fn(&mut StdRng) -> String) {
    let (server, rng) = (Server::start(), &mut StdRng::seed_from_u64(1));
    table("indexed", indexes()).create(&server);
    table("plain", json!([])).create(&server);
    // Consuming; then sealed and consuming; then all sealed.
    for (new_rows, seals) in [(KEYS, false), (KEYS / 2, true), (0, true)] {
        let ids: Vec<_> = (0..new_rows).map(|_| rng.random_range(0..2 * KEYS)).collect();
        let rows: Value = ids.into_iter().map(|id| row(rng, id)).collect();
        for name in ["indexed", "plain"] {
            if seals {
                server.commit(name);
            }
            if new_rows > 0 {
                server.push(name, &rows);
            }
        }
        let (mut spared, mut matched) = (0, 0);
        for _ in 0..40 {
            let condition = match rng.random_range(0..8) {
                0 => format!("NOT {}", condition(rng)),
                1 => format!("{} OR {}", condition(rng), condition(rng)),
                2 => format!("id < {KEYS} AND {}", condition(rng)),
                _ => condition(rng),
            };
            let [indexed, plain] = ["indexed", "plain"].map(|table| select(&server, table, &condition));
            assert_eq!(indexed.0, plain.0, "{condition}");
            (spared, matched) = (spared + usize::from(indexed.1 < plain.1), matched + usize::from(plain.0[0][0] != 0));
        }
        assert!(spared >= 5 && matched >= 20, "the index served {spared} queries, and {matched} found rows");
    }
}

#[test]
fn the_text_index_equals_a_scan() {
    check(text_condition);
}

#[test]
fn the_fst_index_equals_a_scan() {
    check(pattern_condition);
}

#[test]
fn the_h3_index_equals_a_scan() {
    check(region_condition);
}

#[test]
fn a_reload_gives_old_segments_the_indexes_that_explain_shows() {
    let (mut server, rng) = (Server::start(), &mut StdRng::seed_from_u64(2));
    let conditions = [
        ("TEXT_MATCH(note, 'ka7 OR \"so x\"')", "text_index(note)"),
        ("url LIKE 'ka7%'", "fst_index(url)"),
        ("ST_Distance(globe, ST_Point(7.4, 46.9, true)) < 9000", "h3_index(globe)"),
        ("ST_Contains(ST_Polygon('POLYGON ((7 46, 8 46, 8 47, 7 46))'), plane) = 1", "h3_index(plane)"),
    ];
    let configure = |server: &Server, fields| {
        server.request("PUT", "/tables/t", &[], table("t", fields).config.to_string()).ok();
    };
    let reload = |server: &Server| run(gamay().args(["table", "--server", &server.url(), "reload", "t"]));
    let results = |server: &Server| conditions.map(|(condition, _)| select(server, "t", condition));
    table("t", json!([])).create(&server);
    server.push("t", (0..KEYS).map(|id| row(rng, id)).collect::<Value>());
    server.commit("t");
    let scanned = results(&server);

    configure(&server, indexes());
    assert_eq!(results(&server).map(|(rows, _)| rows), scanned.clone().map(|(rows, _)| rows));
    reload(&server);
    server.restart();
    for (((condition, means), indexed), scanned) in conditions.iter().zip(results(&server)).zip(&scanned) {
        assert!(indexed.0 == scanned.0 && indexed.1 < scanned.1 / 4, "{condition}: {indexed:?}, {scanned:?}");
        let plan = server.rows(&format!("EXPLAIN PLAN FOR SELECT id FROM t WHERE {condition}")).to_string();
        assert!(plan.contains(&format!("by=[{means}]")), "{plan}");
    }

    configure(&server, json!([]));
    reload(&server);
    for (plain, scanned) in results(&server).iter().zip(&scanned) {
        assert!(plain.0 == scanned.0 && plain.1 > scanned.1 / 2, "{plain:?}, {scanned:?}");
    }
}

#[test]
fn a_value_that_is_no_point_on_the_globe_is_tested_like_any_other() {
    let server = Server::start();
    Table::new("t", "id INT, shape STRING, place BYTES")
        .with(
            "ingestionConfig",
            json!({"transformConfigs": [{"columnName": "place", "transformFunction": "ST_GeomFromText(shape)"}]}),
        )
        .with("fieldConfigList", json!([{"name": "place", "indexType": "H3"}]))
        .create(&server);
    let odd = ["LINESTRING (1 1, 2 2)", "POINT (400 1)", "POINT EMPTY", "POINT (3 3)"];
    let shape = |id: usize| odd.get(id).copied().unwrap_or("POINT (-50 -50)");
    server.push("t", (0..3000).map(|id| json!({"id": id, "shape": shape(id)})).collect::<Value>());
    for _ in ["consuming", "sealed"] {
        let inside = "ST_Contains(ST_Polygon('POLYGON ((0 0, 500 0, 500 5, 0 5, 0 0))'), place) = 1";
        let (rows, tested) = select(&server, "t", inside);
        assert_eq!((rows, tested <= 4), (json!([[3, 10]]), true), "{tested} were tested");
        let mixed = server.try_rows("SELECT id FROM t WHERE ST_Distance(place, ST_Point(9, 9, true)) < 1");
        assert!(mixed.unwrap_err().contains("one shape is geometry and one geography"));
        server.commit("t");
    }
}

#[test]
fn a_columns_text_options_hold_wherever_it_is_matched() {
    let server = Server::start();
    let configured = |properties| {
        let field = json!({"name": "note", "indexType": "TEXT", "properties": properties});
        Table::new("t", "id INT, note STRING").with("fieldConfigList", json!([field]))
    };
    configured(json!({})).create(&server);
    server.push(
        "t",
        json!([{"id": 1, "note": "The Hague"}, {"id": 2, "note": "the hague"}, {"id": 3, "note": "The Who"}]),
    );
    server.commit("t");
    let options =
        json!({"caseSensitive": "true", "stopWordExclude": "the", "useANDForMultiTermTextIndexQueries": "true"});
    server.request("PUT", "/tables/t", &[], configured(options).config.to_string()).ok();
    for (sql, rows) in [
        ("SELECT id FROM t WHERE TEXT_MATCH(note, 'The Hague')", json!([[1]])),
        ("SELECT TEXT_MATCH(x.note, 'The Hague') FROM t AS x ORDER BY id", json!([[true], [false], [false]])),
        ("SELECT id FROM t WHERE TEXT_MATCH(note, 'The Hague', 'defaultOperator=OR') ORDER BY id", json!([[1], [3]])),
    ] {
        assert_eq!(server.rows(sql), rows, "{sql}");
    }
}
