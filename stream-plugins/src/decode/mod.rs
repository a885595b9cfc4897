//! Decoders: a batch of records in, Arrow columns and rejects out.
//!
//! Each nested format has a `Reader`, a pull parser over its bytes. One `Writer` walks any of them into `Rows`, whose
//! column builders hold the only rules of coercion.

pub(crate) mod arrays;
pub(crate) mod avro;
mod changes;
mod coercion;
pub(crate) mod column;
pub(crate) mod csv;
mod debezium;
mod format;
pub(crate) mod json;
mod lines;
mod metadata;
mod profile;
pub(crate) mod protobuf;
pub(crate) mod reader;
mod registry;
pub(crate) mod routes;
mod rows;
pub(crate) mod spelling;
mod stream;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod value;
pub(crate) mod writer;

use std::fmt::Display;

pub use arrays::coerce;
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use async_trait::async_trait;
use gamay_spec as spec;
pub use lines::split_json_rows;
pub use profile::profile;

use crate::source::Records;

pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// Producers may use data as names, so only this many are reported.
pub const MAX_UNREAD_FIELDS: usize = 100;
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
    let itself: Vec<_> = (0..table.columns.len()).map(|column| vec![column]).collect();
    decoder_for_transforms(settings, table, source_fields, &itself)
}

/// `origins` has, for each column, the places in [`Decoded::rows`] that transforms make it from. A delete keeps those
/// of the primary key.
pub fn decoder_for_transforms(
    settings: &spec::Decoder,
    table: &spec::Table,
    source_fields: &[SourceField],
    origins: &[Vec<usize>],
) -> Result<Box<dyn Decoder>, DecodeError> {
    Ok(Box::new(stream::StreamDecoder::new(settings, table, source_fields, origins)?))
}

/// A field that is no column, and that transforms read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceField {
    pub name: String,
    /// `Json` keeps any value, as its JSON text.
    pub data_type: spec::DataType,
    pub multi_value: bool,
}

impl From<&spec::Column> for SourceField {
    fn from(column: &spec::Column) -> Self {
        Self { name: column.name.clone(), data_type: column.data_type, multi_value: column.multi_value }
    }
}

#[async_trait]
pub trait Decoder: Send {
    /// An error is an outage, and the caller tries the same records again. A bad record is a reject, never an error.
    async fn decode(&mut self, partition: u32, records: &Records) -> Result<Decoded, DecodeError>;

    /// The fields that nothing reads, and that have been met for the first time since the last call.
    fn take_unread_fields(&mut self) -> Vec<String>;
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
    /// Shaped like `rows`. For the delete half of a key change it has the new key's fields, for the create half the
    /// old one's, and otherwise only nulls.
    pub other_keys: Option<RecordBatch>,
    /// Per row: when Debezium emitted the event, which places a truncate among other partitions' rows. The record's
    /// timestamp where there is no envelope.
    pub emitted_us: Option<Vec<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Put,
    /// Only the key's columns, and what they are made from, are set.
    Delete,
    /// The delete half of a key change, set like a delete.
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
pub(crate) struct BadRecord(pub Box<String>);

impl BadRecord {
    #[cold]
    pub fn new(reason: impl Display) -> Self {
        Self(Box::new(reason.to_string()))
    }

    fn expands_too_far() -> Self {
        let mebibytes = MAX_EXPANDED_BYTES >> 20;
        Self::new(format_args!("the record expands past the limit of {MAX_ROWS_PER_RECORD} rows or {mebibytes} MiB"))
    }
}
