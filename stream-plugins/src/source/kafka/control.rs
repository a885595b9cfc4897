//! Asks the brokers about the topic, on one thread and on connections that no waiting fetch holds up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use gamay_spec::Start;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::inbox::Inboxes;
use super::native::{Client, Topic};
use super::source_error;
use crate::source::{Lag, REQUEST_TIMEOUT, SourceError, age_ms, start_time_ms};

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// Each partition that is peeked at costs one decompressed batch.
const PEEKS_AT_ONCE: usize = 8;

type Job = Box<dyn FnOnce(&mut Control) + Send>;

/// The thread ends when the last handle is dropped.
#[derive(Clone)]
pub struct ControlHandle {
    jobs: mpsc::Sender<Job>,
    stream: Arc<str>,
}

impl ControlHandle {
    /// Runs `job` with a description of the topic that is no older than this call.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Control, Topic) -> Result<T, SourceError> + Send + 'static,
    ) -> Result<T, SourceError> {
        let (reply, answer) = oneshot::channel();
        let asked = Instant::now();
        let job = move |control: &mut Control| {
            if !reply.is_closed() {
                let _ = reply.send(control.topic_since(asked).and_then(|topic| job(control, topic)));
            }
        };
        let _ = self.jobs.send(Box::new(job));
        answer.await.unwrap_or_else(|_| Err(SourceError::unavailable(&self.stream, "the client has stopped")))
    }
}

pub struct Control {
    client: Client,
    stream: String,
    /// Shared by the jobs that queued up meanwhile, so that in an outage they fail together.
    described: Option<(Instant, Result<Topic, SourceError>)>,
    /// For each partition, an offset and the timestamp of the first record from there on.
    peeked: HashMap<u32, (i64, i64)>,
}

impl Control {
    pub fn new(client: Client, stream: String) -> Self {
        Self { client, stream, described: None, peeked: HashMap::new() }
    }

    /// Serves jobs, and between them tells waiting readers of outages, which librdkafka would retry in silence.
    pub fn spawn(mut self, inboxes: Arc<Inboxes>) -> std::io::Result<ControlHandle> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let handle = ControlHandle { jobs, stream: self.stream.as_str().into() };
        std::thread::Builder::new().name("kafka-control".into()).spawn(move || {
            let mut probed = Instant::now();
            loop {
                match queue.recv_timeout(PROBE_EVERY.saturating_sub(probed.elapsed())) {
                    Ok(job) => job(&mut self),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                if probed.elapsed() >= PROBE_EVERY {
                    let started = Instant::now();
                    inboxes.lock().report(&self.probe(), started);
                    probed = Instant::now();
                }
            }
        })?;
        Ok(handle)
    }

    /// Succeeds if the topic exists and the leader of every partition answers.
    pub fn probe(&mut self) -> Result<Topic, SourceError> {
        let topic = self.topic_since(Instant::now())?;
        self.offsets(&Vec::from_iter(0..topic.partitions), Offset::End)?;
        Ok(topic)
    }

    fn topic_since(&mut self, asked: Instant) -> Result<Topic, SourceError> {
        if let Some((_, topic)) = self.described.as_ref().filter(|(answered, _)| *answered > asked) {
            return topic.clone();
        }
        let topic = self.client.describe(REQUEST_TIMEOUT).map_err(|code| self.explain(code));
        self.client.serve_events().take_failure();
        self.described = Some((Instant::now(), topic.clone()));
        topic
    }

    fn explain(&self, code: RDKafkaErrorCode) -> SourceError {
        use RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut};
        let cause = self.client.serve_events().take_failure();
        let cause = cause.filter(|_| matches!(code, OperationTimedOut | BrokerTransportFailure));
        let (code, reason) = cause.unwrap_or_else(|| (code, code.to_string()));
        source_error(&self.stream, code, reason)
    }

    /// With `Offset::Offset`, looks up a timestamp; a partition with no record that late gives `None`.
    fn offsets(&mut self, partitions: &[u32], which: Offset) -> Result<Vec<Option<i64>>, SourceError> {
        let lookup = || {
            let mut list = TopicPartitionList::new();
            for &partition in partitions {
                list.add_partition_offset(&self.stream, partition as i32, which)?;
            }
            let found = self.client.consumer().offsets_for_times(list, REQUEST_TIMEOUT)?;
            let elements = found.elements();
            let offsets = elements.iter().map(|found| found.error().map(|()| found.offset().to_raw()));
            offsets.map(|offset| Ok(offset?.filter(|&offset| offset >= 0))).collect()
        };
        let offsets: rdkafka::error::KafkaResult<_> = lookup();
        offsets.map_err(|error| {
            let error = self.explain(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown));
            self.described = Some((Instant::now(), Err(error.clone())));
            error
        })
    }

    /// Where each partition starts and ends. With `read_committed`, an open transaction holds the end back.
    pub fn bounds(&mut self, partitions: &[u32]) -> Result<Vec<(i64, i64)>, SourceError> {
        let (starts, ends) = (self.offsets(partitions, Offset::Beginning)?, self.offsets(partitions, Offset::End)?);
        let bounds: Option<_> = starts.into_iter().zip(ends).map(|(start, end)| start.zip(end)).collect();
        bounds.ok_or_else(|| self.explain(RDKafkaErrorCode::LeaderNotAvailable))
    }

    pub fn offset_at(&mut self, partition: u32, start: Start) -> Result<i64, SourceError> {
        // The end is read first, so that a record which arrives after the lookup by time is not skipped.
        let (first, end) = self.bounds(&[partition])?[0];
        Ok(match start_time_ms(start) {
            Some(time) => self.offsets(&[partition], Offset::Offset(time.max(0)))?[0].unwrap_or(end),
            None if start == Start::Earliest => first,
            None => end,
        })
    }

    pub fn lag(&mut self, positions: &[(u32, i64)]) -> Result<Vec<Lag>, SourceError> {
        let bounds = self.bounds(&positions.iter().map(|&(partition, _)| partition).collect::<Vec<_>>())?;
        let deadline = Instant::now() + PROBE_EVERY;
        let unread: Vec<_> = std::iter::zip(positions, bounds)
            .map(|(&(partition, next), (first, end))| Unread { partition, next: next.max(first), end })
            .collect();
        let mut lags = Vec::with_capacity(unread.len());
        for group in unread.chunks(PEEKS_AT_ONCE) {
            let only_markers = self.peek(group, deadline);
            lags.extend(group.iter().map(|unread| {
                let read = unread.next >= unread.end || only_markers.contains(&unread.partition);
                Lag {
                    records: Some(if read { 0 } else { (unread.end - unread.next) as u64 }),
                    time_ms: if read { Some(0) } else { self.first_timestamp(unread).map(age_ms) },
                    end: Some(unread.end.to_string()),
                }
            }));
        }
        Ok(lags)
    }

    fn first_timestamp(&self, unread: &Unread) -> Option<i64> {
        self.peeked.get(&unread.partition).filter(|(from, _)| *from == unread.next).map(|&(_, timestamp)| timestamp)
    }

    /// Reads the first unread record of each partition. Returns those that turn out to have none.
    fn peek(&mut self, group: &[Unread], deadline: Instant) -> Vec<u32> {
        for unread in group {
            if unread.next < unread.end && self.first_timestamp(unread).is_none() && Instant::now() < deadline {
                let _ = self.client.start(unread.partition, unread.next);
            }
        }
        let mut only_markers = Vec::new();
        while let Some(&waited_for) = self.client.started().first() {
            let batch = self.client.take(1, deadline.saturating_duration_since(Instant::now()));
            let first = batch.messages().first().map(|first| (first.partition(), first.error(), first.timestamp_ms()));
            drop(batch);
            let (partition, error, timestamp) = first.unwrap_or((waited_for, Some(RDKafkaErrorCode::Unknown), 0));
            match (error, group.iter().find(|unread| unread.partition == partition)) {
                (None, Some(unread)) => drop(self.peeked.insert(partition, (unread.next, timestamp))),
                (Some(RDKafkaErrorCode::PartitionEOF), _) => only_markers.push(partition),
                _ => {}
            }
            self.client.stop(partition);
        }
        only_markers
    }
}

struct Unread {
    partition: u32,
    next: i64,
    end: i64,
}
