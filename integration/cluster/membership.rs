//! Who may join, who holds what, and who may call a node's own services.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::counters;
use crate::support::{Cluster, ETCD_PORT, Server, gamay, project_path, run, service};

const HOLDERS: &str = "SELECT DISTINCT table_name, node FROM system.placement ORDER BY 1, 2";

fn service_file(path: &str) -> String {
    format!("{}/{path}", run(Command::new(project_path("scripts/service")).arg("home")).trim())
}

#[test]
fn tenants_drains_and_holds_decide_where_groups_go() {
    let mut cluster = Cluster::start(1);
    cluster.add(ETCD_PORT, &["--tag", "gold"]);
    let of_tenant = |name, tenant: &str| counters(name, 2, 1).with("tenants", json!({"server": tenant}));
    of_tenant("g", "gold").create(&cluster[0]);
    counters("t", 2, 1).create(&cluster[1]);
    cluster[1].push("t", Value::from_iter((0..20).map(|id| json!({"id": id, "n": 1}))));
    assert_eq!(cluster[0].rows(HOLDERS), json!([["g", "n1"], ["t", "n0"]]));
    let homeless = of_tenant("h", "silver");
    cluster[0].post("/schemas", &homeless.schema).ok();
    assert!(cluster[0].post("/tables", &homeless.config).text.contains("--tag silver"));

    let url = cluster[0].url();
    let command = |arguments: &[&str]| run(gamay().arg("cluster").args(arguments).args(["--server", &url]));
    command(&["hold"]);
    cluster.add(ETCD_PORT, &[]);
    cluster.await_settled(2, 3, 4);
    assert_eq!(cluster[2].rows(HOLDERS), json!([["g", "n1"], ["t", "n0"]]));
    assert!(command(&["status"]).contains("held off"));
    command(&["release"]);
    cluster[2].await_rows(HOLDERS, json!([["g", "n1"], ["t", "n0"], ["t", "n2"]]));

    command(&["drain", "n0"]);
    cluster[1].await_rows("SELECT state FROM system.nodes WHERE node = 'n0'", json!([["drained"]]));
    cluster[0].await_rows(HOLDERS, json!([["g", "n1"], ["t", "n2"]]));
    assert_eq!(cluster[0].rows("SELECT SUM(n) FROM t"), json!([[20]]));
    command(&["undrain", "n0"]);
    cluster[0].await_rows(HOLDERS, json!([["g", "n1"], ["t", "n0"], ["t", "n2"]]));
}

#[test]
fn a_node_that_cannot_work_with_the_others_does_not_start() {
    service("etcd");
    let (store, etcd) = (TempDir::new().unwrap(), format!("http://127.0.0.1:{ETCD_PORT}"));
    let flags = ["--deep-store", store.path().to_str().unwrap(), "--etcd", &etcd, "--node"];
    let first = Server::start_with(&[&flags[..], &["first"]].concat(), &[]);
    let refusal = |name: &str| {
        let data = TempDir::new().unwrap();
        let mut serve = gamay();
        serve.args(["serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]).args(flags).arg(name);
        let output = serve.arg("--data-dir").arg(data.path()).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(refusal("first").contains("give each its own --node"));

    let identity: Value = serde_json::from_slice(&std::fs::read(store.path().join("cluster.json")).unwrap()).unwrap();
    let key = format!("/gamay/{}/members/later", identity["content"]["id"].as_str().unwrap());
    let etcdctl = |arguments: &[&str]| {
        run(Command::new(service_file("etcd/bin/etcdctl")).args(["--endpoints", &etcd]).args(arguments))
    };
    etcdctl(&["put", &key, r#"{"version": "9.0.0", "protocol": 9, "oldest_protocol": 8, "more": 1}"#]);
    let refused = refusal("second");
    etcdctl(&["del", &key]);
    assert!(refused.contains("node `later` runs Gamay 9.0.0, with protocols 8..=9"), "{refused}");

    let token = format!("gamay-cluster-token: {}", identity["content"]["token"].as_str().unwrap());
    let ask = |headers: &[&str]| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-plaintext", "-proto", "peer.proto", "-import-path"]).arg(project_path("actors/proto"));
        grpcurl
            .args(headers.iter().flat_map(|header| ["-H", header]))
            .args(["-d", r#"{"json": "\"ReadDefinitions\""}"#]);
        let output = grpcurl.args([first.grpc_address(), "gamay.peer.Peer/Ask"]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let cases: [(&[&str], _); 4] = [
        (&["gamay-protocol: 1"], "Unauthenticated"),
        (&["gamay-protocol: 1", "gamay-cluster-token: guess"], "Unauthenticated"),
        (&["gamay-protocol: 9", &token], "speaks protocols 1 to 1, not `9`"),
        (&["gamay-protocol: 1", &token], "Ok"),
    ];
    for (headers, expected) in cases {
        assert!(ask(headers).contains(expected), "{}", ask(headers));
    }
}

#[test]
fn nodes_talk_over_tls_beside_credentials() {
    // Kafka's start makes the certificates.
    service("kafka");
    let [certificate, key, authority] =
        ["server.pem", "server.key", "ca.pem"].map(|it| service_file(&format!("tls/{it}")));
    let (mut cluster, folder) = (Cluster::start(0), TempDir::new().unwrap());
    let table = counters("t", 2, 2);
    let files = [
        ("users.yaml", "users: [{name: root, token: a-token-of-root, admin: ['*']}]".to_owned()),
        ("schema.json", table.schema.to_string()),
        ("table.json", table.config.to_string()),
        ("rows.csv", (0..20).fold("id,n\n".to_owned(), |text, id| text + &format!("{id},2\n"))),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let users = folder.path().join("users.yaml");
    let secure = ["--tls-cert", &certificate, "--tls-key", &key, "--cluster-ca", &authority];
    (0..2).for_each(|_| cluster.add(ETCD_PORT, &[&secure[..], &["--credentials", users.to_str().unwrap()]].concat()));
    let command = |node: usize, arguments: &[&str]| {
        let server = cluster[node].url().replace("http://", "https://");
        let mut command = gamay();
        command.args(arguments).args(["--server", &server, "--ca-cert", &authority, "--token", "a-token-of-root"]);
        run(command.current_dir(&folder))
    };
    command(0, &["table", "add", "schema.json", "table.json"]);
    command(1, &["import", "t", "rows.csv"]);
    assert!(command(0, &["sql", "--format", "csv", "SELECT SUM(n) + 2 AS total FROM t"]).contains("42"));
    let nodes = command(1, &["sql", "--format", "csv", "SELECT grpc FROM system.nodes"]);
    assert_eq!(nodes.matches("https://127.0.0.1:").count(), 2, "{nodes}");
}
