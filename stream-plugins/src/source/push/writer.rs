//! Commits the write requests that are waiting as one entry.

use std::sync::Arc;
use std::time::Duration;

use gamay_spec::Position;
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::format::{self, Entry, Request};
use super::{AppendError, Appended, Log, MOST_UNREAD_BYTES};
use crate::source::now_ms;

const GROUP_BYTES: usize = 4 << 20;
const WAIT_FOR_READER: Duration = Duration::from_secs(5);
/// After this many attempts at a put, its requests are told that the outcome is unknown.
const PATIENT_ATTEMPTS: u32 = 4;
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

pub struct Pending {
    pub request: Request,
    pub reply: Reply,
}

type Reply = oneshot::Sender<Result<Appended, AppendError>>;

pub struct Writer {
    pub log: Arc<Log>,
    pub id: u64,
    pub requests: mpsc::Receiver<Pending>,
}

impl Writer {
    /// Ends when the log is dropped or another process has taken it over.
    pub async fn run(mut self) {
        while let Some(first) = self.requests.recv().await {
            let mut tail = self.log.tail.subscribe();
            let room = tail.wait_for(|tail| tail.unread_bytes < MOST_UNREAD_BYTES);
            let has_room = tokio::time::timeout(WAIT_FOR_READER, room).await.is_ok();
            let (entry, replies) = self.gather(first, has_room);
            if !entry.requests.is_empty() && !self.commit(entry, replies).await {
                return;
            }
        }
    }

    /// Answers the requests that need no write, and makes an entry of the others. A reply's flag marks a repeat.
    fn gather(&mut self, first: Pending, has_room: bool) -> (Entry, Vec<(Reply, bool)>) {
        let mut entry = Entry { writer: self.id, time_ms: now_ms(), requests: Vec::new() };
        let (mut replies, mut bytes) = (Vec::new(), 0);
        let keys = self.log.keys.lock();
        let waiting = self.requests.len();
        let others = std::iter::from_fn(|| self.requests.try_recv().ok()).take(waiting);
        for Pending { request, reply } in std::iter::once(first).chain(others) {
            // Whether the key came with the same rows before, and in which entry unless it is this one.
            let earlier = request.fingerprint.and_then(|new| {
                let mut grouped = entry.requests.iter().filter_map(|request| request.fingerprint);
                let stored = keys.get(&new).map(|(rows, number)| (rows == new.rows, Some(number)));
                stored.or_else(|| grouped.find(|old| old.key() == new.key()).map(|old| (old.rows == new.rows, None)))
            });
            match earlier {
                Some((false, _)) => drop(reply.send(Err(AppendError::KeyReused))),
                Some((true, Some(number))) => drop(reply.send(Ok(appended(number, true)))),
                Some((true, None)) => replies.push((reply, true)),
                None if !has_room => drop(reply.send(Err(AppendError::Backlog))),
                None => {
                    bytes += request.encoded_len();
                    entry.requests.push(request);
                    replies.push((reply, false));
                }
            }
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        (entry, replies)
    }

    /// Returns whether writing can go on. No later entry is written until this one's fate is known.
    async fn commit(&mut self, entry: Entry, mut replies: Vec<(Reply, bool)>) -> bool {
        let (number, object) = (self.log.tail.borrow().end(), format::encode(&entry));
        let mut backoff = Duration::from_millis(25);
        for attempt in 1.. {
            let error = match self.log.store.create(number, &object).await {
                Ok(true) => break,
                Ok(false) => return false,
                Err(error) => error.to_string(),
            };
            if attempt >= PATIENT_ATTEMPTS {
                for (reply, _) in replies.drain(..) {
                    let _ = reply.send(Err(AppendError::Unconfirmed { reason: error.clone() }));
                }
            }
            let retry = tokio::time::Instant::now() + backoff;
            backoff = LONGEST_BACKOFF.min(2 * backoff);
            while replies.is_empty()
                && let Ok(pending) = tokio::time::timeout_at(retry, self.requests.recv()).await
            {
                let Some(Pending { reply, .. }) = pending else { return false };
                let _ = reply.send(Err(AppendError::Unconfirmed { reason: error.clone() }));
            }
            tokio::time::sleep_until(retry).await;
        }
        self.log.add(entry);
        for (reply, duplicate) in replies {
            let _ = reply.send(Ok(appended(number, duplicate)));
        }
        true
    }
}

fn appended(number: u64, duplicate: bool) -> Appended {
    Appended { position_after: Position::Push { next_entry: number + 1 }, duplicate }
}
