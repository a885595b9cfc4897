//! Avro container files: a header with the schema, then compressed blocks of datums.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use super::chunk::{Body, Sink};
use super::input::Input;
use super::{CHUNK_BYTES, Emit, Fault, Place};
use crate::decode::avro::{self, AvroReader, Schema};
use crate::decode::reader::Reader;

const MOST_BLOCK_BYTES: usize = 256 << 20;
/// Records can take no bytes at all.
const MOST_EMPTY_RECORDS: usize = 1 << 16;

pub(super) fn split(input: Input, emit: Emit) -> Result<(), Fault> {
    if !input.window.starts_with(b"Obj\x01") {
        return Err(Fault::new("it is not an Avro container file"));
    }
    let file = &mut input.into_reader();
    take(file, 4)?;
    let mut metadata = read_metadata(file)?;
    let text = String::from_utf8(metadata.remove(&b"avro.schema"[..]).unwrap_or_default()).map_err(Fault::new)?;
    let schema =
        Schema::parse(&text, []).map_err(|error| Fault::new(format_args!("its schema is invalid: {error}")))?;
    let (schema, codec) = (Arc::new(schema), metadata.remove(&b"avro.codec"[..]).unwrap_or_else(|| b"null".to_vec()));
    let marker = take(file, 16)?;
    let (mut first, mut datums, mut count) = (1, Vec::new(), 0);
    loop {
        let block_count = long(file)?;
        if let Some(block_count) = block_count {
            let (block, before) = (bytes(file)?, datums.len());
            if take(file, 16)? != marker {
                return Err(Fault::new("it is damaged: a block does not end with the file's marker"));
            }
            decompress(&codec, &block, &mut datums)?;
            count += usize::try_from(block_count)
                .ok()
                .filter(|&count| count <= datums.len() - before + MOST_EMPTY_RECORDS)
                .ok_or_else(|| Fault::new("it is damaged: a block claims more records than it can hold"))?;
        }
        if block_count.is_none() || datums.len().max(count) >= CHUNK_BYTES {
            let body = Body::Avro { datums: std::mem::take(&mut datums), count, schema: schema.clone() };
            if !emit(Place::Record(first), body) || block_count.is_none() {
                return Ok(());
            }
            first += std::mem::take(&mut count) as u64;
        }
    }
}

fn read_metadata(file: &mut impl Read) -> Result<HashMap<Vec<u8>, Vec<u8>>, Fault> {
    let mut metadata = HashMap::new();
    loop {
        let count = long(file)?.ok_or_else(cut_short)?;
        if count == 0 {
            return Ok(metadata);
        } else if count < 0 {
            // The block's size in bytes.
            long(file)?;
        }
        for _ in 0..count.unsigned_abs() {
            let (key, value) = (bytes(file)?, bytes(file)?);
            metadata.extend(matches!(&key[..], b"avro.schema" | b"avro.codec").then_some((key, value)));
        }
    }
}

fn decompress(codec: &[u8], block: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let reader: Box<dyn Read> = match codec {
        b"null" => Box::new(block),
        b"deflate" => Box::new(flate2::read::DeflateDecoder::new(block)),
        b"zstandard" => Box::new(zstd::Decoder::new(block)?),
        b"bzip2" => Box::new(bzip2::read::BzDecoder::new(block)),
        b"xz" => Box::new(lzma_rust2::XzReader::new(block, false)),
        b"snappy" => {
            let (block, checksum) = block.split_last_chunk().ok_or_else(cut_short)?;
            check_size(snap::raw::decompress_len(block).map_err(io::Error::from)?)?;
            let plain = snap::raw::Decoder::new().decompress_vec(block).map_err(io::Error::from)?;
            if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
                return Err(Fault::new("it is damaged: a block's checksum does not match"));
            }
            Box::new(io::Cursor::new(plain))
        }
        other => return Err(Fault::new(format_args!("its codec `{}` is not known", other.escape_ascii()))),
    };
    check_size(reader.take(MOST_BLOCK_BYTES as u64 + 1).read_to_end(out)?).map(drop)
}

fn check_size(bytes: usize) -> Result<usize, Fault> {
    let too_large = || Fault::new(format_args!("a block is larger than the limit of {} MiB", MOST_BLOCK_BYTES >> 20));
    if bytes > MOST_BLOCK_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn cut_short() -> Fault {
    Fault::new("it ends in the middle of a block")
}

/// `None` at the end of the file.
fn long(file: &mut impl Read) -> Result<Option<i64>, Fault> {
    let mut encoded = Vec::new();
    while encoded.len() < 10 && encoded.last().is_none_or(|byte| byte & 0x80 != 0) {
        if file.take(1).read_to_end(&mut encoded)? == 0 {
            return if encoded.is_empty() { Ok(None) } else { Err(cut_short()) };
        }
    }
    Ok(Some(avro::Input::new(&encoded).long()?))
}

fn bytes(file: &mut impl Read) -> Result<Vec<u8>, Fault> {
    let length = long(file)?.ok_or_else(cut_short)?;
    take(file, check_size(length.try_into().unwrap_or(usize::MAX))?)
}

fn take(file: &mut impl Read, length: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    if file.take(length as u64).read_to_end(&mut bytes)? < length { Err(cut_short()) } else { Ok(bytes) }
}

pub(super) fn decode(sink: &mut impl Sink, mut datums: &[u8], count: usize, schema: &Schema) -> Result<(), Fault> {
    for _ in 0..count {
        let mut reader = AvroReader::new(schema, datums);
        sink.read_record(&mut reader, schema.root)?;
        datums = &datums[reader.position()..];
    }
    if datums.is_empty() { Ok(()) } else { Err(Fault::new("it is damaged: a block holds more than its records")) }
}
