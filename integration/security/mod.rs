//! Credentials and rights, TLS, what a server refuses to expose, and its probes and logs.

mod confinement;
mod operation;
mod routes;
mod rpcs;
mod sql;
mod startup;
mod tls;

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Reply, Server, Table};

/// Each user's token is `NAME-token`.
const USERS: &str = r#"
users:
  - name: root
    password: ${ROOT_PASSWORD}
    token: root-token
    admin: ["*"]
  - {name: reader, token: reader-token, password: "pass:wörd", read: [Shop]}
  - {name: writer, token: writer-token, write: [shop]}
  - {name: keeper, token: keeper-token, admin: [shop]}
  - {name: neighbour, token: neighbour-token, admin: [vault]}
  - {name: all-reader, token: all-reader-token, read: ["*"]}
  - {name: all-writer, token: all-writer-token, write: ["*"]}
  - {name: nobody, token: nobody-token}
"#;
const ROOT_PASSWORD: &str = "from-the-environment";

/// A server that asks for [`USERS`]. Its requests are root's unless they say otherwise.
fn guarded(flags: &[&str]) -> Server {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, USERS).unwrap();
    let env = [("GAMAY_CREDENTIALS", file.path().to_str().unwrap()), ("ROOT_PASSWORD", ROOT_PASSWORD)];
    let mut server = Server::start_with(flags, &env);
    server.authorization = Some(bearer("root"));
    server
}

/// With the tables `shop` and `vault`, of one row each.
fn guarded_tables() -> Server {
    let server = guarded(&[]);
    for name in ["shop", "vault"] {
        table(name).create(&server);
        server.push(name, json!({"id": 1, "item": format!("in the {name}")}));
    }
    server
}

fn table(name: &str) -> Table {
    Table::new(name, "id INT, item STRING").upsert(json!({"mode": "FULL"}))
}

fn bearer(user: &str) -> String {
    format!("Bearer {user}-token")
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn wrong_credentials() -> Vec<String> {
    let malformed = ["Bearer", "Bearer root-toke", "Bearer root-token2", "Basic !", "Digest root-token", "root-token"];
    let logins = [("root", "${ROOT_PASSWORD}"), ("root", ""), ("reader", ROOT_PASSWORD), ("root", "root-token")];
    malformed.map(str::to_owned).into_iter().chain(logins.map(|(user, password)| basic(user, password))).collect()
}

#[track_caller]
fn ask(server: &Server, user: &str, route: &str, body: impl AsRef<[u8]>) -> Reply {
    let (method, path) = route.split_once(' ').unwrap();
    server.request(method, path, &[("Authorization", &bearer(user))], body)
}

/// What a command that must fail printed to standard error.
#[track_caller]
fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
