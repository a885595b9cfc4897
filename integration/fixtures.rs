//! Deep stores that releases wrote, from `fixtures/make.py`. Every later version must open them whole.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::support::{Server, eventually_eq, gamay, project_path, run};

/// What the release answered, before and after the later writes.
#[derive(Deserialize)]
struct Answer {
    sql: String,
    before: Value,
    after: Value,
}

#[derive(Deserialize)]
struct Write {
    table: String,
    key: Option<String>,
    rows: String,
}

fn lines<T: DeserializeOwned>(file: &Path) -> Vec<T> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Stands for the streams that the paused tables have read, and hangs up on everyone.
fn stream_that_is_down() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    address
}

fn check_release(version: &str) {
    let (fixture, copy) = (project_path("integration/fixtures").join(version), tempfile::tempdir().unwrap());
    run(Command::new("tar").arg("-xzf").arg(fixture.join("deep-store.tar.gz")).arg("-C").arg(copy.path()));
    let (store, kafka) = (copy.path().join("deep-store"), stream_that_is_down());
    let (kinesis, pulsar) = (format!("http://{kafka}"), format!("pulsar://{kafka}"));
    let environment = [
        ("FIXTURE_KAFKA", &*kafka),
        ("FIXTURE_KINESIS", &kinesis),
        ("FIXTURE_PULSAR", &pulsar),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let start = || Server::start_with(&["--deep-store", store.to_str().unwrap()], &environment);
    let answers: Vec<Answer> = lines(&fixture.join("answers.jsonl"));
    let check = |server: &Server, expected: fn(&Answer) -> &Value| {
        answers.iter().for_each(|answer| server.await_rows(&answer.sql, expected(answer).clone()));
    };
    run(gamay().arg("verify").arg(&store));

    let server = start();
    check(&server, |answer| &answer.before);
    // The crash had cut a drop short.
    assert_eq!(server.get("/tables/dropped").status, 404);
    eventually_eq(|| fs::read_dir(store.join("dropped")).map_or(0, Iterator::count), 0);
    for Write { table, key, rows } in lines(&fixture.join("keyed-writes.jsonl")) {
        let headers = [("Idempotency-Key", &*key.unwrap())];
        assert_eq!(server.request("POST", &format!("/tables/{table}/rows"), &headers, rows).ok()["duplicate"], true);
    }

    let writes: Vec<Write> = lines(&fixture.join("later-writes.jsonl"));
    writes.iter().for_each(|write| server.push(&write.table, &write.rows));
    check(&server, |answer| &answer.after);
    writes.iter().for_each(|write| server.commit(&write.table));
    drop(server);

    // Old and new files side by side, and then the old ones rewritten with today's indexes.
    let server = start();
    check(&server, |answer| &answer.after);
    for Write { table, .. } in &writes {
        run(gamay().args(["table", "reload", table, "--server", &server.url()]));
    }
    check(&server, |answer| &answer.after);
    run(gamay().arg("verify").arg(&store));
}

#[test]
fn what_0_1_0_stored_opens_whole_and_takes_more() {
    check_release("0.1.0");
}
