//! What a key group shows of itself: its problems, its partitions' positions and lag, and its segments.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use gamay_segment::{Part, SegmentView};
use gamay_spec::PartitionId;
use gamay_stream_plugins::source::{Lag, Source};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::KeyGroup;
use super::run::Run;

/// What a problem is with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Table,
    Commit,
    Memory,
    Stream(String),
    Partition(PartitionId),
    Compaction,
}

/// What is wrong now. Each is logged when it starts and when it ends.
pub(super) struct Problems {
    table: String,
    messages: Mutex<BTreeMap<Subject, String>>,
    /// The partitions that wait for an operator.
    stopped: Mutex<BTreeSet<PartitionId>>,
}

impl Problems {
    pub fn new(table: &str) -> Self {
        Self { table: table.to_owned(), messages: Mutex::default(), stopped: Mutex::default() }
    }

    pub fn set(&self, subject: Subject, problem: &dyn Display) {
        let message = match subject {
            Subject::Commit => format!("cannot commit: {problem}"),
            Subject::Compaction => format!("cannot compact: {problem}"),
            _ => problem.to_string(),
        };
        if self.messages.lock().insert(subject, message.clone()).is_none() {
            tracing::error!(table = self.table, "{message}");
        }
    }

    pub fn clear(&self, subject: &Subject) {
        if let Some(message) = self.messages.lock().remove(subject) {
            tracing::info!(table = self.table, "over: {message}");
        }
    }

    /// A fetch from a quiet partition never returns, so one that has not failed for a while ends an outage too.
    pub async fn cleared_if_slow<T>(&self, subject: &Subject, fetch: impl Future<Output = T>) -> T {
        const LONGER_THAN_A_FAILURE: Duration = Duration::from_secs(6);
        let mut fetch = std::pin::pin!(fetch);
        if self.messages.lock().contains_key(subject) {
            match tokio::time::timeout(LONGER_THAN_A_FAILURE, &mut fetch).await {
                Ok(result) => return result,
                Err(_) => self.clear(subject),
            }
        }
        fetch.await
    }

    pub fn mark_stopped(&self, partition: &PartitionId) {
        self.stopped.lock().insert(partition.clone());
    }

    pub fn stopped(&self) -> BTreeSet<PartitionId> {
        self.stopped.lock().clone()
    }

    pub fn clear_partitions(&self) {
        self.stopped.lock().clear();
        self.messages.lock().retain(|subject, _| !matches!(subject, Subject::Partition(_)));
    }

    pub fn clear_all(&self) {
        self.stopped.lock().clear();
        self.messages.lock().clear();
    }

    /// The gravest, as the end of a sentence.
    pub fn as_cause(&self) -> String {
        self.messages.lock().values().next().map(|message| format!(": {message}")).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TableState {
    #[default]
    Healthy,
    Paused,
    /// It is reading again what it had shown before a restart.
    Recovering,
    Unhealthy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableStatus {
    pub name: String,
    pub state: TableState,
    pub errors: Vec<String>,
    pub rows: u64,
    pub keys: u64,
    pub segments: u64,
    pub stored_bytes: u64,
    pub memory_bytes: u64,
    /// In `system.rejects`.
    pub rejected_records: u64,
    /// This and the next count from the node's start.
    pub late_rows: u64,
    pub skipped_records: u64,
    /// Source fields that no column or transform reads, since the node's start or the last change of config.
    pub unread_fields: Vec<String>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionStatus {
    pub stream: String,
    pub partition: u32,
    /// A partition that several key groups read is listed for each.
    pub key_group: u32,
    /// `consuming`, `paused`, `retrying`, `stopped` or `finished`.
    pub state: String,
    pub position: String,
    pub committed_position: Option<String>,
    pub end_position: Option<String>,
    pub records: u64,
    pub last_record_time_ms: Option<i64>,
    pub lag_records: Option<u64>,
    /// The age of the oldest record that is not read yet.
    pub lag_ms: Option<i64>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SegmentStatus {
    pub name: String,
    pub key_group: u32,
    pub sealed: bool,
    /// It lacks a type, codec or index that the config now asks for.
    pub outdated: bool,
    pub stored_rows: u64,
    pub live_rows: u64,
    pub tombstones: u64,
    /// On disk if it is sealed, else in memory.
    pub bytes: u64,
}

impl KeyGroup {
    fn views(&self, part: Part) -> Vec<SegmentView> {
        self.serving().ok().and_then(|group| group.snapshot(part).ok()).unwrap_or_default().segments
    }

    pub(super) fn live_rows(&self, part: Part) -> u64 {
        self.views(part).iter().map(|view| view.live.count() as u64).sum()
    }

    /// Oldest first.
    pub(super) fn segments(&self) -> Vec<SegmentStatus> {
        let status = |SegmentView { segment, live, tombstones }| SegmentStatus {
            name: segment.name().to_owned(),
            key_group: self.shared.scope.number,
            sealed: segment.is_sealed(),
            outdated: segment.is_outdated(),
            stored_rows: segment.rows() as u64,
            live_rows: live.count() as u64,
            tombstones: tombstones.count() as u64,
            bytes: segment.bytes() as u64,
        };
        self.views(Part::Rows).into_iter().map(status).collect()
    }

    pub(super) async fn status(&self) -> TableStatus {
        let (shared, run, paused) = (&self.shared, self.shared.run.load_full(), self.shared.entry.load().paused);
        let mut partitions = Vec::new();
        if let Some(run) = run.clone() {
            partitions = shared.services.threads.on_control(partition_statuses(run, paused)).await.unwrap_or_default();
        }
        let mut errors: Vec<_> = shared.problems.messages.lock().values().cloned().collect();
        errors.extend(shared.services.store.remote().and_then(|remote| remote.outage()));
        let (serving, segments) = (self.serving().ok(), self.segments());
        let usage = serving.as_ref().map(|group| group.usage()).unwrap_or_default();
        TableStatus {
            state: if shared.shown_run().is_ok() { TableState::Healthy } else { TableState::Recovering },
            errors,
            rows: segments.iter().map(|segment| segment.live_rows).sum(),
            keys: usage.keys as u64,
            segments: segments.len() as u64,
            stored_bytes: segments.iter().filter(|segment| segment.sealed).map(|segment| segment.bytes).sum(),
            memory_bytes: (usage.key_map_bytes + usage.consuming_bytes) as u64,
            rejected_records: self.live_rows(Part::Rejects),
            late_rows: shared.counters.late.get(),
            skipped_records: shared.counters.skipped.get(),
            unread_fields: shared.definition.load().unread_fields.sorted(),
            partitions,
            ..TableStatus::default()
        }
    }
}

/// The push log is listed once it has been written to.
async fn partition_statuses(run: Arc<Run>, paused: bool) -> Vec<PartitionStatus> {
    let (mut progress, mut sources) = (run.group.progress(), run.sources.lock().clone());
    let is_read = |stream: &str| run.definition.spec.streams.iter().any(|configured| configured.topic == stream);
    progress.retain(|id, progress| is_read(&id.stream) || (*id == PartitionId::push() && progress.records > 0));
    progress.retain(|id, _| run.scope.reads(id));
    sources.insert(PartitionId::PUSH_STREAM.to_owned(), run.push_log.clone());
    let lag_of = async |(stream, source): (String, Arc<dyn Source>)| {
        let open = progress.iter().filter(|(id, progress)| id.stream == stream && !progress.finished);
        let positions: Vec<_> = open.clone().map(|(id, progress)| (id.number, progress.position.clone())).collect();
        let ids: Vec<_> = open.map(|(id, _)| id.clone()).collect();
        ids.into_iter().zip(source.lag(&positions).await.unwrap_or_default())
    };
    let mut lags: BTreeMap<_, Lag> = join_all(sources.into_iter().map(lag_of)).await.into_iter().flatten().collect();
    let (committed, stopped, problems) =
        (run.committed.lock().clone(), run.problems.stopped(), run.problems.messages.lock());
    let status = |(id, progress): (&PartitionId, &gamay_spec::Progress)| {
        let (lag, error) =
            (lags.remove(id).unwrap_or_default(), problems.get(&Subject::Partition(id.clone())).cloned());
        PartitionStatus {
            stream: id.stream.clone(),
            partition: id.number,
            key_group: run.scope.number,
            state: match () {
                () if progress.finished => "finished",
                () if stopped.contains(id) => "stopped",
                () if paused && *id != PartitionId::push() => "paused",
                () if error.is_some() => "retrying",
                () => "consuming",
            }
            .to_owned(),
            position: progress.position.to_string(),
            committed_position: committed.progress.get(id).map(|progress| progress.position.to_string()),
            end_position: lag.end,
            records: progress.records,
            last_record_time_ms: (progress.max_time_us > 0).then_some(progress.max_time_us / 1000),
            lag_records: lag.records,
            lag_ms: lag.time_ms,
            error,
        }
    };
    progress.iter().map(status).collect()
}
