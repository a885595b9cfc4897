//! Byte strings compressed in chunks of bounded size, so that reading one costs little and a huge one affects no other.

use std::io;

use arrow::array::BinaryArray;
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use gamay_spec::Codec;

use super::{Numbers, SectionReader, SectionWriter, StringsBuilder};
use crate::error::Malformed;

const CHUNK_BYTES: usize = 32 << 10;
const ZSTD_LEVEL: i32 = 3;
/// By their numbers in a file.
const CODECS: [Codec; 3] = [Codec::Lz4, Codec::Zstd, Codec::Snappy];

#[derive(Clone)]
pub(crate) struct Chunks {
    codec: Codec,
    /// Into the uncompressed bytes, which are cut every `CHUNK_BYTES` wherever the values end.
    offsets: Numbers,
    chunk_ends: ScalarBuffer<u64>,
    compressed: ScalarBuffer<u8>,
}

impl Chunks {
    pub fn write(strings: StringsBuilder, codec: Codec, out: &mut SectionWriter) -> io::Result<()> {
        let mut zstd = (codec == Codec::Zstd).then(|| zstd::bulk::Compressor::new(ZSTD_LEVEL)).transpose()?;
        let (mut compressed, mut chunk_ends) = (Vec::with_capacity(strings.bytes.len() / 2), Vec::new());
        let mut snappy = (codec == Codec::Snappy).then(snap::raw::Encoder::new);
        // Room for what any of the codecs makes of bytes that do not compress.
        let mut scratch = vec![0; 2 * CHUNK_BYTES];
        for chunk in strings.bytes.chunks(CHUNK_BYTES) {
            let len = match (&mut zstd, &mut snappy) {
                (_, Some(snappy)) => snappy.compress(chunk, &mut scratch)?,
                (Some(zstd), _) => zstd.compress_to_buffer(chunk, &mut scratch[..])?,
                (None, None) => lz4_flex::block::compress_into(chunk, &mut scratch).map_err(invalid)?,
            };
            compressed.extend_from_slice(&scratch[..len]);
            chunk_ends.push(compressed.len() as u64);
        }
        out.number(CODECS.iter().position(|&known| known == codec).expect("the column is compressed"))?;
        strings.offsets.write(out)?;
        out.slice(&chunk_ends)?;
        out.slice(&compressed)
    }

    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        let codec = *CODECS.get(from.number()?).ok_or(Malformed("its codec is unknown"))?;
        Ok(Self { codec, offsets: Numbers::read(from)?, chunk_ends: from.slice()?, compressed: from.slice()? })
    }

    pub fn value_len(&self, at: usize) -> usize {
        self.offsets.span(at).len()
    }

    /// The strings at `positions`, which do not descend.
    pub fn gather(&self, positions: &[u32]) -> io::Result<BinaryArray> {
        let spans = self.offsets.spans(positions);
        let offsets = OffsetBuffer::<i32>::from_lengths(spans.clone().map(|span| span.len()));
        let mut bytes = Vec::with_capacity(offsets[offsets.len() - 1] as usize);
        let (mut open, mut chunk) = (None, vec![0; CHUNK_BYTES]);
        for mut span in spans {
            while !span.is_empty() {
                let (number, within) = (span.start / CHUNK_BYTES, span.start % CHUNK_BYTES);
                if open.replace(number) != Some(number) {
                    self.decompress(number, &mut chunk)?;
                }
                let len = span.len().min(CHUNK_BYTES - within);
                bytes.extend_from_slice(&chunk[within..within + len]);
                span.start += len;
            }
        }
        Ok(BinaryArray::new(offsets, bytes.into(), None))
    }

    fn decompress(&self, number: usize, chunk: &mut [u8]) -> io::Result<usize> {
        let start = number.checked_sub(1).map_or(0, |before| self.chunk_ends[before]);
        let compressed = &self.compressed[start as usize..self.chunk_ends[number] as usize];
        match self.codec {
            Codec::Snappy => Ok(snap::raw::Decoder::new().decompress(compressed, chunk)?),
            Codec::Zstd => zstd::bulk::decompress_to_buffer(compressed, chunk),
            _ => lz4_flex::block::decompress_into(compressed, chunk).map_err(invalid),
        }
    }
}

fn invalid(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}
