//! `gamay export`: writes a table or a query's rows to a file, as they stream in.

mod text;

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use ureq::http::Method;

use super::client::{Client, ServerOption};
use super::output::say;
use super::progress;
use crate::http::QUERY_ID;

/// Parquet keeps a row group in memory until it is whole.
const ROW_GROUP_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Export {
    /// A table's name, or a query
    #[arg(value_name = "TABLE|SQL")]
    source: String,
    /// Where to write; `-` is standard output
    file: PathBuf,
    /// [default: by the file's extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    connection: ServerOption,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Parquet,
    Csv,
    /// JSON lines
    Json,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let Self { source, file, format, connection } = self;
        let client = connection.client()?;
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (format, extension.to_str()) {
            (Some(format), _) => format,
            (_, Some("parquet")) => Format::Parquet,
            (_, Some("csv")) => Format::Csv,
            (_, Some("json" | "jsonl" | "ndjson")) => Format::Json,
            _ => bail!("end the file's name in .parquet, .csv or .jsonl, or give --format"),
        };
        let is_query = source.contains(char::is_whitespace);
        let sql = if is_query {
            source
        } else {
            format!("SELECT * FROM \"{}\"", source.replace('"', "\"\"").replace('.', "\".\""))
        };
        if file == Path::new("-") {
            return export(&client, &sql, format, io::stdout()).map(drop);
        }
        let unwritable = || format!("cannot write `{}`", file.display());
        // A pipe or a device is written in place.
        if file.metadata().is_ok_and(|existing| !existing.is_file()) {
            return export(&client, &sql, format, std::fs::File::create(&file).with_context(unwritable)?).map(drop);
        }
        // The file gets its name only when it is whole.
        let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = |path: &Path| std::fs::File::create_new(path);
        let partial = tempfile::Builder::new().prefix(".export").make_in(folder, create).with_context(unwritable)?;
        let rows = export(&client, &sql, format, partial.as_file())?;
        partial.as_file().sync_all().with_context(unwritable)?;
        partial.persist(&file).with_context(unwritable)?;
        Ok(say(format!("Exported {rows} row{} to {}", if rows == 1 { "" } else { "s" }, file.display()))?)
    }
}

fn export(client: &Client, sql: &str, format: Format, out: impl Write + Send) -> Result<usize> {
    let request = json!({ "sql": sql }).to_string();
    let (head, body) =
        client.exchange(Method::POST, client.url(&["query", "arrow"]), "application/json", request)?.into_parts();
    let id = head.headers.get(QUERY_ID).and_then(|id| id.to_str().ok()?.parse().ok());
    let broken = |error| match id.and_then(|id| logged_error(client, id)) {
        Some(reason) => anyhow!("{reason}"),
        None => anyhow!("the reply broke off before its last row: {error}"),
    };
    let reader = StreamReader::try_new(BufReader::new(Whole(body.into_reader())), None).map_err(broken)?;
    let (schema, mut rows, progress) = (reader.schema(), 0, progress::rows("exporting"));
    let batches = reader.map(|batch| {
        rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
        progress.set_position(rows as u64);
        batch.map_err(broken)
    });
    write(format, schema, batches, BufWriter::with_capacity(256 << 10, out))?;
    Ok(rows)
}

/// Arrow takes an unexpected end between two batches for the end of its stream.
struct Whole<R>(R);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(io::Error::other(error)),
            result => result,
        }
    }
}

fn logged_error(client: &Client, id: u64) -> Option<String> {
    let request = json!({ "sql": format!("SELECT error FROM system.queries WHERE id = {id}") });
    let reply: Value = client.post(&["query", "sql"], &request.to_string()).ok()?;
    Some(reply["resultTable"]["rows"][0][0].as_str()?.to_owned())
}

fn write(
    format: Format,
    schema: SchemaRef,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    mut out: impl Write + Send,
) -> Result<()> {
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    if let Some(name) = (0..names.len()).find(|&at| names[..at].contains(&names[at])).map(|at| names[at]) {
        bail!("two columns are named `{name}`; rename one with AS");
    }
    match format {
        Format::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
            let mut writer = ArrowWriter::try_new(&mut out, schema.clone(), Some(properties))?;
            for batch in batches {
                writer.write(&batch?)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
            writer.close()?;
        }
        Format::Csv => {
            text::write_csv_header(&mut out, &names)?;
            batches.try_for_each(|batch| anyhow::Ok(text::write_csv(&mut out, &batch?)?))?;
        }
        Format::Json => batches.try_for_each(|batch| anyhow::Ok(text::write_json_lines(&mut out, &names, &batch?)?))?,
    }
    Ok(out.flush()?)
}
