//! Decoders: a batch of records in, Arrow columns and rejects out.
//!
//! Each nested format has a `Reader`, a pull parser over its bytes. One `Writer` walks any of them into `Rows`, whose
//! column builders hold the only rules of coercion.

mod arrays;
mod avro;
mod changes;
mod coercion;
mod column;
mod csv;
mod debezium;
mod format;
mod json;
mod lines;
mod metadata;
mod protobuf;
mod reader;
mod registry;
mod routes;
mod rows;
mod stream;
#[cfg(test)]
mod tests;
mod value;
mod writer;

use std::fmt::Display;

pub use arrays::coerce;
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use async_trait::async_trait;
use gamay_spec as spec;
pub use lines::split_json_rows;

use crate::source::Records;

pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// How deep a field's value may nest, which makes 128 levels with its record. `serde_json` reads no deeper.
const MAX_DEPTH: usize = 127;
/// Limits on what unnesting, or writing a binary format out as JSON, may make of one record.
const MAX_ROWS_PER_RECORD: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 64 << 20;

/// Makes no network call, so it also serves to check the settings.
pub fn decoder(
    settings: &spec::Decoder,
    table: &spec::Table,
    source_fields: &[SourceField],
) -> Result<Box<dyn Decoder>, DecodeError> {
    Ok(Box::new(stream::StreamDecoder::new(settings, table, source_fields)?))
}

/// A field that is no column, and that transforms read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceField {
    pub name: String,
    /// `Json` keeps any value, as its JSON text.
    pub data_type: spec::DataType,
    pub multi_value: bool,
}

#[async_trait]
pub trait Decoder: Send {
    /// An error is an outage, and the caller tries the same records again. A bad record is a reject, never an error.
    async fn decode(&mut self, partition: u32, records: &Records) -> Result<Decoded, DecodeError>;
}

#[derive(Clone, Debug)]
pub struct Decoded {
    /// The table's columns in order, then the source fields. All are nullable, and no default is applied.
    pub rows: RecordBatch,
    /// Per table column: the record named the field, even as null.
    pub present: Vec<BooleanBuffer>,
    /// Per row: the record it came from. Ascending, with repeats where arrays are unnested.
    pub records: Vec<u32>,
    /// `None` when every row is a plain put. Debezium's rows never are, as each has the time it was emitted.
    pub changes: Option<Changes>,
    pub rejects: Vec<Rejected>,
    /// Records that hold no row and no fault, such as heartbeats and tombstones without a usable key.
    pub skipped: u32,
}

#[derive(Clone, Debug)]
pub struct Changes {
    /// Per row.
    pub kinds: Vec<ChangeKind>,
    /// Per column of `rows`, source fields included: a placeholder came that means "as it was". The value is NULL.
    pub unchanged: Vec<Option<BooleanBuffer>>,
    /// The primary key's columns, a row for each row. For the delete half of a key change it is the new
    /// key, for the create half the old one, and otherwise null.
    pub other_keys: Option<RecordBatch>,
    /// Per row: when Debezium emitted the event, which places a truncate among other partitions' rows. The record's
    /// timestamp where there is no envelope.
    pub emitted_us: Option<Vec<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Put,
    /// Only the key's columns are set.
    Delete,
    /// The delete half of a key change. Only the key's columns are set.
    MovedAway,
    /// No column is set.
    Truncate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    pub record: u32,
    pub reason: String,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("decoder setting `{setting}` cannot be used: {reason}")]
    Setting { setting: &'static str, reason: String },
    #[error("the schema registry did not answer {url}: {reason}")]
    Registry { url: String, reason: String },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct BadBody {
    pub line: u32,
    pub reason: String,
}

/// Why a record is rejected. One pointer wide, so that the results of the hot path stay in registers.
#[derive(Debug)]
#[allow(clippy::box_collection)]
struct BadRecord(Box<String>);

impl BadRecord {
    #[cold]
    fn new(reason: impl Display) -> Self {
        Self(Box::new(reason.to_string()))
    }

    fn expands_too_far() -> Self {
        let mebibytes = MAX_EXPANDED_BYTES >> 20;
        Self::new(format_args!("the record expands past the limit of {MAX_ROWS_PER_RECORD} rows or {mebibytes} MiB"))
    }
}
