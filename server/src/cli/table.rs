//! `gamay table`: creates, inspects and controls tables.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use gamay_spec::{Schema, normalized_config, schema_name_of, split_table_name};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use ureq::http::{Method, StatusCode};

use super::client::{Client, ServerOption, unless_refused};
use super::output::{self, Format, say};
use super::progress;
use super::trials::{Check, Infer};

const JOB_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Table {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: ServerOption,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a schema and a table config for a topic or files, from their records
    Infer(Box<Infer>),
    /// Try a schema and a table config on real records, and store nothing
    Check(Box<Check>),
    /// Create a table
    Add(Files),
    /// Change a table's schema and config
    Update(Files),
    /// List the tables
    List {
        /// How to print the list
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
    /// Show a table's state, errors, positions and lag
    Status { table: String },
    /// Stop reading a table's streams, and commit
    Pause { table: String },
    /// Read a table's streams again, from where they stopped or from elsewhere
    Resume {
        table: String,
        /// Move every partition: earliest, latest, a period such as 2h, or a timestamp
        #[arg(long, value_name = "START")]
        from: Option<String>,
        /// Move one partition; may be repeated
        #[arg(long, value_name = "TOPIC/PARTITION=POSITION", value_parser = assignment)]
        position: Vec<(String, String)>,
    },
    /// Make all that a table has consumed durable, and wait for that
    Commit { table: String },
    /// Rewrite the segments whose indexes, codecs or columns differ from the config, and wait for that
    Reload { table: String },
    /// Remove the rows for which a SQL condition is true, from the files too
    Purge {
        table: String,
        /// Such as "customer = 'c-17'"
        #[arg(value_name = "WHERE")]
        predicate: String,
    },
    /// Delete a table and its data; its schema stays
    Drop { table: String },
}

#[derive(clap::Args)]
pub struct Files {
    /// A Pinot schema, as JSON
    schema: PathBuf,
    /// A Pinot table config, as JSON
    config: PathBuf,
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (partition, position) = text.split_once('=').ok_or_else(|| anyhow!("write it like orders/0=1500"))?;
    Ok((partition.to_owned(), position.to_owned()))
}

impl Table {
    pub fn run(self) -> Result<()> {
        let client = &self.connection.client()?;
        match self.action {
            Action::Infer(command) => command.run(client),
            Action::Check(command) => command.run(client),
            Action::Add(files) => files.read()?.create(client)?.print(),
            Action::Update(files) => files.read()?.update(client)?.print(),
            Action::List { format } => list(client, format),
            Action::Status { table } => status(client, &table),
            Action::Pause { table } => {
                progress::during("committing", || client.post::<Value>(&["tables", &table, "pauseConsumption"], ""))?;
                Ok(say(format!("Paused {table}."))?)
            }
            Action::Resume { table, from, position } => {
                let mut url = client.url(&["tables", &table, "resumeConsumption"]);
                url.query_pairs_mut().extend_pairs(from.map(|from| ("consumeFrom", from)));
                client.send::<Value>(
                    Method::POST,
                    url,
                    &json!({"positions": Value::from_iter(position)}).to_string(),
                )?;
                Ok(say(format!("Resumed {table}."))?)
            }
            Action::Commit { table } => commit(client, &table),
            Action::Reload { table } => reload(client, &table),
            Action::Purge { table, predicate } => {
                let request = json!({"predicate": predicate}).to_string();
                let reply: Value = progress::during("purging", || client.post(&["tables", &table, "purge"], &request))?;
                Ok(say(format!(
                    "Purged {} {} from {table}.",
                    reply["rows"],
                    if reply["rows"] == 1 { "row" } else { "rows" }
                ))?)
            }
            Action::Drop { table } => {
                client.send::<Value>(Method::DELETE, client.url(&["tables", &table]), "")?;
                Ok(say(format!("Dropped {table}."))?)
            }
        }
    }
}

impl Files {
    pub fn read(&self) -> Result<Definition> {
        let (schema, config) = (read_json(&self.schema)?, read_json(&self.config)?);
        ensure!(
            schema.get("tableName").is_none(),
            "{} is a table config; give the schema first",
            self.schema.display()
        );
        Definition::new(schema, config)
    }
}

fn read_json(file: &Path) -> Result<Value> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{} is not JSON", file.display()))
}

/// A schema and a table config that go together.
pub struct Definition {
    table_name: String,
    schema: Schema,
    pub schema_json: Value,
    pub config: Value,
}

impl Definition {
    pub fn new(schema_json: Value, config: Value) -> Result<Self> {
        let schema = Schema::parse(&schema_json).context("in the schema")?;
        let wanted = schema_name_of(&config).context("in the table config")?;
        ensure!(
            wanted.eq_ignore_ascii_case(&schema.name),
            "the config goes with schema `{wanted}`, but the schema is named `{}`; make the names agree",
            schema.name
        );
        let config = normalized_config(&config)?;
        let table_name = split_table_name(config["tableName"].as_str().unwrap_or_default()).0.to_owned();
        Ok(Self { table_name, schema, schema_json, config })
    }

    pub fn exists(&self, client: &Client) -> Result<bool> {
        let name_with_type = self.config["tableName"].as_str().unwrap_or_default();
        Ok(unless_refused(client.get::<Value>(&["tables", name_with_type]), StatusCode::NOT_FOUND)?.is_some())
    }

    /// `None` if the server has no schema of this name.
    pub fn has_same_schema(&self, client: &Client) -> Result<Option<bool>> {
        let stored = unless_refused(client.get::<Value>(&["schemas", &self.schema.name]), StatusCode::NOT_FOUND)?;
        Ok(stored.map(|stored| stored == self.schema.to_json()))
    }

    pub fn create(&self, client: &Client) -> Result<Outcome> {
        // Sending the schema would change the table that is there.
        ensure!(!self.exists(client)?, "table `{}` exists already; `gamay table update` changes it", self.table_name);
        let is_same = self.has_same_schema(client)?;
        let has_other_side =
            || Ok::<_, anyhow::Error>(names(client)?.iter().any(|name| name.eq_ignore_ascii_case(&self.table_name)));
        ensure!(
            is_same != Some(false) || !has_other_side()?,
            "both sides of the hybrid table `{}` share one schema, and this one differs; `gamay table update` changes it",
            self.table_name
        );
        let had_schema = is_same.is_some();
        self.send(client, Method::POST, &["tables"]).inspect_err(|_| {
            if !had_schema {
                client.send::<Value>(Method::DELETE, client.url(&["schemas", &self.schema.name]), "").ok();
            }
        })
    }

    fn update(&self, client: &Client) -> Result<Outcome> {
        ensure!(self.exists(client)?, "there is no table `{}`; `gamay table add` creates it", self.table_name);
        self.send(client, Method::PUT, &["tables", &self.table_name])
    }

    fn send(&self, client: &Client, method: Method, path: &[&str]) -> Result<Outcome> {
        let of_schema: Outcome = client.post(&["schemas"], &self.schema_json.to_string())?;
        let mut outcome: Outcome = client.send(method, client.url(path), &self.config.to_string())?;
        outcome.unrecognized_properties.extend(of_schema.unrecognized_properties);
        Ok(outcome)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    status: String,
    unrecognized_properties: Map<String, Value>,
}

impl Outcome {
    pub fn print(&self) -> Result<()> {
        say(format!("{}.", self.status))?;
        for (path, reason) in &self.unrecognized_properties {
            say(format!("  ignored: {path}: {}", shown(reason)))?;
        }
        Ok(())
    }
}

fn shown(value: &Value) -> String {
    output::text(value).unwrap_or_default().into_owned()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Prints a row for each object, and a column for each pair of a heading and a key.
fn print_objects<'a>(
    format: Format,
    columns: &[(&str, &str)],
    objects: impl IntoIterator<Item = &'a Value>,
) -> Result<()> {
    let row = |object: &Value| columns.iter().map(|(_, key)| object[key].clone()).collect();
    let rows: Vec<_> = objects.into_iter().map(row).collect();
    Ok(output::print(format, &columns.iter().map(|(heading, _)| heading).collect::<Vec<_>>(), &rows)?)
}

pub fn names(client: &Client) -> Result<Vec<String>> {
    Ok(items(&client.get::<Value>(&["tables"])?["tables"]).iter().map(shown).collect())
}

pub fn list(client: &Client, format: Format) -> Result<()> {
    let statuses = names(client)?.into_iter().map(|name| client.get(&["tables", &name, "status"]));
    let columns = [("table", "name"), ("state", "state"), ("rows", "rows"), ("rejects", "rejectedRecords")];
    print_objects(format, &columns, &statuses.collect::<Result<Vec<Value>>>()?)
}

/// Prints a table's columns.
pub fn describe(client: &Client, table: &str, format: Format) -> Result<()> {
    let schema: Map<String, Value> = client.get(&["tables", table, "schema"])?;
    let fields = schema.iter().filter(|(key, _)| key.ends_with("FieldSpecs")).flat_map(|(_, fields)| items(fields));
    let row = |field: &Value| {
        let suffix = if field["singleValueField"] == false { "_ARRAY" } else { "" };
        vec![field["name"].clone(), (shown(&field["dataType"]) + suffix).into()]
    };
    Ok(output::print(format, &["column", "type"], &fields.map(row).collect::<Vec<_>>())?)
}

fn status(client: &Client, table: &str) -> Result<()> {
    let status: Value = client.get(&["tables", table, "status"])?;
    let size = |key| ByteSize(status[key].as_u64().unwrap_or_default());
    say(format!("{}: {}", shown(&status["name"]), shown(&status["state"])))?;
    say(format!("  rows      {} in {} segments", status["rows"], status["segments"]))?;
    say(format!("  size      {} stored, {} in memory", size("storedBytes"), size("memoryBytes")))?;
    say(format!(
        "  records   {} rejected (see system.rejects), {} late, {} skipped",
        status["rejectedRecords"], status["lateRows"], status["skippedRecords"]
    ))?;
    if let fields @ [_, ..] = items(&status["unreadFields"]) {
        say(format!("  unread    {}", fields.iter().map(shown).collect::<Vec<_>>().join(", ")))?;
    }
    items(&status["errors"]).iter().try_for_each(|item| say(format!("  {:9} {}", "error", shown(item))))?;
    let columns = [
        ("stream", "stream"),
        ("partition", "partition"),
        ("state", "state"),
        ("position", "position"),
        ("committed", "committedPosition"),
        ("lag", "lagRecords"),
        ("lag, ms", "lagMs"),
    ];
    match items(&status["partitions"]) {
        [] => Ok(()),
        partitions => print_objects(Format::Table, &columns, partitions),
    }
}

fn commit(client: &Client, table: &str) -> Result<()> {
    let progress = progress::waiting("committing");
    let job: Value = client.post(&["tables", table, "forceCommit"], "")?;
    let Some(id) = job["forceCommitJobId"].as_str() else { bail!("the reply names no commit job") };
    while client.get::<Value>(&["tables", "forceCommitStatus", id])?["numberOfSegmentsYetToBeCommitted"] != 0 {
        thread::sleep(JOB_POLL);
    }
    progress.finish_and_clear();
    Ok(say(format!("Committed {table}."))?)
}

fn reload(client: &Client, table: &str) -> Result<()> {
    let reply: Value = client.post(&["segments", table, "reload"], "")?;
    let jobs: Map<String, Value> =
        serde_json::from_str(&shown(&reply["status"])).context("the reply names no reload job")?;
    for id in jobs.values().map(|job| shown(&job["reloadJobId"])) {
        let progress = progress::segments("reloading");
        while let job = client.get::<Value>(&["segments", "segmentReloadStatus", &id])?
            && job["status"] != "COMPLETED"
        {
            progress.set_length(job["totalSegmentCount"].as_u64().unwrap_or_default());
            progress.set_position(job["successCount"].as_u64().unwrap_or_default());
            thread::sleep(JOB_POLL);
        }
    }
    Ok(say(format!("Reloaded {table}."))?)
}
