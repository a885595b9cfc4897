//! Turns a ledger's entries into messages: joins chunks, decompresses and splits batches.

use std::collections::HashMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use gamay_spec::PulsarMessageId;
use prost::Message as _;
use pulsar::message::proto::CompressionType;
use pulsar::message::{Metadata, Payload};

/// For one entry once decompressed, and for all of a partition's unfinished chunked messages.
const MOST_BYTES: usize = 256 << 20;
/// A chunked message that is still unfinished this much later was abandoned by its producer.
const CHUNK_PATIENCE_MS: u64 = 10 * 60 * 1000;

pub struct Message {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub properties: Vec<Property>,
}

#[derive(prost::Message)]
pub struct Property {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

/// The protocol's `SingleMessageMetadata`, which precedes each message of a batch.
#[derive(prost::Message)]
struct Header {
    #[prost(message, repeated, tag = 1)]
    properties: Vec<Property>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    key: Option<Bytes>,
    #[prost(uint32, tag = 3)]
    size: u32,
    #[prost(bool, tag = 6)]
    key_is_base64: bool,
    #[prost(bool, tag = 9)]
    null_value: bool,
    #[prost(bool, tag = 10)]
    null_key: bool,
}

impl Header {
    fn into_message(self, data: Bytes) -> Result<Message, String> {
        let key = match self.key.filter(|_| !self.null_key) {
            Some(key) if self.key_is_base64 => Some(BASE64_STANDARD.decode(key).map_err(text)?.into()),
            key => key,
        };
        Ok(Message { key, value: (!self.null_value).then_some(data), properties: self.properties })
    }
}

/// The messages of a whole entry.
pub fn unpack(Payload { metadata, data }: Payload) -> Result<Vec<Message>, String> {
    if !metadata.encryption_keys.is_empty() {
        return Err("it is encrypted end to end".into());
    }
    let mut data = Bytes::from(decompress(&metadata, data)?);
    let Some(count) = metadata.num_messages_in_batch else {
        let header = Header {
            key_is_base64: metadata.partition_key_b64_encoded(),
            null_value: metadata.null_value(),
            null_key: metadata.null_partition_key(),
            key: metadata.partition_key.map(Bytes::from),
            properties: Vec::from_iter(
                metadata
                    .properties
                    .into_iter()
                    .map(|pair| Property { name: pair.key.into(), value: pair.value.into() }),
            ),
            size: 0,
        };
        return Ok(vec![header.into_message(data)?]);
    };
    let split = |data: &mut Bytes, size: u32| {
        (size as usize <= data.len()).then(|| data.split_to(size as usize)).ok_or("its batch is cut short")
    };
    let message = |_| {
        let header_size = split(&mut data, 4)?.get_u32();
        let header = Header::decode(split(&mut data, header_size)?).map_err(text)?;
        let value = split(&mut data, header.size)?;
        header.into_message(value)
    };
    (0..count).map(message).collect()
}

fn decompress(metadata: &Metadata, data: Vec<u8>) -> Result<Vec<u8>, String> {
    let size = metadata.uncompressed_size() as usize;
    if size > MOST_BYTES {
        return Err(format!("it holds {size} bytes, and the limit is {MOST_BYTES}"));
    }
    let fill = |decode: &dyn Fn(&mut [u8]) -> Result<usize, String>| {
        let mut bytes = vec![0; size];
        let len = decode(&mut bytes)?;
        if len == size { Ok(bytes) } else { Err(format!("it decompresses to {len} bytes instead of {size}")) }
    };
    match CompressionType::try_from(metadata.compression.unwrap_or_default()).map_err(text)? {
        CompressionType::None => Ok(data),
        CompressionType::Lz4 => fill(&|out| lz4_flex::block::decompress_into(&data, out).map_err(text)),
        CompressionType::Zlib => fill(&|out| read_all(flate2::bufread::ZlibDecoder::new(&data[..]), out)),
        CompressionType::Zstd => fill(&|out| zstd::bulk::decompress_to_buffer(&data, out).map_err(text)),
        // The Rust client writes Snappy's framed format, which starts with this. All others write raw blocks.
        CompressionType::Snappy if data.starts_with(b"\xff\x06\0\0sNaPpY") => {
            fill(&|out| read_all(snap::read::FrameDecoder::new(&data[..]), out))
        }
        CompressionType::Snappy => fill(&|out| snap::raw::Decoder::new().decompress(&data, out).map_err(text)),
    }
}

fn read_all(mut decoder: impl Read, out: &mut [u8]) -> Result<usize, String> {
    decoder.read_exact(out).map(|()| out.len()).map_err(text)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// Chunked messages whose last chunk has yet to come. Those of different producers may interleave.
#[derive(Default)]
pub struct Chunks(HashMap<String, Unfinished>);

struct Unfinished {
    first: PulsarMessageId,
    published_ms: u64,
    received: i32,
    data: Vec<u8>,
}

impl Chunks {
    /// Where reading must resume for these messages to be whole.
    pub fn oldest(&self) -> Option<PulsarMessageId> {
        self.0.values().map(|unfinished| unfinished.first).min()
    }

    /// Returns the entry itself, or the whole message that it completes.
    pub fn join(&mut self, id: PulsarMessageId, mut entry: Payload) -> Result<Option<Payload>, String> {
        let metadata = &entry.metadata;
        self.0
            .retain(|_, unfinished| metadata.publish_time.saturating_sub(unfinished.published_ms) < CHUNK_PATIENCE_MS);
        if metadata.num_chunks_from_msg() <= 1 {
            return Ok(Some(entry));
        }
        if self.0.values().map(|unfinished| unfinished.data.len()).sum::<usize>() + entry.data.len() > MOST_BYTES {
            return Err(format!("its unfinished chunked messages hold over {MOST_BYTES} bytes"));
        }
        if metadata.chunk_id() == 0 {
            let unfinished =
                Unfinished { first: id, published_ms: metadata.publish_time, received: 0, data: Vec::new() };
            self.0.insert(metadata.uuid().to_owned(), unfinished);
        }
        // Otherwise the chunk was sent twice, or its message began before the place where reading started.
        let expected = self.0.get_mut(metadata.uuid()).filter(|unfinished| unfinished.received == metadata.chunk_id());
        let Some(unfinished) = expected else { return Ok(None) };
        unfinished.data.append(&mut entry.data);
        unfinished.received += 1;
        if unfinished.received < metadata.num_chunks_from_msg() {
            return Ok(None);
        }
        Ok(self.0.remove(metadata.uuid()).map(|whole| Payload { metadata: entry.metadata.clone(), data: whole.data }))
    }
}
