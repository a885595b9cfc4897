//! `gamay import`: streams files to the server as one multipart form, which is one transaction.

mod flags;
mod form;
mod job;
mod sources;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};
use ureq::http::StatusCode;

pub use self::flags::FileFlags;
pub use self::form::Form;
use self::job::Job;
pub use self::sources::find_all;
use super::client::{ServerOption, unless_refused};
use super::output::{self, say};

#[derive(clap::Args)]
pub struct Import {
    #[arg(required_unless_present = "job")]
    table: Option<String>,
    /// Files, folders, globs, or s3://, gs:// and az:// URLs of them; `-` is standard input
    #[arg(required_unless_present = "job", value_name = "FILE")]
    files: Vec<String>,
    /// Take the table, the files and their options from Pinot's ingestion job spec
    #[arg(long, value_name = "YAML", conflicts_with_all = ["table", "files"])]
    job: Option<PathBuf>,
    #[command(flatten)]
    reading: FileFlags,
    #[command(flatten)]
    connection: ServerOption,
}

#[derive(Deserialize)]
struct Imported {
    files: u64,
    rows: u64,
    notes: Vec<String>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (client, started) = (self.connection.client()?, Instant::now());
        let Job { table, files, mut settings, schema } = match &self.job {
            Some(path) => Job::read(path)?,
            None => {
                let (table, files) = (self.table.unwrap_or_default(), find_all(&self.files)?);
                Job { table, files, settings: Map::new(), schema: None }
            }
        };
        settings.extend(self.reading.settings());
        let schemas = find_all(&self.reading.record_schema.or(schema))?;

        // A misspelt table or a missing right should not cost an upload.
        unless_refused(client.post::<Value>(&["tables", &table, "rows"], "[]"), StatusCode::SERVICE_UNAVAILABLE)?;
        let mut url = client.url(&["ingestFromFile"]);
        url.query_pairs_mut()
            .append_pair("tableNameWithType", &table)
            .append_pair("batchConfigMapStr", &Value::from(settings).to_string());
        let Imported { files, rows, notes } = Form::new(schemas, files, "committing").send(&client, url)?;
        output::notes(&notes);
        let (seconds, plural) = (started.elapsed().as_secs_f64(), |count| if count == 1 { "" } else { "s" });
        Ok(say(format!(
            "Imported {rows} row{} from {files} file{} into {table} in {seconds:.1} s",
            plural(rows),
            plural(files)
        ))?)
    }
}
