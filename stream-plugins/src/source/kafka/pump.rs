//! One thread that moves records from librdkafka's queue to the partitions' inboxes, within one memory budget.
//!
//! When the inboxes are full the pump leaves the queue alone, and librdkafka stops fetching. Two things would then go
//! wrong, and both are cured by stopping some partitions for a while:
//! - A slow reader's records would fill the budget and hold up every other reader.
//! - librdkafka resumes with the same partitions each time, and a fetch has no room for the rest.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;

use super::inbox::{Failure, Inbox, Inboxes, State};
use super::native::{Client, Topic};
use crate::source::{Allowance, REQUEST_TIMEOUT};

/// For records that readers have yet to finish with, and as much again for the inboxes of slow readers.
const FULL_BUDGET: usize = 16 << 20;
const SMALLEST_BUDGET: usize = 256 << 10;
const MESSAGES_PER_CALL: usize = 512;
/// How long some partitions may keep the fetches to themselves.
const TURN: Duration = Duration::from_millis(100);
/// A reader is slow if it has left a record waiting for this long.
const SLOW: Duration = Duration::from_millis(500);
/// Logs and errors do not wake the pump.
const IDLE: Duration = Duration::from_secs(5);

/// The thread ends when this is dropped.
pub struct PumpHandle {
    alive: Option<Arc<()>>,
    thread: Thread,
}

impl PumpHandle {
    pub fn wake(&self) {
        self.thread.unpark();
    }
}

impl Drop for PumpHandle {
    fn drop(&mut self) {
        self.alive = None;
        self.wake();
    }
}

pub struct Pump {
    pub client: Client,
    pub stream: String,
    pub inboxes: Arc<Inboxes>,
    pub with_headers: bool,
    /// What the client has been told of the topic.
    pub known: Topic,
    pub allowance: Arc<Allowance>,
}

impl Pump {
    pub fn spawn(self) -> std::io::Result<PumpHandle> {
        let alive = Arc::new(());
        let watch = Arc::downgrade(&alive);
        let thread = thread::Builder::new().name("kafka-pump".into()).spawn(move || self.run(&watch))?;
        Ok(PumpHandle { alive: Some(alive), thread: thread.thread().clone() })
    }

    fn budget(&self) -> usize {
        self.allowance.current(FULL_BUDGET).max(SMALLEST_BUDGET)
    }

    fn run(mut self, alive: &Weak<()>) {
        self.client.wake_this_thread();
        // Since when the readers have been unable to keep up.
        let mut turn_began: Option<Instant> = None;
        let mut last_full = Instant::now();
        while alive.strong_count() > 0 {
            self.client.serve_events();
            let (queued, buffered) = (self.client.queued(), in_play(&self.inboxes.lock()));
            let full = queued > 0 && buffered >= self.budget();
            if full {
                last_full = Instant::now();
                turn_began.get_or_insert(last_full);
            } else {
                self.drain(queued);
            }
            if buffered == 0 && last_full.elapsed() > IDLE {
                self.inboxes.lock().spare.trim();
            }
            // Once the readers keep up, no partition has to wait for a turn.
            let mut new_round = (queued == 0 && buffered < self.budget() / 4) || last_full.elapsed() > 2 * TURN;
            // Stopping a partition discards what it has in the queue, so a turn ends just after a drain if it can.
            if turn_began.take_if(|began| began.elapsed() >= if full { SLOW } else { TURN }).is_some() {
                new_round |= self.end_turn();
            }
            let waits = self.start_and_stop(new_round) || full;
            self.inboxes.lock().pump_waits = waits;
            if full || self.client.queued() == 0 {
                thread::park_timeout(if waits { TURN } else { IDLE });
            }
        }
    }

    fn drain(&self, queued: usize) {
        let mut served = Vec::new();
        for _ in 0..queued.div_ceil(MESSAGES_PER_CALL) {
            let batch = self.client.take(MESSAGES_PER_CALL, Duration::ZERO);
            let events = self.client.serve_events();
            let State { inboxes, spare, .. } = &mut *self.inboxes.lock();
            for run in batch.messages().chunk_by(|a, b| a.partition() == b.partition()) {
                // An inbox that is not fetching yet has replaced the one that these messages were meant for.
                let Some(inbox) = inboxes.get_mut(&run[0].partition()).filter(|inbox| inbox.fetching) else { continue };
                if inbox.topic.id.as_ref().is_some_and(|id| events.fetches_other_than(id)) {
                    inbox.fail(Failure::Recreated);
                }
                inbox.receive(run, self.with_headers, spare);
                if served.last().is_none_or(|last| !Arc::ptr_eq(last, &inbox.reader)) {
                    served.push(inbox.reader.clone());
                }
            }
        }
        served.iter().for_each(|reader| reader.notify_one());
    }

    /// Returns whether the round is over too: every partition with a backlog has had a turn.
    fn end_turn(&self) -> bool {
        let mut state = self.inboxes.lock();
        let is_behind = |partition: u32, inbox: &Inbox| self.client.last_seen_end(partition) > inbox.next;
        let starving = state.inboxes.iter().any(|(&partition, inbox)| {
            inbox.fetching && inbox.served.elapsed() > 2 * TURN && is_behind(partition, inbox)
        });
        for (&partition, inbox) in &mut state.inboxes {
            inbox.is_slow |= inbox.oldest().is_some_and(|arrived| arrived.elapsed() >= SLOW);
            let had_its_turn = starving && inbox.served.elapsed() <= 2 * TURN && is_behind(partition, inbox);
            inbox.fetching &= !inbox.is_slow && !had_its_turn;
        }
        while set_aside(&state) > self.budget() {
            let slow = state.inboxes.values_mut().filter(|inbox| inbox.is_slow);
            slow.max_by_key(|inbox| inbox.memory()).expect("some inbox holds the bytes").forget_newest();
        }
        !starving
    }

    /// Brings the client in line with the inboxes. Returns whether any partition is left waiting for its turn.
    fn start_and_stop(&mut self, new_round: bool) -> bool {
        let mut state = self.inboxes.lock();
        if state.inboxes.len() == self.client.started().len() && state.inboxes.values().all(|inbox| inbox.fetching) {
            return false;
        }
        let is_wanted = |partition: &u32| state.inboxes.get(partition).is_some_and(|inbox| inbox.fetching);
        let stop: Vec<u32> = self.client.started().iter().copied().filter(|partition| !is_wanted(partition)).collect();
        let mut start = Vec::new();
        for (&partition, inbox) in &mut state.inboxes {
            if inbox.is_resting() && (std::mem::take(&mut inbox.is_new) || new_round && inbox.oldest().is_none()) {
                (inbox.fetching, inbox.is_slow) = (true, false);
                start.push((partition, inbox.next, inbox.topic.clone()));
            }
        }
        let some_stopped = state.inboxes.values().any(Inbox::is_resting);
        drop(state);

        stop.into_iter().for_each(|partition| self.client.stop(partition));
        for (partition, offset, topic) in start {
            if topic.id != self.known.id || partition >= self.known.partitions {
                // If this fails so does the fetch, which reports it.
                let _ = self.client.consumer().fetch_metadata(Some(&self.stream), REQUEST_TIMEOUT);
                self.known = topic;
            }
            if let Err(code) = self.client.start(partition, offset)
                && let Some(inbox) = self.inboxes.lock().inboxes.get_mut(&partition)
            {
                inbox.fail(Failure::Fetch(code, code.to_string()));
            }
        }
        some_stopped
    }
}

/// The memory that readers are about to give back.
fn in_play(state: &State) -> usize {
    state.inboxes.values().filter(|inbox| !inbox.is_slow).map(|inbox| inbox.memory() + inbox.lent()).sum()
}

/// The memory that waits for slow readers.
fn set_aside(state: &State) -> usize {
    state.inboxes.values().filter(|inbox| inbox.is_slow).map(Inbox::memory).sum()
}
