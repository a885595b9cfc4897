//! SQL and names stay away from the server's files, and web pages from its ports.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::{guarded, table};
use crate::support::Server;

#[test]
fn sql_neither_reads_nor_writes_files() {
    let (server, folder) = (Server::start(), TempDir::new().unwrap());
    table("shop").create(&server);
    server.push("shop", json!({"id": 1}));
    let [existing, new] = ["private.csv", "new.csv"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&existing, "word\nconfidential\n").unwrap();
    let statements = [
        format!("SELECT * FROM '{existing}'"),
        format!("SELECT * FROM \"{existing}\""),
        format!("SELECT * FROM \"file://{existing}\""),
        format!("SELECT * FROM read_csv('{existing}')"),
        format!("SELECT read_text('{existing}')"),
        format!("SELECT lookUp('{existing}', 'word', 'word', item) FROM shop"),
        format!("CREATE EXTERNAL TABLE words STORED AS CSV LOCATION '{existing}'"),
        format!("INSERT INTO shop FROM FILE '{existing}'"),
        format!("COPY shop FROM '{existing}'"),
        format!("COPY shop TO '{new}'"),
        format!("COPY (SELECT 1) TO '{new}' STORED AS CSV"),
        format!("EXPLAIN ANALYZE COPY shop TO '{new}'"),
        format!("SELECT * INTO \"{new}\" FROM shop"),
        format!("INSERT OVERWRITE DIRECTORY '{new}' SELECT * FROM shop"),
        format!("CREATE TABLE \"{new}\" AS SELECT * FROM shop"),
        "WITH added AS (INSERT INTO shop VALUES (2, 'x')) SELECT 1".to_owned(),
    ];
    for sql in statements {
        let reply = server.query(&sql);
        let code = reply["exceptions"][0]["errorCode"].as_u64();
        assert!(code.is_some_and(|code| code != 450) && !reply.to_string().contains("confidential"), "{sql}: {reply}");
    }
    // DataFusion's settings are not options, so this one is ignored.
    server.rows(&format!("SET \"datafusion.runtime.temp_directory\" = '{new}'; SELECT * FROM shop ORDER BY id"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(server.rows("SELECT COUNT(*) FROM shop"), json!([[1]]));
}

#[test]
fn no_name_leaves_the_data_directory() {
    let server = Server::start();
    table("shop").create(&server);
    let home = server.data_dir().parent().unwrap().to_owned();
    let outside = home.join("outside.json");
    fs::write(&outside, table("outside").schema.to_string()).unwrap();
    let listing = || fs::read_dir(&home).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let before = listing();

    let absolute = home.join("outside").display().to_string();
    for name in ["../../../outside", "../../../new", "a/../../../../new", &absolute, r"..\..\new", "..", "a\0b"] {
        assert_eq!(server.post("/schemas", table(name).schema).status, 400, "{name}");
        let with_shops_schema = table(name).with("segmentsConfig", json!({"schemaName": "shop"}));
        assert_eq!(server.post("/tables", with_shops_schema.config).status, 400, "{name}");
        let with_that_schema = table("other").with("segmentsConfig", json!({"schemaName": name}));
        assert_eq!(server.post("/tables", with_that_schema.config).status, 400, "{name}");

        let name: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        for prefix in ["/schemas", "/tables", "/segments/shop"] {
            let status = |method| server.request(method, &format!("{prefix}/{name}"), &[], "").status;
            assert!(matches!([status("GET"), status("DELETE")], [404 | 405, 404]), "{prefix}/{name}");
        }
        assert_eq!(server.post(&format!("/segments/shop/{name}/reload"), "").status, 404, "{name}");
    }

    // The name of an uploaded file only labels it.
    let form = "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"../../new.csv\"\r\n\r\n\
                id\n1\n\r\n--cut--\r\n";
    let multipart = [("Content-Type", "multipart/form-data; boundary=cut")];
    assert_eq!(server.request("POST", "/ingestFromFile?tableNameWithType=shop", &multipart, form).ok()["rows"], 1);
    assert_eq!(listing(), before);
    assert_eq!(fs::read_to_string(outside).unwrap(), table("outside").schema.to_string());
}

#[test]
fn a_page_cannot_point_its_own_name_at_a_server_without_credentials() {
    let allow = ["--allow-host", "gamay.example.com"];
    let servers =
        [Server::start_with(&allow, &[]), Server::start_with(&allow, &[("GAMAY_OPEN", "true")]), guarded(&[])];
    let cases = [
        ("localhost:9000", [200, 200, 200]),
        ("Gamay.example.com:443", [200, 200, 200]),
        ("gamay:9000", [403, 200, 200]),
        ("192.0.2.1:9000", [403, 200, 200]),
        ("gamay.default.svc.cluster.local", [403, 200, 200]),
        ("rebound.example.com:9000", [403, 403, 200]),
        ("local.example.com", [403, 403, 200]),
    ];
    for (host, expected) in cases {
        let status = |server: &Server| server.request("GET", "/tables", &[("Host", host)], "").status;
        assert_eq!(servers.each_ref().map(status), expected, "{host}");
    }

    // A browser adds a password that it remembers to any page's requests.
    for server in &servers {
        let navigation =
            |to| [("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Mode", "navigate"), ("Sec-Fetch-Dest", to)];
        let status = |headers: &[_]| server.request("GET", "/sql?sql=SELECT+1", headers, "").status;
        assert_eq!(status(&[("Origin", "https://example.com")]), 403);
        assert_eq!([status(&navigation("iframe")), status(&navigation("document"))], [403, 200]);
    }
}
