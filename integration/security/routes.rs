//! Every HTTP route under every kind of credentials.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ROOT_PASSWORD, ask, basic, bearer, guarded, guarded_tables, table, wrong_credentials};
use crate::support::Server;

const USERS: [&str; 8] = ["nobody", "neighbour", "reader", "writer", "all-reader", "all-writer", "keeper", "root"];

/// Method, path and description.
fn operations(server: &Server) -> Vec<(String, String, Value)> {
    let document = server.get("/openapi.json").ok();
    let of_path = |(path, methods): (&String, &Value)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(|(method, operation)| (method.to_uppercase(), path.clone(), operation.clone())).collect::<Vec<_>>()
    };
    document["paths"].as_object().unwrap().iter().flat_map(of_path).collect()
}

/// Every name and required parameter is `shop`.
fn url_for(path: &str, operation: &Value) -> String {
    let mut url = format!("{path}?");
    for parameter in operation["parameters"].as_array().unwrap().iter().filter(|it| it["required"] == true) {
        match (parameter["in"].as_str().unwrap(), parameter["name"].as_str().unwrap()) {
            ("path", name) => url = url.replace(&format!("{{{name}}}"), "shop"),
            (_, name) => url += &format!("{name}=shop&"),
        }
    }
    assert!(!url.contains('{'), "{path} has a parameter that is not described");
    url
}

fn allowed(needs: &Value) -> &'static [&'static str] {
    match (needs["scope"].as_str().unwrap(), needs["right"].as_str()) {
        ("user", None) => &USERS,
        ("table", Some("read")) => &["reader", "all-reader", "keeper", "root"],
        ("table", Some("write")) => &["writer", "all-writer", "keeper", "root"],
        ("table", Some("admin")) => &["keeper", "root"],
        ("node", Some("read")) => &["all-reader", "root"],
        ("node", Some("write")) => &["all-writer", "root"],
        ("node", Some("admin")) => &["root"],
        other => panic!("an unknown need: {other:?}"),
    }
}

#[test]
fn every_route_refuses_missing_wrong_and_weak_credentials() {
    let mut server = guarded_tables();
    server.authorization = None;
    let operations = operations(&server);
    assert!(operations.len() > 50, "{operations:?}");
    for (method, path, operation) in operations {
        let (url, needs) = (url_for(&path, &operation), &operation["x-gamay-needs"]);
        let status = |authorization: Option<&str>| {
            let headers = Vec::from_iter(authorization.map(|value| ("Authorization", value)));
            server.request(&method, &url, &headers, "").status
        };
        if needs.is_null() {
            assert!(matches!(status(None), 200 | 404), "{method} {path}");
            continue;
        }
        assert_eq!(status(None), 401, "{method} {path}");
        for wrong in wrong_credentials() {
            assert_eq!(status(Some(&wrong)), 401, "{method} {path} with {wrong}");
        }
        for user in USERS {
            let (status, is_allowed) = (status(Some(&bearer(user))), allowed(needs).contains(&user));
            let expected: &[u16] = if is_allowed { &[200, 400, 404, 409] } else { &[403] };
            assert!(expected.contains(&status), "{method} {path} gave {user} {status}");
            if ask(&server, "root", "GET /tables/shop", "").status == 404 {
                assert!(is_allowed, "{user} dropped the table by {method} {path}");
                ask(&server, "root", "POST /tables", table("shop").config.to_string()).ok();
            }
        }
    }
    let log = server.log();
    assert!(!log.contains("-token") && !log.contains(ROOT_PASSWORD), "{log}");
}

/// The walk shows that declarations are obeyed, and this that they are not too weak.
#[test]
fn routes_need_what_their_effects_call_for() {
    let only_read = ["/query/sql", "/query", "/sql", "/query/arrow", "/schemas/validate"];
    let configure = ["/tables", "/tables/validate", "/tables/{table}", "/schemas", "/schemas/{schema}"];
    let mut ids = BTreeSet::new();
    for (method, path, operation) in operations(&Server::start()) {
        let (right, scope) = (&operation["x-gamay-needs"]["right"], &operation["x-gamay-needs"]["scope"]);
        assert!(ids.insert(operation["operationId"].to_string()), "{method} {path} shares its id");
        assert_eq!(operation["security"] == json!([]), scope.is_null(), "{method} {path}");
        if path.contains("{table}") || path.contains("{schema}") {
            assert!(!right.is_null(), "{method} {path} needs no right on its table");
        }
        if !matches!(&*method, "GET" | "HEAD") && !only_read.contains(&&*path) {
            assert!(right == "write" || right == "admin", "{method} {path} changes something");
        }
        if matches!(&*method, "POST" | "PUT") && configure.contains(&&*path) {
            assert!(right == "admin" && scope == "node", "{method} {path} takes a config");
        }
    }
}

#[test]
fn a_right_follows_its_table_under_every_spelling() {
    let server = guarded_tables();
    server.post("/schemas", table("shop_realtime").schema).ok();
    let cases = [
        ("GET /tables/SHOP_REALTIME/status", 200),
        ("GET /tables/%73hop/status", 200),
        ("GET /schemas/Shop", 200),
        ("GET /tables/vault/status", 403),
        ("GET /tables/%76ault_REALTIME/status", 403),
        ("GET /tables/absent/status", 403),
        ("GET /tables/*/status", 403),
        ("GET /tables/shop%2F..%2Fvault/status", 403),
        ("GET /schemas/shop_REALTIME", 403),
        ("POST /ingestFromFile?tableNameWithType=vault", 403),
        ("POST /ingestFromFile?tableNameWithType=vault&tableNameWithType=shop", 400),
        ("POST /ingestFromFile", 403),
    ];
    for (route, status) in cases {
        assert_eq!(ask(&server, "keeper", route, "").status, status, "{route}");
    }
}

#[test]
fn lists_and_jobs_show_only_readable_tables() {
    let server = guarded_tables();
    for route in ["GET /tables", "GET /tables?type=realtime", "GET /schemas", "GET /v2/brokers/tables"] {
        for (user, expected) in [("reader", [true, false]), ("writer", [false, false]), ("all-reader", [true, true])] {
            let listed = ask(&server, user, route, "").ok().to_string();
            assert_eq!(["shop", "vault"].map(|name| listed.contains(name)), expected, "{user}: {listed}");
        }
    }
    let job = server.post("/tables/vault/forceCommit", "").ok()["forceCommitJobId"].take();
    for path in ["/tables/forceCommitStatus", "/segments/segmentReloadStatus"] {
        let status = |user| ask(&server, user, &format!("GET {path}/{}", job.as_str().unwrap()), "").status;
        assert_eq!([status("neighbour"), status("keeper")], [200, 404], "{path}");
    }
}

#[test]
fn whoami_says_what_a_caller_has_and_a_page_gets_no_dialog() {
    let open = Server::start().request("GET", "/whoami", &[("Authorization", "Bearer ignored")], "").ok();
    let rights = |read: &[&str], admin: &[&str]| json!({"read": read, "write": [], "admin": admin});
    assert_eq!(open, json!({"credentialsNeeded": false, "name": null, "rights": rights(&[], &["*"])}));

    let mut server = guarded(&[]);
    server.authorization = None;
    let whoami = |authorization: &str| server.request("GET", "/whoami", &[("Authorization", authorization)], "");
    let reply = |name: Value, rights| json!({"credentialsNeeded": true, "name": name, "rights": rights});
    assert_eq!(server.get("/whoami").ok(), reply(Value::Null, rights(&[], &[])));
    assert_eq!(whoami(&basic("reader", "pass:wörd")).ok(), reply(json!("reader"), rights(&["shop"], &[])));
    assert_eq!(whoami(&basic("root", ROOT_PASSWORD)).ok(), reply(json!("root"), rights(&[], &["*"])));
    assert_eq!(whoami("bearer nobody-token").ok()["name"], "nobody");
    assert_eq!(whoami("Bearer unknown").status, 401);

    let schemes = |headers| {
        let reply = server.request("GET", "/tables", headers, "");
        let challenges = reply.headers.get_all("www-authenticate").iter();
        BTreeSet::from_iter(challenges.map(|it| it.to_str().unwrap().split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(schemes(&[]), ["Basic", "Bearer"].map(str::to_owned).into());
    assert_eq!(schemes(&[("X-Requested-With", "fetch")]), ["Bearer".to_owned()].into());
}
