//! Records that have been fetched and wait for their partition's reader.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::Notify;

use super::native::{Message, Topic};
use crate::source::{FetchLimit, Records, SourceError};

const CHUNK_BYTES: usize = 2 << 20;
const SPARE_CHUNKS: usize = 16;

pub type Inboxes = Mutex<State>;

#[derive(Default)]
pub struct State {
    pub inboxes: BTreeMap<u32, Inbox>,
    pub spare: Spare,
    /// The pump waits for readers to take something.
    pub pump_waits: bool,
}

impl State {
    /// Passes on what a probe that began at `started` found, to the readers that have received nothing since.
    pub fn report(&mut self, probe: &Result<Topic, SourceError>, started: Instant) {
        for inbox in self.inboxes.values_mut().filter(|inbox| inbox.served < started) {
            match probe {
                Ok(topic) if inbox.topic.id.is_some() && topic.id != inbox.topic.id => inbox.fail(Failure::Recreated),
                Ok(_) => {}
                Err(error) => inbox.fail(Failure::Probe(error.clone())),
            }
        }
    }
}

/// Buffers go round between the pump and the readers, so that a reader with nothing to do holds none.
#[derive(Default)]
pub struct Spare(Vec<Records>);

impl Spare {
    fn take(&mut self) -> Records {
        self.0.pop().unwrap_or_default()
    }

    /// Frees what only a backlog needs.
    pub fn trim(&mut self) {
        self.0.truncate(2);
    }

    pub fn give(&mut self, mut records: Records) {
        if self.0.len() < SPARE_CHUNKS && !records.is_empty() && !records.is_oversized() {
            records.clear();
            self.0.push(records);
        }
    }
}

#[derive(Clone)]
pub enum Failure {
    Recreated,
    Probe(SourceError),
    Fetch(RDKafkaErrorCode, String),
}

struct Chunk {
    records: Records,
    /// How many of them the reader has had.
    taken: usize,
    filled: Instant,
}

pub struct Inbox {
    /// As it was when the reader opened.
    pub topic: Topic,
    /// Wakes the reader, and tells it from a later reader of the same partition.
    pub reader: Arc<Notify>,
    /// The reader's last limit. Chunks are cut to it, so that they can be handed over without a copy.
    pub limit: FetchLimit,
    /// The offset after everything here.
    pub next: i64,
    pub fetching: bool,
    /// It has never been started, and so does not wait for a new round.
    pub is_new: bool,
    /// It was stopped for holding records too long, and stays so until it has none.
    pub is_slow: bool,
    pub served: Instant,
    pub failure: Option<Failure>,
    chunks: VecDeque<Chunk>,
    /// The size of the batch that the reader is working on, and when it took it.
    lent: Option<(usize, Instant)>,
}

impl Inbox {
    pub fn new(topic: Topic, reader: Arc<Notify>, limit: FetchLimit, next: i64) -> Self {
        let (served, chunks) = (Instant::now(), VecDeque::new());
        Self {
            topic,
            reader,
            limit,
            next,
            fetching: false,
            is_new: true,
            is_slow: false,
            served,
            failure: None,
            chunks,
            lent: None,
        }
    }

    pub fn is_resting(&self) -> bool {
        !self.fetching && self.failure.is_none()
    }

    pub fn memory(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.records.memory()).sum()
    }

    pub fn lent(&self) -> usize {
        self.lent.map_or(0, |(memory, _)| memory)
    }

    /// Since when records have been waiting for the reader to take or finish them.
    pub fn oldest(&self) -> Option<Instant> {
        self.chunks.front().map(|chunk| chunk.filled).or(self.lent.map(|(_, taken)| taken))
    }

    pub fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.fetching = false;
        self.reader.notify_one();
    }

    pub fn receive(&mut self, messages: &[Message], with_headers: bool, spare: &mut Spare) {
        let limit = FetchLimit { bytes: self.limit.bytes.min(CHUNK_BYTES), ..self.limit };
        self.served = Instant::now();
        for message in messages {
            match message.error() {
                _ if self.failure.is_some() => return,
                None => {
                    if self.chunks.back().is_none_or(|chunk| chunk.taken > 0 || limit.is_reached(&chunk.records)) {
                        self.chunks.push_back(Chunk { records: spare.take(), taken: 0, filled: self.served });
                    }
                    let records = &mut self.chunks.back_mut().expect("a chunk was just added").records;
                    let mut record = records.push(message.key(), message.value(), message.timestamp_ms());
                    record.offset(message.offset());
                    if with_headers {
                        for (name, value) in message.headers() {
                            record.header(name, value);
                        }
                    }
                    self.next = message.offset() + 1;
                }
                // The end lies past any markers and aborted records.
                Some(RDKafkaErrorCode::PartitionEOF) => self.next = self.next.max(message.offset()),
                Some(code) => {
                    let reason = String::from_utf8_lossy(message.value().unwrap_or_default());
                    self.fail(Failure::Fetch(code, reason.into_owned()));
                }
            }
        }
    }

    /// Moves the oldest records, if any, to the empty `into`. Returns the offset to resume at after them.
    pub fn take(&mut self, into: &mut Records, spare: &mut Spare) -> i64 {
        if let Some(chunk) = self.chunks.front_mut() {
            let (len, limit) = (chunk.records.len(), self.limit);
            let before_last = chunk.records.bytes() - chunk.records.get(len - 1).bytes();
            if chunk.taken == 0 && len <= limit.records && before_last < limit.bytes {
                std::mem::swap(into, &mut chunk.records);
            } else {
                *into = spare.take();
                while chunk.taken < len && !limit.is_reached(into) {
                    into.push_from(&chunk.records, chunk.taken);
                    chunk.taken += 1;
                }
            }
            if chunk.taken == chunk.records.len() {
                spare.give(std::mem::take(&mut chunk.records));
                self.chunks.pop_front();
            }
        }
        self.lent = (!into.is_empty()).then(|| (into.memory(), Instant::now()));
        self.chunks.front().and_then(Chunk::first_offset).unwrap_or(self.next)
    }

    /// Frees the newest chunk, which will be fetched again. The partition must not be fetching.
    pub fn forget_newest(&mut self) {
        self.next = self.chunks.pop_back().as_ref().and_then(Chunk::first_offset).unwrap_or(self.next);
    }
}

impl Chunk {
    fn first_offset(&self) -> Option<i64> {
        self.records.offset_of(self.taken)
    }
}
