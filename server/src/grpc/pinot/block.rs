//! The bytes of `Submit`'s schema and row blocks, as Pinot's Java client reads them. Lengths are big-endian.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use arrow::ipc::writer::StreamWriter;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use gamay_query::render::{self, Row, Value};
use gamay_query::{ErrorCode, QueryError, ResultSchema};

use super::proto::BrokerResponse;
use crate::grpc::status;

const DEFAULT_BLOCK_ROWS: usize = 10_000;

type Encode = fn(&RecordBatch) -> Result<Vec<u8>, Box<dyn Error>>;
type Compress = fn(&[u8]) -> io::Result<Vec<u8>>;

/// The first of each list is the default.
const ENCODINGS: &[(&str, Encode)] = &[("JSON", json_rows), ("ARROW", arrow_stream)];
const COMPRESSIONS: &[(&str, Compress)] = &[
    ("ZSTD", zstandard),
    ("ZSTANDARD", zstandard),
    ("LZ4", lz4),
    ("LZ4_FAST", lz4),
    ("LZ4_HIGH", lz4),
    ("SNAPPY", |bytes| Ok(snap::raw::Encoder::new().compress_vec(bytes)?)),
    ("DEFLATE", |bytes| read_all(ZlibEncoder::new(bytes, flate2::Compression::fast()))),
    ("GZIP", |bytes| read_all(GzEncoder::new(bytes, flate2::Compression::fast()))),
    ("NONE", |bytes| read_all(bytes)),
    ("PASS_THROUGH", |bytes| read_all(bytes)),
];

/// How a request wants its rows.
#[derive(Clone, Copy)]
pub struct Format {
    pub max_rows: usize,
    encoding: (&'static str, Encode),
    compression: (&'static str, Compress),
}

impl Format {
    pub fn new(metadata: &HashMap<String, String>) -> Result<Self, QueryError> {
        let max_rows = metadata.get("blockRowSize").map_or(Ok(DEFAULT_BLOCK_ROWS), |text| {
            text.parse().map(NonZeroUsize::get).map_err(|_| refused("blockRowSize", "a positive whole number", text))
        })?;
        let encoding = choose(metadata, "encoding", ENCODINGS)?;
        Ok(Self { max_rows, encoding, compression: choose(metadata, "compression", COMPRESSIONS)? })
    }

    pub fn block(&self, batch: &RecordBatch) -> Result<BrokerResponse, QueryError> {
        let ((encoding, encode), (compression, compress)) = (self.encoding, self.compression);
        let encoded = encode(batch).map_err(status::bug)?;
        let payload = compress(&encoded).map_err(status::bug)?;
        let metadata = [
            ("rowSize", batch.num_rows().to_string()),
            ("encoding", encoding.to_owned()),
            ("compression", compression.to_owned()),
            ("originalSize", encoded.len().to_string()),
            ("compressedSize", payload.len().to_string()),
        ];
        Ok(BrokerResponse { metadata: metadata.map(|(key, value)| (key.to_owned(), value)).into(), payload })
    }
}

fn choose<T: Copy>(
    metadata: &HashMap<String, String>,
    key: &str,
    choices: &[(&'static str, T)],
) -> Result<(&'static str, T), QueryError> {
    let Some(wanted) = metadata.get(key) else { return Ok(choices[0]) };
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).copied().ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        refused(key, &format!("one of {}", names.join(", ")), wanted)
    })
}

fn refused(key: &str, expected: &str, given: &str) -> QueryError {
    QueryError::new(ErrorCode::Request, format!("`{key}` must be {expected}, not `{given}`"))
}

/// The number of columns, then each name, then each type's name.
pub fn schema(schema: &ResultSchema) -> Vec<u8> {
    let mut bytes = length(schema.types.len()).to_vec();
    for text in schema.names().chain(schema.types.iter().map(String::as_str)) {
        bytes.extend(length(text.len()));
        bytes.extend(text.as_bytes());
    }
    bytes
}

fn length(count: usize) -> [u8; 4] {
    (count as u32).to_be_bytes()
}

/// Each row as a JSON array, after its length.
fn json_rows(batch: &RecordBatch) -> Result<Vec<u8>, Box<dyn Error>> {
    let (mut bytes, mut json) = (Vec::new(), Vec::new());
    for row in 0..batch.num_rows() {
        serde_json::to_writer(&mut json, &Row(batch, row))?;
        bytes.extend(length(json.len()));
        bytes.append(&mut json);
    }
    Ok(bytes)
}

/// An IPC stream of one batch.
fn arrow_stream(batch: &RecordBatch) -> Result<Vec<u8>, Box<dyn Error>> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let batch = RecordBatch::try_from_iter(names.zip(batch.columns().iter().map(pinot_typed)))?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

/// Pinot sends decimals, timestamps and bytes as text in Arrow too.
fn pinot_typed(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Decimal256(..) | DataType::Timestamp(..) | DataType::Binary => {
            let text = |row| if let Value::Text(text) = render::value(column, row) { Some(text) } else { None };
            Arc::new((0..column.len()).map(text).collect::<StringArray>())
        }
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            // A slice shares the elements of its whole batch.
            let (first, last) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            let elements = pinot_typed(&list.values().slice(first, last - first));
            let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
            let field = Field::new_list_field(elements.data_type().clone(), true);
            Arc::new(ListArray::new(field.into(), offsets, elements, list.nulls().cloned()))
        }
        _ => column.clone(),
    }
}

fn zstandard(bytes: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&length(bytes.len())[..], &zstd::bulk::compress(bytes, 1)?].concat())
}

fn lz4(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut block = vec![0; lz4_flex::block::get_maximum_output_size(bytes.len())];
    let written =
        lz4_flex::block::compress_into(bytes, &mut block).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok([&length(bytes.len())[..], &block[..written]].concat())
}

fn read_all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}
