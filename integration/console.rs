//! The web console in headless Chromium. The steps are in `server/console/tests`, and their servers start here.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{BROKERS, Cluster, Server, Table, Topic, project_path};

const USERS: &str = r#"users:
  - {name: owner, password: "sésame:42", admin: ["*"]}
  - {name: dashboard, token: a-token-that-reads-trips, read: [trips]}
"#;

fn browse(server: &Server, steps: &str, env: &[(&str, &str)]) {
    let mut node = Command::new("node");
    node.arg("--test-reporter=spec").arg(project_path("server/console/tests").join(steps));
    let output = node.env("GAMAY_URL", server.url()).envs(env.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn queries_are_written_run_drawn_and_downloaded() {
    browse(&Server::start(), "query.test.js", &[]);
}

#[test]
fn tables_are_created_watched_repaired_and_dropped() {
    let (server, topic) = (Server::start(), Topic::new(2));
    topic.send(0, [r#"{"id": 9007199254740993, "city": "Oslo", "seats": "<b>two</b>"}"#]);
    let trip = |id| json!({"id": id, "city": "Bern", "seats": 1, "driver": "d1"});
    topic.send(1, (0..10).map(trip));
    thread::scope(|scope| {
        let env = [("BROKERS", BROKERS), ("TOPIC", &topic.name)];
        let browser = scope.spawn(move || browse(&server, "tables.test.js", &env));
        for id in (10..).take_while(|_| !browser.is_finished()) {
            topic.send(id % 2, [trip(id)]);
            thread::sleep(Duration::from_millis(50));
        }
    });
}

#[test]
fn users_sign_in_and_see_what_they_may() {
    let users = NamedTempFile::new().unwrap();
    fs::write(&users, USERS).unwrap();
    let server = Server::start_with(&["--credentials", users.path().to_str().unwrap()], &[]);
    browse(&server, "sign-in.test.js", &[]);
}

#[test]
fn a_cluster_is_shown() {
    let cluster = Cluster::start(2);
    Table::new("trips", "id LONG")
        .upsert(json!({"mode": "FULL"}))
        .with("segmentsConfig", json!({"keyGroups": 2, "replication": "2"}))
        .create(&cluster[0]);
    cluster.await_settled(0, 2, 4);
    cluster[0].push("trips", json!((0..100).map(|id| json!({"id": id})).collect::<Vec<_>>()));
    browse(&cluster[0], "cluster.test.js", &[]);
}

#[test]
fn only_embedded_files_are_served_and_each_with_the_policy() {
    let server = Server::start();
    for path in ["/", "/console/main.js", "/console/icon.svg"] {
        let reply = server.get(path);
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{path}: {policy}");
    }
    for path in ["/console/", "/console/..%2Fpackage.json"] {
        assert_eq!(server.get(path).status, 404, "{path}");
    }
}
