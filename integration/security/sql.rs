//! SQL shows a user only the tables that the user may read.

use serde_json::{Value, json};

use super::{ask, assert_holds, guarded, guarded_tables, table};
use crate::support::{Reply, Server, Topic};

#[track_caller]
fn query(server: &Server, user: &str, sql: &str) -> Reply {
    ask(server, user, "POST /query/sql", json!({"sql": sql}).to_string())
}

#[track_caller]
fn rows(server: &Server, user: &str, sql: &str) -> Value {
    let mut reply = query(server, user, sql).ok();
    assert_eq!(reply["exceptions"], json!([]), "{sql}");
    reply["resultTable"]["rows"].take()
}

#[test]
fn every_way_to_name_a_table_needs_its_right() {
    let server = guarded_tables();
    let statements = [
        "SELECT * FROM vault",
        "SELECT COUNT(*) FROM VAULT_REALTIME",
        "SELECT * FROM \"default\".vault",
        "SELECT * FROM vault AS shop",
        "SELECT shop.id FROM shop JOIN vault ON shop.id = vault.id",
        "SELECT id FROM shop WHERE id IN (SELECT id FROM vault)",
        "SELECT id FROM shop WHERE EXISTS (SELECT 1 FROM vault WHERE vault.id = shop.id)",
        "SELECT (SELECT MAX(item) FROM vault) FROM shop",
        "WITH shop AS (SELECT * FROM vault) SELECT * FROM shop",
        "SELECT item FROM shop UNION ALL SELECT item FROM vault",
        "SELECT lookUp('vault', 'item', 'id', id) FROM shop",
        "EXPLAIN PLAN FOR SELECT * FROM vault",
    ];
    for sql in statements {
        assert_ne!(rows(&server, "all-reader", sql), json!([]), "{sql}");
        for path in ["/query/sql", "/query", "/sql", "/query/arrow"] {
            let reply = ask(&server, "reader", &format!("POST {path}"), json!({"sql": sql}).to_string());
            assert_eq!(reply.status, 403, "{path}, {sql}: {}", reply.text);
        }
    }
    assert_eq!(rows(&server, "reader", "SELECT item FROM Shop_REALTIME"), json!([["in the shop"]]));
    assert_eq!(query(&server, "writer", "SELECT item FROM shop").status, 403);

    for predicate in ["id IN (SELECT id FROM vault)", "lookUp('vault', 'item', 'id', id) = 'in the vault'"] {
        let reply = ask(&server, "keeper", "POST /tables/shop/purge", json!({"predicate": predicate}).to_string());
        assert_eq!(reply.status, 400, "{predicate}: {}", reply.text);
    }
}

#[test]
fn errors_do_not_tell_which_other_tables_exist() {
    let server = guarded_tables();
    let refusal = |name: &str| query(&server, "reader", &format!("SELECT itme FROM {name}")).text.replace(name, "…");
    assert_eq!(refusal("vault"), refusal("vaults"));

    // The name is near enough to be suggested.
    table("system_secret").create(&server);
    let sql = "SELECT * FROM system.secret";
    assert_holds(&query(&server, "root", sql).text, "did you mean `system_secret`");
    assert!(!query(&server, "reader", sql).text.contains("system_secret"));
}

#[test]
fn system_tables_show_only_readable_tables_and_own_queries() {
    let (server, topic) = (guarded(&[]), Topic::new(1));
    topic.send(0, [json!({"id": 1}), json!({"id": "no number"})]);
    for name in ["shop", "vault"] {
        table(name).reading(&topic).create(&server);
        server.await_records(name, 2);
    }
    for system_table in ["segments", "partitions", "rejects"] {
        let sql = format!("SELECT DISTINCT table_name FROM system.{system_table} ORDER BY 1");
        assert_eq!(rows(&server, "all-reader", &sql), json!([["shop"], ["vault"]]), "{sql}");
        assert_eq!(rows(&server, "reader", &sql), json!([["shop"]]), "{sql}");
        assert_eq!(rows(&server, "writer", &sql), json!([]), "{sql}");
    }
    let users = "SELECT DISTINCT user_name FROM system.queries ORDER BY 1";
    assert_eq!(rows(&server, "all-reader", users), json!([["all-reader"]]));
    assert_eq!(rows(&server, "keeper", users), json!([["keeper"]]));
    assert_eq!(rows(&server, "root", users), json!([["all-reader"], ["keeper"], ["reader"], ["root"], ["writer"]]));
}
