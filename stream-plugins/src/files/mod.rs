//! Files: an upload in, chunks out, and each chunk to the columns that a stream's decoder would give.
//!
//! [`split`] reads a file once, front to back, and only finds where its records end. The chunks stand alone, so any
//! number of [`ChunkDecoder`]s can work on them at once.

mod avro;
mod chunk;
mod columnar;
mod csv;
mod findings;
mod header;
mod input;
mod json;
mod options;
mod profile;
mod protobuf;
#[cfg(test)]
mod tests;
mod thrift;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use chunk::Body;
pub use chunk::{Chunk, ChunkDecoder, DecodedChunk};
pub use findings::{Findings, Survey};
use input::Input;
use options::Format;
pub use options::{FileOptions, OptionError};
pub use profile::profile;

use crate::decode::{BadRecord, MAX_RECORD_BYTES};

/// Large enough to spread a batch's fixed costs thin, and small enough for its columns to stay in the CPU's cache.
const CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{file}`{place}: {reason}")]
pub struct FileError {
    file: Arc<str>,
    place: Place,
    reason: String,
}

/// Numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    File,
    Line(u64),
    /// In CSV a column is a field, and in JSON a character.
    Column(u64, u64),
    Record(u64),
}

impl Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File => Ok(()),
            Self::Line(line) => write!(f, ", line {line}"),
            Self::Column(line, column) => write!(f, ", line {line}, column {column}"),
            Self::Record(record) => write!(f, ", record {record}"),
        }
    }
}

/// What is wrong with a file that is yet to be named.
#[derive(Debug)]
struct Fault(Place, String);

impl Fault {
    fn new(reason: impl Display) -> Self {
        Self(Place::File, reason.to_string())
    }

    fn too_large(place: Place, hint: &str) -> Self {
        Self(place, format!("a record is longer than the limit of {} MiB{hint}", MAX_RECORD_BYTES >> 20))
    }

    fn in_file(self, file: &Arc<str>) -> FileError {
        FileError { file: file.clone(), place: self.0, reason: self.1 }
    }
}

impl From<BadRecord> for Fault {
    fn from(BadRecord(reason): BadRecord) -> Self {
        Self(Place::File, *reason)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(format_args!("it cannot be read: {error}"))
    }
}

/// A Protobuf or Thrift schema, for files that do not describe themselves.
pub struct SchemaFile {
    name: Arc<str>,
    content: Vec<u8>,
}

impl SchemaFile {
    pub fn read(name: &str, reader: impl Read) -> Result<Self, FileError> {
        let (name, mut content) = (Arc::from(name), Vec::new());
        match reader.take(MAX_RECORD_BYTES as u64 + 1).read_to_end(&mut content) {
            Ok(0..=MAX_RECORD_BYTES) => Ok(Self { name, content }),
            Ok(_) => {
                Err(Fault::new(format_args!("a schema has at most {} MiB", MAX_RECORD_BYTES >> 20)).in_file(&name))
            }
            Err(error) => Err(Fault::from(error).in_file(&name)),
        }
    }

    fn text(&self) -> Result<&str, Fault> {
        str::from_utf8(&self.content).map_err(|error| self.unusable(error))
    }

    fn unusable(&self, reason: impl Display) -> Fault {
        Fault::new(format_args!("its schema `{}` cannot be used: {reason}", self.name))
    }
}

/// What all the files of an import are read with.
pub struct Reading<'a> {
    pub options: &'a FileOptions,
    pub schema: Option<&'a SchemaFile>,
    /// Says which fields the table reads. With no table, all are wanted.
    pub decoder: Option<&'a mut ChunkDecoder>,
    /// Where formats that are read from their end wait for it.
    pub spool_dir: &'a Path,
}

/// Takes a chunk's place and body, and says whether more are wanted.
type Emit<'a> = &'a mut dyn FnMut(Place, Body) -> bool;

/// Hands a file's chunks to `take` in order, until it returns false.
pub fn split(
    name: &str,
    reader: impl Read,
    reading: Reading,
    mut take: impl FnMut(Chunk) -> bool,
) -> Result<(), FileError> {
    let file = Arc::from(name);
    let emit = &mut |start, body| take(Chunk { file: Arc::clone(&file), start, body });
    let read = || {
        let Reading { options, schema, decoder, spool_dir } = reading;
        let input = Input::decompressing(reader)?;
        let format = options.format.or_else(|| Format::of_name(name)).map_or_else(|| input.format(), Ok)?;
        let schema = || schema.ok_or_else(|| Fault::new("its format needs a schema; give one with --schema"));
        match format {
            Format::Csv => csv::split(input, options, options.delimiter, decoder, emit),
            Format::Tsv => csv::split(input, options, options.delimiter.or(Some(b'\t')), decoder, emit),
            Format::Json => json::split(input, emit),
            Format::Avro => avro::split(input, emit),
            Format::Protobuf => protobuf::split(input, schema()?, options.message.as_deref(), emit),
            Format::Thrift => thrift::split(input, schema()?, options.message.as_deref(), emit),
            Format::Parquet => columnar::split_parquet(input.spool(spool_dir)?, decoder, emit),
            Format::Orc => columnar::split_orc(input.spool(spool_dir)?, decoder, emit),
        }
    };
    read().map_err(|fault| fault.in_file(&file))
}
