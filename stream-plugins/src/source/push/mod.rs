//! The log behind the write API: a stream of one partition, made of numbered objects in the deep store.
//!
//! # Invariants
//! - Entries are numbered without gaps, and each is made with a conditional put.
//! - Opening the log takes the next number with an empty entry, a fence, which is never trimmed. That is the number
//!   the previous owner would write next, so it can never append again.
//! - A checkpoint holding the idempotency keys is written before the entries that it replaces are deleted.

mod format;
mod keys;
mod store;
mod verify;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use gamay_spec::{PartitionId, Position, Start};
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};

use self::format::{Checkpoint, Entry, Fingerprint, Name, Request, Row};
use self::keys::Keys;
use self::store::Store;
use self::writer::{Pending, Writer};
use super::{
    FetchLimit, Fetched, Lag, Partition, PartitionReader, Records, Source, SourceError, age_ms, now_ms, start_time_ms,
};

const STREAM: &str = PartitionId::PUSH_STREAM;
const MISSING: &str = "it is missing";
const MOST_REQUEST_BYTES: usize = 256 << 20;
const MOST_UNREAD_BYTES: usize = 64 << 20;
const MOST_WAITING_REQUESTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The rows are visible once the table's position is no longer before this.
    pub position_after: Position,
    /// The key was used before with the same rows, and nothing was written.
    pub duplicate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("this idempotency key was already used with other rows; give each request its own key")]
    KeyReused,

    #[error("the request holds {bytes} bytes of rows, and the limit is {MOST_REQUEST_BYTES}; split it")]
    TooLarge { bytes: usize },

    #[error("the table has yet to apply earlier writes; check that it is not paused or failing, then try again")]
    Backlog,

    #[error("another process has taken over this table; send the request there")]
    Fenced,

    #[error("the deep store did not confirm the write ({reason}); try again with the same idempotency key")]
    Unconfirmed { reason: String },
}

pub struct PushLog {
    log: Arc<Log>,
    requests: mpsc::Sender<Pending>,
}

struct Log {
    store: Store,
    keys: Mutex<Keys>,
    tail: watch::Sender<Tail>,
}

/// The entries that have not been trimmed.
struct Tail {
    first: u64,
    entries: VecDeque<Summary>,
    unread_bytes: usize,
}

struct Summary {
    rows: u64,
    time_ms: i64,
    /// Kept until it has been read once.
    unread: Option<Arc<Entry>>,
}

impl Tail {
    fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// The place of a position in `entries`.
    fn index(&self, position: &Position) -> Result<usize, SourceError> {
        let &Position::Push { next_entry } = position else {
            return Err(SourceError::foreign_position(STREAM, position));
        };
        if next_entry < self.first {
            let lost = format!("entries {next_entry} to {}", self.first - 1);
            Err(SourceError::Expired { stream: STREAM.into(), partition: 0, lost })
        } else if next_entry > self.end() {
            let (position, end) = (position.to_string(), self.end().to_string());
            Err(SourceError::PastEnd { stream: STREAM.into(), partition: 0, position, end })
        } else {
            Ok((next_entry - self.first) as usize)
        }
    }

    fn take_unread(&mut self, index: usize) -> Option<Arc<Entry>> {
        self.entries[index].unread.take().inspect(|entry| self.unread_bytes -= memory(entry))
    }

    /// Gives up the memory of the entries that a reader at `index` will not ask for.
    fn skip_to(&mut self, index: usize) {
        (0..index).for_each(|index| drop(self.take_unread(index)));
    }
}

fn memory(entry: &Entry) -> usize {
    entry.encoded_len() + entry.rows().count() * size_of::<Row>()
}

impl Log {
    fn add(&self, entry: Entry) {
        self.keys.lock().insert_all(self.tail.borrow().end(), &entry);
        self.tail.send_modify(|tail| {
            // Only recovery adds entries past the limit. They are read from the store again.
            let keep = tail.unread_bytes < MOST_UNREAD_BYTES;
            tail.unread_bytes += if keep { memory(&entry) } else { 0 };
            let (rows, time_ms) = (entry.rows().count() as u64, entry.time_ms);
            tail.entries.push_back(Summary { rows, time_ms, unread: keep.then(|| Arc::new(entry)) });
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Tail) -> T) -> T {
        let mut result = None;
        self.tail.send_modify(|tail| result = Some(change(tail)));
        result.expect("the closure has run")
    }
}

impl PushLog {
    /// The position of a table that has read nothing.
    pub const START: Position = Position::Push { next_entry: 0 };

    /// Takes the log over from any earlier owner. `committed` is the table's last committed position.
    ///
    /// The writer runs as a task on the current runtime.
    pub async fn open(store: Arc<dyn ObjectStore>, prefix: Path, committed: &Position) -> Result<Self, SourceError> {
        let store = Store { objects: store, prefix };
        let overtaken = || SourceError::unavailable(STREAM, AppendError::Fenced);
        let Range { start: first, end } = store.untrimmed().await?;
        let mut keys = Keys::default();
        if first > 0 {
            let checkpoint: Checkpoint = store.get(Name::Checkpoint(first)).await?.ok_or_else(overtaken)?;
            checkpoint.keys.into_iter().for_each(|used| keys.insert(used));
        }
        let tail = watch::Sender::new(Tail { first, entries: VecDeque::new(), unread_bytes: 0 });
        let log = Arc::new(Log { store, keys: Mutex::new(keys), tail });

        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        let fence = Entry { writer: id, time_ms: now_ms(), requests: Vec::new() };
        let mut number = first;
        loop {
            if let Some(entry) = log.store.get(Name::Entry(number)).await? {
                log.add(entry);
                number += 1;
                continue;
            }
            // A fence in the place of a lost entry would hide the loss.
            log.tail.borrow().index(committed)?;
            if number < end {
                let is_trimmed = log.store.untrimmed().await?.start > number;
                return Err(if is_trimmed { overtaken() } else { log.store.unreadable(Name::Entry(number), MISSING) });
            }
            if log.store.create(number, &format::encode(&fence)).await? {
                break;
            }
        }
        // If a newer owner trimmed meanwhile, the number may have been free only because of that.
        if log.store.untrimmed().await?.start > number {
            return Err(overtaken());
        }
        log.add(fence);
        log.change(|tail| tail.index(committed).map(|index| tail.skip_to(index)))?;

        let (requests, waiting) = mpsc::channel(MOST_WAITING_REQUESTS);
        tokio::spawn(Writer { log: log.clone(), id, requests: waiting }.run());
        Ok(Self { log, requests })
    }

    /// Fails as [`PushLog::append`] would if the key came with other rows before.
    pub fn check_key(&self, idempotency_key: &str, rows: &Records) -> Result<(), AppendError> {
        let new = Fingerprint::new(idempotency_key, rows);
        let is_reused = self.log.keys.lock().get(&new).is_some_and(|(rows, _)| rows != new.rows);
        if is_reused { Err(AppendError::KeyReused) } else { Ok(()) }
    }

    /// Returns once the rows are durable. They reach the reader in one fetch, stamped with the log's time.
    pub async fn append(&self, idempotency_key: Option<&str>, rows: Records) -> Result<Appended, AppendError> {
        if rows.bytes() > MOST_REQUEST_BYTES {
            return Err(AppendError::TooLarge { bytes: rows.bytes() });
        }
        let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
        let request = Request {
            fingerprint: idempotency_key.map(|key| Fingerprint::new(key, &rows)),
            rows: rows.iter().map(|row| Row { key: copy(row.key), value: copy(row.value) }).collect(),
        };
        drop(rows);
        // The writer ends, and drops what is waiting, only when it is fenced.
        let (reply, answer) = oneshot::channel();
        self.requests.send(Pending { request, reply }).await.map_err(|_| AppendError::Fenced)?;
        answer.await.map_err(|_| AppendError::Fenced)?
    }
}

#[async_trait]
impl Source for PushLog {
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError> {
        Ok(Partition::numbered(1))
    }

    async fn position_at(&self, _: u32, start: Start) -> Result<Position, SourceError> {
        let tail = self.log.tail.borrow();
        let skipped = match start_time_ms(start) {
            Some(time) => tail.entries.iter().take_while(|entry| entry.time_ms < time).count(),
            None if start == Start::Earliest => 0,
            None => tail.entries.len(),
        };
        Ok(Position::Push { next_entry: tail.first + skipped as u64 })
    }

    async fn parse_position(&self, _: u32, text: &str) -> Result<Position, SourceError> {
        let next_entry = text.parse().map_err(|_| SourceError::bad_position(STREAM, text, "an entry's number"))?;
        let position = Position::Push { next_entry };
        self.log.tail.borrow().index(&position).map(|_| position)
    }

    async fn open(&self, _: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError> {
        let next = self.log.change(|tail| {
            let index = tail.index(&position)?;
            tail.skip_to(index);
            Ok(tail.first + index as u64)
        })?;
        Ok(Box::new(Reader { log: self.log.clone(), next }))
    }

    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError> {
        let tail = self.log.tail.borrow();
        let lag = |(_, position): &(u32, Position)| {
            let unread = tail.entries.range(tail.index(position)?..).filter(|entry| entry.rows > 0);
            Ok(Lag {
                time_ms: Some(unread.clone().next().map_or(0, |entry| age_ms(entry.time_ms))),
                records: Some(unread.map(|entry| entry.rows).sum()),
                end: Some(tail.end().to_string()),
            })
        };
        positions.iter().map(lag).collect()
    }

    async fn committed(&self, _: u32, position: &Position) -> Result<(), SourceError> {
        let (index, first) = {
            let tail = self.log.tail.borrow();
            (tail.index(position)?, tail.first)
        };
        if index > 0 {
            let number = first + index as u64;
            let keys = self.log.keys.lock().before(number);
            self.log.store.trim(number, &Checkpoint { keys }).await?;
            self.log.change(|tail| {
                let count = number.saturating_sub(tail.first);
                tail.skip_to(count as usize);
                tail.entries.drain(..count as usize);
                tail.first += count;
            });
        }
        Ok(())
    }
}

struct Reader {
    log: Arc<Log>,
    next: u64,
}

#[async_trait]
impl PartitionReader for Reader {
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError> {
        into.clear();
        let mut tail = self.log.tail.subscribe();
        let end = tail.wait_for(|tail| tail.end() > self.next).await.expect("the log holds the sender").end();
        while self.next < end && !limit.is_reached(into) {
            let (name, position) = (Name::Entry(self.next), Position::Push { next_entry: self.next });
            let entry = match self.log.change(|tail| tail.index(&position).map(|index| tail.take_unread(index)))? {
                Some(entry) => entry,
                None => {
                    let stored = self.log.store.get(name).await?;
                    Arc::new(stored.ok_or_else(|| self.log.store.unreadable(name, MISSING))?)
                }
            };
            for (index, row) in entry.rows().enumerate() {
                let mut record = into.push(row.key.as_deref(), row.value.as_deref(), entry.time_ms);
                record.id(format_args!("{}:{index}", self.next));
            }
            self.next += 1;
        }
        Ok(Fetched { position: Position::Push { next_entry: self.next }, finished: false })
    }
}
