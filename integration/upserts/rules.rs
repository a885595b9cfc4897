//! Which row wins and how rows merge, in cases that have gone wrong in similar systems.

use serde_json::{Value, json};

use crate::support::{Record, Server, Table, Topic};

const COLUMNS: &str = "id STRING, version LONG, deleted BOOLEAN, city STRING, note STRING, qty INT, stops STRING[]";

struct Case {
    name: &'static str,
    upsert: Value,
    /// Sent in this order, with a commit between one list and the next.
    commits: Value,
    select: &'static str,
    expected: Value,
}

fn cases() -> Vec<Case> {
    let full = || json!({"comparisonColumns": ["version"], "deleteRecordColumn": "deleted"});
    let partial = |drop_late: bool| {
        json!({
            "mode": "PARTIAL",
            "comparisonColumns": ["version"],
            "deleteRecordColumn": "deleted",
            "dropOutOfOrderRecord": drop_late,
            "partialUpsertStrategies": {"note": "FORCE_OVERWRITE", "qty": "INCREMENT", "stops": "APPEND"},
        })
    };
    let row = |id: &str, version: i64, mut fields: Value| {
        (fields["id"], fields["version"]) = (json!(id), json!(version));
        fields
    };
    let (city, delete) =
        (|id, at, city: &str| row(id, at, json!({"city": city})), |id, at| row(id, at, json!({"deleted": true})));
    let (add, stop) =
        (|id, qty: i64| row(id, 1, json!({"qty": qty})), |stop: &str| row("k", 1, json!({"stops": [stop]})));
    let late_colour = || json!([[row("k", 20, json!({"qty": 9}))], [city("k", 19, "Bern")]]);
    let case = |name, upsert, commits, select, expected| Case { name, upsert, commits, select, expected };
    vec![
        case(
            "a_tie_goes_to_the_later_row",
            full(),
            json!([[city("j", 5, "Rome"), city("j", 5, "Bern"), city("k", 5, "Rome")], [city("k", 5, "Bern")]]),
            "id, city",
            json!([["j", "Bern"], ["k", "Bern"]]),
        ),
        case(
            "a_late_row_loses",
            full(),
            json!([[city("k", 5, "Rome")], [city("k", 4, "Bern")]]),
            "city",
            json!([["Rome"]]),
        ),
        case(
            "a_delete_blocks_older_rows_only",
            full(),
            json!([
                [city("j", 1, "Rome"), city("k", 1, "Rome")],
                [delete("j", 9), delete("k", 9)],
                [city("j", 4, "Bern"), city("k", 9, "Oslo")]
            ]),
            "id, city",
            json!([["k", "Oslo"]]),
        ),
        case(
            "a_delete_is_forgotten_after_its_time_limit",
            json!({"comparisonColumns": ["version"], "deleteRecordColumn": "deleted", "deletedKeysTTL": 10}),
            json!([
                [city("i", 1, "Rome"), city("j", 1, "Rome")],
                [delete("i", 2), delete("j", 2), delete("k", 95), city("z", 100, "Oslo")],
                [city("j", 1, "Bern"), city("k", 1, "Bern")]
            ]),
            "id, city",
            json!([["j", "Bern"], ["z", "Oslo"]]),
        ),
        case(
            "a_time_limit_on_keys_makes_no_duplicates",
            json!({"comparisonColumns": ["version"], "metadataTTL": 10}),
            json!([[city("k", 1, "Rome")], [city("z", 100, "Oslo")], [city("k", 101, "Bern")]]),
            "id, city",
            json!([["k", "Bern"], ["z", "Oslo"]]),
        ),
        case(
            "keys_that_recur_across_files_stay_single",
            partial(false),
            json!([[add("a", 1), add("b", 2)], [add("a", 10)], [add("b", 20)]]),
            "id, qty",
            json!([["a", 11], ["b", 22]]),
        ),
        case(
            "a_list_grows_across_seals",
            partial(false),
            json!([[stop("a"), stop("b")], [stop("c")]]),
            "stops",
            json!([[["a", "b", "c"]]]),
        ),
        case(
            "a_late_partial_update_is_merged",
            partial(false),
            late_colour(),
            "version, qty, city",
            json!([[20, 9, "Bern"]]),
        ),
        case("or_dropped_on_request", partial(true), late_colour(), "version, qty, city", json!([[20, 9, null]])),
        case(
            "absent_keeps_and_null_clears_only_when_forced",
            partial(false),
            json!([
                [
                    row("j", 1, json!({"note": "hi", "city": "Rome"})),
                    row("k", 1, json!({"note": "hi", "city": "Rome"}))
                ],
                [row("j", 2, json!({"note": null, "city": null})), row("k", 2, json!({"qty": 3}))]
            ]),
            "note, city",
            json!([[null, "Rome"], ["hi", "Rome"]]),
        ),
        case(
            "a_key_starts_afresh_after_its_delete",
            partial(false),
            json!([[city("k", 1, "Rome")], [delete("k", 5)], [row("k", 6, json!({"qty": 2})), add("k", 40)]]),
            "city, qty",
            json!([[null, 2]]),
        ),
    ]
}

#[test]
fn each_case_holds_before_and_after_seals_and_restarts() {
    let (mut server, cases) = (Server::start(), cases());
    for Case { name, upsert, commits, .. } in &cases {
        Table::new(name, COLUMNS).upsert(upsert.clone()).create(&server);
        for rows in commits.as_array().unwrap() {
            server.commit(name);
            server.push(name, rows);
        }
    }
    let check = |server: &Server| {
        for Case { name, select, expected, .. } in &cases {
            server.await_rows(&format!("SELECT {select} FROM {name} ORDER BY id"), expected.clone());
        }
    };
    check(&server);
    server.restart();
    check(&server);
    cases.iter().for_each(|case| server.commit(case.name));
    check(&server);
    server.restart();
    check(&server);
}

fn versioned_table(topic: &Topic) -> Table {
    Table::new("t", COLUMNS).upsert(json!({"comparisonColumns": ["version"]})).reading(topic)
}

#[test]
fn a_key_sent_to_two_partitions_is_one_row() {
    let (server, topic) = (Server::start(), Topic::new(2));
    topic.send(0, [json!({"id": "j", "version": 1}), json!({"id": "k", "version": 2})]);
    topic.send(1, [json!({"id": "j", "version": 2}), json!({"id": "k", "version": 1})]);
    versioned_table(&topic).create(&server);
    server.await_records("t", 4);
    assert_eq!(server.rows("SELECT id, version FROM t ORDER BY id"), json!([["j", 2], ["k", 2]]));
    assert_eq!(server.status("t")["keys"], 2);
}

#[test]
fn a_new_partition_is_read_from_its_start_and_shares_the_keys() {
    let (server, mut topic) = (Server::start(), Topic::new(2));
    topic.send(0, [json!({"id": "before the table", "version": 1})]);
    versioned_table(&topic).stream_setting("stream.kafka.consumer.prop.auto.offset.reset", "largest").create(&server);
    topic.send(0, [json!({"id": "k0", "version": 1})]);
    server.await_rows("SELECT id FROM t", json!([["k0"]]));
    topic.grow_to(3);
    topic.send(2, (0..5).map(|key| json!({"id": format!("k{key}"), "version": 2})));
    server.await_rows("SELECT COUNT(*), MIN(version) FROM t", json!([[5, 2]]));
}

#[test]
fn a_tombstone_deletes_its_key_at_the_version_of_its_row() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    versioned_table(&topic).create(&server);
    topic.send(0, ["a", "b", "c", "d"].map(|id| json!({"id": id, "version": 5})));
    server.await_records("t", 4);
    server.commit("t");
    let keys = [Some("a"), Some(r#"{"id": "b"}"#), Some("c"), Some("never seen"), None];
    topic.produce(keys.map(|key| Record { partition: 0, key: key.map(str::to_owned), value: None }));
    server.await_records("t", 9);
    assert_eq!(server.rows("SELECT id FROM t"), json!([["d"]]));
    assert_eq!(server.status("t")["skippedRecords"], 1);

    server.commit("t");
    server.restart();
    topic.send(0, [json!({"id": "a", "version": 4}), json!({"id": "c", "version": 5})]);
    server.await_records("t", 11);
    assert_eq!(server.rows("SELECT id FROM t ORDER BY id"), json!([["c"], ["d"]]));
}

#[test]
fn transforms_filter_custom_merge_and_post_merge_transforms_run_in_that_order() {
    let (server, topic) = (Server::start(), Topic::new(1));
    let transform = |column: &str, function: &str| json!({"columnName": column, "transformFunction": function});
    Table::new("t", "id STRING, city STRING, cents LONG, best LONG, label STRING")
        .upsert(json!({
            "mode": "PARTIAL",
            "partialUpsertStrategies": {"cents": "INCREMENT", "best": "SQL(greatest(old.best, new.cents))"},
            "postPartialUpsertTransformConfigs": [transform("label", "concat(city, CAST(cents AS STRING), ':')")],
        }))
        .with(
            "ingestionConfig",
            json!({
                "transformConfigs": [
                    transform("city", "upper(jsonPathString(address, '$.town'))"),
                    transform("cents", "euros * 100"),
                ],
                "filterConfig": {"filterFunction": "city = 'NOWHERE'"},
            }),
        )
        .reading(&topic)
        .create(&server);
    let sale =
        |id: &str, town: &str, euros: i64| json!({"id": id, "address": {"town": town}, "euros": euros, "best": 0});
    topic.send(0, [sale("k", "Rome", 1), sale("k", "Bern", 7), sale("k", "nowhere", 50), sale("j", "nowhere", 1)]);
    topic.send(0, [json!({"id": "k", "euros": 2})]);
    server.await_records("t", 5);
    assert_eq!(
        server.rows("SELECT id, city, cents, best, label FROM t"),
        json!([["k", "BERN", 1000, 700, "BERN:1000"]])
    );
}

#[test]
fn an_added_column_takes_values_at_once() {
    let (mut server, topic) = (Server::start(), Topic::new(1));
    Table::new("t", "id STRING").upsert(json!({})).reading(&topic).create(&server);
    topic.send(0, [json!({"id": "k1"}), json!({"id": "k2"})]);
    server.await_records("t", 2);
    server
        .request(
            "PUT",
            "/schemas/t",
            &[],
            Table::new("t", "id STRING, tier STRING").upsert(json!({})).schema.to_string(),
        )
        .ok();
    let sql = "SELECT tier FROM t ORDER BY id";
    assert_eq!(server.rows(sql), json!([[null], [null]]));
    topic.send(0, [json!({"id": "k3", "tier": "gold"})]);
    server.await_rows(sql, json!([[null], [null], ["gold"]]));
    server.restart();
    server.await_rows(sql, json!([[null], [null], ["gold"]]));
}
