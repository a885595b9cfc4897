//! One life of a key group at its owner: from recovery to a failure, a change of config or of owner, or the node's end.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use gamay_segment::{Checkpoint, Group, Layout, SegmentView, rejects_layout};
use gamay_spec::{PartitionId, Position, Progress};
use gamay_stream_plugins::source::{FetchLimit, PushLog};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::committer::{Commit, Committer};
use super::compactor::Compactor;
use super::feed::Feed;
use super::key_changes::NextEvents;
use super::scope::Scope;
use super::status::{Problems, Subject};
use super::{Definition, Shared, Sources};
use crate::error::{NodeError, Result};
use crate::faults::step;
use crate::memory::{Pressure, Share};
use crate::metrics::TableCounters;
use crate::node::Services;
use crate::runtime::{Backoff, Serial};
use crate::storage::{FileName, GroupFiles, Manifest, Manifests, SegmentEntry};

/// Large enough to spread each batch's fixed costs thin, and small enough for its columns to stay in the CPU's cache.
const BATCH_RECORDS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;
/// What the batches of all partitions may hold together.
const TABLE_BATCH_BYTES: usize = 32 << 20;

pub(super) struct Run {
    pub services: Arc<Services>,
    pub definition: Arc<Definition>,
    pub scope: Scope,
    pub group: Arc<Group>,
    pub feed: Arc<Feed>,
    pub manifests: Manifests,
    pub files: GroupFiles,
    pub push_log: Arc<PushLog>,
    pub sources: Mutex<Sources>,
    pub problems: Arc<Problems>,
    pub counters: TableCounters,
    pub memory: Share,
    /// How many partitions of the table's streams are being read.
    pub partitions: AtomicUsize,
    /// Counts cuts. It also signals the end of a commit, which frees memory.
    pub cuts: watch::Sender<u64>,
    pub writes_shown: watch::Sender<()>,
    /// What the last commit holds.
    pub committed: Mutex<Arc<Checkpoint>>,
    pub next_events: NextEvents,
    /// Ends every actor of this run.
    pub stop: CancellationToken,
    pub is_fenced: AtomicBool,
    committer: OnceLock<Serial<Committer>>,
    compactor: OnceLock<Serial<Compactor>>,
}

impl Run {
    /// Takes the key group over and loads its last commit.
    pub async fn recover(shared: &Shared, stop: CancellationToken) -> Result<Arc<Self>> {
        let (services, entry, definition) =
            (shared.services.clone(), shared.entry.load_full(), shared.definition.load_full());
        let folder = shared.scope.folder(&entry);
        let manifests = Manifests::new(services.store.clone(), &folder);
        let manifest = manifests.take_over(services.catalog.last_commit(entry.id, shared.scope.number)?).await?;
        step("recovery.taken_over")?;
        let files = GroupFiles::new(services.store.clone(), &folder, manifest.epoch);
        let (layout, checkpoint) = open_commit(shared, &definition, &files, &manifest).await?;
        let (log, pushed) = (shared.scope.push_log_folder(&entry), &checkpoint.progress[&PartitionId::push()]);
        let push_log = PushLog::open(services.store.objects.clone(), log, &pushed.position).await?;
        step("recovery.log_fenced")?;
        let (committed, feed) = (Mutex::new(Arc::new(checkpoint.clone())), Arc::<Feed>::default());
        let group = services.threads.background.run(move || Ok(Group::restore(layout, checkpoint)?)).await?;
        group.keep_journal(feed.clone());
        let run = Arc::new(Self {
            group: Arc::new(group),
            push_log: Arc::new(push_log),
            sources: Mutex::default(),
            problems: shared.problems.clone(),
            counters: shared.counters.clone(),
            memory: Share::new(services.memory.clone()),
            partitions: AtomicUsize::new(0),
            cuts: watch::Sender::new(0),
            writes_shown: shared.writes_shown.clone(),
            scope: shared.scope.clone(),
            manifests,
            feed,
            next_events: NextEvents::default(),
            is_fenced: AtomicBool::new(false),
            committer: OnceLock::new(),
            compactor: OnceLock::new(),
            services,
            definition,
            files,
            committed,
            stop,
        });
        run.memory.update(run.group.usage());
        let control = &run.services.threads.control;
        let committer = Committer::new(run.clone(), entry.id, manifest);
        run.committer.get_or_init(|| Serial::start(control, committer, run.stop.clone()));
        run.compactor.get_or_init(|| Serial::start(control, Compactor::new(run.clone()), run.stop.clone()));
        Ok(run)
    }

    pub fn committer(&self) -> &Serial<Committer> {
        self.committer.get().expect("set before the run is handed out")
    }

    pub fn compactor(&self) -> &Serial<Compactor> {
        self.compactor.get().expect("set before the run is handed out")
    }

    pub async fn commit(&self) -> Result<()> {
        self.committer().ask(Commit { unless_cut_since: None }).await
    }

    /// Ends the run. Its supervisor starts another from the last commit.
    pub fn fail(&self, error: &NodeError) {
        if !self.stop.is_cancelled() {
            self.is_fenced.store(matches!(error, NodeError::Fenced), Relaxed);
            self.problems.set(Subject::Table, error);
            self.stop.cancel();
        }
    }

    /// Tries until the disk or the deep store works again, and shows the failure meanwhile.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        subject: Subject,
        mut step: impl FnMut() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            match step().await {
                Err(error) if error.is_storage_outage() => self.problems.set(subject.clone(), &error),
                result => {
                    self.problems.clear(&subject);
                    return result;
                }
            }
            backoff.wait().await;
        }
    }

    /// Waits until the partition may take more, asking for a commit if that is what it needs, and says how much.
    pub async fn room_for(&self, partition: &PartitionId) -> FetchLimit {
        self.feed.wait_for_room().await;
        let (flush, mut cuts) = (&self.definition.spec.flush, self.cuts.subscribe());
        loop {
            let (cut, partitions) = (*cuts.borrow_and_update(), self.partitions.load(Relaxed).max(1));
            let shared_rows = flush.rows_per_table.map(|rows| (rows / partitions as u64).max(1));
            let most_rows = flush.rows_per_partition.or(shared_rows).map_or(usize::MAX, |rows| rows as usize);
            let (rows, bytes) = self.group.open_segment(partition);
            let is_full = rows >= most_rows || flush.bytes_per_partition.is_some_and(|most| bytes as u64 >= most);
            match if is_full { Pressure::CommitDue } else { self.memory.pressure() } {
                Pressure::None => {
                    self.problems.clear(&Subject::Memory);
                    let bytes = (TABLE_BATCH_BYTES / partitions).min(BATCH_BYTES);
                    return FetchLimit { records: BATCH_RECORDS.min(most_rows - rows), bytes };
                }
                Pressure::CommitDue => self.committer().hint(Commit { unless_cut_since: Some(cut) }),
                Pressure::Wait => {}
                Pressure::KeyMapsFull => self.problems.set(
                    Subject::Memory,
                    &"ingestion waits, as primary keys fill the node's memory; restart it with a larger `--memory`, or drop a table",
                ),
            }
            _ = tokio::time::timeout(Duration::from_millis(200), cuts.changed()).await;
        }
    }
}

pub(super) fn starting_at(position: Position) -> Progress {
    Progress { position, records: 0, max_time_us: 0, depth: 0, finished: false }
}

/// Opens the files that a manifest names.
pub(super) async fn open_commit(
    Shared { services, scope, .. }: &Shared,
    definition: &Definition,
    files: &GroupFiles,
    manifest: &Manifest,
) -> Result<(Arc<Layout>, Checkpoint)> {
    let layout = definition.layout(manifest.column_history.clone())?;
    let layout = Arc::new(if scope.groups.count() > 1 { layout.in_key_group(scope.number) } else { layout });
    let segments = [
        open_segments(services, files, &layout, &manifest.segments).await?,
        open_segments(services, files, rejects_layout(), &manifest.rejects).await?,
    ];
    let mut progress: BTreeMap<_, _> = manifest.progress.iter().cloned().collect();
    progress.entry(PartitionId::push()).or_insert_with(|| starting_at(PushLog::START));
    Ok((layout, Checkpoint { segments, progress, truncated_at: manifest.truncated_at }))
}

async fn open_segments(
    services: &Services,
    files: &GroupFiles,
    layout: &Arc<Layout>,
    entries: &[SegmentEntry],
) -> Result<Vec<SegmentView>> {
    let mut winner_files = HashMap::<FileName, bytes::Bytes>::new();
    for winners in entries.iter().filter_map(|entry| entry.winners.as_ref()) {
        if !winner_files.contains_key(&winners.file) {
            winner_files.insert(winners.file.clone(), files.get(&winners.file).await?);
        }
    }
    let segments = entries.iter().map(|entry| files.open_segment(layout, &entry.file, entry.bytes));
    let segments = futures::stream::iter(segments.collect::<Vec<_>>());
    let (segments, entries): (Vec<_>, _) = (segments.buffered(8).try_collect().await?, entries.to_vec());
    let restore = move |(segment, entry): (_, SegmentEntry)| {
        let winners = entry
            .winners
            .map(|winners| winner_files[&winners.file].get(winners.start..winners.end).unwrap_or_default());
        Ok(SegmentView::restore(segment, winners)?)
    };
    services.threads.background.run(move || segments.into_iter().zip(entries).map(restore).collect()).await
}
