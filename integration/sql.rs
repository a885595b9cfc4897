//! Runs the sqllogictest files under `sql/` over every state that the tables' rows can be in.

use std::fs;
use std::iter::Cycle;
use std::path::{Path, PathBuf};
use std::slice::{self, Iter};

use serde_json::{Value, json};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Cluster, Server, Table, project_path};

/// Where a table's rows are when the queries run.
#[derive(Clone, Copy)]
enum Rows {
    Consuming,
    Sealed,
    /// In two sealed segments and a consuming one.
    Mixed,
}

#[derive(Clone, Copy, PartialEq)]
enum Indexes {
    Configured,
    None,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct QueryError(String);

/// Asks the nodes in turn.
struct Connection<'a> {
    nodes: Cycle<Iter<'a, Server>>,
    options: &'a str,
}

impl DB for Connection<'_> {
    type Error = QueryError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, QueryError> {
        let rows = self.nodes.next().unwrap().try_rows(&format!("{}{sql}", self.options)).map_err(QueryError)?;
        let rows: Vec<Vec<Value>> = serde_json::from_value(rows).unwrap();
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)],
            rows: rows.into_iter().map(|row| row.into_iter().map(cell_text).collect()).collect(),
        })
    }
}

fn cell_text(cell: Value) -> String {
    match cell {
        Value::Null => "NULL".to_owned(),
        Value::String(text) if text.is_empty() => "(empty)".to_owned(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn files_in(folder: &str, suffix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(project_path("integration/sql").join(folder)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.to_str().unwrap().ends_with(suffix));
    files.sort();
    assert!(!files.is_empty(), "no {suffix} file in sql/{folder}");
    files
}

fn load_table(server: &Server, rows_file: &Path, rows: Rows, indexes: Indexes, key_groups: usize) {
    let read = |extension: &str| fs::read_to_string(rows_file.with_extension("").with_extension(extension)).unwrap();
    let schema: Value = serde_json::from_str(&read("schema.json")).unwrap();
    let mut config: Value = serde_json::from_str(&read("table.json")).unwrap();
    if indexes == Indexes::None {
        let null_handling = config["tableIndexConfig"]["nullHandlingEnabled"] == true;
        config["tableIndexConfig"] = json!({"nullHandlingEnabled": null_handling});
        config["fieldConfigList"] = json!([]);
    }
    config["segmentsConfig"]["keyGroups"] = json!(key_groups);
    server.create(&schema, &config);

    let table = config["tableName"].as_str().unwrap();
    let text = read("rows.jsonl");
    let lines: Vec<_> = text.lines().collect();
    let (first, second) = match rows {
        Rows::Consuming => (0, 0),
        Rows::Sealed => (0, lines.len()),
        Rows::Mixed => (lines.len() / 3, lines.len() * 2 / 3),
    };
    for (part, seal) in [(&lines[..first], true), (&lines[first..second], true), (&lines[second..], false)] {
        // An append-only table gives each request to one of its groups.
        let request_rows = if key_groups == 1 { lines.len() } else { 1 };
        part.chunks(request_rows).for_each(|request| server.push(table, request.join("\n")));
        if seal && !part.is_empty() {
            server.commit(table);
        }
    }
}

fn load_tables(server: &Server, rows: Rows, indexes: Indexes, key_groups: usize) {
    for rows_file in files_in("tables", ".rows.jsonl") {
        load_table(server, &rows_file, rows, indexes, key_groups);
    }
}

fn check(folder: &str, rows: Rows, indexes: Indexes) {
    let server = Server::start();
    load_tables(&server, rows, indexes, 1);
    run(folder, slice::from_ref(&server), "");
}

/// Runs every record of the folder's files, and reports all that fail.
fn run(folder: &str, nodes: &[Server], options: &str) {
    let mut runner = Runner::new(|| async { Ok(Connection { nodes: nodes.iter().cycle(), options }) });
    let failures: Vec<_> = files_in(folder, ".slt")
        .iter()
        .flat_map(|file| sqllogictest::parse_file(file).unwrap())
        .filter_map(|record| Some(runner.run(record).err()?.display(false).to_string()))
        .collect();
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn consuming_with_indexes() {
    check("", Rows::Consuming, Indexes::Configured);
}

#[test]
fn consuming_without_indexes() {
    check("", Rows::Consuming, Indexes::None);
}

#[test]
fn sealed_with_indexes() {
    check("", Rows::Sealed, Indexes::Configured);
}

#[test]
fn sealed_without_indexes() {
    check("", Rows::Sealed, Indexes::None);
}

#[test]
fn mixed_with_indexes() {
    check("", Rows::Mixed, Indexes::Configured);
}

#[test]
fn mixed_without_indexes() {
    check("", Rows::Mixed, Indexes::None);
}

#[test]
fn functions() {
    check("functions", Rows::Mixed, Indexes::Configured);
}

fn check_key_groups(nodes: &[Server], options: &str) {
    load_tables(&nodes[0], Rows::Mixed, Indexes::Configured, 3);
    run("", nodes, options);
    run("functions", nodes, options);
}

#[test]
fn three_key_groups_on_one_node() {
    check_key_groups(&[Server::start()], "");
}

#[test]
fn three_key_groups_on_three_nodes() {
    check_key_groups(&Cluster::start(3), "");
}

#[test]
fn three_key_groups_on_three_nodes_that_shuffle() {
    check_key_groups(&Cluster::start(3), "SET minRowsToShuffle=0; ");
}

#[test]
fn a_table_is_not_taken_for_the_system_table_of_its_name() {
    let server = Server::start();
    for (name, system_rows) in [("segments", 1), ("rejects", 0)] {
        Table::new(name, "id INT").create(&server);
        server.push(name, json!([{"id": 1}, {"id": 2}]));
        let sql = format!("SELECT (SELECT COUNT(*) FROM {name}), (SELECT COUNT(*) FROM system.{name})");
        assert_eq!(server.rows(&sql), json!([[2, system_rows]]));
    }
}
