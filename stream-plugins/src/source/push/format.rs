//! The push log's objects: their names, and their versioned, checksummed contents.

use bytes::Bytes;
use object_store::path::Path;
use prost::Message;

const MAGIC: &[u8; 4] = b"GMPL";
const VERSION: u8 = 1;

/// The write requests that were committed together. One without any is a fence.
#[derive(Message)]
pub struct Entry {
    /// Tells a writer's own entry from another's with the same rows.
    #[prost(fixed64, required, tag = 1)]
    pub writer: u64,
    #[prost(sfixed64, required, tag = 2)]
    pub time_ms: i64,
    #[prost(message, repeated, tag = 3)]
    pub requests: Vec<Request>,
}

impl Entry {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.requests.iter().flat_map(|request| &request.rows)
    }
}

#[derive(Message)]
pub struct Request {
    #[prost(message, optional, tag = 1)]
    pub fingerprint: Option<Fingerprint>,
    #[prost(message, repeated, tag = 2)]
    pub rows: Vec<Row>,
}

#[derive(Message)]
pub struct Row {
    #[prost(bytes = "bytes", optional, tag = 1)]
    pub key: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub value: Option<Bytes>,
}

/// The digests of an idempotency key and of the rows that came with it.
#[derive(Clone, Copy, Message)]
pub struct Fingerprint {
    #[prost(fixed64, tag = 1)]
    pub key_high: u64,
    #[prost(fixed64, tag = 2)]
    pub key_low: u64,
    #[prost(fixed64, tag = 3)]
    pub rows: u64,
}

#[derive(Clone, Copy, Message)]
pub struct UsedKey {
    #[prost(message, required, tag = 1)]
    pub fingerprint: Fingerprint,
    #[prost(uint64, tag = 2)]
    pub entry: u64,
    #[prost(int64, tag = 3)]
    pub time_ms: i64,
}

/// Stands in for the entries before its number, once they are trimmed.
#[derive(Message)]
pub struct Checkpoint {
    #[prost(message, repeated, tag = 1)]
    pub keys: Vec<UsedKey>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Name {
    Entry(u64),
    Checkpoint(u64),
}

impl Name {
    pub fn path(self, prefix: &Path) -> Path {
        prefix.clone().join(match self {
            Self::Entry(number) => format!("{number:020}.entry"),
            Self::Checkpoint(number) => format!("{number:020}.checkpoint"),
        })
    }

    pub fn of(path: &Path) -> Option<Self> {
        match path.filename()?.split_once('.')? {
            (number, "entry") => number.parse().ok().map(Self::Entry),
            (number, "checkpoint") => number.parse().ok().map(Self::Checkpoint),
            _ => None,
        }
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    let mut object = [&MAGIC[..], &[VERSION]].concat();
    object.reserve(message.encoded_len() + 4);
    message.encode(&mut object).expect("a vector has room");
    object.extend(crc32fast::hash(&object).to_le_bytes());
    object.into()
}

pub fn decode<M: Message + Default>(object: &Bytes) -> Result<M, String> {
    let (body, checksum) = object.split_last_chunk().ok_or("it is cut short")?;
    match body.strip_prefix(MAGIC) {
        Some([version, ..]) if *version > VERSION => {
            Err(format!("it has format version {version}, and this Gamay reads up to {VERSION}; upgrade Gamay"))
        }
        _ if crc32fast::hash(body) != u32::from_le_bytes(*checksum) => Err("its checksum does not match".into()),
        Some([VERSION, message @ ..]) => M::decode(object.slice_ref(message)).map_err(|error| error.to_string()),
        _ => Err("it is not part of a push log".into()),
    }
}
