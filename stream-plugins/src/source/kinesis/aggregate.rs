//! The Kinesis Producer Library's format for many user records in one.

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: &[u8] = &[0xF3, 0x89, 0x9A, 0xC2];

#[derive(Message)]
struct Aggregate {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    keys: Vec<Bytes>,
    #[prost(message, repeated, tag = 3)]
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint64, tag = 1)]
    key_index: u64,
    #[prost(bytes = "bytes", tag = 3)]
    data: Bytes,
}

/// The key and data of each user record, or `None` for an ordinary record.
pub fn unpack(data: &Bytes) -> Option<Vec<(Bytes, Bytes)>> {
    let (body, digest) = data.strip_prefix(MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(body)[..] != digest[..] {
        return None;
    }
    let Aggregate { keys, parts } = Aggregate::decode(data.slice_ref(body)).ok()?;
    parts.into_iter().map(|part| Some((keys.get(usize::try_from(part.key_index).ok()?)?.clone(), part.data))).collect()
}
