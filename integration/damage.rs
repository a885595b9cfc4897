//! Damaged, lost and newer files in a deep store: `gamay verify` names them, and no query gives a wrong answer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Server, Table, eventually_eq, gamay, run};

const ROWS: &str = "SELECT id, n, text FROM t ORDER BY id";

fn rows(ids: std::ops::Range<u32>, n: u32) -> Value {
    ids.map(|id| json!({"id": id, "n": n, "text": format!("{id:x>200}")})).collect()
}

/// A table whose rows need every kind of file.
fn fill() -> Server {
    let server = Server::start();
    Table::new("t", "id INT, n INT, text STRING").upsert(json!({"mode": "FULL"})).create(&server);
    for (ids, n) in [(0..20, 1), (15..25, 2)] {
        server.push("t", rows(ids, n));
        server.commit("t");
    }
    server.push("t", rows(0..1, 3));
    server.push("t", rows(1..2, 4));
    server
}

/// What `gamay verify` says, as an error if it fails.
fn verify(store: &Path) -> Result<String, String> {
    let output = gamay().arg("verify").arg(store).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(said) } else { Err(said) }
}

struct Sample {
    stopped: Server,
    expected: Value,
}

impl Sample {
    fn new() -> Self {
        let mut server = fill();
        let expected = server.rows(ROWS);
        // Trimming follows the commit.
        eventually_eq(|| server.stored_files("entry").len() + server.stored_files("checkpoint").len(), 4);
        server.kill();
        Self { stopped: server, expected }
    }

    fn store(&self) -> PathBuf {
        self.stopped.data_dir().join("deep-store")
    }

    /// The file that is `back` places from the last of those whose path has `folder` and that extension.
    fn file(&self, folder: &str, extension: &str, back: usize) -> String {
        let files = self.stopped.stored_files(extension).into_iter();
        let mut names: Vec<_> =
            files.map(|file| file.strip_prefix(self.store()).unwrap().display().to_string()).collect();
        names.retain(|name| name.contains(folder));
        names.sort();
        names.remove(names.len() - 1 - back)
    }

    /// Harms one file of a copy. Gives what `verify` says, and the server's error unless it gave the right answer.
    fn harm(&self, file: &str, harm: impl FnOnce(&Path)) -> (String, Option<String>) {
        let copy = tempfile::tempdir().unwrap();
        let store = copy.path().join("store");
        run(Command::new("cp").arg("-R").arg(self.store()).arg(&store));
        harm(&store.join(file));
        let verdict = verify(&store).expect_err(file);
        let answer = match Server::try_start_with(&["--deep-store", store.to_str().unwrap()], &[]) {
            Ok(server) => server.try_rows(ROWS),
            Err(log) => Err(log),
        };
        (verdict, answer.map(|rows| assert_eq!(rows, self.expected, "{file}")).err())
    }
}

fn edit(change: impl FnOnce(&mut Vec<u8>)) -> impl FnOnce(&Path) {
    |file| {
        let mut bytes = fs::read(file).unwrap();
        change(&mut bytes);
        fs::write(file, bytes).unwrap();
    }
}

#[test]
fn a_cut_or_flipped_file_is_named_and_gives_an_error() {
    let sample = Sample::new();
    let kinds = [
        ("schemas/", "json", "schemas/t.json"),
        ("tables/", "json", "tables/t.json"),
        ("manifests/", "json", "manifests/"),
        ("files/", "seg", "is damaged"),
        ("files/", "live", "live rows"),
        ("log/", "entry", ".entry"),
        ("log/", "checkpoint", ".checkpoint"),
    ];
    let changes: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        },
    ];
    for (folder, extension, expected) in kinds {
        let file = sample.file(folder, extension, 0);
        for change in changes {
            let (verdict, error) = sample.harm(&file, edit(change));
            assert!(verdict.starts_with(&format!("{file}: ")) && verdict.contains("1 of"), "{file}: {verdict}");
            assert!(error.as_ref().is_some_and(|error| error.contains(expected)), "{file}: {error:?}");
        }
    }
}

#[test]
fn a_lost_file_is_named_and_gives_an_error() {
    let sample = Sample::new();
    let cases = [
        (sample.file("schemas/", "json", 0), None),
        (sample.file("tables/", "json", 0), Some("defines this table is missing")),
        (sample.file("manifests/", "json", 0), Some(".entry: it is missing")),
        (sample.file("files/", "seg", 0), None),
        (sample.file("files/", "live", 0), None),
        (sample.file("log/", "entry", 1), None),
        (sample.file("log/", "checkpoint", 0), Some(".entry: it is missing")),
    ];
    for (file, expected) in cases {
        let (verdict, error) = sample.harm(&file, |file| fs::remove_file(file).unwrap());
        assert!(verdict.contains(expected.unwrap_or(&format!("{file}: it is missing"))), "{file}: {verdict}");
        assert!(error.is_some(), "{file}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let sample = Sample::new();
    let document: fn(&mut Vec<u8>) = |bytes| *bytes = br#"{"format": 99, "anything": []}"#.to_vec();
    let segment: fn(&mut Vec<u8>) = |bytes| bytes[8] = 99;
    let log: fn(&mut Vec<u8>) = |bytes| *bytes = b"GMPL\x63 anything".to_vec();
    let kinds = [
        ("schemas/", "json", document),
        ("tables/", "json", document),
        ("manifests/", "json", document),
        ("files/", "seg", segment),
        ("log/", "entry", log),
        ("log/", "checkpoint", log),
    ];
    for (folder, extension, change) in kinds {
        let file = sample.file(folder, extension, 0);
        let (verdict, error) = sample.harm(&file, edit(change));
        let name = Path::new(&file).file_stem().unwrap().to_str().unwrap();
        for said in [verdict, error.unwrap()] {
            assert!(said.contains(name) && said.contains("format version 99"), "{file}: {said}");
        }
    }
}

#[test]
fn verify_leaves_the_owner_alone_and_wants_a_deep_store() {
    let server = fill();
    let store = server.data_dir().join("deep-store");
    assert!(verify(&store).unwrap().contains("Tables: 1."));
    server.push("t", rows(30..31, 5));
    server.commit("t");
    assert_eq!(server.status("t")["state"], "HEALTHY");

    assert!(verify(&server.data_dir()).unwrap_err().contains("holds no schema or table"));
    assert!(verify(&store.join("typo")).unwrap_err().contains("typo"));
    assert!(!store.join("typo").exists());
}

#[test]
fn verify_reads_every_key_group() {
    let mut server = Server::start();
    let table = Table::new("t", "id INT, n INT, text STRING").upsert(json!({"mode": "FULL"}));
    table.with("segmentsConfig", json!({"keyGroups": 3})).create(&server);
    server.push("t", rows(0..50, 1));
    server.commit("t");
    server.push("t", rows(0..50, 2));
    server.kill();
    let store = server.data_dir().join("deep-store");
    verify(&store).unwrap();

    let files = [server.stored_files("seg"), server.stored_files("entry")].concat();
    files.iter().for_each(|file| edit(Vec::clear)(file));
    let verdict = verify(&store).unwrap_err();
    for place in ["group-0/files/", "group-1/log/", "group-2/files/", "group-2/log/"] {
        assert!(verdict.contains(place), "{verdict}");
    }
}
