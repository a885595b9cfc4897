//! `gamay import`: streams files to the server as one multipart form, which is one transaction.

mod form;
mod job;
mod sources;

use std::io::BufReader;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};
use ureq::SendBody;
use ureq::http::{Method, StatusCode};

use self::form::Form;
use self::job::Job;
use super::client::{ServerOption, unless_refused};
use super::output::{printable, say};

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
    /// csv, tsv, json, parquet, avro, orc, protobuf or thrift [default: by name, else by content]
    #[arg(long)]
    format: Option<String>,
    /// The spelling of TIMESTAMP columns, such as 'MM/dd/yyyy hh:mm:ss a' or 'EPOCH|SECONDS'
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// `.` or `,`
    #[arg(long, value_name = "CHAR")]
    decimal_separator: Option<String>,
    /// `.`, `,`, `'` or a space
    #[arg(long, value_name = "CHAR")]
    thousands_separator: Option<String>,
    /// [default: whichever of `,` `;` `|` and tab fits the header]
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    delimiter: Option<String>,
    /// Between the values of a multi-value column [default: ;]
    #[arg(long, value_name = "CHAR", help_heading = "CSV")]
    multi_value_delimiter: Option<String>,
    /// The text for a missing value, besides an empty field [default: \N]
    #[arg(long, value_name = "TEXT", help_heading = "CSV", allow_hyphen_values = true)]
    null: Option<String>,
    /// The header line, for files that have none
    #[arg(long, value_name = "NAMES", help_heading = "CSV")]
    header: Option<String>,
    /// Pass over this many lines at the top of each file
    #[arg(long, value_name = "N", help_heading = "CSV")]
    skip_lines: Option<String>,
    /// Keep the spaces around unquoted fields
    #[arg(long, help_heading = "CSV")]
    keep_spaces: bool,
    /// A .proto file, a descriptor set or a .thrift file
    #[arg(long, value_name = "FILE", help_heading = "Protobuf and Thrift")]
    schema: Option<String>,
    /// The message or struct of each record
    #[arg(long, value_name = "NAME", help_heading = "Protobuf and Thrift")]
    message: Option<String>,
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
                let files = self.files.iter().map(|location| sources::find(location)).collect::<Result<Vec<_>>>()?;
                let (table, files) = (self.table.unwrap_or_default(), files.into_iter().flatten().collect());
                Job { table, files, settings: Map::new(), schema: None }
            }
        };
        let flags = [
            ("inputFormat", self.format),
            ("dateFormat", self.date_format),
            ("decimalSeparator", self.decimal_separator),
            ("thousandsSeparator", self.thousands_separator),
            ("delimiter", self.delimiter),
            ("multiValueDelimiter", self.multi_value_delimiter),
            ("nullStringValue", self.null),
            ("header", self.header),
            ("skipLines", self.skip_lines),
            ("ignoreSurroundingSpaces", self.keep_spaces.then(|| "false".to_owned())),
            ("protoClassName", self.message),
        ];
        settings.extend(flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))));
        let schema = self.schema.or(schema).map(|location| sources::find(&location)).transpose()?;

        // A misspelt table or a missing right should not cost an upload.
        unless_refused(client.post::<Value>(&["tables", &table, "rows"], "[]"), StatusCode::SERVICE_UNAVAILABLE)?;
        let mut url = client.url(&["ingestFromFile"]);
        url.query_pairs_mut()
            .append_pair("tableNameWithType", &table)
            .append_pair("batchConfigMapStr", &Value::from(settings).to_string());
        let mut form = Form::new(schema.unwrap_or_default(), files);
        let reply = client.exchange(Method::POST, url, &form.content_type(), SendBody::from_reader(&mut form));
        form.finish()?;
        let Imported { files, rows, notes } =
            serde_json::from_reader(BufReader::new(reply?.into_body().into_reader()))?;
        notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
        let (seconds, plural) = (started.elapsed().as_secs_f64(), |count| if count == 1 { "" } else { "s" });
        Ok(say(format!(
            "Imported {rows} row{} from {files} file{} into {table} in {seconds:.1} s",
            plural(rows),
            plural(files)
        ))?)
    }
}
