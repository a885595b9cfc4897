//! Runs the sqllogictest files under `sql/` over every state that the tables' rows can be in.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Server, project_path};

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

struct Connection<'a>(&'a Server);

impl DB for Connection<'_> {
    type Error = QueryError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, QueryError> {
        let rows: Vec<Vec<Value>> = serde_json::from_value(self.0.try_rows(sql).map_err(QueryError)?).unwrap();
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

fn load_table(server: &Server, rows_file: &Path, rows: Rows, indexes: Indexes) {
    let read = |extension: &str| fs::read_to_string(rows_file.with_extension("").with_extension(extension)).unwrap();
    let schema: Value = serde_json::from_str(&read("schema.json")).unwrap();
    let mut config: Value = serde_json::from_str(&read("table.json")).unwrap();
    if indexes == Indexes::None {
        let null_handling = config["tableIndexConfig"]["nullHandlingEnabled"] == true;
        config["tableIndexConfig"] = json!({"nullHandlingEnabled": null_handling});
        config["fieldConfigList"] = json!([]);
    }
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
        if !part.is_empty() {
            server.push(table, part.join("\n"));
            if seal {
                server.commit(table);
            }
        }
    }
}

/// Runs every record of the folder's files, and reports all that fail.
fn check(folder: &str, rows: Rows, indexes: Indexes) {
    let server = Server::start();
    for rows_file in files_in("tables", ".rows.jsonl") {
        load_table(&server, &rows_file, rows, indexes);
    }
    let mut runner = Runner::new(|| async { Ok(Connection(&server)) });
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
