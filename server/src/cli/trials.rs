//! `gamay table infer` and `gamay table check`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::client::Client;
use super::import::{FileFlags, Form, find_all};
use super::output::{self, Format, notes, say};
use super::progress;
use super::table::{Definition, Files};

const SHOWN_ROWS: usize = 10;
const SHOWN_REJECTS: usize = 20;

#[derive(clap::Args)]
#[command(
    override_usage = "gamay table infer [OPTIONS] <TABLE> <FILE...|--kafka HOST:PORT|--kinesis REGION|--pulsar URL>"
)]
#[command(group(clap::ArgGroup::new("source").required(true).args(["files", "kafka", "kinesis", "pulsar"])))]
pub struct Infer {
    /// The name for the table
    table: String,
    #[command(flatten)]
    sample: Sample,
    /// Make an upsert table with this key [default: a Debezium topic's own]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    primary_key: Vec<String>,
    /// The table's time column, whose highest value wins in an upsert table
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// Write schema.json and table.json to this folder, in place of printing them
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Create the table, in place of printing its schema and config
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    stream: StreamFlags,
}

#[derive(clap::Args)]
struct StreamFlags {
    /// Sample a Kafka topic on these brokers
    #[arg(long, value_name = "HOST:PORT", help_heading = "Streams")]
    kafka: Option<String>,
    /// Sample a Kinesis stream in this region
    #[arg(long, value_name = "REGION", help_heading = "Streams")]
    kinesis: Option<String>,
    /// Sample a Pulsar topic at this pulsar:// URL
    #[arg(long, value_name = "URL", help_heading = "Streams")]
    pulsar: Option<String>,
    /// The topic or stream [default: the table's name]
    #[arg(long, value_name = "NAME", help_heading = "Streams", conflicts_with = "files")]
    topic: Option<String>,
    /// json, avro, protobuf, csv or debezium [default: json, or debezium for its events in JSON]
    #[arg(long, value_name = "NAME", help_heading = "Streams", conflicts_with = "files")]
    decoder: Option<String>,
    /// The schema registry
    #[arg(long, value_name = "URL", help_heading = "Streams", requires = "decoder")]
    registry: Option<String>,
    /// Any other stream setting, as a table config names it; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Streams", conflicts_with = "files", value_parser = setting)]
    set: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or_else(|| anyhow!("write it like security.protocol=SSL"))?;
    Ok((key.to_owned(), value.to_owned()))
}

impl StreamFlags {
    /// `None` if the flags name no stream.
    fn settings(self, table: &str) -> Option<Map<String, Value>> {
        let places = [
            ("kafka", "stream.kafka.broker.list", self.kafka),
            ("kinesis", "region", self.kinesis),
            ("pulsar", "stream.pulsar.bootstrap.servers", self.pulsar),
        ];
        let (service, key, place) = places.into_iter().find(|(_, _, place)| place.is_some())?;
        let given = [
            ("streamType".to_owned(), Some(service.to_owned())),
            (key.to_owned(), place),
            (format!("stream.{service}.topic.name"), self.topic.or(Some(table.to_owned()))),
            (format!("stream.{service}.decoder.class.name"), self.decoder),
            (format!("stream.{service}.decoder.prop.schema.registry.rest.url"), self.registry),
        ];
        let given = given.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Some(given.chain(self.set).map(|(key, value)| (key, value.into())).collect())
    }
}

#[derive(clap::Args)]
struct Sample {
    /// Files, as `gamay import` takes them
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// How many records to read [default: 1000 of a stream, and all of files]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    records: Option<u64>,
    #[command(flatten)]
    reading: FileFlags,
}

impl Sample {
    fn send<T: DeserializeOwned>(&self, client: &Client, trial: &str, mut request: Value) -> Result<T> {
        request["records"] = self.records.into();
        if self.files.is_empty() {
            ensure!(
                self.reading.settings().is_empty(),
                "flags on how files are read need a file; a stream has a decoder"
            );
            return progress::during("sampling", || client.post(&["tables", trial], &request.to_string()));
        }
        request["fileOptions"] = self.reading.settings().into();
        let form = Form::new(find_all(&self.reading.record_schema)?, find_all(&self.files)?, "reading");
        form.starting_with("request", &request).send(client, client.url(&["tables", trial]))
    }
}

#[derive(Deserialize)]
struct Inferred {
    schema: Value,
    config: Value,
    records: u64,
    notes: Vec<String>,
}

impl Infer {
    pub fn run(self, client: &Client) -> Result<()> {
        let request = json!({
            "tableName": self.table,
            "streamConfigs": self.stream.settings(&self.table),
            "primaryKey": self.primary_key,
            "timeColumn": self.time_column,
        });
        let Inferred { schema, config, records, notes: remarks } = self.sample.send(client, "infer", request)?;
        eprintln!("Read {}.", counted(records, "record"));
        notes(&remarks);
        if let Some(folder) = &self.output {
            write_new(folder, [("schema.json", &schema), ("table.json", &config)])?;
        } else if !self.create {
            writeln!(io::stdout(), "{:#}", json!({"schema": schema, "config": config}))?;
        }
        if self.create {
            Definition::new(schema, config)?.create(client)?.print()?;
            if !self.sample.files.is_empty() {
                say(format!("It is empty: `gamay import {}` with the same files and flags fills it.", self.table))?;
            }
        }
        Ok(())
    }
}

/// Files that are there may have been edited.
fn write_new(folder: &Path, documents: [(&str, &Value); 2]) -> Result<()> {
    let documents = documents.map(|(name, document)| (folder.join(name), document));
    for (path, _) in &documents {
        ensure!(!path.exists(), "{} exists already; remove it, or choose another --output", path.display());
    }
    for (path, document) in documents {
        let write = || writeln!(File::create_new(&path)?, "{document:#}");
        fs::create_dir_all(folder)
            .and_then(|()| write())
            .with_context(|| format!("cannot write {}", path.display()))?;
        say(format!("Wrote {}.", path.display()))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    definition: Files,
    #[command(flatten)]
    sample: Sample,
    /// Print the server's whole reply
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checked {
    records: u64,
    row_count: u64,
    deletes: u64,
    skipped: u64,
    reject_count: u64,
    columns: Vec<Named>,
    rows: Vec<Vec<Value>>,
    rejects: Vec<Reject>,
    unread_fields: Vec<String>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Reject {
    position: String,
    reason: String,
}

impl Check {
    /// Fails if a record is rejected, so that a script can rely on it.
    pub fn run(self, client: &Client) -> Result<()> {
        let Definition { schema_json, config, .. } = self.definition.read()?;
        let reply: Value = self.sample.send(client, "check", json!({"schema": schema_json, "config": config}))?;
        let checked = Checked::deserialize(&reply)?;
        if self.json {
            writeln!(io::stdout(), "{reply:#}")?;
        } else {
            checked.print()?;
        }
        ensure!(checked.reject_count == 0, "the table would reject {}", counted(checked.reject_count, "record"));
        Ok(())
    }
}

impl Checked {
    fn print(&self) -> Result<()> {
        let Self { records, row_count, deletes, skipped, reject_count, rows, .. } = self;
        if !rows.is_empty() {
            let names: Vec<_> = self.columns.iter().map(|column| &column.name).collect();
            output::print(Format::Table, &names, &rows[..rows.len().min(SHOWN_ROWS)])?;
        }
        let [records, rows, deletes] =
            [(records, "record"), (row_count, "row"), (deletes, "delete")].map(|(count, noun)| counted(*count, noun));
        say(format!("{records}: {rows}, {deletes}, {skipped} skipped, {reject_count} rejected. Nothing was stored."))?;
        for Reject { position, reason } in self.rejects.iter().take(SHOWN_REJECTS) {
            say(format!("  rejected  {position}: {reason}"))?;
        }
        if !self.unread_fields.is_empty() {
            say(format!("  unread    {}", self.unread_fields.join(", ")))?;
        }
        notes(&self.notes);
        Ok(())
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
