//! Runs the shell blocks of the README and of `docs/`, so that a command that is shown is one that works.

mod page;
mod reader;

use std::fs;

use regex::Regex;
use serde_json::json;

use self::page::Block;
use self::reader::Reader;
use crate::support::{Topic, gamay, project_path};

/// The other pages take it that the table `orders` exists.
const PAGES_THAT_CREATE_ORDERS: [&str; 5] = ["README.md", "api.md", "getting-started.md", "infer.md", "pinot.md"];

fn pages() -> Vec<(String, Vec<Block>)> {
    let docs = glob::glob(project_path("docs/*.md").to_str().unwrap()).unwrap().map(Result::unwrap);
    let pages = [project_path("README.md")].into_iter().chain(docs).map(|path| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), page::blocks(&fs::read_to_string(&path).unwrap()))
    });
    pages.collect()
}

#[test]
fn commands_run() {
    let topic = Topic::new(4);
    for partition in 0..4 {
        let order = |n| {
            let (id, time) = (n * 4 + partition, 1_700_000_000_000 + i64::from(n));
            json!({"order_id": id, "customer": "c-17", "city": "Lyon", "status": "placed", "amount": 9.5, "updated_at": time})
        };
        topic.send(partition, (0..2000).map(order));
    }
    let reaches_out = Regex::new(r"://|0\.0\.0\.0|sudo |~/|\s/(etc|opt|tmp|usr|var)/").unwrap();
    for (name, mut blocks) in pages() {
        blocks.retain(|block| block.runs);
        if blocks.is_empty() {
            continue;
        }
        let mut reader = Reader::new(&topic);
        if !PAGES_THAT_CREATE_ORDERS.contains(&name.as_str()) {
            reader.shell("gamay table add schema.json table.json").unwrap();
        }
        for block in blocks {
            let place = format!("{name}, line {}", block.line);
            let local = block.script.replace("http://localhost:9000", "").replace("http://127.0.0.1:9000", "");
            assert!(!reaches_out.is_match(&local), "{place} reaches outside the test; fence it as `sh norun`");
            let printed = reader.follow(&block).unwrap_or_else(|error| panic!("{place}:\n{}\n{error}", block.script));
            assert!(printed.contains(&block.output), "{place} should print\n{}\nbut printed\n{printed}", block.output);
        }
    }
}

#[test]
fn commands_that_cannot_run_here_are_parsed() {
    let mut parsed = 0;
    for (name, blocks) in pages() {
        for block in blocks.iter().filter(|block| !block.runs) {
            for arguments in block.gamay_calls() {
                // Help ends the command, once all that comes before it has been understood.
                let output = gamay().args(&arguments).arg("--help").output().unwrap();
                let error = String::from_utf8_lossy(&output.stderr);
                assert!(output.status.success(), "{name}, line {}: {arguments:?}: {error}", block.line);
                parsed += 1;
            }
        }
    }
    assert!(parsed > 0, "no command was found");
}
