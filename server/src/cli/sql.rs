//! `gamay sql`: sends queries, and shows their rows or where they went wrong.

use std::fmt;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::client::{Client, ServerOption};
use super::output::{self, Format, printable};
use super::shell;
use super::statements::Script;

/// How many characters of a long line are shown on each side of an error.
const ERROR_CONTEXT: usize = 60;

#[derive(clap::Args)]
pub struct Sql {
    /// One or more queries, separated by `;`
    query: Option<String>,
    /// How to print the rows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    connection: ServerOption,
}

impl Sql {
    pub fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let text = match self.query {
            Some(text) => text,
            None if io::stdin().is_terminal() => return shell::run(&client, self.format),
            None => io::read_to_string(io::stdin()).context("cannot read standard input")?,
        };
        let script = Script::split(text.trim_start_matches('\u{feff}'));
        for sql in script.queries.into_iter().chain(script.rest) {
            show(&client, sql, self.format)?;
        }
        Ok(())
    }
}

/// Displays as `3 rows in 1.2 ms`.
pub struct Timing {
    rows: usize,
    /// From sending the query to having its reply.
    elapsed: Duration,
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.rows == 1 { "row" } else { "rows" };
        write!(f, "{} {noun} in {:.1} ms", self.rows, self.elapsed.as_secs_f64() * 1000.0)
    }
}

/// Runs one query and prints its rows.
pub fn show(client: &Client, sql: &str, format: Format) -> Result<Timing> {
    let started = Instant::now();
    let reply: Reply = client.post(&["query", "sql"], &json!({ "sql": sql }).to_string())?;
    let elapsed = started.elapsed();
    if let Some(Exception { message, line, column }) = reply.exceptions.first() {
        let place = line.zip(*column).and_then(|(line, column)| point_at(sql, line, column));
        bail!("{message}{}", place.unwrap_or_default());
    }
    let ResultTable { data_schema, rows } = reply.result_table.ok_or_else(|| anyhow!("the reply holds no result"))?;
    output::print(format, &data_schema.column_names, &rows)?;
    Ok(Timing { rows: rows.len(), elapsed })
}

/// The line, and a caret under the column. Both numbers start at 1.
fn point_at(sql: &str, line: usize, column: usize) -> Option<String> {
    let characters: Vec<_> = sql.lines().nth(line.checked_sub(1)?)?.replace('\t', " ").chars().collect();
    let (before, after) = characters.split_at_checked(column.checked_sub(1)?)?;
    let [before, after] =
        [&before[before.len().saturating_sub(ERROR_CONTEXT)..], &after[..after.len().min(ERROR_CONTEXT)]]
            .map(|part| printable(&String::from_iter(part)));
    Some(format!("\n  {before}{after}\n  {}^", " ".repeat(before.width())))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    result_table: Option<ResultTable>,
    exceptions: Vec<Exception>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultTable {
    data_schema: DataSchema,
    rows: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataSchema {
    column_names: Vec<String>,
}

#[derive(Deserialize)]
struct Exception {
    message: String,
    line: Option<usize>,
    column: Option<usize>,
}
